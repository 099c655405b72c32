"""What every contender must agree on. Peers' environments import this, so it needs only NumPy."""

import gzip
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

Feed = Callable[[], Iterable[tuple[Any, Any]]]  # one epoch, as batches of inputs and labels
Figures = dict[str, float]  # by unit

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
GREY_MEAN, GREY_STD = 0.286, 0.353
# Normalising is `pixels * GAIN + BIAS`, for channels-first images.
GAIN = np.float32(1 / 255) / np.float32(STD).reshape(3, 1, 1)
BIAS = -np.divide(MEAN, STD, dtype=np.float32).reshape(3, 1, 1)
GREY_GAIN, GREY_BIAS = 1 / (255 * GREY_STD), -GREY_MEAN / GREY_STD

AFFINE = {"degrees": 15, "translate": (0.1, 0.1), "scale": (0.9, 1.1)}
JITTER = {"brightness": 0.4, "contrast": 0.4, "saturation": 0.4, "hue": 0.1}
AUGMENTED_ROWS = 5120  # a whole epoch would take the peer most of a minute
MEL = {"n_fft": 400, "hop_length": 160, "n_mels": 80}
MEL_RATE = 16_000
EXPORTED_ROWS = 10_000
JPEG_QUALITY = 90
LISTED_FILES = 200_000
SMALL_EXAMPLES = 1_000_000
SMALL_SHARDS = 5000
RECORD_BYTES = 3072
COLD_RECORDS = 8 * 10**9 // RECORD_BYTES  # from the start of the 10 GB file
FASHION_IMAGES = "fashion/train-images-idx3-ubyte.gz"


def paths_in(folder: Path) -> list[str]:
    return sorted(map(str, folder.glob("*/*")))


def fashion_arrays(data: Path) -> tuple[Any, Any]:
    images = gzip.decompress((data / FASHION_IMAGES).read_bytes())[16:]
    labels = gzip.decompress((data / "fashion/train-labels-idx1-ubyte.gz").read_bytes())[8:]
    return np.frombuffer(images, np.uint8).reshape(-1, 28, 28).copy(), np.frombuffer(labels, np.uint8).astype(np.int64)


def cifar_arrays(data: Path) -> tuple[Any, Any]:
    """Channels-first images, and their labels."""
    record = np.dtype([("label", "u1"), ("image", "u1", (3, 32, 32))])
    records = np.concatenate([np.fromfile(path, record) for path in sorted(data.glob("cifar/*.bin"))])
    return records["image"], records["label"].astype(np.int64)
