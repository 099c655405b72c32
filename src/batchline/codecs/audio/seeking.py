"""Reading a part of an audio file, with the very samples that decoding all of it gives.

libsndfile seeks exactly in FLAC and ADPCM. In Ogg it can land on the wrong sample, and in MP3 it rounds otherwise and
prints errors. So those are indexed here, and it is handed a short file made of the pages or frames that are needed.
"""

import io
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from batchline.codecs.audio.files import (
    AudioHeader,
    audio_suffix,
    decode,
    header_from_head,
    opened_sound,
    plain_samples,
    stated_header,
    within_full_scale,
)
from batchline.codecs.audio.flac import FlacStream, flac_stream, is_worth_decoding
from batchline.codecs.audio.framing import (
    MP3_RESERVOIR,
    OggPage,
    check_mp3_frames_alike,
    id3_size,
    mp3_frame_size,
    mp3_frames,
    mp3_size_field,
    mp3_states_length,
    ogg_pages,
    ogg_pages_are_intact,
    silence_mp3_frames,
    with_mp3_length,
)
from batchline.codecs.audio.uncompressed import SampleLayout, sample_layout, uncompressed_suffix
from batchline.codecs.encoded import DamagedError, check_size
from batchline.codecs.video.containers import HEAD_BYTES, container_suffix
from batchline.codecs.video.sound import read_sound, sound_header
from batchline.storage.blobs import STREAM_BYTES, Buffer

SMALL_FILE_BYTES = 1 << 19  # up to which one read of a whole compressed file beats several of its parts
SHORT_FILE_BYTES = 1 << 16  # up to which decoding it all beats making an index
FLAC_PROBES = 64
TRIAL_SECONDS = 9
MP3_GROUP = 32  # frames to an entry of the index. Its filter bank rounds alike only every 8 frames.
MP3_WARM_FRAMES = 3  # after which the overlap and the filter bank hold what they would have
MP3_RESERVOIR_FRAMES = 256  # the most that a frame's data can begin before it, at one byte a frame
MP3_OVERHEAD = 38  # the most bytes of a frame that come before its data
_MP3_ENDINGS = b"", b"TAG", b"APE"
OPUS_RATE = 48_000  # in which it counts time
# The length of a frame at that rate, by the first five bits of a packet (RFC 6716, section 3.1).
_OPUS_FRAMES = (480, 960, 1920, 2880) * 3 + (480, 960) * 2 + (120, 240, 480, 960) * 4


class SeekError(Exception):
    """A part could not be reached. Decoding the whole file gives either its samples, or the reason."""


class Recording(ABC):
    """What it takes to read any part of one file. It does not hold the file."""

    def __init__(self, header: AudioHeader) -> None:
        self.header = self.rate, self.channels, self.frames = header

    def read(self, file: BinaryIO, first: int, last: int) -> NDArray[Any]:
        """`decode(file)[first:last]`, for a part that lies within the file."""
        check_size((last - first) * self.channels)
        if first == last:
            return np.empty((0, self.channels) if self.channels > 1 else 0, np.float32)
        try:
            samples = self._read(file, first, last)
        except DamagedError:
            raise SeekError from None
        if len(samples) != last - first:
            raise SeekError
        return samples

    @abstractmethod
    def _read(self, file: BinaryIO, first: int, last: int) -> NDArray[Any]: ...


class PlainRecording(Recording):
    """A file whose frames all have one size."""

    def __init__(self, layout: SampleLayout, size: int) -> None:
        super().__init__((layout.rate, layout.channels, size // layout.frame_bytes))
        self.layout = layout

    def samples_in(self, part: Buffer, size: int) -> NDArray[Any]:
        """The samples in a run of whole frames, of which `size` bytes were asked for."""
        if len(part) < size:
            raise DamagedError("it was cut short while it was read")
        return plain_samples(part, self.layout, 0, size)

    def _read(self, file: BinaryIO, first: int, last: int) -> NDArray[Any]:
        start, size = self.layout.start + first * self.layout.frame_bytes, (last - first) * self.layout.frame_bytes
        return self.samples_in(_bytes_at(file, start, start + size), size)


class _BlockRecording(Recording):
    """A file of blocks that do not depend on each other: FLAC or ADPCM."""

    def __init__(self, header: AudioHeader, head: bytes) -> None:
        super().__init__(header)
        self.head = head

    def _read(self, file: BinaryIO, first: int, last: int) -> NDArray[Any]:
        with opened_sound(self.head, file) as sound:
            if first and sound.seek(first) != first:
                raise SeekError
            samples: NDArray[np.float32] = sound.read(last - first, "float32")
            return samples


class _FlacRecording(_BlockRecording):
    """Each frame tells its first sample, so the one that is wanted is found by interpolation."""

    def __init__(self, header: AudioHeader, head: bytes, stream: FlacStream) -> None:
        super().__init__(header, head)
        self.stream = stream

    def _read(self, file: BinaryIO, first: int, last: int) -> NDArray[Any]:
        samples = self._search(file, first, last) if is_worth_decoding(self.stream, last - first + 20_000) else None
        return super()._read(file, first, last) if samples is None else samples

    def _search(self, file: BinaryIO, first: int, last: int) -> NDArray[Any] | None:
        stream, size = self.stream, file.seek(0, io.SEEK_END)
        samples, missing = stream.empty(last - first), first
        largest_frame = 2 * stream.block * stream.channels * stream.bits // 8
        low, low_sample, high, high_sample = stream.start, 0, size, self.frames
        for probe in range(FLAC_PROBES):
            share = (missing - 1.5 * stream.block - low_sample) / max(high_sample - low_sample, 1)
            share = 0.5 if share > 0 and probe > 4 and probe % 2 else share  # silence takes next to no bytes
            at = low + int((high - low) * min(max(share, 0), 1))
            end = min(at + (last - missing + 2 * stream.block) * size // self.frames + largest_frame, size)
            found = stream.decode(_bytes_at(file, at, end), missing, samples[missing - first :])
            missing, before, before_sample, after, after_sample = found
            if missing == last:
                return samples
            if at + before > low and before >= 0:
                low, low_sample = at + before, before_sample
            elif at == low:
                break
            else:
                high, high_sample = at, after_sample if after >= 0 else high_sample
        return None


class _ContainerRecording(Recording):
    """An M4A file, or the sound of a video."""

    def _read(self, file: BinaryIO, first: int, last: int) -> NDArray[Any]:
        file.seek(0)
        return read_sound(file, first, last)[0]


class _Mp3Recording(Recording):
    def __init__(self, data: Buffer) -> None:
        tagged, starts = with_mp3_length(data), list(mp3_frames(data, id3_size(data)))
        if len(starts) < 2 * MP3_GROUP:
            raise SeekError
        check_mp3_frames_alike(data, starts)
        # A first frame that states the length also tells the decoder how many samples to drop at the start.
        tag_start = id3_size(tagged)
        tag_size = mp3_frame_size(tagged[tag_start : tag_start + 4]) if mp3_states_length(tagged) else 0
        self.tag, starts = bytes(tagged[tag_start : tag_start + tag_size]), starts[mp3_states_length(data) :]
        self.frame_samples = 1152 if data[starts[0] + 1] >> 3 & 3 == 3 else 576
        end = starts[-1] + mp3_frame_size(data[starts[-1] : starts[-1] + 4])
        self.starts, held = np.array([*starts[::MP3_GROUP], end]), len(starts) * self.frame_samples
        with opened_sound(tagged) as sound:
            super().__init__((sound.samplerate, sound.channels, min(sound.frames, held)))
            # A file may hold less than it states, and the decoder may find more frames after bytes that are none.
            if end > len(data) or (sound.frames > held if self.tag else data[end : end + 3] not in _MP3_ENDINGS):
                raise SeekError

    def _read(self, file: BinaryIO, first: int, last: int) -> NDArray[Any]:
        group_samples = MP3_GROUP * self.frame_samples
        warm = max(first // self.frame_samples - MP3_WARM_FRAMES, 0)
        low = max(warm - MP3_RESERVOIR_FRAMES, 0) // MP3_GROUP
        high = min(last // group_samples + 2, len(self.starts) - 1)
        data = bytearray(_bytes_at(file, self.starts[low], self.starts[high]))
        starts, heard = list(mp3_frames(memoryview(data), 0)), warm - low * MP3_GROUP
        if heard >= len(starts):
            raise SeekError
        # Frames keep some of their data in those before, which are made silent, as they lack their own.
        begin = heard
        while begin and (starts[heard] - starts[begin] < MP3_RESERVOIR + MP3_OVERHEAD * (heard - begin) or begin % 8):
            begin -= 1
        silence_mp3_frames(data, starts[begin : heard + 1])
        start = (low * MP3_GROUP + begin) * self.frame_samples
        return _decoded(self._with_tag(data[starts[begin] :]), first - start, last - start)

    def _with_tag(self, frames: bytearray) -> bytes:
        """The decoder complains of a tag with another size than the file's. With none, it may guess too few frames."""
        data = bytearray(self.tag) + frames + bytes(0 if self.tag else len(frames) // 16)
        if size := mp3_size_field(self.tag):
            data[size] = len(data).to_bytes(4)
        return bytes(data)


class _OggRecording(Recording):
    """`starts` are the bytes at which pages begin, and `times` how many samples come before each. Both have an end."""

    def __init__(self, data: Buffer, pages: list[OggPage], times: dict[int, int]) -> None:
        if not (header := stated_header(data)) or len(times) < 3 or not ogg_pages_are_intact(data, pages):
            raise SeekError
        super().__init__(header)
        self.starts, self.times = np.array([*times, len(data)]), np.array([*times.values(), 1 << 62])
        self.header_pages = bytes(data[: self.starts[0]])

    def _pages(self, file: BinaryIO, low: int, high: int) -> bytes:
        return self.header_pages + _bytes_at(file, self.starts[low], self.starts[min(high, len(self.starts) - 1)])

    def _page_at(self, time: int) -> int:
        return max(int(self.times.searchsorted(time, "right")) - 1, 0)


class _VorbisRecording(_OggRecording):
    """A packet overlaps only the one before it. The first gives no samples, so they are counted from a page's end."""

    def __init__(self, data: Buffer) -> None:
        pages = ogg_pages(data)
        first = next((number for number, page in enumerate(pages) if page.granule > 0), len(pages))
        first = max((number + 1 for number, page in enumerate(pages[:first]) if page.granule == 0), default=0)
        pairs = zip(pages[first - 1 :], pages[first:], strict=False)
        super().__init__(data, pages, {page.start: before.granule for before, page in pairs if before.granule >= 0})
        # Times that a remuxer rounded, or that do not count from the first sample, cannot be trusted.
        step = (1 << (data[pages[0].body + 28] & 15)) // 4 or 1
        if (
            pages[-1].granule != self.frames
            or (np.diff(self.times[1:-1]) % step).any()
            or (np.diff(self.times) < 0).any()
        ):
            raise SeekError

    def _read(self, file: BinaryIO, first: int, last: int) -> NDArray[Any]:
        low, high = max(self._page_at(first) - 2, 0), self._page_at(last - 1) + 1
        end = min(self.times[high], self.frames)
        samples = _decoded(self._pages(file, low, high), 0, end - self.times[low])
        if (start := end - len(samples)) > first:
            raise SeekError
        return samples[first - start : last - start].copy()


class _OpusRecording(_OggRecording):
    """The decoder forgets its past within a second or so. That it has is seen when two starts give the same samples."""

    def __init__(self, data: Buffer) -> None:
        pages, times, time, packets = ogg_pages(data), {}, 0, 0
        for page in pages:  # packets are counted, as the pages' own times may be rounded or shifted
            at, is_first = page.body, not page.is_continued
            if is_first and packets >= 2:
                times[page.start] = time
            for size in page.segments:
                if is_first and packets >= 2:
                    if size < 3:  # a gap, which is filled with noise that depends on all that came before
                        raise SeekError
                    time += _OPUS_FRAMES[data[at] >> 3] * (1, 2, 2, data[at + 1] & 63)[data[at] & 3]
                at, is_first = at + size, size < 255
                packets += is_first
        super().__init__(data, pages, times)
        self.times[:-1] = self.times[:-1] * self.rate // OPUS_RATE
        # How many samples libsndfile drops at the start depends on the first page, so that one is always given.
        self.header_pages = bytes(data[: self.starts[1]])

    def _read(self, file: BinaryIO, first: int, last: int) -> NDArray[Any]:
        low, high = max(self._page_at(first - self.rate), 1), self._page_at(last + self.rate // 4) + 2
        earlier, step = None, 1
        while True:
            start = int(self.times[low] - self.times[1])
            samples = _decoded(self._pages(file, low, high), first - start, last - start)
            if low == 1 or (earlier is not None and np.array_equal(samples, earlier)):
                return samples
            earlier, low, step = samples, max(low - step, 1), 2 * step


_INDEXED: dict[str | None, Callable[[Buffer], Recording]] = {
    ".mp3": _Mp3Recording,
    ".ogg": _VorbisRecording,
    ".opus": _OpusRecording,
}


def plain_recording(head: Buffer, size: int) -> PlainRecording | None:
    """For a whole file of `size` bytes whose samples are plain, and whose header lies within `head`."""
    with suppress(DamagedError):
        if (layout := sample_layout(head)) and layout.encoding and (held := size - layout.start) >= (layout.size or 0):
            return PlainRecording(layout, held if layout.size is None else layout.size)
    return None


def recording_from_head(file: BinaryIO) -> Recording | None:
    """For the files that need no index."""
    head, size = _bytes_at(file, 0, STREAM_BYTES), file.seek(0, io.SEEK_END)
    if plain := plain_recording(head, size):
        return plain
    if head[:4] == b"fLaC" and (header := header_from_head(head)):
        # A frame has either the number of its first sample, or its own, which tells that only if all have one size.
        are_even = head[8:10] == head[10:12]
        if not (stream := flac_stream(head)):
            return _BlockRecording(header, head) if are_even else None
        # The frames of a piece that was cut from a longer stream are not numbered from 0.
        is_numbered = (are_even or head[stream.start + 1] & 1) and not head[stream.start + 4]
        return _FlacRecording(header, head, stream) if is_numbered else None
    with suppress(DamagedError):
        if (layout := sample_layout(head)) and layout.size and layout.start + layout.size <= size:
            with opened_sound(head, file) as sound:
                if sound.subtype in ("IMA_ADPCM", "MS_ADPCM"):
                    return _BlockRecording((sound.samplerate, sound.channels, sound.frames), head)
    return None


def indexed_recording(file: BinaryIO) -> Recording | None:
    """For the files in which a seek needs an index: those in which it can be exact, and that are not short."""
    head, size = _bytes_at(file, 0, HEAD_BYTES), file.seek(0, io.SEEK_END)
    if container_suffix(head):
        return _ContainerRecording(header_of(file)) if size > SMALL_FILE_BYTES else None
    if size <= SHORT_FILE_BYTES or uncompressed_suffix(head):
        return None
    with suppress(SeekError, DamagedError):
        data = _bytes_at(file, 0, size)
        if (suffix := audio_suffix(data)) not in _INDEXED:
            return None
        recording = _INDEXED[suffix](data)
        # Where samples begin is up to the encoder and to libsndfile's release, so one seek is put to the test.
        last = min(TRIAL_SECONDS * recording.rate, recording.frames)
        wanted = _decoded(with_mp3_length(data) if suffix == ".mp3" else data, first := last * 2 // 3, last)
        return recording if np.array_equal(recording.read(io.BytesIO(data), first, last), wanted) else None
    return None


def header_of(file: BinaryIO) -> AudioHeader:
    """The header of any file. It is decoded only if nothing else tells its length."""
    if recording := recording_from_head(file):
        return recording.header
    is_container = container_suffix(_bytes_at(file, 0, HEAD_BYTES))
    file.seek(0)
    if is_container:
        return sound_header(file)
    data = file.read()
    if not uncompressed_suffix(data) and (header := stated_header(data)):
        return header
    if recording := indexed_recording(io.BytesIO(data)):
        return recording.header
    samples, rate = decode(data)
    return rate, samples.shape[1] if samples.ndim == 2 else 1, len(samples)


def _bytes_at(file: BinaryIO, start: int, end: int) -> bytes:
    file.seek(start)
    return file.read(end - start)


def _decoded(data: Buffer, first: int, last: int) -> NDArray[np.float32]:
    with opened_sound(data) as sound:
        check_size((last := min(int(last), sound.frames)) * sound.channels)
        return within_full_scale(sound.read(last, "float32")[first:])
