"""The cache's entries: files that are built once from a source, and can be deleted at any time.

An entry is a file and a seal, which is written last and records the file's size and times. Any later write shows
in those, so checking an entry takes one `stat`, whatever its size.
"""

import errno
import json
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from batchline.core import system
from batchline.core.cache_folder import (
    DOWNLOADS,
    GONE,
    cache_folder,
    cache_home,
    file_lock,
    is_abandoned,
    nearest_existing,
    partial_name,
    private,
)
from batchline.core.errors import Error
from batchline.core.hashing import digest
from batchline.storage.array_files import read_arrays, write_arrays
from batchline.storage.files import Arrays as Arrays
from batchline.storage.files import version

ATTEMPTS = 3  # the cache may be deleted during a build
KEPT_VERSIONS = 8  # of one kind, for a source that is not a single local file
UNDATED = "any"  # the version of a source that has no timestamps to go by, such as a URL or a folder
SEALED_TIME = 1_000_000_000  # long past, so that even a write within the same clock tick changes it


class CacheError(Error):
    """The cache folder cannot be written to."""


class CacheEntry(NamedTuple):
    """An entry, as `batchline cache` lists it."""

    kind: str
    source: str
    size: int
    path: Path


def entry(kind: str, key: str, build: Callable[[Path], None], *, source: str, slot: str | None = None) -> Path:
    """The file that `build` writes for `key`. Where locks work, processes that ask at once build it once.

    Args:
        kind: What sort of entry it is, such as "parsed-table". `batchline cache` shows it.
        key: Stands for all that the content depends on. Another key is another entry.
        build: Writes the content to the path that it is given.
        source: The path or URL that it is built from. A local file's new entry supersedes all entries of that file's
            earlier versions.
        slot: If given, the new entry supersedes those of the same kind, source and slot.
    """
    for attempts_left in reversed(range(ATTEMPTS)):
        try:
            place = _EntryPlace(kind, key, source, slot)
            if not place.is_sound():
                place.build(build)
            break
        except OSError as error:
            if not (attempts_left and error.errno in GONE):
                is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
                raise no_room(source, error.strerror or str(error), is_full=is_full) from error
    return place.path


def location(kind: str, key: str, *, source: str) -> str:
    """Where an `entry` lies if it has been built. Empty if the cache cannot be used."""
    with suppress(OSError):
        return str(_EntryPlace(kind, key, source, None).path)
    return ""


def growing_entry(kind: str, key: str, *, source: str, slot: str | None = None) -> Path:
    """An `entry`, at first empty, that its users add to and check themselves. Raises OSError if it cannot be made."""
    place = _EntryPlace(kind, key, source, slot)
    if not (place.path.exists() and _seal(place.path).exists()):
        place.drop_superseded()
        cache_folder(*place.folders)
        os.close(private(place.path, os.O_WRONLY | os.O_CREAT))
        place.seal()
    return place.path


def arrays(kind: str, key: str, build: Callable[[], Arrays], *, source: str, slot: str | None = None) -> Arrays:
    """The arrays that `build` gives for `key`. Where the cache cannot keep them, they are built each time."""
    built: list[Arrays] = []

    def write(path: Path) -> None:
        built.append(build())
        with path.open("wb") as out:
            write_arrays(out, built[-1])

    with suppress(CacheError, OSError, ValueError):
        path = entry(kind, f"arrays {key}", write, source=source, slot=slot)
        if not built:
            with path.open("rb") as stored:
                return read_arrays(stored)
    return built[-1] if built else build()


def entries() -> list[CacheEntry]:
    """All that the cache holds, by kind and source."""
    found = []
    for seal in _existing_root().glob("entries/*/*/*.seal"):
        with suppress(OSError, ValueError, KeyError, TypeError):
            notes, path = json.loads(seal.read_bytes()), seal.with_suffix("")
            found.append(CacheEntry(notes["kind"], notes["source"], path.stat().st_size, path))
    return sorted(found)


def clear() -> None:
    """Delete the cache. Downloaded datasets and files beside the cache stay, and builds that are under way go on."""
    root = _existing_root()
    for folder in root.glob("*"):
        if folder.name not in ("partial", DOWNLOADS):
            _delete_folder(folder)
    _drop_abandoned(root / "partial")
    for lock in root.glob("partial/*.lock"):  # at worst, two processes then build one entry
        with suppress(OSError):
            lock.unlink()


def drop(path: Path) -> None:
    """Delete one entry."""
    for part in (_seal(path), path):
        with suppress(OSError):  # another process was first
            system.unlink(part)


def no_room(source: str, cause: str, *, is_full: bool = True) -> CacheError:
    """Build the error for a cache that cannot be written to."""
    return CacheError(
        f"The cache folder {cache_home()} cannot take what {source} needs: {cause}. "
        f"{'Free some space, or set' if is_full else 'Set'} BATCHLINE_CACHE to a folder that you can write to."
    )


class _EntryPlace:
    """Where one entry belongs: entries/<source>/<its version>/<kind>-<slot>-<key>."""

    def __init__(self, kind: str, key: str, source: str, slot: str | None) -> None:
        self.kind, self.source, self.folders = kind, source, ("entries", *_source_folders(source))
        self.slot = None if slot is None else f"{kind}-{digest(source, slot)[:16]}"
        self.path = cache_folder(*self.folders, create=False) / f"{self.slot or kind}-{digest(key)}"

    def is_sound(self) -> bool:
        try:
            return bool(
                json.loads(_seal(self.path).read_bytes())["stamp"] == list(version(system.file_status(self.path)))
            )
        except (OSError, ValueError, KeyError, TypeError):
            return False

    def build(self, write: Callable[[Path], None]) -> None:
        workshop = cache_folder("partial")
        with file_lock(workshop / f"{digest(self.path.name)}.lock"):
            if self.is_sound():
                return
            _drop_abandoned(workshop)
            self.drop_superseded()
            partial = workshop / partial_name()
            try:
                write(partial)
                if not self.is_sound():  # a builder on another node may have been first, and its file be in use
                    self._publish(partial)
            finally:
                with suppress(OSError):
                    partial.unlink()

    def _publish(self, partial: Path) -> None:
        partial.chmod(0o600)  # not before writing: ext4 flushes a file that was there and is opened with "w"
        os.utime(partial, (SEALED_TIME, SEALED_TIME))
        cache_folder(*self.folders)
        system.replace(partial, self.path)
        for _ in range(ATTEMPTS):  # of builders that finish together, the last to seal need not be the last to rename
            self.seal()
            if self.is_sound():
                break

    def seal(self) -> None:
        notes = {"kind": self.kind, "source": self.source, "stamp": version(system.file_status(self.path))}
        partial = cache_folder("partial") / partial_name()
        with open(partial, "w", opener=private) as out:
            json.dump(notes, out)
        system.replace(partial, _seal(self.path))

    def drop_superseded(self) -> None:
        current = self.path.parent
        with suppress(OSError):
            for other in set(current.parent.iterdir()) - {current}:
                _delete_folder(other)
            if self.slot or current.name == UNDATED:
                others = set(current.glob(f"{self.slot or self.kind}-*.seal")) - {_seal(self.path)}
                newest_first = sorted(others, key=os.path.getmtime, reverse=True)
                for seal in newest_first[0 if self.slot else KEPT_VERSIONS - 1 :]:
                    drop(seal.with_suffix(""))


def _existing_root() -> Path:
    try:
        return cache_folder(create=False)
    except OSError as error:
        raise CacheError(
            f"The cache folder {cache_home()} cannot be used: {error.strerror}. Set BATCHLINE_CACHE to another."
        ) from error


def _source_folders(source: str) -> tuple[str, str]:
    """Folder names for a source and its version. An archive's members share the archive's."""
    if os.path.isabs(source):
        location = nearest_existing(source)
        with suppress(OSError):
            if stat.S_ISREG((status := system.file_status(location)).st_mode):
                return digest(location), digest(version(status))[:16]
    return digest(source), UNDATED


def _seal(path: Path) -> Path:
    return path.with_name(f"{path.name}.seal")


def _drop_abandoned(workshop: Path) -> None:
    """Delete the work of builders that were killed."""
    with suppress(OSError):
        for path in filter(is_abandoned, list(workshop.iterdir())):
            path.unlink(missing_ok=True)


def _delete_folder(folder: Path) -> None:
    import shutil

    shutil.rmtree(folder, ignore_errors=True)
