"""Huffman tables (Annex C), in a form that gives a whole coefficient in one lookup.

In the stream, a coefficient is a code and then `size` bits of value (F.1.2). A step is what the decoder needs to know
of it, in four bytes:

    byte 0      minus the number of bits, for the code and the value together
    byte 1      how many coefficients are passed over before this one, times two
    bytes 2, 3  what to add to those bits, read as one number, to get the coefficient in 16 bits

That addend removes the code, and does the standard's EXTEND, so it depends on the bit after the code. A table has the
step for every WINDOW bits that hold a code and that bit. Its other steps are zero, and `long_step` works those out.

Table 0 is empty, so a lookup in it always fails. After it come LANES sets of the four tables that a file can have.

Safety: a definition is at most DEFINITION_BYTES long, and its symbols are indexed by a byte. No code is used before it
is known to fit its length, so its steps lie within the window's, and the last fill passes them by under FILL_STEPS.
"""

import numpy as np

from batchline.codecs.image.jpeg.header import LONGEST_CODE
from batchline.codecs.image.jpeg.records import HUFFMAN_TABLES, LANES, Record
from batchline.core.jit import routine
from batchline.core.vectors import fill_64_bytes, load_64, load_u8, record_at, store_8, store_32

WINDOW = 11
FILL_STEPS = 16
DEFINITION_BYTES = LONGEST_CODE + 256
SIXTEEN_ZEROS = 0xF0  # the symbol ZRL; any other without value bits ends the block

TABLE = np.dtype(
    [
        ("steps", np.uint32, (1 << WINDOW) + FILL_STEPS),  # the first after the window's is for `long_step`
        ("limit", np.int64, LONGEST_CODE + 1),  # for each length, the lowest 16 bits that start with a longer code
        ("offset", np.int64, LONGEST_CODE + 1),  # for each length, from a code to the place of its symbol
        ("is_ac", np.int64),
        ("size", np.int64),  # of the definition, which comes next
        ("definition", np.uint8, DEFINITION_BYTES),  # how many codes there are of each length, and then the symbols
    ]
)
TABLE_BYTES = TABLE.itemsize
TABLES_BYTES = (1 + LANES * HUFFMAN_TABLES) * TABLE_BYTES
DEFINITION = TABLE_BYTES - DEFINITION_BYTES
SYMBOLS = DEFINITION + LONGEST_CODE
LONG_STEP = 4 << WINDOW


@routine
def table_offset(table_set: int, number: int) -> int:
    return (1 + table_set * HUFFMAN_TABLES + number) * TABLE_BYTES


@routine
def clear_table(address: int) -> None:
    for at in range(address, address + TABLE_BYTES, 64):
        fill_64_bytes(min(at, address + TABLE_BYTES - 64), 0)


@routine
def is_built_from(tables: int, table_set: int, picture: Record) -> bool:
    """Whether a set already holds the picture's tables. Many files have the standard's examples."""
    for number in range(HUFFMAN_TABLES):
        address, size = tables + table_offset(table_set, number), picture.definition_size[number]
        if size and record_at(address, TABLE).size != size:
            return False
        held, given = address + DEFINITION, picture.file + picture.definition[number]
        for at in range(0, size, 8):
            if load_64(held + min(at, size - 8)) != load_64(given + min(at, size - 8)):
                return False
    return True


@routine
def build_set(tables: int, table_set: int, picture: Record) -> bool:
    """Make a set hold the picture's tables. Tells whether libjpeg would accept them all."""
    is_sound = True
    for number in range(HUFFMAN_TABLES):
        address, size = tables + table_offset(table_set, number), picture.definition_size[number]
        table, given = record_at(address, TABLE), picture.file + picture.definition[number]
        for at in range(size):
            store_8(address + DEFINITION + at, load_u8(given + at))
        table.is_ac = number >= 2
        is_sound = is_sound and (size == 0 or _build(address))
        table.size = size if is_sound else 0
    return is_sound


@routine
def _build(address: int) -> bool:
    """Figures C.1 and C.2: codes count up, and gain a zero on the right with each length."""
    table, code, index, filled = record_at(address, TABLE), 0, 0, address
    for length in range(1, LONGEST_CODE + 1):
        count = load_u8(address + DEFINITION + length - 1)
        if code + count >= 1 << length:  # no code may be all ones
            return False
        table.offset[length] = index - code
        for _ in range(count):
            symbol = load_u8(address + SYMBOLS + (index & 255))
            if symbol > 15 and not table.is_ac:
                return False
            if length < WINDOW:
                for next_bit in range(2):
                    end = filled + (4 << (WINDOW - length - 1))
                    _fill(filled, end, _step(table, symbol, code, length, next_bit))
                    filled = end
            code, index = code + 1, index + 1
        table.limit[length] = code << (LONGEST_CODE - length)
        code <<= 1
    _fill(filled, address + LONG_STEP, 0)
    return True


@routine(forceinline=True)
def _fill(start: int, end: int, step: int) -> None:
    """It may go on past `end`, into steps that are filled later."""
    while start < end:
        fill_64_bytes(start, step)
        start += 4 * FILL_STEPS


@routine(forceinline=True)
def _step(table: Record, symbol: int, code: int, length: int, next_bit: int) -> int:
    """F.1.2.2: a symbol is a run of zeros and a size. Figure F.12: a value that starts with 0 is negative."""
    zeros, size = symbol >> 4, symbol & 15
    if table.is_ac and size == 0 and symbol != SIXTEEN_ZEROS:
        zeros = 63
    addend = -(code << size) - (1 - next_bit) * ((1 << size) - 1)
    return -(length + size) & 0xFF | 2 * zeros << 8 | addend << 16


@routine(forceinline=True)
def long_step(address: int, bits: int) -> int:
    """Figure F.16, for 17 bits that the window has no step for. Returns a step's address, or 0 if they are no code."""
    table, length = record_at(address, TABLE), WINDOW
    for shorter in range(WINDOW, LONGEST_CODE + 1):
        length += bits >> 1 >= table.limit[shorter]
    if length > LONGEST_CODE:
        return 0
    code, next_bit = bits >> (LONGEST_CODE + 1 - length), bits >> (LONGEST_CODE - length) & 1
    symbol = load_u8(address + SYMBOLS + (code + table.offset[length] & 255))
    store_32(address + LONG_STEP, _step(table, symbol, code, length, next_bit))
    return address + LONG_STEP
