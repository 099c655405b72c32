import pickle

import numpy as np
import pytest
from randomness import assert_uniform
from video_files import FPS, RATE, VIDEOS, folder_of, frames_of, made, repeated, start_of

import batchline as bl
from batchline.codecs.video.frames import PictureTrack

NUMBERED = np.broadcast_to(np.arange(20, dtype=np.uint8)[:, None, None, None], (20, 1, 1, 3))


@pytest.mark.parametrize("name", VIDEOS)
@pytest.mark.parametrize(("frames", "stride"), [(1, 1), (8, 1), (5, 7)])
def test_clips_are_the_very_frames_of_a_full_decode(name, frames, stride, monkeypatch):
    whole = frames_of(made(name))
    if name not in ("h264.avi", "intra_refresh.mp4"):
        monkeypatch.setattr(PictureTrack, "__iter__", None)  # by seeking alone
    clips = repeated(made(name), 16).map(video=bl.VideoClip(frames, stride))
    assert len({start_of(row["video"], whole, stride) for row in clips}) > 5
    assert {len(row["video"]) for row in clips[:2]} == {frames}
    middle = bl.open(made(name)).map(video=bl.VideoClip(frames, stride, random=False))[0]["video"]
    is_uneven = name.startswith(("uneven", "cut", "edit_list"))  # a cut leaves gaps where B-frames were
    assert start_of(middle, whole, stride) == (len(whole) - (frames - 1) * stride - 1) // 2 or is_uneven


@pytest.mark.parametrize("name", ["edit_list.mp4", "late.mkv", "live.webm"])
def test_every_start_is_as_likely(name):
    whole = frames_of(made(name))
    stride = len(whole) - 12
    firsts = {frame.tobytes(): number for number, frame in enumerate(whole)}
    clips = repeated(made(name), 150).map(video=bl.VideoClip(2, stride))
    starts = [firsts[row["video"][0].tobytes()] for row in clips]
    assert set(starts) == set(range(12))
    assert_uniform(starts, 12)


EXACT = ["av1.mkv", "mjpeg.mov", "mpeg4.avi", "h264.avi", "uneven.mkv"]  # whose sound is lossless


@pytest.mark.parametrize("name", [*EXACT, "plain.mp4", "late.mp4", "late.mkv", "fragments.mp4", "live.webm"])
def test_the_sound_is_that_of_the_same_span(name):
    numbers = [number for number in range(90) if number < 45 or number % 5 == 0 or "uneven" not in name]
    for row in repeated(made(name), 10).map(video=bl.VideoClip(4, 2, audio=True)).map(audio=bl.Resample(RATE)):
        first = start_of(row["video"], frames_of(made(name)), 2)
        start = numbers[first] / FPS
        if first + 8 < len(numbers):
            assert len(row["audio"]) / RATE == pytest.approx(numbers[first + 8] / FPS - start, abs=0.002)
        times = start + np.arange(len(row["audio"])) / RATE
        lag = np.median((4 * row["audio"] - times)[times < 2.9])
        assert abs(lag) < (0.002 if name in EXACT else 0.012)


@pytest.mark.parametrize("codec", ["aac", "libopus"])
def test_compressed_sound_is_in_step_to_the_sample(codec):
    noise = "-f lavfi -i anoisesrc=r=48000:d=3:seed=1:a=0.3:c=pink"
    truth = bl.open(made("noise.wav", noise))[0]["audio"]
    path = made(f"noise_{codec}.mp4", f"-i {{silent.mp4}} {noise} -c:v copy -c:a {codec} -b:a 128k")
    for row in repeated(path, 6).map(video=bl.VideoClip(6, audio=True)):
        first = start_of(row["video"], frames_of(path)) * 48000 // FPS
        fits = [np.corrcoef(row["audio"][9:-9], truth[first + lag :][:9582])[0, 1] for lag in range(18)]
        assert np.argmax(fits) == 9 and max(fits) > 0.9


def test_where_the_sound_has_not_begun_or_has_ended_there_is_silence():
    path = made("part.mov", "-i {silent.mp4} -itsoffset 1 -f lavfi -i aevalsrc=0.5:s=8000:d=1 -c:v copy -c:a pcm_s16le")
    for row in repeated(path, 20).map(video=bl.VideoClip(15, audio=True)):
        times = start_of(row["video"], frames_of(path)) / FPS + np.arange(4000) / 8000
        assert (row["audio"] != 0.5 * ((times >= 1) & (times < 2))).sum() <= 1


def test_a_short_video_repeats_its_last_frame_over_silence():
    row = bl.open(made("short.mov")).map(video=bl.VideoClip(5, 2, audio=True))[0]
    assert np.array_equal(row["video"], frames_of(made("short.mov"))[[0, 2, 4, 5, 5]])
    assert len(row["audio"]) == round(RATE * 10 / FPS)
    assert row["audio"][RATE // 5 - 1] > 0 and not row["audio"][RATE // 5 :].any()


def test_a_video_with_no_sound_is_a_bad_record_only_for_the_sound(tmp_path):
    ds = bl.open(folder_of(tmp_path, {"1.mp4": "plain.mp4", "2.mp4": "silent.mp4"}))
    clips = ds.map(video=bl.VideoClip(2, audio=True))
    with pytest.raises(bl.RecordError, match=r"2\.mp4 has no sound.*skip"):
        clips[1]
    assert len(clips.select("video")[1]["video"]) == 2


def test_the_rate_is_found_past_videos_with_no_sound(tmp_path):
    ds = bl.open(folder_of(tmp_path, {"1.mp4": "silent.mp4", "2.mp4": "plain.mp4"}))[[0, 1, 0, 0, 0, 0, 0]]
    assert ds.map(video=bl.VideoClip(2, audio=True)).fields["audio"].rate == RATE


def test_pictures_and_sound_agree_however_they_are_read():
    ds = repeated(made("plain.mp4"), 6).map(video=bl.VideoClip(3, audio=True))

    def epoch(ds, **options):
        batches = list(bl.Loader(ds, 3, shuffle=True, seed=1, **options))
        return {name: np.concatenate([batch[name] for batch in batches]) for name in ds.fields}

    together = epoch(ds, threads=0)
    assert len({clip.tobytes() for clip in together["audio"]}) > 3
    for other in ds, ds.select("audio"), ds.select("audio", "video"), pickle.loads(pickle.dumps(ds)):
        assert all(np.array_equal(values, together[name]) for name, values in epoch(other, threads=2).items())


def test_two_clips_of_one_video_keep_their_own_sound():
    ds = bl.open(made("mjpeg.mov")).map(video=bl.VideoClip(3, audio=True))
    other = bl.open(made("mjpeg.mov")).map(video=[bl.VideoClip(3, audio=True), bl.RandomFlip(0)])
    both = bl.Dataset({"a": ds["video"], "a_sound": ds["audio"], "b": other["video"], "b_sound": other["audio"]})
    rows = list(both[[0] * 5])
    assert any(not np.array_equal(row["a"], row["b"]) for row in rows)
    for row in rows:
        for name in "a", "b":
            start = start_of(row[name], frames_of(made("mjpeg.mov"))) / FPS
            assert 4 * row[f"{name}_sound"][0] == pytest.approx(start, abs=1e-3)


def test_unlike_files_need_ops_which_may_come_in_the_same_map(tmp_path):
    ds = bl.open(folder_of(tmp_path, {"1.mp4": "plain.mp4", "2.mp4": "wide.mp4"}))
    clip = bl.VideoClip(3, audio=True)
    with pytest.raises(bl.Error, match=r"bl\.Resize"):
        bl.Loader(ds.map(video=[clip, bl.Normalize()]).select("video"), 2).peek()
    with pytest.raises(bl.Error, match=r"bl\.Resample"):
        bl.Loader(ds.map(video=[clip, bl.Resize((8, 8))]), 2).peek()
    batch = bl.Loader(ds.map(audio=[bl.Mono(), bl.Resample(8000)], video=[clip, bl.Resize((8, 8))]), 2).peek()
    assert (batch["video"].shape, batch["audio"].shape) == ((2, 3, 8, 8, 3), (2, 800))


def test_a_field_named_audio_is_never_replaced():
    ds = bl.open(made("plain.mp4"))
    clip = bl.VideoClip(2, audio=True)
    with pytest.raises(bl.Error, match="rename"):
        bl.Dataset({"video": ds["video"], "audio": [1]}).map(video=clip)
    with pytest.raises(bl.Error, match="rename"):
        bl.Dataset({"a": ds["video"], "b": ds["video"]}).map({("a", "b"): clip})


def test_image_ops_may_come_before_the_clip():
    ds = repeated(made("plain.mp4"), 2)
    ops = bl.Resize((20, 20)), bl.VideoClip(3, audio=True)
    for one, other in zip(ds.map(video=ops), ds.map(video=ops[::-1]), strict=True):
        assert np.array_equal(one["video"], other["video"]) and np.array_equal(one["audio"], other["audio"])


def test_arrays_of_frames():
    ds = bl.Dataset({"video": np.broadcast_to(NUMBERED, (3000, *NUMBERED.shape))})
    clips = np.asarray(ds.map(video=bl.VideoClip(3, 4))["video"])[:, :, 0, 0, 0]
    assert (np.diff(clips) == 4).all()
    assert_uniform(clips[:, 0], 12)
    assert ds.map(video=bl.VideoClip(4, 8, random=False))[0]["video"][:, 0, 0, 0].tolist() == [0, 8, 16, 19]
    with pytest.raises(bl.Error, match="needs the video files"):
        ds.map(video=bl.VideoClip(3, audio=True))


@pytest.mark.parametrize("arguments", [(0,), (1.5,), (4, 0), (True,)])
def test_bad_arguments(arguments):
    with pytest.raises(bl.Error, match="whole number"):
        bl.VideoClip(*arguments)


def test_views_of_a_stored_video_each_seek(monkeypatch):
    monkeypatch.setattr(PictureTrack, "__iter__", None)
    ds = bl.open(made("plain.mp4"))
    row = ds.views("video", many=(4, [bl.VideoClip(3), bl.RandomFlip(0)]), one=bl.VideoClip(2, random=False))[0]
    assert len({start_of(clip, frames_of(made("plain.mp4"))) for clip in row["many"]}) > 1
    assert np.array_equal(row["one"], frames_of(made("plain.mp4"))[44:46])
