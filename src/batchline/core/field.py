"""Field, which describes the values of a column."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np

Kind = Literal["image", "audio", "video", "class", "array", "text", "bytes", "mask", "boxes", "points"]
ANNOTATIONS = ("mask", "boxes", "points")  # the kinds that mark places in an image
Shape = tuple[int | None, ...]


class Padding(NamedTuple):
    """How a batch pads rows of unequal length. With no length, it pads to its longest row."""

    length: int | None = None
    value: float | None = 0  # None stands for each row's own lowest value

    def fits(self, dtype: np.dtype[Any]) -> bool:
        """Whether arrays of this dtype can hold the value."""
        with np.errstate(invalid="ignore"):
            return self.value is None or dtype.kind not in "iub" or np.array(self.value).astype(dtype) == self.value


class Link(NamedTuple):
    """How a field belongs to an image. `ds.annotate` sets it."""

    image: str | None = None  # the field that a mask, boxes or points mark; None for the only or the usual one
    boxes: str | None = None  # the field of boxes for each of which it has an entry; for boxes, once all are named
    mirrored: tuple[int, ...] | None = None  # for each point, the one whose place it takes in a mirror
    fill: float | None = None  # a mask's value beyond the image
    has_channels: bool = False  # whether a mask of three axes is (height, width, channels), and not one an object
    stayed_behind: str | None = None  # the image that moved without this field, which is not annotated


NO_IMAGE = Link(image="")  # of a field that is no annotation, whatever its name


@dataclass(frozen=True, repr=False)
class Field:
    """The type of one row of a column, as `ds.fields` gives it.

    Attributes:
        kind: "image", "audio", "video", "class", "array", "text" or "bytes"; or an image's "mask", "boxes" or "points".
        dtype: The NumPy dtype, which is `object` for text and bytes.
        shape: The shape of one row. An axis is None where it varies from row to row.
        classes: The name of each label, for a class field that has names.
        rate: Samples a second, for audio whose clips share one known rate.
        frame_rate: Items a second along the first axis, for features of sound.
        channels_first: Whether an image, or each frame of a video, is (channels, height, width).
        padding: How batches are padded, if `bl.Pad` has said so.
        filler: What pads the field otherwise, such as silence on a log scale. None is each row's lowest value.
        value_range: The values of black and white, where the ops that made the field tell.
        link: For annotations, the image and the boxes that they belong to.

    >>> bl.Field("image", np.dtype(np.uint8), (None, None, 3))
    Field(image uint8 (None, None, 3))
    """

    kind: Kind
    dtype: np.dtype[Any]
    shape: Shape = ()
    classes: list[str] | None = None
    rate: int | None = None
    channels_first: bool = False
    padding: Padding | None = None
    filler: float | None = 0
    value_range: tuple[float, float] | None = field(default=None, compare=False)
    frame_rate: float | None = None
    link: Link = field(default=Link(), compare=False)

    @property
    def holds_instances(self) -> bool:
        """Whether each row is a stack of masks, one for each object."""
        return self.kind == "mask" and len(self.shape) == 3 and not (self.link.has_channels or self.channels_first)

    @property
    def is_numeric(self) -> bool:
        """Whether rows are numbers or arrays, and not text or bytes."""
        return self.kind not in ("text", "bytes")

    @property
    def is_dense(self) -> bool:
        """Whether rows always stack into one array."""
        return self.is_numeric and None not in self.shape

    @property
    def is_ragged(self) -> bool:
        """Whether rows are arrays that vary along their first axis and no other."""
        return self.is_numeric and self.shape[:1] == (None,) and None not in self.shape[1:]

    @property
    def is_padded(self) -> bool:
        """Whether batches pad this field and add its lengths. Images and masks are resized instead."""
        is_picture = self.kind == "image" or (self.kind == "mask" and not self.holds_instances)
        return self.padding is not None or (self.is_numeric and not is_picture and self.shape[:1] == (None,))

    def replace(self, **changes: Any) -> Self:
        """A copy with these attributes changed."""
        return replace(self, **changes)

    def __str__(self) -> str:
        words: list[str] = [self.kind]
        if self.is_numeric:
            words.append(self.dtype.name)
        if self.shape:
            words.append(str(self.shape))
        if self.classes is not None:
            words.append(f"{len(self.classes):,} class{'es' * (len(self.classes) != 1)}")
        if self.rate is not None:
            words.append(f"{self.rate} Hz")
        return " ".join(words)

    def __repr__(self) -> str:
        return f"Field({self})"


TEXT = Field("text", np.dtype(object))
BYTES = Field("bytes", np.dtype(object))


def class_field(classes: list[str] | None = None) -> Field:
    """The field of one class label a row."""
    return Field("class", np.dtype(np.int64), classes=classes)


def looks_like_image(dtype: np.dtype[Any], shape: Shape) -> bool:
    """Whether rows that nothing else describes are taken for pictures."""
    return dtype == np.uint8 and (len(shape) == 2 or (len(shape) == 3 and shape[2] in (1, 3, 4)))


def array_field(dtype: np.dtype[Any], shape: Shape) -> Field:
    """The field of numeric rows that nothing else describes."""
    return Field("image" if looks_like_image(dtype, shape) else "array", dtype, shape)


def image_field(dtype: np.dtype[Any], shape: Shape) -> Field:
    """The field of values that were a picture: still one, if the shape allows it."""
    if len(shape) == 2 or (len(shape) == 3 and shape[2] in (1, 2, 3, 4)):
        return Field("image", dtype, shape)
    if len(shape) == 3 and shape[0] in (1, 2, 3, 4):
        return Field("image", dtype, shape, channels_first=True)
    return Field("array", dtype, shape)


def main_field(fields: Mapping[str, Field], kind: Kind) -> str | None:
    """The image, audio or class field with the usual name, or else the first of its kind."""
    names = [name for name, field in fields.items() if field.kind == kind and not (kind == "class" and field.shape)]
    usual = "label" if kind == "class" else kind
    return usual if usual in names else next(iter(names), None)


def class_name(field: Field, label: int) -> str:
    """The name of a label, or its number where it has none."""
    return field.classes[label] if field.classes and 0 <= label < len(field.classes) else str(label)


def mirrored_points(names: Sequence[str]) -> tuple[int, ...]:
    """For each named point, the number of its twin on the other side, or its own. As in `left_eye` or `RKnee`."""
    sides = {"left": "right", "right": "left", "l": "r", "r": "l"}
    words = [re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", str(name)) for name in names]
    plain = [[word.lower() for word in own] for own in words]
    twins = [[sides.get(word, word) for word in own] for own in plain]
    is_paired = [
        twin != own and plain.count(own) == 1 == plain.count(twin) for own, twin in zip(plain, twins, strict=True)
    ]
    return tuple(plain.index(twin) if is_paired[number] else number for number, twin in enumerate(twins))
