"""One audio file: its type, its header and its samples."""

import functools
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.codecs.audio.mp3 import id3_size, is_mp3, states_length, with_length
from batchline.codecs.audio.wav import RAW_SUBTYPES, VIEW_TYPES, DamagedError, Wav, is_wav, parse_wav
from batchline.storage.blobs import Buffer

MOST_SAMPLES = 1 << 30  # three hours of stereo at 48 kHz, and 4 GiB as floats
BLOCK_SAMPLES = 1 << 22
LOUDEST = 16.0  # 24 dB over full scale; past it, floats are on some other scale
UNKNOWN_FRAMES = 2**63 - 1  # as libsndfile reports it

Header = tuple[int, int, int]  # rate, channels, frames


def audio_suffix(data: Buffer) -> str | None:
    """The usual suffix, with its dot, of the audio file that begins with `data`; None for anything else."""
    if is_wav(data):
        return ".wav"
    tag_size = id3_size(data)
    head = bytes(data[tag_size : tag_size + 36])
    if head.startswith(b"fLaC"):
        return ".flac"
    if head.startswith(b"OggS\0"):
        return ".opus" if head[28:] == b"OpusHead" else ".ogg" if b"\x01vorbis".startswith(head[28:35]) else None
    return ".mp3" if is_mp3(data) else None


def is_audio(head: Buffer) -> bool:
    return audio_suffix(head) is not None


def header_from_head(head: Buffer) -> Header | None:
    """The header, for the files whose first bytes tell it."""
    if is_wav(head):
        try:
            wav = parse_wav(head)
        except DamagedError:
            return None
        if wav.encoding is None or wav.size is None:
            return None
        rate, channels, frames = wav.rate, wav.channels, wav.frames(wav.size)
    elif head[:4] == b"fLaC" and len(head) >= 26:
        bits = int.from_bytes(head[18:26])
        rate, channels, frames = bits >> 44, (bits >> 41 & 7) + 1, bits & (2**36 - 1)
    else:
        return None
    return (rate, channels, frames) if rate and 0 < frames * channels <= MOST_SAMPLES else None


def header_from_file(data: Buffer) -> Header:
    """The header of any file. One that does not state its length is decoded."""
    if not is_wav(data):
        with _opened(data) as sound:
            if (frames := _stated_frames(sound, data)) is not None:
                return sound.samplerate, sound.channels, frames
    samples, rate = decode(data)
    return rate, samples.shape[1] if samples.ndim == 2 else 1, len(samples)


def decode(data: Buffer) -> tuple[NDArray[Any], int]:
    """The samples and their rate. Integer PCM comes as a view of `data`, and the rest as float32 in [-1, 1]."""
    if is_wav(data):
        wav = parse_wav(data)
        held = len(data) - wav.start
        if wav.size is not None and wav.size > held:
            raise DamagedError(f"it is incomplete: it holds {held:,} of its {wav.size:,} bytes of samples")
        if wav.encoding is not None:
            return _plain_samples(data, wav, wav.frames(held if wav.size is None else wav.size)), wav.rate
    with _opened(with_length(data) if is_mp3(data) else data) as sound:
        stated = _stated_frames(sound, data)
        samples = _read_to_end(sound)
        if stated is not None and len(samples) < stated:
            raise DamagedError(f"it is incomplete: it holds {len(samples):,} of its {stated:,} frames")
        return _within_full_scale(samples), sound.samplerate


def _plain_samples(data: Buffer, wav: Wav, frames: int) -> NDArray[Any]:
    assert wav.encoding is not None
    if wav.encoding in VIEW_TYPES:
        samples = np.frombuffer(data, wav.order + VIEW_TYPES[wav.encoding], frames * wav.channels, wav.start)
        if wav.channels > 1:
            samples = samples.reshape(frames, wav.channels)
        return _within_full_scale(samples) if samples.dtype.kind == "f" else samples
    raw = data[wav.start : wav.start + frames * wav.channels * wav.encoding[1]]
    layout = {"subtype": RAW_SUBTYPES[wav.encoding], "endian": "LITTLE" if wav.order == "<" else "BIG"}
    with _opened(raw, format="RAW", samplerate=1, channels=wav.channels, **layout) as sound:
        return _read_to_end(sound)


def _within_full_scale(samples: NDArray[Any]) -> NDArray[np.float32]:
    """Lossy codecs and mixing overshoot a little, and players clip that too."""
    with np.errstate(invalid="ignore"):
        peak = np.maximum(samples.max(initial=0), -samples.min(initial=0))
    if not peak <= LOUDEST:
        raise DamagedError(f"its samples reach {peak:g}, where full scale is 1")
    within: NDArray[np.float32] = (samples.clip(-1, 1) if peak > 1 else samples).astype(np.float32, copy=False)
    return within


@contextmanager
def _opened(data: Buffer, **raw_layout: Any) -> Iterator[Any]:
    import soundfile

    if not raw_layout and not is_audio(data):
        raise DamagedError("it is not a WAV, FLAC, Ogg, Opus or MP3 file" if len(data) else "it is empty")
    try:
        with _forward_reader()(_Memory(data), **raw_layout) as sound:
            yield sound
    except soundfile.LibsndfileError as error:
        raise DamagedError(f"it is damaged or incomplete ({error.error_string.rstrip('.')})") from None


@functools.cache
def _forward_reader() -> Any:
    import soundfile

    class ForwardReader(soundfile.SoundFile):  # type: ignore[misc]
        def seekable(self) -> bool:
            """soundfile seeks after each read, which is slow in compressed files and fails in streamed ones."""
            return False

    return ForwardReader


class _Memory(io.BytesIO):
    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        """A damaged header can ask for a negative position, and libsndfile's callback must not raise."""
        return super().seek(offset if whence else max(offset, 0), whence)


def _read_to_end(sound: Any) -> NDArray[np.float32]:
    """Read in blocks, so that memory follows what the file holds and not what it claims."""
    block_frames = min(sound.frames + 1, BLOCK_SAMPLES // sound.channels)
    blocks = [sound.read(block_frames, "float32")]
    while len(blocks[-1]) == block_frames:
        _check_size(len(blocks) * block_frames * sound.channels)
        blocks.append(sound.read(block_frames, "float32"))
    samples: NDArray[np.float32] = blocks[0] if len(blocks) == 1 else np.concatenate(blocks)
    return samples


def _stated_frames(sound: Any, data: Buffer) -> int | None:
    if sound.format == "OGG" and not _ogg_ends(data):
        raise DamagedError("it is incomplete: its last page is missing")
    if sound.frames == UNKNOWN_FRAMES or (sound.format == "MP3" and not states_length(data)):
        return None
    _check_size(sound.frames * sound.channels)
    return int(sound.frames)


def _check_size(samples: int) -> None:
    if samples > MOST_SAMPLES:
        raise DamagedError(f"it has more than the {MOST_SAMPLES:,} samples that one clip may have")


def _ogg_ends(data: Buffer) -> bool:
    """Whether whole pages lead to one that ends the stream. Ogg has no count by which a cut would show."""
    position, ended = 0, False
    while data[position : position + 4] == b"OggS" and position + 27 <= len(data):
        ended = bool(data[position + 5] & 4)
        body = position + 27 + data[position + 26]
        position = body + sum(data[position + 27 : body])
    return ended and position <= len(data)
