"""batchline's side of the jobs on annotated photos."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import batchline as bl
from benchmarks.contenders.augmentation_ours import AS_FLOATS
from benchmarks.contenders.pictures_in_memory import pictures
from benchmarks.measures import rates
from benchmarks.workloads import Feed, Figures


def segment(data: Path) -> Feed:
    ds = bl.open(data / "segmented").map(image=[bl.RandomResizedCrop(384, (0.25, 1)), bl.RandomFlip(), *AS_FLOATS])
    return bl.Loader(ds, 16, shuffle=True, unpack=("image", "mask")).__iter__


def detect(data: Path, jitters: bool) -> Feed:
    scale = [bl.ScaleJitter((640, 640), (0.5, 1.5))] * jitters
    ds = bl.open(data / "boxed").map(image=[bl.RandomFlip(), *scale, bl.Letterbox(640), *AS_FLOATS])
    loader = bl.Loader(ds, 16, shuffle=True, ragged="list", unpack=("image", "boxes", "labels"))
    return lambda: ((images, targets) for images, *targets in loader)


def single_ops(data: Path, *names: str) -> Figures:
    return rates(partial(_one_op, pictures(data)), names)


def _one_op(images: Any, name: str) -> Feed:
    op = {
        "RandomHorizontalFlip": bl.RandomHorizontalFlip(1),
        "RandomVerticalFlip": bl.RandomVerticalFlip(1),
        "RandomRotation": bl.RandomRotation(30),
        "RandomRotation, bilinear": bl.RandomRotation(30, "bilinear"),
        "RandomPerspective": bl.RandomPerspective(p=1),
        "RandomShortestSize": bl.RandomShortestSize([160, 256, 320]),
        "ScaleJitter": bl.ScaleJitter((224, 224), (0.5, 1.5)),
        "RandomZoomOut": bl.RandomZoomOut(side_range=(2, 2), p=1),
        "RandomIoUCrop": bl.RandomIoUCrop(),
        "Letterbox": bl.Letterbox((256, 320)),
    }[name]
    ds = bl.Dataset({"image": images}).with_index()
    if name == "RandomIoUCrop":
        ds = ds.assign(boxes=np.tile([40, 50, 160, 180], (len(ds), 1))).annotate(boxes="boxes")
    loader = bl.Loader(ds.map(image=op), 64, threads=0, ragged="list")
    return lambda: ((batch["index"], batch) for batch in loader)
