import numpy as np
import pytest
from randomness import assert_counts, assert_independent

import batchline as bl

LABELS = np.array([0, 1, 2, 0, 1, 0, 3, 0])


def side(name, first=0):
    return bl.Dataset({name: np.arange(8) + first, "label": LABELS})


def drawn(ds, steps=200):
    batches = list(bl.Loader(ds, 8 * 20, steps=steps, seed=0))
    return {name: np.concatenate([batch[name] for batch in batches]) for name in ds.fields}


@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_that_share_of_partners_has_another_key(share):
    pairs = drawn(bl.pair(side("a"), side("b", 100), negatives=share))
    partners, same = pairs["b"] - 100, pairs["same"]
    assert same.dtype == bool and (same == (LABELS[partners] == pairs["label"])).all()
    assert (~same).mean() == pytest.approx(share, abs=0.01 * (0 < share < 1))
    for row in 0, 4:
        matches = LABELS[row] == LABELS
        shares = np.where(matches, (1 - share) / matches.sum(), share / (~matches).sum())
        assert_counts(np.bincount(partners[pairs["a"] == row], minlength=8), shares)
    if 0 < share < 1:
        assert_independent(same[::2], same[1::2])


@pytest.mark.parametrize("negatives", [None, 0.5])
@pytest.mark.parametrize("how", ["renamed", "made twice", "cut differently"])
def test_a_row_is_not_its_own_partner_while_there_is_another(how, negatives):
    a = side("a")
    b = {"renamed": a.rename(a="b"), "made twice": side("b"), "cut differently": a[::-1].rename(a="b")}[how]
    pairs = drawn(bl.pair(a[np.roll(np.arange(8), 3)], b, negatives=negatives), 50)
    is_positive = LABELS[pairs["a"]] == LABELS[pairs["b"]]
    assert set(pairs["a"][pairs["a"] == pairs["b"]]) == {2, 6}
    assert_counts(np.bincount(pairs["b"][is_positive & (pairs["a"] == 3)], minlength=8), [1, 0, 0, 0, 0, 1, 0, 1])


def test_same_follows_its_partner_through_samples_views_and_fixed_draws():
    for redraw in True, False:
        ds = bl.pair(side("a"), side("b", 100), negatives=0.5, redraw=redraw)
        ds = bl.concat([ds, ds[[1, 1, 5]]]).map(b=bl.Cast("int32"))
        pairs = drawn(ds, 5)
        assert (pairs["same"] == (LABELS[pairs["b"] - 100] == pairs["label"])).all()
        assert all(row["same"] == (LABELS[row["b"] - 100] == row["label"]) for row in ds)
        assert (pairs["b"][:11] == pairs["b"][11:22]).all() != redraw


def test_rows_that_inner_leaves_out_are_no_negatives():
    pairs = drawn(bl.pair(side("a")[:2], side("b", 100), negatives=1, how="inner"), 5)
    assert set(LABELS[pairs["b"] - 100]) == {0, 1}


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: bl.pair(side("a"), side("b"), negatives=2), "from 0 to 1"),
        (lambda: bl.pair(side("a"), side("b"), negatives=True), "such as 0.5"),
        (lambda: bl.pair(side("a"), side("same"), negatives=0.5), "rename"),
        (lambda: bl.pair(side("a"), side("a"), negatives=0.5), 'b.rename\\(a="other_a"\\)'),
        (lambda: bl.pair(side("a")[:1], side("b")[:1], negatives=0.5), "one label"),
        (lambda: bl.pair(side("a"), side("b"), negatives=0.5).split(group="label"), "Split before"),
    ],
)
def test_a_mistake_shows_the_way_on(attempt, message):
    with pytest.raises(bl.Error, match=message):
        attempt()


def test_a_state_of_another_share_is_refused():
    first, second = (bl.Loader(bl.pair(side("a"), side("b"), negatives=share), 2, seed=0) for share in (0.5, 0.2))
    with pytest.raises(bl.Error, match="other data"):
        second.load_state_dict(first.state_dict())


def test_rows_without_a_label_are_not_called_the_same():
    ds = bl.Dataset({"a": np.arange(4), "label": [0, 0, -1, -1]})
    with pytest.raises(bl.Error, match="Some rows have no label"):
        bl.pair(ds, ds.rename(a="b"), negatives=0.5)
