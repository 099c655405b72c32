"""The very same PyTorch datasets, through `from_torch` and through a DataLoader."""

from pathlib import Path
from typing import Any

import torch
from PIL import Image

from benchmarks import workloads
from benchmarks.contenders.torch_data import Samples
from benchmarks.workloads import MEAN, STD, Feed

WORKERS = 2
PHOTOS = 1024


def opaque_photos(data: Path, is_ours: bool) -> Feed:
    from torchvision import transforms

    paths = workloads.paths_in(data / "photos")[:PHOTOS]
    crop = transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()
    load = transforms.Compose([Image.open, *crop, transforms.ToTensor(), transforms.Normalize(MEAN, STD)])
    return _feed(Samples(paths, range(len(paths)), load), 64, is_ours)


def opaque_cifar(data: Path, is_ours: bool) -> Feed:
    from torchvision import transforms

    images, labels = (values[: workloads.AUGMENTED_ROWS] for values in workloads.cifar_arrays(data))
    crop = transforms.RandomCrop(32, 4), transforms.RandomHorizontalFlip()
    load = transforms.Compose([Image.fromarray, *crop, transforms.ToTensor(), transforms.Normalize(MEAN, STD)])
    return _feed(Samples(images.transpose(0, 2, 3, 1).copy(), labels.tolist(), load), 128, is_ours)


def opaque_rows(data: Path, is_ours: bool) -> Feed:
    images, labels = (values[:20_000].copy() for values in workloads.cifar_arrays(data))
    return _feed(Samples(torch.from_numpy(images), labels.tolist(), torch.Tensor.float), 128, is_ours)


def timm_folder(data: Path, is_ours: bool) -> Feed:
    from timm.data import create_transform
    from torchvision.datasets import ImageFolder

    options = {"auto_augment": "rand-m9-mstd0.5", "interpolation": "bicubic", "re_prob": 0.25, "re_mode": "pixel"}
    dataset = ImageFolder(data / "photos", create_transform(224, is_training=True, **options))
    return _feed(torch.utils.data.Subset(dataset, range(PHOTOS)), 64, is_ours)


def _feed(dataset: Any, batch_size: int, is_ours: bool) -> Feed:
    if not is_ours:
        loader = torch.utils.data.DataLoader(dataset, batch_size, True, num_workers=WORKERS, persistent_workers=True)
        return loader.__iter__
    import batchline as bl

    options = {"shuffle": True, "threads": WORKERS, "to": "torch", "unpack": ("image", "label")}
    return bl.Loader(bl.from_torch(dataset), batch_size, **options).__iter__
