"""batchline on speech, through its public API and with default settings."""

from pathlib import Path

import batchline as bl
from benchmarks import measures
from benchmarks.workloads import Feed, Figures


def fbank(data: Path) -> Feed:
    ds = bl.open(data / "utterances").map(audio=[bl.Speed([0.9, 1.0, 1.1]), bl.Fbank(80), bl.SpecAugment()])
    buckets = bl.Buckets("audio", max_seconds=200)
    return bl.Loader(ds, 256, shuffle=True, buckets=buckets, unpack=("audio", "audio_length")).__iter__


def segments(data: Path, suffix: str) -> Feed:
    ds = bl.open(data / "long_recordings" / f"{suffix}.json")
    return bl.Loader(ds, 64, shuffle=True, unpack=("audio", "text")).__iter__


def segment_memory(data: Path, suffix: str) -> Figures:
    measures.rows_in(segments(data, suffix)())
    return {"MB": measures.memory_bytes("VmHWM") / 1e6}
