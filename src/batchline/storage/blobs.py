"""Columns of byte strings, which codecs decode."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from batchline.core.column import Column
from batchline.core.field import BYTES
from batchline.core.rows import Keys, Rows

Buffer = bytes | memoryview


class Packed(list[Buffer]):
    """Byte strings that lie in one buffer, where a kernel can reach them all."""

    def __init__(self, buffer: NDArray[np.uint8], starts: Rows, sizes: Rows) -> None:
        view = buffer.data
        super().__init__(
            [view[start:end] for start, end in zip(starts.tolist(), (starts + sizes).tolist(), strict=True)]
        )
        self.buffer, self.starts, self.sizes = buffer, starts, sizes


class Blobs(Column):
    """One byte string a row. A subclass gives `__len__`, `fetch`, `where` and `identity`."""

    field = BYTES

    @abstractmethod
    def fetch(self, rows: Rows) -> Sequence[Buffer]:
        """The rows' bytes, with no more copying than it takes to read them."""

    @abstractmethod
    def where(self, row: int) -> str:
        """The row's file, and its record if the file has several, for messages."""

    @property
    @abstractmethod
    def identity(self) -> str:
        """A cache key for these rows in this order. It covers their content unless `versions` does."""

    def versions(self, rows: Rows) -> Rows | None:
        """For rows that are loose files, which can change one by one: a number that changes when each does."""
        return None

    def heads(self, rows: Rows, size: int) -> Sequence[Buffer]:
        """At least the first `size` bytes of each row that has as many, for reading headers."""
        return self.fetch(rows)

    def read(self, rows: Rows, keys: Keys) -> list[bytes]:
        return [bytes(blob) for blob in self.fetch(rows)]
