import io

import numpy as np
import pytest
import soundfile

import batchline as bl
from batchline.codecs.audio import audio_spans, seeking
from batchline.codecs.audio.files import decode
from batchline.codecs.audio.flac import decode_flac, flac_stream
from batchline.codecs.encoded import DamagedError
from batchline.core import jit
from fuzz import repairs


@pytest.fixture(autouse=True)
def in_the_kernel(monkeypatch):
    monkeypatch.setattr(jit, "forced", True)


def varied(frames, channels, seed):
    """Runs that call for each kind of subframe, for wasted bits, and for each way to pair two channels."""
    rng = np.random.default_rng(seed)
    time = np.arange(frames)[:, None]
    tones = sum(np.sin(time * rng.uniform(0, 2) + rng.uniform(0, 0.3, channels)) for _ in range(9)) / 9
    noise = rng.uniform(-1, 1, (frames, channels))
    kinds = [tones, noise, 0 * noise + 0.25, (tones * 64).round() / 64, noise * (abs(noise) > 0.999)]
    kinds += [(time % 999 / 999) ** power + noise / 9000 - 0.01 for power in (1, 3)]
    kinds += [noise[:, :1] / 2 + noise * np.roll(np.arange(channels), shift) / 99 for shift in (0, 1)]
    return np.choose((time // 9000 + seed) % len(kinds), kinds).clip(-1, 1)


def by_libsndfile(samples, subtype="PCM_16", rate=16000, level=0.6):
    soundfile.write(file := io.BytesIO(), samples, rate, subtype, format="FLAC", compression_level=level)
    return file.getvalue()


def by_ffmpeg(samples, **options):
    av = pytest.importorskip("av")
    with av.open(file := io.BytesIO(), "w", format="flac") as container:
        stream = container.add_stream("flac", 11000, options, layout="stereo")
        frame = av.AudioFrame.from_ndarray(np.int16(samples * 32767).reshape(1, -1), "s16", "stereo")
        frame.sample_rate, frame.pts = 11000, 0
        container.mux(stream.encode(frame) + stream.encode(None))
    return file.getvalue()


def assert_matches_libsndfile(data):
    wanted, rate = soundfile.read(io.BytesIO(data), dtype="float32")
    found = decode_flac(data)
    assert found[1] == rate
    np.testing.assert_array_equal(found[0], wanted)
    recording, rng = seeking.recording_from_head(file := io.BytesIO(data)), np.random.default_rng(0)
    for first in [0, len(wanted) - 1, *rng.integers(len(wanted), size=12).tolist()]:
        last = min(first + int(rng.integers(1, 20_000)), len(wanted))
        np.testing.assert_array_equal(recording._search(file, first, last), wanted[first:last])


@pytest.mark.parametrize("subtype", ["PCM_S8", "PCM_16", "PCM_24"])
@pytest.mark.parametrize(("channels", "level", "rate"), [(1, 0, 8000), (2, 0.2, 44100), (2, 1, 12345), (5, 0.6, 88210)])
def test_libsndfiles_files(subtype, channels, level, rate):
    assert_matches_libsndfile(by_libsndfile(varied(85_000 + channels, channels, channels), subtype, rate, level))


@pytest.mark.parametrize(
    "options",
    [
        {"compression_level": "12"},
        {"frame_size": "200", "lpc_type": "fixed", "ch_mode": "right_side"},
        {"frame_size": "16", "ch_mode": "left_side"},
        {"frame_size": "40000", "ch_mode": "mid_side", "min_prediction_order": "20", "max_prediction_order": "32"},
    ],
)
def test_ffmpegs_files(options):
    assert_matches_libsndfile(by_ffmpeg(varied(81_001, 2, 0), **options))


@pytest.mark.parametrize("frames", [1, 2, 17, 4096, 4097])
def test_short_files(frames):
    assert_matches_libsndfile(by_libsndfile(varied(frames, 1, 0)))


def test_real_speech(samples):
    for path in (samples / "audio/librispeech").glob("*.flac"):
        assert_matches_libsndfile(path.read_bytes())


def test_a_seek_across_long_silence():
    noise = np.random.default_rng(0).uniform(-1, 1, (100_000, 1))
    assert_matches_libsndfile(by_libsndfile(np.concatenate([noise, np.zeros((2_000_000, 1)), noise])))


@pytest.mark.parametrize(
    ("blocks", "frames", "first"),
    [((16, 8192), 200_000, 8192 * 4), ((65535, 65535), 1, 0)],
    ids=["a loose range of sizes", "far fewer samples than bytes"],
)
def test_spans_of_files_with_odd_headers(tmp_path, blocks, frames, first):
    data = bytearray(by_libsndfile(np.random.default_rng(0).uniform(-1, 1, (200_000, 2))))
    data[8:12], data[22:26] = np.array(blocks, ">u2").tobytes(), frames.to_bytes(4)
    (tmp_path / "a.flac").write_bytes(data)
    audio = bl.open(tmp_path)["audio"]
    span = audio_spans(audio, [first / 16000], [(first + 100) / 16000])
    np.testing.assert_array_equal(span[0], audio[0][first : first + 100])


def test_flaws_under_a_right_checksum_are_left_to_libsndfile():
    data = by_libsndfile(varied(99, 1, 0))
    start = flac_stream(data).start
    assert decode_flac(data[:start] + b"\xff" + data[start:]) is None
    assert decode_flac(repairs.flac(data[:-3] + bytes([data[-3] | 1]) + data[-2:])) is None  # in the padding


def outcome(data):
    try:
        return decode(data)[0].tobytes()
    except DamagedError as error:
        return str(error)


def test_damage_gives_what_libsndfile_gives_and_writes_only_in_bounds(monkeypatch):
    rng = np.random.default_rng(0)
    original = by_libsndfile(varied(81_000, 2, 0)[::9], level=0.3)
    stream, refused = flac_stream(original), 0
    for _ in range(400):
        data = np.frombuffer(original, np.uint8).copy()
        near = rng.choice([stream.start, *np.flatnonzero((data[:-1] == 0xFF) & (data[1:] == 0xF8))])
        data[min(near + int(rng.geometric(0.05)), len(data) - 1) :][: rng.choice([1, 1, 40])] = rng.choice(
            [0, 255, rng.integers(256)]
        )
        data = data[: rng.choice([len(data), rng.integers(stream.start, len(data))], p=[0.8, 0.2])].tobytes()
        guarded = np.full((stream.frames + 200, 2), 9, np.float32)
        stream.decode(data, 0, guarded[100:-100])
        assert (guarded[:100] == 9).all() and (guarded[-100:] == 9).all()
        monkeypatch.setattr(jit, "forced", False)
        wanted = outcome(data)
        monkeypatch.setattr(jit, "forced", True)
        assert outcome(data) == wanted
        refused += isinstance(wanted, str)
    assert refused > 300
