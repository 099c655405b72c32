"""Masks, boxes and points, drawn on the thumbnail of their image."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor, ImageDraw

from batchline.core.field import ANNOTATIONS, Field

# Hues a golden angle apart, so that neighbouring numbers differ most.
COLOURS = np.array([ImageColor.getrgb(f"hsv({number * 137.5 % 360},90%,100%)") for number in range(61)], np.uint8)
POINT_COLOUR = 255, 255, 0
STROKES = 128  # a line is this many times thinner than the thumbnail is long


class Mark(NamedTuple):
    """One row's mask, boxes or points."""

    value: NDArray[Any]
    field: Field
    labels: NDArray[Any] | None  # the class of each object

    @property
    def classes(self) -> NDArray[Any] | None:
        """The labels, if there is one for each box or for each object's mask."""
        count = len(self.value) if self.field.holds_instances else self.value.size // 4
        return np.ravel(self.labels) if self.labels is not None and np.size(self.labels) == count else None


def colour_of(number: int) -> tuple[int, ...]:
    """The RGB of a class, or of a mask's value."""
    return tuple(COLOURS[number % len(COLOURS)].tolist())


def overlaid(picture: Image.Image, size: tuple[int, int], marks: Iterable[Mark]) -> Image.Image:
    """The thumbnail of an image of this height and width, with its masks, and over these its boxes and points."""
    scale, stroke = np.divide(picture.size, size[::-1]), max(1, round(max(picture.size) / STROKES))
    for mark in sorted(marks, key=lambda mark: ANNOTATIONS.index(mark.field.kind)):
        value, field, _ = mark
        if field.kind == "mask":
            picture = _tinted(picture, mask_numbers(mark), scale)
        elif field.kind == "boxes":
            boxes = _within_reach(value.reshape(-1, 2, 2) * scale)
            numbers = [0] * len(boxes) if mark.classes is None else mark.classes.tolist()
            for corners, number in zip(boxes, numbers, strict=True):
                ImageDraw.Draw(picture).rectangle(np.sort(corners, 0).ravel().tolist(), None, colour_of(number), stroke)
        else:
            for x, y in _within_reach(value[value[..., 2] > 0][:, :2] * scale).tolist():
                reach = 1.5 * stroke if stroke > 1 else 1
                ImageDraw.Draw(picture).ellipse([x - reach, y - reach, x + reach, y + reach], POINT_COLOUR)
    return picture


def _within_reach(places: NDArray[Any]) -> NDArray[Any]:
    """Places that Pillow can draw at, however wrong they are."""
    return np.asarray(np.nan_to_num(places).clip(-1 << 12, 1 << 12))


def mask_numbers(mark: Mark) -> NDArray[Any]:
    """One (height, width) array in which 0 is the background, and each class or object has its colour's number."""
    mask, field, _ = mark
    if mask.dtype.kind == "f":
        mask = np.rint(np.nan_to_num(mask))
    if field.holds_instances:
        numbers = np.zeros(mask.shape[1:], np.int32)
        # An object has the colour of its box. A full turn of the colours keeps class 0 off the background.
        colours = range(1, len(mask) + 1) if mark.classes is None else mark.classes % len(COLOURS) + len(COLOURS)
        for number, own in zip(colours, mask, strict=True):
            numbers[own != 0] = number
        return numbers
    return mask if mask.ndim == 2 else np.asarray(mask.sum(0 if field.channels_first else 2))


def _tinted(picture: Image.Image, numbers: NDArray[Any], scale: NDArray[Any]) -> Image.Image:
    """A mask of another size is not stretched, so that it shows."""
    columns, rows = (((np.arange(side) + 0.5) / own).astype(int) for side, own in zip(picture.size, scale, strict=True))
    shown = numbers[np.ix_(rows[rows < numbers.shape[0]], columns[columns < numbers.shape[1]])].astype(np.int64)
    pixels = np.array(picture)
    part = pixels[: shown.shape[0], : shown.shape[1]]
    part[shown != 0] = part[shown != 0] // 2 + COLOURS[shown[shown != 0] % len(COLOURS)] // 2
    return Image.fromarray(pixels)
