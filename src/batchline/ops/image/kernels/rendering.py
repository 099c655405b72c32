"""Rendering plans: gather, resize, crop, pad, flip, normalise and lay out, straight into the batch."""

from collections.abc import Callable
from typing import Any

import numpy as np

from batchline.core.jit import Bytes, Floats, Ints, helper
from batchline.core.vectors import address_of, call, prefetch
from batchline.ops.image.kernels import HelperDecorator, ImageView, InPlans, Ints2D, typed_kernel
from batchline.ops.image.kernels.resampling import is_padded, picked, resized
from batchline.ops.image.kernels.simd import (
    LANES,
    gather,
    interleave,
    keep_alive,
    normalize,
    peek,
    size_of,
    store,
)
from batchline.ops.image.plan import CONSTANT, EDGE, SYMMETRIC

PREFETCH_IMAGES = 4

# These allocate nothing, so they can do without Numba's reference counts, which are atomic and slow.
uncounted: HelperDecorator = helper(_nrt=False)
inlined: HelperDecorator = helper(_nrt=False, forceinline=True)
pasted: HelperDecorator = helper(inline="always")  # as a function of its own, all that it calls would be compiled again


@helper
def _run(axis: Any, index: int, mode: int) -> tuple[int, int, int]:
    """The output pixels from `index` on that show evenly spaced positions: their count, first position and step."""
    position, step, size = axis.first + axis.step * index - axis.low, axis.step, axis.high - axis.low
    count = axis.length - index
    if not 0 <= position < size:
        if mode <= EDGE or size == 1:
            edge = 0 if position < 0 else size - 1
            approach = (edge - position) * step
            return (approach if 0 < approach < count else count), axis.low + edge, 0
        repeated = int(mode == SYMMETRIC)
        period = 2 * (size - 1 + repeated)
        position %= period
        if position >= size:
            position, step = period - position - repeated, -step
    ahead = size - position if step > 0 else position + 1
    return (ahead if ahead < count else count), axis.low + position, step


@inlined
def _copy_vectors(
    step: int,
    old: Any,
    new: Any,
    source: ImageView,
    target: ImageView,
    height: int,
    width: int,
    offsets: Floats,
    scales: Floats,
) -> None:
    """Copy to planes or to RGB pixels, from pixels `step` bytes apart. A row's last vector overlaps the one before."""
    last, size = width - LANES, size_of(new)
    if target.across == size:
        for channel in range(len(offsets)):
            offset, scale = offsets[channel], scales[channel]
            read, write = source.address + channel * source.channel, target.address + channel * target.channel
            for _ in range(height):
                x = 0
                while x < last:
                    store(write + x * size, normalize(new, gather(old, read + x * step, step), offset, scale))
                    prefetch(read + x * step + source.upcoming)
                    x += LANES
                store(write + last * size, normalize(new, gather(old, read + last * step, step), offset, scale))
                read, write = read + source.down, write + target.down
    else:
        for y in range(height):
            for start in range(0, width, LANES):
                x = start if start < last else last
                read = source.address + y * source.down + x * step
                for channel in range(3):
                    prefetch(read + channel * source.channel + source.upcoming)
                red = normalize(new, gather(old, read, step), offsets[0], scales[0])
                green = normalize(new, gather(old, read + source.channel, step), offsets[1], scales[1])
                blue = normalize(new, gather(old, read + 2 * source.channel, step), offsets[2], scales[2])
                store(target.address + y * target.down + x * 3 * size, interleave(red, green, blue))


@uncounted
def _copy_numbers(
    old: Any, new: Any, source: ImageView, target: ImageView, height: int, width: int, offsets: Floats, scales: Floats
) -> None:
    for y in range(height):
        for channel in range(len(offsets)):
            offset, scale = offsets[channel], scales[channel]
            read = source.address + channel * source.channel + y * source.down
            write = target.address + channel * target.channel + y * target.down
            for x in range(width):
                store(write + x * target.across, normalize(new, peek(old, read + x * source.across), offset, scale))


@uncounted
def _copy(
    old: Any, new: Any, source: ImageView, target: ImageView, height: int, width: int, offsets: Floats, scales: Floats
) -> None:
    """Copy a rectangle, converting its numbers from the type `old` to `new`."""
    if source.down == width * source.across and target.down == width * target.across:
        height, width = 1, height * width
    job, size = (old, new, source, target, height, width, offsets, scales), size_of(old)
    if width < LANES:  # a narrow strip goes faster by columns
        source = ImageView(source.address, source.across, source.down, source.channel, 0)
        target = ImageView(target.address, target.across, target.down, target.channel, 0)
        _copy_numbers(old, new, source, target, width, height, offsets, scales)
    elif target.across != size_of(new) and len(offsets) != 3:
        _copy_numbers(*job)
    # Each usual step is spelled out, so that the compiler makes a loop for it alone.
    elif source.across == size:
        _copy_vectors(size, *job)
    elif source.across == -size:
        _copy_vectors(-size, *job)
    elif source.across == 3 * size:
        _copy_vectors(3 * size, *job)
    elif source.across == -3 * size:
        _copy_vectors(-3 * size, *job)
    elif source.across == 0:
        _copy_vectors(0 * size, *job)
    else:
        _copy_vectors(source.across, *job)


@pasted
def _draw(
    old: Any,
    new: Any,
    source: ImageView,
    vertical: Any,
    horizontal: Any,
    address: int,
    channels_first: bool,
    mode: int,
    fill: Bytes,
    offsets: Floats,
    scales: Floats,
) -> None:
    """Copy a plan's window to `address`. Repeated or mirrored padding is only more rectangles, with other strides."""
    height, width, size = vertical.length, horizontal.length, size_of(new)
    across, channel = (size, height * width * size) if channels_first else (len(offsets) * size, size)
    down = width * across
    if mode == CONSTANT and (is_padded(vertical) or is_padded(horizontal)):  # one long run beats several short ones
        everywhere = ImageView(address_of(fill), 0, 0, size_of(old), 0)
        _copy(old, new, everywhere, ImageView(address, down, across, channel, 0), height, width, offsets, scales)
    y = 0
    while y < height:
        rows, top, step_down = _run(vertical, y, mode)
        x = 0
        while x < width:
            columns, left, step_across = _run(horizontal, x, mode)
            if mode != CONSTANT or (step_down and step_across):
                corner = source.address + top * source.down + left * source.across
                part = ImageView(
                    corner, step_down * source.down, step_across * source.across, source.channel, source.upcoming
                )
                target = ImageView(address + y * down + x * across, down, across, channel, 0)
                _copy(old, new, part, target, rows, columns, offsets, scales)
            x += columns
        y += rows


@typed_kernel
def render(old: type, new: type, resizes: bool) -> Callable[..., None]:
    """The kernel that renders plans from pixels of the type `old` into pixels of the type `new`."""
    filters = resizes and old in (np.uint8, np.float32)
    picks = resizes and not filters

    def body(
        addresses: Ints,
        strides: Ints2D,
        plans: InPlans,
        targets: Ints,
        channels_first: bool,
        method: int,
        mode: int,
        fill: Bytes,
        offsets: Floats,
        scales: Floats,
        decoder: int,
        job: int,
    ) -> None:
        """Render each source to its target. A lone row of `strides` or `plans` serves every image.

        With a `decoder`, the sources are not there yet. That kernel is called with `job` until it returns -1, and each
        time brings one into memory, and returns its number.
        """
        i = -1
        while 0 <= (i := call(decoder, job) if decoder else i + 1) < len(addresses):
            is_ahead = i + PREFETCH_IMAGES < len(addresses) and not decoder
            upcoming = addresses[i + PREFETCH_IMAGES] - addresses[i] if is_ahead else 0
            own, plan = (i if len(strides) > 1 else 0), (i if len(plans) > 1 else 0)
            source = ImageView(addresses[i], strides[own, 0], strides[own, 1], strides[own, 2], upcoming)
            vertical, horizontal = plans[plan, 0], plans[plan, 1]
            if filters:
                source, memory = resized(old, source, len(offsets), vertical, horizontal, method)
            if picks:
                source, memory = picked(old, source, len(offsets), vertical, horizontal, method)
            _draw(old, new, source, vertical, horizontal, targets[i], channels_first, mode, fill, offsets, scales)
            if resizes:
                keep_alive(memory)

    return body
