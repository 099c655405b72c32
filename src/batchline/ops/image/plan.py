"""A plan: which source pixels make an output image. Geometric ops change the plan and touch no pixel."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.core.errors import RecordError

# A plan is two of these, for height and width.
AXIS = np.dtype(
    [
        # The window: output pixel i shows position `first + step * i`, for i below `length`.
        ("first", np.int64),
        ("step", np.int64),
        ("length", np.int64),
        # Positions outside [low, high) are padding.
        ("low", np.int64),
        ("high", np.int64),
        # After a resize, positions count `resized` pixels that are made from the window as it was before.
        ("resized", np.int64),
        ("source_first", np.int64),
        ("source_step", np.int64),
        ("source_length", np.int64),
    ],
    align=True,
)
Plans = NDArray[np.void]  # (images, 2)

PADDING_MODES = ("constant", "edge", "reflect", "symmetric")
CONSTANT, EDGE, REFLECT, SYMMETRIC = range(4)

NO_FILTER, NEAREST, NEAREST_EXACT, BILINEAR, BICUBIC, ALIASED_BILINEAR, ALIASED_BICUBIC = range(7)


def whole_images(sizes: NDArray[Any]) -> Plans:
    """Plans that show images of these heights and widths as they are."""
    if not sizes.all():
        raise RecordError("the image has no pixels.")
    plans = np.zeros(sizes.shape, AXIS)
    plans["step"] = 1
    plans["length"] = plans["high"] = sizes
    return plans


def fitted_size(height: int, width: int, shorter: int, longest: int) -> tuple[int, int]:
    """The size whose shorter side is `shorter` unless the longer would pass `longest`. Zero sets no demand."""
    short, long = min(height, width), max(height, width)
    if shorter:
        short, long = shorter, shorter * long // short
    if longest and (long > longest or not shorter):
        short, long = max(1, longest * short // long), longest
    return (long, short) if width <= height else (short, long)
