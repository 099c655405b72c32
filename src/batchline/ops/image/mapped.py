"""Running image ops on pixel types that their kernels do not take."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.core import buffers
from batchline.core.column import Column
from batchline.core.rows import Keys, Rows
from batchline.ops.mapped import Mapped

KERNEL_DTYPES = (np.uint8, np.float32)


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
