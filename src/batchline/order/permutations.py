"""Random permutations, of which any entry can be computed without the others."""

import functools
from collections.abc import Callable

import numpy as np

from batchline.core.hashing import GOLDEN, mix, noise
from batchline.core.rows import Keys, Rows

SORTED_ROWS = 4096  # up to here the grid is too small to mix well, and a sort is cheap
ROUNDS = 3
SMALL_ROUNDS = 6  # for grids of a few cells
HALF = np.uint64(32)


class Permutation:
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
    """A function from positions to the rows of a random permutation."""
    return np.argsort(noise(count, seed)).take if count <= SORTED_ROWS else Permutation(count, seed)


def permuted(places: Rows, counts: Rows, seeds: Keys) -> Rows:
    """Where each place goes in a permutation of its own count, chosen by its own seed. For many short ones at once."""
    widths = np.ceil(np.sqrt(counts)).astype(np.int64)
    heights = -(-counts // widths)
    lines, columns = (part.view(np.uint64) for part in np.divmod(places, widths))
    for number in range(SMALL_ROUNDS):
        seeds_of_round = seeds + np.uint64(number << 32)
        _shift(lines, heights.view(np.uint64), mix((seeds_of_round + columns) * GOLDEN))
        _shift(columns, widths.view(np.uint64), mix((seeds_of_round - lines - np.uint64(1)) * GOLDEN))
    cells: Rows = lines.view(np.int64) * widths + columns.view(np.int64)
    if len(outside := np.flatnonzero(cells >= counts)):  # as in `Permutation`
        cells[outside] = permuted(cells[outside], counts[outside], seeds[outside])
    return cells


def _shift(values: Keys, sizes: Keys, bits: Keys) -> None:
    """Add a random number to each value, modulo its size."""
    values += (bits >> HALF) * sizes >> HALF
    np.minimum(values, values - sizes, out=values)
