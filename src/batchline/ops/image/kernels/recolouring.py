"""The kernel that makes all changes to one image while that is cached, by calling those in `colours`."""

from collections.abc import Callable
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from batchline.core.jit import Ints, OutBytes, Seeds, array_type, kernel
from batchline.core.vectors import Operand, address_of, call, machine_code, prefetch, record_at
from batchline.ops.image.changes import AMOUNT, CONTRAST, HUE, KIND, NOTHING, RADIUS_ACROSS, RADIUS_DOWN, TASK, Changes
from batchline.ops.image.kernels import Doubles2D, typed_kernel, uniform, unit
from batchline.ops.image.kernels.simd import copy_bytes, pointer

Factors = Annotated[NDArray[np.float32], array_type(np.float32, 2)]
InChanges = Annotated[Changes, array_type(np.float64, 3)]
OutChanges = Annotated[Changes, array_type(np.float64, 3, writable=True)]

RUN_BYTES = 64  # of each channel, that are taken from RGB pixels at a time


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


def _between_layouts(bits: int) -> tuple[Callable[..., int], Callable[..., int]]:
    lanes = 8 * RUN_BYTES // bits

    def split(pixels: Operand, planes: Operand, apart: Operand) -> None:
        mixed = pixels.load(bits, 3 * lanes)
        for channel in range(3):
            (planes + apart * channel).store(mixed.picked(range(channel, 3 * lanes, 3)))

    def join(pixels: Operand, planes: Operand, apart: Operand) -> None:
        red, green, blue = ((planes + apart * channel).load(bits, lanes) for channel in range(3))
        first, second = red.picked(range(2 * lanes), green), blue.picked(range(2 * lanes), blue)
        pixels.store(first.picked((channel * lanes + lane for lane in range(lanes) for channel in range(3)), second))

    return machine_code(split), machine_code(join)


(_split_bytes, _join_bytes), (_split_floats, _join_floats) = _between_layouts(8), _between_layouts(32)


@typed_kernel
def recolour(dtype: type) -> Callable[..., None]:
    """The kernel that writes each source image to `out`, where it may lie already, with its changes made.

    `kernels` has the address of the kernel for each kind of change, or 0, and last that which measures the gray.
    Interleaved channels are first taken apart, unless the kinds are all such that `flat_kinds` has their bit.
    `scaling` is empty, or for bytes has each channel's offset and scale, and `out` then gets planes of float32.
    """
    is_bytes, itemsize = dtype == np.uint8, np.dtype(dtype).itemsize
    lanes, task_bytes = RUN_BYTES // itemsize, TASK.itemsize

    def body(
        sources: Ints,
        out: int,
        height: int,
        width: int,
        channels: int,
        flat_kinds: int,
        changes: InChanges,
        kernels: Ints,
        scaling: Factors,
        memory: OutBytes,
    ) -> None:
        size, address = height * width, address_of(memory)
        apart, planes = size * itemsize, (address + task_bytes + RUN_BYTES) & -RUN_BYTES
        task, in_runs = record_at(address, TASK), size // lanes * lanes if channels == 3 else 0
        task.height, task.width, task.channels = height, width, channels
        task.spare = (planes + channels * apart + RUN_BYTES) & -RUN_BYTES
        for i in range(len(changes)):
            source, target, needs_planes = sources[i], out + i * channels * apart, flat_kinds == 0
            for turn in range(changes.shape[1]):
                needs_planes |= not flat_kinds >> int(changes[i, turn, KIND]) & 1
            task.image = planes if needs_planes or len(scaling) else target
            if needs_planes:
                for at in range(0, in_runs * itemsize, RUN_BYTES):
                    for line in range(0 if len(scaling) else 3):  # so that reading and writing wait for memory at once
                        prefetch(target + 3 * at + line * RUN_BYTES)
                    if is_bytes:
                        _split_bytes(source + 3 * at, planes + at, apart)
                    else:
                        _split_floats(source + 3 * at, planes + at, apart)
                for channel in range(channels):
                    for at in range(in_runs, size):
                        pointer(dtype, planes)[channel * size + at] = pointer(dtype, source)[at * channels + channel]
            elif source != task.image:
                copy_bytes(task.image, source, channels * apart)
            for turn in range(changes.shape[1]):
                task.kind, task.amount, task.gray = changes[i, turn, KIND], changes[i, turn, AMOUNT], 0
                task.across, task.down = changes[i, turn, RADIUS_ACROSS], changes[i, turn, RADIUS_DOWN]
                if task.kind == CONTRAST:
                    call(kernels[-1], address)
                if kernels[task.kind]:
                    call(kernels[task.kind], address)
            if is_bytes and len(scaling):
                for channel in range(channels):
                    levels = pointer(dtype, planes + channel * size)
                    floats = pointer(np.float32, out + 4 * (i * channels + channel) * size)
                    offset, scale = scaling[0, channel], scaling[1, channel]
                    for at in range(size):
                        floats[at] = (np.float32(levels[at]) - offset) * scale
            elif needs_planes:
                for at in range(0, in_runs * itemsize, RUN_BYTES):
                    if is_bytes:
                        _join_bytes(target + 3 * at, planes + at, apart)
                    else:
                        _join_floats(target + 3 * at, planes + at, apart)
                for channel in range(channels):
                    for at in range(in_runs, size):
                        pointer(dtype, target)[at * channels + channel] = pointer(dtype, planes)[channel * size + at]

    return body
