"""Tasks run ahead of their consumer on threads, and handed over in order."""

import atexit
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Task(Generic[T]):
    __slots__ = ("done", "error", "result", "work")

    def __init__(self, work: Callable[[], T]) -> None:
        self.work: Callable[[], T] | None = work
        self.error: BaseException | None = None
        self.done = threading.Lock()
        self.done.acquire()

    def run(self) -> None:
        work, self.work = self.work, None
        try:
            if work is not None:
                self.result = work()
        except BaseException as error:
            self.error = error
        finally:
            self.done.release()


class Prefetcher(Generic[T]):
    """The caller bounds the read-ahead, by how many tasks it submits before it takes one."""

    def __init__(self, threads: int) -> None:
        self.threads, self.pid = threads, os.getpid()
        self.pending: deque[Task[T]] = deque()
        self._queue: SimpleQueue[Task[T] | None] = SimpleQueue()
        self._workers: list[threading.Thread] = []
        _open.add(self)

    def submit(self, work: Callable[[], T]) -> None:
        task = Task(work)
        self.pending.append(task)
        self._queue.put(task)
        if len(self._workers) < min(self.threads, len(self.pending)):
            # Daemons, because Python waits for other threads before it runs the exit hook that stops them.
            worker = threading.Thread(target=_serve, args=(self._queue,), name="batchline", daemon=True)
            self._workers.append(worker)
            worker.start()

    def take(self) -> T:
        """The oldest task's result, or its exception."""
        task = self.pending[0]
        with task.done:
            self.pending.popleft()
        if task.error is not None:
            raise task.error
        return task.result

    def cancel(self) -> None:
        """Forget all tasks; those that have started run to their end."""
        while self.pending:
            self.pending.pop().work = None

    def rest(self, *, wait: bool = True) -> None:
        """End the threads once the submitted tasks are done. The next `submit` starts new ones."""
        workers, self._workers = self._workers, []
        queue, self._queue = self._queue, SimpleQueue()
        for _ in workers:
            queue.put(None)
        if wait and self.pid == os.getpid():
            for worker in workers:
                if worker is not threading.current_thread():  # garbage collection can close us from a worker
                    worker.join()

    def close(self) -> None:
        self.cancel()
        self.rest()


def _serve(queue: SimpleQueue[Task[Any] | None]) -> None:
    while (task := queue.get()) is not None:
        task.run()
        del task  # or its batch would live until the next one arrives


_open: weakref.WeakSet[Prefetcher[Any]] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    for prefetcher in list(_open):
        prefetcher.close()
