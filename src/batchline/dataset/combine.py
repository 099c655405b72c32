"""Several datasets as one: end to end, side by side, or paired by a key."""

import itertools
from collections.abc import Iterable
from numbers import Real
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from batchline.core.column import SCAN_ROWS, Column, DerivedColumn
from batchline.core.errors import Error, RecordError, listed, unknown_name
from batchline.core.field import Field
from batchline.core.hashing import RandomStep
from batchline.core.labels import NO_LABEL, LabelColumn
from batchline.core.rows import Keys, Rows, chunks, stable_order
from batchline.core.views import Concat, Take
from batchline.dataset import links
from batchline.dataset.dataset import Dataset
from batchline.dataset.pairing import PartnerChoice, Partners, SameKey, own_places

How = Literal["exact", "inner"]

KEY_ROWS = 1 << 16  # read at a time


def concat(datasets: Iterable[Dataset]) -> Dataset:
    """Put datasets one after the other. They must have the same fields, and their classes are merged by name.

    A dataset with random ops may be given several times: each copy makes draws of its own.

    >>> ds = bl.concat([bl.Dataset({"x": [1, 2]}), bl.Dataset({"x": [3]})])
    >>> np.asarray(ds["x"])
    array([1, 2, 3])
    """
    parts = [] if isinstance(datasets, Dataset) else list(datasets)
    if not parts or not all(isinstance(part, Dataset) for part in parts):
        raise Error("bl.concat takes a list of datasets, as in bl.concat([a, b]).")
    for number, part in enumerate(parts):
        if set(part.columns) != set(parts[0].columns):
            raise Error(
                f"Dataset {number} has the fields {listed(part.columns)}, and dataset 0 has "
                f"{listed(parts[0].columns)}. Make them agree with select or rename."
            )
    is_random = any(part.traits.is_random for part in parts)
    columns = {name: _concat_field(name, [part[name] for part in parts], is_random) for name in parts[0].columns}
    return Dataset(columns, ids=ConcatIds([part.ids for part in parts]))


class ConcatIds(Concat):
    """The ids of `bl.concat`, by which `bl.Mix` finds its parts after any change of fields."""


def _concat_field(name: str, columns: list[Column], draws_apart: bool) -> Column:
    fields = [column.field for column in columns]
    first = fields[0]
    if all(map(_is_plain_audio, fields)) and len({(field.rate, field.shape[1:]) for field in fields}) > 1:
        from batchline.codecs.audio import MixedClips, states_rates  # or every Loader would import the audio codecs

        if all(map(states_rates, columns)):
            rate = first.rate if len({field.rate for field in fields}) == 1 else None
            return MixedClips(Concat(columns, first.replace(rate=rate), draws_apart=draws_apart))
    for field in fields:
        if _what_must_agree(field) != _what_must_agree(first):
            raise Error(
                f"The field {name!r} is {first} in one dataset and {field} in another. Make them agree first, "
                "with ops such as Cast, Grayscale, Resample or the same Pad, or with classes=[...] in bl.open."
            )
    if any(field.classes != first.classes for field in fields):
        classes = _merged_classes([field.classes or [] for field in fields])
        columns = [_renumbered(column, classes) for column in columns]
    field = columns[0].field.replace(
        link=links.common_link(name, fields),
        filler=first.filler if len({field.filler for field in fields}) == 1 else None,
        frame_rate=first.frame_rate if len({field.frame_rate for field in fields}) == 1 else None,
        value_range=first.value_range if len({field.value_range for field in fields}) == 1 else None,
    )
    return Concat(columns, field, draws_apart=draws_apart)


def _is_plain_audio(field: Field) -> bool:
    return field.kind == "audio" and field.dtype == np.float32 and field.padding is None


def _what_must_agree(field: Field) -> tuple[object, ...]:
    return field.kind, field.dtype, len(field.shape), field.rate, field.channels_first, field.padding, not field.classes


def _merged_classes(lists: list[list[str]]) -> list[str]:
    names = {name for classes in lists for name in classes}
    if all(classes == [str(number) for number in range(len(classes))] for classes in lists):
        return max(lists, key=len)  # integer names keep their numbers
    return sorted(names)


class RenumberedLabels(DerivedColumn):
    """Several labels a row, such as one a box, numbered by `classes`. `table` holds the new label of each old one."""

    def __init__(self, column: Column, classes: list[str], table: Rows) -> None:
        super().__init__([column], column.field.replace(classes=classes))
        self.table = table

    def read(self, rows: Rows, keys: Keys) -> list[Rows] | Rows:
        values = self.inputs[0].read(rows, keys)
        return self._renumbered(values) if isinstance(values, np.ndarray) else list(map(self._renumbered, values))

    def _renumbered(self, labels: Rows) -> Rows:
        if labels.max(initial=-1) >= len(self.table):
            raise RecordError(f"The label {labels.max()} has no name among the {len(self.table)} classes. Add one.")
        return np.where(labels < 0, labels, self.table[np.maximum(labels, 0)])


def _renumbered(column: Column, classes: list[str]) -> Column:
    numbers = {name: number for number, name in enumerate(classes)}
    table = np.array([numbers[name] for name in column.field.classes or ()])
    return RenumberedLabels(column, classes, table) if column.field.shape else LabelColumn(column, classes, table=table)


def join(a: Dataset, b: Dataset, on: str | None = None, *, how: How = "exact") -> Dataset:
    """Put the fields of two datasets side by side, matching their rows one to one. Rows keep the order of `a`.

    Args:
        on: The field to match on. By default, rows are matched on their `ids`.
        how: With "exact", a key on one side only raises. With "inner", its row is left out.

    >>> ages = bl.Dataset({"name": ["ann", "bo"], "age": [31, 45]})
    >>> heights = bl.Dataset({"name": ["bo", "ann"], "height": [180, 165]})
    >>> np.asarray(bl.join(ages, heights, on="name")["height"])
    array([165, 180])
    """
    match = _KeyMatch(a, b, on, how)
    for side, keys in (("first", match.left), ("second", match.right)):
        if len(repeated := np.flatnonzero(np.bincount(keys)[keys] > 1)):
            rows = np.flatnonzero(keys == keys[repeated[0]])
            raise Error(
                f"Rows {rows[0]} and {rows[1]} of the {side} dataset share the {match.what} "
                f"{match.names[keys[rows[0]]]!r}, and bl.join matches one to one. To draw among them, use bl.pair."
            )
    partners = match.first_with_key(match.keys)
    return match.combined({name: Take(b[name], partners) for name in match.added_fields()})


def pair(
    a: Dataset,
    b: Dataset,
    on: str = "label",
    *,
    negatives: float | None = None,
    redraw: bool = True,
    how: How = "exact",
) -> Dataset:
    """Give each row of `a` a random partner from `b` with the same key, which is the label by default.

    Where both come from one dataset, a row is not its own partner while there is another.

    Args:
        on: The field that holds the key. Class fields are matched by name.
        negatives: The share of partners that have another key. This adds the field `same`, which is False for those.
        redraw: Whether a Loader draws new partners in each epoch.
        how: With "exact", a key on one side only raises. With "inner", its rows are left out.

    >>> faces = bl.Dataset({"face": [10, 20], "label": [0, 1]})
    >>> voices = bl.Dataset({"voice": [7, 8], "label": [1, 0]})
    >>> np.asarray(bl.pair(faces, voices)["voice"])
    array([8, 7])
    """
    match = _KeyMatch(a, b, on, how)
    if negatives is not None:
        _check_negatives(negatives, match)
    added = match.added_fields()
    candidates = match.right_by_key
    choice = PartnerChoice(
        match.keys,
        candidates,
        match.starts,
        match.counts,
        bool(redraw),
        own_places(match.kept, b, on, candidates),
        float(negatives or 0),
        int(match.counts[: match.left.max(initial=-1) + 1].sum()),
    )
    step = RandomStep("pair", sorted(added))
    columns: dict[str, Column] = {name: Partners(b[name], choice, step) for name in added}
    return match.combined(columns if negatives is None else columns | {"same": SameKey(choice, step)})


def _check_negatives(share: Any, match: "_KeyMatch") -> None:
    if isinstance(share, bool) or not isinstance(share, Real) or not 0 <= float(share) <= 1:
        raise Error(f"negatives is the share of partners with another key, from 0 to 1, such as 0.5, not {share!r}.")
    if "same" in match.a or "same" in match.b:
        raise Error(
            'negatives= adds the field "same", and a dataset has one already. Rename it: ds.rename(same="...").'
        )
    if match.on and match.a[match.on].field.kind == "class" and NO_LABEL in match.names:
        raise Error(
            f"Some rows have no {match.what}, so it is not known which partners have the same. "
            f"Leave them out: ds[np.asarray(ds[{match.what!r}]) >= 0]."
        )
    if share and len(match.keys) and np.ptp(match.keys) == 0:
        raise Error(f"All rows have one {match.what}, so no partner can have another. Leave out negatives=.")
    for name in sorted(match.a.columns.keys() & match.b.columns.keys() - {match.on}) if share else ():
        raise Error(
            f"Both datasets have a field {name!r}, which would differ between a row and its partner. "
            f'Rename one, as in b.rename({name}="other_{name}"), or leave it out with select.'
        )


class _KeyMatch:
    """The keys of two datasets, numbered alike and checked: `left` holds those of `a`, and `right` those of `b`."""

    def __init__(self, a: Dataset, b: Dataset, on: str | None, how: How) -> None:
        if how not in ("exact", "inner"):
            raise unknown_name("value of how,", how, ["exact", "inner"])
        self.a, self.b, self.on, self.what = a, b, on, on or "id"
        left, right = (a.ids, b.ids) if on is None else (a[on], b[on])
        self._check_comparable(left, right)
        numbers, self.names = _numbered(left, right)
        self.left, self.right = np.split(numbers, [len(left)])
        self.counts = np.bincount(self.right, minlength=len(self.names))
        self.starts = self.counts.cumsum() - self.counts
        self.right_by_key = stable_order(self.right)
        matched = self.counts[self.left] > 0
        if how == "exact":
            self._refuse_unmatched("first", self.left, matched)
            # The keys of `a` are numbered first, so any higher number is a key of `b` alone.
            self._refuse_unmatched("second", self.right, self.right <= self.left.max(initial=-1))
        self.kept = a if matched.all() else a[matched]
        self.keys = self.left[matched]

    def _check_comparable(self, left: Column, right: Column) -> None:
        if any(column.field.shape or column.traits.is_random for column in (left, right)):
            raise Error(
                f"Rows cannot be matched on {self.what!r}: a key must be one fixed number or text a row. "
                "If a callable makes it, declare it repeatable with bl.Apply(function, pure=True)."
            )
        if (left.field.classes is None) != (right.field.classes is None):
            raise Error(
                f"{self.what!r} has class names in only one of the datasets, so its numbers may mean different things. "
                "Name the other's classes too, with bl.open(..., classes=[...])."
            )
        if left.field.is_numeric != right.field.is_numeric:
            raise Error(f"{self.what!r} is {left.field} in one dataset and {right.field} in the other. Convert one.")

    def _refuse_unmatched(self, side: str, keys: Rows, matched: NDArray[np.bool_]) -> None:
        if len(rows := np.flatnonzero(~matched)):
            names = listed([self.names[key] for key in dict.fromkeys(keys[rows].tolist())], most=5)
            raise Error(
                f"Row {rows[0]} of the {side} dataset has no match in the other ({len(rows):,} rows in all, with the "
                f'{self.what} {names}). Add what is missing, or pass how="inner" to leave such rows out.'
            )

    def first_with_key(self, keys: Rows) -> Rows:
        rows: Rows = self.right_by_key[self.starts[keys]]
        return rows

    def added_fields(self) -> list[str]:
        """The fields that only `b` has. Any other must agree whichever partner a row gets."""
        for name in self.b.columns.keys() & self.a.columns.keys() - {self.on}:
            column, own = self.b[name], self.first_with_key(self.right)
            varied = np.flatnonzero(own != np.arange(len(own)))
            for one, other in [
                (self.kept[name], Take(column, self.first_with_key(self.keys))),
                (Take(column, varied), Take(column, own[varied])),
            ]:
                if (row := _first_difference(one, other)) is not None:
                    raise Error(
                        f"Both datasets have a field {name!r}, and they disagree at row {row}. "
                        f'Rename one, as in b.rename({name}="other_{name}"), or leave it out with select.'
                    )
        return [name for name in self.b.columns if name not in self.a.columns]

    def combined(self, added: dict[str, Column]) -> Dataset:
        return Dataset(links.side_by_side(self.kept.columns, added, self.b.columns), ids=self.kept.ids)


def _comparable_values(column: Column, rows: slice) -> list[Any]:
    """The rows' values, with class names in place of labels, since two datasets may number them differently."""
    values = column[rows]
    values = values.tolist() if isinstance(values, np.ndarray) and values.ndim == 1 else list(values)
    names = dict(enumerate(column.field.classes or ()))
    return list(map(names.get, values, values)) if names else values


def _numbered(*columns: Column) -> tuple[Rows, list[Any]]:
    """The columns' keys end to end, numbered in the order in which they first occur, and each number's key."""
    runs = (_comparable_values(column, rows) for column in columns for rows in chunks(len(column), KEY_ROWS))
    places: dict[Any, int] = {}
    firsts = np.fromiter(map(places.setdefault, itertools.chain.from_iterable(runs), itertools.count()), np.int64)
    return (firsts == np.arange(len(firsts))).cumsum()[firsts] - 1, list(places)


def _first_difference(one: Column, other: Column) -> int | None:
    for rows in chunks(len(one), SCAN_ROWS):
        left, right = _comparable_values(one, rows), _comparable_values(other, rows)
        if not (one.field.shape or other.field.shape) and left == right:
            continue
        for row, (x, y) in enumerate(zip(left, right, strict=True), rows.start):
            if not _same(x, y):
                return row
    return None


def _same(x: Any, y: Any) -> bool:
    if isinstance(x, np.ndarray) and isinstance(y, np.ndarray):
        return np.array_equal(x, y, equal_nan=True)
    return np.ndim(x) == np.ndim(y) and bool(x == y or (x != x and y != y))  # NaN agrees with NaN
