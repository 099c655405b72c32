"""Worker processes for a user's function. Loky runs them, and arrays travel through files in memory, not pipes."""

import functools
import io
import mmap
import multiprocessing
import os
import pickle
import queue
import random
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future, wait
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import loky
import numpy as np

from batchline.core import buffers
from batchline.core.errors import Error, WorkerError
from batchline.core.inferred import user_code
from batchline.core.locks import ForkSafeLock
from batchline.core.machine import usable_cores
from batchline.core.threads import stop_if_cancelled

FIRST_WORKERS = 4  # started side by side, since each may take seconds to import what the function needs
POLL_SECONDS = 0.1
ABANDONED_SECONDS = 2  # for a call whose result is no longer wanted, before its worker is killed
INLINE_BYTES = 1 << 14  # smaller arrays stay inside their pickle
ALIGNMENT = 64
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")

PickleSpans = list[list[slice]]  # for each value in a file: where its large arrays lie, and last its pickle
BatchWork = Callable[..., Iterable[Any]]

_pickling = ForkSafeLock()
_program_ending = threading.Event()


class WorkerPool:
    """Calls a copy of `work` in other processes. There are as many as there are threads that call at once.

    Calling it gives a list of what `work` yields. `name` is for messages. The workers end when the pool is dropped.
    """

    def __init__(self, work: BatchWork, name: str) -> None:
        self.work, self.name = work, name
        self._lock, self._owner = ForkSafeLock(), 0

    def __call__(self, *arguments: Any) -> list[Any]:
        if multiprocessing.current_process().daemon:  # a DataLoader's worker, which may have none of its own
            with user_code:
                return [pickle.loads(pickle.dumps(value)) for value in self.work(*arguments)]
        try:
            worker = self._take()
            return self._call(worker, arguments)
        except BrokenExecutor as error:
            self._workers.discard(worker)
            raise WorkerError(
                f"A worker process died while it ran {self.name}. It crashed, exited, or was killed, perhaps for lack "
                f"of memory; fewer threads= mean fewer workers. {' '.join(str(error).split()):.400}"
            ) from error.__cause__

    def _take(self) -> "_Worker":
        """The first worker to be free, which need not be one that this call has started."""
        with self._lock:
            if self._owner != os.getpid():  # the first call, or the first in a forked child
                self._stored, self._owner = _stored(self.work, self.name), os.getpid()
                self._workers, self._idle = set[_Worker](), queue.LifoQueue[_Worker]()
                self._waiting, self._busy, self._fewest = 0, 0, min(usable_cores(), FIRST_WORKERS)
            self._waiting += 1
        try:
            while True:
                with self._lock:
                    while len(self._workers) < max(self._waiting + self._busy, self._fewest):
                        self._workers.add(worker := _Worker(*self._stored))
                        self._free_after(worker, worker.executor.submit(_warm_up))
                        # At exit loky waits for running calls. Only a later hook of this kind runs before its own.
                        threading._register_atexit(_program_ending.set)  # type: ignore[attr-defined]
                with suppress(queue.Empty):
                    if (worker := self._idle.get(timeout=POLL_SECONDS)) in self._workers:
                        return worker
                stop_if_cancelled()
        finally:
            with self._lock:
                self._waiting -= 1

    def _call(self, worker: "_Worker", arguments: tuple[Any, ...]) -> list[Any]:
        with self._lock:
            self._busy += 1
        running = None
        try:
            running = worker.executor.submit(_run, _write(worker.file, [arguments]))
            while not wait([running], POLL_SECONDS).done:
                stop_if_cancelled()
                if _program_ending.is_set():
                    self._kill_if_running(worker, running)
            return _read(worker.file, running.result())
        finally:
            with self._lock:
                self._busy -= 1
            if running is None or running.done():
                self._idle.put(worker)
            else:
                self._free_after(worker, running)
                timer = threading.Timer(ABANDONED_SECONDS, self._kill_if_running, (worker, running))
                timer.daemon = True
                timer.start()

    def _free_after(self, worker: "_Worker", running: Future[Any]) -> None:
        idle = self._idle
        running.add_done_callback(lambda _: idle.put(worker))

    def _kill_if_running(self, worker: "_Worker", running: Future[Any]) -> None:
        if not running.done():
            self._workers.discard(worker)
            worker.executor.shutdown(wait=False, kill_workers=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return WorkerPool, (self.work, self.name)


class _Worker:
    """One process, and the file through which its arguments and results go in turn."""

    def __init__(self, work_file: Connection, work_spans: PickleSpans) -> None:
        self.file = _memory_file()
        setup = os.getpid(), self.file, work_file, work_spans
        self.executor = loky.ProcessPoolExecutor(1, initializer=_start, initargs=setup, env=ONE_THREAD)


def seeded(seed: int | None, call: Callable[..., Any], *arguments: Any) -> Any:
    """In a worker, make a call with the global generators of `random`, NumPy and PyTorch set from a 64-bit seed."""
    if seed is None:
        return call(*arguments)
    random.seed(seed)
    np.random.seed(seed >> 32)  # PyTorch has the same algorithm, and takes the lower half
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)
    result = call(*arguments)
    return seeded(seed, call, *arguments) if not torch and "torch" in sys.modules else result


def as_plain(value: Any) -> Any:
    """A result with NumPy arrays in place of its tensors, which pickle slowly."""
    if isinstance(value, np.ndarray | np.generic | int | float | str | bytes):
        return value
    if isinstance(value, dict):
        return {name: as_plain(field) for name, field in value.items()}
    if isinstance(value, list | tuple) and value and hasattr(value[0], "data_ptr"):
        return list(map(as_plain, value))
    return value.numpy(force=True) if hasattr(value, "data_ptr") else value


def _memory_file() -> Connection:
    """A file with no name, so that no kill leaves it behind. Loky can hand a Connection to a new process."""
    if hasattr(os, "memfd_create"):
        return Connection(os.memfd_create("batchline"))
    with tempfile.TemporaryFile() as file:
        return Connection(os.dup(file.fileno()))


def _write(file: Connection, values: Iterable[Any], dumps: Callable[..., bytes] = pickle.dumps) -> PickleSpans:
    """Each value is written as it comes, so a function may use its arrays again for the next."""
    spans: PickleSpans = []
    end = 0

    def put(data: Any) -> None:
        nonlocal end
        start = -(-end // ALIGNMENT) * ALIGNMENT
        out.write(bytes(start - end))
        end = start + out.write(data)
        spans[-1].append(slice(start, end))

    with open(file.fileno(), "wb", closefd=False) as out:
        out.seek(0)
        for value in values:
            spans.append([])
            put(dumps(value, 5, buffer_callback=lambda data: data.raw().nbytes < INLINE_BYTES or put(data.raw())))
    return spans


def _read(file: Connection, spans: PickleSpans) -> list[Any]:
    memory = buffers.empty((spans[-1][-1].stop if spans else 0,), np.uint8).data
    with open(file.fileno(), "rb", closefd=False) as source:
        source.seek(0)
        source.readinto(memory)
    return list(_unpickled(memory, spans))


def _unpickled(memory: memoryview, spans: PickleSpans) -> Iterator[Any]:
    return (pickle.loads(memory[own[-1]], buffers=[memory[span] for span in own[:-1]]) for own in spans)


class _WorkPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Also lets workers share large tensors, and sends the code of modules that they could not import."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.sent_modules: list[Any] = []

    def reducer_override(self, value: Any) -> Any:
        torch = sys.modules.get("torch")
        if torch and type(value) is torch.Tensor and not vars(value):
            with suppress(TypeError, RuntimeError):  # NumPy cannot hold it
                return torch.from_numpy, (value.numpy(),)
        if callable(value) and (module := sys.modules.get(str(getattr(value, "__module__", "")))):
            is_new = module.__name__ not in cloudpickle.list_registry_pickle_by_value()
            if is_new and getattr(module, "__file__", None) and not _can_be_imported(module.__name__):
                cloudpickle.register_pickle_by_value(module)
                self.sent_modules.append(module)
        return super().reducer_override(value)


@functools.cache
def _can_be_imported(module: str) -> bool:
    return module == "__main__" or any(finder.find_spec(module.partition(".")[0], None) for finder in sys.meta_path)


def _stored(work: BatchWork, name: str) -> tuple[Connection, PickleSpans]:
    def dumps(value: Any, protocol: int, buffer_callback: Any) -> bytes:
        pickler = _WorkPickler(out := io.BytesIO(), protocol, buffer_callback)
        with _pickling:
            try:
                pickler.dump(value)
            finally:
                for module in pickler.sent_modules:
                    cloudpickle.unregister_pickle_by_value(module)
        return out.getvalue()

    file = _memory_file()
    try:
        return file, _write(file, [work], dumps)
    except Exception as error:  # each object raises its own
        raise Error(
            f"{name} cannot be copied to a worker process ({error}). Have it open its files, locks and connections "
            "at its first call, and not before."
        ) from error


# The rest runs in a worker.

_setup: list[Any] = []


def _start(parent: int, *setup: Any) -> None:
    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(POLL_SECONDS)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the program, which may go on
    threading.Thread(target=end_with_parent, daemon=True).start()
    _setup[:] = setup


@functools.cache
def _work() -> BatchWork:
    _, file, spans = _setup
    work: BatchWork = next(_unpickled(memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)), spans))
    buffers.keep_temporaries()
    return work


def _warm_up() -> None:
    _work()


def _run(spans: PickleSpans) -> PickleSpans:
    file = _setup[0]
    try:
        return _write(file, _work()(*_read(file, spans)[0]))
    except BaseException as error:
        if _survives_pickling(error):
            raise
        raise Error(f"A worker process raised {error!r}. {' '.join(getattr(error, '__notes__', ()))}") from error


def _survives_pickling(error: BaseException) -> bool:
    """SystemExit does not count, as it would end the program in silence."""
    with suppress(Exception):
        return isinstance(pickle.loads(cloudpickle.dumps(error)), Exception)
    return False
