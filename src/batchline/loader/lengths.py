"""Measuring the rows that `Buckets` groups."""

import functools

import numpy as np

from batchline.core.errors import Error, RecordError
from batchline.core.hashing import digest
from batchline.core.progress import progress
from batchline.core.rows import Keys, Rows, fixed_keys
from batchline.dataset.dataset import Dataset
from batchline.order.buckets import Buckets, widths_of

CHUNK_ROWS = 1 << 16
UNREADABLE = -1


class Widths:
    """Gives the bucket of rows, by their length after the ops."""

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

    def __call__(self, rows: Rows, keys: Keys) -> Rows:
        if self.only_length:
            return np.full(len(rows), self.only_length)
        lengths = self._measure(self.ds, rows, keys) if self.column.is_random else self._lengths[rows]
        # Any row can stand in for an unreadable one in the widest bucket.
        return widths_of(np.where(lengths == UNREADABLE, self.bounds[-1], lengths), self.bounds)

    def fingerprint(self) -> str:
        """Other ops or another field can move rows between buckets, and so change the order."""
        return digest(None if self.only_length else self.bounds.searchsorted(self._lengths))

    @functools.cached_property
    def _lengths(self) -> Rows:
        return self._measure_all(self.ds)

    @functools.cached_property
    def bounds(self) -> Rows:
        if self.only_length:
            return np.array([self.only_length])
        candidates = [self._lengths]
        if self.column.is_random and self.column.leaves() != [self.column]:  # a later epoch can draw a longer partner
            candidates += [self._measure_all(Dataset({self.buckets.field: leaf})) for leaf in self.column.leaves()]
        longest = max(int(lengths.max(initial=0)) for lengths in candidates)
        return self.buckets.bounds(self._lengths[self._lengths != UNREADABLE], longest)

    def _measure_all(self, ds: Dataset) -> Rows:
        return self._measure(ds, np.arange(len(ds)), fixed_keys(len(ds)))

    def _measure(self, ds: Dataset, rows: Rows, keys: Keys) -> Rows:
        lengths = np.empty_like(rows)
        with progress("Measuring lengths", len(rows)) as advance:
            for start in range(0, len(rows), CHUNK_ROWS):
                part = slice(start, start + CHUNK_ROWS)
                lengths[part] = self._measure_chunk(ds, rows[part], keys[part])
                advance(len(rows[part]))
        return lengths

    def _measure_chunk(self, ds: Dataset, rows: Rows, keys: Keys) -> Rows:
        name = self.buckets.field
        if not self.skip:
            return ds.read_with(lambda _, column: column.lengths(rows, keys), rows, keys)[name]
        try:
            return ds[name].lengths(rows, keys)
        except RecordError:
            if len(rows) == 1:
                return np.array([UNREADABLE])
        halves = zip(np.array_split(rows, 2), np.array_split(keys, 2), strict=True)
        return np.concatenate([self._measure_chunk(ds, *half) for half in halves])
