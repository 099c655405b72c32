"""Indexing a pack: where its records lie, their labels, and which of them are rows."""

import io
import posixpath
from collections.abc import Callable
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchline.core.errors import Error
from batchline.core.jit import Bytes
from batchline.core.labels import are_whole
from batchline.core.rows import Rows
from batchline.formats.base import Source
from batchline.formats.containers import offsets
from batchline.formats.containers.recordio import framing
from batchline.formats.containers.recordio.framing import HEADER, PART_HEADER_BYTES
from batchline.storage.cache import Arrays
from batchline.storage.files import File
from batchline.storage.scanning import Advance, scan_windows

NO_HEADER = -1
# A row's "skips" entry is the header's size if its record is split in parts, and else one of these.
PAYLOAD, BAD_HEADER = -1, -2


class PackRecords(NamedTuple):
    """The records of a pack, with one entry each in every array but `labels`."""

    offsets: Rows
    spans: Rows  # bytes on disk
    sizes: Rows  # bytes of content, with the header
    is_split: NDArray[np.bool_]
    flags: Rows  # the length of the label vector; 0 for a lone label; or NO_HEADER
    ids: Rows
    labels: NDArray[np.float32]  # end to end

    @property
    def label_counts(self) -> Rows:
        return np.where(self.flags == NO_HEADER, 0, np.maximum(self.flags, 1))

    @property
    def header_sizes(self) -> Rows:
        return np.where(self.flags == NO_HEADER, self.sizes, HEADER.size + 4 * self.flags)


def load_index(source: Source, parse: bool, is_export: bool, kind_of: Callable[[Arrays], str]) -> Arrays:
    """The cached index of the source's packs. `kind_of` tells what the payloads of a new one hold."""
    looks_beside = not (is_export and source.files[0].outermost.is_remote)  # which would take requests for each pack
    listings = {file: source.beside(file, f"{_stem(file)}.idx") if looks_beside else None for file in source.files}
    has_properties = looks_beside and source.beside(source.files[0], "property") is not None

    def scan(file: File, advance: Advance) -> tuple[PackRecords, NDArray[np.bool_] | None]:
        pack, listing = _scan(file, advance), listings[file]
        keys = np.arange(len(pack.ids)) if listing is None else _checked_keys(file, pack, listing)
        if not parse or is_export:
            return pack, None
        return pack, _face_rows(file, pack, pack.ids if np.count_nonzero(pack.ids == 0) == 1 else keys)

    def merge(scans: list[tuple[PackRecords, NDArray[np.bool_] | None]]) -> Arrays:
        index, notes = _merged(scans, parse, has_properties)
        return index | {"notes": offsets.pack(notes | {"kind": kind_of(index)})}

    options = parse, has_properties, is_export
    return offsets.load("recordio", source.files, scan, merge, options, beside=list(listings.values()))


def _stem(file: File) -> str:
    return posixpath.splitext(posixpath.basename(file.path))[0]


def _merged(
    scans: list[tuple[PackRecords, NDArray[np.bool_] | None]], parse: bool, has_properties: bool
) -> tuple[Arrays, dict[str, object]]:
    is_faces = has_properties or any(faces is not None for _, faces in scans)
    masks = [np.ones(len(pack.ids), bool) if faces is None else faces for pack, faces in scans]
    pack, is_row = _concatenated([pack for pack, _ in scans]), np.concatenate(masks)
    has_headers = parse and 2 * np.count_nonzero(pack.flags == NO_HEADER) <= len(pack.flags)
    skipped = pack.header_sizes if has_headers else 0
    by_record = {
        "offsets": pack.offsets + np.where(pack.is_split, 0, PART_HEADER_BYTES + skipped),
        "sizes": np.where(pack.is_split, pack.spans, pack.sizes - skipped),
        "skips": np.select([has_headers & (pack.flags == NO_HEADER), pack.is_split], [BAD_HEADER, skipped], PAYLOAD),
    }
    index: Arrays = {name: offsets.narrow(values[is_row]) for name, values in by_record.items()}
    index["counts"] = np.array([mask.sum() for mask in masks])
    if not is_row.all():
        index["numbers"] = offsets.joined([np.flatnonzero(mask) for mask in masks])
    if not has_headers:
        return index, {}
    counts = pack.label_counts
    kept = (np.minimum(counts, 1) if is_faces else counts)[is_row]  # the identity leads a face's label
    index["labels"] = pack.labels[_positions((counts.cumsum() - counts)[is_row], kept)]
    if (kept != kept[:1]).any():
        index["label_bounds"] = offsets.narrow(np.append(0, kept.cumsum()))
    return index, _label_notes(index["labels"], kept, is_vector=not is_faces and bool((pack.flags > 0).any()))


def _label_notes(labels: NDArray[np.float32], counts: Rows, is_vector: bool) -> dict[str, object]:
    """Lone whole numbers are classes. All other labels stay float32."""
    if is_vector:
        width, *others = np.unique(counts[counts > 0]).tolist() or [None]
        return {"is_class": False, "shape": [None if others else width]}
    return {"is_class": bool(are_whole(labels).all()), "shape": [], "largest": float(np.abs(labels).max(initial=0))}


def _scan(file: File, advance: Advance) -> PackRecords:
    parts = [_records_in(np.empty(0, np.uint8), 0, np.empty((0, 4), np.int64))]

    def visit(window: Bytes, offset: int) -> int:
        records = np.empty((len(window) // PART_HEADER_BYTES, 4), np.int64)
        count, step, is_damaged = framing.walk(window, records)
        parts.append(_records_in(window, offset, records[:count]))
        if is_damaged:
            raise Error(
                f"{file.name}, record {seen()} is damaged: its framing, from byte {offset + step:,} on, is not valid. "
                "Download or copy the file again."
            )
        return step

    def seen() -> int:
        return sum(len(part.offsets) for part in parts)

    if scan_windows(file, visit, advance) < file.size:
        raise Error(f"{file.name} is incomplete: it ends inside record {seen()}. Download or copy it again.")
    return _concatenated(parts)


def _concatenated(packs: list[PackRecords]) -> PackRecords:
    return PackRecords(*map(np.concatenate, zip(*packs, strict=True)))


def _records_in(window: Bytes, offset: int, records: NDArray[np.int64]) -> PackRecords:
    starts, spans, sizes, parts = records.T.copy()
    for start, span in records[parts > 1, :2].tolist():  # joined in place, to be read like the others
        content = framing.joined(window[start : start + span].data)
        window.data[start + PART_HEADER_BYTES : start + PART_HEADER_BYTES + len(content)] = content
    words, heads = window[: len(window) // 4 * 4].view("<u4"), (starts + PART_HEADER_BYTES) // 4
    flags, ids = (words.take(heads + at, mode="clip").astype(np.int64) for at in (0, 2))
    flags[HEADER.size + 4 * flags > sizes] = NO_HEADER
    pack = PackRecords(starts + offset, spans, sizes, parts > 1, flags, ids, np.empty(0, np.float32))
    first_labels = heads + np.where(flags == 0, 1, HEADER.size // 4)
    return pack._replace(labels=words[_positions(first_labels, pack.label_counts)].view("<f4"))


def _positions(starts: Rows, counts: Rows) -> Rows:
    """The positions of `counts[i]` values from each `starts[i]` on."""
    shifts: Rows = np.repeat(starts - counts.cumsum() + counts, counts)
    return shifts + np.arange(len(shifts), dtype=np.int64)


def _checked_keys(file: File, pack: PackRecords, listing: File) -> Rows:
    """Each record's key, from an .idx that must list every record."""
    remedy = "Use the .idx that was written with this pack, or delete it: the pack reads without one."
    try:
        lines = chain(["0 0"], io.TextIOWrapper(listing.stream(), "utf-8-sig"))  # NumPy warns if it gets none
        entries = np.loadtxt(lines, np.int64, ndmin=2, usecols=(0, 1))[1:]
    except ValueError as error:
        raise Error(f"{listing.name} is not a list of keys and offsets ({error}). {remedy}") from error
    keys, starts = entries.T
    records = pack.offsets.searchsorted(starts)
    if (is_stray := (records == len(pack.offsets)) | (np.append(pack.offsets, 0)[records] != starts)).any():
        line = is_stray.argmax()
        raise Error(
            f"{listing.name} does not fit {file.name}: it puts record {keys[line]} at byte {starts[line]:,}, "
            + (
                f"where no record starts. {remedy}"
                if starts[line] < file.size
                else "past the end. Is the pack incomplete?"
            )
        )
    is_listed = np.zeros(len(pack.offsets), bool)
    is_listed[records] = True
    if not is_listed.all():
        raise Error(f"{listing.name} does not fit {file.name}: it does not list record {is_listed.argmin()}. {remedy}")
    by_record = np.empty(len(pack.offsets), np.int64)
    by_record[records] = keys
    return by_record


def _face_rows(file: File, pack: PackRecords, keys: Rows) -> NDArray[np.bool_] | None:
    """Which records are pictures, if this is an InsightFace pack with a header record.

    That record has key 0, no picture, and the label [a, b]. Keys 1 to a - 1 are pictures; the rest list identities.
    """
    is_bare = (pack.flags > 0) & (pack.sizes == pack.header_sizes)
    headers = np.flatnonzero(is_bare & (keys == 0) & (pack.flags == 2))
    if len(headers) != 1 or is_bare.all():
        return None
    at = pack.label_counts[: headers[0]].sum()
    first, end = pack.labels[at : at + 2]
    if not 1 < first <= end < 2**40 or first % 1:
        return None
    least = int(first) - int(np.spacing(first))  # float32 rounds the counts of the largest packs
    if keys.max() < least - 1:
        raise Error(
            f"{file.name} is incomplete: its header record counts {int(first) - 1:,} pictures, and it ends at "
            f"record {keys.max()}. Download or copy it again."
        )
    is_row: NDArray[np.bool_] = ~(is_bare & ((keys == 0) | (keys >= least)))
    return is_row
