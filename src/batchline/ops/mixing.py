"""MixUp and CutMix, which mix each row of a finished batch with the one before it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.core import buffers
from batchline.core.column import Column
from batchline.core.errors import Error, whole_number
from batchline.core.field import Field
from batchline.core.hashing import RandomStep
from batchline.core.rows import Rows
from batchline.ops.base import Op
from batchline.ops.image import arguments
from batchline.ops.image.fields import AxisOrder, to_dtype, to_kernel_dtype

MixedField = tuple[NDArray[Any], Field]  # a batch's values, and what they are


@dataclass(frozen=True)
class MixingOp(Op, ABC):
    """An op on whole batches, which makes their labels soft. A subclass gives `mix`."""

    alpha: float = 1.0
    num_classes: int | None = None
    _: KW_ONLY
    fields: str | Sequence[str] | None = None
    label: str | None = None

    is_random = True

    def __post_init__(self) -> None:
        if arguments.numbers("alpha", self.alpha, [1])[0] <= 0:
            raise Error(f"alpha must be above 0, not {self.alpha!r}. To mix nothing, leave the op out.")
        if self.num_classes is not None:
            whole_number("num_classes", self.num_classes, 1)
        if self.fields is not None:
            arguments.set_arguments(self, fields=(self.fields,) if isinstance(self.fields, str) else tuple(self.fields))

    def attach(self, column: Column, step: RandomStep) -> Column:
        name = type(self).__name__
        raise Error(f"it mixes the rows of a batch. Write bl.Loader(ds, batch_size, batch_ops=[bl.{name}()]).")

    @abstractmethod
    def mix(self, inputs: Sequence[MixedField], slots: Rows, rng: np.random.Generator) -> float:
        """Mix each row in `slots` with the one before it there, in place. Returns the share of itself that it keeps."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}(alpha={self.alpha})"


class MixUp(MixingOp):
    """Blend each row of a batch with another, and blend their labels alike. It goes in a Loader's `batch_ops`.

    Args:
        alpha: Each batch draws its share from Beta(alpha, alpha). The higher, the more even the blends.
        num_classes: The length of a soft label. By default the number of class names, or else of distinct
            labels in all the rows that the dataset was cut from. It must be given if those labels have a gap.
        fields: The names of the fields to mix. By default the images and videos, or else the only field of arrays.
        label: The name of the labels' field. By default "label", or else the first class field.

    >>> ds = bl.Dataset({"image": np.zeros((8, 4, 4, 3), np.float32), "label": np.arange(8) % 3})
    >>> bl.Loader(ds, 8, batch_ops=[bl.MixUp(0.2)]).peek()["label"].shape
    (8, 3)
    """

    def mix(self, inputs: Sequence[MixedField], slots: Rows, rng: np.random.Generator) -> float:
        from batchline.ops.image.kernels.pixels import blend_rows

        share = rng.beta(self.alpha, self.alpha)
        for batch, _ in inputs:
            rows = to_kernel_dtype(batch).reshape(len(batch), -1)
            blend_rows(rows.dtype.type)(rows, slots, share, buffers.empty(rows.shape[1:], rows.dtype))
            if rows.dtype != batch.dtype:
                batch[slots] = to_dtype(rows, batch.dtype).reshape(batch.shape)[slots]
        return share


class CutMix(MixingOp):
    """Paste a box from another image into each, and blend their labels by area. It goes in a Loader's `batch_ops`.

    Its arguments are those of `MixUp`. Each batch draws one box.

    >>> ds = bl.Dataset({"image": np.zeros((8, 4, 4, 3), np.uint8), "label": np.arange(8) % 3})
    >>> mix = bl.RandomChoice([bl.MixUp(0.2), bl.CutMix(1.0)])
    >>> bl.Loader(ds, 8, batch_ops=[mix]).peek()["label"].shape
    (8, 3)
    """

    def output(self, field: Field) -> Field:
        if field.is_padded:
            raise Error("its box could fall on padding. Give the rows one length first, or use bl.MixUp.")
        _is_channels_last(field)
        return field

    def mix(self, inputs: Sequence[MixedField], slots: Rows, rng: np.random.Generator) -> float:
        planes = [np.moveaxis(batch, -1, 1) if _is_channels_last(field) else batch for batch, field in inputs]
        if len(sizes := {batch.shape[-2:] for batch in planes}) > 1:
            raise Error(f"CutMix needs images of one size, not {sorted(sizes)}. Name those to mix with fields=.")
        (height, width), reach = sizes.pop(), math.sqrt(1 - rng.beta(self.alpha, self.alpha)) / 2
        down, across = (_span(int(rng.integers(side)), int(reach * side), side) for side in (height, width))
        for batch in planes:
            boxes = batch[..., down, across]
            last = boxes[slots[-1]].copy("K")
            for slot, before in zip(slots[:0:-1].tolist(), slots[-2::-1].tolist(), strict=True):
                boxes[slot] = boxes[before]
            boxes[slots[0]] = last
        return float(1 - (down.stop - down.start) * (across.stop - across.start) / (height * width))


def _span(middle: int, reach: int, side: int) -> slice:
    return slice(max(middle - reach, 0), min(middle + reach, side))


def _is_channels_last(field: Field) -> bool:
    """Also of a clip, or of several views. Raises if the field holds no images."""
    if len(field.shape) > 3 and field.kind == "video":
        return not field.channels_first
    order = AxisOrder.of(field.replace(shape=field.shape[-3:]))
    return order.has_channels and not order.channels_first
