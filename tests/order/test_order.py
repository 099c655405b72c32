import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import example, given, reject, settings
from hypothesis import strategies as st

import batchline as bl
from batchline.core.memory import RowNumbers
from batchline.order.permutations import Permutation, shuffled

MODES = ["keep", "pad", "discard", "roll_over"]


def epoch(loader):
    return [batch["x"].tolist() for batch in loader]


def numbers(count):
    return bl.Dataset({"x": np.arange(count)})


@pytest.mark.parametrize("count", [2**k + near for k in (1, 2, 5, 12, 13, 16, 17) for near in (-1, 0, 1)])
def test_the_shuffle_is_a_bijection(count):
    for shuffle in Permutation(count, 7), shuffled(count, 7):
        assert np.array_equal(np.sort(shuffle(np.arange(count))), np.arange(count))


@pytest.mark.parametrize("count", [10, 4097, 60_000])
def test_the_shuffle_looks_uniform(count):
    """Over many seeds, the tenths in which two neighbours land are independent and even."""
    tenths = np.array([shuffled(count, seed)(np.array([0, 1])) * 10 // count for seed in range(3000)])
    seen = np.bincount(tenths[:, 0] * 10 + tenths[:, 1], minlength=100)
    seen = seen[seen > 0]
    assert len(seen) == (90 if count == 10 else 100)
    assert ((seen - seen.mean()) ** 2 / seen.mean()).sum() < 150  # chi-square at about 0.1%


def test_batches_of_sorted_classes_are_mixed_as_by_a_true_shuffle():
    loader = bl.Loader(bl.Dataset({"x": np.arange(50_000) // 5000}), 250, shuffle=True, seed=0)
    counts = np.array([np.bincount(batch, minlength=10) for batch in epoch(loader)])
    assert counts.var() == pytest.approx(250 * 0.1 * 0.9, rel=0.12)


def test_seeds_do_not_share_epochs():
    loaders = [bl.Loader(numbers(50), 50, shuffle=True, seed=seed) for seed in range(4)]
    assert len({str(epoch(loader)) for loader in loaders for _ in range(4)}) == 16


@pytest.mark.parametrize(
    ("last", "first", "second"),
    [
        ("keep", [[0, 1, 2], [3, 4]], [[0, 1, 2], [3, 4]]),
        ("pad", [[0, 1, 2], [3, 4, 0]], [[0, 1, 2], [3, 4, 0]]),
        ("discard", [[0, 1, 2]], [[0, 1, 2]]),
        ("roll_over", [[0, 1, 2]], [[3, 4, 0], [1, 2, 3]]),
    ],
)
def test_last_modes(last, first, second):
    loader = bl.Loader(numbers(5), 3, last=last)
    assert (len(loader), epoch(loader), len(loader), epoch(loader)) == (len(first), first, len(second), second)


@given(st.integers(0, 30), st.integers(1, 40))
def test_roll_over_cuts_the_epochs_laid_end_to_end(count, batch_size):
    plain, rolling = (
        bl.Loader(numbers(count), batch_size, shuffle=True, seed=0, last=last) for last in ("keep", "roll_over")
    )
    stream = [row for _ in range(5) for batch in epoch(plain) for row in batch]
    epochs = [epoch(rolling) for _ in range(5)]
    assert [row for batches in epochs for batch in batches for row in batch] == stream[
        : 5 * count // batch_size * batch_size
    ]
    rolling.set_epoch(3)
    assert epoch(rolling) == epochs[3]


def test_weights():
    ds = bl.Dataset({"x": np.arange(6000) % 3, "label": np.repeat([0, 1], [5900, 100])})
    (batch,) = bl.Loader(ds, 6000, weights=np.tile([1, 0, 3], 2000))
    assert np.bincount(batch["x"]) == pytest.approx([1500, 0, 4500], rel=0.08)
    (batch,) = bl.Loader(ds, 6000, weights="balanced")
    assert batch["label"].mean() == pytest.approx(0.5, abs=0.03)
    for weights in [1, 2], np.zeros(6000), np.full(6000, -1), np.full(6000, np.nan), "even":
        with pytest.raises(bl.Error, match="eight"):
            bl.Loader(ds, 4, weights=weights)


def test_buckets_give_few_shapes_and_drop_nothing():
    lengths = np.random.default_rng(0).integers(1, 500, 1003)
    ds = bl.Dataset({"x": np.arange(1003), "tokens": [np.ones(length) for length in lengths]})
    batches = list(bl.Loader(ds, 8, shuffle=True, seed=0, buckets=bl.Buckets("tokens")))
    widths = [batch["tokens"].shape[1] for batch in batches]
    assert len(set(widths)) == 8 and len(set(widths[:30])) == 8
    assert sorted(row for batch in batches for row in batch["x"]) == list(range(1003))
    assert all(np.array_equal(batch["tokens"].sum(axis=1), lengths[batch["x"]]) for batch in batches)
    assert sum(batch["tokens"].size for batch in batches) < 1.2 * lengths.sum()
    chosen = bl.Loader(ds, 8, buckets=bl.Buckets("tokens", [100, 300]))
    assert {batch["tokens"].shape[1] for batch in chosen} == {100, 300, lengths.max()}


def paired(count):
    """Rows with a random partner of varying length and a random draw."""
    rows = bl.Dataset({"x": np.arange(count), "label": np.arange(count) % 2, "draw": np.zeros(count)})
    if not count:
        return rows
    clips = bl.Dataset({"clip": [np.ones(size + 1) for size in range(12)], "label": np.arange(12) % 2})
    return bl.pair(rows, clips, how="inner").map(draw=bl.Apply(lambda _, rng: rng.random(), rng=True))


class Job:
    """All the ranks of a job, stepped together."""

    def __init__(self, count, batch_size, ranks, *, weighted=False, bucketed=False, **options):
        options |= {"weights": np.arange(count) + 1.0} if weighted else {}
        options |= {"buckets": bl.Buckets("clip")} if bucketed and count else {}
        self.loaders = [
            bl.Loader(paired(count), batch_size, shuffle=True, seed=0, shard=(rank, ranks), threads=0, **options)
            for rank in range(ranks)
        ]

    def steps(self, most=None):
        """Each step's real rows with their draws and partners, in rank order."""
        steps, iterators = [], zip(*self.loaders, strict=True)
        while len(steps) != most and (batches := next(iterators, None)):
            assert all(len(batch["x"]) for batch in batches)
            if self.loaders[0].buckets:
                assert len({batch["clip"].shape[1] for batch in batches}) == 1
            steps.append(
                [
                    (batch["x"][at], batch["draw"][at], batch["clip_length"][at])
                    for batch in batches
                    for at in np.flatnonzero(batch.get("_mask", np.ones(len(batch["x"]))))
                ]
            )
        return steps

    def state(self):
        (state,) = {json.dumps(loader.state_dict()) for loader in self.loaders}
        return json.loads(state)

    def load(self, state):
        for loader in self.loaders:
            loader.load_state_dict(state)


def flat(steps):
    return [row for step in steps for row in step]


def can_be_dealt(count, batch_size, ranks):
    return count == 0 or any(steps * ranks <= count <= steps * ranks * batch_size for steps in range(1, count + 1))


sizes = {"count": st.integers(0, 40), "batch_size": st.integers(1, 6), "ranks": st.integers(1, 5)}
orderings = {"last": st.sampled_from(MODES), "weighted": st.booleans(), "bucketed": st.booleans()}


@settings(max_examples=200)
@given(**sizes, **orderings)
@example(count=0, batch_size=2, ranks=2, last="keep", weighted=True, bucketed=False)
@example(count=2, batch_size=2, ranks=3, last="pad", weighted=False, bucketed=True)
@example(count=2, batch_size=2, ranks=3, last="keep", weighted=False, bucketed=False)
@example(count=13, batch_size=4, ranks=3, last="keep", weighted=False, bucketed=True)
def test_ranks_deliver_what_one_loader_would(count, batch_size, ranks, **ordering):
    job, single = Job(count, batch_size, ranks, **ordering), Job(count, batch_size * ranks, 1, **ordering)
    if ordering["last"] == "keep" and not can_be_dealt(count, batch_size, ranks):
        with pytest.raises(bl.Error, match='"pad"'):
            job.steps()
        return
    for _ in range(3):
        promised = {len(loader) for loader in job.loaders}
        steps, expected = job.steps(), single.steps()
        assert promised == {len(steps)} == {len(expected)}
        assert flat(steps) == flat(expected) and steps[:-2] == expected[:-2]
        if ordering["last"] in ("keep", "pad") and not ordering["weighted"]:
            assert sorted(row for row, *_ in flat(steps)) == list(range(count))


@settings(max_examples=300)
@given(**sizes, **orderings, stop=st.integers(0, 8), new_batch_size=st.integers(1, 6), new_ranks=st.integers(1, 5))
def test_a_resumed_job_loses_and_repeats_nothing(count, batch_size, ranks, stop, new_batch_size, new_ranks, **ordering):
    if ordering["bucketed"]:
        new_batch_size, new_ranks = ranks, batch_size
    job, resumed = Job(count, batch_size, ranks, **ordering), Job(count, new_batch_size, new_ranks, **ordering)
    try:
        seen = flat(job.steps()) + flat(job.steps(most=stop))
        resumed.load(job.state())
        while resumed.state()["epoch"] < 3:
            seen += flat(resumed.steps())
    except bl.Error as error:
        assert ordering["last"] == "keep" and '"pad"' in str(error)
        reject()

    if ordering["bucketed"]:
        whole = Job(count, batch_size * ranks, 1, **ordering)
        assert seen == flat(whole.steps() + whole.steps() + whole.steps())
        return
    whole = Job(count, 1, 1, **ordering)
    expected = flat(whole.steps() + whole.steps() + whole.steps())
    if ordering["last"] == "discard":
        assert not Counter(seen) - Counter(expected)
        assert len(expected) - len(seen) < 3 * max(batch_size * ranks, new_batch_size * new_ranks)
    else:
        assert seen == expected[: len(seen)]
        assert len(expected) - len(seen) < (new_batch_size * new_ranks if ordering["last"] == "roll_over" else 1)


def test_resuming_reads_no_skipped_row_even_of_a_billion():
    read = []
    ds = bl.Dataset({"x": RowNumbers(10**9)}).map(x=lambda row: read.append(row) or row)
    loader = bl.Loader(ds, 4, shuffle=True, seed=0, threads=0)
    loader.load_state_dict(loader.state_dict() | {"rows": 10**9 - 6})
    read.clear()
    assert flat(epoch(loader)) == read and len(set(read)) == 6


@pytest.mark.parametrize(
    ("ds", "options", "message"),
    [
        (numbers(11), {}, "other data"),
        (numbers(10)[::-1], {}, "other data"),
        (bl.Dataset({"x": np.arange(10) + 1}), {}, "other data"),
        (numbers(10), {"seed": 1}, "seed or ordering"),
        (numbers(10), {"shuffle": False}, "seed or ordering"),
        (numbers(10), {"weights": np.ones(10)}, "seed or ordering"),
        (numbers(10), {"last": "roll_over"}, "seed or ordering"),
    ],
)
def test_a_state_for_something_else_is_refused(ds, options, message):
    state = bl.Loader(numbers(10), 2, shuffle=True, seed=0).state_dict()
    with pytest.raises(bl.Error, match=message):
        bl.Loader(ds, 2, **{"shuffle": True} | options).load_state_dict(state)


@pytest.mark.parametrize("change", [{"version": 3}, {"rows": 11}, {"rows": -1}, {"epoch": "1"}, {"fingerprint": None}])
def test_a_damaged_or_newer_state_is_refused(change):
    loader = bl.Loader(numbers(10), 2)
    with pytest.raises(bl.Error, match="state"):
        loader.load_state_dict(loader.state_dict() | change)
