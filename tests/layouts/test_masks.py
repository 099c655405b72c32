import pickle
import shutil

import numpy as np
import pytest
from PIL import Image

import batchline as bl
from batchline.opening.discovery import find_catalog
from tests.layouts.annotated import mask, picture, values

MASKS = [mask(1).tolist(), mask(2).tolist()]


def tree(image="images/{id}.png", masks="masks/{id}.png", splits=("",)):
    files = {image.format(id=id, split=split): picture() for id in (1, 2) for split in splits}
    return files | {
        masks.format(id=id, split=split): picture(mask(id), palette=True) for id in (1, 2) for split in splits
    }


@pytest.mark.parametrize("packing", ["folder", "zip"])
@pytest.mark.parametrize(
    "templates",
    [
        ("images/{id}.jpg", "masks/{id}.png"),
        ("imgs/car_{id}.jpg", "masks/car_{id}_mask.png"),
        ("Images/image_{id}.png", "Masks/mask_{id}.png"),
        ("{split}/images/{id}.jpg", "{split}/masks/{id}.png"),
        ("images/{split}/{id}.jpg", "annotations/{split}/{id}.png"),
        ("{split}/{id}.jpg", "{split}_masks/{id}_mask.png"),
    ],
)
def test_palette_indices_stay_indices(make, templates, packing):
    path = make.packed(packing, tree(*templates, splits=("train", "val")))
    ds = bl.open(path, split="val" if "split" in templates[0] else None)
    assert (list(ds.fields), ds.fields["mask"].kind, values(ds, "mask")) == (["image", "mask"], "mask", MASKS)
    assert find_catalog(path).unexplained == []


def test_roboflow(make):
    files = tree("{split}/{id}.jpg", "{split}/{id}_mask.png", ("train", "valid"))
    path = make.folder(
        files | {f"{split}/_classes.csv": b"Pixel Value, Class\n0, background" for split in ("train", "valid")}
    )
    assert values(bl.open(path, split="val"), "mask") == values(bl.open(path / "valid"), "mask") == MASKS


def test_templates_give_a_mask(make):
    templates = {"image": "a/{id}.jpg", "mask": "b/{id}-truth.png"}
    ds = pickle.loads(pickle.dumps(bl.open(make.folder(tree(*templates.values())), files=templates)))
    assert bl.Loader(ds, 2).peek()["mask"].tolist() == MASKS


@pytest.mark.parametrize(
    ("stored", "format", "expected"),
    [
        (mask(1) == 1, "PNG", mask(1) == 1),
        (mask(1) == 1, "TIFF", mask(1) == 1),
        (mask(1) * np.uint16(200), "PNG", mask(1) * np.uint16(200)),
        (np.dstack([mask(3)] * 3), "PNG", mask(3)),
        (
            np.dstack([mask(3), mask(0), mask(1)]),
            "PNG",
            np.select([mask(1) == 1, mask(1) == 255], [0x030001, 0xFFFFFF]),
        ),
    ],
)
def test_integers_as_stored(make, stored, format, expected):
    ds = bl.open(make.folder({"images/1.png": picture(), f"masks/1.{format}": picture(stored, format=format)}))
    assert np.array_equal(ds[0]["mask"], expected)
    assert ds[0]["mask"].dtype == ds.fields["mask"].dtype


def test_a_mask_turns_with_its_picture_or_is_refused(make):
    files = {"images/1.png": picture(mask(1), orientation=6), "masks/2.png": picture(mask(2)[:6])}
    ds = bl.open(make.folder(tree() | files))
    assert np.array_equal(ds[0]["mask"], ds[0]["image"][..., 0])
    with pytest.raises(bl.RecordError, match="made for 20 x 6"):
        ds[1]


@pytest.mark.parametrize("extra", ["images/3.png", "masks/3.png", "masks/1.bmp"])
def test_a_file_without_a_partner_raises(make, extra):
    with pytest.raises(bl.Error, match="no partner"):
        bl.open(make.folder(tree() | {extra: picture()}))


@pytest.mark.parametrize("to", ["png", "jpg", "parquet", "webdataset", "tfrecord", "npz"])
def test_exports_keep_masks_exact(make, tmp_path, to):
    again = bl.open(bl.export(bl.open(make.folder(tree())), tmp_path / "out", to))
    assert (again.fields["mask"].kind, values(again, "mask")) == ("mask", MASKS)


def test_real_masks(samples, tmp_path):
    shutil.copytree(samples / "yolo/images", tmp_path / "images")
    shutil.copytree(samples / "masks", tmp_path / "masks")
    for row, path in zip(bl.open(tmp_path, split="val"), sorted(tmp_path.glob("masks/*/*")), strict=True):
        with Image.open(path) as expected:
            assert np.array_equal(row["mask"], expected)


def test_decode_gives_the_colours_of_masks(make):
    ds = bl.open(make.folder(tree())).map(mask=bl.Decode("rgb"))
    with Image.open(make.root / "data/masks/1.png") as expected:
        assert np.array_equal(ds[0]["mask"], expected.convert("RGB"))
