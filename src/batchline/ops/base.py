"""What an op is, and how a list of them is put on a column."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from batchline.core.column import Column
from batchline.core.errors import Error
from batchline.core.hashing import seed_of


class Op(ABC):
    """A small frozen value that describes a transform."""

    @abstractmethod
    def on(self, column: Column, salt: int) -> Column:
        """The transformed column, which may fuse this op with those that made `column`. Reads no data.

        Raises `Error` if the op does not fit the column's field. A random op draws from
        `hashing.row_seed(key, row, salt)` and adds one to its column's `draws`.
        """


Step = Op | Callable[..., Any]


def apply_ops(column: Column, steps: Step | Sequence[Step], name: str) -> Column:
    from batchline.ops.python import as_op

    for step in steps if isinstance(steps, Sequence) else [steps]:
        op = as_op(step)
        # The salt counts only random steps, so neither fusion nor splitting a list in two changes a draw.
        salt = seed_of(name, sum(part.draws for part in column.walk()))
        try:
            if column.field.padding is not None:
                raise Error("bl.Pad must be the field's last op.")
            column = op.on(column, salt)
        except Error as error:
            raise Error(f"{op!r} cannot be applied to the field {name!r} ({column.field}): {error}") from error
    return column
