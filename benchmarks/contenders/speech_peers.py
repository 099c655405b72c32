"""lhotse and soundfile, each under a DataLoader with two workers."""

import json
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import soundfile
import torch
from torch.utils.data import DataLoader

from benchmarks.workloads import MEL_RATE, Feed, paths_in


def lhotse_fbank(data: Path) -> Feed:
    """Each cut's speed is drawn once, before the timing. There is no time warping, as batchline has none."""
    import lhotse
    from lhotse import dataset

    torch.backends.mkldnn.enabled = False  # oneDNN plans anew for each length, which slows the resampling
    cuts = []
    for path in paths_in(data / "utterances"):
        cut, factor = lhotse.Recording.from_file(path).to_cut(), random.choice([0.9, 1.0, 1.1])
        cut.supervisions = [lhotse.SupervisionSegment(cut.id, cut.recording_id, 0, cut.duration, text="words")]
        cuts.append(cut if factor == 1 else cut.perturb_speed(factor))
    sampler = dataset.DynamicBucketingSampler(
        lhotse.CutSet.from_cuts(cuts), max_duration=200, num_buckets=8, shuffle=True
    )
    features = dataset.OnTheFlyFeatures(lhotse.Fbank(lhotse.FbankConfig(num_mel_bins=80)))
    masks = dataset.SpecAugment(time_warp_factor=None, num_frame_masks=2, max_frames_mask_fraction=0.4, p=1)
    batches = dataset.K2SpeechRecognitionDataset(input_strategy=features, input_transforms=[masks])
    loader = DataLoader(batches, sampler=sampler, batch_size=None, num_workers=2, persistent_workers=True)

    def epoch() -> Iterator[tuple[Any, Any]]:
        return ((batch["inputs"], batch["supervisions"]["num_frames"]) for batch in loader)

    return epoch


def soundfile_segments(data: Path, suffix: str) -> Feed:
    folder = data / "long_recordings"
    spans = list(map(json.loads, (folder / f"{suffix}.json").read_text().splitlines()))

    def load(span: dict[str, Any]) -> Any:
        start = round(span["offset"] * MEL_RATE)
        return soundfile.read(folder / span["audio_filepath"], MEL_RATE, start, dtype="float32")[0], span["text"]

    def collate(batch: list[dict[str, Any]]) -> Any:
        return torch.utils.data.default_collate(list(map(load, batch)))

    return DataLoader(spans, 64, shuffle=True, num_workers=2, persistent_workers=True, collate_fn=collate).__iter__
