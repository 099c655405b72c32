"""Bits to coefficients (F.2.2), in four streams at once.

In one stream, each symbol must wait for the one before it, and the end of a block is a branch that cannot be predicted.
So `_decode_symbol` has no such branch, and the processor overlaps its work on four lanes.

A lane's buffer holds a run of blocks, in zigzag order and at first all zeros. SELECTORS bytes after each coefficient
lies the number that selects its Huffman table. So a lane is only two numbers: its position in the stream, and the
address of the next coefficient. The first coefficient past the run selects the empty table, which stops the lane.

Safety: a symbol moves `at` no further than its block's last coefficient, and then by one. So `at` meets the start of
every block, and cannot pass the end of the run. There are thus at most 64 symbols a block, which `stream.MARGIN` allows
for. A selector is only ever the offset of the empty table or of one that is built, and the index has WINDOW bits.
"""

from batchline.codecs.image.jpeg.records import BLOCK_BYTES, RUN_BLOCKS, Record
from batchline.codecs.image.jpeg.tables import WINDOW, long_step, table_offset
from batchline.core.jit import routine
from batchline.core.vectors import (
    Operand,
    fill_64_bytes,
    load_i8,
    load_u8,
    load_u16,
    machine_code,
    rarely,
    store_16,
)

SELECTORS = (RUN_BLOCKS + 1) * BLOCK_BYTES
LANE_BYTES = 2 * SELECTORS  # at an address that is a multiple of BLOCK_BYTES
LAST_COEFFICIENT = BLOCK_BYTES - 2


@routine
def select_tables(lane: Record, slot: Record, picture: Record) -> None:
    """Set a lane's buffer up for a picture, with every coefficient zero. Selectors count in units of four bytes."""
    for number in range(RUN_BLOCKS + 1):
        component, at = slot.blocks[number % picture.mcu_blocks].component, lane.coefficients + number * BLOCK_BYTES
        ac = table_offset(slot.table_set, picture.ac_table[component]) // 4
        for half in range(at, at + BLOCK_BYTES, 64):
            fill_64_bytes(half, 0)
            fill_64_bytes(half + SELECTORS, ac << 16 | ac)
        store_16(at + SELECTORS, table_offset(slot.table_set, picture.dc_table[component]) // 4)
    lane.layout, lane.first_selector = slot.layout, load_u16(lane.coefficients + SELECTORS)
    lane.stop = lane.coefficients


@routine
def begin_run(lane: Record, blocks: int) -> None:
    """Have the lane decode whole MCUs of so many blocks in all, from 1 to RUN_BLOCKS."""
    store_16(lane.stop + SELECTORS, lane.first_selector)
    lane.at, lane.stop = lane.coefficients, lane.coefficients + blocks * BLOCK_BYTES
    store_16(lane.stop + SELECTORS, 0)


@machine_code
def _bits_at(position: Operand) -> Operand:
    """The next 57 bits or more, from the top bit down."""
    return (position >> 3).load(64).bytes_reversed() << (position & 7)


@machine_code
def _leading(bits: Operand, minus_count: Operand) -> Operand:
    """The first of the bits, as a number."""
    return bits.shifted_down(minus_count & 63)


@routine(forceinline=True)
def _decode_symbol(tables: int, position: int, at: int) -> tuple[int, int, bool]:
    """Returns the lane's two numbers, and whether it has stopped, at the end of its run or at bits that are no code."""
    bits, table = _bits_at(position), tables + 4 * load_u16(at + SELECTORS)
    step = table + 4 * _leading(bits, -WINDOW)
    minus_count = load_i8(step)
    if rarely(minus_count == 0):
        step = long_step(table, _leading(bits, -17))
        if not step:
            return position, at, True
        minus_count = load_i8(step)
    # The end of a block writes a zero as its last coefficient. Like libjpeg, a run that is too long ends there too.
    at = min(at + load_u8(step + 1), at | LAST_COEFFICIENT)
    store_16(at, _leading(bits, minus_count) + load_u16(step + 2))
    return position - minus_count, at + 2, False


@routine(forceinline=False)
def decode_four(tables: int, a: Record, b: Record, c: Record, d: Record) -> int:
    """Decode until a lane stops, and return its place among the four. A lane may be given more than once."""
    a_position, b_position, c_position, d_position = a.position, b.position, c.position, d.position
    a_at, b_at, c_at, d_at = a.at, b.at, c.at, d.at
    while True:
        a_position, a_at, has_stopped = _decode_symbol(tables, a_position, a_at)
        if has_stopped:
            place = 0
            break
        b_position, b_at, has_stopped = _decode_symbol(tables, b_position, b_at)
        if has_stopped:
            place = 1
            break
        c_position, c_at, has_stopped = _decode_symbol(tables, c_position, c_at)
        if has_stopped:
            place = 2
            break
        d_position, d_at, has_stopped = _decode_symbol(tables, d_position, d_at)
        if has_stopped:
            place = 3
            break
    # A lane's first place is never behind its others, and is where it stops, so that one is saved last.
    d.position, c.position, b.position, a.position = d_position, c_position, b_position, a_position
    d.at, c.at, b.at, a.at = d_at, c_at, b_at, a_at
    return place


@routine
def decode_one(tables: int, lane: Record) -> None:
    """Decode until a lone lane stops."""
    position, at, has_stopped = lane.position, lane.at, False
    while not has_stopped:
        position, at, has_stopped = _decode_symbol(tables, position, at)
    lane.position, lane.at = position, at
