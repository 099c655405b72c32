"""ColourOp, the base of the ops that draw colour changes. Neighbouring ones run in one call of one kernel."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.core import buffers
from batchline.core.column import Column, RowAddresses, locate
from batchline.core.errors import Error
from batchline.core.field import Field
from batchline.core.hashing import RandomStep
from batchline.core.ragged import Values
from batchline.core.rows import Keys, Rows
from batchline.core.scope import stage
from batchline.core.views import source_rows
from batchline.ops.base import Op, OpColumn
from batchline.ops.image import changes, fields
from batchline.ops.image.arguments import per_channel
from batchline.ops.image.changes import Changes
from batchline.ops.image.fields import FLOAT32, KERNEL_DTYPES, AxisOrder
from batchline.ops.image.fusion import ImagePass
from batchline.ops.image.renderer import row_starts

TABLE_BYTES = 1 << 13  # of the kernel's spare memory, for histograms and what its vectors overrun
_UNSCALED = np.empty((0, 0), np.float32)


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
        batch, drawn = self.last_changes(batch, field, seeds)
        return recolour(self, drawn, batch, field)

    def last_changes(self, batch: Any, field: Field, seeds: Keys) -> tuple[Any, Changes]:
        """The batch after any warps and what must come before them, and the changes that are then left to make."""
        return batch, self.draw(seeds)

    def attach(self, column: Column, step: RandomStep) -> Column:
        can_join = column.field.dtype in KERNEL_DTYPES and not self.moves_pixels
        if can_join and isinstance(column, ColourPass) and not column.op.moves_pixels:
            return ColourPass(column.inputs[0], (*column.ops, self), (*column.steps, step))
        return ColourPass(column, (self,), (step,))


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


class ColourPass(OpColumn):
    """The results of neighbouring colour ops, or of a policy."""

    op: ColourOp

    def __init__(self, column: Column, ops: Sequence[ColourOp], steps: Sequence[RandomStep]) -> None:
        super().__init__(column, ColourOps(ops) if len(ops) > 1 else ops[0], *steps)
        self.ops, self.stage = ops, f"op {'+'.join(op.name for op in ops)}"

    def seeds(self, rows: Rows, keys: Keys) -> Any:
        seeds = [step.seeds(rows, keys) for step in self.steps]
        return np.array(seeds).T if len(seeds) > 1 else seeds[0]

    def read(self, rows: Rows, keys: Keys) -> Values:
        if not (self.field.is_dense and self.field.dtype in KERNEL_DTYPES and len(rows)):
            return super().read(rows, keys)
        return self.read_dense(rows, keys)

    def read_dense(self, rows: Rows, keys: Keys, out: Any = None, scaling: Any = _UNSCALED) -> NDArray[Any]:
        """Stored images are read where they lie. With a `scaling`, the results go to `out` as planes of floats."""
        column, op, seeds = self.inputs[0], self.op, self.seeds(rows, keys)
        located = None if op.moves_pixels or len(rows) == 1 else _contiguous_rows(column, rows, keys)
        batch: Any = None if located else column.read(rows, keys)
        with stage(self.stage):
            batch, drawn = op.last_changes(batch, column.field, seeds)
            if out is None:
                out = buffers.empty((len(rows), *self.field.shape), self.field.dtype) if located else batch
            sources = located.addresses if located else row_starts(batch)
            _run(op, drawn, self.field, self.field.shape, sources, out, scaling)
        result: NDArray[Any] = out
        return result


def _contiguous_rows(column: Column, rows: Rows, keys: Keys) -> RowAddresses | None:
    source, *others = source_rows(column, rows, keys)
    located = None if others else locate(source.column, source.rows)
    shape: Any = column.field.shape
    strides = tuple(math.prod(shape[axis + 1 :]) * column.field.dtype.itemsize for axis in range(len(shape)))
    return located if located and located.strides == strides else None


class _ScalingAfterColours(ImagePass):
    """Normalize and ChannelsFirst, which the colour kernel before them does as it writes each image."""

    def read_into(self, batch: NDArray[Any] | list[Any], rows: Rows, keys: Keys) -> None:
        colours: Any = self.inputs[0]
        colours.read_dense(rows, keys, batch, self._scaling)

    @functools.cached_property
    def _scaling(self) -> NDArray[np.float32]:
        channels: Any = self.field.shape[0]
        return np.array(
            [per_channel("", values, channels, FLOAT32) for values in self.renderer.rendering.scaling or ()]
        )


def joined_to_colours(column: Column) -> Column:
    """The same values. If the column only normalises and lays out what colour ops give, it is no pass of its own."""
    if isinstance(column, ImagePass) and isinstance(colours := column.inputs[0], ColourPass):
        renderer, given = column.renderer, colours.field
        is_plain = renderer.rendering.scaling and column.field.channels_first and not renderer.moves
        if is_plain and given.is_dense and given.dtype == np.uint8:
            return _ScalingAfterColours(colours, renderer.ops, renderer.rendering, column.field, [])
    return column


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


def recolour(op: ColourOp, drawn: Changes, batch: NDArray[Any], field: Field) -> NDArray[Any]:
    """Make changes that the op has drawn, in place. Warps are passed over."""
    pixels = np.ascontiguousarray(fields.to_kernel_dtype(batch))
    if pixels.size:
        _run(op, drawn, field, batch.shape[1:], row_starts(pixels), pixels)
    if pixels is not batch:  # float32 would round the other rows too
        is_changed = drawn[..., changes.KIND].any(1)
        batch[is_changed] = fields.to_dtype(pixels[is_changed], batch.dtype)
    return batch


def _run(
    op: ColourOp, drawn: Changes, field: Field, shape: Any, sources: Rows, out: NDArray[Any], scaling: Any = _UNSCALED
) -> None:
    order, dtype = AxisOrder.of(field), field.dtype if len(scaling) else out.dtype
    height, width, channels = order.split(shape, 1)
    kernel, addresses, flat_kinds = _kernels(dtype, channels, op.kinds)
    flat_kinds = -1 if order.channels_first or channels == 1 else 0 if len(scaling) else flat_kinds
    pixels = height * width * channels + (height + 2 * op.radius + 2) * (width + 2 * op.radius)  # the image, a plane
    memory = buffers.empty([pixels * dtype.itemsize + 8 * op.radius + TABLE_BYTES], np.uint8)
    kernel(sources, out.ctypes.data, height, width, channels, flat_kinds, drawn, addresses, scaling, memory)


@functools.cache
def _kernels(dtype: np.dtype[Any], channels: int, kinds: frozenset[int]) -> tuple[Callable[..., None], Rows, int]:
    """The kernel, with its arguments `kernels` and `flat_kinds`. Nothing is compiled for other kinds."""
    from batchline.ops.image.kernels import colours, recolouring

    if kinds & changes.RGB_KINDS:
        check_gray_or_rgb(channels)
    number, measures = dtype.type, bool(kinds & changes.CHANNEL_KINDS)
    needed: dict[int, Any] = dict.fromkeys(changes.LEVEL_KINDS, colours.map_levels(number, measures))
    needed |= {changes.SHARPNESS: colours.sharpen(number), changes.BLUR: colours.blur(number)}
    if channels == 3:
        needed |= {
            kind: colours.change_pixels(number, kind == changes.HUE) for kind in (changes.SATURATION, changes.HUE)
        }
    addresses = [needed[kind].address if kind in kinds & needed.keys() else 0 for kind in range(changes.ROTATE + 1)]
    addresses.append(colours.measure_gray(number, channels == 3).address if changes.CONTRAST in kinds else 0)
    by_plane = changes.RGB_KINDS | changes.CHANNEL_KINDS | {changes.SHARPNESS, changes.BLUR}
    return recolouring.recolour(number), np.array(addresses), ~sum(1 << kind for kind in by_plane)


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
