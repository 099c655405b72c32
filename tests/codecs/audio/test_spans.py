import pickle

import numpy as np
import pytest
import soundfile

import batchline as bl
from batchline.codecs.audio import audio_spans, column
from batchline.core.column import fingerprints
from batchline.core.rows import fixed_keys
from batchline.core.views import Take

FILES, STARTS, ENDS = [1, 0, 1, 0], [0.5, 0, 1.25, 1.5], [0.75, 1, np.nan, 2.004]


@pytest.fixture
def recordings(tmp_path):
    """Two seconds each, of WAV and of FLAC."""
    (tmp_path / "in").mkdir()
    for seed, name in enumerate(["a.wav", "b.flac"]):
        soundfile.write(tmp_path / "in" / name, np.random.default_rng(seed).uniform(-1, 1, 16000), 8000)
    return tmp_path / "in"


def spans_of(folder, files=FILES, starts=STARTS, ends=ENDS):
    return bl.Dataset({"audio": audio_spans(Take(bl.open(folder)["audio"], np.array(files)), starts, ends)})


def wanted(folder):
    cuts = [("b.flac", 4000, 6000), ("a.wav", 0, 8000), ("b.flac", 10000, None), ("a.wav", 12000, None)]
    return [soundfile.read(folder / name, start=start, stop=stop, dtype="float32")[0] for name, start, stop in cuts]


def test_spans_are_those_that_soundfile_reads(recordings):
    (batch,) = bl.Loader(pickle.loads(pickle.dumps(spans_of(recordings))), 4)
    for clip, length, span in zip(batch["audio"], batch["audio_length"], wanted(recordings), strict=True):
        np.testing.assert_array_equal(clip[:length], span)


def test_lengths_need_no_decoding(recordings, monkeypatch):
    monkeypatch.setattr(column.EncodedAudio, "excerpts", None)
    ds = spans_of(recordings).map(audio=bl.Resample(16000))
    assert ds["audio"].lengths(np.arange(4), fixed_keys(4)).tolist() == [4000, 16000, 12000, 8000]


@pytest.mark.parametrize("span", [(-0.5, 1), (1, 2.1), (2, np.nan), (3, 4), (1, 0.5), (1, 1), (np.nan, 1), (0, np.inf)])
def test_a_span_outside_its_file_is_a_bad_record(recordings, span):
    ds = spans_of(recordings, [0, 0], [0, span[0]], [1, span[1]])
    assert ds["audio"].lengths(np.arange(2), fixed_keys(2)).tolist() == [8000, 0]
    assert len(ds[0]["audio"]) == 8000
    with pytest.raises(bl.RecordError, match=r"a\.wav is 2 s long, and has no span"):
        ds[1]


@pytest.mark.parametrize("to", ["wav", "parquet", "webdataset"])
def test_an_export_holds_the_spans(recordings, tmp_path, to):
    bl.export(spans_of(recordings), tmp_path / "out", to)
    again = bl.open(tmp_path / "out")
    assert again.fields["audio"].rate == 8000
    for clip, span in zip(again["audio"], wanted(recordings), strict=True):
        np.testing.assert_array_equal(clip, span)


def test_other_times_are_other_data_to_a_saved_state(recordings):
    first, second = fingerprints(spans_of(recordings)["audio"], spans_of(recordings, starts=[0] * 4)["audio"])
    assert first != second
