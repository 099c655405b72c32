import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import batchline as bl
from batchline.storage.files import DiskFile, Slice
from batchline.storage.ranges import RangeBlobs, RangeReader

SIZE = 50_000


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranges")
    contents = [np.random.default_rng(seed).bytes(SIZE) for seed in range(3)]
    for number, content in enumerate(contents):
        (folder / str(number)).write_bytes(b"lead" * number + content + b"tail")
    return [Slice(DiskFile(folder / str(n)), 4 * n, SIZE, name=f"part{n}", path=str(n)) for n in range(3)], contents


@given(st.integers(0, 2**32), st.sampled_from([0, 1, 2, 9, 600]), st.booleans())
def test_ranges_match_slicing(stored, seed, count, in_order):
    files, contents = stored
    rng = np.random.default_rng(seed)
    numbers, offsets = rng.integers(0, 3, count, np.uint16), rng.integers(0, SIZE - 300, count)
    sizes = rng.integers(0, 300, count, np.uint32)
    rows = np.lexsort((offsets, numbers)) if in_order else np.arange(count)
    blobs = pickle.loads(pickle.dumps(RangeBlobs(files, numbers, offsets, sizes)))
    wanted = [contents[numbers[row]][offsets[row] :][: sizes[row]] for row in rows]
    assert blobs[rows] == wanted
    assert [bytes(head) for head in blobs.fetch(rows, 7)] == [blob[:7] for blob in wanted]


@pytest.mark.parametrize("count", [1, 3, 300])
@pytest.mark.parametrize(("offset", "size"), [(SIZE - 1, 2), (-1, 4), (5, -1), (0, 2**60), (2**62, 2**62 + 9)])
def test_a_range_outside_its_file_is_refused(stored, count, offset, size):
    offsets, sizes = np.arange(count)[::-1].copy(), np.ones(count, np.int64)
    offsets[-1], sizes[-1] = offset, size
    with pytest.raises(bl.Error, match="part1"):
        RangeReader(stored[0]).read(np.ones(count, int), offsets, sizes)


@pytest.mark.parametrize("count", [1, 3, 300])
@pytest.mark.parametrize("harm", [lambda path: os.truncate(path, 10), os.remove])
def test_a_file_that_is_cut_or_removed_is_an_error(tmp_path, count, harm):
    (path := tmp_path / "shard").write_bytes(bytes(SIZE))
    blobs = RangeBlobs([DiskFile(path)], np.zeros(count, int), np.arange(count)[::-1] + 99, np.full(count, 8))
    assert blobs[:] == [bytes(8)] * count
    harm(path)
    with pytest.raises(bl.Error, match="shard"):
        blobs[:]


def test_records_are_numbered_within_their_file(stored):
    assert RangeBlobs(stored[0], np.array([0, 0, 2, 2]), np.arange(4), np.ones(4, int)).where(3) == "part2, record 1"


@pytest.mark.posix("a limit on open files")
def test_many_shards_need_few_descriptors_and_no_numba(tmp_path):
    script = """
import pathlib, resource, sys
from concurrent.futures import ThreadPoolExecutor
import numpy as np
from batchline.storage.files import DiskFile
from batchline.storage.ranges import RangeBlobs

resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
for n in range(500):
    pathlib.Path(str(n)).write_text(f"{n:04}")
blobs = RangeBlobs([DiskFile(str(n)) for n in range(500)], np.arange(500), np.zeros(500, int), np.full(500, 4))
for batch in ThreadPoolExecutor(8).map(lambda _: blobs[:], range(8)):
    assert list(map(int, batch)) == list(range(500))
assert "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
