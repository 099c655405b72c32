"""The mechanism of layouts, tried with the example of docs/reference/custom-formats.md."""

import os
import pickle
import re
import subprocess
import sys
import types

import numpy as np
import pytest

import batchline as bl
from batchline.layouts import table
from batchline.layouts.base import BuiltSplit, LayoutMatch
from batchline.opening.discovery import find_catalog
from tests.dataset_files import names, numbers
from tests.examples.pages import blocks

LISTS = {
    "lists/breeds.txt": b"\xef\xbb\xbfpug\r\nakita\r\n",
    "lists/train.txt": b"b pug\na akita\n\n",
    "lists/dev.txt": b"c akita",
}


@pytest.fixture
def install(monkeypatch):
    def add(find, *markers, archives=()):
        monkeypatch.setitem(sys.modules, "tests.a_layout", types.SimpleNamespace(find=find))
        monkeypatch.setattr(table, "LAYOUTS", [table.LayoutEntry("Mine", "tests.a_layout", markers, archives)])

    return add


@pytest.fixture
def kennel(make, monkeypatch):
    """The files of the example, with its layout in the table."""
    module, entry = blocks("docs/reference/custom-formats.md", "python")[2:]
    exec(module, vars(code := types.ModuleType("kennel")))
    monkeypatch.setitem(sys.modules, "batchline.layouts.kennel", code)
    monkeypatch.setattr(table, "LAYOUTS", [*table.LAYOUTS, eval(entry.strip().rstrip(","), vars(table))])
    return make.pictures("photos/a.jpg", "photos/b.jpg", "photos/c.jpg", "photos/unlisted.jpg") | LISTS


def only(files, folder):
    return {path: data for path, data in files.items() if path.startswith(folder)}


@pytest.mark.parametrize(
    "form", ["folder", "wrapper", "zip", "wrapped tar", "downloads", "one download", "half", "twins", "list"]
)
def test_a_layout_sees_the_same_files_in_any_form(make, kennel, form):
    wrapped = {f"x/kennel/{path}": data for path, data in kennel.items()}
    downloads = {f"{name}.tar.gz": make.tar(only(kennel, name), "gz") for name in ("photos", "lists")}
    files, typed = {
        "folder": (kennel, ""),
        "wrapper": (wrapped, ""),
        "zip": ({"k.zip": make.zip(kennel)}, "k.zip"),
        "wrapped tar": ({"k.tar": make.tar(wrapped)}, ""),
        "downloads": (downloads, ""),
        "one download": (downloads | {"unrelated.zip": b"PK\3\4"}, "photos.tar.gz"),
        "half": (LISTS | {"photos.tar.gz": downloads["photos.tar.gz"]}, ""),
        "twins": (kennel | downloads, ""),
        "list": (downloads, None),
    }[form]
    root = make.folder(files)
    source = [root / name for name in files] if typed is None else root / typed
    found = find_catalog(source)
    assert (found.layout, found.split_names, found.unexplained) == ("Kennel", ["train", "val"], [])
    ds = pickle.loads(pickle.dumps(bl.open(source, split="train")))
    assert (numbers(ds), list(ds["label"]), list(ds.ids)) == ([1, 0], [0, 1], ["photos/b", "photos/a"])
    assert names(bl.open(source, split="dev")) == ["akita"]


def test_a_split_is_reached_by_the_path_of_its_list(make, kennel):
    root = make.folder(kennel)
    assert (numbers(ds := bl.open(root / "lists/dev.txt")), list(ds["label"])) == ([2], [1])
    assert bl.splits(root / "lists") == bl.splits(root / "photos") == ["train", "val"]
    assert len(bl.open(root / "photos", format="folder")) == 4
    assert numbers(bl.open(root / "photos/unlisted.jpg")) == [3]


def test_options(make, kennel):
    root = make.folder(kennel)
    assert list(bl.open(root, split="val", labels=False).fields) == ["image"]
    with pytest.raises(bl.Error, match="Did you mean 'labels'"):
        bl.open(root, split="val", lables=False)


def test_files_that_the_layout_does_not_know_are_unexplained(make, kennel):
    found = find_catalog(make.folder(kennel | make.pictures("more/1.png") | {"notes.md": b"#"}))
    assert found.unexplained == ["more/1.png"]


def test_a_dataset_beside_other_data_raises(make, kennel):
    for name, other in (
        ("two", {f"v2/{path}": data for path, data in kennel.items()}),
        ("one", {"t.csv": b"a,b\n1,2\n"}),
    ):
        root = make.folder({f"v1/{path}": data for path, data in kennel.items()} | other, name=name)
        with pytest.raises(bl.Error, match=re.escape(f"bl.open('{root.as_posix()}/v1')")):
            bl.open(root, split="train")


def test_a_pickle_refuses_a_changed_list(make, kennel):
    data = pickle.dumps(bl.open(root := make.folder(kennel), split="val"))
    (root / "lists/dev.txt").write_bytes(b"c pug")
    with pytest.raises(bl.Error, match="has changed since"):
        pickle.loads(data)


def test_datasets_in_the_folders_of_splits_are_its_splits(make, install):
    def find(files):
        return LayoutMatch(
            "", {None: BuiltSplit(lambda: files.dataset(files.paths(kind="image"), label=files.lines("tags")))}
        )

    install(find, "tags")
    root = make.folder(
        make.pictures("train/1.png", "train/2.png", "dev/1.png") | {"train/tags": b"a\nb", "dev/tags": b"b"}
    )
    assert bl.splits(root) == ["train", "val"]
    assert list(bl.open(root, split="val")["label"]) == list(bl.open(root / "dev")["label"]) == [1]


def test_tars_of_tars_and_a_cached_index(make, install):
    builds = []

    def find(files):
        def index():
            builds.append(1)
            return {"order": np.array(files.json("devkit/order.json"))}

        def build():
            paths = files.paths("big_train/", "image")
            return files.dataset([paths[row] for row in files.cached("order", ["devkit/order.json"], index)["order"]])

        return LayoutMatch("", {"train": BuiltSplit(build, ["big_train/"])})

    install(find, "devkit/order.json", archives=["big_*.tar", "devkit.tar.gz"])
    classes = {f"n{c}.tar": make.tar({f"{n}.png": make.png(2 * c + n) for n in (0, 1)}) for c in (0, 1)}
    root = make.folder(
        {"big_train.tar": make.tar(classes), "devkit.tar.gz": make.tar({"devkit/order.json": b"[3,0,2,1]"}, "gz")}
    )
    for source in (root, root / "big_train.tar"):
        ds = bl.open(source)
        assert (numbers(ds), ds.ids[0]) == ([3, 0, 2, 1], "big_train/n1/1")
    assert builds == [1]


def test_a_marker_that_begins_above_the_source(make, install):
    def find(files):
        found = {path.split("/")[0]: path for path in files.glob("*/_notes.json")}
        return LayoutMatch(
            "",
            {
                name: BuiltSplit(lambda path=path: bl.Dataset({"n": files.json(path)}), [f"{name}/", path])
                for name, path in found.items()
            },
        )

    install(find, "*/_notes.json")
    root = make.folder({"train/_notes.json": b"[1]", "valid/_notes.json": b"[2]"})
    for ds in (bl.open(root, split="val"), bl.open(root / "valid"), bl.open(root / "valid/_notes.json")):
        assert list(ds["n"]) == [2]


def test_stored_names_listed_files_and_paths_that_leave_the_dataset(make, install):
    outside = make.folder(make.pictures("far.png") | {"cut.zip": b"PK\3\4"}, name="elsewhere") / "far.png"

    def find(files):
        split = BuiltSplit(lambda: files.dataset(files.lines("list")))
        return LayoutMatch("", {"test-other": split}, ["list"], lambda: files.lines("list"), keeps_names=True)

    install(find, "list")
    root = make.folder(make.pictures("a.png", "b.png") | {"list": f"b.png\n{outside}\n../elsewhere/far.png".encode()})
    found = find_catalog(root)
    assert (found.split_names, found.unexplained) == (["test-other"], ["a.png"])
    assert numbers(found.open("test")) == [1, 0, 0]


def test_a_layout_is_asked_only_about_what_could_be_part_of_it(make, monkeypatch):
    asked = []
    monkeypatch.setitem(sys.modules, "tests.a_layout", types.SimpleNamespace(find=lambda files: asked.append(files)))
    root = make.folder(make.pictures("near/1.png", "far/down/1.png") | {"marker": b"!", "lists/a.csv": b"a,b\n1,2\n"})
    (root / "arrays").mkdir()
    np.save(root / "arrays/x.npy", np.arange(3))

    def is_asked(path, **entry):
        monkeypatch.setattr(table, "LAYOUTS", [table.LayoutEntry("Mine", "tests.a_layout", ["marker"], **entry)])
        asked.clear()
        assert len(bl.open(root / path))
        return bool(asked)

    assert [is_asked(path, parts="near|lists") for path in ("near", "lists", "lists/a.csv", "far/down")] == [1, 1, 1, 0]
    assert not is_asked("arrays") and is_asked("arrays", has_data_files=True)
    assert not is_asked("arrays/x.npy", has_data_files=True)


def test_an_ordinary_folder_imports_no_layout(make):
    root = make.folder(make.pictures("a/1.png", "b/1.png"), name="w/x/y/z/data")
    script = f"import sys, batchline as bl; bl.open({str(root)!r}); print(*sorted(sys.modules))"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True, env=os.environ).split()
    assert {name.split(".")[2] for name in loaded if name.startswith("batchline.layouts.")} == {
        "base",
        "finding",
        "table",
    }
