"""Batches of 16-bit WAVs that have one header but for their sizes, with no Python call for each file."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.codecs.audio.clips import (
    FLOAT32,
    PYTHON_CLIP_SECONDS,
    RaggedClips,
    channel_count,
    convert_and_pad,
    pcm_to_floats,
)
from batchline.codecs.audio.uncompressed import sample_layout
from batchline.codecs.encoded import DamagedError
from batchline.core import buffers
from batchline.core.field import Field
from batchline.core.jit import Bytes, Ints, OutBytes, OutFloats, OutInts, kernel, routine
from batchline.core.libc import READING
from batchline.core.ragged import RaggedBytes
from batchline.core.rows import Rows
from batchline.core.scope import stage
from batchline.storage.blobs import Blobs, Buffer
from batchline.storage.loose_files import LARGEST_BUFFER_BYTES, WHOLE, LooseFiles, read_files

CHUNK_BYTES = 2048  # of a file, beside its samples
UNLIKE = -1


class WavBatches:
    """Reads such batches of one column.

    Each call that lets go of the GIL may wait 5 ms to get it back. So once a batch of loose files has been padded with
    zeros to its longest clip, the next ones are read, checked and padded so in one call.
    """

    def __init__(self, blobs: Blobs, field: Field) -> None:
        self.blobs, self.field = blobs, field
        self.header = np.empty(0, np.uint8)
        self.room = 0  # the samples to allow for each row of that call, or 0 not to make it

    def in_one_call(self, rows: Rows) -> RaggedClips | None:
        """The clips, if the batch is like the last."""
        blobs, header, room, count = self.blobs, self.header, self.room, len(rows)
        if not (room and isinstance(blobs, LooseFiles) and 2 * room * count <= LARGEST_BUFFER_BYTES):
            return None
        if not read_and_pad.worth_loading(count * PYTHON_CLIP_SECONDS):
            return None
        data, out = (
            buffers.empty((count * (2 * room + CHUNK_BYTES),), np.uint8),
            buffers.empty((count * room,), FLOAT32),
        )
        root, names = np.frombuffer(blobs.prefix + b"\0", np.uint8), np.frombuffer(blobs.paths.data, np.uint8)
        ends, counts, channels = np.zeros(count + 1, np.int64), np.empty(count, np.int64), self.channels
        with stage("read"):
            width = read_and_pad(root, names, blobs.paths.starts[rows], header, channels, data, ends, counts, out)
        if width == UNLIKE:
            self.room = 0
            return None
        padded = out[: count * width].reshape(count, width // channels, *self.field.shape[1:])
        return _WavClips(self, data, ends[:-1] + len(header), counts, padded)

    def of_files(self, files: Sequence[Buffer]) -> RaggedClips | None:
        """The clips of files that have been read, if they are alike."""
        if not isinstance(files, RaggedBytes):
            return None
        first: Buffer = files.data[files.starts[0] : files.ends[0]].data
        if bytes(first[:4]) != b"RIFF":
            return None
        try:
            layout = sample_layout(first)
        except DamagedError:
            return None
        if not layout or layout[:4] != (self.field.rate, self.channels, "<", "PCM_16") or layout.start > len(first):
            return None
        if not count_samples.worth_loading(len(files) * PYTHON_CLIP_SECONDS):
            return None
        header, counts = np.array(first[: layout.start]), np.empty(len(files), np.int64)
        starts, ends = np.ascontiguousarray(files.starts), np.ascontiguousarray(files.ends)
        if count_samples(files.data, starts, ends, header, layout.channels, counts) == UNLIKE:
            return None
        self.header = header
        return _WavClips(self, files.data, starts + len(header), counts, None)

    @property
    def channels(self) -> int:
        return channel_count(self.field.shape) or 0


class _WavClips(RaggedClips):
    """`counts[i]` samples at `starts[i]` of the files' bytes. `ready` has them padded with zeros to the longest."""

    def __init__(
        self, batches: WavBatches, files: Bytes, starts: Rows, counts: Rows, ready: NDArray[Any] | None
    ) -> None:
        channels = batches.channels

        def write(out: NDArray[np.float32], bounds: Rows, filler: float) -> None:
            addresses, widths = files.ctypes.data + starts, np.full(len(starts), 2)
            convert_and_pad(addresses, counts, widths, bounds * channels, filler, out.reshape(-1))

        super().__init__(counts // channels, batches.field.shape[1:], write)
        self.batches, self.ready, self.longest = batches, ready, int(counts.max())

    def padded(self, width: int, value: Any) -> NDArray[Any]:
        ready, self.ready = self.ready, None
        is_usual = width * self.batches.channels == self.longest and value == 0 and "data" not in vars(self)
        self.batches.room = max(self.longest * 5 // 4, self.batches.room * 15 // 16) * is_usual
        return ready if is_usual and ready is not None else super().padded(width, value)

    def _written(self, bounds: Rows, filler: float) -> NDArray[np.float32]:
        if self.ready is not None:  # the rows are wanted unpadded
            self.batches.room = 0
        return super()._written(bounds, filler)


@kernel(nogil=False)
def count_samples(data: Bytes, starts: Ints, ends: Ints, header: Bytes, channels: int, counts: OutInts) -> int:
    """Find each file's samples and give the most, or UNLIKE if one is cut, empty or has another header."""
    longest = 0
    for i in range(len(starts)):
        file, size = data[starts[i] : ends[i]], 0
        if len(file) < len(header):
            return UNLIKE
        for at in range(len(header) - 4):
            if file[at] != header[at] and not 4 <= at < 8:  # the size of the file
                return UNLIKE
        for at in range(4):
            size |= np.int64(file[len(header) - 4 + at]) << 8 * at  # type: ignore[assignment]
        if not 0 < size <= len(file) - len(header):
            return UNLIKE
        counts[i] = size // (2 * channels) * channels
        longest = max(longest, counts[i])
    return longest


_read_files, _count_samples = routine(read_files.function), routine(count_samples.function)


@kernel()
def read_and_pad(
    root: Bytes,
    names: Bytes,
    starts: Ints,
    header: Bytes,
    channels: int,
    data: OutBytes,
    ends: OutInts,
    counts: OutInts,
    out: OutFloats,
) -> int:
    """Read files into `data`, and pad their samples into `out`. Gives the samples in a row, or UNLIKE."""
    count = len(starts)
    offsets, sizes = np.empty(count, np.int64), np.empty(count, np.int64)
    for i in range(count):
        offsets[i], sizes[i] = 0, WHOLE
    if _read_files(root, names, starts, READING, offsets, sizes, data, ends, counts) < count:
        return UNLIKE
    width = _count_samples(data, ends[:-1], ends[1:], header, channels, counts)
    if width == UNLIKE or count * width > len(out):
        return UNLIKE
    for i in range(count):
        row = out[i * width : (i + 1) * width]
        pcm_to_floats(np.int64(data.ctypes.data) + ends[i] + len(header), row[: counts[i]])
        rest = row[counts[i] :]
        for k in range(len(rest)):
            rest[k] = 0
    return width
