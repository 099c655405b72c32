"""Columns whose values are in memory, or follow from the row numbers."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.core import buffers
from batchline.core.column import AddressableColumn, Column, DerivedColumn, RowAddresses, Traits
from batchline.core.field import TEXT, Field
from batchline.core.hashing import digest
from batchline.core.ragged import Ragged, RaggedBytes
from batchline.core.rows import Keys, Rows, Segments

SURELY_IN_MEMORY_BYTES = 1 << 30  # a larger array may be a map of a slow disk
WHOLE_DIGEST_BYTES = 1 << 25


class ArrayColumn(AddressableColumn):
    """The rows of an array or memmap of any strides and byte order, converted to the field's dtype."""

    def __init__(self, array: NDArray[Any], field: Field | None = None) -> None:
        self.array = np.asarray(array)
        self.field = field or Field("array", array.dtype.newbyteorder("="), array.shape[1:])
        self.traits = Traits(is_costly_to_scan=not self.is_resident)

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
    def is_resident(self) -> bool:
        return self.array.nbytes <= SURELY_IN_MEMORY_BYTES

    def locate(self, rows: Rows) -> RowAddresses | None:
        array = self.array
        if array.dtype != self.field.dtype:
            return None
        return RowAddresses(rows * array.strides[0] + array.ctypes.data, array.strides[1:], array)

    def _digest(self, inputs: list[str]) -> str:
        return digest(self.array) if self.array.nbytes <= WHOLE_DIGEST_BYTES else super()._digest(inputs)


class RaggedColumn(Column):
    """Arrays of varying length, such as tokens, kept in one buffer."""

    traits = Traits()

    def __init__(self, values: Ragged, field: Field, fingerprint: str | None = None) -> None:
        self.values, self.field, self.fingerprint = values, field, fingerprint
        values.data.flags.writeable = False  # so that every read borrows it

    def __len__(self) -> int:
        return len(self.values)

    def read(self, rows: Rows, keys: Keys) -> Ragged:
        return self.values.take(rows)

    def lengths(self, rows: Rows, keys: Keys) -> Rows:
        return self.values.take(rows).lengths

    def _digest(self, inputs: list[str]) -> str:
        return self.fingerprint or super()._digest(inputs)


class TextColumn(Column):
    """Strings kept in one buffer, at eight bytes each over their own length."""

    field, traits = TEXT, Traits()

    def __init__(self, texts: Iterable[str] | RaggedBytes) -> None:
        if not isinstance(texts, RaggedBytes):
            texts = RaggedBytes.of([text.encode(errors="surrogateescape") for text in texts])
        self.values = texts

    def __len__(self) -> int:
        return len(self.values)

    def read(self, rows: Rows, keys: Keys) -> list[str]:
        return self.values.take(rows).texts()

    def _digest(self, inputs: list[str]) -> str:
        return digest(self.values.data, np.append(0, self.values.ends))


class RowNumbers(DerivedColumn):
    """Each row's own number, which takes no memory."""

    is_lookup = True

    def __init__(self, count: int) -> None:
        super().__init__([], Field("array", np.dtype(np.int64)), count=count)

    def read(self, rows: Rows, keys: Keys) -> Rows:
        return rows.copy()


class RecordIds(Column):
    """`file:record` ids for files that hold `counts` records each."""

    field, traits = TEXT, Traits()

    def __init__(self, names: Iterable[str], counts: Iterable[int]) -> None:
        self.names, self.files = list(names), Segments(counts)

    def __len__(self) -> int:
        return self.files.total

    def read(self, rows: Rows, keys: Keys) -> list[str]:
        files, records = self.files.locate(rows)
        return [f"{self.names[file]}:{record}" for file, record in zip(files.tolist(), records.tolist(), strict=True)]
