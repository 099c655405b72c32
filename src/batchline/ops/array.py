"""Ops for any array."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from batchline.core import buffers
from batchline.core.column import Column
from batchline.core.errors import Error, whole_number
from batchline.core.field import ANNOTATIONS, Field, Kind, Padding, Shape, array_field, image_field
from batchline.core.hashing import RandomStep
from batchline.core.inferred import InferredColumn
from batchline.core.rows import Keys, Rows
from batchline.core.views import Retyped, SwappedSources, sources
from batchline.ops.base import Op, OpColumn
from batchline.storage.blobs import Blobs

FEW_LEVELS = 16  # a normalised picture spans less than this


def _require_numbers(field: Field) -> None:
    if not field.is_numeric:
        raise Error("it holds no numbers." + (" Put bl.Cast(dtype) first." if field.kind == "bytes" else ""))


@dataclass(frozen=True)
class Cast(Op):
    """Convert numbers to `dtype` without scaling; a value out of its range raises. Bytes are read as that dtype.

    >>> bl.Dataset({"x": [1, 2]}).map(x=bl.Cast("float32"))
    Dataset(2 rows; x: array float32)
    """

    dtype: DTypeLike

    is_itemwise = True

    def attach(self, column: Column, step: RandomStep) -> Column:
        if column.field.kind == "bytes":
            if all(map(_fixed_bytes, sources(column))):
                column = SwappedSources(column, _fixed_bytes)
            return _ReadBytes(self._checked_dtype()).attach(column, step)
        is_unscaled = column.field.kind == "audio" and not isinstance(sources(column)[0], InferredColumn)
        if is_unscaled and self._checked_dtype().kind in "iu":
            raise Error("its samples run from -1 to 1, and Cast does not scale them. Scale first: lambda x: x * 32767.")
        return column if self.output(column.field).dtype == column.field.dtype else super().attach(column, step)

    def output(self, field: Field) -> Field:
        dtype = self._checked_dtype().newbyteorder("=")
        _require_numbers(field)
        if (
            dtype.kind in "iu"
            and field.dtype.kind == "f"
            and field.value_range
            and np.ptp(field.value_range) < FEW_LEVELS
        ):
            low, high = field.value_range
            raise Error(
                f"its values run from {low:.3g} to {high:.3g}, and Cast does not scale them, so the picture would be "
                "lost. Leave out the Normalize before it, or scale back first: lambda x: x * 255."
            )
        value_range = field.value_range
        if field.dtype == np.uint8 or (field.kind == "image" and field.dtype.kind == "u"):
            value_range = value_range or (0, np.iinfo(field.dtype).max)
        filler = field.filler if dtype.kind in "fc" or field.filler == 0 else None
        kind: Kind = field.kind if field.kind in ("image", "video", *ANNOTATIONS) else "array"
        return Field(
            kind,
            dtype,
            field.shape,
            channels_first=field.channels_first,
            filler=filler,
            value_range=value_range,
            frame_rate=field.frame_rate,
        )

    def apply(self, batch: NDArray[Any], field: Field, seeds: None) -> NDArray[Any]:
        dtype: Any = np.dtype(self.dtype).newbyteorder("=")
        if dtype.kind in "iu" and batch.size and not np.can_cast(batch.dtype, dtype):
            limits, low, high = np.iinfo(dtype), batch.min().item(), batch.max().item()
            if not limits.min - 1 < low <= high < limits.max + 1:
                raise Error(f"{dtype} cannot hold values from {low} to {high}. Cast to a wider type.")
        out = buffers.empty(batch.shape, dtype)
        try:
            with np.errstate(over="raise"):
                out[...] = batch
        except FloatingPointError:
            raise Error(f"{dtype} cannot hold a value this large. Cast to a wider type.") from None
        return out

    def _checked_dtype(self) -> np.dtype[Any]:
        if "bfloat16" in str(self.dtype):
            raise Error('NumPy has no bfloat16. Write bl.Loader(ds, batch_size, to="torch", dtype="bfloat16").')
        try:
            dtype = np.dtype(self.dtype)
        except TypeError:
            dtype = np.dtype(object)
        if dtype.kind not in "biufc":
            raise Error(f'{self.dtype!r} is not a NumPy number type, such as "float32".')
        return dtype


def _fixed_bytes(column: Column) -> Any:
    return column.fixed_bytes() if isinstance(column, Blobs) else None


class _RegroupedColumn(OpColumn):
    """The results of an op that keeps each row's bytes, so that its length follows from that of the input."""

    def lengths(self, rows: Rows, keys: Keys) -> Rows:
        given, own = self.inputs[0].field, self.field
        if not own.is_ragged or None in given.shape[1:]:
            return super().lengths(rows, keys)
        given_bytes, own_bytes = (
            math.prod(filter(None, field.shape[1:])) * field.dtype.itemsize if field.is_numeric else 1
            for field in (given, own)
        )
        return self.inputs[0].lengths(rows, keys) * given_bytes // own_bytes


@dataclass(frozen=True)
class _ReadBytes(Op):
    """Read byte strings, or rows of uint8, as numbers of the dtype `stored`."""

    stored: np.dtype[Any]

    def attach(self, column: Column, step: RandomStep) -> Column:
        return _RegroupedColumn(column, self, step)

    def output(self, field: Field) -> Field:
        size = field.shape[0] if field.shape else None
        return Field("array", self.stored.newbyteorder("="), (size and size // self.stored.itemsize,))

    def apply(self, batch: Any, field: Field, seeds: None) -> Any:
        if isinstance(batch, list):
            return [self.apply(np.frombuffer(row, np.uint8), field, seeds) for row in batch]
        if batch.shape[-1] % self.stored.itemsize:
            raise Error(f"{batch.shape[-1]:,} bytes are not a whole number of {self.stored.name} values.")
        return batch.view(self.stored).astype(self.stored.newbyteorder("="), copy=False)


@dataclass(frozen=True, init=False)
class Reshape(Op):
    """Give each row a new shape, as `Reshape(28, 28)` or `Reshape((28, 28))`. One axis may be -1.

    >>> bl.Dataset({"pixels": np.zeros((5, 784), np.uint8)}).map(pixels=bl.Reshape(28, -1))
    Dataset(5 rows; pixels: image uint8 (28, 28))
    """

    shape: tuple[int, ...]

    def __init__(self, shape: int | Sequence[int], *more: int) -> None:
        sizes = (*shape, *more) if isinstance(shape, Sequence) else (shape, *more)
        object.__setattr__(self, "shape", tuple(whole_number("An axis of Reshape", size, -1) for size in sizes))
        if self.shape.count(-1) > 1 or 0 in self.shape:
            raise Error(f"Reshape needs sizes above 0, of which one may be -1, not {self.shape}.")

    def output(self, field: Field) -> Field:
        _require_numbers(field)
        shape: Shape = tuple(None if size == -1 else size for size in self.shape)
        if field.is_dense:
            shape = self._resolved(math.prod(size or 0 for size in field.shape))
        is_picture = field.kind == "image" or field.dtype == np.uint8
        result = (image_field if is_picture else array_field)(field.dtype, shape)
        return result.replace(filler=field.filler, value_range=field.value_range)

    def apply(self, batch: NDArray[Any], field: Field, seeds: None) -> NDArray[Any]:
        return batch.reshape(len(batch), *self._resolved(math.prod(batch.shape[1:])))

    def attach(self, column: Column, step: RandomStep) -> Column:
        return _RegroupedColumn(column, self, step)

    def _resolved(self, count: int) -> tuple[int, ...]:
        known = abs(math.prod(self.shape))
        shape = tuple(count // known if size == -1 else size for size in self.shape)
        if math.prod(shape) != count:
            raise Error(f"a row of {count:,} values cannot take the shape {self.shape}.")
        return shape


@dataclass(frozen=True)
class OneHot(Op):
    """Turn integers into float32 vectors. `num_classes` defaults to the number of the field's class names.

    >>> bl.Dataset({"label": [2]}).map(label=bl.OneHot(3))[0]
    {'label': array([0., 0., 1.], dtype=float32)}
    """

    num_classes: int | None = None

    is_itemwise = True

    def output(self, field: Field) -> Field:
        if field.dtype.kind not in "iu":
            raise Error("it needs integers.")
        if self.num_classes is not None:
            whole_number("num_classes", self.num_classes, 1)
        elif field.classes is None:
            raise Error("the field has no class names to count, so give their number, as in bl.OneHot(10).")
        return Field("array", np.dtype(np.float32), (*field.shape, self._count(field)))

    def apply(self, batch: NDArray[Any], field: Field, seeds: None) -> NDArray[Any]:
        count = self._count(field)
        if len(outside := batch[(batch < 0) | (batch >= count)]):
            raise Error(f"the label {outside[0]} is not one of OneHot's {count} classes, 0 to {count - 1}.")
        out = buffers.empty((*batch.shape, count), np.float32)
        out.fill(0)
        out.reshape(-1, count)[np.arange(batch.size), batch.ravel()] = 1
        return out

    def _count(self, field: Field) -> int:
        return int(self.num_classes or len(field.classes or ()))


@dataclass(frozen=True)
class Pad(Op):
    """Set the length and the value that a Loader pads a field with. It must be the field's last op.

    Args:
        length: The length of every batch. By default, that of its longest row. A longer row raises.
        value: What to pad with. By default 0, or silence for a log-mel spectrogram.

    >>> ds = bl.Dataset({"tokens": [[5], [6, 7]]}).map(tokens=bl.Pad(3, value=-100))
    >>> bl.Loader(ds, 2).peek()["tokens"]
    array([[   5, -100, -100],
           [   6,    7, -100]])
    """

    length: int | None = None
    value: float | None = None

    sets_padding = True

    def output(self, field: Field) -> Field:
        _require_numbers(field)
        if not field.shape:
            raise Error("its rows are single numbers, which have no length.")
        length = None if self.length is None else whole_number("length", self.length, 1)
        padding = Padding(length, field.filler if self.value is None else self.value)
        if not padding.fits(field.dtype):
            raise Error(f"{field.dtype} cannot hold the value {padding.value}. Put bl.Cast first.")
        return field.replace(padding=padding)

    def attach(self, column: Column, step: RandomStep) -> Column:
        if isinstance(column, InferredColumn) and column.field.shape:  # one example could not show that lengths vary
            column = column.replace(field=column.field.replace(shape=(None, *column.field.shape[1:])))
        return Retyped(column, self.output(column.field))
