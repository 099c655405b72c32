"""The columns that `bl.pair` adds: each row's partner from another dataset."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from batchline.core.column import Column, fingerprints, inputs_of, walk
from batchline.core.hashing import RandomStep, digest, mix, to_unit
from batchline.core.memory import ArrayColumn
from batchline.core.rows import Keys, Rows, fixed_keys
from batchline.core.views import SourceRows, View, source_rows, sources


class PartnerChoice(NamedTuple):
    """The partners that each row may get: `counts[key]` of the `candidates`, from `starts[key]` on."""

    keys: Rows  # of each row
    candidates: Rows  # the other dataset's rows, ordered by key
    starts: Rows
    counts: Rows
    redraw: bool  # whether each epoch draws anew
    own: Rows | None  # each row's own place among the candidates, or -1
    negatives: float  # the share of partners that have another key
    matched: int  # how many of the first candidates have a key that some row has


class Partners(View):
    """One field of each row's partner. All the partner's fields hold the same step, so they agree on who it is."""

    def __init__(self, column: Column, choice: PartnerChoice, step: RandomStep) -> None:
        super().__init__([column], column.field, count=len(choice.keys), steps=[step], draws=int(choice.redraw))
        self.choice = choice

    def route(self, rows: Rows, keys: Keys) -> list[SourceRows]:
        choice, (step,) = self.choice, self.steps
        seeds = step.seeds(rows, keys)
        draws = seeds if choice.redraw else step.seeds(rows, fixed_keys(len(rows)))
        return [SourceRows(self.inputs[0], self._chosen(rows, draws), seeds)]

    def _chosen(self, rows: Rows, draws: Keys) -> Rows:
        choice, numbers = self.choice, (draws >> 1).view(np.int64)
        starts, counts = choice.starts[choice.keys[rows]], choice.counts[choice.keys[rows]]
        if choice.own is None:
            places = starts + numbers % counts
        else:
            own = choice.own[rows]
            is_passed_over = (starts <= own) & (own < starts + counts) & (counts > 1)
            places = starts + numbers % (counts - is_passed_over)
            places += is_passed_over & (places >= own)
        if choice.negatives:
            others = numbers % (choice.matched - counts)
            places = np.where(self._are_same(draws), places, others + counts * (others >= starts))
        partners: Rows = choice.candidates[places]
        return partners

    def _are_same(self, draws: Keys) -> NDArray[np.bool_]:
        return np.asarray(to_unit(mix(draws)) >= self.choice.negatives)

    def _digest(self, inputs: list[str]) -> str:
        choice = self.choice
        return digest(inputs[0], choice.keys, choice.candidates, choice.redraw, *filter(None, [choice.negatives]))


class SameKey(Partners):
    """Whether each row's partner has its key."""

    def __init__(self, choice: PartnerChoice, step: RandomStep) -> None:
        super().__init__(ArrayColumn(np.array([False, True])), choice, step)

    def _chosen(self, rows: Rows, draws: Keys) -> Rows:
        return self._are_same(draws).astype(np.int64)


class PairSide(Protocol):
    """A Dataset, which is built on this module."""

    columns: dict[str, Column]
    ids: Column


def own_places(a: PairSide, b: PairSide, on: str, candidates: Rows) -> Rows | None:
    """For each row of `a`, the place among the `candidates` of `b` that is the very same row. None if none is.

    Equal ids tell that only where both sides are cut from one dataset, or hold the same data.
    """
    left, right = sources(a.ids), sources(b.ids)
    twins = {source: source for source in right if source in left}
    if not twins and list(map(len, left)) == list(map(len, right)) and _stored(a, on) & _stored(b, on):
        twins = dict(zip(right, left, strict=True))
    if not twins:
        return None
    places = {twin: np.full(len(twin), -1) for twin in twins.values()}
    for source, rows, _, slots in source_rows(b.ids, candidates, fixed_keys(len(candidates))):
        if source in twins:
            places[twins[source]][rows] = np.arange(len(rows)) if slots is None else slots
    own = np.full(len(a.ids), -1)
    for source, rows, _, slots in source_rows(a.ids, np.arange(len(own)), fixed_keys(len(own))):
        if source in places:
            own[slice(None) if slots is None else slots] = places[source][rows]
    return own if own.max(initial=-1) >= 0 else None


def _stored(side: PairSide, on: str) -> set[str]:
    """The fingerprints of the stored data, apart from the key."""
    parts = walk(*(column for name, column in side.columns.items() if name != on))
    return set(fingerprints(*(part for part in parts if not inputs_of(part))))
