"""Coefficients to samples (A.3.3), with the integer arithmetic of libjpeg's accurate inverse DCT.

Blocks are staged in a tile until it has TILE_BLOCKS. The tile is then transposed, so that a vector holds one
coefficient of many blocks, and both passes of the transform are plain arithmetic on whole vectors.

The pixels are those of libjpeg-turbo's vector code, which its builds for x86 and Arm use. Like that, this dequantizes
in 16 bits. That code also adds in 16 bits, and in ways that differ between processors once a sum overflows. None can
while the first pass's results are below WIDEST, which is about four times those of real pictures. A tile that has a
larger one is refused.

Safety: a tile is transformed as soon as it is full. Only staged blocks are written out, and each of those is in the
window, whose planes hold whole MCUs. Everything else is at fixed offsets in the tile and the scratch buffer.
"""

from collections.abc import Sequence
from functools import reduce
from operator import or_

import numpy as np

from batchline.codecs.image.jpeg.records import BLOCK_BYTES, TILE_BLOCKS, Record
from batchline.core.jit import routine
from batchline.core.vectors import (
    WIDEST_VECTOR_BYTES,
    Operand,
    fill_64_bytes,
    load_64,
    machine_code,
    store_64,
    vector_bytes,
)

# Figure A.6: where each coefficient of the zigzag sequence lies in its block.
NATURAL_ORDER = np.array(sorted(range(64), key=lambda n: (n // 8 + n % 8, n if (n // 8 + n % 8) % 2 else -n)))
LINE_NUMBERS = NATURAL_ORDER.astype(np.uint8).view("<i8")  # the same, eight to a number
FRACTION_BITS, EXTRA_BITS = 13, 2  # of the multipliers; that the first pass keeps
WIDEST = 1 << 14

# A tile has eight parts, each with eight coefficients of every block.
TILE_BYTES, PART_BYTES = TILE_BLOCKS * BLOCK_BYTES, TILE_BLOCKS * 16
# The scratch buffer has a line for each coefficient, then one for each result of the first pass, then rows of samples.
LINE, ROW = WIDEST_VECTOR_BYTES, 2 * WIDEST_VECTOR_BYTES
COLUMNS, SAMPLES = 64 * LINE, 128 * LINE
SCRATCH_BYTES = SAMPLES + 8 * ROW


@routine
def clear_tile(slot: Record) -> None:
    """Places that are not staged are transformed too, and must not seem too large."""
    slot.staged = 0
    for at in range(slot.tile, slot.tile + TILE_BYTES, 64):
        fill_64_bytes(at, 0)


@machine_code
def stage_block(block: Operand, dc: Operand, quantization: Operand, tile: Operand, place: Operand) -> None:
    """Dequantize a block (A.3.4) into its place in a tile. Both it and the table are in zigzag order."""
    coefficients = block.load(16, 64).picked([64, *range(1, 64)], dc.signed(16).repeated(64))
    products = coefficients * quantization.load(8, 64).unsigned(16)
    first = tile + (place & 7) * (PART_BYTES // 8) + (place >> 3) * 16  # so that `_transpose` leaves them in order
    for part in range(8):
        (first + part * PART_BYTES).store(products.picked(range(8 * part, 8 * part + 8)))


@routine(forceinline=False)
def transform_tile(slot: Record, scratch: int) -> bool:
    """Write the staged blocks' samples to the planes. Tells whether they are what libjpeg-turbo gives."""
    size, staged, tile, is_too_wide = vector_bytes(scratch), slot.staged, slot.tile, 0
    for offset in range(0, LINE, size):
        for part in range(8):
            _transpose(tile + part * PART_BYTES + offset, scratch + offset, LINE_NUMBERS[part])
    for first in range(0, staged, size // 4):
        for column in range(8):
            is_too_wide |= _transform_column(scratch + column * LINE + 2 * first, scratch + COLUMNS + column * LINE)
        for row in range(8):
            _transform_row(scratch + COLUMNS + 8 * row * LINE, scratch + SAMPLES + row * ROW)
        for place in range(first, min(first + size // 4, staged)):
            samples, to, stride = (
                scratch + SAMPLES + 8 * (place - first),
                slot.staged_at[place],
                slot.staged_stride[place],
            )
            for row in range(8):
                store_64(to + row * stride, load_64(samples + row * ROW))
    slot.staged = 0
    return not is_too_wide


@machine_code
def _transpose(part: Operand, lines: Operand, numbers: Operand) -> None:
    """Turn a part's eight coefficients of each block into eight lines, whose numbers are the bytes of `numbers`."""
    lanes = part.vector_bytes // 2
    vectors = [(part + number * LINE).load(16, lanes) for number in range(8)]
    # Alternating the lanes of two vectors, within each eight, is one instruction. Three rounds of it transpose.
    halves = [
        [group + half + lane + side for group in range(0, lanes, 8) for lane in range(4) for side in (0, lanes)]
        for half in (0, 4)
    ]
    for _ in range(3):
        vectors = [vectors[number].picked(half, vectors[number + 4]) for number in range(4) for half in halves]
    for number, vector in enumerate(vectors):
        (lines + (numbers >> 8 * number & 63) * LINE).store(vector)


@machine_code
def _transform_column(coefficients: Operand, results: Operand) -> Operand:
    """Returns zero unless a result is too wide."""
    lanes = coefficients.vector_bytes // 4
    column = [(coefficients + 8 * row * LINE).load(16, lanes).signed(32) for row in range(8)]
    column = _inverse_dct(column, FRACTION_BITS - EXTRA_BITS, 0)
    for row, result in enumerate(column):
        (results + 8 * row * LINE).store(result)
    return (reduce(or_, map(abs, column)) & -WIDEST).lanes_equal_to(0) - ((1 << lanes) - 1)


@machine_code
def _transform_row(results: Operand, samples: Operand) -> None:
    """Writes each block's eight samples together."""
    lanes = results.vector_bytes // 4
    row = [(results + column * LINE).load(32, lanes) for column in range(8)]
    row = [sample.clamped(0, 255) for sample in _inverse_dct(row, FRACTION_BITS + EXTRA_BITS + 3, 128)]
    left, right = (row[x] | row[x + 1] << 8 | row[x + 2] << 16 | row[x + 3] << 24 for x in (0, 4))
    samples.store(left.picked([lane + side for lane in range(lanes) for side in (0, lanes)], right))


def _inverse_dct(c: Sequence[Operand], shift: int, level: int) -> list[Operand]:
    """Loeffler, Ligtenberg and Moschytz's transform of eight values, rounded by `shift` bits and raised by `level`."""

    def times(value: Operand, factor: float) -> Operand:
        return value * round(factor * (1 << FRACTION_BITS))

    rounding = (1 << shift - 1) + (level << shift)
    total, difference = ((pair << FRACTION_BITS) + rounding for pair in (c[0] + c[4], c[0] - c[4]))
    rotated = times(c[2] + c[6], 0.541196100)
    outer, inner = rotated + times(c[2], 0.765366865), rotated + times(c[6], -1.847759065)
    even = total + outer, difference + inner, difference - inner, total - outer

    shared = times((c[3] + c[7]) + (c[1] + c[5]), 1.175875602)
    with_17, with_35 = times(c[1] + c[7], -0.899976223), times(c[3] + c[5], -2.562915447)
    with_37, with_15 = times(c[3] + c[7], -1.961570560) + shared, times(c[1] + c[5], -0.390180644) + shared
    odd = (
        times(c[1], 1.501321110) + with_17 + with_15,
        times(c[3], 3.072711026) + with_35 + with_37,
        times(c[5], 2.053119869) + with_35 + with_15,
        times(c[7], 0.298631336) + with_17 + with_37,
    )
    pairs = list(zip(even, odd, strict=True))
    return [(a + b) >> shift for a, b in pairs] + [(a - b) >> shift for a, b in reversed(pairs)]
