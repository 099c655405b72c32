"""Columns of byte strings, which codecs decode."""

import io
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from batchline.core.column import Column
from batchline.core.field import BYTES
from batchline.core.rows import Keys, Rows

Buffer = bytes | memoryview
STREAM_BYTES = 1 << 16  # read at a time


class RowParts(NamedTuple):
    """A run of bytes from each of some rows, and the size of each whole row."""

    parts: Sequence[Buffer]
    row_sizes: Rows


def part_sizes(row_sizes: Rows, offsets: Rows, sizes: Rows) -> tuple[Rows, Rows]:
    """The offsets and sizes of parts, cut at the ends of their rows."""
    offsets = np.minimum(offsets, row_sizes)
    return offsets, np.minimum(sizes, row_sizes - offsets)


class Blobs(Column):
    """A column of stored byte strings, one a row. A subclass gives `__len__`, `fetch`, `where` and `identity`."""

    field = BYTES

    @abstractmethod
    def fetch(self, rows: Rows, most: int | None = None) -> Sequence[Buffer]:
        """The rows' bytes, with no more copying than it takes to read them. With `most`, a row may be cut there."""

    def fetch_parts(self, rows: Rows, offsets: Rows, sizes: Rows) -> RowParts | None:
        """Up to `sizes[i]` bytes from `offsets[i]` on of each row. None if one of the rows can only be read whole."""
        return None

    def stream(self, row: int) -> BinaryIO:
        """One row as a seekable file, which reads only what is asked of it if the row can be read in parts."""
        rows = np.array([row])
        if head := self.fetch_parts(rows, np.array([0]), np.array([STREAM_BYTES])):
            if len(head.parts[0]) < head.row_sizes[0]:
                return io.BufferedReader(_RowStream(self, rows, head), STREAM_BYTES)
            return io.BytesIO(head.parts[0])
        return io.BytesIO(self.fetch(rows)[0])

    @abstractmethod
    def where(self, row: int) -> str:
        """The row's file, and its record if the file has several, for messages."""

    @property
    @abstractmethod
    def identity(self) -> str:
        """A cache key for these rows in this order. It covers their content unless `versions` does."""

    def includes(self, where: str) -> bool:
        """Whether one of the rows is the one that this column, or an earlier one, named `where`. May miss some."""
        return self.where(0) == where

    def row_files(self) -> Iterator[str]:
        """For rows that are files of their own: where each is. A row that names no file is passed over."""
        return iter(())

    def versions(self, rows: Rows) -> Rows | None:
        """For rows that are loose files, which can change one by one: a number that changes when each does."""
        return None

    def fixed_bytes(self) -> Column | None:
        """The same rows as a column of uint8 arrays, if all have one size."""
        return None

    def lengths(self, rows: Rows, keys: Keys) -> Rows:
        found = self.fetch_parts(rows, np.zeros_like(rows), np.ones_like(rows))
        return found.row_sizes if found else super().lengths(rows, keys)

    def read(self, rows: Rows, keys: Keys) -> list[bytes]:
        return [bytes(blob) for blob in self.fetch(rows)]


class _RowStream(io.RawIOBase):
    def __init__(self, blobs: Blobs, rows: Rows, head: RowParts) -> None:
        self.blobs, self.rows, self.position = blobs, rows, 0
        self.head, self.size = head.parts[0], int(head.row_sizes[0])

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = min(max(offset + (0, self.position, self.size)[whence], 0), 1 << 62)
        return self.position

    def readinto(self, buffer: Any) -> int:
        part = self.head[self.position : self.position + len(buffer)]
        if not part and self.position < self.size:
            found = self.blobs.fetch_parts(self.rows, np.array([self.position]), np.array([len(buffer)]))
            part = found.parts[0] if found else self.blobs.fetch(self.rows)[0][self.position :][: len(buffer)]
        buffer[: len(part)] = part
        self.position += len(part)
        return len(part)
