import numpy as np
import pytest
import soundfile

import batchline as bl
from batchline.core.rows import fixed_keys


def voice(frames, seed=0):
    time = np.arange(frames) / 16000
    hum = 0.3 * np.sin(2 * np.pi * (180 * time + 5 * np.sin(7 * time))) ** 3
    return np.float32(hum + np.random.default_rng(seed).normal(0.01, 0.02, frames))


def at_rate(clips, rate=16000):
    return bl.Dataset({"audio": clips}).map(audio=bl.Resample(rate, source_rate=rate))


@pytest.mark.parametrize("n_mels", [80, 128])
def test_whisper_mel_matches_transformers(n_mels):
    extractor = pytest.importorskip("transformers").WhisperFeatureExtractor(feature_size=n_mels)
    clips = [voice(frames, frames) for frames in (0, 1, 199, 20_001, 479_900, 480_000, 500_000)]
    clips += [np.zeros(900, np.float32), voice(9000) * np.float32(1e-4)]
    (batch,) = bl.Loader(at_rate(clips).map(audio=bl.WhisperMel(n_mels, truncate=True)), len(clips))
    assert list(batch) == ["audio"]
    wanted = extractor(clips, sampling_rate=16000, return_tensors="np").input_features
    np.testing.assert_allclose(batch["audio"], wanted, rtol=0, atol=1e-4)


def test_whisper_mel_refuses_what_whisper_cannot_take(tmp_path):
    soundfile.write(tmp_path / "long.wav", np.zeros(480_001), 16000)
    with pytest.raises(bl.RecordError, match=r"long\.wav is 30.0001 s long.*truncate=True"):
        bl.open(tmp_path).map(audio=bl.WhisperMel())[0]
    for ds, message in [
        (at_rate(np.zeros((1, 496_000), np.float32)), "each clip is 31 s long"),
        (at_rate([voice(9)], 44100), r"Resample\(16000\)"),
        (at_rate(np.zeros((1, 9, 2), np.float32)), "Mono"),
        (bl.Dataset({"audio": [voice(9)]}), r"WhisperMel\(sample_rate=16000\)"),
    ]:
        with pytest.raises(bl.Error, match=message):
            ds.map(audio=bl.WhisperMel())


OPTIONS = [
    (16000, {}),
    (8000, {"n_mels": 23, "window_type": "hamming", "high_freq": -200, "low_freq": 60}),
    (44100, {"n_mels": 40, "frame_length": 20, "frame_shift": 12.5, "preemphasis_coefficient": 0}),
    (22050, {"snip_edges": False, "window_type": "hanning", "scale": 1, "high_freq": 7600}),
    (16000, {"snip_edges": False, "window_type": "blackman", "n_mels": 64}),
    (16000, {"window_type": "rectangular", "frame_length": 32}),
]


def kaldi_native_fbank(clip, rate, n_mels=80, scale=32768, low_freq=20, high_freq=0, **framing):
    knf = pytest.importorskip("kaldi_native_fbank")
    options = knf.FbankOptions()
    options.mel_opts.num_bins, options.mel_opts.low_freq, options.mel_opts.high_freq = n_mels, low_freq, high_freq
    names = {
        "frame_length": "frame_length_ms",
        "frame_shift": "frame_shift_ms",
        "preemphasis_coefficient": "preemph_coeff",
    }
    for name, value in {"samp_freq": rate, "dither": 0, **framing}.items():
        setattr(options.frame_opts, names.get(name, name), value)
    fbank = knf.OnlineFbank(options)
    fbank.accept_waveform(rate, clip * scale)
    fbank.input_finished()
    return np.reshape([fbank.get_frame(frame) for frame in range(fbank.num_frames_ready)], (-1, n_mels))


def torchaudio_fbank(clip, rate, n_mels=80, scale=32768, **options):
    torch, kaldi = pytest.importorskip("torch"), pytest.importorskip("torchaudio.compliance.kaldi")
    return kaldi.fbank(torch.tensor(clip * scale)[None], num_mel_bins=n_mels, sample_frequency=rate, **options).numpy()


@pytest.mark.parametrize(("rate", "options"), OPTIONS)
@pytest.mark.parametrize("oracle", [kaldi_native_fbank, torchaudio_fbank])
def test_fbank_has_kaldis_values(oracle, rate, options):
    sizes = [2000, 9999, 16000] + [0, 1, 90, 399, 400] * (oracle is kaldi_native_fbank)
    clips = [voice(frames, frames) for frames in sizes] + [np.zeros(3000, np.float32)]
    ds = at_rate(clips, rate).map(audio=bl.Fbank(**options))
    (batch,) = bl.Loader(ds, len(clips))
    assert ds["audio"].lengths(np.arange(len(ds)), fixed_keys(len(ds))).tolist() == batch["audio_length"].tolist()
    for clip, features, length in zip(clips, batch["audio"], batch["audio_length"], strict=True):
        if len(clip) != 1:  # whose frames are all rounding error
            np.testing.assert_allclose(features[:length], oracle(clip, rate, **options), rtol=0, atol=5e-3)
        assert (features[length:] == batch["audio"][-1, 0, 0]).all()  # padding is silence


def test_fbank_of_real_speech(samples):
    ds = bl.open(str(samples / "audio/librispeech/*.flac")).select("audio")
    for clip, features in zip(ds["audio"], ds.map(audio=bl.Fbank())["audio"], strict=True):
        np.testing.assert_allclose(features, kaldi_native_fbank(clip, 16000), rtol=0, atol=2e-3)


@pytest.mark.parametrize("op", [bl.Fbank(), bl.WhisperMel(), bl.MelSpectrogram(log=True)])
def test_features_do_not_depend_on_the_batch(op):
    ds = at_rate([voice(frames, frames) for frames in (5000, 401, 12345)]).map(audio=op)
    for row, features in enumerate(ds["audio"][:]):
        np.testing.assert_array_equal(features, ds[row]["audio"])
    assert len(ds["audio"][:0]) == 0


@pytest.mark.parametrize("n_fft", [2, 3, 6, 14, 97, 250, 441, 1102, 2048])
def test_any_size_of_fft_matches_librosa(n_fft):
    librosa = pytest.importorskip("librosa")
    clip, options = voice(5000), {"n_fft": n_fft, "hop_length": 111, "n_mels": 1 + n_fft // 30, "pad_mode": "reflect"}
    found = at_rate([clip]).map(audio=bl.MelSpectrogram(**options))[0]["audio"]
    filters = librosa.filters.mel(sr=16000, n_fft=n_fft, n_mels=options.pop("n_mels"), htk=True, norm=None)
    wanted = (filters @ abs(librosa.stft(clip, **options)) ** 2).T
    np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-6 * wanted.max() + 1e-12)


@pytest.mark.parametrize(
    "options",
    [{"n_mels": 0}, {"frame_length": 0.025}, {"window_type": "hann"}, {"high_freq": 9000}, {"scale": "1"}],
)
def test_bad_fbank_arguments(options):
    with pytest.raises(bl.Error, match=r"Fbank|window_type"):
        at_rate([voice(9)]).map(audio=bl.Fbank(**options))


def test_a_rate_in_place_of_the_bands_is_refused():
    with pytest.raises(bl.Error, match="cannot fill 16000 bands"):
        at_rate([voice(9)]).map(audio=bl.Fbank(16000))


@pytest.mark.parametrize("op", [bl.Fbank(), bl.WhisperMel()])
def test_exported_features_still_tell_their_time_axis(tmp_path, op):
    ds = at_rate([voice(900), voice(2000)]).map(audio=op)
    bl.export(ds, tmp_path / "out", "parquet")
    assert bl.open(tmp_path / "out").fields["audio"] == ds.fields["audio"]
