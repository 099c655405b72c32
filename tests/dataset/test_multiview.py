"""Dataset.views: independent views from one read."""

import pickle

import numpy as np
import pytest

import batchline as bl
from tests.ops.image.pictures import coordinates, encoded, noise, repeated, stored
from tests.randomness import assert_independent


def photos():
    return bl.Dataset({"id": np.arange(70), "image": encoded([noise(20 + n % 5, 30, 3, seed=n) for n in range(70)])})


def test_the_views_take_the_fields_place():
    ds = photos().with_index()
    views = ds.views("image", big=(2, [bl.RandomResizedCrop(16), bl.ChannelsFirst()]), plain=bl.Resize((8, 8)))
    assert [(name, field.shape) for name, field in views.fields.items()] == [
        ("id", ()),
        ("big", (2, 3, 16, 16)),
        ("plain", (8, 8, 3)),
        ("index", ()),
    ]
    assert np.array_equal(views["plain"], ds.map(image=bl.Resize((8, 8)))["image"])
    assert np.array_equal([sample["big"] for sample in views], views["big"][:])
    assert np.array_equal(pickle.loads(pickle.dumps(views))[3]["big"], views[3]["big"])
    assert views["big"][:0].shape == (0, 2, 3, 16, 16)
    assert views.fingerprint() == ds.fingerprint()


def test_each_file_is_read_once(monkeypatch):
    ds, fetched = photos(), []
    views = ds.views("image", a=(2, bl.RandomCrop(9)), b=(8, [bl.Invert(), bl.RandomCrop(5)]), c=bl.CenterCrop(4))
    blobs = ds["image"].blobs
    fetch = blobs.fetch
    monkeypatch.setattr(blobs, "fetch", lambda rows, most=None: fetched.extend(rows.tolist()) or fetch(rows, most))
    list(bl.Loader(views, 35, shuffle=True))
    assert sorted(fetched) == list(range(70))


@pytest.mark.parametrize("is_dense", [True, False])
def test_a_view_that_works_in_place_spoils_no_other(is_dense):
    ds = photos().map(image=bl.CenterCrop(20)) if is_dense else photos()
    views = ds.views("image", inverted=(3, bl.Invert()), image=[])
    for sample, original in zip(views[:6], ds, strict=False):
        assert np.array_equal(sample["image"], original["image"])
        assert (sample["inverted"] == 255 - original["image"]).all()


def test_views_draw_apart_but_share_what_came_before():
    ds, crop = bl.Dataset({"image": stored(repeated(coordinates(1, 9), 2000))}), bl.RandomCrop(1)
    loader = bl.Loader(ds.views("image", a=(2, crop), b=(2, crop), c=crop), 2000, seed=0)
    (first,), (second,) = loader, loader
    places = [*first["a"][..., 0, 0, 1].T, *first["b"][..., 0, 0, 1].T, first["c"][:, 0, 0, 1]]
    for other in [*places[1:], second["a"][:, 0, 0, 0, 1], np.roll(places[1], 1)]:
        assert_independent(places[0], other)
    batch = bl.Loader(ds.map(image=crop).views("image", a=(3, []), b=[]), 100).peek()
    assert (batch["a"] == batch["b"][:, None]).all() and len(np.unique(batch["b"][..., 1])) == 9


def test_a_sample_function_runs_once_for_views_and_labels():
    rng = np.random.default_rng(0)
    ds = bl.Dataset({"x": np.zeros(9)}).map(lambda _: dict.fromkeys("xy", rng.random()))
    batch = bl.Loader(ds.views("x", two=(2, [])), 9).peek()
    assert (batch["two"] == batch["y"][:, None]).all()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda ds: ds.views("image"), "at least one"),
        (lambda ds: ds.views("imgae", a=[]), "image"),
        (lambda ds: ds.views("image", id=[]), "already a field"),
        (lambda ds: ds.views("image", a=(0, [])), "The count of 'a'"),
        (lambda ds: bl.Loader(ds.views("image", a=(2, [])), 4).peek(), "cannot be stacked"),
        (lambda ds: bl.Dataset({"x": [[1], [1, 2]]}).views("x", a=(2, [])), "a name each"),
    ],
)
def test_mistakes(make, message):
    with pytest.raises(bl.Error, match=message):
        make(photos())
