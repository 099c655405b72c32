"""Walking through a file's records: in plain Python while that is cheap, and as a kernel once it is not."""

import inspect
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, Generic, ParamSpec, TypeVar, get_type_hints

import numpy as np
from numpy.typing import NDArray

from batchline.storage.files import File

if TYPE_CHECKING:
    from batchline.core.jit import Kernel

P = ParamSpec("P")
R = TypeVar("R")

WINDOW_BYTES = 1 << 21
PATIENCE_SECONDS = 0.1
FAST_ENOUGH = 1.2e9  # bytes a second

Window = NDArray[np.uint8]
Table = NDArray[np.int64]  # two axes, contiguous
Advance = Callable[[int], None]


class Scanner(Generic[P, R]):
    """A function in the part of Python that Numba compiles, with the annotations of `core.jit` written as text.

    Loading Numba takes longer than scanning a small file without it, so all scanners are interpreted until
    they have used up `patience`, which a scan of large records earns back as it goes.

    A scanner allocates nothing, and may call the functions that its module names. One of those
    with a `for_kernels` attribute is replaced in the kernel by what that returns.
    """

    patience = PATIENCE_SECONDS  # of processor time
    _taught: set[object] = set()  # noqa: RUF012 - Numba's registry, which this mirrors, is global too
    _teaching = threading.Lock()

    def __init__(self, function: Callable[P, R]) -> None:
        self.function = function
        self.kernel: Kernel[P, R] | None = None

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if Scanner.patience <= 0:
            return (self.kernel or self._make_kernel())(*args, **kwargs)
        start = time.thread_time()
        # A memoryview gives Python's own integers, which are quicker than NumPy's and do not overflow.
        views: Any = [arg.data if isinstance(arg, np.ndarray) else arg for arg in args]
        result = self.function(*views, **kwargs)
        Scanner.patience -= time.thread_time() - start
        return result

    def _make_kernel(self) -> "Kernel[P, R]":
        from numba.extending import overload

        from batchline.core import jit

        def teach(helper: Any) -> None:
            body = helper.for_kernels() if hasattr(helper, "for_kernels") else helper
            overload(helper, jit_options={"_nrt": False}, strict=False)(lambda *_: body)

        with self._teaching:
            for helper in filter(inspect.isfunction, self.function.__globals__.values()):
                if helper not in self._taught:
                    self._taught.add(helper)
                    teach(helper)
            if self.kernel is None:
                names = vars(jit) | {"Table": Annotated[Table, jit.array_type(np.int64, 2, writable=True)]}
                self.function.__annotations__ = get_type_hints(self.function, names, include_extras=True)
                self.kernel = jit.Kernel(self.function, _nrt=False)
            return self.kernel


def scan_windows(file: File, visit: Callable[[Window, int], int], advance: Advance) -> int:
    """Show `visit` the file one window at a time, with the window's offset, and return how far it got.

    It answers with the bytes to move on by, which may lead past the window, or with 0 to see a larger one.
    """
    size, position = file.size, 0
    buffer = np.empty(min(size, WINDOW_BYTES), np.uint8)
    with file.opened() as handle:
        while position < size:
            window = buffer[: size - position]
            file.fill(handle, window, position)
            if step := visit(window, position):
                position += step
                advance(step)
                if 0 < Scanner.patience < PATIENCE_SECONDS:
                    Scanner.patience += min(step, len(window)) / FAST_ENOUGH
            elif position + len(window) == size:
                break
            else:
                buffer = np.empty(min(4 * len(buffer), size - position), np.uint8)
    return position
