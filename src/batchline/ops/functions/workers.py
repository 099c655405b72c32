"""Worker processes for a user's function, which loky runs."""

import functools
import io
import multiprocessing
import os
import pickle
import queue
import random
import signal
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future, wait
from contextlib import suppress
from typing import Any

import cloudpickle
import loky
import numpy as np

from batchline.core import buffers
from batchline.core.errors import Error, WorkerError
from batchline.core.inferred import user_code
from batchline.core.locks import ForkSafeLock
from batchline.core.machine import usable_cores
from batchline.core.system import SharedFile, has_parent, memory_file
from batchline.core.threads import stop_if_cancelled
from batchline.ops.functions import transport
from batchline.ops.functions.transport import Parcel

FIRST_WORKERS = 4  # started side by side, since each may take seconds to import what the function needs
POLL_SECONDS = 0.1
ABANDONED_SECONDS = 2  # for a call whose result is no longer wanted, before its worker is killed
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
# loky would restart a worker whenever it has grown by 300 MB, as it does by loading a model or reading shared arrays.
NO_RESTARTS = {"LOKY_MAX_MEMORY_LEAK_SIZE": str(1 << 60)}

BatchWork = Callable[..., Any]

_pickling = ForkSafeLock()


class WorkerPool:
    """Calls a copy of `work` in other processes. There are as many as there are threads that call at once.

    A call gives what `work` returns or, for an iterator, its rows as `transport.write_rows` has them. `name` is for
    messages. The workers end when the pool is dropped.
    """

    def __init__(self, work: BatchWork, name: str) -> None:
        self.work, self.name = work, name
        self._lock, self._owner = ForkSafeLock(), 0

    def __call__(self, *arguments: Any) -> Any:
        if multiprocessing.current_process().daemon:  # a DataLoader's worker, which may have none of its own
            with user_code:
                file = memory_file()
                return transport.read(file, _written(file, self.work(*arguments)))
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
                with suppress(queue.Empty):
                    if (worker := self._idle.get(timeout=POLL_SECONDS)) in self._workers:
                        return worker
                stop_if_cancelled()
        finally:
            with self._lock:
                self._waiting -= 1

    def _call(self, worker: "_Worker", arguments: tuple[Any, ...]) -> Any:
        with self._lock:
            self._busy += 1
        running = None
        try:
            running = worker.executor.submit(_run, transport.write_value(worker.file, arguments))
            while not wait([running], POLL_SECONDS).done:
                stop_if_cancelled()
                try:  # at exit loky waits for running calls, before any atexit hook, and refuses new ones
                    worker.executor.submit(int)
                except RuntimeError:
                    self._kill_if_running(worker, running)
            return transport.read(worker.file, running.result())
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

    def __init__(self, work_file: SharedFile, work: Parcel) -> None:
        self.file = memory_file()
        setup = os.getpid(), self.file, work_file, work
        self.executor = loky.ProcessPoolExecutor(1, initializer=_start, initargs=setup, env=ONE_THREAD | NO_RESTARTS)
        weakref.finalize(self, self.executor.shutdown, wait=False)  # left to itself, it complains at exit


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


def _stored(work: BatchWork, name: str) -> tuple[SharedFile, Parcel]:
    def dumps(value: Any, protocol: int, buffer_callback: Any) -> bytes:
        pickler = _WorkPickler(out := io.BytesIO(), protocol, buffer_callback)
        with _pickling:
            try:
                pickler.dump(value)
            finally:
                for module in pickler.sent_modules:
                    cloudpickle.unregister_pickle_by_value(module)
        return out.getvalue()

    file = memory_file()
    try:
        return file, transport.write_value(file, work, dumps)
    except Exception as error:  # each object raises its own
        raise Error(
            f"{name} cannot be copied to a worker process ({error}). Have it open its files, locks and connections "
            "at its first call, and not before."
        ) from error


# The rest runs in a worker.

_setup: list[Any] = []


def _start(parent: int, *setup: Any) -> None:
    def end_with_parent() -> None:
        while has_parent(parent):
            time.sleep(POLL_SECONDS)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the program, which may go on
    threading.Thread(target=end_with_parent, daemon=True).start()
    _setup[:] = setup


@functools.cache
def _work() -> BatchWork:
    work: BatchWork = transport.read_shared(*_setup[1:])
    buffers.keep_temporaries()
    return work


def _warm_up() -> None:
    _work()


def _run(arguments: Parcel) -> Parcel:
    file = _setup[0]
    try:
        return _written(file, _work()(*transport.read(file, arguments)))
    except BaseException as error:
        if _survives_pickling(error):
            raise
        raise Error(f"A worker process raised {error!r}. {' '.join(getattr(error, '__notes__', ()))}") from error


def _written(file: SharedFile, result: Any) -> Parcel:
    return (transport.write_rows if isinstance(result, Iterator) else transport.write_value)(file, result)


def _survives_pickling(error: BaseException) -> bool:
    """SystemExit does not count, as it would end the program in silence."""
    with suppress(Exception):
        return isinstance(pickle.loads(cloudpickle.dumps(error)), Exception)
    return False
