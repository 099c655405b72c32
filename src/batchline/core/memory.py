"""Columns over values that are already in memory."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.core import buffers, collate
from batchline.core.column import Column, Located
from batchline.core.field import TEXT, Field, Padding
from batchline.core.hashing import digest
from batchline.core.rows import Keys, Rows

SURELY_IN_MEMORY_BYTES = 1 << 30  # a larger array may be a map of a slow disk
WHOLE_DIGEST_BYTES = 1 << 25


class ArrayColumn(Column):
    """The rows of an array or memmap of any strides and byte order, converted to the field's dtype."""

    def __init__(self, array: NDArray[Any], field: Field | None = None) -> None:
        self.array = np.asarray(array)
        self.field = field or Field("array", array.dtype.newbyteorder("="), array.shape[1:])

    def __len__(self) -> int:
        return len(self.array)

    def read(self, rows: Rows, keys: Keys) -> NDArray[Any]:
        array = self.array
        if not (array.flags.c_contiguous and array.flags.aligned and array.dtype == self.field.dtype):
            return np.ascontiguousarray(array[rows], self.field.dtype)  # `take` would copy the whole array first
        if len(rows) * array.strides[0] < buffers.SMALLEST_BYTES:
            return array.take(rows, 0)
        return array.take(rows, 0, buffers.empty((len(rows), *array.shape[1:]), array.dtype), "clip")

    @property
    def is_in_memory(self) -> bool:
        return self.array.nbytes <= SURELY_IN_MEMORY_BYTES

    def locate(self, rows: Rows) -> Located | None:
        array = self.array
        if array.dtype != self.field.dtype:
            return None
        return Located(rows * array.strides[0] + array.ctypes.data, array.strides[1:], array)

    def fingerprint(self) -> str:
        return digest(self.array) if self.array.nbytes <= WHOLE_DIGEST_BYTES else super().fingerprint()


class Texts(Column):
    """Strings packed end to end, at eight bytes each over their own length."""

    field = TEXT

    def __init__(self, texts: Iterable[str]) -> None:
        encoded = [text.encode(errors="surrogateescape") for text in texts]
        self.data = b"".join(encoded)
        self.offsets = np.cumsum([0, *map(len, encoded)])

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def read(self, rows: Rows, keys: Keys) -> list[str]:
        spans = zip(self.offsets[rows].tolist(), self.offsets[rows + 1].tolist(), strict=True)
        return [self.data[start:end].decode(errors="surrogateescape") for start, end in spans]

    def fingerprint(self) -> str:
        return digest(self.data, self.offsets)


class ShortArrays(Column):
    """Arrays of one axis, such as tokens, packed end to end so that a batch is padded in a few calls."""

    def __init__(self, arrays: list[NDArray[Any]], field: Field, fingerprint: str) -> None:
        self.flat, self.field, self.digest = np.concatenate(arrays), field, fingerprint
        self.offsets = np.cumsum([0, *map(len, arrays)])

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def read(self, rows: Rows, keys: Keys) -> list[NDArray[Any]]:
        spans = zip(self.offsets[rows].tolist(), self.offsets[rows + 1].tolist(), strict=True)
        return [self.flat[start:end].copy() for start, end in spans]

    def lengths(self, rows: Rows, keys: Keys) -> NDArray[np.int64]:
        lengths: Rows = self.offsets[rows + 1] - self.offsets[rows]
        return lengths

    def read_padded(self, rows: Rows, keys: Keys, padding: Padding) -> tuple[NDArray[Any], NDArray[np.int64]]:
        lengths = self.lengths(rows, keys)
        places = np.arange(collate.padded_length(lengths, padding))
        batch = self.flat.take(self.offsets[rows, None] + places, mode="clip")
        batch[places >= lengths[:, None]] = padding.value
        return batch, lengths

    def fingerprint(self) -> str:
        return self.digest


class RowNumbers(Column):
    """Each row's own number, which takes no memory."""

    field = Field("array", np.dtype(np.int64))
    is_lookup = True

    def __init__(self, count: int) -> None:
        self.count = count

    def __len__(self) -> int:
        return self.count

    def read(self, rows: Rows, keys: Keys) -> Rows:
        return rows.copy()


class RecordIds(Column):
    """`file:record` ids for files that hold `counts` records each."""

    field = TEXT

    def __init__(self, names: Iterable[str], counts: Iterable[int]) -> None:
        self.names = list(names)
        self.starts = np.cumsum([0, *counts])

    def __len__(self) -> int:
        return int(self.starts[-1])

    def read(self, rows: Rows, keys: Keys) -> list[str]:
        files = self.starts.searchsorted(rows, "right") - 1
        records = rows - self.starts[files]
        return [f"{self.names[file]}:{record}" for file, record in zip(files.tolist(), records.tolist(), strict=True)]
