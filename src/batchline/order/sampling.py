"""What a Loader takes as `order`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from batchline.core.errors import Error, whole_number


@dataclass(frozen=True)
class PerClass:
    """For a Loader's `order`: each batch holds `rows` rows of each of `batch_size // rows` classes.

    All classes come equally often. A class's rows are used up before they repeat.

    Args:
        rows: How many of one class follow each other. They differ, unless the class has fewer.
        field: The field that tells the class, such as "speaker". By default, the label.

    >>> ds = bl.Dataset({"label": np.arange(100) % 10})
    >>> bl.Loader(ds, 6, order=bl.PerClass(2)).peek()["label"].reshape(3, 2).std(axis=1)
    array([0., 0., 0.])
    """

    rows: int
    field: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "rows", whole_number("The rows of PerClass", self.rows, 1))


@dataclass(frozen=True)
class Repeat:
    """For a Loader's `order`: each chosen row comes `times` times in a row, with different draws.

    An epoch keeps its length, so it takes `times` epochs to show every row.

    >>> rows = bl.Loader(bl.Dataset({"x": np.arange(6)}), 6, order=bl.Repeat(3)).peek()["x"]
    >>> np.unique(rows, return_counts=True)[1]
    array([3, 3])
    """

    times: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "times", whole_number("The times of Repeat", self.times, 1))


@dataclass(frozen=True)
class Mix:
    """For a Loader's `order`: rows come from the parts of a `bl.concat` in proportion to `shares`, one for each part.

    Each part is shuffled, and used up before it repeats, across epochs.

    >>> ds = bl.concat([bl.Dataset({"x": np.zeros(48, int)}), bl.Dataset({"x": np.ones(16, int)})])
    >>> np.bincount(bl.Loader(ds, 64, order=bl.Mix([0.25, 0.75])).peek()["x"])
    array([16, 48])
    """

    shares: Sequence[float]

    def __post_init__(self) -> None:
        shares = np.asarray(self.shares, object)
        is_numbers = shares.ndim == 1 and all(isinstance(share, int | float | np.number) for share in shares)
        if not is_numbers or not 0 < shares.sum() < np.inf or shares.min() < 0:
            raise Error(f"Mix takes a share of 0 or more for each part, as in bl.Mix([0.7, 0.3]), not {self.shares!r}.")
        object.__setattr__(self, "shares", tuple(map(float, shares)))


@dataclass(frozen=True)
class Blocks:
    """For a Loader's `order`: shuffle the files, and then the rows within so many `files` at a time.

    This suits shards on a slow disk or a server, since each is needed for only one stretch of the epoch.

    >>> loader = bl.Loader(bl.open("shards/"), 64, order=bl.Blocks(8))  # doctest: +SKIP
    """

    files: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "files", whole_number("The files of Blocks", self.files, 1))


Sampling = PerClass | Repeat | Mix | Blocks
