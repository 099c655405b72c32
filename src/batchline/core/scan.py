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
MOST_ROWS = 8192
# A task that waits for a server may take a few round trips, so that several rows are requested together.
SERVER_SECONDS, SERVER_ROWS = 0.5, 16


def scan(
    ds: Sized, work: Callable[[Rows], T], *, description: str = "", threaded: bool = True
) -> Generator[T, None, None]:
    """Yield `work(rows)` for successive runs of rows, in order. The runs' lengths follow the work's speed."""

    def timed(rows: Rows) -> tuple[T, int, int]:
        """The result, its number of rows, and how many the next run should have."""
        start, cpu_start, scope.current.is_one_pass = perf_counter(), thread_time(), True
        try:
            result = work(rows)
        finally:
            scope.current.is_one_pass = False
        seconds, count = perf_counter() - start, len(rows)
        size = _rows_in(TASK_SECONDS, count, seconds)
        if has_waited_for_server():  # the wait costs no memory, but the decoding still does
            decodable = _rows_in(TASK_SECONDS, count, thread_time() - cpu_start)
            size = max(size, min(SERVER_ROWS, _rows_in(SERVER_SECONDS, count, seconds), decodable))
        return result, count, size

    start, size = 0, 1
    prefetcher: Prefetcher[tuple[T, int, int]] = Prefetcher(usable_cores() if threaded else 0)
    bar = progress(description, len(ds)) if description else nullcontext(lambda _: None)
    with bar as advance, closing(prefetcher):
        while start < len(ds) or prefetcher.pending:
            while start < len(ds) and len(prefetcher.pending) < max(1, 2 * prefetcher.threads):
                prefetcher.submit(functools.partial(timed, np.arange(start, min(start + size, len(ds)))))
                start += size
            result, count, size = prefetcher.take(helping=not threaded)
            advance(count)
            yield result


def _rows_in(budget: float, count: int, seconds: float) -> int:
    """How many rows to read in `budget` seconds, after `count` took `seconds`. Runs grow by steps."""
    return max(1, min(4 * count, MOST_ROWS, round(count * budget / max(seconds, 1e-9))))
