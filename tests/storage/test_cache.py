import errno
import gzip
import os
import shutil
import subprocess
import sys
import tempfile
import time

import numpy as np
import pytest

import batchline as bl
from batchline.storage import cache
from tests.opening.conftest import Maker

BUILDER = """
import os, sys, time
from batchline.storage import cache
def build(path):
    path.write_bytes(b"half")
    print("building", flush=True)
    time.sleep(float(sys.argv[1]))
    path.write_bytes(b"whole")
assert cache.entry("test", "key", build, source="here").read_bytes() == b"whole"
"""


def builder(seconds, prelude=""):
    return subprocess.Popen([sys.executable, "-c", prelude + BUILDER, str(seconds)], stdout=subprocess.PIPE, text=True)


@pytest.fixture
def make(tmp_path):
    return Maker(tmp_path)


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_eight_processes_build_once():
    processes = [builder(0.5) for _ in range(8)]
    assert "".join(process.communicate()[0] for process in processes) == "building\n"
    assert [process.returncode for process in processes] == [0] * 8


def test_a_killed_build_leaves_nothing_behind(cache_folder):
    with builder(60) as process:
        process.stdout.readline()
        process.kill()
    assert cache.entries() == []
    cache.arrays("other", "key", dict, source="there")
    assert not any(path.stat().st_size for path in cache_folder.glob("*/partial/*"))
    assert builder(0).communicate()[0] == "building\n"


def test_arrays_are_built_once():
    made = {"a": np.arange(6).reshape(2, 3), "names": np.array(["x", "é"]), "none": np.empty(0, np.uint8)}
    made |= {"one": np.array(7), "turned": made["a"].T, "stepped": np.arange(6.0)[::2], "flags": made["a"] > 2}
    cache.arrays("test", "key", lambda: made, source="here")
    np.testing.assert_equal(cache.arrays("test", "key", pytest.fail, source="here"), made)


def test_arrays_that_cannot_be_kept_are_built_each_time():
    made = {"objects": np.array([None, 1])}
    assert all(cache.arrays("test", "key", lambda: made, source="here") is made for _ in range(2))


@pytest.mark.parametrize("part", ["entry", "seal"])
@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: data[:-1] + b"\xff", lambda data: b""])
def test_a_damaged_entry_is_rebuilt(make, damage, part):
    path = make.file("a.gz", gzip.compress(make.idx(1, 2)))
    before = bl.open(path)
    (entry,) = cache.entries()
    target = entry.path if part == "entry" else entry.path.with_suffix(".seal")
    target.write_bytes(damage(target.read_bytes()))
    for ds in (before, bl.open(path)):
        assert ds[1]["data"].tolist() == [2] * 4


def change_last_byte(path):
    """In place, and with its modification time put back."""
    status = path.stat()
    time.sleep(0.02)  # past a tick of the file system's clock
    path.write_bytes(path.read_bytes()[:-1] + b"\x09")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_a_change_shows_even_if_its_time_is_put_back(make):
    before = bl.open(path := make.file("a.gz", gzip.compress(make.idx(1, 2))))
    change_last_byte(cache.entries()[0].path)
    assert before[1]["data"].tolist() == bl.open(path)[1]["data"].tolist() == [2] * 4
    change_last_byte(path)
    with pytest.raises(bl.Error, match="damaged"):
        bl.open(path)


def test_the_cache_can_be_deleted_while_in_use(make, cache_folder):
    ds = bl.open(make.packed("tar.gz", make.pictures("a.png", "b.png")))
    for number in range(2):
        shutil.rmtree(cache_folder)
        assert np.array_equal(ds[number]["image"], make.pixels(number))


def test_a_source_that_goes_away_is_an_error(make):
    path = make.packed("tar.gz", make.pictures("a.png"))
    ds = bl.open(path)
    path.unlink()
    with pytest.raises(bl.Error, match=r"all\.tar\.gz"):
        ds[0]


def test_stale_copies_do_not_pile_up(make):
    for count in range(1, 20):
        assert len(bl.open(make.file("a.gz", gzip.compress(make.idx(*range(count)))))) == count
        cache.arrays("test", str(count), dict, source="no file")
    assert [entry.kind for entry in cache.entries()] == ["test"] * cache.KEPT_VERSIONS + ["unpacked"]


def test_clear_spares_what_is_not_ours(cache_folder):
    (cache_folder / "mine.txt").write_text("keep")
    cache.arrays("test", "key", dict, source="here")
    cache.clear()
    assert files_in(cache_folder) == [cache_folder / "mine.txt"]


def test_a_full_disk(cache_folder):
    def build(path):
        path.write_bytes(b"some")
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(bl.Error, match=r"No space left.*BATCHLINE_CACHE"):
        cache.entry("test", "key", build, source="here")
    assert files_in(cache_folder) == []


def test_an_unusable_cache_folder(make, monkeypatch):
    monkeypatch.setenv("BATCHLINE_CACHE", str(make.file("file", b"") / "cache"))
    assert len(bl.open(make.packed("tar", make.pictures("a.png")))) == 1
    with pytest.raises(bl.Error, match="BATCHLINE_CACHE"):
        bl.open(make.file("a.gz", gzip.compress(make.idx(1))))


def test_a_read_only_home_uses_a_temporary_folder(make, monkeypatch, tmp_path):
    monkeypatch.delenv("BATCHLINE_CACHE")
    monkeypatch.setattr(os, "access", lambda *_: False)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert len(bl.open(make.file("a.gz", gzip.compress(make.idx(1))))) == 1
    assert cache.entries()[0].path.is_relative_to(tmp_path)


def test_the_users_own_folders_are_never_touched(make, cache_folder):
    mine = [cache_folder / name / "thesis.txt" for name in ("partial", "kernels", "entries", "fetched")]
    for path in mine:
        path.parent.mkdir()
        path.write_text("keep")
    assert len(bl.open(make.file("a.gz", gzip.compress(make.idx(1))))) == 1
    cache.clear()
    assert sorted(files_in(cache_folder)) == sorted(mine)


@pytest.mark.posix("file modes")
def test_a_private_table_stays_private(make, cache_folder):
    usual = os.umask(0)
    try:
        path = make.file("a.csv.gz", gzip.compress(b"name,pin\nann,1234\nbob,9876\n"))
        assert bl.open(path)[1]["pin"] == 9876
        cache.growing_entry("test", "key", source="here")
    finally:
        assert os.umask(usual) == 0
    made = list(cache_folder.rglob("*"))
    assert {(path.is_dir(), path.stat().st_mode & 0o777) for path in made} == {(True, 0o700), (False, 0o600)}


@pytest.mark.posix("user ids")
def test_a_link_in_the_caches_place_is_not_followed(make, cache_folder):
    (cache_folder / f"batchline-cache-{os.getuid()}").symlink_to(make.file("entries/mine.txt", b"keep").parent.parent)
    for action in (cache.clear, lambda: bl.open(make.file("a.gz", gzip.compress(make.idx(1))))):
        with pytest.raises(bl.Error, match="is a link"):
            action()
    assert (make.root / "data/entries/mine.txt").read_bytes() == b"keep"


def test_a_new_entry_supersedes_those_of_its_slot(tmp_path):
    kept = cache.growing_entry("index", "other", source=str(tmp_path), slot="val")
    for count in range(30):
        latest = cache.growing_entry("index", str(count), source=str(tmp_path), slot="train")
    assert {entry.path for entry in cache.entries()} == {kept, latest}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.ESTALE, errno.EOPNOTSUPP])
def test_a_file_system_without_locks(make, monkeypatch, code):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", refuse)
    ds = bl.open(make.file("a.gz", gzip.compress(make.idx(1, 2))))
    assert bl.open(bl.export(ds, make.root / "out", "npz"))[1]["data"].tolist() == [2] * 4


@pytest.mark.posix("flock")
def test_builders_whose_locks_are_local_to_each_node(cache_folder):
    processes = [builder(0.2 * (number + 1), "import fcntl; fcntl.flock = lambda *_: None") for number in range(6)]
    for process in processes:
        process.communicate()
    assert [process.returncode for process in processes] == [0] * 6
    assert len(files_in(cache_folder)) == 2  # the entry and its seal


def test_work_on_another_node_is_left_until_it_is_old(cache_folder, monkeypatch):
    with builder(60, "from batchline.core import system; system.host_name = lambda: 'far'") as process:
        process.stdout.readline()
        process.kill()
    cache.clear()
    assert [path.read_bytes() for path in files_in(cache_folder) if path.suffix != ".lock"] == [b"half"]
    monkeypatch.setattr("batchline.core.cache_folder.ABANDONED_AFTER_SECONDS", -1)
    cache.clear()
    assert files_in(cache_folder) == []


@pytest.mark.parametrize("call", ["open", "replace", "utime"])
def test_a_stale_handle_is_tried_again(make, monkeypatch, cache_folder, call):
    real, seen = getattr(os, call), set()

    def stale_at_first(path, *arguments, **options):
        if str(path).startswith(str(cache_folder)) and (kind := "entries" in str(path)) not in seen:
            seen.add(kind)
            raise OSError(errno.ESTALE, "Stale file handle")
        return real(path, *arguments, **options)

    monkeypatch.setattr(os, call, stale_at_first)
    assert bl.open(make.file("a.gz", gzip.compress(make.idx(1, 2))))[1]["data"].tolist() == [2] * 4
    assert seen


def test_an_unchanged_file_may_get_a_new_inode_number(make, monkeypatch):
    path = make.file("a.gz", gzip.compress(make.idx(1, 2)))
    ds = bl.open(path)
    built = [(entry.path, entry.path.stat().st_ctime_ns) for entry in cache.entries()]

    def renumbered(stat):
        def call(*arguments, **options):
            values, named = stat(*arguments, **options).__reduce__()[1]
            return os.stat_result((values[0], values[1] + 1, *values[2:]), named)

        return call

    for name in ("stat", "fstat", "lstat"):
        monkeypatch.setattr(os, name, renumbered(getattr(os, name)))
    assert ds[1]["data"].tolist() == bl.open(path)[1]["data"].tolist() == [2] * 4
    assert [(entry.path, entry.path.stat().st_ctime_ns) for entry in cache.entries()] == built


@pytest.mark.parametrize("change", ["replace", "rewrite"])
def test_a_change_in_use_shows_even_if_size_and_time_are_kept(make, change):
    ds = bl.open(path := make.file("a.idx", make.idx(1, 2)))
    if change == "replace":
        time.sleep(0.02)
        shutil.copy2(path, path.with_name("b"))
        path.with_name("b").replace(path)
    else:
        change_last_byte(path)
    with pytest.raises(bl.Error, match="was changed"):
        ds[1]


def test_a_new_mode_or_link_is_no_change(make):
    ds = bl.open(path := make.file("a.idx", make.idx(1, 2)))
    time.sleep(0.02)
    path.chmod(path.stat().st_mode)
    assert ds[1]["data"].tolist() == [2] * 4
    os.link(path, path.with_name("b"))
    assert ds[1]["data"].tolist() == [2] * 4
