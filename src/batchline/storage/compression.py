"""Compressed files, recognised by content and unpacked once into the cache."""

import math
import os
import queue
import re
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from batchline.core.errors import Error
from batchline.core.progress import progress
from batchline.storage import cache
from batchline.storage.cached_file import CachedFile
from batchline.storage.files import File

SUFFIXES = (".gz", ".gzip", ".xz", ".bz2", ".zlib", ".zz", ".z")
TAR_SUFFIXES = (".tgz", ".txz", ".tbz2", ".tbz")
CHUNK_BYTES = 1 << 17  # any larger, and the inflater slows down
HEAD_BYTES = 1 << 12
CHUNKS_AHEAD = 4
SPARE_DISK_BYTES = 1 << 25
FORECAST_AFTER_BYTES = 1 << 28
XZ_MEMORY_BYTES = 1 << 30

_MAGIC = re.compile(
    rb"(?P<gzip>\x1f\x8b\x08)|(?P<xz>\xfd7zXZ\x00)|(?P<bz2>BZh[1-9](?:1AY&SY|\x17rE8P))|(?P<zlib>\x78[\x01\x5e\x9c\xda])"
)


class StreamError(Error):
    """Compressed data is cut short or damaged."""


def codec_of(head: bytes) -> str | None:
    """The compression that these first bytes announce. Other data can begin the same way by chance."""
    match = _MAGIC.match(head)
    return match.lastgroup if match else None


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
        return inflate(self.source, self.codec, size)

    def build(self, path: Path) -> None:
        write_unpacked(path, self.chunks(CHUNK_BYTES), self.name, self.source.size)


def inflate(file: File, codec: str, size: int = CHUNK_BYTES) -> Iterator[tuple[bytes, int]]:
    """The content in chunks of up to `size` bytes, each with the number of packed bytes read for it."""
    decoder, failure = _decoder(codec)
    data = file.head(2 * size) if size < CHUNK_BYTES else b""  # a look at the start must not fetch a remote file
    position = count = len(data)
    while True:
        if not data and (decoder.eof or decoder.needs_input):
            count = min(size // 2, file.size - position)
            data = file.read(position, count)
            position += count
        if decoder.eof:
            if not data or codec == "deflate":
                return
            if not (data := data.lstrip(b"\0")):  # tapes and block devices pad with zeros
                continue
            decoder, _ = _decoder(codec)  # streams laid end to end are one file
        starved = decoder.needs_input and not data
        try:
            chunk = decoder.decompress(data, size)
        except failure as error:
            raise StreamError(
                f"{file.name} is damaged: its {codec} data is not valid ({error}). Download or copy it again."
            ) from error
        if starved and not chunk and not decoder.eof:
            raise StreamError(f"{file.name} is incomplete: its {codec} data is cut short. Download or copy it again.")
        data = decoder.unused_data if decoder.eof else b""
        yield chunk, count
        count = 0


def _decoder(codec: str) -> tuple[Any, Any]:
    """A decompressor, and the exception that it raises."""
    if codec == "xz":
        import lzma

        return lzma.LZMADecompressor(memlimit=XZ_MEMORY_BYTES), lzma.LZMAError
    if codec == "bz2":
        import bz2

        return bz2.BZ2Decompressor(), OSError
    from isal import igzip_lib

    flags = {"gzip": igzip_lib.DECOMP_GZIP, "zlib": igzip_lib.DECOMP_ZLIB, "deflate": igzip_lib.DECOMP_DEFLATE}
    return igzip_lib.IgzipDecompressor(flags[codec]), igzip_lib.IsalError


def check_room(folder: Path, name: str, needed: int) -> None:
    _check_fits(name, needed, _room(folder))


def _room(folder: Path) -> float:
    """The bytes that unpacking may take, which leaves some for other programs."""
    status = os.statvfs(folder)
    free = status.f_bavail * status.f_frsize
    return free - min(SPARE_DISK_BYTES, free // 2) if status.f_blocks else math.inf


def _check_fits(name: str, needed: int, room: float) -> None:
    if needed > room:
        raise cache.no_room(name, f"unpacking it takes at least {needed:,} bytes, and there is room for {room:,}")


def write_unpacked(path: Path, chunks: Iterable[tuple[bytes, int]], name: str, packed_size: int) -> None:
    """Write what `inflate` gives, and stop early if it is not going to fit on the disk."""

    def checked() -> Iterator[bytes]:
        written, read, room = 0, 0, _room(path.parent)
        for chunk, count in chunks:
            written, read = written + len(chunk), read + count
            # Half of what the rate so far predicts, since the rest may pack less tightly.
            to_come = written * (packed_size - read) // read // 2 if written >= FORECAST_AFTER_BYTES else 0
            _check_fits(name, written + to_come, room)
            advance(count)
            yield chunk

    with progress(f"Unpacking {os.path.basename(name)}", packed_size) as advance, path.open("wb") as out:
        if packed_size < CHUNK_BYTES:
            out.writelines(checked())
        else:
            _write_behind(out, checked())


def _write_behind(out: Any, chunks: Iterable[bytes]) -> None:
    """Write on a second thread while this one inflates."""
    waiting: queue.Queue[bytes | None] = queue.Queue(CHUNKS_AHEAD)
    failures: list[OSError] = []

    def write() -> None:
        for chunk in iter(waiting.get, None):
            try:
                out.write(chunk)
            except OSError as error:
                failures.append(error)

    writer = threading.Thread(target=write, name="batchline-unpack", daemon=True)
    writer.start()
    try:
        for chunk in chunks:
            if failures:
                break
            waiting.put(chunk)
    finally:
        waiting.put(None)
        writer.join()
    if failures:
        raise failures[0]
