import contextlib
import socket
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from video_files import H264, SIZE, VIDEOS, av, folder_of, frames_of, heard, made, played, repeated

import batchline as bl
from batchline.core.rows import fixed_keys


def opened(tmp_path, name, data):
    return bl.open(folder_of(tmp_path, {name: data}))


def packets_of(path):
    with av.open(str(path)) as container:
        return [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]


@pytest.mark.parametrize("name", VIDEOS)
def test_a_row_is_every_frame(name):
    ds = bl.open(made(name))
    assert str(ds.fields["video"]) == "video uint8 (None, None, None, 3)"
    video = ds[0]["video"]
    assert np.array_equal(video, frames_of(made(name)))
    assert np.abs(video.ravel() - played(made(name)).astype(int)).mean() < 1
    assert ds["video"].lengths(np.array([0]), fixed_keys(1)).tolist() == [len(video)]


def test_a_title_that_is_not_utf8_changes_nothing(tmp_path):
    data = made("titled.mkv", "-i {plain.mp4} -c copy -metadata title=Cafe -write_crc32 0").read_bytes()
    assert data.count(b"Cafe") == 1
    ds = opened(tmp_path, "a.mkv", data.replace(b"Cafe", "Café".encode("latin-1")))
    assert np.array_equal(ds[0]["video"], frames_of(made("plain.mp4")))


def test_a_real_file(samples):
    path = samples / "video/big_buck_bunny_small.mp4"
    assert np.abs(bl.open(path)[0]["video"].ravel() - played(path).astype(int)).mean() < 1
    assert np.allclose(bl.open(path, media="audio")[0]["audio"], heard(path, 6), atol=1e-5)


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("is_mirrored", [False, True])
def test_frames_are_turned_as_a_player_turns_them(tmp_path, degrees, is_mirrored):
    path = tmp_path / "turned.mp4"
    with av.open(str(made("silent.mp4"))) as source, av.open(str(path), "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        stream.set_display_rotation(degrees, hflip=is_mirrored)
        for packet in (packet for packet in source.demux() if packet.size):
            packet.stream = stream
            target.mux(packet)
    video = bl.open(path)[0]["video"]
    assert video.shape[1:3] == (SIZE[::-1] if degrees % 180 else SIZE)
    assert np.abs(video.ravel() - played(path).astype(int)).mean() < 2
    assert np.array_equal(bl.open(path).map(video=bl.VideoClip(2, random=False))[0]["video"], video[44:46])


@pytest.mark.parametrize("matrix", ["bt709", "bt470bg", "bt2020nc"])
@pytest.mark.parametrize("levels", ["tv", "pc"])
@pytest.mark.parametrize("pixels", ["yuv420p", "yuv444p10le"])
def test_colours_follow_the_streams_matrix_and_range(matrix, levels, pixels):
    convert = f"scale=out_color_matrix={matrix.removesuffix('nc').removesuffix('bg')}:out_range={levels}"
    recipe = f"-f lavfi -i color=0x20C060:s=32x32:d=0.1,format=rgb24 -vf {convert},format={pixels} -qp 0"
    path = made(f"{matrix}_{levels}_{pixels}.mp4", f"{recipe} -colorspace {matrix} -color_range {levels}")
    assert np.abs(bl.open(path)[0]["video"] - np.array([0x20, 0xC0, 0x60])).max() <= 3


@pytest.mark.parametrize("name", ["plain.mp4", "hevc.mp4", "fragments.mp4", "vp9.webm", "late.mkv", "mpeg4.avi"])
@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.97])
def test_a_file_that_is_cut_short_is_a_bad_record(tmp_path, name, share):
    data = made(name).read_bytes()
    ds = bl.open(folder_of(tmp_path, {name: data[: int(share * len(data))], f"whole_{name}": name}))
    ds = ds[[id.startswith("whole") is False for id in ds.ids]]
    for read in ds, ds.map(video=bl.VideoClip(2, random=False)):
        with pytest.raises(bl.RecordError, match=f"{name} cannot be decoded as video"):
            read[0]


@pytest.mark.parametrize("name", ["plain.mp4", "hevc.mp4", "open_groups.mkv", "vp9.webm", "h264.avi"])
def test_a_hole_never_gives_other_or_fewer_frames(tmp_path, name):
    data, whole = bytearray(made(name).read_bytes()), frames_of(made(name))
    start = packets_of(made(name))[41][0] - 8  # also over the head of its block or chunk
    data[start : start + 1500] = bytes(1500)
    ds = opened(tmp_path, name, bytes(data))
    with pytest.raises(bl.RecordError):
        ds[0]
    clips, bad = ds[[0] * 30].map(video=bl.VideoClip(5)), 0
    for row in range(30):
        try:
            clip = clips[row]["video"]
        except bl.RecordError:
            bad += 1
        else:
            assert any(np.array_equal(whole[at : at + 5], clip) for at in range(len(whole)))
    assert bad > 0


def test_a_whole_video_is_held_against_its_zips_checksum(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "videos.zip", "w") as archive:
        archive.write(made("mjpeg.mov"), "a.mov")
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    with pytest.raises(bl.RecordError, match="checksum"):
        bl.open(path)[0]


def test_a_loader_can_skip_bad_videos(tmp_path):
    ds = bl.open(folder_of(tmp_path, {"1.mp4": "plain.mp4", "2.mp4": made("plain.mp4").read_bytes()[:-9]}))
    batch = bl.Loader(ds.map(video=bl.VideoClip(2, audio=True)), 2, on_error="skip").peek()
    assert batch["_mask"].tolist() == [True, False]


@pytest.mark.parametrize("name", ["plain.mp4", "fragments.mp4", "vp9.webm", "late.mkv", "mpeg4.avi"])
def test_changed_bytes_give_data_or_an_error(tmp_path, name):
    rng, data = np.random.default_rng(0), np.frombuffer(made(name).read_bytes(), np.uint8)
    files = {}
    for number in range(40):
        changed = data.copy()
        changed[rng.integers(12, 6000 if number % 4 else len(data), 4)] = rng.integers(0, 256, 4)
        files[f"{number}_{name}"] = changed.tobytes()
    ds = bl.open(folder_of(tmp_path, files)).map(video=bl.VideoClip(3, 2, audio=True))
    for row in range(len(ds)):
        with contextlib.suppress(bl.Error):
            assert len(ds[row]["video"]) == 3


def test_a_playlist_is_not_followed(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        targets = made("plain.mp4"), f"http://127.0.0.1:{server.getsockname()[1]}/a.mp4"
        texts = [f"ffconcat version 1.0\nfile {target}\n" for target in targets]
        texts += [f"#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\n{target}\n#EXT-X-ENDLIST\n" for target in targets]
        ds = bl.open(folder_of(tmp_path, {f"{number}.mp4": text.encode() for number, text in enumerate(texts)}))
        for row in range(len(texts)):
            with pytest.raises(bl.RecordError, match="not an MP4"):
                ds[row]
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_video_too_large_to_hold_names_videoclip(monkeypatch):
    monkeypatch.setattr("batchline.codecs.video.column.MOST_BYTES", 100_000)
    with pytest.raises(bl.Error, match=r"bl\.VideoClip"):
        bl.open(made("plain.mp4"))[0]


def test_sound_alone_in_a_video_container_shows_the_way(tmp_path):
    path = made("voice.webm", "-i {plain.mp4} -vn")
    with pytest.raises(bl.RecordError, match='media="audio"'):
        bl.open(path)[0]
    assert abs(len(bl.open(path, media="audio")[0]["audio"]) - len(heard(path))) < 960


@pytest.mark.parametrize("name", ["plain.mp4", "sound.m4a"])
def test_without_pyav_the_error_names_the_extra(name):
    loader = f"bl.Loader(bl.open({str(made(name))!r}), 1, on_error='skip')"
    code = f"import sys; sys.modules['av'] = None; import batchline as bl; list({loader})"
    assert "batchline[video]" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_a_long_file_is_not_read_whole_for_a_clip(suffix, monkeypatch):
    short = made("noisy.mp4", f"{H264} -vf noise=alls=40:allf=t -crf 8")
    path = made(f"long.{suffix}", f"-stream_loop 59 -i {short} -c copy")
    ds, read = repeated(path, 8).map(video=bl.VideoClip(8, audio=True)), []
    blobs = type(bl.open(path)["video"].blobs)
    fetch_parts = blobs.fetch_parts
    monkeypatch.setattr(blobs, "fetch", None)
    monkeypatch.setattr(blobs, "fetch_parts", lambda *call: read.append(call[3].sum()) or fetch_parts(*call))
    for row in range(len(ds)):
        read.clear()
        assert len(ds[row]["audio"]) > 4000
        assert 0 < sum(read) < path.stat().st_size / 8


@pytest.mark.parametrize("name", ["plain.mp4", "h264.avi"])
def test_frames_that_are_shown_before_the_damaged_frame_they_depend_on(tmp_path, name):
    recipe = f"{H264} -x264-params b-adapt=0:scenecut=0:b-pyramid=none -an"
    path = made(f"b_frames_{name}", recipe)
    data, whole = bytearray(path.read_bytes()), frames_of(path)
    start, size = packets_of(path)[5]  # frame 8, on which frames 5 to 7 depend
    data[start + 12 : start + size] = b"\xff" * (size - 12)
    ds = opened(tmp_path, name, bytes(data))
    with pytest.raises(bl.RecordError):
        ds[0]
    for first in range(9):
        with contextlib.suppress(bl.RecordError):
            clip = bl.VideoClip(1).of_file(ds["video"], 0, (first + 0.5) / len(whole))
            assert any(np.array_equal(clip[0], frame) for frame in whole)
