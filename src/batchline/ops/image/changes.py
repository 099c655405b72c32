"""The changes that colour ops and policies draw for each image, as the numbers that kernels take."""

import numpy as np
from numpy.typing import NDArray

Changes = NDArray[np.float64]  # (images, turns, 4): what is done to each image, in order
KIND, AMOUNT, RADIUS_ACROSS, RADIUS_DOWN = range(4)  # the last axis; only a blur has radii

NOTHING = 0
BRIGHTNESS, CONTRAST, SATURATION, HUE = range(1, 5)  # in the order of ColorJitter's arguments
INVERT, SOLARIZE, SOLARIZE_ADD, POSTERIZE, AUTOCONTRAST, EQUALIZE, SHARPNESS, BLUR = range(5, 13)
SHEAR_X, SHEAR_Y, TRANSLATE_X, TRANSLATE_Y, ROTATE = range(13, 18)  # a policy's warps, which are no colour changes

LEVEL_KINDS = frozenset({BRIGHTNESS, CONTRAST, INVERT, SOLARIZE, SOLARIZE_ADD, POSTERIZE, AUTOCONTRAST, EQUALIZE})
CHANNEL_KINDS = frozenset({AUTOCONTRAST, EQUALIZE})  # they measure each channel
RGB_KINDS = frozenset({CONTRAST, SATURATION, HUE})  # they need a pixel's gray

LUMA = np.float32(0.2989), np.float32(0.587), np.float32(0.114)  # the shares of red, green and blue in gray

# One change to one image, with the address of memory to work in, and the image's mean gray if the change needs it.
TASK = np.dtype(
    [(name, np.int64) for name in ("image", "height", "width", "channels", "spare", "kind", "across", "down")]
    + [("amount", np.float64), ("gray", np.float64)],
    align=True,
)
