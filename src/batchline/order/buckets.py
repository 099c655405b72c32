"""Grouping an epoch's rows by length."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from batchline.core.errors import Error, whole_number
from batchline.core.grouping import Codes, code_counts, sorted_by_code
from batchline.core.rows import Keys, Rows

QUANTILES = 8
BUDGET_STEP = 1.1  # from one bucket's length to the next
LONGEST_ROW = 1 << 31


@dataclass(frozen=True)
class Buckets:
    """A Loader's `buckets`: put rows of similar length in one batch, so that little of it is padding.

    Args:
        field: The field to take the lengths from, after its ops.
        lengths: The lengths that batches are padded to. Longer rows get one more bucket. The default is eight
            quantiles or, with a budget, as many as keep the padding under a tenth.
        max_seconds: A budget: the most seconds of sound in a batch, padding included. `batch_size` still caps its rows.
        max_tokens: The same budget, counted in tokens or other items of the field's first axis.

    >>> ds = bl.Dataset({"tokens": [[1], [1, 2, 3, 4], [1, 2], [1, 2, 3]]})
    >>> [batch["tokens"].shape for batch in bl.Loader(ds, 2, buckets=bl.Buckets("tokens", [2, 4]))]
    [(2, 2), (2, 4)]
    >>> [batch["tokens"].shape for batch in bl.Loader(ds, 8, buckets=bl.Buckets("tokens", max_tokens=4))]
    [(1, 4), (2, 2), (1, 3)]
    """

    field: str
    lengths: Sequence[int] | None = None
    _: KW_ONLY
    max_seconds: float | None = None
    max_tokens: int | None = None

    def __post_init__(self) -> None:
        if self.max_seconds is not None and self.max_tokens is not None:
            raise Error("Buckets takes one budget: max_seconds or max_tokens.")
        if self.max_tokens is not None:
            whole_number("max_tokens", self.max_tokens, 1)
        if self.max_seconds is not None and not (isinstance(self.max_seconds, Real) and 0 < self.max_seconds < np.inf):
            raise Error(f"max_seconds must be a number above 0, not {self.max_seconds!r}.")
        if self.lengths is not None:
            if np.ndim(self.lengths) != 1 or not len(self.lengths):
                raise Error(f"Buckets takes a list of lengths, such as [16000, 32000], not {self.lengths!r}.")
            lengths = {whole_number("A bucket's length", length, 1) for length in self.lengths}
            object.__setattr__(self, "lengths", tuple(sorted(lengths)))


def bucket_bounds(buckets: Buckets, lengths: NDArray[Any], longest: int) -> Rows:
    """The lengths to pad to, given those of the rows, which this reorders, and the longest that any epoch can bring."""
    if buckets.lengths is not None:
        return np.unique([*buckets.lengths, max(longest, buckets.lengths[-1])])
    shares = np.arange(1, QUANTILES) / QUANTILES
    quantiles = np.quantile(lengths, shares, method="inverted_cdf", overwrite_input=True) if len(lengths) else lengths
    return np.unique([*quantiles.tolist(), longest])


def budget_bounds(lengths: NDArray[Any], longest: int) -> Rows:
    """Lengths to pad to, such that no row grows by more than a tenth. This reorders `lengths`."""
    lengths.sort()
    bounds = [longest]
    while shorter := lengths.searchsorted(lengths.dtype.type(np.ceil(bounds[-1] / BUDGET_STEP))):
        bounds.append(int(lengths[shorter - 1]))
    return np.array(bounds[::-1])


def with_overflow(bounds: Rows, budget: int | None) -> Rows:
    """The bounds, going on in steps for the rows that a random op makes longer than any before."""
    widths = bounds.tolist()
    while widths[-1] < (budget or LONGEST_ROW):
        widths.append(min(int(widths[-1] * BUDGET_STEP) + 1, budget) if budget else widths[-1] * 3 // 2 + 1)
    return np.array(widths)


class Bucketing(Protocol):
    """Sorts rows into buckets by their length."""

    @property
    def budget(self) -> int | None:
        """The most items that a padded batch may hold."""

    @property
    def widths(self) -> Rows:
        """The length that each bucket pads to."""

    def buckets_of(self, rows: Rows, keys: Keys) -> Rows:
        """The bucket number of each row."""

    @property
    def fingerprint(self) -> str:
        """A digest that differs where rows fall into other buckets."""


class BucketPlan:
    """Rearranges an order so that each step holds one bucket. What a bucket leaves over joins the next one.

    `buckets` is the bucket number at each position, and `widths` the length that each bucket pads to.
    """

    def __init__(self, buckets: Codes, widths: Rows, step_size: int) -> None:
        counts = code_counts(buckets, len(widths))
        self.widths, self.step_size, self.ends = widths, step_size, counts.cumsum()
        self.by_bucket = sorted_by_code(buckets, counts)  # the positions
        self._arrange()

    def __len__(self) -> int:
        return len(self.by_bucket)

    def positions(self, places: Rows) -> Rows:
        """The position in the order that each place of the rearranged epoch takes its row from."""
        return self.by_bucket[self._sorted_index(places)].astype(np.int64)

    def widths_at(self, places: Rows) -> Rows:
        """The width of the bucket of the row at each place."""
        return self.widths[self.ends.searchsorted(self._sorted_index(places), "right")]

    def fitting(self, width: int, choices: Rows) -> Rows:
        """For each random number in `choices`, a position whose row fits `width`."""
        return np.asarray(self.by_bucket[choices % self.ends[self.widths.searchsorted(width)]], np.int64)

    def cuts(self, batch_size: int) -> Rows:
        """The place at which each batch begins, and then the end. The plan must hold whole steps."""
        return np.arange(0, len(self) + 1, batch_size)

    def batch_widths(self, ends: Rows) -> Rows:
        """The width of the batch that ends at each place."""
        return self.widths_at(-(-ends // self.step_size) * self.step_size - 1)

    def _arrange(self) -> None:
        # Taking the steps as their rows were drawn mixes the buckets evenly through the epoch. A short one is last.
        size, full = self.step_size, len(self) // self.step_size
        self.steps = np.append(self.by_bucket[size // 2 : full * size : size].argsort(), full)

    def _sorted_index(self, places: Rows) -> Rows:
        steps, within = np.divmod(places, self.step_size)
        index: Rows = self.steps[steps] * self.step_size + within
        return index


class BudgetPlan(BucketPlan):
    """Rearranges an order into batches that each hold as many rows as `budget` allows, and at most `batch_size`.

    A bucket's last batch is filled up with shorter rows. The plan is the same for any number of ranks.
    """

    def __init__(self, buckets: Codes, widths: Rows, batch_size: int, budget: int) -> None:
        self.capacities = capacities(widths, batch_size, budget)
        super().__init__(buckets, widths, 1)

    def cuts(self, batch_size: int) -> Rows:
        return self._cuts

    def _arrange(self) -> None:
        edges, top = [np.array([len(self)])], len(self)
        for first, size in zip([0, *self.ends[:-1].tolist()][::-1], self.capacities[::-1].tolist(), strict=True):
            if top > first:
                edges.append(np.arange(top - size, first - size, -size).clip(0))
                top = int(edges[-1][-1])
        bounds = np.concatenate(edges)[::-1]
        starts, sizes = bounds[:-1], np.diff(bounds)
        order = self.by_bucket[starts + sizes // 2].argsort()
        self._starts, self._cuts = starts[order], np.append(0, sizes[order].cumsum())

    def _sorted_index(self, places: Rows) -> Rows:
        batches = self._cuts.searchsorted(places, "right") - 1
        index: Rows = self._starts[batches] + places - self._cuts[batches]
        return index


def capacities(widths: Rows, batch_size: int, budget: int) -> Rows:
    """How many rows of each width make a batch."""
    return np.asarray(np.minimum(batch_size, budget // np.maximum(widths, 1)))
