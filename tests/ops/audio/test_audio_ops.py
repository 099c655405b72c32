import io
import pickle

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

import batchline as bl
from batchline.core.rows import fixed_keys
from batchline.report.tiles import tiles
from tests.randomness import assert_draws_are_independent, assert_uniform


def tone(rate, seconds, hertz=440):
    return np.float32(0.5 * np.sin(2 * np.pi * hertz * np.arange(round(rate * seconds)) / rate))


def folder_of(path, clips):
    """Open `(samples, rate)` pairs as two classes of WAV files, in order."""
    for number, (samples, rate) in enumerate(clips):
        file = path / "ab"[2 * number >= len(clips)] / f"{number:03}.wav"
        file.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(file, samples, rate, "PCM_16")
    return bl.open(path)


def in_memory(samples, rate=16000):
    return bl.Dataset({"audio": samples}).map(audio=bl.Resample(rate, source_rate=rate))


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    rates = [8000, 44100, 16000, 11025, 48000, 22050]
    clips = [(np.stack([tone(rate, 0.11 + 0.057 * k)] * (1 + k % 3), 1), rate) for k, rate in enumerate(rates)]
    return folder_of(tmp_path_factory.mktemp("mixed"), clips)


def assert_is_the_tone(clip, rate):
    np.testing.assert_allclose(clip[200:-200], tone(rate, len(clip) / rate)[200:-200], atol=1e-3)


@pytest.mark.parametrize("ops", [[bl.Resample(16000), bl.Mono()], [bl.Mono(), bl.Resample(16000)]])
def test_mixed_clips_are_right_after_resample_and_mono(mixed, ops):
    ds = mixed[::-1].map(audio=ops)
    assert (ds.fields["audio"].rate, ds.fields["audio"].shape) == (16000, (None,))
    (batch,) = bl.Loader(ds, 6)
    assert batch["audio_length"] == pytest.approx(16000 * (0.11 + 0.057 * np.arange(6))[::-1], abs=1)
    for clip, length in zip(batch["audio"], batch["audio_length"], strict=True):
        assert_is_the_tone(clip[:length], 16000)


@pytest.mark.parametrize("batch_size", [1, 6])
def test_a_loader_refuses_mixed_clips(mixed, batch_size):
    for ops, message in [
        ([bl.Mono()], "8000, 11025, 16000, 22050, 44100, 48000 Hz.*Resample"),
        ([bl.Mono(), lambda clip: clip], "Resample"),
        ([bl.Resample(8000)], "Mono"),
    ]:
        with pytest.raises(bl.Error, match=message):
            list(bl.Loader(mixed.map(audio=ops), batch_size))


def test_rates_that_a_step_has_lost_cannot_be_guessed(mixed):
    with pytest.raises(bl.Error, match="Resample first"):
        mixed.cache()
    for ds in mixed.map(audio=lambda clip: clip), mixed.map(lambda sample: sample):
        with pytest.raises(bl.Error, match="Resample first"):
            ds.map(audio=bl.Resample(16000, source_rate=44100))


def test_rates_are_kept_apart_behind_concat_and_pair(tmp_path):
    usual, odd = (tone(8000, 0.25), 8000), (tone(44100, 0.25), 44100)
    clean = folder_of(tmp_path / "clean", [usual] * 4)
    mostly = folder_of(tmp_path / "mostly", [usual, odd, *[usual] * 10])
    assert mostly.fields["audio"].rate == 8000
    both = bl.concat([clean, mostly])
    paired = bl.pair(clean.select("label"), both[[5, -1]], on="label")
    for ds in both, paired:
        with pytest.raises(bl.Error, match=r"8000, 44100.*Resample"):
            list(bl.Loader(ds, 4))
        for batch in bl.Loader(ds.map(audio=bl.Resample(16000)), 4, shuffle=True):
            assert batch["audio"].shape == (4, 4000)
            assert_is_the_tone(batch["audio"][-1], 16000)


def test_resample_removes_what_the_new_rate_cannot_hold():
    ds = bl.Dataset({"audio": tone(44100, 0.5, hertz=9000)[None]}).map(audio=bl.Resample(16000, source_rate=44100))
    assert ds.fields["audio"].shape == (8000,)
    assert np.abs(ds[0]["audio"][200:-200]).max() < 1e-4


def test_mono_is_the_mean_of_the_channels():
    samples = np.random.default_rng(0).uniform(-1, 1, (2, 50, 3))
    mono = np.asarray(bl.Dataset({"audio": samples}).map(audio=bl.Mono())["audio"])
    assert mono.dtype == np.float32
    np.testing.assert_allclose(mono, samples.mean(2), atol=1e-6)


def test_random_clips_start_anywhere_and_change_by_epoch():
    ds = in_memory(np.tile(np.arange(10, dtype=np.float32), (2100, 1)), rate=8).map(audio=bl.RandomClip(0.5))
    loader = bl.Loader(ds, 2100)
    first, second = (next(iter(loader))["audio"] for _ in range(2))
    np.testing.assert_array_equal(first, first[:, :1] + np.arange(4))
    assert_uniform(first[:, 0].astype(int), 7)
    assert (first != second).any()
    np.testing.assert_array_equal(ds[3]["audio"], pickle.loads(pickle.dumps(ds))[3]["audio"])


def test_a_short_clip_gets_silence_unless_asked_not_to():
    ds = in_memory([np.float32([0.5, 0.25]), np.ones(9, np.float32)], rate=4)
    assert np.asarray(ds.map(audio=bl.RandomClip(1))["audio"]).tolist() == [[0.5, 0.25, 0, 0], [1, 1, 1, 1]]
    (batch,) = bl.Loader(ds.map(audio=bl.RandomClip(1, pad=False)), 2)
    assert batch["audio_length"].tolist() == [2, 4]


def test_clips_cut_before_resampling_have_one_length(mixed):
    ds = mixed.map(audio=[bl.RandomClip(0.1003), bl.Mono(), bl.Resample(48000)])
    assert np.asarray(ds["audio"]).shape == (6, *ds.fields["audio"].shape) == (6, 4814)


@settings(max_examples=30)
@given(data=st.data())
def test_lengths_are_exact_after_any_ops(mixed, data):
    rates = st.sampled_from([4000, 8000, 16000, 22050, 44100])
    clips = st.builds(bl.RandomClip, st.floats(0.001, 0.5), st.booleans())
    ops = [bl.Mono(), bl.Resample(data.draw(rates)), *data.draw(st.lists(clips | rates.map(bl.Resample), max_size=3))]
    mel = st.builds(bl.MelSpectrogram, n_fft=st.integers(2, 600), hop_length=st.integers(20, 300), center=st.booleans())
    column = mixed.map(audio=[*data.draw(st.permutations(ops)), *data.draw(st.lists(mel, max_size=1))])["audio"]
    assert column.lengths(np.arange(6), fixed_keys(6)).tolist() == [len(value) for value in column[:]]


def test_buckets_follow_the_spectrograms(mixed):
    ds = mixed.map(audio=[bl.Mono(), bl.Resample(16000), bl.MelSpectrogram(n_mels=20)])
    batches = list(bl.Loader(ds, 3, buckets=bl.Buckets("audio", lengths=[18, 32])))
    assert sorted(batch["audio"].shape for batch in batches) == [(3, 18, 20), (3, 32, 20)]


@pytest.mark.filterwarnings("ignore:Empty filters")
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({}, {}),
        ({"n_fft": 512, "win_length": 400, "hop_length": 160, "n_mels": 80}, None),
        ({"n_fft": 255, "hop_length": 100, "center": False, "power": 1.0}, None),
        ({"f_min": 50, "f_max": 7000, "power": 1.5}, {"fmin": 50, "fmax": 7000, "power": 1.5}),
        ({"mel_scale": "slaney", "norm": "slaney"}, {"htk": False, "norm": "slaney"}),
        ({"pad_mode": "constant"}, None),
        ({"pad_mode": "replicate"}, {"pad_mode": "edge"}),
    ],
)
def test_mel_spectrograms_match_librosa(ours, theirs):
    librosa = pytest.importorskip("librosa")
    clip = tone(16000, 2.503) + np.random.default_rng(0).normal(0, 0.05, 40048).astype(np.float32)
    defaults = {"n_fft": 400, "hop_length": 200, "n_mels": 128, "htk": True, "norm": None, "pad_mode": "reflect"}
    wanted = librosa.feature.melspectrogram(y=clip, sr=16000, **defaults | (ours if theirs is None else theirs)).T
    ds = in_memory(clip[None]).map(audio=bl.MelSpectrogram(**ours))
    assert ds.fields["audio"].shape == wanted.shape
    np.testing.assert_allclose(ds[0]["audio"], wanted, rtol=1e-4, atol=1e-6 * wanted.max())


@pytest.mark.filterwarnings("ignore:At least one mel")
@pytest.mark.parametrize(
    "arguments", [{}, {"normalized": True, "pad": 33}, {"win_length": 301, "n_mels": 40, "pad_mode": "circular"}]
)
def test_mel_spectrograms_match_torchaudio(arguments):
    torch, torchaudio = pytest.importorskip("torch"), pytest.importorskip("torchaudio")
    clip = np.random.default_rng(0).normal(0, 0.2, 5003).astype(np.float32)
    wanted = torchaudio.transforms.MelSpectrogram(**arguments)(torch.from_numpy(clip)).numpy().T
    got = in_memory(clip[None]).map(audio=bl.MelSpectrogram(**arguments))[0]["audio"]
    np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5 * wanted.max())


def test_log_mels_are_finite_for_silent_short_and_empty_clips():
    ds = in_memory([tone(16000, 0.1), np.zeros(500, np.float32), np.ones(1, np.float32), np.ones(0, np.float32)])
    plain, logs = (ds.map(audio=bl.MelSpectrogram(n_mels=20, log=log))["audio"][:] for log in (False, True))
    assert [len(value) for value in logs] == [9, 3, 1, 0]
    np.testing.assert_allclose(np.concatenate(logs), np.log(np.concatenate(plain).clip(1e-10)), rtol=1e-6)


@pytest.mark.parametrize(
    ("samples", "ops", "message"),
    [
        (np.zeros((2, 500)), [bl.Resample(8000)], "source_rate"),
        (np.zeros((2, 500)), [bl.Mono(), bl.RandomClip(1)], "source_rate"),
        (np.zeros((2, 500)), [bl.MelSpectrogram()], "sample_rate"),
        (np.zeros((2, 500)), [bl.Resample(8000, 8000), bl.MelSpectrogram(16000)], r"Resample\(16000\)"),
        (np.zeros((2, 500)), [bl.MelSpectrogram(16000, f_min=9000)], "f_min"),
        (np.zeros((2, 500, 2)), [bl.MelSpectrogram(16000)], "Mono"),
        (np.zeros((2, 2, 500)), [bl.Mono()], "Transpose"),
        (np.zeros((2, 500), np.int16), [bl.Mono()], "floats"),
        (np.zeros((2, 8, 8, 3), np.uint8), [bl.Mono()], "takes audio"),
    ],
)
def test_an_op_that_does_not_fit_fails_at_map(samples, ops, message):
    with pytest.raises(bl.Error, match=message):
        bl.Dataset({"audio": samples}).map(audio=ops)


@pytest.mark.parametrize(
    ("op", "arguments"),
    [
        (bl.Resample, {"rate": 0}),
        (bl.Resample, {"rate": "16k"}),
        (bl.RandomClip, {"seconds": float("nan")}),
        (bl.MelSpectrogram, {"win_length": 401}),
        (bl.MelSpectrogram, {"mel_scale": "bark"}),
        (bl.MelSpectrogram, {"power": None}),
    ],
)
def test_bad_arguments_are_named(op, arguments):
    with pytest.raises(bl.Error, match=next(iter(arguments))):
        op(**arguments)


def test_resampling_stays_within_full_scale_if_the_clip_was():
    square = np.float32(np.arange(400) // 10 % 2 * 2 - 1)
    ds = bl.Dataset({"audio": np.stack([square, 5 * square])}).map(audio=bl.Resample(16000, source_rate=8000))
    assert np.abs(ds[0]["audio"]).max() == 1
    assert np.abs(ds[1]["audio"]).max() > 5


def test_random_clips_are_independent():
    column = in_memory(np.tile(np.arange(40, dtype=np.float32), (4096, 1)), rate=8)["audio"]
    first = bl.Dataset({"a": column}).map(a=bl.RandomClip(1))
    assert_uniform(bl.Loader(first, 4096).peek()["a"][:, 0].astype(int), 33)
    assert_draws_are_independent(column, [bl.RandomClip(1, pad=False)], lambda batch: batch[:, 0].astype(int))


def test_a_group_of_fields_is_cut_alike(tmp_path):
    ramps = [np.arange(800 + 50 * k) / 32768 for k in range(12)]
    noisy = folder_of(tmp_path / "noisy", [(-ramp, 8000) for ramp in ramps])
    clean = folder_of(tmp_path / "clean", [(ramp, 8000) for ramp in ramps])
    ds = bl.Dataset({"noisy": noisy["audio"], "clean": clean["audio"]})
    loader = bl.Loader(ds.map(clean=bl.Mono()).map({("noisy", "clean"): bl.RandomClip(0.01)}), 4, shuffle=True)
    batches = [*loader, *loader]
    for batch in batches:
        np.testing.assert_array_equal(batch["noisy"], -batch["clean"])
    assert len({start for batch in batches for start in batch["clean"][:, 0].tolist()}) > 18


@pytest.mark.parametrize("after", [[], [bl.Pad(30)], [bl.Cast("float16")], [lambda mel: mel[:20]]])
@pytest.mark.parametrize("buckets", [None, bl.Buckets("audio", lengths=[30])])
def test_log_mels_are_padded_with_silence(after, buckets):
    ds = in_memory([tone(16000, 0.3), tone(16000, 0.1), np.zeros(800, np.float32)])
    ds = ds.map(audio=[bl.MelSpectrogram(n_mels=20, log=True), *after])
    silence = ds[2]["audio"][0, 0]
    assert silence == pytest.approx(np.log(1e-10), abs=0.01)
    (batch,) = bl.Loader(ds, 3, buckets=buckets)
    padding = np.concatenate([mel[n:] for mel, n in zip(batch["audio"], batch["audio_length"], strict=True)])
    assert padding.size and (padding == silence).all()


def to_16k(clip):
    return clip[::3]


def sample_to_16k(sample):
    return sample | {"audio": to_16k(sample["audio"])}


@pytest.fixture(params=["field", "sample"])
def resampled(request, tmp_path):
    """Six seconds at 48 kHz, taken to 16 kHz by a function, given the arguments of its `Apply`."""
    ds = folder_of(tmp_path / "in", [(tone(48000, 6), 48000)] * 2)
    if request.param == "field":
        return lambda **options: ds.map(audio=bl.Apply(to_16k, **options))
    return lambda **options: ds.map(bl.Apply(sample_to_16k, **options))


def test_a_rate_that_may_be_stale_is_not_trusted(resampled, tmp_path):
    ds = resampled()
    for op in bl.Resample(8000), bl.RandomClip(1), bl.MelSpectrogram():
        for ops in [op], [bl.Mono(), op]:
            with pytest.raises(bl.Error, match=r"bl.Apply\(function, rate="):
                ds.map(audio=ops)
    for to in "wav", "parquet", "webdataset":
        with pytest.raises(bl.Error, match=r"bl.Apply\(function, rate="):
            bl.export(ds, tmp_path / to, to)
    assert [tile.note for tile in tiles(ds, np.arange(1))] == ["#0"]


def test_a_stated_rate_is_used(resampled, tmp_path):
    ds = resampled(rate=16000)
    assert_is_the_tone(ds.map(audio=bl.Resample(8000))[0]["audio"], 8000)
    assert len(ds.map(audio=bl.RandomClip(2))[0]["audio"]) == 32000
    bl.export(ds, tmp_path / "wav", "wav")
    assert [soundfile.info(file).duration for file in (tmp_path / "wav").rglob("*.wav")] == [6, 6]
    assert [tile.note for tile in tiles(ds, np.arange(1))] == ["#0, 6 s"]


def test_one_mixed_clip_is_read_as_stored_under_any_key(mixed):
    both = bl.concat([mixed, mixed.map(audio=[bl.Resample(8000), bl.RandomClip(0.1)])])
    for row in 1, 7:
        (clip,) = both["audio"].read(np.array([row]), fixed_keys(1) + 99)
        assert clip.shape == both[row]["audio"].shape == ((7365, 2) if row == 1 else (800, 2))


@pytest.mark.parametrize("to", ["wav", "webdataset"])
def test_files_of_several_rates_are_exported_byte_for_byte_from_a_concat(tmp_path, to):
    files = []
    for rate in 8000, 16000:
        soundfile.write(file := io.BytesIO(), tone(rate, 0.1), rate, "PCM_24", format="WAV")
        files.append(file.getvalue())
        (tmp_path / str(rate)).mkdir()
        (tmp_path / f"{rate}/clip.wav").write_bytes(files[-1])
    bl.export(bl.concat([bl.open(tmp_path / "8000"), bl.open(tmp_path / "16000")])[::-1], tmp_path / "out", to)
    written = b"".join(path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file())
    assert all(file in written for file in files)


@pytest.mark.parametrize("pad", [True, False])
def test_a_count_of_samples_is_not_taken_for_seconds(mixed, pad):
    for ds in mixed, mixed.map(audio=[bl.Mono(), bl.Resample(16000)]):
        with pytest.raises(bl.Error, match=r"in seconds.*bl\.RandomClip\(1\)"):
            ds.map(audio=bl.RandomClip(16000, pad=pad))
    hours = in_memory(np.zeros((1, 72_000), np.float32), rate=10)
    assert hours.map(audio=bl.RandomClip(3600, pad=pad))[0]["audio"].shape == (36_000,)


@pytest.mark.parametrize("op", [bl.Mono(), bl.Resample(8000, source_rate=16000)], ids=repr)
def test_a_few_bands_are_not_taken_for_channels(op):
    with pytest.raises(bl.Error, match="these are its features"):
        in_memory(np.zeros((2, 16000), np.float32)).map(audio=[bl.MelSpectrogram(n_mels=8), op])
