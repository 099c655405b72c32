"""Driving the JPEG kernel from Python, in a few calls for a whole batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from batchline.codecs.image.jpeg.decoder import decode_next
from batchline.codecs.image.jpeg.header import read_headers
from batchline.codecs.image.jpeg.index import JpegIndex
from batchline.codecs.image.jpeg.job import LEAST_INDEXED_BYTES, measure_job, place_job
from batchline.codecs.image.jpeg.records import DECODED, JOB, PICTURE, Pictures
from batchline.core import buffers
from batchline.core.ragged import RaggedBytes
from batchline.core.rows import Rows
from batchline.storage.blobs import Buffer

LIBJPEG_FILE_SECONDS, LIBJPEG_BYTE_SECONDS = 15e-6, 5e-9  # more than the kernel takes


def kernel_pays(count: int, size: int, needs_index: bool) -> bool:
    """Whether to give the kernel `count` JPEGs of `size` bytes in all. They may be too few to pay without an index."""
    seconds = count * LIBJPEG_FILE_SECONDS + size * LIBJPEG_BYTE_SECONDS
    return (size >= LEAST_INDEXED_BYTES or not needs_index) and decode_next.worth_loading(seconds)


def read_pictures(files: Sequence[Buffer], uses_exif: bool, components: int) -> tuple[Pictures, Rows]:
    """A record for each file, and the upright height and width of the ordinary JPEGs. Other sizes are zero.

    Unless `components` is zero, an ordinary file has that many. The files must outlive the records.
    """
    pictures, sizes = np.zeros(len(files), PICTURE), np.zeros((len(files), 2), np.int64)
    if isinstance(files, RaggedBytes):
        data, starts, ends = files.data, np.ascontiguousarray(files.starts), np.minimum(files.ends, len(files.data))
    else:  # they stay where they are, at any distance from the first
        data = np.frombuffer(files[0], np.uint8)
        starts = np.array([np.frombuffer(file, np.uint8).ctypes.data for file in files]) - data.ctypes.data
        ends = starts + list(map(len, files))
    read_headers(data, starts, ends, uses_exif, components, pictures, sizes)
    return pictures, sizes


class JpegJob:
    """The kernel's work on the ordinary ones among some pictures: an upright box of each, in so many channels.

    If it `pauses`, `decoder` is called with `address` for one picture after another, whose pixels then lie as
    `addresses` and `strides` say. Otherwise each picture must be given a `target`, and one call does them all.
    """

    def __init__(self, pictures: Pictures, boxes: Rows, channels: int, *, pauses: bool) -> None:
        self.pictures, self.record, self.decoder = pictures, np.zeros(1, JOB), decode_next.address
        self.memory = buffers.empty((measure_job(self.record, pictures, boxes, channels, pauses),), np.uint8)
        self.addresses, self.strides = np.empty(len(boxes), np.int64), np.empty((len(boxes), 3), np.int64)
        self.address, self.can_use_index = place_job(
            self.record, pictures, boxes, self.memory, self.addresses, self.strides
        )
        self.index: JpegIndex | None = None

    def use_index(self, index: JpegIndex, rows: Rows) -> None:
        """Enter the cropped pictures at their points, or note these for the next time."""
        self.index, self.rows = index, np.ascontiguousarray(rows)
        index.read(self.record, self.pictures, self.rows)

    def finish(self) -> list[int]:
        """Once the kernel is done, save new points. Returns the pictures that are not ordinary, or that it refused."""
        job = self.record[0]
        if self.index and job["new_entries"]:
            self.index.write(self.pictures, self.rows)
        return (
            [] if job["decoded"] == len(self.pictures) else np.flatnonzero(self.pictures["outcome"] != DECODED).tolist()
        )


def decode_whole(pictures: Pictures, sizes: Rows, channels: int) -> tuple[Any, Rows, list[int]]:
    """The pictures' upright pixels end to end, the start of each, and the pictures that are left without any."""
    job = JpegJob(pictures, np.hstack([np.zeros_like(sizes), sizes]), channels, pauses=False)
    ends = pictures["target_size"].cumsum()
    pixels, starts = buffers.empty((int(ends[-1]),), np.uint8), ends - pictures["target_size"]
    pictures["target"] = starts + pixels.ctypes.data
    decode_next(job.address)
    return pixels, starts, job.finish()
