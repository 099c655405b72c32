"""Make the data, install the peers, time them in turn with batchline, and print the table."""

import argparse
import json
from pathlib import Path

from benchmarks import publishing, report
from benchmarks.data import Data
from benchmarks.environments import DEFAULT_WORK, ROOT
from benchmarks.jobs import JOBS
from benchmarks.running import run_job


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"default: all of {', '.join(JOBS)}")
    parser.add_argument("--work", type=Path, default=DEFAULT_WORK, metavar="DIR", help="holds environments and data")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="of the data")
    parser.add_argument("--rounds", type=int, default=3, metavar="N", help="0 only makes the data")
    parser.add_argument("--publish", action="store_true", help="write each job's latest figures to the pages and chart")
    options = parser.parse_args()
    if unknown := set(options.jobs) - set(JOBS):
        parser.error(f"unknown jobs {sorted(unknown)}; the known ones are {', '.join(JOBS)}")

    data = Data(options.work.absolute(), options.seed)
    data.folder.mkdir(parents=True, exist_ok=True)
    chosen = options.jobs or list(JOBS)
    for name in (name for job in chosen for name in JOBS[job].data.split()):
        data.need(name)
    if options.rounds > 0:
        measure(chosen, data, options.rounds)
    if options.publish:
        publish(data)


def measure(jobs: list[str], data: Data, rounds: int) -> None:
    print(report.HEADER)
    for job in jobs:
        saved = {"rounds": rounds, "figures": run_job(JOBS[job], data, rounds)}
        (data.folder / f"{job}.json").write_text(json.dumps(saved))
        print(*(result.line() for result in latest(job, data)[1]), sep="\n", flush=True)
    print(f"\n{report.conditions(data.work, data.seed)}")
    if failed := [job for job in jobs if any(result.failed for result in latest(job, data)[1])]:
        raise SystemExit(f"A contender failed in: {' '.join(failed)}")


def publish(data: Data) -> None:
    if missing := [job for job in JOBS if not (data.folder / f"{job}.json").exists()]:
        raise SystemExit(f"These jobs have not been run with this seed: {' '.join(missing)}")
    runs = {job: latest(job, data) for job in JOBS}
    results = [result for _, results in runs.values() for result in results]
    rounds = {job: count for job, (count, _) in runs.items()}
    publishing.publish(ROOT, results, rounds, report.conditions(data.work, data.seed))


def latest(job: str, data: Data) -> tuple[int, list[report.Result]]:
    """The rounds and the results of the job's last run."""
    saved = json.loads((data.folder / f"{job}.json").read_text())
    return saved["rounds"], [
        report.Result(row, *pair) for row, pair in zip(JOBS[job].rows, saved["figures"], strict=True)
    ]


if __name__ == "__main__":
    main()
