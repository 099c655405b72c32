import shutil
import zipfile

import numpy as np
import pytest
import soundfile

import batchline as bl
from batchline.core import jit
from batchline.core.rows import fixed_keys
from batchline.core.views import source_rows

ROWS = np.array([2, 0, 1, 1, 0, 2])


def stored(tmp_path, container):
    """The blobs of three sound files, and the rows that ROWS are there."""
    (folder := tmp_path / "in").mkdir()
    for row in range(3):
        soundfile.write(folder / f"{row}.wav", np.random.default_rng(row).uniform(-1, 1, 40_000 * row + 100), 8000)
    path = tmp_path / "out"
    if container in ("tar", "zip"):
        path = tmp_path / "in.zip" if container == "zip" else shutil.make_archive(path, "tar", folder)
        with zipfile.ZipFile(tmp_path / "in.zip", "w") as archive:
            for file in sorted(folder.iterdir()):
                archive.write(file, file.name)
    elif container == "table":
        (path := folder / "list.csv").write_text("audio,n\n0.wav,1\n1.wav,2\n2.wav,3\n")
    elif container != "folder":
        bl.export(bl.open(folder), path, container)
    ((source, rows, _, _),) = source_rows(
        bl.open(folder if container == "folder" else path)["audio"], ROWS, fixed_keys(6)
    )
    return source.blobs, rows


@pytest.mark.parametrize(
    "container", ["folder", "table", "tar", "zip", "webdataset", "parquet", "recordio", "tfrecord"]
)
@pytest.mark.parametrize("kernels", [True, False])
def test_parts_and_streams_give_the_rows_own_bytes(tmp_path, monkeypatch, container, kernels):
    blobs, rows = stored(tmp_path, container)
    monkeypatch.setattr(jit, "forced", kernels and container == "folder")
    whole = blobs.read(rows, fixed_keys(6))
    offsets, sizes = np.array([70_000, 200, 0, 5, 9000, 1]), np.array([500, 500, 1 << 40, 0, 10, 3])
    found = blobs.fetch_parts(rows, offsets, sizes)
    if container == "tfrecord":
        assert found is None
    else:
        assert list(map(bytes, found.parts)) == [row[at:][:n] for row, at, n in zip(whole, offsets, sizes, strict=True)]
        assert found.row_sizes.tolist() == list(map(len, whole))
    pairs = bl.Dataset({"x": blobs}).map(x=bl.Cast("int16"))["x"]
    assert pairs.lengths(rows, fixed_keys(6)).tolist() == [len(row) // 2 for row in whole]
    stream = blobs.stream(int(rows[0]))
    assert stream.seek(-100_000, 2) == len(whole[0]) - 100_000
    assert stream.read(70_000) == whole[0][-100_000:-30_000]
    stream.seek(0)
    assert stream.read() == whole[0]
