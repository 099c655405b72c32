"""One rank's plan for one epoch: draw rows, bucket them, apply `last`, and slice by rank."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchline.core.hashing import noise, seed_of
from batchline.core.rows import Keys, Rows
from batchline.order.buckets import arrange
from batchline.order.draws import Draws
from batchline.order.steps import Last, Run, Shard, cut

BLOCK_ROWS = 1 << 14  # planned at once, to spread the cost of NumPy's calls


class Steps(NamedTuple):
    """Consecutive steps with batches of one size. Each array has a line a step."""

    rows: Rows
    keys: Keys
    real: NDArray[np.bool_]  # False on padding
    widths: Rows | None  # the bucket of each step

    def part(self, start: int, stop: int) -> "Steps":
        widths = None if self.widths is None else self.widths[start:stop]
        return Steps(self.rows[start:stop], self.keys[start:stop], self.real[start:stop], widths)


class Epoch:
    """Places count the epoch's rows over all ranks. They begin below 0 when rows roll over from the epoch before.

    `widths_of(rows, keys)` gives each row's bucket, if there are buckets.
    """

    def __init__(
        self,
        draws: Draws,
        number: int,
        first_place: int,
        *,
        batch_size: int,
        shard: Shard,
        last: Last,
        widths_of: Callable[[Rows, Keys], Rows] | None = None,
    ) -> None:
        self.draws, self.number, self.first_place = draws, number, first_place
        self.batch_size, self.shard, self.last = batch_size, shard, last
        self.arrangement: Rows | None = None
        self.widths: Rows | None = None
        if widths_of is not None:
            step_size, count = batch_size * shard.world_size, draws.count - first_place
            # The rows that are left out are the last drawn, or else they would always be the longest.
            count -= count % step_size if last in ("discard", "roll_over") else 0
            widths = widths_of(*draws.at(number, np.arange(count) + first_place))
            order = arrange(widths, step_size)
            self.arrangement, self.widths = order + first_place, widths[order]

    def runs(self, start: int) -> list[Run]:
        return cut(start, self.draws.count, self.batch_size, self.shard.world_size, self.last)

    def blocks(self, runs: list[Run]) -> Iterator[Steps]:
        most = max(1, BLOCK_ROWS // self.batch_size)
        for run in runs:
            for step in range(0, run.steps, most):
                block = Run(run.start + step * run.size, run.size, min(most, run.steps - step))
                places = block.places(self.shard)
                rows, keys = (part.reshape(places.shape) for part in self._at(places.ravel()))
                yield Steps(rows, keys, places < self.draws.count, self._step_widths(block))  # type: ignore[arg-type]

    def stand_ins(self, key: int, width: int | None, count: int) -> tuple[Rows, Keys]:
        """Rows to try in place of the one with this key, all of which fit the bucket."""
        choices = (noise(count, seed_of("stand-in", key)) >> 1).view(np.int64)
        if self.widths is None or width is None:
            return self._at(choices % self.draws.count)
        fitting = np.flatnonzero(self.widths <= width)
        return self._at(fitting[choices % len(fitting)] + self.first_place)

    def _at(self, places: Rows) -> tuple[Rows, Keys]:
        if self.last == "pad" and places.max() >= self.draws.count:
            places = places % self.draws.count
        if self.arrangement is not None:
            places = self.arrangement[places - self.first_place]
        return self.draws.at(self.number, places)

    def _step_widths(self, run: Run) -> Rows | None:
        """All ranks pad a step alike."""
        if self.widths is None:
            return None
        widths: Rows = self.widths.take(run.places(Shard(0, 1)) - self.first_place, mode="wrap").max(axis=1)
        return widths
