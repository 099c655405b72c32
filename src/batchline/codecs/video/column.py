"""The column of stored videos, and the filmstrips that reports take in their place."""

import io
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchline.codecs.audio import EncodedAudio, with_clips
from batchline.codecs.encoded import DamagedError, Encoded
from batchline.codecs.video.demuxing import Demuxer, demuxed
from batchline.codecs.video.frames import PictureTrack, Upright
from batchline.core.column import Column, DerivedColumn
from batchline.core.errors import Error, RecordError
from batchline.core.field import BYTES, Field
from batchline.core.rows import Keys, Rows
from batchline.core.scope import stage
from batchline.core.views import SourceRows, SwappedSources, read_sources
from batchline.storage.blobs import Blobs

VIDEO = Field("video", np.dtype(np.uint8), (None, None, None, 3))
MOST_BYTES = 1 << 31  # of one whole video's frames: ten seconds of 1080p
FETCHED_BYTES = 1 << 28  # up to which a file is read at once, if all of it is wanted
STRIP_FRAMES = 8


class EncodedVideos(Encoded):
    """Decodes every frame of video files."""

    def __init__(self, blobs: Blobs) -> None:
        super().__init__(blobs)
        self.field = VIDEO

    @contextmanager
    def opened(self, row: int, *, whole: bool = False) -> Iterator[Demuxer]:
        """A row's file. A fault in it, met inside the block, is a bad record."""
        try:
            with stage("decode"), self._file(row, whole) as file, demuxed(file) as demuxer:
                yield demuxer
        except DamagedError as error:
            raise self.bad_record(row, error) from None

    def read(self, rows: Rows, keys: Keys) -> list[NDArray[np.uint8]]:
        return list(map(self._whole, rows.tolist()))

    def lengths(self, rows: Rows, keys: Keys) -> Rows:
        counts = np.zeros(len(rows), np.int64)
        for slot, row in enumerate(rows.tolist()):
            with suppress(RecordError), self.opened(row) as demuxer:  # raised again when the row is read
                counts[slot] = PictureTrack(demuxer).count()
        return counts

    def _file(self, row: int, whole: bool) -> BinaryIO:
        """Only a row that is fetched whole is held against its archive's checksum, and most codecs have none."""
        rows = np.array([row])
        if whole:
            head = self.blobs.fetch_parts(rows, np.array([0]), np.array([1]))
            if not head or head.row_sizes[0] <= FETCHED_BYTES:
                return io.BytesIO(self.blobs.fetch(rows)[0])
        return self.blobs.stream(row)

    def _whole(self, row: int) -> NDArray[np.uint8]:
        frames = []
        with self.opened(row, whole=True) as demuxer:
            for _, frame in PictureTrack(demuxer):
                frames.append(frame)
                if len(frames) * frame.width * frame.height * 3 > MOST_BYTES:
                    raise Error(
                        f"{self.blobs.where(row)} has over {MOST_BYTES >> 30} GiB of frames. "
                        "Take a part of each video, as in ds.map(video=bl.VideoClip(16))."
                    )
            return Upright(demuxer.av, frames[0]).stack(frames)


def sound_of(videos: Column) -> Column:
    """The sound of a column of stored videos."""
    return SwappedSources(videos, _heard)


def _heard(videos: Any) -> Column:
    return EncodedAudio(videos.blobs)


class Filmstrip(NamedTuple):
    """What a pass over a whole video found, in little memory."""

    frames: NDArray[Any]  # a few, evenly spread
    length: int
    checksum: int  # of all the frames


class Filmstrips(DerivedColumn):
    """A video column's rows as `Filmstrip` objects. Stored videos are never held whole."""

    def __init__(self, column: Column) -> None:
        super().__init__([column], BYTES)

    def read(self, rows: Rows, keys: Keys) -> Any:
        return read_sources(self.inputs[0], rows, keys, BYTES, _filmstrips)


def for_reports(columns: Mapping[str, Column]) -> dict[str, Column]:
    """The same columns, with a `Clip` for each value of an audio field, and a `Filmstrip` for each video."""
    return {name: Filmstrips(own) if own.field.kind == "video" else own for name, own in with_clips(columns).items()}


def _filmstrips(part: SourceRows) -> list[Filmstrip]:
    column, rows, keys, _ = part
    if not isinstance(column, EncodedVideos):
        return [_filmstrip(iter(column.read(rows[[slot]], keys[[slot]])[0])) for slot in range(len(rows))]
    return [_filmstrip(_pictures(column, row)) for row in rows.tolist()]


def _pictures(column: EncodedVideos, row: int) -> Iterator[NDArray[np.uint8]]:
    upright = None
    with column.opened(row, whole=True) as demuxer:
        for _, frame in PictureTrack(demuxer):
            upright = upright or Upright(demuxer.av, frame)
            yield upright(frame)


def _filmstrip(pictures: Iterator[NDArray[Any]]) -> Filmstrip:
    kept, step, length, checksum = [], 1, 0, 0
    for length, picture in enumerate(map(np.ascontiguousarray, pictures), 1):
        checksum = zlib.crc32(picture.data, checksum)
        if (length - 1) % step == 0:
            kept.append(picture)
        if len(kept) == 2 * STRIP_FRAMES:
            kept, step = kept[::2], 2 * step
    return Filmstrip(np.array(kept), length, checksum)
