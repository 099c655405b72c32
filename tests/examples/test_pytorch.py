"""The fine-tuning example, and the code at the top of the PyTorch page."""

import re

import numpy as np
import pytest
from PIL import Image

from tests.examples.test_examples import EXAMPLES, accuracy


def test_a_pretrained_model_learns_twelve_faces(samples):
    pytest.importorskip("timm")
    try:
        pytest.importorskip("huggingface_hub").hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    except Exception as error:  # each HTTP library has its own
        pytest.skip(f"the model cannot be downloaded: {error}")
    assert accuracy("fine_tune.py", samples / "faces/orl", "--epochs=12", "--size=64", "--batch-size=16") > 60


@pytest.mark.filterwarnings("ignore:The Loader is held up")
def test_the_page_runs(tmp_path, monkeypatch):
    pytest.importorskip("torchvision")
    monkeypatch.chdir(tmp_path)
    for name in "cat", "dog":
        (folder := tmp_path / "photos" / name).mkdir(parents=True)
        Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 50, 3), np.uint8)).save(folder / "0.png")
    page = (EXAMPLES.parent / "docs/reference/pytorch.md").read_text().partition("## Trainers")[0]
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names := {})
    assert sorted(names["labels"].tolist()) == [0, 1]
