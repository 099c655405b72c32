"""Tasks run ahead of their consumer on threads, and handed over in order."""

import atexit
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Task(Generic[T]):
    __slots__ = ("cancelled", "done", "error", "result", "work")

    def __init__(self, work: Callable[[], T]) -> None:
        self.work, self.cancelled = work, False
        self.error: BaseException | None = None
        self.done = threading.Lock()
        self.done.acquire()

    def run(self) -> None:
        try:
            if not self.cancelled:
                self.result = self.work()
        except BaseException as error:
            self.error = error
        finally:
            self.done.release()


class Prefetcher(Generic[T]):
    """The caller bounds the read-ahead, by how many tasks it submits before it takes one."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.pending: deque[Task[T]] = deque()
        self._queue: SimpleQueue[Task[T] | None] = SimpleQueue()
        self._workers: list[threading.Thread] = []
        self._serving = 0  # the workers that have not been told to end
        _open.add(self)

    def submit(self, work: Callable[[], T]) -> None:
        self.pending.append(task := Task(work))
        self._queue.put(task)
        self._hire()

    def take(self, *, helping: bool = False) -> T:
        """The oldest task's result, or its exception. A helping caller runs other tasks while it waits."""
        self._hire()
        task = self.pending[0]
        while helping and task.done.locked() and self._run_one():
            pass
        with task.done:
            self.pending.popleft()
        if task.error is not None:
            raise task.error
        return task.result

    def close(self) -> None:
        """Drop the tasks that have not started, and wait for the threads to end."""
        while self.pending:
            self.pending.pop().cancelled = True
        queue, self._queue, self._serving = self._queue, SimpleQueue(), 0
        for _ in self._workers:
            queue.put(None)
        while self._workers:
            # Garbage collection can close an abandoned iterator from one of its own workers.
            if (worker := self._workers.pop()) is not threading.current_thread() and worker.is_alive():
                worker.join()

    def _run_one(self) -> bool:
        try:
            task = self._queue.get_nowait()
        except Empty:
            return False
        if task is None:  # meant for a worker
            self._queue.put(None)
            return False
        task.run()
        if isinstance(task.error, KeyboardInterrupt):
            raise task.error
        return True

    def _hire(self) -> None:
        """Follow `threads`, which the caller may change at any time."""
        while self._serving > self.threads:
            self._serving -= 1
            self._queue.put(None)
        while self._serving < min(self.threads, len(self.pending)):
            # Daemons, because Python waits for other threads before it runs the exit hook that stops them.
            worker = threading.Thread(target=_serve, args=(self._queue,), name="batchline", daemon=True)
            self._workers = [*filter(threading.Thread.is_alive, self._workers), worker]
            self._serving += 1
            worker.start()

    def _start_over(self) -> None:
        """A forked child has none of the threads, so it queues the tasks again for new ones."""
        self._workers, self._serving, self._queue = [], 0, SimpleQueue()
        self.pending = deque(Task(task.work) for task in self.pending)
        for task in self.pending:
            self._queue.put(task)


def _serve(queue: SimpleQueue[Task[Any] | None]) -> None:
    while (task := queue.get()) is not None:
        task.run()
        del task  # or its batch would live until the next one arrives


_open: weakref.WeakSet[Prefetcher[Any]] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    for prefetcher in list(_open):
        prefetcher.close()


def _start_all_over() -> None:
    for prefetcher in list(_open):
        prefetcher._start_over()


os.register_at_fork(after_in_child=_start_all_over)
