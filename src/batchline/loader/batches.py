"""From planned steps to finished batches. The consumer's thread cuts the tasks, and any thread runs them."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

from batchline.core import collate, scope
from batchline.core.column import Column, Prepared
from batchline.core.errors import Error, RecordError, unknown_name
from batchline.core.field import Padding
from batchline.core.rows import Keys, Rows, Values
from batchline.dataset.dataset import Dataset
from batchline.loader.recovery import bad_slots
from batchline.loader.targets import Target
from batchline.order.epoch import Epoch, Steps

MASK = "_mask"
STAND_IN_TRIES = 100

Ready = Mapping[str, Callable[[], Values]]  # the fields of a task that were prepared with its block


@dataclass
class Made:
    """The outcome of some steps: the batches before any error, so that a failure shows at its own step."""

    batches: list[Any] = field(default_factory=list)
    rows: list[Rows] = field(default_factory=list)  # of each batch
    error: Exception | None = None
    skipped: dict[int, list[RecordError]] = field(default_factory=dict)  # by the batch's number here
    stages: dict[str, float] = field(default_factory=dict)
    seconds: float = 0
    size: int = 0  # in bytes


class BatchMaker:
    def __init__(
        self, ds: Dataset, target: Target, *, unpack: Sequence[str] | None, bucketed: str | None, skip: bool, mask: bool
    ) -> None:
        self.target, self.bucketed, self.skip = target, bucketed, skip
        self.sources = _sources(ds, mask)
        self.unpack = None if unpack is None else [unpack] if isinstance(unpack, str) else list(unpack)
        for name in self.unpack or ():
            if name not in self.sources:
                raise unknown_name("field", name, self.sources)
        self.names = list(self.sources) if self.unpack is None else self.unpack
        self.ds = ds.select(*dict.fromkeys(self.sources[name] for name in self.names if self.sources[name]))
        # Reading several steps at once spreads the cost of Python's calls over them.
        self.reads_steps_together = all(
            not (column.field.is_padded or any(part.needs_whole_batches for part in column.walk()))
            and (column.field.is_dense or not column.field.is_numeric)
            for column in self.ds.columns.values()
        )

    def tasks(self, epoch: Epoch, block: Steps, size: Callable[[], int]) -> Iterator[Callable[[], Made]]:
        """Divide a block into tasks, with as many steps each as `size` says at the time."""
        (count, batch_size), start = block.rows.shape, 0
        prepared = self._prepared(block) if count > 1 and self.reads_steps_together else {}
        while start < count:
            stop = start + size()
            # Prepared rows come from memory, so the last task is read the long way, which notices a changed file.
            part = slice(start * batch_size, stop * batch_size)
            ready = {name: functools.partial(read, part) for name, read in prepared.items() if stop < count}
            yield functools.partial(self.make, epoch, block.part(start, stop), ready)
            start = stop

    def make(self, epoch: Epoch, steps: Steps, ready: Ready | None = None) -> Made:
        made, start = Made(), perf_counter()
        outer, scope.current.seconds = scope.current.seconds, made.stages
        try:
            with scope.stage("batching"):
                self._make(epoch, steps, ready or {}, made)
        except Exception as error:
            made.error = error
        finally:
            scope.current.seconds = outer
        made.seconds = perf_counter() - start
        return made

    def _prepared(self, block: Steps) -> dict[str, Prepared]:
        rows, keys = block.rows.ravel(), block.keys.ravel()
        try:
            with scope.sharing():
                return {name: read for name, column in self.ds.columns.items() if (read := column.prepare(rows, keys))}
        except Error:  # the long way meets it again, at its own step
            return {}

    def _make(self, epoch: Epoch, steps: Steps, ready: Ready, made: Made) -> None:
        failure = None
        if ready or (self.reads_steps_together and len(steps.rows) > 1):
            try:
                values = self._read(steps.rows.ravel(), steps.keys.ravel(), None, ready)
                return self._finish(values, steps.rows, steps.real, made)
            except Exception as error:
                failure = error
        for step in range(len(steps.rows)):
            self._make_one(epoch, steps.part(step, step + 1), made)
        if failure is not None and not made.skipped:  # it did not happen again, but it must not be lost
            raise failure
        return None

    def _make_one(self, epoch: Epoch, step: Steps, made: Made) -> None:
        rows, keys, real = step.rows[0], step.keys[0], step.real
        width = None if step.widths is None else int(step.widths[0])
        try:
            values = self._read(rows, keys, width, {})
        except RecordError:
            if not self.skip:
                raise
            errors = bad_slots(self.ds, rows, keys)
            rows, keys, real = rows.copy(), keys.copy(), real.copy()
            made.skipped[len(made.batches)] = [error for slot, error in errors.items() if real[0, slot]]
            for slot, error in errors.items():
                rows[slot], keys[slot] = self._stand_in(epoch, int(keys[slot]), width, error)
                real[0, slot] = False
            values = self._read(rows, keys, width, {})
        self._finish(values, rows[None], real, made)

    def _stand_in(self, epoch: Epoch, key: int, width: int | None, error: RecordError) -> tuple[int, int]:
        rows, keys = epoch.stand_ins(key, width, STAND_IN_TRIES)
        for at in range(len(rows)):
            if not bad_slots(self.ds, rows[at : at + 1], keys[at : at + 1]):
                return rows[at], keys[at]
        raise Error(f"No readable row was found to stand in for a bad one. Run `batchline check`. {error}")

    def _read(self, rows: Rows, keys: Keys, width: int | None, ready: Ready) -> dict[str, Values]:
        lengths = {}

        def read(name: str, column: Column) -> Values:
            if name in ready:
                return ready[name]()
            field = column.field
            if not field.is_padded:
                values = column.read(rows, keys)
                return collate.stack(values, field) if field.is_numeric else values
            padding = field.padding or Padding()
            padded, lengths[f"{name}_length"] = column.read_padded(
                rows, keys, Padding(width, padding.value) if name == self.bucketed else padding
            )
            return padded

        return self.ds.read_with(read, rows, keys) | lengths

    def _finish(self, values: dict[str, Values], rows: Rows, real: Any, made: Made) -> None:
        """Cut the values of `len(real)` steps into batches."""
        if MASK in self.sources and not self.sources[MASK]:
            values[MASK] = real.flatten()
        parts = [self._cut(name, values[name], real.shape) for name in self.names]
        made.size += sum(getattr(value, "nbytes", None) or sum(map(len, value)) for value in values.values())
        made.rows += list(rows)
        batches = zip(*parts, strict=True)
        made.batches += batches if self.unpack else [dict(zip(self.names, batch)) for batch in batches]  # noqa: B905

    def _cut(self, name: str, values: Values, shape: tuple[int, int]) -> list[Any]:
        if isinstance(values, list):
            return [values[start : start + shape[1]] for start in range(0, len(values), shape[1])]
        convert = self.target.convert
        return [convert(name, part) for part in values.reshape(shape + values.shape[1:])]


def _sources(ds: Dataset, mask: bool) -> dict[str, str]:
    """Each name in a batch, with the field that it comes from."""
    pairs = [(name, name) for name in ds.fields]
    pairs += [(f"{name}_length", name) for name, field in ds.fields.items() if field.is_padded]
    pairs += [(MASK, "")] if mask else []
    for name, _ in pairs[len(ds.fields) :]:
        if name in ds.fields:
            raise Error(f"The Loader adds {name!r} to each batch, and a field has that name. Rename the field.")
    return dict(pairs)
