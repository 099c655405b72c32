"""Walking through a file's records: in plain Python while that is cheap, and as a kernel once it is not."""

import inspect
import threading
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

from batchline.core.jit import Bytes, Kernel, routine
from batchline.storage.files import File

P = ParamSpec("P")
R = TypeVar("R")

WINDOW_BYTES = 1 << 21
FAST_ENOUGH = 1.2e9  # bytes a second, at which a kernel would not shorten a file's scan

Advance = Callable[[int], None]


class _Allowance(threading.local):
    """The time that this thread's scanners may take over the window in hand, without it counting as lost."""

    seconds = 0.0


_allowance = _Allowance()


class Scanner(Generic[P, R]):
    """A function that runs as plain Python until its kernel is worth loading.

    It is written in the part of Python that Numba compiles, with the annotations of `core.jit`. It allocates
    nothing, and may call the plain functions that its module names.
    """

    def __init__(self, function: Callable[P, R]) -> None:
        self.function = function

    @cached_property
    def kernel(self) -> Kernel[P, R]:
        """Made late, since the functions that it calls may be defined after it."""
        for function in filter(inspect.isfunction, self.function.__globals__.values()):
            routine(function)
        return Kernel(self.function, _nrt=False)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if self.kernel.worth_loading(0):
            return self.kernel(*args, **kwargs)
        start = time.thread_time()
        # A memoryview gives Python's own integers, which are quicker than NumPy's and do not overflow.
        views: Any = [arg.data if isinstance(arg, np.ndarray) else arg for arg in args]
        result = self.function(*views, **kwargs)
        seconds = time.thread_time() - start
        allowed = min(seconds, _allowance.seconds)
        _allowance.seconds -= allowed
        self.kernel.seconds_lost += seconds - allowed
        return result


def scan_windows(file: File, visit: Callable[[Bytes, int], int], advance: Advance) -> int:
    """Show `visit` the file one window at a time, with the window's offset, and return how far it got.

    It answers with the bytes to move on by, which may lead past the window, or with 0 to see a larger one.
    """
    size, position = file.size, 0
    buffer = np.empty(min(size, WINDOW_BYTES), np.uint8)
    with file.opened() as handle:
        while position < size:
            window = buffer[: size - position]
            file.fill(handle, window, position)
            _allowance.seconds = len(window) / FAST_ENOUGH
            step = visit(window, position)
            _allowance.seconds = 0.0
            if step:
                position += step
                advance(step)
            elif position + len(window) == size:
                break
            else:
                buffer = np.empty(min(4 * len(buffer), size - position), np.uint8)
    return position
