"""Samples to upright pixels: chroma is doubled by libjpeg's triangle filter, and YCbCr becomes RGB as in JFIF.

Safety: the window holds every row and column of chroma that the box's pixels blend, and rows are clamped to the
picture. Reads begin at most one byte before a row and end under SLACK bytes after it, where the planes have room.
A line has room for the longest row and a vector. A row goes straight to the target only if its last vector fits.
"""

from collections.abc import Sequence

from batchline.codecs.image.jpeg.libjpeg import LONGEST_SIDE
from batchline.codecs.image.jpeg.records import SLACK, Record
from batchline.codecs.image.jpeg.window import chroma_stride, luma_stride, plane_start
from batchline.core.jit import routine
from batchline.core.vectors import (
    Operand,
    fill_64_bytes,
    load_u8,
    load_u16,
    machine_code,
    store_8,
    store_16,
    vector_bytes,
)

LINE_BYTES = -(-(LONGEST_SIDE + 2 * SLACK) // SLACK) * SLACK
LINES_BYTES = 6 * LINE_BYTES  # Cb, Cr, and pixels of up to four channels
NEUTRAL = 0x80808080


@routine(forceinline=False)
def write_pixels(picture: Record, planes: int, lines: int, channels: int) -> None:
    """Convert the box, from the window's planes to the picture's target."""
    top, left, width, step = picture.top, picture.left, picture.right - picture.left, vector_bytes(lines) // 2
    is_colour, is_narrow, is_short = picture.components == 3, picture.mcu_width // 16, picture.mcu_height // 16
    # The addresses that each plane's sample (0, 0) would have.
    luma_down, chroma_down = luma_stride(picture), chroma_stride(picture)
    luma = planes + plane_start(picture, 0) - picture.first_row * picture.mcu_height * luma_down
    luma -= picture.first_column * picture.mcu_width
    blue = planes + plane_start(picture, 1) - 8 * (picture.first_row * chroma_down + picture.first_column)
    to_red, last_chroma_row = plane_start(picture, 2) - plane_start(picture, 1), (picture.height - 1) >> is_short
    if is_narrow:
        _repeat_edges(picture, blue, chroma_down)
        _repeat_edges(picture, blue + to_red, chroma_down)
    if not is_colour:
        for at in range(lines, lines + width + SLACK, 64):
            fill_64_bytes(at, NEUTRAL)

    is_upright = picture.across == channels and picture.down == width * channels
    last_safe = picture.target + picture.target_size - -(-width // step) * step * channels if is_upright else 0
    for y in range(top, picture.bottom):
        near = blue + (y >> is_short) * chroma_down + (left >> is_narrow)
        if is_narrow:
            far_row = min(max((y >> 1) + 2 * (y & 1) - 1, 0), last_chroma_row) if is_short else y
            far = blue + far_row * chroma_down + (left >> 1)
            for x in range(0, width + 1, 2 * step):
                _double(near + x // 2, far + x // 2, is_short, lines + x)
                _double(near + to_red + x // 2, far + to_red + x // 2, is_short, lines + LINE_BYTES + x)
            cb, cr = lines + (left & 1), lines + LINE_BYTES + (left & 1)
        else:
            cb, cr = (near, near + to_red) if is_colour else (lines, lines)
        row, samples = picture.target + picture.corner + (y - top) * picture.down, luma + y * luma_down + left
        to = row if row <= last_safe else lines + 2 * LINE_BYTES
        for x in range(0, width, step):
            if channels == 3:
                _write_rgb(samples + x, cb + x, cr + x, to + 3 * x)
            elif channels == 4:
                _write_rgba(samples + x, cb + x, cr + x, to + 4 * x)
            elif is_colour:
                _write_gray(samples + x, cb + x, cr + x, to + x)
            else:
                _write_luma(samples + x, to + x)
        if to != row:
            _spread(to, width, channels, row, picture.across)


@routine
def _repeat_edges(picture: Record, origin: int, stride: int) -> None:
    """At the picture's sides, the filter takes the outermost sample twice."""
    last = (picture.width - 1) // 2
    for row in range(origin + 8 * picture.first_row * stride, origin + 8 * picture.end_row * stride, stride):
        if picture.first_column == 0:
            store_8(row - 1, load_u8(row))
        if picture.end_column == picture.mcus_across:
            store_8(row + last + 1, load_u8(row + last))


@routine
def _spread(line: int, width: int, channels: int, to: int, across: int) -> None:
    """Copy a line's pixels to addresses that are `across` apart."""
    for x in range(width):
        pixel, target = line + x * channels, to + x * across
        if channels >= 3:
            store_16(target, load_u16(pixel))
        if channels == 4:
            store_16(target + 2, load_u16(pixel + 2))
        else:
            store_8(target + channels - 1, load_u8(pixel + channels - 1))


def _samples(address: Operand) -> Operand:
    return address.load(8, address.vector_bytes // 2).unsigned(16)


@machine_code
def _double(near: Operand, far: Operand, is_short: Operand, target: Operand) -> None:
    """Two samples from each. Along each halved axis, they are 3/4 of it and 1/4 of its neighbour on their side."""
    before, middle, after = (_samples(near + x) * 3 + _samples(far + x) for x in (-1, 0, 1))
    lanes, is_short = near.vector_bytes // 2, is_short.signed(16)
    # libjpeg rounds the two in turn up and down, and not alike in 4:2:0 and 4:2:2.
    first = (middle * 3 + before + (is_short * 4 + 4).repeated(lanes)) >> 4
    second = (middle * 3 + after + (is_short * -1 + 8).repeated(lanes)) >> 4
    target.store(first | second << 8)


def _rgb(luma: Operand, blue: Operand, red: Operand) -> list[Operand]:
    """Red, green and blue in 16 bits. Each is the luma plus a product that is rounded from 16 bits of fraction."""
    y, cb, cr = _samples(luma), _samples(blue) - 128, _samples(red) - 128

    def times(chroma: Operand, factor: float) -> Operand:
        return chroma.signed(32) * round(factor * 65536)

    def rounded(chroma: Operand, factor: float) -> Operand:
        return ((times(chroma + chroma, factor) >> 16).signed(16) + 1) >> 1  # as one multiplication in 16 bits

    # The factors are 1.402, -0.34414 with -0.71414, and 1.772. Their whole parts are added apart.
    green = ((times(cb, -0.34414) + times(cr, 1 - 0.71414) + 32768) >> 16).signed(16) - cr
    changes = rounded(cr, 0.402) + cr, green, rounded(cb, -0.228) + cb + cb
    return [(y + change).clamped(0, 255) for change in changes]


def _interleaved(channels: Sequence[Operand]) -> Operand:
    """Three or four vectors of 16-bit values, as bytes pixel by pixel."""
    lanes = channels[0].vector_bytes // 2
    front, back = channels[0] | channels[1] << 8, channels[2] | channels[3] << 8 if channels[3:] else channels[2]
    places = 0, 1, 2 * lanes, 2 * lanes + 1
    picks = [2 * lane + place for lane in range(lanes) for place in places[: len(channels)]]
    return front.viewed(8).picked(picks, back.viewed(8))


@machine_code
def _write_rgb(luma: Operand, blue: Operand, red: Operand, target: Operand) -> None:
    target.store(_interleaved(_rgb(luma, blue, red)))


@machine_code
def _write_rgba(luma: Operand, blue: Operand, red: Operand, target: Operand) -> None:
    channels = _rgb(luma, blue, red)
    target.store(_interleaved([*channels, channels[0].constant(255)]))


@machine_code
def _write_gray(luma: Operand, blue: Operand, red: Operand, target: Operand) -> None:
    """Pillow's grey of the RGB pixels, which is not always the luma."""
    r, g, b = (channel.unsigned(32) for channel in _rgb(luma, blue, red))
    target.store(((r * 19595 + g * 38470 + b * 7471 + 32768) >> 16).signed(8))


@machine_code
def _write_luma(luma: Operand, target: Operand) -> None:
    target.store(luma.load(8, luma.vector_bytes // 2))
