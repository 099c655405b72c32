"""Keeping fetched files within a size limit. A folder with an empty file for each records when each was last used."""

import errno
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from batchline.core.cache_folder import GONE, cache_folder, file_lock
from batchline.core.locks import ForkSafeLock
from batchline.core.scope import current, shared
from batchline.storage import cache
from batchline.storage.files import File, parse_size

LIMIT_VARIABLE = "BATCHLINE_REMOTE_LIMIT"
ENTRY_DEPTH, JOINER = 4, "+"  # a record is named by its file's path in the cache, as Windows lets few make links
KEPT_BATCHES = 8
OPEN_BOUNDS = 3  # the most that stays open: the last files' copies, and the next files both packed and unpacked
FEWEST_KEPT, MOST_KEPT = 4, 256  # files


class _KeptCopy(NamedTuple):
    descriptor: int
    size: int
    batch: int


class OpenCopies:
    """Keeps open the copies that the latest batches have read, so that they outlast their deletion from the cache.

    Batches overlap, so the files of the next ones push out those of the present ones before these are done with.
    """

    def __init__(self) -> None:
        self._kept: dict[File, _KeptCopy] = {}  # the one used longest ago first
        self._opening: WeakValueDictionary[File, ForkSafeLock] = WeakValueDictionary()  # while a thread needs it
        self._batches, self._lock = 0, ForkSafeLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return OpenCopies, ()  # descriptors mean nothing elsewhere

    def __del__(self) -> None:
        for kept in self._kept.values():
            os.close(kept.descriptor)

    def __contains__(self, copy: File) -> bool:
        return copy in self._kept

    def open(self, copy: File, open: Callable[[], int], most_bytes: int) -> int:
        """A new descriptor of a copy: of the one that is kept, or else from `open`."""
        if current.results is not None:
            shared(self, self._count_batch)
        with self._lock:
            opening = self._opening.setdefault(copy, ForkSafeLock())
        # One thread at a time: one that waited at the cache could find the copy deleted, and would fetch it again.
        with opening:
            with self._lock:
                kept = self._kept.get(copy)
                descriptor = None if kept is None else os.dup(kept.descriptor)
            descriptor = open() if descriptor is None else descriptor
            if self._batches:
                self._keep(copy, descriptor, most_bytes)
        return descriptor

    def _keep(self, copy: File, descriptor: int, most_bytes: int) -> None:
        with self._lock:
            kept = self._kept.pop(copy, None) or _KeptCopy(os.dup(descriptor), os.fstat(descriptor).st_size, 0)
            self._kept[copy] = kept._replace(batch=self._batches)
            self._let_go(most_bytes)

    def _count_batch(self) -> None:
        self._batches += 1

    def _let_go(self, most_bytes: int) -> None:
        total = sum(kept.size for kept in self._kept.values())
        for copy, kept in list(self._kept.items()):
            is_too_much = len(self._kept) > (FEWEST_KEPT if total > most_bytes else MOST_KEPT)
            if not is_too_much and kept.batch > self._batches - KEPT_BATCHES:
                break
            os.close(self._kept.pop(copy).descriptor)
            total -= kept.size


def note_use(location: str) -> None:
    """Record that a fetched file is being read. Have it open, since from now on it may be deleted at any time."""
    name = JOINER.join(Path(location).parts[-ENTRY_DEPTH:])
    try:
        os.utime(cache_folder("fetched") / name)
    except OSError as error:
        if error.errno not in GONE:
            raise
        with _records() as folder:
            (folder / name).unlink(missing_ok=True)
            _trim(folder, os.path.getsize(location))
            (folder / name).touch(0o600)


def limit() -> int:
    """The most bytes that the fetched files may take."""
    with suppress(OSError):  # a cache that cannot be used is reported when something must go into it
        return _limit(cache_folder("fetched"))
    return sys.maxsize


def limit_for_blocks() -> int:
    """The most bytes of files that may be read together, so that those which stay open cannot fill the disk."""
    folder = cache_folder("fetched")
    return min(_limit(folder), _disk_room(folder, None) // OPEN_BOUNDS)


def make_room(needed: int) -> None:
    """Delete the files that were used longest ago, until `needed` more bytes fit."""
    with _records() as folder:
        _trim(folder, needed)


@contextmanager
def _records() -> Iterator[Path]:
    """The folder of records, locked. Where locks do not hold, what another process did first is as good."""
    folder = cache_folder("fetched")
    try:
        with file_lock(folder / ".lock"):
            yield folder
    except OSError as error:
        if error.errno not in (*GONE, errno.EEXIST):
            raise


def _recorded(record: Path) -> Path:
    """The file that a record stands for."""
    return record.parent.parent.joinpath(*record.name.split(JOINER))


def _held(folder: Path) -> list[tuple[int, int, Path]]:
    """The time of last use, the size and the record of each file."""
    held = []
    for record in folder.glob("[!.]*"):
        try:
            held.append((record.lstat().st_mtime_ns, _recorded(record).stat().st_size, record))
        except OSError:
            record.unlink(missing_ok=True)
    return held


def _limit(folder: Path, held: int | None = None) -> int:
    if text := os.environ.get(LIMIT_VARIABLE):
        return parse_size(text, LIMIT_VARIABLE)
    return _disk_room(folder, held) // 2


def _disk_room(folder: Path, held: int | None) -> int:
    """What the disk would have free without the fetched files."""
    return (sum(size for _, size, _ in _held(folder)) if held is None else held) + shutil.disk_usage(folder).free


def _trim(folder: Path, needed: int) -> None:
    held = _held(folder)
    total = sum(size for _, size, _ in held)
    excess = total + needed - _limit(folder, total)
    for _, size, record in sorted(held):
        if excess <= 0:
            break
        with suppress(OSError):
            cache.drop(_recorded(record))  # readers that have it open keep their copy
            record.unlink()
        excess -= size
