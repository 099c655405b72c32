import multiprocessing
import pickle
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import batchline as bl

IMAGES = np.random.default_rng(0).integers(0, 256, (3000, 12, 10, 3), np.uint8)


def numbers(count):
    return bl.Dataset({"x": np.arange(count)})


def slow(count, function=lambda row: row):
    """Rows slow enough to be made on threads."""
    return numbers(count).map(x=lambda row: time.sleep(0.001) or function(row))


def rows_of(batches):
    return [row for batch in batches for row in batch["x"].tolist()]


def workers():
    return [thread for thread in threading.enumerate() if thread.name == "batchline"]


def test_threads_change_nothing_and_batches_stay_the_callers():
    ds = bl.Dataset({"image": IMAGES, "name": list(map(str, range(3000)))})
    ds = ds.map(image=[bl.RandomCrop(8, padding=2), bl.RandomFlip(), bl.Normalize(), bl.ChannelsFirst()])
    copied = [(b["image"].copy(), b["name"]) for b in bl.Loader(ds, 64, shuffle=True, seed=0, threads=0)]
    for threads in 1, 5:
        loader = bl.Loader(ds, 64, shuffle=True, seed=0, threads=threads)
        kept = [(batch["image"][:], batch["name"]) for batch in loader]
        for batch in loader:
            assert type(batch) is dict and batch["image"].flags.c_contiguous
            batch["image"][:] = 0
        assert all(np.array_equal(a[0], b[0]) and a[1] == b[1] for a, b in zip(kept, copied, strict=True))


def test_each_for_is_an_epoch_that_starts_at_its_first_next():
    reference = bl.Loader(numbers(20), 4, shuffle=True, seed=0)
    epochs = [rows_of(reference) for _ in range(3)]
    loader = bl.Loader(numbers(20), 4, shuffle=True, seed=0)
    iter(loader)
    assert rows_of([next(iter(loader))]) == epochs[0][:4]
    state = loader.state_dict()
    assert rows_of(loader) == epochs[1]
    loader.sampler.set_epoch(0)
    assert rows_of(loader) == epochs[0]

    loader.load_state_dict(state)
    loader.set_epoch(0)
    assert (len(loader), rows_of(loader), rows_of(loader)) == (5, epochs[0][4:], epochs[1])
    loader.load_state_dict(state)
    loader.set_epoch(2)
    assert rows_of(pickle.loads(pickle.dumps(loader))) == epochs[2]


def test_the_state_after_the_last_batch_is_the_next_epochs_start():
    loader = bl.Loader(numbers(5), 2)
    assert [(loader.state_dict()["epoch"], loader.state_dict()["rows"]) for _ in loader] == [(0, 2), (0, 4), (1, 0)]


def test_unpack_reads_only_its_fields_and_may_name_added_ones():
    ds = bl.Dataset({"x": [[1], [2, 3], [4]], "bad": [0, 1, 2]}).map(bad=lambda row: 1 // (1 - int(row)))
    _, (x, mask, lengths) = bl.Loader(ds, 2, last="pad", unpack=("x", "_mask", "x_length"))
    assert (x.tolist(), mask.tolist(), lengths.tolist()) == ([[4], [1]], [True, False], [1, 1])


@pytest.mark.parametrize("threads", [0, 3])
@pytest.mark.parametrize("make", [slow, lambda count, function: numbers(count).map(x=function)])
def test_an_exception_reaches_the_caller_at_its_own_batch(threads, make):
    seen = []
    with pytest.raises(ZeroDivisionError):
        for batch in bl.Loader(make(200, lambda row: 0 // (int(row) - 101) + row), 4, threads=threads):
            seen.append(batch)
    assert rows_of(seen) == list(range(100)) and not workers()


def test_no_thread_outlives_a_loop():
    loader = bl.Loader(slow(60), 3, threads=3)
    for step, _ in enumerate(loader):
        if step == 4:
            assert len(workers()) == 3
            break
    assert not workers()
    assert len(list(loader)) == 20 and not workers()


SCRIPT = """
import threading, time, numpy as np, batchline as bl
loader = bl.Loader(bl.Dataset({"x": np.arange(10**6)}).map(x=lambda x: time.sleep(0.002) or x), 4, threads=2)
held = iter(loader)
next(held), next(held)
try:
    for step, batch in enumerate(loader):
        if step == 3:
            print("running", flush=True)
except KeyboardInterrupt:
    print(threading.active_count())
"""


@pytest.mark.posix("signals")
def test_ctrl_c_and_exit_stop_the_threads():
    process = subprocess.Popen(
        [sys.executable, "-c", SCRIPT],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    assert process.stdout.readline() == "running\n"
    process.send_signal(signal.SIGINT)
    # The main thread and the held iterator's two are left, and exit ends those.
    assert process.communicate(timeout=60) == ("3\n", "") and process.returncode == 0


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.posix("fork")
def test_a_forked_child_finishes_an_inherited_epoch():
    batches = iter(bl.Loader(slow(40), 4, threads=2))
    next(batches), next(batches)
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(len(rows_of(batches))))
    child.start()
    child.join(60)
    assert child.exitcode == len(rows_of(batches)) == 32


def test_stats_name_a_slow_callable():
    loader = bl.Loader(slow(20), 5)
    list(loader)
    stats = loader.stats()
    assert (stats["batches"], stats["bottleneck"]) == (4, "python <lambda>")
    assert stats["wait_seconds"] > 0 and "GIL" in stats["advice"]


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 0},
        {"batch_size": 2.0},
        {"last": "drop"},
        {"on_error": "ignore"},
        {"to": "tensorflow"},
        {"device": "cuda"},
        {"threads": -1},
        {"seed": "a"},
        {"shard": (2, 2)},
        {"unpack": ["y"]},
        {"buckets": bl.Buckets("x")},
        {"buckets": "x"},
        {"weights": "balanced"},
    ],
)
def test_bad_arguments_raise_up_front(options):
    with pytest.raises(bl.Error):
        bl.Loader(numbers(4), **{"batch_size": 2} | options)


def test_a_state_is_refused_if_rows_have_changed_bucket():
    ds = bl.Dataset(
        {"a": [np.arange(size) for size in range(1, 21)], "b": [np.arange(21 - size) for size in range(20)]}
    )
    state = bl.Loader(ds, 2, buckets=bl.Buckets("a")).state_dict()
    bl.Loader(ds.map(a=bl.Cast("float32")), 2, buckets=bl.Buckets("a")).load_state_dict(state)
    with pytest.raises(bl.Error, match="ordering"):
        bl.Loader(ds, 2, buckets=bl.Buckets("b")).load_state_dict(state)


def test_balanced_weights_take_a_label_that_was_cast():
    ds = bl.Dataset({"label": [0] * 990 + [1] * 10}).map(label=bl.Cast("float32"))
    (batch,) = bl.Loader(ds, 1000, weights="balanced")
    assert 0.4 < batch["label"].mean() < 0.6


@pytest.mark.parametrize("view", [slice(None), slice(None, None, -1)])
def test_rows_prepared_in_blocks_equal_rows_read_batch_by_batch(view):
    ds = bl.Dataset({"image": IMAGES, "plain": IMAGES, "label": np.arange(3000)})
    ds = ds.map(image=[bl.RandomCrop(8, padding=2), bl.RandomFlip(), bl.Normalize()])[view]
    make_batch = bl.Loader(ds, 7, shuffle=True, seed=0)._indexed_epoch()
    for step, batch in enumerate(bl.Loader(ds, 7, shuffle=True, seed=0)):
        assert all(np.array_equal(values, batch[name]) for name, values in make_batch(step).items())


def test_a_field_of_one_length_is_one_bucket():
    ragged = bl.Dataset({"x": [np.arange(size) for size in range(1, 7)]})
    for ds in ragged.map(x=bl.Pad(9)), bl.Dataset({"x": np.ones((6, 9))}):
        loader = bl.Loader(ds, 4, buckets=bl.Buckets("x", [4, 20]))
        assert ([batch["x"].shape for batch in loader], loader.bucket_lengths) == ([(4, 9), (2, 9)], [9])
    with pytest.raises(bl.Error, match="Buckets needs"):
        bl.Loader(numbers(6), 4, buckets=bl.Buckets("x"))
