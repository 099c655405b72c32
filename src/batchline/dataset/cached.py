"""`Dataset.cache`: rows kept in memory as they are first read, within a budget that the fields share."""

import math
import sys
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from batchline.core import collate
from batchline.core.column import AddressableColumn, Column, DerivedColumn, RowAddresses
from batchline.core.errors import Error, whole_number
from batchline.core.locks import ForkSafeLock
from batchline.core.machine import launched_local_ranks, usable_memory
from batchline.core.memory import ArrayColumn
from batchline.core.ragged import Values
from batchline.core.rows import Keys, Rows, fixed_keys

BOOKKEEPING_BYTES = 200  # a dict entry and an array's header

_storing = ForkSafeLock()


def cached_columns(columns: Mapping[str, Column], max_bytes: int | None) -> dict[str, Column]:
    """The same columns, each keeping the rows that it reads until `max_bytes` are spent between them."""
    for name, column in columns.items():
        if column.traits.is_random:
            raise Error(
                f"The field {name!r} is random, so a cache would repeat one draw in every epoch. Call cache() before "
                "random ops and bl.pair, and wrap a repeatable callable as bl.Apply(function, pure=True)."
            )
        if column.field.kind == "audio" and column.field.rate is None:
            from batchline.codecs.audio import seen_rates, states_rates  # which other data need not import

            if states_rates(column):
                rates = seen_rates(column)
                raise Error(f"The field {name!r} has several sample rates, {rates} Hz. Put bl.Resample first.")
    if max_bytes is None:
        max_bytes = usable_memory() // 4 // launched_local_ranks()
    budget = _Budget(whole_number("max_bytes", max_bytes))
    return {
        name: (_DenseCache if column.field.is_dense else _ObjectCache)(column, budget)
        for name, column in columns.items()
    }


class _Budget:
    """The bytes that the caches of one dataset may still fill."""

    def __init__(self, total: int) -> None:
        self.total = self.left = total

    def grant(self, count: int, size: int) -> int:
        """Spend on as many as possible of `count` rows."""
        count = min(count, self.left // max(size, 1))
        self.left -= count * size
        return count

    def __reduce__(self) -> tuple[Any, ...]:
        return _Budget, (self.total,)


class CachedColumn(DerivedColumn):
    """Keeps its input's rows. Nothing is evicted: under a shuffle no row is likelier than another to come next."""

    def __init__(self, column: Column, budget: _Budget) -> None:
        super().__init__([column], column.field)
        self.budget = budget

    def lengths(self, rows: Rows, keys: Keys) -> NDArray[np.int64]:
        return self.inputs[0].lengths(rows, keys)

    def replace(self, **attributes: Any) -> Self:
        return type(self)(attributes["inputs"][0], self.budget)  # the kept rows may be another draw's

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.inputs[0], self.budget)


class _DenseCache(CachedColumn, AddressableColumn):
    def __init__(self, column: Column, budget: _Budget) -> None:
        super().__init__(column, budget)
        shape: Any = self.field.shape
        self.row_bytes = math.prod(shape) * self.field.dtype.itemsize
        capacity = min(len(column), budget.total // max(self.row_bytes, 1))
        # Neither array takes memory until it is written to. Place 0 stands for "not kept".
        self.kept = ArrayColumn(np.empty((capacity + 1, *shape), self.field.dtype), self.field)
        self.places = np.zeros(len(column), np.min_scalar_type(capacity))
        self.used = 0

    def read(self, rows: Rows, keys: Keys) -> Values:
        places = self.places[rows].astype(np.int64)
        batch = self.kept.read(places, keys)
        if len(absent := np.flatnonzero(places == 0)):
            values = np.asarray(self.inputs[0].read(rows[absent], fixed_keys(len(absent))))
            batch[absent] = values
            self._keep(rows[absent], values)
        return batch

    def locate(self, rows: Rows) -> RowAddresses | None:
        places = self.places[rows].astype(np.int64)
        return self.kept.locate(places) if places.all() else None

    def _keep(self, rows: Rows, values: NDArray[Any]) -> None:
        with _storing:
            firsts = np.unique(rows, return_index=True)[1]
            new = firsts[self.places[rows[firsts]] == 0]
            new = new[: self.budget.grant(len(new), self.row_bytes)]
            places = np.arange(len(new)) + self.used + 1
            self.used += len(new)
            self.kept.array[places] = values[new]
            self.places[rows[new]] = places


class _ObjectCache(CachedColumn):
    def __init__(self, column: Column, budget: _Budget) -> None:
        super().__init__(column, budget)
        self.kept: dict[int, Any] = {}

    def read(self, rows: Rows, keys: Keys) -> Values:
        batch = [_own_copy(self.kept.get(row)) for row in rows.tolist()]
        if len(absent := np.flatnonzero([value is None for value in batch])):
            values = list(self.inputs[0].read(rows[absent], fixed_keys(len(absent))))
            collate.scatter(batch, absent, values)
            with _storing:
                for row, value in zip(rows[absent].tolist(), values, strict=True):
                    size = value.nbytes if self.field.is_numeric else sys.getsizeof(value)
                    if row not in self.kept and self.budget.grant(1, size + BOOKKEEPING_BYTES):
                        self.kept[row] = _own_copy(value)
        return batch


def _own_copy(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray) else value
