"""Row numbers: their types, and the checks on those that users pass."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.core.errors import Error, RowIndexError

Rows = NDArray[np.int64]  # one axis, contiguous
Keys = NDArray[np.uint64]  # one a row; not yet scrambled, so draw through `hashing.row_seed`
Values = NDArray[Any] | list[Any]


def fixed_keys(count: int) -> Keys:
    """The keys of reads outside a Loader, under which random ops always draw the same for a row."""
    return np.zeros(count, np.uint64)


def are_consecutive(rows: Rows) -> bool:
    return bool(rows[-1] - rows[0] == len(rows) - 1 and (rows[1:] > rows[:-1]).all())


def stable_order(codes: Rows) -> Rows:
    """`np.argsort(codes, kind="stable")` for small whole numbers, by a plain sort, which is several times faster."""
    bits = len(codes).bit_length()
    return np.sort(codes << bits | np.arange(len(codes))) & (1 << bits) - 1


def checked_row(index: int | np.integer[Any], count: int) -> Rows:
    if isinstance(index, bool):
        raise Error(f"{index} is not a row number. To filter rows, compare an array: ds[np.asarray(ds['label']) == 3].")
    if not -count <= index < count:
        raise _out_of_range(index, count)
    return np.array([int(index) % count])


def checked_rows(index: Any, count: int) -> Rows:
    """Turn a slice, row numbers or a mask into row numbers in range."""
    if isinstance(index, slice):
        return np.arange(*index.indices(count))
    if isinstance(index, tuple):  # NumPy would take it for one index on each axis
        raise Error(f"Only rows can be chosen, by a list and not the tuple {index!r:.80}. For more axes, use [i][j].")
    rows = np.asarray(index)
    if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "biu"):
        raise Error(f"Rows are chosen by a number, a slice, a list of numbers or a mask, not by {index!r:.80}.")
    if rows.dtype == bool:
        if len(rows) != count:
            raise RowIndexError(f"The mask has {len(rows):,} entries for {count:,} rows.")
        return np.flatnonzero(rows)
    for extreme in (int(rows.min()), int(rows.max())) if rows.size else ():
        if not -count <= extreme < count:
            raise _out_of_range(extreme, count)
    rows = rows.astype(np.int64)
    rows[rows < 0] += count
    return rows


def _out_of_range(row: object, count: int) -> RowIndexError:
    return RowIndexError(f"Row {row} is out of range: there are {count:,} rows.")
