"""How ops tell where they put each row's pixels, so that masks, boxes and points can follow."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from batchline.core.errors import Error
from batchline.core.ragged import Ragged
from batchline.core.rows import Rows
from batchline.ops.base import Op
from batchline.ops.image import arguments
from batchline.ops.image.plan import Geometry

SLIVER = 1e-3  # pixels: what rounding may leave of a box that only touches the picture
FILL_KEYS = ("image", "tensor", "video", "mask", "others")


class GeometricOp(Op, ABC):
    """An op that moves pixels, and can say where to without seeing them."""

    moves_pixels = True
    needs_boxes = False  # whether it gets each row's result of `choose` in place of a seed
    mask_fill: float | None = None  # what `fill` gives for masks, if it is a dict

    @abstractmethod
    def geometry(self, sizes: ArrayLike, seeds: Any) -> Geometry:
        """What `apply` does, given the same seeds, to images with these rows of (height, width)."""

    def choose(self, sizes: Rows, boxes: Ragged, seeds: Any) -> NDArray[Any]:
        """For an op that `needs_boxes`: four whole numbers that settle what it does to each row."""
        raise NotImplementedError

    def keeps(self, moved: NDArray[Any], clipped: NDArray[Any]) -> NDArray[Any]:
        """Which boxes stay, given where they land and what is left of them in the picture."""
        return np.asarray((clipped[:, 2:] - clipped[:, :2] > SLIVER).all(1))

    def motions(self, slots: Rows, seeds: Any) -> Iterator["Motion"]:
        yield Motion(self, slots, seeds)


class Motion(NamedTuple):
    """One geometric op on some rows of a batch."""

    op: GeometricOp
    slots: Rows
    seeds: Any  # what the op's `apply` and `geometry` get for these rows


def motions(op: Op, slots: Rows, seeds: Any) -> Iterator[Motion]:
    """The geometric steps that `op` takes with the rows in `slots`, in order.

    An op that holds others sets `moves_pixels` if any of them does, and has a method `motions(slots, seeds)` that calls
    this for each, with the rows and seeds that its `apply` hands on.
    """
    if op.moves_pixels and len(slots):
        if not hasattr(op, "motions"):
            raise Error(f"{op!r} does not say where it puts pixels, so no mask, box or point can follow it.")
        yield from op.motions(slots, seeds)


def checked_fill(fill: Any) -> dict[str, Any]:
    """An op's `fill` and `mask_fill`. A dict gives them by "image" and "mask", or by torchvision's types."""
    if not isinstance(fill, Mapping):
        return {"fill": arguments.channel_values("fill", fill)}
    fills = {
        arguments.choice("a key of fill", str(getattr(key, "__name__", key)).lower(), FILL_KEYS): value
        for key, value in fill.items()
    }
    others = fills.get("others", getattr(fill, "default_factory", None) and fill.default_factory())  # type: ignore[attr-defined]
    for_image, for_mask = fills.get("image", fills.get("tensor", others)), fills.get("mask", others)
    return {
        "fill": arguments.channel_values("fill", for_image),
        "mask_fill": None if for_mask is None else arguments.numbers("the fill of masks", for_mask, [1])[0],
    }


def between(low: float, high: float, shares: NDArray[np.float64]) -> NDArray[np.float64]:
    """The numbers that lie these shares of the way from `low` to `high`."""
    return low + shares * (high - low)
