"""The Loader: epochs of batches, and the place to resume them from."""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any, Literal, NoReturn, Self, get_args

import numpy as np

from batchline.core.errors import Error, RecordError, unknown_name, whole_number
from batchline.core.machine import usable_cores
from batchline.core.rows import Rows
from batchline.dataset.dataset import Dataset
from batchline.loader.batches import BatchMaker, TaskResult
from batchline.loader.lengths import LengthBuckets
from batchline.loader.ordering import order_for
from batchline.loader.ranks import ALONE, IN_WORKER, dataloader_workers, given_shard, shard_of_job
from batchline.loader.recovery import note_skipped
from batchline.loader.scheduler import Scheduler
from batchline.loader.seeds import SeedSeries
from batchline.loader.state import Fingerprints, SavedState, labels_digest
from batchline.loader.trainers import (
    NOT_A_DATASET,
    UNEVEN_BUDGET,
    UNEVEN_END,
    NoBatchSampler,
    loop_status,
    refuse_arguments,
    refuse_other_data,
    refuse_second_sharding,
)
from batchline.loader.transfers import TransferCheck
from batchline.order.buckets import Buckets
from batchline.order.epoch import Epoch
from batchline.order.sampling import Sampling
from batchline.order.schedule import Position, Schedule
from batchline.order.steps import Last, Shard

MOST_DEFAULT_THREADS = 16  # beyond this they mostly queue for the GIL


class Loader:
    """Iterate over a Dataset in batches, which are dicts of arrays that are yours to keep. Each `for` is one epoch.

    Args:
        batch_size: The rows in a batch, on one rank.
        shuffle: Give each epoch a new order of all rows.
        order: A `PerClass`, `Repeat`, `Mix` or `Blocks`, in place of the plain shuffle.
        steps: The number of batches in an epoch. Each epoch then goes on in the data where the last one stopped.
        seed: Fixes the order and every random draw. If it is left out, the first Loader for some data has seed 0, and
            each later one a new seed, which is the same on every rank and in every run.
        last: "keep" a short last batch (the default), "pad" it (adding `_mask`), "discard" it, or "roll_over" into
            the next epoch.
        weights: One number a row, or "balanced". An epoch then draws `len(ds)` rows with replacement.
        buckets: A `Buckets`, to batch rows of similar length, perhaps as many as fit a budget.
        ragged: "pad" the fields whose rows differ in length, or give all that differ in shape as a "list" of arrays.
        batch_ops: `MixUp`, `CutMix`, functions from a batch to a batch, or a random choice of them, to run in turn.
        shard: `(rank, world_size)`, True to ask the running job, or False to read every row.
        on_error: "raise", or "skip" to put a masked row in place of a bad one and list it in `skipped`.
        threads: By default this process's share of the cores. With 0, batches are made on the caller's thread.
        to: "numpy", "torch" or "jax".
        device: Where that framework should put the batch.
        dtype: For "torch": bfloat16 or float16 for the images of floats, or a dict of such dtypes by field.
        memory_format: For "torch": "channels_last" gives (N, C, H, W) images that lie in memory as (N, H, W, C).
        unpack: Field names, to get tuples in place of dicts.

    >>> loader = bl.Loader(bl.Dataset({"x": np.arange(5)}), 3)
    >>> [batch["x"].tolist() for batch in loader]
    [[0, 1, 2], [3, 4]]
    """

    batch_sampler, prefetch_factor = NoBatchSampler(), None  # what trainers look for on a DataLoader

    def __init__(
        self,
        ds: Dataset,
        batch_size: int,
        *,
        shuffle: bool | None = None,
        order: Sampling | None = None,
        steps: int | None = None,
        seed: int | None = None,
        last: Last | None = None,
        weights: Any = None,
        buckets: Buckets | None = None,
        ragged: Literal["pad", "list"] = "pad",
        batch_ops: Any = (),
        shard: tuple[int, int] | bool | None = None,
        on_error: Literal["raise", "skip"] = "raise",
        threads: int | None = None,
        to: Literal["numpy", "torch", "jax"] = "numpy",
        device: Any = None,
        dtype: Any = None,
        memory_format: Any = None,
        unpack: Sequence[str] | None = None,
        **unknown: NoReturn,
    ) -> None:
        if not isinstance(ds, Dataset):
            refuse_other_data(ds)
        refuse_arguments(unknown)
        self._is_last_given, last = last is not None, "keep" if last is None else last
        if last not in get_args(Last):
            raise unknown_name("mode of last,", last, get_args(Last))
        if on_error not in ("raise", "skip"):
            raise unknown_name("mode of on_error,", on_error, ("raise", "skip"))
        if ragged not in ("pad", "list"):
            raise unknown_name("mode of ragged,", ragged, ("pad", "list"))
        self.dataset, self.batch_size = ds, whole_number("batch_size", batch_size, 1)
        self.last: Last = last
        self.buckets, self.order = buckets, order
        self.steps = None if steps is None else whole_number("steps", steps, 1)
        self.skipped: list[RecordError] = []  # one for each bad row met so far, with its `row` and `field`
        self._latest_rows: tuple[Any, int] = np.empty((1, 0), np.int64), 0  # of a task, and the batch's number in it

        if seed is not None and not isinstance(seed, int | np.integer):
            raise Error(f"seed must be a whole number, not {seed!r}.")
        skip = on_error == "skip"
        self._order = order_for(ds, batch_size, order, shuffle=shuffle, weights=weights, is_bucketed=bool(buckets))
        self._bucketing = None if buckets is None else LengthBuckets(ds, buckets, skip=skip)
        self._schedule = Schedule(self._order, self.batch_size, last, self.steps, self._bucketing)
        self._maker = BatchMaker(
            ds,
            to,
            device,
            unpack=unpack,
            bucketed=buckets.field if buckets else None,
            as_lists=ragged == "list",
            batch_ops=batch_ops,
            skip=skip,
            mask=skip or last == "pad",
        )
        self._maker.target.set_format(self._maker.ds.fields, dtype, memory_format)
        self._shard, self._wants_shard = given_shard(shard), shard is True
        if threads is not None:
            self.threads = whole_number("threads", threads)

        self._is_seed_given, self._seeds = seed is not None, None
        if seed is None and (self._order.is_random or self._maker.is_random):
            self._seeds = SeedSeries(self._maker.ds, self._wants_shard or tuple(self._shard or ALONE))
        self._seed = None if self._seeds else int(seed or 0)
        # In a job the seed is taken only at first use, so that a Loader that one rank makes for a `peek` takes none.
        if self._seeds and not self._wants_shard and self._shard in (None, ALONE):
            self._seed = self._seeds.take()

        self._scheduler, self._transfers = Scheduler(), TransferCheck(self._maker.ds)
        self._position = Position(epoch=0)
        self._batches = 0
        self._open_loops = 0  # iterators that have begun and are still alive
        self._is_abandoned = False  # a loop has begun and not reached its end
        self._first_unused_epoch = 0  # after all that were begun since the latest `set_epoch`

    @property
    def shard(self) -> Shard:
        """This process's rank and the world size."""
        if self._shard is not None:
            return self._shard
        shard = shard_of_job(wanted=self._wants_shard)
        # Being alone is not remembered: Lightning starts its job only in `fit`.
        self._shard = None if shard == ALONE else shard
        return shard

    @property
    def seed(self) -> int:
        """The seed of the order and of every draw."""
        return self._seeds.upcoming if self._seeds and self._seed is None else self._seed or 0

    @functools.cached_property
    def threads(self) -> int:
        """How many threads make batches."""
        return min(usable_cores() * (2 if self._transfers.waits_for_server else 1), MOST_DEFAULT_THREADS)

    @property
    def names(self) -> list[str]:
        """The names of a batch's entries, in order."""
        return list(self._maker.names)

    @property
    def batch_rows(self) -> Rows:
        """The row numbers of the latest batch."""
        rows, number = self._latest_rows
        return np.asarray(rows[number])

    @property
    def bucket_lengths(self) -> list[int] | None:
        """The lengths that batches are padded to, if there are buckets."""
        return None if self._bucketing is None else self._bucketing.bounds.tolist()

    @property
    def sampler(self) -> Self:
        """For trainers that call `loader.sampler.set_epoch`."""
        return self

    def __len__(self) -> int:
        """The number of batches in the whole epoch."""
        return self._schedule.length(self.seed, self._position, self.shard)

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch that the next `for` runs. Naming the epoch of a state just loaded keeps its place.

        >>> loader = bl.Loader(bl.Dataset({"x": np.arange(5)}), 5, shuffle=True)
        >>> loader.set_epoch(7)
        >>> loader.state_dict()["epoch"]
        7
        """
        epoch, position = whole_number("epoch", epoch), self._position
        if epoch != position.epoch or position.is_taken:
            self._position = self._start_of(epoch, position)
        self._position.is_chosen, self._is_abandoned = True, False

    def skip(self, batches: int) -> None:
        """Skip this many batches at the start of the next `for`, without reading them.

        >>> loader = bl.Loader(bl.Dataset({"x": np.arange(5)}), 2)
        >>> loader.skip(2)
        >>> list(loader)
        [{'x': array([4])}]
        """
        start = self._next_position()
        epoch = self._schedule.epoch(self.seed, start, self.shard)
        if whole_number("batches", batches) >= max(epoch.count, 1):
            raise Error(f"The epoch has {epoch.count:,} batches left, so skip fewer, or choose another with set_epoch.")
        rows = next(itertools.islice(epoch.ends(), batches - 1, None)) if batches else start.rows
        self._position, self._is_abandoned = Position(start.epoch, rows, start.step + batches, is_chosen=True), False

    def peek(self) -> Any:
        """Return the next `for`'s first batch, and change nothing. This is safe on one rank alone, and inside a loop.

        >>> bl.Loader(bl.Dataset({"x": np.arange(5)}), 3).peek()
        {'x': array([0, 1, 2])}
        """
        epoch = self._schedule.epoch(self.seed, self._next_position(), shard := self.shard)
        self._maker.bind(self._schedule, shard)
        if not epoch.count:
            raise Error(f"The epoch has no batch: {len(self.dataset):,} rows in batches of {self.batch_size:,}.")
        return self._make_now(epoch, 0).batches[0]

    def state_dict(self) -> dict[str, Any]:
        """The loader's position, as a small dict of JSON values to save in a checkpoint. It is the same on every rank.

        >>> loader = bl.Loader(bl.Dataset({"x": np.arange(5)}), 2)
        >>> [loader.state_dict()["rows"] for batch in loader]
        [2, 4, 0]
        """
        position, seed = self._position, self.seed
        step = position.step if self.steps else None
        return SavedState(position.epoch, position.rows, seed, self._fingerprints(seed), step).as_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume from a saved position in the next `for`. It may come from another batch size or number of ranks.

        A Loader that was given no seed takes the state's.

        >>> ds = bl.Dataset({"x": np.arange(5)})
        >>> stopped, resumed = bl.Loader(ds, 2), bl.Loader(ds, 3)
        >>> for batch in stopped:
        ...     break
        >>> resumed.load_state_dict(stopped.state_dict())
        >>> list(resumed)
        [{'x': array([2, 3, 4])}]
        """
        saved = SavedState.parse(state)
        seed = self.seed if self._is_seed_given else saved.seed
        self._schedule.check(position := saved.position(self._fingerprints(seed)))
        self._position, self._seed, self._is_abandoned = position, seed, False
        if self._seeds is not None:
            self._seeds.resume_after(seed)

    def stats(self) -> dict[str, Any]:
        """The seconds that the loop has waited for batches, and those spent in each stage, since the loader was made.

        >>> list(bl.Loader(bl.Dataset({"x": np.arange(5)}), 2).stats())
        ['batches', 'threads', 'wait_seconds', 'stages', 'bottleneck', 'advice']
        """
        return {"batches": self._batches, "threads": self.threads, **self._scheduler.report()}

    def keras(self, x: str | Sequence[str] = "image", y: str | Sequence[str] | None = "label") -> Any:
        """A `keras.utils.PyDataset` for `fit`, `evaluate` and `predict`. `x` names the inputs, and `y` the targets.

        >>> model.fit(loader.keras(x="image", y="label"), epochs=5)  # doctest: +SKIP
        """
        from batchline.integrations.keras import LoaderDataset

        if self._schedule.budget and not self.steps:
            raise Error(
                "Keras needs the same number of steps in every epoch, which a budget may not give. Pass steps=."
            )
        self._maker.bind(self._schedule, self.shard)  # here, as Keras asks for batches on threads of its own
        return LoaderDataset(self, self._indexed_epoch, x, y)

    def __iter__(self) -> Iterator[Any]:
        before, shard = self._position, self.shard
        epoch, position = self._take_epoch(shard)
        self._maker.bind(self._schedule, shard)
        total, delivered, ends, failed = epoch.count, 0, epoch.ends(), set[int | None]()
        if not total:
            self._position = self._start_of(position.epoch + 1, position)

        size = self._scheduler.task_size
        tasks = (task for block in epoch.blocks() for task in self._maker.tasks(block, size))
        self._open_loops += 1
        try:
            rows, last, ranks = self._order.count, self._schedule.last, shard.world_size
            is_shown = self._wants_shard or shard != ALONE or (self._shard is None and last == "pad")
            with closing(self._scheduler.run(tasks, total, self.threads)) as results, loop_status(is_shown) as status:
                if ranks > 1 and not (self._is_last_given and self.last == "keep"):
                    if self._schedule.budget:
                        status.expect_uneven(UNEVEN_BUDGET, may_gather_at_once=not self._order.is_random)
                    elif rows % ranks and last == "keep":
                        is_short = rows // ranks <= self.batch_size
                        status.expect_uneven(UNEVEN_END, may_gather_at_once=is_short and not self._order.is_random)
                for result in self._maker.target.deliver(results, self.names):
                    for number, batch in enumerate(result.batches):  # this loop is most of what a cheap step costs
                        if status.is_gathered_unevenly:
                            raise Error(status.unevenness)
                        if number in result.skipped:
                            self._note_skipped(result.skipped[number], failed)
                        self._latest_rows, start = (result.rows, number), position.rows
                        position.rows = next(ends)
                        position.step += 1
                        self._batches += 1
                        delivered += 1
                        if delivered == total:
                            status.is_at_end, status.remainder = True, rows - start if last == "pad" else 0
                            if not self._position.is_chosen:
                                self._position = self._start_of(position.epoch + 1, position)
                                self._is_abandoned = delivered == 1
                        elif not self._position.is_chosen:  # even if another loop has run in between
                            self._position, self._is_abandoned = position, True
                        yield batch
                    if result.error is not None:
                        raise result.error
            self._is_abandoned = False
        finally:
            if self._seeds is not None:
                self._seeds.note_abandoned(self._is_abandoned and self._batches == 1)
            self._open_loops -= 1
            if delivered == 1 < total and self._open_loops and not (before.is_chosen or self._position.is_chosen):
                # This was `next(iter(loader))` inside another loop, whose place is the one to save.
                self._position = before

    def _indexed_epoch(self) -> Callable[[int], Any]:
        """Use up the next epoch, and give a function that makes any batch of it on the caller's thread."""
        _, position = self._take_epoch(self.shard)
        epoch = self._schedule.epoch(self.seed, self._start_of(position.epoch, position), self.shard)
        self._position, self._is_abandoned = self._start_of(position.epoch + 1, position), False
        failed: set[int | None] = set()

        def batch(number: int) -> Any:
            result = self._make_now(epoch, number)
            for errors in result.skipped.values():
                self._note_skipped(errors, failed)
            self._latest_rows = result.rows, 0
            return result.batches[0]

        return batch

    def _next_position(self) -> Position:
        """Where the next `for` begins."""
        position = self._position
        epoch = position.epoch + position.is_taken
        if self._open_loops and not position.is_chosen:  # loops that overlap each get an epoch of their own
            epoch = max(epoch, self._first_unused_epoch)
        return position if epoch == position.epoch else self._start_of(epoch, position)

    def _take_epoch(self, shard: Shard) -> tuple[Epoch, Position]:
        """What is left of the next epoch, and the place in it."""
        follows_abandoned = self._is_abandoned or (self._seed is None and self._seeds and self._seeds.is_abandoned)
        if follows_abandoned and self._order.is_random and shard.world_size > 1:
            raise Error(
                "The last loop over this data stopped before its end. If that was on some ranks only, they would now "
                "shuffle differently, and lose rows. To look at a batch, use loader.peek(). To start a new epoch "
                "after a break, call loader.set_epoch(epoch) on every rank, or give a new Loader a seed."
            )
        if self._seeds is not None and not self._position.is_chosen and dataloader_workers():
            raise Error(IN_WORKER)
        if shard.world_size > 1:
            refuse_second_sharding()
        if self._seeds is not None and self._seed is None:
            self._seed = self._seeds.take()
        start = self._next_position()
        epoch = self._schedule.epoch(self.seed, start, shard)  # which must raise before it counts as taken
        self._transfers.check(lambda: self._schedule.one_pass(self.seed, start, shard))
        self._position, self._is_abandoned = Position(start.epoch, start.rows, start.step, is_taken=True), True
        self._first_unused_epoch = max(start.epoch + 1, 0 if start.is_chosen else self._first_unused_epoch)
        return epoch, self._position

    def _make_now(self, epoch: Epoch, number: int) -> TaskResult:
        result = next(self._maker.target.deliver(iter([self._maker.make(epoch.step(number))]), self.names))
        if result.error is not None:
            raise result.error
        return result

    def _note_skipped(self, errors: list[RecordError], failed: set[int | None]) -> None:
        note_skipped(errors, self.skipped, failed, self._order.count / self.shard.world_size)

    def _start_of(self, epoch: int, now: Position) -> Position:
        return self._schedule.start_of(epoch, now, self.seed, self.shard) if self._schedule.runs_on else Position(epoch)

    @functools.cached_property
    def _data_digests(self) -> tuple[str, str]:
        return self.dataset.fingerprint(), labels_digest(self.dataset)

    def _fingerprints(self, seed: int) -> Fingerprints:
        data, labels = self._data_digests
        return Fingerprints(data, self._schedule.fingerprint(seed, self.shard if self.buckets else ALONE), labels)

    def __getitem__(self, index: object) -> NoReturn:
        raise Error(NOT_A_DATASET)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_open_loops": 0}

    def __repr__(self) -> str:
        return f"Loader({self.dataset!r}, batch_size={self.batch_size})"
