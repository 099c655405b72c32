"""Rendering plans: gather, resize, crop, pad, flip, normalise and lay out, straight into the batch."""

from collections.abc import Callable
from typing import Any

import numpy as np

from batchline.core.jit import Bytes, Floats, Ints, helper
from batchline.ops.image.kernels.common import InPlans, Table, View, typed_kernel
from batchline.ops.image.kernels.resampling import resized
from batchline.ops.image.kernels.simd import (
    LANES,
    gather,
    interleave,
    keep_alive,
    normalize,
    peek,
    prefetch,
    size_of,
    store,
)
from batchline.ops.image.plan import CONSTANT, EDGE, SYMMETRIC

CACHE_LINE = 64
PREFETCH_BYTES = 4096  # of the next image; beyond this the processor's own prefetcher has caught on
FILL = -1


@helper
def _run(axis: Any, index: int, mode: int) -> tuple[int, int, int]:
    """The output pixels from `index` on that show evenly spaced positions: their count, first position and step."""
    position, step, size = axis.first + axis.step * index - axis.low, axis.step, axis.high - axis.low
    count = axis.length - index
    if not 0 <= position < size:
        if mode <= EDGE or size == 1:
            edge = 0 if position < 0 else size - 1
            approach = (edge - position) * step
            return (approach if 0 < approach < count else count), (FILL if mode == CONSTANT else axis.low + edge), 0
        repeated = int(mode == SYMMETRIC)
        period = 2 * (size - 1 + repeated)
        position %= period
        if position >= size:
            position, step = period - position - repeated, -step
    ahead = size - position if step > 0 else position + 1
    return (ahead if ahead < count else count), axis.low + position, step


@helper(_nrt=False)
def _copy(
    old: Any, new: Any, source: View, target: View, height: int, width: int, offsets: Floats, scales: Floats
) -> None:
    """Copy a rectangle, converting its numbers from the type `old` to `new`."""
    channels, size = len(offsets), size_of(new)
    if source.down == width * source.across and target.down == width * target.across:
        height, width = 1, height * width
    # A row's last vector overlaps the one before it.
    last = width - LANES
    if last >= 0 and target.across == size:
        for channel in range(channels):
            offset, scale = offsets[channel], scales[channel]
            for y in range(height):
                read = source.address + channel * source.channel + y * source.down
                write = target.address + channel * target.channel + y * target.down
                for start in range(0, width, LANES):
                    x = start if start < last else last
                    values = gather(old, read + x * source.across, source.across)
                    store(write + x * size, normalize(new, values, offset, scale))
    elif last >= 0 and channels == 3:
        for y in range(height):
            for start in range(0, width, LANES):
                x = start if start < last else last
                read = source.address + y * source.down + x * source.across
                red = normalize(new, gather(old, read, source.across), offsets[0], scales[0])
                green = normalize(new, gather(old, read + source.channel, source.across), offsets[1], scales[1])
                blue = normalize(new, gather(old, read + 2 * source.channel, source.across), offsets[2], scales[2])
                store(target.address + y * target.down + x * 3 * size, interleave(red, green, blue))
    else:
        if last < 0:  # a narrow strip goes faster by columns
            height, width = width, height
            source = View(source.address, source.across, source.down, source.channel)
            target = View(target.address, target.across, target.down, target.channel)
        for y in range(height):
            for channel in range(channels):
                offset, scale = offsets[channel], scales[channel]
                read = source.address + channel * source.channel + y * source.down
                write = target.address + channel * target.channel + y * target.down
                for x in range(width):
                    value = peek(old, read + x * source.across)
                    store(write + x * target.across, normalize(new, value, offset, scale))


@helper(_nrt=False)
def _draw(
    old: Any,
    new: Any,
    source: View,
    vertical: Any,
    horizontal: Any,
    address: int,
    channels_first: bool,
    mode: int,
    fill: Bytes,
    offsets: Floats,
    scales: Floats,
) -> None:
    """Copy a plan's window to `address`. Padding of any mode is only more rectangles, with other strides."""
    height, width, channels, size = vertical.length, horizontal.length, len(offsets), size_of(new)
    across, channel = (size, height * width * size) if channels_first else (channels * size, size)
    y = 0
    while y < height:
        rows, top, step_down = _run(vertical, y, mode)
        x = 0
        while x < width:
            columns, left, step_across = _run(horizontal, x, mode)
            corner = source.address + top * source.down + left * source.across
            part = View(corner, step_down * source.down, step_across * source.across, source.channel)
            if top == FILL or left == FILL:
                part = View(np.int64(fill.ctypes.data), 0, 0, size_of(old))
            target = View(address + (y * width + x) * across, width * across, across, channel)
            _copy(old, new, part, target, rows, columns, offsets, scales)
            x += columns
        y += rows


@typed_kernel
def render(old: type, new: type, resizes: bool) -> Callable[..., None]:
    def body(
        addresses: Ints,
        strides: Table,
        stored_bytes: int,
        plans: InPlans,
        targets: Ints,
        channels_first: bool,
        method: int,
        mode: int,
        fill: Bytes,
        offsets: Floats,
        scales: Floats,
    ) -> None:
        """Render each source to its target. A lone row of `strides` or `plans` serves every image."""
        for i in range(len(addresses)):
            if i + 1 < len(addresses):
                for ahead in range(0, stored_bytes if stored_bytes < PREFETCH_BYTES else PREFETCH_BYTES, CACHE_LINE):
                    prefetch(addresses[i + 1] + ahead)
            own, plan = (i if len(strides) > 1 else 0), (i if len(plans) > 1 else 0)
            source = View(addresses[i], strides[own, 0], strides[own, 1], strides[own, 2])
            vertical, horizontal = plans[plan, 0], plans[plan, 1]
            if resizes:
                source, memory = resized(old, source, len(offsets), vertical, horizontal, method)
            _draw(old, new, source, vertical, horizontal, targets[i], channels_first, mode, fill, offsets, scales)
            if resizes:
                keep_alive(memory)

    return body
