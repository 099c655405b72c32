"""WAV, AIFF and SPHERE, in which a header is followed by plain samples: finding those, and writing a WAV file."""

import re
import struct
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchline.codecs.encoded import DamagedError, UnreadFormatError
from batchline.core.errors import Error, whole_number
from batchline.storage.blobs import Buffer

# Encodings have libsndfile's names.
SAMPLE_BYTES = dict(PCM_S8=1, PCM_U8=1, ULAW=1, ALAW=1, PCM_16=2, PCM_24=3, PCM_32=4, FLOAT=4, DOUBLE=8)  # noqa: C408
_SIGNED_PCM = {1: "PCM_S8", 2: "PCM_16", 3: "PCM_24", 4: "PCM_32"}

_WAV_ORDERS = {b"RIFF": "<", b"RF64": "<", b"RIFX": ">"}
_INTEGER, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
_WAV_ENCODINGS = {(_INTEGER, size): name for size, name in (_SIGNED_PCM | {1: "PCM_U8"}).items()}  # by tag and bytes
_WAV_ENCODINGS |= {(_FLOAT, 4): "FLOAT", (_FLOAT, 8): "DOUBLE", (6, 1): "ALAW", (7, 1): "ULAW"}
_UNKNOWN_SIZE = 0xFFFFFFFF
_AIFF_PCM_ORDERS = {b"none": ">", b"twos": ">", b"in24": ">", b"in32": ">", b"sowt": "<"}
_AIFF_ENCODINGS = {b"fl32": "FLOAT", b"fl64": "DOUBLE", b"ulaw": "ULAW", b"alaw": "ALAW", b"raw ": "PCM_U8"}
_SPHERE_ENCODINGS = {"ulaw": "ULAW", "mu-law": "ULAW", "alaw": "ALAW"}
_SPHERE_ENTRY = re.compile(r"^(\w+) -(?:i|r|s\d+) +(\S+)", re.MULTILINE)
_NO_SAMPLES = "it ends before its samples begin, so it is incomplete"
_NO_FORMAT = "its header does not describe its samples"


class SampleLayout(NamedTuple):
    """Where the samples of a file lie, and how they are encoded."""

    rate: int
    channels: int
    order: str  # "<" or ">"
    encoding: str | None  # None where frames differ in size, as in ADPCM
    start: int  # the byte at which the samples begin
    size: int | None  # in bytes; None in a file written to a pipe, whose samples run to its end
    codec: str = ""  # the header's own word for the encoding

    @property
    def frame_bytes(self) -> int:
        return self.channels * SAMPLE_BYTES[self.encoding or ""]


def uncompressed_suffix(head: Buffer) -> str | None:
    """The usual suffix of the WAV, AIFF or SPHERE file that begins so; None for anything else."""
    magic, form = bytes(head[:4]), head[8:12]
    if form == b"WAVE" and magic in _WAV_ORDERS:
        return ".wav"
    if magic == b"FORM" and form in (b"AIFF", b"AIFC"):
        return ".aiff"
    return ".sph" if head[:8] == b"NIST_1A\n" else None


def sample_layout(data: Buffer) -> SampleLayout | None:
    """Read the header, which is all that `data` needs to hold. None if the file is of another type."""
    if (suffix := uncompressed_suffix(data)) is None:
        return None
    try:
        layout = _PARSERS[suffix](data)
    except struct.error:
        raise DamagedError(_NO_SAMPLES) from None
    if not (0 < layout.channels < 1 << 16 and 0 < layout.rate < 1 << 32):
        raise DamagedError(f"its header gives {layout.channels} channels at {layout.rate} Hz")
    return layout


def _parse_wav(data: Buffer) -> SampleLayout:
    order = _WAV_ORDERS[bytes(data[:4])]
    position, described_at, long_size = 12, None, None
    while True:
        name, size = struct.unpack_from(order + "4sI", data, position)
        position += 8
        if name == b"data":
            break
        if name == b"fmt ":
            described_at = position
        elif name == b"ds64":
            (long_size,) = struct.unpack_from("<8xQ", data, position)
        position += size + size % 2
    if described_at is None:
        raise DamagedError(_NO_FORMAT)
    tag, channels, rate, frame_bytes, bits = struct.unpack_from(order + "HHI4xHH", data, described_at)
    if tag == _EXTENSIBLE:
        (tag,) = struct.unpack_from(order + "I", data, described_at + 24)
    width = (bits + 7) // 8
    encoding = _WAV_ENCODINGS.get((tag, width)) if frame_bytes == channels * width else None
    if size == _UNKNOWN_SIZE and long_size:
        size = long_size
    elif _is_placeholder(size):
        size = None
    elif size == 0:  # an empty clip may have other chunks after it, and then the size of the whole file is filled in
        (total,) = struct.unpack_from(order + "I", data, 4)
        size = None if total + 8 <= position or _is_placeholder(total) else 0
    codec = "" if encoding or tag in (_INTEGER, _FLOAT) else f"{tag:#06x}"
    return SampleLayout(rate, channels, order, encoding, position, size, codec)


def _is_placeholder(size: int) -> bool:
    """FFmpeg writes the largest size; SoX, GStreamer and arecord write ones at or just under 2 GiB."""
    return size == _UNKNOWN_SIZE or 0x7FFF0000 <= size <= 0x80000040


def _parse_aiff(data: Buffer) -> SampleLayout:
    position, chunks = 12, dict[bytes, tuple[int, int]]()
    while not (b"COMM" in chunks and b"SSND" in chunks):  # which come in either order
        name, size = struct.unpack_from(">4sI", data, position)
        chunks[name] = position + 8, size
        position += 8 + size + size % 2
    (described_at, _), (sound_at, sound_size) = chunks[b"COMM"], chunks[b"SSND"]
    channels, frames, bits, exponent, mantissa = struct.unpack_from(">HIHHQ", data, described_at)
    rate = round(mantissa * 2.0 ** (min(exponent - 16383, 64) - 63))  # an 80-bit float
    codec = struct.unpack_from("4s", data, described_at + 18)[0].lower() if data[8:12] == b"AIFC" else b"none"
    encoding = _SIGNED_PCM.get((bits + 7) // 8) if codec in _AIFF_PCM_ORDERS else _AIFF_ENCODINGS.get(codec)
    (offset,) = struct.unpack_from(">I", data, sound_at)
    size = frames * channels * SAMPLE_BYTES[encoding] if encoding else sound_size - 8 - offset
    is_streamed = sound_size == 0 or 0x7EFF0000 <= sound_size <= 0x7F000008  # as FFmpeg and SoX write to a pipe
    if not is_streamed and size > sound_size - 8 - offset:
        raise DamagedError("its header gives more frames than it has room for")
    order, start = _AIFF_PCM_ORDERS.get(codec, ">"), sound_at + 8 + offset
    return SampleLayout(rate, channels, order, encoding, start, None if is_streamed else size, ascii(codec)[1:])


def _parse_sphere(data: Buffer) -> SampleLayout:
    try:
        start = int(bytes(data[8:16]))
        if not 16 <= start <= len(data):
            raise DamagedError(_NO_SAMPLES)
        entries = dict(_SPHERE_ENTRY.findall(bytes(data[16:start]).decode("latin-1").partition("end_head")[0]))
        rate, channels = round(float(entries["sample_rate"])), int(entries.get("channel_count", 1))
        width, frames = int(entries.get("sample_n_bytes", 2)), int(entries.get("sample_count", -1))
    except (KeyError, ValueError, OverflowError):
        raise DamagedError(_NO_FORMAT if len(data) >= 16 else _NO_SAMPLES) from None
    coding, byte_format = entries.get("sample_coding", "pcm"), entries.get("sample_byte_format", "")
    if packing := re.search("shorten|wavpack|shortpack", coding + byte_format):
        raise UnreadFormatError(
            f"is SPHERE compressed with {packing[0]}, which batchline does not read. "
            "Convert it first, as in: sph2pipe -f wav clip.sph clip.wav"
        )
    encoding = _SIGNED_PCM.get(width) if coding == "pcm" else _SPHERE_ENCODINGS.get(coding)
    order = "<" if byte_format.startswith("01") else ">"
    if encoding is None or (
        SAMPLE_BYTES[encoding] > 1 and byte_format not in ("01", "10", "012", "210", "0123", "3210")
    ):
        raise DamagedError(f"its samples have the unknown coding {coding!r:.40} or byte order {byte_format!r:.40}")
    size = None if frames < 0 else frames * channels * SAMPLE_BYTES[encoding]
    return SampleLayout(rate, channels, order, encoding, start, size)


_PARSERS = {".wav": _parse_wav, ".aiff": _parse_aiff, ".sph": _parse_sphere}


def encode_wav(array: NDArray[Any], rate: int) -> bytes:
    """A WAV file that reads back as exactly these float32 samples: 16-bit where that holds them, or else float."""
    if array.dtype.kind != "f" or array.ndim not in (1, 2):
        raise Error(f"Audio is floats of shape (frames,) or (frames, channels), not {array.dtype} {array.shape}.")
    rate = whole_number("The sample rate", rate, 1)
    samples = array.astype("<f4", copy=False)
    if not (peak := np.abs(samples).max(initial=0)) <= 1:
        raise Error(f"The samples reach {peak:g}, and those of a sound file lie in [-1, 1]. Scale or clip them first.")
    short = (samples * 2**15).clip(max=2**15 - 1).astype("<i2")
    tag, stored = (_INTEGER, short) if np.array_equal(short * np.float32(2**-15), samples) else (_FLOAT, samples)
    channels = array.shape[1] if array.ndim == 2 else 1
    frame_bytes = channels * stored.itemsize
    try:
        header = struct.pack(
            "<4sI4s4sIHHIIHH4sI",
            *(b"RIFF", 36 + stored.nbytes, b"WAVE"),
            *(b"fmt ", 16, tag, channels, rate, rate * frame_bytes, frame_bytes, 8 * stored.itemsize),
            *(b"data", stored.nbytes),
        )
    except struct.error:
        raise Error(f"A WAV file cannot hold samples of shape {array.shape} at {rate} Hz. Cut the clip.") from None
    return header + stored.tobytes()


def encode_clips(clips: Any, *_: object) -> list[bytes]:
    """`Clip` objects as WAV files, each at its own rate. The field, file type and quality are ignored."""
    return [encode_wav(clip.samples, clip.rate) for clip in clips]
