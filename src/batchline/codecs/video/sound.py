"""The sound of a container: a run of its samples, or what is heard between two moments."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from batchline.codecs.encoded import DamagedError, UnreadFormatError, check_size
from batchline.codecs.video.demuxing import Demuxer, demuxed

WARM_UP_SAMPLES = 4096  # a packet's samples depend on those before: two packets of AAC
WARM_UP_SECONDS, OPUS_WARM_UP_SECONDS = 0.1, 1.0  # Opus codes each band's energy as a change from the last
JITTER_SECONDS = 0.02  # up to which a packet is taken to follow the one before, whatever its timestamp says
# AAC fills some bands with noise from a running generator, so samples after a seek are alike but not the same.
EXACT_SECONDS = 30

Sound = tuple[NDArray[np.float32], int]  # (frames,) or (frames, channels), and the rate


def sound_header(file: BinaryIO) -> tuple[int, int, int]:
    """The rate, channels and frames that `read_sound` gives for the whole file."""
    with demuxed(file) as demuxer:
        track = SoundTrack(demuxer)
        position, frames = track.frames_near(math.inf)
        return track.rate, track.channels, position + sum(frame.samples for frame in frames)


def read_sound(file: BinaryIO, first: int = 0, last: int | None = None) -> Sound:
    """The samples from `first` up to `last`, or up to the end."""
    with demuxed(file) as demuxer:
        track, kept = SoundTrack(demuxer), []
        start, frames = track.frames_near(first)
        position = start
        for frame in frames:
            position += frame.samples
            if position <= first:
                start = position
                continue
            kept.append(frame)
            check_size((position - first) * track.channels)
            if last is not None and position >= last:
                break
        samples = track.joined(kept)[max(0, first - start) : None if last is None else last - start]
        return _finished(samples.copy()), track.rate


def sound_between(demuxer: Demuxer, start: float, end: float) -> Sound:
    """What is heard from `start` to `end`, with silence wherever the stream has no samples."""
    track = SoundTrack(demuxer, start)
    rate, position = track.rate, -math.inf
    check_size((end - start) * rate * track.channels)
    samples = np.zeros((round((end - start) * rate), track.channels), np.float32)
    runs: list[tuple[int, list[Any]]] = []  # of frames with no gap between them
    for frame in track.frames:
        at = (track.time_of(frame) - start) * rate
        if abs(at - position) > JITTER_SECONDS * rate:
            runs.append((position := round(at), []))
        runs[-1][1].append(frame)
        if (position := position + frame.samples) >= len(samples):
            break
    for first, frames in runs:
        part = track.joined(frames)[max(-first, 0) : max(len(samples) - first, 0)]
        for channel in range(track.channels):  # several times faster than all at once
            samples[max(first, 0) :][: len(part), channel] = part[:, channel]
    return _finished(samples), rate


class SoundTrack:
    """A container's sound, decoded from a little before `time`. Only a decoded frame tells its rate and channels."""

    def __init__(self, demuxer: Demuxer, time: float = -math.inf) -> None:
        self.demuxer = demuxer
        if (stream := demuxer.stream("audio")) is None:
            raise UnreadFormatError('has no sound. Remove it, or pass over such rows with on_error="skip".')
        self.tick = float(stream.time_base)
        least = OPUS_WARM_UP_SECONDS if "opus" in stream.codec_context.name else WARM_UP_SECONDS
        self.warm_up = max(least, WARM_UP_SAMPLES / max(stream.codec_context.sample_rate, 1))
        frames = self._decoded(time)
        # The sound may have ended by then, and still has a rate.
        if (first := next(frames, None) or next(self._decoded(-math.inf), None)) is None:
            raise DamagedError("its sound has no samples")
        self.rate, self.channels, self.origin = first.sample_rate, first.layout.nb_channels, self.time_of(first)
        self.frames = self._alike(itertools.chain([first], frames))

    def time_of(self, frame: Any) -> float:
        if frame.pts is None:
            raise DamagedError("its sound has no timestamps")
        return float(frame.pts * self.tick)

    def joined(self, frames: list[Any]) -> NDArray[np.float32]:
        """The frames end to end, as (frames, channels)."""
        queue = self.demuxer.av.AudioFifo()
        for frame in frames:
            frame.pts = None  # or the queue would ask for timestamps with no jitter
            queue.write(frame)
        if (whole := queue.read()) is None:
            return np.empty((0, self.channels), np.float32)
        stored = whole.to_ndarray()
        samples: NDArray[Any] = stored.T if whole.format.is_planar else stored.reshape(whole.samples, -1)
        if samples.dtype.kind != "f":
            samples = samples / 2.0 ** (8 * samples.itemsize - 1) - (samples.dtype.kind == "u")
        return samples.astype(np.float32, copy=False)

    def frames_near(self, sample: float) -> tuple[int, Iterator[Any]]:
        """The frames from one at or before this sample on, and the number of their first sample."""
        if sample <= EXACT_SECONDS * self.rate or (last := self._last_packet()) is None:
            return 0, self.frames
        frames = self._alike(self._decoded(min(self.origin + sample / self.rate, last)))
        if (first := next(frames, None)) is None:
            return 0, self._alike(self._decoded(-math.inf))
        return round((self.time_of(first) - self.origin) * self.rate), itertools.chain([first], frames)

    def _last_packet(self) -> float | None:
        """When the last packet begins, if timestamps count samples: they are that fine, and evenly spaced."""
        entries = self.demuxer.stream("audio").index_entries
        if self.demuxer.format != "mov" or len(entries) < 4 or self.tick * self.rate > 2:
            return None
        first, second, third, last = (entries[at].timestamp for at in (0, 1, 2, len(entries) - 1))
        return last * self.tick if last - first == (len(entries) - 1) * (third - second) else None

    def _decoded(self, time: float) -> Iterator[Any]:
        begin = time - self.warm_up
        packets = self.demuxer.packets("audio", begin)
        decoder = self.demuxer.decoder("audio")
        for packet in packets:
            if packet.pts is None or not packet.duration or (packet.pts + packet.duration) * self.tick > begin:
                yield from decoder.decode(packet)
        yield from decoder.decode(None)

    def _alike(self, frames: Iterator[Any]) -> Iterator[Any]:
        for frame in frames:
            if frame.is_corrupt:
                raise DamagedError("its sound is damaged")
            if (frame.sample_rate, frame.layout.nb_channels) != (self.rate, self.channels):
                raise UnreadFormatError(
                    "changes its sample rate or channels on the way. "
                    "Convert it first, as in: ffmpeg -i clip.mp4 -c:v copy even.mp4"
                )
            yield frame


def _finished(samples: NDArray[np.float32]) -> NDArray[np.float32]:
    if not np.isfinite(samples).all():
        raise DamagedError("its samples are not all numbers")
    samples.clip(-1, 1, out=samples)  # a lossy codec overshoots a little
    return samples.reshape(-1) if samples.shape[1] == 1 else samples
