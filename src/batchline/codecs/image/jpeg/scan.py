"""Finding any block in the scan of a sequential JPEG, inside kernels.

A scan is a run of MCUs, the tiles of the picture, row by row. An MCU holds a few 8x8 blocks of each component.
A block is its DC value, as a difference from the component's previous one, and then up to 63 AC coefficients.
"""

import numpy as np

from batchline.codecs.image.jpeg.bits import Record, Word, inlined, peek, routine, signed
from batchline.codecs.image.jpeg.huffman import (
    ADVANCE,
    BITS,
    DC_SIZES,
    LONGEST_CODE,
    SUMMABLE,
    VALUE_SIZE,
    WINDOW,
    add_strides,
    next_step,
    read_table,
)
from batchline.codecs.image.jpeg.whole import (
    BASELINE,
    EXTENDED,
    FIRST_RESTART,
    HUFFMAN_TABLES,
    LONGEST_SIDE,
    RESTART_INTERVAL,
    SCAN,
)
from batchline.core.jit import Bytes, Ints, OutInts

MAX_COMPONENTS, MAX_BLOCKS = 3, 10
TABLES, FIRST_AC_TABLE = 8, 4
LONGEST_BLOCK_BYTES = 256
# A point of the index is one int64: a bit position, above the previous DC value of each component.
DC_BITS = 11
DC_BIAS = 1 << (DC_BITS - 1)

LAYOUT = np.dtype(
    [
        *((name, "i8") for name in ("frame_at", "scan_at", "stream_at")),  # offsets in the file
        *((name, "i8") for name in ("height", "width", "mcu_height", "mcu_width", "mcus_across", "mcus")),
        ("interval", "i8"),  # the MCUs from one restart marker to the next
        ("spacing", "i8"),  # the MCUs from one point of the index to the next
        ("table_at", "i8", TABLES),  # of each definition that the scan uses
        ("blocks", "i8"),  # in an MCU; for each of them:
        ("component", "i8", MAX_BLOCKS),
        ("dc_table", "i8", MAX_BLOCKS),
        ("ac_table", "i8", MAX_BLOCKS),
    ]
)
CURSOR = np.dtype([("mcu", "i8"), ("position", "i8"), ("dc", "i8", MAX_COMPONENTS)])


@routine
def _uint16(data: Bytes, at: int) -> int:
    return signed(data[at]) << 8 | signed(data[at + 1])


@routine
def read_header(layout: Record, data: Bytes) -> bool:
    """Find the segments up to the first scan. `layout` starts out as zeros."""
    at = 2
    while at + 4 <= len(data) and data[at] == 0xFF:
        marker, end = data[at + 1], at + 2 + _uint16(data, at + 2)
        if end < at + 4 or end > len(data) or marker < BASELINE or FIRST_RESTART <= marker < SCAN or marker == 0xFF:
            break
        if marker == SCAN:
            layout.scan_at, layout.stream_at = at, end
            return bool(layout.frame_at)
        if BASELINE <= marker <= EXTENDED and end >= at + 10 and end == at + 10 + 3 * data[at + 9]:
            layout.frame_at = at
        elif marker == RESTART_INTERVAL and end == at + 6:
            layout.interval = _uint16(data, at + 4)
        elif marker == HUFFMAN_TABLES:
            at += 4
            while at + 1 + LONGEST_CODE <= end:
                symbols = 0
                for length in range(1, LONGEST_CODE + 1):
                    symbols += data[at + length]
                is_ac, number = divmod(signed(data[at]), 16)
                if is_ac > 1 or number >= FIRST_AC_TABLE or symbols > (256 if is_ac else DC_SIZES):
                    return False
                layout.table_at[FIRST_AC_TABLE * is_ac + number] = at + 1
                at += 1 + LONGEST_CODE + symbols
            if at != end:
                break
        at = end
    return False


@routine
def read_layout(layout: Record, data: Bytes) -> bool:
    """Work out the MCUs. Tells whether the picture is one scan of 8-bit grey or colour."""
    frame, scan = layout.frame_at, layout.scan_at
    components = signed(data[frame + 9])
    if data[frame + 4] != 8 or not 0 < components <= MAX_COMPONENTS:
        return False
    if layout.stream_at != scan + 8 + 2 * components or data[scan + 4] != components:
        return False
    for component in range(components):
        name, sampling = data[frame + 10 + 3 * component], signed(data[frame + 11 + 3 * component])
        across, down = (1, 1) if components == 1 else (sampling >> 4, sampling & 15)
        tables = signed(data[scan + 6 + 2 * component])
        if name != data[scan + 5 + 2 * component] or max(tables >> 4, tables & 15) >= FIRST_AC_TABLE:
            return False
        if not 0 < across * down <= MAX_BLOCKS - layout.blocks:
            return False
        layout.mcu_height, layout.mcu_width = max(layout.mcu_height, 8 * down), max(layout.mcu_width, 8 * across)
        for block in range(layout.blocks, layout.blocks + across * down):
            layout.component[block] = component
            layout.dc_table[block], layout.ac_table[block] = tables >> 4, FIRST_AC_TABLE + (tables & 15)
        layout.blocks += across * down
    layout.height, layout.width = _uint16(data, frame + 5), _uint16(data, frame + 7)
    layout.mcus_across = -(-layout.width // layout.mcu_width)
    layout.mcus = layout.mcus_across * -(-layout.height // layout.mcu_height)
    layout.interval = layout.interval or layout.mcus
    return bool(layout.mcus and max(layout.height, layout.width) <= LONGEST_SIDE)


@routine
def read_tables(tables: Record, layout: Record, data: Bytes) -> bool:
    for block in range(layout.blocks):
        if not (layout.table_at[layout.dc_table[block]] and layout.table_at[layout.ac_table[block]]):
            return False
    for number in range(TABLES):
        if layout.table_at[number]:
            if not read_table(tables[number], data, layout.table_at[number], number < FIRST_AC_TABLE):
                return False
            if number >= FIRST_AC_TABLE:
                add_strides(tables[number])
    return True


@inlined
def pass_dc(cursor: Record, stream: Bytes, table: Record, component: int) -> bool:
    """Move past a block's DC difference, and add it to the component's value."""
    word = peek(stream, cursor.position)
    step = next_step(table, word)
    size = step >> VALUE_SIZE
    mask = (1 << size) - 1
    value = signed(word >> Word(1) >> Word(63 - (step & BITS))) & mask
    dc = cursor.dc[component] + value - mask * (value <= mask >> 1)  # a leading 0 bit makes it negative
    cursor.dc[component] = dc
    cursor.position += step & BITS
    return bool(step != 0 and -DC_BIAS <= dc < DC_BIAS)


@inlined
def pass_ac(cursor: Record, stream: Bytes, table: Record) -> bool:
    """Move past the rest of a block, several symbols at a time. This loop is nearly all the cost of indexing."""
    strides, position, coefficient = table.strides, cursor.position, 1
    word = peek(stream, position)
    while coefficient < 64:
        stride = signed(strides[Word(1 << WINDOW) + (word >> Word(64 - WINDOW))])
        if coefficient + (stride >> ADVANCE & 0xFF) >= 64:  # the block may end part way, or the code is long
            stride = next_step(table, word) & SUMMABLE
            if stride == 0:
                return False
        # Loading from the old position lets the load overlap the lookup.
        word = peek(stream, position) << Word(stride & 63)
        position += stride & BITS
        coefficient += stride >> ADVANCE  # END_OF_BLOCK takes it past 64
    cursor.position = position
    return True


@routine
def restart(cursor: Record, layout: Record, ends: Ints) -> None:
    """At the start of a restart interval, the stream goes on at a whole byte and DC values start from zero."""
    if cursor.mcu % layout.interval == 0:
        cursor.position = 8 * ends[cursor.mcu // layout.interval - 1] if cursor.mcu else 0
        for component in range(MAX_COMPONENTS):
            cursor.dc[component] = 0


@routine
def pass_mcus(cursor: Record, stream: Bytes, layout: Record, tables: Record, stop: int, end: int) -> bool:
    """Move to the MCU `stop`, within one restart interval, which ends at bit `end`."""
    for _ in range(cursor.mcu, stop):
        for block in range(layout.blocks):
            if not (
                cursor.position <= end
                and pass_dc(cursor, stream, tables[layout.dc_table[block]], layout.component[block])
                and pass_ac(cursor, stream, tables[layout.ac_table[block]])
            ):
                return False
    cursor.mcu = stop
    return bool(cursor.position <= end)


@routine
def walk(points: OutInts, cursor: Record, stream: Bytes, ends: Ints, layout: Record, tables: Record) -> bool:
    """Fill in the index. Tells whether the whole scan is flawless, with no bad code and no byte too few or many."""
    for interval in range(len(ends)):
        restart(cursor, layout, ends)
        last, end = min(cursor.mcu + layout.interval, layout.mcus), 8 * ends[interval]
        while cursor.mcu < last:
            point = cursor.mcu // layout.spacing
            if cursor.mcu == point * layout.spacing:
                packed = cursor.position
                for component in range(MAX_COMPONENTS):
                    packed = packed << DC_BITS | cursor.dc[component] + DC_BIAS
                points[point] = packed
            if not pass_mcus(cursor, stream, layout, tables, min((point + 1) * layout.spacing, last), end):
                return False
        if end - cursor.position >= 8:
            return False
    return True


@routine
def jump(cursor: Record, points: Ints, layout: Record, mcu: int) -> None:
    """Go to the index's last point that is not after `mcu`, if that is a step forward."""
    point = mcu // layout.spacing
    if point * layout.spacing > cursor.mcu and point < len(points):
        packed = points[point]
        for component in range(MAX_COMPONENTS - 1, -1, -1):
            cursor.dc[component] = (packed & (2 * DC_BIAS - 1)) - DC_BIAS
            packed >>= DC_BITS
        cursor.mcu, cursor.position = point * layout.spacing, packed & (1 << 64 - MAX_COMPONENTS * DC_BITS) - 1
