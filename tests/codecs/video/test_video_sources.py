"""Videos through every way in and out."""

import json
import shutil
import tarfile

import numpy as np
import pytest
from video_files import RATE, folder_of, frames_of, heard, made

import batchline as bl
from batchline.cli.main import main

FILES = {"run/1.mp4": "plain.mp4", "run/2.webm": "vp9.webm", "walk/3.mkv": "cut.mkv", "walk/4.MP4": "wide.mp4"}
CLIPS = [f"id0001{speaker}/{video}/00001" for speaker in (2, 5) for video in ("abc", "xyz")]
SAMPLES = 3 * RATE  # older ffmpeg programs add the padding of the last AAC packet


@pytest.fixture
def folder(tmp_path):
    return folder_of(tmp_path / "videos", FILES)


def assert_same_videos(ds):
    for row, name in zip(ds, FILES.values(), strict=True):
        assert np.array_equal(row["video"], frames_of(made(name)))
    assert [len(row["audio"]) > 0 for row in ds.map(video=bl.VideoClip(2, audio=True))] == [True] * 4


@pytest.mark.parametrize("archive", [None, "zip", "tar", "gztar"])
def test_class_folders(folder, archive):
    ds = bl.open(shutil.make_archive(folder, archive, folder) if archive else folder)
    assert ds.fields["label"].classes == ["run", "walk"]
    assert_same_videos(ds)


def test_a_manifest(folder):
    (folder / "train.csv").write_text("path,label\n" + "".join(f"{path},{path[:3]}\n" for path in FILES))
    assert_same_videos(bl.open(folder / "train.csv"))


def test_a_webdataset(tmp_path):
    with tarfile.open(tmp_path / "shard-000.tar", "w") as shard:
        for number, name in enumerate(FILES.values()):
            shard.add(made(name), f"{number}{made(name).suffix}")
    assert_same_videos(bl.open(tmp_path / "shard-000.tar"))


def test_templates_give_pictures_or_sound_by_the_fields_name(tmp_path):
    root = folder_of(tmp_path, {"a/x/1.mp4": "plain.mp4", "b/y/1.mp4": "plain.mp4"})
    row = bl.open(root, files={"video": "{label}/{take}/{clip}.mp4"})[1]
    assert np.array_equal(row["video"], frames_of(made("plain.mp4"))) and row["take"] == "y"
    row = bl.open(root, files={"audio": "{label}/{video}/{clip}.mp4"})[1]
    assert np.allclose(row["audio"], heard(made("plain.mp4"))[:SAMPLES], atol=1e-4)


@pytest.mark.parametrize("name", ["sound.m4a", "plain.mp4"])
@pytest.mark.parametrize("span", [{}, {"offset": 1, "duration": 0.5}])
def test_a_speech_manifest(tmp_path, name, span):
    folder_of(tmp_path, {name: name, "manifest.json": json.dumps({"audio_filepath": name} | span).encode()})
    samples, whole = bl.open(tmp_path / "manifest.json")[0]["audio"], heard(made(name))[:SAMPLES]
    assert np.allclose(samples, whole[RATE : RATE * 3 // 2] if span else whole, atol=1e-4)


def test_offsets_into_videos_are_refused(folder):
    (folder / "parts.csv").write_text("path,offset,duration\nrun/1.mp4,0.5,1\nrun/1.mp4,1.5,1\n")
    with pytest.raises(bl.Error, match="offset"):
        bl.open(folder / "parts.csv")


@pytest.mark.parametrize("trees", [["aac"], ["mp4"], ["aac", "mp4"]])
def test_voxceleb2(tmp_path, trees):
    kinds = {"aac": ("audio", "sound.m4a"), "mp4": ("video", "plain.mp4")}
    for kind, name in map(kinds.get, trees):
        tree = "aac" if kind == "audio" else "mp4"
        folder_of(tmp_path, {f"dev/{tree}/{clip}{name[-4:]}": name for clip in CLIPS})
        folder_of(tmp_path, {f"test/{tree}/id00099/abc/00001{name[-4:]}": name})
    assert {name: len(bl.open(tmp_path, split=name)) for name in bl.splits(tmp_path)} == {"dev": 4, "test": 1}
    ds = bl.open(tmp_path, split="dev")
    assert list(ds[0]) == [*(kinds[tree][0] for tree in trees), "label", "video_id"]
    assert (ds.fields["label"].classes, list(ds.ids)) == (["id00012", "id00015"], CLIPS)
    for tree in trees:
        alone = bl.open(tmp_path / "dev" / tree)
        assert (list(alone.fields), list(alone.ids)) == ([kinds[tree][0], "label", "video_id"], CLIPS)
    voices = bl.open(tmp_path, split="dev", media="audio")
    assert (list(voices.fields), voices.fields["label"].classes) == (
        ["audio", "label", "video_id"],
        ds.fields["label"].classes,
    )
    assert np.allclose(voices[0]["audio"], heard(made("plain.mp4"))[:SAMPLES], atol=1e-4)


def test_voxceleb2_with_a_clip_in_one_tree_only(tmp_path):
    folder_of(tmp_path, {f"dev/aac/{clip}.m4a": "sound.m4a" for clip in CLIPS})
    folder_of(tmp_path, {f"dev/mp4/{clip}.mp4": "plain.mp4" for clip in CLIPS[1:]})
    with pytest.raises(bl.Error, match=r"00001\.m4a has no video.*dev/mp4"):
        bl.open(tmp_path)
    assert [list(bl.open(tmp_path / "dev" / tree).ids) for tree in ("aac", "mp4")] == [CLIPS, CLIPS[1:]]


@pytest.mark.parametrize("to", ["mp4", "webdataset", "parquet", "tfrecord", "recordio"])
def test_exports_copy_files_and_keep_frames_exactly(folder, tmp_path, to):
    ds = bl.open(folder)
    assert_same_videos(bl.open(bl.export(ds, tmp_path / "copied", to)))
    clips = ds.map(video=[bl.VideoClip(3, random=False), bl.CenterCrop((21, 33))])
    again = bl.open(bl.export(clips, tmp_path / "encoded", to))
    assert np.array_equal(list(again["video"]), np.asarray(clips["video"]))


@pytest.mark.parametrize("to", ["npz", "parquet", "tfrecord", "webdataset"])
def test_normalised_clips_go_into_containers_as_arrays(folder, tmp_path, to):
    clips = bl.open(folder).map(video=[bl.VideoClip(2, random=False), bl.Resize((8, 8)), bl.Normalize()])
    again = bl.open(bl.export(clips, tmp_path / "out", to))
    assert again.fields["video"] == clips.fields["video"]
    assert np.array_equal(again["video"], clips["video"])
    with pytest.raises(bl.Error, match="before Normalize"):
        bl.export(clips, tmp_path / "files", "mp4")


def test_an_export_keeps_a_clips_sound_and_refuses_a_damaged_file(folder, tmp_path):
    clips = bl.open(folder).map(video=bl.VideoClip(4, random=False, audio=True))
    assert np.array_equal(bl.open(bl.export(clips, tmp_path / "out", "mp4"))[0]["audio"], clips[0]["audio"])
    folder_of(folder, {"run/1.mp4": made("plain.mp4").read_bytes()[:-99]})
    with pytest.raises(bl.RecordError, match="incomplete"):
        bl.export(bl.open(folder), tmp_path / "bad", "webdataset")


def test_commands(folder, capsys, monkeypatch):
    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as stop:
            main([arguments[0], str(folder), *arguments[1:]])
        assert (stop.value.code or 0) == status
        return capsys.readouterr().out

    monkeypatch.setattr("batchline.codecs.video.column.MOST_BYTES", 0)  # none of them holds a whole video
    assert "video" in run("info") and "walk" in run("show") and "frames" in run("stats")
    run("check")
    folder_of(folder, {"walk/5.mp4": "plain.mp4"})
    report = json.loads(run("stats", "--json"))
    measured = report["splits"][0]["fields"]["video"]
    assert (measured["frames"]["max"], measured["width"]["max"], report["duplicates"][0]["rows"]) == (90, 80, 1)
    means = [frames_of(made(name)).mean((0, 1, 2)) for name in [*FILES.values(), "plain.mp4"]]
    assert np.allclose(measured["mean"], np.mean(means, 0) / 255, atol=0.02)
    folder_of(folder, {"walk/5.mp4": made("plain.mp4").read_bytes()[:-99]})
    assert "5.mp4" in run("check", status=1)
