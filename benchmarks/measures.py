"""Ways to measure a contender, from inside its process."""

import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks.workloads import Feed, Figures

LEAST_SECONDS = 1.0
COLD_SECONDS = 2.0
PAUSED_STEP, PAUSE_SECONDS = 40, 0.2


def rate(feed: Feed) -> Figures:
    """Over whole epochs, after one that is not timed."""
    rows_in(feed())
    rows, start = 0, time.perf_counter()
    while (seconds := time.perf_counter() - start) < LEAST_SECONDS:
        rows += rows_in(feed())
    return {"samples/s": rows / seconds}


def rates(feed_of: Callable[[str], Feed], names: Iterable[str]) -> Figures:
    """The rate of each named feed, in a forked process of its own, so that they share only imports and inputs."""
    context = multiprocessing.get_context("fork")

    def rate_of(name: str) -> float:
        result = context.Value("d")
        child = context.Process(target=lambda: setattr(result, "value", rate(feed_of(name))["samples/s"]))
        child.start()
        child.join()
        if child.exitcode:
            raise RuntimeError(f"{name} failed")
        return result.value

    return {name: rate_of(name) for name in names}


def training_rate(feed: Feed) -> Figures:
    """`rate`, with a step of SGD on a small model after each batch."""
    import torch

    torch.set_num_threads(1)
    layers = torch.nn.Flatten(), torch.nn.Linear(3 * 16 * 16, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10)
    model = torch.nn.Sequential(*layers)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def epoch() -> Iterator[tuple[Any, Any]]:
        for images, labels in feed():
            step = images.shape[-1] // 16
            scores = model(torch.as_tensor(images)[..., ::step, ::step])
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(scores, torch.as_tensor(labels)).backward()
            optimizer.step()
            yield images, labels

    return rate(epoch)


def first_batch(feed: Feed) -> Figures:
    """Counted from the moment at which the harness started this process."""
    next(iter(feed()))
    return {"s": time.time() - float(os.environ["BENCHMARK_STARTED"])}


def cold_rate(batches: Iterable[tuple[Any, Any]], path: Path) -> Figures:
    """From the second batch on, once the file is out of the page cache. Too short for the cache to refill."""
    iterator = iter(batches)
    with open(path, "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    next(iterator)
    rows, start = 0, time.perf_counter()
    while (seconds := time.perf_counter() - start) < COLD_SECONDS:
        rows += len(next(iterator)[0])
    return {"samples/s": rows / seconds}


def peak_memory(batches: Iterable[object]) -> Figures:
    """With one pause, as a slow training step would make, so that the loader reads as far ahead as it ever will."""
    peak = 0
    for step, _ in enumerate(batches):
        time.sleep(PAUSE_SECONDS if step == PAUSED_STEP else 0)
        peak = max(peak, memory_bytes())
    return {"MB": peak / 1e6}


def rows_in(batches: Iterable[tuple[Any, Any]]) -> int:
    return sum(inputs.shape[0] for inputs, _ in batches)


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def usual(figure: Callable[[], float], repeats: int = 5) -> float:
    """The median, leaving out a first call that pays for imports."""
    figure()
    return statistics.median(figure() for _ in range(repeats))


def memory_bytes(entry: str = "RssAnon", process: int | str = "self") -> int:
    return 1024 * int(Path(f"/proc/{process}/status").read_text().partition(f"{entry}:")[2].split()[0])


def bytes_under(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


@contextmanager
def scratch(data: Path) -> Iterator[Path]:
    """An empty folder on the data's disk."""
    with tempfile.TemporaryDirectory(dir=data) as folder:
        yield Path(folder)
