"""Ops that leave each pixel in its place, and change its value or the order of the axes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.core import buffers
from batchline.core.column import Column
from batchline.core.errors import Error
from batchline.core.field import Field
from batchline.core.hashing import RandomStep
from batchline.core.views import Retyped
from batchline.ops.base import Op, OpColumn
from batchline.ops.image import arguments, fields
from batchline.ops.image.arguments import ChannelValues, per_channel, set_arguments
from batchline.ops.image.fields import FLOAT32, KERNEL_DTYPES, SCALE_GAP, AxisOrder, dimensions
from batchline.ops.image.fusion import FusingOp
from batchline.ops.image.recolouring import check_bytes_or_floats, check_gray_or_rgb, joined_to_colours
from batchline.ops.image.renderer import Rendering, Scaling


@dataclass(frozen=True)
class Axes(Op):
    """Declare whether a field is channels first or channels last, if its shape leaves that open. No value moves.

    Args:
        order: "CHW" for channels first, which also suits the frames of a grey video, or "HWC" for channels last.

    >>> bl.Dataset({"bands": np.zeros((5, 13, 64, 64), np.float32)}).map(bands=[bl.Axes("CHW"), bl.Resize((32, 32))])
    Dataset(5 rows; bands: image float32 (13, 32, 32))
    """

    order: str

    keeps_lengths = True

    def __post_init__(self) -> None:
        arguments.choice("order", self.order, ["CHW", "HWC"])

    def output(self, field: Field) -> Field:
        fields.check_image_rank(field)
        if len(field.shape) == 2:
            raise Error("rows with two axes are (height, width) already. Leave it out, or use bl.ChannelsFirst().")
        channels_first = self.order == "CHW"
        is_clip = channels_first and field.kind == "array" and field.is_ragged  # a Loader pads arrays, and no images
        return field.replace(kind="array" if is_clip else "image", channels_first=channels_first)

    def apply(self, batch: NDArray[Any], field: Field, seeds: None) -> NDArray[Any]:
        return batch

    def attach(self, column: Column, step: RandomStep) -> Column:
        return Retyped(column, self.output(column.field))


@dataclass(frozen=True)
class ChannelsFirst(FusingOp):
    """Turn (H, W, C) into (C, H, W), and (H, W) into (1, H, W).

    >>> bl.Dataset({"image": np.zeros((5, 32, 48, 3), np.uint8)}).map(image=bl.ChannelsFirst())
    Dataset(5 rows; image: image uint8 (3, 32, 48))
    """

    def output(self, field: Field) -> Field:
        return AxisOrder(has_channels=True, channels_first=True).shaped(field, *dimensions(field))

    def attach(self, column: Column, step: RandomStep) -> Column:
        return column if column.field.channels_first else joined_to_colours(super().attach(column, step))


@dataclass(frozen=True)
class Normalize(FusingOp):
    """Compute `(x - mean) / std` in float32. uint8 is first scaled to [0, 1], and no other type is.

    Args:
        mean: One number, or one for each channel of an image or each entry of another field's last axis.
        std: The same. Both raise if they are plainly on another scale than the values.

    >>> bl.Dataset({"image": np.uint8([[[0, 255]]])}).map(image=bl.Normalize(0.5, 0.25))[0]["image"]
    array([[-2.,  2.]], dtype=float32)
    """

    mean: ChannelValues = 0
    std: ChannelValues = 1

    keeps_lengths = is_itemwise = True

    def __post_init__(self) -> None:
        mean, std = arguments.channel_values("mean", self.mean), arguments.channel_values("std", self.std)
        set_arguments(self, mean=mean, std=std)
        if not np.all(std):
            raise Error(f"std must not be 0, as it is in {std}.")
        if 1 < np.size(mean) != np.size(std) > 1:
            raise Error(f"mean has {np.size(mean)} values and std has {np.size(std)}. Give one for each channel.")

    def output(self, field: Field) -> Field:
        if field.dtype.kind not in "biuf":
            raise Error("it needs real numbers.")
        axis = self._channel_axis(field)
        if count := 1 if axis is None else field.shape[axis]:
            per_channel("mean or std", np.add(self.mean, self.std), count, FLOAT32)
        result = Field("array", FLOAT32, field.shape) if field.kind == "class" else field.replace(dtype=FLOAT32)
        return result.replace(value_range=self._new_range(field), filler=self._new_filler(field))

    def rendering(self, field: Field) -> Rendering:
        return Rendering(scaling=self._scaling(field))

    def attach(self, column: Column, step: RandomStep) -> Column:
        field = column.field
        order = AxisOrder.if_clear(field)
        is_by_channel = order and (order.has_channels or self._channel_axis(field) is None)
        if is_by_channel and field.dtype in KERNEL_DTYPES and (field.kind == "image" or field.is_dense):
            return joined_to_colours(super().attach(column, step))
        return OpColumn(column, self, step)

    def apply(self, batch: NDArray[Any], field: Field, seeds: None) -> NDArray[Any]:
        """The same arithmetic as the fused kernel's, for any type and shape."""
        offsets, scales = scaling = self._scaling(field)
        if (axis := self._channel_axis(field)) is not None:
            shape = (-1, *[1] * (batch.ndim - axis - 2))
            offsets, scales = (
                per_channel("mean or std", values, batch.shape[axis + 1], float).reshape(shape) for values in scaling
            )
        out = batch if batch.dtype == FLOAT32 else buffers.empty(batch.shape, FLOAT32)
        # Wide numbers may need their precision until the mean is gone.
        np.subtract(batch, offsets, out, dtype=np.result_type(batch.dtype, FLOAT32))
        np.multiply(out, scales, out, dtype=FLOAT32)
        return out

    def _scaling(self, field: Field) -> Scaling:
        white = 255.0 if field.dtype == np.uint8 else 1.0
        return Scaling(np.multiply(self.mean, white), 1 / np.multiply(self.std, white))

    def _channel_axis(self, field: Field) -> int | None:
        """The axis that several means go with. None if there is one mean, or no such axis."""
        count, shape = max(np.size(self.mean), np.size(self.std)), field.shape
        if count == 1 or not shape or (field.kind == "image" and len(shape) == 2):
            return None
        only_last_fits = shape[-1] == count and count not in shape[:-1] and not field.channels_first
        if len(shape) == 3 and (AxisOrder.if_clear(field) or not only_last_fits) and AxisOrder.of(field).channels_first:
            return 0 if shape[0] else None
        return len(shape) - 1 if shape[-1] or field.kind == "image" else None

    def _new_filler(self, field: Field) -> float | None:
        """Silence goes the way of the values. Zero is the filler of fields that state none, and stays."""
        if not field.filler:
            return field.filler
        offsets, scales = (np.asarray(values, FLOAT32) for values in self._scaling(field))
        first, *others = np.unique((np.float32(field.filler) - offsets) * scales).tolist()
        return None if others else float(first)

    def _new_range(self, field: Field) -> tuple[float, float] | None:
        """Where black and white go. Raises if the mean and std were meant for another scale."""
        if (levels := fields.black_and_white(field)) is None:
            return None
        is_bytes, mean, std = field.dtype == np.uint8, np.ravel(self.mean), np.ravel(self.std)
        low, high = (0, 1) if is_bytes else levels
        if mean.max() > high + (high - low) or std.min() > SCALE_GAP * (high - low):
            raise self._too_large(low, high, is_bytes)
        is_for_unit_range = ((mean >= 0) & (mean <= 1) & (std > 0) & (std <= 1)).all()
        only_scales_centred = low < 0 and not mean.any()
        if (
            is_for_unit_range
            and fields.is_picture(field)
            and not (fields.is_unit_range(low, high) or only_scales_centred)
        ):
            raise self._too_small(low, high)
        if low < 0 and mean.size * std.size > 1:
            return None  # each channel may have a range of its own by now, which this op may undo
        ends = (np.array([[low], [high]], float) - mean) / std
        if not is_bytes and low == 0 and not mean.any() and std.min() > 1 and ends.max() > 1:
            return None  # pictures need not fill their type, and `std` may well be their white
        return float(ends.min()), float(ends.max())

    def _too_large(self, low: float, high: float, is_bytes: bool) -> Error:
        found = "uint8 is scaled to [0, 1] first" if is_bytes else f"these values run from {low:.5g} to {high:.5g}"
        remedy = "Normalize only once."
        if fields.is_unit_range(low, high):
            mean, std = (np.divide(values, 255).round(4).tolist() for values in (self.mean, self.std))
            remedy = f"For a mean and std on the scale of 0 to 255, use bl.Normalize({mean}, {std})."
        return Error(f"its mean or std is far too large: {found}. {remedy}")

    def _too_small(self, low: float, high: float) -> Error:
        remedy = "They have been normalised already: keep one bl.Normalize."
        if low == 0 and high >= SCALE_GAP:
            white = f"{high:g}" if high < 1 << 16 else "white"
            remedy = f"Only uint8 is scaled for you. Put bl.Normalize(0, {white}) first, or drop a bl.Cast from uint8."
        return Error(
            f"its mean and std are for values from 0 to 1, and these run from {low:.5g} to {high:.5g}. {remedy}"
        )


@dataclass(frozen=True)
class Invert(Op):
    """Swap dark and light: `255 - x` for uint8, `65535 - x` for uint16, and `1 - x` for floats.

    >>> bl.Dataset({"image": np.uint8([[[0, 55]]])}).map(image=bl.Invert())[0]["image"]
    array([[255, 200]], dtype=uint8)
    """

    keeps_lengths = is_itemwise = True

    def output(self, field: Field) -> Field:
        if field.kind not in ("image", "array") or field.dtype.kind not in "buf":
            raise Error("it needs unsigned integers or floats, whose white is known. Put it before any bl.Cast.")
        if field.filler and field.dtype.kind == "f":
            field = field.replace(filler=float(1 - field.dtype.type(field.filler)))
        if field.value_range is None or field.dtype in (np.uint8, bool):
            return field
        low, high = field.value_range
        white = 1 if field.dtype.kind == "f" else np.iinfo(field.dtype).max
        if white > 1 and high != white:
            raise Error(f"it takes {white:,} for white, and these values end at {high:.5g}. Put it before bl.Cast.")
        fields.check_unit_floats(field)
        return field.replace(value_range=(white - high, white - low))

    def apply(self, batch: NDArray[Any], field: Field, seeds: None) -> Any:
        return np.subtract(1, batch, batch) if batch.dtype.kind == "f" else np.invert(batch, batch)


@dataclass(frozen=True)
class Grayscale(Op):
    """Turn RGB images gray. With one output channel, an (H, W) image stays as it is.

    Args:
        num_output_channels: 1, or 3 for three equal channels.

    >>> bl.Dataset({"image": np.zeros((5, 32, 32, 3), np.uint8)}).map(image=bl.Grayscale())
    Dataset(5 rows; image: image uint8 (32, 32, 1))
    """

    num_output_channels: int = 1

    def __post_init__(self) -> None:
        if self.num_output_channels not in (1, 3):
            raise Error(f"num_output_channels must be 1 or 3, not {self.num_output_channels!r}.")

    def output(self, field: Field) -> Field:
        height, width, channels = dimensions(field)
        check_gray_or_rgb(channels)
        if channels == 1 == self.num_output_channels:
            return field
        return AxisOrder.of(field)._replace(has_channels=True).shaped(field, height, width, self.num_output_channels)

    def attach(self, column: Column, step: RandomStep) -> Column:
        is_gray = dimensions(column.field)[2] == 1 == self.num_output_channels
        return column if is_gray else super().attach(column, step)

    def apply(self, batch: NDArray[Any], field: Field, seeds: None) -> NDArray[Any]:
        from batchline.ops.image.kernels.pixels import grayscale

        order = AxisOrder.of(field)
        height, width, channels = order.split(batch.shape[1:], 1)
        check_gray_or_rgb(channels)
        if channels == 1 == self.num_output_channels:
            return batch
        images, order = order.channels_last(batch), order._replace(has_channels=True)
        shape = len(batch), *order.join(height, width, self.num_output_channels)
        if channels == 1:
            out = buffers.empty(shape, batch.dtype)
            for channel in range(3):
                order.channels_last(out)[..., channel] = images[..., 0]
            return out
        images = fields.to_kernel_dtype(images)
        out = buffers.empty(shape, images.dtype)
        grayscale(images.dtype.type)(images, order.channels_last(out))
        return fields.to_dtype(out, batch.dtype)


@dataclass(frozen=True)
class RandomErasing(Op):
    """Fill a random box in some images.

    Args:
        p: The probability that an image gets a box.
        scale: The lowest and highest share of the image's area that the box takes.
        ratio: The lowest and highest ratio of the box's height to its width.
        value: One number, one for each channel, or "random": uniform levels for uint8, and normal noise for floats.
        inplace: Accepted as in torchvision. It changes nothing, and the stored data is left as it is.

    >>> ds = bl.Dataset({"image": np.zeros((1, 8, 8), np.uint8)})
    >>> int(ds.map(image=bl.RandomErasing(p=1, scale=(0.25, 0.25), ratio=(1, 1), value=1))[0]["image"].sum())
    16
    """

    p: float = 0.5
    scale: Sequence[float] = (0.02, 0.33)
    ratio: Sequence[float] = (0.3, 3.3)
    value: ChannelValues | str = 0
    inplace: bool = False

    is_random = keeps_lengths = True

    def __post_init__(self) -> None:
        if isinstance(self.value, str):
            arguments.choice("value", self.value, ["random"])
        else:
            set_arguments(self, value=arguments.channel_values("value", self.value))
        set_arguments(
            self,
            p=arguments.probability(self.p),
            scale=arguments.interval("scale", self.scale, 0, 1),
            ratio=arguments.positive_interval("ratio", self.ratio),
        )

    def output(self, field: Field) -> Field:
        channels = dimensions(field)[2]
        if isinstance(self.value, str):
            check_bytes_or_floats(field)
            if field.dtype.kind == "f" and field.value_range and field.value_range[1] >= 255:
                raise fields.wrong_scale("its noise has a deviation of 1", *field.value_range)
        elif channels is not None:
            fields.fill_values("value", self.value, field, channels)
        return field

    def apply(self, batch: NDArray[Any], field: Field, seeds: Any) -> NDArray[Any]:
        from batchline.ops.image.kernels.pixels import erase

        order, is_noise = AxisOrder.of(field), isinstance(self.value, str)
        if isinstance(self.value, str):
            pixels = batch.astype(FLOAT32) if batch.dtype == np.float16 else batch  # Numba has no float16
            fill = np.empty(0, pixels.dtype)
        else:
            pixels, channels = fields.as_words(batch), order.split(batch.shape[1:], 1)[2]
            fill = fields.as_words(fields.fill_values("value", self.value, field, channels))
        kernel = erase(pixels.dtype.type, is_noise)
        kernel(order.channels_last(pixels), np.ascontiguousarray(seeds), self.p, self._bounds, fill)
        return fields.to_dtype(pixels, batch.dtype) if is_noise else batch

    @cached_property
    def _bounds(self) -> NDArray[np.float64]:
        return np.array([self.scale, np.log(self.ratio)])
