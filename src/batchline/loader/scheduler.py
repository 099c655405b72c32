"""Sharing an epoch's steps out to threads: how many to a task, and how far ahead."""

import functools
import itertools
import warnings
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from time import perf_counter
from typing import Any, NamedTuple

from batchline.core.scope import WAITING, current
from batchline.core.threads import Prefetcher
from batchline.loader.batches import TaskResult

TASK_SECONDS = 0.005  # what a hand-off can cost beside a busy Python thread
TASK_BYTES = 5 << 19  # so that the tasks in flight stay in the processor's cache
CHEAP_STEP_SECONDS = 0.001
SPARE_TASKS = 2  # in flight beyond one a worker
AHEAD_BYTES = 1 << 30
NOTICEABLE_SECONDS = 0.5  # of waiting for a user's function
RECENT_TASKS = 6  # that the cost of a step is learnt from
ALONE_HANDICAP = 1.1  # so that noise does not decide against threads
MOST_TRIAL_DELAY = 4
FIRST_TRIAL = 16  # after so many tasks


class TaskCost(NamedTuple):
    """What a finished task took."""

    step_seconds: float
    steps: int
    step_bytes: int = 1


class ThreadTrials:
    """Finds out whether one thread alone is faster than all, by trying the other way ever more rarely.

    It is where cheap steps consist of many short NumPy calls, since threads then pass the GIL around at each.
    """

    def __init__(self) -> None:
        self.is_alone = False
        self.cost_before: float | None = None  # during a trial
        self.interval = self.tasks_left = FIRST_TRIAL

    def note(self, recent: Sequence[TaskCost], threads: int) -> None:
        """Count a finished task, which is the last of `recent`."""
        self.tasks_left -= 1
        if min(recent).step_seconds > TASK_SECONDS:
            self.is_alone, self.cost_before, self.tasks_left = False, None, self.interval
        if self.tasks_left:
            return
        cost = sum(task.step_seconds * task.steps for task in recent) / sum(task.steps for task in recent)
        cost *= ALONE_HANDICAP if self.is_alone else 1 / threads
        if self.cost_before is None:  # the tasks in flight were cut for the other way, and do not count
            self.is_alone, self.cost_before = not self.is_alone, cost
            self.tasks_left = threads + SPARE_TASKS + RECENT_TASKS
            return
        if cost < self.cost_before:
            self.interval = 4 * FIRST_TRIAL
        else:
            self.is_alone, self.interval = not self.is_alone, 4 * self.interval
        # The more that the other way loses, the longer until it is tried again.
        loss = max(cost, self.cost_before) / min(cost, self.cost_before)
        self.cost_before, self.tasks_left = None, int(self.interval * min(loss, MOST_TRIAL_DELAY))


class Scheduler:
    """Runs a Loader's tasks ahead of its loop. It learns the cost of a step as it goes, and keeps the statistics."""

    def __init__(self) -> None:
        self.steps_per_task, self.task_bytes, self.step_seconds = 1, 0, 0.0
        self.recent: deque[TaskCost] = deque(maxlen=RECENT_TASKS)
        self.wait_seconds = 0.0
        self.stages: defaultdict[str, float] = defaultdict(float)
        self.has_warned, self.trials = False, ThreadTrials()

    def task_size(self) -> int:
        """How many steps the next task should make."""
        return self.steps_per_task

    def run(
        self, tasks: Iterator[Callable[[], TaskResult]], count: int, threads: int
    ) -> Generator[TaskResult, None, None]:
        """Run the tasks, which make `count` steps in all, and give their outcomes in order."""
        # The first step ever shows what steps cost, and an epoch that is one task is not worth a thread.
        while count and (not threads or not self.task_bytes or count <= self.steps_per_task):
            result = self._waited(next(tasks))
            count -= len(result.batches)
            yield result
        prefetcher: Prefetcher[TaskResult] = Prefetcher(threads)
        with closing(prefetcher):
            while count and not current.user_code_depth:
                # With cheap steps, waking a waiting consumer costs as much as the work, so it takes a thread's place.
                helping = threads > 1 and self.step_seconds < CHEAP_STEP_SECONDS and not self.trials.is_alone
                prefetcher.threads = 1 if self.trials.is_alone else threads - helping
                ahead = max(1, min(prefetcher.threads + SPARE_TASKS, AHEAD_BYTES // self.task_bytes))
                while len(prefetcher.pending) < ahead and (task := next(tasks, None)) is not None:
                    prefetcher.submit(task)
                result = self._waited(functools.partial(prefetcher.take, helping=helping))
                if threads > 1:
                    self.trials.note(self.recent, threads)
                count -= len(result.batches)
                yield result
            unfinished = [task.work for task in prefetcher.pending]
        # This loop runs inside a user's function, which no worker can join, so its own thread does the rest.
        for task in itertools.chain(unfinished, tasks) if count else ():
            yield self._waited(task)

    def _waited(self, get: Callable[[], TaskResult]) -> TaskResult:
        start = perf_counter()
        result = get()
        self.wait_seconds += perf_counter() - start
        for name, seconds in result.stages.items():
            if name != WAITING:
                self.stages[name] += seconds
        if result.seconds > CHEAP_STEP_SECONDS and self.wait_seconds > NOTICEABLE_SECONDS and not self.has_warned:
            self._warn_of_slow_function()
        self.task_bytes, steps = max(result.size, 1), max(len(result.batches), 1)
        self.recent.append(TaskCost(result.seconds / steps, steps, -(-self.task_bytes // steps)))
        # The best of late, or a wait for the GIL would shrink the tasks, which brings more such waits.
        self.step_seconds = min(self.recent).step_seconds
        # An epoch's short last step must not set the size of the next one's tasks.
        room = TASK_BYTES * (3 if self.trials.is_alone else 1) // max([task.step_bytes for task in self.recent])
        self.steps_per_task = max(1, min(int(TASK_SECONDS / self.step_seconds), room))
        return result

    def _warn_of_slow_function(self) -> None:
        stage, seconds = max(self.stages.items(), key=lambda stage: stage[1], default=("", 0))
        if stage.startswith("python") and min(seconds, 2 * self.wait_seconds) > max(NOTICEABLE_SECONDS, seconds / 2):
            self.has_warned = True
            message = f"The Loader is held up by your function {stage.partition(' ')[2]}. {FUNCTION_ADVICE}"
            warnings.warn(message, stacklevel=6)

    def report(self) -> dict[str, Any]:
        """The scheduler's part of `Loader.stats`."""
        stages = dict(sorted(self.stages.items(), key=lambda stage: -stage[1]))
        bottleneck = next(iter(stages), None)
        return {
            "wait_seconds": self.wait_seconds,
            "stages": stages,
            "bottleneck": bottleneck,
            "advice": ADVICE.get(bottleneck.split()[0]) if bottleneck else None,
        }


FUNCTION_ADVICE = (
    "To run it on all cores, use bl.Apply(fn, processes=True), or bl.Apply(fn, threads=True) if it is thread-safe and "
    "releases the GIL. Or try a built-in op, bl.Apply(fn, batched=True), or bl.Apply(fn, pure=True) and ds.cache()."
)
ADVICE = {
    "read": "Reading takes longest. Try a local disk, more threads on a network disk, or ds.cache() before random ops.",
    "decode": "Decoding takes longest. Try more cores, smaller files, or ds.cache() after a Resize.",
    "op": "An op takes longest. Try more cores, shrinking the data first, or ds.cache() before the first random op.",
    "python": f"A Python function takes longest. {FUNCTION_ADVICE}",
    "workers": "Worker processes take longest. Try more cores, built-in ops, or more threads if they wait for input.",
    "batching": "Gathering and stacking take longest, so the rows themselves are cheap. Try larger batches.",
}
