import bz2
import gzip
import lzma
import os
import subprocess
import sys
import zlib

import numpy as np
import pytest

import batchline as bl
from batchline.opening.discovery import find_catalog
from batchline.storage.files import DiskFile

PACKERS = {"gzip": gzip.compress, "zlib": zlib.compress, "xz": lzma.compress, "bz2": bz2.compress}
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"
PAGE = b"\n<!DOCTYPE html><html><body>Sign in</body></html>"


def numbers(ds):
    return np.asarray(ds["data"])[:, 0].tolist()


@pytest.mark.parametrize("name", ["rows", "rows.gz", "rows.bin"])
@pytest.mark.parametrize("packer", [*PACKERS, None])
def test_compression_is_told_by_content(make, packer, name):
    content = make.idx(4, 5)
    assert numbers(bl.open(make.file(name, PACKERS[packer](content) if packer else content))) == [4, 5]


def test_a_list_keeps_its_order_and_a_folder_counts_naturally(make):
    root = make.folder({f"part-{n}.idx": make.idx(n) for n in (1, 2, 10)})
    assert numbers(bl.open(root)) == numbers(bl.open(root / "part-*")) == [1, 2, 10]
    assert numbers(bl.open([root / "part-10.idx", root / "part-1.idx"])) == [10, 1]
    assert list(bl.open(root).ids) == ["part-1.idx:0", "part-2.idx:0", "part-10.idx:0"]


def test_brace_ranges(make):
    root = make.folder({f"p{n:02}.idx": make.idx(n) for n in range(8, 12)})
    assert numbers(bl.open(root / "p{09..11}.idx")) == [9, 10, 11]
    assert numbers(bl.open(f"{root}/p{{11,08}}.idx::{root}/p09.idx")) == [11, 8, 9]
    with pytest.raises(bl.Error, match=r"p12\.idx does not exist"):
        bl.open(root / "p{08..12}.idx")


def test_names_with_glob_characters_are_meant_literally(make):
    root = make.folder({"a[1].idx": make.idx(1)}, name="set [2] {a,b}")
    assert numbers(bl.open(root / "a[1].idx")) == numbers(bl.open(root / "*.idx")) == [1]


@pytest.mark.parametrize("source", [[], "", 7, [None], "nothing/here", "nothing/*.png", np.zeros((2, 2))])
def test_bad_sources(source):
    with pytest.raises(bl.Error):
        bl.open(source)


def mnist(make, pack=bytes, suffix=""):
    return {
        f"train-images-idx3-ubyte{suffix}": pack(make.idx_images(3)),
        f"train-labels-idx1-ubyte{suffix}": pack(make.idx_labels(2, 0, 1)),
        f"t10k-images-idx3-ubyte{suffix}": pack(make.idx_images(2)),
        f"t10k-labels-idx1-ubyte{suffix}": pack(make.idx_labels(7, 2)),
    }


def test_compressed_files_pair_up_in_any_packing(make, packing):
    source = make.packed(packing, {f"raw/{name}": data for name, data in mnist(make, gzip.compress, ".gz").items()})
    assert bl.splits(source) == ["train", "test"]
    assert np.asarray(bl.open(source, split="t10k")["label"]).tolist() == [7, 2]
    with pytest.raises(bl.Error, match="several splits: 'train', 'test'"):
        bl.open(source)


def test_a_lone_file_finds_a_compressed_sibling(make):
    root = make.folder({"t10k-images-idx3-ubyte": make.idx_images(2)})
    (root / "t10k-labels-idx1-ubyte.gz").write_bytes(gzip.compress(make.idx_labels(7, 2)))
    assert np.asarray(bl.open(root / "t10k-images-idx3-ubyte")["label"]).tolist() == [7, 2]


def test_a_file_in_a_folder_of_its_own_name_finds_its_labels(make):
    root = make.folder({f"{name}/{name}": data for name, data in mnist(make).items()})
    assert list(bl.open(root / "t10k-images-idx3-ubyte/t10k-images-idx3-ubyte")["label"]) == [7, 2]


def test_a_sheet_or_an_export_does_not_hide_the_data_beside_it(make):
    root = make.folder({"images-idx3-ubyte": make.idx_images(17)})
    bl.show(bl.open(root), root / "sheet.png")
    assert len(bl.open(root)) == 17
    (root / "sheet.png").unlink()
    bl.export(bl.open(root)[:2], root / "out", to="png")
    assert (len(bl.open(root)), len(bl.open(root / "out"))) == (17, 2)


def test_twins_count_once(make):
    renamed = {name.replace("-idx", ".idx"): data for name, data in mnist(make).items()}
    nested = {f"{name}/{name}": data for name, data in mnist(make).items()}
    root = make.folder(renamed | nested | mnist(make, gzip.compress, ".gz"))
    assert len(bl.open(root, split="train")) == 3
    assert find_catalog(root).left_out == {"twins": 8}


@pytest.mark.parametrize("kind", ["data", "media", "table"])
def test_an_archive_beside_its_unpacked_copy_counts_once(make, kind):
    files = {
        "data": {"set/a.idx": make.idx(1, 2)},
        "media": make.pictures("set/a.png", "set/b.png"),
        "table": {"rows.csv": b"a,b\n1,2\n3,4\n"},
    }[kind]
    assert len(bl.open(make.folder(files | {"set.zip": make.zip(files), "set.tar.gz": make.tar(files, "gz")}))) == 2


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "empty"),
        (LFS, "Git LFS"),
        (PAGE, "web page"),
        (gzip.compress(PAGE, mtime=0), "web page"),
        (b"\x99" * 50, "damaged"),
    ],
)
@pytest.mark.parametrize("name", ["part-2.idx", "other.idx", "part-2.idx.gz"])
def test_a_bad_file_is_named_alone_and_among_good_ones(make, packing, name, content, words):
    with pytest.raises(bl.Error, match=f"{name}.*{words}"):
        bl.open(make.packed(packing, {"part-1.idx": make.idx(1), name: content, "part-3.idx": make.idx(3)}))
    with pytest.raises(bl.Error, match=f"{name}.*{words}"):
        bl.open(make.folder({name: content}, name="alone") / name)


@pytest.mark.parametrize("name", ["t10k-images-idx3-ubyte.gz", "t10k-labels-idx1-ubyte.gz"])
@pytest.mark.parametrize("content", [b"", PAGE, LFS, b"\x1f\x8b\x08\0"])
def test_a_bad_file_spoils_only_its_own_split(make, name, content):
    root = make.folder(mnist(make, gzip.compress, ".gz") | {name: content})
    assert len(bl.open(root, split="train")) == 3
    with pytest.raises(bl.Error, match=name):
        bl.open(root, split="test")


def test_missing_and_unfinished_shards(make):
    root = make.folder({f"d-0000{n}-of-00003.idx": make.idx(n) for n in (0, 2)})
    with pytest.raises(bl.Error, match=r"lacks d-00001-of-00003\.idx"):
        bl.open(root)
    assert numbers(bl.open(root / "*.idx")) == [0, 2]
    with pytest.raises(bl.Error, match="incomplete"):
        bl.open(make.folder({"a1.idx": make.idx(1), "a2.idx.part": b""}, name="other"))


def test_documents_and_previews_are_left_out_and_counted(make):
    extras = {"README.md": b"# Data\n", "index.html": PAGE, "_SUCCESS": b"", ".DS_Store": b"x", "look.png": make.png()}
    found = find_catalog(make.folder({"rows.idx": make.idx(*range(99))} | extras))
    assert (len(found.open()), found.left_out) == (99, {"other": 4, "hidden": 1})


def test_two_datasets_or_formats_never_mix(make):
    root = make.folder({f"{home}/{name}": data for home in ("digits", "clothes") for name, data in mnist(make).items()})
    with pytest.raises(bl.Error, match="more than one dataset"):
        bl.open(root, split="train")
    root = make.folder({"a.idx": make.idx(1)}, name="mixed")
    np.save(root / "b.npy", np.zeros((2, 4)))
    with pytest.raises(bl.Error, match="several formats"):
        bl.open(root)
    assert numbers(bl.open(root, format="idx")) == [1]


def test_unknown_options_and_formats(make):
    path = make.file("a.idx", make.idx(1))
    with pytest.raises(bl.Error, match="'shuffle'"):
        bl.open(path, shuffle=True)
    with pytest.raises(bl.Error, match="Did you mean 'tfrecord'"):
        bl.open(path, format="tfrecords")


@pytest.mark.parametrize(
    "start", [b"\x1f\x8b\x08", b"\x78\x9c", b"\x78\x01", b"PK\3\4", b"\x89PNG\r\n\x1a\n", b"\0\0\x08\x01"]
)
def test_raw_records_may_look_like_anything(make, start):
    content = start + np.random.default_rng(0).bytes(8000 - len(start))
    assert np.asarray(bl.open(make.file("raw.bin", content), layout="x:u1[8]")["x"]).tobytes() == content


def test_raw_records_in_a_compressed_archive(make):
    source = make.packed("tar.gz", {"a.bin": bytes(range(16)), "readme.txt": b"notes"})
    assert len(bl.open(source, layout="x:u1[8]")) == 2


def test_nesting_is_limited(make):
    content = make.idx(1)
    for _ in range(5):
        content = gzip.compress(content)
    with pytest.raises(bl.Error, match="layers"):
        bl.open(make.file("deep.gz", content))
    content = make.idx(1)
    for _ in range(5):
        content = make.zip({"inner.zip": content})
    with pytest.raises(bl.Error, match="layers"):
        bl.open(make.file("deep.zip", content))


def test_member_names_never_lead_outside(make, tmp_path, packing):
    if packing != "folder":
        source = make.packed(packing, make.pictures("../../a/x.png", f"{tmp_path}/b/y.png"))
        assert np.asarray(bl.open(source)["image"]).shape == (2, 3, 5, 3)
        assert [path for path in tmp_path.rglob("*") if path.is_file()] == [source]


@pytest.mark.parametrize("kind", [*PACKERS, "zip", "zip-stored", "tar.gz"])
def test_a_cut_is_an_error_and_a_changed_byte_is_never_misread(make, kind):
    rows = list(range(20))
    content = make.idx(*rows)
    whole = PACKERS[kind](content) if kind in PACKERS else make.packed(kind, {"a.idx": content}).read_bytes()
    for at in range(len(whole)):
        with pytest.raises(bl.Error):
            numbers(bl.open(make.file(f"cut{at}", whole[:at])))
        try:
            found = numbers(
                bl.open(make.file(f"changed{at}", whole[:at] + bytes([whole[at] ^ 0x14]) + whole[at + 1 :]))
            )
        except bl.Error:
            continue
        assert found == rows


@pytest.mark.posix("a limit on open files")
def test_opening_is_light_and_holds_no_descriptor(make):
    shards = make.folder({f"s{n}.idx": make.idx(n % 256) for n in range(300)}, name="shards")
    unknown = make.file("unknown", b"\x99" * 50)
    script = f"""
import resource, sys, batchline as bl
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
assert len(bl.open({str(shards)!r})) == 300
try: bl.open({str(unknown)!r})
except bl.Error: print(sorted({{"numba", "pyarrow", "h5py", "PIL", "scipy", "soundfile"}} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True, env=os.environ) == "[]\n"


@pytest.mark.parametrize("name", ["data_batch_1 (1).bin", "data_batch_1 copy.bin", "data_batch_1(2).bin"])
def test_a_second_download_counts_once(tmp_path, name):
    records = np.random.default_rng(0).integers(0, 10, (2, 3, 3073), np.uint8)
    records[0].tofile(tmp_path / "data_batch_1.bin")
    records[0].tofile(tmp_path / name)
    assert len(bl.open(tmp_path)) == 3
    records[1].tofile(tmp_path / name)
    assert len(bl.open(tmp_path)) == 6


def test_a_link_that_comes_to_lead_elsewhere_gives_the_other_data(make):
    link = make.root / "current"
    for number in (1, 2):
        link.unlink(missing_ok=True)
        link.symlink_to(home := make.folder({"t.csv": f"n,m\n{number},0\n".encode()}, name=f"v{number}"))
        assert DiskFile(link / "t.csv").identity == DiskFile(home / "t.csv").identity
        assert list(bl.open(link)["n"]) == [number]
