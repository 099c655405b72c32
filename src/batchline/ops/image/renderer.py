"""Rendering: images that lie in memory become rows of a batch, as their plans say."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchline.core import buffers, collate, scope
from batchline.core.column import RowAddresses
from batchline.core.errors import Error
from batchline.core.field import Field
from batchline.core.rows import Keys, Rows
from batchline.ops.image.arguments import ChannelValues, per_channel
from batchline.ops.image.fields import FLOAT32, KERNEL_DTYPES, AxisOrder, dimensions, fill_values
from batchline.ops.image.plan import CONSTANT, NEAREST_EXACT, NO_FILTER, Plans, whole_images

if TYPE_CHECKING:
    from batchline.ops.image.fusion import FusingOp

LARGEST_PIXELS = 1 << 30
NO_DECODER = 0, 0

ImageSizes = NDArray[np.int64] | tuple[int, int]  # the height and width of each image, or of all
RowSelection = slice | Rows
Planner = Callable[[RowSelection, ImageSizes], Plans]


class Border(NamedTuple):
    """How padding is filled."""

    mode: int = CONSTANT
    fill: ChannelValues = 0


class Scaling(NamedTuple):
    """Values become `(value - offset) * scale`, in float32."""

    offsets: ChannelValues = 0
    scales: ChannelValues = 1


class Rendering(NamedTuple):
    """What the kernel does besides cropping and flipping. It may resize, then pad, then scale, each once."""

    method: int = NO_FILTER
    border: Border | None = None
    scaling: Scaling | None = None

    def then(self, later: "Rendering") -> "Rendering | None":
        """Both as one, if that gives the same values."""
        if (later.method and (self.method or self.border)) or (later.border and self.border):
            return None
        if self.scaling and (later.method or later.border or later.scaling):
            return None
        return Rendering(self.method or later.method, self.border or later.border, self.scaling or later.scaling)

    def takes(self, dtype: np.dtype[Any]) -> bool:
        """Whether the kernel can do this to such pixels. It moves any, and computes with two types."""
        return dtype in KERNEL_DTYPES or (self.method <= NEAREST_EXACT and not self.scaling)


class SourceImages(NamedTuple):
    """Images that lie in memory, with their plans."""

    part: RowSelection  # of the rows that were asked of their column
    plans: Plans  # one for each image, or one for all
    addresses: Rows  # of each image's pixel (0, 0), which need not have been decoded
    strides: NDArray[np.int64]  # down, across and between channels; one row for each image, or one for all
    channels: int
    owner: object  # the addresses hold while this is alive
    decoding: "ImageDecoder | None" = None  # if they come into memory only as they are rendered


class ImageDecoder(NamedTuple):
    """A kernel that the renderer calls for one image after another."""

    decoder: int  # its address
    job: int  # its argument
    others: Callable[[], Iterable[SourceImages]]  # afterwards, those that it did not give; parts count within these


class Renderer:
    """Plans and renders a run of fused ops, which turn images of the field `given` into those of `field`."""

    def __init__(self, ops: tuple["FusingOp", ...], rendering: Rendering, given: Field, field: Field) -> None:
        self.ops, self.rendering, self.given, self.field = ops, rendering, given, field
        self.source_order, self.order = AxisOrder.of(given), AxisOrder.of(field)
        self.moves = [op for op in ops if op.changes_plans]
        computes = given.dtype in KERNEL_DTYPES and (rendering.method or rendering.scaling)
        old = given.dtype.type if computes else np.dtype(f"u{given.dtype.itemsize}").type
        self.kernel_choice = old, np.float32 if rendering.scaling else old, bool(rendering.method)
        self.options: dict[int, tuple[Any, ...]] = {}
        self.whole_plans: dict[tuple[int, int], Plans] = {}
        if (channels := dimensions(field)[2]) is not None:
            self.kernel_options(channels)

    def planner(self, seeds: Sequence[Keys], count: int) -> Planner:
        """A function that plans some of `count` rows. `seeds` holds the rows' seeds for each random op."""

        def plan(part: RowSelection, sizes: ImageSizes) -> Plans:
            if isinstance(sizes, tuple):  # all the rows
                if sizes not in self.whole_plans:
                    self.whole_plans[sizes] = whole_images(np.array([sizes]))
                plans = self.whole_plans[sizes].repeat(count, 0) if self.moves else self.whole_plans[sizes]
            else:
                plans = whole_images(sizes)
            unused = iter(seeds)
            for op in self.moves:
                op.move(plans, next(unused)[part] if op.is_random else None)
            return plans

        return plan

    def render(self, images: SourceImages, batch: NDArray[Any] | list[Any], slots: RowSelection) -> None:
        """Render images into their slots of the batch."""
        from batchline.ops.image.kernels.rendering import render

        targets = row_starts(batch)[slots] if isinstance(batch, np.ndarray) else self._room(images, batch, slots)
        kernel, options = render(*self.kernel_choice), self.kernel_options(images.channels)
        if images.decoding is None:
            kernel(images.addresses, images.strides, images.plans, targets, *options)
            return
        with scope.stage("decode"):
            kernel(images.addresses, images.strides, images.plans, targets, *options[:-2], *images.decoding[:2])
        for others in images.decoding.others():
            kernel(others.addresses, others.strides, others.plans, targets[others.part], *options)

    def kernel_options(self, channels: int) -> tuple[Any, ...]:
        """The kernel's last arguments, which are the same for all images that have as many channels."""
        if channels not in self.options:
            method, border, scaling = self.rendering
            mode, fill = border or Border()
            fill_bytes = fill_values("fill", fill, self.given, channels).view(np.uint8)
            factors = (per_channel("mean or std", values, channels, FLOAT32) for values in scaling or Scaling())
            self.options[channels] = self.order.channels_first, method, mode, fill_bytes, *factors, *NO_DECODER
        return self.options[channels]

    def _room(self, images: SourceImages, batch: list[Any], slots: RowSelection) -> Rows:
        """The address for each result of varying size: its row of the batch's one array, or else new memory."""
        sizes = np.broadcast_to(images.plans["length"], (len(images.addresses), 2))
        if isinstance(batch, collate.AlikeRows):
            *size, channels = self.order.split(batch.array.shape[1:], 1)
            if channels == images.channels and not np.count_nonzero(sizes != size):
                scope.current.picture_bytes += len(sizes) * batch.array[0].nbytes
                return row_starts(batch.array)[slots]
        shapes = [self.order.join(height, width, images.channels) for height, width in sizes.tolist()]
        counts = list(map(math.prod, shapes))
        if max(counts) > LARGEST_PIXELS * images.channels:
            height, width = sizes[np.argmax(counts)].tolist()
            raise Error(f"an image would become {height:,} by {width:,} pixels. Give bl.Resize a max_size.")
        # They share one block: the pool keeps too few to give each its own, and fresh pages are slow.
        memory = buffers.empty((sum(counts),), self.field.dtype)
        starts = (np.cumsum(counts) - counts) * memory.itemsize
        scope.current.picture_bytes += memory.nbytes
        blanks = [
            np.ndarray(shape, memory.dtype, memory, at) for shape, at in zip(shapes, starts.tolist(), strict=True)
        ]
        collate.scatter(batch, np.arange(len(batch))[slots], blanks)
        addresses: Rows = starts + memory.ctypes.data
        return addresses


def dense_images(field: Field, located: RowAddresses, order: AxisOrder, plan: Planner) -> SourceImages:
    shape: Any = field.shape
    (height, width, channels), everything = order.split(shape, 1), slice(None)
    strides = np.array([order.split(located.strides, field.dtype.itemsize)])
    return SourceImages(everything, plan(everything, (height, width)), located.addresses, strides, channels, located)


def images_in_arrays(
    part: RowSelection, plans: Plans, images: Sequence[NDArray[Any]], order: AxisOrder
) -> SourceImages:
    if isinstance(images, collate.AlikeRows) and images.is_intact:
        strides = np.array([order.split(images.array.strides[1:], images.array.itemsize)])
        return SourceImages(part, plans, row_starts(images.array), strides, order.split(images[0].shape, 1)[2], images)
    strides = np.array([order.split(pixels.strides, pixels.itemsize) for pixels in images])
    addresses = np.array([pixels.ctypes.data for pixels in images])
    return SourceImages(part, plans, addresses, strides, order.split(images[0].shape, 1)[2], images)


def row_addresses(batch: Any) -> RowAddresses:
    return RowAddresses(row_starts(batch), batch.strides[1:], batch)


def row_starts(batch: NDArray[Any]) -> Rows:
    """The address of each row of a contiguous batch that is not empty."""
    start, step = batch.ctypes.data, batch.nbytes // len(batch) or 1  # masks of no objects take no bytes
    return np.arange(start, start + step * len(batch), step)
