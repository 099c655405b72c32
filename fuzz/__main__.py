"""Fuzz batchline's parsers with atheris, with Numba's bounds checks on. Any outcome but data or bl.Error is a bug."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from fuzz.targets import TARGETS

LIMITS = ("-timeout=10", "-rss_limit_mb=2048")  # for one input


def fuzz(name: str, seconds: int, work: Path) -> bool:
    folder = work / name
    findings, log = folder / "findings", folder / "log"
    shutil.rmtree(findings, ignore_errors=True)
    findings.mkdir(parents=True)
    (folder / "corpus").mkdir(exist_ok=True)
    arguments = [name, str(folder), f"-max_total_time={seconds}", "-print_final_stats=1", *LIMITS]
    with tempfile.TemporaryDirectory() as scratch, log.open("wb") as output:
        variables = {
            "NUMBA_BOUNDSCHECK": "1",
            "NUMBA_CACHE_DIR": str(work / "kernels"),
            "BATCHLINE_CACHE": f"{scratch}/cache",
            "TMPDIR": scratch,
        }
        command = [sys.executable, "-m", "fuzz.worker", *arguments]
        status = subprocess.call(command, env=os.environ | variables, stdout=output, stderr=output)
    inputs = sum(map(int, re.findall(rb"number_of_executed_units: (\d+)", log.read_bytes())))
    found = sorted(path for path in findings.iterdir() if not path.suffix)
    print(f"{name:14}{inputs:>10,} inputs, {len(found)} findings", *found, sep="\n  ", flush=True)
    if TARGETS[name].counts_branches and (summary := folder / "branches").exists():
        print(f"  {summary.read_text().splitlines()[0]} of its conditions: see {summary}")
    if status:
        print(f"  stopped early with status {status}: see {log}")
    return not (status or found)


def main() -> None:
    parser = argparse.ArgumentParser("python -m fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"any of {', '.join(TARGETS)} (default: all)")
    parser.add_argument("--seconds", type=int, default=30, help="for each target (default: 30)")
    parser.add_argument("--work", type=Path, default=Path(".fuzz"), help="keeps inputs between runs (default: .fuzz)")
    options = parser.parse_args()
    if unknown := set(options.targets) - set(TARGETS):
        parser.error(f"unknown targets: {', '.join(sorted(unknown))}")
    passed = [fuzz(name, options.seconds, options.work.absolute()) for name in options.targets or TARGETS]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
