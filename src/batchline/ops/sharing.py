"""Reading a column once a batch for several others, which may each ask for other rows of it, and for some twice."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.codecs.encoded import stored_bytes
from batchline.core import collate, scope
from batchline.core.column import Column, DerivedColumn
from batchline.core.ragged import Values
from batchline.core.rows import Keys, Rows


class SharedRows(DerivedColumn):
    """Keeps the values of its input until the batch is finished."""

    def __init__(self, column: Column) -> None:
        super().__init__([column], column.field)
        self.is_bypassed = column.field.kind == "video" and stored_bytes(column) is not None  # each clip seeks

    def borrow(self, rows: Rows, keys: Keys) -> list[Any]:
        """The values that are kept, which nobody may write to."""
        kept: dict[tuple[int, int], Any] = scope.shared(self, dict)
        visits = list(zip(rows.tolist(), keys.tolist(), strict=True))
        if missing := {visit: slot for slot, visit in enumerate(visits) if visit not in kept}:
            # A sample function is run again for any other rows than the batch's, which may hold one twice.
            slots = list(missing.values()) if kept else range(len(rows))
            values = self.inputs[0].read(rows[slots], keys[slots])
            kept.update(zip([visits[slot] for slot in slots], values, strict=True))
        return [kept[visit] for visit in visits]

    def read(self, rows: Rows, keys: Keys) -> Values:
        values = self.borrow(rows, keys)
        if self.field.is_dense:
            return collate.stack(values, self.field)
        return [value.copy() for value in values] if self.field.is_numeric else values

    def lengths(self, rows: Rows, keys: Keys) -> NDArray[np.int64]:
        return self.inputs[0].lengths(rows, keys)


class AfterSharedRead(DerivedColumn):
    """A column that is derived from `shared`, which it first reads for the whole batch."""

    def __init__(self, shared: SharedRows, column: Column) -> None:
        super().__init__([shared, column], column.field)

    def read(self, rows: Rows, keys: Keys) -> Values:
        shared: Any = self.inputs[0]
        with scope.sharing():
            if not shared.is_bypassed:
                shared.borrow(rows, keys)
            return self.read_results(rows, keys)

    def lengths(self, rows: Rows, keys: Keys) -> NDArray[np.int64]:
        is_own = self.field != self.inputs[1].field
        return super().lengths(rows, keys) if is_own else self.inputs[1].lengths(rows, keys)

    def read_results(self, rows: Rows, keys: Keys) -> Values:
        """The values, once the shared ones are there."""
        return self.inputs[1].read(rows, keys)

    def _digest(self, inputs: list[str]) -> str:
        return inputs[0]
