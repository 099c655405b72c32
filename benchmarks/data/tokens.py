"""Tokenized documents."""

from pathlib import Path

import numpy as np

from benchmarks.data import Data, Random

# For each source: its documents, their usual length, and its share of the batches.
SOURCES = {"web": (24_000, 400, 0.6), "code": (4_000, 1200, 0.3), "chat": (20_000, 60, 0.1)}
ROW_TOKENS, BATCH_ROWS, STEPS = 1024, 32, 200


def corpora(data: Data, out: Path, rng: Random) -> None:
    """A Parquet file for each source, with a list of token numbers a row."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    for name, (count, usual, _) in SOURCES.items():
        ends = rng.lognormal(np.log(usual), 0.8, count).astype(np.int32).clip(1).cumsum()
        tokens = rng.zipf(1.2, ends[-1]).astype(np.uint32) % 50_000
        documents = pa.ListArray.from_arrays(np.append(0, ends).astype(np.int32), tokens.astype(np.int32))
        pq.write_table(pa.table({"tokens": documents}), out / f"{name}.parquet", row_group_size=1000)
