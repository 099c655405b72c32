"""Timing one group of cases."""

import sys
from collections.abc import Callable
from pathlib import Path

from benchmarks.measures import seconds_of
from benchmarks.wide.cases import GROUPS
from benchmarks.wide.data import Files

FEW_ROWS = 100
LEAST_SECONDS = 0.05
MOST_RUNS = 20

Result = tuple[float, str]  # the ratio, and its line of the table


def run_group(group: str, word: str, folder: Path, size: str | None) -> list[Result]:
    cases, many = GROUPS[group]
    results = []
    for rows in {"few": [FEW_ROWS], "many": [many], None: sorted({FEW_ROWS, many})}[size]:
        for name, ours, alternative, theirs in cases(Files(folder, rows)):
            if word in name:
                mine, other = best_seconds(ours), best_seconds(theirs)
                line = f"| {group}: {name} | {rows:,} | {1e3 * mine:,.2f} | {alternative} | {1e3 * other:,.2f} |"
                results.append((other / mine, f"{line} {other / mine:.2f}x |"))
                print(results[-1][1], file=sys.stderr)
    return results


def best_seconds(work: Callable[[], object]) -> float:
    """The first run pays for imports, kernels and indexes, so there are at least two."""
    first, runs = seconds_of(work), [seconds_of(work)]
    while sum(runs) < LEAST_SECONDS and len(runs) < MOST_RUNS:
        runs.append(seconds_of(work))
    return min(first, *runs)
