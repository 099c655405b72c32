"""MXNet's own iterator."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import mxnet
import numpy as np

from benchmarks.workloads import Feed, fashion_arrays


def ndarray_iter(data: Path) -> Feed:
    images, labels = (array.astype(np.float32) for array in fashion_arrays(data))
    iterator = mxnet.io.NDArrayIter(images, labels, 256, shuffle=True)

    def epoch() -> Iterator[tuple[Any, Any]]:
        iterator.reset()
        for batch in iterator:
            batch.data[0].wait_to_read()  # MXNet only queues the work
            yield batch.data[0], batch.label[0]

    return epoch
