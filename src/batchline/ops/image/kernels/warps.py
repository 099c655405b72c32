"""The kernel of all warps: rotation, shear, shift and perspective.

Each image is first copied inside a margin, so that no pixel needs a test for the edge, and so that it can be painted
over. A run of output pixels then takes short loops, most of which the compiler turns into vector code.
"""

from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from batchline.core.jit import array_type, helper
from batchline.ops.image.kernels import images_type, typed_kernel
from batchline.ops.image.kernels.simd import address_of, keep_alive, peek, store

Inverses = Annotated[NDArray[np.float64], array_type(np.float64, 3)]

MARGIN = 3  # the farthest that a bicubic reaches beyond the edge
RUN = 256  # output pixels at a time
NEAREST_TAPS, BICUBIC_TAPS = 1, 4  # the source pixels along each axis that make one

inlined: Any = helper(_nrt=False, forceinline=True)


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


@typed_kernel
def warp(dtype: type, lanes: int, taps: int) -> Callable[..., None]:
    """The kernel that fills each pixel of `out` from the column and row to which its image's matrix takes it.

    With three `lanes`, the bytes of each RGB pixel travel as one word. With one, the channels go one after another.
    `out` may be `images` itself, and an image whose matrix is the identity is then passed over.
    """
    word: Any = np.uint32 if lanes == 3 else dtype
    is_bytes, is_packed = dtype == np.uint8, lanes == 3
    nearest, bicubic = taps == NEAREST_TAPS, taps == BICUBIC_TAPS
    real: Any = np.float32 if bicubic else np.float64
    size, reach = np.dtype(word).itemsize, int(bicubic)

    @inlined
    def level(words: Any, place: int, lane: int) -> Any:
        return (
            real(np.int32((words[place] >> np.uint32(8 * lane)) & np.uint32(255))) if is_packed else real(words[place])
        )

    @helper(_nrt=False)
    def surround(image: Any, plane: int, source: Any, outside: Any) -> None:
        """Copy one plane into the middle of `source`. Its margin repeats the edge for a bicubic, or is `outside`."""
        height, width = image.shape[:2]
        for y in range(height + 2 * MARGIN):
            row, line = _within(y - MARGIN, 0, height - 1), source[y]
            if not bicubic and row != y - MARGIN:
                for x in range(len(line)):
                    line[x] = outside
                continue
            read, across = address_of(image[row, 0, plane:]), image.strides[1]
            inner = line[MARGIN:]
            if is_packed:
                for x in range(width - 1):
                    inner[x] = peek(word, read + 3 * x)
                inner[width - 1] = peek(np.uint16, read + 3 * width - 3) | peek(dtype, read + 3 * width - 1) << 16
            else:
                pixels = image[row, :, plane]
                for x in range(width):
                    inner[x] = pixels[x] if across == size else peek(word, read + x * across)
            for x in range(MARGIN):
                line[x], inner[width + x] = (inner[0], inner[width - 1]) if bicubic else (outside, outside)

    @helper(_nrt=False)
    def locate(matrix: Any, y: int, left: int, count: int, height: int, width: int, spots: Any, places: Any) -> None:
        """For a run of pixels: the source's column and row in `spots`, and the place of the first tap."""
        xx, yx, x0, y0 = matrix[0, 0], matrix[1, 0], matrix[0, 1] * y + matrix[0, 2], matrix[1, 1] * y + matrix[1, 2]
        wx, w0 = (matrix[2, 0], matrix[2, 1] * y + matrix[2, 2]) if len(matrix) == 3 else (0.0, 1.0)
        is_tilted, line = wx != 0 or w0 != 1, float(width + 2 * MARGIN)
        for x in range(count):
            spots[x], spots[RUN + x] = xx * np.int32(left + x) + x0, yx * np.int32(left + x) + y0
        for x in range(count if is_tilted else 0):
            nearness = 1 / (wx * np.int32(left + x) + w0)
            spots[x], spots[RUN + x] = spots[x] * nearness, spots[RUN + x] * nearness
        for x in range(count):
            across, down = _within(spots[x], -1.0, float(width)), _within(spots[RUN + x], -1.0, float(height))
            column, row = (np.rint(across), np.rint(down)) if nearest else (np.floor(across), np.floor(down))
            places[x] = np.int32((row + (MARGIN - reach)) * line + column + (MARGIN - reach))
            if not nearest:
                spots[x], spots[RUN + x] = across, down

    @inlined
    def blended(near: Any, x: int, lane: int, across: float, down: float, size: Any, fill: Any) -> Any:
        column, row = np.floor(across), np.floor(down)
        right, lower = real(across - column), real(down - row)
        if bicubic:
            value = _cubic(
                cubic_row(near, x, lane, right),
                cubic_row(near, x + 4 * RUN, lane, right),
                cubic_row(near, x + 8 * RUN, lane, right),
                cubic_row(near, x + 12 * RUN, lane, right),
                lower,
            )
            is_inside = (across >= -0.5) & (across < size[1] - 0.5) & (down >= -0.5) & (down < size[0] - 0.5)
            return (_within(value, real(0), real(255)) if is_bytes else value) if is_inside else real(fill)
        first, second = _weights(column, right, size[1])
        upper, below = _weights(row, lower, size[0])
        top = first * level(near, x, lane) + second * level(near, x + RUN, lane)
        bottom = first * level(near, x + 2 * RUN, lane) + second * level(near, x + 3 * RUN, lane)
        # Like torchvision, fade the edge to zero and then to the fill.
        value = (upper * top + below * bottom - fill) * ((upper + below) * (first + second)) + fill
        return np.rint(value) if is_bytes else value

    @inlined
    def cubic_row(near: Any, x: int, lane: int, share: Any) -> Any:
        a, b, c = level(near, x, lane), level(near, x + RUN, lane), level(near, x + 2 * RUN, lane)
        return _cubic(a, b, c, level(near, x + 3 * RUN, lane), share)

    @helper(_nrt=False)
    def blend(near: Any, spots: Any, count: int, size: Any, fill: Any, results: Any) -> None:
        red, green, blue = real(fill[0]), real(fill[lanes // 2]), real(fill[lanes - 1])
        for x in range(count):
            across, down = spots[x], spots[RUN + x]
            value = blended(near, x, 0, across, down, size, red)
            if is_packed:
                middle, last = (
                    blended(near, x, 1, across, down, size, green),
                    blended(near, x, 2, across, down, size, blue),
                )
                results[x] = np.int32(value) | np.int32(middle) << 8 | np.int32(last) << 16
            else:
                results[x] = np.int32(value) if is_bytes else value

    def body(
        images: Annotated[NDArray[Any], images_type(dtype, writable=False)],
        out: Annotated[NDArray[Any], images_type(dtype)],
        inverses: Inverses,
        fill: Annotated[NDArray[Any], array_type(dtype)],
    ) -> None:
        count, height, width, channels = images.shape
        source = np.empty((height + 2 * MARGIN, width + 2 * MARGIN), word)
        spots, places = np.empty(2 * RUN, np.float64), np.empty(RUN, np.uint32)
        near, results = np.empty(taps * taps * RUN, word), np.empty(RUN, word)
        start, down, across = address_of(source), source.strides[0], out.strides[2]
        for i in range(count):
            if address_of(images) == address_of(out) and _is_identity(inverses[i]):
                continue
            for plane in range(channels // lanes):
                outside = word(fill[0] | fill[1] << 8 | fill[2] << 16) if is_packed else fill[plane]
                surround(images[i], plane, source, outside if nearest else word(0))
                for y in range(out.shape[1]):
                    for left in range(0, out.shape[2], RUN):
                        run = _within(out.shape[2] - left, 0, RUN)
                        locate(inverses[i], y, left, run, height, width, spots, places)
                        if not nearest:
                            for x in range(run):
                                corner = start + np.int64(places[x]) * size
                                for tap in range(taps * taps):
                                    near[tap * RUN + x] = peek(word, corner + tap // taps * down + tap % taps * size)
                            blend(near, spots, run, (float(height), float(width)), fill[plane:], results)
                        write = address_of(out) + i * out.strides[0] + y * out.strides[1] + plane * out.strides[3]
                        write += left * across
                        for x in range(run):
                            value = peek(word, start + np.int64(places[x]) * size) if nearest else results[x]
                            if is_packed and x == run - 1:  # the others' spare byte is covered by the next pixel
                                store(write + 3 * x, np.uint16(value))
                                store(write + 3 * x + 2, np.uint8(value >> 16))
                            else:
                                store(write + x * across, value)
        keep_alive(source)

    return body


@inlined
def _weights(low: float, share: float, size: float) -> tuple[float, float]:
    """Those of the pixel at `low` and of the next. One that is outside weighs nothing."""
    return 1 - share if (low >= 0) & (low < size) else 0.0, share if low + 1 < size else 0.0


@inlined
def _is_identity(matrix: Any) -> bool:
    is_same = True
    for row in range(len(matrix)):
        for column in range(3):
            is_same &= matrix[row, column] == (row == column)
    return is_same
