"""CRC-32s of runs of bytes."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from isal.isal_zlib import crc32
from numpy.typing import NDArray

from batchline.core.rows import Rows
from batchline.core.system import pread

STEP_BYTES = 1 << 20
FRAMING_BYTES = 1 << 12  # the most before a value that its checksum covers


def checksum(chunks: Iterable[bytes]) -> int:
    """Of the chunks laid end to end."""
    total = 0
    for chunk in chunks:
        total = crc32(chunk, total)
    return total


def chunks_of(descriptor: int, offset: int, size: int) -> Iterator[bytes]:
    """A run of an open file, a bounded part at a time."""
    for start in range(offset, offset + size, STEP_BYTES):
        yield pread(descriptor, min(STEP_BYTES, offset + size - start), start)


class RowChecksums(NamedTuple):
    """The checksums of the runs of a file that hold its rows' values. The runs are in order, and do not overlap.

    A run begins with what lies before its value, such as a header that gives its size or a label.
    """

    starts: Rows
    ends: Rows
    values: NDArray[Any]

    @classmethod
    def of_file(cls, descriptor: int, starts: Rows, ends: Rows) -> "RowChecksums":
        """Read them from an open file."""
        values: list[int] = []
        cuts = np.flatnonzero(np.diff(ends // STEP_BYTES)) + 1
        for own_starts, own_ends in zip(np.split(starts, cuts), np.split(ends, cuts), strict=True) if len(ends) else ():
            first = int(own_starts[0])
            values += _each(
                b"".join(chunks_of(descriptor, first, int(own_ends[-1]) - first)), first, own_starts, own_ends
            )
        return cls(starts, ends, np.array(values, np.uint32))

    def start_of_read(self, offset: int, size: int) -> int:
        """Where to begin a read, so that the first value in it can be checked."""
        run = self.ends.searchsorted(offset, "right")
        if run < len(self.ends) and self.ends[run] <= offset + size and 0 < offset - self.starts[run] <= FRAMING_BYTES:
            return int(self.starts[run])
        return offset

    def agree(self, offset: int, data: bytes) -> bool:
        """Whether all the runs that lie wholly in `data`, which is from `offset` on, have their checksums."""
        inside = slice(self.starts.searchsorted(offset), self.ends.searchsorted(offset + len(data), "right"))
        return bool(_each(data, offset, self.starts[inside], self.ends[inside]) == self.values[inside].tolist())


def _each(data: bytes, offset: int, starts: Rows, ends: Rows) -> list[int]:
    view = memoryview(data)
    return [
        crc32(view[start - offset : end - offset]) for start, end in zip(starts.tolist(), ends.tolist(), strict=True)
    ]
