"""What a job is, and how its contenders are run: each in a process of its own, in turn."""

import json
import shutil
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from benchmarks.data import Data
from benchmarks.environments import ROOT, python_of, variables
from benchmarks.headlines import Headline
from benchmarks.measures import scratch
from benchmarks.workloads import Figures

TIMEOUT_SECONDS = 300
LARGEST_WARMED_BYTES = 4 * 10**9  # jobs on more than this see to the page cache themselves


@dataclass(frozen=True)
class Run:
    """A call of one function in `benchmarks.contenders`."""

    name: str  # in the table
    subject: str  # module.function
    arguments: tuple[object, ...] = ()
    environment: str | None = None  # None is the one that runs the harness
    measure: str = "rate"  # the function of `benchmarks.measures` to use, if the subject gives a Feed
    first_launch: bool = False  # with no compiled kernels and an empty cache

    def but(self, **changes: object) -> Self:
        return replace(self, **changes)


@dataclass(frozen=True)
class Row:
    """One target: to be `target` times better than `peer` or, with no peer, at least as good as `target` itself."""

    title: str
    ours: Run
    peer: Run | None
    target: float
    unit: str = "samples/s"
    headline: Headline | None = None
    drawback: str | None = None  # why batchline loses, which puts a loss under the manual's "Where others win"
    figure: str | None = None  # its name among the runs' figures, if that is not the unit


@dataclass(frozen=True)
class Job:
    data: str  # names of functions in `benchmarks.data`
    rows: list[Row]
    temporary: str | None = None  # more data, which is large and quick to make, and so is deleted after the job


def run_job(job: Job, data: Data, rounds: int) -> list[tuple[float | None, float | None]]:
    """For each row, the median figures of batchline and of the peer. A run that fails gives None."""
    for name in filter(None, [*job.data.split(), job.temporary]):
        _warm_page_cache(data.need(name))
    results: dict[Run, list[Figures | None]] = {run: [] for row in job.rows for run in (row.ours, row.peer) if run}
    for _ in range(rounds):
        for run, figures in results.items():
            figures.append(_settled_figures(run, data))
    if job.temporary:
        shutil.rmtree(data.folder / job.temporary)

    def median(run: Run | None, row: Row) -> float | None:
        if run is None or None in results[run]:
            return None
        return statistics.median(one[row.figure or row.unit] for one in results[run])

    return [(median(row.ours, row), median(row.peer, row)) for row in job.rows]


def _warm_page_cache(folder: Path) -> None:
    """Otherwise the first contender would wait for the disk, and the others would not."""
    files = {path.stat().st_ino: path for path in folder.rglob("*") if path.is_file()}.values()
    if sum(path.stat().st_size for path in files) <= LARGEST_WARMED_BYTES:
        for path in files:
            with path.open("rb") as file:
                while file.read(1 << 20):
                    pass


def _settled_figures(run: Run, data: Data) -> Figures | None:
    """A run that compiled a kernel or built an index is repeated, unless that is what it measures."""
    if run.first_launch:
        with scratch(data.folder) as folder:
            return _figures(run, data, folder)
    caches = data.folder / "caches"
    before = set(caches.rglob("*"))
    figures = _figures(run, data, caches)
    return figures if figures is None or set(caches.rglob("*")) <= before else _figures(run, data, caches)


def _figures(run: Run, data: Data, caches: Path) -> Figures | None:
    python = python_of(data.work, run.environment) if run.environment else sys.executable
    call = json.dumps([str(data.folder), run.subject, run.arguments, run.measure])
    settings = variables(
        BATCHLINE_CACHE=caches / "batchline", NUMBA_CACHE_DIR=caches / "kernels", BENCHMARK_STARTED=time.time()
    )
    command = [python, "-m", "benchmarks.contenders", call]
    try:
        done = subprocess.run(command, cwd=ROOT, env=settings, capture_output=True, timeout=TIMEOUT_SECONDS, check=True)
    except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
        print(f"{error}\n{(error.stderr or b'').decode(errors='replace')[-1500:]}", file=sys.stderr)
        return None
    return json.loads(done.stdout.splitlines()[-1])
