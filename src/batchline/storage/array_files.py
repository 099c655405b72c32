"""Named arrays in one file: a line of JSON with their types and shapes, and then their bytes.

NumPy parses the headers of its own files with `ast`, which in Python 3.11 can fail on two threads at once.
"""

import io
import json
import math

import numpy as np

from batchline.storage.files import Arrays


def write_arrays(out: io.BufferedIOBase, arrays: Arrays) -> None:
    """Raises ValueError unless they hold numbers or text of a fixed width."""
    if any(array.dtype.kind not in "biufcSU" for array in arrays.values()):
        raise ValueError("only plain arrays can be written")
    out.write(json.dumps([[name, array.dtype.str, array.shape] for name, array in arrays.items()]).encode() + b"\n")
    for array in arrays.values():
        out.write(array.ravel().view(np.uint8).data)


def read_arrays(stored: io.BufferedIOBase) -> Arrays:
    """Raises ValueError or TypeError, before it takes any memory, unless the content is what its first line says."""
    size, _ = stored.seek(0, io.SEEK_END), stored.seek(0)
    layout = [(name, np.dtype(str(dtype)), shape) for name, dtype, shape in json.loads(stored.readline())]
    sizes = [dtype.itemsize * math.prod(map(int, shape)) for _, dtype, shape in layout]
    if min(sizes, default=0) < 0 or sum(sizes) != size - stored.tell():
        raise ValueError("the arrays do not fill the file")
    arrays = {name: np.empty(shape, dtype) for name, dtype, shape in layout}
    for array in arrays.values():
        stored.readinto(array.ravel().view(np.uint8).data)
    return arrays
