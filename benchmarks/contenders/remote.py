"""A first epoch over HTTP, with a cache that starts empty and may hold a third of the data."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.measures import bytes_under, scratch
from benchmarks.serving import remote_epoch
from benchmarks.workloads import MEAN, STD, Feed, Figures

CROPS = {"photos": 224, "cifar": 32}
BATCH_SIZES = {"photos": 64, "cifar": 256}
SHUFFLE_BUFFER = 1000


def ours(data: Path, name: str) -> Figures:
    def load() -> Callable[[str], Feed]:
        import batchline as bl

        ops = [bl.RandomResizedCrop(CROPS[name]), bl.RandomFlip(), bl.Normalize(MEAN, STD), bl.ChannelsFirst()]
        options = {"shuffle": True, "unpack": ("image", "label")}
        return lambda url: bl.Loader(bl.open(url).map(image=ops), BATCH_SIZES[name], **options).__iter__

    folder = data / "served" / name
    with scratch(data) as cache:
        os.environ.update(BATCHLINE_CACHE=str(cache), BATCHLINE_REMOTE_LIMIT=str(bytes_under(folder) // 3))
        return remote_epoch(folder, load)


def web_dataset(data: Path, name: str) -> Figures:
    """Two workers stream whole shards, shuffle them in a buffer, and decode with torchvision's fastest route."""
    folder = data / "served" / name

    def load() -> Callable[[str], Feed]:
        import torch
        import webdataset
        from torchvision import io
        from torchvision.transforms import v2

        from benchmarks.contenders.torch_data import _normalised

        transform = v2.Compose([v2.RandomResizedCrop(CROPS[name]), v2.RandomHorizontalFlip(), _normalised])

        def decoded(sample: tuple[bytes, bytes]) -> tuple[Any, int]:
            file = torch.frombuffer(bytearray(sample[0]), dtype=torch.uint8)
            return transform(io.decode_image(file, "RGB")), int(sample[1])

        def feed(url: str) -> Feed:
            urls = [url + shard.name for shard in sorted(folder.glob("*.tar"))]
            samples = webdataset.WebDataset(urls, shardshuffle=len(urls)).shuffle(SHUFFLE_BUFFER)
            samples = samples.to_tuple("jpg;png", "cls").map(decoded)
            return torch.utils.data.DataLoader(samples, BATCH_SIZES[name], num_workers=2).__iter__

        return feed

    return remote_epoch(folder, load)
