"""An export appears whole or not at all, and destroys nothing but an earlier export."""

import errno
import itertools
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import batchline as bl


def dataset(count, first_label=0):
    images = np.random.default_rng(count).integers(0, 256, (count, 3, 4, 3), np.uint8)
    return bl.Dataset({"image": images, "label": first_label + np.arange(count) % 2})


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_folder_with_files_is_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(bl.Error, match="--overwrite"):
        bl.export(dataset(2), tmp_path)
    with pytest.raises(bl.Error, match="is a file"):
        bl.export(dataset(2), tmp_path / "notes.txt", overwrite=True)
    assert contents(tmp_path) == {"notes.txt": b"mine"}


def test_an_empty_working_folder_is_filled_in_place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bl.export(dataset(2), ".")
    assert sorted(os.listdir()) == ["0", "1", "_batchline.json", "metadata.jsonl"]


@pytest.mark.parametrize("earlier", ["jpg", "tfrecord"])
def test_overwrite_replaces_only_the_earlier_export(earlier, tmp_path):
    out = bl.export({"train": dataset(5), "test": dataset(3)}, tmp_path / "out", earlier)
    (out / "notes.txt").write_text("mine")
    (out / "test" / "more.txt").write_text("mine")
    bl.export(dataset(2, first_label=7), out, overwrite=True)
    fresh = contents(bl.export(dataset(2, first_label=7), tmp_path / "fresh"))
    assert contents(out) == fresh | {"notes.txt": b"mine", "test": False, "test/more.txt": b"mine"}


@pytest.mark.parametrize("to", ["png", "npz", "tfrecord"])
def test_overwrite_spares_the_source(to, tmp_path):
    out = bl.export(dataset(4), tmp_path / "out", to)
    (tmp_path / "link").symlink_to(out)
    before = contents(out)
    for source in (out, tmp_path / "link"):
        with pytest.raises(bl.Error, match="would destroy"):
            bl.export(bl.open(source)[:2].map(image=bl.Invert()), out, "jpg", overwrite=True)
    assert contents(out) == before


def test_overwrite_spares_source_files_of_the_same_names(tmp_path):
    out = bl.export(dataset(4), tmp_path / "out")
    (out / "metadata.jsonl").unlink()
    (out / "_batchline.json").unlink()
    before = contents(out)
    with pytest.raises(bl.Error, match="would destroy"):
        bl.export(bl.open(out), out, invert=True, overwrite=True)
    assert contents(out) == before


def test_overwrite_spares_a_users_own_file_of_the_same_name(tmp_path):
    name = next(bl.export(bl.Dataset({"x": np.arange(4)}), tmp_path / "first", "npz").glob("*.npz")).name
    (out := tmp_path / "out").mkdir()
    own = np.memmap(out / name, np.uint8, "w+", shape=(4, 3))
    with pytest.raises(bl.Error, match="would destroy"):
        bl.export(bl.Dataset({"x": own})[:2], out, "npz", overwrite=True)
    assert contents(out) == {name: bytes(12)}


@pytest.mark.parametrize("to", ["png", "parquet"])
@pytest.mark.parametrize("folder", ["", "cat/"])
def test_overwrite_refuses_a_folder_of_the_users_pictures(tmp_path, folder, to):
    (tmp_path / folder).mkdir(exist_ok=True)
    for number in range(5):
        Image.new("RGB", (4, 3), number).save(tmp_path / f"{folder}photo{number}.png")
    before = contents(tmp_path)
    for ds in (bl.open(tmp_path), dataset(4)):
        with pytest.raises(bl.Error, match="new folder"):
            bl.export(ds, tmp_path, to, limit=3, overwrite=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["monday", "val"])
def test_overwrite_keeps_other_exports_in_the_folder(tmp_path, name):
    others = [bl.export(dataset(3), tmp_path / name), bl.export({"a": dataset(1), "b": dataset(2)}, tmp_path / "deep")]
    before = list(map(contents, others))
    for _ in range(2):
        bl.export(dataset(2), tmp_path, overwrite=True)
    assert list(map(contents, others)) == before


@pytest.mark.parametrize("name", ["0/mine.png", "0/00004.png", "0/00001.png"])
def test_overwrite_keeps_a_picture_that_was_added_to_the_metadata(tmp_path, name):
    out = bl.export(dataset(4), tmp_path / "out")
    Image.new("RGB", (4, 3)).save(out / name)
    with (out / "metadata.jsonl").open("a") as metadata:
        print(json.dumps({"file_name": name, "label": 0}), file=metadata)
    bl.export(dataset(1), out, overwrite=True)
    assert (out / name).exists() and not (out / "0/00002.png").exists()
    assert len(bl.open(out)) == 1


def test_overwrite_replaces_a_version_1_export(tmp_path):
    out = shutil.copytree(Path(__file__).parents[1] / "fixtures" / "export-v1", tmp_path / "out")
    assert contents(bl.export(dataset(2), out, overwrite=True)) == contents(bl.export(dataset(2), tmp_path / "fresh"))


@pytest.mark.parametrize("exists", [False, True])
def test_of_two_exports_from_different_nodes_one_wins_whole(tmp_path, monkeypatch, exists):
    out, rivals = tmp_path / "out", []
    if exists:
        out.mkdir()

    def export_elsewhere(image):
        if list(tmp_path.rglob(".*partial")) and not rivals:
            monkeypatch.setattr("batchline.core.system.host_name", lambda: "far")
            rivals.append(bl.export(dataset(5), out))
        return image

    with pytest.raises(bl.Error, match=r"finished first|not empty"):
        bl.export(dataset(1).map(image=export_elsewhere), out)
    assert contents(out) == contents(bl.export(dataset(5), tmp_path / "fresh"))


def test_overwrite_follows_no_path_or_link_out_of_the_folder(tmp_path):
    out = bl.export(dataset(2), tmp_path / "out")
    (tmp_path / "elsewhere").mkdir()
    (kept := tmp_path / "elsewhere" / "00000.png").write_text("mine")
    (out / "link").symlink_to(kept.parent)
    paths = ["../elsewhere/00000.png", str(kept), "link/00000.png"]
    (out / "metadata.jsonl").write_text("".join(json.dumps({"file_name": path}) + "\n" for path in paths))
    bl.export(dataset(2, first_label=4), out, overwrite=True)
    shutil.rmtree(out / "0")
    (out / "0").symlink_to(kept.parent)
    with pytest.raises(bl.Error, match="link"):
        bl.export(dataset(2), out, overwrite=True)
    assert contents(kept.parent) == {"00000.png": b"mine"}


def test_a_full_disk_leaves_the_earlier_export(tmp_path, monkeypatch):
    out = bl.export(dataset(3), tmp_path / "out")
    before = contents(tmp_path)

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "write", full)
    for target in (out, tmp_path / "new"):
        with pytest.raises(bl.Error, match="No space left"):
            bl.export(dataset(5), target, overwrite=True)
    assert contents(tmp_path) == before


def test_two_exports_to_one_folder_do_not_mix(tmp_path):
    refusals = []

    def export_again(image):
        if list(tmp_path.iterdir()):
            with pytest.raises(bl.Error, match="Another export") as refusal:
                bl.export(dataset(5), tmp_path / "out")
            refusals.append(refusal)
        return image

    bl.export(dataset(1).map(image=export_again), tmp_path / "out")
    assert refusals
    assert len(bl.open(tmp_path / "out")) == 1


def export_until_killed(step, *arguments, **options):
    """Export in a child that dies just before its `step`th change to a folder. Tells whether it got to the end."""
    if (child := os.fork()) == 0:
        steps = itertools.count()
        for name in ("mkdir", "rename", "replace", "unlink", "rmdir"):
            change = getattr(os, name)
            setattr(os, name, lambda *a, change=change, **k: os._exit(9) if next(steps) == step else change(*a, **k))
        try:
            bl.export(*arguments, **options)
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, 9)
    return status == 0


def counts_or_none(folder):
    try:
        return {split: len(list(bl.open(folder, split=split))) for split in bl.splits(folder) or [None]}
    except bl.Error:
        return None


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("start", ["absent", "empty", "earlier"])
@pytest.mark.posix("fork")
def test_a_kill_at_any_step_leaves_nothing_that_passes_for_complete(start, tmp_path):
    old, new = {"train": dataset(2), "val": dataset(1)}, {"train": dataset(3), "test": dataset(2)}
    wanted = contents(bl.export(new, tmp_path / "wanted"))
    for step in itertools.count():
        (place := tmp_path / str(step)).mkdir()
        out = place / "out"
        if start == "empty":
            out.mkdir()
        elif start == "earlier":
            bl.export(old, out)
        is_done = export_until_killed(step, new, out, overwrite=start == "earlier")
        for leftover in [out, *place.glob("**/.*partial")]:
            assert counts_or_none(leftover) in (None, {"train": 3, "test": 2}, {"train": 2, "val": 1})
        assert counts_or_none(out / "train") in (None, {"train": 3}, {"train": 2})
        if is_done:
            break
        bl.export(new, out, overwrite=start == "earlier" or counts_or_none(out) is not None)
        assert contents(out) == wanted
        assert os.listdir(place) == ["out"]
    assert step > 5


@pytest.mark.parametrize("table", ["csv", "template", "parquet", "memory"])
def test_overwrite_spares_the_pictures_that_a_table_elsewhere_names(table, tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    out = bl.export(dataset(4), tmp_path / "out")
    before, path = contents(out), tmp_path / "lists" / "list.csv"
    path.parent.mkdir()
    Image.new("RGB", (4, 3)).save(path.parent / "own.png")
    names = [str(path.parent / "own.png")] * 100 + [None, str(out / "1" / "00003.png")]
    if table == "csv":
        path.write_text("image,label\nown.png,a\n,a\n../out/1/00003.png,b\n")
        ds = bl.open(path)
    elif table == "template":
        path.write_text("id,label\n00001,a\n00003,b\n")
        ds = bl.open(path, files={"image": "../out/1/{id}.png"})
    elif table == "parquet":
        kind = pa.struct({"bytes": pa.binary(), "path": pa.string()})
        images = pa.array([{"path": name} for name in names], kind)
        pq.write_table(pa.table({"image": images}), path := path.with_suffix(".parquet"))
        ds = bl.open(path)
    else:
        ds = bl.open(pa.table({"image": names}))
    with pytest.raises(bl.Error, match="which the dataset is read from"):
        bl.export(ds, out, overwrite=True, limit=1)
    assert contents(out) == before


def test_overwrite_spares_a_shard_that_is_read_through_a_link(tmp_path):
    out = bl.export(dataset(4), tmp_path / "out", "parquet")
    before = contents(out)
    (tmp_path / "links").mkdir()
    (tmp_path / "links" / "a.parquet").symlink_to(next(out.glob("*.parquet")))
    with pytest.raises(bl.Error, match="which the dataset is read from"):
        bl.export(bl.open(tmp_path / "links"), out, "npz", overwrite=True, limit=1)
    assert contents(out) == before
