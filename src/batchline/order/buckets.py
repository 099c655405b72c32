"""Grouping an epoch's rows by length."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from batchline.core.errors import Error, whole_number
from batchline.core.rows import Rows, stable_order

QUANTILES = 8


@dataclass(frozen=True)
class Buckets:
    """Batch rows of similar length in `field`, and pad each batch to one of `lengths` (by default, eight quantiles).

    Rows longer than all of `lengths` get one more bucket.
    """

    field: str
    lengths: Sequence[int] | None = None

    def __post_init__(self) -> None:
        if self.lengths is not None:
            if np.ndim(self.lengths) != 1 or not len(self.lengths):
                raise Error(f"Buckets takes a list of lengths, such as [16000, 32000], not {self.lengths!r}.")
            lengths = {whole_number("A bucket's length", length, 1) for length in self.lengths}
            object.__setattr__(self, "lengths", tuple(sorted(lengths)))

    def bounds(self, lengths: Rows, longest: int) -> Rows:
        """The lengths to pad to, given those of the rows and the longest that any epoch can bring."""
        if self.lengths is not None:
            return np.unique([*self.lengths, max(longest, self.lengths[-1])])
        shares = np.arange(1, QUANTILES) / QUANTILES
        quantiles = np.quantile(lengths, shares, method="inverted_cdf") if len(lengths) else lengths
        return np.unique([*quantiles, longest])


def widths_of(lengths: Rows, bounds: Rows) -> Rows:
    """The bucket of each length. A random op can outgrow the bounds, which then go on in coarse steps."""
    while bounds[-1] < lengths.max(initial=0):
        bounds = np.append(bounds, bounds[-1] * 3 // 2 + 1)
    return bounds[bounds.searchsorted(lengths)]


def arrange(widths: Rows, step_size: int) -> Rows:
    """An order whose steps each hold one bucket. What a bucket leaves over joins the next, so all steps are full."""
    by_width = stable_order(widths)
    full = len(widths) - len(widths) % step_size
    steps = by_width[:full].reshape(-1, step_size)
    # Taking the steps as their rows were drawn mixes the buckets evenly through the epoch.
    return np.concatenate([steps[np.argsort(steps[:, step_size // 2])].ravel(), by_width[full:]])
