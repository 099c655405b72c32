"""Functions in worker processes."""

import importlib.util
import os
import random
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import batchline as bl
from batchline.core.system import WINDOWS

NUMBERS = bl.Dataset({"x": np.arange(40)})


def epoch(ds, batch_size=4, name="x", **options):
    return np.concatenate([batch[name] for batch in bl.Loader(ds, batch_size, **options)])


def test_a_lambda_runs_in_a_process_for_each_thread():
    ds = NUMBERS.map(x=bl.Apply(lambda x: time.sleep(0.02) or [x * 2, os.getpid()], processes=True))
    pids = set()
    for _ in range(50):  # a new worker takes a while to start
        results = epoch(ds, threads=3)
        assert results[:, 0].tolist() == list(range(0, 80, 2))
        if len(pids := pids | set(results[:, 1])) >= 3:
            break
    assert len(pids) >= 3 and os.getpid() not in pids


def test_draws_follow_the_seed_alone():
    def draw(_, rng):
        return [rng.random(), random.random(), np.random.random()]

    ds = NUMBERS.map(x=bl.Apply(draw, rng=True, processes=True))
    first, other_seed = epoch(ds, seed=0, threads=2), epoch(ds, seed=1, threads=2)
    assert np.array_equal(first, epoch(ds, 7, seed=0, threads=0))
    assert np.array_equal(first[:, 0], epoch(NUMBERS.map(x=bl.Apply(draw, rng=True)), seed=0)[:, 0])
    assert len(np.unique([first, other_seed])) == 2 * first.size


def test_large_arrays_that_the_function_uses_again_arrive_whole():
    images = np.random.default_rng(0).integers(0, 256, (12, 100, 100, 3), np.uint8)
    out = np.empty_like(images[0])
    ds = bl.Dataset({"x": images}).map(x=bl.Apply(lambda x: np.invert(x, out=out), processes=True))
    assert np.array_equal(epoch(ds, 5), ~images)


@pytest.mark.parametrize("batched", [False, True])
def test_samples_keep_the_fields_that_are_passed_on(batched):
    labels = bl.Dataset({"label": [0, 1, 1]})["label"]
    labels.field = labels.field.replace(classes=["a", "b"])
    ds = bl.Dataset({"x": np.ones((3, 2)), "label": labels})
    ds = ds.map(bl.Apply(lambda s: {"x": s["x"] * 2, "y": s["label"]}, batched=batched, processes=True))
    assert ds.fields["y"].classes == ["a", "b"]
    assert (epoch(ds).tolist(), epoch(ds, name="y").tolist()) == ([[2, 2]] * 3, [0, 1, 1])


def test_a_function_on_finished_batches_runs_there_too():
    in_worker = bl.Apply(lambda batch: {"x": batch["x"] + 100 * os.getpid()}, processes=True)
    pids, rows = divmod(epoch(NUMBERS, batch_ops=[in_worker], threads=0), 100)
    assert rows.tolist() == list(range(40)) and os.getpid() not in pids


def test_errors_name_their_row_and_bad_records_can_be_skipped():
    class FussyError(Exception):
        def __init__(self, first, second):
            super().__init__(first + second)

    def check(x):
        if x in (5, 6, 7, 8):
            raise [bl.RecordError("bad"), KeyError("odd"), FussyError("fu", "ss"), SystemExit(0)][x - 5]
        return x

    ds = NUMBERS.map(x=bl.Apply(check, processes=True))
    assert epoch(ds[:6], name="_mask", on_error="skip").tolist() == [True] * 5 + [False]
    for row, kind, message in (6, KeyError, "on row 6"), (7, bl.Error, "fuss"), (8, bl.Error, "SystemExit"):
        with pytest.raises(kind, match=message):
            ds[row]


def test_a_worker_that_dies_raises_and_is_replaced(tmp_path):
    deaths = tmp_path / "deaths"

    def die(x):
        if x == 30:
            with deaths.open("a") as file:
                file.write("x")
            os.kill(os.getpid(), 9)
        return x

    ds = NUMBERS.map(x=bl.Apply(die, processes=True))
    with pytest.raises(bl.Error, match="worker process died" + ".*SIGKILL" * (not WINDOWS)):
        epoch(ds, 40, on_error="skip")
    assert deaths.read_text() == "x"
    assert epoch(ds[:30]).tolist() == list(range(30))


def test_a_worker_that_loads_a_large_model_keeps_it(monkeypatch):
    monkeypatch.setattr("batchline.ops.functions.workers.FIRST_WORKERS", 1)
    model = []

    def predict(x):
        if not model:
            model.append(np.ones(320 << 20, np.uint8))
            time.sleep(1.1)  # loky looks at a worker's memory once a second
        return os.getpid()

    assert len(set(epoch(NUMBERS.map(x=bl.Apply(predict, processes=True))[:3], 1, threads=0))) == 1


def test_a_function_from_a_module_that_cannot_be_imported(tmp_path, monkeypatch):
    (tmp_path / "recipe.py").write_text("STEP = 3\ndef add(x): return x + STEP")
    spec = importlib.util.spec_from_file_location("a_users_recipe", tmp_path / "recipe.py")
    monkeypatch.setitem(sys.modules, spec.name, module := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(module)
    assert NUMBERS.map(x=bl.Apply(module.add, processes=True))[4] == {"x": 7}


def test_what_cannot_work_says_why():
    lock = threading.Lock()
    with pytest.raises(bl.Error, match="cannot be copied to a worker"):
        NUMBERS.map(x=bl.Apply(lambda x: lock and x, processes=True))
    with pytest.raises(bl.Error, match="threads= sets how many"):
        bl.Apply(abs, processes=4)


PROGRAM = """
import os, signal, sys, threading, time, batchline as bl
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore it
def stall(x):
    if x:
        os.write(1, b"stalled\\n")
        time.sleep(500)
    return x
batches = iter(bl.Loader(bl.Dataset({"x": range(9)}).map(x=bl.Apply(stall, processes=True)), 1, threads=2))
threading.Thread(target=list, args=[batches], daemon=True).start() if sys.argv[1] == "end" else list(batches)
input()
"""


@pytest.mark.parametrize("ending", ["end", pytest.param("SIGINT", marks=pytest.mark.posix("signals")), "kill"])
def test_no_worker_outlives_the_program(ending):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    program = subprocess.Popen([sys.executable, "-c", PROGRAM, ending], **pipes)
    assert program.stdout.readline().strip() == b"stalled"
    if ending == "SIGINT":
        program.send_signal(signal.SIGINT)
    elif ending == "kill":
        program.kill()
    program.communicate(b"\n", timeout=400)  # which waits for all that inherited the pipes
    assert (program.returncode == 0) == (ending == "end")


def test_a_function_that_keeps_lengths_is_not_called_for_buckets():
    calls = []
    ds = bl.Dataset({"x": [np.arange(length) for length in range(1, 30)]})
    doubled = ds.map(x=bl.Apply(lambda x: calls.append(0) or x * 2, keeps_lengths=True))
    calls.clear()
    assert bl.Loader(doubled, 4, buckets=bl.Buckets("x")).bucket_lengths[-1] == 29 and not calls
    with pytest.raises(bl.Error, match="Leave out keeps_lengths"):
        ds.map(x=bl.Apply(lambda x: x[:3], keeps_lengths=True))[9]
