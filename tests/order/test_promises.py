"""What every order keeps: the same on any threads, equal steps on all ranks, and resume by a seek."""

import itertools
import json
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st

import batchline as bl
from batchline.core.column import StoredIn
from batchline.core.memory import ArrayColumn

ORDERS = {
    "stored": {},
    "shuffle": {"shuffle": True},
    "weights": {"weights": "balanced"},
    "per class": {"order": bl.PerClass(2)},
    "repeat": {"order": bl.Repeat(3)},
    "mix": {"order": bl.Mix([0.3, 0.7])},
    "blocks": {"order": bl.Blocks(2)},
}
BUCKETS = {"none": None, "lengths": bl.Buckets("tokens"), "budget": bl.Buckets("tokens", max_tokens=30)}


class InFiles(ArrayColumn):
    def _stored_in(self):
        file = SimpleNamespace(outermost=SimpleNamespace(is_remote=False))
        return StoredIn([file] * (len(self) // 5 + 1), lambda rows: rows // 5)


class Draw(bl.Op):
    is_random = True

    def apply(self, batch, field, seeds):
        return seeds.view(np.int64)


def dataset(count):
    rows = np.arange(count)
    tokens = [np.ones(row * 7 % 13 + 1) for row in rows]
    ds = bl.Dataset({"x": InFiles(rows), "label": rows % 12, "tokens": tokens, "draw": rows}).map(draw=Draw())
    return bl.concat([ds[:9], ds[9:]])


def job(ds, batch_size, ranks, options):
    return [bl.Loader(ds, batch_size, seed=3, shard=(rank, ranks), threads=0, **options) for rank in range(ranks)]


def run(loaders, most=None):
    """Each step's real rows with their draws, in rank order."""
    steps = []
    for batches in itertools.islice(zip(*loaders, strict=True), most):
        assert all(0 < len(batch["x"]) <= loaders[0].batch_size for batch in batches)
        assert (
            not loaders[0].buckets or not loaders[0].buckets.max_tokens or all(b["tokens"].size <= 30 for b in batches)
        )
        pairs = [np.c_[batch["x"], batch["draw"]][batch.get("_mask", slice(None))] for batch in batches]
        steps.append([tuple(pair) for pair in np.concatenate(pairs).tolist()])
    return steps


def state_of(loaders):
    (state,) = {json.dumps(loader.state_dict()) for loader in loaders}
    return json.loads(state)


def loaded(loaders, state):
    for loader in loaders:
        loader.load_state_dict(state)
    return loaders


def flat(steps):
    return [row for step in steps for row in step]


@st.composite
def setups(draw):
    order, buckets = draw(st.sampled_from(list(ORDERS))), draw(st.sampled_from(list(BUCKETS)))
    buckets = "none" if order in ("per class", "blocks") else buckets
    steps = draw(st.none() | st.integers(1, 9))
    last = draw(st.sampled_from(["keep", "pad", "discard", "roll_over"][: 3 if buckets == "budget" else 4]))
    return ORDERS[order] | {"buckets": BUCKETS[buckets], "steps": steps, "last": last}


def has_budget(options):
    return options["buckets"] is BUCKETS["budget"]


counts, batch_sizes, rank_counts = st.integers(32, 70), st.sampled_from([2, 4, 6, 8]), st.integers(1, 4)


@settings(max_examples=100)
@given(setups(), counts, batch_sizes, rank_counts)
def test_ranks_take_equal_steps_and_deliver_what_one_loader_would(options, count, batch_size, ranks):
    ds, steps = dataset(count), options["steps"]
    loaders = job(ds, batch_size, ranks, options)
    if options["buckets"] is BUCKETS["lengths"]:
        single = job(ds, batch_size * ranks, 1, options)
    else:
        single = job(ds, batch_size, 1, options | {"steps": steps and steps * ranks})
    ours, theirs = [], []
    for _ in range(3):
        promised, first = {len(loader) for loader in loaders}, loaders[0].peek()
        epoch, expected = run(loaders), flat(run(single))
        assert promised == {len(epoch)} and len(epoch) == (steps or len(epoch))
        assert first["draw"][0] == epoch[0][0][1]
        ours, theirs = ours + flat(epoch), theirs + expected
        if options["last"] != "roll_over":
            assert flat(epoch) == expected[: len(flat(epoch))]
            is_cut = not steps and (options["last"] == "discard" or options.get("order") == bl.PerClass(2))
            assert len(expected) - len(flat(epoch)) < (batch_size * ranks if is_cut else 1)
    assert len(set(ours)) == len(ours) and (options["last"] != "roll_over" or ours == theirs[: len(ours)])


@settings(max_examples=100)
@given(setups(), counts, batch_sizes, rank_counts, rank_counts, st.integers(0, 30))
def test_a_resumed_job_goes_on_where_it_stopped(options, count, batch_size, ranks, new_ranks, stop):
    ds, is_bucketed = dataset(count), options["buckets"] is BUCKETS["lengths"]
    stopped, whole = job(ds, batch_size, ranks, options), job(ds, batch_size, ranks, options)
    expected = run(whole) + run(whole) + run(whole)
    seen = run(stopped)
    seen += run(stopped, stop % len(stopped[0]))
    state = state_of(stopped)
    same = loaded(pickle.loads(pickle.dumps(job(ds, batch_size, ranks, options))), state)
    same[0].set_epoch(1)
    assert seen + run(same) + run(same) == expected

    sizes = (ranks, batch_size) if is_bucketed else (batch_size, new_ranks)
    resumed = loaded(job(ds, *sizes, options), state)
    try:
        rest = run(resumed)
    except bl.Error as error:
        assert options["last"] == "keep" and '"pad"' in str(error)
        reject()
    if options["steps"]:
        assert len(rest) == options["steps"] - stop % options["steps"]
    ours, theirs = flat(seen + rest), flat(expected)
    if options["steps"] or options["last"] == "roll_over":  # the stream runs on into the next epoch
        ours += flat(run(resumed))
    elif options["last"] != "discard" and options.get("order") != bl.PerClass(2):
        assert len(ours) == len(theirs) * 2 // 3
    else:  # each number of ranks leaves out its own remainder
        theirs = flat(seen + run(loaded(job(ds, *(sizes if is_bucketed else (batch_size, 1)), options), state)))
        assert len(theirs) - len(ours) < batch_size * new_ranks
    assert ours[: len(theirs)] == theirs[: len(ours)]


@settings(max_examples=40)
@given(setups(), counts, batch_sizes, st.integers(0, 6))
def test_set_epoch_goes_straight_to_any_epoch(options, count, batch_size, number):
    (walked,), (jumped,) = (job(dataset(count), batch_size, 1, options) for _ in range(2))
    expected = [run([walked]) for _ in range(7)][number]
    for loader in jumped, walked:
        loader.set_epoch(number)
        assert run([loader]) == expected


@pytest.mark.parametrize("order", ORDERS)
def test_steps_are_cut_from_the_orders_laid_end_to_end(order):
    plain, cut = job(dataset(36), 2, 1, ORDERS[order]), job(dataset(36), 8, 1, ORDERS[order] | {"steps": 7})
    stream, epochs = flat(run(plain) + run(plain) + run(plain) + run(plain)), run(cut) + run(cut)
    assert [len(step) for step in epochs] == [8] * 14 and flat(epochs) == stream[:112]


@pytest.mark.parametrize("buckets", BUCKETS)
def test_an_endless_epoch_starts_at_once(buckets):
    (loader,) = job(dataset(40), 4, 1, ORDERS["mix"] | {"steps": 10**12, "buckets": BUCKETS[buckets]})
    assert len(loader) == 10**12 and len(run([loader], 100)) == 100


@pytest.mark.parametrize("steps", [None, 50])
@pytest.mark.parametrize("options", [*ORDERS.values(), {"shuffle": True, "buckets": BUCKETS["budget"]}])
def test_threads_change_nothing(options, steps):
    epochs = [run([bl.Loader(dataset(300), 4, seed=0, threads=n, steps=steps, **options)]) for n in (0, 1, 3)]
    assert epochs[0] == epochs[1] == epochs[2]


@pytest.mark.parametrize("buckets", BUCKETS)
def test_batches_by_number_equal_those_of_a_loop(buckets):
    looped, indexed = (
        job(dataset(40), 4, 1, {"shuffle": True, "steps": 17, "buckets": BUCKETS[buckets]}) for _ in "ab"
    )
    for _ in range(2):
        batch = indexed[0]._indexed_epoch()  # what Keras gets
        assert [batch(n)["draw"].tolist() for n in range(17)] == [batch["draw"].tolist() for batch in looped[0]]


def test_a_state_of_another_order_is_refused():
    others = [bl.PerClass(4), bl.PerClass(2, "x"), bl.Repeat(2), bl.Mix([0.4, 0.6]), bl.Blocks(3)]
    budgets = [BUCKETS["lengths"], BUCKETS["budget"], bl.Buckets("tokens", max_tokens=40)]
    setups = [*ORDERS.values(), *({"order": order} for order in others), {"steps": 3}, {"steps": 4}]
    loaders = [job(dataset(40), 4, 1, options)[0] for options in [*setups, *({"buckets": b} for b in budgets)]]
    for saved, other in itertools.permutations(loaders, 2):
        with pytest.raises(bl.Error, match="seed or ordering"):
            other.load_state_dict(saved.state_dict())


@pytest.mark.parametrize("change", [{"step": 5}, {"step": -1}, {"step": "1"}, {"rows": -4}])
def test_a_damaged_state_of_steps_is_refused(change):
    (loader,) = job(dataset(40), 4, 1, {"steps": 5})
    with pytest.raises(bl.Error, match="state"):
        loader.load_state_dict(loader.state_dict() | change)


def test_per_class_resumes_with_another_batch_size_only_where_batches_stay_whole():
    (stopped,) = job(dataset(96), 4, 1, ORDERS["per class"])
    seen = flat(run([stopped], 3))
    rest = flat(run(loaded(job(dataset(96), 6, 1, ORDERS["per class"]), stopped.state_dict())))
    assert seen + rest == flat(run(job(dataset(96), 4, 1, ORDERS["per class"])))
    with pytest.raises(bl.Error, match="batch_size"):
        loaded(job(dataset(96), 24, 1, ORDERS["per class"]), stopped.state_dict() | {"rows": 4})
