"""torchvision and albumentations on the augmentation jobs."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.contenders.pictures_in_memory import pictures
from benchmarks.measures import rates
from benchmarks.workloads import MEAN, STD, Feed, Figures


def modern(data: Path) -> Feed:
    from torch.utils.data import default_collate
    from torchvision.transforms import v2

    from benchmarks.contenders.torch_data import _feed, _jpegs

    policy = v2.TrivialAugmentWide(interpolation=v2.InterpolationMode.BILINEAR)
    samples = _jpegs(data / "photos", v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), policy)
    samples.sources, samples.labels = samples.sources[::4], samples.labels[::4]  # keeps the run short
    samples.load = v2.Compose([samples.load, v2.RandomErasing(0.1, inplace=True)])
    mix = v2.RandomChoice([v2.MixUp(alpha=0.2, num_classes=10), v2.CutMix(num_classes=10)])
    return _feed(samples, 64, collate_fn=lambda rows: mix(*default_collate(rows)))


def views(data: Path) -> Feed:
    from benchmarks.contenders.torch_data import _feed, _files

    ops, cv2 = _albumentations()

    def view(size: int, scale: tuple[float, float]) -> Any:
        crop, jitter = ops.RandomResizedCrop((size, size), scale), ops.ColorJitter(0.4, 0.4, 0.2, 0.1, p=0.8)
        colour = jitter, ops.ToGray(p=0.2), ops.GaussianBlur((9, 9), (0.1, 2), p=0.5)
        return ops.Compose([crop, ops.HorizontalFlip(), *colour, ops.Normalize(MEAN, STD), ops.ToTensorV2()])

    each = [view(224, (0.4, 1))] * 2 + [view(96, (0.05, 0.4))] * 8

    def load(path: str) -> list[Any]:
        image = cv2.imread(path, cv2.IMREAD_COLOR_RGB)
        return [transform(image=image)["image"] for transform in each]

    samples = _files(data / "photos", load)
    samples.sources, samples.labels = samples.sources[::4], samples.labels[::4]
    feed = _feed(samples, 32)
    return lambda: ((images[0], labels) for images, labels in feed())


def single_ops(data: Path, *names: str) -> Figures:
    _albumentations()
    return rates(partial(_one_op, pictures(data)), names)


def _one_op(images: Any, name: str) -> Feed:
    ops, _ = _albumentations()
    op = {
        "GaussianBlur": ops.GaussianBlur((9, 9), (0.1, 2), p=1),
        "RandomAdjustSharpness": ops.Sharpen(p=1),
        "RandomAutocontrast": ops.AutoContrast(p=1),
        "RandomEqualize": ops.Equalize(p=1),
        "RandomGrayscale": ops.ToGray(p=1),
        "RandomPosterize": ops.Posterize(4, p=1),
        "RandomSolarize": ops.Solarize(p=1),
    }[name]
    batch = np.empty_like(images[:64])  # used again, which spares the peer fresh pages

    def epoch() -> Iterator[tuple[Any, None]]:
        for given in np.split(images, len(images) // len(batch)):
            for slot, image in enumerate(given):
                batch[slot] = op(image=image)["image"]
            yield batch, None

    return epoch


def _albumentations() -> tuple[Any, Any]:
    import albumentations
    import cv2

    cv2.setNumThreads(0)
    return albumentations, cv2
