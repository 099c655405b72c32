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

Levels = NDArray[np.float32]
Stacks = NDArray[Any]  # (rows, frames, height, width, channels)
ALL = (1, 2, 3, 4)  # the axes of one row

SKETCH_LENGTH = 32
WAVES = 6  # cosines along each side
SKETCH_RADIUS = 127
REACH = 0.2 * SKETCH_RADIUS  # how far a copy's sketch may lie

LUMA = np.array([0.299, 0.587, 0.114], np.float32)
MOST_SPOTS = 128  # along a side, each of two pixels or more
PHOTO_SPOTS = 40  # enough where there is no plain ground for small print, and past the noise of a crude resize
MANY_SPOTS = 24 * 24  # with fewer, different pictures agree too easily
TINT_SPOTS = 4  # JPEG smears colours, so they are compared over this many spots a side
# How much brighter a copy may be: by a factor, and by a share of white.
MOST_GAIN, MOST_SHIFT = 1.35, 0.2
# Errors are shares of the range from darkest to lightest. The mean is one of the standard deviation.
WORST_SPOT, WORST_TINT = 0.06, 0.08
MEAN_ERROR, TINY_MEAN_ERROR = 0.1, 0.035
NOISE_PEAKS = 12  # how far noise, which is everywhere, stands out above its median. A changed word is in one place.
NEAR_MISS = 3
MOST_SOFTENING = 0.15
SHADING = 0.04  # half the pixels of a photo are further than this from the median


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
                alike[slots] = _are_alike(ours, theirs)
    if field.kind == "video":
        alike &= [ours.length == theirs.length for ours, theirs in zip(values, others, strict=True)]
    return alike


def _are_alike(ours: Stacks, theirs: Stacks) -> NDArray[np.bool_]:
    is_photo = np.zeros(len(ours), bool)
    if max(np.minimum(ours.shape[2:4], theirs.shape[2:4])) > 2 * PHOTO_SPOTS:
        down, across = (side // PHOTO_SPOTS + 1 for side in ours.shape[2:4])
        sample = _opaque(ours[:, :, ::down, ::across]).mean(4).reshape(len(ours), -1)
        is_photo = np.median(abs(sample - np.median(sample, 1, keepdims=True)), 1) > SHADING * np.ptp(sample, 1)
    alike = np.zeros(len(ours), bool)
    for chosen, spots in (is_photo, PHOTO_SPOTS), (~is_photo, MOST_SPOTS):
        if chosen.any():
            alike[chosen] = _misfit(ours[chosen], theirs[chosen], spots) <= 1
    return alike


def _misfit(ours: Stacks, theirs: Stacks, most_spots: int) -> Levels:
    """How far each pair is from being the same, where 1 is as far as a copy may be."""
    spots = np.clip(np.minimum(ours.shape[2:4], theirs.shape[2:4]) // 2, 1, most_spots).tolist()

    def blurred(pixels: Stacks) -> Levels:
        planes = _filtered(pixels, _blur(pixels.shape[2], spots[0]), _blur(pixels.shape[3], spots[1]))
        return planes if ours.shape[4] == theirs.shape[4] or planes.shape[2] == 3 else planes[:, :, :1].repeat(3, 2)

    a, b = blurred(ours), blurred(theirs)
    misfit, gain, shift = _compared(a, b)
    # Brightening cuts off single pixels, which the spots no longer show. So do the same to the darker one.
    if len(again := np.flatnonzero((misfit > 1) & (misfit < NEAR_MISS))):
        ours, theirs, gain, shift = ours[again], theirs[again], gain[again], shift[again]
        top = np.maximum(ours.max(ALL, keepdims=True), theirs.max(ALL, keepdims=True)).astype(np.float32)
        is_darker = (a.mean(ALL, keepdims=True) <= b.mean(ALL, keepdims=True))[again]
        a, b = (
            blurred(np.minimum(_opaque(side) * np.where(is_lifted, gain, 1) + shift * is_lifted, top))
            for side, is_lifted in ((ours, is_darker), (theirs, ~is_darker))
        )
        misfit[again] = np.where(_brightening(gain, shift, top) <= 1, _compared(a, b)[0], np.inf)
    return misfit


def _compared(a: Levels, b: Levels) -> tuple[Levels, Levels, Levels]:
    """The misfit of each pair, once the darker has been given a gain and a shift to fit the lighter; and those two."""
    is_darker = a.mean(ALL, keepdims=True) <= b.mean(ALL, keepdims=True)
    dark, light = np.where(is_darker, a, b), np.where(is_darker, b, a)
    top = light.max(ALL, keepdims=True)
    span = top - light.min(ALL, keepdims=True)
    weights = (light < top - 0.03 * span).astype(np.float32)  # the lightest parts may have been cut off
    weights /= weights.sum(ALL, keepdims=True)

    def mean(values: Levels) -> Levels:
        return np.asarray((values * weights).sum(ALL, keepdims=True))

    gain = np.sqrt(mean((light - mean(light)) ** 2) / mean((dark - mean(dark)) ** 2))
    shift = mean(light) - gain * mean(dark)
    errors = np.minimum(dark * gain + shift, top) - light
    # Resizing leaves one a little softer than the other, which shows as an error in step with the curvature.
    edged = np.pad(light, [(0, 0)] * 3 + [(1, 1)] * 2, "edge")
    bends = edged[..., 2:, 1:-1] + edged[..., :-2, 1:-1] + edged[..., 1:-1, 2:] + edged[..., 1:-1, :-2] - 4 * light
    centred = light - light.mean(ALL, keepdims=True)
    bends -= _best_multiple(bends, centred) * centred  # the gain has made up for that part
    softening = _best_multiple(errors, bends).clip(-MOST_SOFTENING, MOST_SOFTENING)
    errors = (errors - softening * bends) / span
    gray = abs(_gray(errors)).reshape(len(errors), -1)
    down, across = (_blur(count, -(-count // TINT_SPOTS)) for count in errors.shape[3:])
    is_large = errors.shape[3] * errors.shape[4] >= MANY_SPOTS
    misfits = [
        gray.max(1) / (WORST_SPOT + (NOISE_PEAKS * np.median(gray, 1) if is_large else 0)),
        np.sqrt((gray**2).mean(1)) * span.ravel() / light.std(ALL) / (MEAN_ERROR if is_large else TINY_MEAN_ERROR),
        abs(down @ errors @ across.T).max(ALL) / WORST_TINT,
        _brightening(gain, shift, top),
    ]
    return np.max(misfits, 0), gain, shift


def _best_multiple(values: Levels, pattern: Levels) -> Levels:
    """The multiple of `pattern` that comes closest to each row."""
    share: Levels = (values * pattern).sum(ALL, keepdims=True) / (pattern**2).sum(ALL, keepdims=True)
    return share


def _brightening(gain: Levels, shift: Levels, top: Levels) -> Levels:
    """1 is as much as a copy may have."""
    change: Levels = np.maximum(abs(np.log(gain)) / np.log(MOST_GAIN), abs(shift / top) / MOST_SHIFT).ravel()
    return change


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


def _opaque(stacks: Stacks) -> Levels:
    """Transparent parts are black."""
    pixels = stacks.astype(np.float32, order="C")
    if stacks.shape[4] not in (2, 4):
        return pixels
    alpha = pixels[..., -1:]
    shown: Levels = pixels[..., :-1] * (alpha / np.maximum(alpha.max(ALL, keepdims=True), 1e-9))
    return shown


def _filtered(stacks: Stacks, down: Levels, across: Levels) -> Levels:
    """Weighted sums along both sides, as (rows, frames, channels, height, width)."""
    pixels = _opaque(stacks)
    *outer, width, channels = pixels.shape
    lines = (down @ pixels.reshape(*outer, -1)).reshape(*outer[:2], -1, width, channels)
    return np.ascontiguousarray(np.moveaxis(lines, -1, 2)) @ across.T


def _gray(planes: Levels) -> Levels:
    gray: Levels = np.einsum("ntchw,c->nthw", planes, LUMA) if planes.shape[2] == 3 else planes.mean(2)
    return gray


@functools.lru_cache(256)
def _cosines(length: int) -> Levels:
    places = (np.arange(length) + 0.5) / length
    waves = np.arange(WAVES)[:, None]
    return np.asarray(np.cos(np.pi * waves * places) * (waves < length) * np.sqrt(1 + waves) / length, np.float32)


@functools.lru_cache(16)
def _blur(length: int, spots: int) -> Levels:
    """The weights that shrink `length` pixels to `spots`. Large pixels are a blur of their own, so they get less."""
    step = spots / length
    gaps = (np.arange(length, dtype=np.float32) + 0.5) * step - np.arange(0.5, spots, dtype=np.float32)[:, None]
    weights = np.exp(np.maximum(gaps**2 / (step**2 / 6 - 0.45), -20))
    return np.asarray(weights / weights.sum(1, keepdims=True))
