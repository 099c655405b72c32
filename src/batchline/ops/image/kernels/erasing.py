"""Filling random boxes."""

import math
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from batchline.core.jit import Floats, Ints, Seeds
from batchline.ops.image.kernels.common import BOX_DRAWS, Ranges, images_type, random_box, seed_for, typed_kernel, unit


@typed_kernel
def erase(dtype: type) -> Callable[..., None]:
    whole = dtype == np.uint8

    def body(
        images: Annotated[NDArray[Any], images_type(dtype)],
        rows: Ints,
        keys: Seeds,
        salt: int,
        chance: float,
        bounds: Ranges,
        noise: bool,
        fill: Floats,
    ) -> None:
        count, full_height, full_width, channels = images.shape
        for i in range(count):
            seed, draw = seed_for(keys[i], rows[i], salt), BOX_DRAWS
            if unit(seed, 0) >= chance:
                continue
            top, left, height, width = random_box(seed, full_height, full_width, bounds, erasing=True)
            for y in range(top, top + height):
                for channel in range(channels):
                    for x in range(left, left + width):
                        value = float(fill[channel])
                        if noise and whole:
                            value = unit(seed, draw) * 256
                        elif noise:  # standard normal, by Box and Muller
                            radius = math.sqrt(-2 * math.log(1 - unit(seed, draw)))
                            value = radius * math.cos(math.tau * unit(seed, draw + 1))
                        images[i, y, x, channel] = value
                        draw += 2

    return body
