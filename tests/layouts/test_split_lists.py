import pickle

import pytest

import batchline as bl
from batchline.opening.discovery import find_catalog
from tests.layouts.annotated import coco_json, coco_object, mask, picture, values
from tests.layouts.test_voc import xml

PICTURES = {f"images/{n}.png": picture() for n in range(4)}
DATASETS = {
    "yolo": {f"labels/{n}.txt": b"%d .5 .5 .1 .1" % n for n in range(4)},
    "darknet": {f"images/{n}.txt": b"%d .5 .5 .1 .1" % n for n in range(4)} | {"obj.names": b"a\nb\nc\nd"},
    "voc": {f"annotations/{n}.xml": xml("abcd"[n]) for n in range(4)},
    "masks": {f"masks/{n}.png": picture(mask(n)) for n in range(4)},
    "coco": {
        "all.json": coco_json(
            range(4), [coco_object(n, n) for n in range(4)], [{"id": n, "name": "abcd"[n]} for n in range(4)]
        )
    },
}
LISTS = {
    "stems": {"train.txt": b"2\r\n0\r\n", "val.txt": b"1"},
    "image sets": {"ImageSets/train.txt": b"2\n0\n", "ImageSets/val.txt": b"1\n"},
    "paths": {
        "autosplit_train.txt": b"./images/2.png\nC:\\x\\images\\0.png",
        "autosplit_val.txt": b"data/images/1.png",
    },
    "pairs": {"train.txt": b"images/2.png masks/2.png\nimages/0.png masks/0.png", "val.txt": b"images/1.png m/1.png"},
    "table": {"split.csv": b"n,image,split\n0,2.png,train\n1,1.png,val\n2,0.png,train\n"},
    "tables": {"train.csv": b"n,image\n0,2.png\n1,0.png\n3,0.png\n", "val.csv": b"image\n1.png\n"},
}


def numbers(ds):
    return [row[2][1] for row in values(ds, "mask")] if "mask" in ds else [row[0] for row in values(ds, "labels")]


@pytest.mark.parametrize(
    ("dataset", "lists"), [*((name, "stems") for name in DATASETS), *(("masks", name) for name in LISTS)]
)
def test_lists_give_the_splits(make, dataset, lists):
    path = make.folder(PICTURES | DATASETS[dataset] | LISTS[lists])
    assert {name: numbers(bl.open(path, split=name)) for name in bl.splits(path)} == {
        "train": [2, 0],
        "val": [1],
        "unlisted": [3],
    }


def test_a_list_or_the_whole_folder_is_named_by_its_path(make):
    path = make.folder(PICTURES | DATASETS["yolo"] | LISTS["stems"])
    assert numbers(pickle.loads(pickle.dumps(bl.open(path / "train.txt")))) == [2, 0]
    assert numbers(bl.open(path / "images")) == [0, 1, 2, 3]
    assert find_catalog(path).unexplained == []


@pytest.mark.parametrize(("content", "message"), [(b"1\n9\n", "such as '9'"), (b"", "is empty")])
def test_a_bad_list_raises(make, content, message):
    with pytest.raises(bl.Error, match=message):
        bl.open(make.folder(PICTURES | DATASETS["masks"] | LISTS["stems"] | {"val.txt": content}), split="val")


def test_a_file_that_names_no_picture_is_no_list(make):
    assert numbers(bl.open(make.folder(PICTURES | DATASETS["masks"] | {"train.txt": b"loss 0.3\n"}))) == [0, 1, 2, 3]
