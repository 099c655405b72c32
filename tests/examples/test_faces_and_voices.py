"""The verification example, on made-up people whose colour goes with their pitch."""

import colorsys
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

av = pytest.importorskip("av")
pytest.importorskip("torch")

PEOPLE, TAKES, FRAMES, FPS, RATE = 32, 6, 30, 25, 16_000


def write_take(path, trait, rng):
    path.parent.mkdir(parents=True)
    down, across = np.indices((32, 32)) - rng.integers(13, 19, (2, 1, 1))
    colour = 255 * np.array(colorsys.hsv_to_rgb(0.8 * trait, 0.9, rng.uniform(0.8, 1)))
    picture = np.where((down**2 + across**2 < 150)[..., None], colour, rng.integers(60, 120)).astype(np.uint8)
    times = np.arange(FRAMES * RATE // FPS) / RATE
    noise = np.fft.rfft(rng.standard_normal(len(times)))
    octaves = np.log2(np.fft.rfftfreq(len(times), 1 / RATE).clip(1) / 300) - 4 * trait
    voice = np.fft.irfft(noise * (np.exp(-4 * octaves**2) + 0.01))
    with av.open(str(path), "w") as container:
        video = container.add_stream("libx264", FPS, {"preset": "ultrafast", "threads": "1"}, width=32, height=32)
        audio = container.add_stream("aac", RATE, {"aac_coder": "fast"}, layout="mono")
        for number in range(FRAMES):
            container.mux(video.encode(av.VideoFrame.from_ndarray(np.roll(picture, number // 10, 0), "rgb24")))
        sound = av.AudioFrame.from_ndarray(np.float32(0.1 * voice / voice.std())[None], "fltp", "mono")
        sound.rate = RATE
        container.mux([*video.encode(None), *audio.encode(sound), *audio.encode(None)])


def test_faces_and_voices_are_matched_for_people_not_trained_on(tmp_path):
    rng = np.random.default_rng(0)
    for person in range(PEOPLE):
        for take in range(TAKES):
            write_take(tmp_path / f"id{person:05}/take{take}/00001.mp4", person / PEOPLE, rng)
    script = Path(__file__).parents[2] / "examples/faces_and_voices.py"
    result = subprocess.run([sys.executable, script, tmp_path], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "24 people to train on, 8 to test on, 0 in both" in result.stdout
    assert float(re.findall(r"accuracy ([\d.]+)%", result.stdout)[-1]) > 70, result.stdout
