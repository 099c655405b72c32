"""Time every format, op and command beside its obvious alternative, and print the worst ratios first."""

import argparse
import fnmatch
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.environments import DEFAULT_WORK
from benchmarks.wide.cases import GROUPS
from benchmarks.wide.timing import FEW_ROWS, Result, run_group


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.wide", description=__doc__)
    parser.add_argument(
        "cases", nargs="*", metavar="CASE", help=f"GROUP or GROUP:WORD, with wildcards; default: all of {[*GROUPS]}"
    )
    parser.add_argument("--work", type=Path, default=DEFAULT_WORK, metavar="DIR", help="holds the data")
    parser.add_argument("--size", choices=["few", "many"], help=f"only {FEW_ROWS} rows, or only the large size")
    options = parser.parse_args()
    patterns = [case.partition(":")[::2] for case in options.cases or ["*"]]
    if unknown := [pattern for pattern, _ in patterns if not fnmatch.filter(GROUPS, pattern)]:
        parser.error(f"no group matches {unknown}")
    folder = options.work.absolute() / "wide"
    os.environ["BATCHLINE_CACHE"] = str(folder / "cache")

    results: list[Result] = []
    # A process for each group, so that none gains from what another has imported or cached.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for pattern, word in patterns:
            for group in fnmatch.filter(GROUPS, pattern):
                results += pool.submit(run_group, group, word, folder, options.size).result()
    print("| Case | Rows | batchline, ms | Alternative | ms | Ratio |\n|---|--:|--:|---|--:|--:|")
    print(*(line for _, line in sorted(results)), sep="\n")


if __name__ == "__main__":
    main()
