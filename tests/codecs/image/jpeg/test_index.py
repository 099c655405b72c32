import multiprocessing
import pickle
from contextlib import suppress

import numpy as np
import pytest
from picture_files import by_pillow, column_of, picture, saved

import batchline as bl
from batchline.codecs.image.jpeg.batch import JpegJob
from batchline.codecs.image.jpeg.records import DECODED
from batchline.core import jit
from batchline.core.rows import fixed_keys
from batchline.storage import cache

decoded_counts, noted_sizes = [], []


@pytest.fixture(autouse=True)
def walks(monkeypatch):
    """The size of each file that was decoded from end to end, to note its points."""
    finish = JpegJob.finish

    def counting(job):
        decoded_counts.append(np.count_nonzero(job.pictures["outcome"] == DECODED))
        noted_sizes.extend(job.pictures["size"][job.pictures["has_new_entry"] > 0].tolist())
        return finish(job)

    monkeypatch.setattr(JpegJob, "finish", counting)
    monkeypatch.setattr(jit, "forced", True)
    noted_sizes.clear()
    return noted_sizes


def photo(seed, **options):
    return saved(picture(150, 200, seed=seed), "JPEG", quality=95, **options)


def crop_all(column, rows=None):
    """Check the rows' crops against Pillow, and count those that the kernel decoded."""
    rows = np.arange(len(column)) if rows is None else np.array(rows)
    cropped = bl.Dataset({"image": column}).map(image=bl.CenterCrop((50, 80)))["image"]
    decoded_counts.clear()
    crops = cropped.read(rows, fixed_keys(len(rows)))
    for row, crop in zip(rows, crops, strict=True):
        np.testing.assert_array_equal(crop, by_pillow(column.blobs.files[row])[50:100, 60:140])
    return sum(decoded_counts)


@pytest.fixture
def photos():
    return column_of(*map(photo, range(12)))


def index_file():
    (entry,) = (entry for entry in cache.entries() if entry.kind == "jpeg-index")
    return entry.path


def share_of_data(column):
    return index_file().stat().st_size / sum(map(len, column.blobs.files))


def test_each_file_is_walked_once_and_the_index_is_small(photos, walks):
    assert (
        crop_all(photos)
        == crop_all(column_of(*photos.blobs.files))
        == crop_all(pickle.loads(pickle.dumps(photos)))
        == 12
    )
    assert len(walks) == 12
    assert 0 < share_of_data(photos) <= 0.05


def test_files_that_are_not_ordinary_get_no_entry(walks):
    stray_bytes = photo(1)[:-2] + bytes(20) + b"\xff\xd9"
    column = column_of(photo(0, progressive=True), stray_bytes, saved(picture(150, 200), "PNG"))
    assert crop_all(column) == crop_all(column) == 0
    assert not walks


def test_a_replaced_file_of_the_same_size_is_indexed_again(walks):
    column = column_of(photo(0).ljust(40_000, b"\0"))
    crop_all(column)
    column.blobs.files[0] = photo(1).ljust(40_000, b"\0")
    assert crop_all(column) == crop_all(column) == 1
    assert walks == [40_000, 40_000]


def test_damage_outside_the_box_is_an_error_even_once_indexed():
    sound = photo(0)
    column = column_of(sound)
    crop_all(column)
    column.blobs.files[0] = sound[:-300] + b"\xff\xd9" * 150
    with pytest.raises(bl.RecordError, match="picture-0 is damaged or cut short"):
        crop_all(column)


def test_replacing_files_again_and_again_keeps_the_index_within_its_bound(photos):
    for turn in range(30):
        crop_all(photos)
        assert share_of_data(photos) <= 0.05
        photos.blobs.files[turn % 12] = photos.blobs.files[turn % 12] + b"\0"


@pytest.mark.parametrize("damage", ["delete", "cut", "flip", "noise"])
def test_a_damaged_index_gives_the_same_pixels_and_heals(photos, walks, damage):
    crop_all(photos)
    stored, rng = np.fromfile(index_file(), np.uint8), np.random.default_rng(0)
    if damage == "delete":
        cache.clear()
    else:
        changes = rng.integers(0, 256, len(stored), np.uint8) * (rng.random(len(stored)) < (damage == "noise") + 0.002)
        (stored[: len(stored) // 2] if damage == "cut" else stored ^ changes).tofile(index_file())
    assert crop_all(photos) == crop_all(photos) == crop_all(photos) == 12
    walks.clear()
    assert crop_all(photos) == 12 and not walks


def test_a_cache_that_cannot_be_written_only_costs_time(photos, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("BATCHLINE_CACHE", str(tmp_path / "file" / "cache"))
    assert crop_all(photos) == 12


@pytest.mark.posix("fork")
def test_processes_share_one_index(photos, walks):
    crop_all(photos, [0])
    ranks = [
        multiprocessing.get_context("fork").Process(target=crop_all, args=(photos, range(k, 12, 3))) for k in range(3)
    ]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
    assert [rank.exitcode for rank in ranks] == [0, 0, 0]
    assert crop_all(photos) == 12 and len(walks) == 1


def test_the_switch_turns_it_off(photos, monkeypatch):
    monkeypatch.setenv("BATCHLINE_JPEG_CROP", "0")
    assert crop_all(photos) == 0
    assert not cache.entries()


def test_a_loader_gives_the_same_batches_off_cold_and_indexed(tmp_path, monkeypatch):
    for k in range(10):
        (tmp_path / f"{k}.jpg").write_bytes(photo(k, orientation=k % 9, subsampling=k % 3))
    ds = bl.open(tmp_path).map(image=[bl.RandomResizedCrop(48), bl.RandomFlip()])
    cold, indexed = (next(iter(bl.Loader(ds, 10, seed=0)))["image"] for _ in range(2))
    assert index_file().stat().st_size
    monkeypatch.setenv("BATCHLINE_JPEG_CROP", "0")
    whole = next(iter(bl.Loader(ds, 10, seed=0)))["image"]
    np.testing.assert_array_equal(cold, whole)
    np.testing.assert_array_equal(indexed, whole)


@pytest.mark.parametrize("format", ["tfrecord", "recordio", "webdataset", "parquet"])
def test_containers_are_indexed_too(tmp_path, format, walks):
    for k in range(6):
        (tmp_path / "in" / str(k % 2)).mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / str(k % 2) / f"{k}.jpg").write_bytes(photo(k))
    folder = bl.open(tmp_path / "in")
    bl.export(folder, tmp_path / "out", to=format)
    for _ in range(2):
        crops = np.asarray(bl.open(tmp_path / "out").map(image=[bl.CenterCrop((50, 80))])["image"])
        np.testing.assert_array_equal(crops, np.asarray(folder["image"])[:, 50:100, 60:140])
    assert len(walks) == 6


def index_everything(ds):
    np.asarray(ds.map(image=bl.CenterCrop((50, 80)))["image"])
    return [entry for entry in cache.entries() if entry.kind == "jpeg-index"]


def test_a_folder_that_changes_keeps_one_index(tmp_path):
    for k in np.random.default_rng(0).permutation(30):
        (tmp_path / f"{k:02}.jpg").write_bytes(photo(k % 3))
        assert len(index_everything(bl.open(tmp_path))) == 1
    (tmp_path / "00.jpg").unlink()
    assert len(index_everything(bl.open(tmp_path))) == 1


def test_splits_of_one_folder_keep_their_own_indexes(tmp_path, walks):
    for split in ("train", "val"):
        (tmp_path / split).mkdir()
        for k in range(3):
            (tmp_path / split / f"{k}.jpg").write_bytes(photo(k))
    for split in ("train", "val") * 2:
        indexes = index_everything(bl.open(tmp_path, split=split))
    assert (len(indexes), len(walks)) == (2, 6)


def test_changes_that_a_linear_checksum_would_miss_are_seen(walks):
    sound, places = photo(0), range(2000, 2400, 8)
    column = column_of(sound)
    cropped = bl.Dataset({"image": column}).map(image=bl.CenterCrop((50, 80)))["image"]
    for at in places:
        changed = np.frombuffer(sound, np.uint8).copy()
        changed[[at + 7, at + 35, at + 39]] ^= 0x80
        column.blobs.files[0] = sound
        cropped[0]
        column.blobs.files[0] = changed.tobytes()
        with suppress(bl.RecordError):
            np.testing.assert_array_equal(cropped[0], column[0][50:100, 60:140])
    assert len(walks) > 3, "some of the changed files are sound"
