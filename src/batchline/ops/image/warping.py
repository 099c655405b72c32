"""Warps: geometric ops that tilt the axes. Each draws a matrix for each row, and one kernel paints them all."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from batchline.core import buffers
from batchline.core.field import Field
from batchline.ops.image import arguments
from batchline.ops.image.arguments import set_arguments
from batchline.ops.image.fields import AxisOrder, as_words, dimensions, fill_values, to_dtype, to_kernel_dtype
from batchline.ops.image.motions import GeometricOp, between, checked_fill
from batchline.ops.image.plan import Geometry
from batchline.ops.seeds import unit_draws

TAPS = {"nearest": 1, "nearest-exact": 1, "bilinear": 2, "bicubic": 4}  # source pixels a side, for one output pixel
TO_CENTRES = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])  # from a pixel's column and row to its centre's x and y
FROM_CENTRES = np.linalg.inv(TO_CENTRES)


class Warps(NamedTuple):
    """Where each row's pixels come from."""

    inverses: NDArray[np.float64]  # (rows, 2 or 3, 3): from an output pixel's column and row to its source's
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
    fill: Any  # None is 0, except that a bilinear edge is darkened once and not twice

    @abstractmethod
    def warps(self, sizes: NDArray[np.int64], seeds: Any) -> Warps:
        """The warps of images with these rows of (height, width)."""

    def output(self, field: Field) -> Field:
        if (channels := dimensions(field)[2]) is not None:
            fill_values("fill", self.fill or 0, field, channels)
        return field

    def geometry(self, sizes: ArrayLike, seeds: Any) -> Geometry:
        inverses, sizes = self.warps(np.array(sizes, np.int64), seeds)
        square = np.tile(np.eye(3), (len(inverses), 1, 1))
        square[:, : inverses.shape[1]] = inverses
        return Geometry((TO_CENTRES @ np.linalg.inv(square) @ FROM_CENTRES)[:, : inverses.shape[1]], sizes)

    def apply(self, batch: NDArray[Any], field: Field, seeds: Any) -> Any:
        return self.paint(batch, field, seeds, self.interpolation, self.fill)

    def paint(self, batch: NDArray[Any], field: Field, seeds: Any, interpolation: str, fill: Any) -> Any:
        """As `apply`, with another interpolation and fill. Rows that come out in several sizes make a list."""
        size = AxisOrder.of(field).split(batch.shape[1:], 1)[:2]
        inverses, sizes = warps = self.warps(np.full((len(batch), 2), size), seeds)
        if len(sizes) < 2 or (sizes == sizes[0]).all():
            return warp(batch, field, warps, interpolation, fill)
        rows = zip(batch[:, None], map(Warps, inverses[:, None], sizes[:, None]), strict=True)
        return [warp(image, field, own, interpolation, fill)[0] for image, own in rows]


def warp(batch: NDArray[Any], field: Field, warps: Warps, interpolation: str, fill: Any) -> NDArray[Any]:
    """The images warped, all to one size. If that is their own it works in place, and an identity costs nothing."""
    from batchline.ops.image.kernels import warps as kernels

    order, taps = AxisOrder.of(field), TAPS[interpolation]
    height, width, channels = order.split(batch.shape[1:], 1)
    new_height, new_width = warps.sizes[0].tolist() if len(batch) else (height, width)
    shape = len(batch), *order.join(new_height, new_width, channels)
    convert = to_kernel_dtype if taps > 1 else as_words
    images, outside = (
        convert(np.require(batch, requirements=["C", "W"])),
        convert(fill_values("fill", fill or 0, field, channels)),
    )
    out = images if shape == images.shape else buffers.empty(shape, images.dtype)
    lanes = 3 if images.dtype == np.uint8 and channels == 3 and not order.channels_first else 1
    kernel = kernels.warp(images.dtype.type, lanes, taps)
    inverses = np.ascontiguousarray(warps.inverses)
    kernel(order.channels_last(images), order.channels_last(out), inverses, outside, fill is not None)
    if taps == 1 or out.dtype == batch.dtype:
        return out.view(batch.dtype)
    result = to_dtype(out, batch.dtype)
    if result.shape == batch.shape:  # float32 has also rounded the rows that were passed over
        is_still = (inverses == np.eye(inverses.shape[1], 3)).all((1, 2))
        result[is_still] = batch[is_still]
    return result


@dataclass(frozen=True)
class RandomAffine(WarpingOp):
    """Rotate, shift, scale and shear each image by random amounts, and keep its size.

    Args:
        degrees: The lowest and highest clockwise angle, or one number for as far in either direction.
        translate: The largest shift across and down, as shares of the width and the height.
        scale: The lowest and highest magnification.
        shear: Angles as for `degrees`, which shear across. A third and fourth shear down.
        interpolation: "nearest", "bilinear" or "bicubic".
        fill: The value outside the image: one number, or one for each channel.
        center: The `(x, y)` that rotation, scale and shear leave in place. By default, the middle.

    >>> ds = bl.Dataset({"image": np.uint8([[[1, 2], [3, 4]]])})
    >>> ds.map(image=bl.RandomAffine(degrees=(90, 90)))[0]["image"]
    array([[3, 1],
           [4, 2]], dtype=uint8)
    """

    degrees: Any
    translate: Sequence[float] | None = None
    scale: Sequence[float] | None = None
    shear: Any = None
    interpolation: Any = "nearest"
    fill: Any = 0
    center: Sequence[float] | None = None

    is_random = draws_position = keeps_lengths = True

    def __post_init__(self) -> None:
        set_arguments(
            self,
            degrees=arguments.angle_ranges("degrees", self.degrees, [2]),
            translate=None if self.translate is None else arguments.numbers("translate", self.translate, [2], 0, 1),
            scale=None if self.scale is None else arguments.positive_interval("scale", self.scale),
            shear=None if self.shear is None else arguments.angle_ranges("shear", self.shear, [2, 4]),
            interpolation=arguments.interpolation_name(self.interpolation, list(TAPS)),
            **checked_fill(self.fill),
            center=None if self.center is None else arguments.numbers("center", self.center, [2]),
        )

    def warps(self, sizes: NDArray[np.int64], seeds: Any) -> Warps:
        from batchline.ops.image.kernels.planning import random_affine

        centers = sizes[:, ::-1] / 2 if self.center is None else np.full(sizes.shape, self.center, float)
        inverses = np.empty((len(sizes), 6))
        random_affine(inverses, np.ascontiguousarray(seeds), self._bounds, sizes, np.ascontiguousarray(centers))
        return Warps(inverses.reshape(-1, 2, 3), sizes)

    @cached_property
    def _bounds(self) -> NDArray[np.float64]:
        across, down = self.translate or (0, 0)
        shear = (*(self.shear or ()), 0, 0, 0, 0)
        ranges = [self.degrees, shear[:2], shear[2:4], (-across, across), (-down, down), self.scale or (1, 1)]
        return np.array(ranges, float)


@dataclass(frozen=True)
class RandomRotation(WarpingOp):
    """Rotate each image by a random angle.

    Args:
        degrees: The lowest and highest counter-clockwise angle, or one number for as far in either direction.
        interpolation: "nearest", "bilinear" or "bicubic".
        expand: Whether the image grows to hold its corners. Otherwise it keeps its size.
        center: The `(x, y)` that stays in place. By default, the middle.
        fill: The value outside the image: one number, or one for each channel.

    >>> ds = bl.Dataset({"image": np.uint8([[[1, 2], [3, 4]]])})
    >>> ds.map(image=bl.RandomRotation((90, 90)))[0]["image"]
    array([[2, 4],
           [1, 3]], dtype=uint8)
    """

    degrees: Any
    interpolation: Any = "nearest"
    expand: bool = False
    center: Sequence[float] | None = None
    fill: Any = 0

    is_random = draws_position = True

    def __post_init__(self) -> None:
        set_arguments(
            self,
            degrees=arguments.angle_ranges("degrees", self.degrees, [2]),
            interpolation=arguments.interpolation_name(self.interpolation, list(TAPS)),
            center=None if self.center is None else arguments.numbers("center", self.center, [2]),
            keeps_lengths=not self.expand,
            **checked_fill(self.fill),
        )

    def output(self, field: Field) -> Field:
        field = super().output(field)
        return AxisOrder.of(field).shaped(field, None, None, dimensions(field)[2]) if self.expand else field

    def warps(self, sizes: NDArray[np.int64], seeds: Any) -> Warps:
        angles = between(self.degrees[0], self.degrees[1], unit_draws(seeds, 1)[:, 0])
        inverses, _ = warps = affine_warps(sizes, angle=-angles, center=self.center)
        if not self.expand:
            return warps
        # As in torchvision, the corners are rounded outwards, and the middles of the two frames coincide.
        linear, sides = inverses[:, :, :2], sizes[:, ::-1, None]
        middle, reach = linear @ (sides / 2 - 0.5) + inverses[:, :, 2:] + 0.5, np.abs(linear) @ sides / 2
        new_sides = np.ceil((middle + reach).round(4)) - np.floor((middle - reach).round(4))
        if self.center is None:
            new_sides = np.where(angles[:, None, None] % 90, new_sides, np.rint(2 * reach))
        inverses[:, :, 2:] += linear @ (sides - new_sides) / 2
        return Warps(inverses, new_sides[:, ::-1, 0].astype(np.int64))


@dataclass(frozen=True)
class RandomPerspective(WarpingOp):
    """In some images, pull each corner inwards by a random amount, as if the image were seen at a slant.

    Args:
        distortion_scale: The farthest that a corner moves, as a share of half the width and half the height.
        p: The probability that an image is warped.
        interpolation: "nearest", "bilinear" or "bicubic".
        fill: The value outside the image: one number, or one for each channel.

    >>> bl.Dataset({"image": np.zeros((5, 40, 60, 3), np.uint8)}).map(image=bl.RandomPerspective(0.3))
    Dataset(5 rows; image: image uint8 (40, 60, 3))
    """

    distortion_scale: float = 0.5
    p: float = 0.5
    interpolation: Any = "bilinear"
    fill: Any = 0

    is_random = draws_position = keeps_lengths = True

    def __post_init__(self) -> None:
        set_arguments(
            self,
            distortion_scale=arguments.numbers("distortion_scale", self.distortion_scale, [1], 0, 1)[0],
            p=arguments.probability(self.p),
            interpolation=arguments.interpolation_name(self.interpolation, list(TAPS)),
            **checked_fill(self.fill),
        )

    def warps(self, sizes: NDArray[np.int64], seeds: Any) -> Warps:
        draws, sides, far = unit_draws(seeds, 9), sizes[:, None, ::-1], np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
        pulls = np.floor(draws[:, 1:].reshape(-1, 4, 2) * (np.floor(self.distortion_scale * (sides // 2)) + 1))
        corners = far * (sides - 1)
        before, after = _from_basis(corners), _from_basis(corners + pulls * (1 - 2 * far))
        # Three corners in one line, as in an image one pixel wide, fit no perspective.
        is_warped = (draws[:, 0] < self.p) & (np.abs(np.linalg.det(before) * np.linalg.det(after)) > 0.5)
        inverses = np.tile(np.eye(3), (len(sizes), 1, 1))
        inverses[is_warped] = FROM_CENTRES @ before[is_warped] @ np.linalg.inv(after[is_warped]) @ TO_CENTRES
        return Warps(inverses, sizes)


def _from_basis(corners: NDArray[Any]) -> NDArray[Any]:
    """The perspectives that take (1, 0, 0), (0, 1, 0), (0, 0, 1) and (1, 1, 1) to each row's four corners."""
    points = np.concatenate([corners, np.ones((len(corners), 4, 1))], axis=2)
    weights = np.rint(np.linalg.det(points[:, [[3, 1, 2], [0, 3, 2], [0, 1, 3]]]))
    return np.asarray(points[:, :3].swapaxes(1, 2) * weights[:, None])
