import numpy as np
import pytest
import soundfile

import batchline as bl
from batchline.core import jit


@pytest.fixture(autouse=True, params=[True, False], ids=["kernels", "plain"])
def both_routes(request, monkeypatch):
    monkeypatch.setattr(jit, "forced", request.param)


def write_clips(folder, channels):
    rng = np.random.default_rng(0)
    for row in range(8):
        soundfile.write(folder / f"{row}.wav", rng.uniform(-1, 1, (50 + 7 * row, channels)), 8000)


@pytest.mark.parametrize("odd_one", [None, "FLOAT", "PCM_24"])
@pytest.mark.parametrize("channels", [1, 2])
def test_a_padded_batch_matches_soundfile(tmp_path, channels, odd_one):
    write_clips(tmp_path, channels)
    if odd_one:
        soundfile.write(tmp_path / "3.wav", np.full((40, channels), 0.25), 8000, odd_one)
    (batch,) = bl.Loader(bl.open(tmp_path).map(audio=bl.Pad(value=-2)), 8)
    for row, (clip, length) in enumerate(zip(batch["audio"], batch["audio_length"], strict=True)):
        assert np.array_equal(clip[:length], soundfile.read(tmp_path / f"{row}.wav", dtype="float32")[0])
        assert (clip[length:] == -2).all()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-10], "incomplete"),
        (lambda data: data[:20], "incomplete"),
        (lambda data: data[:24] + (9000).to_bytes(4, "little") + data[28:], "Resample"),
    ],
)
def test_one_odd_file_in_a_batch_is_named(tmp_path, damage, message):
    write_clips(tmp_path, 1)
    (tmp_path / "3.wav").write_bytes(damage((tmp_path / "3.wav").read_bytes()))
    with pytest.raises(bl.Error, match=rf"3\.wav.*{message}"):
        list(bl.Loader(bl.open(tmp_path), 8))


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize("is_alike", [False, True])
def test_a_batch_of_clips_is_a_ragged_like_any_other(tmp_path, channels, is_alike):
    write_clips(tmp_path, channels)
    if not is_alike:
        soundfile.write(tmp_path / "3.wav", np.full((40, channels), 0.25), 8000, "FLOAT")
    wanted = [soundfile.read(tmp_path / f"{row}.wav", dtype="float32")[0] for row in range(8)]
    clips = bl.open(tmp_path)["audio"].read(np.arange(8), np.zeros(8, np.uint64))
    by_offsets = [clips.data[start:end] for start, end in zip(clips.starts, clips.ends, strict=True)]
    for rows in by_offsets, clips, clips[:], clips.packed(), clips.take(np.arange(8)):
        assert all(np.array_equal(*pair) for pair in zip(rows, wanted, strict=True))
    clips[0][:] = 7
    assert (clips.padded(120, 0)[0, :50] == 7).all()


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize("change", [None, "longer", "float", "cut"])
def test_later_batches_are_read_in_one_call_with_the_same_result(tmp_path, monkeypatch, channels, change):
    write_clips(tmp_path, channels)
    column, rows, keys = bl.open(tmp_path)["audio"], np.arange(8), np.zeros(8, np.uint64)
    column.read(rows, keys).padded(99, 0)
    if change == "cut":
        (tmp_path / "3.wav").write_bytes((tmp_path / "3.wav").read_bytes()[:-2])
        with pytest.raises(bl.RecordError, match=r"3\.wav.*incomplete"):
            column.read(rows, keys)
        return
    if change:
        samples = np.full((500 if change == "longer" else 9, channels), 0.25)
        soundfile.write(tmp_path / "3.wav", samples, 8000, "FLOAT" if change == "float" else None)
    elif jit.forced:
        monkeypatch.setattr(column.blobs, "fetch", None)
    clips = [soundfile.read(tmp_path / f"{row}.wav", dtype="float32")[0] for row in range(8)]
    for filler in 0, -2:
        batch = column.read(rows, keys).padded(max(map(len, clips)), filler)
        for row, clip in zip(batch, clips, strict=True):
            assert np.array_equal(row[: len(clip)], clip) and (row[len(clip) :] == filler).all()
