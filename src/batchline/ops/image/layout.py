"""Which of a field's axes are height, width and channels."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self, TypeVar

from numpy.typing import NDArray

from batchline.core.errors import Error
from batchline.core.field import Field

T = TypeVar("T")
Size = tuple[int | None, int | None]

USUAL_CHANNELS = (1, 2, 3, 4)


class Layout(NamedTuple):
    has_channels: bool
    channels_first: bool

    @classmethod
    def of(cls, field: Field) -> Self:
        """Raises unless the field can be taken for images."""
        if field.kind not in ("image", "array") or field.dtype.kind not in "biuf" or field.dtype.itemsize > 8:
            raise Error("it needs images, or arrays of numbers.")
        if len(field.shape) not in (2, 3) or 0 in field.shape:
            raise Error("it needs rows shaped (height, width) or (height, width, channels). Put bl.Reshape first.")
        if len(field.shape) == 2:
            return cls(False, False)
        # An array can be (3, 32, 32) without saying so.
        planar = field.shape[0] in USUAL_CHANNELS and field.shape[2] not in (*USUAL_CHANNELS, None)
        return cls(True, field.channels_first or (planar and field.kind == "array"))

    def split(self, axes: Sequence[T], lone_channel: T) -> tuple[T, T, T]:
        """A shape or strides, as height, width and channels."""
        if self.channels_first:
            return axes[1], axes[2], axes[0]
        return axes[0], axes[1], axes[2] if self.has_channels else lone_channel

    def join(self, height: T, width: T, channels: T) -> tuple[T, ...]:
        if self.channels_first:
            return channels, height, width
        return (height, width, channels) if self.has_channels else (height, width)

    def channels_last(self, batch: NDArray[Any]) -> NDArray[Any]:
        """A view of a batch as (images, height, width, channels)."""
        if self.channels_first:
            return batch.transpose(0, 2, 3, 1)
        return batch if self.has_channels else batch[..., None]


def dimensions(field: Field) -> tuple[int | None, int | None, int | None]:
    return Layout.of(field).split(field.shape, 1)


def with_size(field: Field, size: Size) -> Field:
    layout = Layout.of(field)
    field = field.replace(shape=layout.join(*size, dimensions(field)[2]), channels_first=layout.channels_first)
    # An array cut to a few rows must not be taken for planes.
    return field if Layout.of(field) == layout else field.replace(kind="image")
