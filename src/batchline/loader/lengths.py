"""Measuring the rows that `Buckets` groups."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.core.errors import Error
from batchline.core.field import Field
from batchline.core.hashing import digest, digest_of_chunks
from batchline.core.progress import progress
from batchline.core.recovery import read_around_errors
from batchline.core.rows import Keys, Rows, chunks, fixed_keys
from batchline.core.views import sources
from batchline.dataset.dataset import Dataset
from batchline.order.buckets import Buckets, bucket_bounds, budget_bounds, with_overflow

UNREADABLE = -1


class LengthBuckets:
    """Sorts a dataset's rows into `buckets`, by their length after the ops. With `skip`, a bad row is no error."""

    def __init__(self, ds: Dataset, buckets: Buckets, *, skip: bool) -> None:
        if not isinstance(buckets, Buckets):
            raise Error(f'buckets must be like bl.Buckets("audio"), not {buckets!r}.')
        self.ds, self.buckets, self.skip = ds.select(buckets.field), buckets, skip
        self.column = ds[buckets.field]
        field = self.column.field
        if not field.is_padded and not (field.is_dense and field.shape):
            raise Error(
                f"Buckets needs a field of clips, tokens or the like, and {buckets.field!r} is {field}. "
                "Name another field, or leave out the buckets."
            )
        self.only_length = field.shape[0] if field.padding is None else field.padding.length
        self.budget = _budget(buckets, field)
        if self.budget and (longest := self.only_length or max(buckets.lengths or [0])) > self.budget:
            raise Error(
                f"Rows of {buckets.field!r} are padded to {longest:,}, and the budget of a whole batch is "
                f"{self.budget:,}. Raise the budget, or shorten the rows."
            )

    @functools.cached_property
    def bounds(self) -> Rows:
        """The lengths that batches are expected to be padded to."""
        if self.only_length:
            return np.array([self.only_length])
        longest = int(self._lengths.max(initial=0))
        for source in sources(self.column) if self.column.traits.is_random else ():
            if source is not self.column:  # a later epoch can draw a longer partner
                longest = max(longest, int(self._measure_all(Dataset({self.buckets.field: source})).max(initial=0)))
        lengths, longest = self._lengths[self._lengths != UNREADABLE], min(longest, self.budget or longest)
        if self.budget and self.buckets.lengths is None:
            return budget_bounds(lengths, longest)
        return bucket_bounds(self.buckets, lengths, longest)

    @functools.cached_property
    def widths(self) -> Rows:
        return with_overflow(self.bounds, self.budget)

    def buckets_of(self, rows: Rows, keys: Keys) -> Rows:
        if self.only_length:
            return np.zeros_like(rows)
        lengths = self._measure(self.ds, rows, keys) if self.column.traits.is_random else self._lengths[rows]
        if self.budget and lengths.max(initial=0) > self.budget:
            name = self.buckets.field
            raise Error(
                f"Row {rows[lengths.argmax()]} of {name!r} has the length {lengths.max():,}, and the budget of a whole "
                f"batch is {self.budget:,}. Raise the budget, cut the rows, or leave the long ones out: "
                f"ds[ds.lengths({name!r}) <= {self.budget}]."
            )
        # Any row can stand in for an unreadable one in the widest bucket.
        return self.widths.searchsorted(np.where(lengths == UNREADABLE, self.bounds[-1], lengths))

    @functools.cached_property
    def fingerprint(self) -> str:
        """Other ops or another field can move rows between buckets, and so change the order."""
        if self.only_length:
            return digest(None)
        buckets = (self.bounds.searchsorted(self._lengths[part]) for part in chunks(len(self.ds)))
        return digest_of_chunks(8 * len(self.ds), buckets)

    @functools.cached_property
    def _lengths(self) -> NDArray[np.int32]:
        return self._measure_all(self.ds)

    def _measure_all(self, ds: Dataset) -> NDArray[np.int32]:
        lengths = np.empty(len(ds), np.int32)
        with progress("Measuring lengths", len(ds)) as advance:
            for part in chunks(len(ds)):
                rows = np.arange(part.start, part.stop)
                lengths[part] = self._measure(ds, rows, fixed_keys(len(rows)))
                advance(len(rows))
        return lengths

    def _measure(self, ds: Dataset, rows: Rows, keys: Keys) -> NDArray[Any]:
        name = self.buckets.field
        if not self.skip:
            return ds.read_with(lambda _, column: column.lengths(rows, keys), rows, keys)[name]
        parts = read_around_errors(lambda part: ds[name].lengths(rows[part], keys[part]), len(rows))
        lengths = np.concatenate([[UNREADABLE] if isinstance(found, Error) else found for _, found in parts])
        # A damaged file measures 0, and a budget would give that length a bucket in which no other row fits.
        return np.where(lengths, lengths, UNREADABLE) if self.budget else lengths


def _budget(buckets: Buckets, field: Field) -> int | None:
    """The most items of the field's first axis that a padded batch may hold."""
    if buckets.max_seconds is None:
        return buckets.max_tokens
    if not (rate := field.rate or field.frame_rate):
        if field.is_dense:
            raise Error(f"Every row of {buckets.field!r} is {field}. Leave out the buckets, and choose a batch_size.")
        remedy = (
            "Give its clips one with bl.Resample(16000)"
            if field.kind == "audio"
            else "If a function of yours dropped it, declare bl.Apply(function, keeps_lengths=True)"
        )
        raise Error(
            f"max_seconds needs a known rate along the first axis, and {buckets.field!r} ({field}) has none. "
            f"{remedy}, or pass the budget in items of that axis: bl.Buckets({buckets.field!r}, max_tokens=...)."
        )
    return max(1, int(round(buckets.max_seconds * rate, 6)))
