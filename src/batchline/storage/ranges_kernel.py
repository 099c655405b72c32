"""Many small reads in one call that does not hold the GIL."""

from numba import types

from batchline.core.jit import Ints, OutBytes, kernel

# Named as a symbol and not through ctypes, whose addresses would keep the kernel out of the cache.
_pread = types.ExternalFunction("pread", types.intp(types.intc, types.uintp, types.uintp, types.int64))


@kernel()
def read_all(descriptor: int, base: int, offsets: Ints, sizes: Ints, starts: Ints, out: OutBytes) -> int:
    """Read range after range into `out`, and return how many were read whole."""
    for i in range(len(offsets)):
        start, size = starts[i], sizes[i]
        if start < 0 or size < 0 or size > len(out) - start:
            return i
        if _pread(descriptor, out.ctypes.data + types.uintp(start), size, base + offsets[i]) != size:
            return i
    return len(offsets)
