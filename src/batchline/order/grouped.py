"""Orders that draw from groups of rows: classes, the parts of a concatenation, and files."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.core.grouping import RowGroups
from batchline.core.hashing import digest, row_seeds, seed_of
from batchline.core.rows import Keys, Rows, fixed_keys
from batchline.order.orders import Order
from batchline.order.permutations import permuted, shuffled

MIXED_POSITIONS = 32  # the shares hold within so many positions, whose parts come in random order


class ClassGroups(Order):
    """`size` rows of one class at a time. The classes take turns in rounds, which run on from epoch to epoch.

    Any run of up to a third of the classes names none twice, so that the order suits every such batch size. For larger
    batches, each round is cut down to whole batches.
    """

    needs_full_batches = True

    def __init__(self, classes: RowGroups, size: int, batch_size: int) -> None:
        self.classes, self.size = classes, size
        in_batch = batch_size // size
        is_sliding = in_batch <= len(classes) // 3 + 1
        self.turns = len(classes) if is_sliding else len(classes) // in_batch * in_batch
        self.unit = size if is_sliding else batch_size
        self.count = max(1, classes.total // self.unit) * self.unit

    def at(self, seed: int, epoch: int, positions: Rows) -> Rows:
        groups, members = np.divmod(positions + epoch * self.count, self.size)
        rounds, turns = np.divmod(groups, self.turns)
        distinct, lines = np.unique(rounds, return_inverse=True)
        classes = _rounds_of_classes(len(self.classes), tuple(distinct.tolist()), seed)[lines, turns]
        sizes = self.classes.sizes[classes]
        laps, visits = np.divmod(rounds, -(-sizes // self.size))  # a lap's last group is filled from its first
        places = (visits * self.size + members) % sizes
        return self.classes.rows(classes, permuted(places, sizes, _lap_seeds(classes, laps, seed)))

    def alike(self, row: int, choices: Rows) -> Rows:
        return self.classes.beside(row, choices)

    def fingerprint(self, seed: int) -> str:
        return digest(seed, "PerClass", self.size, self.turns, self.count, self.classes.fingerprint)


@functools.lru_cache(maxsize=2)
def _rounds_of_classes(count: int, rounds: tuple[int, ...], seed: int) -> Rows:
    """The classes of each round in turn. None of a round's first third is in the last third of the round before."""
    third, numbers = count // 3, np.array(rounds)
    own = _shuffles(numbers, count, seed_of("classes", seed))
    is_recent = np.zeros(own.shape, bool)
    np.put_along_axis(is_recent, _shuffles(numbers - 1, count, seed_of("classes", seed))[:, count - third :], True, 1)
    head = own[:, : count - third]  # the last third stays, so that no round depends on more than one other
    is_free = ~np.take_along_axis(is_recent, head, 1)
    head[:] = np.take_along_axis(head, np.argsort(~is_free | (is_free.cumsum(1) > third), 1, kind="stable"), 1)
    return own


class MixedParts(Order):
    """Each part's shuffles laid end to end, and the parts interleaved by `shares`, on and on through the epochs."""

    def __init__(self, parts: RowGroups, shares: Sequence[float]) -> None:
        self.parts, self.count = parts, parts.total
        # Each part takes its share of the positions that the parts before it have left.
        self.takes = [(part, round(share / math.fsum(shares[part:]), 12)) for part, share in enumerate(shares) if share]

    def at(self, seed: int, epoch: int, positions: Rows) -> Rows:
        windows, slots = np.divmod(positions + epoch * self.count, MIXED_POSITIONS)
        windows, lines = np.unique(windows, return_inverse=True)
        parts, draws = self._interleaved(windows[:, None] * MIXED_POSITIONS + np.arange(MIXED_POSITIONS))
        # A fixed pattern could give one rank all of one part. Each part's own draws stay in order.
        mixed = np.take_along_axis(parts, _shuffles(windows, MIXED_POSITIONS, seed_of("mix", seed)), 1)
        by_part = np.take_along_axis(draws, parts.argsort(1, kind="stable"), 1)
        np.put_along_axis(draws, mixed.argsort(1, kind="stable"), by_part, 1)
        chosen = mixed[lines, slots].astype(np.int64)
        laps, places = np.divmod(draws[lines, slots], sizes := self.parts.sizes[chosen])
        return self.parts.rows(chosen, permuted(places, sizes, _lap_seeds(chosen, laps, seed)))

    def _interleaved(self, positions: Rows) -> tuple[NDArray[Any], Rows]:
        """The part of each position under an even spread, and how many earlier positions have that part."""
        parts = np.empty(positions.size, np.min_scalar_type(len(self.parts)))
        draws, slots, left = np.empty(positions.size, np.int64), np.arange(positions.size), positions.ravel()
        for part, share in self.takes:
            before, after = (((left + step) * share + 0.5).astype(np.int64) for step in (0, 1))
            parts[slots], draws[slots] = part, before
            passed = np.flatnonzero(after == before)
            slots, left = slots[passed], (left - before)[passed]
        return parts.reshape(positions.shape), draws.reshape(positions.shape)

    def fingerprint(self, seed: int) -> str:
        return digest(seed, "Mix", self.takes, self.parts.fingerprint)


class FileBlocks(Order):
    """Every row once: the files in random order, and the rows of each `size` files shuffled together."""

    def __init__(self, files: RowGroups, size: int) -> None:
        self.files, self.size, self.count = files, size, files.total

    def at(self, seed: int, epoch: int, positions: Rows) -> Rows:
        files = shuffled(len(self.files), seed_of("files", seed, epoch))(np.arange(len(self.files)))
        ends = self.files.sizes[files].cumsum()
        edges = np.concatenate([[0], ends[self.size - 1 :: self.size], ends[-1:]])
        blocks = edges.searchsorted(positions, "right") - 1
        starts, seeds = edges[blocks], row_seeds(blocks, fixed_keys(1), seed_of("blocks", seed, epoch))
        places = starts + permuted(positions - starts, edges[blocks + 1] - starts, seeds)
        turns = ends.searchsorted(places, "right")
        return self.files.rows(files[turns], ends[turns] - 1 - places)

    def alike(self, row: int, choices: Rows) -> Rows:
        return self.files.beside(row, choices)

    def fingerprint(self, seed: int) -> str:
        return digest(seed, "Blocks", self.size, self.files.fingerprint)


def _shuffles(numbers: Rows, count: int, salt: int) -> Rows:
    """A random permutation of `range(count)` for each number."""
    cells = numbers[:, None] * count + np.arange(count)
    return row_seeds(cells.ravel(), fixed_keys(1), salt).reshape(cells.shape).argsort(1)


def _lap_seeds(groups: Rows, laps: Rows, seed: int) -> Keys:
    """The seed of each group's shuffle, which is new each time that the group is used up."""
    return row_seeds(groups, laps.view(np.uint64), seed_of("laps", seed))
