"""Masks, boxes and points follow every geometric op, however it is chosen."""

import numpy as np
import pytest

import batchline as bl
from batchline.codecs.image import EncodedImages
from batchline.ops.image.detection import PadImage
from tests.ops.image.pictures import coordinates, encoded, noise

HEIGHT, WIDTH, ROWS = 48, 64, 24
BOXES = np.float32([[4, 6, 20, 22], [30, 26, 60, 44], [40, 2, 52, 14]])


def scene(sizes=((HEIGHT, WIDTH),)):
    """Three rectangles, each in a channel of the image, in both kinds of mask, and as a box with a point inside."""
    rows = []
    for row in range(ROWS):
        masks = np.zeros((3, *sizes[row % len(sizes)]), np.uint8)
        for own, (left, top, right, bottom) in zip(masks, BOXES.astype(int), strict=True):
            own[top:bottom, left:right] = 1
        rows.append((np.moveaxis(masks, 0, 2) * np.uint8(200), np.uint8([1, 2, 3]).dot(masks.swapaxes(0, 1)), masks))
    image, mask, masks = (list(part) if len(sizes) > 1 else np.array(part) for part in zip(*rows, strict=True))
    points = np.concatenate([(BOXES[:, :2] + BOXES[:, 2:]) / 2, np.full((3, 1), 2)], 1)[:, None]
    each = {"boxes": BOXES, "labels": np.arange(3), "points": points}
    ds = bl.Dataset({"image": image, "mask": mask, "masks": masks} | {k: np.array([v] * ROWS) for k, v in each.items()})
    return ds.annotate(mask="masks", boxes="boxes", points="points")


def assert_aligned(sample, *, is_upright):
    image, mask, masks = sample["image"], sample["mask"], sample["masks"]
    assert mask.shape == image.shape[:2] == masks.shape[1:]
    assert len(masks) == len(sample["boxes"]) == len(sample["labels"]) == len(sample["points"])
    assert set(np.unique(mask)) <= {0, 1, 2, 3, 255} and set(np.unique(masks)) <= {0, 1}
    for label in range(3):
        assert (mask[image[..., label] == 200] == label + 1).all() and image[..., label][mask == label + 1].all()
        assert label in sample["labels"] or (mask == label + 1).mean() < 0.25  # RandomIoUCrop drops by the centre
    for box, label, own, ((x, y, seen),) in zip(*map(sample.get, ["boxes", "labels", "masks", "points"]), strict=True):
        np.testing.assert_array_equal(own, mask == label + 1)
        assert (box[:2] >= 0).all() and (box[2:] > box[:2]).all() and (box[2:] <= mask.shape[::-1]).all()
        if own.any():
            down, across = own.nonzero()
            slack = np.array([across.min(), down.min(), across.max() + 1, down.max() + 1]) - box
            assert (slack * [1, 1, -1, -1] > -2).all() and (not is_upright or np.abs(slack).max() < 2)
        assert own[max(int(y) - 1, 0) : int(y) + 1, max(int(x) - 1, 0) : int(x) + 1].any() if seen else x == y == 0


UPRIGHT = [
    [bl.Resize((30, 90))],
    [bl.CenterCrop((60, 30))],
    [bl.RandomCrop(40, padding=8)],
    [bl.RandomResizedCrop(40, scale=(0.3, 1)), bl.RandomHorizontalFlip(), bl.RandomVerticalFlip()],
    [bl.RandomHorizontalFlip(), bl.ScaleJitter((64, 64), (0.6, 1.5)), bl.Letterbox((50, 70))],
    [bl.RandomShortestSize([40, 60], 70)],
    [bl.RandomResize(30, 70), bl.PadIfSmaller(56), bl.RandomCrop(56)],
    [bl.RandomCrop(30), PadImage((1, 2, 3, 4))],
    [bl.RandomZoomOut(side_range=(1, 2)), bl.RandomIoUCrop(min_scale=0.5), bl.RandomFlip(), bl.SanitizeBoundingBoxes()],
    [
        bl.RandomChoice(
            [bl.RandomCrop(32), [bl.Resize(40), bl.RandomVerticalFlip()], bl.RandomApply([bl.Letterbox(60)])]
        )
    ],
    [bl.RandomFlip(), lambda image: image, bl.RandomCrop(40)],
]
TILTED = [
    [bl.RandomRotation(40, "bilinear")],
    [bl.RandomRotation(180, expand=True), bl.Resize((60, 60))],
    [bl.RandomAffine(20, (0.3, 0.3), (0.7, 1.3), 10)],
    [bl.RandomPerspective(0.4, p=0.7)],
    [bl.RandomApply([bl.RandomRotation(30), bl.RandomFlip()]), bl.CenterCrop(44)],
]


@pytest.mark.parametrize("sizes", [[(HEIGHT, WIDTH)], [(HEIGHT, WIDTH), (55, 61)]], ids=["one size", "two sizes"])
@pytest.mark.parametrize("ops", UPRIGHT + TILTED, ids=lambda ops: "+".join(type(op).__name__ for op in ops))
def test_annotations_stay_on_their_objects(ops, sizes):
    ds = scene(sizes).map(image=ops)
    samples = list(ds)
    for sample in samples:
        assert_aligned(sample, is_upright=ops in UPRIGHT)
    for name in ds.fields:  # alone, a row at a time, and after one map for each op
        stepwise = scene(sizes)
        for op in ops:
            stepwise = stepwise.map(image=op)
        np.testing.assert_allclose(stepwise[name][5], samples[5][name], atol=1e-4)
    for batch in bl.Loader(ds, 8, shuffle=True, seed=1, ragged="list"):
        for slot in range(8):
            assert_aligned({name: batch[name][slot] for name in ds.fields}, is_upright=ops in UPRIGHT)


@pytest.mark.parametrize("name", ["RandAugment", "TrivialAugmentWide", "AutoAugment"])
def test_annotations_follow_the_policies(name):
    moved = 0
    for sample in bl.concat([scene().map(image=getattr(bl, name)())] * 4):
        moved += not np.array_equal(sample["boxes"], BOXES)
        for label in range(1, 4):  # colours may change, but each object still has about one
            pixels = sample["image"][sample["mask"] == label]
            assert not len(pixels) or (np.abs(pixels - np.median(pixels, 0)) < 40).all(1).mean() > 0.7
        for box, label in zip(sample["boxes"], sample["labels"], strict=True):
            down, across = (sample["mask"] == label + 1).nonzero()
            assert ((across + 1 >= box[0]) & (across <= box[2]) & (down + 1 >= box[1]) & (down <= box[3])).all()
    assert moved > 3


def test_a_mask_takes_the_label_under_the_centre_of_each_pixel():
    places = coordinates(HEIGHT, WIDTH)
    ds = bl.Dataset({"image": places[None], "mask": places[None, ..., 1].astype(np.int64)})
    sample = ds.map(image=bl.Resize((8, 13), antialias=False))[0]
    assert np.abs(sample["image"][..., 1] - sample["mask"]).max() <= 0.5 and sample["mask"].dtype == np.int64


@pytest.mark.parametrize(
    ("dtype", "fill", "expected"),
    [
        (np.uint8, 7, 255),
        (np.int64, 0, 255),
        (np.int8, 0, -1),
        (bool, 0, False),
        (np.float32, 0, 0),
        (np.uint8, {"image": 7, "mask": 3}, 3),
        (np.uint8, {"others": 7}, 7),
    ],
)
def test_the_fill_of_a_mask(dtype, fill, expected):
    ds = bl.Dataset({"image": noise(1, 8, 8, 3), "mask": np.ones((1, 8, 8), dtype)})
    for op in bl.PadIfSmaller(9, fill), bl.RandomRotation((45, 45), fill=fill):
        mask = ds.map(image=op)[0]["mask"]
        assert (mask.dtype, mask[-1, -1], mask[4, 4]) == (dtype, expected, 1)
    assert ds.annotate(mask="mask", mask_fill=0).map(image=bl.CenterCrop(10))[0]["mask"][0, 0] == 0


def test_a_mask_may_have_channels():
    ds = bl.Dataset({"image": (image := noise(4, 8, 9, 1)), "mask": image}).map(image=bl.RandomCrop(4))
    batch = bl.Loader(ds, 4).peek()
    assert list(batch)[:2] == ["image", "mask"] and np.array_equal(batch["image"], batch["mask"])


@pytest.mark.parametrize("op", [bl.RandomResizedCrop(6), bl.RandomRotation(9)])
def test_a_picture_without_objects(op):
    masks = [np.ones((count, 8, 9), np.uint8) for count in (0, 1)]
    ds = bl.Dataset({"image": noise(2, 8, 9, 3), "boxes": [[], [[0, 0, 9, 8]]], "masks": masks, "labels": [[], [4]]})
    ds = ds.annotate(boxes="boxes", mask="masks").map(image=[bl.RandomIoUCrop(), bl.RandomApply([op], 1), op])
    sample = ds[0]
    assert sample["boxes"].shape == (0, 4) and sample["masks"].shape == (0, *sample["image"].shape[:2])
    assert ds[1]["labels"].tolist() == [4] and len(ds[:0]["boxes"][:]) == 0


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_boxes_need_no_pixels(format, monkeypatch):
    images = encoded([noise(HEIGHT + row, WIDTH, 3) for row in range(4)], format)
    ds = bl.Dataset({"image": images, "boxes": [BOXES] * 4}).annotate(boxes="boxes")
    ds = ds.map(image=[bl.RandomRotation(9), bl.ColorJitter(0.1)]).map(image=[bl.RandomIoUCrop(), bl.Letterbox(32)])
    expected = [sample["boxes"] for sample in ds]
    monkeypatch.setattr(EncodedImages, "load", None)
    assert all(map(np.array_equal, ds["boxes"][:], expected))


@pytest.mark.parametrize("names", [("image", "boxes"), ("boxes", "image")])
def test_a_function_runs_once_for_the_image_and_its_boxes(names):
    calls = []

    def cut(image):
        calls.append(1)
        return image[:, : WIDTH - len(calls) % 3]  # another size at each call

    ds = scene([(HEIGHT, WIDTH), (50, 64)]).select(*names).map(image=[cut, bl.RandomFlip(1)])
    calls.clear()
    batch = next(iter(bl.Loader(ds, ROWS, ragged="list")))
    assert len(calls) == ROWS
    assert [boxes[0, 2] + 4 for boxes in batch["boxes"]] == [image.shape[1] for image in batch["image"]]


def test_a_mask_of_another_size_raises():
    with pytest.raises(bl.Error, match="mask has 4 x 4 pixels, and its image has 8 x 8"):
        bl.Dataset({"image": noise(1, 8, 8, 3), "mask": noise(1, 4, 4)}).map(image=bl.RandomFlip())
    ds = bl.Dataset({"image": [noise(8, 8, 3), noise(9, 8, 3)], "mask": noise(2, 8, 8)}).map(image=bl.RandomCrop(4))
    assert ds[0]["mask"].shape == (4, 4)
    with pytest.raises(bl.RecordError, match=r"Row 1.*its image has 8 x 9"):
        ds[1]


def test_an_iou_crop_needs_boxes():
    for ds, op in (scene().select("image"), bl.RandomIoUCrop()), (scene(), bl.RandomApply([bl.RandomIoUCrop()])):
        with pytest.raises(bl.Error, match=r"ds\.annotate.*no other op"):
            ds.map(image=op)
