"""The cache folder, and the tools for writing where other processes write too.

A lock only saves work, since cluster file systems may have no locks, or locks that hold on one node. What makes
writing safe is that each writer fills a file of its own, named by `partial_name`, and then renames it into place.
"""

import errno
import os
import re
import stat
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from batchline.core import system

ABANDONED_AFTER_SECONDS = 24 * 3600
DOWNLOADS = "datasets"
GONE = (errno.ENOENT, errno.ESTALE)  # NFS gives the second for a file that another node has deleted
_PARTIAL_NAME = re.compile(r"([0-9a-f]{8})-([0-9]{1,9})-[0-9a-f]{16}")


def cache_home() -> Path:
    """The folder that the user chose, or the system's. It may hold the user's own files, so delete nothing in it."""
    if lasting := _lasting_home():
        return lasting
    import tempfile

    return Path(tempfile.gettempdir())


def download_folder() -> Path:
    """Where named datasets are downloaded to. Clearing the cache leaves them."""
    return home / DOWNLOADS if (home := _lasting_home()) else cache_folder(DOWNLOADS)


def cache_folder(*parts: str, create: bool = True) -> Path:
    """A folder in this user's private cache, where every file is batchline's and may be deleted.

    Raises OSError if it cannot be made, or if a link or another user's folder stands in its place.
    """
    folder = cache_home() / f"batchline-cache-{system.user_id()}"
    if create and not os.path.lexists(folder):
        with suppress(FileExistsError):
            folder.parent.mkdir(0o700, parents=True)
        folder.mkdir(0o700, exist_ok=True)
    with suppress(FileNotFoundError):
        _check_private(folder)
    for part in parts:
        folder /= part
        if create and not folder.is_dir():
            folder.mkdir(0o700, exist_ok=True)
    return folder


def private(path: str | os.PathLike[str], flags: int) -> int:
    """An `opener` for `open`, which makes files that only their owner can read."""
    return os.open(path, flags, 0o600)


@contextmanager
def file_lock(path: Path) -> Iterator[None]:
    """Wait for the other holders of `path`, where the file system can tell of them. Otherwise go ahead."""
    from filelock import FileLock

    with ExitStack() as held:
        with suppress(OSError):
            # The library's fallback is a marker file, which would outlive a killed node and block the rest for good.
            held.enter_context(FileLock(path, mode=0o600, fallback_to_soft=False))
        try:
            yield
        finally:
            with suppress(OSError):
                path.unlink()
            with suppress(OSError):
                held.close()


def partial_name() -> str:
    """A name for unfinished work that no other writer has, and that tells `is_abandoned` whose it is."""
    return f"{_machine()}-{os.getpid()}-{os.urandom(8).hex()}"


def is_running(path: Path) -> bool | None:
    """Whether the process whose `partial_name` is in `path` is alive. None if it is not of this machine."""
    if not (owner := _PARTIAL_NAME.search(path.name)) or owner[1] != _machine():
        return None
    return system.is_alive(int(owner[2]))


def is_abandoned(path: Path) -> bool:
    """Whether `path` holds a `partial_name` whose process has ended or, on another machine, is long silent."""
    if (running := is_running(path)) is not None:
        return not running
    with suppress(OSError):
        return bool(_PARTIAL_NAME.search(path.name)) and time.time() - path.lstat().st_ctime > ABANDONED_AFTER_SECONDS
    return False


def nearest_existing(location: str) -> str:
    """The path itself, or the closest of its parents that exists."""
    while not os.path.exists(location) and location != (parent := os.path.dirname(location)):
        location = parent
    return location


def _lasting_home() -> Path | None:
    if chosen := os.environ.get("BATCHLINE_CACHE"):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    usual = platformdirs.user_cache_path("batchline")
    return usual if os.access(nearest_existing(str(usual)), os.W_OK) else None


def _machine() -> str:
    """Stands for one run of a host or container, within which a process id means one process."""
    return _machine_of(system.host_name(), os.getpid())


@lru_cache(1)
def _machine_of(host: str, pid: int) -> str:
    """`pid` only keys the cache, since a child may be in another container."""
    marks = host
    with suppress(OSError):
        marks += os.readlink("/proc/self/ns/pid")
        marks += Path("/proc/1/stat").read_text(errors="replace").rpartition(")")[2].split()[19]  # its start time
    return f"{zlib.crc32(os.fsencode(marks)):08x}"


def _check_private(folder: Path) -> None:
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or not _is_own(folder, status):
        raise PermissionError(errno.EACCES, f"{folder.name} in it is a link, a file or another user's folder")
    if status.st_mode & 0o077 and not system.WINDOWS:
        with suppress(OSError):  # some mounts have no modes
            folder.chmod(0o700)


def _is_own(folder: Path, status: os.stat_result) -> bool:
    if system.is_own(status):
        return True
    import tempfile

    with tempfile.TemporaryFile(dir=folder) as probe:  # a network mount may give this user's files another owner
        return os.fstat(probe.fileno()).st_uid == status.st_uid
