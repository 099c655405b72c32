"""How ops tell where they put each row's pixels, so that masks, boxes and points can follow."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from batchline.core.errors import Error
from batchline.core.rows import Rows
from batchline.ops.base import Op
from batchline.ops.image.plan import Geometry


class GeometricOp(Op, ABC):
    """An op that moves pixels, and can say where to without seeing them."""

    moves_pixels = True

    @abstractmethod
    def geometry(self, sizes: ArrayLike, seeds: Any) -> Geometry:
        """What `apply` does, given the same seeds, to images with these rows of (height, width)."""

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
