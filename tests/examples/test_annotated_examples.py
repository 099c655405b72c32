"""The segmentation and detection examples learn from real photos."""

import runpy
import shutil
from pathlib import Path

import pytest

import batchline as bl

torch = pytest.importorskip("torch")


def training(name):
    torch.manual_seed(0)
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / name))["train"]


def test_the_segmentation_loss_falls(samples, tmp_path):
    for folder in "images", "masks":
        (tmp_path / folder).mkdir()
    for mask in (samples / "masks/val2017").iterdir():
        if (photo := samples / f"coco/val2017/{mask.stem}.jpg").exists():
            shutil.copy(photo, tmp_path / "images")
            shutil.copy(mask, tmp_path / "masks")
    first, *_, last = training("segment.py")(str(tmp_path), classes=201, size=64, epochs=20)
    assert last < 0.7 * first


def test_the_detection_loss_falls(samples):
    pytest.importorskip("torchvision")
    first, *_, last = training("detect.py")(bl.open(samples / "coco")[:16], size=96, epochs=8)
    assert last < 0.85 * first
