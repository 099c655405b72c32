"""batchline's side of the augmentation jobs."""

from functools import partial
from pathlib import Path
from typing import Any

import batchline as bl
from benchmarks.contenders.pictures_in_memory import pictures
from benchmarks.measures import rates
from benchmarks.workloads import MEAN, STD, Feed, Figures

AS_FLOATS = bl.Normalize(MEAN, STD), bl.ChannelsFirst()


def modern(data: Path) -> Feed:
    augment = bl.RandomResizedCrop(224), bl.RandomFlip(), bl.TrivialAugmentWide(interpolation="bilinear")
    ds = bl.open(data / "photos").map(image=[*augment, *AS_FLOATS, bl.RandomErasing(0.1)])
    mix = bl.RandomChoice([bl.MixUp(0.2), bl.CutMix()])
    return bl.Loader(ds, 64, shuffle=True, batch_ops=[mix], unpack=("image", "label")).__iter__


def views(data: Path) -> Feed:
    def view(size: int, scale: tuple[float, float]) -> list[bl.Op]:
        jitter, blur = bl.RandomApply([bl.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8), bl.RandomApply([bl.GaussianBlur(9)])
        return [bl.RandomResizedCrop(size, scale), bl.RandomFlip(), jitter, bl.RandomGrayscale(0.2), blur, *AS_FLOATS]

    ds = bl.open(data / "photos")[::4].views("image", big=(2, view(224, (0.4, 1))), small=(8, view(96, (0.05, 0.4))))
    return bl.Loader(ds, 32, shuffle=True, unpack=("big", "small")).__iter__


def single_ops(data: Path, *names: str) -> Figures:
    return rates(partial(_one_op, pictures(data)), names)


def _one_op(images: Any, name: str) -> Feed:
    arguments = {"RandomAdjustSharpness": [2], "RandomPosterize": [4], "RandomSolarize": [128]}.get(name, [])
    op = bl.GaussianBlur(9) if name == "GaussianBlur" else getattr(bl, name)(*arguments, p=1)
    ds = bl.Dataset({"image": images}).with_index().map(image=op)
    return bl.Loader(ds, 64, threads=0, unpack=("image", "index")).__iter__
