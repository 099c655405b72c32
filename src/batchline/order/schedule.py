"""Cutting an order into epochs: where each begins, and which steps are left from any place."""

import itertools
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from batchline.core.errors import Error
from batchline.core.hashing import digest
from batchline.core.rows import Rows, chunks
from batchline.order.buckets import Bucketing, BucketPlan, BudgetPlan, capacities
from batchline.order.epoch import DealtEpoch, Epoch, Lap, SlicedEpoch
from batchline.order.orders import Order
from batchline.order.steps import Last, Shard, StepRange, cut_steps, even_cuts


@dataclass
class Position:
    """A place in the sequence of epochs."""

    epoch: int
    # Delivered by all ranks in this epoch, and below 0 while rows that rolled over are still to come.
    # Where an epoch is a number of steps, delivered in all epochs.
    rows: int = 0
    step: int = 0  # delivered in this epoch, where it is a number of steps
    is_taken: bool = False  # a `for` has begun here, so the next one is the next epoch
    is_chosen: bool = False  # by `set_epoch` or `load_state_dict`, which a loop that is still running must not undo


class Schedule:
    """The epochs of an order, in batches of `batch_size` on each rank.

    With `steps`, an epoch is so many steps of the order's own epochs laid end to end. Without, it is one of those.
    """

    def __init__(self, order: Order, batch_size: int, last: Last, steps: int | None, bucketing: Bucketing | None):
        self.order, self.batch_size, self.steps, self.bucketing = order, batch_size, steps, bucketing
        self.budget = None if bucketing is None else bucketing.budget
        self.last: Last = "discard" if steps or (order.needs_full_batches and last != "roll_over") else last
        if self.budget and self.last == "roll_over":
            raise Error(
                'With a budget no rows are left over, so leave out last="roll_over". For epochs of one length, '
                "pass steps=."
            )
        if steps and not order.count:
            raise Error(f"The dataset has no rows to make steps={steps} from.")
        self.runs_on = bool(steps) or self.last == "roll_over"  # whether an epoch begins where the one before ended
        self._laps: dict[tuple[int, ...], Lap] = {}

    def length(self, seed: int, position: Position, shard: Shard) -> int:
        """The number of steps in the position's whole epoch."""
        if self.steps or self.budget:
            return self.steps or self.epoch(seed, Position(position.epoch), shard).count
        start = min(self._first_place(position, shard), position.rows)
        return sum(run.steps for run in self._runs(start, shard))

    def epoch(self, seed: int, position: Position, shard: Shard) -> Epoch:
        """The steps from the position to the end of its epoch."""
        if self.steps:
            return self._steps_from(seed, position.rows, self.steps - position.step, shard)
        first = self._first_place(position, shard)
        count, step_size = self.order.count - first, self.batch_size * shard.world_size
        if self.budget:
            lap = self._lap(seed, position.epoch, 0, count, 1)
            cuts = even_cuts(self._cuts(lap), position.rows, shard.world_size, self.last)
            return DealtEpoch(lambda: iter([(lap, cuts)]), len(cuts[1:]) // shard.world_size, shard)
        # The rows that are left out are the last drawn, or else they would always be the longest.
        count -= count % step_size if self.last in ("discard", "roll_over") else 0
        lap = self._lap(seed, position.epoch, first, count, step_size)
        return SlicedEpoch(lap, self._runs(position.rows, shard), self.order.count, shard)

    def one_pass(self, seed: int, position: Position, shard: Shard) -> Epoch:
        """`epoch`, or with `steps`, which may be any share of the rows, about one of the order's own epochs."""
        if not self.steps:
            return self.epoch(seed, position, shard)
        batches = self.order.count // self.batch_size
        if self.budget:
            batches = len(self._cuts(self._lap(seed, 0, 0, self.order.count, self.batch_size * shard.world_size))) - 1
        return self._steps_from(seed, 0, max(1, batches // shard.world_size), shard)

    def start_of(self, epoch: int, now: Position, seed: int, shard: Shard) -> Position:
        """Where an epoch begins. That stays in step with `now`, which may come from another batch size."""
        if not self.steps:
            rows = now.rows + (now.epoch - epoch) * self.order.count
            return Position(epoch, self._first_place(Position(epoch, rows), shard))
        start, ahead = now.rows, (epoch - now.epoch) * self.steps - now.step
        step_size = self.batch_size * shard.world_size
        if ahead < 0 and (self.budget or start + ahead * step_size < 0):
            start, ahead = 0, epoch * self.steps
        if self.budget and ahead:  # only the plans tell how many rows those steps hold
            return Position(epoch, deque(self._steps_from(seed, start, ahead, shard).ends(), maxlen=1)[0])
        return Position(epoch, start + ahead * step_size)

    def check(self, position: Position) -> None:
        """Raise unless a loaded position is one that these epochs have."""
        count, rows = self.order.count, position.rows
        least = -position.epoch * count if self.last == "roll_over" else 0
        if rows < least or not (0 <= position.step < self.steps if self.steps else rows <= count):
            raise Error(f"This loader state is damaged: it is at row {rows:,} of {count:,}.")
        if rows % self.order.unit:
            raise Error("This loader state lies inside a batch of classes. Use the batch_size that it was saved with.")

    def fingerprint(self, seed: int, shard: Shard) -> str:
        """A digest of all that decides which row is at which place."""
        plan: object = None
        if self.bucketing is not None and self.budget:
            plan = self.bucketing.fingerprint, digest(capacities(self.bucketing.widths, self.batch_size, self.budget))
        elif self.bucketing is not None:
            plan = self.bucketing.fingerprint, self.batch_size * shard.world_size, self.last
        return digest(self.order.fingerprint(seed), self.last == "roll_over", plan, *filter(None, [self.steps]))

    def _runs(self, start: int, shard: Shard) -> list[StepRange]:
        count, step_size = self.order.count, self.batch_size * shard.world_size
        if self.order.needs_full_batches and not self.runs_on and count < step_size:
            raise Error(f"The {count:,} rows do not fill one step of {step_size:,}. Pass steps=, or a smaller batch.")
        return cut_steps(start, count, self.batch_size, shard.world_size, self.last)

    def _first_place(self, position: Position, shard: Shard) -> int:
        """Where the position's epoch begins: below 0 if it opens with rows that rolled over."""
        if self.last != "roll_over":
            return 0
        carried = -position.rows % (self.batch_size * shard.world_size)
        return max(-carried, -position.epoch * self.order.count)

    def _steps_from(self, seed: int, start: int, steps: int, shard: Shard) -> Epoch:
        """So many steps of the order's epochs laid end to end."""
        step_size = self.batch_size * shard.world_size
        if self.bucketing is None:
            run = StepRange(start, step_size, steps)
            return SlicedEpoch(Lap(self.order, seed, 0), [run], run.end, shard)
        count = self.order.count if self.budget else max(1, self.order.count // step_size) * step_size

        def laps() -> Iterator[tuple[Lap, Rows]]:
            for first in itertools.count(start - start % count, count):
                lap = self._lap(seed, 0, first, count, step_size)
                cuts, place = self._cuts(lap) + first, max(start, first)
                yield lap, np.append(place, cuts[cuts > place])

        return DealtEpoch(laps, steps, shard)

    def _cuts(self, lap: Lap) -> Rows:
        assert lap.plan is not None
        return lap.plan.cuts(self.batch_size)

    def _lap(self, seed: int, epoch: int, first: int, count: int, step_size: int) -> Lap:
        """`count` places from `first`, sorted into buckets if there are any."""
        lap, bucketing = Lap(self.order, seed, epoch, first), self.bucketing
        if bucketing is None:
            return lap
        if known := self._laps.get(key := (seed, epoch, first, count, step_size)):
            return known
        # Tasks run ahead of the loop, so with `steps` two laps can be in use.
        self._laps = dict(list(self._laps.items())[-1:]) if self.steps else {}
        buckets = np.empty(count, np.min_scalar_type(len(bucketing.widths)))
        for part in chunks(count):
            buckets[part] = bucketing.buckets_of(*lap.drawn(np.arange(first + part.start, first + part.stop)))
        if self.budget:
            lap = lap._replace(plan=BudgetPlan(buckets, bucketing.widths, self.batch_size, self.budget))
        else:
            lap = lap._replace(plan=BucketPlan(buckets, bucketing.widths, step_size))
        self._laps = self._laps | {key: lap}
        return lap

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_laps": {}}
