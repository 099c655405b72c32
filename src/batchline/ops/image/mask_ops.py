"""Masks that follow the geometric ops of their image. They go through the same draws, and are never blended."""

from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.core import collate
from batchline.core.column import Column, walk
from batchline.core.errors import Error, RecordError
from batchline.core.field import Field
from batchline.core.hashing import RandomStep
from batchline.core.ragged import Values
from batchline.core.rows import Keys, Rows
from batchline.core.views import Retyped
from batchline.ops.base import Op
from batchline.ops.image import plan
from batchline.ops.image.fields import AxisOrder, ImageSize, dimensions
from batchline.ops.image.following import Follower
from batchline.ops.image.fusion import FusingOp
from batchline.ops.image.motions import motions
from batchline.ops.image.plan import Plans
from batchline.ops.image.renderer import Rendering
from batchline.ops.image.sizes import image_sizes, sizes_of
from batchline.ops.image.warping import WarpingOp

VOID = 255  # the usual label of pixels that a loss ignores
MOST_ROWS, ENOUGH_WHITE_ROWS = 128, 8  # that are read to tell a black and white mask


class FittedMasks(Follower):
    """Masks that are checked to have the size of their images, since only then do the same draws move them alike."""

    def __init__(self, masks: Column, images: Column) -> None:
        (height, width, _), (*size, channels) = dimensions(images.field), dimensions(masks.field)
        shape = AxisOrder.of(masks.field).join(size[0] or height, size[1] or width, channels)
        super().__init__([masks, images], masks.field.replace(shape=shape))

    def read(self, rows: Rows, keys: Keys) -> Values:
        masks, sizes = self.inputs[0].read(rows, keys), image_sizes(self.inputs[1], rows, keys)
        own = sizes_of(masks, self.field)
        for slot in np.flatnonzero((own != sizes).any(1)).tolist():
            if len(masks[slot]) or not self.field.holds_instances:
                raise RecordError(misfit(own[slot], sizes[slot]))
            masks = [*masks[:slot], np.empty((0, *sizes[slot]), self.field.dtype), *masks[slot + 1 :]]
        return collate.stack(masks, self.field) if self.field.is_dense else masks


def misfit(mask_size: Any, image_size: Any) -> str:
    """The message for a mask of another size than its image."""
    return (
        f"the mask has {mask_size[1]} x {mask_size[0]} pixels, and its image has {image_size[1]} x {image_size[0]}. "
        "Use the images that were annotated. A mask follows the ops of its image, and needs none of its own."
    )


def fitted(masks: Column, images: Column) -> Column:
    """The masks, known or checked to have the size of their images."""
    own, size = dimensions(masks.field)[:2], dimensions(images.field)[:2]
    if None in (*own, *size):
        return FittedMasks(masks, images)
    if own != size:
        raise Error(misfit(own, size))
    return masks


def moved_masks(masks: Column, op: Op, draw: RandomStep | Column, size: ImageSize) -> Column:
    """The masks after an op that gives their images this `size`, and draws as it does for them."""
    field, fill = masks.field, _default_fill(masks.field)
    if isinstance(masks, _PaintedMasks):
        pictures = masks.inputs[0]
    else:
        channels_first = AxisOrder.of(field).channels_first
        pictures = Retyped(masks, Field("image", field.dtype, field.shape, channels_first=channels_first))
    twin: Any = _PlanOnMasks(op, fill) if isinstance(op, FusingOp) else _MotionsOnMasks(op, fill, size)
    pictures = twin.attach(pictures, draw)
    return _PaintedMasks(pictures, field.replace(shape=pictures.field.shape))


class _PaintedMasks(Retyped):
    """Masks that ops have treated as pictures. Further ops fuse with those."""


def with_fill(masks: Column) -> Column:
    """Masks that are black and white get a black border, since 255 is their foreground."""
    field = masks.field
    if field.link.fill is not None or _default_fill(field) != VOID:
        return masks
    if any(isinstance(part, _PaintedMasks) for part in walk(masks)) or not _is_black_and_white(masks):
        return masks
    return Retyped(masks, field.replace(link=field.link._replace(fill=0.0)))


def _is_black_and_white(masks: Column) -> bool:
    """JPEG and soft edges leave levels between the two, and then some are nearly white, as no class's number is."""
    white_rows, has_black = 0, False
    for row in range(0, len(masks), len(masks) // MOST_ROWS + 1):
        with suppress(RecordError):
            mask = masks[row]
            others = mask[(mask != 0) & (mask != VOID)]
            white = np.count_nonzero(mask == VOID)
            if others.size and not (250 <= others.max() < VOID and np.count_nonzero(abs(others - 128.0) < 96) < white):
                return False
            white_rows, has_black = white_rows + bool(white), has_black or not mask.all()
        if white_rows >= ENOUGH_WHITE_ROWS:
            break
    return has_black and white_rows > 0


def _default_fill(field: Field) -> float:
    """In an object's own mask, or in one of flags or weights, 255 would count as part of the object."""
    if field.link.fill is not None:
        return field.link.fill
    if field.holds_instances or field.dtype.kind not in "iu":
        return 0
    return -1 if field.dtype == np.int8 else VOID


def _fill_of(op: Any, default: float, field: Field) -> float:
    """torchvision's presets give 255 for all masks, which is meant for those of classes."""
    is_void_object = op.mask_fill == VOID and field.channels_first and default != VOID
    return default if op.mask_fill is None or is_void_object else float(op.mask_fill)


class _PlanOnMasks(FusingOp):
    """A crop, flip, resize or padding, for masks."""

    changes_plans = True

    def __init__(self, op: FusingOp, fill: float) -> None:
        self.op, self.fill, self.is_random, self.keeps_lengths = op, fill, op.is_random, op.keeps_lengths

    def output(self, field: Field) -> Field:
        return self.op.output(field)

    def rendering(self, field: Field) -> Rendering:
        method, border, _ = self.op.rendering(field)
        # Only NEAREST_EXACT lines up with a blended image: torchvision's NEAREST lies half a pixel off.
        method = method if method <= plan.NEAREST else plan.NEAREST_EXACT
        return Rendering(method, border and border._replace(fill=_fill_of(self.op, self.fill, field)))

    def move(self, plans: Plans, seeds: Any) -> None:
        self.op.move(plans, seeds)


class _MotionsOnMasks(Op):
    """A warp, or whatever an op chooses for each row, for masks."""

    def __init__(self, op: Op, fill: float, size: ImageSize) -> None:
        self.op, self.fill, self.size, self.is_random = op, fill, size, op.is_random

    def output(self, field: Field) -> Field:
        return AxisOrder.of(field).shaped(field, *self.size, dimensions(field)[2])

    def apply(self, batch: NDArray[Any], field: Field, seeds: Any) -> list[NDArray[Any]]:
        masks = list(batch)
        for op, slots, draws in motions(self.op, np.arange(len(batch)), seeds):
            is_alike = len({masks[slot].shape for slot in slots}) == 1
            for part in [slice(None)] if is_alike else [slice(at, at + 1) for at in range(len(slots))]:
                given = np.array([masks[slot] for slot in slots[part]])
                collate.scatter(
                    masks, slots[part], self._moved(op, given, field, None if draws is None else draws[part])
                )
        return masks

    def _moved(self, op: Any, batch: NDArray[Any], field: Field, seeds: Any) -> Any:
        if not batch.size:  # no objects
            sizes = op.geometry(sizes_of(batch, field), seeds).sizes
            return [np.empty((0, *size), batch.dtype) for size in sizes]
        if isinstance(op, WarpingOp):
            return op.paint(batch, field, seeds, "nearest", _fill_of(op, self.fill, field))
        return _PlanOnMasks(op, self.fill).apply(batch, field, seeds)
