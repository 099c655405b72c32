"""Grouping very many rows by a value, in a few bytes of memory a row."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.core.column import Column
from batchline.core.hashing import digest
from batchline.core.rows import Rows, chunks, stable_order
from batchline.core.views import Take

CODED_ROWS = 1 << 20  # at a time

Codes = NDArray[np.unsignedinteger[Any]]


class RowGroups:
    """The rows of each group, such as a class or a file, from each group's size and each row's code.

    Groups that follow each other in the dataset need no codes, and take no memory for their rows.
    """

    def __init__(self, sizes: Rows, codes: Codes | None = None) -> None:
        self.sizes, self.starts, self.total = sizes, sizes.cumsum() - sizes, int(sizes.sum())
        is_sorted = codes is None or all((codes[part] <= codes[1:][part]).all() for part in chunks(len(codes) - 1))
        self.by_group = None if codes is None or is_sorted else sorted_by_code(codes, sizes)
        self.codes = None if codes is None or is_sorted else codes.astype(np.min_scalar_type(len(sizes)), copy=False)

    def __len__(self) -> int:
        return len(self.sizes)

    def rows(self, groups: Rows, places: Rows) -> Rows:
        """The row at each place of each group."""
        index: Rows = self.starts[groups] + places
        return index if self.by_group is None else self.by_group[index].astype(np.int64)

    def beside(self, row: int, choices: Rows) -> Rows:
        """For each random number in `choices`, a row of the group that `row` is in."""
        group = self.starts.searchsorted(row, "right") - 1 if self.codes is None else self.codes[row]
        return self.rows(np.full(len(choices), group), choices % self.sizes[group])

    @functools.cached_property
    def fingerprint(self) -> str:
        return digest(self.sizes, self.codes)


def sorted_by_code(codes: Codes, counts: Rows) -> NDArray[Any]:
    """`np.argsort(codes, kind="stable")` in half the memory, given how many there are of each."""
    order, next_free = np.empty(len(codes), index_dtype(len(codes))), counts.cumsum() - counts
    for part in chunks(len(codes), max(1 << 16, len(counts))):
        order[count_off(codes[part], next_free)] = np.arange(part.start, part.stop)
    return order


def value_codes(values: Column | NDArray[Any]) -> tuple[Codes, Rows]:
    """Number the distinct values in sorted order. Gives each row's number, and how many rows have each."""
    codes, parts, found = np.empty(len(values), index_dtype(len(values))), list(chunks(len(values), CODED_ROWS)), []
    for part in parts:
        own = values[part] if isinstance(values, np.ndarray) else Take(values, range(part.start, part.stop))
        distinct, codes[part] = np.unique(np.asarray(own), return_inverse=True)
        found.append(distinct)
    if len(parts) < 2:
        return codes, np.bincount(codes)
    everything = np.unique(np.concatenate(found))
    for part, distinct in zip(parts, found, strict=True):
        codes[part] = everything.searchsorted(distinct)[codes[part]]
    return codes, code_counts(codes, len(everything))


def code_counts(codes: Codes, size: int) -> Rows:
    """`np.bincount`, without its copy of the codes."""
    counts = np.zeros(size, np.int64)
    for part in chunks(len(codes), CODED_ROWS):
        counts += np.bincount(codes[part], minlength=size)
    return counts


def count_off(codes: NDArray[Any], counters: Rows) -> Rows:
    """Give each row the next number of its code's counter, and move the counters on."""
    order = stable_order(codes.astype(np.int64))
    sizes = np.bincount(codes, minlength=len(counters))
    numbers = np.empty(len(codes), np.int64)
    numbers[order] = np.arange(len(codes)) + np.repeat(counters - (sizes.cumsum() - sizes), sizes)
    counters += sizes
    return numbers


def index_dtype(count: int) -> np.dtype[Any]:
    """The dtype in which to keep numbers below `count`."""
    return np.dtype(np.uint32 if count <= 1 << 32 else np.int64)
