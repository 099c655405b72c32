"""Rows that are whole files on a disk."""

import os
import stat
import sys
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from batchline.core import buffers, system
from batchline.core.errors import RecordError
from batchline.core.hashing import digest
from batchline.core.jit import Bytes, Ints, OutBytes, OutInts, kernel
from batchline.core.libc import READING, close, close_folder, lseek, open_folder, openat, pread
from batchline.core.ragged import RaggedBytes
from batchline.core.rows import Rows
from batchline.core.scope import stage
from batchline.storage.blobs import Blobs, Buffer, RowParts
from batchline.storage.files import version
from batchline.storage.paths import Paths

FEW_FILES = 4
PYTHON_FILE_SECONDS = 8e-6  # how much longer Python takes than the kernel to read one file
WHOLE = sys.maxsize
LARGEST_BUFFER_BYTES = 1 << 26


class LooseFiles(Blobs):
    """The files at `paths`, which are absolute or relative to `root`. None is touched until its row is read."""

    def __init__(self, root: str, paths: Paths) -> None:
        self.root, self.paths = root, paths
        self.prefix = os.fsencode(system.join(root, ""))
        self.usual_size = 1 << 15

    def __len__(self) -> int:
        return len(self.paths)

    def fetch(self, rows: Rows, most: int | None = None) -> Sequence[Buffer]:
        size = WHOLE if most is None else most
        if len(rows) < FEW_FILES:
            with stage("read"):
                return [self._read_one(row, 0, size)[0] for row in rows.tolist()]
        return self.fetch_parts(rows, np.zeros(len(rows), np.int64), np.full(len(rows), size)).parts

    def fetch_parts(self, rows: Rows, offsets: Rows, sizes: Rows) -> RowParts:
        with stage("read"):
            parts, row_sizes = list[Buffer](), np.empty(len(rows), np.int64)
            is_worth_it = len(rows) >= FEW_FILES and read_files.worth_loading(len(rows) * PYTHON_FILE_SECONDS)
            while (at := len(parts)) < len(rows):
                if is_worth_it and len(rows) - at >= FEW_FILES:
                    many = self._read_many(rows[at:], offsets[at:], sizes[at:], row_sizes[at:])
                    if len(many) == len(rows):
                        return RowParts(many, row_sizes)
                    parts += many
                if len(parts) == at:
                    part, row_sizes[at] = self._read_one(int(rows[at]), int(offsets[at]), int(sizes[at]))
                    parts.append(part)
            return RowParts(parts, row_sizes)

    def _read_many(self, rows: Rows, offsets: Rows, sizes: Rows, row_sizes: Rows) -> RaggedBytes:
        """The first rows, up to one that cannot be read or does not fit the buffer, without holding the GIL."""
        are_whole = sizes[0] == WHOLE
        room = self.usual_size * 3 // 2 * (len(rows) + FEW_FILES) if are_whole else int(sizes.sum(dtype=float))
        buffer, ends = buffers.empty((min(room, LARGEST_BUFFER_BYTES),), np.uint8), np.zeros(len(rows) + 1, np.int64)
        root, names = np.frombuffer(self.prefix + b"\0", np.uint8), np.frombuffer(self.paths.data, np.uint8)
        count = read_files(root, names, self.paths.starts[rows], READING, offsets, sizes, buffer, ends, row_sizes)
        if are_whole:
            self.usual_size = int(ends[count]) // count + 1 if count else min(2 * self.usual_size, LARGEST_BUFFER_BYTES)
        return RaggedBytes(buffer, ends[:count], ends[1 : count + 1])

    def _read_one(self, row: int, offset: int, size: int) -> tuple[bytes, int]:
        try:
            descriptor = system.open_for_reading(self.where(row))
            try:
                status = os.fstat(descriptor)
                if not stat.S_ISREG(status.st_mode):
                    raise OSError(0, "Not a file")
                data, wanted = b"", min(size, status.st_size - offset)
                while len(data) < wanted and (more := system.pread(descriptor, wanted - len(data), offset + len(data))):
                    data += more
                return data, status.st_size
            finally:
                os.close(descriptor)
        except OSError as error:
            raise RecordError(
                f"{self.where(row)} cannot be read: {error.strerror}. Check that it is there and that you may read it."
            ) from error

    def where(self, row: int) -> str:
        return system.join(self.root, self.paths[row])

    def row_files(self) -> Iterator[str]:
        return map(self.where, range(len(self)))

    def includes(self, where: str) -> bool:
        path = os.fsencode(where)
        return any(b"\0%b\0" % name in b"\0" + self.paths.data for name in {path, path.removeprefix(self.prefix)})

    @cached_property
    def identity(self) -> str:
        return digest(self.root, self.paths.data)

    def versions(self, rows: Rows) -> Rows:
        locations = (path if path.startswith(system.ROOTS) else self.prefix + path for path in self.paths.encoded(rows))
        return np.fromiter(map(_version, locations), np.int64, len(rows))


@kernel()
def read_files(
    root: Bytes,
    names: Bytes,
    starts: Ints,
    flags: int,
    offsets: Ints,
    sizes: Ints,
    out: OutBytes,
    ends: OutInts,
    file_sizes: OutInts,
) -> int:
    """Read up to `sizes[i]` bytes at `offsets[i]` into `out[ends[i] : ends[i + 1]]`, and return how many went well."""
    folder = open_folder(root.ctypes.data, flags)
    if folder < 0:
        return 0
    count = 0
    while count < len(starts):
        file = openat(folder, names.ctypes.data + np.uintp(starts[count]), flags)
        if file < 0:
            break
        file_sizes[count] = lseek(file, 0, os.SEEK_END)
        at, size = ends[count], min(sizes[count], file_sizes[count] - offsets[count])
        is_read = (
            0 < size <= len(out) - at and pread(file, out.ctypes.data + np.uintp(at), size, offsets[count]) == size
        )
        close(file)
        if not is_read:
            break
        count += 1
        ends[count] = at + size
    close_folder(folder)
    return count


def _version(location: bytes) -> int:
    try:
        return hash(version(system.file_status(location)))  # of integers, so the same in every process
    except OSError:
        return 0
