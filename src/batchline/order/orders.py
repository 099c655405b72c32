"""Orders: which row stands at each position of an epoch. Any position is computed directly, so resuming is a seek."""

import functools
from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import NDArray

from batchline.core.hashing import digest, row_seeds, seed_of, to_unit
from batchline.core.rows import Rows, fixed_keys
from batchline.order.permutations import shuffled


class Order(ABC):
    """The sequence of rows in every epoch."""

    count: int  # how many positions an epoch has
    is_random = True  # whether the seed and the epoch change it
    needs_full_batches = False  # whether rows that fill no step are left out
    unit = 1  # a batch begins at a multiple of this

    @abstractmethod
    def at(self, seed: int, epoch: int, positions: Rows) -> Rows:
        """The rows at these positions of an epoch."""

    @abstractmethod
    def fingerprint(self, seed: int) -> str:
        """A digest that differs between orders. Saved loader states hold it."""

    def alike(self, row: int, choices: Rows) -> Rows:
        """For each random number in `choices`, a row that suits the place of `row`. Empty, if any row does."""
        return choices[:0]


class EachRowOnce(Order):
    """Every row once an epoch: shuffled if `is_random`, and else as stored."""

    def __init__(self, count: int, is_random: bool) -> None:
        self.count, self.is_random = count, is_random

    def at(self, seed: int, epoch: int, positions: Rows) -> Rows:
        return shuffled(self.count, epoch_seed(seed, epoch))(positions) if self.is_random else positions

    def fingerprint(self, seed: int) -> str:
        return digest(seed, self.is_random)


class Weighted(Order):
    """Rows drawn with replacement, in proportion to `weights`. The array is taken over, to hold their running sum."""

    def __init__(self, weights: NDArray[np.float64]) -> None:
        self.count, self.sums = len(weights), weights.cumsum(out=weights)
        self._fingerprints: dict[int, str] = {}  # as a state may be saved at every step

    def at(self, seed: int, epoch: int, positions: Rows) -> Rows:
        shares = to_unit(row_seeds(positions, fixed_keys(1), seed_of("weights", seed, epoch)))
        rows: Rows = self.sums.searchsorted(shares * self.sums[-1], "right")
        return rows

    def fingerprint(self, seed: int) -> str:
        if seed not in self._fingerprints:
            self._fingerprints[seed] = digest(seed, self.sums)
        return self._fingerprints[seed]


class Repeated(Order):
    """Each row of another order `times` times over. One epoch of that order is spread over `times` of this."""

    def __init__(self, chosen: Order, times: int) -> None:
        self.chosen, self.times = chosen, times
        self.count = -(-chosen.count // times) * times

    def at(self, seed: int, epoch: int, positions: Rows) -> Rows:
        lap, turn = divmod(epoch, self.times)
        return self.chosen.at(seed, lap, (positions + turn * self.count) // self.times % self.chosen.count)

    def fingerprint(self, seed: int) -> str:
        return digest("Repeat", self.times, self.chosen.fingerprint(seed))


@functools.lru_cache(maxsize=8)
def epoch_seed(seed: int, epoch: int) -> int:
    """The seed of one epoch's shuffle and random keys."""
    return seed_of("epoch", seed, epoch)
