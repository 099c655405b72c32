"""Cutting an epoch's places into steps, and each step among the ranks."""

import itertools
from typing import Literal, NamedTuple

import numpy as np

from batchline.core.errors import Error, RowIndexError
from batchline.core.rows import Rows

Last = Literal["keep", "pad", "discard", "roll_over"]


class Shard(NamedTuple):
    """One process's place in a job."""

    rank: int
    world_size: int


class StepRange(NamedTuple):
    """Consecutive steps from the place `start`, each of `size` rows over all ranks."""

    start: int
    size: int
    steps: int

    @property
    def end(self) -> int:
        return self.start + self.size * self.steps

    def places(self, shard: Shard) -> Rows:
        """One rank's places, a line for each step."""
        if shard.world_size == 1:
            return np.arange(self.start, self.end).reshape(self.steps, self.size)
        each, spare = divmod(self.size, shard.world_size)
        first = self.start + shard.rank * each + min(shard.rank, spare)
        return np.arange(self.steps)[:, None] * self.size + np.arange(first, first + each + (shard.rank < spare))


def cut_steps(start: int, count: int, batch_size: int, world_size: int, last: Last) -> list[StepRange]:
    """The steps from place `start` of an epoch of `count` rows. Padding takes the places from `count` on."""
    size = batch_size * world_size
    full, tail = divmod(count - start, size)
    if tail and last == "pad":
        full += 1
    ending = [tail] if tail and last == "keep" else []
    if ending and tail < world_size:  # some rank would get nothing, so share the last full step's rows
        if not full or size + tail < 2 * world_size:
            raise _undealt(count - start, world_size, f"of up to {batch_size}")
        full, half = full - 1, (size + tail) // 2
        ending = [size + tail - half, half]
    starts = itertools.accumulate(ending, initial=start + full * size)
    runs = [StepRange(start, size, full), *(StepRange(at, rows, 1) for at, rows in zip(starts, ending, strict=False))]
    return [run for run in runs if run.steps]


def even_cuts(cuts: Rows, start: int, world_size: int, last: Last) -> Rows:
    """The places that bound batches of any sizes from `start` on, such that every rank gets as many batches.

    `cuts` bound those of the whole epoch. Padding takes the places from its end on.
    """
    left = np.append(start, cuts[cuts.searchsorted(start, "right") :])
    missing = -(len(left) - 1) % world_size
    if not missing:
        return left
    if last == "discard":
        return left[: len(left) - world_size + missing]
    if last == "pad":
        return np.append(left, cuts[-1] + np.resize(np.diff(cuts), missing).cumsum())
    # Split the last batches. The choice is made from the end, so that it is the same after resuming.
    middles = ((cuts[1:] + cuts[:-1]) // 2)[np.diff(cuts) > 1]
    splits = middles[middles > start][-missing:]
    if len(splits) < missing:
        free = np.setdiff1d(np.arange(start + 1, cuts[-1]), np.append(left, splits))
        splits = np.append(splits, free[len(splits) - missing :])
    if len(splits) < missing:
        raise _undealt(int(cuts[-1]) - start, world_size, "within the budget")
    return np.sort(np.append(left, splits))


def _undealt(count: int, world_size: int, sizes: str) -> Error:
    return Error(
        f"{count:,} rows cannot be dealt to {world_size} ranks in batches {sizes} so that all take the same steps and "
        'no batch is empty. Use last="pad", which fills up and masks.'
    )


def nth_step(runs: list[StepRange], number: int) -> StepRange:
    """One step of an epoch, by its number."""
    step = number
    for run in runs:
        if 0 <= step < run.steps:
            return StepRange(run.start + step * run.size, run.size, 1)
        step -= run.steps
    raise RowIndexError(f"Batch {number} is out of range: the epoch has {number - step:,}.")
