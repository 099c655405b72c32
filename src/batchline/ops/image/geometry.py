"""Geometric ops: resizing, cropping and flipping. They only change each row's plan, which `renderer` then draws."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from batchline.core.errors import Error
from batchline.core.field import Field
from batchline.ops.image import arguments, plan
from batchline.ops.image.arguments import set_arguments
from batchline.ops.image.fields import (
    AxisOrder,
    ImageSize,
    dimensions,
)
from batchline.ops.image.fusion import FusingOp
from batchline.ops.image.motions import GeometricOp, checked_fill
from batchline.ops.image.plan import Geometry, Plans
from batchline.ops.image.renderer import Border, Rendering

# With antialiasing, and without.
FILTERS = {
    "bilinear": (plan.BILINEAR, plan.ALIASED_BILINEAR),
    "bicubic": (plan.BICUBIC, plan.ALIASED_BICUBIC),
    "nearest": (plan.NEAREST, plan.NEAREST),
    "nearest-exact": (plan.NEAREST_EXACT, plan.NEAREST_EXACT),
}


class PlannedOp(GeometricOp, FusingOp):
    """A geometric op that neither rotates nor shears. A subclass gives `move`, which changes each row's plan."""

    changes_plans = True

    @abstractmethod
    def new_size(self, height: int | None, width: int | None) -> ImageSize:
        """The size that images of this size get. Raises if the op does not fit them."""

    def output(self, field: Field) -> Field:
        height, width, channels = dimensions(field)
        return AxisOrder.of(field).shaped(field, *self.new_size(height, width), channels)

    def geometry(self, sizes: ArrayLike, seeds: Any) -> Geometry:
        plans = plan.whole_images(np.asarray(sizes))
        self.move(plans, np.ascontiguousarray(seeds) if self.is_random else None)
        return plan.geometry_of(plans)


@dataclass(frozen=True)
class Resize(PlannedOp):
    """Resize images.

    Args:
        size: `(height, width)`, or the length of the shorter side. None leaves it to `max_size`.
        interpolation: "bilinear", "bicubic", "nearest" or "nearest-exact", or torchvision's or Pillow's constant.
        max_size: The most that the longer side may be, if `size` is not a pair.
        antialias: Whether shrinking averages over all the pixels, as Pillow does.

    >>> bl.Dataset({"image": np.zeros((5, 40, 60, 3), np.uint8)}).map(image=bl.Resize(20))
    Dataset(5 rows; image: image uint8 (20, 30, 3))
    """

    size: int | Sequence[int] | None
    interpolation: Any = "bilinear"
    max_size: int | None = None
    antialias: bool = True

    def __post_init__(self) -> None:
        if isinstance(self.interpolation, int) and self.interpolation > max(arguments.PILLOW_FILTERS):
            raise Error(f"Give Resize its size as one argument, (height, width): {(self.size, self.interpolation)}.")
        sides = () if self.size is None else arguments.pixel_counts("size", self.size, [1, 2], 1)
        if self.max_size is not None:
            if len(sides) == 2:
                raise Error("max_size goes with one number as size, not with (height, width).")
            set_arguments(self, max_size=arguments.pixel_counts("max_size", self.max_size, [1], sum(sides) + 1)[0])
        elif not sides:
            raise Error("Resize needs a size or a max_size.")
        interpolation = arguments.interpolation_name(self.interpolation, list(FILTERS))
        set_arguments(self, size=sides[0] if len(sides) == 1 else sides or None, interpolation=interpolation)

    def new_size(self, height: int | None, width: int | None) -> ImageSize:
        new_height, new_width, shorter, longest = self._limits
        if new_height:
            return new_height, new_width
        return plan.fitted_size(height, width, shorter, longest) if height and width else (None, None)

    def rendering(self, field: Field) -> Rendering:
        return Rendering(FILTERS[self.interpolation][not self.antialias])

    def move(self, plans: Plans, seeds: None) -> None:
        from batchline.ops.image.kernels.planning import resize

        resize(plans, *self._limits)

    @property
    def _limits(self) -> tuple[int, int, int, int]:
        """Height, width, shorter side and longest side, with zero for those left open."""
        if isinstance(self.size, Sequence):
            return self.size[0], self.size[1], 0, 0
        return 0, 0, self.size or 0, self.max_size or 0


@dataclass(frozen=True)
class CenterCrop(PlannedOp):
    """Keep the middle of each image. One that is too small is padded with zeros.

    Args:
        size: `(height, width)`, or one number for a square.

    >>> bl.Dataset({"image": np.arange(16, dtype=np.uint8).reshape(1, 4, 4)}).map(image=bl.CenterCrop(2))[0]["image"]
    array([[ 5,  6],
           [ 9, 10]], dtype=uint8)
    """

    size: Any

    def __post_init__(self) -> None:
        set_arguments(self, size=arguments.height_and_width(self.size))

    def new_size(self, height: int | None, width: int | None) -> ImageSize:
        return self.size[0], self.size[1]

    def rendering(self, field: Field) -> Rendering:
        height, width, _ = dimensions(field)
        fits = (height or 0) >= self.size[0] and (width or 0) >= self.size[1]
        return Rendering(border=None if fits else Border())

    def move(self, plans: Plans, seeds: None) -> None:
        from batchline.ops.image.kernels.planning import center_crop

        center_crop(plans, *self.size)


@dataclass(frozen=True)
class RandomCrop(PlannedOp):
    """Pad each image, then keep a window at a random place.

    Args:
        size: `(height, width)`, or one number for a square.
        padding: One number, `(left and right, top and bottom)` or `(left, top, right, bottom)`.
        pad_if_needed: Whether an image that is still too small is padded further. Otherwise it raises.
        fill: The value of constant padding: one number, or one for each channel.
        padding_mode: "constant", "edge", "reflect" or "symmetric", as in `numpy.pad`.

    >>> bl.Dataset({"image": np.zeros((5, 32, 32, 3), np.uint8)}).map(image=bl.RandomCrop(28, padding=4))
    Dataset(5 rows; image: image uint8 (28, 28, 3))
    """

    size: Any
    padding: Any = 0
    pad_if_needed: bool = False
    fill: Any = 0
    padding_mode: str = "constant"

    is_random = draws_position = True

    def __post_init__(self) -> None:
        padding = arguments.pixel_counts("padding", 0 if self.padding is None else self.padding, [1, 2, 4], 0)
        set_arguments(
            self,
            size=arguments.height_and_width(self.size),
            padding=padding if len(padding) > 1 else padding[0],
            pad_if_needed=bool(self.pad_if_needed),
            **checked_fill(self.fill),
            padding_mode=arguments.choice("padding_mode", self.padding_mode, plan.PADDING_MODES),
        )

    def new_size(self, height: int | None, width: int | None) -> ImageSize:
        for length, (size, before, after) in zip((height, width), self._sides, strict=True):
            if length and length + before + after < size and not self.pad_if_needed:
                raise self._too_small(height, width)
        return self.size[0], self.size[1]

    def rendering(self, field: Field) -> Rendering:
        pads = self.pad_if_needed or np.any(self.padding)
        return Rendering(border=Border(plan.PADDING_MODES.index(self.padding_mode), self.fill) if pads else None)

    def move(self, plans: Plans, seeds: Any) -> None:
        from batchline.ops.image.kernels.planning import random_crop

        if (misfit := random_crop(plans, seeds, self._sides, self.pad_if_needed)) >= 0:
            raise self._too_small(*plans["length"][misfit])

    @cached_property
    def _sides(self) -> NDArray[np.int64]:
        left, top, right, bottom = np.resize(self.padding, 4)
        return np.array([(self.size[0], top, bottom), (self.size[1], left, right)])

    def _too_small(self, height: int | None, width: int | None) -> Error:
        return Error(
            f"an image of size ({height}, {width}) is too small for a crop of {self.size}. "
            "Put bl.Resize first, or pass pad_if_needed=True."
        )


@dataclass(frozen=True)
class RandomResizedCrop(PlannedOp):
    """Crop a random box from each image, and resize it.

    Args:
        size: The result's `(height, width)`, or one number for a square.
        scale: The lowest and highest share of the image's area that the box takes.
        ratio: The lowest and highest ratio of the box's width to its height.
        interpolation: As for `Resize`.
        antialias: As for `Resize`.

    >>> bl.Dataset({"image": np.zeros((5, 40, 60, 3), np.uint8)}).map(image=bl.RandomResizedCrop(24, scale=(0.5, 1)))
    Dataset(5 rows; image: image uint8 (24, 24, 3))
    """

    size: Any
    scale: Sequence[float] = (0.08, 1.0)
    ratio: Sequence[float] = (3 / 4, 4 / 3)
    interpolation: Any = "bilinear"
    antialias: bool = True

    is_random = draws_position = True

    def __post_init__(self) -> None:
        set_arguments(
            self,
            size=arguments.height_and_width(self.size),
            scale=arguments.interval("scale", self.scale, 0),
            ratio=arguments.positive_interval("ratio", self.ratio),
            interpolation=arguments.interpolation_name(self.interpolation, list(FILTERS)),
        )

    def new_size(self, height: int | None, width: int | None) -> ImageSize:
        return self.size[0], self.size[1]

    def rendering(self, field: Field) -> Rendering:
        return Rendering(FILTERS[self.interpolation][not self.antialias])

    def move(self, plans: Plans, seeds: Any) -> None:
        from batchline.ops.image.kernels.planning import random_resized_crop

        random_resized_crop(plans, seeds, self._bounds, *self.size)

    @cached_property
    def _bounds(self) -> NDArray[np.float64]:
        return np.array([self.scale, np.log(self.ratio)])


@dataclass(frozen=True)
class RandomFlip(PlannedOp):
    """Swap left and right in some images.

    Args:
        p: The probability that an image is flipped.

    >>> bl.Dataset({"image": np.uint8([[[1, 2, 3]]])}).map(image=bl.RandomFlip(p=1))[0]["image"]
    array([[3, 2, 1]], dtype=uint8)
    """

    p: float = 0.5

    is_random = keeps_lengths = True
    axis = 1

    def __post_init__(self) -> None:
        p = arguments.probability(self.p)
        set_arguments(self, p=p, draws_position=0 < p < 1)

    def new_size(self, height: int | None, width: int | None) -> ImageSize:
        return height, width

    def output(self, field: Field) -> Field:
        AxisOrder.of(field)  # raises unless the field holds images
        return field

    def move(self, plans: Plans, seeds: Any) -> None:
        from batchline.ops.image.kernels.planning import random_flip

        random_flip(plans, seeds, self.p, self.axis)


class RandomHorizontalFlip(RandomFlip):
    """`RandomFlip` under torchvision's name.

    Args:
        p: The probability that an image is flipped.

    >>> bl.Dataset({"image": np.uint8([[[1, 2, 3]]])}).map(image=bl.RandomHorizontalFlip(p=1))[0]["image"]
    array([[3, 2, 1]], dtype=uint8)
    """


class RandomVerticalFlip(RandomFlip):
    """Swap top and bottom in some images.

    Args:
        p: The probability that an image is flipped.

    >>> bl.Dataset({"image": np.uint8([[[1], [2]]])}).map(image=bl.RandomVerticalFlip(p=1))[0]["image"].ravel()
    array([2, 1], dtype=uint8)
    """

    axis = 0
