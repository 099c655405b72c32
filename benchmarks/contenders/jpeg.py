"""JPEG decoding on one core, and what it leaves of the GIL."""

import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import batchline as bl
from batchline.core.jit import Kernel
from benchmarks import measures
from benchmarks.contenders import ours
from benchmarks.workloads import Feed, Figures, paths_in

WHOLE_ROWS = 512


def whole(data: Path, avx2_alone: bool) -> Feed:
    if avx2_alone:
        os.environ |= {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+bmi,+bmi2,+fma,+lzcnt,+movbe"}
    _use_one_core()
    loader = bl.Loader(bl.open(data / "photos")[:WHOLE_ROWS], 64, ragged="list")
    return lambda: ((batch["label"], None) for batch in loader)


def whole_by_simplejpeg(data: Path) -> Feed:
    """It keeps no picture, so each is decoded into memory that is in the processor's cache."""
    import simplejpeg

    _use_one_core()
    paths, one = paths_in(data / "photos")[:WHOLE_ROWS], np.zeros(1)

    def epoch() -> Iterator[tuple[Any, Any]]:
        for path in paths:
            with open(path, "rb") as file:
                yield one, simplejpeg.decode_jpeg(file.read())

    return epoch


def beside_busy_thread(data: Path) -> Feed:
    def spin() -> None:
        while True:
            pass

    feed = ours.photos(data)
    measures.rows_in(feed())
    threading.Thread(target=spin, daemon=True).start()
    return feed


def under_gil(data: Path, workload: str) -> Figures:
    """All the process's CPU time but that in kernels which release the GIL. NumPy's own releases count as held."""
    feed, released, call = getattr(ours, workload)(data), [], Kernel.__call__

    def timed(kernel: Any, *arguments: Any) -> Any:
        start, result = time.thread_time(), call(kernel, *arguments)
        released.append((time.thread_time() - start) * kernel.options.get("nogil", True))
        return result

    measures.rows_in(feed())
    Kernel.__call__, start = timed, time.process_time()
    measures.rate(feed)
    return {"%": 100 * (1 - sum(released) / (time.process_time() - start))}


def _use_one_core() -> None:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
