"""The kernel of `pcm`."""

import numpy as np

from batchline.core.jit import Bytes, Ints, OutFloats, kernel


@kernel()
def convert_and_pad(data: Bytes, starts: Ints, counts: Ints, filler: float, out: OutFloats) -> None:
    """Turn `counts[i]` 16-bit samples at `starts[i]` into floats, in the ith of equal parts of `out`."""
    width = len(out) // len(starts)
    for i in range(len(starts)):
        samples, row = data[starts[i] : starts[i] + 2 * counts[i]].view(np.int16), out[i * width : (i + 1) * width]
        for k in range(len(samples)):
            row[k] = samples[k] * np.float32(2**-15)
        rest = row[len(samples) :]
        for k in range(len(rest)):
            rest[k] = filler
