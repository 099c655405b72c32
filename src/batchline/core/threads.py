"""All work on threads: the Prefetcher, which runs tasks ahead of their consumer, and a parallel map built on it."""

import atexit
import functools
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

from batchline.core.locks import after_fork
from batchline.core.progress import progress

T = TypeVar("T")
R = TypeVar("R")

IO_THREADS = 8
BACKLOG = 4  # of work in the background
GRACE_SECONDS = 0.25  # for a worker to end, before it may be left behind


class TaskCancelled(BaseException):
    """Ends a task whose result is no longer wanted. It is no Exception, so that nothing takes it for bad data."""


class _ThreadState(threading.local):
    task: "_Task[Any] | None" = None


_this_thread = _ThreadState()
_server_waits: set[object] = set()


class _Task(Generic[T]):
    __slots__ = ("cancelled", "done", "error", "has_waited", "parent", "result", "work")

    def __init__(self, work: Callable[[], T]) -> None:
        self.work, self.cancelled, self.parent = work, False, _this_thread.task
        self.error: BaseException | None = None
        self.has_waited = False  # for a server
        self.done = threading.Lock()
        self.done.acquire()

    def run(self) -> None:
        outer, _this_thread.task = _this_thread.task, self
        try:
            if not self.cancelled:
                self.result = self.work()
        except BaseException as error:
            self.error = error
        finally:
            _this_thread.task = outer
            self.done.release()


def stop_if_cancelled() -> None:
    """End the running task if it, or a task that started it, was dropped. Long tasks call this now and then."""
    task = _this_thread.task
    while task is not None:
        if task.cancelled:
            raise TaskCancelled
        task = task.parent


def has_waited_for_server() -> bool:
    """Whether the running task, or a task that it started, has been in `waiting_for_server`."""
    return _this_thread.task is not None and _this_thread.task.has_waited


@contextmanager
def waiting_for_server() -> Iterator[None]:
    """Mark a block that may stall for minutes, for `has_waited_for_server` and for `Prefetcher.close`."""
    stop_if_cancelled()
    task = _this_thread.task
    while task is not None:
        task.has_waited = True
        task = task.parent
    _server_waits.add(token := object())
    try:
        yield
    finally:
        _server_waits.discard(token)


class Prefetcher(Generic[T]):
    """Runs tasks on threads and hands their results over in order.

    The caller bounds the read-ahead, by how many tasks it submits before it takes one.
    """

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.pending: deque[_Task[T]] = deque()
        self._queue: SimpleQueue[_Task[T] | None] = SimpleQueue()
        self._workers: list[threading.Thread] = []
        self._serving = 0  # the workers that have not been told to end
        _open.add(self)

    def submit(self, work: Callable[[], T]) -> None:
        """Queue a task."""
        self.pending.append(task := _Task(work))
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

    def close(self, *, patient: bool = False) -> None:
        """Cancel the tasks, and wait for the threads to end. The Prefetcher can be used again.

        After Ctrl-C, or while a server is being waited for, threads that take long are left to end by themselves.
        A `patient` caller, whose tasks change something that it is about to use, waits even then.
        """
        while self.pending:
            self.pending.pop().cancelled = True
        queue, self._queue, self._serving = self._queue, SimpleQueue(), 0
        for _ in self._workers:
            queue.put(None)
        workers, self._workers = self._workers, []
        deadline = time.monotonic() + GRACE_SECONDS
        for worker in workers:
            # Garbage collection can close an abandoned iterator from one of its own workers.
            while worker is not threading.current_thread() and worker.is_alive():
                if not patient and time.monotonic() > deadline and (_server_waits or _is_interrupted()):
                    return
                worker.join(GRACE_SECONDS / 5)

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
        self.pending = deque(_Task(task.work) for task in self.pending)
        for task in self.pending:
            self._queue.put(task)


def in_parallel(
    work: Callable[[T], R], items: Sequence[T], description: str | None = None, *, threads: int = IO_THREADS
) -> list[R]:
    """`work(item)` for each item, in order. The first error in that order is raised, and cancels the rest.

    With a description, slow work shows a progress bar.
    """
    if len(items) < 2:
        return [work(item) for item in items]
    results = []
    prefetcher: Prefetcher[R] = Prefetcher(threads)
    bar = progress(description, len(items)) if description else nullcontext(lambda _: None)
    with bar as advance, closing(prefetcher):
        for item in items:
            prefetcher.submit(functools.partial(work, item))
        while prefetcher.pending:
            results.append(prefetcher.take())
            advance(1)
            stop_if_cancelled()
    return results


@contextmanager
def in_background(work: Callable[[T], object]) -> Iterator[Callable[[T], None]]:
    """A function that has `work(item)` done in order on another thread. All is done when the block ends."""
    prefetcher: Prefetcher[object] = Prefetcher(0)

    def submit(item: T) -> None:
        prefetcher.submit(functools.partial(work, item))
        if len(prefetcher.pending) > BACKLOG:
            prefetcher.threads = 1  # a few items are not worth a thread
            prefetcher.take()

    try:
        yield submit
        while prefetcher.pending:
            prefetcher.take(helping=not prefetcher.threads)
    finally:
        prefetcher.close(patient=True)


def _is_interrupted() -> bool:
    """Whether Ctrl-C is unwinding this thread, or has ended the program."""
    has_ended = not threading.main_thread().is_alive()
    error = getattr(sys, "last_value", None) if has_ended else sys.exc_info()[1]
    return isinstance(error, KeyboardInterrupt)


def _serve(queue: SimpleQueue[_Task[Any] | None]) -> None:
    while (task := queue.get()) is not None:
        task.run()
        del task  # or its batch would live until the next one arrives


_open: weakref.WeakSet[Prefetcher[Any]] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    for prefetcher in list(_open):
        prefetcher.close()


def _start_all_over() -> None:
    _server_waits.clear()
    _this_thread.task = None
    for prefetcher in list(_open):
        prefetcher._start_over()


after_fork(_start_all_over)
