"""Giving up a request's work once nobody waits for it."""

import asyncio
import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")

_finished: ContextVar[threading.Event] = ContextVar("finished")


class AbandonedError(BaseException):
    """The page has scrolled on or was closed. Like a cancellation, it passes handlers of a row's errors."""


async def on_thread(work: Callable[..., T], *arguments: Any) -> T:
    """Run `work` away from the event loop. If the request is cancelled, its next `stop_if_abandoned` raises."""
    _finished.set(finished := threading.Event())
    try:
        return await asyncio.to_thread(work, *arguments)
    finally:
        finished.set()


def stop_if_abandoned() -> None:
    """For loops over many rows."""
    if (finished := _finished.get(None)) and finished.is_set():
        raise AbandonedError
