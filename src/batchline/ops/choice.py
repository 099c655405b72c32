"""RandomApply and RandomChoice, which choose for each row which ops it goes through."""

import itertools
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.core.column import Column
from batchline.core.errors import Error
from batchline.core.field import Field
from batchline.core.hashing import RandomStep
from batchline.core.rows import Keys, Rows, Segments
from batchline.core.views import SourceRows, View
from batchline.ops.base import Op
from batchline.ops.image import arguments
from batchline.ops.image.changes import Changes
from batchline.ops.image.motions import Motion, motions
from batchline.ops.image.recolouring import ColourOp, ColourOps
from batchline.ops.seeds import InnerStep, inner_seeds, unit_draws
from batchline.ops.sharing import AfterSharedRead, SharedRows
from batchline.ops.translation import as_ops
from batchline.ops.video.framewise import is_image_op


class ChoiceOp(Op):
    """Sends each row through one of several lists of ops, its `branches`, which have these relative `weights`."""

    is_random = True

    def __init__(self, branches: Sequence[Any], weights: Sequence[float]) -> None:
        self.branches = [as_ops(branch) for branch in branches]
        self.ops = [op for branch in self.branches for op in branch]
        if not self.ops:
            raise Error(f"{type(self).__name__} needs a list of at least one op.")
        if adding := [op for op in self.ops if op.added_fields]:
            raise Error(f"{adding[0]!r} adds a field, which all rows need. Put it before {type(self).__name__}.")
        totals = np.cumsum(weights)
        self.shares = tuple((totals / totals[-1]).tolist())  # of each branch and those before it
        self.moves_pixels = any(op.moves_pixels for op in self.ops)
        self.draws_position = any(op.draws_position or op.moves_pixels for op in self.ops)
        self.takes_pictures = any(map(is_image_op, self.ops))
        self.keeps_lengths = all(op.keeps_lengths for op in self.ops)

    def choose(self, seeds: Keys) -> Rows:
        """The number of each row's branch."""
        return np.searchsorted(self.shares, unit_draws(seeds, 1)[:, 0], "right")

    def numbered(self) -> list[list[tuple[int, Op]]]:
        """Each branch's ops, with the numbers that their seeds are made from."""
        numbers = itertools.count()
        return [[(next(numbers), op) for op in branch] for branch in self.branches]

    def motions(self, slots: Rows, seeds: Keys) -> Iterator[Motion]:
        branches = self.numbered()
        for branch, own in Segments.groups(self.choose(seeds)):
            for number, op in branches[branch]:
                yield from motions(op, slots[own], inner_seeds(seeds[own], number) if op.is_random else None)

    def attach(self, column: Column, step: RandomStep) -> Column:
        if self.as_colour_op is not None:
            return self.as_colour_op.attach(column, step)
        # A user's function must see the rows as the other fields ask for them, and not a branch at a time.
        shared = SharedRows(column) if column.traits.calls_user else None
        results = []
        for branch in self.numbered():
            results.append(column if shared is None else shared)
            for number, op in branch:
                results[-1] = op.attach(results[-1], InnerStep(step, number))
        chosen = _ChosenRows(results, self, step)
        return chosen if shared is None else AfterSharedRead(shared, chosen)

    @cached_property
    def as_colour_op(self) -> ColourOp | None:
        """The same as one colour op, which needs no pass of its own, if it holds no other kind."""
        ops: list[Any] = [op.as_colour_op if isinstance(op, ChoiceOp) else op for op in self.ops]
        is_colour = all(isinstance(op, ColourOp) for op in ops) and not self.moves_pixels
        return _RandomColours(self, ColourOps(ops)) if is_colour else None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ChoiceOp) and (self.branches, self.shares) == (other.branches, other.shares)

    def __hash__(self) -> int:
        return hash(self.shares)


class RandomApply(ChoiceOp):
    """Apply a list of ops to a random share of the rows, and leave the others as they are.

    Args:
        transforms: Ops or functions, for any kind of field. They must keep its type and its axes.
        p: The probability that a row goes through them.

    >>> ds = bl.Dataset({"image": np.zeros((1000, 2, 2), np.uint8)}).map(image=bl.RandomApply([bl.Invert()], p=0.3))
    >>> round(float(np.mean(np.asarray(ds["image"]) == 255)), 1)
    0.3
    """

    def __init__(self, transforms: Any, p: float = 0.5) -> None:
        self.p = arguments.probability(p)
        super().__init__([transforms, []], [self.p, 1 - self.p])

    def __repr__(self) -> str:
        return f"RandomApply({self.ops}, p={self.p})"


class RandomChoice(ChoiceOp):
    """Apply one randomly chosen op to each row. In a Loader's `batch_ops`, it chooses one for each batch.

    Args:
        transforms: Ops, functions or lists of them, for any kind of field. All must give the same type and axes.
        p: A weight for each. By default they are equally likely.

    >>> crops = bl.RandomChoice([bl.RandomCrop(4), [bl.Resize(6), bl.CenterCrop(4)]], p=[3, 1])
    >>> bl.Dataset({"image": np.zeros((5, 9, 9), np.uint8)}).map(image=crops)
    Dataset(5 rows; image: image uint8 (4, 4))
    """

    def __init__(self, transforms: Sequence[Any], p: Sequence[float] | None = None) -> None:
        if not isinstance(transforms, Sequence) or not transforms:
            raise Error(f"RandomChoice takes a list of ops, as in bl.RandomChoice([a, b]), not {transforms!r:.80}.")
        self.p = None if p is None else list(arguments.numbers("p", p, [len(transforms)], 0))
        if self.p is not None and not any(self.p):
            raise Error(f"p must have a weight above 0, not {p!r}.")
        super().__init__(transforms, self.p or [1] * len(transforms))

    def __repr__(self) -> str:
        choices = [branch[0] if len(branch) == 1 else branch for branch in self.branches]
        return f"RandomChoice({choices}{f', p={self.p}' if self.p else ''})"


class _RandomColours(ColourOp):
    """Draws the changes of every branch, and keeps those of the chosen one."""

    def __init__(self, choice: ChoiceOp, inner: ColourOps) -> None:
        self.choice, self.inner, self.kinds, self.radius = choice, inner, inner.kinds, inner.radius
        self.owners = [number for number, branch in enumerate(choice.branches) for _ in branch]

    @property
    def name(self) -> str:
        return type(self.choice).__name__

    def output(self, field: Field) -> Field:
        return self.inner.output(field)

    def draw(self, seeds: Keys) -> Changes:
        chosen = self.choice.choose(seeds)[:, None, None]
        drawn = [op.draw(inner_seeds(seeds, number)) for number, op in enumerate(self.inner.ops)]
        return np.concatenate([own * (chosen == owner) for own, owner in zip(drawn, self.owners, strict=True)], axis=1)


class _ChosenRows(View):
    """Takes each row from the column of its branch."""

    def __init__(self, results: Sequence[Column], op: ChoiceOp, step: RandomStep) -> None:
        super().__init__(results, _common_field([column.field for column in results]), steps=[step])
        self.op = op

    def route(self, rows: Rows, keys: Keys) -> list[SourceRows]:
        groups = list(Segments.groups(self.op.choose(self.steps[0].seeds(rows, keys))))
        if len(groups) < 2:
            return [SourceRows(self.inputs[groups[0][0] if groups else 0], rows, keys)]
        return [SourceRows(self.inputs[branch], rows[slots], keys[slots], slots) for branch, slots in groups]

    def _digest(self, inputs: list[str]) -> str:
        return inputs[-1]


def _common_field(fields: Sequence[Field]) -> Field:
    """A field that the results of all branches fit."""

    def layout(field: Field) -> object:
        is_image = field.kind == "image" and len(field.shape) == 3
        channels = field.shape[0 if field.channels_first else 2] if is_image else None
        return field.dtype, len(field.shape), field.channels_first, channels, field.rate, field.padding

    last = fields[-1]
    for field in fields:
        if layout(field) != layout(last) or field.is_numeric != last.is_numeric:
            raise Error(
                f"some rows would be {field} and others {last}. "
                "Put ops that change the type, the channels or the rate before or after it, for all rows."
            )
    axes = zip(*(field.shape for field in fields), strict=True)
    ranges: NDArray[Any] = np.array([field.value_range or (np.nan, np.nan) for field in fields])
    return last.replace(
        shape=tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in axes),
        filler=last.filler if all(field.filler == last.filler for field in fields) else None,
        value_range=None if np.isnan(ranges).any() else (float(ranges.min()), float(ranges.max())),
    )
