"""The JPEG kernel: it keeps four lanes supplied with Huffman streams, and takes each picture through the stages.

A lane can begin wherever the position and the DC values are known: at the start of a restart interval, or at a point.
An idle lane takes the next such span of a picture that is open, and opens another only if there is none. So the lanes
share the rows of one picture if it has points or restart markers, and otherwise each has a picture of its own.

A picture with points is decoded only in its window. Any other goes through the Huffman stage whole, which finds every
flaw that libjpeg would, but only the window is transformed.

Safety: a lane begins a run only at a position within its restart interval, and a span ends within the picture and that
interval. A slot is freed only once no lane is in it. A picture is opened only into a free slot, and there are as
many sets of tables as slots, so one set is unused. Buffers have the sizes that `measure_job` found.
"""

from batchline.codecs.image.jpeg.colour import write_pixels
from batchline.codecs.image.jpeg.huffman import begin_run, decode_four, decode_one, select_tables
from batchline.codecs.image.jpeg.idct import clear_tile, stage_block, transform_tile
from batchline.codecs.image.jpeg.points import DC_BIAS, DC_BITS, check_entry, enter_at_point, note_point, seal_entry
from batchline.codecs.image.jpeg.records import (
    BLOCK_BYTES,
    COMPONENTS,
    DECODED,
    JOB,
    LANES,
    PICTURE,
    REFUSED,
    RUN_BLOCKS,
    TILE_BLOCKS,
    Record,
)
from batchline.codecs.image.jpeg.stream import interval_start, unstuff
from batchline.codecs.image.jpeg.tables import build_set, clear_table, is_built_from
from batchline.codecs.image.jpeg.window import place_blocks
from batchline.core.jit import kernel, routine
from batchline.core.vectors import fill_64_bytes, load_64, load_i16, prefetch, record_at

PICTURE_BYTES = PICTURE.itemsize
FINISHED = -1


@kernel(_nrt=False, no_cfunc_wrapper=False)
def decode_next(address: int) -> int:
    """Go on with the JOB at an address. Returns FINISHED or, if the job pauses, the number of a decoded picture."""
    job = record_at(address, JOB)
    if not job.taken:
        clear_table(job.tables)
    while True:
        count = 0
        for number in range(LANES):
            lane = job.lanes[number]
            while not lane.is_busy:
                place = _slot_with_spans(job)
                if place >= 0:
                    _begin_span(lane, job.slots[place], place)
                elif not _open_picture(job):
                    break
            if lane.is_busy:
                job.busy[count], count = number, count + 1
        if not count:
            return FINISHED
        lane = _decode_until_idle(job, count)
        slot = job.slots[lane.slot]
        picture = record_at(slot.picture, PICTURE)
        lane.is_busy, slot.lanes = False, slot.lanes - 1
        if picture.outcome == REFUSED:
            slot.next_mcu = picture.mcus
        if slot.lanes or slot.next_mcu < picture.mcus:
            continue
        slot.picture = 0
        if picture.outcome == REFUSED or (slot.staged and not transform_tile(slot, job.scratch)):
            picture.outcome = REFUSED
            continue
        write_pixels(picture, slot.planes, job.lines, job.channels)
        if slot.is_noting:
            seal_entry(slot, picture)
        picture.outcome, job.decoded, job.new_entries = DECODED, job.decoded + 1, job.new_entries + slot.is_noting
        if job.pauses:
            return int(slot.number)


@routine
def _slot_with_spans(job: Record) -> int:
    for place in range(job.slot_count):
        slot = job.slots[place]
        if slot.picture and slot.next_mcu < record_at(slot.picture, PICTURE).mcus:
            return place
    return -1


@routine
def _open_picture(job: Record) -> bool:
    """Put the next picture in a slot, or refuse it. Tells whether there was a picture and a free slot."""
    place = 0
    while place < job.slot_count and job.slots[place].picture:
        place += 1
    if place == job.slot_count or job.taken == job.count:
        return False
    slot = job.slots[place]
    slot.number, job.taken = load_64(job.order + 8 * job.taken), job.taken + 1
    address = job.pictures + slot.number * PICTURE_BYTES
    picture = record_at(address, PICTURE)
    slot.table_set = _find_tables(job, picture)
    if slot.table_set < 0 or not unstuff(picture, slot.stream):
        picture.outcome = REFUSED
        return True
    slot.picture, slot.layout = address, slot.table_set << 3 | picture.mcu_blocks
    for component in range(COMPONENTS):
        slot.layout = slot.layout << 4 | picture.dc_table[component] << 2 | picture.ac_table[component]
    place_blocks(slot, picture)
    clear_tile(slot)
    check_entry(slot, picture)
    slot.next_mcu = _next_in_window(picture, 0) if slot.is_indexed else 0
    return True


@routine
def _find_tables(job: Record, picture: Record) -> int:
    """The set that has the picture's Huffman tables, built now if none has. Returns -1 if they are not sound."""
    used = 0
    for table_set in range(job.built_sets):
        if is_built_from(job.tables, table_set, picture):
            return table_set
    for place in range(job.slot_count):
        if job.slots[place].picture:
            used |= 1 << job.slots[place].table_set
    table_set = 0
    while used >> table_set & 1:
        table_set += 1
    job.built_sets = max(job.built_sets, table_set + 1)
    return table_set if build_set(job.tables, table_set, picture) else -1


@routine
def _next_in_window(picture: Record, mcu: int) -> int:
    """The first MCU from this one on that is in the window, or else the number of MCUs."""
    row, column = mcu // picture.mcus_across, mcu % picture.mcus_across
    if row < picture.first_row or column >= picture.end_column:
        row, column = max(row + 1, picture.first_row), 0
    found: int = (
        row * picture.mcus_across + max(column, picture.first_column) if row < picture.end_row else picture.mcus
    )
    return found


@routine
def _begin_span(lane: Record, slot: Record, place: int) -> None:
    """Give a lane the slot's next restart interval or, if it has points, the next row of its window."""
    picture, wanted = record_at(slot.picture, PICTURE), slot.next_mcu
    interval = wanted // picture.interval
    start, end = interval * picture.interval, min((interval + 1) * picture.interval, picture.mcus)
    lane.position, lane.limit = interval_start(slot.stream, interval), interval_start(slot.stream, interval + 1)
    for component in range(COMPONENTS):
        lane.dc[component] = 0
    slot.next_mcu = end
    if slot.is_indexed:
        spacing, point = slot.spacing, wanted // slot.spacing
        if point * spacing > start:
            start = point * spacing
            enter_at_point(lane, picture, point, interval_start(slot.stream, 0))
            lane.position = min(lane.position, lane.limit)
        row_end = wanted - wanted % picture.mcus_across + picture.end_column
        # The next row would be entered inside this span, so this one goes on to a point where the next can begin.
        if _next_in_window(picture, row_end) // spacing * spacing < row_end:
            row_end = -(-row_end // spacing) * spacing
        end = min(end, row_end)
        slot.next_mcu = _next_in_window(picture, end)
    lane.is_busy, lane.slot, lane.mcu, lane.span_end, slot.lanes = True, place, start, end, slot.lanes + 1
    lane.row, lane.column = start // picture.mcus_across, start % picture.mcus_across
    if lane.layout != slot.layout:
        select_tables(lane, slot, picture)
    _continue_span(lane, slot, picture)


@routine
def _continue_span(lane: Record, slot: Record, picture: Record) -> None:
    """Begin the lane's next run. While points are noted, each begins one."""
    lane.run_end = min(lane.mcu + RUN_BLOCKS // picture.mcu_blocks, lane.span_end)
    if slot.is_noting:
        point = lane.mcu // slot.spacing
        if lane.mcu == point * slot.spacing:
            note_point(lane, picture, point, interval_start(slot.stream, 0))
        lane.run_end = min(lane.run_end, (point + 1) * slot.spacing)
    begin_run(lane, (lane.run_end - lane.mcu) * picture.mcu_blocks)


@routine
def _decode_until_idle(job: Record, count: int) -> Record:
    """Decode run after run in the busy lanes, until one ends its span or meets a flaw. Returns that lane."""
    for place in range(count, LANES):  # a lane that is given twice does the same work twice, which costs little
        job.busy[place] = job.busy[0]
    a, b, c, d = job.lanes[job.busy[0]], job.lanes[job.busy[1]], job.lanes[job.busy[2]], job.lanes[job.busy[3]]
    while True:
        lane = a
        if count == 1:
            decode_one(job.tables, lane)
        else:
            lane = job.lanes[job.busy[decode_four(job.tables, a, b, c, d)]]
        slot = job.slots[lane.slot]
        picture = record_at(slot.picture, PICTURE)
        is_sound = (
            _collect_run(lane, slot, picture, job.scratch) and lane.at == lane.stop and lane.position <= lane.limit
        )
        # Without points, a span is an interval. That is padded to a whole byte (F.1.2.3), and libjpeg warns of more.
        has_spare_bytes = lane.mcu == lane.span_end and not slot.is_indexed and lane.limit - lane.position >= 8
        if not is_sound or has_spare_bytes:
            picture.outcome = REFUSED
        if lane.mcu == lane.span_end or picture.outcome == REFUSED:
            return lane
        _continue_span(lane, slot, picture)


@routine
def _collect_run(lane: Record, slot: Record, picture: Record, scratch: int) -> bool:
    """Add up the run's DC differences (F.2.2.1), stage its blocks that are in the window, and zero them all.

    Tells whether every value is small enough to be decoded as libjpeg-turbo would, and to be kept in a point.
    """
    at, row, column, is_exact, excess = lane.coefficients, lane.row, lane.column, True, 0
    for _ in range(lane.mcu, lane.run_end):
        is_wanted = picture.first_row <= row < picture.end_row and picture.first_column <= column < picture.end_column
        for number in range(picture.mcu_blocks):
            block = slot.blocks[number]
            lane.dc[block.component] = dc = lane.dc[block.component] + load_i16(at)
            excess |= (dc + DC_BIAS) >> DC_BITS
            if is_wanted:
                place = slot.staged
                slot.staged_at[place] = block.origin + row * block.down + column * block.across
                slot.staged_stride[place], slot.staged = block.stride, place + 1
                prefetch(slot.staged_at[place] + (column & 7) * block.stride + 64)  # where the next blocks will go
                stage_block(at, dc, block.quantization, slot.tile, place)
                if place + 1 == TILE_BLOCKS:
                    is_exact &= transform_tile(slot, scratch)
            fill_64_bytes(at, 0)
            fill_64_bytes(at + 64, 0)
            at += BLOCK_BYTES
        row, column = (row, column + 1) if column + 1 < picture.mcus_across else (row + 1, 0)
    lane.mcu, lane.row, lane.column = lane.run_end, row, column
    return is_exact and not excess
