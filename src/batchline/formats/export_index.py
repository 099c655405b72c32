"""The file beside an export that holds what opening would otherwise read through the shards to learn.

Only a remote open uses it, and only where it fits the shards. It holds the arrays of the cache's own entries, so a
release that changes those raises `offsets.VERSION`, and passes over the older files.
"""

import io
import posixpath
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from batchline.core.column import walk
from batchline.core.rows import Rows
from batchline.dataset.dataset import Dataset
from batchline.formats import description, registry
from batchline.formats.base import Source
from batchline.formats.containers import offsets
from batchline.storage.array_files import read_arrays, write_arrays
from batchline.storage.checksums import FRAMING_BYTES, RowChecksums, checksum
from batchline.storage.files import Arrays, DiskFile, File
from batchline.storage.paths import Paths, pack
from batchline.storage.records import RecordField, RecordTexts
from batchline.storage.remote.files import HEAD_BYTES, RemoteFile
from batchline.storage.trees import DiskTree

# How many bytes before a value may tell its size or its label, which the index holds too.
FORMATS = {"tfrecord": 0, "recordio": FRAMING_BYTES, "webdataset": FRAMING_BYTES, "parquet": 4, "npz": 0}
SMALLEST_RANGE = 512  # of an array's rows, to have a checksum of its own
MAGIC = b"batchline index\n"
MOST_GROWTH = 256  # by unpacking. Checksums do not compress, so a true index stays far below.


class _WrittenFile(DiskFile):
    """A new shard, which keeps what is found out about it."""

    def __init__(self, location: Path) -> None:
        super().__init__(location)
        self.recorded: dict[str, Arrays] = {}

    def recall(self, name: str, build: Callable[[], Arrays]) -> Arrays:
        if name not in self.recorded:
            self.recorded[name] = build()
        return self.recorded[name]


def write(folder: Path, to: str, written: description.Description) -> None:
    """Index the export in `folder`, whose description is in place."""
    if to not in FORMATS:
        return
    files = [_WrittenFile(folder / name) for name in written.files if not name.endswith(".idx")]
    beside = {description.NAME: DiskFile(folder / description.NAME)}
    blobs = DiskTree(str(folder)).blobs
    ds = registry.get(to).open(
        Source(files, beside=lambda _, name: beside.get(name), blobs_beside=lambda _, paths: blobs(Paths(pack(paths))))
    )
    if to == "parquet":
        from batchline.formats.tables.parquet import index_values

        index_values(files)
    ranges = [_record_ranges(ds)] if to == "npz" else _indexed_ranges(files)
    shards, arrays = {}, dict[str, np.ndarray]()

    def stored(own: Arrays) -> dict[str, str]:
        keys = {name: str(len(arrays) + number) for number, name in enumerate(own)}
        arrays.update({keys[name]: values for name, values in own.items()})
        return keys

    for file, pairs in zip(files, ranges, strict=True):
        pairs = pairs[pairs[:, 1] > 0]
        starts, sizes = pairs[pairs[:, 0].argsort()].T
        ends = starts + sizes
        starts = np.maximum(starts - FORMATS[to], np.append(0, ends)[:-1])
        with file.opened() as handle:
            rows = RowChecksums.of_file(handle.descriptor, starts, ends)
        checks = {
            "steps": offsets.narrow(np.diff(starts, prepend=0)),
            "sizes": offsets.narrow(ends - starts),
            "of": rows.values,
        }
        recorded = {name: stored(own) for name, own in file.recorded.items()}
        shards[file.path] = {"outline": _outline(file), "checksums": stored(checks), "recorded": recorded}
    arrays["notes"] = offsets.pack({"version": offsets.VERSION, "shards": shards})
    write_arrays(content := io.BytesIO(), arrays)
    (folder / description.INDEX).write_bytes(MAGIC + zlib.compress(content.getbuffer(), 1))


def attach(source: Source) -> None:
    """Give remote shards what their export recorded, if it recorded all of them as they are now."""
    files = [file for file in source.files if isinstance(file, RemoteFile)]
    if len(files) < len(source.files) or len({posixpath.dirname(file.name) for file in files}) > 1:
        return
    if not (description.covers(source) and (index := source.beside(files[0], description.INDEX))):
        return
    packed = index.read().removeprefix(MAGIC)
    with suppress(ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError, zlib.error):
        for file, record in zip(files, _records_of(files, packed), strict=True):  # or else they are scanned
            file.row_checksums, file.recorded = record


def _records_of(files: list[RemoteFile], packed: bytes) -> list[tuple[RowChecksums, dict[str, Arrays]]]:
    """What an index, which may be from anyone, holds for each file. Raises unless it fits them all."""
    unpacker = zlib.decompressobj()
    arrays = read_arrays(io.BytesIO(unpacker.decompress(packed, MOST_GROWTH * len(packed))))
    notes = offsets.unpack(arrays["notes"])
    if not unpacker.eof or notes["version"] != offsets.VERSION:
        raise ValueError("it is cut short, or of another version")
    records = []
    for file in files:
        shard = notes["shards"][posixpath.basename(file.path)]
        steps, sizes, values = (arrays[shard["checksums"][name]] for name in ("steps", "sizes", "of"))
        recorded = {name: {part: arrays[key] for part, key in keys.items()} for name, keys in shard["recorded"].items()}
        is_sound = _are_integers([steps, sizes, values], len(values)) and all(map(_is_sound, recorded.values()))
        if not is_sound or shard["outline"] != _outline(file):
            raise ValueError("it is damaged, or of other shards")
        starts = steps.cumsum(dtype=np.int64)
        ends = starts + sizes.astype(np.int64)
        edges = np.concatenate([[0], np.stack([starts, ends], 1).ravel(), [file.size]])
        if (edges[1:] < edges[:-1]).any():
            raise ValueError("its runs overlap, or leave the file")
        records.append((RowChecksums(starts, ends, values), recorded))
    return records


def _is_sound(index: Arrays) -> bool:
    """Whether an index's arrays fit each other. The ranges that it points to are checked as they are read."""
    if "notes" in index:
        offsets.unpack(index["notes"])  # raises unless they are JSON
    if "counts" not in index:  # so it is no container's
        return "index" not in index or (index["index"].dtype == np.int64 and index["index"].shape[1:] == (2,))
    counts, by_row = index["counts"], [index[name] for name in index if name.startswith(("offsets", "sizes", "skips"))]
    rows = sum(counts.tolist())
    for name, bounded in (("key_ends", "keys"), ("label_bounds", "labels")):
        if (ends := index.get(name)) is not None:
            steps = np.diff(ends.astype(np.int64), prepend=0, append=len(index[bounded]))
            if not _are_integers([ends], rows + 1) or steps.min() < 0:
                return False
    has_labels_of_all = "label_bounds" in index or len(index.get("labels", ())) % max(rows, 1) == 0
    has_counts = _are_integers([counts], len(counts)) and counts.min() >= 0
    return bool(by_row and has_labels_of_all and has_counts and _are_integers(by_row, rows))


def _are_integers(arrays: list[Rows], count: int) -> bool:
    return all(array.dtype.kind in "iu" and array.shape == (count,) for array in arrays)


def _outline(file: File) -> list[int]:
    return [file.size, checksum([file.head(HEAD_BYTES)])]


def _record_ranges(ds: Dataset) -> Rows:
    """The offset and size of each row of each array in one file. Small rows are taken many at a time."""
    found = [np.empty((0, 2), np.int64)]
    columns = (column.raw if isinstance(column, RecordTexts) else column for column in walk(*ds.columns.values()))
    for records in {column.records for column in columns if isinstance(column, RecordField) and column.records.size}:
        step = records.size if records.size >= SMALLEST_RANGE else SMALLEST_RANGE // records.size * records.size
        for file, start, count in records.runs:
            starts = np.arange(0, count * records.size, step)
            found.append(np.stack([file.place[1] + start + starts, np.diff(starts, append=count * records.size)], 1))
    return np.concatenate(found)


def _indexed_ranges(files: list[_WrittenFile]) -> list[Rows]:
    """For each file: the offsets and sizes of the values that the recorded indexes point to."""
    found = [[np.empty((0, 2), np.int64)] for _ in files]
    for own, file in zip(found, files, strict=True):
        for index in file.recorded.values():
            own += [index["index"]] if "index" in index else []  # of a table's column
            for name in (name for name in index if name.startswith("offsets")):  # of all of a container's shards
                pairs = np.stack([index[name], index[name.replace("offsets", "sizes")]], 1).astype(np.int64)
                for each, part in zip(found, np.split(pairs, index["counts"].cumsum()[:-1]), strict=True):
                    each.append(part)
    return list(map(np.concatenate, found))
