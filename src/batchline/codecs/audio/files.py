"""One audio file: its type, its header and its samples."""

import functools
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from batchline.codecs.audio.flac import decode_flac
from batchline.codecs.audio.framing import id3_size, is_mp3, mp3_states_length, ogg_pages, with_mp3_length
from batchline.codecs.audio.uncompressed import SampleLayout, sample_layout, uncompressed_suffix
from batchline.codecs.encoded import DamagedError, UnreadFormatError, check_size
from batchline.codecs.media import conversion_advice
from batchline.codecs.video.containers import container_suffix
from batchline.codecs.video.sound import read_sound
from batchline.storage.blobs import Buffer

MOST_FRAMES = 2**31 - 1  # of a recording that is read in parts
BLOCK_SAMPLES = 1 << 22
LOUDEST = 16.0  # 24 dB over full scale; past it, floats are on some other scale
UNKNOWN_FRAMES = 2**63 - 1  # as libsndfile reports it
_VIEW_TYPES: dict[str | None, str] = {"PCM_16": "i2", "PCM_32": "i4", "FLOAT": "f4", "DOUBLE": "f8"}

# Formats that are not read, each in a group that is named for its usual extension.
_UNREAD = re.compile(
    rb"""(?P<wma>0&\xb2u\x8ef\xcf\x11) | (?P<amr>\#!AMR)
    | (?P<ape>MAC\x20) | (?P<wv>wvpk) | (?P<caf>caff) | (?P<au>\.snd) | (?P<shn>ajkg) | (?P<w64>riff\.\x91\xcf\x11)
    | (?P<aac>\xff[\xf0\xf1\xf8\xf9]) | (?P<mp2>\xff[\xf4\xf5\xfc\xfd]) | (?P<ac3>\x0bw)
    | (?P<spx>OggS.{24}Speex) | (?P<oga>OggS.{24}\x7fFLAC) | (?P<ogv>OggS.{24}(?:\x80theora|fishead))""",
    re.VERBOSE | re.DOTALL,
)

AudioHeader = tuple[int, int, int]  # rate, channels, frames


def audio_suffix(data: Buffer) -> str | None:
    """The usual suffix, with its dot, of the audio file that begins with `data`; None for anything else."""
    if suffix := uncompressed_suffix(data):
        return suffix
    if container_suffix(data) == ".m4a":
        return ".m4a"
    tag_size = id3_size(data)
    head = bytes(data[tag_size : tag_size + 36])
    if head.startswith(b"fLaC"):
        return ".flac"
    if head.startswith(b"OggS\0"):
        return ".opus" if head[28:] == b"OpusHead" else ".ogg" if b"\x01vorbis".startswith(head[28:35]) else None
    return ".mp3" if is_mp3(data) else None


def is_audio(head: Buffer) -> bool:
    """Whether a file that begins so is of a type that `decode` reads."""
    return audio_suffix(head) is not None


def header_from_head(head: Buffer) -> AudioHeader | None:
    """The header, for the files whose first bytes tell it."""
    try:
        layout = sample_layout(head)
    except UnreadFormatError:
        raise
    except DamagedError:
        return None
    if layout and layout.encoding and layout.size is not None:
        rate, channels, frames = layout.rate, layout.channels, layout.size // layout.frame_bytes
    elif head[:4] == b"fLaC" and len(head) >= 26:
        bits = int.from_bytes(head[18:26])
        rate, channels, frames = bits >> 44, (bits >> 41 & 7) + 1, bits & (2**36 - 1)
    else:
        return None
    return (rate, channels, frames) if rate and 0 < frames <= MOST_FRAMES else None


def stated_header(data: Buffer) -> AudioHeader | None:
    """The header of a compressed file, if it states its length."""
    with opened_sound(data) as sound:
        frames = _stated_frames(sound, data)
        return None if frames is None else (sound.samplerate, sound.channels, frames)


def decode(data: Buffer) -> tuple[NDArray[Any], int]:
    """The samples and their rate. Plain samples come as a view of `data`, and the rest as float32 in [-1, 1]."""
    if layout := sample_layout(data):
        held = len(data) - layout.start
        if held < (layout.size or 0):
            raise DamagedError(
                f"it is incomplete: it holds {max(held, 0):,} of its {layout.size or 0:,} bytes of samples"
            )
        if layout.encoding:
            return plain_samples(data, layout, layout.start, held if layout.size is None else layout.size), layout.rate
    elif found := decode_flac(data):
        return found
    elif container_suffix(data):
        return read_sound(io.BytesIO(data))
    with opened_sound(with_mp3_length(data) if is_mp3(data) else data) as sound:
        stated = _stated_frames(sound, data)
        check_size((stated or 0) * sound.channels)
        samples = _read_to_end(sound)
        if stated is not None and len(samples) < stated:
            raise DamagedError(f"it is incomplete: it holds {len(samples):,} of its {stated:,} frames")
        return within_full_scale(samples), sound.samplerate


def within_full_scale(samples: NDArray[np.float32]) -> NDArray[np.float32]:
    """A lossy codec overshoots a little, where what it was given did not."""
    return samples.clip(-1, 1) if _checked_peak(samples) > 1 else samples


def plain_samples(data: Buffer, layout: SampleLayout, start: int, size: int) -> NDArray[Any]:
    """The frames in the `size` bytes at `start`."""
    frames = size // layout.frame_bytes
    if view_type := _VIEW_TYPES.get(layout.encoding):
        samples = np.frombuffer(data, layout.order + view_type, frames * layout.channels, start)
        if view_type[0] == "f":
            _checked_peak(samples)
        return samples.reshape(frames, layout.channels) if layout.channels > 1 else samples
    raw = data[start : start + frames * layout.frame_bytes]
    described = {"subtype": layout.encoding, "endian": "LITTLE" if layout.order == "<" else "BIG"}
    with opened_sound(raw, None, format="RAW", samplerate=1, channels=layout.channels, **described) as sound:
        return _read_to_end(sound)


def _checked_peak(samples: NDArray[Any]) -> float:
    with np.errstate(invalid="ignore"):
        peak = np.maximum(samples.max(initial=0), -samples.min(initial=0))
    if not peak <= LOUDEST:
        raise DamagedError(f"its samples reach {peak:g}, where full scale is 1")
    return float(peak)


@contextmanager
def opened_sound(data: Buffer, file: BinaryIO | None = None, **raw_layout: Any) -> Iterator[Any]:
    """libsndfile's reader for the file in `data`, or for a `file` that begins with it."""
    import soundfile

    if not raw_layout and not is_audio(data):
        raise _refusal(
            data, "it is not a WAV, AIFF, SPHERE, FLAC, Ogg, Opus, MP3 or M4A file" if len(data) else "it is empty"
        )
    source = _Callbacks(file or io.BytesIO(data))
    try:
        with _forward_reader()(source, "r", **raw_layout) as sound:
            yield sound
    except soundfile.LibsndfileError as error:
        raise _refusal(data, f"it is damaged or incomplete ({error.error_string.rstrip('.')})") from None
    finally:
        if source.failure:
            raise source.failure


def _refusal(data: Buffer, cause: str) -> DamagedError:
    """The error for a file that cannot be decoded, which names its format if that is the reason."""
    if match := _UNREAD.match(data, id3_size(data)):
        return UnreadFormatError(conversion_advice(match.lastgroup or ""))
    if (layout := sample_layout(data)) and layout.codec and not layout.encoding:
        return UnreadFormatError(
            f"has the encoding {layout.codec}, in which batchline cannot read it. "
            f"Convert it first, as in: ffmpeg -i clip{uncompressed_suffix(data)} clip.flac"
        )
    return DamagedError(cause)


@functools.cache
def _forward_reader() -> Any:
    import soundfile

    class ForwardReader(soundfile.SoundFile):  # type: ignore[misc]
        def seekable(self) -> bool:
            """soundfile seeks after each read, which is slow in compressed files and fails in streamed ones."""
            return False

    return ForwardReader


class _Callbacks:
    """A file for libsndfile, whose callbacks must not raise."""

    def __init__(self, file: Any) -> None:
        self.file, self.tell = file, file.tell
        self.failure: BaseException | None = None
        file.seek(0)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> Any:
        return self.file.seek(offset if whence else max(offset, 0), whence)  # a damaged header can ask for less

    def readinto(self, buffer: Any) -> Any:
        try:
            return 0 if self.failure else self.file.readinto(buffer)
        except BaseException as error:
            self.failure = error
            return 0


def _read_to_end(sound: Any) -> NDArray[np.float32]:
    """Read in blocks, so that memory follows what the file holds and not what it claims."""
    block_frames = min(sound.frames + 1, BLOCK_SAMPLES // sound.channels)
    blocks = [sound.read(block_frames, "float32")]
    while len(blocks[-1]) == block_frames:
        check_size(len(blocks) * block_frames * sound.channels)
        blocks.append(sound.read(block_frames, "float32"))
    samples: NDArray[np.float32] = blocks[0] if len(blocks) == 1 else np.concatenate(blocks)
    return samples


def _stated_frames(sound: Any, data: Buffer) -> int | None:
    if sound.format == "OGG":
        ogg_pages(data)
    if sound.frames == UNKNOWN_FRAMES or (sound.format == "MP3" and not mp3_states_length(data)):
        return None
    if sound.frames > MOST_FRAMES:
        check_size(sound.frames)
    return int(sound.frames)
