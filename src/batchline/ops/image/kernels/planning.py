"""The draws of geometric ops, as plans or matrices. These take microseconds, too few to hand the GIL over."""

import math
from typing import Any

from batchline.core.jit import Ints, OutInts2D, Seeds, helper, kernel
from batchline.ops.image.kernels import Doubles2D, Ints2D, OutDoubles2D, OutPlans, random_box, uniform, unit
from batchline.ops.image.plan import fitted_size

ANGLE, SHEAR_X, SHEAR_Y, SHIFT_X, SHIFT_Y, SCALE = range(6)  # the rows of the bounds of an affine draw
IOU_ROUNDS = 100  # after which an image stays whole; torchvision would go on for ever
RADIANS = math.pi / 180

_fitted_size = helper(fitted_size)


@helper
def _crop(axis: Any, start: int, length: int) -> None:
    if start < 0 or start + length > axis.length:  # padding begins where the window ended
        last = axis.first + axis.step * (axis.length - 1)
        axis.low, axis.high = min(axis.first, last), max(axis.first, last) + 1
    axis.first += axis.step * start
    axis.length = length


@helper
def _resize(axis: Any, length: int) -> None:
    axis.source_first, axis.source_step, axis.source_length = axis.first, axis.step, axis.length
    axis.first, axis.step, axis.low = 0, 1, 0
    axis.resized = axis.length = axis.high = length


@kernel(nogil=False)
def resize(plans: OutPlans, height: int, width: int, shorter: int, longest: int) -> None:
    """Resize to `height` and `width`, or if they are zero, to the fitted size."""
    for i in range(len(plans)):
        size = (height, width) if height else _fitted_size(plans[i, 0].length, plans[i, 1].length, shorter, longest)
        _resize(plans[i, 0], size[0])
        _resize(plans[i, 1], size[1])


@kernel(nogil=False)
def resize_each(plans: OutPlans, sizes: Ints2D) -> None:
    """Resize each image to a height and width of its own."""
    for i in range(len(plans)):
        for side in range(2):
            _resize(plans[i, side], sizes[i, side])


@kernel(nogil=False)
def crop_each(plans: OutPlans, windows: Ints2D) -> None:
    """Keep a top, left, height and width of each image. What lies beyond the image is padding."""
    for i in range(len(plans)):
        for side in range(2):
            _crop(plans[i, side], windows[i, side], windows[i, side + 2])


@kernel(nogil=False)
def center_crop(plans: OutPlans, height: int, width: int) -> None:
    """Keep the middle, rounding as torchvision does."""
    for i in range(len(plans)):
        for side, length in enumerate((height, width)):
            spare = plans[i, side].length - length
            _crop(plans[i, side], round(spare / 2) if spare >= 0 else -(-spare // 2), length)


@kernel(nogil=False)
def random_crop(plans: OutPlans, seeds: Seeds, sides: Ints2D, pad_if_needed: bool) -> int:
    """`sides` holds each axis's size, padding before and padding after. Returns the first image too small, or -1."""
    for i in range(len(plans)):
        height_and_width = (
            plans[i, 0].length + sides[0, 1] + sides[0, 2],
            plans[i, 1].length + sides[1, 1] + sides[1, 2],
        )
        if not pad_if_needed and (height_and_width[0] < sides[0, 0] or height_and_width[1] < sides[1, 0]):
            return i
        for side in range(2):
            spare = height_and_width[side] - sides[side, 0]
            start = int(unit(seeds[i], side) * (abs(spare) + 1)) + min(spare, 0) - sides[side, 1]
            _crop(plans[i, side], start, sides[side, 0])
    return -1


@kernel(nogil=False)
def random_flip(plans: OutPlans, seeds: Seeds, chance: float, side: int) -> None:
    """Reverse one axis of some plans."""
    for i in range(len(plans)):
        axis: Any = plans[i, side]
        flipped = unit(seeds[i], 0) < chance  # no branch: it could not be predicted
        axis.first += flipped * axis.step * (axis.length - 1)
        axis.step -= flipped * axis.step * 2


@kernel(nogil=False)
def random_resized_crop(plans: OutPlans, seeds: Seeds, bounds: Doubles2D, new_height: int, new_width: int) -> None:
    """Crop to a box that `random_box` draws from `bounds`, and resize it."""
    narrowest, widest = math.exp(bounds[1, 0]), math.exp(bounds[1, 1])
    for i in range(len(plans)):
        full_height, full_width = plans[i, 0].length, plans[i, 1].length
        top, left, height, width = random_box(seeds[i], full_height, full_width, bounds, erasing=False)
        if height < 0:  # the largest central box of an allowed ratio
            height = max(1, min(full_height, round(full_width / narrowest)))
            width = max(1, min(full_width, round(full_height * widest)))
            top, left = (full_height - height) // 2, (full_width - width) // 2
        _crop(plans[i, 0], top, height)
        _crop(plans[i, 1], left, width)
        _resize(plans[i, 0], new_height)
        _resize(plans[i, 1], new_width)


@kernel(nogil=False)
def random_affine(inverses: OutDoubles2D, seeds: Seeds, bounds: Doubles2D, sizes: Ints2D, centers: Doubles2D) -> None:
    """Draw warps. A row of `inverses` is the 2x3 matrix from an output pixel's (x, y, 1) to its source's x and y."""
    for i in range(len(inverses)):
        seed = seeds[i]
        angle = uniform(seed, ANGLE, bounds, ANGLE) * RADIANS
        slope_x = math.tan(uniform(seed, SHEAR_X, bounds, SHEAR_X) * RADIANS)
        shear_y = uniform(seed, SHEAR_Y, bounds, SHEAR_Y) * RADIANS
        scale = uniform(seed, SCALE, bounds, SCALE)
        yy, yx = math.cos(angle - shear_y) / math.cos(shear_y), -math.sin(angle - shear_y) / math.cos(shear_y)
        xx, xy = math.cos(angle) + yx * slope_x, math.sin(angle) + yy * slope_x
        xx, xy, yx, yy = xx / scale, xy / scale, yx / scale, yy / scale
        from_x, from_y = centers[i, 0] - 0.5, centers[i, 1] - 0.5  # pixel 0 has its centre at 0.5
        to_x = from_x + round(uniform(seed, SHIFT_X, bounds, SHIFT_X) * sizes[i, 1])
        to_y = from_y + round(uniform(seed, SHIFT_Y, bounds, SHIFT_Y) * sizes[i, 0])
        inverses[i, 0], inverses[i, 1], inverses[i, 2] = xx, xy, from_x - xx * to_x - xy * to_y
        inverses[i, 3], inverses[i, 4], inverses[i, 5] = yx, yy, from_y - yx * to_x - yy * to_y


@helper
def _best_overlap(boxes: Doubles2D, top: int, left: int, height: int, width: int) -> float:
    """The highest intersection over union of a window with a box whose centre it holds, or -1."""
    best = -1.0
    for i in range(len(boxes)):
        x0, y0, x1, y1 = boxes[i, 0], boxes[i, 1], boxes[i, 2], boxes[i, 3]
        if left < (x0 + x1) / 2 < left + width and top < (y0 + y1) / 2 < top + height:
            shared = (min(x1, left + width) - max(x0, left)) * (min(y1, top + height) - max(y0, top))
            best = max(best, shared / ((x1 - x0) * (y1 - y0) + height * width - shared))
    return best


@kernel(nogil=False)
def iou_windows(
    windows: OutInts2D, seeds: Seeds, boxes: Doubles2D, ends: Ints, bounds: Doubles2D, options: Doubles2D, trials: int
) -> None:
    """Narrow whole `windows` as SSD does. `bounds` holds scales and ratios, and `options` a column of overlaps."""
    for i in range(len(windows)):
        own, seed, full_height, full_width = (
            boxes[ends[i - 1] if i else 0 : ends[i]],
            seeds[i],
            windows[i, 2],
            windows[i, 3],
        )
        least = 1.0
        for attempt in range(IOU_ROUNDS * trials if len(own) else 0):
            draw = 5 * attempt
            if attempt % trials == 0:
                least = options[int(unit(seed, draw) * len(options)), 0]
            if least >= 1:
                break
            height = int(full_height * uniform(seed, draw + 1, bounds, 0))
            width = int(full_width * uniform(seed, draw + 2, bounds, 0))
            top, left = (
                int((full_height - height) * unit(seed, draw + 3)),
                int((full_width - width) * unit(seed, draw + 4)),
            )
            is_shaped = height * width > 0 and bounds[1, 0] <= width / height <= bounds[1, 1]
            if is_shaped and _best_overlap(own, top, left, height, width) >= least:
                windows[i, 0], windows[i, 1], windows[i, 2], windows[i, 3] = top, left, height, width
                break
