"""What a Loader takes as `order`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from batchline.core.errors import Error, whole_number


@dataclass(frozen=True)
class PerClass:
    """A Loader's `order` that fills each batch with a few classes, and the same number of rows from each.

    All classes come equally often. A class's rows are used up before they repeat.

    Args:
        rows: The rows from each class, so a batch has `batch_size // rows` classes. A row repeats among them only
            if its class is smaller than that.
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
    """A Loader's `order` that gives each row `times` times in succession, augmented differently each time.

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
    """A Loader's `order` that takes rows from the parts of a `bl.concat` in fixed proportions.

    Each part is shuffled, and none of its rows repeats until all have come, even across epochs.

    Args:
        shares: Each part's share of the rows, in the order of the parts.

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
    """A Loader's `order` that shuffles the files, and then the rows within a few files at a time.

    This suits shards on a slow disk or a server, since each is needed for only one stretch of the epoch.

    Args:
        files: How many files are read together. More give a better shuffle.

    >>> loader = bl.Loader(bl.open("shards/"), 64, order=bl.Blocks(8))  # doctest: +SKIP
    """

    files: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "files", whole_number("The files of Blocks", self.files, 1))


Sampling = PerClass | Repeat | Mix | Blocks
