"""Driving the JPEG kernel from Python: a batch's headers, the memory to decode it in, and what is left for libjpeg."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.codecs.image.jpeg.colour import LINES_BYTES
from batchline.codecs.image.jpeg.decoder import decode_next
from batchline.codecs.image.jpeg.header import read_headers
from batchline.codecs.image.jpeg.huffman import LANE_BYTES
from batchline.codecs.image.jpeg.idct import SCRATCH_BYTES, TILE_BYTES
from batchline.codecs.image.jpeg.index import JPEG_BYTES_PER_POINT, JpegIndex
from batchline.codecs.image.jpeg.records import BLOCK_BYTES, DECODED, JOB, LANES, PICTURE, Pictures
from batchline.codecs.image.jpeg.tables import TABLES_BYTES
from batchline.codecs.image.jpeg.window import place_windows
from batchline.core import buffers
from batchline.core.collate import AlikeRows
from batchline.core.ragged import RaggedBytes
from batchline.core.rows import Rows
from batchline.storage.blobs import Buffer

SLOTS_BYTES = 96 << 20  # pictures are decoded side by side only while they fit this


def read_pictures(files: Sequence[Buffer], uses_exif: bool) -> tuple[Pictures, Rows]:
    """A record for each file, and the upright height and width of the ordinary JPEGs. Other sizes are zero.

    The records point into the files, which must outlive them.
    """
    pictures, sizes = np.zeros(len(files), PICTURE), np.zeros((len(files), 2), np.int64)
    if isinstance(files, RaggedBytes):
        pictures["file"], pictures["size"] = files.starts + files.data.ctypes.data, files.lengths
    else:
        pictures["file"] = [np.frombuffer(file, np.uint8).ctypes.data for file in files]
        pictures["size"] = list(map(len, files))
    read_headers(pictures, uses_exif, sizes)
    return pictures, sizes


def allocate(sizes: Sequence[int]) -> tuple[object, list[int]]:
    """The addresses of buffers of these sizes, each a multiple of BLOCK_BYTES, and the object that owns them."""
    ends = list(accumulate((-(-size // BLOCK_BYTES) * BLOCK_BYTES for size in sizes), initial=0))
    memory = buffers.empty((ends.pop() + BLOCK_BYTES,), np.uint8)
    start = -(-memory.ctypes.data // BLOCK_BYTES) * BLOCK_BYTES
    return memory, [start + end for end in ends]


class JpegJob:
    """The kernel's work on the ordinary ones among some pictures: an upright box of each, in so many channels.

    If it `pauses`, each box is decoded into the same memory at `pixels`, for a kernel that calls `decode_next`.
    Otherwise each picture must be given a `target`.
    """

    def __init__(self, pictures: Pictures, boxes: Rows, channels: int, *, pauses: bool) -> None:
        self.pictures = pictures
        # The largest come first, so that the lanes end at about the same time.
        work = pictures["size"] * pictures["is_ordinary"]
        self.order = (-work).argsort()[: np.count_nonzero(work)]
        stream, planes, pixels = place_windows(pictures, self.order, boxes, channels)
        slots = max(1, min(LANES, len(self.order), SLOTS_BYTES // (stream + planes + 1)))
        shared = TABLES_BYTES, SCRATCH_BYTES, LINES_BYTES, pixels * pauses
        self.memory, (tables, scratch, lines, self.pixels, *own) = allocate(
            [*shared, *[LANE_BYTES] * LANES, *[TILE_BYTES, stream, planes] * slots]
        )
        self.record = job = np.zeros(1, JOB)
        self.address = job.ctypes.data
        settings = {
            "pictures": pictures.ctypes.data, "order": self.order.ctypes.data, "count": len(self.order),
            "channels": channels, "pauses": pauses, "slot_count": slots,
            "tables": tables, "scratch": scratch, "lines": lines,
        }  # fmt: skip
        for name, value in settings.items():
            job[name] = value
        job["lanes"]["coefficients"] = own[:LANES]
        for number, name in enumerate(("tile", "stream", "planes")):
            job["slots"][name][0, :slots] = own[LANES + number :: 3]


class JpegBoxes(JpegJob):
    """A job that pauses. `addresses` and `strides` say where each picture's pixels appear when `decoder` returns it."""

    def __init__(self, pictures: Pictures, boxes: Rows, channels: int) -> None:
        super().__init__(pictures, boxes, channels, pauses=True)
        self.decoder = decode_next.address
        self.strides = np.empty((len(boxes), 3), np.int64)
        self.strides[:, 0], self.strides[:, 1:] = (boxes[:, 3] - boxes[:, 1]) * channels, (channels, 1)
        self.addresses = self.pixels - boxes[:, 0] * self.strides[:, 0] - boxes[:, 1] * channels
        pictures["target"] = self.pixels
        self.is_cropped = pictures["target_size"] < pictures["height"] * pictures["width"] * channels
        self.save_entries: Callable[[], None] = lambda: None

    def use_index(self, index: JpegIndex, rows: Rows, chosen: NDArray[np.bool_]) -> None:
        """Enter the chosen pictures at their points, or note these for the next time."""
        pictures, rows = self.pictures, np.ascontiguousarray(rows)
        pictures["points"] = (pictures["size"] // JPEG_BYTES_PER_POINT - 1) * chosen * pictures["is_ordinary"]
        self.entries = index.read(pictures, rows)
        self.save_entries = lambda: index.write(pictures, rows)

    def finish(self) -> Rows:
        """Once the kernel is done, save new points. Returns the pictures that are not ordinary, or that it refused."""
        self.save_entries()
        return np.flatnonzero(self.pictures["outcome"] != DECODED)


def decode_whole(pictures: Pictures, sizes: Rows, channels: tuple[Any, ...]) -> list[Any]:
    """Each picture's upright pixels, whose shape ends in `channels`, or None if the kernel does not decode it."""
    pictures = pictures.copy()
    job = JpegJob(pictures, np.hstack([np.zeros_like(sizes), sizes]), channels[0] if channels else 1, pauses=False)
    # One block serves them all, since fresh pages for each would add a quarter to the time.
    ends = pictures["target_size"].cumsum()
    memory, starts = buffers.empty((int(ends[-1]),), np.uint8), ends - pictures["target_size"]
    pictures["target"] = starts + memory.ctypes.data
    decode_next(job.address)
    if not np.count_nonzero(pictures["outcome"] != DECODED) and not np.count_nonzero(sizes != sizes[0]):
        return AlikeRows(memory.reshape(len(sizes), *sizes[0], *channels))
    decoded = zip(starts.tolist(), sizes.tolist(), (pictures["outcome"] == DECODED).tolist(), strict=True)
    return [
        np.ndarray((*size, *channels), np.uint8, memory, start) if is_done else None for start, size, is_done in decoded
    ]
