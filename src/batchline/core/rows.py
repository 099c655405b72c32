"""Row numbers and their random keys: the file that each row lies in, and checks on the rows that users ask for."""

import itertools
import sys
import threading
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.core.errors import Error, RowIndexError

Rows = NDArray[np.int64]  # one axis, contiguous
Keys = NDArray[np.uint64]  # one a row; not yet scrambled, so draw through `hashing.row_seed`


class Segments:
    """Runs of rows laid end to end, such as the files or shards of a dataset. `counts` gives each one's rows."""

    def __init__(self, counts: Iterable[int]) -> None:
        self.starts: Rows = np.cumsum([0, *counts], dtype=np.int64)  # each segment's first row, and then the total
        self.total = int(self.starts[-1])

    def __len__(self) -> int:
        return len(self.starts) - 1

    def numbers(self, rows: Any) -> Any:
        """The segment that each row lies in. Takes one row, or an array."""
        return self.starts[1:].searchsorted(rows, "right")

    def locate(self, rows: Any) -> tuple[Any, Any]:
        """The segment that each row lies in, and its place there. Takes one row, or an array."""
        numbers = self.numbers(rows)
        return numbers, rows - self.starts[numbers]

    def span(self, number: int) -> slice:
        """The rows of one segment."""
        return slice(*self.starts[number : number + 2].tolist())

    @staticmethod
    def groups(numbers: Rows) -> Iterator[tuple[int, Rows]]:
        """Each segment that `numbers` names, with the positions at which it does."""
        order = stable_order(numbers)
        ranked = numbers[order]
        ends = ((ranked[1:] != ranked[:-1]).nonzero()[0] + 1).tolist()
        for start, end in itertools.pairwise([0, *ends, len(order)]) if len(order) else ():
            yield int(ranked[start]), order[start:end]


def fixed_keys(count: int) -> Keys:
    """The keys of reads outside a Loader, under which random ops always draw the same for a row."""
    return np.zeros(count, np.uint64)


def chunks(count: int, size: int = 1 << 16) -> Iterator[slice]:
    """Slices that cover `count` rows, for work whose temporary arrays must stay small."""
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def are_consecutive(rows: Rows) -> bool:
    """Whether one or more rows count up by one."""
    return bool(rows[-1] - rows[0] == len(rows) - 1 and (rows[1:] > rows[:-1]).all())


def stable_order(codes: Rows) -> Rows:
    """`np.argsort(codes, kind="stable")` for small whole numbers, by a plain sort, which is several times faster."""
    bits = len(codes).bit_length()
    return np.sort(codes << bits | np.arange(len(codes))) & (1 << bits) - 1


def checked_row(index: int | np.integer[Any], count: int) -> Rows:
    """Turn one row number, which may count from the end, into a batch of one."""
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
    if rows.itemsize == 1 and len(rows) == count > 2 and rows.min() >= 0 and rows.max() <= 1:
        raise Error(f"These {rows.dtype} values may be a mask or row numbers. Pass .astype(bool) or .astype(int).")
    for extreme in (int(rows.min()), int(rows.max())) if rows.size else ():
        if not -count <= extreme < count:
            raise _out_of_range(extreme, count)
    rows = rows.astype(np.int64)
    rows[rows < 0] += count
    return rows


def _out_of_range(row: object, count: int) -> RowIndexError:
    return RowIndexError(f"Row {row} is out of range: there are {count:,} rows.")


class _Fetch(threading.local):
    """The batch that a PyTorch DataLoader is fetching on this thread, and the key drawn for it."""

    frame: FrameType | None = None
    key = 0


_fetch = _Fetch()


def sample_keys(count: int, *, is_fresh: bool = False) -> Keys:
    """The keys of `ds[i]` for random fields. They are fixed, unless a PyTorch DataLoader is asking.

    A DataLoader tells a dataset nothing about epochs, and may reach it through a `Subset` or the user's own wrapper,
    so it is recognised on the call stack. Each of its batches takes one number from PyTorch's generator, so that
    fields that are read one by one stay aligned. With `is_fresh`, each call takes its own.
    """
    frame: Any = sys._getframe() if "torch.utils.data" in sys.modules else None
    while frame is not None and not _is_dataloader_fetch(frame):
        frame = frame.f_back
    if frame is None:
        _fetch.frame = None
        return fixed_keys(count)
    if is_fresh or frame is not _fetch.frame:
        _fetch.frame, _fetch.key = frame, int(sys.modules["torch"].randint(1, 1 << 62, (), device="cpu"))
    return np.arange(_fetch.key, _fetch.key + count, dtype=np.uint64)


def _is_dataloader_fetch(frame: FrameType) -> bool:
    return frame.f_code.co_name == "fetch" and frame.f_globals.get("__name__", "").startswith("torch.utils.data")
