"""Column, the interface through which every field is read, and the graph that derived columns form."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Self, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike, NDArray

from batchline.core import collate
from batchline.core.errors import Error, RecordError
from batchline.core.field import Field
from batchline.core.hashing import RandomStep, digest
from batchline.core.ragged import Ragged, Values
from batchline.core.rows import Keys, Rows, checked_row, checked_rows, chunks, fixed_keys, sample_keys
from batchline.core.scan import scan

FINGERPRINT_ROWS = 32
SCAN_ROWS = 256

PreparedRows = Callable[[slice], Values]  # reads a part of the rows that it was prepared for, each part once
PickleCall = tuple[Callable[..., "Column"], tuple[Any, ...]]


class Traits(NamedTuple):
    """What is true of reading a column, including everything that it is derived from."""

    depth: int = 0  # the longest chain of inputs
    draws: int = 0  # how many random steps a value goes through, counted along every path
    is_seeded: bool = False  # it has a `RandomStep`, even one that draws the same in every epoch
    calls_user: bool = False  # it runs code of the user's
    needs_whole_batches: bool = False  # a row's value depends on the rest of its batch
    reads_whole_samples: bool = False  # even a small value costs the memory of all the row's fields
    frees_gil: bool = False  # it spends most of its time in a decoder or a kernel
    is_costly_to_scan: bool = False  # reading every row can take a pass over large or remote files

    @property
    def is_random(self) -> bool:
        """Whether a row's value can change from one epoch to the next."""
        return self.draws > 0

    def after(self, inputs: Sequence["Column"]) -> "Traits":
        """The traits of a column that has these itself, and reads `inputs`."""
        if not inputs:
            return self
        return _combined(self, *[column.traits for column in inputs])


@functools.lru_cache(maxsize=256)
def _combined(*traits: Traits) -> Traits:
    depths, draws, *flags = zip(*traits, strict=True)
    return Traits(max(depths) + 1, sum(draws), *map(any, flags))


class StoredIn(NamedTuple):
    """The files that a stored column's rows lie in, where a file holds many."""

    files: Sequence[Any]  # of `storage.files.File`
    numbers: Callable[[Rows], NDArray[Any]]  # each row's place in `files`
    decoded_share: Callable[[], float] = float  # the size of the column's copy in the cache, over that of its file


class Column(ABC):
    """One field of a dataset, read lazily. A subclass sets `field`, and gives `__len__` and `read`.

    `column[i]` is one value, `column[rows]` is a batch of values, and `np.asarray(column)` is all of them.

    >>> class Squares(bl.Column):
    ...     field = bl.Field("array", np.dtype(np.int64))
    ...     def __len__(self):
    ...         return 10
    ...     def read(self, rows, keys):
    ...         return rows**2
    >>> Squares()[2:5]
    array([ 4,  9, 16])
    """

    field: Field
    traits = Traits(is_costly_to_scan=True)
    _pickle_call: PickleCall | None = None

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, rows: Rows, keys: Keys) -> Values:
        """Read the values of a batch of rows. `rows` are in range and in any order; they may repeat, or be empty.

        `keys` holds a random key for each row, which random ops draw from. Several threads may call this at once.

        A field of one shape gives a C-contiguous array in native byte order. Any other gives a list, or a `Ragged`.
        The caller owns the arrays and may write to them. A bad record raises `RecordError`.
        """

    def lengths(self, rows: Rows, keys: Keys) -> NDArray[np.int64]:
        """The size of each row's first axis. A column that knows it without reading the values overrides this."""
        if (fixed := self.field.shape[:1]) and fixed[0] is not None:
            return np.full(len(rows), fixed[0])
        parts = chunks(len(rows), SCAN_ROWS)
        return np.concatenate([rows[:0], *(collate.lengths_of(self.read(rows[part], keys[part])) for part in parts)])

    def _excerpts(self, rows: Rows, starts: Rows, sizes: Rows) -> Ragged | None:
        """What `read_excerpts` gives."""
        return None

    def _stored_in(self) -> StoredIn | None:
        """What `stored_in` gives."""
        return None

    def _digest(self, inputs: list[str]) -> str:
        """This column's part of `fingerprints`, given those of its inputs. Saved loader states hold the result."""
        if not inputs:
            return sampled_digest(self)
        return inputs[0] if len(inputs) == 1 else digest(*inputs)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, int | np.integer):
            return self.read(checked_row(index, len(self)), _keys_for(self, 1))[0]
        rows = checked_rows(index, len(self))
        values = self.read(rows, _keys_for(self, len(rows)))
        return list(values) if isinstance(values, Ragged) else values

    def __iter__(self) -> Iterator[Any]:
        runs = chunks(len(self), SCAN_ROWS)
        for values in scan(self, self.__getitem__) if gains_from_threads(self) else map(self.__getitem__, runs):
            yield from values

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise Error("A column is read from its source, so it cannot become an array without a copy.")
        if gains_from_threads(self) and self.field.is_numeric and len(self) > 1:
            return np.asarray(_stacked_on_threads(self), dtype)
        values = list(self) if self.traits.reads_whole_samples else self[:]
        try:
            return np.asarray(collate.stack(values, self.field), dtype)
        except collate.MismatchError as error:
            raise Error(f"Row {error.slot}: {error}") from None

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return self._pickle_call or super().__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return f"Column({len(self):,} rows of {self.field})"


class DerivedColumn(Column):
    """A column whose values come from other columns, its `inputs`. It has as many rows as the first, or `count`.

    `steps` are the random steps that it takes itself, and `traits` are its own `Traits`. A subclass reaches its inputs
    and steps only through these attributes, so that `replace` can give it others.
    """

    is_lookup = False  # whether it adds no more than a few array operations to reading its inputs

    def __init__(
        self,
        inputs: Sequence[Column],
        field: Field,
        *,
        count: int | None = None,
        steps: Sequence[RandomStep] = (),
        **traits: Any,
    ) -> None:
        self.inputs, self.field, self.steps = tuple(inputs), field, tuple(steps)
        self._count = len(inputs[0]) if count is None else count
        traits.setdefault("draws", len(steps))
        self.traits = Traits(is_seeded=bool(steps), **traits).after(inputs)

    def __len__(self) -> int:
        return self._count

    def prepare(self, rows: Rows, keys: Keys) -> PreparedRows | None:
        """For rows so cheap that Python's calls would dominate: make those calls once for many batches."""
        return None

    def input_rows(self, source: Column, rows: Rows) -> Rows | None:
        """The row of the input `source` that each of `rows` is made from, or begins with. None if there is none."""
        return rows if len(source) == len(self) else None

    def replace(self, **attributes: Any) -> Self:
        """A copy with these attributes, which must leave its length and traits as they are."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), _pickle_call=None, **attributes)
        return copy


class RowAddresses(NamedTuple):
    """Where rows lie in memory, so that a kernel can read them without a copy first."""

    addresses: NDArray[np.int64]  # of each row's first element
    strides: tuple[int, ...]  # in bytes, for each axis of the field's shape
    owner: object  # the addresses hold while this is alive


class AddressableColumn(Column):
    """A column of rows of one shape, which it can leave in memory for a kernel to read in place."""

    @abstractmethod
    def locate(self, rows: Rows) -> RowAddresses | None:
        """The rows' places in memory, or None if they do not lie there in the field's own dtype."""

    @property
    def is_resident(self) -> bool:
        """Whether all the rows are in memory now."""
        return False


def locate(column: Column, rows: Rows) -> RowAddresses | None:
    """The places in memory of any column's rows, if it can tell."""
    return column.locate(rows) if isinstance(column, AddressableColumn) else None


def read_excerpts(column: Column, rows: Rows, starts: Rows, sizes: Rows) -> Ragged | None:
    """So many items from each start, inside each row's first axis. None if the column can only read whole rows."""
    return column._excerpts(rows, starts, sizes)


def stored_in(column: Column) -> StoredIn | None:
    """The shards, archives or tables that hold a stored column's rows. None for loose files and for memory."""
    return column._stored_in()


def is_in_memory(column: Column) -> bool:
    """Whether reading the rows takes little more than copying them."""
    return all(
        part.is_lookup if isinstance(part, DerivedColumn) else isinstance(part, AddressableColumn) and part.is_resident
        for part in walk(column)
    )


def inputs_of(column: Column) -> tuple[Column, ...]:
    """The columns that this one reads. A stored column has none."""
    return column.inputs if isinstance(column, DerivedColumn) else ()


def walk(*columns: Column, inputs: Callable[[Column], Sequence[Column]] = inputs_of) -> Iterator[Column]:
    """These columns and all that they are derived from, each once and after its inputs."""
    seen: set[Column] = set()
    stack = [(column, False) for column in reversed(columns)]  # not recursive, as a chain can be thousands long
    while stack:
        column, is_ready = stack.pop()
        if is_ready:
            yield column
        elif column not in seen:
            seen.add(column)
            stack += [(column, True), *((part, False) for part in reversed(inputs(column)))]


def gains_from_threads(*columns: Column) -> bool:
    """Whether to read these columns on all cores even outside a Loader."""
    traits = Traits().after(columns)
    return traits.frees_gil and not traits.calls_user


def fingerprints(*columns: Column) -> list[str]:
    """A cheap digest of each column's stored data. Moving the files, or ops on one field, leave it as it is."""
    digests: dict[Column, str] = {}
    for column in walk(*columns):
        digests[column] = column._digest([digests[part] for part in inputs_of(column)])
    return [digests[column] for column in columns]


def sampled_digest(column: Column) -> str:
    """A digest of the column's length and of a few evenly spread rows."""

    def value(row: int) -> object:
        try:
            return column[row]
        except RecordError:
            return None

    count = min(len(column), FINGERPRINT_ROWS)
    rows = [k * len(column) // count for k in range(count)]
    if not column.field.shape and column.field.is_numeric:  # single numbers cost no memory to read together
        with suppress(RecordError):
            return digest(len(column), *column[rows])
    return digest(len(column), *map(value, rows))


def pickle_as(column: Column, function: Callable[..., Column], *arguments: Any) -> None:
    """Have a pickle of `column` hold this call instead of its content."""
    column._pickle_call = function, arguments


def pickle_call(column: Column) -> PickleCall | None:
    """The call that `pickle_as` set, if any."""
    return column._pickle_call


def _keys_for(column: Column, count: int) -> Keys:
    return sample_keys(count) if column.traits.draws else fixed_keys(count)


def _stacked_on_threads(column: Column) -> NDArray[Any]:
    first = column[0]
    whole = np.empty((len(column), *first.shape), first.dtype)

    def fill(rows: Rows) -> None:
        values = column[rows]
        try:
            collate.check_alike(values, first, column.field, first_axis=0)
        except collate.MismatchError as error:
            raise Error(f"Row {rows[error.slot]}: {error}") from None
        whole[rows[0] : rows[-1] + 1] = values

    for _ in scan(column, fill, description="reading"):
        pass
    return whole
