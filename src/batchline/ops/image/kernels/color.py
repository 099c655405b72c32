"""Colour changes, by torchvision's formulas."""

from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from batchline.core.jit import Ints, Seeds, helper
from batchline.ops.image.kernels.common import Decorator, Ranges, images_type, seed_for, typed_kernel, uniform, unit

BRIGHTNESS, CONTRAST, SATURATION, HUE = range(4)
LUMA = np.float32(0.2989), np.float32(0.587), np.float32(0.114)
PILLOW_LUMA = 19595, 38470, 7471  # in 16 bits; unlike LUMA they sum to one, so that white stays white
ZERO, ONE, TWO, FOUR, SIX = (np.float32(number) for number in (0, 1, 2, 4, 6))
WHITE_BYTE = np.float32(255)
HUE_ROUNDING = np.float32(255.999 / 255)  # how torchvision turns floats back into bytes

in_any_order: Decorator = helper(fastmath={"reassoc"})  # lets a sum vectorise


@typed_kernel
def grayscale(dtype: type) -> Callable[..., None]:
    whole = dtype == np.uint8

    def body(
        images: Annotated[NDArray[Any], images_type(dtype)], out: Annotated[NDArray[Any], images_type(dtype)]
    ) -> None:
        count, height, width, channels = images.shape
        for i in range(count):
            for y in range(height):
                for x in range(width):
                    gray = images[i, y, x, 0]
                    if channels == 3:
                        green, blue = images[i, y, x, 1], images[i, y, x, 2]
                        if whole:
                            gray = (
                                gray * PILLOW_LUMA[0] + green * PILLOW_LUMA[1] + blue * PILLOW_LUMA[2] + 0x8000
                            ) >> 16
                        else:
                            gray = gray * LUMA[0] + green * LUMA[1] + blue * LUMA[2]
                    out[i, y, x, 0] = gray
                    if out.shape[3] == 3:
                        out[i, y, x, 1] = out[i, y, x, 2] = gray

    return body


@helper
def _clamp(value: Any, high: Any) -> Any:
    return ZERO if value < ZERO else high if value > high else value


@helper
def _level(value: Any, white: Any) -> Any:
    """What the image's type keeps of a value between two steps."""
    return np.floor(value) if white == WHITE_BYTE else value


@helper
def _luma(planes: Any, place: int, white: Any) -> Any:
    return _level(planes[0, place] * LUMA[0] + planes[1, place] * LUMA[1] + planes[2, place] * LUMA[2], white)


@in_any_order
def _mean(values: Any) -> Any:
    total = 0.0
    for place in range(len(values)):
        total += values[place]
    return np.float32(total / len(values))


@helper
def _hue_channel(sector: Any, brightest: Any, spread: Any, white: Any) -> Any:
    sector -= SIX * np.floor(sector * (ONE / SIX))
    value = brightest - spread * _clamp(sector if sector < TWO else FOUR - sector, ONE)
    return _level(_clamp(value * HUE_ROUNDING if white == WHITE_BYTE else value, white), white)


@helper
def _turn_hue(planes: Any, sectors: Any, white: Any) -> None:
    for place in range(planes.shape[1]):
        red, green, blue = planes[0, place], planes[1, place], planes[2, place]
        high, low = (red, green) if red > green else (green, red)
        brightest = blue if blue > high else high
        spread = brightest - (blue if blue < low else low)
        start, lead = (TWO, blue - red) if brightest == green else (FOUR, red - green)
        start, lead = (ZERO, green - blue) if brightest == red else (start, lead)
        sector = start + lead / (spread if spread > ZERO else ONE) + sectors
        planes[0, place] = _hue_channel(sector - ONE, brightest, spread, white)
        planes[1, place] = _hue_channel(sector + ONE + TWO, brightest, spread, white)
        planes[2, place] = _hue_channel(sector + ONE, brightest, spread, white)


@helper
def _adjust(planes: Any, channels: int, change: int, amount: Any, white: Any) -> None:
    """Change an image held as planes of floats. The fourth plane is for the gray that it is blended with."""
    size = planes.shape[1]
    if change == HUE:
        _turn_hue(planes, amount * SIX, white)
        return
    if change != BRIGHTNESS and channels == 3:
        for place in range(size):
            planes[3, place] = _luma(planes, place, white)
    flat = _mean(planes[3 if channels == 3 else 0]) if change == CONTRAST else ZERO
    for channel in range(channels):
        for place in range(size):
            gray = planes[3, place] if change == SATURATION else flat
            blend = planes[channel, place] * amount + gray * (ONE - amount)
            planes[channel, place] = _level(_clamp(blend, white), white)


@typed_kernel
def jitter(dtype: type) -> Callable[..., None]:
    white = WHITE_BYTE if dtype == np.uint8 else ONE

    def body(
        images: Annotated[NDArray[Any], images_type(dtype)], rows: Ints, keys: Seeds, salt: int, bounds: Ranges
    ) -> None:
        count, height, width, channels = images.shape
        planes, order = np.empty((4, height * width), np.float32), np.empty((1, 4), np.int64)
        for i in range(count):
            seed = seed_for(keys[i], rows[i], salt)
            for change in range(4):  # a Fisher-Yates shuffle
                other = int(unit(seed, 4 + change) * (change + 1))
                order[0, change] = order[0, other]
                order[0, other] = change
            for y in range(height):
                for channel in range(channels):
                    for x in range(width):
                        planes[channel, np.uint64(y * width + x)] = images[i, y, x, channel]
            for turn in range(4):
                change = order[0, turn]
                is_wanted = not bounds[change, 0] == bounds[change, 1] == (0 if change == HUE else 1)
                if is_wanted and (channels == 3 or change <= CONTRAST):
                    _adjust(planes, channels, change, np.float32(uniform(seed, change, bounds, change)), white)
            for y in range(height):
                for channel in range(channels):
                    for x in range(width):
                        images[i, y, x, channel] = planes[channel, np.uint64(y * width + x)]

    return body
