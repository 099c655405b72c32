"""Exports to serve over HTTP."""

from pathlib import Path

import batchline as bl
from benchmarks.data import Data, Random

SMALL_ROWS = 12_000


def served(data: Data, out: Path, rng: Random) -> None:
    """`photos` and a part of `cifar` as WebDataset shards, about 24 of each."""
    bl.export(bl.open(data.need("photos")), out / "photos", to="webdataset", shard_size=11_000_000)
    bl.export(bl.open(data.need("cifar"))[:SMALL_ROWS], out / "cifar", to="webdataset", shard_size=2_000_000)
