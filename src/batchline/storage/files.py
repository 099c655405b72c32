"""A File: bytes that can be read at any offset, wherever they really lie.

Users' files are read and never mapped, because a mapped file that is cut short kills the process.
"""

import io
import os
import re
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import lru_cache
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchline.core import system
from batchline.core.errors import Error
from batchline.core.rows import Rows

SAMPLE_BYTES = 1 << 12

Arrays = dict[str, NDArray[Any]]


class Handle(NamedTuple):
    """An open File, for `pread`."""

    descriptor: int
    start: int  # where the File's first byte lies in the open file


class FileReads(NamedTuple):
    """The reads of one file, and where each goes in a buffer."""

    file: "File"
    offsets: Rows
    sizes: Rows
    starts: Rows


class File(ABC):
    """Bytes that can be read at any offset. No descriptor is held between reads, so there can be any number."""

    name: str  # for messages: the whole path or URL, through any archive
    path: str  # for ids and splits: relative to the source, with slashes, less any compression suffix
    is_remote = False
    exceeds_bound = False  # it is remote, and belongs to more data than the cache may hold

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of bytes. Asking may unpack or fetch the file."""

    @property
    @abstractmethod
    def identity(self) -> str:
        """A cache key that changes whenever the content may have."""

    @property
    def outermost(self) -> "File":
        """The file that really holds these bytes: an archive or a compressed file, or else this one."""
        return self

    @property
    def place(self) -> tuple["File", int]:
        """The file that holds these bytes as they are, and where they begin in it."""
        return self, 0

    @abstractmethod
    def opened(self) -> AbstractContextManager[Handle]:
        """Open for `pread`. Raises if the source has changed by the time the block ends."""

    @abstractmethod
    def check(self) -> None:
        """Raise if the source has changed since it was first seen."""

    def head(self, size: int) -> bytes:
        """Up to `size` first bytes, without unpacking or fetching the rest."""
        return self.read(0, min(size, self.size))

    def peek(self, offset: int, size: int) -> bytes:
        """`read` for a few bytes, such as a footer, that are not worth fetching the rest for."""
        return self.read(offset, size)

    def allows_ranges(self) -> bool:
        """Whether a server gives parts of this very file, so that it can be read without a copy in the cache."""
        return False

    def prefers_ranges(self, sizes: Sequence[int]) -> bool:
        """Whether reads of these sizes would go to a server, and not to a copy. If so, they count as fetched."""
        return False

    def fetch_ranges(self, plan: list[FileReads], buffer: NDArray[np.uint8]) -> list[FileReads]:
        """Of an outermost file: make at once those reads that a server answers. Returns the rest, ready to open."""
        return plan

    def open_copy(self, copy: "File", open: Callable[[], tuple[int, str]]) -> int:
        """Of an outermost file: a descriptor of a cache entry that is made from it. `open` also gives its location."""
        return open()[0]

    def recall(self, name: str, build: Callable[[], Arrays]) -> Arrays | None:
        """Of an outermost file: what `build` gave when the file was exported, if that was recorded."""
        return None

    def read(self, offset: int = 0, size: int | None = None) -> bytes:
        """Exactly `size` bytes, or all from `offset` on."""
        size = self.size - offset if size is None else size
        self._check_range(offset, size)
        with self.opened() as (descriptor, start):
            data = system.pread(descriptor, size, start + offset)
        return data if len(data) == size else data + self.read(offset + len(data), size - len(data))

    def read_into(self, out: NDArray[np.uint8] | memoryview, offset: int) -> None:
        """Fill `out`, a flat run of bytes."""
        self._check_range(offset, len(out))
        with self.opened() as handle:
            self.fill(handle, out, offset)

    def fill(self, handle: Handle, out: NDArray[np.uint8] | memoryview, offset: int) -> None:
        """`read_into` for a file that is already open."""
        done = 0
        while done < len(out):
            count = system.pread_into(handle.descriptor, out[done:], handle.start + offset + done)
            if not count:
                raise self.changed()
            done += count

    def stream(self) -> BinaryIO:
        """A seekable file object, for libraries."""
        return io.BufferedReader(_FileStream(self), 1 << 16)

    def changed(self) -> Error:
        """The error for a file that is no longer what was opened."""
        return Error(f"{self.name} was changed, cut short or replaced while in use. Open the dataset again.")

    def _check_range(self, offset: int, size: int) -> None:
        if offset < 0 or size < 0 or offset + size > self.size:
            raise Error(
                f"{self.name} is incomplete: it has {self.size:,} bytes, and its content goes on to byte "
                f"{offset + size:,}. Download or copy it again."
            )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


class DiskFile(File):
    """A plain file on a local or mounted disk."""

    def __init__(self, location: str | os.PathLike[str], path: str | None = None) -> None:
        self.name = self.location = system.absolute_path(location)
        self.path = os.path.basename(self.location) if path is None else path
        try:
            status = system.file_status(self.location)
        except OSError as error:
            raise self._unreadable(error) from error
        self.version = version(status)
        self.last_seen = status.st_ino, status.st_ctime_ns
        self.sample: int | None = None  # a checksum of a few blocks, from the first read

    @property
    def size(self) -> int:
        return self.version[0]

    @property
    def identity(self) -> str:
        folder, _, name = self.location.rpartition("/")
        with suppress(OSError):
            if not os.path.islink(self.location):  # a folder of thousands of shards is resolved once
                status = os.stat(f"{folder}/")
                return f"{_real_folder(f'{folder}/', status.st_dev, status.st_ino)}/{name}:{self.version}"
        return f"{system.real_path(self.location)}:{self.version}"

    @contextmanager
    def opened(self) -> Iterator[Handle]:
        try:
            descriptor = system.open_for_reading(self.location)
        except OSError as error:
            raise self._unreadable(error) from error
        try:
            if self.sample is None:
                self.sample = self._sample(descriptor)
            yield Handle(descriptor, 0)
            if self._may_differ(status := system.file_status(descriptor)):
                if self._sample(descriptor) != self.sample:
                    raise self.changed()
                self.last_seen = status.st_ino, status.st_ctime_ns
        finally:
            os.close(descriptor)

    def check(self) -> None:
        try:
            status = system.file_status(self.location)
        except OSError as error:
            raise self._unreadable(error) from error
        if self._may_differ(status):
            with self.opened():
                pass

    def _may_differ(self, status: os.stat_result) -> bool:
        """Whether only the content can tell if the file has changed. Raises if it plainly has.

        The inode number alone moves on sshfs. The change time alone moves with a `chmod`, but also with `cp -p`.
        """
        inode, change_time = self.last_seen
        moved = status.st_ino != inode, status.st_ctime_ns != change_time
        if (status.st_size, status.st_mtime_ns) != self.version[:2] or all(moved):
            raise self.changed()
        return any(moved)

    def _sample(self, descriptor: int) -> int:
        starts = {0, *(max(0, end - SAMPLE_BYTES) for end in (self.size // 2, self.size))}
        try:
            return zlib.crc32(b"".join(system.pread(descriptor, SAMPLE_BYTES, start) for start in sorted(starts)))
        except OSError as error:
            raise self._unreadable(error) from error

    def _unreadable(self, error: OSError) -> Error:
        return Error(f"{self.name} cannot be read: {error.strerror}. Check that it is there and that you may read it.")


@lru_cache(64)
def _real_folder(folder: str, device: int, inode: int) -> str:
    """The inode is part of the key, since a link on the way may come to lead elsewhere."""
    return system.real_path(folder).rstrip("/")


class Slice(File):
    """A run of another file's bytes, such as an archive's uncompressed member."""

    def __init__(self, parent: File, offset: int, size: int, *, name: str, path: str) -> None:
        parent._check_range(offset, size)
        self.parent, self.offset, self._size, self.name, self.path = parent, offset, size, name, path

    @property
    def size(self) -> int:
        return self._size

    @property
    def identity(self) -> str:
        return f"{self.parent.identity}[{self.offset}+{self._size}]"

    @property
    def outermost(self) -> File:
        return self.parent.outermost

    @property
    def place(self) -> tuple[File, int]:
        holder, start = self.parent.place
        return holder, start + self.offset

    def read(self, offset: int = 0, size: int | None = None) -> bytes:
        self._check_range(offset, size := self.size - offset if size is None else size)
        holder, start = self.place
        return holder.read(start + offset, size)

    def read_into(self, out: NDArray[np.uint8] | memoryview, offset: int) -> None:
        self._check_range(offset, len(out))
        holder, start = self.place
        holder.read_into(out, start + offset)

    @contextmanager
    def opened(self) -> Iterator[Handle]:
        with self.parent.opened() as (descriptor, start):
            yield Handle(descriptor, start + self.offset)

    def check(self) -> None:
        self.parent.check()


class _FileStream(io.RawIOBase):
    def __init__(self, file: File) -> None:
        self.file, self.position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self.position, self.file.size)[whence]
        if position < 0:
            raise OSError(f"cannot seek before the start of {self.file.name}")
        self.position = position
        return position

    def readinto(self, buffer: Any) -> int:
        out = memoryview(buffer).cast("B")[: max(0, self.file.size - self.position)]
        if out:
            self.file.read_into(out, self.position)
        self.position += len(out)
        return len(out)


def version(status: os.stat_result) -> tuple[int, ...]:
    """Changes with every write, even one whose modification time is put back, as `cp -p` does.

    The inode number is left out, since sshfs and other FUSE mounts give an unchanged file a new one.
    """
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def parse_size(text: str, name: str) -> int:
    """The bytes in a size such as 500MB or 1GiB. `name` is the option or variable that it was given for."""
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmgt])(i?))?b?", text.strip().lower())):
        raise Error(f"{name} takes a size such as 500MB or 1GiB, not {text!r}.")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "))
