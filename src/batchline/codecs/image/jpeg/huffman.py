"""Huffman tables for stepping over a JPEG's coefficients without decoding them."""

import numpy as np

from batchline.codecs.image.jpeg.bits import Record, Word, put_byte, routine, signed
from batchline.core.jit import Bytes, OutBytes

LONGEST_CODE = 16
WINDOW = 11  # the bits that one lookup sees
DC_SIZES = 12  # a difference between two DC values has up to 11 bits

# A step says what one symbol does. Its fields are laid out so that steps can be added up.
BITS = 0xFF  # the lowest byte: the bits of the code and of the value after it
ADVANCE = 8  # from this bit: the coefficients that it moves on by
END_OF_BLOCK = 1 << 16
VALUE_SIZE = 24  # from this bit: the bits of the value alone
SUMMABLE = (1 << VALUE_SIZE) - 1
NO_STRIDE = 64 << ADVANCE  # longer than any block, so never taken

TABLE = np.dtype(
    [
        ("steps", "u4", 1 << WINDOW),  # by window; 0 where the code is longer
        ("strides", "u4", 2 << WINDOW),  # by window after a leading 1 bit: the sum of the steps that it holds
        ("long_steps", "u4", 257),
        ("long_limits", "u4", 257),  # the first 16 bits that are past each long code
        ("codes", "i8", DC_SIZES),  # for writing, by DC size
        ("code_lengths", "i8", DC_SIZES),
    ]
)


@routine
def read_table(table: Record, data: Bytes, at: int, is_dc: bool) -> bool:
    """Fill `table` from a definition: 16 counts of codes by length, then their symbols. Tells if it is sound."""
    steps = table.steps
    code = filled = long_count = 0
    symbol_at = at + LONGEST_CODE
    for length in range(1, LONGEST_CODE + 1):
        code <<= 1
        for _ in range(data[at + length - 1]):
            symbol = signed(data[symbol_at])
            symbol_at += 1
            code += 1
            if code >= 1 << length or (is_dc and symbol >= DC_SIZES):
                return False
            zeros, size = symbol >> 4, symbol & 15
            step = (
                length + size + (size << VALUE_SIZE) + ((zeros + 1) << ADVANCE if size or zeros == 15 else END_OF_BLOCK)
            )
            if length <= WINDOW:
                for window in range(Word(filled), Word(code << (WINDOW - length))):
                    steps[window] = step
                filled = code << (WINDOW - length)
            else:
                table.long_steps[long_count] = step
                table.long_limits[long_count] = code << (LONGEST_CODE - length)
                long_count += 1
    for window in range(Word(filled), Word(1 << WINDOW)):
        steps[window] = 0
    table.long_steps[long_count] = 0
    table.long_limits[long_count] = 1 << LONGEST_CODE
    return True


@routine
def add_strides(table: Record) -> None:
    """A window's stride is its first step plus the stride of the narrower window that is left."""
    steps, strides = table.steps, table.strides
    for width in range(1, WINDOW + 1):
        window = 0
        while window < 1 << width:
            step = signed(steps[window << (WINDOW - width)])
            code_length = (step & BITS) - (step >> VALUE_SIZE)
            rest = width - (step & BITS)
            start = Word((1 << width) + window)
            if step == 0 or code_length > width:  # and so it is for all the codes after it
                count = (1 << width) - window
                for k in range(Word(count)):
                    strides[start + k] = NO_STRIDE if width == WINDOW else 0
            elif rest <= 0 or step & END_OF_BLOCK:
                count = 1 << (width - code_length)
                for k in range(Word(count)):
                    strides[start + k] = step & SUMMABLE
            else:
                count = 1 << (width - code_length)
                for k in range(Word(count)):
                    strides[start + k] = (step & SUMMABLE) + strides[Word(1 << rest) | k & Word((1 << rest) - 1)]
            window += count


@routine
def next_step(table: Record, word: Word) -> int:
    """The step of the symbol that `word` starts with, or 0 if it starts with no code."""
    step = table.steps[word >> Word(64 - WINDOW)]
    if step == 0:
        k = 0
        while word >> Word(64 - LONGEST_CODE) >= table.long_limits[k]:
            k += 1
        step = table.long_steps[k]
    return signed(step)


@routine
def put_complete_dc_table(out: OutBytes, writer: Record, table: Record, data: Bytes, at: int) -> bool:
    """Write a DC table's definition with a code for every size, and note the codes. Tells if they fit.

    An optimised table lacks the sizes that its file does not use. JPEG leaves the code of all ones free, so
    they go under that prefix, and the file's own codes keep their meaning.
    """
    counts = writer.size
    writer.size += LONGEST_CODE
    for size in range(DC_SIZES):
        table.code_lengths[size] = 0
    code = 0
    symbol_at = at + LONGEST_CODE
    for length in range(1, LONGEST_CODE + 1):
        code <<= 1
        out[counts + length - 1] = data[at + length - 1]
        for _ in range(data[at + length - 1]):
            size = signed(data[symbol_at])
            table.codes[size], table.code_lengths[size] = code, length
            put_byte(out, writer, size)
            symbol_at += 1
            code += 1
    for size in range(DC_SIZES):
        if table.code_lengths[size] == 0:
            table.codes[size], table.code_lengths[size] = code, LONGEST_CODE
            put_byte(out, writer, size)
            out[counts + LONGEST_CODE - 1] += 1
            code += 1
    return code < 1 << LONGEST_CODE
