"""How a file is packed, told by its content, and compressed files, which are unpacked once into the cache."""

import math
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from batchline.core.errors import Error
from batchline.core.progress import progress
from batchline.core.threads import in_background
from batchline.storage import cache
from batchline.storage.cached_file import CachedFile
from batchline.storage.files import File

SUFFIXES = (".gz", ".gzip", ".zst", ".zstd", ".xz", ".bz2", ".zlib", ".zz", ".z")
TAR_SUFFIXES = (".tgz", ".tzst", ".txz", ".tbz2", ".tbz")
TAR, ZIP = ARCHIVES = "tar archive", "zip archive"
CODECS = ("gzip", "zstd", "xz", "bz2", "zlib")
UNREAD = ("7-Zip", "RAR", "LZ4")

CHUNK_BYTES = 1 << 17  # any larger, and the inflater slows down
HEAD_BYTES = 1 << 12
LONGEST_HEAD_BYTES = 1 << 20  # bzip2 and Zstandard give nothing until they have a whole block
SPARE_DISK_BYTES = 1 << 25
FORECAST_AFTER_BYTES = 1 << 28
WINDOW_BITS = 30  # the memory that an xz or Zstandard stream may ask for

_MAGIC = {
    "gzip": rb"\x1f\x8b\x08",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",  # pzstd begins with a skippable frame
    "xz": rb"\xfd7zXZ\x00",
    "bz2": rb"BZh[1-9](?:1AY&SY|\x17rE8P)",
    "zlib": rb"\x78[\x01\x5e\x9c\xda]",
    ZIP: rb"PK\x03\x04|PK\x05\x06",
    "7-Zip": rb"7z\xbc\xaf",
    "RAR": rb"Rar!\x1a\x07",
    "LZ4": rb"\x04\x22\x4d\x18",
}
_ANY_MAGIC = re.compile(b"|".join(b"(%s)" % magic for magic in _MAGIC.values()))


class StreamError(Error):
    """Compressed data is cut short or damaged."""


def packing_of(head: bytes) -> str | None:
    """Which of CODECS, ARCHIVES or UNREAD these first bytes announce. A tar needs 512 of them.

    Other data can begin the same way by chance.
    """
    if match := _ANY_MAGIC.match(head):
        return list(_MAGIC)[(match.lastindex or 1) - 1]
    if not head[148:156].strip(b" \0").isdigit():  # a tar's checksum; this spares most files the import
        return None
    from batchline.storage.tar import is_tar

    return TAR if is_tar(head) else None


def codec_of(head: bytes) -> str | None:
    """The compression that these first bytes announce, if it is one that is read."""
    return packing if (packing := packing_of(head[:16])) in CODECS else None


def plain_name(path: str) -> str:
    """The name that unpacking would give the file."""
    if not path.lower().endswith(SUFFIXES + TAR_SUFFIXES):
        return path
    stem, suffix = os.path.splitext(path)
    return f"{stem}.tar" if suffix.lower() in TAR_SUFFIXES else stem


class Unpacked(CachedFile):
    """The content of a compressed file."""

    def __init__(self, source: File, codec: str) -> None:
        super().__init__(source, "unpacked")
        self.codec = codec
        self.first_bytes = b""

    def head(self, size: int) -> bytes:
        if self.copy is not None:
            return super().head(size)
        if len(self.first_bytes) < size:
            start = bytearray()
            for chunk, _ in self.chunks(max(size, HEAD_BYTES)):
                start += chunk
                if len(start) >= size:
                    break
            self.first_bytes = bytes(start)
        return self.first_bytes[:size]

    def chunks(self, size: int) -> Iterator[tuple[bytes, int]]:
        """The content, as `inflate` gives it."""
        return inflate(self.source, self.codec, size)

    def build(self, path: Path) -> None:
        if self.source.is_remote and not self.source.exceeds_bound:
            File.read(self.source, 0, 0)  # fetches it in one request
        write_unpacked(path, self.chunks(CHUNK_BYTES), self.name, self.source.size)


def inflate(file: File, codec: str, size: int = CHUNK_BYTES) -> Iterator[tuple[bytes, int]]:
    """The content in chunks of up to `size` bytes, each with the number of packed bytes read for it."""
    decoder, failure = new_decoder(codec)
    pieces, data, count = _packed_pieces(file, size), b"", 0
    while True:
        if not data and (decoder.eof or decoder.needs_input):
            data = next(pieces, b"")
            count += len(data)
        if decoder.eof:
            if not data or codec == "deflate":
                return
            if not (data := data.lstrip(b"\0")):  # tapes and block devices pad with zeros
                continue
            decoder, _ = new_decoder(codec)  # streams laid end to end are one file
        starved = decoder.needs_input and not data
        try:
            chunk = decoder.decompress(data, size)
        except failure as error:
            raise _undecodable(file, codec, error) from error
        if starved and not chunk and not decoder.eof:
            raise StreamError(f"{file.name} is incomplete: its {codec} data is cut short. Download or copy it again.")
        data = decoder.unused_data if decoder.eof else b""
        yield chunk, count
        count = 0


def _packed_pieces(file: File, size: int) -> Iterator[bytes]:
    position = 0
    while size < CHUNK_BYTES and position < LONGEST_HEAD_BYTES:  # a look at the start must not fetch a remote file
        if not (data := file.head(max(2 * size, 4 * position))[position:]):
            return
        position += len(data)
        yield data
    for start in range(position, file.size, CHUNK_BYTES // 2):
        yield file.read(start, min(CHUNK_BYTES // 2, file.size - start))


def _undecodable(file: File, codec: str, error: Exception) -> StreamError:
    if "memory" in str(error).lower():
        return StreamError(
            f"{file.name} is packed by {codec} with a window of over 1 GB, which batchline does not read. "
            f"Unpack it first, with {'zstd -d --long=31' if codec == 'zstd' else 'xz -d'}."
        )
    return StreamError(f"{file.name} is damaged: its {codec} data is not valid ({error}). Download or copy it again.")


def new_decoder(codec: str) -> tuple[Any, Any]:
    """A decompressor for one stream in one of CODECS or in raw "deflate", and the exception that it raises."""
    if codec == "zstd":
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd

        return zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: WINDOW_BITS}), zstd.ZstdError
    if codec == "xz":
        import lzma

        return lzma.LZMADecompressor(memlimit=1 << WINDOW_BITS), lzma.LZMAError
    if codec == "bz2":
        import bz2

        return bz2.BZ2Decompressor(), OSError
    from isal import igzip_lib

    flags = {"gzip": igzip_lib.DECOMP_GZIP, "zlib": igzip_lib.DECOMP_ZLIB, "deflate": igzip_lib.DECOMP_DEFLATE}
    return igzip_lib.IgzipDecompressor(flags[codec]), igzip_lib.IsalError


def check_room(folder: Path, name: str, needed: int) -> None:
    """Raise if the disk of `folder` cannot take the `needed` bytes that unpacking `name` gives."""
    _check_fits(name, needed, _room(folder))


def _room(folder: Path) -> float:
    """The bytes that unpacking may take, which leaves some for other programs."""
    import shutil

    total, _, free = shutil.disk_usage(folder)
    return free - min(SPARE_DISK_BYTES, free // 2) if total else math.inf


def _check_fits(name: str, needed: int, room: float) -> None:
    if needed > room:
        raise cache.no_room(name, f"unpacking it takes at least {needed:,} bytes, and there is room for {room:,}")


def write_unpacked(path: Path, chunks: Iterable[tuple[bytes, int]], name: str, packed_size: int) -> None:
    """Write what `inflate` gives, and stop early if it is not going to fit on the disk."""
    written, read, room = 0, 0, _room(path.parent)
    bar = progress(f"Unpacking {os.path.basename(name)}", packed_size)
    with bar as advance, path.open("wb") as out, in_background(out.write) as write:
        for chunk, count in chunks:
            written, read = written + len(chunk), read + count
            # Half of what the rate so far predicts, since the rest may pack less tightly.
            to_come = written * (packed_size - read) // read // 2 if written >= FORECAST_AFTER_BYTES else 0
            _check_fits(name, written + to_come, room)
            advance(count)
            write(chunk)
