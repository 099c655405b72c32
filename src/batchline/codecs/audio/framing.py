"""Finding and checking MP3 frames and Ogg pages without decoding, and patching MP3 bytes for libsndfile."""

import re
import struct
import zlib
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from batchline.codecs.encoded import DamagedError, UnreadFormatError
from batchline.storage.blobs import Buffer

# Layer III, by the version bits of a frame's header: MPEG-1, 2 and 2.5.
_MP3_RATES = {3: (44100, 48000, 32000), 2: (22050, 24000, 16000), 0: (11025, 12000, 8000)}
_MPEG1_KILOBITS = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0)
_MPEG2_KILOBITS = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0)

MP3_RESERVOIR = 511  # the most bytes by which a frame's data can begin before it
_OGG_PAGE = struct.Struct("<5xBq12xB")  # flags, granule position, and the number of segments
_CONTINUES, _BEGINS, _ENDS = 1, 2, 4
_MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
_XING, _XING_BYTES = re.compile(b"Xing|Info"), 48  # the name of a first frame's tag, and how far in it may lie
_JOINED_MP3 = (
    "is several MP3 files end to end, which batchline does not read. "
    "Convert it first, as in: ffmpeg -i clip.mp3 clip.flac"
)


class OggPage(NamedTuple):
    """One page, as RFC 3533 describes it."""

    start: int
    granule: int  # the codec's count of samples, up to the last packet that ends here; -1 if none does
    segments: Buffer  # their sizes. One under 255 ends a packet.
    body: int  # where the first segment begins
    is_continued: bool  # whether it begins inside a packet


def ogg_pages(data: Buffer) -> list[OggPage]:
    """The pages, which must lead to one that ends the stream. Ogg has no count by which a cut would show."""
    pages, position, ended = [], 0, False
    while data[position : position + 4] == b"OggS" and position + _OGG_PAGE.size <= len(data):
        flags, granule, count = _OGG_PAGE.unpack_from(data, position)
        if ended and flags & _BEGINS:  # libsndfile would give the first stream and drop the rest
            raise UnreadFormatError(
                "is a chain of several Ogg streams, which batchline does not read. "
                "Convert it first, as in: ffmpeg -i clip.ogg clip.flac"
            )
        body = position + _OGG_PAGE.size + count
        pages.append(OggPage(position, granule, data[body - count : body], body, bool(flags & _CONTINUES)))
        position, ended = body + sum(pages[-1].segments), bool(flags & _ENDS)
    if not ended or position > len(data):
        raise DamagedError("it is incomplete: its last page is missing")
    return pages


def ogg_pages_are_intact(data: Buffer, pages: list[OggPage]) -> bool:
    """Whether no page is lost or changed. A decoder drops such a page, and all later samples come early."""
    for number, page in enumerate(pages):
        # Ogg's checksum is zlib's with the bits of each byte in the other order, and no inversion at either end.
        mirrored = bytearray(data[page.start : page.body + sum(page.segments)]).translate(_MIRRORED)
        stated, mirrored[22:26] = int.from_bytes(mirrored[22:26]), bytes(4)
        is_next = int.from_bytes(data[page.start + 18 : page.start + 22], "little") == number
        if not is_next or zlib.crc32(mirrored, 2**32 - 1) ^ 2**32 - 1 != stated:
            return False
    return True


def id3_size(data: Buffer) -> int:
    """The bytes taken by the tag that may come before the audio."""
    if len(data) < 10 or data[:3] != b"ID3" or data[3] not in (2, 3, 4):
        return 0
    return 10 + (data[6] << 21 | data[7] << 14 | data[8] << 7 | data[9])


def is_mp3(head: Buffer) -> bool:
    if id3_size(head):
        return True
    # Eleven set bits are weak evidence, so a second frame must follow the first.
    size = mp3_frame_size(head)
    return bool(size and (len(head) < size + 4 or mp3_frame_size(head[size : size + 4])))


def mp3_states_length(data: Buffer) -> bool:
    return bool(_XING.search(data, start := id3_size(data), start + _XING_BYTES))


def mp3_size_field(data: Buffer) -> slice | None:
    """Where the tag in the first frame states how many bytes all the frames take, if it does."""
    tag = _XING.search(data, start := id3_size(data), start + _XING_BYTES)
    flags = int.from_bytes(data[tag.end() : tag.end() + 4]) if tag else 0
    return slice(at := tag.end() + 4 + 4 * (flags & 1), at + 4) if tag and flags & 2 else None


def check_mp3_frames_alike(data: Buffer, frames: list[int]) -> None:
    """Raise unless these MP3 frames have one rate and channel count. libsndfile would stop where those change."""
    if len({(data[at + 1] | 1, data[at + 2] & 0x0C, data[at + 3] >= 0xC0) for at in frames}) > 1:
        raise UnreadFormatError(_JOINED_MP3)


def with_mp3_length(data: Buffer) -> Buffer:
    """Put a frame count before a variable-bitrate file that has none.

    Without one, libsndfile guesses the length from the first frame's bitrate, and reads no further. Nor does it read
    past a count that is there, so a file with another after it is refused.
    """
    start = id3_size(data)
    if size := mp3_size_field(data):
        rest = memoryview(data)[start + max(int.from_bytes(data[size]), 1) :]
        rest = rest[128 * (bytes(rest[:3]) == b"TAG") :]
        if mp3_frame_size(rest[id3_size(rest) :]) and (id3_size(rest) or mp3_states_length(rest)):
            raise UnreadFormatError(_JOINED_MP3)
    if mp3_states_length(data):
        return data
    check_mp3_frames_alike(data, frames := list(mp3_frames(data, start)))
    bitrates = [data[frame + 2] >> 4 for frame in frames]
    if len(set(bitrates)) < 2:
        return data
    # The count lies in a silent frame of the same kind, with no checksum and a bitrate that leaves room.
    header = bytes([0xFF, data[start + 1] | 1, 0x90 | data[start + 2] & 0x0C, data[start + 3]])
    frame = header + bytes(_mp3_side_bytes(header)) + b"Xing\0\0\0\1" + len(bitrates).to_bytes(4)
    return frame.ljust(mp3_frame_size(header), b"\0") + data[start:]


def mp3_frame_size(head: Buffer) -> int:
    """The bytes in the frame that begins here, or 0 if none does."""
    if len(head) < 4 or head[0] != 0xFF or head[1] & 0xE6 != 0xE2:
        return 0
    version, bitrate, rate = head[1] >> 3 & 3, head[2] >> 4, head[2] >> 2 & 3
    bits = 144_000 * _MPEG1_KILOBITS[bitrate] if version == 3 else 72_000 * _MPEG2_KILOBITS[bitrate]
    if not bits or version not in _MP3_RATES or rate == 3:
        return 0
    return bits // _MP3_RATES[version][rate] + (head[2] >> 1 & 1)


def mp3_frames(data: Buffer, start: int) -> Iterator[int]:
    """Where each frame from `start` on begins, up to the first bytes that are no frame."""
    while size := mp3_frame_size(data[start : start + 4]):
        yield start
        start += size


def silence_mp3_frames(data: bytearray, bounds: list[int]) -> None:
    """Make the frames between `bounds` decode to silence, and keep the data that later frames store in them.

    Each says that its own data begins as far back as it can. Otherwise the decoder would drop those bytes.
    """
    held = 0
    for start, end in pairwise(bounds):
        side, size = start + (4 if data[start + 1] & 1 else 6), _mp3_side_bytes(data[start : start + 4])
        bits = 9 if data[start + 1] >> 3 & 3 == 3 else 8
        data[side : side + size] = (min(held, 2**bits - 1) << 8 * size - bits).to_bytes(size)
        held += end - side - size


def _mp3_side_bytes(header: Buffer | bytearray) -> int:
    """The size of the side information, which follows a frame's header and its checksum, if any."""
    is_mono = header[3] >> 6 == 3
    return (17 if is_mono else 32) if header[1] >> 3 & 3 == 3 else (9 if is_mono else 17)
