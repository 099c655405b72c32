import os

import numpy as np
import pytest

import batchline as bl
from batchline.codecs.audio import encode_wav
from batchline.opening.discovery import find_catalog
from batchline.storage.loose_files import LooseFiles
from batchline.storage.paths import Paths, pack
from tests.dataset_files import names

WAV = encode_wav(np.zeros(8, np.float32), 8000)


def test_class_folders(make, packing):
    files = make.pictures("a-b/x.png", "a/10.PNG", "a/2.png", "a/deep/é.1.png", "b/x.png")
    clutter = [".ipynb_checkpoints/x.png", "a/._2.png", "__MACOSX/a/._2.png", ".DS_Store", "a/notes.txt"]
    found = find_catalog(make.packed(packing, files | dict.fromkeys(clutter, b"junk")))
    ds = found.open()
    assert list(ds.ids) == ["a-b/x", "a/10", "a/2", "a/deep/é.1", "b/x"]
    assert names(ds) == ["a-b", "a", "a", "a", "b"]
    assert ds.fields["label"].classes == ["a", "a-b", "b"]
    assert np.array_equal(np.asarray(ds["image"]), [make.pixels(number) for number in range(5)])
    assert found.left_out == {"hidden": 4, "other": 1}


def test_an_archives_wrapping_folder_is_no_class(make):
    files = make.pictures("flowers/rose/1.png", "flowers/tulip/1.png") | {"README": b"hello"}
    assert names(bl.open(make.packed("zip", files))) == ["rose", "tulip"]


def test_an_archive_for_each_class(make):
    root = make.folder({f"{name}.tar": make.tar(make.pictures("1.png", "2.png")) for name in ("cat", "dog")})
    assert names(bl.open(root)) == ["cat", "cat", "dog", "dog"]
    (root / "eel.tar").write_bytes(b"<html>Not found</html>")
    with pytest.raises(bl.Error, match=r"eel\.tar is a web page"):
        bl.open(root)


def test_splits_share_one_numbering(make, packing):
    source = make.packed(
        packing, make.pictures("train/cat/1.png", "train/train/1.png", "val/train/1.png", "test/1.png")
    )
    assert list(bl.open(source, split="val")["label"]) == [1]
    assert list(bl.open(source, split="test").fields) == ["image"]
    if packing == "folder":
        assert list(bl.open(source / "val")["label"]) == [1]


def test_a_folder_inside_one_of_its_own_name_is_no_class(make):
    root = make.folder(make.pictures("train/train/a/1.png", "train/train/b/1.png", "test/test/1.png"))
    assert names(bl.open(root, split="train")) == names(bl.open(root / "train")) == ["a", "b"]
    assert list(bl.open(root, split="test").fields) == ["image"]


@pytest.mark.parametrize("word", ["extra", "test"])
def test_a_folder_inside_one_class_is_no_split(make, word):
    root = make.folder(make.pictures("cat/1.png", f"cat/{word}/1.png", "dog/1.png"))
    assert names(bl.open(root)) == ["cat", "cat", "dog"]


def test_pictures_beside_a_lone_split_are_not_dropped(make):
    root = make.folder(make.pictures(*(f"{n}.png" for n in range(5)), "test/1.png"))
    assert {split: len(bl.open(root, split=split)) for split in bl.splits(root)} == {"test": 1, "other": 5}


def test_a_list_of_pictures_is_one_dataset_whatever_their_splits(make):
    paths = ["val/dog/1.png", "train/cat/1.png", "val/cat/1.png"]
    root = make.folder(make.pictures(*paths))
    ds = bl.open([root / path for path in paths])
    assert names(ds) == ["dog", "cat", "cat"]
    assert np.array_equal(np.asarray(ds["image"]), [make.pixels(number) for number in range(3)])


def test_a_copy_inside_the_folder_counts_once(make):
    assert names(bl.open(make.folder(make.pictures("a/1.png", "b/1.png", "data/a/1.png", "data/b/1.png")))) == [
        "a",
        "b",
    ]


def test_arrays_beside_class_folders_are_left_out_however_large(make):
    root = make.folder(make.pictures("a/1.png", "b/1.png"))
    np.save(root / "features.npy", np.zeros((2, 999)))
    assert names(bl.open(root)) == ["a", "b"]


@pytest.mark.parametrize("to", ["png", "parquet"])
def test_an_export_inside_its_source_is_left_out(make, to):
    root = make.folder(make.pictures("a/1.png", "b/1.png"))
    ds = bl.open(root)
    bl.export(ds, root / "out", to=to)
    bl.export({"train": ds, "test": ds[:1]}, root / "both", to=to)
    assert names(bl.open(root)) == ["a", "b"]
    assert bl.splits(root / "both") == ["train", "test"]


def test_an_export_can_be_a_split_beside_others(make):
    root = make.folder(make.pictures("val/a/1.png", "val/b/1.png"))
    bl.export(bl.open(root)[:1], root / "train", to="png")
    assert [len(bl.open(root, split=split)) for split in ("train", "val")] == [1, 2]


def test_integer_folders_keep_their_numbers(make):
    ds = bl.open(make.folder(make.pictures("0/a.png", "10/a.png", "2/a.png")))
    assert (list(ds["label"]), names(ds)) == ([0, 10, 2], ["0", "10", "2"])


def test_lone_files_globs_and_lists(make):
    root = make.folder(make.pictures("cat/1.png", "cat/2.png", "dog/1.png", "bare"))
    assert list(bl.open(root / "cat/2.png").fields) == list(bl.open(root / "cat/*.png").fields) == ["image"]
    assert np.array_equal(bl.open(root / "bare")[0]["image"], make.pixels(3))
    assert list(bl.open([root / "bare", root / "dog/1.png"]).ids) == ["bare", "dog/1"]
    assert names(bl.open(root / "**/*.png")) == ["cat", "cat", "dog"]
    assert names(bl.open([root / "dog/1.png", root / "cat/1.png"])) == ["dog", "cat"]


def test_strays_beside_class_folders(make):
    found = find_catalog(
        make.folder(make.pictures("a/1.png", "b/1.png", "preview.png") | {"labels.csv": b"a,b\n1,2\n" * 99})
    )
    assert (len(found.open()), found.left_out) == (2, {"other": 2})
    with pytest.raises(bl.Error, match="2 media files outside any class folder"):
        bl.open(make.folder(make.pictures("1.png", "2.png", "thumbs/1.png"), name="flat"))
    with pytest.raises(bl.Error, match="4 media files outside any class folder"):
        bl.open(make.folder(make.pictures(*(f"{'more/' * (n > 3)}{n}.png" for n in range(9))), name="half"))


def test_links_are_followed_and_loops_end(make):
    root, elsewhere = make.folder(make.pictures("cat/1.png")), make.folder(make.pictures("1.png"), name="elsewhere")
    (root / "dog").symlink_to(elsewhere)
    (root / "cat/back").symlink_to(root)
    (root / "cat/far").symlink_to(root.parent)
    (root / "cat/self").symlink_to("self")
    (root / "cat/2.png").symlink_to("gone.png")
    ds = bl.open(root)
    assert list(ds.ids) == list(bl.open(root / "**/*.png").ids) == ["cat/1", "cat/2", "dog/1"]
    assert list(bl.open(root / "c*/**/1.png").ids) == ["cat/1"]
    with pytest.raises(bl.RecordError, match=r"cat/2\.png cannot be read"):
        ds[1]


def test_a_clone_without_its_large_files(make):
    pointer = b"version https://git-lfs.github.com/spec/v1\n"
    root = make.folder({"a.png": pointer, "b.png": pointer})
    with pytest.raises(bl.Error, match="Git LFS pointer"):
        bl.open(root)
    (root / "c.png").write_bytes(make.png())
    assert len(bl.open(root)) == 3


def test_images_with_audio(make):
    root = make.folder(make.pictures("a/1.png", "b/1.png") | {"a/1.wav": WAV, "b/1.wav": WAV})
    assert list(bl.open(root).fields) == ["image", "audio", "label"]
    (root / "b/2.wav").write_bytes(WAV)
    with pytest.raises(bl.Error, match='media="audio"'):
        bl.open(root)
    assert names(bl.open(root, media="audio")) == ["a", "b", "b"]


def test_metadata_tables(make, packing):
    table = {"train/metadata.csv": b"file_name,label\nb.png,dog\nx/a.png,cat\n"}
    source = make.packed(packing, make.pictures("train/x/a.png", "train/b.png", "test/c.png") | table)
    ds = bl.open(source, split="train")
    assert names(ds) == ["dog", "cat"]
    assert np.array_equal(ds[0]["image"], make.pixels(1))
    assert len(bl.open(source, split="test")) == 1


@pytest.mark.parametrize("kind", ["zip", "zip-stored"])
def test_a_damaged_zip_member_fails_alone(make, kind):
    path = make.packed(kind, make.pictures("a.png", "b.png"))
    content = bytearray(path.read_bytes())
    content[70] ^= 1
    path.write_bytes(content)
    ds = bl.open(path)
    assert np.array_equal(ds[0]["image"], make.pixels(0))
    with pytest.raises(bl.RecordError, match=r"all\.zip/b\.png is damaged"):
        ds[1]


def test_opening_touches_few_files(make, monkeypatch):
    root = make.folder(make.pictures("a/0.png", "b/0.png"))
    for number in range(1, 3000):
        os.link(root / "a/0.png", root / f"b/{number}.png")
        os.link(root / "a/0.png", root / f"b/{number}.mask")
        if number == 9:
            bl.open(root)  # imports all that such a folder needs
    touched = []
    for name in ("open", "stat"):
        real = getattr(os, name)
        monkeypatch.setattr(
            os, name, lambda path, *rest, real=real, **more: touched.append(path) or real(path, *rest, **more)
        )
    assert len(bl.open(root)) == 3001
    assert len(touched) < 40


def test_reading_loose_files_in_one_call(make):
    import numba  # noqa: F401 - the kernel is used once Numba is loaded

    random = np.random.default_rng(0)
    files = {f"d/{n}": random.bytes(size) for n, size in enumerate([5, 0, 900_000, *range(1, 90_000, 7000)])}
    root = make.folder(files)
    blobs = LooseFiles(str(root), Paths(pack([*files, str(root / "d/0"), "gone", "d", "d/0\0"])))
    contents = [*files.values(), files["d/0"]]
    rows = random.integers(0, len(contents), 60)
    assert [bytes(blob) for blob in blobs.fetch(rows)] == [contents[row] for row in rows]
    assert [bytes(blob) for blob in blobs.fetch(rows, 9)] == [contents[row][:9] for row in rows]
    for bad in range(len(contents), len(blobs)):
        with pytest.raises(bl.RecordError, match="cannot be read"):
            blobs.fetch(np.array([0, 3, bad, 3, 3, 3, 3]))
