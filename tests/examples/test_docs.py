"""The code on the reference's pages runs as it is written."""

import gzip
import re
import tarfile
from pathlib import Path

import idx2numpy
import numpy as np
import pytest
import soundfile
from PIL import Image

ROOT = Path(__file__).parents[2]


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
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
    assert blocks
    names = {}
    exec("\n".join(blocks), names)
    return names


@pytest.mark.parametrize("page", ["annotations", "augmentation", "datasets", "loader", "training", "dataiter"])
def test_pages_that_need_no_files(page):
    run(f"docs/reference/{page}.md")


def test_old_recipes(users_folder):
    assert run("docs/reference/old-recipes.md")["labels"].tolist() == list(range(9))
    assert len(list(Path("digits").rglob("*.png"))) == 9


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
