"""What must hold on every system, where systems differ. CI also runs this under Wine."""

import gzip
import json
import os
import subprocess
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import batchline as bl
from batchline.core import jit, system
from batchline.core.errors import RecordError
from batchline.storage import cache
from batchline.storage.files import DiskFile
from batchline.storage.loose_files import LooseFiles
from batchline.storage.paths import Paths, pack
from batchline.storage.ranges import RangeReader
from tests.dataset_files import Maker, numbers

AWKWARD = b"a\r\nb\nc\x1ad\0"  # a file in Windows' text mode would change the line ends, and stop at the fourth
PICTURES = "train/cat/0.png", "train/猫 é/1.png", "val/cat/2.png"
only_windows = pytest.mark.skipif(not system.WINDOWS, reason="only Windows has drives")


@pytest.fixture
def make(tmp_path):
    return Maker(tmp_path)


@pytest.fixture
def pictures(make):
    return make.folder(make.pictures(*PICTURES))


def test_ids_have_forward_slashes_however_the_path_is_typed(pictures, monkeypatch):
    monkeypatch.chdir(pictures.parent)
    relative = os.path.join(".", "data", "")
    for typed in pictures, str(pictures), pictures.as_posix(), pictures.as_uri(), relative, pictures / "**" / "*.png":
        ds = bl.open(typed, split="train")
        assert list(ds.ids) == ["train/cat/0", "train/猫 é/1"]
        assert ds.fields["label"].classes == ["cat", "猫 é"]
    assert list(bl.open([pictures / path for path in PICTURES[:2]]).ids) == ["cat/0", "猫 é/1"]


def test_a_table_names_files_by_the_systems_own_paths(make, pictures):
    lines = ["path,note", f"{pictures / PICTURES[1]},é", f"{os.path.join('..', 'data', *PICTURES[2].split('/'))},b"]
    ds = bl.open(make.folder({"list.csv": "\r\n".join(lines).encode()}, "lists") / "list.csv")
    assert numbers(ds) == [1, 2]
    assert list(ds["note"]) == ["é", "b"]


@only_windows
def test_drives(pictures):
    absent = next(f"{letter}:\\" for letter in "QRSTUV" if not os.path.exists(f"{letter}:\\"))
    with pytest.raises(bl.Error, match="does not exist"):
        bl.open(f"{absent}data")
    with pytest.raises(bl.Error, match="No file matches"):
        bl.open(f"{absent}data\\*.png")
    assert len(bl.open(str(pictures).swapcase()[:2] + str(pictures)[2:], split="val")) == 1


@pytest.mark.parametrize("with_kernels", [False, True])
def test_bytes_are_read_as_they_are(make, monkeypatch, with_kernels):
    monkeypatch.setattr(jit, "forced", with_kernels)
    files = {f"猫 é/{number}\U0001f600.bin": AWKWARD * (number + 1) for number in range(8)}
    root = make.folder(files)
    names = [*files, (root / next(iter(files))).as_posix()] * 2
    loose = LooseFiles(root.as_posix(), Paths(pack([*names, "absent"])))
    if with_kernels:
        monkeypatch.setattr(loose, "_read_one", None)
    rows = np.arange(len(names))
    assert list(map(bytes, loose.fetch(rows))) == [(root / name).read_bytes() for name in names]
    with pytest.raises(RecordError, match="absent cannot be read"):
        LooseFiles(loose.root, loose.paths).fetch(rows + 1)

    offsets, file = np.arange(60, 0, -6), DiskFile(root / names[7])
    if with_kernels:
        monkeypatch.setattr(file, "fill", None)
    parts = RangeReader([file]).read(offsets * 0, offsets, offsets * 0 + 5)
    assert list(map(bytes, parts)) == [files[names[7]][offset : offset + 5] for offset in offsets]


def test_threads_read_through_one_descriptor(make):
    content = np.random.default_rng(0).bytes(1 << 16)
    with DiskFile(make.file("a.bin", content)).opened() as (descriptor, _), ThreadPoolExecutor(4) as threads:
        offsets = range(0, len(content) + 200, 100)
        assert b"".join(threads.map(lambda offset: system.pread(descriptor, 100, offset), offsets)) == content


def test_an_open_file_can_be_replaced_and_deleted(make):
    path = make.file("a.bin", b"old")
    old = system.open_for_reading(path)
    system.replace(make.file("b.bin", b"new"), path)
    new = system.open_for_reading(path)
    system.unlink(path)
    path.write_bytes(b"third")
    assert [system.pread(descriptor, 9, 0) for descriptor in (old, new)] == [b"old", b"new"]
    os.close(old)
    os.close(new)
    assert os.listdir(path.parent) == ["a.bin"]


def test_the_cache_is_built_once_and_can_be_cleared_while_in_use(make):
    ds = bl.open(make.file("a.gz", gzip.compress(make.idx(1, 2))))
    assert ds[1]["data"].tolist() == [2] * 4
    built = []
    for _ in range(2):
        cache.entry("test", "key", lambda path: built.append(path.write_bytes(AWKWARD)), source="none")
    assert len(built) == 1
    cache.clear()
    assert cache.entries() == []
    assert ds[0]["data"].tolist() == [1] * 4


def test_export_keeps_bytes_avoids_reserved_names_and_spares_its_source(make):
    classes = ["CON", "Cat", "a:b", "cat", "end.", "nul.txt"]
    ds = bl.open(make.file("a.tar", make.tar(make.pictures(*(f"{name}/0.png" for name in classes)))), classes=classes)
    for _ in range(2):
        out = bl.export(ds, make.root / "out", "png", overwrite=True)
    copy = bl.open(out)
    assert copy.fields["label"].classes == classes
    assert numbers(copy) == list(range(6))
    folders = {path.name.lower().partition(".")[0] for path in out.iterdir() if path.is_dir()}
    assert len(folders) == 6
    assert not folders & {"con", "nul"}
    for source in copy, bl.open(str(out).upper() if system.WINDOWS else out):
        with pytest.raises(bl.Error, match="would destroy"):
            bl.export(source, out, "png", overwrite=True)


def test_a_hollow_file_reads_as_zeros(tmp_path):
    with open(tmp_path / "hollow", "w+b") as file:
        system.make_hollow(file.fileno(), 1 << 20)
        file.write(AWKWARD)
    assert (tmp_path / "hollow").read_bytes() == AWKWARD.ljust(1 << 20, b"\0")


def test_times_in_utc_need_no_database_of_zones(tmp_path):
    times = pa.array([0, 1_700_000_000_123], pa.timestamp("ms", "UTC"))
    pq.write_table(pa.table({"when": times, "number": [1, 2]}), tmp_path / "a.parquet")
    assert list(bl.open(tmp_path / "a.parquet")["when"]) == ["1970-01-01 00:00:00.000Z", "2023-11-14 22:13:20.123Z"]


def test_a_process_is_alive_until_it_ends():
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as child:
        assert system.is_alive(child.pid)
        child.communicate(b"\n")
    assert child.returncode == 0
    assert not system.is_alive(child.pid)


def test_a_process_that_spins_is_ended():
    code = "from batchline.core.system import die_after; die_after(0.05); sum(range(1 << 60))"
    assert subprocess.run([sys.executable, "-c", code]).returncode


def test_the_viewer_answers_until_ctrl_c(pictures):
    """The signal comes on a thread of its own, as Windows delivers it."""
    code = """
import os, signal, sys, threading, time
from batchline.cli.main import main

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
def interrupt_when_told():
    while not os.path.exists(sys.argv[2]):
        time.sleep(0.05)
    signal.raise_signal(signal.SIGINT)
threading.Thread(target=interrupt_when_told, daemon=True).start()
main(["view", sys.argv[1], "--no-browser"])
"""
    word = pictures.parent / "interrupt"
    with subprocess.Popen([sys.executable, "-c", code, pictures, word], stdout=subprocess.PIPE, text=True) as run:
        try:
            address = run.stdout.readline().strip().replace("/?", "/api/overview?")
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address) as answer:
                assert [split["rows"] for split in json.load(answer)["splits"]] == [2, 1]
            word.touch()
            assert run.wait() == 0
        finally:
            run.kill()


def test_physical_memory_is_in_bytes():
    assert 1 << 28 < system.physical_memory() < 1 << 50
