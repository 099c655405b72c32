"""What a column holds."""

from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np

Kind = Literal["image", "audio", "class", "array", "text", "bytes"]
Shape = tuple[int | None, ...]


class Padding(NamedTuple):
    """How a batch pads rows of unequal length. With no length, it pads to its longest row."""

    length: int | None = None
    value: float = 0


@dataclass(frozen=True, repr=False)
class Field:
    """The type of one row of a column. An axis of `shape` is None where it varies from row to row."""

    kind: Kind
    dtype: np.dtype[Any]
    shape: Shape = ()
    classes: list[str] | None = None
    rate: int | None = None
    channels_first: bool = False
    padding: Padding | None = None

    @property
    def is_numeric(self) -> bool:
        return self.kind not in ("text", "bytes")

    @property
    def is_dense(self) -> bool:
        """Whether rows always stack into one array."""
        return self.is_numeric and None not in self.shape

    @property
    def is_padded(self) -> bool:
        """Whether batches pad this field and add its lengths. Images are resized instead."""
        return self.padding is not None or (self.is_numeric and self.kind != "image" and self.shape[:1] == (None,))

    def replace(self, **changes: Any) -> Self:
        return replace(self, **changes)

    def __str__(self) -> str:
        words: list[str] = [self.kind]
        if self.is_numeric:
            words.append(self.dtype.name)
        if self.shape:
            words.append(str(self.shape))
        if self.classes is not None:
            words.append(f"{len(self.classes):,} classes")
        if self.rate is not None:
            words.append(f"{self.rate} Hz")
        return " ".join(words)

    def __repr__(self) -> str:
        return f"Field({self})"


TEXT = Field("text", np.dtype(object))
BYTES = Field("bytes", np.dtype(object))


def class_field(classes: list[str] | None = None) -> Field:
    return Field("class", np.dtype(np.int64), classes=classes)


def looks_like_image(dtype: np.dtype[Any], shape: Shape) -> bool:
    """Whether rows that nothing else describes are taken for pictures."""
    return dtype == np.uint8 and (len(shape) == 2 or (len(shape) == 3 and shape[2] in (1, 3, 4)))


def array_field(dtype: np.dtype[Any], shape: Shape) -> Field:
    return Field("image" if looks_like_image(dtype, shape) else "array", dtype, shape)


def image_field(dtype: np.dtype[Any], shape: Shape) -> Field:
    """The field of values that were a picture: still one, if the shape allows it."""
    if len(shape) == 2 or (len(shape) == 3 and shape[2] in (1, 2, 3, 4)):
        return Field("image", dtype, shape)
    if len(shape) == 3 and shape[0] in (1, 2, 3, 4):
        return Field("image", dtype, shape, channels_first=True)
    return Field("array", dtype, shape)
