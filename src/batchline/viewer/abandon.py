"""Giving up a request's work once nobody waits for it."""

import asyncio
import atexit
import concurrent.futures.thread  # noqa: F401  (its exit hook must run after the one below)
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")

_finished: ContextVar[threading.Event] = ContextVar("finished")
_exiting = threading.Event()
# Python waits for the threads of requests before it runs the hooks of `atexit`.
getattr(threading, "_register_atexit", atexit.register)(_exiting.set)


async def on_thread(work: Callable[..., T], *arguments: Any) -> T:
    """Run `work` away from the event loop. If the request is cancelled, its next `stop_if_abandoned` raises."""
    _finished.set(finished := threading.Event())
    try:
        return await asyncio.to_thread(work, *arguments)
    finally:
        finished.set()


def stop_if_abandoned() -> None:
    """For loops over many rows. What it raises passes the handlers of a row's errors."""
    if (finished := _finished.get(None)) and (finished.is_set() or _exiting.is_set()):
        raise asyncio.CancelledError


@contextmanager
def holding(lock: "threading.Lock") -> Iterator[None]:
    """As `with lock`, but an abandoned request stops waiting, and so frees its thread for others."""
    while not lock.acquire(timeout=0.1):
        stop_if_abandoned()
    try:
        yield
    finally:
        lock.release()
