"""The cache's file of points for the JPEGs of one column.

It has each row's offset, then a count of wasted bytes, and then entries in the order in which they were made. An entry
has a checksum of itself and its JPEG, so neither a race, a kill, damage nor a changed file can make it mislead, and
writers need no lock.
"""

import os
from contextlib import suppress
from pathlib import Path

import numpy as np

from batchline.codecs.image.jpeg.records import Jobs, Pictures
from batchline.core.jit import Bytes, Ints, OutInts, kernel, routine
from batchline.core.libc import APPENDING, READING, WRITING, close, ftruncate, lseek, open_file, pread, pwrite, write
from batchline.core.rows import Rows
from batchline.core.vectors import load_64, store_64
from batchline.storage import cache
from batchline.storage.blobs import Blobs

KIND, VERSION = "jpeg-index", 3
NUMBER = 8  # the bytes of an offset, a checksum or a point
MOST_WASTE = 1 / 6  # of the file, in entries that were replaced; so it stays under 5%


class JpegIndex:
    """The index file of one column. A cache that fails makes it slower, and nothing worse."""

    def __init__(self, blobs: Blobs) -> None:
        self.blobs = blobs
        self.key, self.source = f"{VERSION}:{blobs.identity}", blobs.where(0)
        self.path: Bytes = np.zeros(1, np.uint8)  # as the system takes it; empty until the file is first needed

    def read(self, job: Jobs, pictures: Pictures, rows: Rows) -> None:
        """Give an entry, not yet checked, to each of the job's pictures that has `points`."""
        if not _read_entries(self.path, job, pictures, rows):  # it is new, or has been deleted
            with suppress(OSError):
                path = cache.growing_entry(KIND, self.key, source=self.source)
                if len(self.path) == 1 and not path.stat().st_size:
                    self._drop_outgrown(path)
                self.path = np.frombuffer(os.fsencode(path) + b"\0", np.uint8)
                _read_entries(self.path, job, pictures, rows)

    def write(self, pictures: Pictures, rows: Rows) -> None:
        """Add the entries that the decoder has made."""
        _write_entries(self.path, pictures, rows, NUMBER * len(self.blobs), np.empty(1, np.int64))

    def _drop_outgrown(self, own: Path) -> None:
        """Delete the indexes of this data from before pictures were added or removed.

        Each is known by its first row. One that is in use after all is made again, and is then left alone.
        """
        for other in cache.entries():
            if other.kind == KIND and other.path != own:
                file = other.source.rsplit(", record ", 1)[0]
                is_removed = os.path.isdir(os.path.dirname(file)) and not os.path.lexists(file)
                if is_removed or self.blobs.includes(other.source):
                    cache.drop(other.path)


@routine
def _number_at(file: int, offset: int, spare: int) -> int:
    """Zero where the file has none. `spare` is the address of room for a number."""
    return load_64(spare) if pread(file, spare, NUMBER, offset) == NUMBER else 0


@routine
def _put_number(file: int, offset: int, number: int, spare: int) -> None:
    store_64(spare, number)
    pwrite(file, spare, NUMBER, offset)


@kernel(_nrt=False)
def _read_entries(path: Bytes, jobs: Jobs, pictures: Pictures, rows: Ints) -> bool:
    """Tells whether the file is there. If not, no picture gets an entry."""
    file, entry = open_file(path.ctypes.data, READING), jobs[0].entries
    if file < 0:
        return False
    for number in range(len(pictures)):
        picture = pictures[number]
        if picture.points:
            offset, size = _number_at(file, NUMBER * rows[number], entry), NUMBER * (1 + picture.points)
            if not offset or pread(file, entry, size, offset) != size:
                store_64(entry, 0)  # the memory may have held this very entry before
            picture.entry, picture.had_entry, entry = entry, offset != 0, entry + size
    close(file)
    return True


@kernel(_nrt=False)
def _write_entries(path: Bytes, pictures: Pictures, rows: Ints, waste_at: int, room: OutInts) -> None:
    file, end = open_file(path.ctypes.data, WRITING), open_file(path.ctypes.data, APPENDING)
    spare = int(np.int64(room.ctypes.data))
    for number in range(len(pictures) if min(file, end) >= 0 else 0):
        picture, offset_at = pictures[number], NUMBER * rows[number]
        if not picture.has_new_entry:
            continue
        size, waste = NUMBER * (1 + picture.points), _number_at(file, waste_at, spare)
        if _number_at(file, offset_at, spare):
            if not picture.had_entry:  # another thread or process was first
                continue
            waste += size
        if not 0 <= waste <= MOST_WASTE * max(0, lseek(file, 0, os.SEEK_END) - waste_at):
            waste = ftruncate(file, 0)
        _put_number(file, waste_at, waste, spare)  # this also makes room for the offsets
        if write(end, picture.entry, size) == size:
            _put_number(file, offset_at, lseek(end, 0, os.SEEK_CUR) - size, spare)
    close(file)
    close(end)
