"""The kernel that turns large photos upright. NumPy would take as long over it as their decoding does."""

import numpy as np

from batchline.core.jit import Bytes, OutBytes, kernel

STRIP = 256  # columns at a time, so that the rows they come from stay in the processor's cache


@kernel()
def gather_rgb(source: Bytes, first: int, down: int, across: int, width: int, out: OutBytes) -> None:
    """Fill `out` with the pixels of a view of `source`, given by its first byte and its strides."""
    one, two = np.uint64(1), np.uint64(2)  # unsigned indexes skip the test for negative ones
    for start in range(0, width, STRIP):
        for y in range(len(out) // (3 * width)):
            for x in range(start, min(start + STRIP, width)):
                at, to = np.uint64(first + y * down + x * across), np.uint64(3 * (y * width + x))
                out[to], out[to + one], out[to + two] = source[at], source[at + one], source[at + two]
