"""Batch memory that is used again once nothing refers to it, since fresh pages cost more than filling them."""

import math
import mmap
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from batchline.core.system import PRIVATE_PAGES

SMALLEST_BYTES = 1 << 16  # below this, malloc recycles well enough
IDLE_BYTES = 1 << 28
IDLE_BLOCKS = 32
LOOSEST_FIT = 3  # a block serves an array of down to a third of its size
CACHED_BYTES = 1 << 22
SPARE_BLOCKS = 4  # of a size that a cache can hold, left idle for the threads that last wrote them
HUGE_PAGE_BYTES = 1 << 21


class _Block(NamedTuple):
    size: int
    address: int
    memory: NDArray[np.uint8]
    writer: int  # the thread that took it last


_idle: deque[_Block] = deque(maxlen=IDLE_BLOCKS)


class _Lease:
    """The base of a lent array. Views and tensors keep it alive, which a finalizer on the array would miss."""

    __slots__ = ("__array_interface__", "block", "idle")

    def __init__(self, block: _Block, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.block, self.idle = block, _idle
        self.__array_interface__ = {"data": (block.address, False), "shape": shape, "typestr": dtype.str, "version": 3}

    def __del__(self) -> None:
        # Garbage collection can run this anywhere, so it must take no lock.
        self.idle.append(self.block)


def empty(shape: Sequence[int | None], dtype: DTypeLike) -> NDArray[Any]:
    """Like `np.empty`, from recycled memory. Every axis must be known."""
    sizes: tuple[int, ...] = tuple(shape)  # type: ignore[arg-type]
    dtype = np.dtype(dtype)
    size = math.prod(sizes) * dtype.itemsize
    if not SMALLEST_BYTES <= size <= IDLE_BYTES or dtype.kind not in "biufc":
        return np.empty(sizes, dtype)
    return np.asarray(_Lease(_take_block(size), sizes, dtype))


def keep_temporaries() -> None:
    """Have malloc recycle working arrays of up to a few megabytes, a library's among them.

    glibc keeps twice as much freed memory as the largest block that it has seen freed (see M_MMAP_THRESHOLD in
    mallopt(3)). Until it has seen a large one, such arrays go back to the system, and are faulted in again each time.
    """
    np.empty(8 << 20, np.uint8)


def release() -> None:
    """Give idle memory back to the system."""
    _idle.clear()


def _take_block(needed: int) -> _Block:
    step = 1 << (int(needed).bit_length() - 3)  # rounding up lets batches of varying size share blocks
    if needed >= HUGE_PAGE_BYTES // 2:  # the system aligns only whole huge pages
        step = max(step, HUGE_PAGE_BYTES)
    size = -(-needed // step) * step
    idle = list(_idle)
    # The latest is likeliest to be in the processor's cache. Writing to one in another core's cache is slow.
    fitting = [block for block in reversed(idle) if size <= block.size <= LOOSEST_FIT * size]
    thread = threading.get_ident()
    if size <= CACHED_BYTES and len(fitting) <= SPARE_BLOCKS:
        fitting = [block for block in fitting if block.writer == thread]
    for block in sorted(fitting, key=lambda block: block.writer != thread):
        if _claim(block):
            return _Block(block.size, block.address, block.memory, thread)
    # The new block can do an outgrown one's work too, so the pool does not gather one of every size.
    if outgrown := next((block for block in idle if block.size < size <= LOOSEST_FIT * block.size), None):
        _claim(outgrown)
    while idle and sum(block.size for block in idle) + size > IDLE_BYTES:
        _claim(idle.pop(0))
    # Straight from the system: blocks from malloc, dropped in any order, leave holes in every thread's heap.
    pages = mmap.mmap(-1, size, access=PRIVATE_PAGES)
    if size >= HUGE_PAGE_BYTES and hasattr(mmap, "MADV_HUGEPAGE"):
        with suppress(OSError):  # a kernel without huge pages
            pages.madvise(mmap.MADV_HUGEPAGE)
    memory = np.frombuffer(pages, np.uint8)
    return _Block(size, memory.ctypes.data, memory, thread)


def _claim(block: _Block) -> bool:
    try:
        _idle.remove(block)
    except (ValueError, IndexError):  # another thread was first
        return False
    return True
