"""How fast a Loader delivers a dataset, and where the time goes."""

import math
from time import perf_counter
from typing import Any

from batchline.core.errors import Error
from batchline.core.progress import progress
from batchline.dataset.dataset import Dataset
from batchline.loader.loader import Loader

WARM_UP_BATCHES = 2


def bench(ds: Dataset, batch_size: int, *, seconds: float, threads: int | None = None) -> dict[str, Any]:
    """Run shuffled epochs for about `seconds`, after a warm-up that leaves compiling out of the figures."""
    if not 0 <= seconds < math.inf:
        raise Error(f"seconds must be 0 or more, not {seconds}.")
    if not len(ds):
        raise Error("The dataset has no rows to load.")
    warm_up, loader = (Loader(ds, batch_size, shuffle=True, threads=threads, shard=False) for _ in range(2))
    for _ in zip(range(WARM_UP_BATCHES), warm_up, strict=False):
        pass
    rows, elapsed = _run(loader, seconds)
    stats = loader.stats()
    busy = sum(stats["stages"].values())
    return {
        "samples_per_second": rows / elapsed,
        "samples": rows,
        "seconds": elapsed,
        "epoch_seconds": len(ds) * elapsed / rows,
        "batch_size": batch_size,
        "threads": stats["threads"],
        "stages": {name: spent / busy for name, spent in stats["stages"].items()},
        "bottleneck": stats["bottleneck"],
        "advice": stats["advice"],
    }


def _run(loader: Loader, seconds: float) -> tuple[int, float]:
    rows, shown, start = 0, 0, perf_counter()
    with progress("Loading batches", 100) as advance:
        while True:
            for batch in loader:
                rows += len(next(iter(batch.values())))
                if (elapsed := perf_counter() - start) >= seconds:
                    return rows, elapsed
                if (percent := int(100 * elapsed / seconds)) > shown:
                    advance(percent - shown)
                    shown = percent
