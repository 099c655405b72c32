import numpy as np
import pytest

import batchline as bl
from batchline.opening.discovery import find_catalog
from tests.layouts.annotated import mask, picture, values

BOX = "<bndbox><xmax>4</xmax><xmin>1</xmin><ymax>6</ymax><ymin>2</ymin></bndbox>"
HEAD = "<part><name>head</name><bndbox><xmin>2</xmin><ymin>2</ymin><xmax>3</xmax><ymax>3</ymax></bndbox></part>"


def xml(*names, folder="", width=20):
    objects = "".join(
        f"<object>{HEAD}<name>{name}</name><difficult>{n}</difficult>{BOX}</object>" for n, name in enumerate(names)
    )
    size = f"<size><width>{width}</width><height>12</height></size>"
    return f"<annotation><folder>{folder}</folder>{size}{objects}</annotation>".encode()


def devkit():
    files = {f"JPEGImages/{name}.jpg": picture(format="JPEG") for name in "abc"}
    objects = {"a": ["person", "cat"], "b": [], "c": ["train"]}
    files |= {f"Annotations/{name}.xml": xml(*own, folder="VOC2012") for name, own in objects.items()}
    lists = {"Main/train": "a\nb\n", "Main/val": "c\n", "Main/trainval": "a\nb\nc\n", "Main/train_val": "c  1\n"}
    lists |= {"Segmentation/train": "c\n", "Segmentation/val": "a\n"}
    files |= {f"ImageSets/{name}.txt": text.encode() for name, text in lists.items()}
    for folder in ("SegmentationClass", "SegmentationObject"):
        files |= {f"{folder}/{name}.png": picture(mask(len(folder) + ord(name)), palette=True) for name in "ac"}
    return {f"VOCdevkit/VOC2012/{name}": data for name, data in files.items()}


@pytest.mark.parametrize("packing", ["folder", "tar"])
def test_the_devkit(make, packing):
    path = make.packed(packing, devkit())
    assert bl.splits(path) == ["train", "val", "trainval"]
    ds = bl.open(path, split="train")
    assert (values(ds, "labels"), values(ds, "difficult")) == ([[14, 7], []], [[False, True], []])
    assert (values(ds, "boxes"), len(ds.fields["labels"].classes)) == ([[[1, 2, 4, 6]] * 2, []], 20)
    assert len(bl.open(path, split="val", annotations="segmentation")) == 1
    assert find_catalog(path).unexplained == []


def test_it_agrees_with_torchvision(make):
    datasets, path = pytest.importorskip("torchvision.datasets"), make.folder(devkit())
    ds = bl.open(path / "VOCdevkit/VOC2012/ImageSets/Main/trainval.txt")
    for row, (_, target) in zip(ds, datasets.VOCDetection(path, image_set="trainval"), strict=True):
        objects = target["annotation"]["object"]
        assert [ds.fields["labels"].classes[n] for n in row["labels"]] == [each["name"] for each in objects]
        assert row["boxes"].tolist() == [
            [int(each["bndbox"][side]) for side in ("xmin", "ymin", "xmax", "ymax")] for each in objects
        ]
    ds = bl.open(path / "VOCdevkit/VOC2012/ImageSets/Segmentation/val.txt")
    assert np.array_equal(ds[0]["mask"], datasets.VOCSegmentation(path, image_set="val")[0][1])


@pytest.mark.parametrize(("pictures", "documents"), [("{}/", "{}/"), ("{}/images/", "{}/annotations/")])
def test_split_folders_are_numbered_together(make, pictures, documents):
    objects = {"train": ["helmet", "cat"], "valid": ["helmet"]}
    files = {f"{pictures.format(split)}{name}.png": picture() for split in objects for name in "ab"}
    path = make.folder(files | {f"{documents.format(split)}a.xml": xml(*own) for split, own in objects.items()})
    for ds in (bl.open(path, split="val"), bl.open(path / "valid")):
        assert (ds.fields["labels"].classes, values(ds, "labels")) == (["cat", "helmet"], [[1], []])


@pytest.mark.parametrize(("lost", "message"), [("JPEGImages/a.jpg", "not there"), ("Annotations/b.xml", "lacks 1 XML")])
def test_a_partial_copy_raises(make, lost, message):
    with pytest.raises(bl.Error, match=message):
        bl.open(make.folder({name: data for name, data in devkit().items() if not name.endswith(lost)}), split="train")


def test_a_changed_file_is_read_again_and_checked(make):
    path = make.folder({"a.png": picture(), "a.xml": xml("cat")})
    assert values(bl.open(path), "labels") == [[0]]
    (path / "a.xml").write_bytes(xml("cat", width=400))
    with pytest.raises(bl.RecordError, match="made for 400 x 12"):
        bl.open(path)[0]


def test_an_empty_list_raises(make):
    with pytest.raises(bl.Error, match="is empty"):
        bl.open(make.folder(devkit() | {"VOCdevkit/VOC2012/ImageSets/Main/val.txt": b""}), split="val")
