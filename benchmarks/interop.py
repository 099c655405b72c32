"""Check that the formats' own tools read what batchline writes, and that batchline reads what they write.

python -m benchmarks.interop [--work DIR] [CHECK ...]
"""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

import batchline as bl
from benchmarks import interop_tools
from benchmarks.environments import DEFAULT_WORK, python_of, variables
from benchmarks.interop_tools import plain

EVERY_FIELD = ("image", "label", "vector", "tokens", "blob")
MORE_PACKAGES = {"tf": (), "mx": ("opencv-python-headless<4.10",), "torch": ("webdataset", "datasets")}
RECORDIO_MAGIC = b"\x0a\x23\xd7\xce"


class Check(NamedTuple):
    environment: str
    export_to: str | None
    fields: tuple[str, ...]
    opened_as: tuple[str, ...] = ()  # the fields' names in the tool's files, where they differ


CHECKS = {
    "tensorflow": Check("tf", "tfrecord", EVERY_FIELD),
    "mxnet": Check("mx", "recordio", ("image", "label")),
    "mxnet_blobs": Check("mx", "recordio", ("blob", "vector"), ("data", "label")),
    "webdataset": Check("torch", "webdataset", EVERY_FIELD, ("image", "label", "vector.npy", "tokens.npy", "bin")),
    "datasets_parquet": Check("torch", "parquet", EVERY_FIELD),
    "datasets_arrow": Check("torch", None, EVERY_FIELD),
    "idx2numpy": Check("torch", "idx", ("image", "label")),
}


def reference(count: int = 60) -> dict[str, object]:
    rng = np.random.default_rng(0)
    return {
        "image": rng.integers(0, 256, (count, 9, 13, 3), np.uint8),
        "label": np.arange(count) % 12,
        "vector": rng.standard_normal((count, 3), np.float32),
        "tokens": [rng.integers(-(2**63), 2**63, row % 5) >> row for row in range(count)],
        "blob": [rng.bytes(row % 9) + RECORDIO_MAGIC * (row % 3) for row in range(count)],
    }


def run_tool(python: Path, function: str, folder: Path, exchange: Path) -> None:
    command = [python, interop_tools.__file__, function, folder, exchange]
    offline = variables(HF_HUB_OFFLINE=1, HF_HOME=exchange.parent / "hf")
    subprocess.run(command, env=offline, check=True, capture_output=True, text=True)


def we_read_theirs(name: str, python: Path, ds: bl.Dataset, scratch: Path) -> bool:
    check, rows = CHECKS[name], plain(ds[row] for row in range(len(ds)))
    (folder := scratch / "theirs").mkdir()
    (exchange := scratch / "rows").write_bytes(pickle.dumps(rows))
    run_tool(python, f"write_{name}", folder, exchange)
    found = bl.open(folder)
    names = dict(zip(check.fields, check.opened_as or check.fields, strict=True))
    return plain({field: found[stored][row] for field, stored in names.items()} for row in range(len(found))) == rows


def they_read_ours(name: str, python: Path, ds: bl.Dataset, scratch: Path) -> bool | None:
    if (to := CHECKS[name].export_to) is None:
        return None
    bl.export(ds, scratch / "ours", to=to, shard_size=20_000)
    run_tool(python, f"read_{name}", scratch / "ours", scratch / "found")
    return pickle.loads((scratch / "found").read_bytes()) == plain(ds[row] for row in range(len(ds)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=f"any of {', '.join(CHECKS)}; all by default")
    parser.add_argument("--work", type=Path, default=DEFAULT_WORK, help="the folder of the tools' environments")
    arguments = parser.parse_args()
    if unknown := set(arguments.checks) - set(CHECKS):
        parser.error(f"unknown checks: {', '.join(unknown)}")

    results = []
    print(f"{'':18}{'we read theirs':18}they read ours")
    for name in arguments.checks or CHECKS:
        check = CHECKS[name]
        python = python_of(arguments.work, check.environment, *MORE_PACKAGES[check.environment])
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["BATCHLINE_CACHE"] = f"{scratch}/cache"
            for direction in we_read_theirs, they_read_ours:
                try:
                    is_same = direction(name, python, bl.Dataset(reference()).select(*check.fields), Path(scratch))
                except (bl.Error, subprocess.CalledProcessError) as error:
                    print(getattr(error, "stderr", error), file=sys.stderr)
                    is_same = False
                results.append({True: "same", False: "FAILED", None: "-"}[is_same])
        print(f"{name:18}{results[-2]:18}{results[-1]}")
    return int("FAILED" in results)


if __name__ == "__main__":
    sys.exit(main())
