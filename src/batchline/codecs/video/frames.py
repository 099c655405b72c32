"""The frames of a container: all of them, or a run that is found by seeking."""

import heapq
import itertools
import math
import threading
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchline.codecs.encoded import DamagedError, UnreadFormatError
from batchline.codecs.video.demuxing import Demuxer
from batchline.core import buffers

REORDERED_FRAMES = 16  # the most that a codec may decode before a frame, and show after it
SKIPPING_CODECS = ("h264",)  # whose decoder leaves out exactly the frames that no other depends on
HOLE = bytes(16)  # H.264 and HEVC escape every run of zeros, and their decoders make pictures of one all the same
USUAL_FRAME_SECONDS = 1 / 25

_local = threading.local()  # setting up a colour conversion costs more than a frame's worth of it


class FrameRun(NamedTuple):
    """Decoded frames, and the time that they stand for."""

    frames: list[Any]
    start: float
    end: float


class _Lookahead(NamedTuple):
    """Packets from a keyframe on, and the timestamps of the frames that they surely give, in order."""

    packets: list[Any]
    stamps: list[int]


class PictureTrack:
    """A container's pictures. Timestamps count `tick` seconds."""

    def __init__(self, demuxer: Demuxer) -> None:
        self.demuxer = demuxer
        if (stream := demuxer.stream("video")) is None:
            raise UnreadFormatError(
                'has no pictures. To read such files as sound, open them with media="audio", '
                'or with files={"audio": ...}.'
            )
        self.codec, self.tick = stream.codec_context.name, float(stream.time_base)
        is_padded = stream.codec_context.codec_tag.startswith("ai")  # AVC-Intra
        self.shows_holes = self.codec in ("h264", "hevc") and demuxer.format != "avi" and not is_padded
        rate = stream.average_rate or stream.guessed_rate
        self.period = float(1 / rate) if rate else USUAL_FRAME_SECONDS
        # AVI stores no times at which frames are shown, so only decoding tells the order of its B-frames.
        self.has_stamps = demuxer.format != "avi" or not stream.codec_context.reorder_depth

    def count(self) -> int:
        """The number of frames, without decoding them."""
        return sum(stamp is not None for _, stamp in self._stamped(-math.inf))

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        """Every frame, with its timestamp."""
        packets, decoder = self._stamped(-math.inf), self.demuxer.decoder("video")
        due: list[int] = []
        is_empty = may_skip = True
        for packet, stamp in itertools.chain(packets, [(None, None)]):  # None gives up the frames that are held back
            if stamp is not None:
                heapq.heappush(due, stamp)
            for frame in decoder.decode(packet):
                # MPEG-4 part 2 has packets that repeat the last frame, and interlaced video may have one a field.
                is_empty, may_skip = False, self.codec == "mpeg4" or frame.interlaced_frame
                shown = frame.pts if self.has_stamps or not due else due[0]
                if frame.is_corrupt or shown is None:
                    raise DamagedError("a frame is damaged")
                while due and due[0] <= shown:
                    if heapq.heappop(due) < shown and not may_skip:
                        raise DamagedError(f"a frame before {shown * self.tick:g} s is damaged")
                yield shown, frame
        if is_empty or (due and not may_skip):
            raise DamagedError("it has no frames" if is_empty else "its last frames are damaged")

    def run(self, count: int, stride: int, place: float | None, *, only_times: bool = False) -> FrameRun:
        """`count` frames, `stride` apart. `place` says from 0 to 1 which such run, and None is the middle one.

        The last frame of a shorter video is repeated. With `only_times`, the frames may be left out.
        """
        span = (count - 1) * stride + 1
        ahead = self._placed(span, count * stride, place)
        if only_times and self.has_stamps and self.codec != "mpeg4":
            return self._timed([], ahead.stamps, count * stride)
        if self.has_stamps:
            wanted = [ahead.stamps[min(at, len(ahead.stamps) - 1)] for at in range(0, span, stride)]
            packets = ahead.packets
            # Not every keyframe is one to start from. Only a decode from the start shows that a file is damaged.
            for is_retry in (False, True):
                if is_retry:
                    packets = self._look_ahead((packets[0].pts - 1) * self.tick, 1, wanted[-1]).packets
                with suppress(self.demuxer.av.FFmpegError):
                    if frames := self._picked(packets, wanted):
                        return self._timed(frames, ahead.stamps, count * stride)
        latest: deque[tuple[int, Any]] = deque(maxlen=span)
        shown = iter(self)
        for stamped in shown:
            latest.append(stamped)
            if len(latest) == span and latest[0][0] >= ahead.stamps[0]:
                break
        # B-frames depend on frames that are shown after them, so those must be whole too.
        later = [stamp for stamp, _ in itertools.islice(shown, max(stride, REORDERED_FRAMES))]
        frames = [latest[min(at, len(latest) - 1)][1] for at in range(0, span, stride)]
        return self._timed(frames, [stamp for stamp, _ in latest] + later, count * stride)

    def _timed(self, frames: list[Any], stamps: Sequence[int], length: int) -> FrameRun:
        """The time of `length` frames from the first of `stamps`. Those past the end go on at the same pace."""
        known = min(length, len(stamps) - 1)
        seconds = (stamps[known] - stamps[0]) * self.tick * length / known if known else self.period * length
        return FrameRun(frames, stamps[0] * self.tick, stamps[0] * self.tick + seconds)

    def _placed(self, span: int, length: int, place: float | None) -> _Lookahead:
        """Choose a run's first frame evenly by time, without a pass over the file to count its frames."""
        start, end = self.demuxer.extent("video")
        time = end if place is None else start + place * (end - start)
        ahead = self._look_ahead(time, length)
        if place is not None and len(ahead.stamps) >= span and time < ahead.stamps[-1] * self.tick + self.period:
            return ahead
        # Too late. That shows where the video ends, and how far too late it was is as good as a new draw.
        last, back = ahead.stamps[-1] * self.tick, (span + 1) * self.period
        while len(ahead.stamps) < span and ahead.stamps[0] * self.tick > start and back < 4 * (last - start + 1):
            ahead, back = self._look_ahead(last - back, math.inf), 2 * back
        if len(ahead.stamps) < span:
            ahead = self._look_ahead(-math.inf, math.inf)
            if len(ahead.stamps) < span:
                return ahead
        limit = ahead.stamps[1 - span] * self.tick if span > 1 else last + self.period
        if place is None:
            time = (start + limit) / 2 - self.period / 4
        else:
            time = start + (limit - start) * (time - limit) / max(end - limit, self.tick)
        return self._look_ahead(min(time, limit - self.tick / 2), length)

    def _look_ahead(self, time: float, length: float, through: float = -math.inf) -> _Lookahead:
        """The frame on show at `time`, the `length` after it, and any more up to the timestamp `through`."""
        packets: list[Any] = []
        stamps: list[int] = []
        later, now = 0, time / self.tick + 1e-3  # a little more, for rounding
        for packet, stamp in self._stamped(time):
            if packet.is_keyframe and stamp is not None and stamp <= now:
                packets, stamps = [], []  # the file's index has left out keyframes
            packets.append(packet)
            if stamp is not None:
                stamps.append(stamp)
                if (later := later + (stamp > now and stamp > through)) > length + REORDERED_FRAMES:
                    break
        if not stamps:
            if time > -math.inf:  # the file goes on past what its edit list shows
                shown = self._look_ahead(-math.inf, math.inf)
                return shown._replace(stamps=shown.stamps[-1:])
            raise DamagedError("it has no frames")
        stamps.sort()
        return _Lookahead(packets, stamps[max(0, bisect_right(stamps, now) - 1) :])

    def _stamped(self, time: float) -> Iterator[tuple[Any, int | None]]:
        """Packets from a keyframe on, each with its frame's timestamp, or None if it gives no frame."""
        packets = self.demuxer.packets("video", time)

        def stamped() -> Iterator[tuple[Any, int | None]]:
            first = None
            for packet in packets:
                if (stamp := packet.pts if self.has_stamps else packet.dts) is None:
                    raise DamagedError("a frame has no timestamp")
                if self.shows_holes and HOLE in bytes(packet).rstrip(b"\0"):
                    raise DamagedError(f"its frame at {stamp * self.tick:g} s is damaged")
                if first is None and packet.is_keyframe:
                    first = stamp
                if first is not None:
                    is_hidden = packet.is_discard or (self.codec == "vp8" and not memoryview(packet)[0] & 0x10)
                    # In an open group, frames that are shown before the keyframe also need the group before.
                    yield packet, None if is_hidden or stamp < first else stamp

        return stamped()

    def _picked(self, packets: list[Any], wanted: list[int]) -> list[Any] | None:
        """The frames with these timestamps, if the packets give them all unharmed."""
        decoder, missing, found = self.demuxer.decoder("video"), set(wanted), {}
        last = max((at for at, packet in enumerate(packets) if packet.pts in missing), default=-1)
        try:
            for packet in [*packets[: last + 1], None]:
                if packet is not None and self.codec in SKIPPING_CODECS:
                    decoder.skip_frame = "DEFAULT" if packet.pts in missing else "NONREF"
                for frame in decoder.decode(packet):
                    if frame.is_corrupt:
                        return None
                    if frame.pts in missing:
                        found[frame.pts] = frame
        finally:
            decoder.skip_frame = "DEFAULT"
        return [found[stamp] for stamp in wanted] if len(found) == len(missing) else None


class Upright:
    """Turns frames that are like `first` into RGB pictures, the way up that a player shows them."""

    def __init__(self, av: Any, first: Any) -> None:
        if not hasattr(_local, "converter"):
            _local.converter = av.video.reformatter.VideoReformatter()
        self.size = first.height, first.width
        # Not `first.side_data`, which would keep the frame alive in a reference cycle.
        matrix = av.sidedata.sidedata.SideDataContainer(first).get("DISPLAYMATRIX")
        a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist() if matrix else (1, 0, 0, 0, 1)
        self.is_turned = abs(b) > abs(a)
        down, across = (b, c) if self.is_turned else (d, a)
        self.flips = slice(None, None, -1 if down < 0 else 1), slice(None, None, -1 if across < 0 else 1)
        self.shape = (*self.size[:: -1 if self.is_turned else 1], 3)

    def __call__(self, frame: Any) -> NDArray[np.uint8]:
        """A view of new memory. The frame says which matrix and range its colours have."""
        if (frame.height, frame.width) != self.size:
            raise UnreadFormatError(
                "changes its size on the way. Convert it first, as in: ffmpeg -i clip.webm -c:a copy even.mkv"
            )
        pixels: NDArray[np.uint8] = _local.converter.reformat(frame, format="rgb24", threads=1).to_ndarray()
        return (pixels.swapaxes(0, 1) if self.is_turned else pixels)[self.flips]

    def stack(self, frames: Sequence[Any]) -> NDArray[np.uint8]:
        """The frames as (T, H, W, 3)."""
        video = buffers.empty((len(frames), *self.shape), np.uint8)
        for picture, frame in zip(video, frames, strict=True):
            picture[...] = self(frame)
        return video
