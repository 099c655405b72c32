"""H.264 videos with AAC sound, at x264's default quality: a camera that drifts over a photo, and a thing that moves."""

import os
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.data import Data, Random, grainy, place, view_of

DISTINCT, ROWS = 4, 96  # encoding is slow, so the other rows are links


def face_videos(data: Data, out: Path, rng: Random) -> None:
    """Sized like VoxCeleb2's, with a keyframe every two seconds."""
    _write_videos(data, out, rng, size=(224, 224), fps=25, seconds=8, keyframes=50, rate=16_000, layout="mono")


def action_videos(data: Data, out: Path, rng: Random) -> None:
    """Sized like Kinetics' after the usual resizing, with x264's own distance between keyframes."""
    _write_videos(data, out, rng, size=(340, 256), fps=30, seconds=10, keyframes=250, rate=44_100, layout="stereo")


def _write_videos(data: Data, out: Path, rng: Random, **form: object) -> None:
    for number in range(ROWS):
        if number < DISTINCT:
            _write_video(place(out, number, 2, "mp4"), data.originals, rng, **form)
        else:
            os.link(place(out, number % DISTINCT, 2, "mp4"), place(out, number, 2, "mp4"))


def _write_video(path, photos, rng, *, size, fps, seconds, keyframes, rate, layout) -> None:
    import av

    scene, thing = view_of(photos, (2 * size[0], 2 * size[1]), 0.5, rng), view_of(photos, (96, 96), 0.2, rng)
    with av.open(str(path), "w") as container:
        video = container.add_stream("libx264", fps, {"g": str(keyframes)}, width=size[0], height=size[1])
        audio = container.add_stream("aac", rate, layout=layout)
        speeds, step = rng.uniform(0.3, 1.2, 4), rate // fps
        for number in range(fps * seconds):
            places = (0.5 + 0.4 * np.sin(speeds * number / fps)).reshape(2, 2) * size
            picture = scene.resize(size, Image.BILINEAR, (*places[0], *(places[0] + size)))
            picture.paste(thing, tuple(places[1].astype(int) - 48))
            container.mux(video.encode(av.VideoFrame.from_image(grainy(picture, rng))))
            tone = np.sin(np.arange(number * step, (number + 1) * step) * 2 * np.pi * 220 * speeds[0] / rate)
            samples = np.float32(0.3 * tone + 0.03 * rng.standard_normal((audio.codec_context.channels, step)))
            frame = av.AudioFrame.from_ndarray(samples, "fltp", layout)
            frame.rate = rate
            container.mux(audio.encode(frame))
        container.mux([*video.encode(None), *audio.encode(None)])
