"""VideoClip, which takes a run of frames from each video, and maybe the sound that goes with it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.codecs.audio.clips import Clip, ClipColumn, probed_field
from batchline.codecs.encoded import DamagedError
from batchline.codecs.video.column import EncodedVideos
from batchline.codecs.video.frames import PictureTrack, Upright
from batchline.codecs.video.sound import SoundTrack, sound_between
from batchline.core import buffers, collate, scope
from batchline.core.column import Column, DerivedColumn
from batchline.core.errors import Error, RecordError, whole_number
from batchline.core.field import Field
from batchline.core.hashing import RandomStep, to_unit
from batchline.core.ragged import Values
from batchline.core.rows import Keys, Rows, fixed_keys
from batchline.core.views import source_rows, sources
from batchline.ops.base import Op
from batchline.ops.video.framewise import Framewise, is_video


@dataclass(frozen=True)
class VideoClip(Op):
    """Take a run of frames from each video, decoding only what it needs. A shorter video repeats its last frame.

    Args:
        frames: How many frames to take.
        stride: 1 takes neighbouring frames, 2 every other one, and so on.
        random: Draw where the clip starts, anew in each epoch. With False, take the middle of the video.
        audio: Add the field `audio`, with the sound of the `frames * stride` frames from the clip's first on.
            A video with no sound is then a bad record.

    >>> bl.Dataset({"video": np.zeros((5, 90, 48, 64, 3), np.uint8)}).map(video=bl.VideoClip(16, stride=2))
    Dataset(5 rows; video: video uint8 (16, 48, 64, 3))
    """

    frames: int
    stride: int = 1
    random: bool = True
    audio: bool = False

    def __post_init__(self) -> None:
        whole_number("VideoClip's frames", self.frames, 1)
        whole_number("VideoClip's stride", self.stride, 1)

    @property
    def is_random(self) -> bool:  # type: ignore[override]
        return bool(self.random)

    draws_position = is_random

    @property
    def added_fields(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("audio",) if self.audio else ()

    def output(self, field: Field) -> Field:
        if not is_video(field):
            raise Error("it takes video: video files, or uint8 arrays of shape (frames, height, width, 3).")
        return field.replace(kind="video", shape=(self.frames, *field.shape[1:]))

    def attach(self, column: Column, step: RandomStep) -> Column:
        if isinstance(column, Framewise):  # the same frames, with the image ops run only on those that are kept
            return Framewise(self.attach(column.inputs[0], step), column.relinked(column.first_frames, column.steps))
        buffers.keep_temporaries()  # each decoder asks malloc for its frames anew
        return _Clips(column, self, step)

    def attach_added(self, column: Column, step: RandomStep) -> list[Column]:
        if not self.audio:
            return []
        videos = column.inputs[0] if isinstance(column, Framewise) else column
        if not all(isinstance(source, EncodedVideos) for source in sources(videos)):
            raise Error("audio=True needs the video files, so put it before any function, cache or other VideoClip.")
        return [_ClipSounds(videos, self, step)]

    def apply(self, batch: NDArray[Any], field: Field, seeds: Any) -> NDArray[Any]:
        places = [None] * len(batch) if seeds is None else to_unit(seeds).tolist()
        return np.stack([self.of_frames(video, place) for video, place in zip(batch, places, strict=True)])

    def of_frames(self, video: NDArray[Any], place: float | None) -> NDArray[Any]:
        """The clip of a video that is in memory. `place` is as in `PictureTrack.run`."""
        if not len(video):
            raise RecordError("the video has no frames.")
        spare = max(0, len(video) - (self.frames - 1) * self.stride - 1)
        first = spare // 2 if place is None else int(place * (spare + 1))
        return video[np.minimum(first + self.stride * np.arange(self.frames), len(video) - 1)]

    def of_file(self, videos: EncodedVideos, row: int, place: float | None) -> NDArray[np.uint8]:
        """The clip of a stored video. Its sound is read while the file is open, and waits for the batch's `audio`."""
        with videos.opened(row) as demuxer:
            run = PictureTrack(demuxer).run(self.frames, self.stride, place)
            frames = Upright(demuxer.av, run.frames[0]).stack(run.frames)
            if self.audio:
                # A fault of the sound is raised by the field that has it.
                with suppress(DamagedError, demuxer.av.FFmpegError, ValueError):
                    scope.shared((self, videos, row, place), partial(sound_between, demuxer, run.start, run.end))
        return frames

    def sound_of_file(self, videos: EncodedVideos, row: int, place: float | None) -> Clip:
        """The sound that goes with `of_file`."""

        def read() -> Any:
            with videos.opened(row) as demuxer:
                run = PictureTrack(demuxer).run(self.frames, self.stride, place, only_times=True)
                return sound_between(demuxer, run.start, run.end)

        samples, rate = scope.shared((self, videos, row, place), read)
        return Clip(samples.copy(), rate, partial(videos.blobs.where, row))


def middle_frames(videos: Column) -> Column:
    """Each video as a clip of one frame, which stands for it in pictures."""
    return VideoClip(1, random=False).attach(videos, RandomStep())


def _placed_rows(column: DerivedColumn, rows: Rows, keys: Keys) -> list[tuple[Any, int, Keys, float | None]]:
    """For each row: its source, its row and key there, and the place that is drawn for its clip."""
    places = to_unit(column.steps[0].seeds(rows, keys)).tolist() if column.steps else [None] * len(rows)
    found: list[Any] = [None] * len(rows)
    for source, own, own_keys, slots in source_rows(column.inputs[0], rows, keys):
        for at, slot in enumerate(range(len(rows)) if slots is None else slots.tolist()):
            found[slot] = source, int(own[at]), own_keys[at : at + 1], places[slot]
    return found


class _Clips(DerivedColumn):
    def __init__(self, videos: Column, op: VideoClip, step: RandomStep) -> None:
        super().__init__([videos], op.output(videos.field), steps=[step] * op.is_random, frees_gil=True)
        self.op = op

    def read(self, rows: Rows, keys: Keys) -> Values:
        batch = collate.blank(len(rows), self.field)
        for slot, (source, row, key, place) in enumerate(_placed_rows(self, rows, keys)):
            if isinstance(source, EncodedVideos):
                batch[slot] = self.op.of_file(source, row, place)
            else:
                batch[slot] = self.op.of_frames(source.read(np.array([row]), key)[0], place)
        return batch


class _ClipSounds(ClipColumn):
    """The field has the rate and channels of a few files, or None where these differ."""

    def __init__(self, videos: Column, op: VideoClip, step: RandomStep) -> None:
        super().__init__([videos], videos.field, steps=[step] * op.is_random, frees_gil=True)
        self.op = op
        self.field = probed_field(len(self), lambda rows: self._formats(rows, fixed_keys(len(rows))))

    def clips(self, rows: Rows, keys: Keys) -> Iterator[Clip]:
        for source, row, _, place in _placed_rows(self, rows, keys):
            yield self.op.sound_of_file(source, row, place)

    def rates(self, rows: Rows, keys: Keys) -> Rows:
        return np.array([rate for rate, _ in self._formats(rows, keys)], np.int64)

    def lengths(self, rows: Rows, keys: Keys) -> Rows:
        return np.fromiter((len(clip.stored) for clip in self.clips(rows, keys)), np.int64, len(rows))

    def _formats(self, rows: Rows, keys: Keys) -> list[tuple[int, int]]:
        """Each file's rate and channels, or zeros if it has none."""
        formats = [(0, 0)] * len(rows)
        for slot, (source, row, _, _) in enumerate(_placed_rows(self, rows, keys)):
            with suppress(RecordError), source.opened(row) as demuxer:
                track = SoundTrack(demuxer)
                formats[slot] = track.rate, track.channels
        return formats
