"""`resize` and `keep_names`, against what Pillow makes of the same files."""

import io
import json
import shutil
import tarfile
import zipfile

import numpy as np
import pytest
import soundfile
from click.testing import CliRunner
from PIL import Image, ImageOps

import batchline as bl
from batchline.cli.write import export


def picture(seed, size=(60, 40)):
    colours = np.random.default_rng(seed).integers(0, 256, (2, 3, 3), np.uint8)
    return Image.fromarray(colours).resize(size, Image.Resampling.BICUBIC)


def save(root, pictures, **options):
    if not isinstance(pictures, dict):
        pictures = {name: picture(seed) for seed, name in enumerate(pictures)}
    for name, image in pictures.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        image.save(root / name, **options)
    return root


def files_in(root):
    paths = (path for path in root.rglob("*") if path.is_file() and path.name[0] not in "._")
    return {path.relative_to(root).as_posix() for path in paths if path.name != "metadata.jsonl"}


def run(*arguments):
    result = CliRunner().invoke(export, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def assert_close(pixels, image, mean=3):
    assert np.shape(pixels) == np.shape(image)
    assert abs(np.asarray(pixels, float) - np.asarray(image)).mean() < mean


@pytest.mark.parametrize("to", ["png", "jpg", "webp", "idx", "npz", "tfrecord", "recordio", "webdataset", "parquet"])
def test_every_type_is_resized_as_pillow_does(to, tmp_path):
    source = save(tmp_path / "in", {"a/1.jpg": picture(0), "b/2.png": picture(1, (12, 16))})
    run(source, tmp_path / "out", "--to", to, "--resize", "48x32")
    copy = bl.open(tmp_path / "out")
    assert (list(copy["label"]), copy.fields["label"].classes) == ([0, 1], ["a", "b"])
    for row, name in enumerate(["a/1.jpg", "b/2.png"]):
        assert_close(copy[row]["image"], Image.open(source / name).resize((48, 32), Image.Resampling.BILINEAR), 5)


@pytest.mark.parametrize("size", ["0", "x", "2x", "-3", "1.5", "3x0", "1x2x3"])
def test_a_bad_size_shows_good_ones(size, tmp_path):
    with pytest.raises(bl.Error, match="640x480"):
        run(tmp_path, tmp_path / "out", "--resize", size)


def test_names_and_types_are_kept(tmp_path):
    names = ["cat/a.jpg", "cat/a.png", "cat/b.c.JPEG", "cat/deep/é 1.webp", "dog/a.bmp", "dog/b.tif", "dog/c.gif"]
    source = save(tmp_path / "in", names)
    before = {name: (source / name).read_bytes() for name in names}
    run(source, tmp_path / "same", "--keep-names")
    run(source, tmp_path / "small", "--keep-names", "--resize", 20, "--quality", 95)
    for folder in source, tmp_path / "same":
        assert {name: (folder / name).read_bytes() for name in files_in(folder)} == before
    assert files_in(tmp_path / "small") == set(names)
    for name in names:
        old, new = Image.open(source / name), Image.open(tmp_path / "small" / name)
        assert new.format == old.format
        assert_close(new.convert("RGB"), old.convert("RGB").resize((30, 20), Image.Resampling.BILINEAR), 8)
    ds, copy = bl.open(source), bl.open(tmp_path / "small")
    assert (list(copy.ids), list(copy["label"])) == (list(ds.ids), list(ds["label"]))
    with pytest.raises(bl.Error, match=r"'cat/a\.png'.*leave out --to"):
        bl.export(ds, tmp_path / "clash", "png", keep_names=True)
    assert not (tmp_path / "clash").exists()


@pytest.mark.parametrize("form", ["{}/cat/1.jpg", "images/{}/cat/1.jpg"])
@pytest.mark.parametrize("splits", [("train", "val"), ("Training", "valid")])
def test_splits_keep_their_folders(form, splits, tmp_path):
    names = {form.format(split).replace("cat/1", name) for split in splits for name in ("cat/1", "dog/2")}
    source, out = save(tmp_path / "in", sorted(names)), tmp_path / "out"
    run(source, out, "--keep-names", "--resize", 10)
    assert files_in(out) == names
    assert list(bl.splits(out)) == list(bl.splits(source))
    for split in bl.splits(source):
        ds, copy = bl.open(source, split=split), bl.open(out, split=split)
        assert (list(copy.ids), list(copy.fields)) == (list(ds.ids), list(ds.fields))
    (mine := out / min(names)).with_name("mine.jpg").write_bytes(b"mine")
    run(source, out, "--to", "png", "--keep-names", "--overwrite")
    assert files_in(out) == {name.replace(".jpg", ".png") for name in names} | {f"{min(names)[:-5]}mine.jpg"}
    assert not mine.exists()


@pytest.mark.parametrize(
    "form", ["{kind}/{split}/a.png", "{split}/{kind}/a.png", "{kind}/{split}_a.png", "{kind}_{split}.png"]
)
def test_masks_of_several_splits_open_again(form, tmp_path):
    splits, names = {}, set()
    for split in "train", "odd":
        files = {field: form.format(kind=f"{field}s", split=split) for field in ("image", "mask")}
        source = save(tmp_path / "in", {files["image"]: picture(0), files["mask"]: picture(1).convert("L")})
        (source / f"{split}.csv").write_text("a,b\n{image},{mask}\n".format(**files), encoding="utf-8")
        splits[split] = bl.open(source / f"{split}.csv", files={"image": "{a}", "mask": "{b}"}).assign(weight=[5])
        names |= set(files.values())
    out = bl.export(splits, tmp_path / "out", resize=20, keep_names=True)
    assert (files_in(out), set(bl.splits(out))) == (names, set(splits))
    for split, ds in splits.items():
        for copy in bl.open(out, split=split), bl.open(out / split):
            assert copy[0]["weight"] == 5
            np.testing.assert_array_equal(copy[0]["mask"], ds[0]["mask"][1::2, 1::2])


def test_a_table_finds_its_pictures_in_the_copy(tmp_path):
    source = save(tmp_path / "in", ["img/a.jpg", "img/b.jpg"])
    table = "path,width,height,depth_width\nimg/b.jpg,60,40,60\nimg/a.jpg,60,40,60\nimg/b.jpg,60,40,60\n"
    (source / "list.csv").write_text(table, encoding="utf-8")
    out = bl.export(
        bl.open(source / "list.csv", files={"image": "{path}"}), tmp_path / "out", resize=20, keep_names=True
    )
    assert files_in(out) == {"img/a.jpg", "img/b.jpg"}
    copy = bl.open(out)
    assert [list(copy[name]) for name in ("width", "height", "depth_width")] == [[30] * 3, [20] * 3, [60] * 3]
    (out / "list.csv").write_text(table, encoding="utf-8")
    assert bl.open(out / "list.csv", files={"image": "{path}"})[2]["image"].shape == (20, 30, 3)


@pytest.mark.parametrize("suffix", ["png", "gif", "tif"])
@pytest.mark.parametrize("mode", ["P", "L", "RGB"])
def test_masks_keep_their_names_values_and_palette(suffix, mode, tmp_path):
    mask = Image.fromarray(np.random.default_rng(0).choice(np.array([0, 3, 255], np.uint8), (40, 60)))
    if mode != "L":
        mask.putpalette([value for index in range(256) for value in (index, 255 - index, 7)])
    source = save(tmp_path / "in", {"images/a.jpg": picture(0), f"masks/a.{suffix}": mask.convert(mode)})
    ds = bl.open(source)
    out = bl.export(ds, tmp_path / "out", resize=20, keep_names=True)
    assert files_in(out) == files_in(source)
    wanted = Image.open(source / f"masks/a.{suffix}").resize((30, 20), Image.Resampling.NEAREST)
    written = Image.open(out / f"masks/a.{suffix}")
    np.testing.assert_array_equal(written, wanted)
    np.testing.assert_array_equal(written.convert("RGB"), wanted.convert("RGB"))
    np.testing.assert_array_equal(bl.open(out)[0]["mask"], ds[0]["mask"][1::2, 1::2])


@pytest.mark.parametrize("options", [{"keep_names": True}, {"to": "parquet"}])
def test_coco_boxes_and_points_follow(options, tmp_path):
    source = save(tmp_path / "in", ["val2017/7.jpg"])
    document = {
        "images": [{"id": 7, "file_name": "7.jpg", "width": 60, "height": 40}],
        "annotations": [{"id": 1, "image_id": 7, "category_id": 3, "bbox": [6, 4, 30, 20], "keypoints": [12, 8, 2]}],
        "categories": [{"id": 3, "name": "cat", "keypoints": ["nose"]}],
    }
    (source / "annotations").mkdir()
    (source / "annotations/instances_val2017.json").write_text(json.dumps(document), encoding="utf-8")
    out = bl.export(bl.open(source), tmp_path / "out", resize=(10, 30), **options)
    row = bl.open(out)[0]
    assert (row["boxes"].tolist(), row["points"].tolist()) == ([[3, 1, 18, 6]], [[[6, 2, 2]]])
    assert (row["image"].shape, row["labels"].tolist(), row["image_id"]) == ((10, 30, 3), [0], 7)
    assert "to" in options or files_in(out) == {"val2017/7.jpg"}


def test_areas_follow_and_what_cannot_is_refused(tmp_path):
    fields = {"image": np.zeros((1, 40, 60, 3), np.uint8), "bbox": [np.array([[0.0, 0, 20, 10]])]}
    ds = bl.Dataset(fields | {"area": [np.array([200.0])], "seg": np.arange(2400).reshape(1, 40, 60)})
    with pytest.raises(bl.Error, match=r"'bbox' cannot follow.*--fields"):
        bl.export(ds, tmp_path, "parquet", resize=20)
    row = bl.open(bl.export(ds.annotate(boxes="bbox"), tmp_path, "parquet", resize=20))[0]
    assert row["area"].tolist() == [50]
    np.testing.assert_array_equal(row["seg"], ds[0]["seg"][1::2, 1::2])
    with pytest.raises(bl.Error, match="no names to keep"):
        bl.export(ds, tmp_path / "named", keep_names=True)


def test_depths_and_labels_are_not_blended(tmp_path):
    holes = np.random.default_rng(0).integers(0, 2, (40, 60), np.uint8)
    planes = {"depth": Image.fromarray(holes * np.uint16(5000)), "gt": Image.fromarray(holes * 5)}
    files = {"image": picture(0), "target": picture(1), **planes}
    source = save(tmp_path / "in", {f"{name}/a.png": image for name, image in files.items()})
    ds = bl.open(source, files={name: f"{name}/{{id}}.png" for name in files})
    out = bl.export(ds.assign(saliency=holes[None] / 2), tmp_path / "out", resize=20, keep_names=True)
    for name, plane in planes.items():
        np.testing.assert_array_equal(Image.open(out / name / "a.png"), np.asarray(plane)[1::2, 1::2])
    row = bl.open(out)[0]
    np.testing.assert_array_equal(row["saliency"], holes[1::2, 1::2] / 2)
    assert_close(row["target"], picture(1).resize((30, 20), Image.Resampling.BILINEAR), 1)


@pytest.mark.parametrize(
    "fields",
    [
        {"Roi.X1": [5], "Roi.Y1": [6]},
        {"nose_x": [5.5], "nose_y": [6.5]},
        {"flow": np.ones((1, 40, 60, 2), np.float32)},
        {"polygon": np.ones((1, 8))},
    ],
    ids=["corners", "points", "flow", "outline"],
)
def test_other_measures_in_pixels_are_refused(fields, tmp_path):
    ds = bl.Dataset({"image": np.zeros((1, 40, 60, 3), np.uint8), "eye_x": [0.5], "eye_y": [0.2], "w": [60]})
    with pytest.raises(bl.Error, match=f"{next(iter(fields))!r}.*would not fit"):
        bl.export(ds.assign(**fields), tmp_path, resize=20)
    row = bl.open(bl.export(ds, tmp_path, resize=20))[0]
    assert (row["eye_x"], row["w"]) == (0.5, 30)


def test_a_transparent_palette_colour_stays_transparent(tmp_path):
    source = save(tmp_path / "in", {"a.png": picture(0).quantize(4)}, transparency=0)
    out = bl.export(bl.open(source), tmp_path / "out", resize=20, keep_names=True)
    wanted = Image.open(source / "a.png").convert("RGBA").getchannel("A").resize((30, 20), Image.Resampling.BILINEAR)
    assert_close(Image.open(out / "a.png").getchannel("A"), wanted, 1)


def test_yolo_labels_fit_the_copy(tmp_path):
    source = save(tmp_path / "in", ["images/train/a.jpg", "images/val/b.jpg"])
    for name in "train/a", "val/b":
        (source / "labels" / name).parent.mkdir(parents=True)
        (source / f"labels/{name}.txt").write_text("0 0.5 0.5 0.5 0.5\n", encoding="utf-8")
    run(source, out := tmp_path / "out", "--keep-names", "--resize", 20)
    exported = bl.open(out, split="val")
    shutil.copytree(source / "labels", out / "labels")
    for copy in exported, bl.open(out, split="val"):
        assert (copy.ids[0], copy[0]["boxes"].tolist()) == ("images/val/b", [[7.5, 5, 22.5, 15]])


def test_overwrite_deletes_nothing_outside(tmp_path):
    ds = bl.open(save(tmp_path / "in", ["a.png"]))
    out, mine = bl.export(ds, tmp_path / "out", keep_names=True), save(tmp_path, ["mine.png"]) / "mine.png"
    with (out / ".batchline-files").open("ab") as listed:
        listed.write(f"../mine.png\0{mine.as_posix()}\0".encode())
    assert files_in(bl.export(ds, out, overwrite=True)) == {"00000.png"}
    assert mine.exists()


def test_channels_depth_and_orientation_are_kept(tmp_path):
    deep = Image.fromarray(np.asarray(picture(0).convert("L"), np.uint16) * 251)
    clear = picture(1)
    clear.putalpha(100)
    source = save(tmp_path / "in", {"deep.png": deep, "clear.png": clear, "gray.jpg": picture(2).convert("L")})
    (exif := Image.Exif())[0x0112] = 6
    save(source, {"turned.jpg": picture(3), "turned_gray.jpg": picture(4).convert("L")}, exif=exif)
    out = bl.export(bl.open(source), tmp_path / "out", resize=20, keep_names=True)
    for name in files_in(source):
        old, new = (ImageOps.exif_transpose(Image.open(folder / name)) for folder in (source, out))
        assert new.mode == old.mode
        assert_close(new, old.resize((old.width // 2, old.height // 2), Image.Resampling.BILINEAR), 5)
    assert [row["image"].shape for row in bl.open(out)] == [(20, 30, 3)] * 3 + [(30, 20, 3)] * 2


@pytest.mark.parametrize("kind", ["zip", "tar", "webdataset"])
def test_names_from_archives_stay_inside(kind, tmp_path):
    picture(0).save(file := io.BytesIO(), "PNG")
    members = dict.fromkeys(["a/1.png", "../../b/2.png", "/c/3.png"], file.getvalue())
    if kind == "webdataset":
        members = {
            name[:-3] + end: own for name, data in members.items() for end, own in [("png", data), ("cls", b"1")]
        }
    archive = tmp_path / ("in.zip" if kind == "zip" else "in.tar")
    with zipfile.ZipFile(archive, "w") if kind == "zip" else tarfile.open(archive, "w") as packed:
        for name, data in members.items():
            (info := tarfile.TarInfo(name)).size = len(data)
            packed.writestr(name, data) if kind == "zip" else packed.addfile(info, io.BytesIO(data))
    bl.export(bl.open(archive), tmp_path / "x/y/out", keep_names=True)
    assert files_in(tmp_path) == {archive.name, "x/y/out/a/1.png", "x/y/out/b/2.png", "x/y/out/c/3.png"}


def test_rows_of_one_file_that_differ_are_refused(tmp_path):
    ds = bl.open(save(tmp_path / "in", ["a.png"]))
    assert len(bl.open(bl.export(ds[[0, 0]], tmp_path / "twice", keep_names=True))) == 2
    with pytest.raises(bl.Error, match="Two different files"):
        bl.export(bl.concat([ds, ds.map(image=bl.Invert())]), tmp_path / "out", keep_names=True)


def test_sound_keeps_its_names(tmp_path):
    (tmp_path / "in/yes").mkdir(parents=True)
    soundfile.write(tmp_path / "in/yes/a.flac", np.zeros(800), 8000)
    ds = bl.open(tmp_path / "in")
    assert files_in(bl.export(ds, tmp_path / "same", keep_names=True)) == {"yes/a.flac"}
    changed = ds.map(audio=bl.Resample(4000))
    with pytest.raises(bl.Error, match="--to wav"):
        bl.export(changed, tmp_path / "out", keep_names=True)
    assert files_in(bl.export(changed, tmp_path / "out", "wav", keep_names=True)) == {"yes/a.wav"}
    with pytest.raises(bl.Error, match="images and videos"):
        bl.export(ds, tmp_path / "small", "wav", resize=8)


@pytest.mark.parametrize(("name", "sound"), [("a.mp4", "aac"), ("a.mkv", "flac"), ("a.avi", "pcm_s16le")])
def test_videos_keep_their_timing_and_sound(name, sound, tmp_path):
    av = pytest.importorskip("av")
    (tmp_path / "in").mkdir()
    with av.open(str(tmp_path / "in" / name), "w") as container:
        video = container.add_stream("mpeg4", 10, width=60, height=40, bit_rate=1_000_000)
        audio = container.add_stream(sound, 8000, layout="mono")
        for seed in range(10):
            container.mux(video.encode(av.VideoFrame.from_image(picture(seed))))
        tone = av.AudioFrame.from_ndarray(np.sin(np.arange(8000, dtype=np.float32))[None] / 2, "flt", "mono")
        tone.sample_rate, tone.pts = 8000, 0
        container.mux([*video.encode(None), *audio.encode(tone), *audio.encode(None)])
    out = bl.export(bl.open(tmp_path / "in"), tmp_path / "out", resize=30, keep_names=True)

    def decoded(folder, **stream):
        with av.open(str(folder / name)) as container:
            return list(container.decode(**stream))

    for old, new in zip(decoded(tmp_path / "in", video=0), decoded(out, video=0), strict=True):
        assert new.time == pytest.approx(old.time, abs=0.002)
        assert_close(new.to_image(), old.to_image().resize((45, 30), Image.Resampling.BILINEAR), 6)
    old, new = (np.hstack([part.to_ndarray() for part in decoded(own, audio=0)]) for own in (tmp_path / "in", out))
    np.testing.assert_array_equal(new, old)
    assert bl.open(out)[0]["video"].shape == (10, 30, 45, 3)


@pytest.mark.parametrize("name", ["aux/1.png", "a/NUL.png", "a/com1 .b.png"])
def test_names_of_devices_are_not_kept(name, tmp_path):
    picture(0).save(file := io.BytesIO(), "PNG")
    with zipfile.ZipFile(tmp_path / "in.zip", "w") as packed:
        for member in name, "conny/falcon.png":
            packed.writestr(member, file.getvalue())
    ds = bl.open(tmp_path / "in.zip")
    with pytest.raises(bl.Error, match="device on Windows"):
        bl.export(ds, tmp_path / "out", keep_names=True)
    assert files_in(bl.export(ds[1:], tmp_path / "out", keep_names=True)) == {"conny/falcon.png"}
