import numpy as np
import pytest
import soundfile
from randomness import assert_independent

import batchline as bl

LENGTHS = np.random.default_rng(0).lognormal(4, 0.8, 3000).astype(int).clip(0, 900)


def documents(lengths=LENGTHS):
    return bl.Dataset({"tokens": [np.ones(length, np.int16) for length in lengths]}).with_index()


@pytest.mark.parametrize("lengths", [None, [50, 200]])
def test_batches_are_as_large_as_the_budget_allows(lengths):
    loader = bl.Loader(documents(), 40, shuffle=True, seed=0, buckets=bl.Buckets("tokens", lengths, max_tokens=1000))
    promised, batches = len(loader), list(loader)
    sizes, widths = np.array([batch["tokens"].shape for batch in batches]).T
    assert promised == len(batches) and set(widths) <= set(loader.bucket_lengths)
    assert sorted(row for batch in batches for row in batch["index"]) == list(range(3000))
    assert all((batch["tokens"].sum(1) == LENGTHS[batch["index"]]).all() for batch in batches)
    assert (sizes * widths).max() <= 1000 and sizes.max() <= 40
    assert ((sizes < 40) & ((sizes + 1) * widths <= 1000)).sum() <= 1
    assert lengths or (sizes * widths).sum() < 1.1 * LENGTHS.sum()
    assert_independent(widths, np.arange(len(widths)))
    assert (
        len({tuple(batch["index"]) for batch in [*batches, *loader] if len(batch["index"]) > 2})
        > 1.8 * (sizes > 2).sum()
    )


def test_lengths_that_are_drawn_keep_the_budget():
    ds = documents(LENGTHS[:200].clip(1, 100)).map(
        tokens=bl.Apply(lambda x, rng: x.repeat(rng.integers(1, 4)), rng=True)
    )
    loader = bl.Loader(ds, 64, shuffle=True, buckets=bl.Buckets("tokens", max_tokens=700))
    for _ in range(3):
        promised, batches = len(loader), list(loader)
        assert promised == len(batches) and max(batch["tokens"].size for batch in batches) <= 700
        assert sorted(row for batch in batches for row in batch["index"]) == list(range(200))


def test_a_bad_row_is_replaced_within_the_budget():
    def read(row):
        if row["index"] == 7:
            raise bl.RecordError("bad")
        return row

    ds = documents(LENGTHS[:60]).map(bl.Apply(read, pure=True))
    batches = list(bl.Loader(ds, 9, buckets=bl.Buckets("tokens", max_tokens=900), on_error="skip"))
    assert sorted(row for batch in batches for row in batch["index"][batch["_mask"]]) == [*range(7), *range(8, 60)]
    assert max(batch["tokens"].size for batch in batches) <= 900


@pytest.mark.parametrize("ops", [[], [bl.Speed()]])
def test_a_damaged_file_is_replaced_within_the_budget(tmp_path, ops):
    for number in range(8):
        soundfile.write(tmp_path / f"{number}.wav", np.zeros(8000), 8000)
    (tmp_path / "8.wav").write_bytes(b"")
    ds = bl.open(tmp_path).with_index().map(audio=ops)
    loader = bl.Loader(ds, 2, buckets=bl.Buckets("audio", max_seconds=3), on_error="skip")
    assert sorted(row for batch in loader for row in batch["index"][batch["_mask"]]) == list(range(8))
    assert [error.row for error in loader.skipped] == [8]


@pytest.mark.parametrize(
    ("ops", "rate"), [([], 8000), (bl.Resample(16000), 16000), (bl.MelSpectrogram(hop_length=80), 100)]
)
def test_seconds_are_counted_after_the_ops(tmp_path, ops, rate):
    for number in range(30):
        soundfile.write(tmp_path / f"{number}.wav", np.zeros(2000 + 200 * number), 8000)
    loader = bl.Loader(bl.open(tmp_path).map(audio=ops), 64, buckets=bl.Buckets("audio", max_seconds=3))
    seconds = sorted(np.prod(batch["audio"].shape[:2]) / rate for batch in loader)
    assert seconds[1] > 2 and seconds[-1] <= 3


def test_what_cannot_work_shows_the_way_on():
    ds = documents([3, 50, 4])
    for options, message in [
        ({"buckets": bl.Buckets("tokens", max_tokens=20)}, r"Row 1 .* ds\[ds.lengths\('tokens'\) <= 20\]"),
        ({"buckets": bl.Buckets("tokens", [200], max_tokens=100)}, "Raise the budget"),
        ({"buckets": bl.Buckets("tokens", max_seconds=20)}, "max_tokens="),
        ({"buckets": bl.Buckets("tokens", max_tokens=60), "last": "roll_over"}, "steps="),
        ({"buckets": bl.Buckets("tokens", max_tokens=60), "shard": (0, 4)}, 'last="pad"'),
    ]:
        with pytest.raises(bl.Error, match=message):
            bl.Loader(ds, 2, **options).peek()
    with pytest.raises(bl.Error, match="Leave out the buckets"):
        bl.Loader(bl.Dataset({"audio": np.zeros((2, 80, 3000))}), 2, buckets=bl.Buckets("audio", max_seconds=200))
    for budget in {"max_tokens": 0}, {"max_seconds": -1}, {"max_seconds": "2"}, {"max_seconds": 1, "max_tokens": 1}:
        with pytest.raises(bl.Error, match="max_"):
            bl.Buckets("tokens", **budget)
