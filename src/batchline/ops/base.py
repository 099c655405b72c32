"""Op, the base of every transform, and how a list of ops is put on columns."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.core import collate
from batchline.core.column import Column, DerivedColumn, inputs_of
from batchline.core.errors import Error
from batchline.core.field import Field
from batchline.core.hashing import RandomStep
from batchline.core.inferred import evident_range
from batchline.core.ragged import Ragged, Values
from batchline.core.rows import Keys, Rows
from batchline.core.scope import stage
from batchline.core.views import Retyped, sources
from batchline.ops.video.framewise import is_image_op, is_video, on_frames


class Op:
    """A transform of one field. A subclass gives `apply`, and `output` if it changes the type or the shape.

    Attributes:
        is_random: `apply` gets a seed for each row, which is new in each epoch.
        draws_position: It crops, flips or clips at random, so related fields may need the same draws.
        moves_pixels: It is geometric, so it raises beside masks, boxes and points, which follow only built-in ops.
        keeps_lengths: The first axis of each row keeps its size, so buckets need not run the op to learn it.
        is_itemwise: It also treats each item along that axis alone, so rows of varying length run as one.

    >>> class Square(bl.Op):
    ...     def output(self, field):
    ...         return bl.Field("array", np.dtype(np.float32), field.shape)
    ...     def apply(self, batch, field, seeds):
    ...         return np.square(batch, dtype=np.float32)
    >>> bl.Dataset({"x": [2, 3]}).map(x=Square())[1]
    {'x': np.float32(9.0)}
    """

    is_random = False
    draws_position = False
    moves_pixels = False
    keeps_lengths = False
    is_itemwise = False
    added_fields: tuple[str, ...] = ()

    def output(self, field: Field) -> Field:
        """The field of the result, given that of the input. Raises `bl.Error` if the op does not fit it."""
        return field

    def apply(self, batch: Any, field: Field, seeds: Any) -> Any:
        """Transform rows of the input `field`. Several threads may call this at once, and it may work in place.

        `batch` is an array with the rows along its first axis, or a list of text or bytes. Rows that differ in shape
        come one at a time. `seeds` holds a uint64 for each row if the op is random, and is None otherwise.
        """
        raise NotImplementedError(f"{type(self).__name__} must define apply(self, batch, field, seeds).")

    def attach(self, column: Column, step: RandomStep) -> Column:
        """The column of this op's results, which draws from `step`. Ops that fuse with others override this."""
        return OpColumn(column, self, step)

    def attach_added(self, column: Column, step: RandomStep) -> list[Column]:
        """The columns of `added_fields`, which are made from the same input and draws as the op's results."""
        return []

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class OpColumn(DerivedColumn):
    """The results of `Op.apply` on another column, checked against the field that the op declared."""

    def __init__(self, column: Column, op: Op, *steps: RandomStep, **traits: Any) -> None:
        super().__init__([column], op.output(column.field), steps=steps if op.is_random else [], **traits)
        self.op, self.stage = op, f"op {type(op).__name__.strip('_')}"

    def read(self, rows: Rows, keys: Keys) -> Values:
        if not len(rows):
            return collate.blank(0, self.field)
        values = self.inputs[0].read(rows, keys)
        seeds = self.seeds(rows, keys)
        with stage(self.stage):
            if isinstance(values, np.ndarray) or not self.inputs[0].field.is_numeric:
                return self._apply(values, seeds)
            if isinstance(values, Ragged) and self.op.is_itemwise and seeds is None:
                values = values.packed()
                return Ragged(np.asarray(self._apply(values.data[None], None)[0]), values.starts, values.ends)
            each_seed = [None] * len(rows) if seeds is None else seeds[:, None]
            results = [self._apply(row[None], seed)[0] for row, seed in zip(values, each_seed, strict=True)]
            return collate.stack(results, self.field) if self.field.is_dense else results

    def seeds(self, rows: Rows, keys: Keys) -> Any:
        """What the op's `apply` gets for these rows."""
        return self.steps[0].seeds(rows, keys) if self.steps else None

    def lengths(self, rows: Rows, keys: Keys) -> NDArray[np.int64]:
        is_kept = self.op.keeps_lengths or self.op.is_itemwise
        return (
            self.inputs[0].lengths(rows, keys)
            if is_kept and self.inputs[0].field.shape
            else super().lengths(rows, keys)
        )

    def _apply(self, batch: Any, seeds: Any) -> NDArray[Any] | list[Any]:
        result, field = self.op.apply(batch, self.inputs[0].field, seeds), self.field
        if not hasattr(result, "__len__") or len(result) != len(batch):
            raise Error(f"{self.op!r} was given {len(batch)} rows, and must return as many.")
        if not field.is_numeric:
            return list(result)
        if isinstance(result, list) and not field.is_dense:
            return [self._checked(np.asarray(row)[None])[0] for row in result]
        return self._checked(np.asarray(result))

    def _checked(self, batch: NDArray[Any]) -> NDArray[Any]:
        """Kernels further on trust the field."""
        field, shape = self.field, batch.shape[1:]
        is_shaped = shape == field.shape or (
            len(shape) == len(field.shape) and all(a in (None, b) for a, b in zip(field.shape, shape, strict=True))
        )
        if batch.dtype != field.dtype or not is_shaped:
            raise Error(f"{self.op!r} gave {batch.dtype} rows of shape {shape}, and its output() says {field}.")
        return batch if batch.flags.c_contiguous and batch.flags.writeable else batch.copy()


def attach_ops(
    columns: Mapping[str, Column],
    ops: Sequence[Op],
    attach: Callable[[str, Op, Column, RandomStep], Column | None] = lambda *_: None,
) -> dict[str, Column]:
    """Put the ops on each of the columns, which all get the same draws. Fields that the ops add come last.

    `attach` is asked first, with the field's name, and may give the op's results in a way of its own.
    """
    columns = {name: _with_stored_scale(column) for name, column in columns.items()}
    added: dict[str, Column] = {}
    for op in ops:
        # Only random steps are counted, so neither fusion nor splitting a list in two changes a draw.
        step = RandomStep(*columns, sum(column.traits.draws for column in columns.values()))
        for name, column in columns.items():
            try:
                if column.field.padding is not None and not getattr(op, "sets_padding", False):
                    raise Error("bl.Pad must be the field's last op.")
                if (result := attach(name, op, column, step)) is None:
                    is_framewise = is_video(column.field) and is_image_op(op)
                    result = on_frames(column, op, step) if is_framewise else op.attach(column, step)
                columns[name] = result
                added |= zip(op.added_fields, op.attach_added(column, step), strict=True)
            except Error as error:
                raise Error(f"{op!r} cannot be applied to the field {name!r} ({column.field}): {error}") from error
    return columns | added


def _with_stored_scale(column: Column) -> Column:
    """Pictures are often stored from 0 to 255 in floats or wide integers. Their first row shows that."""
    field = column.field
    if (
        len(field.shape) != 3
        or field.dtype.kind not in "if"
        or field.value_range
        or field.kind not in ("image", "array")
    ):
        return column
    if len(column) and not any(map(inputs_of, sources(column))):
        with suppress(Error):  # a bad row is reported when it is read
            if value_range := evident_range(column[0]):
                return Retyped(column, field.replace(value_range=value_range))
    return column
