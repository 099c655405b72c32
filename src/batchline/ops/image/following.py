"""The columns of boxes, their entries and points that follow the geometric ops of their image."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from batchline.core import collate, scope
from batchline.core.column import Column, DerivedColumn
from batchline.core.errors import Error, RecordError
from batchline.core.field import Field
from batchline.core.hashing import RandomStep
from batchline.core.ragged import Ragged, Values
from batchline.core.rows import Keys, Rows
from batchline.ops.base import Op
from batchline.ops.image.fields import FLOAT32
from batchline.ops.image.fusion import seeds_from
from batchline.ops.image.motions import GeometricOp, Motion, motions
from batchline.ops.image.plan import Geometry
from batchline.ops.image.sizes import SIZES, image_sizes, traced

T = TypeVar("T")

CORNERS = np.array([[0, 1], [2, 1], [0, 3], [2, 3]])  # of a box: where its x and y are


class Follower(DerivedColumn):
    """A column whose stored data is that of its first input."""

    def _digest(self, inputs: list[str]) -> str:
        return inputs[0]

    def _once(self, compute: Callable[[Rows, Keys], T], rows: Rows, keys: Keys) -> T:
        """The result for these rows, which the fields of a batch share."""
        with scope.sharing():
            return scope.shared((self, rows.tobytes(), keys.tobytes()), lambda: compute(rows, keys))


class Moves(Follower):
    """What one op does to the images of a column. Its own rows are the sizes of the results."""

    def __init__(self, images: Column, op: Op, draw: RandomStep | Column) -> None:
        inputs = [images, draw] if isinstance(draw, Column) else [images]
        super().__init__(inputs, SIZES, steps=[draw] if op.is_random and isinstance(draw, RandomStep) else [])
        self.op = op

    def read(self, rows: Rows, keys: Keys) -> Rows:
        return self._once(self._traced, rows, keys)[2].copy()

    def each(self, rows: Rows, keys: Keys) -> Iterator[tuple[Motion, Geometry]]:
        """The op's motions, in order, with their geometry."""
        return zip(*self._once(self._traced, rows, keys)[:2], strict=True)

    def _traced(self, rows: Rows, keys: Keys) -> tuple[list[Motion], list[Geometry], Rows]:
        draws: list[RandomStep | Column] = [*self.steps, *self.inputs[1:]]
        steps = list(motions(self.op, np.arange(len(rows)), seeds_from(draws[0], rows, keys) if draws else None))
        sizes = image_sizes(self.inputs[0], rows, keys)
        return steps, traced(steps, sizes), sizes


class ChosenWindows(Follower):
    """What an op that looks at the boxes does to each image."""

    def __init__(self, images: Column, boxes: Column, op: GeometricOp, step: RandomStep) -> None:
        super().__init__([images, boxes], Field("array", np.dtype(np.int64), (4,)), steps=[step])
        self.op = op

    def read(self, rows: Rows, keys: Keys) -> Rows:
        return self._once(self._chosen, rows, keys).copy()

    def _chosen(self, rows: Rows, keys: Keys) -> Rows:
        images, boxes = self.inputs
        return self.op.choose(
            image_sizes(images, rows, keys), _objects(boxes, rows, keys), self.steps[0].seeds(rows, keys)
        )


def _objects(column: Column, rows: Rows, keys: Keys) -> Ragged:
    """The boxes or points of all the rows, end to end."""
    values = column.read(rows, keys)
    if not len(rows):
        return Ragged.end_to_end(np.empty([0, *(size or 0 for size in column.field.shape[1:])]), rows)
    return values.packed() if isinstance(values, Ragged) else Ragged.of(list(values))


def _steps(moves: Sequence[Any], rows: Rows, keys: Keys, owners: Rows) -> Iterator[tuple[GeometricOp, Rows, Geometry]]:
    """Each motion's op, the objects that it moves, and the geometry of each. `owners` holds each object's row."""
    for column in moves:
        for (op, slots, _), (matrices, sizes) in column.each(rows, keys):
            places = np.full(len(rows), -1)
            places[slots] = np.arange(len(slots))
            moved = np.flatnonzero(places[owners] >= 0)
            own = places[owners[moved]]
            yield op, moved, Geometry(matrices[own], sizes[own])


def _carried(places: NDArray[Any], matrices: NDArray[np.float64]) -> NDArray[np.float64]:
    """Where each object's matrix takes its rows of (x, y)."""
    results = places @ matrices[:, :, :2].swapaxes(1, 2) + matrices[:, None, :, 2]
    return np.asarray(results if results.shape[2] == 2 else results[..., :2] / results[..., 2:])


class _Survivors(NamedTuple):
    boxes: Ragged
    counts: Rows  # of each row's boxes before any was dropped
    is_kept: NDArray[np.bool_]  # for each of those boxes


class MovedBoxes(Follower):
    """Boxes after some `Moves`. Each becomes the box around its corners, clipped to the image."""

    def __init__(self, boxes: Column, moves: Sequence[Moves]) -> None:
        super().__init__([boxes, *moves], boxes.field.replace(dtype=FLOAT32, shape=(None, 4)))

    def read(self, rows: Rows, keys: Keys) -> Values:
        boxes = self.survivors(rows, keys).boxes
        return Ragged(boxes.data.copy(), boxes.starts, boxes.ends)

    def survivors(self, rows: Rows, keys: Keys) -> _Survivors:
        return self._once(self._moved, rows, keys)

    def _moved(self, rows: Rows, keys: Keys) -> _Survivors:
        given = _objects(self.inputs[0], rows, keys)
        boxes, owners = given.data.astype(float), np.arange(len(rows)).repeat(given.lengths)
        is_kept = np.ones(len(boxes), bool)
        for op, own, (matrices, sizes) in _steps(self.inputs[1:], rows, keys, owners):
            corners = _carried(boxes[own][:, CORNERS], matrices)
            moved = np.concatenate([corners.min(1), corners.max(1)], axis=1)
            boxes[own] = clipped = np.minimum(np.maximum(moved, 0), sizes[:, [1, 0, 1, 0]])
            is_kept[own] &= op.keeps(moved, clipped)
        kept = Ragged.end_to_end(boxes[is_kept].astype(FLOAT32), np.bincount(owners[is_kept], minlength=len(rows)))
        return _Survivors(kept, given.lengths, is_kept)


class KeptEntries(Follower):
    """A field with one entry a box, less the entries of the boxes that were dropped."""

    def __init__(self, values: Column, boxes: MovedBoxes) -> None:
        super().__init__([values, boxes], values.field.replace(shape=(None, *values.field.shape[1:])))

    def lengths(self, rows: Rows, keys: Keys) -> Rows:
        return self.inputs[1].lengths(rows, keys)

    def read(self, rows: Rows, keys: Keys) -> Values:
        boxes: Any = self.inputs[1]
        values, (kept, counts, is_kept) = self.inputs[0].read(rows, keys), boxes.survivors(rows, keys)
        if len(wrong := np.flatnonzero(collate.lengths_of(values) != counts)):
            raise RecordError(
                f"it has {len(values[wrong[0]])} entries for {counts[wrong[0]]} boxes, and must have one for each box. "
                "Change them together, in a function on whole samples."
            )
        if isinstance(values, Ragged):
            return Ragged(values.packed().data[is_kept], kept.starts, kept.ends)
        choices = Ragged.end_to_end(is_kept, counts)
        return [row if own.all() else row[own] for row, own in zip(values, choices, strict=True)]


class MovedPoints(Follower):
    """Points after some `Moves`. One that leaves the image becomes (0, 0, 0), as unlabelled ones are in COCO."""

    def __init__(self, points: Column, moves: Sequence[Moves]) -> None:
        super().__init__([points, *moves], points.field.replace(dtype=FLOAT32))

    def lengths(self, rows: Rows, keys: Keys) -> Rows:
        return self.inputs[0].lengths(rows, keys)

    def read(self, rows: Rows, keys: Keys) -> Values:
        given, twins = _objects(self.inputs[0], rows, keys), self.field.link.mirrored
        points, owners = given.data.astype(float), np.arange(len(rows)).repeat(given.lengths)
        for _, own, (matrices, sizes) in _steps(self.inputs[1:], rows, keys, owners):
            points[own, :, :2] = places = _carried(points[own, :, :2], matrices)
            points[own, :, 2] *= ((places > -1e-6) & (places < sizes[:, None, ::-1] + 1e-6)).all(2)
            if twins:
                mirrored = own[np.linalg.det(matrices[:, :, : matrices.shape[1]]) < 0]
                if len(mirrored) and min(twins) < 0:
                    raise Error(
                        "its classes name their points differently, so a flip cannot swap left and right. Say how to, "
                        'with ds.annotate(points="points", point_names=[...]).'
                    )
                points[mirrored] = points[mirrored][:, twins]
        points = np.where(points[..., 2:] > 0, points, 0).astype(FLOAT32)
        if self.field.is_dense:
            return points.reshape(len(rows), *self.field.shape)
        return Ragged(points, given.starts, given.ends)
