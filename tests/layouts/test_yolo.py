import numpy as np
import pytest

import batchline as bl
from batchline.opening.discovery import find_catalog
from tests.layouts.annotated import mask, picture, values

BOX, PIXELS = b"1 0.5 0.5 0.2 0.5\n", [8, 3, 12, 9]


def tree(pictures, labels, splits=("train", "val")):
    files = {f"{pictures.format(split)}{name}.png": picture() for split in splits for name in "abc"}
    return files | {
        f"{labels.format(split)}{name}.txt": text for split in splits for name, text in [("a", BOX), ("b", b"")]
    }


ULTRALYTICS = tree("images/{}/", "labels/{}/")
TREES = {
    "ultralytics": ULTRALYTICS
    | {"pets.yaml": b"path: ../datasets/pets\ntrain: images/train\nval: images/val\ntest:\nnames:\n  1: no\n  0: yes"},
    "roboflow": tree("{}/images/", "{}/labels/", ("train", "valid"))
    | {"data.yaml": b"train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnc: 2\nnames: [yes, no]"},
    "another machine": ULTRALYTICS
    | {"data.yaml": b"train: C:\\data\\images\\train\r\nval: /home/me/images/val/\r\nnames: [yes, no]"},
    "lists": tree("images/", "labels/")
    | {
        "data.yaml": b"train: train.txt\nval: val.txt\nnames: [yes, no]",
        "train.txt": b"./images/a.png\n",
        "val.txt": b"./images/a.png\r\n./images/b.png\r\n./images/c.png",
    },
    "class list": ULTRALYTICS | {"classes.txt": b"yes\nno\n"},
    "darknet": tree("{}/", "{}/") | {f"{split}/_darknet.labels": b"yes\nno" for split in ("train", "val")},
    "yaml outside": tree("pets/images/{}/", "pets/labels/{}/")
    | {"pets.yaml": b"path: pets\ntrain: images/train\nval: images/val\nnames: [yes, no]"},
}


def check(ds, classes=("yes", "no")):
    assert (values(ds, "boxes"), values(ds, "labels")) == ([[PIXELS], [], []], [[1], [], []])
    assert ds.fields["labels"].classes == (classes and list(classes))


@pytest.mark.parametrize("packing", ["folder", "zip"])
@pytest.mark.parametrize("name", TREES)
def test_usual_trees(make, name, packing):
    path = make.packed(packing, {f"around/{path}": data for path, data in TREES[name].items()})
    assert bl.splits(path) == ["train", "val"]
    check(bl.open(path, split="val"))
    assert find_catalog(path).unexplained == []


@pytest.mark.parametrize(
    ("name", "part"),
    [
        ("ultralytics", "images/val"),
        ("roboflow", "valid"),
        ("roboflow", "valid/images"),
        ("roboflow", "data.yaml"),
        ("lists", "val.txt"),
        ("darknet", "val"),
    ],
)
def test_a_split_is_named_by_its_path(make, name, part):
    check(bl.open(make.folder(TREES[name]) / part, split="val" if part == "data.yaml" else None))


def test_classes_without_names_get_none(make):
    check(bl.open(make.folder(tree("{}/images/", "{}/labels/")), split="train"), None)


def one(make, label, config=b"", **options):
    files = {"images/a.png": picture(), "labels/a.txt": label, "data.yaml": b"names: [a, b]\n" + config}
    return bl.open(make.folder(files), **options)[0]


def test_polygons_give_boxes_and_masks(make):
    row = one(make, f"0 0.05 {2 / 12} 0.2 {2 / 12} 0.2 0.5 0.05 0.5".encode(), masks=True)
    assert row["boxes"].tolist() == [[1, 2, 4, 6]]
    assert np.array_equal(row["masks"], [mask(9) == 9])


def test_keypoints(make):
    row = one(make, BOX.strip() + b" 0.5 0.25 2 0 0 0", b"kpt_shape: [2, 3]")
    assert (row["boxes"].tolist(), row["points"].tolist()) == ([PIXELS], [[[10, 3, 2], [0, 0, 0]]])


@pytest.mark.parametrize(
    "label", [b"2 .5 .5 .1 .1", b"0 10 6 4 4", b"0 .5 .5 .1 .1 .9", b"0 0,5 0,5 0,1 0,1", b"0 nan 0 0 0"]
)
def test_a_bad_line_is_a_bad_record(make, label):
    with pytest.raises(bl.RecordError, match=r"a\.txt, line 2"):
        one(make, BOX + label)


@pytest.mark.parametrize(("lost", "message"), [("images/train/a", "no picture"), ("labels/train", "no label files")])
def test_a_partial_copy_raises(make, lost, message):
    path = make.folder({name: data for name, data in TREES["ultralytics"].items() if not name.startswith(lost)})
    with pytest.raises(bl.Error, match=message):
        bl.open(path, split="train")


def test_real_labels(samples):
    ds = bl.open(samples / "yolo", split="val")
    assert (len(ds), len(ds.fields["labels"].classes), ds.fields["labels"].classes[1]) == (12, 80, "bicycle")
    for row, path in zip(ds, sorted((samples / "yolo/labels/val2017").iterdir()), strict=True):
        numbers, corners = np.loadtxt(path, ndmin=2), row["boxes"].reshape(-1, 2, 2) / row["image"].shape[1::-1]
        assert np.array_equal(row["labels"], numbers[:, 0])
        assert np.allclose(np.hstack([corners.mean(1), np.ptp(corners, 1)]), numbers[:, 1:], atol=1e-6)


def test_a_split_that_the_yaml_file_misses_is_kept(make):
    path = make.folder(ULTRALYTICS | {"data.yaml": b"train: images/train\nval: images/valid\nnames: [yes, no]"})
    check(bl.open(path, split="val"))


def test_two_yaml_files_raise_and_spoil_no_other_data(make):
    path = make.folder(TREES["ultralytics"] | {"cars.yaml": b"names: [a, b]", "other/1.png": picture()})
    with pytest.raises(bl.Error, match=r"cars\.yaml"):
        bl.open(path, split="val")
    check(bl.open(path / "pets.yaml", split="val"))
    assert list(bl.open(path / "other").fields) == ["image"]
