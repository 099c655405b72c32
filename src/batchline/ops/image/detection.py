"""The geometric ops of detection and segmentation recipes, which give each image a size or a window of its own."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from batchline.core.column import Column
from batchline.core.errors import Error, whole_number
from batchline.core.field import Field
from batchline.core.hashing import RandomStep
from batchline.core.ragged import Ragged
from batchline.core.rows import Rows
from batchline.ops.image import arguments, plan
from batchline.ops.image.arguments import set_arguments
from batchline.ops.image.fields import ImageSize
from batchline.ops.image.geometry import FILTERS, PlannedOp
from batchline.ops.image.motions import between, checked_fill
from batchline.ops.image.plan import Plans
from batchline.ops.image.renderer import Border, Rendering
from batchline.ops.seeds import unit_draws


class _RescalingOp(PlannedOp):
    """Resizes each image to the size that `scaled` gives it."""

    interpolation: Any
    antialias: bool

    is_random = draws_position = True

    @abstractmethod
    def scaled(self, sizes: Rows, seeds: Any) -> NDArray[Any]:
        """The new height and width of each image. Fractions are cut off."""

    def __post_init__(self) -> None:
        set_arguments(self, interpolation=arguments.interpolation_name(self.interpolation, list(FILTERS)))

    def new_size(self, height: int | None, width: int | None) -> ImageSize:
        return None, None

    def rendering(self, field: Field) -> Rendering:
        return Rendering(FILTERS[self.interpolation][not self.antialias])

    def move(self, plans: Plans, seeds: Any) -> None:
        from batchline.ops.image.kernels.planning import resize_each

        resize_each(plans, np.maximum(self.scaled(plans["length"], seeds), 1).astype(np.int64, order="C"))


@dataclass(frozen=True)
class RandomShortestSize(_RescalingOp):
    """Resize each image so that its shorter side has one of several lengths.

    Args:
        min_size: The lengths to choose from, or one length.
        max_size: The most that the longer side may be.
        interpolation: As for `Resize`.
        antialias: As for `Resize`.

    >>> ds = bl.Dataset({"image": np.zeros((5, 40, 60, 3), np.uint8)})
    >>> ds.map(image=bl.RandomShortestSize([80, 100], max_size=90))[0]["image"].shape
    (60, 90, 3)
    """

    min_size: Any
    max_size: int | None = None
    interpolation: Any = "bilinear"
    antialias: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        longest = None if self.max_size is None else arguments.pixel_counts("max_size", self.max_size, [1], 1)[0]
        set_arguments(self, min_size=arguments.pixel_counts("min_size", self.min_size, [], 1), max_size=longest)

    def scaled(self, sizes: Rows, seeds: Any) -> NDArray[Any]:
        shorter = np.take(self.min_size, (unit_draws(seeds, 1) * len(self.min_size)).astype(np.int64))
        most = (self.max_size or np.inf) / sizes.max(1, keepdims=True)
        return np.asarray(sizes * np.minimum(shorter / sizes.min(1, keepdims=True), most))


@dataclass(frozen=True)
class RandomResize(_RescalingOp):
    """Resize each image so that its shorter side has a random length.

    Args:
        min_size: The least length.
        max_size: The upper bound, which is itself never drawn.
        interpolation: As for `Resize`.
        antialias: As for `Resize`.

    >>> bl.Dataset({"image": np.zeros((5, 40, 60, 3), np.uint8)}).map(image=bl.RandomResize(20, 80))
    Dataset(5 rows; image: image uint8 (None, None, 3))
    """

    min_size: int
    max_size: int
    interpolation: Any = "bilinear"
    antialias: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        (least,) = arguments.pixel_counts("min_size", self.min_size, [1], 1)
        (most,) = arguments.pixel_counts("max_size", self.max_size, [1], least + 1)
        set_arguments(self, min_size=least, max_size=most)

    def scaled(self, sizes: Rows, seeds: Any) -> NDArray[Any]:
        shorter = between(self.min_size, self.max_size, unit_draws(seeds, 1)).astype(np.int64)
        return np.asarray(sizes * shorter // sizes.min(1, keepdims=True))


@dataclass(frozen=True)
class ScaleJitter(_RescalingOp):
    """Resize each image to fit a target, times a random factor. It keeps its proportions.

    Args:
        target_size: The `(width, height)` to fit, in the order in which torchvision uses them.
        scale_range: The lowest and highest factor.
        interpolation: As for `Resize`.
        antialias: As for `Resize`.

    >>> ds = bl.Dataset({"image": np.zeros((5, 40, 60, 3), np.uint8)})
    >>> ds.map(image=bl.ScaleJitter((120, 120), scale_range=(0.25, 0.25)))[0]["image"].shape
    (20, 30, 3)
    """

    target_size: Any
    scale_range: Sequence[float] = (0.1, 2.0)
    interpolation: Any = "bilinear"
    antialias: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        set_arguments(
            self,
            target_size=arguments.height_and_width(self.target_size),
            scale_range=arguments.positive_interval("scale_range", self.scale_range),
        )

    def scaled(self, sizes: Rows, seeds: Any) -> NDArray[Any]:
        factors = (self.target_size[::-1] / sizes).min(1, keepdims=True) * between(
            self.scale_range[0], self.scale_range[1], unit_draws(seeds, 1)
        )
        return np.asarray(sizes * factors + 1e-9)  # a side that fits exactly must not lose a pixel to rounding


@dataclass(frozen=True)
class Letterbox(_RescalingOp):
    """Resize each image to just fit a frame, keeping its proportions, and pad it evenly on both sides.

    Args:
        size: The frame's `(height, width)`, or one number for a square.
        fill: The value of the padding: one number, or one for each channel. YOLO models expect 114.
        interpolation: As for `Resize`.
        antialias: As for `Resize`.

    >>> bl.Dataset({"image": np.full((1, 2, 6), 9, np.uint8)}).map(image=bl.Letterbox(3))[0]["image"]
    array([[0, 0, 0],
           [9, 9, 9],
           [0, 0, 0]], dtype=uint8)
    """

    size: Any
    fill: Any = 0
    interpolation: Any = "bilinear"
    antialias: bool = True

    is_random = draws_position = False

    def __post_init__(self) -> None:
        super().__post_init__()
        set_arguments(self, size=arguments.height_and_width(self.size), **checked_fill(self.fill))

    def new_size(self, height: int | None, width: int | None) -> ImageSize:
        return self.size[0], self.size[1]

    def rendering(self, field: Field) -> Rendering:
        return super().rendering(field)._replace(border=Border(fill=self.fill))

    def scaled(self, sizes: Rows, seeds: None) -> NDArray[Any]:
        return np.asarray(np.rint(sizes * (self.size / sizes).min(1, keepdims=True)))

    def move(self, plans: Plans, seeds: None) -> None:
        super().move(plans, seeds)
        _keep(plans, -((self.size - plans["length"]) // 2), self.size)


def _keep(plans: Plans, corners: ArrayLike, sizes: ArrayLike) -> None:
    """Crop or pad each image to the window with this top and left, and this height and width."""
    from batchline.ops.image.kernels.planning import crop_each

    windows = np.empty((len(plans), 4), np.int64)
    windows[:, :2], windows[:, 2:] = corners, sizes
    crop_each(plans, windows)


@dataclass(frozen=True)
class RandomZoomOut(PlannedOp):
    """Put some images at a random place on a larger canvas, so that their objects look smaller.

    Args:
        fill: The value of the canvas: one number, or one for each channel.
        side_range: The lowest and highest factor on the height and the width.
        p: The probability that an image is zoomed out.

    >>> ds = bl.Dataset({"image": np.zeros((5, 40, 60, 3), np.uint8)})
    >>> ds.map(image=bl.RandomZoomOut(side_range=(2, 2), p=1))[0]["image"].shape
    (80, 120, 3)
    """

    fill: Any = 0
    side_range: Sequence[float] = (1.0, 4.0)
    p: float = 0.5

    is_random = draws_position = True

    def __post_init__(self) -> None:
        side_range = arguments.interval("side_range", self.side_range, 1)
        set_arguments(self, side_range=side_range, p=arguments.probability(self.p), **checked_fill(self.fill))

    def new_size(self, height: int | None, width: int | None) -> ImageSize:
        return None, None

    def rendering(self, field: Field) -> Rendering:
        return Rendering(border=Border(fill=self.fill))

    def move(self, plans: Plans, seeds: Any) -> None:
        sizes, draws = plans["length"], unit_draws(seeds, 4)
        canvases = np.floor(
            sizes * np.where(draws[:, :1] < self.p, between(self.side_range[0], self.side_range[1], draws[:, 1:2]), 1)
        )
        _keep(plans, -np.floor((canvases - sizes) * draws[:, 2:]), canvases)


@dataclass(frozen=True)
class PadIfSmaller(PlannedOp):
    """Pad each image on the right and at the bottom until it has at least a given size.

    Args:
        size: The least `(height, width)`, or one number for both.
        fill: The value of the padding: one number, or one for each channel.

    >>> bl.Dataset({"image": np.zeros((5, 40, 60, 3), np.uint8)}).map(image=bl.PadIfSmaller(50))
    Dataset(5 rows; image: image uint8 (50, 60, 3))
    """

    size: Any
    fill: Any = 0

    def __post_init__(self) -> None:
        set_arguments(self, size=arguments.height_and_width(self.size), **checked_fill(self.fill))

    def new_size(self, height: int | None, width: int | None) -> ImageSize:
        return height and max(height, self.size[0]), width and max(width, self.size[1])

    def rendering(self, field: Field) -> Rendering:
        return Rendering(border=Border(fill=self.fill))

    def move(self, plans: Plans, seeds: None) -> None:
        _keep(plans, 0, np.maximum(plans["length"], self.size))


@dataclass(frozen=True)
class PadImage(PlannedOp):
    """torchvision's `Pad`, whose arguments are those of `RandomCrop`."""

    padding: Any
    fill: Any = 0
    padding_mode: str = "constant"

    def __post_init__(self) -> None:
        padding = tuple(np.resize(arguments.pixel_counts("padding", self.padding, [1, 2, 4], 0), 4).tolist())
        arguments.choice("padding_mode", self.padding_mode, plan.PADDING_MODES)
        set_arguments(self, padding=padding, **checked_fill(self.fill))

    def new_size(self, height: int | None, width: int | None) -> ImageSize:
        left, top, right, bottom = self.padding
        return height and top + height + bottom, width and left + width + right

    def rendering(self, field: Field) -> Rendering:
        return Rendering(border=Border(plan.PADDING_MODES.index(self.padding_mode), self.fill))

    def move(self, plans: Plans, seeds: None) -> None:
        left, top, right, bottom = self.padding
        _keep(plans, (-top, -left), np.add(plans["length"], (top + bottom, left + right)))


@dataclass(frozen=True)
class RandomIoUCrop(PlannedOp):
    """Crop each image to a random window that overlaps one of its boxes enough, as SSD does.

    Boxes whose centres lie outside the window are dropped. An image with no boxes stays whole.

    Args:
        min_scale: The least share of the height, and of the width, that the window takes.
        max_scale: The most.
        min_aspect_ratio: The lowest ratio of the window's width to its height.
        max_aspect_ratio: The highest.
        sampler_options: The least intersections over union to choose from. 1 leaves the image whole.
        trials: How many windows are tried before another option is chosen.

    >>> ds = bl.Dataset({"image": np.zeros((1, 40, 60, 3), np.uint8), "boxes": [[[5, 5, 50, 30]]]})
    >>> ds.annotate(boxes="boxes").map(image=bl.RandomIoUCrop())[0]["boxes"].shape
    (1, 4)
    """

    min_scale: float = 0.3
    max_scale: float = 1.0
    min_aspect_ratio: float = 0.5
    max_aspect_ratio: float = 2.0
    sampler_options: Sequence[float] | None = None
    trials: int = 40

    is_random = draws_position = needs_boxes = True

    def __post_init__(self) -> None:
        arguments.interval("(min_scale, max_scale)", (self.min_scale, self.max_scale), 0, 1)
        arguments.interval("(min_aspect_ratio, max_aspect_ratio)", (self.min_aspect_ratio, self.max_aspect_ratio), 0)
        options = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0) if self.sampler_options is None else self.sampler_options
        set_arguments(
            self,
            sampler_options=arguments.numbers("sampler_options", options, least=0),
            trials=whole_number("trials", self.trials, 1),
        )

    def new_size(self, height: int | None, width: int | None) -> ImageSize:
        return None, None

    def attach(self, column: Column, step: RandomStep | Column) -> Column:
        if not isinstance(step, Column):
            raise Error(
                'it chooses its window by the boxes of the image. Name them first, as in ds.annotate(boxes="bbox"), '
                "and put it in no other op: a 1 among its sampler_options leaves some images whole."
            )
        return super().attach(column, step)

    def choose(self, sizes: Rows, boxes: Ragged, seeds: Any) -> Rows:
        from batchline.ops.image.kernels.planning import iou_windows

        windows, boxes = np.concatenate([0 * sizes, sizes], axis=1), boxes.packed()
        bounds = np.array([[self.min_scale, self.max_scale], [self.min_aspect_ratio, self.max_aspect_ratio]], float)
        options = np.array(self.sampler_options, float).reshape(-1, 1)
        iou_windows(windows, seeds, boxes.data.astype(float), boxes.ends, bounds, options, self.trials)
        return windows

    def move(self, plans: Plans, seeds: Rows) -> None:
        _keep(plans, seeds[:, :2], seeds[:, 2:])

    def keeps(self, moved: NDArray[Any], clipped: NDArray[Any]) -> NDArray[Any]:
        centres = (moved[:, :2] + moved[:, 2:]) / 2
        return np.asarray(((clipped[:, :2] < centres) & (centres < clipped[:, 2:])).all(1))


@dataclass(frozen=True)
class SanitizeBoundingBoxes(PlannedOp):
    """Drop an image's small boxes, with their entries in other fields. The image stays as it is.

    Args:
        min_size: The least height and width of a box that stays.
        min_area: Its least area.

    >>> ds = bl.Dataset({"image": np.zeros((1, 40, 60, 3), np.uint8), "boxes": [[[5, 5, 50, 30], [5, 5, 7, 30]]]})
    >>> ds.annotate(boxes="boxes").map(image=bl.SanitizeBoundingBoxes(min_size=4))[0]["boxes"]
    array([[ 5.,  5., 50., 30.]], dtype=float32)
    """

    min_size: float = 1.0
    min_area: float = 1.0

    keeps_lengths = True

    def __post_init__(self) -> None:
        arguments.numbers("min_size", self.min_size, [1], 0)
        arguments.numbers("min_area", self.min_area, [1], 0)

    def new_size(self, height: int | None, width: int | None) -> ImageSize:
        return height, width

    def attach(self, column: Column, step: RandomStep | Column) -> Column:
        return column

    def keeps(self, moved: NDArray[Any], clipped: NDArray[Any]) -> NDArray[Any]:
        sides = clipped[:, 2:] - clipped[:, :2]
        return np.asarray(
            super().keeps(moved, clipped) & (sides.min(1) >= self.min_size) & (sides.prod(1) >= self.min_area)
        )
