"""Warps: geometric ops that tilt the axes. Each draws a matrix for each row, and one kernel paints them all."""

from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from batchline.core import buffers
from batchline.core.field import Field
from batchline.ops.image.arguments import ChannelValues
from batchline.ops.image.fields import AxisOrder, as_words, dimensions, fill_values, to_dtype, to_kernel_dtype
from batchline.ops.image.motions import GeometricOp
from batchline.ops.image.plan import Geometry


class Warps(NamedTuple):
    """Where each row's pixels come from."""

    inverses: NDArray[np.float64]  # (rows, 2, 3): from an output pixel's column and row to those of its source
    sizes: NDArray[np.int64]  # (rows, 2): the height and width of each output


def affine_warps(
    sizes: NDArray[np.int64],
    *,
    angle: ArrayLike = 0,
    translate: ArrayLike = 0,
    scale: ArrayLike = 1,
    shear: ArrayLike = 0,
    center: ArrayLike | None = None,
) -> Warps:
    """The warps of torchvision's `affine`, whose angle is clockwise. Each argument is for all rows, or for each."""
    count = len(sizes)
    turn, (shear_x, shear_y) = np.radians(angle), np.broadcast_to(np.radians(shear), (count, 2)).T
    yy, yx = np.cos(turn - shear_y) / np.cos(shear_y), -np.sin(turn - shear_y) / np.cos(shear_y)
    xx, xy = np.cos(turn) + yx * np.tan(shear_x), np.sin(turn) + yy * np.tan(shear_x)
    linear = (np.array([xx, xy, yx, yy]) / scale).T.reshape(count, 2, 2)
    fixed = np.broadcast_to(sizes[:, ::-1] / 2 if center is None else center, (count, 2)) - 0.5
    shift = fixed[..., None] - linear @ (fixed + translate)[..., None]
    return Warps(np.concatenate([linear, shift], axis=2), sizes)


class WarpingOp(GeometricOp):
    """A geometric op that the warp kernel paints. A subclass gives `warps`, `interpolation` and `fill`."""

    interpolation: Any
    fill: ChannelValues

    @abstractmethod
    def warps(self, sizes: NDArray[np.int64], seeds: Any) -> Warps:
        """The warps of images with these rows of (height, width)."""

    def output(self, field: Field) -> Field:
        if (channels := dimensions(field)[2]) is not None:
            fill_values("fill", self.fill, field, channels)
        return field

    def geometry(self, sizes: ArrayLike, seeds: Any) -> Geometry:
        inverses, sizes = self.warps(np.array(sizes, np.int64), seeds)
        linear = np.linalg.inv(inverses[:, :, :2])
        shift = 0.5 - linear @ (inverses[:, :, 2:] + 0.5)  # the kernels count from the first pixel's centre
        return Geometry(np.concatenate([linear, shift], axis=2), sizes)

    def apply(self, batch: NDArray[Any], field: Field, seeds: Any) -> NDArray[Any]:
        size = AxisOrder.of(field).split(batch.shape[1:], 1)[:2]
        return warp(batch, field, self.warps(np.full((len(batch), 2), size), seeds), self.interpolation, self.fill)


def warp(batch: NDArray[Any], field: Field, warps: Warps, interpolation: str, fill: ChannelValues) -> NDArray[Any]:
    """A new batch with each image warped."""
    from batchline.ops.image.kernels.pixels import warp

    order, blends = AxisOrder.of(field), not interpolation.startswith("nearest")
    convert = to_kernel_dtype if blends else as_words
    images, outside = convert(batch), convert(fill_values("fill", fill, field, order.split(batch.shape[1:], 1)[2]))
    out = buffers.empty(images.shape, images.dtype)
    warp(images.dtype.type, blends)(order.channels_last(images), order.channels_last(out), warps.inverses, outside)
    return to_dtype(out, batch.dtype) if blends else out.view(batch.dtype)
