"""Reading in runs, on threads or from packed rows gives what reading row by row gives."""

import numpy as np
import pytest
from PIL import Image

import batchline as bl
from batchline.core.rows import stable_order


@pytest.fixture
def folder(tmp_path):
    for row, pixels in enumerate(np.random.default_rng(0).integers(256, size=(60, 9, 13, 3), dtype=np.uint8)):
        Image.fromarray(pixels).save(tmp_path / f"{row:02}.png")
    return tmp_path


@pytest.mark.parametrize("ops", [[], [bl.RandomCrop(7), bl.Normalize()]])
def test_whole_columns_and_iteration_equal_single_rows(folder, ops):
    ds = bl.open(folder).map(image=ops)
    expected = [ds[row]["image"] for row in range(len(ds))]
    np.testing.assert_array_equal(np.asarray(ds["image"]), expected)
    np.testing.assert_array_equal(list(ds["image"]), expected)
    np.testing.assert_array_equal([sample["image"] for sample in ds], expected)


def test_a_whole_column_names_the_row_of_another_size(folder):
    Image.new("RGB", (1, 1)).save(folder / "41.png")
    with pytest.raises(bl.Error, match=r"Row 41: .*Resize"):
        np.asarray(bl.open(folder)["image"])


def test_iteration_gives_every_row_before_a_bad_one(folder):
    (folder / "41.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    samples = []
    with pytest.raises(bl.RecordError, match="Row 41"):
        samples.extend(bl.open(folder))
    assert len(samples) == 41


def test_an_iterated_sample_does_not_hold_its_neighbours():
    assert all(sample["x"].base is None for sample in bl.Dataset({"x": np.zeros((50, 3))}))


@pytest.mark.parametrize("scale", [1, 400])
def test_short_and_long_lists_are_padded_alike(scale):
    rows = [[7] * scale, [], [1, 2, 3] * scale, [4, 5] * scale]
    (batch,) = bl.Loader(bl.Dataset({"x": rows}).map(x=bl.Pad(value=-1)), 4)
    assert batch["x"].tolist() == [row + [-1] * (3 * scale - len(row)) for row in rows]
    assert batch["x_length"].tolist() == list(map(len, rows))


@pytest.mark.parametrize("count", [0, 1, 255, 256, 257])
def test_stable_order_is_a_stable_argsort(count):
    codes = np.random.default_rng(count).integers(9, size=count)
    np.testing.assert_array_equal(stable_order(codes), np.argsort(codes, kind="stable"))
