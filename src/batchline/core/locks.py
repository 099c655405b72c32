"""Locks between threads that a forked child can still take."""

import threading
import weakref
from collections.abc import Callable
from typing import Any

from batchline.core.system import on_fork

_locks: weakref.WeakSet["ForkSafeLock"] = weakref.WeakSet()
_after_fork: list[Callable[[], None]] = []


class ForkSafeLock:
    """A reentrant lock. A forked child, which has none of the other threads, gets it unlocked; so does a pickle."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _locks.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def acquire(self, timeout: float) -> bool:
        """Take the lock if that is possible within so many seconds."""
        return self._lock.acquire(timeout=timeout)

    def __reduce__(self) -> tuple[Any, ...]:
        return ForkSafeLock, ()


def after_fork(callback: Callable[[], None]) -> None:
    """Have `callback` run in each forked child, once the locks are free."""
    _after_fork.append(callback)


def _reset_in_child() -> None:
    for lock in list(_locks):
        if lock._lock.acquire(blocking=False):  # free, or held by the thread that forked, which goes on here
            lock._lock.release()
        else:
            lock._lock = threading.RLock()
    for callback in _after_fork:
        callback()


on_fork(after_in_child=_reset_in_child)
