"""Random changes of colour and sharpness."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.core.errors import Error, whole_number
from batchline.core.field import Field
from batchline.core.rows import Keys
from batchline.ops.image import arguments, changes
from batchline.ops.image.arguments import set_arguments
from batchline.ops.image.changes import Changes
from batchline.ops.image.recolouring import ColourOp, recoloured_field
from batchline.ops.seeds import unit_draws

# In the kernel's order: the name, the amount that changes nothing, and the limits.
JITTERS = (
    ("brightness", 1, 0, np.inf),
    ("contrast", 1, 0, np.inf),
    ("saturation", 1, 0, np.inf),
    ("hue", 0, -0.5, 0.5),
)


@dataclass(frozen=True)
class ColorJitter(ColourOp):
    """Change brightness, contrast, saturation and hue by random amounts, in random order.

    It takes uint8, or floats from 0 to 1. Each argument is `(lowest, highest)`, or one number that says how far the
    range reaches on both sides of no change.

    Args:
        brightness: The factor on all values.
        contrast: The factor on each value's distance from the image's mean gray.
        saturation: The factor on each value's distance from its pixel's gray.
        hue: The share of a full turn of the colour wheel, from -0.5 to 0.5.

    >>> bl.Dataset({"image": np.uint8([[[10, 200]]])}).map(image=bl.ColorJitter(brightness=(2, 2)))[0]["image"]
    array([[ 20, 255]], dtype=uint8)
    """

    brightness: Any = None
    contrast: Any = None
    saturation: Any = None
    hue: Any = None

    def __post_init__(self) -> None:
        for name, neutral, least, most in JITTERS:
            if (value := getattr(self, name)) is not None:
                if np.ndim(value) == 0:
                    (reach,) = arguments.numbers(name, value, least=0, most=most)
                    value = max(neutral - reach, least), neutral + reach
                set_arguments(self, **{name: arguments.interval(name, value, least, most)})
        used = np.flatnonzero((self._bounds != [[neutral] for _, neutral, _, _ in JITTERS]).any(axis=1))
        set_arguments(self, kinds=frozenset((used + changes.BRIGHTNESS).tolist()))

    def output(self, field: Field) -> Field:
        return recoloured_field(field, changes.RGB_KINDS)

    def draw(self, seeds: Keys) -> Changes:
        from batchline.ops.image.kernels.recolouring import draw_jitter

        drawn = np.zeros((len(seeds), len(JITTERS), 4))
        draw_jitter(drawn, np.ascontiguousarray(seeds), self._bounds)
        return drawn

    @cached_property
    def _bounds(self) -> NDArray[np.float64]:
        return np.array([getattr(self, name) or (neutral, neutral) for name, neutral, _, _ in JITTERS], float)


@dataclass(frozen=True)
class GaussianBlur(ColourOp):
    """Blur each image by a random amount. Its edges are mirrored.

    Args:
        kernel_size: The odd number of pixels that are averaged along each axis, or `(across, down)`.
        sigma: The lowest and highest standard deviation, in pixels, or one number.

    >>> bl.Dataset({"image": np.uint8([[[0, 0, 200, 0, 0]]])}).map(image=bl.GaussianBlur(3, sigma=1))[0]["image"]
    array([[ 0, 55, 90, 55,  0]], dtype=uint8)
    """

    kernel_size: Any
    sigma: float | Sequence[float] = (0.1, 2.0)

    kinds = frozenset({changes.BLUR})

    def __post_init__(self) -> None:
        sizes = arguments.pixel_counts("kernel_size", self.kernel_size, [1, 2], 1)
        if not all(size % 2 for size in sizes):
            raise Error(f"kernel_size must be odd, such as {max(sizes) | 1}, not {self.kernel_size!r}.")
        sigmas = arguments.numbers("sigma", self.sigma, [1, 2], most=arguments.LARGEST_SIDE)
        sigmas = arguments.positive_interval("sigma", (sigmas[0], sigmas[-1]))
        set_arguments(self, kernel_size=(sizes[0], sizes[-1]), sigma=sigmas, radius=max(sizes) // 2)

    def draw(self, seeds: Keys) -> Changes:
        (low, high), (across, down) = np.ravel(self.sigma), self.kernel_size
        drawn = np.full((len(seeds), 1, 4), (changes.BLUR, low, across // 2, down // 2), float)
        drawn[..., changes.AMOUNT] += unit_draws(seeds, 1) * (high - low)
        return drawn


class _SometimesOp(ColourOp):
    """Makes one change, always of the same `amount`, with the probability `p`."""

    p: float
    amount: float = 0

    def __post_init__(self) -> None:
        set_arguments(self, p=arguments.probability(self.p))

    def draw(self, seeds: Keys) -> Changes:
        return np.where(unit_draws(seeds, 1)[..., None] < self.p, [*self.kinds, self.amount, 0, 0], 0.0)


@dataclass(frozen=True)
class RandomGrayscale(_SometimesOp):
    """Turn an image gray with the probability `p`. It keeps its number of channels.

    >>> bl.Dataset({"image": np.uint8([[[[200, 0, 0]]]])}).map(image=bl.RandomGrayscale(p=1))[0]["image"]
    array([[[59, 59, 59]]], dtype=uint8)
    """

    p: float = 0.1

    kinds = frozenset({changes.SATURATION})


@dataclass(frozen=True)
class RandomSolarize(_SometimesOp):
    """Invert the bright values of some images.

    Args:
        threshold: The lowest value that is inverted: up to 255 for uint8, and up to 1 for floats.
        p: The probability that an image is changed.

    >>> bl.Dataset({"image": np.uint8([[[100, 200]]])}).map(image=bl.RandomSolarize(128, p=1))[0]["image"]
    array([[100,  55]], dtype=uint8)
    """

    threshold: float
    p: float = 0.5

    kinds = frozenset({changes.SOLARIZE})

    def __post_init__(self) -> None:
        super().__post_init__()
        set_arguments(self, amount=arguments.numbers("threshold", self.threshold, [1], 0, 256)[0])

    def output(self, field: Field) -> Field:
        field, threshold = super().output(field), self.amount
        if field.dtype == np.uint8 and 0 < threshold < 1:
            raise Error(f"uint8 runs from 0 to 255, so write bl.RandomSolarize({threshold * 255:g}).")
        if field.dtype != np.uint8 and threshold > 1:
            raise Error(f"it takes floats to be from 0 to 1, so write bl.RandomSolarize({threshold / 255:.3g}).")
        return field


@dataclass(frozen=True)
class RandomPosterize(_SometimesOp):
    """Reduce the number of bits in each colour channel of some images.

    Args:
        bits: How many of each value's eight bits are kept.
        p: The probability that an image is changed.

    >>> bl.Dataset({"image": np.uint8([[[100, 200]]])}).map(image=bl.RandomPosterize(2, p=1))[0]["image"]
    array([[ 64, 192]], dtype=uint8)
    """

    bits: int
    p: float = 0.5

    kinds = frozenset({changes.POSTERIZE})

    def __post_init__(self) -> None:
        super().__post_init__()
        set_arguments(self, amount=whole_number("bits", arguments.numbers("bits", self.bits, [1], 0, 8)[0]))


@dataclass(frozen=True)
class RandomAdjustSharpness(_SometimesOp):
    """Sharpen or soften some images.

    Args:
        sharpness_factor: 0 softens, 1 changes nothing, and 2 sharpens twofold.
        p: The probability that an image is changed.

    >>> ds = bl.Dataset({"image": np.uint8([[[0, 0, 0], [0, 130, 0], [0, 0, 0]]])})
    >>> ds.map(image=bl.RandomAdjustSharpness(2, p=1))[0]["image"][1]
    array([  0, 210,   0], dtype=uint8)
    """

    sharpness_factor: float
    p: float = 0.5

    kinds = frozenset({changes.SHARPNESS})

    def __post_init__(self) -> None:
        super().__post_init__()
        set_arguments(self, amount=arguments.numbers("sharpness_factor", self.sharpness_factor, [1], 0)[0])


@dataclass(frozen=True)
class RandomAutocontrast(_SometimesOp):
    """With the probability `p`, stretch each channel of an image to run from black to white.

    >>> bl.Dataset({"image": np.uint8([[[100, 110, 151]]])}).map(image=bl.RandomAutocontrast(p=1))[0]["image"]
    array([[  0,  49, 254]], dtype=uint8)
    """

    p: float = 0.5

    kinds = frozenset({changes.AUTOCONTRAST})


@dataclass(frozen=True)
class RandomEqualize(_SometimesOp):
    """With the probability `p`, spread the levels of each channel of an image so that its histogram is flat.

    >>> ds = bl.Dataset({"image": np.uint8([[[10, 11, 12]] * 255])})
    >>> ds.map(image=bl.RandomEqualize(p=1))[0]["image"][0]
    array([  0, 128, 255], dtype=uint8)
    """

    p: float = 0.5

    kinds = frozenset({changes.EQUALIZE})
