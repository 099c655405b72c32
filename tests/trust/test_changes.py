"""Sources and cache entries that change behind the back of a dataset."""

import os
import shutil
from unittest.mock import Mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import batchline as bl
from fuzz.datasets import digest, epoch
from tests.formats.containers.builders import flips


def files_in(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def cut(path):
    os.truncate(path, path.stat().st_size // 2)


def empty(path):
    os.truncate(path, 0)


def replace(path):
    path.with_name("new").write_bytes(path.read_bytes()[::-1])
    path.with_name("new").replace(path)


def change_a_byte(path):
    data = bytearray(path.read_bytes() or b"\0")
    data[len(data) * 3 // 4] ^= 0x10
    with path.open("r+b") as file:
        file.write(data)


def change_a_byte_and_hide_it(path):
    status = path.stat()
    change_a_byte(path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("change", [cut, replace, os.unlink])
def test_a_source_that_changes_during_an_epoch_is_an_error(source, change, tmp_path):
    ds = bl.open(source)
    right = [digest([batch]) for batch in bl.Loader(ds, 32, shuffle=True, seed=0)]
    batches = iter(bl.Loader(ds, 32, shuffle=True, seed=0, threads=0))
    seen = [digest([next(batches)])]
    for path in files_in(tmp_path / "data"):
        change(path)
    with pytest.raises(bl.Error, match=tmp_path.as_posix()):
        for batch in batches:  # these may have been read ahead
            seen.append(digest([batch]))
        epoch(ds)
    assert seen == right[: len(seen)]


def test_damage_to_the_cache_changes_nothing(source, cache_folder):
    def opened():
        ds = bl.open(source)
        return ds.map(image=[bl.RandomCrop(8)]) if source.joinpath("a/0.jpg").exists() else ds

    in_use = opened()
    right = epoch(in_use)
    for damage in (cut, empty, change_a_byte, change_a_byte_and_hide_it, os.unlink):
        for are_seals in (False, True):
            for path in files_in(cache_folder):
                if (path.suffix == ".seal") == are_seals:
                    damage(path)
            assert epoch(in_use) == epoch(opened()) == right
    shutil.rmtree(cache_folder)
    assert epoch(in_use) == epoch(opened()) == right


def test_a_damaged_shard_is_decoded_once_however_many_rows_are_tried(tmp_path, monkeypatch):
    path = tmp_path / "data.parquet"
    pq.write_table(pa.table({"x": range(500)}), path, write_page_checksum=True)
    path.write_bytes(flips(path.read_bytes(), [200])[0])
    ds, decodes = bl.open(path), Mock(wraps=pq.ParquetFile)
    monkeypatch.setattr(pq, "ParquetFile", decodes)
    for row in range(5):
        with pytest.raises(bl.Error, match=f"^Row {row}, field 'x': {path} is damaged"):
            ds[row]
    assert decodes.call_count == 1
