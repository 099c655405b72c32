"""`show` draws masks, boxes and points, and `check` finds those that do not fit their picture."""

import numpy as np

import batchline as bl
from batchline.report.check import Inspection
from batchline.report.tiles import tiles


def test_annotations_are_drawn_where_they_lie():
    mask = np.zeros((1, 400, 512), np.uint8)
    mask[:, 300:, :100] = 3
    values = {"image": np.zeros((1, 400, 512, 3), np.uint8), "mask": mask, "box": [[200, 40, 300, 140]]}
    ds = bl.Dataset(values | {"at": [[[400, 300, 2], [450, 50, 0]]]}).annotate(boxes="box", points="at")
    for shown, side in (ds, 1), (ds.map(image=[bl.RandomFlip(1), bl.Normalize(), bl.ChannelsFirst()]), -1):
        (picture,) = tiles(shown, np.arange(1))[0].pictures
        is_drawn = np.asarray(picture)[:, ::side].any(2)  # at half the size
        assert is_drawn[150:, :50].all() and is_drawn[20, 101:150].all() and is_drawn[150, 200]
        assert not (is_drawn[30:60, 110:140].any() or is_drawn[25, 225] or is_drawn[:149, :99].any())


def test_coco_is_drawn_with_its_objects_and_passes_the_check(samples):
    ds = bl.open(samples / "coco", masks=True)[:8]
    plain = np.asarray(bl.show(ds.select("image"), count=4))
    assert 0.02 < (np.asarray(bl.show(ds, count=4)) != plain).mean() < 0.7
    assert not list(Inspection().problems(ds)) and not list(Inspection().problems(bl.open(samples / "yolo")))


def test_check_finds_what_does_not_fit():
    boxes = [[[0, 0, 9.4, 8]], [[2, 2, 20, 5]], [[1, 1, 2, 2]], [[1, 1, np.nan, 2]], [[1, 1, 2, 2]] * 2]
    masks = [np.zeros((8, 9 - (row == 2)), np.uint8) for row in range(5)]
    ds = bl.Dataset({"image": np.zeros((5, 8, 9, 3), np.uint8), "mask": masks, "boxes": boxes, "labels": [[0]] * 5})
    problems = list(Inspection().problems(ds.annotate(boxes="boxes", per_box="labels")))
    assert [(each.row, each.field) for each in problems] == [(1, "boxes"), (2, "mask"), (3, "boxes"), (4, "labels")]
    assert "(2, 2, 20, 5) lies outside its picture of 9 x 8" in problems[0].cause and "8 x 8" in problems[1].cause
