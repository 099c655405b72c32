"""The kernel that undoes PNG's row filters."""

import numpy as np

from batchline.codecs.image.png import AVERAGE, NO_FILTER, PAETH, SUB, UP, paeth
from batchline.core.jit import Bytes, OutBytes, helper, kernel

_paeth = helper(paeth)


@kernel()
def unfilter(filtered: Bytes, height: int, channels: int, out: OutBytes) -> bool:
    """`filtered` is `out` with a filter's number before each row. Tells whether all the filters are known."""
    width, step = len(out) // height, np.uint64(channels)
    above = np.zeros(width, np.uint8)
    for y in range(height):
        method, stored, row = filtered[y * (width + 1)], filtered[y * (width + 1) + 1 :], out[y * width :]
        if method > PAETH:
            return False
        if method in (NO_FILTER, UP):
            for x in range(np.uint64(width)):
                row[x] = stored[x] + above[x] * (method == UP)
        else:
            for x in range(step):
                row[x] = stored[x] + (0 if method == SUB else above[x] >> 1 if method == AVERAGE else above[x])
            for x in range(step, np.uint64(width)):
                left, up = np.int64(row[x - step]), np.int64(above[x])
                if method == PAETH:
                    row[x] = stored[x] + _paeth(left, up, np.int64(above[x - step]))
                else:
                    row[x] = stored[x] + (left if method == SUB else (left + up) >> 1)
        above = row
    return True
