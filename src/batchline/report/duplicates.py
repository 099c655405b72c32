"""Rows that repeat other rows, exactly or nearly, within and across splits."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchline.codecs.media import MEDIA
from batchline.codecs.video.column import for_reports
from batchline.core.errors import Error
from batchline.core.field import Field, class_name
from batchline.core.ragged import Values
from batchline.core.recovery import bad_slots
from batchline.core.rows import Rows, fixed_keys
from batchline.core.scan import scan
from batchline.dataset.dataset import Dataset
from batchline.dataset.parts import Splits
from batchline.report import likeness
from batchline.report.neighbours import nearest

Hashes = NDArray[np.uint64]
Flags = NDArray[np.bool_]

UNREAD = 0  # the hash of a row that could not be read
BUCKETS = 64  # sorting one at a time keeps the working memory small


class Matches(NamedTuple):
    """Rows of one split, in order, each beside an earlier row that it repeats."""

    split: str | None
    rows: Rows
    same_as_split: str | None
    same_as_rows: Rows
    is_near: bool
    labels_differ: Flags


class DuplicateFinder:
    """Is shown every row once, and keeps 8 bytes of each, or 40 if it also looks for `near` copies."""

    def __init__(self, splits: Splits, *, near: bool) -> None:
        self._splits = {name: _SeenSplit(ds, near) for name, ds in splits.items()}

    def add(self, split: str | None, rows: Rows, batch: dict[str, Values]) -> None:
        """Take note of rows, read through `for_reports`. Any thread may call this."""
        self._splits[split].add(rows, batch)

    def matches(self, advance: Callable[[int], None] = lambda _: None) -> list[Matches]:
        """Each split's rows that repeat an earlier row of its own, or a row of an earlier split.

        Rows that look alike are read again. `advance(count)` is called as that goes on, and may raise to end it.
        """
        found, earlier = [], {}
        for split, seen in self._splits.items():
            seen.add_the_rest(advance)
            earlier[split] = seen
            for other_split, other in earlier.items():
                exact = _exact_repeats(seen.hashes, other.hashes)
                for is_near, pairs in [(False, exact), (True, _near_repeats(seen, other, exact[0], advance))]:
                    if pairs.size:
                        differ = _labels_differ(seen.ds, other.ds, pairs, advance)
                        found.append(Matches(split, pairs[0], other_split, pairs[1], is_near, differ))
        return found


class _SeenSplit:
    def __init__(self, ds: Dataset, near: bool) -> None:
        self.ds, self.fields = ds, {name: ds.fields[name] for name in _compared_fields(ds.fields)}
        self.hashes = np.full(len(ds), UNREAD, np.uint64)
        self.sketched = next((name for name, field in self.fields.items() if near and likeness.applies(field)), None)
        self.sketches = np.zeros((len(ds) if self.sketched else 0, likeness.SKETCH_LENGTH), np.int8)

    def add(self, rows: Rows, batch: dict[str, Values]) -> None:
        if len(rows):
            self.hashes[rows] = _row_hashes([plain_values(field, batch[name]) for name, field in self.fields.items()])
            if self.sketched:
                self.sketches[rows] = likeness.sketches(self.fields[self.sketched], batch[self.sketched])

    def add_the_rest(self, advance: Callable[[int], None]) -> None:
        """A row that is bad only in a field that is not compared still counts."""
        rest = np.flatnonzero(self.hashes == UNREAD)

        def add(part: Rows) -> int:
            slots, batch = _read(self.ds, self.fields, rest[part])
            self.add(rest[part[slots]], batch)
            return len(part)

        for count in scan(rest, add):
            advance(count)


def id_lines(ds: Dataset, rows: Rows) -> bytes:
    """A text file with the id of each of these rows on a line. It names no other row."""
    ids: list[str] = ds.ids[rows]
    if broken := next((own for own in map(str, ids) if len(own.splitlines()) > 1), None):
        raise Error(f"The id {broken!r} holds a line break, so it cannot be saved in a list. Rename its file.")
    row_of = dict(zip(ids, rows.tolist(), strict=True))
    is_other = np.ones(len(ds), bool)
    is_other[rows] = False
    for others in scan(ds, lambda run: run[is_other[run]], threaded=False):
        for other, own in zip(others.tolist(), ds.ids[others], strict=True):
            if own in row_of:
                raise Error(
                    f"Rows {other:,} and {row_of[own]:,} have the same id, {own!r}, so a list of ids would leave out "
                    "both. If their files differ only in the suffix, rename or delete one. If you combined datasets, "
                    "look at each on its own."
                )
    return "".join(f"{own}\n" for own in ids).encode("utf-8", "surrogateescape")


def _compared_fields(fields: Mapping[str, Field]) -> list[str]:
    """What makes two rows the same: their media, or else all but their labels, which may well differ."""
    media = [name for name, field in fields.items() if field.kind in MEDIA]
    return media or [name for name, field in fields.items() if field.kind != "class"] or list(fields)


def plain_values(field: Field, values: Values) -> Values:
    """Values that were read through `for_reports`, as arrays and text."""
    if field.kind == "video":
        return [np.array([strip.length, strip.checksum, *strip.frames.shape[1:]]) for strip in values]
    return [clip.samples for clip in values] if field.kind == "audio" else values


def _row_hashes(columns: list[Values]) -> Hashes:
    digests = bytearray()
    for values in zip(*columns, strict=True):
        state = hashlib.sha1(usedforsecurity=False)
        for value in values:
            if isinstance(value, str | list):
                value = ascii(value).encode()
            state.update(b"%a" % (len(value) if isinstance(value, bytes) else value.shape,))
            state.update(value if isinstance(value, bytes) else np.ascontiguousarray(value).data)
        digests += state.digest()[:8]
    return np.frombuffer(digests, np.uint64)


def _exact_repeats(hashes: Hashes, others: Hashes) -> Rows:
    """`(2, pairs)`: rows, and the first of `others` with the same hash. Within one array, no row repeats itself."""

    def in_bucket(values: Hashes, bucket: int) -> Rows:
        rows = np.flatnonzero(values.view(np.uint8)[::8] & (BUCKETS - 1) == bucket)
        return rows.compress(values[rows] != UNREAD)

    found = [np.zeros((2, 0), np.int64)]
    for bucket in range(BUCKETS):
        rows = in_bucket(hashes, bucket)
        other_rows = rows if others is hashes else in_bucket(others, bucket)
        if len(other_rows):
            distinct, first = np.unique(others[other_rows], return_index=True)
            at = distinct.searchsorted(hashes[rows]).clip(max=len(distinct) - 1)
            pairs = np.stack([rows, other_rows[first[at]]])
            found.append(pairs[:, (distinct[at] == hashes[rows]) & ((others is not hashes) | (pairs[0] != pairs[1]))])
    return _in_order(found)


def _in_order(found: list[Rows]) -> Rows:
    pairs = np.concatenate(found, axis=1)
    return np.asarray(pairs[:, pairs[0].argsort()])


def _near_repeats(seen: _SeenSplit, other: _SeenSplit, exact: Rows, advance: Callable[[int], None]) -> Rows:
    """As `_exact_repeats`, for the rows that have no exact match. Sketches propose pairs, and their values decide."""
    found = [np.zeros((2, 0), np.int64)]
    kinds, other_kinds = ([field.kind for field in side.fields.values()] for side in (seen, other))
    if not seen.sketched or kinds != other_kinds:
        return found[0]
    is_open, is_offered = (np.asarray(side.sketches.any(1)) for side in (seen, other))
    is_open[exact] = False
    is_offered[exact if other is seen else _exact_repeats(other.hashes, other.hashes)[0]] = False

    def confirmed(pairs: Rows) -> Rows:
        slots, own = _read(seen.ds, seen.fields, pairs[0])
        other_slots, others = _read(other.ds, other.fields, pairs[1, slots])
        if len(other_slots) < len(slots):
            return confirmed(pairs[:, slots[other_slots]])
        alike = np.ones(len(slots), bool)
        for (name, field), (other_name, other_field) in zip(seen.fields.items(), other.fields.items(), strict=True):
            if len(slots) and likeness.applies(field):
                alike &= likeness.are_copies(field, own[name], other_field, others[other_name])
            elif len(slots):
                ours, theirs = plain_values(field, own[name]), plain_values(field, others[other_name])
                alike &= _row_hashes([ours]) == _row_hashes([theirs])
        return pairs[:, slots[alike]]

    def confirm_all(pairs: Rows) -> None:
        for count, copies in scan(pairs[0], lambda part: (len(part), confirmed(pairs[:, part]))):
            found.append(copies)
            is_open[copies[0]] = False
            advance(count)

    for candidates in nearest(seen.sketches, is_open, other.sketches, is_offered, likeness.REACH, advance):
        rows = np.flatnonzero(is_open & (candidates >= 0))
        confirm_all(np.stack([rows, candidates[rows]]))
    return _in_order(found)


def _labels_differ(ds: Dataset, other: Dataset, pairs: Rows, advance: Callable[[int], None]) -> Flags:
    """Labels are compared by name, as each split may number its own. A missing one differs from none."""
    differ = np.zeros(pairs.shape[1], bool)

    def compare(part: Rows) -> int:
        for name in names:
            own, others = _label_names(ds, name, pairs[0, part]), _label_names(other, name, pairs[1, part])
            differ[part] |= [None not in both and both[0] != both[1] for both in zip(own, others, strict=True)]
        return len(part)

    names = [name for name, field in ds.fields.items() if field.kind == "class" and name in other.fields]
    for count in scan(differ, compare) if names else ():
        advance(count)
    return differ


def _label_names(ds: Dataset, name: str, rows: Rows) -> list[Any]:
    field, (slots, batch) = ds.fields[name], _read(ds, [name], rows)
    names: list[Any] = [None] * len(rows)
    for slot, value in zip(slots.tolist(), batch.get(name, ()), strict=True):
        if field.shape:
            names[slot] = sorted(class_name(field, label) for label in value.ravel().tolist())
        elif value != -1:
            names[slot] = class_name(field, value)
    return names


def _read(ds: Dataset, names: Iterable[str], rows: Rows) -> tuple[Rows, dict[str, Values]]:
    """The positions of the rows that can be read, and their values."""
    chosen = Dataset(for_reports({name: ds[name] for name in names}), ids=ds.ids)

    def read(slots: Any) -> dict[str, Values]:
        return dict(chosen.read(part, fixed_keys(len(part)))) if len(part := rows[slots]) else {}

    slots = np.arange(len(rows))
    try:
        return slots, read(slots)
    except Error:
        slots = np.delete(slots, list(dict(bad_slots(read, len(rows), Error, most=1))))
    return slots, read(slots)
