"""The offset index, which gives random access to containers that can only be read from their start."""

import json
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from batchline.core.hashing import digest
from batchline.core.machine import launched_local_ranks, usable_cores
from batchline.core.progress import progress
from batchline.core.threads import IO_THREADS, in_parallel, stop_if_cancelled
from batchline.storage import cache
from batchline.storage.cache import Arrays
from batchline.storage.files import DiskFile, File
from batchline.storage.scanning import Advance

T = TypeVar("T")

VERSION = 4  # of what the formats keep in their indexes, in the cache and in exports


def load(
    kind: str,
    files: Sequence[File],
    scan: Callable[[File, Advance], T],
    merge: Callable[[list[T]], Arrays],
    *extra: object,
    beside: Sequence[File | None] = (),
) -> Arrays:
    """`merge` of every file's `scan`, built once. It also depends on `extra`, and on the files `beside` them."""

    def build() -> Arrays:
        return merge(_scan_all(files, scan))

    names = [file.path.rpartition("/")[2] for file in files]
    if (recorded := files[0].outermost.recall(f"{kind}-index {digest(names, extra)}", build)) is not None:
        return recorded
    source = files[0].name + (f" and {len(files) - 1:,} more" if len(files) > 1 else "")
    key = digest(VERSION, [file and file.identity for file in (*files, *beside)], extra)
    return cache.arrays(f"{kind}-index", key, build, source=source)


def _scan_all(files: Sequence[File], scan: Callable[[File, Advance], T]) -> list[T]:
    cores = usable_cores() * launched_local_ranks()  # other ranks only wait for the index
    threads = cores if isinstance(files[0].outermost, DiskFile) else max(cores, IO_THREADS)

    def advance(amount: int) -> None:
        stop_if_cancelled()
        show(amount)

    # Asking a packed file for its size unpacks it, and the copy might not last until its scan.
    sizes = [] if files[0].outermost.exceeds_bound else in_parallel(lambda file: file.size, files, threads=threads)
    with progress("Indexing", sum(sizes) or None) as show:
        return in_parallel(lambda file: scan(file, advance), files, threads=threads)


def narrow(values: NDArray[Any]) -> NDArray[Any]:
    """The same integers in the smallest signed type that holds them."""
    return values.astype(np.min_scalar_type(min(int(values.min(initial=0)), -1 - int(values.max(initial=0)))))


def joined(parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """The parts end to end, in the smallest signed type that holds them."""
    return narrow(np.concatenate([np.empty(0, np.int8), *parts]))


def file_numbers(counts: Sequence[int] | NDArray[Any]) -> NDArray[Any]:
    """Each row's file, for files that hold `counts` rows each."""
    return narrow(np.arange(len(counts))).repeat(counts)


def pack(notes: object) -> NDArray[np.uint8]:
    """A JSON value as an array of bytes, which an index can hold beside its other arrays."""
    return np.frombuffer(json.dumps(notes).encode(), np.uint8)


def unpack(packed: NDArray[np.uint8]) -> Any:
    """The value that `pack` was given."""
    return json.loads(packed.tobytes())
