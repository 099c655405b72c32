"""The kernel of all warps: rotation, shear, shift and perspective.

Each image is first copied inside a margin, so that no pixel needs a test for the edge, and so that it can be painted
over. A run of output pixels then takes short loops, most of which the compiler turns into vector code.
"""

from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from batchline.core.jit import array_type, helper
from batchline.core.vectors import address_of
from batchline.ops.image.kernels import HelperDecorator, images_type, typed_kernel
from batchline.ops.image.kernels.simd import keep_alive, peek, store

Inverses = Annotated[NDArray[np.float64], array_type(np.float64, 3)]

MARGIN = 3  # the farthest that a bicubic reaches beyond the edge
RUN = 256  # output pixels at a time
NEAREST_TAPS, BILINEAR_TAPS, BICUBIC_TAPS = 1, 2, 4  # the source pixels along each axis that make one
REAL = np.float32  # what a bicubic computes with

uncounted: HelperDecorator = helper(_nrt=False)
inlined: HelperDecorator = helper(_nrt=False, forceinline=True)


@inlined
def _within(value: Any, low: Any, high: Any) -> Any:
    """`value` clamped. NaN becomes `low`."""
    return (value if value < high else high) if value > low else low


@inlined
def _cubic(a: Any, b: Any, c: Any, d: Any, share: Any) -> Any:
    """Between `b` and `c`, on the curve that Pillow's warps use."""
    rise = a - b
    bend = rise + c - d
    return b + share * (c - a + share * (rise + bend - share * bend))


@inlined
def _weights(position: float, size: float) -> tuple[float, float]:
    """Those of the two pixels around a position. One that is outside weighs nothing."""
    low = np.floor(position)
    share = position - low
    return 1 - share if (low >= 0) & (low < size) else 0.0, share if low + 1 < size else 0.0


@inlined
def _is_identity(matrix: Any) -> bool:
    is_same = True
    for row in range(len(matrix)):
        for column in range(3):
            is_same &= matrix[row, column] == (row == column)
    return is_same


@uncounted
def _locate(matrix: Any, y: int, left: int, count: int, size: Any, taps: int, spots: Any, places: Any) -> None:
    """For a run of pixels: the source's columns and rows in `spots`, and the place of each one's first tap."""
    xx, yx, x0, y0 = matrix[0, 0], matrix[1, 0], matrix[0, 1] * y + matrix[0, 2], matrix[1, 1] * y + matrix[1, 2]
    wx, w0 = (matrix[2, 0], matrix[2, 1] * y + matrix[2, 2]) if len(matrix) == 3 else (0.0, 1.0)
    line = size[1] + 2 * MARGIN
    first = (MARGIN - (taps == BICUBIC_TAPS)) * (line + 1)
    for x in range(count):
        column = np.float64(np.int32(left + x))
        across, down = xx * column + x0, yx * column + y0
        if wx != 0 or w0 != 1:
            nearness = 1 / (wx * column + w0)
            across, down = across * nearness, down * nearness
        spots[x], spots[RUN + x] = across, down = _within(across, -1.0, size[1]), _within(down, -1.0, size[0])
        column, row = (np.rint(across), np.rint(down)) if taps == NEAREST_TAPS else (np.floor(across), np.floor(down))
        places[x] = np.int32(row * line + column + first)


@inlined
def _level(word: Any, lane: int) -> Any:
    return np.int32((np.uint32(word) >> np.uint32(8 * lane)) & np.uint32(255))


@inlined
def _cubic_across(near: Any, at: int, lane: int, is_bytes: bool, share: Any) -> Any:
    a, b, c, d = near[at], near[at + 1], near[at + 2], near[at + 3]
    if is_bytes:
        return _cubic(REAL(_level(a, lane)), REAL(_level(b, lane)), REAL(_level(c, lane)), REAL(_level(d, lane)), share)
    return _cubic(REAL(a), REAL(b), REAL(c), REAL(d), share)


@inlined
def _bicubic(near: Any, spots: Any, run: int, size: Any, fills: Any, lanes: int, is_bytes: bool, results: Any) -> None:
    """As in Pillow, the edge is sharp, and bytes are rounded down."""
    for lane in range(lanes):
        outer = REAL(fills[lane])
        for x in range(run):
            across, down = spots[x], spots[RUN + x]
            right = REAL(across - np.floor(across))
            value = _cubic(
                _cubic_across(near, 4 * x, lane, is_bytes, right),
                _cubic_across(near, 4 * (RUN + x), lane, is_bytes, right),
                _cubic_across(near, 4 * (2 * RUN + x), lane, is_bytes, right),
                _cubic_across(near, 4 * (3 * RUN + x), lane, is_bytes, right),
                REAL(down - np.floor(down)),
            )
            is_inside = (across >= -0.5) & (across < size[1] - 0.5) & (down >= -0.5) & (down < size[0] - 0.5)
            value = value if is_inside else outer
            if is_bytes:
                level = np.int32(_within(value, REAL(0), REAL(255))) << 8 * lane
                results[x] = np.int32(level | (np.int32(results[x]) if lane else np.int32(0)))
            else:
                results[x] = value


@typed_kernel
def warp(dtype: type, lanes: int, taps: int) -> Callable[..., None]:
    """The kernel that fills each pixel of `out` from the column and row to which its image's matrix takes it.

    With three `lanes`, the bytes of each RGB pixel travel as one word. With one, the channels go one after another.
    `out` may be `images` itself, and an image whose matrix is the identity is then passed over.
    The loops that depend on the types stay in one body: a kernel that closes over helpers cannot be cached.
    """
    word: Any = np.uint32 if lanes == 3 else dtype
    is_bytes, is_packed = dtype == np.uint8, lanes == 3
    nearest, bilinear, bicubic = taps == NEAREST_TAPS, taps == BILINEAR_TAPS, taps == BICUBIC_TAPS
    size = np.dtype(word).itemsize
    pair: Any = np.uint16 if size == 1 else np.uint64  # two neighbours

    def body(
        images: Annotated[NDArray[Any], images_type(dtype, writable=False)],
        out: Annotated[NDArray[Any], images_type(dtype)],
        inverses: Inverses,
        fill: Annotated[NDArray[Any], array_type(dtype)],
        has_fill: bool,
    ) -> None:
        count, height, width, channels = images.shape
        source, limits = np.empty((height + 2 * MARGIN, width + 2 * MARGIN), word), (float(height), float(width))
        spots, places = np.empty(2 * RUN, np.float64), np.empty(RUN, np.uint32)
        near, results = np.empty(taps * taps * RUN, word), np.empty(RUN, word)  # `near` has a run for each row of taps
        start, line, gathered = address_of(source), source.strides[0], address_of(near)
        for i in range(count):
            if address_of(images) == address_of(out) and _is_identity(inverses[i]):
                continue
            for plane in range(channels // lanes):
                fills = float(fill[plane]), float(fill[lanes // 2]), float(fill[lanes - 1])
                outside = word(fill[0] | fill[1] << 8 | fill[2] << 16) if is_packed else fill[plane]
                outside = outside if nearest else word(0)

                # The margin repeats the edge for a bicubic, and is otherwise what lies outside.
                for y in range(height + 2 * MARGIN):
                    row, write, step = _within(y - MARGIN, 0, height - 1), start + y * line, images.strides[2]
                    read = (
                        address_of(images) + i * images.strides[0] + row * images.strides[1] + plane * images.strides[3]
                    )
                    if bicubic or row == y - MARGIN:
                        for x in range(width - is_packed):
                            store(write + (MARGIN + x) * size, peek(word, read + x * step))
                        if is_packed:
                            last = peek(np.uint16, read + 3 * width - 3) | peek(dtype, read + 3 * width - 1) << 16
                            source[y, MARGIN + width - 1] = last
                    else:
                        for x in range(width):
                            source[y, MARGIN + x] = outside
                    for x in range(MARGIN):
                        source[y, x] = source[y, MARGIN] if bicubic else outside
                        source[y, MARGIN + width + x] = source[y, MARGIN + width - 1] if bicubic else outside

                for y in range(out.shape[1]):
                    for left in range(0, out.shape[2], RUN):
                        run = _within(out.shape[2] - left, 0, RUN)
                        _locate(inverses[i], y, left, run, limits, taps, spots, places)
                        if not nearest:
                            for x in range(run):
                                for tap in range(0, taps * taps, 2):
                                    two = peek(pair, start + (places[x] + tap % taps) * size + tap // taps * line)
                                    store(gathered + ((tap // taps * RUN + x) * taps + tap % taps) * size, two)
                        if bilinear:
                            for x in range(run):
                                first, second = _weights(spots[x], limits[1])
                                upper, lower = _weights(spots[RUN + x], limits[0])
                                covered, packed = (upper + lower) * (first + second) if has_fill else 1.0, np.int32(0)
                                for lane in range(lanes):
                                    a, b, c, d = (
                                        near[2 * x],
                                        near[2 * x + 1],
                                        near[2 * (RUN + x)],
                                        near[2 * (RUN + x) + 1],
                                    )
                                    if is_bytes:
                                        a, b, c, d = _level(a, lane), _level(b, lane), _level(c, lane), _level(d, lane)
                                    value = upper * (first * a + second * b) + lower * (first * c + second * d)
                                    # Like torchvision, fade the edge to zero and then to the fill, if any.
                                    outer = fills[0] if lane == 0 else fills[1] if lane == 1 else fills[2]
                                    value = (value - outer) * covered + outer
                                    packed = np.int32(packed | np.int32(np.rint(value)) << 8 * lane)
                                results[x] = packed if is_bytes else value
                        if bicubic:
                            _bicubic(near, spots, run, limits, fills, lanes, is_bytes, results)
                        step = out.strides[2]
                        write = address_of(out) + i * out.strides[0] + y * out.strides[1] + plane * out.strides[3]
                        write += left * step
                        for x in range(run - is_packed):  # a pixel's spare byte is covered by the next pixel
                            store(write + x * step, peek(word, start + places[x] * size) if nearest else results[x])
                        if is_packed:
                            last = peek(word, start + places[run - 1] * size) if nearest else results[run - 1]
                            store(write + 3 * run - 3, np.uint16(last))
                            store(write + 3 * run - 1, np.uint8(last >> 16))
        keep_alive(source)

    return body
