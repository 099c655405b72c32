"""Rows of packed tokens from three mixed sources, with their segments and positions, in batchline and in Grain."""

import atexit
from collections import deque
from itertools import islice
from pathlib import Path

import numpy as np

from benchmarks.data.tokens import BATCH_ROWS, ROW_TOKENS, SOURCES, STEPS
from benchmarks.workloads import Feed

WARM_EPOCHS = 12
SHARES = [share for _, _, share in SOURCES.values()]


def ours(data: Path) -> Feed:
    """It warms up for about as long as one of Grain's epochs takes, in which time its reading kernel is loaded."""
    import batchline as bl

    parts = [bl.pack(bl.open(data / "corpora" / f"{name}.parquet"), "tokens", ROW_TOKENS) for name in SOURCES]
    loader = bl.Loader(bl.concat(parts), BATCH_ROWS, order=bl.Mix(SHARES), steps=STEPS)
    for _ in range(WARM_EPOCHS):
        deque(loader, maxlen=0)
    return lambda: ((batch["tokens"], batch["segment"]) for batch in loader)


def grain_packed(data: Path, workers: int) -> Feed:
    """Grain gets its documents as arrays in memory, and no reading threads, which is its fastest setting."""
    import grain
    import pyarrow.parquet as pq
    from absl import flags

    flags.FLAGS.mark_as_parsed()
    parts = []
    for name in SOURCES:
        lists = pq.read_table(data / "corpora" / f"{name}.parquet")["tokens"].combine_chunks()
        documents = [{"tokens": tokens} for tokens in np.split(lists.values.to_numpy(), lists.offsets[1:-1])]
        shuffled = grain.MapDataset.source(documents).shuffle(seed=0).repeat()
        stream = shuffled.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
        parts.append(grain.experimental.ConcatThenSplitIterDataset(stream, length_struct={"tokens": ROW_TOKENS}))
    mixed = grain.IterDataset.mix(parts, SHARES).batch(BATCH_ROWS)
    batches = iter(mixed.mp_prefetch(grain.MultiprocessingOptions(num_workers=workers)) if workers else mixed)
    atexit.register(batches.close)
    return lambda: ((batch["tokens"], batch["tokens_segment_ids"]) for batch in islice(batches, STEPS))
