"""A batch of PNGs gives what each gives alone."""

import numpy as np
import pytest
from picture_files import by_pillow, column_of, picture, saved
from PIL import Image

import batchline as bl
from batchline.codecs.image.png import Png
from batchline.core import jit
from fuzz import repairs


@pytest.fixture(autouse=True)
def alone(monkeypatch):
    """The files that were left to be decoded one by one."""
    files, decode = [], Png.decode
    monkeypatch.setattr(Png, "decode", lambda png, mode: files.append(png) or decode(png, mode))
    monkeypatch.setattr(jit, "forced", True)
    return files


def batch_of(files, mode="rgb"):
    return column_of(*files, mode=mode).load(np.arange(len(files))).decode_all()


@pytest.mark.parametrize(
    ("mode", "taken"), [("rgb", [1, 2, 3, 4]), ("gray", [1]), ("rgba", [4]), ("native", [1, "palette"])]
)
def test_every_form_has_pillows_pixels(mode, taken, alone):
    rng = np.random.default_rng(0)
    kinds = [1, *rng.permutation(np.array([1, 2, 3, 4, "palette", "turned"] * 5, object))]
    files = []
    for seed, kind in enumerate(kinds):
        pixels = picture(*rng.integers(1, 200, 2), kind if kind in range(5) else 3, seed, rng.choice([0, 30]))
        image = Image.fromarray(pixels).quantize(200) if kind == "palette" else pixels
        files.append(saved(image, "PNG", 6 * (kind == "turned"), compress_level=seed % 10, bits=8))
    column = column_of(*files, mode=mode)
    alone.clear()
    for file, pixels in zip(files, column.load(np.arange(len(files))).decode_all(), strict=True):
        np.testing.assert_array_equal(pixels, by_pillow(file, mode), strict=True)
    assert len(alone) == sum(kind not in taken for kind in kinds)


def test_real_files(samples, alone):
    files = [path.read_bytes() for path in sorted(samples.glob("images/pngsuite/[!x]*.png"))]
    expected = [column_of(file)[0] for file in files]
    alone.clear()
    assert all(map(np.array_equal, batch_of(files), expected)) and len(alone) < len(files) - 20


@pytest.mark.parametrize("repair", [bytes, repairs.png])
def test_a_damaged_file_gets_the_pixels_or_the_error_that_it_gets_alone(repair):
    sound = saved(picture(5, 6), "PNG")
    changed = [sound[:at] + bytes([sound[at] ^ bit]) + sound[at + 1 :] for at in range(len(sound)) for bit in (1, 16)]

    def outcome(files):
        try:
            return batch_of(files)[0].tolist()
        except bl.RecordError as error:
            return str(error)

    for file in map(repair, [*changed, *(sound[:size] for size in range(len(sound)))]):
        assert outcome([file, sound, sound, sound]) == outcome([file])


@pytest.mark.parametrize("sizes", [[(20, 30)] * 6, [(20, 30), (31, 17)] * 3])
def test_ops_see_the_same_pixels(sizes, alone):
    pictures = [picture(*size, seed=seed) for seed, size in enumerate(sizes)]
    ds = bl.Dataset({"image": column_of(*(saved(pixels, "PNG") for pixels in pictures))}).map(image=bl.RandomFlip(1))
    alone.clear()
    for _ in range(2):
        [batch] = bl.Loader(ds, 6, ragged="list")
        assert all(np.array_equal(row, pixels[:, ::-1]) for row, pixels in zip(batch["image"], pictures, strict=True))
    assert len(alone) <= 2  # a Loader reads its first picture by itself, to learn their size
