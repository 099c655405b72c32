"""The one reading interface: rows and a random key a row go in, and a batch comes out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike, NDArray

from batchline.core import collate
from batchline.core.errors import Error, RecordError
from batchline.core.field import Field, Padding
from batchline.core.hashing import digest
from batchline.core.rows import Keys, Rows, Values, checked_row, checked_rows, fixed_keys
from batchline.core.scan import scan

FINGERPRINT_ROWS = 32
SCAN_ROWS = 256

Prepared = Callable[[slice], Values]  # reads a part of the rows that it was prepared for, each part once


class Located(NamedTuple):
    """Where rows lie in memory, so that a kernel can read them without a copy first."""

    addresses: NDArray[np.int64]  # of each row's first element
    strides: tuple[int, ...]  # in bytes, for each axis of the field's shape
    owner: object  # the addresses hold while this is alive


class Piece(NamedTuple):
    """The part of a batch that comes from one column behind the views."""

    column: "Column"
    rows: Rows
    keys: Keys
    slots: Rows | None  # the positions in the batch, or None for all of it


class Column(ABC):
    """One field of a dataset, read lazily. A subclass sets `field` and gives `__len__` and `read`."""

    field: Field
    inputs: tuple["Column", ...] = ()  # the columns that this one is computed from
    draws = 0  # how many random steps this column itself takes
    needs_whole_batches = False  # whether a row's value depends on the rest of its batch
    is_lookup = False  # whether it adds no more than a few array operations to reading its inputs
    reads_other_fields = False  # whether even a small value costs the memory of a whole sample
    frees_gil = False  # whether it spends most of its time in a decoder or a kernel
    calls_user = False  # whether it runs code of the user's
    origin: tuple[Callable[..., "Column"], tuple[Any, ...]] | None = None  # if set, pickles as this call

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, rows: Rows, keys: Keys) -> Values:
        """The values of `rows`, which are in range, in any order, and may repeat or be none. Threads call it at once.

        A dense field gives one C-contiguous array in native byte order; any other gives a list. The caller
        owns the arrays and may write to them. A bad record raises `RecordError`, naming its file and number.
        """

    def locate(self, rows: Rows) -> Located | None:
        """The rows' places in memory, if they are stored there in the field's own dtype."""
        return None

    @property
    def is_in_memory(self) -> bool:
        """Whether the rows need little more than to be copied or located."""
        return self.is_lookup and all(column.is_in_memory for column in self.inputs)

    def prepare(self, rows: Rows, keys: Keys) -> Prepared | None:
        """For rows so cheap that Python's calls would dominate: make those calls once for many batches."""
        if not self.is_in_memory:
            return None
        if self.field.shape:
            return lambda part: self.read(rows[part], keys[part])
        return self.read(rows, keys).__getitem__

    def pieces(self, rows: Rows, keys: Keys) -> list[Piece]:
        """Look through views that only remap rows, to reach stored pixels or encoded bytes."""
        return [Piece(self, rows, keys, None)]

    def leaves(self) -> list["Column"]:
        """Every column that `pieces` can name."""
        return [self]

    def lengths(self, rows: Rows, keys: Keys) -> NDArray[np.int64]:
        """The size of each row's first axis. Columns that know it without decoding override this."""
        if (fixed := self.field.shape[:1]) and fixed[0] is not None:
            return np.full(len(rows), fixed[0])
        parts = (slice(start, start + SCAN_ROWS) for start in range(0, len(rows), SCAN_ROWS))
        return np.fromiter((len(value) for part in parts for value in self.read(rows[part], keys[part])), np.int64)

    def read_padded(self, rows: Rows, keys: Keys, padding: Padding) -> tuple[NDArray[Any], NDArray[np.int64]]:
        """The rows padded into one array, and their lengths."""
        return collate.pad(self.read(rows, keys), self.field, padding)

    def fixed_bytes(self) -> "Column | None":
        """For a bytes field whose rows all have one size: the same rows as a dense uint8 column."""
        return None

    def fingerprint(self) -> str:
        """A cheap digest of the stored data that survives a move. Ops leave it as it is."""
        if self.inputs:
            parts = [column.fingerprint() for column in self.inputs]
            return parts[0] if len(parts) == 1 else digest(*parts)
        count = min(len(self), FINGERPRINT_ROWS)
        return digest(len(self), *(self._value_or_none(k * len(self) // count) for k in range(count)))

    def _value_or_none(self, row: int) -> object:
        try:
            return self[row]
        except RecordError:
            return None

    def walk(self) -> Iterator["Column"]:
        """This column and all that it is computed from."""
        yield self
        for column in self.inputs:
            yield from column.walk()

    @property
    def is_random(self) -> bool:
        """Whether a row's value can change from one epoch to the next."""
        return any(column.draws for column in self.walk())

    def __getitem__(self, index: Any) -> Any:
        """One value for a row number; a batch of values for a slice, row numbers or a mask."""
        if isinstance(index, int | np.integer):
            return self.read(checked_row(index, len(self)), fixed_keys(1))[0]
        rows = checked_rows(index, len(self))
        return self.read(rows, fixed_keys(len(rows)))

    def __iter__(self) -> Iterator[Any]:
        runs = (slice(start, start + SCAN_ROWS) for start in range(0, len(self), SCAN_ROWS))
        for values in scan(self, self.__getitem__) if suit_threads(self) else map(self.__getitem__, runs):
            yield from values

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise Error("A column is read from its source, so it cannot become an array without a copy.")
        if suit_threads(self) and self.field.is_numeric and len(self) > 1:
            return np.asarray(self._stacked_on_threads(), dtype)
        values = list(self) if any(column.reads_other_fields for column in self.walk()) else self[:]
        try:
            return np.asarray(collate.stack(values, self.field), dtype)
        except collate.MisfitError as error:
            raise Error(f"Row {error.slot}: {error}") from None

    def _stacked_on_threads(self) -> NDArray[Any]:
        first = self[0]
        whole = np.empty((len(self), *first.shape), first.dtype)

        def fill(rows: Rows) -> None:
            values = self.read(rows, fixed_keys(len(rows)))
            try:
                collate.check_alike(values, first, self.field, first_axis=0)
            except collate.MisfitError as error:
                raise Error(f"Row {rows[error.slot]}: {error}") from None
            whole[rows[0] : rows[-1] + 1] = values

        for _ in scan(self, fill, description="reading"):
            pass
        return whole

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return self.origin or super().__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return f"Column({len(self):,} rows of {self.field})"


def suit_threads(*columns: Column) -> bool:
    """Whether to read them on all cores even outside a Loader."""
    parts = [part for column in columns for part in column.walk()]
    return any(part.frees_gil for part in parts) and not any(part.calls_user for part in parts)


def merge_pieces(pieces: list[Piece], field: Field, read: Callable[[Piece], Values]) -> Values:
    """Read each piece, and put the values back in the batch's order."""
    if len(pieces) == 1 and pieces[0].slots is None:
        return read(pieces[0])
    merged = collate.blank(sum(len(piece.rows) for piece in pieces), field)
    for piece in pieces:
        assert piece.slots is not None
        collate.scatter(merged, piece.slots, read(piece))
    return merged
