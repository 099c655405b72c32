"""`batchline view` in a browser that is already running."""

import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from benchmarks import measures
from benchmarks.workloads import Figures
from tests.browser import Page

JUMPS = 30
# Both wait inside the page, since polling from outside would take a core.
WHEN = """new Promise((done) => (function check() {{ ({}) ? done(1) : requestAnimationFrame(check) }})())"""
FRAMES = """new Promise((done) => {
    const times = [];
    requestAnimationFrame(function step(time) {
        $("#list").scrollBy(0, 30);
        times.push(time) < 240 ? requestAnimationFrame(step) : done(times);
    });
})"""


def first_thumbnails(data: Path, path: str) -> Figures:
    with _browser() as page:

        def seconds() -> float:
            start = time.perf_counter()
            with _viewed(page, data / path):
                page.run(WHEN.format("$('.slot img')?.naturalWidth"))
                return time.perf_counter() - start

        return {"s": measures.usual(seconds, 3)}


def scrolling(data: Path, path: str) -> Figures:
    with _browser() as page, _viewed(page, data / path) as server:

        def jump(share: float) -> float:
            start = time.perf_counter()
            page.run(f"window.before = $('.slot'), $('#list').scrollTo(0, {share} * $('#list').scrollHeight)")
            middle = "document.elementFromPoint(700, 400).closest('.slot')"
            page.run(WHEN.format(f"!before.isConnected && {middle}?.querySelector('img')"))
            return 1000 * (time.perf_counter() - start)

        def memory() -> np.ndarray:
            page.driver.execute_cdp_cmd("HeapProfiler.collectGarbage", {})
            heap = page.driver.execute_cdp_cmd("Runtime.getHeapUsage", {})
            own = measures.memory_bytes(process=server.pid)
            return np.array([own, heap["usedSize"] + heap["embedderHeapUsedSize"]]) / 1e6

        page.until("$('.bar')")
        shares = np.random.default_rng(0).uniform(0.05, 0.95, 2 * JUMPS)
        list(map(jump, shares[:JUMPS]))  # by when all is imported
        frames, before = np.diff(page.run(FRAMES)), memory()
        figures = {"ms": np.percentile(frames, 95), "jump": statistics.median(map(jump, shares[JUMPS:]))}
        return figures | dict(zip(["server", "page"], (memory() - before).clip(0).tolist(), strict=True))


@contextmanager
def _browser() -> Iterator[Page]:
    page = Page()
    try:
        yield page
    finally:
        page.driver.quit()


@contextmanager
def _viewed(page: Page, path: Path) -> Iterator[subprocess.Popen[str]]:
    command = [sys.executable, "-m", "batchline", "view", path, "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            page.driver.get(server.stdout.readline())
            yield server
        finally:
            server.terminate()
