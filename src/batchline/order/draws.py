"""Which row stands at each position of an epoch. Any position is computed directly, so resuming is a seek."""

import functools
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from batchline.core.hashing import digest, noise, row_seeds, seed_of, to_unit
from batchline.core.rows import Keys, Rows, fixed_keys

SORTED_ROWS = 4096  # up to here the grid is too small to mix well, and a sort is cheap
ROUNDS = 3


class Shuffle:
    """A keyed bijection on [0, count), in memory that grows with the square root of the count.

    It is a Feistel network: positions lie on a grid, whose lines and columns are shifted at random in turn.
    """

    def __init__(self, count: int, seed: int) -> None:
        self.count, self.bits = count, count.bit_length() // 2
        width = 1 << self.bits
        self.height = -(-count // width)
        bits = (noise(ROUNDS * (width + self.height), seed) >> 1).view(np.int64).reshape(ROUNDS, -1)
        self.shifts = [(part[width:] % width, part[:width] % self.height) for part in bits]

    def __call__(self, positions: Rows) -> Rows:
        rows = self._permute(positions)
        # The grid's last line overhangs the count. Going on from such a cell leads back in, one to one.
        outside = np.flatnonzero(rows >= self.count)
        while len(outside):
            rows[outside] = moved = self._permute(rows[outside])
            outside = outside[moved >= self.count]
        return rows

    def _permute(self, cells: Rows) -> Rows:
        lines, columns = cells >> self.bits, cells & ((1 << self.bits) - 1)
        unsigned = lines.view(np.uint64)
        for by_line, by_column in self.shifts:
            columns ^= by_line.take(lines, mode="clip")
            lines += by_column.take(columns, mode="clip")
            np.minimum(unsigned, unsigned - np.uint64(self.height), out=unsigned)  # modulo, without a division
        return lines << self.bits | columns


@functools.lru_cache(maxsize=8)
def shuffled(count: int, seed: int) -> Callable[[Rows], Rows]:
    return np.argsort(noise(count, seed), kind="stable").take if count <= SORTED_ROWS else Shuffle(count, seed)


class Draws:
    """The rows of every epoch, in order, with the random key of each."""

    def __init__(self, count: int, seed: int, shuffle: bool, weights: NDArray[np.float64] | None = None) -> None:
        self.count, self.seed, self.shuffle = count, seed, shuffle
        self.bounds = None if weights is None else weights.cumsum()

    def at(self, epoch: int, positions: Rows) -> tuple[Rows, Keys]:
        """A negative position counts back into the epochs before."""
        if not len(positions) or positions.min() >= 0:
            return self._within(epoch, positions)
        back, positions = np.divmod(positions, self.count)
        rows, keys = np.empty_like(positions), fixed_keys(len(positions))
        for offset in np.unique(back).tolist():
            rows[back == offset], keys[back == offset] = self._within(epoch + offset, positions[back == offset])
        return rows, keys

    def _within(self, epoch: int, positions: Rows) -> tuple[Rows, Keys]:
        seed = seed_of("epoch", self.seed, epoch)
        keys = positions.view(np.uint64) + np.uint64(seed)
        if self.bounds is not None:
            points = to_unit(row_seeds(positions, keys, seed)) * self.bounds[-1]
            return self.bounds.searchsorted(points, "right"), keys
        return (shuffled(self.count, seed)(positions) if self.shuffle else positions), keys

    def fingerprint(self) -> str:
        return digest(self.seed, self.shuffle if self.bounds is None else self.bounds)
