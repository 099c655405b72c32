"""`ds.annotate`, what `map` refuses beside annotations, and links that last through other operations."""

import io
import pickle

import numpy as np
import pytest
from PIL import Image

import batchline as bl
from batchline.core.views import Retyped

ROWS = 6
IMAGES = np.random.default_rng(0).integers(0, 255, (ROWS, 20, 30, 3), np.uint8)
CROP = bl.CenterCrop((20, 10))  # keeps x from 10 to 20
NAMES = ["nose", "left_eye", "right_eye"]


def stored():
    return bl.Dataset(
        {
            "image": IMAGES,
            "seg": IMAGES[..., 0].copy(),
            "bbox": [[[0, 0, 5, 5], [8, 2, 6, 4]][row % 2 :] for row in range(ROWS)],
            "kinds": [[7, 9][row % 2 :] for row in range(ROWS)],
            "joints": [[[[1, 1], [2, 2], [3, 3]], [[9, 3], [11, 4], [13, 5]]][row % 2 :] for row in range(ROWS)],
            "label": np.arange(ROWS),
        }
    )


def annotated():
    options = {"box_format": "xywh", "per_box": ("kinds",), "point_names": NAMES}
    return stored().annotate(mask="seg", boxes="bbox", points="joints", **options)


def assert_follows(ds, suffix=""):
    for sample in ds.map(**{f"image{suffix}": [CROP, bl.RandomFlip(1)]}):
        assert np.array_equal(sample[f"image{suffix}"][..., 0], sample[f"seg{suffix}"])
        assert sample[f"bbox{suffix}"].tolist() == [[6, 2, 10, 6]] and sample[f"kinds{suffix}"].tolist() == [9]
        assert sample[f"joints{suffix}"].tolist() == [[[0, 0, 0], [7, 5, 1], [9, 4, 1]]]


def suffixed(ds, suffix):
    return ds.rename(**{name: name + suffix for name in ds.fields if name != "label"})


def test_links_last():
    ds = annotated()
    assert [ds.fields[name].kind for name in ("seg", "bbox", "joints")] == ["mask", "boxes", "points"]
    assert_follows(ds)
    assert_follows(suffixed(ds, "2"), "2")
    assert_follows(ds.select(*reversed(ds.fields))[::-2])
    assert_follows(bl.concat([ds, ds]).cache())
    assert_follows(ds.map(kinds=bl.Cast(np.int32)).map(lambda sample: sample))
    assert_follows(bl.join(ds.select("image", "kinds"), ds.select("seg", "bbox", "joints")))
    assert_follows(pickle.loads(pickle.dumps(ds)))


@pytest.mark.parametrize("combine", [bl.join, bl.pair])
def test_each_side_keeps_its_own_annotations(combine):
    both = combine(annotated(), suffixed(annotated(), "2"))
    assert_follows(both)
    assert_follows(both, "2")
    assert np.array_equal(both.map(image=CROP)[0]["bbox2"], both[0]["bbox2"])
    with pytest.raises(bl.Error, match=r"ds\.annotate\(mask='seg', of='image2'\)"):
        both.select("image2", "seg").map(image2=CROP)


def test_views_that_are_joined_draw_apart_and_stay_aligned():
    view = annotated().map(image=bl.RandomCrop(12))
    both = pickle.loads(
        pickle.dumps(bl.concat([bl.join(view, suffixed(annotated().map(image=bl.RandomCrop(12)), "2"))] * 2))
    )
    batch = bl.Loader(both, 12, shuffle=True, seed=0).peek()
    assert not np.array_equal(batch["image"], batch["image2"])
    assert all(np.array_equal(batch[f"image{side}"][..., 0], batch[f"seg{side}"]) for side in ("", "2"))


@pytest.mark.parametrize("name", ["out.parquet", "out.tfrecord", "out.tar", "out"])
def test_links_last_through_an_export(name, tmp_path):
    bl.export(suffixed(annotated(), "2"), tmp_path / name)
    assert_follows(bl.open(tmp_path / name), "2")


def test_ops_leave_the_fingerprint():
    ds = annotated()
    assert stored().fingerprint() == ds.fingerprint() == ds.map(image=[bl.RandomIoUCrop(), CROP]).fingerprint()


def test_ops_given_to_the_mask_too_change_nothing():
    ds = bl.Dataset({"image": IMAGES, "mask": IMAGES[..., 0].copy()})
    ops = [bl.RandomResizedCrop(8), bl.RandomFlip(), bl.Normalize()]
    expected = ds.map(image=ops)
    own = [bl.RandomResizedCrop(8, interpolation="nearest"), bl.RandomFlip(), bl.Cast(np.int64)]
    assert ds.fields["mask"].kind == "mask" and ds.map(image=ops, mask=own).fields["mask"].dtype == np.int64
    for same in ds.map(image=ops, mask=ops), ds.map({("mask", "image"): ops}), ds.map(mask=own, image=ops):
        assert all(np.array_equal(same[name], expected[name]) for name in ds.fields)


def test_other_ops_on_a_mask_run_in_the_order_of_the_arguments():
    ds = bl.Dataset({"image": IMAGES, "mask": np.ones((ROWS, 20, 30), np.uint8)})
    assert ds.map(mask=lambda mask: mask - 1, image=bl.CenterCrop(32))[0]["mask"].max() == 255
    assert ds.map(image=bl.CenterCrop(32), mask=lambda mask: mask - 1)[0]["mask"].max() == 254


def test_a_mask_alone_takes_a_fixed_resize():
    mask = annotated().map(seg=bl.Resize((10, 15)))[0]["seg"]
    assert np.array_equal(mask, IMAGES[0, 1::2, 1::2, 0])


@pytest.mark.parametrize(
    "ops",
    [
        {"seg": bl.RandomFlip()},
        {"seg": bl.RandomApply([CROP])},
        {"bbox": CROP},
        {"image": bl.RandomCrop(8), "seg": bl.RandomCrop(9)},
    ],
)
def test_an_annotation_does_not_move_alone(ops):
    with pytest.raises(bl.Error, match=r"apart from its image.*ds\.map\(image=ops\)"):
        annotated().map(**ops)


@pytest.mark.parametrize("name", ["bbox", "boxes", "gt_boxes", "objects.bbox", "faceBox", "keypoints", "landmarks"])
def test_fields_named_like_annotations_must_be_annotated(name):
    ds = bl.Dataset({"image": IMAGES, name: np.ones((ROWS, 4))})
    assert len(ds.map(image=bl.Normalize())) == ROWS
    with pytest.raises(bl.Error, match=r"ds\.annotate\((boxes|points)=.*ds\.select\('image'\)"):
        ds.map(image=CROP)
    with pytest.raises(bl.Error, match="cannot follow"):
        ds.views("image", small=(2, CROP))


def test_other_names_pass():
    ds = bl.Dataset(
        {"image": IMAGES, "points": np.arange(ROWS), "num_boxes": np.arange(ROWS), "inbox": IMAGES[:, 0, 0]}
    )
    assert ds.map(image=CROP).fields["image"].shape == (20, 10, 3)


def test_views_refuse_to_leave_annotations_behind():
    with pytest.raises(bl.Error, match=r"cannot follow.*ds\.select"):
        annotated().views("image", small=(2, CROP))


def test_entries_that_are_not_declared():
    ds = stored().select("image", "bbox", "kinds")
    with pytest.raises(bl.Error, match=r"per_box=\('kinds',\)"):
        ds.annotate(boxes="bbox", box_format="xywh").map(image=CROP)
    usual = ds.rename(kinds="labels").annotate(boxes="bbox", box_format="xywh")
    assert usual.map(image=CROP)[0]["labels"].tolist() == [9]
    assert ds.annotate(boxes="bbox", box_format="xywh", per_box=()).map(image=CROP)[0]["kinds"].tolist() == [7, 9]
    with pytest.raises(bl.RecordError, match="1 entries for 2 boxes"):
        usual.map(labels=lambda labels: labels[:1]).map(image=CROP)[0]


@pytest.mark.parametrize(
    ("box", "options"),
    [
        ([3, 4, 15, 10], {}),
        ([3, 4, 12, 6], {"box_format": "XYWH"}),
        ([9, 7, 12, 6], {"box_format": "cxcywh"}),
        ([0.2, 0.1, 0.5, 0.5], {"box_format": "yxyx", "relative": True}),
    ],
)
def test_box_formats(box, options):
    boxes = bl.Dataset({"image": IMAGES[:1], "box": [box]}).annotate(boxes="box", **options)[0]["box"]
    assert boxes.dtype == np.float32
    np.testing.assert_allclose(boxes, [[3, 4, 15, 10]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"boxes": "bbox"}, 'box_format="xywh"'),
        ({"boxes": "bbox", "box_format": "coco"}, "cxcywh"),
        ({"boxes": "bbox", "box_format": "xywh", "relative": True}, "Leave it out"),
        ({"boxes": "shares"}, "relative=True"),
        ({"boxes": "box"}, "bbox"),
        ({"boxes": "label"}, "have the shape"),
        ({"boxes": "bbox", "box_format": "xywh", "per_box": "label"}, "one value a row"),
        ({"mask": "kinds", "of": "image"}, "height, width"),
        ({"mask": "seg", "per_box": "kinds"}, "Add boxes="),
        ({"mask": "seg", "of": "seg"}, "a different field"),
        ({"points": "joints", "point_names": ["nose"]}, "3 points"),
        ({}, "a different field"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(bl.Error, match=message):
        stored().assign(shares=np.full((ROWS, 4), 0.5)).annotate(**options)


@pytest.mark.parametrize("names", [["L_hip", "R_hip"], ["hipLeft", "hipRight"], ["LKnee", "RKnee"], ["l ear", "r ear"]])
def test_spellings_of_left_and_right(names):
    ds = bl.Dataset({"image": IMAGES[:1], "at": [[[1, 5], [2, 6], [3, 7]]]})
    flipped = ds.annotate(points="at", point_names=[*names, "lip"]).map(image=bl.RandomFlip(1))
    assert flipped[0]["at"][0, :, 0].tolist() == [28, 29, 27]


def test_palette_files_become_indices(tmp_path):
    for folder in "photos", "parts":
        (tmp_path / folder).mkdir()
        picture = Image.fromarray(IMAGES[0, ..., 0]).convert("P")
        picture.putpalette(IMAGES.tobytes()[:768])
        picture.save(tmp_path / folder / "a.png")
    photos, parts = (bl.open(tmp_path / folder).select("image") for folder in ("photos", "parts"))
    for ds in bl.join(photos, parts.rename(image="mask")), bl.join(photos, parts.rename(image="x")).annotate(mask="x"):
        assert np.array_equal(list(ds.map(image=CROP)[0].values())[1], IMAGES[0, :, 10:20, 0])


def test_coco_follows_under_any_names(samples):
    ds = bl.open(samples / "coco", annotations="person_keypoints", masks=True)
    ds = ds[np.flatnonzero(ds.lengths("boxes"))[:6]].rename(image="photo", boxes="where", labels="what", points="body")
    dropped = 0
    for before, after, cut in zip(ds, ds.map(photo=bl.RandomFlip(1)), ds.map(photo=bl.CenterCrop(99)), strict=True):
        width, twins = (
            before["photo"].shape[1],
            before["body"][:, [0, *(n + 1 - 2 * (n % 2 == 0) for n in range(1, 17))]],
        )
        np.testing.assert_allclose(after["body"][..., 0], np.where(twins[..., 2], width - twins[..., 0], 0))
        np.testing.assert_allclose(after["where"][:, 0], width - before["where"][:, 2], atol=0.02)
        assert np.array_equal(after["masks"], before["masks"][..., ::-1])
        assert len({len(cut[name]) for name in ("where", "what", "body", "masks", "crowd", "category_id")}) == 1
        dropped += len(before["where"]) - len(cut["where"])
    assert dropped


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_pictures_and_annotations_as_stored(suffix, tmp_path):
    for folder in "images", "masks":
        (tmp_path / "data" / folder).mkdir(parents=True)
    (exif := Image.Exif())[0x0112] = 6
    Image.fromarray(IMAGES[0]).save(path := tmp_path / f"data/images/a.{suffix}", exif=exif)
    Image.fromarray(IMAGES[0, ..., 0]).save(tmp_path / "data/masks/a.png")
    ds = bl.open(tmp_path / "data").assign(box=[[1, 2, 3, 4]]).annotate(boxes="box")
    assert ds[0]["image"].shape[:2] == ds[0]["mask"].shape == (30, 20)
    stored = ds.map(image=bl.Decode(exif=False))
    assert np.abs(stored[0]["image"] - np.asarray(Image.open(path), int)).max() <= 1
    flipped = stored.map(image=bl.RandomFlip(1))[0]
    assert np.array_equal(flipped["mask"], IMAGES[0, :, ::-1, 0]) and flipped["box"].tolist() == [[27, 2, 29, 4]]
    bl.export(stored, tmp_path / "out.parquet")
    assert bl.open(tmp_path / "out.parquet")[0]["image"].shape == (20, 30, 3)


def test_yolo_swaps_the_keypoints_of_flip_idx(tmp_path):
    for folder in "images/train", "labels/train":
        (tmp_path / folder).mkdir(parents=True)
    Image.fromarray(IMAGES[0]).save(tmp_path / "images/train/a.png")
    (tmp_path / "labels/train/a.txt").write_text("0 0.5 0.5 1 1 0.1 0.5 2 0.2 0.5 2 0.3 0.5 1")
    (tmp_path / "data.yaml").write_text("train: images/train\nnames: [face]\nkpt_shape: [3, 3]\nflip_idx: [0, 2, 1]")
    points = bl.open(tmp_path).map(image=bl.RandomFlip(1))[0]["points"]
    np.testing.assert_allclose(points, [[[27, 10, 2], [21, 10, 1], [24, 10, 2]]])


@pytest.mark.parametrize("to", ["png", "parquet", "webdataset", "tfrecord", "npz"])
def test_a_mask_in_memory_is_exported_exactly(to, tmp_path):
    ds = bl.Dataset({"image": IMAGES, "mask": IMAGES[..., 0].copy()})
    again = bl.open(bl.export(ds, tmp_path / "out", to))
    assert again.fields["mask"].kind == "mask" and np.array_equal(again["mask"], IMAGES[..., 0])


@pytest.mark.parametrize(("level", "speck", "fill"), [(255, 255, 0), (255, 253, 0), (255, 7, 255), (1, 1, 255)])
def test_a_black_and_white_mask_is_padded_with_black(level, speck, fill):
    masks = np.zeros((40, 20, 30), np.uint8)
    masks[37, 5:15, 5:15], masks[37, 4, 4] = level, speck
    ds = bl.Dataset({"image": np.zeros((40, 20, 30, 3), np.uint8), "mask": masks})
    padded = ds.map(image=bl.CenterCrop(32)).map(image=bl.CenterCrop(34))
    assert padded[0]["mask"][:2, 0].tolist() == [fill, fill]
    assert ds.annotate(mask="mask", mask_fill=255).map(image=bl.CenterCrop(32))[0]["mask"][0, 0] == 255


def test_annotations_that_come_after_the_ops_raise():
    plain, flip = stored().rename(bbox="b", seg="s").select("image", "b", "s"), bl.RandomFlip()
    flipped = plain.select("image").map(image=flip)
    for too_late in (
        lambda: plain.map(image=CROP).annotate(boxes="b", box_format="xywh"),
        lambda: plain.map(image=bl.RandomRotation(9)).annotate(mask="s"),
        lambda: flipped.assign(mask=IMAGES[..., 0]),
        lambda: bl.join(flipped, annotated().select("bbox")),
    ):
        with pytest.raises(bl.Error, match="has not followed"):
            too_late()
    assert plain.map(image=bl.RandomErasing()).annotate(mask="s").fields["s"].kind == "mask"
    assert plain.map({("image", "s"): flip}).annotate(mask="s").fields["s"].kind == "mask"
    assert annotated().map(image=CROP).annotate(points="joints", point_names=NAMES)[0]["bbox"].shape == (1, 4)


def test_boxes_are_not_converted_twice():
    with pytest.raises(bl.Error, match="Leave out box_format"):
        annotated().annotate(boxes="bbox", box_format="xywh")


@pytest.mark.parametrize("name", ["seg", "label", "gt_masks"])
def test_a_random_op_beside_what_seems_a_mask_raises(name):
    ds = bl.Dataset({"image": IMAGES, name: np.zeros((ROWS, 2, 20, 30) if name == "gt_masks" else (ROWS, 20, 30), int)})
    with pytest.raises(bl.Error, match=f"annotate.mask='{name}'"):
        ds.map(image=bl.RandomFlip())
    assert ds.map(image=CROP).fields[name] == ds.fields[name]
    assert len(ds.assign(**{name: np.zeros((ROWS, 4, 5))}).map(image=bl.RandomFlip())) == ROWS


def test_batches_without_objects_follow_each_other():
    ds = bl.Dataset(
        {
            "image": [IMAGES[0]] * 4 + [IMAGES[0, :9]],
            "masks": [np.ones((0, 20, 30), np.uint8)] * 4 + [np.ones((1, 9, 30), np.uint8)],
        }
    )
    loader = bl.Loader(ds.annotate(mask="masks").map(image=bl.RandomFlip()), 2, ragged="list", threads=0)
    assert [len(masks) for batch in loader for masks in batch["masks"]] == [0, 0, 0, 0, 1]


def test_files_in_memory_decode_and_are_annotated():
    files = [io.BytesIO() for _ in IMAGES]
    for image, file in zip(IMAGES, files, strict=True):
        Image.fromarray(image).save(file, "PNG")
    given = bl.Dataset({"image": [file.getvalue() for file in files], "box": [[0.5, 0, 1, 0.5]] * ROWS})
    ds = given.map(image=bl.Decode()).annotate(boxes="box", relative=True).map(image=CROP)
    batch = bl.Loader(pickle.loads(pickle.dumps(ds)), ROWS).peek()
    assert np.array_equal(batch["image"], IMAGES[:, :, 10:20]) and batch["box"][3].tolist() == [[5, 0, 10, 10]]
    with pytest.raises(bl.Error, match="pure=True"):
        given.map(image=[lambda data: data, bl.Decode()])


@pytest.mark.parametrize("shape", [(20, 30, 3), (3, 20, 30)])
def test_a_mask_is_not_left_behind_by_floats_under_another_name(shape):
    ds = bl.Dataset({"x": np.zeros((ROWS, *shape), np.float32), "mask": np.zeros((ROWS, 20, 30), int)})
    with pytest.raises(bl.Error, match="mask='mask', of='x'"):
        ds.map(x=bl.RandomFlip())


def test_entries_take_an_op_that_their_image_gets_too():
    assert annotated().map(image=bl.Cast("float32"), kinds=bl.Cast("float32"))[0]["kinds"].dtype == np.float32


@pytest.mark.parametrize("to", ["tfrecord", "webdataset", "parquet"])
@pytest.mark.parametrize("dtype", [np.uint8, bool])
def test_exports_keep_rows_without_objects_among_rows_with_one(to, dtype, tmp_path):
    counts = [1, 0, 1, 1, 0, 1]
    objects = {"boxes": [1, 2, 5, 6], "labels": 3, "points": np.ones((2, 3)), "masks": np.ones((20, 30), dtype)}
    fields = {name: [np.array([one])[:count] for count in counts] for name, one in objects.items()}
    labels = bl.Dataset(fields)["labels"]
    fields["labels"] = Retyped(labels, labels.field.replace(kind="class", classes=tuple("abcd")))
    ds = bl.Dataset({"image": IMAGES, **fields}).annotate(boxes="boxes", points="points", mask="masks")
    for ours, again in zip(ds, bl.open(bl.export(ds, tmp_path / "out", to)), strict=True):
        assert all(np.array_equal(again[name], ours[name]) for name in objects)


PER_PIXEL = {
    "depth": IMAGES[..., 0].astype(np.float32),
    "target": IMAGES.copy(),
    "opticalFlow": IMAGES[..., :2].astype(np.float32),
    "y": IMAGES[..., 0].astype(np.int64),
}


@pytest.mark.parametrize("op", [CROP, bl.RandomFlip(), bl.Letterbox((16, 16))], ids=repr)
@pytest.mark.parametrize("name", PER_PIXEL)
def test_a_field_for_each_pixel_is_not_read_if_it_stayed_behind(name, op):
    ds = bl.Dataset({"image": IMAGES, name: PER_PIXEL[name]})
    moved = ds.map(image=op)
    for stale in (
        moved,
        ds.map(image=[bl.Resize((24, 36)), bl.Normalize(), bl.ChannelsFirst()]).map(image=op),
        bl.concat([moved, moved[::2]]).map({name: bl.Cast("float32")}),
        moved.rename(image="photo").map(lambda sample: sample),
    ):
        with pytest.raises(bl.Error, match=rf"ds\.annotate\(mask='{name}'"):
            stale[0]
        with pytest.raises(bl.Error, match="stayed behind"):
            bl.Loader(stale, 2, on_error="skip").peek()
    with pytest.raises(bl.Error, match="cannot follow"):
        ds.views("image", small=(2, op))
    for way_on in (
        ds.map({("image", name): op}),
        moved.select("image"),
        moved.assign(**{name: ds[name]}),
        moved[:3].map({name: op}),
        ds.map({name: op}).map(image=op),
    ):
        assert way_on[0]["image"].shape == moved.fields["image"].shape


@pytest.mark.parametrize(("name", "shape"), [("seg", (20, 30)), ("masks", (2, 20, 30))])
def test_a_fixed_crop_leaves_no_mask_behind(name, shape, tmp_path):
    ds = bl.Dataset({"image": IMAGES, name: np.zeros((ROWS, *shape), np.uint8)})
    with pytest.raises(bl.Error, match="stayed behind"):
        ds.map(image=CROP)[0]
    with pytest.raises(bl.Error, match="stayed behind"):
        bl.export(ds.map(image=CROP), tmp_path / "out.parquet")
    for right in ds.annotate(mask=name).map(image=CROP), ds.map(image=CROP).map({name: CROP}):
        assert right[0][name].shape[-2:] == (20, 10)


def test_pictures_that_need_not_follow_stay_as_they_are():
    ds = bl.Dataset({"image": IMAGES, "label": np.arange(ROWS)})
    for both in (
        ds.assign(style=IMAGES.copy()).map(image=CROP).rename(style="target"),
        ds.assign(target=ds["image"]).map(image=CROP),
        bl.pair(ds, bl.Dataset({"target": IMAGES.copy(), "label": np.arange(ROWS)})).map(image=CROP),
        ds.assign(target=IMAGES.copy()).map(image=bl.Resize((10, 15))),
    ):
        assert np.array_equal(both[1]["target"], IMAGES[1])


def test_a_target_may_be_cropped_by_a_function():
    ds = bl.Dataset({"image": IMAGES, "target": IMAGES.copy()})
    sample = ds.map(image=bl.CenterCrop(8), target=lambda target: target[6:14, 11:19])[0]
    assert np.array_equal(sample["image"], sample["target"])
