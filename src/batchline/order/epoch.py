"""One rank's batches for the rest of an epoch: which rows they hold, and the place that each step ends at."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from batchline.core.errors import RowIndexError
from batchline.core.hashing import noise, seed_of
from batchline.core.rows import Keys, Rows, Segments, chunks, fixed_keys
from batchline.order.buckets import BucketPlan
from batchline.order.orders import Order, epoch_seed
from batchline.order.steps import Shard, StepRange, nth_step

BLOCK_ROWS = 1 << 14  # planned at once, to spread the cost of NumPy's calls
FIRST_BLOCK_PART = 8  # a long epoch's first block is smaller, since all threads wait for it


class Lap(NamedTuple):
    """A stretch of an order, which `plan` may rearrange.

    Its places count from `first_place`, as positions of the order's epoch `epoch`. Those below 0 or past its count
    lie in the epochs before or after.
    """

    order: Order
    seed: int
    epoch: int
    first_place: int = 0
    plan: BucketPlan | None = None

    def at(self, places: Rows) -> tuple[Rows, Keys]:
        """The row at each place, with its random key."""
        if self.plan is None:
            return self.drawn(places)
        return self.drawn(self.plan.positions(places - self.first_place) + self.first_place)

    def drawn(self, positions: Rows) -> tuple[Rows, Keys]:
        """The same for positions of the order itself."""
        if positions.view(np.uint64).max(initial=0) < self.order.count:  # unsigned, so that negative counts as large
            return self._drawn_in(self.epoch, positions)
        offsets, positions = np.divmod(positions, self.order.count)
        rows, keys, least = np.empty_like(positions), fixed_keys(len(positions)), int(offsets.min())
        for offset, slots in Segments.groups(offsets - least):
            rows[slots], keys[slots] = self._drawn_in(self.epoch + least + offset, positions[slots])
        return rows, keys

    def stand_ins(self, row: int, key: int, width: int | None, count: int) -> tuple[Rows, Keys]:
        """At least `count` random rows to try in place of a bad one. All fit a bucket of `width`."""
        choices = (noise(count, seed_of("stand-in", key)) >> 1).view(np.int64)
        if self.plan is not None and width is not None:
            return self.drawn(self.plan.fitting(width, choices) + self.first_place)
        rows, keys = self.drawn(choices % self.order.count)
        alike = self.order.alike(row, choices)
        return np.append(alike, rows), np.append(keys[: len(alike)], keys)

    def _drawn_in(self, epoch: int, positions: Rows) -> tuple[Rows, Keys]:
        keys = positions.view(np.uint64) + np.uint64(epoch_seed(self.seed, epoch))
        return self.order.at(self.seed, epoch, positions), keys


class PlannedBatches(NamedTuple):
    """The rows of consecutive batches: arrays with a line for each batch or, where sizes may differ, lists."""

    rows: Any
    keys: Any
    real: Any  # False on filler rows
    widths: Rows | None  # with buckets, the length that each batch is padded to
    lap: Lap
    is_last: bool = True  # False where more of the epoch surely follows

    def part(self, start: int, stop: int) -> "PlannedBatches":
        """Some of the batches."""
        widths = None if self.widths is None else self.widths[start:stop]
        return PlannedBatches(self.rows[start:stop], self.keys[start:stop], self.real[start:stop], widths, self.lap)


class Epoch(Protocol):
    """The steps that are left of an epoch. Places count its rows over all ranks."""

    count: int  # of steps

    def ends(self) -> Iterator[int]:
        """The place after each step."""

    def blocks(self) -> Iterator[PlannedBatches]:
        """This rank's batches, many at a time."""

    def step(self, number: int) -> PlannedBatches:
        """One of this rank's batches."""


class SlicedEpoch:
    """Steps of known sizes, of which each rank takes its slice. The places from `end` on are filler."""

    def __init__(self, lap: Lap, runs: list[StepRange], end: int, shard: Shard) -> None:
        self.lap, self.runs, self.end, self.shard = lap, runs, end, shard
        self.count = sum([run.steps for run in runs])

    def ends(self) -> Iterator[int]:
        return itertools.chain(*[range(run.start + run.size, run.end + 1, run.size) for run in self.runs])

    def blocks(self) -> Iterator[PlannedBatches]:
        for run in self.runs:
            most = max(1, BLOCK_ROWS * self.shard.world_size // run.size)
            step, count = 0, most if run.steps <= FIRST_BLOCK_PART * most else max(1, most // FIRST_BLOCK_PART)
            while step < run.steps:
                yield self._planned(StepRange(run.start + step * run.size, run.size, min(count, run.steps - step)))
                step, count = step + count, most

    def step(self, number: int) -> PlannedBatches:
        return self._planned(nth_step(self.runs, number))

    def _planned(self, steps: StepRange) -> PlannedBatches:
        lap, places, widths = self.lap, steps.places(self.shard), None
        rows, keys = lap.at(places.ravel() % self.end if steps.end > self.end else places.ravel())
        if lap.plan is not None:  # all ranks pad a step alike
            widths = lap.plan.widths_at((steps.places(Shard(0, 1)) - lap.first_place) % len(lap.plan)).max(axis=1)
        rows, keys, is_last = rows.reshape(places.shape), keys.reshape(places.shape), steps.end == self.runs[-1].end
        return PlannedBatches(rows, keys, places < self.end, widths, lap, is_last)


class DealtEpoch:
    """`count` steps of whole batches, which are dealt to the ranks in turn, as the sizes of budgets need.

    `laps` gives planned laps, each with the places that bound its batches. Places past a lap's end are filler.
    """

    def __init__(self, laps: Callable[[], Iterator[tuple[Lap, Rows]]], count: int, shard: Shard) -> None:
        self.laps, self.count, self.shard = laps, count, shard

    def ends(self) -> Iterator[int]:
        return (int(end) for _, _, ends in self._dealt(self.shard.world_size - 1) for end in ends)

    def blocks(self) -> Iterator[PlannedBatches]:
        for lap, starts, ends in self._dealt(self.shard.rank):
            for part in chunks(len(starts), max(1, BLOCK_ROWS // int((ends - starts).max(initial=1)))):
                yield _planned_batches(lap, starts[part], ends[part])

    def step(self, number: int) -> PlannedBatches:
        at = number
        for lap, starts, ends in self._dealt(self.shard.rank):
            if 0 <= at < len(starts):
                return _planned_batches(lap, starts[at : at + 1], ends[at : at + 1])
            at -= len(starts)
        raise RowIndexError(f"Batch {number} is out of range: the epoch has {self.count:,}.")

    def _dealt(self, rank: int) -> Iterator[tuple[Lap, Rows, Rows]]:
        """Each lap, with the places at which one rank's batches start and end."""
        left, world_size, laps = self.count, self.shard.world_size, self.laps()
        while left:
            lap, cuts = next(laps)
            ends = cuts[1 + rank :: world_size][:left]
            yield lap, cuts[rank::world_size][: len(ends)], ends
            left, rank = left - len(ends), (rank - len(cuts) + 1) % world_size


def _planned_batches(lap: Lap, starts: Rows, ends: Rows) -> PlannedBatches:
    assert lap.plan is not None
    sizes, first, count = ends - starts, lap.first_place, len(lap.plan)
    edges = sizes.cumsum()
    places = np.arange(edges[-1]) + (ends - first - edges).repeat(sizes)
    rows, keys = lap.at(places % count + first)
    cut = functools.partial(np.split, indices_or_sections=edges[:-1])
    widths = lap.plan.batch_widths((ends - first - 1) % count + 1)
    return PlannedBatches(cut(rows), cut(keys), cut(places < count), widths, lap)
