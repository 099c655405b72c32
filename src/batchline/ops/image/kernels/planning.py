"""How each geometric op changes a batch's plans. These take microseconds, too few to hand the GIL over."""

import math
from typing import Any

from batchline.core.jit import Ints, Seeds, helper, kernel
from batchline.ops.image.kernels.common import OutPlans, Ranges, Table, random_box, seed_for, unit
from batchline.ops.image.plan import fitted_size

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
def center_crop(plans: OutPlans, height: int, width: int) -> None:
    for i in range(len(plans)):
        for side, length in enumerate((height, width)):
            spare = plans[i, side].length - length
            _crop(plans[i, side], round(spare / 2) if spare >= 0 else -(-spare // 2), length)


@kernel(nogil=False)
def random_crop(plans: OutPlans, rows: Ints, keys: Seeds, salt: int, sides: Table, pad_if_needed: bool) -> int:
    """`sides` holds each axis's size, padding before and padding after. Returns the first image too small, or -1."""
    for i in range(len(plans)):
        seed = seed_for(keys[i], rows[i], salt)
        height_and_width = (
            plans[i, 0].length + sides[0, 1] + sides[0, 2],
            plans[i, 1].length + sides[1, 1] + sides[1, 2],
        )
        if not pad_if_needed and (height_and_width[0] < sides[0, 0] or height_and_width[1] < sides[1, 0]):
            return i
        for side in range(2):
            spare = height_and_width[side] - sides[side, 0]
            start = int(unit(seed, side) * (abs(spare) + 1)) + min(spare, 0) - sides[side, 1]
            _crop(plans[i, side], start, sides[side, 0])
    return -1


@kernel(nogil=False)
def random_flip(plans: OutPlans, rows: Ints, keys: Seeds, salt: int, chance: float) -> None:
    for i in range(len(plans)):
        axis: Any = plans[i, 1]
        flipped = unit(seed_for(keys[i], rows[i], salt), 0) < chance  # no branch: it could not be predicted
        axis.first += flipped * axis.step * (axis.length - 1)
        axis.step -= flipped * axis.step * 2


@kernel(nogil=False)
def random_resized_crop(
    plans: OutPlans, rows: Ints, keys: Seeds, salt: int, bounds: Ranges, new_height: int, new_width: int
) -> None:
    narrowest, widest = math.exp(bounds[1, 0]), math.exp(bounds[1, 1])
    for i in range(len(plans)):
        full_height, full_width = plans[i, 0].length, plans[i, 1].length
        seed = seed_for(keys[i], rows[i], salt)
        top, left, height, width = random_box(seed, full_height, full_width, bounds, erasing=False)
        if height < 0:  # the largest central box of an allowed ratio
            height = max(1, min(full_height, round(full_width / narrowest)))
            width = max(1, min(full_width, round(full_height * widest)))
            top, left = (full_height - height) // 2, (full_width - width) // 2
        _crop(plans[i, 0], top, height)
        _crop(plans[i, 1], left, width)
        _resize(plans[i, 0], new_height)
        _resize(plans[i, 1], new_width)
