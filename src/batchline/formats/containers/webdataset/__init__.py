"""WebDataset: tar shards in which the members with one key are a sample."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.codecs.media import MEDIA
from batchline.core.column import Column
from batchline.core.errors import Error, listed
from batchline.core.field import BYTES, TEXT, Field, class_field, looks_like_image, main_field
from batchline.core.memory import TextColumn
from batchline.core.ragged import RaggedBytes, Values
from batchline.core.recovery import read_around_errors
from batchline.core.rows import Rows, Segments
from batchline.dataset.dataset import Dataset
from batchline.formats import payloads, writing
from batchline.formats.arrays import npy
from batchline.formats.base import Destination, Source
from batchline.formats.containers import offsets
from batchline.formats.containers.webdataset import columns
from batchline.formats.containers.webdataset.columns import ABSENT, SampleMembers, SampleReader
from batchline.formats.containers.webdataset.samples import (
    KINDS,
    ShardSamples,
    grouped,
    last_extension,
    media_name,
    sniff,
)
from batchline.formats.fill import Fill, fills_by_stored_name
from batchline.storage import tar
from batchline.storage.cache import Arrays
from batchline.storage.files import File
from batchline.storage.ranges import RangeBlobs
from batchline.storage.scanning import Advance
from batchline.storage.tar_headers import BLOCK

__all__ = ["open", "sniff", "write"]
MOST_FIELDS = 256

FieldNotes = dict[str, Any]  # a field's name and kind and, for arrays, dtype and shape
END_MARK = bytes(2 * BLOCK)
LONGEST_STEM = 64  # so that every name fits a plain header

# A ustar header of a file that anyone may read, with room for its name, size and checksum.
_HEADER = b"%s0000644\0" + b"0000000\0" * 2 + b"%s\0" + b"00000000000\0%s0" + bytes(100) + b"ustar\x0000" + bytes(247)
_FIXED_SUM = sum(_HEADER % (b"", b"", b" " * 8))
_npy_header = functools.lru_cache(4096)(npy.encode_header)


def open(source: Source) -> Dataset:
    """Each extension is a field, and the keys are the ids."""
    files = source.files
    index = offsets.load("webdataset", files, _scan, lambda scans: _merge(files, scans))
    notes = offsets.unpack(index["notes"])
    if not notes:
        raise Error(f"{files[0].name} holds no samples. A WebDataset's members have names such as 0001.jpg.")
    kinds = {field["name"]: None if field["kind"] == "class" else field["kind"] for field in notes}
    keys, members = _members_of(files, index, list(kinds))
    fill = fills_by_stored_name(source.fill, kinds | {"cls": "class"} if "cls" in kinds else kinds)
    fields = {
        blobs.name: _column(blobs, field, fill.get(blobs.name)) for blobs, field in zip(members, notes, strict=True)
    }
    if kinds.get("cls") == "text" and source.label in (None, "label") and "label" not in fields:
        fields["label"] = fields.pop("cls")  # class names, which are numbered under that name
    return Dataset(fields, ids=keys)


def _column(members: SampleMembers, notes: FieldNotes, given: Any) -> Column:
    """The column that parses `members`. Also gives them the stand-in `given`, in the form that a member has."""
    name, kind = members.name, notes["kind"]
    column: Column
    if "dtype" in notes:
        column = columns.MemberArrays(members, Field(kind, np.dtype(notes["dtype"]), tuple(notes["shape"])))
    elif kind == "class":
        field = class_field() if last_extension(name) == "cls" else Field("array", np.dtype(np.int64))
        column = columns.MemberIntegers(members, field)
    else:
        column = columns.MemberTexts(members, TEXT) if kind == "text" else members
    if (value := Fill(name, given, column.field, members.where).value) is not None:
        if "dtype" in notes:
            value = _npy_bytes(value)
        members.fill = Fill(name, str(value) if kind == "class" else value, BYTES, members.where)
    return payloads.decoded(members, kind) if column is members else column


def _scan(file: File, advance: Advance) -> tuple[TextColumn, ShardSamples]:
    samples = grouped(tar.members(file, advance))
    places = np.sort(samples.samples * len(samples.extensions) + samples.codes)
    if len(repeats := places[1:][places[1:] == places[:-1]]):
        sample, code = divmod(repeats[0], len(samples.extensions))
        raise Error(
            f"{file.name}, record {samples.keys[sample]!r} has two {samples.extensions[code]!r} members. "
            "Write the shard again with a key of its own for each sample."
        )
    return TextColumn(samples.keys), samples._replace(keys=[])  # packed, as millions of strings are large


def _merge(files: Sequence[File], scans: list[tuple[TextColumn, ShardSamples]]) -> Arrays:
    counts = np.array([len(keys) for keys, _ in scans])
    index: Arrays = {
        "counts": counts,
        "keys": np.concatenate([keys.values.data for keys, _ in scans]),
        "key_ends": offsets.narrow(np.concatenate([[0], *(keys.values.lengths for keys, _ in scans)]).cumsum()),
    }
    fields = _fields(files[0], [samples for _, samples in scans], counts)
    for number, places in enumerate(fields.values()):
        index[f"offsets {number}"], index[f"sizes {number}"] = map(offsets.narrow, places)
    notes = [_field_notes(members) for members in _members_of(files, index, list(fields))[1]]
    return index | {"notes": offsets.pack(notes)}


def _members_of(files: Sequence[File], index: Arrays, names: list[str]) -> tuple[TextColumn, list[SampleMembers]]:
    """The samples' keys, and each field's members."""
    keys, numbers = TextColumn(()), offsets.file_numbers(index["counts"])
    ends = index["key_ends"].astype(np.int64)
    keys.values = RaggedBytes(index["keys"], ends[:-1], ends[1:])
    ranges = [RangeBlobs(files, numbers, index[f"offsets {at}"], index[f"sizes {at}"]) for at in range(len(names))]
    samples = SampleReader(ranges) if files[0].outermost.is_remote and len(names) > 1 else None
    return keys, [SampleMembers(blobs, keys, name, samples) for blobs, name in zip(ranges, names, strict=True)]


def _fields(file: File, shards: list[ShardSamples], counts: Rows) -> dict[str, Rows]:
    """Each field's offsets and sizes. Pictures or sounds whose types differ from sample to sample are one field."""
    extensions = list(dict.fromkeys(extension for shard in shards for extension in shard.extensions))
    if len(extensions) > MOST_FIELDS:
        raise Error(
            f"{file.name} is no WebDataset: its members have {len(extensions):,} different extensions "
            f"({listed(extensions, 3)}). A name's extension begins at its first dot."
        )
    places = np.full((len(extensions), 2, counts.sum()), ABSENT)
    for shard, first in zip(shards, Segments(counts.tolist()).starts[:-1], strict=True):
        codes = np.array([extensions.index(extension) for extension in shard.extensions], np.int64)[shard.codes]
        places[codes, 0, first + shard.samples], places[codes, 1, first + shard.samples] = shard.offsets, shard.sizes
    fields = dict(zip(extensions, places, strict=True))

    alike = defaultdict(list)
    for extension in extensions:
        stem, _, last = extension.rpartition(".")
        if KINDS.get(last) in MEDIA:
            alike[stem, KINDS[last]].append(extension)
    for group in alike.values():
        is_exclusive = np.max(sum(fields[extension][0] != ABSENT for extension in group)) == 1
        if is_exclusive and media_name(group) not in fields:
            fields[media_name(group)] = np.sum([fields.pop(extension) for extension in group], 0)
    return fields


def _field_notes(members: SampleMembers) -> FieldNotes:
    present = np.flatnonzero(members.ranges.offsets != ABSENT)
    kind = KINDS.get(last_extension(members.name)) or payloads.kind_of_rows(members, present)
    if kind == "class":
        votes = [columns.is_integer(head) for head in payloads.sampled_heads(members, present)]
        kind = "class" if 2 * sum(votes) >= len(votes) else "text"
    notes = {"name": members.name, "kind": kind}
    return notes | _array_notes(members, present) if kind == "array" else notes


def _array_notes(members: SampleMembers, present: Rows) -> FieldNotes:
    """The dtype and shape that cover all rows. Arrays of objects, which are pickles, or of text stay bytes."""
    # A damaged gzip member is reported when its row is read.
    parts = read_around_errors(lambda part: columns.npy_headers(members, present[part]), len(present))
    headers = Counter(chain.from_iterable([None] if isinstance(found, Error) else found for _, found in parts))
    shapes = [header.shape for header in headers if header]
    if 2 * headers[None] >= headers.total() or len(set(map(len, shapes))) > 1:
        return {"kind": "bytes"}
    dtype = np.result_type(*{header.dtype for header in headers if header}).newbyteorder("=")
    shape = tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True))
    return {"kind": "image" if looks_like_image(dtype, shape) else "array", "dtype": dtype.name, "shape": shape}


def write(ds: Dataset, out: Destination) -> dict[str, str]:
    """Write shards with one member for each field of each row. Returns each field's stored name."""
    leads = _leads(ds.fields)
    used: dict[str, set[str]] = {name: set() for name in leads}

    def samples() -> Iterator[bytes]:
        first = 0
        for batch in out.batches(ds, encoded=True):
            members = []
            for name, lead in leads.items():
                contents, extensions = _encoded(batch[name], ds.fields[name], lead)
                keys = range(first, first + len(contents))
                members.append(map(_member, keys, extensions, contents))
                used[name].update(extensions)
            yield from map(b"".join, zip(*members, strict=True))
            first = keys.stop

    for shard, records in writing.shards(out, samples(), len(END_MARK)):
        with out.create(f"{shard}.tar") as file:
            file.writelines(records)
            file.write(END_MARK)
    return {name: media_name(extensions) for name, extensions in used.items()}


def _leads(fields: Mapping[str, Field]) -> dict[str, str]:
    """What each field's extension begins with: its name and a dot, or nothing for the main fields."""
    main = {main_field(fields, "class"), *(main_field(fields, media.name) for media in MEDIA.values())}
    leads, taken = {}, {"", *MEDIA, *KINDS}
    for number, name in enumerate(fields):
        stem = re.sub(r"[^a-z0-9_-]", "_", name.lower())[:LONGEST_STEM]
        while stem in taken:
            stem += f"_{number}"
        taken.add(stem)
        leads[name] = "" if name in main else f"{stem}."
    return leads


def _encoded(values: Values, field: Field, lead: str) -> tuple[list[bytes], list[str]]:
    """Each row's content and extension."""
    if media := MEDIA.get(field.kind):
        return list(values), [lead + (media.sniff(value) or f".{media.file_types[0]}")[1:] for value in values]
    if not field.is_numeric:
        contents, last = writing.row_bytes(values), "txt" if field.kind == "text" else "bin"
    elif field.kind == "class" and not field.shape:
        contents, last = [b"%d" % label for label in np.asarray(values).tolist()], "cls"
    else:
        contents, last = list(map(_npy_bytes, values)), "npy"
    return contents, [lead + last] * len(contents)


def _npy_bytes(array: NDArray[Any]) -> bytes:
    return _npy_header(array.dtype, array.shape) + array.tobytes()


def _member(key: int, extension: str, content: bytes) -> bytes:
    name, size = f"{key:09}.{extension}".encode(), b"%011o" % len(content)
    checksum = b"%06o\0 " % (_FIXED_SUM + sum(name) + sum(size))
    return b"".join((_HEADER % (name.ljust(100, b"\0"), size, checksum), content, bytes(-len(content) % BLOCK)))
