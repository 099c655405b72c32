"""Whether one picture or video is a copy of another, though resized, compressed again or a little brighter.

A sketch of a few bytes finds the pairs worth a look. Many different pictures share a sketch, as two digits or two
pages of text do, so a pair counts only if the pictures then agree at every spot.
"""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.core.field import Field
from batchline.core.ragged import Values

Floats = NDArray[np.float32]
Stacks = NDArray[Any]  # (rows, frames, height, width, channels)

SKETCH_LENGTH = 32
WAVES = 6  # cosines along each side
SKETCH_RADIUS = 127
REACH = 0.15 * SKETCH_RADIUS  # how far a copy's sketch may lie

LUMA = np.array([0.299, 0.587, 0.114], np.float32)
MOST_SPOTS = 128  # along a side
MOST_GAIN = 1.35
MOST_SHIFT = 0.2
# As shares of the range from darkest to lightest.
WORST_SPOT, WORST_TINT = 0.08, 0.08
MEAN_ERROR = 0.06  # as a share of the standard deviation


def applies(field: Field) -> bool:
    """Whether near copies are looked for in such a field."""
    return field.kind in ("image", "video") and field.dtype.kind in "buif"


def sketches(field: Field, values: Values) -> NDArray[np.int8]:
    """The broad shapes of each row, whatever its size, brightness and contrast. A blank one gives zeros."""
    found = np.zeros((len(values), SKETCH_LENGTH), np.int8)
    with np.errstate(all="ignore"):
        for slots, (stacks,) in _by_shape(_stacks(field, values)):
            height, width = stacks.shape[2:4]
            waves = _gray(_filtered(stacks, _cosines(height), _cosines(width))).mean(1).reshape(len(stacks), -1)
            shapes = waves[:, 1 : SKETCH_LENGTH + 1]
            sizes = np.linalg.norm(shapes, axis=1, keepdims=True)
            is_drawn = sizes > 1e-5 * abs(waves[:, :1])
            found[slots] = np.where(is_drawn, np.rint(shapes / sizes * SKETCH_RADIUS), 0)
    return found


def are_copies(field: Field, values: Values, other_field: Field, others: Values) -> NDArray[np.bool_]:
    """For each pair of rows, whether they show the same."""
    alike = np.zeros(len(values), bool)
    with np.errstate(all="ignore"):
        for slots, (ours, theirs) in _by_shape(_stacks(field, values), _stacks(other_field, others)):
            if ours.shape[1] == theirs.shape[1]:
                alike[slots] = (_errors(ours, theirs) <= [WORST_SPOT, MEAN_ERROR, WORST_TINT, 1]).all(1)
    if field.kind == "video":
        alike &= [ours.length == theirs.length for ours, theirs in zip(values, others, strict=True)]
    return alike


def _errors(ours: Stacks, theirs: Stacks) -> Floats:
    sides = np.minimum(ours.shape[2:4], theirs.shape[2:4])
    spots = np.clip(sides // 2, 1, MOST_SPOTS).tolist()
    a, b = (_filtered(side, _blur(side.shape[2], spots[0]), _blur(side.shape[3], spots[1])) for side in (ours, theirs))
    if a.shape[2] != b.shape[2]:
        a, b = (side if side.shape[2] == 3 else np.repeat(side[:, :, :1], 3, 2) for side in (a, b))
    axes = (1, 2, 3, 4)
    swap = a.mean(axes, keepdims=True) > b.mean(axes, keepdims=True)
    dark, light = np.where(swap, b, a), np.where(swap, a, b)
    top = light.max(axes, keepdims=True)
    span = top - light.min(axes, keepdims=True)
    weights = (light < top - 0.03 * span).astype(np.float32)  # brightening cuts the lightest parts off
    weights /= weights.sum(axes, keepdims=True)
    dark_mean, light_mean = ((side * weights).sum(axes, keepdims=True) for side in (dark, light))
    gain = np.sqrt(
        ((light - light_mean) ** 2 * weights).sum(axes, keepdims=True)
        / ((dark - dark_mean) ** 2 * weights).sum(axes, keepdims=True)
    )
    errors = np.minimum((dark - dark_mean) * gain + light_mean, top) - light
    gray = _gray(errors)[:, :, None]
    broad = [_blur(count, -(-count // 4)) for count in spots]
    tint = broad[0] @ errors @ broad[1].T
    change = np.maximum(abs(np.log(gain)) / np.log(MOST_GAIN), abs(light_mean - dark_mean) / abs(top) / MOST_SHIFT)
    span = span.ravel()
    return np.stack(
        [
            abs(gray).max(axes) / span,
            np.sqrt((gray**2).mean(axes)) / light.std(axes),
            abs(tint).max(axes) / span,
            change.ravel(),
        ],
        axis=1,
    )


def _stacks(field: Field, values: Values) -> Stacks | list[NDArray[Any]]:
    """Each row as (frames, height, width, channels)."""

    def channels_last(frames: NDArray[Any]) -> NDArray[Any]:
        return frames[..., None] if frames.ndim < 4 else np.moveaxis(frames, 1, -1) if field.channels_first else frames

    if field.kind == "video":
        return [channels_last(strip.frames) for strip in values]
    if isinstance(values, np.ndarray):
        return channels_last(values)[:, None]
    return [channels_last(picture[None]) for picture in values]


def _by_shape(*sides: Any) -> Iterator[tuple[Any, list[Stacks]]]:
    """Runs of rows that can be worked on as one array. Empty pictures are left out."""
    if all(isinstance(side, np.ndarray) for side in sides):
        if all(side.size for side in sides):
            yield slice(None), list(sides)
        return
    groups: dict[Any, list[int]] = {}
    for slot, row in enumerate(zip(*sides, strict=True)):
        if all(value.size for value in row):
            groups.setdefault(tuple(value.shape for value in row), []).append(slot)
    for slots in groups.values():
        yield slots, [np.stack([side[slot] for slot in slots]) for side in sides]


def _filtered(stacks: Stacks, down: Floats, across: Floats) -> Floats:
    """Weighted sums along both sides, as (rows, frames, channels, height, width). Transparent parts are black."""
    pixels = stacks.astype(np.float32, order="C")
    if stacks.shape[4] in (2, 4):
        pixels = pixels[..., :-1] * (pixels[..., -1:] / (pixels[..., -1].max((1, 2, 3)).reshape(-1, 1, 1, 1, 1) + 1e-9))
    *outer, width, channels = pixels.shape
    lines = (down @ pixels.reshape(*outer, -1)).reshape(*outer[:2], -1, width, channels)
    return np.ascontiguousarray(np.moveaxis(lines, -1, 2)) @ across.T


def _gray(planes: Floats) -> Floats:
    gray: Floats = np.einsum("ntchw,c->nthw", planes, LUMA) if planes.shape[2] == 3 else planes.mean(2)
    return gray


@functools.lru_cache(256)
def _cosines(length: int) -> Floats:
    places = (np.arange(length) + 0.5) / length
    waves = np.arange(WAVES)[:, None]
    return (np.cos(np.pi * waves * places) * (waves < length) * np.sqrt(1 + waves) / length).astype(np.float32)


@functools.lru_cache(16)
def _blur(length: int, spots: int) -> Floats:
    """The weights that shrink `length` pixels to `spots`."""
    places = (np.arange(length, dtype=np.float32) + 0.5) * (spots / length)
    weights: Floats = np.maximum(1 - abs(places - np.arange(0.5, spots, dtype=np.float32)[:, None]), 0)
    return weights / weights.sum(1, keepdims=True)
