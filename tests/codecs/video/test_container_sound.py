import io

import numpy as np
import pytest
from video_files import RATE, folder_of, heard, made

import batchline as bl
from batchline.codecs.video.sound import read_sound, sound_header
from batchline.core.rows import fixed_keys

NOISE = f"-f lavfi -i anoisesrc=r={RATE}:d=40:seed=1:a=0.3:c=pink"
SOUNDS = {
    "aac.m4a": f"{NOISE} -c:a aac -aac_pns 0",
    "alac.m4a": f"{NOISE} -c:a alac",
    "fragments.m4a": f"{NOISE} -c:a aac -aac_pns 0 -movflags empty_moov -frag_duration 1000000",
    "flac.mka": f"{NOISE} -c:a flac",
}


@pytest.mark.parametrize("name", SOUNDS)
def test_samples_lengths_and_parts_are_those_of_ffmpeg(name):
    path = made(name, SOUNDS[name])
    ds, data = bl.open(path), path.read_bytes()
    samples = ds[0]["audio"]
    assert np.allclose(samples, heard(path), atol=1e-5)
    assert ds.fields["audio"].rate == RATE
    assert ds["audio"].lengths(np.array([0]), fixed_keys(1)).tolist() == [len(samples)]
    assert sound_header(io.BytesIO(data)) == (RATE, 1, len(samples))
    for first in 0, 777, 35 * RATE + 1, len(samples) - 500, len(samples) + 9:
        assert np.allclose(read_sound(io.BytesIO(data), first, first + 900)[0], samples[first:][:900], atol=1e-6)


@pytest.mark.parametrize("seconds", [3, 33.3])
def test_the_padding_of_the_last_aac_packet_is_left_out(seconds):
    ds = bl.open(made(f"{seconds}.m4a", f"{NOISE} -t {seconds} -c:a aac"))
    assert len(ds[0]["audio"]) == ds["audio"].lengths(np.array([0]), fixed_keys(1))[0] == round(seconds * RATE)


def test_a_late_part_of_opus_has_settled():
    data = made("opus.mp4", f"{NOISE} -ar 48000 -c:a libopus -compression_level 0").read_bytes()
    samples, rate = read_sound(io.BytesIO(data))
    part = read_sound(io.BytesIO(data), 35 * rate, 36 * rate)[0]
    assert np.allclose(part, samples[35 * rate : 36 * rate], atol=1e-6)


def test_audio_ops_take_m4a(tmp_path):
    ops = [bl.Mono(), bl.Resample(8000), bl.RandomClip(0.5), bl.MelSpectrogram(n_mels=20, log=True)]
    from_m4a = bl.open(made("sound.m4a"))
    from_wav = bl.open(bl.export(from_m4a, tmp_path, "wav"))
    assert np.allclose(from_m4a.map(audio=ops)[0]["audio"], from_wav.map(audio=ops)[0]["audio"], atol=1e-3)


def test_a_cut_m4a_is_a_bad_record(tmp_path):
    data = made("front.m4a", "-i {sound.m4a} -c copy -movflags faststart").read_bytes()
    with pytest.raises(bl.RecordError, match="incomplete"):
        bl.open(folder_of(tmp_path, {"1.m4a": data[:-200], "2.m4a": data}))[0]
