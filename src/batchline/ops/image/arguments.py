"""Checks that turn torchvision's many forms of an argument into one."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.core.errors import Error, listed, whole_number

ChannelValues = float | Sequence[float] | NDArray[Any]  # one number, or one for each channel

LARGEST_SIDE = 1 << 16
PILLOW_FILTERS = {0: "nearest-exact", 2: "bilinear", 3: "bicubic"}


def set_arguments(op: object, **arguments: object) -> None:
    """Replace a frozen op's arguments with their checked, hashable forms."""
    for name, value in arguments.items():
        object.__setattr__(op, name, value)


def numbers(
    name: str, value: Any, counts: Sequence[int] = (), least: float = -math.inf, most: float = math.inf
) -> tuple[float, ...]:
    """One number or several, as many as one of `counts` if that is given."""
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.empty(0)
    if array.dtype.kind not in "biuf" or not array.size or not np.isfinite(array).all():
        raise Error(f"{name} must be made of finite numbers, not {value!r}.")
    if counts and array.size not in counts:
        raise Error(f"{name} takes {' or '.join(map(str, counts))} number{'s' * (max(counts) > 1)}, not {value!r}.")
    if array.min() < least or array.max() > most:
        limits = f"{least:g} or more" if most == math.inf else f"from {least:g} to {most:g}"
        raise Error(f"{name} must be {limits}, not {value!r}.")
    return tuple(array.ravel().tolist())


def channel_values(name: str, value: Any) -> float | tuple[float, ...]:
    """One number, or a tuple of several. None is 0."""
    values = numbers(name, 0 if value is None else value)
    return values if len(values) > 1 else values[0]


def probability(value: float) -> float:
    """The argument `p`."""
    return float(numbers("p", value, [1], 0, 1)[0])


def interval(name: str, value: Any, least: float = -math.inf, most: float = math.inf) -> tuple[float, float]:
    """Two numbers in rising order."""
    low, high = numbers(name, value, [2], least, most)
    if low > high:
        raise Error(f"{name} must be (lowest, highest), not {value!r}.")
    return low, high


def positive_interval(name: str, value: Any) -> tuple[float, float]:
    """Two numbers above zero, in rising order."""
    low, high = interval(name, value)
    if low <= 0:
        raise Error(f"{name} must be above 0, not {value!r}.")
    return low, high


def angle_ranges(name: str, value: Any, counts: Sequence[int]) -> tuple[float, ...]:
    """Ranges in degrees, laid end to end. One number reaches as far on both sides of zero."""
    angles = numbers(name, value, [1, *counts])
    if len(angles) == 1:
        angles = -angles[0], angles[0]
    return tuple(end for start in range(0, len(angles), 2) for end in interval(name, angles[start:][:2]))


def pixel_counts(name: str, value: Any, counts: Sequence[int], least: int) -> tuple[int, ...]:
    """Whole numbers of pixels, as many as one of `counts`."""
    return tuple(whole_number(name, count, least) for count in numbers(name, value, counts, most=LARGEST_SIDE))


def height_and_width(size: Any) -> tuple[int, int]:
    """The size of a crop, from one side or from both."""
    sides = pixel_counts("size", size, [1, 2], 1)
    return sides[0], sides[-1]


def choice(name: str, value: Any, known: Sequence[str]) -> str:
    """One of the known names."""
    if value not in known:
        raise Error(f"{name} must be one of {listed(known)}, not {value!r}.")
    return str(value)


def interpolation_name(value: Any, known: Sequence[str]) -> str:
    """From a name, torchvision's InterpolationMode or one of Pillow's constants."""
    value = getattr(value, "value", value)
    return choice("interpolation", PILLOW_FILTERS.get(value, value) if isinstance(value, int) else value, known)


def per_channel(name: str, values: ChannelValues, channels: int, dtype: Any) -> NDArray[Any]:
    """A value for each channel, from one or from as many as there are channels."""
    given = np.asarray(values).ravel()
    if len(given) not in (1, channels):
        raise Error(f"{name} has {len(given)} values for {channels} channel{'s' * (channels > 1)}.")
    with np.errstate(invalid="ignore"):
        result = given.astype(dtype)
    if result.dtype.kind != "f" and result.tolist() != given.tolist():
        raise Error(
            f"{result.dtype} pixels cannot hold {name}={values}. Give whole numbers, or put bl.Normalize first."
        )
    return result.repeat(channels // len(given))
