"""ColourOp, the base of the ops that draw colour changes. Neighbouring ones run in one call of one kernel."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.core import buffers
from batchline.core.column import Column, locate
from batchline.core.errors import Error
from batchline.core.field import Field
from batchline.core.hashing import RandomStep
from batchline.core.ragged import Values
from batchline.core.rows import Keys, Rows
from batchline.core.scope import stage
from batchline.core.views import source_rows
from batchline.ops.base import Op, OpColumn
from batchline.ops.image import changes, fields
from batchline.ops.image.changes import Changes
from batchline.ops.image.fields import KERNEL_DTYPES, AxisOrder
from batchline.ops.image.renderer import row_starts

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

    op: ColourOp

    def __init__(self, column: Column, ops: Sequence[ColourOp], steps: Sequence[RandomStep]) -> None:
        super().__init__(column, ColourOps(ops) if len(ops) > 1 else ops[0], *steps, frees_gil=True)
        self.ops, self.stage = ops, f"op {'+'.join(op.name for op in ops)}"

    def read(self, rows: Rows, keys: Keys) -> Values:
        """Stored images are read where they lie, which saves a pass over the batch."""
        field, op = self.inputs[0].field, self.op
        if len(rows) > 1 and field.is_dense and field.dtype in KERNEL_DTYPES:
            source, *others = source_rows(self.inputs[0], rows, keys)
            if not others and (located := locate(source.column, source.rows)):
                batch = buffers.empty((len(rows), *field.shape), field.dtype)
                if located.strides == batch.strides[1:]:
                    with stage(self.stage):
                        drawn = op.draw(self.seeds(rows, keys))
                        return recolour(batch, field, drawn, op.kinds, op.radius, located.addresses)
        return super().read(rows, keys)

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


def recolour(
    batch: NDArray[Any],
    field: Field,
    drawn: Changes,
    kinds: frozenset[int],
    radius: int = 0,
    sources: Rows | None = None,
) -> NDArray[Any]:
    """Make the changes, which are of these `kinds` or warps, in place if the batch's type allows.

    `sources` has the addresses of the images, if they have yet to be copied into the batch.
    """
    order, pixels = AxisOrder.of(field), np.ascontiguousarray(fields.to_kernel_dtype(batch))
    height, width, channels = order.split(batch.shape[1:], 1)
    if not pixels.size:
        return batch
    kernel, addresses, flat_kinds = _kernels(pixels.dtype.type, channels, kinds)
    flat_kinds = -1 if order.channels_first or channels == 1 else flat_kinds
    plane = (height + 2 * radius + 2) * (width + 2 * radius) * pixels.itemsize
    memory = buffers.empty([pixels[0].nbytes + plane + 8 * radius + TABLE_BYTES], np.uint8)
    starts = row_starts(pixels)
    kernel(
        starts if sources is None else sources, starts[0], height, width, channels, flat_kinds, drawn, addresses, memory
    )
    return fields.to_dtype(pixels, batch.dtype)


@functools.cache
def _kernels(dtype: type, channels: int, kinds: frozenset[int]) -> tuple[Callable[..., None], Rows, int]:
    """The kernel, with its arguments `kernels` and `flat_kinds`. Nothing is compiled for other kinds."""
    from batchline.ops.image.kernels import colours, recolouring

    if kinds & changes.RGB_KINDS:
        check_gray_or_rgb(channels)
    measures = bool(kinds & changes.CHANNEL_KINDS)
    needed: dict[int, Any] = dict.fromkeys(changes.LEVEL_KINDS, colours.map_levels(dtype, measures))
    needed |= {changes.SHARPNESS: colours.sharpen(dtype), changes.BLUR: colours.blur(dtype)}
    if channels == 3:
        needed |= {
            kind: colours.change_pixels(dtype, kind == changes.HUE) for kind in (changes.SATURATION, changes.HUE)
        }
    addresses = [needed[kind].address if kind in kinds & needed.keys() else 0 for kind in range(changes.ROTATE + 1)]
    addresses.append(colours.measure_gray(dtype, channels == 3).address if changes.CONTRAST in kinds else 0)
    by_plane = changes.RGB_KINDS | changes.CHANNEL_KINDS | {changes.SHARPNESS, changes.BLUR}
    return recolouring.recolour(dtype), np.array(addresses), ~sum(1 << kind for kind in by_plane)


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
