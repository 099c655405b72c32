"""The Numba side of the image ops, imported only when a batch needs it.

This module has what the kernels share: argument types, random draws, and one compilation for each pixel type.
"""

import functools
import math
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchline.core.hashing import GOLDEN, mix, to_unit
from batchline.core.jit import Kernel, array_type, helper, kernel
from batchline.ops.image.plan import AXIS

_AXIS: Any = AXIS
InPlans = Annotated[NDArray[np.void], array_type(_AXIS, 2)]
OutPlans = Annotated[NDArray[np.void], array_type(_AXIS, 2, writable=True)]
Ints2D = Annotated[NDArray[np.int64], array_type(np.int64, 2)]
Doubles2D = Annotated[NDArray[np.float64], array_type(np.float64, 2)]
OutDoubles2D = Annotated[NDArray[np.float64], array_type(np.float64, 2, writable=True)]

HelperDecorator = Callable[[Callable[..., Any]], Any]

ATTEMPTS = 10  # at drawing a box that fits
BOX_DRAWS = 3 + 2 * ATTEMPTS  # `random_box` uses the draws from 1 up to this


class ImageView(NamedTuple):
    """An image in memory: the address of its pixel (0, 0), and its strides in bytes."""

    address: int
    down: int
    across: int
    channel: int
    upcoming: int  # the distance to an image that is prefetched as this one is read, or 0


def images_type(dtype: type, *, writable: bool = True) -> Any:
    """Numba's type for a view of a batch as (images, height, width, channels), with any strides."""
    return array_type(dtype, 4, writable=writable).copy(layout="A")


def typed_kernel(define: Callable[..., Callable[..., Any]], **options: Any) -> Callable[..., Kernel[..., Any]]:
    """Mark a function that takes constants, such as NumPy scalar types, and returns a kernel's body for them."""

    @functools.cache
    def specialised(*choices: object) -> Kernel[..., Any]:
        body = define(*choices)
        body.__name__ = "_".join([define.__name__, *(getattr(choice, "__name__", str(choice)) for choice in choices)])
        return kernel(**options)(body)

    return specialised


@helper
def unit(seed: np.uint64, draw: int) -> Any:
    """A seed's draw number `draw`, uniform in [0, 1)."""
    return to_unit(mix(seed + np.uint64(draw) * GOLDEN))


@helper
def uniform(seed: np.uint64, draw: int, bounds: Doubles2D, which: int) -> Any:
    """A draw between the lowest and the highest value in row `which` of `bounds`."""
    return bounds[which, 0] + unit(seed, draw) * (bounds[which, 1] - bounds[which, 0])


@helper
def random_box(seed: np.uint64, height: int, width: int, bounds: Doubles2D, erasing: bool) -> tuple[int, int, int, int]:
    """Top, left, height and width of a box whose share of the area and log ratio are drawn from `bounds`.

    If none fits, its height is -1. As in torchvision, a crop's ratio is width over height and an erasure's the reverse,
    and an erasure may be empty but may not span the image.
    """
    shrink = int(erasing)
    for attempt in range(ATTEMPTS):
        area = height * width * uniform(seed, 2 * attempt + 3, bounds, 0)
        ratio = math.exp(uniform(seed, 2 * attempt + 4, bounds, 1))
        long, short = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        rows, columns = (long, short) if erasing else (short, long)
        if 0 < rows + shrink <= height and 0 < columns + shrink <= width:
            return int(unit(seed, 1) * (height - rows + 1)), int(unit(seed, 2) * (width - columns + 1)), rows, columns
    return 0, 0, -1, -1
