"""Running summaries of numbers. Those of separate runs of rows add up to that of the whole."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

BLOCK = 1 << 16  # values at a time, which fit the processor's cache as float64


@dataclass(frozen=True)
class Moments:
    """Each array has one value a channel."""

    count: int
    mean: NDArray[np.float64]
    squares: NDArray[np.float64]  # summed about the mean, so that a large offset loses no precision
    low: float
    high: float

    def __add__(self, other: "Moments") -> "Moments":
        count, step = self.count + other.count, other.mean - self.mean
        return Moments(
            count,
            self.mean + step * (other.count / count),
            self.squares + other.squares + step**2 * (self.count * other.count / count),
            float(np.minimum(self.low, other.low)),
            float(np.maximum(self.high, other.high)),
        )

    @property
    def std(self) -> NDArray[np.float64]:
        return np.sqrt(self.squares / self.count)


def moments_of(values: NDArray[Any], channels: int) -> Moments:
    """`values` holds at least one, with the channels on its last axis."""
    pixels = values.reshape(-1, channels)
    step = math.ceil(BLOCK / channels)
    first, *rest = (_of_block(pixels[start : start + step]) for start in range(0, len(pixels), step))
    return sum(rest, first)


def _of_block(pixels: NDArray[Any]) -> Moments:
    planes = pixels.T.astype(np.float64, order="C")
    mean = planes.mean(1)
    planes -= mean[:, None]
    return Moments(len(pixels), mean, np.einsum("ij,ij->i", planes, planes), float(pixels.min()), float(pixels.max()))
