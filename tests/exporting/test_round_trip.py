"""Every export opens again with the same rows, labels and class names."""

import json
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import batchline as bl
from batchline.core.field import class_field
from batchline.core.memory import ArrayColumn
from batchline.exporting.folders import folder_names

FIXTURE = Path(__file__).parent.parent / "fixtures" / "export-v1"
CONTAINERS = ["idx", "npz", "tfrecord", "recordio", "webdataset", "parquet"]
HOSTILE = [
    "../x",
    "/etc",
    "a/b",
    "a_b",
    "Cat",
    "cat",
    "cat",
    "",
    ".hidden",
    "metadata.jsonl",
    "train",
    "test",
    "10",
    "2",
]
HOSTILE += ["\x1b[31m", "猫", "x" * 300, "CON", "..", "unused"]


def pixels(count, *shape):
    return np.random.default_rng(count).integers(0, 256, (count, *(shape or (5, 7, 3))), np.uint8)


def labelled(images, classes, **others):
    labels = np.arange(len(images))[::-1] % (len(classes) - 1)
    return bl.Dataset({"image": images, "label": ArrayColumn(labels, class_field(classes)), **others})


def assert_same(back, ds):
    assert len(back) == len(ds)
    assert list(back.fields) == list(ds.fields)
    for name, field in ds.fields.items():
        again = back.fields[name]
        assert (again.kind, again.dtype, again.classes, again.rate) == (
            field.kind,
            field.dtype,
            field.classes,
            field.rate,
        )
        for got, wanted in zip(back[name], ds[name], strict=True):
            assert np.shape(got) == np.shape(wanted)
            assert type(got) is type(wanted)
            np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize("to", ["png", *CONTAINERS])
def test_hostile_repeated_and_unused_class_names(to, tmp_path):
    ds = labelled(pixels(45), HOSTILE)
    out = bl.export(ds, tmp_path / "deep" / "out", to)
    assert_same(bl.open(out), ds)
    assert [path.name for path in tmp_path.rglob("*") if out not in path.parents] == ["deep", "out"]


@pytest.mark.parametrize("to", ["png", *CONTAINERS])
def test_splits_open_by_name_and_by_folder(to, tmp_path):
    splits = {
        name: labelled(pixels(n), list("zyxwvutsrqpon")) for name, n in [("train", 30), ("test", 3), ("odd one", 2)]
    }
    bl.export(splits, tmp_path / "out", to)
    assert sorted(bl.splits(tmp_path / "out")) == sorted(splits)
    for name, ds in splits.items():
        assert_same(bl.open(tmp_path / "out", split=name), ds)
        assert_same(bl.open(tmp_path / "out" / name), ds)


@pytest.mark.parametrize("to", CONTAINERS)
@pytest.mark.parametrize("shape", [(5, 7), (5, 7, 1), (5, 7, 4)])
def test_containers_keep_the_channels(to, shape, tmp_path):
    ds = labelled(pixels(6, *shape), ["b", "a", "c"])
    assert_same(bl.open(bl.export(ds, tmp_path / "out", to)), ds)


@pytest.mark.parametrize("to", ["npz", "tfrecord", "webdataset", "parquet"])
def test_containers_keep_normalised_images(to, tmp_path):
    ds = labelled(pixels(6), ["b", "a", "c"]).map(image=[bl.Normalize(0.5, 0.2), bl.ChannelsFirst()])
    back = bl.open(bl.export(ds, tmp_path / "out", to))
    assert_same(back, ds)
    assert back.fields == ds.fields


EXTRAS = {
    "weight": np.array([0.1, np.nan, -np.inf], np.float32),
    "box": np.arange(12, dtype=np.int16).reshape(3, 2, 2),
    "flag": np.array([True, False, True]),
    "tokens": [np.array([1, 2], np.int32), np.array([], np.int32), np.array([3], np.int32)],
    "caption": ["007", "", "é\n猫"],
    "day": ["2020-01-01", "2020-01-02", "2020-01-03"],
    "original": ["a.png", "b.png", "c.png"],
    "file_name": ["a.png", "b.png", "c.png"],
    "split": ["train", "test", "train"],
    "blob": [b"\xff\x00", b"", b"abc"],
    "index": np.array([2**62 + 1, -5, 0]),
}


@pytest.mark.parametrize("to", ["png", "tfrecord", "webdataset", "parquet"])
@pytest.mark.parametrize("name", EXTRAS)
def test_other_fields(to, name, tmp_path):
    ds = labelled(pixels(3), ["b", "a", "c"], **{name: EXTRAS[name]})
    assert_same(bl.open(bl.export(ds, tmp_path / "out", to)), ds)


def test_numbers_that_json_would_round(tmp_path):
    ds = bl.Dataset({"image": pixels(2), "hash": np.array([2**64 - 1, 1], np.uint64), "z": np.array([1j, 2])})
    assert_same(bl.open(bl.export(ds, tmp_path / "out")), ds)


@pytest.fixture
def voices(tmp_path):
    for number in range(6):
        path = tmp_path / "voices" / "ab"[number % 2] / f"{number}.{'flac' if number == 5 else 'wav'}"
        path.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, np.sin(np.arange(100 + number) / 5) / 2, 8000)
    return bl.open(tmp_path / "voices")


@pytest.mark.parametrize("to", ["png", "wav", "tfrecord", "webdataset", "parquet"])
def test_several_media_fields(to, voices, tmp_path):
    ds = bl.Dataset(
        {"face": pixels(6), "image": pixels(6, 4, 3, 3), "audio": voices["audio"], "label": voices["label"]}
    )
    assert_same(bl.open(bl.export(ds, tmp_path / "out", to)), ds)


def test_wav_copies_wav_and_converts_the_rest(voices, tmp_path):
    out = bl.export(voices, tmp_path / "out", "wav")
    assert (out / "a/00000.wav").read_bytes() == (tmp_path / "voices/a/0.wav").read_bytes()
    assert soundfile.info(out / "b/00005.wav").format == "WAV"
    assert_same(bl.open(out), voices)


@pytest.mark.parametrize("to", ["wav", "parquet"])
def test_loud_clips_come_back_the_same_or_are_refused(to, tmp_path):
    square = np.float32(np.arange(400).reshape(2, 200) // 10 % 2 * 2 - 1)
    ds = bl.Dataset({"audio": square}).map(audio=bl.Resample(16000, source_rate=8000))
    assert_same(bl.open(bl.export(ds, tmp_path / "out", to)), ds)
    with pytest.raises(bl.Error, match=r"Row 0.*reach 3"):
        bl.export(ds.map(audio=lambda clip: 3 * clip), tmp_path / "louder", to)


@pytest.mark.parametrize("suffix", ["png", "jpg", "webp", "wav"])
def test_a_file_that_is_cut_short_is_not_copied(suffix, tmp_path):
    audio = bl.Dataset({"audio": np.zeros((3, 500), np.float32)}).map(audio=bl.Resample(8000, source_rate=8000))
    source = bl.export(
        audio if suffix == "wav" else bl.Dataset({"image": pixels(3, 20, 30, 3)}), tmp_path / "in", suffix
    )
    cut = source / f"00001.{suffix}"
    cut.write_bytes(cut.read_bytes()[:-100])
    for to in (suffix, "webdataset"):
        with pytest.raises(bl.Error, match=cut.name):
            bl.export(bl.open(source), tmp_path / "out", to)


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    ds = bl.open(bl.export(bl.Dataset({"image": pixels(2)}), "~/out"))
    bl.show(ds, "~/sheet.png")
    assert {path.name for path in tmp_path.glob("[!.]*")} == {"out", "sheet.png"}


def test_pixel_columns_become_pictures(samples, tmp_path):
    table = bl.open(samples / "csv/kaggle_train_small.csv")
    back = bl.open(bl.export(table, tmp_path / "out"))
    assert np.array_equal(np.asarray(back["image"])[..., 0].reshape(-1, 784), table["data"])
    assert np.array_equal(back["label"], table["label"])


@pytest.mark.parametrize("to", ["png", *CONTAINERS])
def test_lists_of_strings_are_refused(to, samples, tmp_path):
    ds = bl.open(samples / "tfrecord/torchdata/sequence_example.tfrecord").select("x_byte_seq")
    with pytest.raises(bl.Error, match="list of strings"):
        bl.export(ds, tmp_path / "out", to)


def test_clips_keep_their_own_rates(tmp_path):
    (tmp_path / "in").mkdir()
    for rate in (8000, 16000):
        soundfile.write(tmp_path / "in" / f"{rate}.flac", np.zeros(50), rate)
    out = bl.export(bl.open(tmp_path / "in"), tmp_path / "out", "wav")
    assert [soundfile.info(path).samplerate for path in sorted(out.glob("*.wav"))] == [16000, 8000]


def test_layout_and_exact_pixels(tmp_path):
    images = pixels(4, 5, 7)
    out = bl.export(labelled(images, ["T-shirt/top", "bag", "unused"]), tmp_path / "out", invert=True, limit=3)
    lines = [json.loads(line) for line in (out / "metadata.jsonl").read_text().splitlines()]
    assert lines == [
        {"file_name": "bag/00000.png", "label": 1},
        {"file_name": "T-shirt_top/00001.png", "label": 0},
        {"file_name": "bag/00002.png", "label": 1},
    ]
    for line, image in zip(lines, images, strict=False):
        np.testing.assert_array_equal(Image.open(out / line["file_name"]), 255 - image)
    np.testing.assert_array_equal(bl.open(out).map(image=bl.Decode("gray"))["image"], 255 - images[:3])


def test_channels_first_pictures_come_out_upright(tmp_path):
    images = pixels(2)
    out = bl.export(bl.Dataset({"image": images}).map(image=bl.ChannelsFirst()), tmp_path / "out")
    np.testing.assert_array_equal(Image.open(out / "00001.png"), images[1])


@pytest.mark.parametrize("to", ["jpg", "webp"])
def test_quality(to, tmp_path):
    ds = bl.Dataset({"image": pixels(1, 40, 24)})
    low, high = (Image.open(bl.export(ds, tmp_path / str(q), to, quality=q) / f"00000.{to}") for q in (10, 100))
    errors = [np.abs(np.asarray(picture.convert("L"), int) - ds[0]["image"]).mean() for picture in (low, high)]
    assert errors[1] < 2 < errors[0]


def test_encoded_files_are_copied_unless_changed(tmp_path):
    (tmp_path / "in").mkdir()
    Image.fromarray(pixels(1)[0]).save(tmp_path / "in/a.jpg", quality=33)
    Image.fromarray(pixels(1)[0]).save(tmp_path / "in/b.jpg", "PNG")
    ds, original = bl.open(tmp_path / "in"), (tmp_path / "in/a.jpg").read_bytes()
    out = bl.export(ds, tmp_path / "copied", "jpg")
    assert (out / "00000.jpg").read_bytes() == original
    assert Image.open(out / "00001.jpg").format == "JPEG"
    gray = bl.export(ds.map(image=bl.Decode("gray")), tmp_path / "gray", "jpg")
    assert Image.open(gray / "00000.jpg").mode == "L"
    assert original in next(bl.export(ds, tmp_path / "packed", "tfrecord").glob("*.tfrecord")).read_bytes()


@pytest.mark.parametrize("to", ["tfrecord", "recordio", "webdataset", "parquet"])
def test_shards_keep_the_order(to, tmp_path):
    ds = labelled(pixels(40, 30, 20, 3), ["b", "a", "c"])
    out = bl.export(ds, tmp_path / "out", to, shard_size=25_000)
    assert len(json.loads((out / "_batchline.json").read_text())["files"]) > 2
    assert_same(bl.open(out), ds)


def test_a_folder_that_lacks_its_last_shard_is_refused(tmp_path):
    out = bl.export(labelled(pixels(3), ["a", "b"]), tmp_path / "out", "tfrecord", shard_size=1)
    max(out.glob("*.tfrecord")).unlink()
    with pytest.raises(bl.Error, match="incomplete"):
        bl.open(out)
    assert len(bl.open(out / "*.tfrecord")) == 2


@pytest.mark.parametrize("to", ["png", "idx", "tfrecord"])
@pytest.mark.parametrize("names", [["fold1", "fold2"], ["train", "train_small"], ["test", "a", "b"]])
def test_splits_of_any_name_stay_apart(names, to, tmp_path):
    bl.export({name: labelled(pixels(n + 1), ["a", "b"]) for n, name in enumerate(names)}, tmp_path / "out", to)
    assert bl.splits(tmp_path / "out") == names
    assert [len(bl.open(tmp_path / "out", split=name)) for name in names] == [1, 2, 3][: len(names)]


def test_files_of_unlike_exports_do_not_mix(tmp_path):
    outs = [bl.export(labelled(pixels(3), list(names)), tmp_path / names, "tfrecord") for names in ("abc", "cba")]
    with pytest.raises(bl.Error, match=r"bl\.concat"):
        bl.open([next(out.glob("*.tfrecord")) for out in outs])


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda ds: ds.map(image=bl.Normalize()), {}, "float32 pixels"),
        (lambda ds: ds.select("label"), {}, "need an image field"),
        (lambda ds: ds, {"to": "wav"}, "need an audio field"),
        (lambda ds: ds[:0], {}, "no rows"),
        (lambda ds: ds, {"to": "pgn"}, "Did you mean 'png'"),
        (lambda ds: ds, {"quality": 50}, "quality applies"),
        (lambda ds: ds, {"to": "jpg", "quality": 101}, "1 to 100"),
        (lambda ds: ds, {"limit": -1}, "limit"),
        (lambda ds: "a/path", {}, "takes a Dataset"),
    ],
)
def test_refusals_leave_nothing(change, options, message, tmp_path):
    with pytest.raises(bl.Error, match=message):
        bl.export(change(labelled(pixels(3), ["a", "b"])), tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


@given(st.lists(st.text(st.characters() | st.sampled_from("aA./ ~1_"), max_size=4), max_size=12))
def test_folder_names_are_distinct_plain_and_visible(names):
    folders = folder_names(names)
    assert len({folder.casefold() for folder in folders}) == len(names)
    assert all(Path(folder).name == folder and folder.isprintable() and folder[0] != "." for folder in folders)


def test_an_export_of_version_1_still_opens():
    assert bl.splits(FIXTURE) == ["train", "test"]
    train = bl.open(FIXTURE, split="train")
    assert train.fields["label"].classes == ["zebra", "unused", "../ant"]
    assert list(train["label"]) == [2, 0, 2]
    assert list(train["blob"]) == [b"\xff", b"", b"abc"]
    assert train[1]["box"].tolist() == [[4, 5], [6, 7]]
    assert train[1]["box"].dtype == np.int16
    np.testing.assert_array_equal(train["image"], np.arange(54).reshape(3, 2, 3, 3))
    assert list(bl.open(FIXTURE, split="test")["label"]) == [0]


def test_a_newer_description_is_refused(tmp_path):
    out = bl.export(labelled(pixels(3), ["a", "b"]), tmp_path / "out")
    (out / "_batchline.json").write_text('{"version": 2}')
    with pytest.raises(bl.Error, match="Upgrade batchline"):
        bl.open(out)


def test_a_damaged_description_gives_an_error_or_data(tmp_path):
    out = bl.export(labelled(pixels(2), ["a", "b"], box=np.zeros((2, 2), np.int8)), tmp_path / "out", "npz")
    path = out / "_batchline.json"
    whole = json.dumps(json.loads(path.read_text()), separators=(",", ":")).encode()
    for position in range(len(whole)):
        path.write_bytes(whole[:position])
        with pytest.raises(bl.Error, match="damaged"):
            bl.open(out)
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :])
        with suppress(bl.Error):
            assert len(list(bl.open(out))) == 2


@pytest.mark.parametrize("to", ["png", "npz", "parquet"])
def test_repeats_of_a_row_get_their_own_draws(to, tmp_path):
    image = np.random.default_rng(0).integers(0, 256, (1, 200, 200, 3), np.uint8)
    augmented = bl.Dataset({"image": image}).map(image=bl.RandomCrop(8))
    back = bl.open(bl.export(bl.concat([augmented] * 10), tmp_path / "out", to))
    assert len({row["image"].tobytes() for row in back}) == 10


@pytest.fixture
def tones(tmp_path):
    (folder := tmp_path / "tones").mkdir()
    for number, frames in enumerate((4800, 9600)):
        soundfile.write(folder / f"{number}.wav", np.sin(np.arange(frames) / 9) / 2, 48_000)
    return bl.open(folder)


@pytest.mark.parametrize("to", ["wav", "webdataset", "parquet"])
def test_a_rate_that_a_function_made_unknown_must_be_stated(tones, to, tmp_path):
    def resample(clip):
        return clip[::3]

    with pytest.raises(bl.Error, match=r"bl\.Apply\(.*rate=.* Or export to npz"):
        bl.export(tones.map(audio=resample), tmp_path / "out", to)
    assert len(bl.open(bl.export(tones[1:2].map(audio=resample), tmp_path / "arrays", "npz"))[0]["audio"]) == 3200
    back = bl.open(bl.export(tones.map(audio=bl.Apply(resample, rate=16_000)), tmp_path / "out", to))
    assert (back.fields["audio"].rate, len(back[1]["audio"])) == (16_000, 3200)


@pytest.mark.parametrize("to", ["parquet", "tfrecord", "webdataset"])
def test_log_mels_are_still_padded_with_silence(tones, to, tmp_path):
    mels = tones.map(audio=bl.MelSpectrogram(log=True))
    back = bl.open(bl.export(mels, tmp_path / "out", to))
    assert back.fields["audio"].filler == mels.fields["audio"].filler != 0
    np.testing.assert_array_equal(bl.Loader(back, 2).peek()["audio"], bl.Loader(mels, 2).peek()["audio"])
