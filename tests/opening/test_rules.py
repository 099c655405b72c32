"""The six rules of docs/reference/opening.md, on miniatures of the downloads that break them."""

import gzip
import json
import lzma
import struct

import numpy as np
import pytest

import batchline as bl
from batchline.codecs.audio import encode_wav
from batchline.opening.discovery import find_catalog
from tests.dataset_files import names, numbers, suggested

WAV = encode_wav(np.zeros(8000, np.float32), 8000)
M4A = b"\0\0\0\x18ftypM4A \0\0\2\0isomiso2" + bytes(200)


def tree(make, paths, **more):
    return make.folder(make.pictures(*paths.split()), **more)


def column(ds, name="n"):
    return np.asarray(ds[name]).tolist()


def sizes(source):
    return {split: len(bl.open(source, split=split)) for split in bl.splits(source)}


# What data says about itself outranks its folder names.


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("testing_list.txt", "cat/a001.png\r\ndog/b001.png\r\n"),
        ("meta/train.txt", "cat/a001\ndog/b001\n"),
        ("train_test_split.txt", "1 1\n2 0\n"),
        ("list_eval_partition.txt", "a001.png 0\nb001.png 1\n"),
        ("info.csv", "\ufefffile,split\na001.png,train\nb001.png,test\n"),
        ("labels.csv", "file,label\na001.png,tabby\nb001.png,pug\n"),
    ],
)
def test_a_list_that_knows_more_than_the_folders_is_not_ignored(make, name, text):
    root = make.folder(make.pictures("cat/a001.png", "dog/b001.png", "dog/b002.png") | {name: text.encode()})
    with pytest.raises(bl.Error, match=f"{name} gives.*format='folder'"):
        bl.open(root)
    assert names(bl.open(root, format="folder")) == ["cat", "dog", "dog"]


def test_a_list_that_agrees_with_the_folders_changes_nothing(make):
    table = {"labels.csv": b"file,label\na001.png,cat\nb001.png,dog\n"}
    assert names(bl.open(make.folder(make.pictures("cat/a001.png", "dog/b001.png") | table))) == ["cat", "dog"]


def test_a_split_in_parts_is_not_taken_for_one_of_them(make):
    root = make.folder(make.pictures("train.X1/a/1.png", "train.X2/b/2.png", "val.X/a/3.png", "val.X/b/4.png"))
    with pytest.raises(bl.Error, match="join them") as error:
        bl.open(root, split="train")
    assert names(eval(str(error.value).partition("join them: ")[2].rstrip("."))) == ["a", "b"]


def test_rows_that_are_spans_are_not_taken_for_whole_files(make):
    rows = (json.dumps({"path": "long.wav", "offset": n / 2, "duration": 0.5}) + "\n" for n in range(2))
    root = make.folder({"long.wav": WAV, "spans.jsonl": "".join(rows).encode()})
    with pytest.raises(bl.Error, match="have an offset") as error:
        bl.open(root / "spans.jsonl")
    assert [len(ds) for ds in suggested(error)] == [2]


# Every file that could be data is in a row, or opening raises.


def test_tars_of_tars_beside_a_flat_tar(make):
    classes = {f"n0{c}.tar": make.tar(make.pictures(f"n0{c}_1.JPEG", f"n0{c}_2.JPEG")) for c in (1, 2)}
    val = make.tar(make.pictures("v_1.JPEG", "v_2.JPEG", "v_3.JPEG"))
    packed = make.folder({"BIG2012_img_train.tar": make.tar(classes), "BIG2012_img_val.tar": val})
    mixed = make.folder({f"train/{name}": data for name, data in classes.items()} | {"val.tar": val}, name="mixed")
    for root in (packed, mixed):
        assert sizes(root) == {"train": 4, "val": 3}
        assert names(bl.open(root, split="train")) == ["n01", "n01", "n02", "n02"]
        assert names(bl.open(root, split="val")) is None


def test_a_class_that_is_still_packed(make):
    root = make.folder(make.pictures("cat/a.png") | {"dog.zip": make.zip(make.pictures("b.png", "c.png"))})
    assert names(bl.open(root)) == ["cat", "dog", "dog"]


@pytest.mark.parametrize("name", ["pets.zip", "pets.tar", "pets.tar.gz"])
@pytest.mark.parametrize("place", ["pets/", "pets/pets/"])
@pytest.mark.parametrize("fault", ["missing", "cut", None])
def test_a_partial_copy_never_wins_over_its_archive(make, cache_folder, name, place, fault):
    files = make.pictures(*(f"{c}/{n}.png" for c in ("cat", "dog") for n in range(3)))
    members = {f"pets/{path}": data for path, data in files.items()} | {"README": b"Pets"}
    archive = make.zip(members) if name.endswith("zip") else make.tar(members, name[9:])
    if fault:
        files["dog/2.png"] = files["dog/2.png"][:20]
    root = make.folder({place + path: data for path, data in files.items() if fault != "missing" or path < "dog/1"})
    (root / name).write_bytes(archive)
    if fault is None:
        assert numbers(bl.open(root)) == list(range(6))
        assert max(path.stat().st_size for path in cache_folder.rglob("*") if path.is_file()) < 4096
        return
    with pytest.raises(bl.Error, match="incomplete or has been changed") as error:
        bl.open(root)
    assert [len(ds) for ds in suggested(error)] == [6, 4 if fault == "missing" else 6]


def test_an_archive_whose_pictures_were_sorted_into_folders_is_not_counted_again(make):
    root = make.folder(make.pictures("cat/a.png", "dog/b.png") | {"raw.zip": make.zip(make.pictures("a.png", "b.png"))})
    with pytest.raises(bl.Error, match=r"raw\.zip is named like"):
        bl.open(root)


@pytest.mark.parametrize(("suffix", "pack"), [(".gz", gzip.compress), (".xz", lzma.compress)])
def test_a_partial_copy_never_wins_over_its_compressed_twin(make, suffix, pack):
    rows = b'{"n": 1}\n{"n": 2}\n'
    root = make.folder({"a.jsonl": rows[:9], f"a.jsonl{suffix}": pack(rows)})
    with pytest.raises(bl.Error, match="its twin") as error:
        bl.open(root)
    assert column(suggested(error)[0]) == [1, 2]
    (root / "a.jsonl").write_bytes(rows)
    assert column(bl.open(root)) == [1, 2]


def test_a_picture_beside_the_class_folders_is_not_dropped(make):
    with pytest.raises(bl.Error, match=r"outside any class folder, such as 7\.png") as error:
        bl.open(tree(make, "7.png " + " ".join(f"{c}/{n}.png" for c in "ab" for n in range(20))))
    assert [len(ds) for ds in suggested(error)] == [40, 1]


def test_pictures_without_a_suffix_among_others(make):
    ds = bl.open(tree(make, "cat/a cat/b.png dog/c.png dog/d"))
    assert (numbers(ds), names(ds)) == ([0, 1, 2, 3], ["cat", "cat", "dog", "dog"])


def test_files_of_no_split_are_splits_of_their_own(make):
    shards = {f"data/{split}-00000-of-00001.parquet": make.parquet(1) for split in ("train", "test", "holdout")}
    assert bl.splits(make.folder(shards)) == ["train", "test", "holdout"]
    tables = dict.fromkeys(("train.csv", "test.csv", "holdout.csv", "sample_submission.csv"), b"n,m\n1,2\n")
    found = find_catalog(make.folder(tables | {"stores.csv": b"city,size\nRome,2\n"}, name="tables"))
    assert (found.split_names, found.unexplained) == (["train", "test", "holdout"], ["stores.csv"])


def test_a_split_in_another_format_is_not_dropped(make):
    with pytest.raises(bl.Error, match="several formats") as error:
        bl.open(make.folder({"train.parquet": make.parquet(1, 2), "test.csv": b"n,m\n3,4\n"}))
    assert sorted(map(len, suggested(error))) == [1, 2]


def test_what_a_format_reads_for_itself_is_explained(make):
    files = {"images-idx3-ubyte": make.idx_images(2), "labels-idx1-ubyte": make.idx_labels(1, 0)}
    assert find_catalog(make.folder(files | {"notes.md": b"#", "blob.xyz": b"\x99" * 9})).unexplained == ["blob.xyz"]


# No label is made up.


@pytest.mark.parametrize(
    ("paths", "labels"),
    [
        ("clips/1.png clips/2.png", None),
        ("images/001.Auk/1.png images/002.Tern/1.png", ["001.Auk", "002.Tern"]),
        ("train-clean-100/19/7/1.png train-clean-100/26/7/1.png", ["19", "26"]),
        ("audio/fold1/a.png audio/fold2/b.png", None),
        ("part_1/cat/a.png part_2/cat/b.png part_2/dog/c.png", ["cat", "cat", "dog"]),
        ("mask/1.png no_mask/1.png", ["mask", "no_mask"]),
        ("left/a.png right/b.png", ["left", "right"]),
        ("id01/v1/1.png id01/v2/1.png id02/v1/1.png id02/v2/1.png", ["id01", "id01", "id02", "id02"]),
    ],
)
def test_which_folders_are_classes(make, paths, labels):
    assert names(bl.open(tree(make, paths))) == labels


def test_a_lone_folder_in_one_split_is_no_class_of_another(make):
    root = tree(make, "train/n01/images/1.png train/n02/images/1.png val/images/1.png test/unknown/1.png")
    assert bl.open(root, split="train").fields["label"].classes == ["n01", "n02"]
    assert names(bl.open(root, split="val")) is names(bl.open(root, split="test")) is None


@pytest.mark.parametrize(
    "paths",
    [
        "imgs/a.jpg imgs/b.jpg outlines/a_mask.png outlines/b_mask.png",
        "noisy/a.png noisy/b.png clean/a.png clean/b.png",
        "A/a.jpg A/b.jpg B/a.png B/b.png",
    ],
)
def test_folders_that_name_roles_are_no_classes(make, paths):
    root = tree(make, paths)
    with pytest.raises(bl.Error, match="parts of each sample") as error:
        bl.open(root)
    joined, as_classes = suggested(error)
    assert (len(joined), len(joined.fields), len(as_classes)) == (2, 3, 4)
    assert names(bl.open(root / "*/*")) is None


def test_the_masks_of_a_split_are_no_split(make):
    with pytest.raises(bl.Error, match="seems to annotate"):
        bl.open(tree(make, "train/1.png train_masks/2.png test/1.png"), split="train")


def test_splits_with_no_class_in_common_are_numbered_apart(make):
    root = tree(make, "train/b/1.png train/d/1.png test/a/1.png test/c/1.png")
    assert column(bl.open(root, split="train"), "label") == column(bl.open(root / "train"), "label") == [0, 1]
    root = make.folder({"train.csv": b"n,label\n1,b\n2,d\n", "test.csv": b"n,label\n1,a\n"}, name="tables")
    assert column(bl.open(root, split="train"), "label") == column(bl.open(root / "train.csv"), "label") == [0, 1]


# One dataset, one answer. See also test_agreement.py.


def test_a_folder_inside_a_split_is_numbered_with_the_other_splits(make):
    root = tree(
        make, "train/images/a/1.png train/images/b/1.png train/images/c/1.png val/images/a/1.png val/images/c/1.png"
    )
    assert column(bl.open(root / "val/images"), "label") == [0, 2]


def test_the_archive_of_one_split_is_numbered_with_those_beside_it(make):
    train, val = make.pictures("a/1.png", "b/1.png", "c/1.png"), make.pictures("a/1.png", "c/1.png")
    root = make.folder({"train.zip": make.zip(train), "val.tar.gz": make.tar(val, "gz")})
    assert column(bl.open(root / "val.tar.gz"), "label") == column(bl.open(root, split="val"), "label") == [0, 2]


# Datasets are never added up, nor splits merged.


@pytest.mark.parametrize(
    "paths",
    [
        "train-00000-of-00001 train-00000-of-00002 train-00001-of-00002",
        "train-00000-of-00001-ab12 train-00000-of-00001-cd34",
        "train train-00000-of-00001",
        "easy/train-00000-of-00001 hard/train-00000-of-00001",
        "1.0.0/rows 2.0.0/rows",
        "rows_v1 rows_v2",
    ],
)
def test_two_configs_versions_or_generations_are_not_added_up(make, paths):
    root = make.folder({f"{path}.parquet": make.parquet(n) for n, path in enumerate(paths.split())})
    with pytest.raises(bl.Error, match="more than one dataset") as error:
        bl.open(root)
    assert sorted(n for ds in suggested(error) for n in column(ds)) == list(range(len(paths.split())))


@pytest.mark.parametrize("paths", ["year=2020/a year=2021/a", "2020/01/a 2020/02/a", "shard_0/a shard_1/a", "a b"])
def test_partitions_and_shards_are_one_dataset(make, paths):
    assert column(bl.open(make.folder({f"{p}.parquet": make.parquet(n) for n, p in enumerate(paths.split())}))) == [
        0,
        1,
    ]


@pytest.mark.parametrize("homes", ["color gray", "v1 v2", "en/train fr/train"])
def test_two_copies_of_the_classes_are_not_added_up(make, homes):
    with pytest.raises(bl.Error, match="seem to be datasets") as error:
        bl.open(tree(make, " ".join(f"{home}/{c}/1.png" for home in homes.split() for c in ("cat", "dog"))))
    assert [names(ds) for ds in suggested(error)[:2]] == [["cat", "dog"]] * 2


@pytest.mark.parametrize(
    "stored",
    [
        "dev-clean dev-other test-clean test-other",
        "test-clean test-other",
        "train dev eval",
        "train val train_val",
        "train2014 train2017 val",
        "train-clean-100 train-clean-360 dev-clean",
        "en_train fr_train",
    ],
)
@pytest.mark.parametrize("form", ["{}/19/7/1.png", "{}.csv", "{}-00000-of-00001.parquet"])
def test_stored_names_that_would_fall_together_stay_apart(make, stored, form):
    content = {"png": make.png, "csv": lambda n: f"n,m\n{n},0\n".encode(), "parquet": make.parquet}[form.split(".")[1]]
    root = make.folder({form.format(name): content(n) for n, name in enumerate(stored.split())})
    assert sorted(bl.splits(root)) == sorted(stored.split())
    for n, name in enumerate(stored.split()):
        ds = bl.open(root, split=name)
        assert (numbers(ds) if "image" in ds else column(ds)) == [n]


def test_numbered_shards_of_a_split_stay_together(make):
    root = make.folder({f"{name}.csv": b"n,m\n1,2\n" for name in ("train_1", "train_2", "train_10", "c4-dev.007")})
    assert sizes(root) == {"train": 3, "val": 1}


# A refusal shows the way on.


@pytest.mark.parametrize(
    ("name", "content", "word"),
    [
        ("a/1.wma", b"0&\xb2u\x8ef\xcf\x11" + bytes(200), "wma"),
        ("data.mdb", struct.pack("<QHHIII", 0, 0, 8, 0, 0xBEEFC0DE, 1).ljust(4096, b"\0"), "LMDB"),
        ("a/1.heic", b"\0\0\0\x18ftypheic" + bytes(50), "HEIF"),
        ("more.7z", b"7z\xbc\xaf\x27\x1c" + bytes(50), "7-Zip"),
    ],
)
@pytest.mark.parametrize("beside", ["nothing", "pictures", "table"])
def test_an_unread_format_is_named(make, name, content, word, beside):
    others = {"nothing": {}, "pictures": make.pictures("a/7.png", "b/8.png"), "table": {"t.csv": b"n,m\n1,2\n3,4\n"}}
    with pytest.raises(bl.Error, match=word) as error:
        bl.open(make.folder({name: content} | others[beside]))
    assert "damaged" not in str(error.value)
    assert [len(ds) for ds in suggested(error)] == ([] if beside == "nothing" else [2])


def test_the_originals_of_converted_clips_are_no_rows(make):
    found = find_catalog(make.folder({"a/1.m4a": M4A, "a/1.wav": WAV, "b/2.m4a": M4A, "b/2.wav": WAV}))
    assert [len(row["audio"]) > 0 for row in found.open()] == [True, True]


def test_a_json_document_is_named(make):
    with pytest.raises(bl.Error, match="JSON Lines"):
        bl.open(make.file("notes.json", b'{"a": [1, 2]}'))


@pytest.mark.parametrize("content", [b"", b"\0\0"])
def test_a_cut_file_of_a_field_is_not_dropped(make, content):
    with pytest.raises(bl.Error, match="images-idx4-ubyte"):
        bl.open(make.folder({"images-idx4-ubyte": content, "labels-idx1-ubyte": make.idx_labels(1, 0)}))
