"""Exact and near duplicates, against plain counts and copies that Pillow makes."""

import io

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageEnhance

import batchline as bl
from batchline.cli.measure import stats
from batchline.report.check import Inspection
from batchline.report.duplicates import DuplicateFinder
from batchline.report.stats import dataset_stats


def matches(splits, near=True):
    """As the viewer finds them."""
    finder = DuplicateFinder(splits, near=near)
    for split, ds in splits.items():
        list(Inspection(finder.add).problems(ds, split))
    return {
        (found.split, found.same_as_split, found.is_near): list(
            zip(found.rows.tolist(), found.same_as_rows.tolist(), found.labels_differ.tolist(), strict=True)
        )
        for found in finder.matches()
    }


def scene(seed):
    colours = np.random.default_rng(seed).integers(0, 230, (9, 12, 3), np.uint8)
    return Image.fromarray(colours).resize((200, 150), Image.Resampling.BICUBIC)


def as_jpeg(picture, quality):
    picture.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


def pictures(images, **fields):
    return bl.Dataset({"image": [np.asarray(image) for image in images], **fields})


@given(st.lists(st.lists(st.integers(1, 40), min_size=1, max_size=30), min_size=1, max_size=3))
def test_duplicates_match_a_plain_count(splits):
    wanted = {}
    for n, values in enumerate(splits):
        for other, others in enumerate(splits[: n + 1]):
            pairs = [(row, others.index(value), False) for row, value in enumerate(values) if value in others]
            wanted[str(n), str(other), False] = [pair for pair in pairs if other < n or pair[0] != pair[1]]
    found = matches({str(n): bl.Dataset({"x": np.array(values)}) for n, values in enumerate(splits)})
    assert found == {key: pairs for key, pairs in wanted.items() if pairs}


COPIES = {
    "smaller": lambda picture: picture.resize((100, 75), Image.Resampling.LANCZOS),
    "squashed": lambda picture: picture.resize((224, 224)),
    "compressed": lambda picture: as_jpeg(picture, 50),
    "brighter": lambda picture: ImageEnhance.Brightness(picture).enhance(1.15),
}


@pytest.mark.parametrize("copy", COPIES.values(), ids=COPIES)
def test_copies_are_found_within_and_across_splits(copy):
    train = pictures([*map(scene, range(20)), copy(scene(3))], label=[0] * 21)
    test = pictures([scene(30), copy(scene(5)), scene(6), copy(scene(7))], label=[0, 1, 1, 0])
    assert matches({"train": train, "test": test}) == {
        ("train", "train", True): [(20, 3, False)],
        ("test", "train", False): [(2, 6, True)],
        ("test", "train", True): [(1, 5, True), (3, 7, False)],
    }
    (_, across) = dataset_stats({"train": train, "test": test}, near_duplicates=True)["near_duplicates"]
    assert (across["rows"], [pair["row"] for pair in across["labels_differ"]["examples"]]) == (2, [1])
    assert "near_duplicates" not in dataset_stats({"train": train})


def test_pages_of_one_form_are_not_copies():
    pages = [Image.new("L", (400, 500), 255) for _ in range(30)]
    for number, page in enumerate(pages):
        draw = ImageDraw.Draw(page)
        draw.rectangle((20, 20, 380, 90), 40)
        draw.text((40, 200), f"Invoice {number * 7919 % 10000}", 0, font_size=16)
    assert matches({None: pictures(pages)}) == {}


def test_a_raising_callback_ends_the_pass():
    def stop(split, rows, batch):
        seen.append(len(rows))
        raise bl.Error("enough")

    seen = []
    with pytest.raises(bl.Error, match="enough"):
        list(Inspection(stop).problems(bl.Dataset({"x": np.arange(1_000_000)})))
    assert sum(seen) < 10_000


def test_blank_and_noisy_pictures_are_not_copies():
    random = np.random.default_rng(0)
    blank = [Image.new("RGB", (64 + shade, 48), (shade,) * 3) for shade in range(0, 250, 10)]
    assert matches({None: pictures([*blank, *random.integers(18, 23, (50, 48, 64, 3), np.uint8)])}) == {}


def test_plain_stats_makes_no_sketches(monkeypatch):
    monkeypatch.delattr("batchline.report.likeness.sketches")
    (found,) = dataset_stats({None: pictures([scene(0), scene(1), scene(0), as_jpeg(scene(1), 50)])})["duplicates"]
    assert found["rows"] == 1


def test_the_ids_of_all_duplicates_are_saved(tmp_path):
    files = {f"train/x/{seed:02}.png": scene(seed) for seed in range(12)}
    files |= {f"test/x/{seed:02}.png": scene(seed) for seed in range(1, 13)} | {"test/x/é.jpg": scene(0)}
    for name, picture in files.items():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        picture.save(tmp_path / "in" / name)

    def saved(*options, folder=tmp_path / "lists"):
        CliRunner().invoke(stats, [str(tmp_path / "in"), "--save-ids", str(folder), *options], catch_exceptions=False)
        return {file.name: file.read_text(encoding="utf-8").splitlines() for file in folder.iterdir()}

    exact = [f"test/x/{seed:02}" for seed in range(1, 12)]
    assert saved("--near-duplicates") == {"train-duplicates.txt": [], "test-duplicates.txt": [*exact, "test/x/é"]}
    assert saved() == {"train-duplicates.txt": [], "test-duplicates.txt": exact}
    with pytest.raises(bl.Error, match="another folder"):
        saved(folder=tmp_path / "in/test/x/é.jpg")


def test_an_id_that_also_names_the_kept_copy_is_not_saved(tmp_path):
    (folder := tmp_path / "in").mkdir()
    for name in "a.bmp", "a.png":
        scene(0).save(folder / name)
    arguments = [str(folder), "--save-ids", str(tmp_path / "lists")]
    with pytest.raises(bl.Error, match="Rows 0 and 1 have the same id, 'a'"):
        CliRunner().invoke(stats, arguments, catch_exceptions=False)
    scene(0).save(folder / "0.png")
    CliRunner().invoke(stats, arguments, catch_exceptions=False)
    assert (tmp_path / "lists/duplicates.txt").read_text().split() == ["a", "a"]
