import numpy as np

from batchline.core.jit import Ints, OutInts, kernel, routine
from batchline.core.vectors import call, load_64, machine_code, rarely, record_at, store_64, vector_bytes

PAIR = np.dtype([("first", "i8"), ("second", "i2", 4)])


@machine_code
def mixed(source, target):
    numbers = source.load(64, 8)
    target.store((abs(numbers * 3 - 7) >> 1).clamped(2, 900).picked(range(7, -1, -1)))
    return numbers.lanes_equal_to(5).trailing_zeros()


@routine
def sum_of_pair(address):
    pair = record_at(address, PAIR)
    return pair.first + pair.second[3]


@kernel(no_cfunc_wrapper=False)
def doubled(address: int) -> int:
    return 2 * load_64(address)


@kernel()
def use_all(numbers: Ints, out: OutInts, other_kernel: int) -> tuple[int, int, int, int]:
    source, target = np.int64(numbers.ctypes.data), np.int64(out.ctypes.data)
    if rarely(numbers[0] < 0):
        store_64(target + 64, -1)
    return mixed(source, target), sum_of_pair(source), call(other_kernel, source), vector_bytes(source)


def test_machine_code_computes_what_numpy_does():
    numbers, out = np.array([-40, 3 << 48, 2, 5, 1000, 5, 0, 77]), np.zeros(9, np.int64)
    first_five, total, twice, size = use_all(numbers, out, doubled.address)
    assert out.tolist() == [*(abs(numbers * 3 - 7) >> 1).clip(2, 900)[::-1], -1]
    assert (first_five, total, twice) == (3, -37, -80) and size in (16, 32, 64)
