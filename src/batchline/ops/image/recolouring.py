"""ColourOp, the base of the ops that draw colour changes. Neighbouring ones run in one call of one kernel."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.core import buffers
from batchline.core.column import Column
from batchline.core.errors import Error
from batchline.core.field import Field
from batchline.core.hashing import RandomStep
from batchline.core.rows import Keys, Rows
from batchline.ops.base import Op, OpColumn
from batchline.ops.image import changes, fields
from batchline.ops.image.changes import Changes
from batchline.ops.image.fields import KERNEL_DTYPES, AxisOrder

TABLE_BYTES = 1 << 13  # of the kernel's spare memory, for histograms and what its vectors overrun


class ColourOp(Op, ABC):
    """An op that draws some changes for each image.

    Attributes:
        kinds: Those that it can draw.
        radius: The largest of a blur.
    """

    is_random = keeps_lengths = True

    kinds: frozenset[int]
    radius = 0

    @property
    def name(self) -> str:
        """What `Loader.stats` calls it."""
        return type(self).__name__

    @abstractmethod
    def draw(self, seeds: Keys) -> Changes:
        """The changes of the images that have these seeds."""

    def output(self, field: Field) -> Field:
        return recoloured_field(field, self.kinds)

    def apply(self, batch: NDArray[Any], field: Field, seeds: Any) -> NDArray[Any]:
        return recolour(batch, field, self.draw(seeds), self.kinds, self.radius)

    def attach(self, column: Column, step: RandomStep) -> Column:
        if isinstance(column, _ColourPass) and column.field.dtype in KERNEL_DTYPES:
            return _ColourPass(column.inputs[0], (*column.ops, self), (*column.steps, step))
        return _ColourPass(column, (self,), (step,))


class ColourOps(ColourOp):
    """Several in turn. Its seeds have a column for each."""

    def __init__(self, ops: Sequence[ColourOp]) -> None:
        self.ops, self.radius = ops, max(op.radius for op in ops)
        self.kinds = frozenset[int]().union(*(op.kinds for op in ops))

    def output(self, field: Field) -> Field:
        for op in self.ops:
            field = op.output(field)
        return field

    def draw(self, seeds: Keys) -> Changes:
        return np.concatenate([op.draw(own) for op, own in zip(self.ops, seeds.T, strict=True)], axis=1)


class _ColourPass(OpColumn):
    """The results of neighbouring colour ops."""

    def __init__(self, column: Column, ops: Sequence[ColourOp], steps: Sequence[RandomStep]) -> None:
        super().__init__(column, ColourOps(ops) if len(ops) > 1 else ops[0], *steps, frees_gil=True)
        self.ops, self.stage = ops, f"op {'+'.join(op.name for op in ops)}"

    def seeds(self, rows: Rows, keys: Keys) -> Any:
        seeds = [step.seeds(rows, keys) for step in self.steps]
        return np.array(seeds).T if len(seeds) > 1 else seeds[0]


def recoloured_field(field: Field, kinds: frozenset[int]) -> Field:
    """The field of images after changes of these kinds. Raises if one does not fit them."""
    channels = fields.dimensions(field)[2]
    if kinds <= {changes.BLUR}:  # it needs no black and white
        return field
    if kinds & changes.RGB_KINDS:
        check_gray_or_rgb(channels)
    check_bytes_or_floats(field)
    fields.check_unit_floats(field)
    return field.replace(value_range=(0, 1)) if field.dtype.kind == "f" and field.value_range else field


def recolour(batch: NDArray[Any], field: Field, drawn: Changes, kinds: frozenset[int], radius: int = 0) -> NDArray[Any]:
    """Make the changes, in place if the batch's type allows. Any that is not of `kinds` is passed over."""
    from batchline.ops.image.kernels import recolouring

    order, pixels = AxisOrder.of(field), np.ascontiguousarray(fields.to_kernel_dtype(batch))
    height, width, channels = order.split(batch.shape[1:], 1)
    if kinds & changes.RGB_KINDS:
        check_gray_or_rgb(channels)
    if not pixels.size:
        return batch
    step, is_rgb = 1 if order.channels_first else channels, channels == 3
    sharpens, blurs = changes.SHARPNESS in kinds, changes.BLUR in kinds
    kernel = recolouring.recolour(
        pixels.dtype.type,
        step,
        is_rgb,
        bool(kinds & changes.LEVEL_KINDS),
        changes.AUTOCONTRAST in kinds or changes.EQUALIZE in kinds,
        is_rgb and changes.SATURATION in kinds,
        is_rgb and changes.HUE in kinds,
        sharpens,
        blurs,
    )
    plane = (height + 2 * radius) * (width + 2 * radius) * step * pixels.itemsize if sharpens or blurs else 0
    spare = buffers.empty([plane + 8 * radius + TABLE_BYTES], np.uint8)  # a blur has two weights to a radius
    kernel(pixels.reshape(-1).view(np.uint8), height, width, channels, drawn, spare)
    return fields.to_dtype(pixels, batch.dtype)


def check_gray_or_rgb(channels: int | None) -> None:
    """Raise for any other number of channels."""
    if channels not in (1, 3, None):
        raise Error(f'it needs 1 or 3 channels, not {channels}. Encoded images have 3 under bl.Decode("rgb").')


def check_bytes_or_floats(field: Field) -> None:
    """Raise for pixels of any other type, whose white is not known."""
    if field.dtype != np.uint8 and field.dtype.kind != "f":
        _, high = fields.black_and_white(field) or (0, np.inf)
        white = f"{high:g}" if high < 1 << 16 else "white"
        raise Error(f"it needs uint8, or floats from 0 to 1. Put bl.Normalize(0, {white}) first.")
