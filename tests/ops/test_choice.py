"""RandomApply and RandomChoice, on any kind of field."""

import itertools
import pickle

import numpy as np
import pytest

import batchline as bl
from tests.ops.image.pictures import encoded, mapped, noise, repeated, run
from tests.randomness import assert_counts, assert_draws_are_independent, assert_independent


class Add(bl.Op):
    def __init__(self, amount):
        self.amount = amount

    def apply(self, batch, field, seeds):
        return batch + self.amount


def numbers(*ops, count=4000):
    return np.asarray(bl.Dataset({"x": np.zeros(count, np.int64)}).map(x=list(ops))["x"])


def test_shares():
    assert_counts(np.bincount(numbers(bl.RandomApply([Add(1), Add(1)], 0.3))), [0.7, 0, 0.3])
    assert_counts(np.bincount(numbers(bl.RandomChoice([Add(0), Add(1), [Add(1), Add(1)]]))))
    assert_counts(np.bincount(numbers(bl.RandomChoice([Add(0), Add(1), Add(2)], p=[3, 0, 1]))), [3, 0, 1])
    assert not numbers(bl.RandomApply([Add(1)], 0)).any()
    assert numbers(bl.RandomApply(Add(1), 1)).all()


def test_nested_choices_draw_apart():
    inner = [bl.RandomApply([Add(1)]), bl.RandomApply([Add(2)])]
    assert_counts(np.bincount(numbers(bl.RandomApply([*inner, Add(4)]))), [4, 0, 0, 0, 1, 1, 1, 1])
    assert_draws_are_independent(np.zeros(4096, np.int64), [bl.RandomApply(inner, 0.9)], lambda batch: batch)


def test_colour_ops_draw_the_same_fused_or_not():
    images, inner = noise(200, 8, 8, 3), [bl.RandomSolarize(99), bl.RandomApply([bl.RandomPosterize(2)])]
    fused = run(images, bl.RandomChoice([inner, bl.RandomSolarize(200, p=1), []]))
    assert np.array_equal(fused, run(images, bl.RandomChoice([inner, bl.RandomSolarize(200, p=1), Add(np.uint8(0))])))
    assert 60 < (fused == images).all((1, 2, 3)).sum() < 130


def test_branches_may_differ_in_size_and_be_resized_afterwards():
    column = encoded(noise(30, 20, 24, 3))
    choice = bl.RandomChoice([bl.CenterCrop(8), bl.Resize(10), []])
    assert {image.shape[:2] for image in run(column, choice)} == {(8, 8), (10, 12), (20, 24)}
    assert np.array_equal(run(column, choice, bl.Resize((5, 5))), run(run(column, choice), bl.Resize((5, 5))))
    assert len(mapped(column, choice)[:0]) == 0


def test_audio_keeps_its_rate_and_knows_its_lengths(tmp_path):
    soundfile = pytest.importorskip("soundfile")
    for number in range(20):
        soundfile.write(tmp_path / f"{number}.wav", np.full(900 + number, 0.25), 8000)
    ds = bl.open(tmp_path).map(audio=[bl.RandomApply([bl.RandomClip(0.05)]), bl.Resample(16000)])
    lengths = [len(sample["audio"]) for sample in ds]
    assert 3 < lengths.count(800) < 17 and max(lengths) >= 1800
    assert ds["audio"].lengths(np.arange(20), np.zeros(20, np.uint64)).tolist() == lengths
    with pytest.raises(bl.Error, match="before or after it"):
        bl.open(tmp_path).map(audio=bl.RandomApply([bl.Resample(16000)]))


def test_functions_and_text():
    ds = bl.Dataset({"text": ["a"] * 50}).map(text=bl.RandomApply([str.upper]))
    assert set(ds["text"][:]) == {"a", "A"}


def test_a_sample_function_before_it_runs_once_a_row():
    counter = itertools.count()
    ds = bl.Dataset({"x": np.zeros(64)}).map(lambda _: dict.fromkeys("xy", next(counter) * 10))
    batch = bl.Loader(ds.map(x=bl.RandomApply([Add(1)])), 64, threads=0).peek()
    assert set(batch["x"] - batch["y"]) == {0, 1}


def test_groups_share_the_draws_and_fields_mapped_apart_do_not():
    images, op = repeated(noise(6, 6), 600), bl.RandomApply([bl.RandomCrop(6, padding=2)], 0.7)
    one = bl.Dataset({"a": images, "b": images}).map({("a", "b"): op})
    both = bl.Dataset({"c": one["a"], "a": bl.Dataset({"a": images, "b": images}).map({("a", "b"): op})["a"]})
    assert np.array_equal(one["a"], one["b"])
    assert np.array_equal(pickle.loads(pickle.dumps(one))["b"], one["a"])
    assert_independent(*(np.asarray(both[name]).sum((1, 2)) for name in "ac"))
    with pytest.raises(bl.Error, match="For the same draws on both"):
        bl.Dataset({"a": images, "b": images.copy()}).map(a=op, b=bl.RandomApply([bl.RandomCrop(6, padding=2)], 0.7))


def test_the_fingerprint_is_that_of_the_stored_rows():
    ds = bl.Dataset({"x": np.arange(9)})
    assert ds.map(x=bl.RandomApply([Add(1)])).fingerprint() == ds.fingerprint()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bl.RandomApply([]), "at least one op"),
        (lambda: bl.RandomChoice(bl.Invert()), "takes a list"),
        (lambda: bl.RandomChoice([bl.Invert()], p=[1, 2]), "p takes 1 number"),
        (lambda: bl.RandomChoice([bl.Invert()], p=[0]), "above 0"),
        (lambda: bl.RandomApply([bl.Invert]), "is a class"),
        (lambda: mapped(noise(1, 4, 4, 3), bl.RandomApply([bl.Normalize()])), "some rows would be image float32"),
        (lambda: mapped(noise(1, 4, 4, 3), bl.RandomApply([bl.Grayscale()])), "the channels"),
    ],
)
def test_mistakes(make, message):
    with pytest.raises(bl.Error, match=message):
        make()
