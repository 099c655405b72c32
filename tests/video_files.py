"""Small videos in many forms, written by the ffmpeg program, which is also the oracle for what they hold."""

import functools
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

import batchline as bl

av = pytest.importorskip("av")
if not shutil.which("ffmpeg"):
    pytest.skip("needs the ffmpeg program", allow_module_level=True)

FPS, RATE, SIZE = 30, 16_000, (48, 64)
# Noise makes each frame unlike the others. The sound is a slow ramp, so that each sample tells its own time.
SOURCE = f"-f lavfi -i testsrc2=s=64x48:r={FPS}:d=3,noise=alls=25:allf=t -f lavfi -i aevalsrc=t/4:s={RATE}:d=3"
H264 = f"{SOURCE} -c:v libx264 -g 20"
UNEVEN = "-vf select='lt(n\\,45)+not(mod(n\\,5))' -vsync vfr"

# A name in braces stands for that file.
RECIPES = {
    "plain.mp4": f"{H264} -c:a aac -movflags faststart",
    "open_groups.mp4": f"{SOURCE} -c:v libx264 -x264-params open-gop=1:keyint=22:b-adapt=0:scenecut=0",
    "open_groups.mkv": "-i {open_groups.mp4} -c copy",
    "intra_refresh.mp4": f"{SOURCE} -c:v libx264 -x264-params intra-refresh=1:keyint=20",
    "edit_list.mp4": "-ss 1.1 -i {open_groups.mp4} -t 1.5 -c copy",
    "cut.mkv": "-ss 1.1 -i {open_groups.mp4} -t 1.5 -c copy",
    "late.mp4": "-i {plain.mp4} -c copy -output_ts_offset 7",
    "late.mkv": "-i {plain.mp4} -c copy -output_ts_offset 7",
    "fragments.mp4": "-i {plain.mp4} -c copy -movflags frag_keyframe+empty_moov",
    "uneven.mp4": f"{H264} {UNEVEN}",
    "uneven.mkv": f"{H264} {UNEVEN} -c:a pcm_f32le",
    "hevc.mp4": f"{SOURCE} -c:v libx265 -x265-params keyint=22:log-level=0:pools=none",
    "vp9.webm": f"{SOURCE} -c:v libvpx-vp9 -g 20 -cpu-used 5 -c:a libopus",
    "live.webm": f"{SOURCE} -c:v libvpx -g 20 -c:a libvorbis -live 1",
    "av1.mkv": f"{SOURCE} -c:v libaom-av1 -usage realtime -cpu-used 8 -g 20 -c:a flac",
    "mjpeg.mov": f"{SOURCE} -c:v mjpeg -c:a pcm_s24le",
    "mpeg4.avi": f"{SOURCE} -c:v mpeg4 -g 20 -c:a pcm_s16le",
    "h264.avi": f"{H264} -c:a pcm_s16le",
}
VIDEOS = list(RECIPES)
RECIPES |= {
    "silent.mp4": "-i {plain.mp4} -an -c copy",
    "short.mov": f"{H264} -t 0.2 -c:a pcm_s16le",
    "wide.mp4": "-i {plain.mp4} -vf scale=80:48 -ar 8000 -ac 2",
    "sound.m4a": "-i {plain.mp4} -vn -c copy",
}
_folder = tempfile.TemporaryDirectory()


def ffmpeg(arguments: str) -> bytes:
    command = ["ffmpeg", "-v", "error", "-nostdin", "-y", *shlex.split(arguments, posix=False)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


@functools.cache
def made(name: str, recipe: str | None = None) -> Path:
    recipe, path = recipe or RECIPES[name], Path(_folder.name, name)
    for other in RECIPES:
        recipe = recipe.replace(f"{{{other}}}", str(made(other))) if f"{{{other}}}" in recipe else recipe
    ffmpeg(f"{recipe} -threads 1 {path}")
    return path


@functools.cache
def frames_of(path: Path) -> np.ndarray:
    """Every frame, by PyAV's plainest loop."""
    with av.open(str(path)) as container:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


def played(path: Path) -> np.ndarray:
    """Every frame's values end to end, as the ffmpeg program shows them."""
    return np.frombuffer(ffmpeg(f"-i {path} -vsync passthrough -f rawvideo -pix_fmt rgb24 -"), np.uint8)


def heard(path: Path, channels: int = 1) -> np.ndarray:
    samples = np.frombuffer(ffmpeg(f"-i {path} -vn -f f32le -"), np.float32)
    return samples.reshape(-1, channels) if channels > 1 else samples


def folder_of(folder: Path, files: dict[str, str | bytes]) -> Path:
    """Each value is the name of a recipe, or a file's content."""
    for path, source in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(made(source).read_bytes() if isinstance(source, str) else source)
    return folder


def repeated(path: Path, times: int = 1) -> bl.Dataset:
    return bl.open(path)[[0] * times]


def start_of(clip: np.ndarray, video: np.ndarray, stride: int = 1) -> int:
    """Where a clip begins in the video, whose very frames it must have."""
    starts = [at for at in range(len(video)) if np.array_equal(video[at::stride][: len(clip)], clip)]
    assert len(starts) == 1
    return starts[0]
