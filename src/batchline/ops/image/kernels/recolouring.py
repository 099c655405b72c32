"""The kernel of the colour ops, by torchvision's formulas. It makes all changes to one image while that is cached.

Its loops are built for one type and one `step`, the numbers from a pixel to the next, so that they vectorise.
"""

import functools
import math
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np

from batchline.core.jit import OutBytes, Seeds, array_type, helper, kernel
from batchline.ops.image.changes import (
    AMOUNT,
    AUTOCONTRAST,
    BLUR,
    CONTRAST,
    EQUALIZE,
    HUE,
    INVERT,
    KIND,
    LUMA,
    NOTHING,
    POSTERIZE,
    RADIUS_ACROSS,
    RADIUS_DOWN,
    SATURATION,
    SHARPNESS,
    SOLARIZE,
    SOLARIZE_ADD,
    Changes,
)
from batchline.ops.image.kernels import Doubles2D, HelperDecorator, typed_kernel, uniform, unit
from batchline.ops.image.kernels.memory import LOOKUP_LANES, copy_bytes, look_up, pointer
from batchline.ops.image.kernels.simd import WEIGHT_BITS, WIDE_LANES, add_weighted, address_of, empty_sum, store_sum

InChanges = Annotated[Changes, array_type(np.float64, 3)]
OutChanges = Annotated[Changes, array_type(np.float64, 3, writable=True)]

ZERO, HALF, ONE, TWO, FOUR, SIX = (np.float32(number) for number in (0, 0.5, 1, 2, 4, 6))
WHITE_BYTE = np.float32(255)
TO_BYTE = np.float32(255.999)  # how torchvision turns floats into bytes
HUE_ROUNDING = np.float32(255.999 / 255)
TALLIES = 4  # histograms that take turns, so that equal neighbours do not wait for one counter

plain: HelperDecorator = helper(_nrt=False, fastmath=False)
in_any_order: HelperDecorator = helper(_nrt=False, fastmath={"reassoc"})  # lets a sum vectorise


@kernel(nogil=False)
def draw_jitter(changes: OutChanges, seeds: Seeds, bounds: Doubles2D) -> None:
    """Draw the amounts of ColorJitter's four changes, and their order by a Fisher-Yates shuffle."""
    for i in range(len(changes)):
        for turn in range(4):
            other = int(unit(seeds[i], 4 + turn) * (turn + 1))
            is_idle = bounds[turn, 0] == bounds[turn, 1] == (0 if turn + 1 == HUE else 1)
            changes[i, turn, KIND], changes[i, turn, AMOUNT] = changes[i, other, KIND], changes[i, other, AMOUNT]
            changes[i, other, KIND] = NOTHING if is_idle else turn + 1
            changes[i, other, AMOUNT] = uniform(seeds[i], turn, bounds, turn)


@plain
def _kept(value: Any, white: Any) -> Any:
    """What the image's type keeps of a value."""
    value = ZERO if value < ZERO else white if value > white else value
    return np.floor(value) if white == WHITE_BYTE else value


@plain
def _gray(red: Any, green: Any, blue: Any, white: Any) -> Any:
    luma = red * LUMA[0] + green * LUMA[1] + blue * LUMA[2]
    return np.floor(luma) if white == WHITE_BYTE else luma


@plain
def _saturated(red: Any, green: Any, blue: Any, amount: Any, white: Any) -> tuple[Any, Any, Any]:
    gray = _gray(red, green, blue, white) * (ONE - amount)
    return _kept(red * amount + gray, white), _kept(green * amount + gray, white), _kept(blue * amount + gray, white)


@plain
def _hue_channel(sector: Any, brightest: Any, spread: Any, white: Any) -> Any:
    sector -= SIX * np.floor(sector * (ONE / SIX))
    value = brightest - spread * _kept(sector if sector < TWO else FOUR - sector, ONE)
    return _kept(value * HUE_ROUNDING if white == WHITE_BYTE else value, white)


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
        level = level * amount + base * (ONE - amount)
    return _kept(level, white)


def _white(dtype: type) -> Any:
    return WHITE_BYTE if dtype == np.uint8 else ONE


@functools.cache
def _each_pixel(dtype: type, step: int, change: Callable[..., Any]) -> Any:
    white = _white(dtype)

    @plain
    def each_pixel(address: int, size: int, amount: Any) -> None:
        image, apart = pointer(dtype, address), size if step == 1 else 1
        for i in range(size):
            r, g, b = i * step, i * step + apart, i * step + 2 * apart
            red, green, blue = np.float32(image[r]), np.float32(image[g]), np.float32(image[b])
            image[r], image[g], image[b] = change(red, green, blue, amount, white)

    return each_pixel


@functools.cache
def _mean_gray(dtype: type, step: int, is_rgb: bool) -> Any:
    white = _white(dtype)
    item, nothing = (np.int32, 0) if dtype == np.uint8 else (np.float64, 0.0)

    @in_any_order
    def mean_gray(address: int, size: int) -> Any:
        image, apart, total = pointer(dtype, address), size if step == 1 else 1, nothing
        for i in range(size):
            gray = np.float32(image[i * step])
            if is_rgb:
                gray = _gray(gray, np.float32(image[i * step + apart]), np.float32(image[i * step + 2 * apart]), white)
            total += item(gray)
        return np.float32(total / size)

    return mean_gray


@functools.cache
def _channel_table(dtype: type, step: int) -> Any:
    white, is_bytes = _white(dtype), dtype == np.uint8

    @plain
    def channel_table(address: int, size: int, kind: int, table: int) -> None:
        """Fill the table that equalises a channel. For autocontrast, leave its lowest and highest level there."""
        channel = pointer(dtype, address)
        if kind == AUTOCONTRAST:
            low = high = channel[0]
            for i in range(size):
                level = channel[i * step]
                low, high = level if level < low else low, level if level > high else high
            ends = pointer(np.float32, table)
            ends[0], ends[1] = (low, high) if low < high else (dtype(0), dtype(white))
            return
        levels, counts = pointer(np.uint8, table), pointer(np.int32, table + 256)
        for i in range(256 * TALLIES):
            counts[i] = 0
        for i in range(size):
            level = channel[i * step] if is_bytes else channel[i * step] * TO_BYTE
            counts[(np.int64(level) & 255) * TALLIES + (i & TALLIES - 1)] += 1
        brightest = 0
        for i in range(256):
            counts[i] = counts[4 * i] + counts[4 * i + 1] + counts[4 * i + 2] + counts[4 * i + 3]
            brightest = counts[i] or brightest
        share = (size - brightest) // 255
        below = share // 2
        for i in range(256):
            levels[i] = i if share == 0 else 255 if below >= 255 * share else int(below / share)
            below += counts[i]

    return channel_table


@functools.cache
def _map_levels(dtype: type, step: int, is_rgb: bool, has_tables: bool) -> Any:
    white, is_bytes, itemsize = _white(dtype), dtype == np.uint8, np.dtype(dtype).itemsize
    span, every_lane = np.float32(256 if is_bytes else 1), np.uint64(2**LOOKUP_LANES - 1)
    channel_lanes = np.uint64(sum(1 << lane for lane in range(0, LOOKUP_LANES, step)))
    mean_gray, channel_table = _mean_gray(dtype, step, is_rgb), _channel_table(dtype, step)

    @plain
    def map_levels(address: int, size: int, channels: int, kind: int, amount: Any, table: int) -> None:
        """Make a change that takes each level to another. Bytes go through a table."""
        levels, base = pointer(np.uint8, table), mean_gray(address, size) if kind == CONTRAST else ZERO
        if kind == POSTERIZE:
            base = span / np.float32(1 << int(amount))
            amount = ONE / base
        is_by_channel = has_tables and kind >= AUTOCONTRAST
        for channel in range(channels if is_by_channel else 1):
            start, first = (address + channel * size * itemsize, 0) if step == 1 else (address, channel)
            count, stride = (size * step, step) if is_by_channel else (size * channels, 1)
            image = pointer(dtype, start)
            if has_tables and is_by_channel:
                channel_table(start + first * itemsize, size, kind, table)
                ends = pointer(np.float32, table)
                base, amount = ends[0], (ends[1] - ends[0]) * (ONE / white)
            if is_bytes:
                for level in range(0 if kind == EQUALIZE else 256):
                    levels[level] = _new_level(kind, np.float32(level), amount, base, white)
                done = 0
                while done + LOOKUP_LANES <= count:
                    lanes = channel_lanes << np.uint64(first) if is_by_channel else every_lane
                    if not look_up(start + done, table, lanes):
                        break
                    done, first = done + LOOKUP_LANES, (first - LOOKUP_LANES) % step
                for i in range(done + (first if is_by_channel else 0), count, stride):
                    image[i] = levels[image[i]]
            elif kind == EQUALIZE:
                for i in range(first, count, stride):
                    image[i] = levels[np.int64(image[i] * TO_BYTE) & 255] * (ONE / WHITE_BYTE)
            elif is_by_channel:
                for i in range(first, count, stride):
                    image[i] = _new_level(AUTOCONTRAST, image[i], amount, base, white)
            else:
                for i in range(count):
                    image[i] = _new_level(kind, image[i], amount, base, white)

    return map_levels


@functools.cache
def _sharpen(dtype: type, step: int) -> Any:
    white, is_bytes, itemsize = _white(dtype), dtype == np.uint8, np.dtype(dtype).itemsize
    thirteenth = np.float32(1 / 13)
    total = np.int16 if is_bytes else np.float32

    @plain
    def sharpen(address: int, height: int, width: int, amount: Any, spare: int) -> None:
        """Blend a plane with its smoothed self. The rows run on as one, and the edges are put back afterwards."""
        line = width * step
        copy_bytes(spare, address, height * line * itemsize)
        old, new = pointer(dtype, spare), pointer(dtype, address)
        for i in range(line + step, (height - 1) * line - step):
            above = old[i - line - step] + old[i - line] + old[i - line + step]
            below = old[i + line - step] + old[i + line] + old[i + line + step]
            level = np.float32(old[i])
            smooth = (
                np.float32(total(above + below + old[i - step] + old[i + step])) + (FOUR + ONE) * level
            ) * thirteenth
            new[i] = _kept(level + ((np.floor(smooth + HALF) if is_bytes else smooth) - level) * (ONE - amount), white)
        for y in range(1, height):
            copy_bytes(
                address + (y * line - step) * itemsize, spare + (y * line - step) * itemsize, 2 * step * itemsize
            )

    return sharpen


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


@functools.cache
def _blur(dtype: type, step: int) -> Any:
    itemsize = np.dtype(dtype).itemsize
    pixel, block = step * itemsize, WIDE_LANES * itemsize
    reach = 4 if dtype == np.uint8 else 6  # in sigmas; what lies further off is lost in rounding

    @plain
    def blur(address: int, height: int, width: int, sigma: float, across: int, down: int, spare: int) -> None:
        """Copy a plane with mirrored margins, smooth the copy in place down and across, and copy it back."""
        most = int(reach * sigma)
        across, down = across if across < most else most, down if down < most else most
        if not (across or down):
            return
        line, wide = width * pixel, (width + 2 * across) * pixel
        for y in range(height + 2 * down):
            read, write = address + _mirrored(y - down, height) * line, spare + y * wide + across * pixel
            copy_bytes(write, read, line)
            for x in range(1, across + 1):
                copy_bytes(write - x * pixel, read + _mirrored(x, width) * pixel, pixel)
                copy_bytes(write + line + (x - 1) * pixel, read + _mirrored(width - 1 - x, width) * pixel, pixel)
        table = spare + (height + 2 * down) * wide + 2 * block
        _smooth(dtype, spare, spare + height * wide, block, wide, down, sigma, table)
        _smooth(dtype, spare, spare + height * wide - 2 * across * pixel, block, pixel, across, sigma, table)
        for y in range(height):
            copy_bytes(address + y * line, spare + y * wide, line)

    return blur


@typed_kernel
def recolour(
    dtype: type,
    step: int,
    is_rgb: bool,
    maps: bool,
    tables: bool,
    saturates: bool,
    turns: bool,
    sharpens: bool,
    blurs: bool,
) -> Callable[..., None]:
    """The kernel that changes images in place. Only the kinds of change that it is asked for are compiled."""
    itemsize = np.dtype(dtype).itemsize
    map_levels, sharpen, blur = _map_levels(dtype, step, is_rgb, tables), _sharpen(dtype, step), _blur(dtype, step)
    saturate, turn_hue = _each_pixel(dtype, step, _saturated), _each_pixel(dtype, step, _turned)

    def body(images: OutBytes, height: int, width: int, channels: int, changes: InChanges, memory: OutBytes) -> None:
        size, spare = height * width, address_of(memory)
        for i in range(len(changes)):
            address = address_of(images) + i * size * channels * itemsize
            for turn in range(changes.shape[1]):
                kind, amount = int(changes[i, turn, KIND]), np.float32(changes[i, turn, AMOUNT])
                if kind == SATURATION:
                    if saturates:
                        saturate(address, size, amount)
                elif kind == HUE:
                    if turns:
                        turn_hue(address, size, amount)
                elif NOTHING < kind <= EQUALIZE:
                    if maps:
                        map_levels(address, size, channels, kind, amount, spare)
                else:
                    for number in range(channels // step):
                        plane = address + number * size * itemsize
                        if sharpens and kind == SHARPNESS and width > 2:
                            sharpen(plane, height, width, amount, spare)
                        if blurs and kind == BLUR:
                            across, down = int(changes[i, turn, RADIUS_ACROSS]), int(changes[i, turn, RADIUS_DOWN])
                            blur(plane, height, width, changes[i, turn, AMOUNT], across, down, spare)

    return body
