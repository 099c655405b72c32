"""Telling container formats apart, and whether a file is whole. FFmpeg reads past cuts and holes without a word."""

import io
import re
import struct
from typing import BinaryIO

from batchline.codecs.encoded import DamagedError
from batchline.storage.blobs import Buffer

HEAD_BYTES = 64
# Only these are ever given to FFmpeg, which also has formats that name other files and hosts.
DEMUXERS = {".m4a": "mov", ".mp4": "mov", ".mov": "mov", ".webm": "matroska", ".mkv": "matroska", ".avi": "avi"}

_SIGNATURES = re.compile(
    rb"""(?P<m4a>....ftypM4[AB]) | (?P<mov>....ftypqt | \0\0..(?:moov|wide) | \0...mdat)
    | (?P<mp4>....ftyp(?!avi[fs]|hei|hev|mif1|msf1|crx)) | (?P<avi>RIFF....AVI\x20)
    | (?P<webm>\x1aE\xdf\xa3.{0,40}webm) | (?P<mkv>\x1aE\xdf\xa3)""",
    re.VERBOSE | re.DOTALL,
)
_DATA_BOXES = (b"moov", b"moof", b"mdat")

_SEGMENT, _CLUSTER = 0x18538067, 0x1F43B675
# What a Matroska file has at its top level and in its clusters, as RFC 9559 numbers them.
_ELEMENTS = {
    *(0x1A45DFA3, _SEGMENT, 0xEC, 0xBF),
    *(0x114D9B74, 0x1549A966, 0x1654AE6B, 0x1C53BB6B, 0x1941A469, 0x1043A770, 0x1254C367, _CLUSTER),
    *(0xE7, 0x5854, 0xA7, 0xAB, 0xA3, 0xA0, 0xAF),
}


def container_suffix(head: Buffer) -> str | None:
    """The usual suffix, with its dot, of the container that begins so; None for anything else."""
    match = _SIGNATURES.match(head)
    return f".{match.lastgroup}" if match else None


def video_suffix(head: Buffer) -> str | None:
    """The same, but for the containers that hold only sound."""
    suffix = container_suffix(head)
    return None if suffix == ".m4a" else suffix


def stated_size(file: BinaryIO, demuxer: str) -> int:
    """How many bytes the file says that it has, at least."""
    if demuxer == "avi":
        size = int.from_bytes(_read(file, 4, 4), "little")
        return 0 if size == 2**32 - 1 else 8 + size
    if demuxer == "matroska":
        _, start, size = _element(file, 0)
        _, start, size = _element(file, start + size)
        return start + size
    position = 0
    while len(head := _read(file, position, 16)) >= 8:
        size, name = struct.unpack_from(">I4s", head)
        size = int.from_bytes(head[8:]) if size == 1 else size
        # Phones append data of their own, which is no box.
        if size < 8 or (name not in _DATA_BOXES and position + size > file.seek(0, io.SEEK_END)):
            break
        position += size
    return position


def check_elements(file: BinaryIO, start: int, stop: float) -> None:
    """Raise unless a Matroska file's elements follow each other from the one at `start` up to `stop`."""
    end = file.seek(0, io.SEEK_END)
    while start < min(stop, end):
        name, body, size = _element(file, start)
        if name not in _ELEMENTS and start == stated_size(file, "matroska"):  # padding after the end
            break
        if name not in _ELEMENTS or body + size > end:
            raise DamagedError(f"it is damaged or incomplete at byte {start:,}")
        start = body if name in (_SEGMENT, _CLUSTER) else body + size


def _element(file: BinaryIO, position: int) -> tuple[int, int, int]:
    """An EBML element's ID, and the start and size of its content. A size that is left open counts as 0."""
    head = _read(file, position, 18).ljust(18, b"\0")
    name_bytes = 9 - head[0].bit_length()
    size_bytes = 9 - head[name_bytes].bit_length()
    mask = (1 << 7 * size_bytes) - 1
    size = int.from_bytes(head[name_bytes : name_bytes + size_bytes]) & mask
    return int.from_bytes(head[:name_bytes]), position + name_bytes + size_bytes, 0 if size == mask else size


def _read(file: BinaryIO, position: int, size: int) -> bytes:
    if position >= 2**63:
        return b""
    file.seek(position)
    return file.read(size)
