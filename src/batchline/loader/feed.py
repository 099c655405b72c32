"""Sharing an epoch's steps out to threads: how many to a task, and how far ahead."""

import functools
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from time import perf_counter
from typing import Any

from batchline.core.prefetch import Prefetcher
from batchline.loader.batches import Made

TASK_SECONDS = 0.002  # several times the cost of a hand-off
TASK_BYTES = 5 << 19  # so that the tasks in flight stay in the processor's cache
CHEAP_STEP_SECONDS = 0.001
SPARE_TASKS = 2  # in flight beyond one a worker
AHEAD_BYTES = 1 << 30


class Feed:
    """Learns the cost of a step as it goes, and keeps the Loader's statistics."""

    def __init__(self) -> None:
        self.steps_per_task, self.task_bytes, self.step_seconds = 1, 0, 0.0
        self.wait_seconds = 0.0
        self.stages: defaultdict[str, float] = defaultdict(float)

    def task_size(self) -> int:
        return self.steps_per_task

    def run(self, tasks: Iterator[Callable[[], Made]], count: int, threads: int) -> Generator[Made, None, None]:
        """Run the tasks, which make `count` steps in all, and give their outcomes in order."""
        # The first step ever shows what steps cost, and an epoch that is one task is not worth a thread.
        while count and (not threads or not self.task_bytes or count <= self.steps_per_task):
            made = self._waited(next(tasks))
            count -= len(made.batches)
            yield made
        prefetcher: Prefetcher[Made] = Prefetcher(threads)
        with closing(prefetcher):
            while count:
                # With cheap steps, waking a waiting consumer costs as much as the work, so it takes a thread's place.
                helping = threads > 1 and self.step_seconds < CHEAP_STEP_SECONDS
                prefetcher.threads = threads - helping
                ahead = max(1, min(prefetcher.threads + SPARE_TASKS, AHEAD_BYTES // self.task_bytes))
                while len(prefetcher.pending) < ahead and (task := next(tasks, None)) is not None:
                    prefetcher.submit(task)
                made = self._waited(functools.partial(prefetcher.take, helping=helping))
                count -= len(made.batches)
                yield made

    def _waited(self, get: Callable[[], Made]) -> Made:
        start = perf_counter()
        made = get()
        self.wait_seconds += perf_counter() - start
        for name, seconds in made.stages.items():
            self.stages[name] += seconds
        self.task_bytes = max(made.size, 1)
        self.step_seconds = made.seconds / max(len(made.batches), 1)
        room = min(TASK_SECONDS / made.seconds, TASK_BYTES / self.task_bytes)
        self.steps_per_task = max(1, int(len(made.batches) * room))
        return made

    def report(self) -> dict[str, Any]:
        stages = dict(sorted(self.stages.items(), key=lambda stage: -stage[1]))
        bottleneck = next(iter(stages), None)
        return {
            "wait_seconds": self.wait_seconds,
            "stages": stages,
            "bottleneck": bottleneck,
            "advice": ADVICE.get(bottleneck.split()[0]) if bottleneck else None,
        }


ADVICE = {
    "read": "Reading takes longest. Try a local disk, more threads on a network disk, or ds.cache() before random ops.",
    "decode": "Decoding takes longest. Try more cores, smaller files, or ds.cache() after a Resize.",
    "op": "An op takes longest. Try more cores, shrinking the data first, or ds.cache() before the first random op.",
    "python": "A Python callable takes longest. While it holds the GIL it gains nothing from threads and stalls the "
    "training loop. Try a built-in op, bl.Apply(fn, batched=True), or bl.Apply(fn, pure=True) and ds.cache().",
    "batching": "Gathering and stacking take longest, so the rows themselves are cheap. Try larger batches.",
}
