"""The scan's entropy-coded bytes, without the zeros that are stuffed after each 0xFF (F.1.2.3) or restart markers.

A stream buffer holds the address at which each restart interval starts and the last one ends, and then the bytes.

Safety: each byte that is written stands for one that was read, so there are fewer than the file has, and a vector is
copied only while a whole one is left to read. A restart marker is noted only while there are intervals left.
"""

from batchline.codecs.image.jpeg.libjpeg import END, FIRST_RESTART
from batchline.codecs.image.jpeg.records import RUN_BLOCKS, Record
from batchline.core.jit import routine
from batchline.core.vectors import Operand, load_64, load_u8, machine_code, store_8, store_64

STEP = 64  # bytes that are searched at a time
LONGEST_SYMBOL_BITS = 16 + 15
# A run begins within the stream, but is not stopped at its end. Then the last symbol is read as part of 8 bytes.
MARGIN = RUN_BLOCKS * 64 * LONGEST_SYMBOL_BITS // 8 + 8


@routine
def _intervals(picture: Record) -> int:
    count: int = -(-picture.mcus // picture.interval)
    return count


@routine
def stream_bytes(picture: Record) -> int:
    """The size of a stream buffer for this picture."""
    size: int = 8 * (_intervals(picture) + 1) + picture.size - picture.scan + MARGIN
    return size


@routine
def interval_start(stream: int, interval: int) -> int:
    """The position of an interval's first bit, which is also where the one before it ends."""
    return 8 * load_64(stream + 8 * interval)


@machine_code
def _copy_to_marker(source: Operand, target: Operand) -> Operand:
    """Copy STEP bytes, and count those before the first 0xFF."""
    data = source.load(8, STEP)
    target.store(data)
    return data.lanes_equal_to(-1).trailing_zeros()


@routine
def unstuff(picture: Record, stream: int) -> bool:
    """Fill a stream buffer. Tells whether the scan has just the restart markers that it should, and then the end."""
    at, end = picture.file + picture.scan, picture.file + picture.size
    intervals, interval = _intervals(picture), 0
    to = stream + 8 * (intervals + 1)
    store_64(stream, to)
    while at + 2 <= end:
        if at + STEP + 2 <= end:
            count = _copy_to_marker(at, to)
            if count == STEP:
                at, to = at + STEP, to + STEP
                continue
            at, to = at + count, to + count
        byte, following = load_u8(at), load_u8(at + 1)
        if byte != 0xFF or following == 0:
            store_8(to, byte)
            at, to = at + 1 + (byte == 0xFF), to + 1
            continue
        at, interval = at + 2, interval + 1
        store_64(stream + 8 * interval, to)
        if interval == intervals:
            return following == END
        if following != FIRST_RESTART + (interval - 1) % 8:
            return False
    return False
