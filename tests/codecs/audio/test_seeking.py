import json
import shutil
from contextlib import suppress

import numpy as np
import pytest
import soundfile

import batchline as bl
from batchline.codecs.audio import audio_spans, column, seeking
from batchline.codecs.audio.framing import ogg_pages
from batchline.core.views import Take
from batchline.storage.loose_files import LooseFiles
from tests.storage.remote.sites import publish, serving


def speech_like(rate, seconds, channels=1, seed=0):
    """Hum and hiss that swell and fade, with pauses of digital silence."""
    rng, time = np.random.default_rng(seed), np.arange(int(rate * seconds))[:, None] / rate
    hum = np.sin(2 * np.pi * (150 * time + 9 * np.sin(3 * time)))
    swell = np.sin(2.1 * time).clip(-0.6) + 0.6
    return np.float32(swell * (0.25 * hum**3 + rng.normal(0, 0.03, (len(time), channels)))).squeeze()


def write(path, samples, rate, subtype=None, **options):
    with soundfile.SoundFile(path, "w", rate, samples[0].size, subtype, **options) as file:
        for start in range(0, len(samples), 1 << 15):  # the Vorbis encoder keeps a whole write on the stack
            file.write(samples[start : start + (1 << 15)])


def by_libsndfile(name, subtype=None, rate=16000, channels=1, seconds=30, **options):
    return name, lambda path: write(path, speech_like(rate, seconds, channels), rate, subtype, **options)


def by_ffmpeg(name, codec, rate, bit_rate, seconds, channels=1, muxer=None, **options):
    def make(path):
        av = pytest.importorskip("av")
        layout, samples = ["mono", "stereo"][channels - 1], speech_like(rate, seconds, channels)
        with av.open(str(path), "w", options=muxer or {}) as container:
            stream = container.add_stream(codec, rate, options, layout=layout, bit_rate=bit_rate)
            frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), "flt", layout)
            frame.sample_rate, frame.pts = rate, 0
            container.mux(stream.encode(frame) + stream.encode(None))

    return name, make


FILES = dict(
    [
        by_libsndfile("16.wav"),
        by_libsndfile("24.wav", "PCM_24", channels=2),
        by_libsndfile("float.wav", "FLOAT"),
        by_libsndfile("ulaw.wav", "ULAW"),
        by_libsndfile("ima.wav", "IMA_ADPCM"),
        by_libsndfile("ms.wav", "MS_ADPCM", channels=2),
        by_libsndfile("a.aiff"),
        by_libsndfile("a.sph", format="NIST"),
        by_libsndfile("16.flac", seconds=60),
        by_libsndfile("24.flac", "PCM_24", channels=2),
        by_libsndfile("mono.ogg"),
        by_libsndfile("stereo.ogg", rate=44100, channels=2, seconds=10),
        by_libsndfile("a.opus", "OPUS", format="OGG"),
        by_libsndfile("mpeg2.mp3"),
        by_libsndfile("mpeg1.mp3", rate=44100, channels=2, seconds=10),
        by_ffmpeg("speech.opus", "libopus", 16000, 14000, 70, compression_level="0", application="voip"),
        by_ffmpeg("music.opus", "libopus", 48000, 96000, 10, 2, compression_level="0", frame_duration="60"),
        by_ffmpeg("ffmpeg.mp3", "libmp3lame", 22050, 32000, 20),
        by_ffmpeg("untagged.mp3", "libmp3lame", 44100, 64000, 10, muxer={"write_xing": "0"}),
        by_ffmpeg("varied.mp3", "libmp3lame", 16000, 48000, 30, muxer={"write_xing": "0"}, abr="1"),
    ]
)


def assert_spans_match(folder, whole, rate, count=24):
    rng, total = np.random.default_rng(1), len(whole)
    firsts = np.r_[0, 1, total - 1, total - rate, rng.integers(0, rate, 2), rng.integers(0, total, count)]
    lasts = np.minimum(firsts + rng.integers(1, 2 * rate, len(firsts)), total)
    spans = audio_spans(Take(bl.open(folder)["audio"], 0 * firsts), firsts / rate, lasts / rate)
    for clip, first, last in zip(spans[:], firsts, lasts, strict=True):
        np.testing.assert_array_equal(clip, whole[first:last], f"{first}:{last} of {total}")


@pytest.mark.parametrize("name", FILES)
def test_a_seek_gives_the_samples_of_a_full_decode(tmp_path, monkeypatch, capfd, name):
    FILES[name](tmp_path / name)
    ds = bl.open(tmp_path)
    whole, rate = ds[0]["audio"], ds.fields["audio"].rate
    capfd.readouterr()
    monkeypatch.setattr(column, "decode", None)
    assert_spans_match(tmp_path, whole, rate)
    assert ds.map(audio=bl.RandomClip(1000, pad=False))[0]["audio"].shape == whole.shape
    assert not capfd.readouterr().err


@pytest.mark.parametrize(
    ("name", "make"),
    [
        by_libsndfile("gsm.wav", "GSM610", 8000),
        by_libsndfile("short.ogg", seconds=3),
        by_ffmpeg("a.m4a", "aac", 16000, 32000, 4),
        by_ffmpeg("a.webm", "libopus", 48000, 32000, 4),
    ],
)
def test_other_files_give_the_same_spans(tmp_path, name, make):
    make(tmp_path / name)
    (tmp_path / name).rename(tmp_path / "a.wav")  # the type is told by content
    ds = bl.open(tmp_path)
    assert_spans_match(tmp_path, ds[0]["audio"], ds.fields["audio"].rate)


def test_real_recordings(samples, tmp_path, monkeypatch):
    for module in column, seeking:
        monkeypatch.setattr(module, "SHORT_FILE_BYTES", 0)
    for number, path in enumerate(sorted((samples / "audio/librispeech").glob("*.[of][gl]*"))):
        (folder := tmp_path / str(number)).mkdir()
        shutil.copy(path, folder)
        assert_spans_match(folder, *soundfile.read(path, dtype="float32"))


@pytest.fixture
def bytes_read(monkeypatch):
    sizes, fetch_parts = [], LooseFiles.fetch_parts

    def counted(*arguments):
        found = fetch_parts(*arguments)
        sizes.extend(map(len, found.parts))
        return found

    monkeypatch.setattr(LooseFiles, "fetch_parts", counted)
    return sizes


@pytest.mark.parametrize("name", ["a.wav", "a.flac"])
@pytest.mark.parametrize("before", [[], [bl.Mono(), bl.Resample(16000)], [bl.Resample(11025)], [bl.Speed([0.9, 1.07])]])
def test_a_clip_of_a_segment_reads_little(tmp_path, bytes_read, name, before):
    write(tmp_path / name, np.tile(speech_like(16000, 10, 2), (12, 1)), 16000)
    rows = [{"audio_filepath": name, "offset": 5.5 * row, "duration": 100, "text": "a"} for row in range(3)]
    (tmp_path / "manifest.json").write_text("\n".join(map(json.dumps, rows)))
    ds = bl.open(tmp_path / "manifest.json").map(audio=before)
    bytes_read.clear()
    (batch,) = bl.Loader(ds.map(audio=bl.RandomClip(0.5)), 3, seed=0)
    assert sum(bytes_read) < (tmp_path / name).stat().st_size / (20 if name == "a.wav" else 2)
    (whole,) = bl.Loader(ds.map(audio=[bl.Apply(np.copy, pure=True), bl.RandomClip(0.5)]), 3, seed=0)
    np.testing.assert_allclose(batch["audio"], whole["audio"], rtol=0, atol=1e-6 * (before == [bl.Resample(11025)]))


@pytest.mark.parametrize("to", ["webdataset", "parquet", "tfrecord", "recordio", "zip", "gztar"])
def test_clips_from_containers_are_those_from_a_folder(tmp_path, to):
    (folder := tmp_path / "in").mkdir()
    for seed, name in enumerate(["a.wav", "b.flac", "c.ogg", "d.wav", "e.flac"]):
        write(folder / name, speech_like(8000, 0.5 + 3 * seed, seed=seed), 8000)
    if to in ("zip", "gztar"):
        path = shutil.make_archive(tmp_path / "out", to, folder)
    else:
        bl.export(bl.open(folder), path := tmp_path / "out", to)
    (wanted,) = bl.Loader(bl.open(folder).map(audio=[bl.Apply(np.copy, pure=True), bl.RandomClip(1)]), 5, seed=0)
    (batch,) = bl.Loader(bl.open(path).map(audio=bl.RandomClip(1)), 5, seed=0)
    np.testing.assert_array_equal(batch["audio"], wanted["audio"])


@pytest.mark.parametrize("name", ["16.wav", "ima.wav", "16.flac", "mono.ogg", "a.opus", "mpeg2.mp3"])
def test_a_span_past_a_cut_is_a_bad_record(tmp_path, name):
    FILES[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(bl.RecordError, match="incomplete"):
        audio_spans(bl.open(tmp_path)["audio"], [20], [np.nan])[0]


@pytest.mark.parametrize("name", ["mono.ogg", "a.opus"])
@pytest.mark.parametrize("is_lost", [False, True])
def test_a_damaged_ogg_page_does_not_shift_later_spans(tmp_path, name, is_lost):
    FILES[name](path := tmp_path / name)
    pages = ogg_pages(data := bytearray(path.read_bytes()))
    page, after = pages[len(pages) * 2 // 3 :][:2]
    data[page.body] ^= 1
    path.write_bytes(data[: page.start] + data[after.start :] if is_lost else data)
    with pytest.raises(bl.RecordError, match="incomplete"):
        audio_spans(bl.open(tmp_path)["audio"], [19], [23])[0]


@pytest.mark.parametrize(
    ("rate", "channels", "muxer"),
    [
        (44100, 1, {}),
        (44100, 1, {"id3v2_version": "0"}),
        (44100, 2, {"id3v2_version": "0", "write_xing": "0"}),
        (32000, 1, {"id3v2_version": "0", "write_xing": "0"}),
    ],
)
def test_joined_mp3_files_are_not_cut_to_the_first(tmp_path, rate, channels, muxer):
    data, path = b"", tmp_path / "a.mp3"
    for own_rate, own_channels in (44100, 1), (rate, channels):
        by_ffmpeg("", "libmp3lame", own_rate, 64000, 10, own_channels, muxer, compression_level="9")[1](path)
        data += path.read_bytes()
    path.write_bytes(data)
    audio = bl.open(tmp_path)["audio"]
    for joined in audio, audio_spans(audio, [12], [13]):
        with pytest.raises(bl.RecordError, match=r"several MP3 files.*ffmpeg"):
            joined[0]


def test_a_failed_read_inside_the_decoder_is_not_called_damage(tmp_path, monkeypatch):
    FILES["16.flac"](tmp_path / "a.flac")
    spans, fetch_parts = audio_spans(bl.open(tmp_path)["audio"], [40], [41]), LooseFiles.fetch_parts

    def failing(blobs, rows, offsets, sizes):
        if offsets.any():
            raise bl.Error("The disk has gone.")
        return fetch_parts(blobs, rows, offsets, sizes)

    monkeypatch.setattr(LooseFiles, "fetch_parts", failing)
    with pytest.raises(bl.Error, match="disk has gone"):
        spans[0]


@pytest.mark.parametrize("name", ["16.wav", "16.flac"])
def test_spans_of_remote_recordings_are_fetched_by_ranges(tmp_path, monkeypatch, name):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    write(tmp_path / name, np.tile(speech_like(16000, 10), 60), 16000)
    whole = soundfile.read(tmp_path / name, dtype="float32")[0]
    with serving() as site:
        audio, starts = bl.open(publish(site, tmp_path) + name)["audio"], np.array([500, 3, 77])
        site.sent = 0
        clips = audio_spans(Take(audio, 0 * starts), starts, starts + 1)[:]
        assert site.sent < (tmp_path / name).stat().st_size / 4
    np.testing.assert_array_equal(clips, [whole[16000 * start :][:16000] for start in starts])


@pytest.mark.parametrize("name", ["ima.wav", "16.flac", "mono.ogg", "a.opus", "mpeg2.mp3"])
def test_a_damaged_recording_gives_a_clip_or_a_bad_record(tmp_path, name):
    FILES[name](path := tmp_path / name)
    original, rng = path.read_bytes(), np.random.default_rng(0)
    ds = bl.open(tmp_path).map(audio=[bl.Mono(), bl.Resample(16000), bl.RandomClip(0.2)])
    for trial in range(12):
        data = bytearray(original)
        at, size = int(len(data) ** rng.random()), int(rng.choice([1, 1, 300]))
        data[at : at + size] = rng.bytes(size * (trial % 3 > 0))
        path.write_bytes(data)
        with suppress(bl.RecordError):
            assert ds["audio"].read(np.array([0]), np.array([trial], np.uint64)).shape == (1, 3200)
