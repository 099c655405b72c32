"""All that differs between Windows and other systems, as Python sees it. `libc` has the same for kernels.

Elsewhere than on Windows, most of these are the standard library's own functions. Local paths are written with
forward slashes everywhere, as in "C:/data/train", so that no other code need know of backslashes.
"""

import mmap
import os
import sys
from typing import Any, Protocol

WINDOWS = sys.platform == "win32"
AnyPath = str | bytes | os.PathLike[str]


class SharedFile(Protocol):
    """An open file that can be pickled for a new process."""

    def fileno(self) -> int: ...


if sys.platform != "win32":
    import resource

    PRIVATE_PAGES = mmap.ACCESS_COPY  # the access of an anonymous map that is this process's alone
    BINARY, ROOTS = 0, (b"/",)  # a flag of `os.open`, and the ways in which an absolute path begins
    join, on_fork, pread = os.path.join, os.register_at_fork, os.pread

    def slashed(path: str) -> str:
        """A local path with forward slashes."""
        return path

    def is_absolute(path: str) -> bool:
        """Whether a path with forward slashes counts from no folder."""
        return path[:1] == "/"

    def open_for_reading(path: AnyPath) -> int:
        """A descriptor, which does not keep others from deleting the file. Opening a pipe does not wait."""
        return os.open(path, os.O_RDONLY | os.O_NONBLOCK)

    def pread_into(descriptor: int, out: Any, offset: int) -> int:
        """Read into a buffer, and return the number of bytes."""
        return os.preadv(descriptor, [out], offset)

    def file_status(file: AnyPath | int) -> os.stat_result:
        """`stat` of a path or descriptor, where `st_ctime_ns` is the time of the last change."""
        return os.fstat(file) if isinstance(file, int) else os.stat(file)

    def handle_of(descriptor: int) -> int:
        """An open file as kernels know it."""
        return descriptor

    def path_of(descriptor: int) -> str | None:
        """A path that opens this very file, even once it has been deleted. None if the system has none."""
        return f"/dev/fd/{descriptor}"

    def rename(source: AnyPath, target: AnyPath) -> None:
        """`os.replace`, for what has just been written."""
        os.replace(source, target)

    def replace(source: AnyPath, target: AnyPath) -> None:
        """Rename a file over another, which may be open."""
        os.replace(source, target)

    def unlink(path: AnyPath) -> None:
        """Delete a file, which may be open, and free its name at once."""
        os.unlink(path)

    def make_hollow(descriptor: int, size: int) -> None:
        """Give an empty file a size, without writing to the disk."""
        os.ftruncate(descriptor, size)

    def memory_file() -> SharedFile:
        """A file with no name, so that no kill leaves it behind."""
        import tempfile
        from multiprocessing.connection import Connection

        if hasattr(os, "memfd_create"):
            return Connection(os.memfd_create("batchline"))
        with tempfile.TemporaryFile() as file:
            return Connection(os.dup(file.fileno()))

    def host_name() -> str:
        return os.uname().nodename

    def user_id() -> int:
        return os.geteuid()

    def is_own(status: os.stat_result) -> bool:
        """Whether a file is this user's. On Windows, access lists guard files, and they are taken on trust."""
        return status.st_uid == os.geteuid()

    def is_private(status: os.stat_result) -> bool:
        """Whether only this user can write to a file."""
        return is_own(status) and not status.st_mode & 0o022

    def physical_memory() -> int:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")

    def is_alive(pid: int) -> bool:
        try:
            os.kill(pid, 0)  # sends nothing
        except OSError as error:
            return not isinstance(error, ProcessLookupError)
        return True

    def has_parent(pid: int) -> bool:
        """Whether the process that started this one is still there."""
        return os.getppid() == pid

    def die_after(seconds: float) -> None:
        """End this process once it has worked for so long, even inside a C library. Each call starts the count anew."""
        import signal

        signal.setitimer(signal.ITIMER_PROF, seconds)

    def is_closed_pipe(error: Exception) -> bool:
        """Whether the error came of printing to a reader that has left."""
        return isinstance(error, BrokenPipeError)

    def command_line(words: list[str]) -> str:
        """Arguments as they are typed in the system's shell."""
        import shlex

        return shlex.join(words)

else:
    import ctypes
    import errno
    import functools
    import io
    import msvcrt
    import string
    import time
    import zlib
    from collections.abc import Callable
    from contextlib import suppress
    from ctypes import c_int64, c_uint32, c_void_p

    PRIVATE_PAGES, BINARY = mmap.ACCESS_WRITE, os.O_BINARY
    ROOTS = b"/", *(f"{drive}:/".encode() for drive in string.ascii_letters)
    READ, WRITE, SYNCHRONIZE, SHARE_ALL, OPEN_EXISTING, FOLDERS_TOO = 1 << 31, 1 << 30, 1 << 20, 7, 3, 1 << 25
    ACCESS_DENIED, END_OF_FILE, STILL_RUNNING, LARGEST_READ = 5, 38, 258, 1 << 30
    SET_SPARSE, END_OF_FILE_INFO = 0x900C4, 6
    BUSY_SECONDS = 0.01, 0.05, 0.2, 0.5, 1  # a virus scanner or an indexer holds new files for a moment
    WAITING_ALLOWANCE = 6  # Windows has no timer of processor time, and the clock also counts waits for the disk

    _kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
    _kernel32.CreateFileW.restype = _kernel32.OpenProcess.restype = c_int64
    handle_of = msvcrt.get_osfhandle

    def slashed(path: str) -> str:
        return path.replace("\\", "/")

    def join(folder: str, path: str) -> str:
        return slashed(os.path.join(folder, path))

    def is_absolute(path: str) -> bool:
        return path[:1] == "/" or path[1:3] in (":/", ":\\")

    def on_fork(**hooks: Callable[[], object]) -> None:
        """Nothing forks."""

    def _failure(path: AnyPath | None = None) -> OSError:
        code = ctypes.get_last_error()
        return OSError(None, ctypes.FormatError(code).rstrip(". "), path, code)

    def _open(path: AnyPath, access: int, flags: int) -> int:
        if "\0" in (name := os.fsdecode(path)):
            raise ValueError("embedded null character")
        handle = _kernel32.CreateFileW(name, c_uint32(access), SHARE_ALL, None, OPEN_EXISTING, flags, None)
        if handle == -1:
            raise _failure(path)
        return msvcrt.open_osfhandle(handle, os.O_RDONLY | os.O_NOINHERIT)

    def open_for_reading(path: AnyPath) -> int:
        return _open(path, READ, 0)

    def pread_into(descriptor: int, out: Any, offset: int) -> int:
        memory = (ctypes.c_char * min(len(out), LARGEST_READ)).from_buffer(out)
        count, overlapped = c_uint32(), (c_int64 * 4)(0, 0, offset)
        is_read = _kernel32.ReadFile(
            c_void_p(handle_of(descriptor)), memory, len(memory), ctypes.byref(count), overlapped
        )
        if not is_read and ctypes.get_last_error() != END_OF_FILE:
            raise _failure()
        return count.value

    def pread(descriptor: int, size: int, offset: int) -> bytes:
        out = memoryview(bytearray(size))
        return bytes(out[: pread_into(descriptor, out, offset)])

    def file_status(file: AnyPath | int) -> os.stat_result:
        """Python gives the time of creation as `st_ctime`, which would hide a write that keeps size and date."""
        descriptor = file if isinstance(file, int) else _open(file, 0, FOLDERS_TOO)
        try:
            status, times = os.fstat(descriptor), (c_int64 * 5)()  # FILE_BASIC_INFO; zeros where a disk has none
            _kernel32.GetFileInformationByHandleEx(c_void_p(handle_of(descriptor)), 0, times, ctypes.sizeof(times))
        finally:
            if descriptor != file:
                os.close(descriptor)
        return os.stat_result(status, {"st_mtime_ns": status.st_mtime_ns, "st_ctime_ns": times[3] * 100})

    def path_of(descriptor: int) -> str | None:
        return None

    def rename(source: AnyPath, target: AnyPath) -> None:
        for seconds in BUSY_SECONDS:
            with suppress(PermissionError):
                return os.replace(source, target)
            time.sleep(seconds)
        return os.replace(source, target)

    def replace(source: AnyPath, target: AnyPath) -> None:
        try:
            os.replace(source, target)
        except PermissionError:
            with suppress(OSError):
                unlink(target)
            rename(source, target)

    def unlink(path: AnyPath) -> None:
        """On some disks an open file keeps its name until it is closed, so it gets another first."""
        if os.path.isdir(path):
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
        os.rename(path, aside := os.path.join(os.path.dirname(os.fsdecode(path)), f".{os.urandom(8).hex()}"))
        os.unlink(aside)

    def make_hollow(descriptor: int, size: int) -> None:
        """`os.ftruncate` would write every zero. So does a disk that has no sparse files."""
        handle = c_void_p(handle_of(descriptor))
        _kernel32.DeviceIoControl(handle, SET_SPARSE, None, 0, None, 0, ctypes.byref(c_uint32()), None)
        if not _kernel32.SetFileInformationByHandle(handle, END_OF_FILE_INFO, ctypes.byref(c_int64(size)), 8):
            raise _failure()

    class _TemporaryFile(io.FileIO):
        def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
            from multiprocessing.reduction import DupHandle

            return _adopted, (DupHandle(handle_of(self.fileno()), READ | WRITE),)

    def _adopted(handle: Any) -> SharedFile:
        return _TemporaryFile(msvcrt.open_osfhandle(handle.detach(), os.O_NOINHERIT), "r+")

    def memory_file() -> SharedFile:
        import tempfile

        path = os.path.join(tempfile.gettempdir(), f"batchline-{os.urandom(8).hex()}")
        flags = os.O_RDWR | os.O_CREAT | os.O_EXCL | os.O_BINARY | os.O_TEMPORARY | os.O_SHORT_LIVED
        return _TemporaryFile(os.open(path, flags), "r+")

    def host_name() -> str:
        return os.environ.get("COMPUTERNAME", "")

    def user_id() -> int:
        return zlib.crc32(os.fsencode(os.environ.get("USERNAME", "")))

    def is_own(status: os.stat_result) -> bool:
        return True

    is_private = is_own

    def physical_memory() -> int:
        status = (c_int64 * 8)(64)  # MEMORYSTATUSEX, which begins with its own size
        _kernel32.GlobalMemoryStatusEx(status)
        return int(status[1])

    def is_alive(pid: int) -> bool:
        """`os.kill(pid, 0)` would send Ctrl-C."""
        if not (process := c_void_p(_kernel32.OpenProcess(SYNCHRONIZE, False, pid))):
            return ctypes.get_last_error() == ACCESS_DENIED
        try:
            return bool(_kernel32.WaitForSingleObject(process, 0) == STILL_RUNNING)
        finally:
            _kernel32.CloseHandle(process)

    has_parent = is_alive

    def die_after(seconds: float) -> None:
        import faulthandler

        faulthandler.dump_traceback_later(seconds * WAITING_ALLOWANCE, exit=True, file=_nowhere())

    @functools.cache
    def _nowhere() -> int:
        return os.open(os.devnull, os.O_WRONLY)

    def is_closed_pipe(error: Exception) -> bool:
        """Python reports it as an invalid argument, so an empty write tells the two apart."""
        if not isinstance(error, OSError) or error.errno not in (errno.EINVAL, errno.EPIPE):
            return False
        return not _kernel32.WriteFile(c_void_p(handle_of(1)), b"", 0, ctypes.byref(c_uint32()), None)

    def command_line(words: list[str]) -> str:
        import subprocess

        return subprocess.list2cmdline(words)


def blocks_read() -> int:
    """A count that grows whenever this thread has to wait for a disk. Only Linux has one."""
    return resource.getrusage(resource.RUSAGE_THREAD).ru_inblock if sys.platform == "linux" else 0


def absolute_path(path: str | os.PathLike[str]) -> str:
    return slashed(os.path.abspath(path))


def real_path(path: str | os.PathLike[str]) -> str:
    return slashed(os.path.realpath(path))


def normal_path(path: str) -> str:
    return slashed(os.path.normpath(path))
