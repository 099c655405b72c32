"""Columns for the image ops that make a pass of their own."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.core import buffers, collate
from batchline.core.column import Column
from batchline.core.field import Field
from batchline.core.rows import Keys, Rows, Values
from batchline.core.scope import stage

KERNEL_DTYPES = (np.uint8, np.float32)

Function = Callable[[NDArray[Any], Rows, Keys], NDArray[Any]]


class Mapped(Column):
    """Runs `function(batch, rows, keys)` on a dense batch, or on each other value as a batch of one.

    The function may work in place. It keeps each image's size.
    """

    def __init__(self, column: Column, field: Field, name: str, function: Function, draws: int = 0) -> None:
        self.inputs, self.field, self.stage, self.function, self.draws = (column,), field, f"op {name}", function, draws

    def __len__(self) -> int:
        return len(self.inputs[0])

    def read(self, rows: Rows, keys: Keys) -> Values:
        values = self.inputs[0].read(rows, keys)
        with stage(self.stage):
            if isinstance(values, np.ndarray):
                return self.function(values, rows, keys)
            mapped = [self.function(value[None], rows[i : i + 1], keys[i : i + 1])[0] for i, value in enumerate(values)]
            return collate.stack(mapped, self.field) if self.field.is_dense else mapped

    def lengths(self, rows: Rows, keys: Keys) -> NDArray[np.int64]:
        return super().lengths(rows, keys) if self.field.channels_first else self.inputs[0].lengths(rows, keys)


def in_kernel_dtype(column: Column, apply: Callable[[Column], Column]) -> Column:
    """Apply an op that computes with pixels. Types other than uint8 go through float32."""
    dtype = column.field.dtype
    if dtype in KERNEL_DTYPES:
        return apply(column)
    return _as_type(apply(_as_type(column, np.dtype(np.float32))), dtype)


def _as_type(column: Column, dtype: np.dtype[Any]) -> Column:
    return Mapped(column, column.field.replace(dtype=dtype), "Cast", partial(_convert, dtype))


def _convert(dtype: np.dtype[Any], batch: NDArray[Any], rows: Rows, keys: Keys) -> NDArray[Any]:
    if dtype.kind != "f":
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        batch = np.rint(batch, dtype=np.float64).clip(low, high)
    out = buffers.empty(batch.shape, dtype)
    out[...] = batch
    return out
