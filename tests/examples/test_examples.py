import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


def accuracy(script, *arguments):
    pytest.importorskip("torch")
    result = subprocess.run([sys.executable, EXAMPLES / script, *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return float(re.findall(r"accuracy ([\d.]+)%", result.stdout)[-1])


@pytest.mark.skipif(not FASHION_MNIST.is_dir(), reason="needs Debian's dataset-fashion-mnist")
def test_fashion_mnist_trains():
    assert accuracy("fashion_mnist.py", FASHION_MNIST, "--epochs=1") > 85


def test_digits_and_voices_train(samples):
    digits = samples / "idx/mnist/t10k-images-idx3-ubyte.gz"
    assert accuracy("digits_and_voices.py", digits, samples / "audio/fsdd", "--epochs=1") > 85
