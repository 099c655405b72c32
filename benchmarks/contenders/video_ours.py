"""batchline on video, with default settings."""

from pathlib import Path

import batchline as bl
from benchmarks.workloads import MEAN, STD, Feed


def clips(data: Path, folder: str, stride: int, crops: bool) -> Feed:
    ops = [*[bl.RandomResizedCrop(224)] * crops, bl.RandomFlip(), bl.Normalize(MEAN, STD), bl.ChannelsFirst()]
    ds = bl.open(data / folder).map(video=[bl.VideoClip(16, stride, audio=True), *ops])
    return bl.Loader(ds, 8, shuffle=True, unpack=("video", "audio")).__iter__
