"""The kernel that cuts a small JPEG out of a large one, bit for bit, with no decoding."""

import numpy as np

from batchline.codecs.image.jpeg.bits import WRITER, Record, copy_bits, put_bits, put_byte, routine, signed, unstuff
from batchline.codecs.image.jpeg.huffman import TABLE, put_complete_dc_table
from batchline.codecs.image.jpeg.scan import (
    CURSOR,
    FIRST_AC_TABLE,
    LAYOUT,
    LONGEST_BLOCK_BYTES,
    MAX_BLOCKS,
    MAX_COMPONENTS,
    TABLES,
    jump,
    pass_ac,
    pass_dc,
    pass_mcus,
    read_header,
    read_layout,
    read_tables,
    restart,
    walk,
)
from batchline.codecs.image.jpeg.whole import END, HUFFMAN_TABLES, RESTART_INTERVAL
from batchline.core.jit import Bytes, Ints, OutBytes, OutInts, kernel

REFUSED = (0, 0, 0, 0, 0)
HEADER_GROWTH = 2048  # four DC tables and a restart interval
LONGEST_MCU_BYTES = 2 * MAX_BLOCKS * LONGEST_BLOCK_BYTES  # even if every byte is stuffed
NARROWEST = 8  # libjpeg upsamples very narrow pictures differently

_STATE = np.dtype([("layout", LAYOUT), ("cursor", CURSOR), ("writer", WRITER), ("written_dc", "i8", MAX_COMPONENTS)])


@kernel()
def splice(
    data: Bytes, points: OutInts, is_indexed: bool, top: int, left: int, bottom: int, right: int, out: OutBytes
) -> tuple[int, int, int, int, int]:
    """Write to `out` a JPEG of the MCUs around a box. Gives its size and its own box, or REFUSED.

    Unless `is_indexed`, the whole scan is checked and `points` is filled first.
    """
    states = np.zeros(1, _STATE)
    state = states[0]
    layout, cursor = state.layout, state.cursor
    tables = np.empty(TABLES, TABLE)
    if not (read_header(layout, data) and read_layout(layout, data) and read_tables(tables, layout, data)):
        return REFUSED
    if not (len(points) and 0 <= top < bottom <= layout.height and 0 <= left < right <= layout.width):
        return REFUSED
    if layout.mcus > 4 * len(data) or len(out) < layout.stream_at + HEADER_GROWTH:  # a block has at least 2 bits
        return REFUSED
    layout.spacing = -(-layout.mcus // len(points))
    stream = np.empty(len(data) + 2 * LONGEST_BLOCK_BYTES, np.uint8)
    ends = np.empty(-(-layout.mcus // layout.interval), np.int64)
    if not unstuff(data, layout.stream_at, stream, ends):
        return REFUSED
    if not (is_indexed or walk(points, cursor, stream, ends, layout, tables)):
        return REFUSED

    top, bottom = _widened(top, bottom, layout.mcu_height, layout.height)
    left, right = _widened(left, right, layout.mcu_width, layout.width)
    if not _put_header(out, state.writer, data, layout, tables, bottom - top, right - left):
        return REFUSED
    cursor.mcu = -1
    for row in range(top // layout.mcu_height, -(-bottom // layout.mcu_height)):
        start = row * layout.mcus_across + left // layout.mcu_width
        row_stop = row * layout.mcus_across - (-right // layout.mcu_width)
        while start < row_stop:
            stop = min(row_stop, (start // layout.interval + 1) * layout.interval)
            if not _put_run(out, state, stream, ends, points, tables, start, stop):
                return REFUSED
            start = stop
    padding = -state.writer.pending_count % 8
    put_bits(out, state.writer, (1 << padding) - 1, padding)
    _put_uint16(out, state.writer, 0xFF00 | END)
    return state.writer.size, top, left, bottom, right


@routine
def _widened(start: int, stop: int, mcu: int, size: int) -> tuple[int, int]:
    """Whole MCUs around a span. Upsampled colour draws on a pixel's neighbours, so they are taken in too."""
    margin = 1 if mcu > 8 else 0
    start = max(0, min(start - margin, size - NARROWEST))
    return start - start % mcu, min(size, -(-(stop + margin) // mcu) * mcu)


@routine
def _put_uint16(out: OutBytes, writer: Record, value: int) -> None:
    put_byte(out, writer, value >> 8)
    put_byte(out, writer, value)


@routine
def _put_header(
    out: OutBytes, writer: Record, data: Bytes, layout: Record, tables: Record, height: int, width: int
) -> bool:
    """The file's own header, so that libjpeg judges both alike, with later segments that override parts of it."""
    for at in range(np.uint64(layout.scan_at)):
        out[at] = data[at]
    writer.size = layout.frame_at + 5
    _put_uint16(out, writer, height)
    _put_uint16(out, writer, width)
    writer.size = layout.scan_at
    for value in (0xFF00 | RESTART_INTERVAL, 4, 0, 0xFF00 | HUFFMAN_TABLES, 0):
        _put_uint16(out, writer, value)
    length_at = writer.size - 2
    for number in range(FIRST_AC_TABLE):
        if layout.table_at[number]:
            put_byte(out, writer, number)
            if not put_complete_dc_table(out, writer, tables[number], data, layout.table_at[number]):
                return False
    out[length_at], out[length_at + 1] = divmod(writer.size - length_at, 256)
    for at in range(layout.scan_at, layout.stream_at):
        put_byte(out, writer, signed(data[at]))
    return True


@routine
def _put_run(
    out: OutBytes, state: Record, stream: Bytes, ends: Ints, points: Ints, tables: Record, start: int, stop: int
) -> bool:
    """Append the MCUs from `start` to `stop`, which lie in one restart interval."""
    layout, cursor, writer = state.layout, state.cursor, state.writer
    end = 8 * ends[start // layout.interval]
    cursor.mcu = max(cursor.mcu, start - start % layout.interval)
    restart(cursor, layout, ends)
    jump(cursor, points, layout, start)
    if not pass_mcus(cursor, stream, layout, tables, start, end) or writer.size + LONGEST_MCU_BYTES > len(out):
        return False

    # The first MCU follows another one than in the file, so its DC differences are written anew.
    for block in range(layout.blocks):
        component, dc_table = layout.component[block], tables[layout.dc_table[block]]
        if not (cursor.position <= end and pass_dc(cursor, stream, dc_table, component)):
            return False
        _put_dc(out, writer, dc_table, cursor.dc[component] - state.written_dc[component])
        state.written_dc[component] = cursor.dc[component]
        position = cursor.position
        if not pass_ac(cursor, stream, tables[layout.ac_table[block]]):
            return False
        copy_bits(out, writer, stream, position, cursor.position)
    cursor.mcu += 1

    position = cursor.position
    is_last = stop % layout.interval == 0 or stop == layout.mcus  # then no point marks where this interval ends
    jump(cursor, points, layout, stop - is_last)
    if not pass_mcus(cursor, stream, layout, tables, stop, end):
        return False
    if not 0 <= (cursor.position - position) // 4 <= len(out) - writer.size - LONGEST_MCU_BYTES:
        return False
    copy_bits(out, writer, stream, position, cursor.position)
    for component in range(MAX_COMPONENTS):
        state.written_dc[component] = cursor.dc[component]
    return True


@routine
def _put_dc(out: OutBytes, writer: Record, table: Record, difference: int) -> None:
    size = 0
    while abs(difference) >> size:
        size += 1
    value = difference if difference >= 0 else difference + (1 << size) - 1
    put_bits(out, writer, table.codes[size] << size | value, table.code_lengths[size] + size)
