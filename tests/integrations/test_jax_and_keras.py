"""JAX starts threads that make a later fork unsafe, so each case runs in a process of its own."""

import importlib.util
import os
import subprocess
import sys

import numpy as np
import pytest

import batchline as bl


def run(case, *needs, **variables):
    for package in needs:
        if importlib.util.find_spec(package) is None:
            pytest.skip(f"needs {package}")
    result = subprocess.run(
        [sys.executable, __file__, case.__name__],
        env=os.environ | {"JAX_PLATFORMS": "cpu"} | variables,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr


def jax_case():
    import jax

    lengths = np.random.default_rng(0).integers(1, 90, 101)
    ds = bl.Dataset({"clip": [np.ones(length, np.float32) for length in lengths], "label": np.arange(101)})
    traced = []

    @jax.jit
    def step(batch):
        traced.append(batch["clip"].shape)
        return (batch["clip"].sum(axis=1) * batch["_mask"]).sum()

    loader = bl.Loader(ds, 8, shuffle=True, last="pad", buckets=bl.Buckets("clip", [30, 60, 90]), to="jax")
    for _ in range(3):
        assert sum(step(batch) for batch in loader) == lengths.sum()
    assert sorted(traced) == [(8, 30), (8, 60), (8, 90)]

    with pytest.raises(bl.Error, match=r"'id' holds 1099511627776.*truncate"):
        list(bl.Loader(bl.Dataset({"id": [1, 2**40]}), 2, to="jax"))


def keras_case():
    import keras

    seen = []

    class Recorder(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            seen.append({"steps": 0, "rows": [], "draws": set()})

        def on_train_batch_end(self, batch, logs=None):
            seen[-1]["steps"] += 1

    def note(row, rng):
        if seen:
            seen[-1]["rows"].append(row)
            seen[-1]["draws"].add(rng.random())
        return np.float32([row])

    ds = bl.Dataset({"face": np.arange(53), "voice": np.ones((53, 2), np.float32), "label": np.arange(53.0)})
    inputs = {"face": keras.Input((1,), name="face"), "voice": keras.Input((2,), name="voice")}
    model = keras.Model(inputs, keras.layers.Dense(1)(keras.layers.Concatenate()(list(inputs.values()))))
    model.compile(keras.optimizers.SGD(1e-5), "mse")

    loader = bl.Loader(ds.map(face=bl.Apply(note, rng=True)), 8, shuffle=True, threads=2)
    names = bl.check_inputs(loader, model)
    model.fit(loader.keras(x=names), epochs=3, callbacks=[Recorder()], verbose=0)
    assert [(epoch["steps"], sorted(epoch["rows"])) for epoch in seen] == [(7, list(range(53)))] * 3
    assert len(set.union(*(epoch["draws"] for epoch in seen))) == 3 * 53

    plain = ds.map(face=[bl.Cast("float32"), bl.Reshape(1)])
    expected = model.predict({name: np.asarray(plain[name]) for name in names}, verbose=0)
    assert np.allclose(model.predict(bl.Loader(plain, 8).keras(x=names, y=None), verbose=0), expected, atol=1e-4)
    whole, padded = (bl.Loader(plain, 8, last=last) for last in ("keep", "pad"))
    assert np.allclose(model.predict(padded.keras(x=names, y=None), verbose=0), expected, atol=1e-4)
    assert np.isclose(*(model.evaluate(each.keras(x=names), verbose=0) for each in (whole, padded)))
    assert bl.Loader(plain, 4, last="pad", shard=(1, 2)).keras(x=names)[6][2].tolist() == [1, 0, 0, 0]
    with pytest.raises(bl.Error, match="if 'faces' is meant"):
        bl.check_inputs(bl.Loader(plain.rename(face="faces"), 8), model)


def test_a_jitted_step_compiles_once_a_bucket():
    run(jax_case, "jax")


@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_keras_runs_three_full_epochs(backend):
    run(keras_case, "keras", backend, KERAS_BACKEND=backend)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
