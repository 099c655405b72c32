"""A dataset that carries ops is shown beside the very rows that it came from."""

import numpy as np
import pytest

import batchline as bl
from batchline.viewer.originals import op_names, original_of

rng = np.random.default_rng(0)
PLAIN = bl.Dataset({"image": rng.integers(0, 256, (6, 12, 16, 3), np.uint8), "label": [0, 1, 2, 0, 1, 2]})
MARKED = PLAIN.assign(mask=rng.integers(0, 3, (6, 12, 16), np.uint8), bbox=[[[1, 2, 5, 6]]] * 6).annotate(boxes="bbox")
CROP = [bl.RandomCrop(8), bl.Normalize(0.5, 0.2)]


def halved(row):
    return {**row, "image": row["image"][::2], "extra": 1.0}


@pytest.mark.parametrize(
    ("ds", "arrange"),
    [
        (PLAIN, lambda ds, ops: ops(ds)),
        (PLAIN, lambda ds, ops: ops(ds[::-1])[[4, 1]].rename(image="x")),
        (PLAIN, lambda ds, ops: bl.concat([ops(ds[3:]), ops(ds[:2])])),
        (PLAIN, lambda ds, ops: bl.pair(ops(ds), ops(ds).rename(image="other"))),
        (PLAIN, lambda ds, ops: ops(ds).filter(label=[2, 0])),
        (MARKED, lambda ds, ops: ops(ds).rename(image="x", bbox="y")),
        (MARKED, lambda ds, ops: ops(ds)),
    ],
)
@pytest.mark.parametrize(
    "ops",
    [
        lambda ds: ds.map(image=CROP),
        lambda ds: ds.map(image=bl.Invert()).cache().map(image=bl.RandomChoice([bl.RandomFlip(), bl.Invert()])),
        lambda ds: ds.map(bl.Apply(halved, pure=True)).select(*ds.fields),
    ],
)
def test_the_original_is_the_same_arrangement_without_ops(ds, arrange, ops):
    wanted, original = arrange(ds, lambda ds: ds), original_of(arrange(ds, ops))
    assert original.fields == wanted.fields and list(original.ids) == list(wanted.ids)
    for name in wanted.fields:
        assert all(map(np.array_equal, original[name], wanted[name]))


def test_instance_masks_and_the_entries_of_boxes_come_back_whole(samples):
    coco = bl.open(samples / "coco", masks=True)[:3]
    original = original_of(coco.map(image=[bl.RandomApply([bl.RandomFlip()]), *CROP])[::-1])
    assert original.fields["masks"].holds_instances
    for name in coco.fields:
        assert all(map(np.array_equal, original[name], coco[::-1][name]))


def test_a_dataset_without_ops_is_its_own_original():
    assert original_of(ds := MARKED[::2]) is ds


def test_views_have_one_original():
    original = original_of(PLAIN.views("image", big=(2, CROP), small=bl.RandomCrop(4))[:])
    assert len(original.fields) == 2 and np.array_equal(original["big"], PLAIN["image"])


@pytest.mark.parametrize("numbers", [[1, 2], [[1] * 9, [2] * 9]])
def test_a_function_that_makes_the_pictures_counts_as_reading_them(numbers):
    ds = bl.Dataset({"n": numbers, "label": [0, 0]})
    ds = ds.map(lambda row: {"image": np.full((9, 9), row["n"], np.uint8), "label": row["label"]})
    assert original_of(ds.map(image=CROP))[1]["image"].tolist() == [[2] * 9] * 9


def test_a_function_on_a_table_is_an_op():
    ds = bl.Dataset({"text": ["A", "B"], "label": [0, 0]})
    assert list(original_of(ds.map(lambda row: {**row, "text": row["text"].lower()}))["text"]) == ["A", "B"]


def test_a_row_is_never_left_with_its_label_alone():
    """Or all the rows of a class would be listed as duplicates."""
    embedded = PLAIN.map(lambda row: {"colour": row["image"].mean((0, 1)), "label": row["label"]})
    assert np.array_equal(original_of(embedded)["colour"], PLAIN["image"])
    counted = bl.Dataset({"text": ["a", "bc"], "label": [0, 0]})
    counted = counted.map(lambda row: {"letters": len(row["text"]), "label": row["label"]})
    assert list(original_of(counted)["letters"]) == [1, 2]


@pytest.mark.parametrize("crops_first", [True, False])
def test_the_parts_of_a_concat_keep_every_box_and_its_name(crops_first):
    def part(classes):
        class Labels(bl.Column):
            field = bl.Field("class", np.dtype(np.int64), (None,), classes=classes)

            def __len__(self):
                return len(PLAIN)

            def read(self, rows, keys):
                return [np.arange(2) for _ in rows]

        boxes = [[[0, 0, 2, 2], [5, 5, 9, 9]]] * 6
        return PLAIN.assign(bbox=boxes, labels=Labels()).annotate(boxes="bbox", per_box="labels")

    ops = [bl.CenterCrop(6)]
    ds = bl.concat([part(["b", "c"]).map(image=ops * crops_first), part(["a", "b"]).map(image=ops)])
    assert len(ds[-1]["labels"]) == 1
    labels = original_of(ds)["labels"]
    assert [[labels.field.classes[n] for n in own] for own in labels] == [["b", "c"]] * 6 + [["a", "b"]] * 6


def test_coco_with_ops_after_coco_without(samples):
    coco = bl.open(samples / "coco", masks=True)[:3]
    original = original_of(bl.concat([coco, coco.map(image=bl.CenterCrop(9))]))
    assert list(original.fields) == list(coco.fields)
    assert original.fields["labels"].classes == coco.fields["labels"].classes
    assert all(map(np.array_equal, original["labels"], [*coco["labels"]] * 2))


def test_parts_that_are_alike_only_after_their_ops_keep_them():
    gray = bl.Dataset({"image": np.asarray(PLAIN["image"])[..., 0], "label": [0] * 6})
    ds = bl.concat([gray.map(image=lambda image: np.dstack([image] * 3)), PLAIN])
    assert np.array_equal(original_of(ds)["image"], ds["image"])


def test_annotations_that_a_function_made_are_not_drawn_on_the_stored_picture():
    masked = PLAIN.map(lambda row: {"mask": np.uint8(row["image"][..., 0] > 9), **row}).map(image=CROP)
    boxed = PLAIN.assign(bbox=[[[1, 2, 5, 6]]] * 6).map(
        lambda row: {**halved(row), "bbox": row["bbox"] // [1, 2, 1, 2]}
    )
    for ds in masked, boxed.annotate(boxes="bbox"):
        assert list(original_of(ds).fields) == ["image", "label"]


def test_annotations_of_a_resized_picture_are_not_drawn_on_the_stored_one():
    ds = PLAIN.map(image=bl.Resize((6, 8))).assign(mask=np.ones((6, 6, 8), np.uint8))
    assert list(original_of(ds).fields) == ["image", "label"]


def test_ops_are_named_as_they_were_given():
    ops = [bl.RandomApply([bl.RandomFlip()], 1), bl.RandomApply([bl.RandomSolarize(9)]), *CROP]
    assert op_names(MARKED.map(image=ops)) == {"image": list(map(repr, ops))}
