"""The code on the reference's pages runs as it is written."""

import gzip
import tarfile
from pathlib import Path

import idx2numpy
import numpy as np
import pytest
import soundfile
from PIL import Image

from tests.examples.pages import blocks


@pytest.fixture
def users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    for name, array in [("images-idx3", rng.integers(0, 256, (9, 28, 28))), ("labels-idx1", np.arange(9))]:
        Path(f"t10k-{name}-ubyte.gz").write_bytes(gzip.compress(idx2numpy.convert_to_string(array.astype(np.uint8))))
    records = rng.integers(0, 10, (20, 3073), np.uint8)
    records.tofile("part1.bin")
    records.tofile("part2.bin")
    with tarfile.open("cifar-10-binary.tar.gz", "w:gz") as archive:
        for name in "data_batch_1", "test_batch":
            archive.add("part1.bin", f"cifar-10-batches-bin/{name}.bin")
    for row in range(6):
        for folder in "faces", "voices":
            Path(folder, f"p{row % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (20 + row, 30, 3), np.uint8)).save(f"faces/p{row % 2}/{row}.jpg")
        soundfile.write(f"voices/p{row % 2}/{row}.wav", rng.uniform(-1, 1, 500 + 90 * row), 8000)


def run(page):
    code, names = blocks(page, "python"), {}
    assert code
    exec("\n".join(code), names)
    return names


@pytest.mark.parametrize("page", ["annotations", "augmentation", "datasets", "loader", "training", "dataiter"])
def test_pages_that_need_no_files(page):
    run(f"docs/reference/{page}.md")


def test_old_recipes(users_folder):
    assert run("docs/reference/old-recipes.md")["labels"].tolist() == list(range(9))
    assert len(list(Path("digits").rglob("*.png"))) == 9
