import gc

import numpy as np
import pytest

from batchline.core import buffers

SHAPE = (300, 1000)


def address(array):
    return array.ctypes.data


def test_memory_is_used_again_once_free():
    first = address(buffers.empty(SHAPE, "f4"))
    assert address(buffers.empty(SHAPE, "f4")) == first


@pytest.mark.parametrize("hold", [lambda a: a[5:, ::2].T, memoryview, np.from_dlpack, lambda a: a.view("u1").ravel()])
def test_memory_is_kept_while_anything_refers_to_it(hold):
    array = buffers.empty(SHAPE, "f4")
    first, held = address(array), hold(array)
    del array
    gc.collect()
    others = [buffers.empty(SHAPE, "f4") for _ in range(buffers.IDLE_BLOCKS + 1)]
    assert first not in map(address, others)
    assert held is not None


def test_idle_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(buffers, "IDLE_BYTES", 8 << 20)
    buffers.release()
    for size in range(1, 7):
        buffers.empty([size << 20], "u1")
    assert sum(block[0] for block in buffers._idle) <= 8 << 20
