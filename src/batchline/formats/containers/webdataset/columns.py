"""The members of one field, as bytes, or parsed as numbers, text or arrays."""

import functools
import math
import re
import zlib
from abc import abstractmethod
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from batchline.core import collate
from batchline.core.column import Column, DerivedColumn, StoredIn, stored_in
from batchline.core.errors import Error, RecordError
from batchline.core.field import BYTES, Field, Shape
from batchline.core.hashing import digest
from batchline.core.ragged import RaggedBytes, Values
from batchline.core.rows import Keys, Rows, chunks
from batchline.core.scope import current, shared, stage
from batchline.formats import payloads
from batchline.formats.arrays import npy
from batchline.formats.arrays.npy import NpyHeader
from batchline.formats.fill import Fill
from batchline.storage.blobs import Blobs, Buffer, RowParts
from batchline.storage.ranges import RangeBlobs
from batchline.storage.records import scan_traits

ABSENT = 0  # as an offset: no member's data begins a tar
LARGEST_UNPACKED_BYTES = 1 << 30
NPY_HEAD_BYTES = 512
PART_ROWS = 4096
REMEMBERED_BATCHES = 8
SMALL_MEMBER_BYTES = 1024  # so cheap that the first batch fetches it unasked

_INTEGER = re.compile(rb"\s*[-+]?\d{1,19}\s*")


class SampleReader:
    """Reads a remote sample's members in one request: those of all the fields that the latest batches asked for.

    The batch keeps what it has fetched, so the other fields find theirs there.
    """

    def __init__(self, fields: Sequence[RangeBlobs]) -> None:
        small = {field for field in fields if field.sizes.max(initial=0) <= SMALL_MEMBER_BYTES}
        self.asked = deque([small], REMEMBERED_BATCHES)

    def fetch(self, ranges: RangeBlobs, rows: Rows) -> RaggedBytes:
        """`ranges.fetch(rows)`."""
        if current.results is None:
            return ranges.fetch(rows)
        (asked := shared(self, self._begin_batch)).add(ranges)
        fields = [ranges, *(set().union(*list(self.asked)) - asked)]
        numbers = np.tile(ranges.file_numbers[rows], len(fields))
        offsets = np.concatenate([field.offsets[rows] for field in fields])
        sizes = np.concatenate([field.sizes[rows] for field in fields])
        order = np.lexsort((offsets, numbers))
        found, own = ranges.reader.read(numbers[order], offsets[order], sizes[order]), order.argsort()[: len(rows)]
        return RaggedBytes(found.data, found.starts[own], found.ends[own])

    def _begin_batch(self) -> set[RangeBlobs]:
        self.asked.append(asked := set[RangeBlobs]())
        return asked


class SampleMembers(Blobs):
    """The member with one extension of each sample, as bytes. `fill` holds a stand-in as a member would."""

    def __init__(self, ranges: RangeBlobs, keys: Column, name: str, samples: SampleReader | None = None) -> None:
        self.ranges, self.keys, self.name, self.samples = ranges, keys, name, samples
        self.fill = Fill(name, None, BYTES, self.where)
        shard_bytes = int(ranges.offsets.max(initial=0))  # about; asking a file its size may unpack it
        self.traits = scan_traits(shard_bytes * len(ranges.files), ranges.files)
        self.is_packed = name.endswith(".gz")

    def __len__(self) -> int:
        return len(self.ranges)

    def _stored_in(self) -> StoredIn | None:
        return stored_in(self.ranges)

    def fetch(self, rows: Rows, most: int | None = None) -> Sequence[Buffer]:
        most = None if self.is_packed else most
        blobs: Sequence[Buffer] = (
            self.samples.fetch(self.ranges, rows) if self.samples and most is None else self.ranges.fetch(rows, most)
        )
        if self.is_packed:
            blobs = [self._unpacked(row, blob) if blob else blob for row, blob in zip(rows, blobs, strict=True)]
        filled: Sequence[Buffer] = self.fill.apply(blobs, rows, self.ranges.offsets[rows] == ABSENT)
        return filled

    def fetch_parts(self, rows: Rows, offsets: Rows, sizes: Rows) -> RowParts | None:
        is_plain = not self.is_packed and (self.ranges.offsets[rows] != ABSENT).all()
        return self.ranges.fetch_parts(rows, offsets, sizes) if is_plain else None

    def _unpacked(self, row: int, blob: Buffer) -> bytes:
        with suppress(zlib.error):
            stream = zlib.decompressobj(wbits=31)
            content = stream.decompress(blob, LARGEST_UNPACKED_BYTES)
            if stream.eof and not stream.unused_data:
                return content
        raise self.unreadable(row, "one whole gzip stream of up to 1 GiB")

    def where(self, row: int) -> str:
        return f"{self.ranges.files[int(self.ranges.file_numbers[row])].name}, record {self.keys[row]!r}"

    def unreadable(self, row: int, expected: object) -> RecordError:
        """The error for a member that is not what its extension says."""
        return RecordError(
            f"{self.where(row)}: its {self.name!r} member is not {expected}. Replace or remove the sample."
        )

    @functools.cached_property
    def identity(self) -> str:
        return digest(self.ranges.identity, self.fill.value)

    def fixed_bytes(self) -> Column | None:
        is_plain = not self.is_packed and self.ranges.offsets.all()
        return payloads.fixed_bytes(self.ranges) if is_plain else None


class ParsedMembers(DerivedColumn):
    """Members that are parsed one by one. A subclass gives `parse` and `expected`."""

    expected: str  # what a member must be, for messages

    def __init__(self, members: SampleMembers, field: Field) -> None:
        super().__init__([members], field)

    @property
    def members(self) -> SampleMembers:
        return cast(SampleMembers, self.inputs[0])

    @abstractmethod
    def parse(self, blob: Buffer) -> Any:
        """One row's value. Raises ValueError."""

    def read(self, rows: Rows, keys: Keys) -> Values:
        values = collate.blank(len(rows), self.field)
        for part in chunks(len(rows), PART_ROWS):
            blobs = self.members.fetch(rows[part])
            with stage("decode"):
                for slot, blob in enumerate(blobs, part.start):
                    try:
                        values[slot] = self.parse(blob)
                    except (ValueError, OverflowError) as error:
                        raise self.members.unreadable(rows[slot], self.expected) from error
        return values


class MemberIntegers(ParsedMembers):
    """Members that hold a whole number as text."""

    expected = "a whole number"

    def parse(self, blob: Buffer) -> int:
        return int(blob)


class MemberTexts(ParsedMembers):
    """Members that hold UTF-8 text."""

    expected = "UTF-8 text"

    def parse(self, blob: Buffer) -> str:
        return str(blob, "utf-8")


class MemberArrays(ParsedMembers):
    """Members that are .npy files."""

    expected = "a whole .npy file like the others"

    def parse(self, blob: Buffer) -> NDArray[Any]:
        header, field = npy_header(blob), self.field
        if header is None or len(blob) != _file_size(header, field.dtype, field.shape):
            raise ValueError
        array = np.ndarray(header.shape, header.dtype, blob, header.start, order="F" if header.is_fortran else "C")
        return array if field.is_dense else array.astype(field.dtype, "C")

    def lengths(self, rows: Rows, keys: Keys) -> Rows:
        if self.field.shape[:1] != (None,):
            return super().lengths(rows, keys)
        headers = npy_headers(self.members, rows)
        return np.array([header.shape[0] if header and header.shape else 0 for header in headers], np.int64)


def is_integer(blob: bytes) -> bool:
    """Whether the bytes are a whole number as text."""
    return _INTEGER.fullmatch(blob) is not None


def npy_headers(members: SampleMembers, rows: Rows) -> list[NpyHeader | None]:
    """Each row's header, or None where it has none."""
    parts = chunks(len(rows), PART_ROWS)
    return [npy_header(head) for part in parts for head in members.fetch(rows[part], NPY_HEAD_BYTES)]


def npy_header(blob: Buffer) -> NpyHeader | None:
    """None unless `blob` begins like an .npy file of numbers."""
    head = bytes(blob[:NPY_HEAD_BYTES])
    return _parsed_header(head[: head.find(b"\n", 12) + 1])


@functools.lru_cache(4096)
def _parsed_header(head: bytes) -> NpyHeader | None:
    try:
        header = npy.parse(head, "A member")
    except Error:
        return None
    return header if header.dtype.kind in "biufc" else None


@functools.lru_cache(4096)
def _file_size(header: NpyHeader, dtype: np.dtype[Any], shape: Shape) -> int | None:
    """The size of a file with this header, or None if its array is no row of that dtype and shape."""
    is_shaped = len(shape) == len(header.shape) and all(
        a in (None, b) for a, b in zip(shape, header.shape, strict=True)
    )
    fits = is_shaped and np.can_cast(header.dtype, dtype)
    return header.start + math.prod(header.shape) * header.dtype.itemsize if fits else None
