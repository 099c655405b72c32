"""One pass over a dataset on all cores, for iteration, export and the reports."""

import functools
from collections.abc import Callable, Generator, Sized
from contextlib import closing, nullcontext
from time import perf_counter, thread_time
from typing import TypeVar

import numpy as np

from batchline.core import scope
from batchline.core.machine import usable_cores
from batchline.core.progress import progress
from batchline.core.rows import Rows
from batchline.core.threads import Prefetcher, has_waited_for_server

T = TypeVar("T")

TASK_SECONDS = 0.01  # long enough to hide the hand-off, and short enough to bound a task's memory
SERVER_SECONDS = 0.5  # for a task that waits for a server: a few round trips, so that its rows are requested together
MOST_ROWS = 8192


def scan(
    ds: Sized, work: Callable[[Rows], T], *, description: str = "", threaded: bool = True
) -> Generator[T, None, None]:
    """Yield `work(rows)` for successive runs of rows, in order. The runs' lengths follow the work's speed."""

    def timed(rows: Rows) -> tuple[T, int, float]:
        """The result, its rows, and the share of a task's time that it used."""
        start, cpu_start, scope.current.is_one_pass = perf_counter(), thread_time(), True
        try:
            result = work(rows)
        finally:
            scope.current.is_one_pass = False
        seconds = perf_counter() - start
        if has_waited_for_server():
            return result, len(rows), max(seconds / SERVER_SECONDS, (thread_time() - cpu_start) / TASK_SECONDS)
        return result, len(rows), seconds / TASK_SECONDS

    start, size = 0, 1
    prefetcher: Prefetcher[tuple[T, int, float]] = Prefetcher(usable_cores() if threaded else 0)
    bar = progress(description, len(ds)) if description else nullcontext(lambda _: None)
    with bar as advance, closing(prefetcher):
        while start < len(ds) or prefetcher.pending:
            while start < len(ds) and len(prefetcher.pending) < max(1, 2 * prefetcher.threads):
                prefetcher.submit(functools.partial(timed, np.arange(start, min(start + size, len(ds)))))
                start += size
            result, count, share = prefetcher.take(helping=not threaded)
            size = max(1, min(4 * count, MOST_ROWS, round(count / max(share, 1e-9))))
            advance(count)
            yield result
