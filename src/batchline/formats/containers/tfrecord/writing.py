"""Writing one Example a row."""

import functools
import struct
from collections.abc import Callable, Iterator
from typing import Any

import google_crc32c
import numpy as np

from batchline.codecs.media import MEDIA
from batchline.core.field import Field
from batchline.core.ragged import Values
from batchline.dataset.dataset import Dataset
from batchline.formats import writing
from batchline.formats.base import Destination
from batchline.formats.containers.tfrecord.scanners import BYTES_LIST, FLOAT_LIST, INT64_LIST, masked

TARGET = "A TFRecord"

_Encoder = tuple[int, Callable[[Values], list[bytes]]]  # the kind of list, and the content of each row's


def write(ds: Dataset, out: Destination) -> None:
    """Write shards of Examples, with a feature for each field."""
    encoders = {name: _encoder(name, field) for name, field in ds.fields.items()}
    records = (record for batch in out.batches(ds, encoded=True) for record in _records(batch, encoders))
    for name, members in writing.shards(out, records):
        with out.create(f"{name}.tfrecord") as file:
            file.writelines(members)


def is_raw_pixels(field: Field) -> bool:
    """Whether an array is written as one string, as is the custom for pixels."""
    return field.dtype == np.uint8 and len(field.shape) > 1


def _encoder(name: str, field: Field) -> _Encoder:
    if field.kind in MEDIA or not field.is_numeric:
        return BYTES_LIST, writing.row_bytes
    writing.check_flat(TARGET, name, field)
    if is_raw_pixels(field):
        return BYTES_LIST, lambda values: writing.row_bytes(values, field.dtype)
    if np.can_cast(field.dtype, np.int64):
        return INT64_LIST, _varints
    if np.can_cast(field.dtype, np.float32):
        return FLOAT_LIST, lambda values: writing.row_bytes(values, np.dtype(np.float32))
    remedy = "Convert the field with bl.Cast, export to parquet or webdataset"
    raise writing.refusal(TARGET, name, field, "its numbers are int64 or float32", remedy)


def _records(batch: dict[str, Values], encoders: dict[str, _Encoder]) -> Iterator[bytes]:
    pieces = []
    for name, (kind, encode) in encoders.items():
        contents = encode(batch[name])
        pieces += [[_entry_prefix(name, kind, len(content)) for content in contents], contents]
    for entries in map(b"".join, zip(*pieces, strict=True)):
        header, prefix, checksum = _record_prefix(len(entries))
        yield b"".join((header, prefix, entries, masked(google_crc32c.extend(checksum, entries)).to_bytes(4, "little")))


@functools.lru_cache(4096)
def _record_prefix(size: int) -> tuple[bytes, bytes, int]:
    """For `size` bytes of map entries: the record's header, what leads the Example, and the checksum of that."""
    prefix = _lead(1, size)
    length = struct.pack("<Q", len(prefix) + size)
    return length + struct.pack("<I", masked(google_crc32c.value(length))), prefix, google_crc32c.value(prefix)


@functools.lru_cache(4096)
def _entry_prefix(name: str, kind: int, size: int) -> bytes:
    """All of a map entry that comes before its `size` bytes of values, built from the inside out."""
    key = name.encode(errors="surrogateescape")
    prefix = _lead(1, size) if size or kind == BYTES_LIST else b""
    for number in (kind, 2):
        prefix = _lead(number, len(prefix) + size) + prefix
    prefix = _lead(1, len(key)) + key + prefix
    return _lead(1, len(prefix) + size) + prefix


def _lead(number: int, size: int) -> bytes:
    """The tag and length of a protobuf field."""
    lead = [number << 3 | 2]
    while size > 127:
        lead.append(size & 127 | 128)
        size >>= 7
    return bytes([*lead, size])


def _varints(values: Values) -> list[bytes]:
    flat, counts = writing.flattened(values)
    numbers = flat.astype(np.int64).view(np.uint64)
    shifts = np.arange(0, max(1, int(numbers.max(initial=0)).bit_length()), 7, dtype=np.uint64)
    rests: Any = numbers[:, None] >> shifts
    groups = rests.astype(np.uint8) | (rests > 127).view(np.uint8) << 7
    is_used = (rests > 0) | (shifts == 0)
    ends = np.concatenate(([0], is_used.sum(1).cumsum()))
    return writing.cut(groups[is_used].tobytes(), ends[counts.cumsum()])
