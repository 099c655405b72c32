"""Numba kernels: they release the GIL, compile at their first call, and are kept safely on disk.

Importing Numba is slow, so only `helper`, `array_type` and a kernel's first call do it. A module that uses those
two functions is imported inside the function that first needs it. Any other may define kernels and routines, and ask
`Kernel.worth_loading` whether to call a kernel or to do the same work in plain Python.
"""

import functools
import os
import pickle
import re
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Generic, ParamSpec, TypeVar, get_type_hints, overload

import numpy as np
from numpy.typing import NDArray

from batchline.core import hashing
from batchline.core.cache_folder import cache_folder, file_lock, partial_name, private
from batchline.core.errors import Error
from batchline.core.locks import ForkSafeLock
from batchline.core.progress import notice
from batchline.core.system import is_private, on_fork, user_id

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])

# A kernel's annotations are its one signature, so no argument can cause a second compilation. An array's annotation
# holds what `array_type` returns or, so that Numba need not be imported yet, its arguments.
Bytes = Annotated[NDArray[np.uint8], (np.uint8, 1, False)]
Ints = Annotated[NDArray[np.int64], (np.int64, 1, False)]
Seeds = Annotated[NDArray[np.uint64], (np.uint64, 1, False)]
Floats = Annotated[NDArray[np.float32], (np.float32, 1, False)]
OutBytes = Annotated[NDArray[np.uint8], (np.uint8, 1, True)]
OutInts = Annotated[NDArray[np.int64], (np.int64, 1, True)]
OutFloats = Annotated[NDArray[np.float32], (np.float32, 1, True)]
OutInts2D = Annotated[NDArray[np.int64], (np.int64, 2, True)]

# The seconds that plain Python may lose before a kernel takes over. Each is about half of what that step takes.
LOAD_SECONDS, FIRST_LOAD_SECONDS = 0.001, 0.15  # the first imports Numba
COMPILE_SECONDS, FIRST_COMPILE_SECONDS = 0.25, 0.75  # the first imports its compiler

forced: bool | None = None  # for tests: the answer that `worth_loading` always gives

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_IMPORTS = re.compile(r"^from (batchline[\w.]*) import", re.MULTILINE)
_registrations: dict[object, Callable[[], object] | None] = {}  # for each function that kernels may call
_loading = ForkSafeLock()


def array_type(dtype: type, ndim: int = 1, writable: bool = False) -> Any:
    """Numba's type for a C-contiguous array. A read-only one also accepts writable arguments."""
    numba = _numba()
    return numba.types.Array(numba.from_dtype(np.dtype(dtype)), ndim, "C", readonly=not writable)


def helper(function: F | None = None, /, **options: Any) -> Any:
    """Mark a function that only kernels call. Options go to `numba.njit`."""
    if function is None:
        return functools.partial(helper, **options)
    return _numba().njit(**_OPTIONS, no_cpython_wrapper=True, **options)(function)


def register_later(function: object, register: Callable[[], object]) -> None:
    """Have `register` tell Numba of a function, once, before the next kernel is compiled."""
    _registrations.setdefault(function, register)


@overload
def routine(function: F, /) -> F: ...
@overload
def routine(**options: Any) -> Callable[[F], F]: ...
def routine(function: F | None = None, /, **options: Any) -> Any:
    """Let kernels call a plain Python function, which may allocate nothing. Options go to `numba.njit`.

    One with a `for_kernels` attribute is compiled from what that returns.
    """
    if function is None:
        return functools.partial(routine, **options)

    def register() -> None:
        body = functools.cache(getattr(function, "for_kernels", lambda: function))
        _numba().extending.overload(function, _OPTIONS | {"_nrt": False} | options, strict=False)(lambda *_: body())

    register_later(function, register)
    return function


class Kernel(Generic[P, R]):
    """A function that Numba compiles, or loads from the cache, at its first call. It checks no bounds.

    Options go to `numba.njit`.
    """

    any_loaded = any_compiled = False

    def __init__(self, function: Callable[P, R], **options: Any) -> None:
        self.function, self.options = function, options
        self.compiled: Callable[P, R] | None = None
        self.seconds_lost = 0.0

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return (self.compiled or self.compile())(*args, **kwargs)

    def worth_loading(self, seconds: float) -> bool:
        """Whether to call this kernel, where plain Python can do the same work and would take `seconds` longer.

        Nobody knows how long a job will go on, so the kernel is loaded once the time lost without it nears what
        loading it costs. That depends on whether it is in the cache, or must be compiled.
        """
        if forced is not None:
            return forced
        if self.compiled:
            return True
        self.seconds_lost += seconds
        if self.seconds_lost < (LOAD_SECONDS if Kernel.any_loaded else FIRST_LOAD_SECONDS) or self._is_switched_off:
            return False
        compiling = COMPILE_SECONDS if Kernel.any_compiled else FIRST_COMPILE_SECONDS
        return self.seconds_lost >= compiling or self._is_cached

    def compile(self) -> Callable[P, R]:
        """Load or compile the kernel now."""
        if threading.current_thread() is threading.main_thread():
            # Ctrl-C lands in the main thread, and LLVM's callbacks would swallow it. Here it only ends the wait.
            failures: list[Exception] = []
            thread = threading.Thread(target=self._try_compile, args=[failures], name="batchline compiler", daemon=True)
            thread.start()
            thread.join()
            if failures:
                raise failures.pop()
        _numba()
        with _loading:
            if self.compiled is None:
                self.compiled = self._load()
                Kernel.any_loaded = True
            return self.compiled

    @functools.cached_property
    def address(self) -> int:
        """Where other kernels can call this one as a C function. It needs the option `no_cfunc_wrapper=False`."""
        dispatcher: Any = self.compiled or self.compile()
        (result,) = dispatcher.overloads.values()
        return int(result.library.get_pointer_to_function(result.fndesc.llvm_cfunc_wrapper_name))

    def _try_compile(self, failures: list[Exception]) -> None:
        try:
            self.compile()
        except Exception as error:
            failures.append(error)

    @functools.cached_property
    def _name(self) -> str:
        return f"{self.function.__name__}-{_source_digest(self.function.__module__)}"

    @functools.cached_property
    def _is_cached(self) -> bool:
        """A guess that needs no Numba: the file may prove to be for another processor or release."""
        try:
            return any(_folder().glob(f"{self._name}-*.kernel"))
        except OSError:
            return False

    @functools.cached_property
    def _is_switched_off(self) -> bool:
        return os.environ.get("NUMBA_DISABLE_JIT", "0") not in ("", "0")

    def _load(self) -> Callable[P, R]:
        numba = _numba()
        if numba.config.DISABLE_JIT:
            raise Error(
                "This step runs as a compiled kernel, and NUMBA_DISABLE_JIT forbids compiling. "
                "Run `unset NUMBA_DISABLE_JIT`, or debug your own functions through their `py_func`."
            )
        # Numba names machine code and its own cache files by this, and kernels made by one function share it.
        self.function.__qualname__ = self._name.replace("-", "_")
        dispatcher = numba.njit(**_OPTIONS | self.options)(self.function)
        if _KernelFile.is_supported(dispatcher):
            self._through_file(dispatcher)
        else:
            with suppress(RuntimeError):  # Numba finds no folder that it can write to
                dispatcher.enable_caching()
            self._compile(dispatcher)
        dispatcher.disable_compile()
        compiled: Callable[P, R] = dispatcher
        return compiled

    def _through_file(self, dispatcher: Any) -> None:
        with suppress(OSError):  # a full disk or a read-only home only costs time
            file = _KernelFile(self._name, dispatcher)
            if not file.load():
                with file_lock(file.path.with_suffix(".lock")):  # so that processes that start together compile once
                    if not file.load():
                        _announce()
                        self._compile(dispatcher)
                        file.save()
        if not dispatcher.signatures:
            self._compile(dispatcher)

    def _compile(self, dispatcher: Any) -> None:
        for function, register in list(_registrations.items()):
            if register:
                register()
                _registrations[function] = None
        hints = get_type_hints(self.function, localns=globals(), include_extras=True)
        dispatcher.compile(tuple(_numba_type(hint) for name, hint in hints.items() if name != "return"))
        Kernel.any_compiled = True


def kernel(**options: Any) -> Callable[[Callable[P, R]], Kernel[P, R]]:
    """Mark a function that Python calls as a `Kernel`, with these options."""
    return lambda function: Kernel(function, **options)


def c_function(name: str, result: str, *arguments: str) -> Callable[..., int]:
    """A function of the C library, for kernels to call. Types are named as in `numba.types`."""

    def for_kernels() -> Callable[..., Any]:
        types = _numba().types
        # Named as a symbol and not through ctypes, whose addresses would keep the kernel out of the cache.
        external = types.ExternalFunction(name, getattr(types, result)(*(getattr(types, kind) for kind in arguments)))

        def call(*values: int) -> Any:
            return external(*values)

        call.__qualname__ = f"call_{name}"
        return call

    def stub(*values: int) -> int:
        raise TypeError(f"Only a kernel can call {name}.")

    stub.for_kernels = for_kernels  # type: ignore[attr-defined]
    routine(stub)
    return stub


class _KernelFile:
    """One kernel's machine code in one file, which has a checksum and is renamed into place, so it needs no lock.

    PRIVATE API: this class calls Numba's `CompileResult._reduce` and `_rebuild`. Numba's own cache imports the whole
    compiler and SciPy before it loads anything, lies where a global setting says, and runs damaged code unchecked.
    That cache is used only if `is_supported` finds that the names have moved.
    """

    def __init__(self, name: str, dispatcher: Any) -> None:
        from numba.core.serialize import dumps

        numba, self.dispatcher = _numba(), dispatcher
        constants = dumps([cell.cell_contents for cell in dispatcher.py_func.__closure__ or ()])
        processor = dispatcher.targetctx.codegen().magic_tuple()
        platform = hashing.digest(sys.version, numba.__version__, numba.config.BOUNDSCHECK, processor, constants)
        self.path = _folder() / f"{name}-{platform[:16]}.kernel"

    @staticmethod
    def is_supported(dispatcher: Any) -> bool:
        try:
            from numba.core.compiler import CompileResult
            from numba.core.runtime import rtsys
            from numba.core.serialize import dumps

            needed = CompileResult._reduce, CompileResult._rebuild, rtsys.initialize, dumps, dispatcher.add_overload
            return all(map(callable, (*needed, dispatcher.targetctx.codegen().magic_tuple)))
        except (ImportError, AttributeError):
            return False

    def load(self) -> bool:
        from numba.core.compiler import CompileResult
        from numba.core.compiler_lock import global_compiler_lock
        from numba.core.runtime import rtsys

        try:
            checksum, _, code = self.path.read_bytes().partition(b"\n")
        except OSError:
            return False
        if checksum != hashing.digest(code).encode():
            return False
        with global_compiler_lock:
            rtsys.initialize(self.dispatcher.targetctx)
            self.dispatcher.add_overload(CompileResult._rebuild(self.dispatcher.targetctx, *pickle.loads(code)))
        return True

    def save(self) -> None:
        from numba.core.compiler_lock import global_compiler_lock
        from numba.core.serialize import dumps

        (result,) = self.dispatcher.overloads.values()
        if result.library.has_dynamic_globals:  # addresses, which mean nothing to another process
            return
        with global_compiler_lock:
            code = dumps(result._reduce())
        partial = self.path.with_name(partial_name())
        try:
            with open(partial, "xb", opener=private) as file:
                file.write(hashing.digest(code).encode() + b"\n" + code)
            partial.replace(self.path)
        finally:
            partial.unlink(missing_ok=True)


def _folder() -> Path:
    """Where kernels are kept. They are code, so nobody else may be able to write there."""
    if not (shared := os.environ.get("NUMBA_CACHE_DIR")):
        return cache_folder("kernels")
    folder = Path(shared, f"batchline-kernels-{user_id()}")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    return folder if is_private(folder.lstat()) else cache_folder("kernels")


@functools.cache
def _numba() -> Any:
    import filelock  # noqa: F401 - for the order of the fork hooks
    import numba.extending

    # Numba's locks would stay locked in a child, so a fork waits for the kernel that is being compiled. Later hooks
    # run first, and this one must run before those of `logging` and `filelock` take locks that compiling needs.
    on_fork(before=_loading.__enter__, after_in_parent=_loading.__exit__, after_in_child=_loading.__exit__)
    for function in (hashing.mix, hashing.row_seed, hashing.to_unit):
        numba.extending.register_jitable(function)
    return numba


def _numba_type(hint: Any) -> Any:
    numba = _numba()
    kind = {int: numba.int64, float: numba.float64, bool: numba.boolean}.get(hint) or hint.__metadata__[0]
    return array_type(*kind) if isinstance(kind, tuple) else kind


@functools.cache
def _announce() -> None:
    notice("compiling kernels for this machine; later runs load them from the cache")


@functools.cache
def _source_digest(module: str) -> str:
    """Covers a module's source, and the helpers and constants that it imports."""
    sources: dict[str, str] = {}
    pending = [module, __name__, hashing.__name__]
    while pending:
        if (name := pending.pop()) not in sources:
            sources[name] = Path(sys.modules[name].__file__ or "").read_text("utf-8")
            if name == module or __name__ in sources[name]:
                pending += _IMPORTS.findall(sources[name])
    return hashing.digest(sorted(sources.items()))[:16]
