"""Records of one size, spread over one or many files, and the columns that read parts of them.

The formats built on this differ only in offsets, dtypes and the order of axes.
"""

import math
import weakref
from collections.abc import Sequence
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from batchline.core import buffers
from batchline.core.column import AddressableColumn, Column, RowAddresses, StoredIn, Traits, stored_in
from batchline.core.errors import RecordError
from batchline.core.field import TEXT, Field, Kind
from batchline.core.labels import LabelColumn
from batchline.core.locks import ForkSafeLock
from batchline.core.memory import RecordIds
from batchline.core.rows import Keys, Rows, Segments, are_consecutive
from batchline.core.scope import current, shared, stage
from batchline.storage.files import DiskFile, File
from batchline.storage.ranges import RangeReader

RESIDENT_BYTES = 1 << 28  # the largest set that is kept in memory
ALL_RESIDENT_BYTES = 1 << 30  # of all such sets in the process
# A set is loaded at its first batch, or once enough rows have been read a few at a time.
BATCH_ROWS = 32
STRAY_ROWS = 4096
FEW_FILES = 8
STEP_BYTES = 1 << 20  # small enough to stay in the processor's cache while it is rearranged
BATCH_BYTES = 1 << 23  # a read of more goes step by step, to bound its memory
MOST_CHANNELS = 4

RecordBlock = NDArray[np.uint8]  # one record a row, end to end

_residents: weakref.WeakSet["Records"] = weakref.WeakSet()
_loading = ForkSafeLock()


def scan_traits(size: int, files: Sequence[File] = ()) -> Traits:
    """The traits of a stored column that takes `size` bytes to read in full, from these files or else from memory."""
    is_local = all(isinstance(file.outermost, DiskFile) for file in files)
    return Traits(is_costly_to_scan=size > RESIDENT_BYTES or not is_local)


class RecordRun(NamedTuple):
    """Records that follow each other in a file."""

    file: File
    start: int  # the first one's offset
    length: int  # how many there are


class Records:
    """The records of `runs` in turn. Each has `size` bytes, and starts `hop` bytes after the one before it."""

    def __init__(self, runs: Sequence[RecordRun], size: int, hop: int | None = None) -> None:
        self.runs, self.size, self.hop = runs, size, hop or size
        self.segments = Segments(run.length for run in runs)
        self.count = self.segments.total
        by_file = [(file, len(list(own))) for file, own in groupby(run.file for run in runs)]
        self.files = [file for file, _ in by_file]
        self.file_numbers = np.repeat(np.arange(len(by_file)), [count for _, count in by_file])  # of each run
        # Row `r` of run `k` starts at `origins[k] + r * hop`.
        self.origins = np.array([run.start for run in runs], np.int64) - self.segments.starts[:-1] * self.hop
        self.reader = RangeReader(self.files, gap=0)
        self.memory: RecordBlock | None = None
        self.stray_rows = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Records, (self.runs, self.size, self.hop)

    def ids(self) -> RecordIds:
        """Each row's `file:record`."""
        return RecordIds([file.path for file in self.files], self._file_counts)

    def where(self, row: int) -> str:
        """The row's file and record, for messages."""
        number, record = self.file_segments.locate(row)
        return f"{self.files[number].name}, record {record}"

    @cached_property
    def _file_counts(self) -> list[int]:
        counts = np.zeros(len(self.files), np.int64)
        np.add.at(counts, self.file_numbers, np.diff(self.segments.starts))
        return list(counts.tolist())

    @cached_property
    def file_segments(self) -> Segments:
        return Segments(self._file_counts)

    def fetch(self, rows: Rows) -> RecordBlock:
        """The rows' records, from the files."""
        if len(rows) == 1:
            block = np.empty((1, self.size), np.uint8)
            with stage("read"):
                self._read_row(int(rows[0]), block[0])
            return block
        runs = self.segments.numbers(rows)
        offsets, sizes = rows * self.hop + self.origins[runs], np.full(len(rows), self.size)
        return self.reader.read(self.file_numbers[runs], offsets, sizes).data.reshape(len(rows), self.size)

    def fill(self, out: RecordBlock, first: int) -> None:
        """Read the records from row `first` on straight into `out`."""
        stop = first + len(out)
        with stage("read"):
            for number in range(self.segments.numbers(first), self.segments.starts.searchsorted(stop)):
                span = self.segments.span(number)
                low, high = max(first, span.start), min(stop, span.stop)
                self._fill_from(number, low, out[low - first : high - first])

    def resident(self, rows: Rows) -> RecordBlock | None:
        """All the records, if they are few enough to keep in memory and `rows` shows that they are in demand."""
        if self.memory is None and not current.is_one_pass:
            self.stray_rows += len(rows)
            if self.count * self.size <= RESIDENT_BYTES and (len(rows) >= BATCH_ROWS or self.stray_rows > STRAY_ROWS):
                self._load()
        if self.memory is not None:
            few = len(self.files) <= FEW_FILES and len(rows) > 1
            shared(self if few else (self, "check", rows.tobytes()), lambda: self._check(None if few else rows))
        return self.memory

    def _read_row(self, row: int, out: NDArray[np.uint8]) -> None:
        number = self.segments.numbers(row) if len(self.runs) > 1 else 0
        self.runs[number].file.read_into(out, row * self.hop + int(self.origins[number]))

    def _fill_from(self, number: int, first: int, out: RecordBlock) -> None:
        file, offset = self.runs[number].file, first * self.hop + int(self.origins[number])
        if self.hop == self.size:
            file.read_into(out.reshape(-1), offset)
        elif len(out):
            step = max(1, STEP_BYTES // max(self.hop, self.size))
            for row in range(0, len(out), step):
                part = out[row : row + step]
                data = file.read(offset + row * self.hop, (len(part) - 1) * self.hop + self.size)
                part[...] = np.ndarray(part.shape, np.uint8, data, strides=(self.hop, 1))

    def _load(self) -> None:
        with _loading:
            held = sum(records.count * records.size for records in _residents)
            if self.memory is None and held + self.count * self.size <= ALL_RESIDENT_BYTES:
                memory = np.empty((self.count, self.size), np.uint8)  # NumPy asks for huge pages
                self.fill(memory, 0)
                self.memory = memory
                _residents.add(self)

    def _check(self, rows: Rows | None) -> None:
        """Raise if a file behind `rows`, or any file, has changed."""
        if rows is None or len(self.files) == 1:
            files = self.files
        else:
            files = [self.files[number] for number in set(self.file_numbers[self.segments.numbers(rows)].tolist())]
        for file in files:
            file.check()


class RecordField(AddressableColumn):
    """An array stored in C order at `offset` of each record. `axes` reorders it, as in `np.transpose`."""

    def __init__(
        self,
        records: Records,
        dtype: DTypeLike,
        shape: Sequence[int] = (),
        *,
        offset: int = 0,
        axes: Sequence[int] | None = None,
        kind: Kind = "array",
    ) -> None:
        self.records, self.stored, self.offset = records, np.dtype(dtype), offset
        axes = axes or range(len(shape))
        self.shape = tuple(shape[axis] for axis in axes)
        self.strides = tuple(self.stored.itemsize * math.prod(shape[axis + 1 :]) for axis in axes)
        self.field = Field(kind, np.dtype(np.int64) if kind == "class" else self.stored.newbyteorder("="), self.shape)
        self.fills_record = self.stored.itemsize * math.prod(shape) == records.size and list(axes) == sorted(axes)
        self.traits = scan_traits(records.count * records.size, records.files)
        self.table: NDArray[Any] | None = None  # every value, while the records are in memory

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"table": None}

    def __len__(self) -> int:
        return self.records.count

    def _stored_in(self) -> StoredIn:
        return StoredIn(self.records.files, self.records.file_segments.numbers)

    def read(self, rows: Rows, keys: Keys) -> NDArray[Any]:
        count, records = len(rows), self.records
        is_large = count * records.size > BATCH_BYTES
        if count and (is_large or count == records.count) and are_consecutive(rows):
            return self._read_run(int(rows[0]), count)
        if (memory := records.resident(rows)) is not None:
            table = self._tabulate(memory) if self.table is None else self.table
            if count * table.strides[0] < buffers.SMALLEST_BYTES:
                return table.take(rows, 0)
            return table.take(rows, 0, self._room(count), "clip")
        if self._is_as_stored():
            return self._view(records.fetch(rows))
        out = self._room(count)
        if is_large:
            step = max(1, BATCH_BYTES // records.size)
            for start in range(0, count, step):
                self._convert(records.fetch(rows[start : start + step]), out[start : start + step])
        else:
            self._convert(self._shared_block(rows), out)
        return out

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False or not len(self):
            return super().__array__(dtype, copy)
        return np.asarray(self._read_run(0, len(self)), dtype)  # without making row numbers first

    @property
    def is_resident(self) -> bool:
        return self.records.memory is not None

    def locate(self, rows: Rows) -> RowAddresses | None:
        if self.stored != self.field.dtype:
            return None
        if (block := self.records.resident(rows)) is None:
            block, rows = self._shared_block(rows), np.arange(len(rows))
        return RowAddresses(rows * self.records.size + (block.ctypes.data + self.offset), self.strides, block)

    def _shared_block(self, rows: Rows) -> RecordBlock:
        return shared((self.records, rows.tobytes()), lambda: self.records.fetch(rows))

    def _is_as_stored(self) -> bool:
        return self.fills_record and self.stored == self.field.dtype

    def _room(self, count: int) -> NDArray[Any]:
        return buffers.empty((count, *self.shape), self.field.dtype)

    def _read_run(self, first: int, count: int) -> NDArray[Any]:
        size = self.records.size
        if self._is_as_stored():
            block = np.empty((count, size), np.uint8)
            self.records.fill(block, first)
            return self._view(block)
        out = np.empty((count, *self.shape), self.field.dtype)
        scratch = np.empty((min(count, STEP_BYTES // size + 1), size), np.uint8)
        for start in range(0, count, len(scratch)):
            block = scratch[: count - start]
            self.records.fill(block, first + start)
            self._convert(block, out[start : start + len(block)])
        return out

    def _tabulate(self, memory: RecordBlock) -> NDArray[Any]:
        with _loading:
            if self.table is None:
                table = self._view(memory)
                if not self._is_as_stored():
                    table = np.empty(table.shape, self.field.dtype)
                    step = STEP_BYTES // self.records.size + 1
                    for start in range(0, len(table), step):
                        self._convert(memory[start : start + step], table[start : start + step])
                self.table = table
            return self.table

    def _view(self, block: RecordBlock) -> NDArray[Any]:
        if not block.size:
            return np.empty((len(block), *self.shape), self.stored)
        return np.ndarray((len(block), *self.shape), self.stored, block, self.offset, (block.shape[1], *self.strides))

    def _convert(self, block: RecordBlock, out: NDArray[Any]) -> None:
        values = self._view(block)
        if self.shape and self.shape[-1] <= MOST_CHANNELS and self.strides[-1] != self.stored.itemsize:
            for channel in range(self.shape[-1]):  # NumPy's inner loop would otherwise run over three values
                out[..., channel] = values[..., channel]
        else:
            out[...] = values


def record_labels(
    records: Records,
    dtype: DTypeLike,
    *,
    offset: int = 0,
    classes: list[str] | None = None,
    first: int = 0,
    count: int | None = None,
) -> Column:
    """A class number in each record. The numbers start at `first`, and there are `count` of them if that is known."""
    numbers = RecordField(records, dtype, offset=offset, kind="class")
    return LabelColumn(numbers, classes, first=first, count=count, unlabelled=False, where=records.where)


class RecordTexts(Column):
    """Text in each record, padded with zeros to one width, as NumPy's `S` and `U` dtypes hold it."""

    field = TEXT

    def __init__(self, records: Records, dtype: np.dtype[Any], *, offset: int = 0) -> None:
        self.raw = RecordField(records, np.uint8, (dtype.itemsize,), offset=offset)
        self.traits = self.raw.traits
        self.encoding = "utf-8" if dtype.kind == "S" else "utf-32-be" if dtype.str[0] == ">" else "utf-32-le"

    def __len__(self) -> int:
        return len(self.raw)

    def _stored_in(self) -> StoredIn | None:
        return stored_in(self.raw)

    def read(self, rows: Rows, keys: Keys) -> list[str]:
        texts: list[str] = []
        try:
            for raw in self.raw.read(rows, keys):
                texts.append(str(raw.data, self.encoding).rstrip("\0"))
        except UnicodeDecodeError as error:
            where = self.raw.records.where(int(rows[len(texts)]))
            raise RecordError(f"{where}: the text is not {self.encoding} ({error.reason}). Save it again.") from error
        return texts
