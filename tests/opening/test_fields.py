import pickle
import shutil

import numpy as np
import pytest

import batchline as bl
from batchline.formats.labels import numbering
from batchline.opening import catalog, recipe
from batchline.opening.api import source_paths


def labels(ds):
    return np.asarray(ds["label"]).tolist()


@pytest.mark.parametrize(
    ("names", "numbers", "classes"),
    [
        (["b", "10", "9", "B"], [3, 0, 1, 2], ["10", "9", "B", "b"]),
        (["003", "1"], [3, 1], ["0", "1", "2", "003"]),
        (["7", "07"], [1, 0], ["07", "7"]),
        (["-1", "1"], [-1, 1], None),
        (["9000000000"], [9000000000], None),
    ],
)
def test_numbering(names, numbers, classes):
    assert numbering(names) == (dict(zip(names, numbers, strict=True)), classes)


def test_text_labels_are_numbered_over_all_splits(make):
    root = make.folder(
        {"train.csv": b"n,breed\n1,pug\n2,akita\n", "val.csv": b"n,breed\n1,pug\n", "test.csv": b"n,m\n1,2\n"}
    )
    ds = bl.open(root, split="val", label="breed")
    assert (labels(ds), ds.fields["label"].classes, ds.fields["label"].dtype) == ([1], ["akita", "pug"], np.int64)
    assert labels(bl.open(root / "val.csv", label="breed")) == [1]
    with pytest.raises(bl.Error, match="'n', 'breed'"):
        bl.open(root, split="val", label="bread")


def test_a_split_whose_names_all_look_like_numbers(make):
    root = make.folder({"train.csv": b"n,label\n1,7\n2,x\n", "val.csv": b"n,label\n1,7\n"})
    assert labels(bl.open(root, split="val")) == labels(bl.open(root, split="train"))[:1] == [0]


def test_a_missing_label_fails_its_own_row_unless_filled(make):
    path = make.file("d.jsonl", b'{"n": 1, "label": "cat"}\n{"n": 2}\n')
    ds = bl.open(path)
    assert ds[0]["label"] == 0
    with pytest.raises(bl.RecordError, match="Row 1"):
        ds[1]
    assert labels(bl.open(path, fill={"label": "ant"})) == [1, 0]


def test_choosing_another_label_keeps_the_stored_one(make):
    ds = bl.open(make.file("d.csv", b"label,kind\n5,b\n6,a\n"), label="kind")
    assert (labels(ds), list(ds["stored_label"])) == ([1, 0], [5, 6])


def test_classes_fix_the_order(make):
    root = make.folder(make.pictures("cat/1.png", "dog/1.png"))
    assert labels(bl.open(root, classes=["dog", "eel", "cat"])) == [2, 0]
    for classes in (["dog"], ["dog", "cat", "dog"], "dog", {"cat", "dog"}):
        with pytest.raises(bl.Error, match="classes="):
            bl.open(root, classes=classes)


def test_classes_name_bare_integers(make):
    path = make.file("labels-idx1-ubyte", make.idx_labels(2, 0))
    ds = bl.open(path, classes=["a", "b", "c"])
    assert (labels(ds), ds.fields["label"].classes) == ([2, 0], ["a", "b", "c"])
    with pytest.raises(bl.Error, match="label 2 is outside 0 to 1"):
        labels(bl.open(path, classes=["a", "b"]))


def test_a_pickle_holds_the_source_and_opens_it_once(make, monkeypatch, tmp_path):
    monkeypatch.chdir(make.folder(make.pictures(*(f"c{n % 7}/{n}.png" for n in range(200)))))
    ds = bl.open(".", classes=[f"c{n}" for n in reversed(range(7))])[5:].map(image=[bl.Decode(mode="gray")])
    data = pickle.dumps(ds)
    assert len(data) < 2000
    assert source_paths(ds) == [(tmp_path / "data").as_posix()]
    monkeypatch.chdir("/")
    opened, real = [], catalog.SourceCatalog.open
    monkeypatch.setattr(catalog.SourceCatalog, "open", lambda *args: opened.append(1) or real(*args))
    again = pickle.loads(data)
    assert (len(opened), labels(again), list(again.ids)) == (1, labels(ds), list(ds.ids))
    assert np.array_equal(again[3]["image"], ds[3]["image"])


@pytest.mark.parametrize("changed", ["images-idx3-ubyte", "labels-idx1-ubyte", "pictures"])
def test_a_pickle_refuses_changed_data(make, changed):
    root = make.folder({"images-idx3-ubyte": make.idx_images(2), "labels-idx1-ubyte": make.idx_labels(1, 0)})
    pictures = make.folder(make.pictures("a.png"), name="pictures")
    data = pickle.dumps([bl.open(root / "images-idx3-ubyte"), bl.open(pictures)])
    if changed == "pictures":
        (pictures / "a.png").rename(pictures / "b.png")
    else:
        (root / "new").write_bytes((root / changed).read_bytes()[:-1] + b"\3")
        (root / "new").replace(root / changed)
    with pytest.raises(bl.Error, match="has changed since"):
        pickle.loads(data)


def test_a_pickle_takes_an_identical_copy(make, packing):
    files = {"images-idx3-ubyte": make.idx_images(2), "labels-idx1-ubyte": make.idx_labels(1, 0)}
    data = pickle.dumps(bl.open(make.packed(packing, files)))
    shutil.copytree((make.root / "data").rename(make.root / "old"), make.root / "data", copy_function=shutil.copy)
    assert labels(pickle.loads(data)) == [1, 0]


def test_a_copy_of_large_data_is_taken_only_on_another_machine(make, monkeypatch):
    monkeypatch.setattr(recipe, "COMPARED_BYTES", 8)
    data = pickle.dumps(bl.open(path := make.file("a.idx", make.idx(1, 2))))
    make.file("copy", make.idx(1, 2)).replace(path)
    with pytest.raises(bl.Error, match="has changed since"):
        pickle.loads(data)
    monkeypatch.setattr("batchline.opening.recipe.host_name", lambda: "elsewhere")
    assert len(pickle.loads(data)) == 2
    make.file("copy", make.idx(1, 3)).replace(path)
    with pytest.raises(bl.Error, match="has changed since"):
        pickle.loads(data)


@pytest.mark.filterwarnings("error")
def test_half_precision_labels_are_classes(tmp_path):
    np.savez(tmp_path / "data.npz", x=np.zeros((2, 3)), label=np.array([2, 0], np.float16))
    assert bl.open(tmp_path / "data.npz").fields["label"].kind == "class"
