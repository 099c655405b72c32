import json

import numpy as np
import pytest

import batchline as bl
from batchline.opening.discovery import find_catalog
from tests.layouts.picture_sets import (
    check_every_way,
    check_refused,
    inside,
    lines,
    only,
    oracle_rows,
    pictures,
    rows,
    tar,
    without,
    write,
)

BIRDS = ["001.Tern", "002.Auk", "003.Jay"]
CUB = {
    "train": [("001.Tern/t_9.jpg", 0), ("002.Auk/a_1.jpg", 1), ("003.Jay/j_1.jpg", 2)],
    "test": [("001.Tern/t_1.jpg", 0), ("003.Jay/j_2.jpg", 2)],
}


def cub():
    numbered = list(enumerate(sorted(CUB["train"] + CUB["test"]), 1))
    return pictures(f"images/{path}" for _, (path, _) in numbered) | {
        "images.txt": lines((number, path) for number, (path, _) in numbered),
        "image_class_labels.txt": lines((number, label + 1) for number, (_, label) in reversed(numbered)),
        "train_test_split.txt": lines((number, int(row in CUB["train"])) for number, row in numbered),
        "classes.txt": lines(enumerate(BIRDS, 1)),
        "bounding_boxes.txt": lines((number, 1.0, 1.0, 2.0, 2.0) for number, _ in numbered),
        "parts/part_locs.txt": lines([(1, 1, 0.0, 0.0, 0)]),
    }


def test_cub(tmp_path):
    root = check_every_way(tmp_path, cub(), "CUB-200", CUB, BIRDS)
    assert rows(bl.open(root / "train_test_split.txt", split="test")) == rows(bl.open(root, split="test"))


@pytest.mark.parametrize("is_packed", [False, True])
def test_cub_beside_its_masks(tmp_path, is_packed):
    birds = inside("CUB_200_2011/", cub()) | {"attributes.txt": b"1 has_bill\n"}
    masks = pictures(f"segmentations/{path[:-3]}png" for own in CUB.values() for path, _ in own)
    packed = {"CUB_200_2011.tgz": tar(birds, "gz"), "segmentations.tgz": tar(masks, "gz")}
    check_every_way(tmp_path, packed if is_packed else birds | masks, "CUB-200", CUB, BIRDS)


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("images.txt", b"t_9", b"t_8", "lacks 001.Tern/t_8.jpg"),
        ("images.txt", b"5 003.Jay/j_2.jpg", b"", "images.txt has no line for 5"),
        ("train_test_split.txt", b"5 0", b"", "train_test_split.txt has no line for 5"),
        ("train_test_split.txt", b"5 0", b"5 2", "1 stands for train"),
        ("train_test_split.txt", b"5 0", b"4 0", "names 4 twice"),
        ("image_class_labels.txt", b"3 2", b"3 7", "classes.txt has no line for 7"),
        ("image_class_labels.txt", b"3 2", b"3", "nothing after '3'"),
    ],
)
def test_cubs_lists_must_agree(tmp_path, name, old, new, message):
    check_refused(tmp_path, cub() | {name: cub()[name].replace(old, new)}, "train", message)


def food():
    dishes = {"train": ["churros/30", "churros/4", "cheesecake/1", "cheese_plate/7"], "test": ["cheesecake/9"]}
    dishes["test"] += ["churros/2", "cheese_plate/8"]
    files = pictures(f"images/{name}.jpg" for own in dishes.values() for name in own)
    for split, own in dishes.items():
        by_class = {}
        for name in own:
            by_class.setdefault(name.partition("/")[0], []).append(name)
        files |= {f"meta/{split}.json": json.dumps(by_class).encode(), f"meta/{split}.txt": lines(own)}
    return files | {"meta/classes.txt": lines(["cheesecake", "cheese_plate", "churros"])}, dishes


@pytest.mark.parametrize("lacking", [(), ("meta/train.json", "meta/test.json", "meta/classes.txt")])
def test_food(tmp_path, lacking):
    (files, dishes), classes = food(), ["cheese_plate", "cheesecake", "churros"]
    expected = {
        split: [(f"{name}.jpg", classes.index(name.partition("/")[0])) for name in own] for split, own in dishes.items()
    }
    root = check_every_way(tmp_path, without(files, *lacking), "Food-101", expected, classes)
    assert rows(bl.open(root / "meta/test.txt")) == rows(bl.open(root, split="test"))


@pytest.mark.parametrize("split", ["train", "test"])
def test_food_agrees_with_torchvision(tmp_path, split):
    datasets = pytest.importorskip("torchvision.datasets")
    ds, oracle = (
        bl.open(write(tmp_path, inside("food-101/", food()[0])), split=split),
        datasets.Food101(tmp_path, split),
    )
    assert (rows(ds), ds.fields["label"].classes) == (oracle_rows(oracle), oracle.classes)


def test_foods_two_lists_must_agree(tmp_path):
    check_refused(tmp_path, food()[0] | {"meta/train.txt": b"churros/30\n"}, "train", "only one names cheese_plate/7")


def test_a_picture_that_no_list_names_is_unexplained(tmp_path):
    write(tmp_path, food()[0] | pictures(["images/churros/77.jpg"]))
    assert find_catalog(tmp_path).unexplained == ["images/churros/77.jpg"]


PETS = {
    "trainval": [("Abyssinian_10.jpg", 0), ("american_bulldog_1.jpg", 1), ("Bengal_2.jpg", 2), ("Abyssinian_1.jpg", 0)],
    "test": [("Abyssinian_7.jpg", 0), ("american_bulldog_3.jpg", 1), ("Bengal_5.jpg", 2)],
}


def pets():
    names = [name[:-4] for own in PETS.values() for name, _ in own] + ["Bengal_99"]
    files = pictures([f"images/{name}.jpg" for name in names] + [f"annotations/trimaps/{name}.png" for name in names])
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>3</xmax><ymax>3</ymax></bndbox>"
    for name in names[:4]:
        xml = f"<annotation><filename>{name}.jpg</filename><object><name>cat</name>{box}</object></annotation>"
        files[f"annotations/xmls/{name}.xml"] = xml.encode()
    for split, own in PETS.items():
        files[f"annotations/{split}.txt"] = lines((name[:-4], label + 1, label % 2 + 1, 1) for name, label in own)
    files["annotations/list.txt"] = b"#Image CLASS-ID\n" + files["annotations/trainval.txt"]
    return files | {"images/Abyssinian_10.mat": b"MATLAB 5.0 MAT-file".ljust(200)}


@pytest.mark.parametrize("form", ["unpacked", "downloaded", "both", "doubled"])
def test_pets(tmp_path, form):
    files = pets()
    packed = {f"{name}.tar.gz": tar(only(files, name), "gz") for name in ("images", "annotations")}
    doubled = {f"{path.partition('/')[0]}/{path}": content for path, content in files.items()}
    files = {"unpacked": files, "downloaded": packed, "both": files | packed, "doubled": doubled}[form]
    root = check_every_way(
        tmp_path, files, "Oxford Pets", dict(sorted(PETS.items())), ["Abyssinian", "American Bulldog", "Bengal"]
    )
    if form in ("unpacked", "both"):
        assert rows(bl.open(root / "annotations/test.txt")) == rows(bl.open(root, split="test"))


@pytest.mark.parametrize("split", PETS)
def test_pets_agree_with_torchvision(tmp_path, split):
    datasets = pytest.importorskip("torchvision.datasets")
    ds = bl.open(write(tmp_path, inside("oxford-iiit-pet/", pets())), split=split)
    oracle, species = (datasets.OxfordIIITPet(tmp_path, split, kind) for kind in ("category", "binary-category"))
    assert (rows(ds), ds.fields["label"].classes) == (oracle_rows(oracle), oracle.classes)
    assert np.asarray(ds["species"]).tolist() == [label for _, label in species]
    assert ds.fields["species"].classes == species.bin_classes


def test_pets_without_a_listed_picture(tmp_path):
    check_refused(tmp_path, without(pets(), "images/Bengal_2"), "trainval", "lacks Bengal_2.jpg")
    assert len(bl.open(tmp_path, split="test")) == 3


@pytest.mark.parametrize("make", [cub, lambda: food()[0], pets])
def test_lists_saved_on_windows(tmp_path, make):
    files = make()
    saved = {
        path: b"\xef\xbb\xbf" + data.replace(b"\n", b" \r\n") + b"\r\n"
        for path, data in files.items()
        if path.endswith(".txt")
    }
    clean, other = (write(tmp_path / name, own) for name, own in [("clean", files), ("saved", files | saved)])
    assert rows(bl.open(other, split="test")) == rows(bl.open(clean, split="test"))


def test_the_downloads_are_not_taken_for_webdataset_shards(tmp_path):
    dishes, animals = food()[0], pets() | {"images/Abyssinian_1.mat": bytes(9), "images/Abyssinian_7.mat": bytes(9)}
    write(tmp_path, {"food-101.tar": tar(only(dishes, "meta") | dishes)})
    write(tmp_path / "pets", {"images.tar.gz": tar(dict(sorted(only(animals, "images").items())), "gz")})
    assert len(bl.open(tmp_path / "food-101.tar", split="train")) == 4
    assert len(bl.open(write(tmp_path / "pets", only(animals, "annotations")), split="test")) == 3
