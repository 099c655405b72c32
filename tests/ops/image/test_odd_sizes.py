"""Kernels work at bare addresses, so each is tried on images that are smaller than its vectors, or just larger."""

import numpy as np
import pytest

import batchline as bl
from tests.ops.image.pictures import gap, noise, run

torch = pytest.importorskip("torch")
F = pytest.importorskip("torchvision.transforms.v2.functional")

SIZES = [(1, 1), (1, 7), (7, 1), (2, 2), (3, 3), (4, 15), (5, 13), (3, 64), (3, 65), (3, 257)]
BILINEAR = pytest.importorskip("torchvision.transforms").InterpolationMode.BILINEAR


def by_plane(function, *args):
    """torchvision takes only one or three channels for most changes."""
    return lambda image: torch.cat([function(plane[None], *args) for plane in image])


def blurred(image):
    """torchvision's own padding must be narrower than the image."""
    padded = torch.tensor(np.pad(image, [(0, 0), (1, 1), (2, 2)], "reflect"))
    return F.gaussian_blur(padded, [5, 3], [1.5, 1.5])[:, 1:-1, 2:-2]


FOR_ANY_CHANNELS = [
    (bl.GaussianBlur((5, 3), 1.5), blurred),
    (bl.RandomAdjustSharpness(2, p=1), by_plane(F.adjust_sharpness, 2)),
    (bl.RandomAutocontrast(p=1), by_plane(F.autocontrast)),
    (bl.RandomEqualize(p=1), by_plane(F.equalize)),
    (bl.RandomPosterize(3, p=1), by_plane(F.posterize, 3)),
    (bl.RandomRotation((31, 31), fill=1), lambda image: F.rotate(image, 31, fill=1)),
    (bl.RandomRotation((31, 31), "bilinear", fill=1), lambda image: F.rotate(image, 31, BILINEAR, fill=1)),
    (bl.RandomRotation((180, 180), "bicubic"), lambda image: image.flip(1, 2)),
]
FOR_GRAY_OR_RGB = [
    (bl.ColorJitter(contrast=(1.4, 1.4)), lambda image: F.adjust_contrast(image, 1.4)),
    (bl.ColorJitter(saturation=(1.4, 1.4)), lambda image: F.adjust_saturation(image, 1.4)),
    (bl.ColorJitter(hue=(0.2, 0.2)), lambda image: F.adjust_hue(image, 0.2)),
]


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_values_are_torchvisions(channels, dtype):
    for op, theirs in FOR_ANY_CHANNELS + FOR_GRAY_OR_RGB * (channels in (1, 3)):
        for size in SIZES:
            images = noise(3, *size, channels, dtype=dtype)
            expected = np.array([theirs(torch.tensor(image).permute(2, 0, 1)).numpy() for image in images])
            for ours in run(images, op).transpose(0, 3, 1, 2), run(images, bl.ChannelsFirst(), op):
                assert gap(ours, expected).max() <= (1 if dtype == np.uint8 else 1e-4), (op, size)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_the_colour_kernel_normalises_as_it_writes(channels):
    op = bl.RandomPosterize(3, p=1)
    for size in SIZES:
        images = noise(3, *size, channels)
        expected = ((images & 224) / 255 - 0.5).transpose(0, 3, 1, 2) / 0.25
        assert gap(run(images, op, bl.Normalize(0.5, 0.25), bl.ChannelsFirst()), expected).max() < 1e-5
