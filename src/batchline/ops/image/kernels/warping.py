"""Random affine warps."""

import math
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from batchline.core.jit import Floats, Ints, Seeds, helper
from batchline.ops.image.kernels.common import Ranges, images_type, seed_for, typed_kernel, uniform

ANGLE, SHEAR_X, SHEAR_Y, SHIFT_X, SHIFT_Y, SCALE = range(6)  # the rows of `bounds`
RADIANS = math.pi / 180


@helper
def _inverse_matrix(
    seed: np.uint64, bounds: Ranges, height: int, width: int, center_x: float, center_y: float
) -> tuple[float, ...]:
    """Draw a warp, as the map from an output pixel's (x, y, 1) to its source's x and y."""
    angle = uniform(seed, ANGLE, bounds, ANGLE) * RADIANS
    slope_x = math.tan(uniform(seed, SHEAR_X, bounds, SHEAR_X) * RADIANS)
    shear_y = uniform(seed, SHEAR_Y, bounds, SHEAR_Y) * RADIANS
    scale = uniform(seed, SCALE, bounds, SCALE)
    yy, yx = math.cos(angle - shear_y) / math.cos(shear_y), -math.sin(angle - shear_y) / math.cos(shear_y)
    xx, xy = math.cos(angle) + yx * slope_x, math.sin(angle) + yy * slope_x
    xx, xy, yx, yy = xx / scale, xy / scale, yx / scale, yy / scale
    from_x, from_y = center_x - 0.5, center_y - 0.5  # pixel 0 has its centre at 0.5
    to_x = from_x + round(uniform(seed, SHIFT_X, bounds, SHIFT_X) * width)
    to_y = from_y + round(uniform(seed, SHIFT_Y, bounds, SHIFT_Y) * height)
    return xx, xy, from_x - xx * to_x - xy * to_y, yx, yy, from_y - yx * to_x - yy * to_y


@helper
def _neighbours(position: float, size: int) -> tuple[Any, Any, float, float]:
    """The two pixels around a position in (-1, size), and their weights. One that is outside weighs nothing."""
    low = math.floor(position)
    share = position - low
    first, first_weight = (low, 1 - share) if low >= 0 else (0, 0.0)
    second, second_weight = (low + 1, share) if low + 1 < size else (low, 0.0)
    return np.uint64(first), np.uint64(second), first_weight, second_weight


@typed_kernel
def warp(dtype: type) -> Callable[..., None]:
    whole = dtype == np.uint8

    def body(
        images: Annotated[NDArray[Any], images_type(dtype)],
        out: Annotated[NDArray[Any], images_type(dtype)],
        rows: Ints,
        keys: Seeds,
        salt: int,
        center_x: float,
        center_y: float,
        bounds: Ranges,
        bilinear: bool,
        fill: Floats,
    ) -> None:
        count, height, width, channels = images.shape
        for i in range(count):
            seed = seed_for(keys[i], rows[i], salt)
            xx, xy, x0, yx, yy, y0 = _inverse_matrix(seed, bounds, height, width, center_x, center_y)
            for y in range(height):
                for x in range(width):
                    across, down = xx * x + (xy * y + x0), yx * x + (yy * y + y0)
                    if not bilinear:
                        across, down = np.rint(across), np.rint(down)
                    if not (-1 < across < width and -1 < down < height):
                        for c in range(channels):
                            out[i, y, x, c] = fill[c]
                    elif not bilinear:
                        row, column = np.uint64(int(down)), np.uint64(int(across))
                        for c in range(channels):
                            out[i, y, x, c] = images[i, row, column, c]
                    else:
                        top, bottom, upper, lower = _neighbours(down, height)
                        left, right, first, second = _neighbours(across, width)
                        covered = (upper + lower) * (first + second)
                        for c in range(channels):
                            above = first * images[i, top, left, c] + second * images[i, top, right, c]
                            below = first * images[i, bottom, left, c] + second * images[i, bottom, right, c]
                            # Like torchvision, fade the edge to zero and then to the fill.
                            value = (upper * above + lower * below - fill[c]) * covered + fill[c]
                            out[i, y, x, c] = np.rint(value) if whole else value

    return body
