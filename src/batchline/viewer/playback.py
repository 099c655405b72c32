"""Sound and video as files that a browser plays."""

import functools
import io
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from batchline.codecs.audio import Clip, encode_wav
from batchline.codecs.audio.clips import as_floats
from batchline.codecs.encoded import UnreadFormatError
from batchline.codecs.video.column import EncodedVideos
from batchline.codecs.video.encode import FRAME_RATE
from batchline.codecs.video.frames import PictureTrack, Upright
from batchline.codecs.video.sound import Sound, sound_between
from batchline.core.errors import Error, require
from batchline.core.views import source_rows
from batchline.dataset.dataset import Dataset
from batchline.dataset.lineage import steps_behind
from batchline.report.pictures import pixels_of
from batchline.report.tiles import RowPainter
from batchline.viewer.abandon import stop_if_abandoned

PLAYED_SECONDS = 600  # of a clip of sound
CONVERTED_SECONDS, CONVERTED_SIDE = 60, 720  # of a video that the browser cannot play as it is stored
MILLISECOND, SOUND_RATE = Fraction(1, 1000), 48_000

TimedFrame = tuple[float, NDArray[np.uint8]]  # seconds from the first, and RGB pixels


class Player:
    """Opens a row's sound or video. A browser asks for a file in parts, so the last few that were made are kept."""

    def __init__(self) -> None:
        self._wav, self._mp4 = functools.lru_cache(2)(_wav), functools.lru_cache(2)(_mp4)

    def open(self, ds: Dataset, name: str, row: int, key: int, converted: bool) -> tuple[BinaryIO, str]:
        """The file and its media type. A stored video is given as it is, unless it is to be `converted`."""
        if (kind := ds[name].field.kind) == "audio":
            return io.BytesIO(self._wav(ds, name, row, key)), "audio/wav"
        if kind != "video":
            raise Error(f"The field {name!r} holds neither sound nor video.")
        source, rows, _, _ = source_rows(ds[name], np.array([row]), np.array([key], np.uint64))[0]
        if isinstance(source, EncodedVideos) and not converted:
            return source.blobs.stream(int(rows[0])), "video/mp4"  # players go by the content
        return io.BytesIO(self._mp4(ds, name, row, key)), "video/mp4"


def played_part(clip: Clip) -> NDArray[Any]:
    """The stored samples that the page draws and plays."""
    return clip.stored[: PLAYED_SECONDS * clip.rate or None]


def _wav(ds: Dataset, name: str, row: int, key: int) -> bytes:
    clip = RowPainter(ds.select(name)).read(row, key)[name]
    samples = np.nan_to_num(as_floats(played_part(clip)))
    return encode_wav(samples / max(np.abs(samples).max(initial=0), np.float32(1)), clip.rate)


def _mp4(ds: Dataset, name: str, row: int, key: int) -> bytes:
    rows, keys = np.array([row]), np.array([key], np.uint64)
    source, own, _, _ = source_rows(ds[name], rows, keys)[0]
    if isinstance(source, EncodedVideos):
        return _converted(source, int(own[0]))
    clip = ds.select(name).read(rows, keys)[name][0][: CONVERTED_SECONDS * FRAME_RATE]
    pixels = pixels_of(clip, ds[name].field, list(steps_behind(ds[name], rows, keys)))
    colours = pixels[..., [0, 1, 2] if pixels.shape[3] > 2 else [0, 0, 0]]
    return _encoded((number / FRAME_RATE, frame) for number, frame in enumerate(colours))


def _converted(videos: EncodedVideos, row: int) -> bytes:
    times: list[float] = []

    def frames() -> Iterator[TimedFrame]:
        with videos.opened(row) as demuxer:
            for stamp, frame in (track := PictureTrack(demuxer)):
                times.append(stamp * track.tick)
                if times[-1] - times[0] > CONVERTED_SECONDS:
                    return
                yield times[-1] - times[0], Upright(demuxer.av, frame)(frame)

    def sound() -> Sound | None:
        with videos.opened(row) as demuxer:
            try:
                return sound_between(demuxer, times[0], times[-1])
            except UnreadFormatError:  # it has none
                return None

    return _encoded(frames(), sound)


def _encoded(frames: Iterable[TimedFrame], sound: Callable[[], Sound | None] = lambda: None) -> bytes:
    """H.264 and AAC, which every browser plays. `sound` is called once all the frames have been seen."""
    av, file, packets = require("av", "video"), io.BytesIO(), []
    with av.open(file, "w", "mp4") as container:
        video = container.add_stream("libx264", FRAME_RATE, {"crf": "18", "preset": "ultrafast"}, time_base=MILLISECOND)
        encoder, last = video.codec_context, -1
        for seconds, pixels in frames:
            stop_if_abandoned()
            if last < 0:
                scale = min(1, CONVERTED_SIDE / max(pixels.shape[:2]))
                encoder.height, encoder.width = (2 * max(1, round(side * scale / 2)) for side in pixels.shape[:2])
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame.time_base, frame.pts = MILLISECOND, (last := max(last + 1, round(seconds * 1000)))
            packets += video.encode(frame)
        packets += video.encode(None)
        if (heard := sound()) and len(heard[0]):
            audio = container.add_stream("aac", SOUND_RATE, layout="mono")
            mono = heard[0].reshape(len(heard[0]), -1).mean(1, np.float32)
            frame = av.AudioFrame.from_ndarray(mono[None], "fltp", "mono")
            frame.sample_rate, frame.pts = heard[1], 0
            packets += [*audio.encode(frame), *audio.encode(None)]
        container.mux(packets)
    return file.getvalue()
