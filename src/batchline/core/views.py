"""Views: columns that only choose rows of other columns, and leave their values as they are.

A read goes straight through any number of views to the columns behind them, which are called their sources.
"""

import heapq
import itertools
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from batchline.core import collate
from batchline.core.column import Column, DerivedColumn, inputs_of, walk
from batchline.core.field import Field
from batchline.core.hashing import digest, row_seeds
from batchline.core.ragged import Values
from batchline.core.rows import Keys, Rows, Segments, stable_order

_LENGTH = Field("array", np.dtype(np.int64))


class SourceRows(NamedTuple):
    """Rows to read from one column, and their positions in the batch."""

    column: Column
    rows: Rows
    keys: Keys
    slots: Rows | None = None  # in rising order; None for the whole batch


class View(DerivedColumn):
    """A column whose rows are rows of its inputs. A subclass gives `route`."""

    is_lookup = True

    @abstractmethod
    def route(self, rows: Rows, keys: Keys) -> list[SourceRows]:
        """The rows of the inputs that stand for `rows`."""

    def read(self, rows: Rows, keys: Keys) -> Values:
        return read_sources(self, rows, keys, self.field, lambda part: part.column.read(part.rows, part.keys))

    def lengths(self, rows: Rows, keys: Keys) -> NDArray[np.int64]:
        return np.asarray(read_sources(self, rows, keys, _LENGTH, lambda part: part.column.lengths(*part[1:3])))


class Take(View):
    """The given rows of a column. A range takes no memory. Rows marked in `repeats` get draws of their own."""

    def __init__(self, column: Column, rows: Rows | range, repeats: NDArray[np.bool_] | None = None) -> None:
        super().__init__([column], column.field, count=len(rows))
        self.rows, self.repeats = rows, repeats

    def route(self, rows: Rows, keys: Keys) -> list[SourceRows]:
        if self.repeats is not None:
            keys = np.where(self.repeats[rows], row_seeds(rows, keys, len(self)), keys)
        chosen = rows * self.rows.step + self.rows.start if isinstance(self.rows, range) else self.rows[rows]
        return [SourceRows(self.inputs[0], chosen, keys)]

    def _digest(self, inputs: list[str]) -> str:
        return digest(inputs[0], self.rows)


class Concat(View):
    """The rows of each column in turn. The columns must share a dtype and a number of axes.

    With `draws_apart`, each column gets draws of its own, even where the same one is given twice.
    """

    def __init__(self, columns: Sequence[Column], field: Field | None = None, *, draws_apart: bool = False) -> None:
        self.parts, self.draws_apart = Segments(map(len, columns)), draws_apart
        axes = itertools.zip_longest(*(column.field.shape for column in columns))
        shape = tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in axes)
        super().__init__(columns, (field or columns[0].field).replace(shape=shape), count=self.parts.total)

    def route(self, rows: Rows, keys: Keys) -> list[SourceRows]:
        numbers, rows = self.parts.locate(rows)
        if self.draws_apart:
            keys = np.where(numbers > 0, row_seeds(numbers, keys, len(self)), keys)
        groups = list(Segments.groups(numbers))
        if len(groups) == 1:
            return [SourceRows(self.inputs[groups[0][0]], rows, keys)]
        return [SourceRows(self.inputs[number], rows[slots], keys[slots], slots) for number, slots in groups]


class Retyped(View):
    """The same values, described by another field."""

    def __init__(self, column: Column, field: Field) -> None:
        super().__init__([column], field)

    def route(self, rows: Rows, keys: Keys) -> list[SourceRows]:
        return [SourceRows(self.inputs[0], rows, keys)]


class SwappedSources(View):
    """The same choice of rows as `column`, read from `swap(source)` in place of each of its sources.

    This is how another decoder, or the files' own bytes, get behind a slice or a concatenation. `swap` must pickle.
    """

    def __init__(self, column: Column, swap: Callable[[Column], Column]) -> None:
        self.swap, self.swapped = swap, {source: swap(source) for source in sources(column)}
        replacements = list(self.swapped.values())
        super().__init__([column], Concat(replacements).field)
        self.traits = self.traits.after(replacements)._replace(draws=column.traits.draws)

    def route(self, rows: Rows, keys: Keys) -> list[SourceRows]:
        return [part._replace(column=self.swapped[part.column]) for part in source_rows(self.inputs[0], rows, keys)]

    def __reduce__(self) -> tuple[Any, ...]:
        return SwappedSources, (self.inputs[0], self.swap)  # an opened column comes back with new sources


def sources(column: Column) -> list[Column]:
    """The columns behind all views, which is the column itself unless it is a view."""

    def behind(part: Column) -> Sequence[Column]:
        if isinstance(part, SwappedSources):
            return list(part.swapped.values())
        return inputs_of(part) if isinstance(part, View) else ()

    return [part for part in walk(column, inputs=behind) if not isinstance(part, View)]


def source_rows(column: Column, rows: Rows, keys: Keys) -> list[SourceRows]:
    """Follow rows through all views. Each source is named once, however many ways lead to it."""
    parts = [SourceRows(column, rows, keys)]
    while isinstance(column, View):
        parts = column.route(rows, keys)
        if len(parts) != 1:
            return _follow_branches(parts)
        column, rows, keys, _ = parts[0]
    return parts


def stored_rows(column: Column, rows: Rows, keys: Keys) -> Iterator[SourceRows]:
    """Follow rows through views, ops and decoders to the stored columns. Each part has its `slots`.

    An input whose rows are not those of its reader, such as the noise that an op mixes in, is left out.
    """
    pending, seen = [SourceRows(column, rows, keys, np.arange(len(rows)))], set()
    while pending:
        column, rows, keys, slots = pending.pop()
        assert slots is not None
        for part in source_rows(column, rows, keys):
            part = part._replace(slots=slots if part.slots is None else slots[part.slots])
            if (visit := (part.column, part.rows.tobytes(), np.asarray(part.slots).tobytes())) in seen:
                continue
            seen.add(visit)
            if not (inputs := inputs_of(part.column)):
                yield part
            for source in inputs:
                if (own := cast(DerivedColumn, part.column).input_rows(source, part.rows)) is not None:
                    pending.append(part._replace(column=source, rows=own))


def read_sources(column: Column, rows: Rows, keys: Keys, field: Field, read: Callable[[SourceRows], Values]) -> Values:
    """Call `read` on each source's rows, and put the values, which are of `field`, in the batch's order."""
    parts = source_rows(column, rows, keys)
    if len(parts) == 1:
        values = read(parts[0])
        return list(values) if isinstance(values, np.ndarray) and not field.is_dense else values
    read_parts = []
    for part in parts:
        slots = np.asarray(part.slots)
        try:
            read_parts.append((slots, read(part)))
        except collate.MismatchError as error:
            error.slot = int(slots[error.slot])
            raise
    return collate.merge(read_parts, field)


def _follow_branches(parts: list[SourceRows]) -> list[SourceRows]:
    """The deepest view goes first, so that all its rows have reached it, and it is asked only once."""
    arrived: dict[Column, list[SourceRows]] = {}
    views: list[tuple[int, int, View]] = []
    turns = itertools.count()
    while True:
        for part in parts:
            if part.column not in arrived and isinstance(part.column, View):
                heapq.heappush(views, (-part.column.traits.depth, next(turns), part.column))
            arrived.setdefault(part.column, []).append(part)
        if not views:
            return [_joined(own) for own in arrived.values()]
        view = heapq.heappop(views)[2]
        _, rows, keys, slots = _joined(arrived.pop(view))
        assert slots is not None
        parts = [
            part._replace(slots=slots[part.slots] if part.slots is not None else slots)
            for part in view.route(rows, keys)
        ]


def _joined(parts: list[SourceRows]) -> SourceRows:
    if len(parts) == 1:
        return parts[0]
    rows, keys, slots = map(np.concatenate, list(zip(*parts, strict=True))[1:])
    if slots.max() < len(slots):  # the start of the batch, or all of it
        order = np.empty_like(slots)
        order[slots] = np.arange(len(slots))
    else:
        order = stable_order(slots)
    return SourceRows(parts[0].column, rows[order], keys[order], slots[order])
