"""One kernel for each family of colour changes, by torchvision's formulas.

Each takes the address of a `TASK`, and changes in place one image whose channels lie one after another.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from batchline.core.jit import helper
from batchline.core.vectors import record_at
from batchline.ops.image.changes import (
    AUTOCONTRAST,
    BRIGHTNESS,
    CONTRAST,
    EQUALIZE,
    INVERT,
    LUMA,
    POSTERIZE,
    SOLARIZE,
    SOLARIZE_ADD,
    TASK,
)
from batchline.ops.image.kernels import HelperDecorator, typed_kernel
from batchline.ops.image.kernels.simd import (
    WEIGHT_BITS,
    WIDE_LANES,
    add_weighted,
    copy_bytes,
    empty_sum,
    look_up,
    pointer,
    store_sum,
)

TaskKernel = Callable[[int], int]

ZERO, HALF, ONE, TWO, FOUR, SIX = (np.float32(number) for number in (0, 0.5, 1, 2, 4, 6))
WHITE_BYTE, LEVELS = np.float32(255), np.float32(256)
TO_BYTE = np.float32(255.999)  # how torchvision turns floats into bytes
HUE_ROUNDING = np.float32(255.999 / 255)
TALLIES = 4  # histograms that take turns, so that equal neighbours do not wait for one counter

plain: HelperDecorator = helper(_nrt=False, fastmath=False, forceinline=True)
task_kernel = partial(typed_kernel, _nrt=False, no_cfunc_wrapper=False)
summing_kernel = partial(task_kernel, fastmath={"reassoc"})  # lets a sum vectorise


def _white(dtype: type) -> Any:
    return WHITE_BYTE if dtype == np.uint8 else ONE


@plain
def _kept(value: Any, white: Any) -> Any:
    """The value, cut to black and white. Storing it as a byte drops its fraction, as torchvision does."""
    value = white if value > white else value
    return ZERO if value < ZERO else value


@plain
def _gray(red: Any, green: Any, blue: Any, white: Any) -> Any:
    luma = red * LUMA[0] + green * LUMA[1] + blue * LUMA[2]
    return np.floor(luma) if white == WHITE_BYTE else luma


@plain
def _blended(level: Any, amount: Any, base: Any, white: Any) -> Any:
    return _kept(level * amount + base * (ONE - amount), white)


@plain
def _saturated(red: Any, green: Any, blue: Any, amount: Any, white: Any) -> tuple[Any, Any, Any]:
    gray = _gray(red, green, blue, white) * (ONE - amount)
    return _kept(red * amount + gray, white), _kept(green * amount + gray, white), _kept(blue * amount + gray, white)


@plain
def _hue_channel(sector: Any, brightest: Any, spread: Any, white: Any) -> Any:
    sector -= SIX * np.floor(sector * (ONE / SIX))
    value = brightest - spread * _kept(sector if sector < TWO else FOUR - sector, ONE)
    return value * HUE_ROUNDING if white == WHITE_BYTE else _kept(value, white)


@plain
def _turned(red: Any, green: Any, blue: Any, amount: Any, white: Any) -> tuple[Any, Any, Any]:
    high, low = (red, green) if red > green else (green, red)
    brightest = blue if blue > high else high
    spread = brightest - (blue if blue < low else low)
    start, lead = (TWO, blue - red) if brightest == green else (FOUR, red - green)
    start, lead = (ZERO, green - blue) if brightest == red else (start, lead)
    sector = start + lead / (spread if spread > ZERO else ONE) + amount * SIX
    return (
        _hue_channel(sector - ONE, brightest, spread, white),
        _hue_channel(sector + ONE + TWO, brightest, spread, white),
        _hue_channel(sector + ONE, brightest, spread, white),
    )


@plain
def _new_level(kind: int, level: Any, amount: Any, base: Any, white: Any) -> Any:
    """`base` is the mean gray for contrast. For autocontrast it is the lowest level, and `amount` the spread."""
    if kind == INVERT or kind == SOLARIZE:  # noqa: SIM109 - compiles faster
        return white - level if kind == INVERT or level >= amount else level
    if kind == SOLARIZE_ADD:
        level += amount if level < white * HALF else ZERO
    elif kind == POSTERIZE:
        kept = np.floor(level * amount) * base
        level = kept - base if kept > white - base * HALF and white == ONE else kept
    elif kind == AUTOCONTRAST:
        level = (level - base) / amount
    else:
        return _blended(level, amount, base, white)
    return _kept(level, white)


@task_kernel
def change_pixels(dtype: type, turns_hue: bool) -> TaskKernel:
    """Change the hue of RGB pixels, or else their saturation."""
    white = _white(dtype)

    def body(address: int) -> int:
        task = record_at(address, TASK)
        image, size, amount = pointer(dtype, task.image), task.height * task.width, np.float32(task.amount)
        if not turns_hue and amount == 0:  # as for RandomGrayscale, in half the time
            for i in range(size):
                gray = _gray(np.float32(image[i]), np.float32(image[size + i]), np.float32(image[2 * size + i]), white)
                image[i] = image[size + i] = image[2 * size + i] = _kept(gray, white)
            return 0
        for i in range(size):
            red, green, blue = np.float32(image[i]), np.float32(image[size + i]), np.float32(image[2 * size + i])
            if turns_hue:
                image[i], image[size + i], image[2 * size + i] = _turned(red, green, blue, amount, white)
            else:
                image[i], image[size + i], image[2 * size + i] = _saturated(red, green, blue, amount, white)
        return 0

    return body


@summing_kernel
def measure_gray(dtype: type, is_rgb: bool) -> TaskKernel:
    """Note the mean gray in the task."""
    white = _white(dtype)
    term: Any
    term, nothing = (np.int32, 0) if dtype == np.uint8 else (np.float64, 0.0)

    def body(address: int) -> int:
        task = record_at(address, TASK)
        image, size, total = pointer(dtype, task.image), task.height * task.width, nothing
        for i in range(size):
            gray = np.float32(image[i])
            if is_rgb:
                gray = _gray(gray, np.float32(image[size + i]), np.float32(image[2 * size + i]), white)
            total += term(gray)
        task.gray = total / size
        return 0

    return body


@plain
def _equalising_table(counts: Any, size: int, levels: Any) -> None:
    brightest = 0
    for i in range(256):
        counts[i] += counts[256 + i] + counts[512 + i] + counts[768 + i]
        brightest = counts[i] or brightest
    share = (size - brightest) // 255
    below = share // 2
    for i in range(256):
        levels[i] = i if share == 0 else 255 if below >= 255 * share else int(below / share)
        below += counts[i]


@plain
def _map_bytes(image: Any, size: int, kind: int, amount: Any, base: Any, levels: Any) -> None:
    """Do what the table `levels` says, by arithmetic where that vectorises and so is faster than single look-ups."""
    if kind == INVERT or kind == SOLARIZE or kind == POSTERIZE:  # noqa: SIM109 - compiles faster
        # Inverting flips the levels from 0 up. Posterizing flips none, and keeps the bits that its white has.
        lowest = _kept(amount, LEVELS) if kind == SOLARIZE else ZERO if kind == INVERT else LEVELS
        threshold, mask = np.int16(np.ceil(lowest)), levels[255] if kind == POSTERIZE else np.uint8(255)
        for i in range(size):
            image[i] = (~image[i] if image[i] >= threshold else image[i]) & mask
    elif kind == BRIGHTNESS or kind == CONTRAST:  # noqa: SIM109
        for i in range(size):
            image[i] = np.int32(_blended(np.float32(image[i]), amount, base, WHITE_BYTE))
    else:
        for i in range(size):
            image[i] = levels[image[i]]


@task_kernel
def map_levels(dtype: type, measures: bool) -> TaskKernel:
    """Take each level to another, for bytes by first making a table. Autocontrast and equalising need `measures`."""
    white, is_bytes, itemsize = _white(dtype), dtype == np.uint8, np.dtype(dtype).itemsize
    span, to_byte = (LEVELS, np.uint8(1)) if is_bytes else (ONE, TO_BYTE)

    def body(address: int) -> int:
        task = record_at(address, TASK)
        kind, amount, base, size = task.kind, np.float32(task.amount), np.float32(task.gray), task.height * task.width
        levels, counts = pointer(np.uint8, task.spare), pointer(np.int32, task.spare + 256)
        if kind == POSTERIZE:
            base = span / np.float32(1 << int(amount))
            amount = ONE / base
        planes, size = (task.channels, size) if kind >= AUTOCONTRAST else (1, task.channels * size)
        for plane in range(planes):
            start = task.image + plane * size * itemsize
            image = pointer(dtype, start)
            if measures and kind == AUTOCONTRAST:
                low = high = image[0]
                for i in range(size):
                    low, high = image[i] if image[i] < low else low, image[i] if image[i] > high else high
                base, amount = (np.float32(low), np.float32(high - low) * (ONE / white)) if low < high else (ZERO, ONE)
            if measures and kind == EQUALIZE:
                for i in range(256 * TALLIES):
                    counts[i] = 0
                for i in range(size):
                    counts[(np.int64(image[i] * to_byte) & 255) + (i & TALLIES - 1) * 256] += 1
                _equalising_table(counts, size, levels)
            if is_bytes:
                for level in range(0 if kind == EQUALIZE else 256):
                    levels[level] = _new_level(kind, np.float32(level), amount, base, white)
                done = 0
                while done + WIDE_LANES <= size and look_up(start + done, task.spare):
                    done += WIDE_LANES
                _map_bytes(pointer(np.uint8, start + done), size - done, kind, amount, base, levels)
            elif kind == EQUALIZE:
                for i in range(size):
                    image[i] = levels[np.int64(image[i] * to_byte) & 255] * (ONE / WHITE_BYTE)
            else:
                for i in range(size):
                    image[i] = _new_level(kind, image[i], amount, base, white)
        return 0

    return body


@task_kernel
def sharpen(dtype: type) -> TaskKernel:
    """Blend each plane with its smoothed self. Its rows run on as one, and their ends are put back afterwards."""
    white, is_bytes, itemsize = _white(dtype), dtype == np.uint8, np.dtype(dtype).itemsize
    total, thirteenth = np.int16 if is_bytes else np.float32, np.float32(1 / 13)

    def body(address: int) -> int:
        task = record_at(address, TASK)
        width, size, share = task.width, task.height * task.width, ONE - np.float32(task.amount)
        for plane in range(task.channels if width > 2 else 0):
            start = task.image + plane * size * itemsize
            copy_bytes(task.spare, start, size * itemsize)
            old, new = pointer(dtype, task.spare), pointer(dtype, start)
            for i in range(width + 1, size - width - 1):
                above = old[i - width - 1] + old[i - width] + old[i - width + 1]
                below = old[i + width - 1] + old[i + width] + old[i + width + 1]
                level, around = np.float32(old[i]), np.float32(total(above + below + old[i - 1] + old[i + 1]))
                smooth = (around + (FOUR + ONE) * level) * thirteenth
                new[i] = _kept(level + ((np.floor(smooth + HALF) if is_bytes else smooth) - level) * share, white)
            for i in range(width, size, width):
                new[i - 1], new[i] = old[i - 1], old[i]
        return 0

    return body


@plain
def _mirrored(place: int, size: int) -> int:
    while size > 1 and not 0 <= place < size:
        place = -place if place < 0 else 2 * (size - 1) - place
    return place if size > 1 else 0


@plain
def _smooth(dtype: Any, address: int, end: int, block: int, apart: int, radius: int, sigma: float, table: int) -> None:
    """Replace each number with the Gaussian mean of itself and the next `2 * radius`, which are `apart` bytes apart."""
    weights, total = pointer(np.int32, table), 0.0
    for tap in range(-radius, radius + 1):
        total += math.exp(-0.5 * (tap / sigma) * (tap / sigma))
    for tap in range(-radius, radius + 1):
        weights[tap + radius] = math.exp(-0.5 * (tap / sigma) * (tap / sigma)) / total * (1 << WEIGHT_BITS) + 0.5
    while radius and address < end:
        sums = empty_sum(dtype)
        for tap in range(2 * radius + 1):
            sums = add_weighted(sums, address + tap * apart, weights[tap])
        store_sum(address, sums)
        address += block


@task_kernel
def blur(dtype: type) -> TaskKernel:
    """Copy each plane with mirrored margins, smooth the copy in place down and across, and copy it back."""
    itemsize = np.dtype(dtype).itemsize
    block, reach = WIDE_LANES * itemsize, 4 if dtype == np.uint8 else 6  # sigmas; what lies further is lost in rounding

    def body(address: int) -> int:
        task = record_at(address, TASK)
        height, width, sigma, spare, most = task.height, task.width, task.amount, task.spare, int(reach * task.amount)
        across, down = task.across if task.across < most else most, task.down if task.down < most else most
        line, wide = width * itemsize, (width + 2 * across) * itemsize
        table = spare + (height + 2 * down) * wide + 2 * block
        for plane in range(task.channels if across or down else 0):
            start = task.image + plane * height * line
            for y in range(height + 2 * down):
                read, write = start + _mirrored(y - down, height) * line, spare + y * wide + across * itemsize
                copy_bytes(write, read, line)
                old, new = pointer(dtype, read), pointer(dtype, write)
                for x in range(1, across + 1):
                    inward = _mirrored(x, width)
                    new[-x], new[width - 1 + x] = old[inward], old[width - 1 - inward]
            for apart, radius in (wide, down), (itemsize, across):
                _smooth(dtype, spare, spare + height * wide, block, apart, radius, sigma, table)
            for y in range(height):
                copy_bytes(start + y * line, spare + y * wide, line)
        return 0

    return body
