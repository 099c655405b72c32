"""One open container, and its packets from any moment on. Times are in seconds, on the file's own clock."""

import io
import itertools
import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, BinaryIO

from batchline.codecs.encoded import DamagedError, UnreadFormatError
from batchline.codecs.video.containers import DEMUXERS, HEAD_BYTES, check_elements, container_suffix, stated_size
from batchline.core.errors import require

MOST_PIXELS = 1 << 26  # of one frame, which is twice 8K
LATEST_SECONDS = 1e7  # stands for the end of a file that states no duration
CHUNK_HEAD_BYTES = 8  # in AVI


@contextmanager
def demuxed(file: BinaryIO) -> Iterator["Demuxer"]:
    """Open a file. Whatever FFmpeg refuses inside the block, or passes over, becomes a `DamagedError`."""
    av = require("av", "video")
    try:
        with closing(Demuxer(av, file)) as demuxer:
            yield demuxer
            for start, stop in demuxer.passed.items():
                check_elements(file, start, stop)
    except (av.FFmpegError, ValueError, OverflowError) as error:
        raise DamagedError(f"it is damaged or incomplete ({getattr(error, 'strerror', error)})") from None


class Demuxer:
    """Reads the packets of an untrusted file, one stream at a time."""

    def __init__(self, av: Any, file: BinaryIO) -> None:
        self.av, self.file = av, file
        size = file.seek(0, io.SEEK_END)
        file.seek(0)
        if not (suffix := container_suffix(file.read(HEAD_BYTES))):
            raise DamagedError("it is not an MP4, MOV, WebM, Matroska or AVI file" if size else "it is empty")
        self.format = DEMUXERS[suffix]
        if size < (stated := stated_size(file, self.format)):
            raise DamagedError(f"it is incomplete: it holds {size:,} of its {stated:,} bytes")
        self.passed: dict[int, float] = {}  # the runs of a Matroska file's bytes that packets came from
        self._open()

    def _open(self) -> None:
        options = {"protocol_whitelist": "none", "max_pixels": str(MOST_PIXELS)}
        if self.format == "mov":  # its header says all, so FFmpeg need not decode a frame to find out
            options["codec_whitelist"] = "none"
        self.file.seek(0)
        self.container = self.av.open(self.file, "r", self.format, options)
        self.is_at_start = True

    def close(self) -> None:
        self.container.close()

    def stream(self, kind: str) -> Any:
        """The "video" or "audio" stream that a player would take, or None. Cover art is no video."""
        flags = self.av.stream.Disposition
        streams = [each for each in getattr(self.container.streams, kind) if not each.disposition & flags.attached_pic]
        stream = max(streams, key=lambda each: bool(each.disposition & flags.default), default=None)
        if stream is not None and (stream.codec_context is None or not stream.time_base):
            raise UnreadFormatError(f"has its {kind} in a codec that FFmpeg cannot decode. Convert or remove it.")
        return stream

    def decoder(self, kind: str) -> Any:
        """The decoder for the packets that `packets` gave last."""
        decoder = self.stream(kind).codec_context
        if not decoder.is_open:
            decoder.thread_count = 1  # the Loader's threads each have a file of their own
            # The H.264 decoder marks harmed frames by itself, and would take an open group's start for damage.
            checks = "crccheck" if decoder.name == "h264" else "crccheck+explode"
            decoder.options = {"err_detect": checks, "max_pixels": str(MOST_PIXELS)}
        return decoder

    def extent(self, kind: str) -> tuple[float, float]:
        """When a stream begins, and a time by which it has ended, which may be far too late."""
        stream, container = self.stream(kind), self.container
        start = float((stream.start_time or 0) * stream.time_base)
        seconds = max(float((stream.duration or 0) * stream.time_base), (container.duration or 0) / 1e6)
        return start, start + (seconds or LATEST_SECONDS)

    def packets(self, kind: str, time: float = -math.inf) -> Iterator[Any]:
        """A stream's packets from a keyframe that is shown by `time`, or else from the start."""
        start, margin = self.extent(kind)[0], 0.0
        while time - margin > start:
            # Matroska and AVI index only their pictures.
            stream = self.stream(kind if self.format == "mov" else "video") or self.stream(kind)
            self._read_only(kind)
            self.is_at_start = False
            try:
                self.container.seek(int(min((time - margin) / stream.time_base, 2**62)), stream=stream)
            except self.av.FFmpegError:
                break
            packets = self._demux(kind, self._cluster_at(stream, time - margin))
            first = next(packets, None)
            if first and first.is_keyframe and first.pts is not None and first.pts * float(first.time_base) <= time:
                return itertools.chain([first], packets)
            margin = 4 * margin or 0.25  # FFmpeg seeks by when frames are decoded, which is before they are shown
        if not self.is_at_start:
            self.close()
            self._open()
        self._read_only(kind)
        self.is_at_start = False
        return self._demux(kind, 0)

    def _read_only(self, kind: str) -> None:
        """Spare an MP4 file's other streams from being read at all."""
        if self.format == "mov":
            wanted, choices = self.stream(kind).index, self.av.stream.Discard
            for stream in self.container.streams:
                stream.discard = choices.default if stream.index == wanted else choices.all

    def _cluster_at(self, stream: Any, time: float) -> int:
        entries = stream.index_entries
        found = entries.search_timestamp(int(min(time / stream.time_base, 2**62))) if self.format == "matroska" else -1
        return int(entries[found].pos) if found >= 0 else 0

    def _demux(self, kind: str, start: int) -> Iterator[Any]:
        stream, latest = self.stream(kind), -math.inf
        for packet in self.container.demux(stream):
            if packet.is_corrupt:
                raise DamagedError("it is incomplete: a packet is cut short")
            if self.format == "matroska":
                self.passed[start] = max(self.passed.get(start, 0), (packet.pos or 0) if packet.size else math.inf)
            elif self.format == "avi" and kind == "video" and len(entries := stream.index_entries):
                # Its frames are numbered as they are found, so after a hole they are not where the index has them.
                entry = entries[entries.search_timestamp(packet.dts if packet.size else 2**62, any_frame=True)]
                latest = packet.pos if packet.size else latest
                if not 0 <= latest - entry.pos <= CHUNK_HEAD_BYTES:
                    raise DamagedError(f"it is damaged at byte {entry.pos:,}")
            if packet.size:
                yield packet
