"""Disks that are really full or read-only: each case is a shell script in a mount namespace of its own."""

import os
import shutil
import subprocess
import sys

import pytest

import batchline as bl
from batchline.core.system import user_id
from fuzz.datasets import MAKERS, epoch

NAMESPACE = ["unshare", "--mount", *([] if user_id() == 0 else ["--map-root-user"])]
# Without its capabilities, root is bound by permissions like anyone else.
PYTHON = f"setpriv --bounding-set=-all --inh-caps=-all {sys.executable}"
FORMATS = ("idx.gz", "tfrecord", "recordio", "webdataset", "csv", "parquet-snappy", "zip", "photos", "clips")
READ = """
import sys, batchline as bl
from fuzz.datasets import epoch
for source in sys.argv[1:]:
    try:
        print(epoch(bl.open(source)))
    except bl.Error as error:
        print(error)
"""
EXPORT = """
import os, batchline as bl
from fuzz.datasets import in_memory
bl.export(in_memory(2), "disk/old", "npz")
before = sorted(os.walk("disk"))
for to in "png jpg idx npz tfrecord recordio webdataset parquet".split():
    for out in ("disk/new", "disk/old"):
        try:
            bl.export(in_memory(2000), out, to, overwrite=True)
        except bl.Error as error:
            print(error, sorted(os.walk("disk")) == before and len(bl.open("disk/old")) == 2)
"""


@pytest.fixture
def shell(tmp_path, request):
    """Run Python after a script, with a disk of 256 KB at ./disk, and give its lines."""
    (tmp_path / "disk").mkdir()
    mount = "mount -t tmpfs -o size=256k tmpfs disk"
    probe = [*NAMESPACE, "sh", "-c", f"{mount} && {PYTHON} -V"]
    if not shutil.which("unshare") or subprocess.run(probe, cwd=tmp_path, capture_output=True).returncode:
        pytest.skip("this process may not mount a disk in a namespace of its own")

    def run(script, program, *arguments):
        command = [*NAMESPACE, "sh", "-ec", f'{mount}; {script}; {PYTHON} -c "$@"', "sh", program, *arguments]
        variables = os.environ | {"PYTHONPATH": str(request.config.rootpath)}
        done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
        return done.stdout.splitlines()

    return run


@pytest.fixture
def sources(tmp_path):
    """The digest of each, by its path."""
    paths = [MAKERS[name](tmp_path / "data" / name, 200) for name in FORMATS]
    return {path: epoch(bl.open(path)) for path in paths}


@pytest.mark.parametrize("free", ["0", "20k"])
def test_a_full_cache_gives_the_same_rows_or_says_that_it_is_full(shell, sources, free):
    fill = f"head -c {free} /dev/zero > disk/room; cat /dev/zero > disk/ballast || rm disk/room"
    lines = shell(f"{fill}; export BATCHLINE_CACHE=disk", READ, *sources)
    refused = {name for name, line, right in zip(FORMATS, lines, sources.values(), strict=True) if line != right}
    assert "idx.gz" in refused and refused <= {"idx.gz", "zip", "csv", "parquet-snappy"}  # these must be unpacked
    assert sum("Free some space, or set BATCHLINE_CACHE" in line for line in lines) == len(refused)


def test_kernels_run_when_their_cache_is_full(shell, tmp_path):
    source = MAKERS["pictures"](tmp_path / "data", 8)
    script = "head -c 250k /dev/zero > disk/ballast; export NUMBA_CACHE_DIR=disk"
    assert shell(script, f"import numba{READ}", source) == [epoch(bl.open(source))]


@pytest.mark.parametrize(
    "lock",
    [
        "mount -o remount,ro disk; mount --bind data data; mount -o remount,bind,ro data",
        "chmod -R a-w disk data; trap 'chmod -R u+w data' EXIT",
    ],
    ids=["by mount", "by permissions"],
)
def test_a_read_only_home_and_data_folder_work(shell, sources, lock):
    script = f"{lock}; unset BATCHLINE_CACHE XDG_CACHE_HOME; export HOME=$PWD/disk TMPDIR=$PWD"
    assert shell(script, READ, *sources) == list(sources.values())


def test_an_export_that_fills_the_disk_leaves_it_as_it_was(shell):
    lines = shell("true", EXPORT)
    assert len(lines) == 16
    assert all("No space left on device. Make room" in line and line.endswith("True") for line in lines), lines


def test_data_that_may_not_be_read_is_an_error(shell, sources):
    lines = shell("find data -type f -exec chmod 0 {} +", READ, *sources)
    assert len(lines) == len(sources) and all("Permission denied" in line for line in lines), lines


def test_an_unpack_bomb_stops_before_the_disk_is_full(shell):
    bomb = "import gzip, sys; sys.stdout.buffer.write(gzip.compress(b'a,b\\n' + b'1,2\\n' * 10**7) * 100)"
    script = f'mount -o remount,size=10m disk; {PYTHON} -c "{bomb}" > bomb.csv.gz; export BATCHLINE_CACHE=disk'
    [line] = shell(script, READ, "bomb.csv.gz")
    assert "unpacking it takes at least 5," in line
