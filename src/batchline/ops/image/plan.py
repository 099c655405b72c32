"""Plans, which say which source pixels make an output image, and the matrices that they amount to.

Crops, flips and resizes change a plan and touch no pixel. One kernel renders the finished plan.
"""

from typing import Any, NamedTuple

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


class Geometry(NamedTuple):
    """Where a geometric op puts each row's pixels.

    A matrix takes a point (x, y, 1) of the input to its (x, y) in the output. As for boxes, (0, 0) is the top left
    corner of the image, so the first pixel has its centre at (0.5, 0.5). Padding comes from no point of the input.
    """

    matrices: NDArray[np.float64]  # (rows, 2, 3). A perspective has a third row, whose result divides the others.
    sizes: NDArray[np.int64]  # (rows, 2): the height and width of each output


def geometry_of(plans: Plans) -> Geometry:
    """The matrices and output sizes of plans."""

    def window(first: NDArray[Any], step: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        return step, 0.5 - step * (first + 0.5)

    is_resized = plans["resized"] > 0
    stretch = plans["resized"] / plans["source_length"].clip(1)
    inner_scale, inner_shift = window(plans["source_first"], plans["source_step"])
    scale, shift = window(plans["first"], plans["step"])
    shift = np.where(is_resized, shift + scale * stretch * inner_shift, shift)
    scale = np.where(is_resized, scale * stretch * inner_scale, scale)
    matrices = np.zeros((len(plans), 2, 3))
    matrices[:, 1, 1], matrices[:, 0, 0] = scale.T
    matrices[:, :, 2] = shift[:, ::-1]
    return Geometry(matrices, plans["length"].copy())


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
