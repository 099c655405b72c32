"""Reading many ranges of many files into one buffer."""

import os
import sys
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.core import buffers, system
from batchline.core.column import StoredIn
from batchline.core.errors import Error
from batchline.core.hashing import digest
from batchline.core.jit import Ints, OutBytes, kernel
from batchline.core.libc import pread
from batchline.core.ragged import RaggedBytes
from batchline.core.rows import Rows
from batchline.core.scope import stage
from batchline.storage.blobs import Blobs, RowParts, part_sizes
from batchline.storage.files import File, FileReads

GAP_BYTES = 2048  # reading across a gap this small is cheaper than another system call
FEW_READS = 4
PYTHON_READ_SECONDS = 3e-6  # more than the kernel takes


class RangeReader:
    """Reads ranges of `files`, holding one file open at a time. Threads may share it.

    Ranges that follow each other within `gap` bytes are read as one. With no gap, they lie end to end in the buffer.
    """

    def __init__(self, files: Sequence[File], gap: int = GAP_BYTES) -> None:
        self.files, self.gap = files, gap
        self.is_cold = True  # whether the last batch had to wait for the disk

    def read(self, numbers: NDArray[Any], offsets: NDArray[Any], sizes: NDArray[Any]) -> RaggedBytes:
        """Read `sizes[i]` bytes at `offsets[i]` of `files[numbers[i]]`, in any order, for every `i`."""
        with stage("read"):
            if not len(numbers):
                return RaggedBytes.of([])
            if len(numbers) == 1:
                return self._read_one(self.files[int(numbers[0])], int(offsets[0]), int(sizes[0]))
            offsets, sizes = offsets.astype(np.int64, copy=False), sizes.astype(np.int64, copy=False)
            heads, spans, starts = _join_neighbours(numbers, offsets, sizes, self.gap)
            plan = list(self._by_file(numbers[heads], offsets[heads], spans, starts[heads]))
            if (offsets | sizes).min() < 0:
                raise Error(f"The index of {plan[0].file.name} holds a negative offset or size, so it is damaged.")
            buffer = buffers.empty((int(starts[-1] + sizes[-1]),), np.uint8)
            plan = plan[0].file.outermost.fetch_ranges(plan, buffer)
            blocks = system.blocks_read()
            if self.is_cold and len(spans) > FEW_READS:
                _announce(plan)
            for reads in plan:
                _read_file(reads, buffer)
            self.is_cold = system.blocks_read() > blocks
            return RaggedBytes(buffer, starts, starts + sizes)

    @staticmethod
    def _read_one(file: File, offset: int, size: int) -> RaggedBytes:
        file._check_range(offset, size)
        buffer = buffers.empty((size,), np.uint8)
        file.read_into(buffer, offset)
        return RaggedBytes(buffer, np.zeros(1, np.int64), np.array([size]))

    def _by_file(self, numbers: NDArray[Any], offsets: Rows, sizes: Rows, starts: Rows) -> Iterator[FileReads]:
        firsts = [0]
        if len(self.files) > 1:
            order = numbers.argsort(kind="stable")
            numbers, offsets, sizes, starts = numbers[order], offsets[order], sizes[order], starts[order]
            firsts += (np.flatnonzero(numbers[1:] != numbers[:-1]) + 1).tolist()
        ends = np.maximum.reduceat((offsets + sizes).view(np.uint64), firsts).tolist()  # unsigned, as a sum may wrap
        for (first, stop), end in zip(pairwise([*firsts, len(numbers)]), ends, strict=True):
            file = self.files[int(numbers[first])]
            file._check_range(0, end)
            yield FileReads(file, offsets[first:stop], sizes[first:stop], starts[first:stop])


def _join_neighbours(numbers: NDArray[Any], offsets: Rows, sizes: Rows, gap: int) -> tuple[slice | Rows, Rows, Rows]:
    """The range that begins each read, the size of each read, and each range's place in the buffer."""
    gaps = offsets[1:] - offsets[:-1] - sizes[:-1]
    joined = gaps.view(np.uint64) <= gap  # unsigned, so that a step back counts as far
    if not joined.any():
        return slice(None), sizes, sizes.cumsum() - sizes
    joined &= numbers[1:] == numbers[:-1]
    room = sizes.copy()
    room[:-1] += gaps * joined
    heads = np.flatnonzero(np.concatenate(([True], ~joined)))
    return heads, np.add.reduceat(room, heads), room.cumsum() - room


def _read_file(reads: FileReads, buffer: NDArray[np.uint8]) -> None:
    file, offsets, sizes, starts = reads
    with file.opened() as handle:
        done = 0
        if len(sizes) >= FEW_READS and read_ranges.worth_loading(len(sizes) * PYTHON_READ_SECONDS):
            offsets, sizes = np.ascontiguousarray(offsets), np.ascontiguousarray(sizes)
            done = read_ranges(system.handle_of(handle.descriptor), handle.start, offsets, sizes, starts, buffer)
        view = buffer.data
        for offset, size, start in zip(*(part[done:].tolist() for part in (offsets, sizes, starts)), strict=True):
            try:
                file.fill(handle, view[start : start + size], offset)
            except OSError as error:
                raise Error(
                    f"{file.name} cannot be read at byte {offset:,}: {error.strerror}. Check its disk."
                ) from error


@kernel()
def read_ranges(descriptor: int, base: int, offsets: Ints, sizes: Ints, starts: Ints, out: OutBytes) -> int:
    """Read range after range into `out` without the GIL, and return how many were read whole."""
    for i in range(len(offsets)):
        start, size = starts[i], sizes[i]
        if start < 0 or size < 0 or size > len(out) - start:
            return i
        if pread(descriptor, out.ctypes.data + np.uintp(start), size, base + offsets[i]) != size:
            return i
    return len(offsets)


def _announce(plan: list[FileReads]) -> None:
    """Tell the system of every read first, so that the disk works on all at once. It slows cached reads."""
    if sys.platform == "linux":
        for file, offsets, sizes, _ in plan:
            with file.opened() as (descriptor, start):
                for offset, size in zip(offsets.tolist(), sizes.tolist(), strict=True):
                    if size:  # zero would mean the rest of the file
                        os.posix_fadvise(descriptor, start + offset, size, os.POSIX_FADV_WILLNEED)


class RangeBlobs(Blobs):
    """Row `i` is `sizes[i]` bytes at `offsets[i]` of `files[file_numbers[i]]`. The arrays may be of any width."""

    def __init__(
        self, files: Sequence[File], file_numbers: NDArray[Any], offsets: NDArray[Any], sizes: NDArray[Any]
    ) -> None:
        self.files, self.file_numbers, self.offsets, self.sizes = files, file_numbers, offsets, sizes
        self.reader = RangeReader(files)

    def __len__(self) -> int:
        return len(self.offsets)

    def _stored_in(self) -> StoredIn | None:
        return StoredIn(self.files, lambda rows: np.maximum(self.file_numbers[rows], 0))  # -1 marks an absent row

    def fetch(self, rows: Rows, most: int | None = None) -> RaggedBytes:
        sizes = self.sizes[rows] if most is None else np.minimum(self.sizes[rows], np.int64(most))
        return self.reader.read(self.file_numbers[rows], self.offsets[rows], sizes)

    def fetch_parts(self, rows: Rows, offsets: Rows, sizes: Rows) -> RowParts | None:
        row_sizes = self.sizes[rows].astype(np.int64)
        offsets, sizes = part_sizes(row_sizes, offsets, sizes)
        offsets += self.offsets[rows].astype(np.int64)
        return RowParts(self.reader.read(self.file_numbers[rows], offsets, sizes), row_sizes)

    def where(self, row: int) -> str:
        number = self.file_numbers[row]
        return f"{self.files[int(number)].name}, record {np.count_nonzero(self.file_numbers[:row] == number)}"

    def includes(self, where: str) -> bool:
        return where.rpartition(", record ")[0] in {file.name for file in self.files}

    @cached_property
    def identity(self) -> str:
        return digest([file.identity for file in self.files], self.file_numbers, self.offsets, self.sizes)
