"""One dataset has one answer, however it is packed or named, and no media file goes missing."""

import random

import pytest

import batchline as bl
from batchline.opening.discovery import find_catalog
from tests.dataset_files import numbers

SPLIT_SETS = [
    [None],
    ["train", "val"],
    ["training", "validation", "testing"],
    ["seg_train", "seg_test"],
    ["train", "dev", "eval"],
    ["train", "test", "holdout"],
    ["dev-clean", "test-clean", "test-other"],
]
CLASSES = ["ant", "bee", "cat", "dog 2", "é", "n01", "zebra"]
CLUTTER = {"README.md": b"# Data", ".DS_Store": b"x", "LICENSE": b"Free", "weights.xyz": b"\x99" * 9}


def generated(seed):
    """By stored split, each picture's path and class."""
    rng, splits = random.Random(seed), {}
    has_classes, are_shared = rng.random() < 0.8, rng.random() < 0.7
    above, below = rng.choice(["", "", "images/"]), rng.choice(["", "", "frames/"])
    for number, split in enumerate(rng.choice(SPLIT_SETS)):
        if not has_classes or (number and rng.random() < 0.2):
            classes = [None]
        elif are_shared:
            classes = CLASSES[:5] if number == 0 else rng.sample(CLASSES[:5], rng.randint(1, 3))
            classes = classes + CLASSES[5 : 5 + rng.randint(0, 2)]
        else:
            classes = [f"{name}{number}" for name in rng.sample(CLASSES, 3)]
        start = (f"{split}/" if split else "") + above
        paths = {
            f"{start}{name}/{below}{n}.png" if name else f"{start}{n}.png": name
            for name in classes
            for n in range(rng.randint(1, 3))
        }
        splits[split] = dict(sorted(paths.items()))
    return splits, dict(rng.sample(sorted(CLUTTER.items()), rng.randint(0, 4)))


def answer(ds):
    return numbers(ds), (list(ds["label"]), ds.fields["label"].classes) if "label" in ds else None


@pytest.mark.parametrize("seed", range(60))
def test_every_way_to_a_split_agrees(make, seed):
    splits, clutter = generated(seed)
    paths = [path for own in splits.values() for path in own]
    pictures = make.pictures(*paths)
    files = pictures | clutter
    wrapped = {f"set-1/inner/{path}": data for path, data in files.items()}
    root = make.folder(files, name="a/data")
    sources = [
        root,
        make.folder(wrapped, name="b"),
        make.folder({"data.zip": make.zip(files)}, name="c") / "data.zip",
        make.folder({"data.tgz": make.tar(wrapped, "gz")}, name="d"),
        make.folder(wrapped | {"set-1.tar": make.tar(wrapped)}, name="e"),
    ]
    if None not in splits:
        by_split = {f"{name}.zip": make.zip({path: pictures[path] for path in own}) for name, own in splits.items()}
        sources.append(apart := make.folder(by_split, name="f"))
    assert len(bl.splits(root)) == len(splits.keys() - {None})
    assert all(bl.splits(source) == bl.splits(root) for source in sources)
    for split, own in splits.items():
        rows, labels = expected = answer(bl.open(root, split=split))
        assert rows == [paths.index(path) for path in own]
        assert (labels and [labels[1][label] for label in labels[0]]) == (
            list(own.values()) if any(own.values()) else None
        )
        assert all(answer(bl.open(source, split=split)) == expected for source in sources)
        if split:
            assert answer(bl.open(root / split)) == answer(bl.open(apart / f"{split}.zip")) == expected
            assert answer(bl.open(root, split=find_catalog(root).choose(split)[0])) == expected


@pytest.mark.parametrize("seed", range(150))
def test_in_any_tree_each_picture_is_in_one_row_or_opening_raises(make, seed):
    rng = random.Random(seed)
    words = rng.sample(["train", "val", "test", "dev", "cat", "dog", "images", "masks", "v1", "v2", "fold1", "x"], 4)
    paths = {"/".join([*rng.choices(words, k=rng.randint(0, 3)), f"{n}.png"]) for n in range(rng.randint(1, 9))}
    files = make.pictures(*sorted(paths))
    outcomes = []
    for source in (make.folder(files, name="a/data"), make.folder({"data.tar": make.tar(files)}, name="b")):
        outcome = {}
        for split in bl.splits(source) or [None]:
            try:
                outcome[split] = answer(bl.open(source, split=split))
            except bl.Error as error:
                assert "bl.open(" in str(error) or "files=" in str(error)
                outcome[split] = None
        outcomes.append(outcome)
    assert outcomes[0] == outcomes[1]
    rows = [row for found in outcomes[0].values() if found for row in found[0]]
    assert len(rows) == len(set(rows))
    assert None in outcomes[0].values() or sorted(rows) == list(range(len(files)))
