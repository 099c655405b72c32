"""What a field says about its images: the order of their axes, and the scale of their values."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from batchline.core import buffers
from batchline.core.errors import Error
from batchline.core.field import Field
from batchline.ops.image.arguments import ChannelValues, per_channel

T = TypeVar("T")
ImageSize = tuple[int | None, int | None]  # height and width, each None where it varies

USUAL_CHANNELS = (1, 2, 3, 4)
FLOAT32 = np.dtype(np.float32)
KERNEL_DTYPES = (np.uint8, np.float32)  # those that kernels compute with
SCALE_GAP = 16  # a number this many times the span of the values was meant for another scale: halfway from 1 to 255
ROUNDING = 0.01  # lets typed means and deviations undo each other


class AxisOrder(NamedTuple):
    """Whether images are (H, W), (H, W, C) or (C, H, W)."""

    has_channels: bool
    channels_first: bool

    @classmethod
    def of(cls, field: Field) -> Self:
        """The order of a field's axes. Raises if it holds no images, or if the order is unclear."""
        if order := cls.if_clear(field):
            return order
        check_image_rank(field)
        raise Error(
            "it is unclear which axis holds the channels. Put bl.Axes first: "
            'bl.Axes("CHW") for (channels or frames, height, width), or bl.Axes("HWC") for (height, width, channels).'
        )

    @classmethod
    def if_clear(cls, field: Field) -> Self | None:
        """The order that a field states, or the only one that gives it a usual number of channels."""
        if not _holds_real_arrays(field) or len(field.shape) not in (2, 3) or 0 in field.shape:
            return None
        if len(field.shape) == 2:
            return cls(False, False)
        if field.channels_first or field.kind in ("image", "mask"):
            return cls(True, field.channels_first or field.holds_instances)
        first, last = field.shape[0] in USUAL_CHANNELS, field.shape[2] in USUAL_CHANNELS
        return cls(True, first) if first != last else None

    def split(self, axes: Sequence[T], lone_channel: T) -> tuple[T, T, T]:
        """A shape or strides, as height, width and channels."""
        if self.channels_first:
            return axes[1], axes[2], axes[0]
        return axes[0], axes[1], axes[2] if self.has_channels else lone_channel

    def join(self, height: T, width: T, channels: T) -> tuple[T, ...]:
        """The shape of an image in this order."""
        if self.channels_first:
            return channels, height, width
        return (height, width, channels) if self.has_channels else (height, width)

    def channels_last(self, batch: NDArray[Any]) -> NDArray[Any]:
        """A view of a batch as (images, height, width, channels)."""
        if self.channels_first:
            return batch.transpose(0, 2, 3, 1)
        return batch if self.has_channels else batch[..., None]

    def shaped(self, field: Field, height: int | None, width: int | None, channels: int | None) -> Field:
        """The field with these sizes in this order, which it states if the new shape would not show it."""
        field = field.replace(shape=self.join(height, width, channels), channels_first=self.channels_first)
        return field if self.if_clear(field) == self else field.replace(kind="image")


def _holds_real_arrays(field: Field) -> bool:
    return field.kind in ("image", "array", "mask") and field.dtype.kind in "biuf" and field.dtype.itemsize <= 8


def check_image_rank(field: Field) -> None:
    """Raise unless the rows are real numbers along two or three axes."""
    if not _holds_real_arrays(field):
        raise Error("it needs images, or arrays of numbers.")
    if len(field.shape) not in (2, 3) or 0 in field.shape:
        raise Error("it needs rows shaped (height, width) or (height, width, channels). Put bl.Reshape first.")


def dimensions(field: Field) -> tuple[int | None, int | None, int | None]:
    """The height, width and channel count of a field's images."""
    return AxisOrder.of(field).split(field.shape, 1)


def is_picture(field: Field) -> bool:
    """Whether the values are levels of light. An array of one or two axes may as well hold counts or flags."""
    return field.kind == "image" or (len(field.shape) == 3 and (bool(field.value_range) or field.dtype == np.uint16))


def black_and_white(field: Field) -> tuple[float, float] | None:
    """The lowest and highest level, where earlier ops or an integer picture's type tell."""
    if field.dtype == np.uint8:
        return 0, 255
    if field.value_range is None and field.dtype.kind in "iu" and is_picture(field):
        return 0, np.iinfo(field.dtype).max
    return field.value_range


def is_unit_range(low: float, high: float) -> bool:
    """Whether a range lies within [0, 1]."""
    return low >= -ROUNDING and high <= 1 + ROUNDING


def check_unit_floats(field: Field) -> None:
    """Raise if the field's floats are known to reach beyond [0, 1]."""
    if field.dtype.kind == "f" and field.value_range and not is_unit_range(*field.value_range):
        raise wrong_scale("it takes floats to be from 0 to 1", *field.value_range)


def wrong_scale(expectation: str, low: float, high: float) -> Error:
    """The error of an op that expects another scale than these levels, which a Cast or a Normalize left."""
    remedy = f"Put it before bl.Cast, or put bl.Normalize(0, {high:g}) first."
    is_normalized = low < 0 or high < SCALE_GAP
    return Error(
        f"{expectation}, and these values run from {low:.5g} to {high:.5g}. "
        + ("Put it before bl.Normalize." if is_normalized else remedy)
    )


def fill_values(name: str, fill: ChannelValues, field: Field, channels: int) -> NDArray[Any]:
    """A fill for each channel, in the field's dtype. Raises if it was plainly meant for another scale."""
    if field.dtype.kind == "f" and field.value_range:
        (low, high), most = field.value_range, np.max(fill)
        if most > high + SCALE_GAP * (high - low) or (0 < most < 1 and low == 0 and high >= 255):
            raise Error(f"{name}={fill} is on another scale than these values, which run from {low:.5g} to {high:.5g}.")
    return per_channel(name, fill, channels, field.dtype)


def as_words(array: NDArray[Any]) -> NDArray[Any]:
    """The same bits as unsigned integers. Pixels that are only moved need no type but their size."""
    return array.view(f"u{array.itemsize}")


def to_kernel_dtype(batch: NDArray[Any]) -> NDArray[Any]:
    """The batch itself if kernels compute with its dtype, and otherwise a float32 copy."""
    return batch if batch.dtype in KERNEL_DTYPES else to_dtype(batch, FLOAT32)


def to_dtype(batch: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """The batch in another dtype. For integers it is rounded, and clipped to what they hold."""
    if batch.dtype == dtype:
        return batch
    if dtype.kind != "f":
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        # As a float, the highest 64-bit integer would round up and overflow.
        batch = np.rint(batch, dtype=np.float64).clip(low, high if dtype.itemsize < 8 else np.nextafter(high, 0.0))
    out = buffers.empty(batch.shape, dtype)
    out[...] = batch
    return out
