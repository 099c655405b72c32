import gzip
import io
import shutil
import subprocess
import zlib

import numpy as np
import pyarrow as pa
import pytest

import batchline as bl
from batchline.storage import compression
from batchline.storage.files import DiskFile
from tests.opening.conftest import Maker


def zstd(data):
    """Packed by another library than the one that reads it."""
    return pa.compress(data, "zstd", asbytes=True)


PACKERS = {"gzip": gzip.compress, "zstd": zstd}


@pytest.fixture
def make(tmp_path):
    return Maker(tmp_path)


@pytest.mark.parametrize("name", ["a.zst", "a.idx.zstd", "unnamed"])
def test_zstandard_is_told_by_content(make, name):
    assert bl.open(make.file(name, zstd(make.idx(1, 2))))[1]["data"].tolist() == [2] * 4


def test_a_zstandard_table(make):
    ds = bl.open(make.file("train.jsonl.zst", zstd(b'{"text": "one"}\n{"text": "two"}\n')))
    assert [row["text"] for row in ds] == ["one", "two"]


@pytest.mark.parametrize("name", ["all.tar.zst", "all.tzst"])
def test_a_zstandard_tar_is_like_the_folder(make, name):
    files = make.pictures("cat/a.png", "dog/b.png")
    ds, folder = bl.open(make.file(name, zstd(make.tar(files)))), bl.open(make.folder(files, "plain"))
    assert ds.fields == folder.fields and list(ds.ids) == list(folder.ids)
    np.testing.assert_equal(list(ds), list(folder))


@pytest.mark.parametrize("command", ["zstd -19", "zstd --long=30", "pzstd -p1"])
def test_what_the_zstandard_tools_write(make, command):
    if not shutil.which(command.split()[0]):
        pytest.skip("the tool is not installed")
    array = np.random.default_rng(0).integers(0, 9, (300, 1000), np.uint8)
    np.save(plain := io.BytesIO(), array)
    packed = subprocess.run([*command.split(), "-c"], input=plain.getvalue(), capture_output=True, check=True).stdout
    np.testing.assert_array_equal(np.asarray(bl.open(make.file("a.npy.zst", packed))["data"]), array)
    with pytest.raises(bl.Error, match="damaged"):
        bl.open(make.file("b.npy.zst", packed[:-1] + bytes([packed[-1] ^ 1])))[0]


def test_a_window_that_is_too_large_is_not_called_damage(make):
    frame = b"\x28\xb5\x2f\xfd\0" + bytes([(31 - 10) << 3]) + b"\x09\0\0x"
    with pytest.raises(bl.Error, match="zstd -d --long=31"):
        bl.open(make.file("a.zst", frame))


@pytest.mark.parametrize("codec", PACKERS)
def test_every_cut_is_detected(make, codec):
    packed = PACKERS[codec](b"".join(b"%d\n" % number for number in range(60)))
    for size in range(1, len(packed)):
        with pytest.raises(bl.Error, match="incomplete"):
            list(compression.inflate(DiskFile(make.file("a", packed[:size])), codec))


@pytest.mark.parametrize("kind", [*PACKERS, "zip"])
def test_what_cannot_fit_is_refused_early(make, monkeypatch, cache_folder, kind):
    content = b"\0\0\x08\x01" + (20 << 20).to_bytes(4) + bytes(20 << 20)
    path = make.file("big", make.zip({"big": content}) if kind == "zip" else PACKERS[kind](content) * 999)
    free = 1 << 24 if kind == "zip" else 1 << 26
    monkeypatch.setattr(compression, "FORECAST_AFTER_BYTES", 1 << 20)
    monkeypatch.setattr("shutil.disk_usage", lambda _: (1, 0, free))
    with pytest.raises(bl.Error, match="there is room for"):
        np.asarray(bl.open(path)["label"])
    assert all(path.stat().st_size < 1 << 16 for path in cache_folder.rglob("*"))


@pytest.mark.parametrize("codec", PACKERS)
@pytest.mark.parametrize("chunk", [2, 6, 64, 1000, compression.CHUNK_BYTES])
def test_streams_laid_end_to_end(make, chunk, codec):
    parts = [np.random.default_rng(size).integers(0, 4, size, np.uint8).tobytes() for size in (300, 0, 1, 5000)]
    named = b"\x1f\x8b\x08\x08\0\0\0\0\0\3name.bin\0" + gzip.compress(b"end")[10:]
    last = named if codec == "gzip" else b"\x50\x2a\x4d\x18\1\0\0\0x" + zstd(b"end")
    path = make.file("a", b"".join(map(PACKERS[codec], parts)) + last + bytes(9))
    assert b"".join(data for data, _ in compression.inflate(DiskFile(path), codec, chunk)) == b"".join([*parts, b"end"])


def test_rubbish_after_a_stream_is_damage(make):
    with pytest.raises(bl.Error, match="damaged"):
        list(compression.inflate(DiskFile(make.file("a.zz", zlib.compress(b"data") + b"rubbish")), "zlib"))
