"""The Loader: epochs of batches, and the place to resume them from."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any, Literal, Self, get_args

import numpy as np

from batchline.core.errors import Error, RecordError, unknown_name, whole_number
from batchline.core.hashing import digest
from batchline.core.machine import usable_cores
from batchline.dataset.dataset import Dataset
from batchline.loader.batches import BatchMaker, Made
from batchline.loader.feed import Feed
from batchline.loader.lengths import Widths
from batchline.loader.ranks import ALONE, given_shard, shard_of_job
from batchline.loader.state import Position, dump_state, load_state
from batchline.loader.targets import target_for
from batchline.loader.weights import row_weights
from batchline.order.buckets import Buckets
from batchline.order.draws import Draws
from batchline.order.epoch import Epoch
from batchline.order.steps import Last, Run, Shard, cut, nth_step

MOST_DEFAULT_THREADS = 16  # beyond this they mostly queue for the GIL
SKIPPABLE_SHARE, SKIPPABLE_ROWS = 0.01, 10


class Loader:
    """Batches of `ds`, as dicts of arrays that the caller owns. Each `for` over it is one epoch.

    shuffle, seed: a new global order each epoch. The output depends only on data, arguments, seed and epoch.
    last: "keep" a short last batch, "pad" it (adding `_mask`), "discard" it, or "roll_over" into the next epoch.
    weights: one number a row, or "balanced"; an epoch then draws `len(ds)` rows with replacement.
    buckets: a `Buckets`, to batch rows of similar length.
    shard: `(rank, world_size)`, True to ask the running job, or False to read every row.
    on_error: "raise", or "skip" to put a masked row in place of a bad one and list it in `skipped`.
    threads: by default this process's share of the cores; with 0, batches are made on the caller's thread.
    to, device: "numpy", "torch" or "jax", and where that framework should put the batch.
    unpack: field names, to get tuples in place of dicts.
    """

    batch_sampler = None  # Lightning expects one beside `sampler`

    def __init__(
        self,
        ds: Dataset,
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int = 0,
        last: Last = "keep",
        weights: Any = None,
        buckets: Buckets | None = None,
        shard: tuple[int, int] | bool | None = None,
        on_error: Literal["raise", "skip"] = "raise",
        threads: int | None = None,
        to: Literal["numpy", "torch", "jax"] = "numpy",
        device: Any = None,
        unpack: Sequence[str] | None = None,
    ) -> None:
        if not isinstance(ds, Dataset):
            raise Error(f"A Loader takes a Dataset, from bl.open(path) or bl.Dataset({{...}}), not {ds!r:.80}.")
        if last not in get_args(Last):
            raise unknown_name("mode of last,", last, get_args(Last))
        if on_error not in ("raise", "skip"):
            raise unknown_name("mode of on_error,", on_error, ("raise", "skip"))
        self.dataset, self.batch_size = ds, whole_number("batch_size", batch_size, 1)
        self.last: Last = last
        self.buckets = buckets
        self.skipped: list[RecordError] = []  # one for each bad row met so far, with its `row` and `field`
        self.batch_rows = np.empty(0, np.int64)  # the row numbers of the latest batch

        if not isinstance(seed, int | np.integer):
            raise Error(f"seed must be a whole number, not {seed!r}.")
        skip = on_error == "skip"
        self._draws = Draws(len(ds), int(seed), bool(shuffle), row_weights(ds, weights))
        self._widths = None if buckets is None else Widths(ds, buckets, skip=skip)
        self._maker = BatchMaker(
            ds,
            target_for(to, device),
            unpack=unpack,
            bucketed=buckets.field if buckets else None,
            skip=skip,
            mask=skip or last == "pad",
        )
        self._shard, self._wants_shard = given_shard(shard), shard is True
        if threads is not None:
            self.threads = whole_number("threads", threads)
        self._feed = Feed()
        self._position = Position(epoch=0)
        self._batches = 0

    @property
    def shard(self) -> Shard:
        """This process's rank and the world size."""
        if self._shard is not None:
            return self._shard
        shard = shard_of_job(wanted=self._wants_shard)
        # Being alone is not remembered: Lightning starts its job only in `fit`.
        self._shard = None if shard == ALONE else shard
        return shard

    @functools.cached_property
    def threads(self) -> int:
        return min(usable_cores(), MOST_DEFAULT_THREADS)

    @property
    def names(self) -> list[str]:
        """What each batch holds, in order."""
        return list(self._maker.names)

    @property
    def bucket_lengths(self) -> list[int] | None:
        """The lengths that batches are padded to, if there are buckets."""
        return None if self._widths is None else self._widths.bounds.tolist()

    @property
    def sampler(self) -> Self:
        """For trainers that call `loader.sampler.set_epoch`."""
        return self

    def __len__(self) -> int:
        """The number of batches in the whole epoch."""
        start = min(self._first_place(self._position), self._position.rows)
        runs = cut(start, len(self.dataset), self.batch_size, self.shard.world_size, self.last)
        return sum(run.steps for run in runs)

    def set_epoch(self, epoch: int) -> None:
        """Make the next `for` this epoch. Naming the epoch of a state that was just loaded keeps its place."""
        epoch, position = whole_number("epoch", epoch), self._position
        if epoch != position.epoch or position.is_taken:
            self._position = self._start_of(epoch)

    def state_dict(self) -> dict[str, Any]:
        """A few JSON values that say what has been delivered. They are the same on every rank."""
        return dump_state(self._position, self._fingerprints())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next `for` go on from `state`, which may come from another batch size or number of ranks."""
        self._position = load_state(state, self._fingerprints(), len(self.dataset), rolls=self.last == "roll_over")

    def stats(self) -> dict[str, Any]:
        """Since the loader was made: the seconds that the consumer waited, and the threads' seconds by stage."""
        return {"batches": self._batches, "threads": self.threads, **self._feed.report()}

    def keras(self, x: str | Sequence[str] = "image", y: str | Sequence[str] | None = "label") -> Any:
        """A `keras.utils.PyDataset` for `fit`, `evaluate` and `predict`."""
        from batchline.integrations.keras import LoaderDataset

        return LoaderDataset(self, x, y)

    def __iter__(self) -> Iterator[Any]:
        epoch, position, runs = self._take_epoch()
        following = self._start_of(position.epoch + 1)
        steps_left = sum(run.steps for run in runs)
        ends = itertools.chain.from_iterable(range(run.start + run.size, run.end + 1, run.size) for run in runs)
        if not steps_left:
            self._position = following

        tasks = (task for block in epoch.blocks(runs) for task in self._maker.tasks(epoch, block, self._feed.task_size))
        made = self._feed.run(tasks, steps_left, self.threads)
        with closing(made):
            batches = self._unbundled(self._maker.target.deliver(made), set())
            for batch, position.rows in zip(batches, ends, strict=False):
                self._batches += 1
                steps_left -= 1
                if not steps_left and self._position is position:
                    self._position = following
                yield batch

    def indexed_epoch(self) -> Callable[[int], Any]:
        """Use up the next epoch, and give a function that makes any batch of it on the caller's thread."""
        epoch, position, _ = self._take_epoch()
        runs, failed = epoch.runs(epoch.first_place), set[int | None]()
        self._position = self._start_of(position.epoch + 1)

        def batch(step: int) -> Any:
            made = (self._maker.make(epoch, steps) for steps in epoch.blocks([nth_step(runs, step)]))
            return next(self._unbundled(self._maker.target.deliver(made), failed))

        return batch

    def _take_epoch(self) -> tuple[Epoch, Position, list[Run]]:
        """The next epoch, the place in it, and the steps that are left."""
        if self._position.is_taken:
            self._position = self._start_of(self._position.epoch + 1)
        position = self._position
        epoch = Epoch(
            self._draws,
            position.epoch,
            self._first_place(position),
            batch_size=self.batch_size,
            shard=self.shard,
            last=self.last,
            widths_of=self._widths,
        )
        runs = epoch.runs(position.rows)  # an epoch that cannot be dealt out must raise before it counts as taken
        position.is_taken = True
        return epoch, position, runs

    def _unbundled(self, bundles: Iterable[Made], failed: set[int | None]) -> Iterator[Any]:
        for made in bundles:
            for number, batch in enumerate(made.batches):
                if number in made.skipped:
                    self._note_skipped(made.skipped[number], failed)
                self.batch_rows = made.rows[number]
                yield batch
            if made.error is not None:
                raise made.error

    def _note_skipped(self, errors: list[RecordError], failed: set[int | None]) -> None:
        known = {error.row for error in self.skipped}
        self.skipped += {error.row: error for error in errors if error.row not in known}.values()
        failed.update(error.row for error in errors)
        if len(failed) > max(SKIPPABLE_ROWS, SKIPPABLE_SHARE * len(self.dataset) / self.shard.world_size):
            raise Error(
                f"{len(failed):,} rows have failed in this epoch, which is over {SKIPPABLE_SHARE:.0%} of it and too "
                f"many to skip. `batchline check` lists them all. The latest: {errors[-1]}"
            )

    def _start_of(self, epoch: int) -> Position:
        """Batches that roll over stay in step with the present place, which may come from another batch size."""
        now = self._position
        return Position(epoch, self._first_place(Position(epoch, now.rows + (now.epoch - epoch) * len(self.dataset))))

    def _first_place(self, position: Position) -> int:
        """Where the position's epoch begins: below 0 if it opens with rows that rolled over."""
        if self.last != "roll_over":
            return 0
        carried = -position.rows % (self.batch_size * self.shard.world_size)
        return max(-carried, -position.epoch * len(self.dataset))

    @functools.cached_property
    def _fixed_fingerprints(self) -> tuple[str, str, str | None]:
        widths = None if self._widths is None else self._widths.fingerprint()
        return self.dataset.fingerprint(), self._draws.fingerprint(), widths

    def _fingerprints(self) -> tuple[str, str]:
        data, draws, widths = self._fixed_fingerprints
        bucketing = widths and (widths, self.batch_size * self.shard.world_size, self.last)
        return data, digest(draws, self.last == "roll_over", bucketing)

    def __repr__(self) -> str:
        return f"Loader({self.dataset!r}, batch_size={self.batch_size})"
