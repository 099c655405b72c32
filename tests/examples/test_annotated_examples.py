"""The segmentation and detection examples learn from real photos."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import batchline as bl

torch = pytest.importorskip("torch")


def training(name):
    torch.manual_seed(0)
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / name))["train"]


def test_the_segmentation_loss_falls(samples, tmp_path):
    for folder in "images", "masks":
        (tmp_path / folder).mkdir()
    for number, row in enumerate(bl.open(samples / "coco", masks=True)[:16]):
        mask = (row["masks"] * (row["labels"] + 1).astype(np.uint8)[:, None, None]).max(0, initial=0)
        Image.fromarray(row["image"]).save(tmp_path / f"images/{number}.jpg")
        Image.fromarray(mask).save(tmp_path / f"masks/{number}.png")
    first, *_, last = training("segment.py")(str(tmp_path), classes=81, size=64, epochs=12)
    assert last < 0.7 * first


def test_the_detection_loss_falls(samples):
    pytest.importorskip("torchvision")
    first, *_, last = training("detect.py")(bl.open(samples / "coco")[:16], size=96, epochs=8)
    assert last < 0.85 * first
