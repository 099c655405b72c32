import os

import numpy as np
import pytest

import batchline as bl
from batchline.opening.discovery import find_catalog
from tests.dataset_files import names, suggested

CARD = b"""---
configs:
- config_name: easy
  data_files:
  - split: train
    path: easy/part-*
  - split: test_hard
    path: [easy/b.parquet, easy/a.parquet]
  - split: test
    path: easy/held/**
- config_name: text
  data_files: text/*.csv
dataset_info:
- config_name: text
  features:
  - name: label
    dtype:
      class_label:
        names:
          '0': neg
          '1': pos
---
# A dataset
"""


@pytest.fixture
def repository(make):
    shards = {"part-0": 0, "part-1": 1, "a": 2, "b": 3, "held/x": 4, "old": 5}
    files = {f"easy/{name}.parquet": make.parquet(n) for name, n in shards.items()}
    return files | {"README.md": CARD, "text/rows.csv": b"n,label\n7,1\n8,0\n"}


def rows(ds):
    return np.asarray(ds["n"]).tolist()


def test_a_saved_dataset_after_map_and_shuffle(datasets, tmp_path):
    datasets.Dataset.from_dict({"n": [0, 1, 2, 3]}).save_to_disk(tmp_path / "saved", num_shards=2)
    datasets.load_from_disk(tmp_path / "saved").map(lambda row: {"n": row["n"] + 100}).shuffle(seed=0)
    assert len(list(tmp_path.glob("saved/cache-*"))) == 2
    assert rows(bl.open(tmp_path / "saved")) == rows(bl.open(tmp_path)) == [0, 1, 2, 3]
    assert find_catalog(tmp_path / "saved").unexplained == []
    assert rows(bl.open(tmp_path / "saved/data-00001-of-00002.arrow")) == [2, 3]
    (tmp_path / "saved/data-00001-of-00002.arrow").unlink()
    with pytest.raises(bl.Error, match="lacks data-00001"):
        bl.open(tmp_path / "saved")


def test_a_saved_dataset_dict(datasets, tmp_path):
    parts = {name: datasets.Dataset.from_dict({"n": [n]}) for n, name in enumerate(["validation", "ood", "train"])}
    datasets.DatasetDict(parts).save_to_disk(root := tmp_path / "saved")
    datasets.load_from_disk(root).map(lambda row: {"n": 9})
    assert bl.splits(root) == ["train", "val", "ood"]
    assert rows(bl.open(root, split="ood")) == rows(bl.open(root / "ood")) == [1]
    assert rows(bl.open(root / "validation", split="val")) == [0]


def test_the_cache_of_load_dataset(datasets, make, tmp_path):
    root = make.folder({"a.csv": b"n,m\n1,0\n2,0\n", "b.csv": b"n,m\n3,0\n"})
    files, cache = {"train": str(root / "a.csv"), "test": str(root / "b.csv")}, tmp_path / "cache"
    datasets.load_dataset("csv", data_files=files, cache_dir=str(cache)).map(lambda row: {"n": 9})
    assert {split: rows(bl.open(cache, split=split)) for split in bl.splits(cache)} == {"train": [1, 2], "test": [3]}
    datasets.load_dataset("csv", data_files=files["test"], cache_dir=str(cache))
    with pytest.raises(bl.Error, match="2 datasets, or versions"):
        bl.open(cache, split="train")


def test_a_repository_agrees_with_load_dataset(datasets, make, repository, tmp_path):
    root = make.folder(repository)
    for split, theirs in datasets.load_dataset(str(root), "easy", cache_dir=str(tmp_path / "cache")).items():
        assert rows(bl.open(root, config="easy", split=split)) == list(theirs["n"])


def test_configs(make, repository):
    root = make.folder(repository)
    with pytest.raises(bl.Error, match=r"configs 'easy', 'text'.*config='easy'"):
        bl.open(root, split="train")
    assert bl.splits(root, config="easy") == bl.splits(root / "easy") == ["train", "test", "test_hard"]
    assert rows(bl.open(root / "easy", split="test_hard")) == [3, 2]
    assert rows(bl.open(root / "easy/held")) == [4]
    assert rows(bl.open(root / "easy/old.parquet")) == [5]
    assert names(bl.open(root, config="text")) == names(bl.open(root / "text")) == ["pos", "neg"]
    assert find_catalog(root, config="text").unexplained == ["easy/old.parquet"]
    (root / "README.md").write_bytes(CARD.replace(b"  data_files: text", b"  default: true\n  data_files: text"))
    assert rows(bl.open(root)) == [7, 8]


def test_configs_that_are_folders_of_pictures(make):
    card = b"---\nconfigs:\n- config_name: a\n  data_dir: a\n- config_name: b\n  data_files: b/**\n---\n"
    root = make.folder(make.pictures("a/cat/1.png", "a/dog/1.png", "b/ant/1.png", "b/bee/1.png") | {"README.md": card})
    assert names(bl.open(root, config="a")) == names(bl.open(root / "a")) == ["cat", "dog"]
    assert names(bl.open(root, config="b")) == ["ant", "bee"]


def test_the_hub_cache_opens_its_current_snapshot(make):
    root = make.folder({"blobs/1": make.parquet(1), "blobs/2": make.parquet(2), "refs/main": b"aaa"})
    for revision, blob in (("aaa", "2"), ("bbb", "1")):
        (root / f"snapshots/{revision}/data").mkdir(parents=True)
        os.symlink(f"../../../blobs/{blob}", root / f"snapshots/{revision}/data/train-00000-of-00001.parquet")
    assert rows(bl.open(root, split="train")) == rows(bl.open(root.parent)) == [2]
    assert rows(bl.open(root / "snapshots/bbb")) == [1]
    (root / "refs/main").unlink()
    with pytest.raises(bl.Error, match="several revisions") as error:
        bl.open(root)
    assert list(map(rows, suggested(error))) == [[2], [1]]


@pytest.mark.parametrize("name", ["README.md", "state.json"])
@pytest.mark.parametrize("content", [b"", b"<html>", b"---\ntitle: x\n---\n", b"[]", b"\xff"])
def test_markers_that_are_there_by_chance(make, name, content):
    assert rows(bl.open(make.folder({name: content, "rows.parquet": make.parquet(1)}))) == [1]
