"""Which fields and rows of a dataset share their random draws, and which must not."""

import dataclasses
from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from batchline.core.column import Column, DerivedColumn, inputs_of, walk
from batchline.core.errors import Error, listed
from batchline.core.grouping import index_dtype
from batchline.core.hashing import RandomStep
from batchline.core.rows import Rows
from batchline.dataset.pairing import Partners
from batchline.ops.base import Op
from batchline.ops.functions.apply import FunctionColumn
from batchline.ops.functions.samples import SampleField
from batchline.ops.seeds import InnerStep

PAINTING_ARGUMENTS = ("interpolation", "antialias", "fill", "padding_mode")  # they do not move a crop


def with_separate_draws(columns: dict[str, Column]) -> dict[str, Column]:
    """Make fields that were mapped apart draw apart.

    A step's salt comes from its field's name, so that a pipeline replays. Two fields that each had the name "image"
    therefore hold different steps with one salt, and the later field gets a new one.
    """
    if sum(column.traits.is_seeded for column in columns.values()) < 2:
        return columns
    steps: dict[RandomStep, RandomStep] = {}
    rebuilt: dict[Column, Column] = {}

    def unseen_inputs(column: Column) -> list[Column]:
        return [part for part in inputs_of(column) if part.traits.is_seeded and part not in rebuilt]

    def separated(step: RandomStep, taken: set[int], number: int) -> RandomStep:
        if isinstance(step, InnerStep):
            return InnerStep(separated(step.outer, taken, number), step.number)
        new = steps.setdefault(step, _step_beside(step, taken, number))
        steps.setdefault(step.replaces or step, step)  # a field that is added later must follow those that share it
        return new

    for number, column in enumerate(columns.values()):
        taken = {step.salt for step in steps.values()}
        for part in walk(column, inputs=unseen_inputs):
            if isinstance(part, DerivedColumn) and part not in rebuilt:
                own = tuple(separated(step, taken, number) for step in part.steps)
                inputs = tuple(rebuilt.get(source, source) for source in part.inputs)
                is_same = (own, inputs) == (part.steps, part.inputs)
                rebuilt[part] = part if is_same else part.replace(steps=own, inputs=inputs)
    return {name: rebuilt.get(column, column) for name, column in columns.items()}


def _step_beside(step: RandomStep, taken: set[int], field_number: int) -> RandomStep:
    new = step
    while new.salt in taken:
        new = RandomStep(new.salt, field_number, replaces=step)
    return new


def repeated(rows: Rows, count: int) -> NDArray[np.bool_] | None:
    """Which entries name a row that an earlier one has, if any does. `count` bounds the rows."""
    if (rows[1:] > rows[:-1]).all():
        return None
    if len(rows) < count // 16:
        repeats = np.ones(len(rows), bool)
        repeats[np.unique(rows, return_index=True)[1]] = False
    else:
        places, first_places = (
            np.arange(len(rows), dtype=index_dtype(len(rows))),
            np.empty(count, index_dtype(len(rows))),
        )
        first_places[rows[::-1]] = places[::-1]
        repeats = first_places[rows] != places
    return repeats if repeats.any() else None


def refuse_unaligned(columns: Mapping[str, Column], ops: Mapping[tuple[str, ...], Sequence[Op]]) -> None:
    """Raise where one `map` gives two stored fields the same random crop, flip or clip, as if they moved together."""
    for (first, first_ops), (second, second_ops) in combinations(ops.items(), 2):
        placements = [placement(op) for op in first_ops if op.draws_position]
        op = next((op for op in second_ops if op.draws_position and placement(op) in placements), None)
        a, b = first[0], second[0]
        if op is not None and not plainly_apart(columns[a], columns[b]):
            raise Error(
                f"{type(op).__name__} is given to both {a!r} and {b!r}, which may be meant to stay aligned. "
                f"For the same draws on both, write ds.map({{({a!r}, {b!r}): ops}}). "
                f"For independent draws, write ds.map({a}=ops).map({b}=ops)."
            )


def refuse_unseeded_group(names: tuple[str, ...], mapped: Column, given: Column) -> None:
    """Raise where a group of fields was given a function whose draws do not come from batchline's seeds."""
    added = set(walk(mapped)) - set(walk(given)) if len(names) > 1 else ()
    for column in added:
        if isinstance(column, FunctionColumn) and column.steps and not column.repeats_its_draws():
            raise Error(
                f"{column.op.name} draws from a generator of its own, so {listed(names)} cannot get the same draws. "
                "Take them from the one that bl.Apply(function, rng=True) passes, or change the fields together in a "
                "function on whole samples: ds.map(function)."
            )


def placement(op: Op) -> object:
    """What decides where an op puts pixels."""
    if not dataclasses.is_dataclass(op):
        return op
    names = [field.name for field in dataclasses.fields(op) if field.name not in PAINTING_ARGUMENTS]
    return type(op), [getattr(op, name) for name in names]


def plainly_apart(a: Column, b: Column) -> bool:
    """Whether they are two names for one stored field, or on different sides of a pair."""
    pairings = [{part.steps for part in walk(column) if isinstance(part, Partners)} for column in (a, b)]
    return _origins(a) == _origins(b) or pairings[0] != pairings[1]


def _origins(column: Column) -> set[Column]:
    """The stored columns behind a field. What a sample function returns counts as stored, unless it passed it on."""

    def inputs(part: Column) -> Sequence[Column]:
        if isinstance(part, SampleField):
            return [] if part.passed_on is None else [inputs_of(part.inputs[0])[part.passed_on]]
        return inputs_of(part)

    return {part for part in walk(column, inputs=inputs) if not inputs(part)}
