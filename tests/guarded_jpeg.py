"""The JPEG kernel with a no-access page on each side of every buffer, and its pixels checked against libjpeg-turbo."""

import ctypes
import mmap

import numpy as np

from batchline.codecs.image.column import open_picture
from batchline.codecs.image.jpeg import batch
from batchline.codecs.image.jpeg.colour import LINES_BYTES
from batchline.codecs.image.jpeg.decoder import decode_next
from batchline.codecs.image.jpeg.huffman import LANE_BYTES
from batchline.codecs.image.jpeg.idct import SCRATCH_BYTES, TILE_BYTES
from batchline.codecs.image.jpeg.records import DECODED
from batchline.codecs.image.jpeg.tables import TABLES_BYTES
from batchline.core.system import PRIVATE_PAGES, WINDOWS

MODES = {1: "gray", 3: "rgb", 4: "rgba"}
MOST_PIXELS = 1 << 20


def forbid_page(address):
    page = ctypes.c_void_p(address), ctypes.c_size_t(mmap.PAGESIZE)
    if WINDOWS:
        assert ctypes.windll.kernel32.VirtualProtect(*page, 1, ctypes.byref(ctypes.c_uint32()))  # PAGE_NOACCESS
    else:
        assert ctypes.CDLL(None).mprotect(*page, 0) == 0  # PROT_NONE


class Guards:
    """Makes buffers that touch a no-access page with their end, or else with their start. They begin as junk."""

    def __init__(self, at_end, junk):
        self.at_end, self.junk, self.kept = at_end, junk, []

    def empty(self, size):
        size = int(size)
        inner = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
        pages = np.frombuffer(mmap.mmap(-1, inner + 2 * mmap.PAGESIZE, access=PRIVATE_PAGES), np.uint8)
        for start in 0, mmap.PAGESIZE + inner:
            forbid_page(pages.ctypes.data + start)
        start = mmap.PAGESIZE + (inner - size) * self.at_end
        self.kept.append(buffer := pages[start : start + size])
        buffer[: 1 << 18] = self.junk
        return buffer

    def copy(self, data):
        data = np.frombuffer(data, np.uint8)
        buffer = self.empty(len(data))
        buffer[:] = data
        return buffer

    def move_buffers(self, records):
        """A copy of a job's record, in which every buffer has its own pages."""
        [job] = records = self.copy(records).view(records.dtype)
        order = ctypes.string_at(int(job["order"]), 8 * int(job["count"]))
        job["order"] = self.copy(order).ctypes.data
        places = [(job, "tables", TABLES_BYTES), (job, "scratch", SCRATCH_BYTES), (job, "lines", LINES_BYTES)]
        places += [(lane, "coefficients", LANE_BYTES) for lane in job["lanes"]]
        for slot in job["slots"][: job["slot_count"]]:
            places += (
                (slot, "tile", TILE_BYTES),
                (slot, "stream", job["stream_bytes"]),
                (slot, "planes", job["planes_bytes"]),
            )
        for record, name, size in places:
            record[name] = self.empty(size).ctypes.data
        return records


def random_box(rng, height, width):
    """Its edges are often those of the picture, or beside those of an MCU."""

    def span(size):
        edges = np.r_[0, size, rng.integers(size + 1, size=4), 8 * rng.integers(size // 8 + 1, size=3) + [-1, 0, 1]]
        return np.sort(rng.choice(np.unique(edges.clip(0, size)), 2, replace=False))

    (top, bottom), (left, right) = span(height), span(width)
    return top, left, bottom, right


def decode(files, rng, entries=None, channels=3, guards=None):
    """Decode a random box of each file. Gives each one's box and pixels, which are None if the kernel leaves it.

    `entries` has an int64 array or None for each file. Those that the kernel fills in are changed in place.
    """
    guards = guards or Guards(at_end=bool(rng.integers(2)), junk=rng.integers(256))
    pictures, sizes = batch.read_pictures([guards.copy(file) for file in files], True, 0)
    pictures = guards.copy(pictures).view(pictures.dtype)
    pictures["is_ordinary"] &= sizes.prod(axis=1) <= MOST_PIXELS
    boxes = np.array([random_box(rng, *size) if size.all() else (0, 0, 0, 0) for size in sizes])
    job = batch.JpegJob(pictures, boxes, channels, pauses=bool(rng.integers(2)))
    moved = guards.move_buffers(job.record)
    moved["slot_count"] = min(moved["slot_count"][0], rng.choice([1, 2, 3, 4, 4, 4, 4]))  # as with huge pictures
    targets = list(map(guards.empty, pictures["target_size"]))
    pictures["target"] = [target.ctypes.data for target in targets]
    held = {number: guards.copy(entry) for number, entry in enumerate(entries or ()) if entry is not None}
    for number, entry in held.items():
        pictures["entry"][number], pictures["points"][number] = entry.ctypes.data, len(entry) // 8 - 1
    given = list(iter(lambda: decode_next(moved.ctypes.data), -1))
    assert sorted(given) == np.flatnonzero((pictures["outcome"] == DECODED) & moved["pauses"]).tolist()
    for number, entry in held.items():
        entries[number][:] = entry.view(np.int64)
    return [
        (box, target.reshape(*box[2:] - box[:2], channels).copy() if outcome == DECODED else None)
        for box, target, outcome in zip(boxes, targets, pictures["outcome"], strict=True)
    ]


def check(files, rng, entries=None, channels=3):
    """Whatever the kernel decodes, libjpeg-turbo must decode too, to the same pixels. Tells which files those were."""
    results = decode(files, rng, entries, channels)
    for file, ((top, left, bottom, right), pixels) in zip(files, results, strict=True):
        if pixels is not None:
            expected = np.atleast_3d(open_picture(file).decode(MODES[channels]))[top:bottom, left:right]
            assert np.array_equal(pixels, expected), "the kernel and libjpeg-turbo give different pixels"
    return [pixels is not None for _, pixels in results]
