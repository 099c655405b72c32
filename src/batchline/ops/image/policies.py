"""Augmentation policies, which draw for each image a few changes out of many: colour changes and warps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.core.errors import Error, whole_number
from batchline.core.field import Field
from batchline.core.rows import Keys, Rows
from batchline.ops.image import arguments, changes, policy_tables
from batchline.ops.image.arguments import set_arguments
from batchline.ops.image.changes import AMOUNT, KIND, SHEAR_X, Changes
from batchline.ops.image.motions import Motion, checked_fill
from batchline.ops.image.policy_tables import SUB_POLICIES, TIMM_CHANGES
from batchline.ops.image.recolouring import ColourOp, recolour
from batchline.ops.image.warping import TAPS, WarpingOp, Warps, affine_warps
from batchline.ops.seeds import unit_draws


@dataclass(frozen=True)
class _PolicyWarp(WarpingOp):
    """The warps that a policy has drawn. In place of a seed, each row has its change."""

    interpolation: Any
    fill: Any
    mask_fill: float | None = None
    shifts_by_share: bool = True
    shifts_whole_pixels: bool = True

    def warps(self, sizes: NDArray[np.int64], seeds: Any) -> Warps:
        amounts = (seeds[:, KIND, None] == np.arange(SHEAR_X, changes.ROTATE + 1)) * seeds[:, AMOUNT, None]
        slopes, shifts, angles = amounts[:, :2], amounts[:, 2:4], amounts[:, 4]
        shifts = shifts * sizes[:, ::-1] if self.shifts_by_share else shifts
        shifts = np.trunc(shifts) if self.shifts_whole_pixels else shifts
        centers = sizes[:, ::-1] / 2 * (seeds[:, KIND, None] == changes.ROTATE)  # a shear holds the top left corner
        return affine_warps(sizes, angle=-angles, translate=shifts, shear=np.degrees(np.arctan(slopes)), center=centers)


class Policy(ColourOp):
    """A colour op that also draws warps. It draws levels on the scale of uint8, whatever the images' type."""

    kinds = changes.LEVEL_KINDS | {changes.SATURATION, changes.SHARPNESS}
    draws_position = moves_pixels = True
    shifts_by_share = shifts_whole_pixels = True  # a shift is a share of the image's side, and is rounded towards zero

    interpolation: Any
    fill: Any
    mask_fill: float | None = None

    def __post_init__(self) -> None:
        interpolation = arguments.interpolation_name(self.interpolation, list(TAPS))
        set_arguments(self, interpolation=interpolation, **({} if self.fill is None else checked_fill(self.fill)))

    def output(self, field: Field) -> Field:
        return self._warp(self.interpolation).output(super().output(field))

    def motions(self, slots: Rows, seeds: Keys) -> Iterator[Motion]:
        for turn in self.draw(seeds).swapaxes(0, 1):
            for op, own in self._warped(turn):
                yield Motion(op, slots[own], turn[own])

    def last_changes(self, batch: Any, field: Field, seeds: Keys) -> tuple[Any, Changes]:
        drawn = self.draw(seeds)
        if batch.dtype != np.uint8:
            drawn[np.isin(drawn[..., KIND], [changes.SOLARIZE, changes.SOLARIZE_ADD]), AMOUNT] /= 255
        for number, turn in enumerate(drawn.swapaxes(0, 1)):
            if number:
                batch = recolour(self, drawn[:, number - 1 : number].copy(), batch, field)
            for op, own in self._warped(turn):
                own_only = np.zeros_like(turn)  # the warp passes over the other rows
                own_only[own] = turn[own]
                batch = op.apply(batch, field, own_only)
        return batch, drawn[:, -1:].copy()

    def _warped(self, turn: NDArray[np.float64]) -> Iterator[tuple[_PolicyWarp, Rows]]:
        """The rows that are warped in this turn, with the op that does it."""
        if len(own := np.flatnonzero((turn[:, KIND] >= SHEAR_X) & (turn[:, AMOUNT] != 0))):
            yield self._warp(self.interpolation), own

    def _warp(self, interpolation: str) -> _PolicyWarp:
        return _PolicyWarp(interpolation, self.fill, self.mask_fill, self.shifts_by_share, self.shifts_whole_pixels)


def _picked(table: NDArray[np.float64], seeds: Keys, turns: int) -> Changes:
    """For each seed and turn, any of the table's changes."""
    return table.take((unit_draws(seeds, turns) * len(table)).astype(np.intp), axis=0)


@dataclass(frozen=True)
class RandAugment(Policy):
    """Apply several of 14 colour changes and warps to each image, chosen at random, all at one strength.

    Args:
        num_ops: How many changes each image gets.
        magnitude: Their strength, from 0 to `num_magnitude_bins - 1`.
        num_magnitude_bins: How many strengths there are.
        interpolation: That of the warps: "nearest", "bilinear" or "bicubic".
        fill: The value outside a warped image: one number, or one for each channel.

    >>> bl.Dataset({"image": np.zeros((5, 32, 32, 3), np.uint8)}).map(image=bl.RandAugment(2, 9))
    Dataset(5 rows; image: image uint8 (32, 32, 3))
    """

    num_ops: int = 2
    magnitude: int = 9
    num_magnitude_bins: int = 31
    interpolation: Any = "nearest"
    fill: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        bins = whole_number("num_magnitude_bins", self.num_magnitude_bins, 2)
        set_arguments(self, num_ops=whole_number("num_ops", self.num_ops), num_magnitude_bins=bins)
        if whole_number("magnitude", self.magnitude) >= bins:
            raise Error(f"magnitude must be below num_magnitude_bins, which is {bins}, not {self.magnitude}.")

    def draw(self, seeds: Keys) -> Changes:
        return _picked(self._table, seeds, self.num_ops)

    @cached_property
    def _table(self) -> NDArray[np.float64]:
        return policy_tables.strengths(self.num_magnitude_bins)[:-1, int(self.magnitude)].reshape(-1, 4)


@dataclass(frozen=True)
class TrivialAugmentWide(Policy):
    """Apply one of 14 colour changes and warps to each image, at a random strength.

    Args:
        num_magnitude_bins: How many strengths there are.
        interpolation: As for `RandAugment`.
        fill: As for `RandAugment`.

    >>> bl.Dataset({"image": np.zeros((5, 32, 32, 3), np.uint8)}).map(image=bl.TrivialAugmentWide())
    Dataset(5 rows; image: image uint8 (32, 32, 3))
    """

    num_magnitude_bins: int = 31
    interpolation: Any = "nearest"
    fill: Any = None

    shifts_by_share = False

    def __post_init__(self) -> None:
        super().__post_init__()
        set_arguments(self, num_magnitude_bins=whole_number("num_magnitude_bins", self.num_magnitude_bins, 2))

    def draw(self, seeds: Keys) -> Changes:
        return _picked(self._table, seeds, 1)

    @cached_property
    def _table(self) -> NDArray[np.float64]:
        return policy_tables.strengths(self.num_magnitude_bins, is_wide=True)[:-1].reshape(-1, 4)


@dataclass(frozen=True)
class AutoAugment(Policy):
    """Augment each image by one of the 25 rules of a learnt policy. A rule makes up to two changes.

    Args:
        policy: The dataset it was learnt on: "imagenet", "cifar10" or "svhn", or torchvision's `AutoAugmentPolicy`.
        interpolation: As for `RandAugment`.
        fill: As for `RandAugment`.

    >>> bl.Dataset({"image": np.zeros((5, 32, 32, 3), np.uint8)}).map(image=bl.AutoAugment("cifar10"))
    Dataset(5 rows; image: image uint8 (32, 32, 3))
    """

    policy: Any = "imagenet"
    interpolation: Any = "nearest"
    fill: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        name = getattr(self.policy, "value", self.policy)
        set_arguments(self, policy=arguments.choice("policy", name, list(SUB_POLICIES)))

    def draw(self, seeds: Keys) -> Changes:
        (table, chances), draws = policy_tables.sub_policies(self.policy), unit_draws(seeds, 5)
        rules, signs = (draws[:, :1] * len(table)).astype(np.intp), (draws[:, 1:3] * 2).astype(np.intp)
        drawn: Changes = table[rules, [0, 1], signs] * (draws[:, 3:] < chances[rules[:, 0]])[..., None]
        return drawn


@dataclass(frozen=True)
class TimmRandAugment(Policy):
    """timm's RandAugment, whose changes may be left out, and whose strength varies.

    Args:
        names: timm's names of the changes to choose from, each one of `TIMM_CHANGES`.
        magnitude: The mean strength, on a scale of 0 to 10.
        magnitude_std: Its deviation. If that is infinite, strengths are uniform from 0 to `magnitude`.
        magnitude_max: The highest strength.
        p: The probability that a chosen change is made.
        num_layers: How many are chosen.
        interpolation: As for `RandAugment`, or "random" for bilinear or bicubic.
        fill: As for `RandAugment`.
        translate_pct: The shift at strength 10, as a share of the image's side.
    """

    names: Sequence[str]
    magnitude: float = 10
    magnitude_std: float = 0
    magnitude_max: float | None = 10
    p: float = 0.5
    num_layers: int = 2
    interpolation: Any = "random"
    fill: Any = 128
    translate_pct: float = 0.45

    shifts_whole_pixels = False

    def __post_init__(self) -> None:
        interpolation = arguments.interpolation_name(self.interpolation, [*TAPS, "random"])
        arguments.numbers("magnitude", self.magnitude, [1])
        names = tuple(arguments.choice("A change", name, list(TIMM_CHANGES)) for name in self.names)
        set_arguments(self, names=names, interpolation=interpolation, **checked_fill(self.fill))

    def draw(self, seeds: Keys) -> Changes:
        which, chance, sign, first, second, coin = np.split(unit_draws(seeds, 6 * self.num_layers), 6, axis=1)
        if np.isinf(self.magnitude_std):
            levels = first * self.magnitude
        else:  # normal, by Box and Muller
            levels = self.magnitude + self.magnitude_std * np.sqrt(-2 * np.log1p(-first)) * np.cos(2 * np.pi * second)
        levels, signs = levels.clip(0, self.magnitude_max or 10) / 10, np.where(sign < 0.5, -1, 1)
        kinds, numbers, drawn = self._kinds, (which * len(self.names)).astype(np.intp), np.zeros((*which.shape, 4))
        drawn[..., KIND] = kinds[numbers] * (chance < self.p)
        drawn[..., AMOUNT] = np.choose(numbers, [TIMM_CHANGES[name][1](levels, signs) for name in self.names])
        drawn[np.isin(drawn[..., KIND], [changes.TRANSLATE_X, changes.TRANSLATE_Y]), AMOUNT] *= self.translate_pct
        drawn[..., -1] = coin < 0.5  # for a random interpolation
        return drawn

    @cached_property
    def _kinds(self) -> Rows:
        return np.array([TIMM_CHANGES[name][0] for name in self.names])

    def _warped(self, turn: NDArray[np.float64]) -> Iterator[tuple[_PolicyWarp, Rows]]:
        for op, own in super()._warped(turn):
            if self.interpolation != "random":
                yield op, own
                continue
            for coin, interpolation in enumerate(["bilinear", "bicubic"]):
                if len(part := own[turn[own, -1] == coin]):
                    yield self._warp(interpolation), part

    def __repr__(self) -> str:
        return f"TimmRandAugment(magnitude={self.magnitude}, magnitude_std={self.magnitude_std})"
