import os
import subprocess
import sys

import numpy as np
import pytest

import batchline as bl
from batchline.formats.containers import offsets
from tests.formats.containers.builders import example, ints, packed, recordio, tar, tfrecord

WRITERS = {
    "tfrecord": lambda path, labels: tfrecord(path, [example(label=ints(label)) for label in labels]),
    "rec": lambda path, labels: recordio(path, [packed(label, b"x") for label in labels]),
    "tar": lambda path, labels: tar(path, [(f"{n}.{end}", b"%d" % n) for n in labels for end in ("cls", "txt")]),
}


def python(code, *args, **variables):
    return subprocess.Popen(
        [sys.executable, "-c", code, *args], stdout=subprocess.PIPE, text=True, env=os.environ | variables
    )


@pytest.mark.parametrize("suffix", WRITERS)
def test_built_once_and_again_after_a_change(tmp_path, monkeypatch, suffix):
    path = WRITERS[suffix](tmp_path / f"a.{suffix}", [1, 2])
    bl.open(path)
    with monkeypatch.context() as patch:
        patch.delattr(offsets, "_scan_all")
        assert bl.open(path)["label"][:].tolist() == [1, 2]
    WRITERS[suffix](path, [3, 4])
    os.utime(path, (1, 1))
    assert bl.open(path)["label"][:].tolist() == [3, 4]


@pytest.mark.posix("a limit on open files")
def test_more_shards_than_descriptors(tmp_path):
    for suffix, write in WRITERS.items():
        (tmp_path / suffix).mkdir()
        for n in range(100):
            write(tmp_path / suffix / f"part-{n:03}.{suffix}", [2 * n, 2 * n + 1])
    code = """
import resource, sys, batchline as bl
resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
for folder in sys.argv[1:]:
    print(sum(int(batch["label"].sum()) for batch in bl.Loader(bl.open(folder), 128, shuffle=True)))
"""
    assert python(code, *(tmp_path / suffix for suffix in WRITERS)).communicate()[0].split() == ["19900"] * 3


def test_processes_build_it_once_between_them_and_without_numba(tmp_path):
    code = """
import sys, batchline as bl
from batchline.formats.containers import offsets
scan_all = offsets._scan_all
offsets._scan_all = lambda *args: print("built") or scan_all(*args)
print(sum(len(bl.open(path)) for path in sys.argv[1:]), "numba" in sys.modules)
"""
    paths = [write(tmp_path / f"a.{suffix}", [1, 2]) for suffix, write in WRITERS.items()]
    lines = [
        line for process in [python(code, *paths) for _ in range(8)] for line in process.communicate()[0].splitlines()
    ]
    assert sorted(lines) == ["6 False"] * 8 + ["built"] * 3


def test_checksums_on_a_processor_without_the_instruction(tmp_path):
    path = tfrecord(tmp_path / "a", [bytes(range(9, 9 + size)) for size in range(40)])
    code = """
import sys, numpy as np
from batchline.formats.containers.tfrecord import crc32c, scanners
from batchline.core import jit
jit.forced = True
print(crc32c.crc32c.for_kernels().__name__, *scanners.walk(np.fromfile(sys.argv[1], np.uint8), np.empty(99, np.int64)))
"""
    output = python(code, path, NUMBA_CPU_NAME="generic", NUMBA_CACHE_DIR=str(tmp_path)).communicate()[0]
    assert output.split() == ["by_tables", "40", "False"]


@pytest.mark.parametrize("values", [[], [0, 127], [128], [-129, 5], [2**31], [2**62]])
def test_narrowing_keeps_values(values):
    narrowed = offsets.narrow(np.array(values, np.int64))
    assert narrowed.tolist() == values and narrowed.dtype.kind == "i"
