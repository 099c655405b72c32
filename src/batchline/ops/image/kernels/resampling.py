"""Resizing, with Pillow's weights and rounding: across first, then down.

Both directions are the same weighted sum of lines. To resize across, a strip of rows is transposed,
so that each of its columns becomes a line, and transposed back afterwards.
"""

import math
from typing import Any

import numpy as np

from batchline.core.jit import OutInts2D, helper, kernel
from batchline.core.vectors import address_of, prefetch
from batchline.ops.image.kernels import ImageView, InPlans
from batchline.ops.image.kernels.simd import (
    LANES,
    WEIGHT_BITS,
    WIDE_LANES,
    add_weighted,
    empty_sum,
    peek,
    size_of,
    store,
    store_sum,
    transpose_bytes,
)
from batchline.ops.image.plan import ALIASED_BICUBIC, ALIASED_BILINEAR, BICUBIC, NEAREST, NEAREST_EXACT, NO_FILTER

FAR_COLUMNS = 3000  # with more, a picture is too large for the processor's nearer caches
FIRST, COUNT, WEIGHTS = range(3)  # the columns of a table of taps


@helper
def is_padded(axis: Any) -> Any:
    """Whether the window reaches beyond the image."""
    last = axis.first + axis.step * (axis.length - 1)
    return not (axis.low <= axis.first < axis.high and axis.low <= last < axis.high)


@helper
def _shown(axis: Any) -> tuple[int, int]:
    """The range of positions that the window shows. Padding may mirror any of them."""
    start = axis.first if axis.step > 0 else axis.first - axis.length + 1
    return (axis.low, axis.high) if is_padded(axis) else (start, start + axis.length)


@helper
def _reach(axis: Any, position: int, method: int) -> tuple[int, int, float, float]:
    """The range of source pixels under a resized one, not yet cut to the image; its centre; the filter's stretch."""
    scale = axis.source_length / axis.resized
    centre = (position + 0.5) * scale
    if method <= NEAREST_EXACT:
        place = np.float32(position + (0.0 if method == NEAREST else 0.5)) * np.float32(scale)  # rounds as torch does
        return int(place), int(place) + 1, centre, 1.0
    stretch = scale if scale > 1 and method < ALIASED_BILINEAR else 1.0
    radius = 2 * stretch if method == BICUBIC or method == ALIASED_BICUBIC else stretch  # noqa: SIM109 - compiles faster
    return math.floor(centre - radius + 0.5), math.floor(centre + radius + 0.5), centre, stretch


@helper
def _inside(axis: Any, index: int) -> Any:
    return 0 if index < 0 else index if index < axis.source_length else axis.source_length - 1


@helper
def _needed(axis: Any, method: int) -> tuple[int, int]:
    """The range of source pixels that the window depends on."""
    start, stop = _shown(axis)
    if method == NO_FILTER:
        return start, stop
    first = axis.source_first + axis.source_step * _inside(axis, _reach(axis, start, method)[0])
    last = axis.source_first + axis.source_step * _inside(axis, _reach(axis, stop - 1, method)[1] - 1)
    return (first, last + 1) if first < last else (last, first + 1)


@kernel(nogil=False)
def source_boxes(plans: InPlans, method: int, boxes: OutInts2D) -> None:
    """Find the top, left, bottom and right of the source pixels that each plan reads."""
    for i in range(len(plans)):
        for side in range(2):
            boxes[i, side], boxes[i, side + 2] = _needed(plans[i, side], method)


@helper
def _weight(distance: float, method: int) -> float:
    if method <= NEAREST_EXACT:
        return 1.0
    if method != BICUBIC and method != ALIASED_BICUBIC:
        return 1 - distance if distance < 1 else 0.0
    a = -0.5 if method == BICUBIC else -0.75
    if distance < 1:
        return ((a + 2) * distance - (a + 3)) * distance * distance + 1
    return (((distance - 5) * distance + 8) * distance - 4) * a if distance < 2 else 0.0


@helper
def _taps(axis: Any, method: int) -> Any:
    """For each position shown: its first source pixel, how many it has, and their weights in fixed point."""
    start, stop = _shown(axis)
    low, high, _, _ = _reach(axis, start, method)
    taps = np.empty((stop - start, WEIGHTS + high - low + 2), np.int32)
    weights = np.empty((1, high - low + 2), np.float64)
    for i in range(stop - start):
        low, high, centre, stretch = _reach(axis, start + i, method)
        first = _inside(axis, low)
        count = _inside(axis, high - 1) + 1 - first
        if method != ALIASED_BICUBIC:  # that one repeats the edge pixel; the others share out what falls outside
            low, high = first, first + count
        total, previous = 0.0, -1
        for index in range(low, high):
            tap, weight = _inside(axis, index) - first, _weight(abs((index - centre + 0.5) * (1 / stretch)), method)
            weights[0, tap] = weights[0, tap] + weight if tap == previous else weight
            total, previous = total + weight, tap
        taps[i, FIRST], taps[i, COUNT] = axis.source_first + axis.source_step * first, count
        for tap in range(count):
            scaled = weights[0, tap] / total * (1 << WEIGHT_BITS)
            taps[i, WEIGHTS + tap] = int(scaled + math.copysign(0.5, scaled))
    return taps


@helper
def _mix(dtype: Any, taps: Any, direction: int, source: ImageView, target: ImageView, blocks: int) -> None:
    """Make each target line from the source lines that its taps name. A line is `blocks` runs of WIDE_LANES numbers."""
    for line in range(len(taps)):
        first = source.address + taps[line, FIRST] * source.down
        for block in range(blocks):
            total, address = empty_sum(dtype), first + block * source.across
            for tap in range(taps[line, COUNT]):
                total = add_weighted(total, address, taps[line, np.uint64(WEIGHTS + tap)])
                address += direction * source.down
            store_sum(target.address + line * target.down + block * target.across, total)


@helper
def _transpose(dtype: Any, source: ImageView, rows: int, columns: int, target: int, line: int) -> None:
    """Turn each column of up to WIDE_LANES rows into a line. Lines are `line` bytes apart."""
    size = size_of(dtype)
    if size == 1 and source.across == 1 and columns >= LANES:
        for start in range(0, columns, LANES):
            column = start if start + LANES < columns else columns - LANES
            if start % 64 == 0 and columns > FAR_COLUMNS:  # the processor does not foresee so many rows at once
                for row in range(rows):
                    prefetch(source.address + row * source.down + start + 128)
            transpose_bytes(source.address + column, source.down, rows, target + column * line, line)
    else:
        for column in range(columns):
            for row in range(rows):
                value = peek(dtype, source.address + row * source.down + column * source.across)
                store(target + column * line + row * size, value)


@helper
def picked(
    dtype: Any, source: ImageView, channels: int, vertical: Any, horizontal: Any, method: int
) -> tuple[ImageView, Any]:
    """As `resized` for the nearest methods. It does no arithmetic, so that numbers of any size stay exact."""
    size = size_of(dtype)
    taps_down, taps_across = _taps(vertical, method), _taps(horizontal, method)
    pixel, line = channels * size, len(taps_across) * channels * size
    memory = np.empty((len(taps_down), line), np.uint8)
    result = address_of(memory)
    for y in range(len(taps_down)):
        for channel in range(channels):
            read = source.address + taps_down[y, FIRST] * source.down + channel * source.channel
            write = result + y * line + channel * size
            for x in range(len(taps_across)):
                store(write + x * pixel, peek(dtype, read + taps_across[x, FIRST] * source.across))
    origin = result - _shown(vertical)[0] * line - _shown(horizontal)[0] * pixel
    return ImageView(origin, line, pixel, size, 0), memory


@helper
def resized(
    dtype: Any, source: ImageView, channels: int, vertical: Any, horizontal: Any, method: int
) -> tuple[ImageView, Any]:
    """The part of the resized image that a plan shows, and the array that holds it."""
    size = size_of(dtype)
    (top, bottom), (left, right) = _needed(vertical, method), _needed(horizontal, method)
    taps_down, taps_across = _taps(vertical, method), _taps(horizontal, method)
    width, run = len(taps_across), WIDE_LANES * size
    blocks = -(-width * channels // WIDE_LANES)
    line = blocks * run  # a resized row: its channels one after another

    # One block holds a transposed strip, that strip resized, all rows resized across, and the result.
    strip_bytes, mixed_bytes = (right - left) * channels * run, WIDE_LANES * line
    narrow_bytes = (bottom - top + LANES) * line
    memory = np.empty((1, strip_bytes + mixed_bytes + narrow_bytes + len(taps_down) * line + run), np.uint8)
    strip = (address_of(memory) + WIDE_LANES - 1) & -WIDE_LANES
    mixed = strip + strip_bytes
    narrow = mixed + mixed_bytes
    result = narrow + narrow_bytes

    # Interleaved pixels are transposed as one plane of values, others a channel at a time.
    if source.channel == size and source.across == channels * size:
        planes, values, step = 1, (right - left) * channels, size
        columns = ImageView(strip - left * channels * run, channels * run, run, 0, 0)
    else:
        planes, values, step = channels, right - left, source.across
        columns = ImageView(strip - left * run, run, values * run, 0, 0)
    for y in range(top, bottom, WIDE_LANES):
        rows = bottom - y if bottom - y < WIDE_LANES else WIDE_LANES
        for channel in range(planes):
            corner = source.address + y * source.down + left * source.across + channel * source.channel
            _transpose(
                dtype, ImageView(corner, source.down, step, 0, 0), rows, values, strip + channel * values * run, run
            )
        _mix(dtype, taps_across, horizontal.source_step, columns, ImageView(mixed, run, width * run, 0, 0), channels)
        for block in range(blocks):
            tile = ImageView(mixed + block * WIDE_LANES * run, run, size, 0, 0)
            target = narrow + (y - top) * line + block * run
            _transpose(dtype, tile, np.int64(WIDE_LANES), (rows + LANES - 1) & -LANES, target, line)
    lines = ImageView(narrow - top * line, line, run, 0, 0)
    _mix(dtype, taps_down, vertical.source_step, lines, ImageView(result, line, run, 0, 0), blocks)
    origin = result - _shown(vertical)[0] * line - _shown(horizontal)[0] * size
    return ImageView(origin, line, size, width * size, 0), memory
