"""Opening, reading and closing many files in one call that does not hold the GIL."""

import os

from numba import types

from batchline.core.jit import Bytes, Ints, OutBytes, OutInts, kernel

SEEK_END = os.SEEK_END

_open = types.ExternalFunction("open", types.intc(types.uintp, types.intc))
_openat = types.ExternalFunction("openat", types.intc(types.intc, types.uintp, types.intc))
_lseek = types.ExternalFunction("lseek", types.int64(types.intc, types.int64, types.intc))
_pread = types.ExternalFunction("pread", types.intp(types.intc, types.uintp, types.uintp, types.int64))
_close = types.ExternalFunction("close", types.intc(types.intc))


@kernel()
def read_files(root: Bytes, names: Bytes, starts: Ints, flags: int, most: int, out: OutBytes, ends: OutInts) -> int:
    """Read up to `most` bytes of each file into `out[ends[i] : ends[i + 1]]`, and return how many went well."""
    folder = _open(root.ctypes.data, flags)
    if folder < 0:
        return 0
    count = 0
    while count < len(starts):
        file = _openat(folder, names.ctypes.data + types.uintp(starts[count]), flags)
        if file < 0:
            break
        at, size = ends[count], min(most, _lseek(file, 0, SEEK_END))
        is_read = 0 < size <= len(out) - at and _pread(file, out.ctypes.data + types.uintp(at), size, 0) == size
        _close(file)
        if not is_read:
            break
        count += 1
        ends[count] = at + size
    _close(folder)
    return count
