import pickle

import numpy as np
import pytest
import soundfile
from scipy import stats

import batchline as bl
from batchline.codecs.audio import EncodedAudio
from batchline.core.column import fingerprints
from tests.randomness import UNLIKELY, assert_draws_are_independent, assert_independent, assert_uniform


def tone(frames, hertz, rate=16000):
    return np.float32(0.5 * np.sin(2 * np.pi * hertz * np.arange(frames) / rate))


def at_rate(clips, rate=16000):
    return bl.Dataset({"audio": clips}).map(audio=bl.Resample(rate, source_rate=rate))


def hiss(*shape):
    return np.random.default_rng(shape).uniform(-0.3, 0.3, shape).astype(np.float32)


@pytest.mark.parametrize("factor", [0.25, 0.9, 0.937, 1.001, 1.07, 1, 1.1, 1.5, 4])
def test_speed_shortens_a_tone_and_raises_it(factor):
    top = 7000 / max(factor, 1)
    played = at_rate([np.stack([tone(8000, 440), tone(8000, top)], 1)]).map(audio=bl.Speed(factor))
    frames = round(8000 / factor)
    assert (played.fields["audio"].rate, played.fields["audio"].shape) == (16000, (frames, 2))
    wanted = np.stack([tone(frames, 440 * factor), tone(frames, top * factor)], 1)
    np.testing.assert_allclose(played[0]["audio"][200:-200], wanted[200:-200], atol=2e-4)


def test_speed_leaves_no_alias_and_no_overshoot():
    alias, square, empty, single = at_rate(
        [tone(8000, 7400), np.sign(tone(8000, 100)), tone(0, 1), np.ones(1, np.float32)]
    ).map(audio=bl.Speed([1.1]))["audio"]
    assert abs(alias[200:-200]).max() < 1e-4
    assert (abs(square).max(), len(empty), len(single)) == (1, 0, 1)


def test_speeds_are_drawn_evenly():
    ds = at_rate(np.zeros((900, 99), np.float32))
    assert_uniform([[110, 99, 90].index(len(clip)) for clip in ds.map(audio=bl.Speed())["audio"]], 3)


@pytest.mark.parametrize(
    "ops",
    [
        [bl.Speed()],
        [bl.RandomClip(0.1), bl.Speed()],
        [bl.Normalize(0.1, 2), bl.Reshape(-1, 2), bl.Cast("float16"), bl.Pad()],
        [bl.RandomApply([bl.Speed([0.9]), bl.AddNoise(bl.Dataset({"audio": hiss(2, 99)}))]), bl.Fbank()],
        [bl.RandomChoice([bl.Speed([0.8]), bl.RandomClip(0.05)]), bl.Resample(8000), bl.RandomClip(0.1, pad=False)],
        [bl.Apply(lambda clip: clip / 2, keeps_lengths=True), bl.MelSpectrogram(), bl.RandomApply([bl.SpecAugment()])],
        [bl.Speed(), bl.RandomClip(0.1, pad=False), bl.Resample(8000), bl.Speed([0.5, 2])],
        [bl.Speed(), bl.AddNoise(bl.Dataset({"audio": hiss(2, 99)})), bl.Fbank(), bl.SpecAugment(), bl.Cast("float16")],
    ],
)
def test_lengths_follow_the_keys_without_running(tmp_path, monkeypatch, ops):
    for row in range(12):
        soundfile.write(tmp_path / f"{row}.flac", hiss(300 * row + 2), 16000)
    column, rows, keys = bl.open(tmp_path).map(audio=ops)["audio"], np.arange(12), np.arange(12, dtype=np.uint64)
    wanted = [len(value) for value in column.read(rows, keys)]
    for name in "read", "clips", "excerpts":
        monkeypatch.setattr(EncodedAudio, name, None)
    assert column.lengths(rows, keys).tolist() == wanted


def test_a_group_gets_the_same_draws():
    clips = hiss(20, 4000)
    ops = [bl.Speed(), bl.AddNoise(bl.Dataset({"n": hiss(5, 9000)})), bl.Resample(16000, source_rate=16000)]
    ops += [bl.RandomClip(0.2), bl.Fbank(), bl.SpecAugment()]
    ds = bl.Dataset({"noisy": clips, "clean": clips.copy()})
    (batch,) = bl.Loader(ds.map({("noisy", "clean"): ops}), 20)
    np.testing.assert_array_equal(batch["noisy"], batch["clean"])
    with pytest.raises(bl.Error, match="same draws"):
        ds.map(noisy=bl.Speed(), clean=bl.Speed())


def test_noise_has_a_uniform_ratio_row_and_place():
    ramps = np.float32([1 + np.arange(11), -1 - np.arange(11)])
    clean = np.tile(hiss(1, 8), (1200, 1))
    added = np.asarray(bl.Dataset({"x": clean}).map(x=bl.AddNoise(bl.Dataset({"n": ramps})))["x"]) - clean
    ratios = 10 * np.log10(np.square(clean).mean(1) / np.square(added).mean(1))
    assert stats.kstest(ratios, "uniform", (5, 15)).pvalue > UNLIKELY
    rows, places = (added[:, 0] < 0).astype(int), np.rint(7 * added[:, 0] / (added[:, 7] - added[:, 0])).astype(int) - 1
    assert_uniform(4 * rows + places, 8)
    assert_independent(ratios, 4 * rows + places)


@pytest.mark.parametrize("channels", [1, 2])
def test_noise_is_resampled_mixed_down_and_looped(tmp_path, channels):
    soundfile.write(tmp_path / "a.wav", np.stack([tone(11025, 1000, 44100)] * 3, 1), 44100)
    soundfile.write(tmp_path / "b.flac", tone(40_000, 1000, 8000), 8000)
    clean = np.stack([tone(16000, 300)] * channels, 1).squeeze()
    ds = at_rate([clean] * 8)
    noisy = ds.map(audio=bl.AddNoise(bl.open(tmp_path), snr=10))
    assert fingerprints(noisy["audio"]) == fingerprints(ds["audio"])
    for clip in pickle.loads(pickle.dumps(noisy))["audio"]:
        assert np.square(clip - clean).mean() == pytest.approx(0.0125, rel=1e-3)
        assert abs(np.fft.rfft(clip - clean, axis=0)).argmax(0).mean() == 1000


def test_silence_and_empty_clips_stay_finite():
    silent, empty = np.zeros(50, np.float32), np.zeros(0, np.float32)
    for clean, noise in (silent, hiss(9)), (hiss(50), silent), (empty, hiss(9)), (hiss(50), empty):
        ds = bl.Dataset({"audio": [clean]}).map(audio=bl.AddNoise(bl.Dataset({"audio": [noise]})))
        np.testing.assert_array_equal(ds[0]["audio"], clean)


def test_masks_have_uniform_widths_and_places():
    ds = bl.Dataset({"x": np.ones((3000, 20, 6), np.float32)})
    op = bl.SpecAugment(freq_masks=1, freq_width=3, time_masks=1, time_width=100, time_share=0.2, value=0)
    masked = np.asarray(ds.map(x=op)["x"]) == 0
    bands, frames = masked.all(1), masked.all(2)
    np.testing.assert_array_equal(masked, bands[:, None] | frames[:, :, None])
    assert_uniform(bands.sum(1), 4)
    assert_uniform(frames.sum(1), 5)
    assert_uniform(bands[bands.sum(1) == 2].argmax(1), 5)
    assert_uniform(frames[frames.sum(1) == 4].argmax(1), 17)
    assert_independent(bands.sum(1), frames.sum(1))


def test_masks_are_drawn_independently():
    op = bl.SpecAugment(freq_masks=0, time_masks=1, time_share=1, value=0)
    assert_draws_are_independent(np.ones((3000, 7, 2), np.float32), op, lambda batch: batch.sum((1, 2)))


@pytest.mark.parametrize("features", [bl.Fbank(), bl.WhisperMel()])
def test_masks_take_the_mean_and_spare_the_padding(features):
    ds = at_rate([hiss(frames) for frames in (0, 16000, 8000, 4000)]).map(audio=features)
    (plain,), (masked,) = (bl.Loader(own, 4) for own in (ds, ds.map(audio=bl.SpecAugment())))
    plain, masked = (batch["audio"].swapaxes(1, 1 + isinstance(features, bl.WhisperMel)) for batch in (plain, masked))
    np.testing.assert_array_equal(masked[0], plain[0])
    for before, after in zip(plain[1:], masked[1:], strict=True):
        length = (before != before.min()).any(1).sum()
        changed = before != after
        assert changed[:length].all(0).any() and not changed[length:].any()
        np.testing.assert_allclose(after[changed], before[:length].mean(), rtol=1e-4)


@pytest.mark.parametrize(
    ("ops", "message"),
    [
        (lambda: bl.Speed([]), "one factor"),
        (lambda: bl.Speed([90, 110]), "from 0.25 to 4"),
        (lambda: bl.AddNoise("noise/"), "bl.open"),
        (lambda: bl.AddNoise(at_rate([hiss(9)]), (20, 5)), "range"),
        (lambda: bl.AddNoise(at_rate([hiss(9)])[:0]), "one or more rows"),
        (lambda: bl.SpecAugment(), "Fbank"),
        (lambda: [bl.Fbank(), bl.Speed()], "before the op"),
        (lambda: [bl.WhisperMel(), bl.Mono()], "before the op"),
        (lambda: [lambda clip: clip.reshape(8, -1), bl.SpecAugment()], "time_axis"),
    ],
)
def test_mistakes_are_named(ops, message):
    with pytest.raises(bl.Error, match=message):
        at_rate(hiss(2, 800)).map(audio=ops())


def test_a_budget_counts_seconds_after_speed_and_fbank():
    ds = at_rate([hiss(8000 + 400 * row) for row in range(40)]).map(audio=[bl.Speed(), bl.Fbank(), bl.Cast("float16")])
    loader = bl.Loader(ds.with_index(), 64, shuffle=True, buckets=bl.Buckets("audio", max_seconds=5))
    for _ in range(3):
        batches = list(loader)
        assert 250 < max(np.prod(batch["audio"].shape[:2]) for batch in batches) <= 500
        assert {row for batch in batches for row in batch["index"].tolist()} == set(range(40))
