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


def test_a_dataset_without_ops_is_its_own_original():
    assert original_of(ds := MARKED[::2]) is ds


def test_views_have_one_original():
    original = original_of(PLAIN.views("image", big=(2, CROP), small=bl.RandomCrop(4)))
    assert len(original.fields) == 2 and np.array_equal(original["big"], PLAIN["image"])


def test_a_function_that_makes_the_pictures_counts_as_reading_them():
    ds = bl.Dataset({"n": [1, 2]}).map(lambda row: {"image": np.full((9, 9), row["n"], np.uint8)})
    assert original_of(ds.map(image=CROP))[1]["image"].tolist() == [[2] * 9] * 9


def test_annotations_of_a_resized_picture_are_not_drawn_on_the_stored_one():
    ds = PLAIN.map(image=bl.Resize((6, 8))).assign(mask=np.ones((6, 6, 8), np.uint8))
    assert list(original_of(ds).fields) == ["image", "label"]


def test_ops_are_named_as_they_were_given():
    ops = [bl.RandomApply([bl.RandomFlip()], 1), bl.RandomApply([bl.RandomSolarize(9)]), *CROP]
    assert op_names(MARKED.map(image=ops)) == {"image": list(map(repr, ops))}
