"""Copies that stay open after the cache has deleted them."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from batchline.core import system
from batchline.core.scope import sharing
from batchline.storage.remote.size_limit import OpenCopies


def test_threads_that_want_one_copy_at_once_fetch_it_once(tmp_path):
    (path := tmp_path / "shard").write_bytes(b"rows")
    copies, together, fetches = OpenCopies(), threading.Barrier(4), []

    def fetch():
        fetches.append(path)
        time.sleep(0.05)
        return system.open_for_reading(str(path))

    def size_in_a_batch(_):
        together.wait()
        with sharing():
            descriptor = copies.open("shard", fetch, 100)
        with open(descriptor, "rb"):
            return os.fstat(descriptor).st_size

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(size_in_a_batch, range(4))) == [4] * 4
    assert len(fetches) == 1
