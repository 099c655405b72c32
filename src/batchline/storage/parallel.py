"""Doing many things at once that mostly wait, for a disk or a server."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import TypeVar

from batchline.core.progress import progress

T = TypeVar("T")
R = TypeVar("R")

THREADS = 8


def in_parallel(work: Callable[[T], R], items: Sequence[T], description: str | None = None) -> list[R]:
    """The results in order. With a description, slow work shows a progress bar."""
    if len(items) < 2:
        return [work(item) for item in items]
    from concurrent.futures import ThreadPoolExecutor

    results = []
    bar = progress(description, len(items)) if description else nullcontext(lambda _: None)
    with bar as advance, ThreadPoolExecutor(THREADS) as pool:
        for result in pool.map(work, items):
            results.append(result)
            advance(1)
    return results
