"""The kernels of ops that do not fuse: luma, blending and erasing."""

import math
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from batchline.core.jit import Ints, Seeds, array_type
from batchline.ops.image.changes import LUMA
from batchline.ops.image.kernels import (
    BOX_DRAWS,
    Doubles2D,
    images_type,
    random_box,
    typed_kernel,
    unit,
)

PILLOW_LUMA = 19595, 38470, 7471  # in 16 bits; unlike LUMA they sum to one, so that white stays white


@typed_kernel
def grayscale(dtype: type) -> Callable[..., None]:
    """The kernel that writes the luma of RGB images to each channel of `out`."""
    whole = dtype == np.uint8

    def body(
        images: Annotated[NDArray[Any], images_type(dtype, writable=False)],
        out: Annotated[NDArray[Any], images_type(dtype)],
    ) -> None:
        count, height, width, _ = images.shape
        for i in range(count):
            for y in range(height):
                for x in range(width):
                    red, green, blue = images[i, y, x, 0], images[i, y, x, 1], images[i, y, x, 2]
                    if whole:
                        gray = (red * PILLOW_LUMA[0] + green * PILLOW_LUMA[1] + blue * PILLOW_LUMA[2] + 0x8000) >> 16
                    else:
                        gray = red * LUMA[0] + green * LUMA[1] + blue * LUMA[2]
                    out[i, y, x, 0] = gray
                    if out.shape[3] == 3:
                        out[i, y, x, 1] = out[i, y, x, 2] = gray

    return body


@typed_kernel
def blend_rows(dtype: type) -> Callable[..., None]:
    """The kernel that blends each row in `slots` with the one before it there, in place. The first takes the last."""
    rounding = np.float32(0.5 if dtype == np.uint8 else 0)

    def body(
        rows: Annotated[NDArray[Any], array_type(dtype, 2, writable=True)],
        slots: Ints,
        share: float,
        spare: Annotated[NDArray[Any], array_type(dtype, writable=True)],
    ) -> None:
        kept, taken, last = np.float32(share), np.float32(1 - share), rows[slots[-1]]
        for x in range(len(spare)):
            spare[x] = last[x]
        for i in range(len(slots) - 1, -1, -1):  # backwards, so that each partner is still as it was
            row, partner = rows[slots[i]], rows[slots[i - 1]] if i else spare
            for x in range(len(spare)):
                row[x] = np.float32(row[x]) * kept + np.float32(partner[x]) * taken + rounding

    return body


@typed_kernel
def erase(dtype: type, noise: bool) -> Callable[..., None]:
    """The kernel that fills a random box of some images in place, with noise or with `fill`."""
    uniform_noise, normal_noise = noise and dtype == np.uint8, noise and dtype != np.uint8

    def body(
        images: Annotated[NDArray[Any], images_type(dtype)],
        seeds: Seeds,
        chance: float,
        bounds: Doubles2D,
        fill: Annotated[NDArray[Any], array_type(dtype)],
    ) -> None:
        count, full_height, full_width, channels = images.shape
        for i in range(count):
            seed, draw = seeds[i], BOX_DRAWS
            if unit(seed, 0) >= chance:
                continue
            top, left, height, width = random_box(seed, full_height, full_width, bounds, erasing=True)
            for y in range(top, top + height):
                for channel in range(channels):
                    for x in range(left, left + width):
                        if uniform_noise:
                            images[i, y, x, channel] = unit(seed, draw) * 256
                        elif normal_noise:  # by Box and Muller
                            radius = math.sqrt(-2 * math.log(1 - unit(seed, draw)))
                            images[i, y, x, channel] = radius * math.cos(math.tau * unit(seed, draw + 1))
                        else:
                            images[i, y, x, channel] = fill[channel]
                        draw += 2

    return body
