"""Sound that compresses as speech does, to about half: utterances, and recordings of an hour."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from benchmarks.data import Data, Random, place
from benchmarks.workloads import MEL_RATE as RATE

HOUR = 3600


def utterances(data: Data, out: Path, rng: Random) -> None:
    """As in LibriSpeech, most are from 10 to 16 seconds long."""
    for number in range(512):
        soundfile.write(place(out, number, 8, "flac"), _speech_like(2 + 14 * rng.beta(3, 1), rng), RATE)


def long_recordings(data: Data, out: Path, rng: Random) -> None:
    """Two recordings in each format, and for each format a manifest of one-second spans."""
    minutes = [_speech_like(60, rng) for _ in range(6)]
    for suffix in "wav", "flac":
        for number in range(2):
            with soundfile.SoundFile(out / f"{number}.{suffix}", "w", RATE, 1) as file:
                for minute in rng.integers(len(minutes), size=HOUR // 60):
                    file.write(minutes[minute])
        offsets = rng.uniform(0, HOUR - 1, 2048).round(2).tolist()
        spans = [
            {"audio_filepath": f"{row % 2}.{suffix}", "offset": offset, "duration": 1, "text": "words"}
            for row, offset in enumerate(offsets)
        ]
        (out / f"{suffix}.json").write_text("".join(f"{json.dumps(span)}\n" for span in spans))


def _speech_like(seconds: float, rng: Random) -> Any:
    """Noise with a few resonances, which swells and fades like syllables."""
    size = int(seconds * RATE)
    padded = 1 << size.bit_length()
    hertz = np.fft.rfftfreq(padded, 1 / RATE)
    shape = sum(1 / (1 + ((hertz - centre) / 90) ** 2) / centre for centre in rng.uniform(200, 3500, 4))
    noise = np.fft.irfft(np.fft.rfft(rng.standard_normal(padded)) * (shape + shape.max() / 100))[:size]
    swell = 0.05 + np.sin(np.arange(size) * (rng.uniform(8, 14) / RATE)) ** 2
    return (0.07 * noise / noise.std() * swell).clip(-1, 1)
