"""Planning a job: the box of each picture, the order of the pictures, and the place of each buffer in one memory."""

import numpy as np

from batchline.codecs.image.jpeg.colour import LINES_BYTES
from batchline.codecs.image.jpeg.huffman import LANE_BYTES
from batchline.codecs.image.jpeg.idct import SCRATCH_BYTES, TILE_BYTES
from batchline.codecs.image.jpeg.records import BLOCK_BYTES, LANES, WAITING, Jobs, Pictures, Record
from batchline.codecs.image.jpeg.stream import stream_bytes
from batchline.codecs.image.jpeg.tables import TABLES_BYTES
from batchline.codecs.image.jpeg.window import place_window, plane_start
from batchline.core.jit import OutBytes, OutInts, OutInts2D, kernel, routine
from batchline.core.vectors import store_64

SLOTS_BYTES = 96 << 20  # pictures are decoded side by side only while they fit this
LEAST_INDEXED_BYTES = 12_000  # a smaller file is decoded about as soon as its entry is read
BYTES_PER_POINT = 200  # of a file, so that entries take 4% of the data


@kernel(nogil=False, _nrt=False)
def measure_job(jobs: Jobs, pictures: Pictures, boxes: OutInts2D, channels: int, pauses: bool) -> int:
    """Begin a job that decodes an upright box of each ordinary picture. Returns the bytes of memory that it needs."""
    job = jobs[0]
    job.pictures, job.channels, job.pauses = np.int64(pictures.ctypes.data), channels, pauses
    for number in range(len(pictures)):
        picture = pictures[number]
        picture.outcome, picture.points, picture.entry, picture.has_new_entry = WAITING, 0, 0, False
        if picture.is_ordinary:
            place_window(picture, boxes[number, 0], boxes[number, 1], boxes[number, 2], boxes[number, 3], channels)
            if picture.size >= LEAST_INDEXED_BYTES and picture.target_size < picture.height * picture.width * channels:
                picture.points = picture.size // BYTES_PER_POINT - 1
                job.entries_bytes += 8 * (1 + picture.points)
            job.stream_bytes = max(job.stream_bytes, stream_bytes(picture))
            job.planes_bytes = max(job.planes_bytes, plane_start(picture, picture.components))
            job.pixels_bytes = max(job.pixels_bytes, picture.target_size * pauses)
            job.count, job.file_bytes = job.count + 1, job.file_bytes + picture.size
    job.slot_count = max(1, min(LANES, job.count, SLOTS_BYTES // (job.stream_bytes + job.planes_bytes + 1)))
    return _place_buffers(job, 0) + BLOCK_BYTES


@kernel(nogil=False, _nrt=False)
def place_job(
    jobs: Jobs, pictures: Pictures, boxes: OutInts2D, memory: OutBytes, addresses: OutInts, strides: OutInts2D
) -> tuple[int, int]:
    """Give a job its memory. Returns its address, and the size of the entries that an index could give it.

    If it pauses, each picture comes to lie in that memory, with its pixel (0, 0) at these `addresses` and `strides`.
    """
    job, taken = jobs[0], 0
    _place_buffers(job, _aligned(np.int64(memory.ctypes.data)))  # type: ignore[arg-type]
    # Large files come first, so that the lanes end at about the same time.
    for is_large in range(1, -1, -1):
        for number in range(len(pictures)):
            if pictures[number].is_ordinary and (pictures[number].size * job.count > job.file_bytes) == is_large:
                store_64(job.order + 8 * taken, number)
                taken += 1
    for number in range(len(addresses)):
        pictures[number].target, down = job.pixels, (boxes[number, 3] - boxes[number, 1]) * job.channels
        addresses[number] = job.pixels - boxes[number, 0] * down - boxes[number, 1] * job.channels
        strides[number, 0], strides[number, 1], strides[number, 2] = down, job.channels, 1
    return np.int64(jobs.ctypes.data), job.entries_bytes  # type: ignore[return-value]


@routine
def _aligned(address: int) -> int:
    return -(-address // BLOCK_BYTES) * BLOCK_BYTES


@routine
def _place_buffers(job: Record, at: int) -> int:
    """One after the other from `at`. Returns their end."""
    job.tables, at = at, _aligned(at + TABLES_BYTES)
    job.scratch, at = at, _aligned(at + SCRATCH_BYTES)
    job.order, at = at, _aligned(at + 8 * job.count)
    for number in range(LANES):
        job.lanes[number].coefficients, at = at, _aligned(at + LANE_BYTES)
    for number in range(job.slot_count):
        slot = job.slots[number]
        slot.tile, at = at, _aligned(at + TILE_BYTES)
        slot.stream, at = at, _aligned(at + job.stream_bytes)
        slot.planes, at = at, _aligned(at + job.planes_bytes)
    job.lines, at = at, _aligned(at + LINES_BYTES)
    job.pixels, at = at, _aligned(at + job.pixels_bytes)
    job.entries, at = at, _aligned(at + job.entries_bytes)
    return at
