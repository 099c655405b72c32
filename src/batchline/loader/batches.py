"""From planned rows to finished batches. The consumer's thread cuts the tasks, and any thread runs them."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from time import perf_counter
from typing import Any

import numpy as np

from batchline.codecs.encoded import Encoded
from batchline.core import collate, scope
from batchline.core.column import Column, DerivedColumn, PreparedRows, is_in_memory, walk
from batchline.core.errors import Error, RecordError, unknown_name
from batchline.core.field import Field, Padding
from batchline.core.ragged import Values
from batchline.core.rows import Keys, Rows
from batchline.core.views import View, source_rows
from batchline.dataset.dataset import Dataset
from batchline.loader.recovery import bad_rows
from batchline.loader.targets import Target, target_for
from batchline.order.epoch import Lap, PlannedBatches
from batchline.order.schedule import Schedule
from batchline.order.steps import Shard

MASK = "_mask"
STAND_IN_TRIES = 100
PICTURE_BYTES = 48 << 20  # of whole pictures that one thread holds at a time, before an op shrinks them

ReadyFields = Mapping[str, Callable[[], Values]]  # the fields of a task that were prepared with its block


@dataclass
class TaskResult:
    """The batches that one task made before any error, so that a failure shows at its own step."""

    batches: list[Any] = field(default_factory=list)
    rows: Any = field(default_factory=list)  # of each batch: a list, or the lines of an array
    error: Exception | None = None
    skipped: dict[int, list[RecordError]] = field(default_factory=dict)  # by the batch's number here
    stages: dict[str, float] = field(default_factory=dict)  # the seconds spent in each
    seconds: float = 0
    size: int = 0  # in bytes


class BatchMaker:
    """Reads, pads and converts the batches of a Loader.

    Args:
        to, device: As the Loader takes them.
        unpack: The names to give as a tuple, if not all as a dict.
        bucketed: The field that is padded to its bucket's width.
        as_lists: Whether rows that differ in shape are listed, unless `bl.Pad` gives them one length.
        batch_ops: As the Loader takes them.
        skip: Whether another row stands in for a bad one.
        mask: Whether batches have `_mask`.
    """

    def __init__(
        self,
        ds: Dataset,
        to: str,
        device: Any,
        *,
        unpack: Sequence[str] | None,
        bucketed: str | None,
        as_lists: bool,
        batch_ops: Any,
        skip: bool,
        mask: bool,
    ) -> None:
        self.bucketed, self.skip = bucketed, skip
        self.listed = {name for name, field in ds.fields.items() if _varies(field)} if as_lists else set()
        fields = _fields_by_name(ds, self.listed, mask)
        self.unpack = None if unpack is None else [unpack] if isinstance(unpack, str) else list(unpack)
        for name in self.unpack or ():
            if name not in fields:
                raise unknown_name("field", name, fields)
        self.names, self.has_mask = list(fields) if self.unpack is None else self.unpack, mask
        self.ds = ds if unpack is None else ds.select(*dict.fromkeys(filter(None, map(fields.get, self.names))))
        self.target = target_for(to, device, self.ds.fields)
        self.batch_ops, self.is_random = None, self.ds.traits.is_random
        if batch_ops:
            from batchline.loader.batch_ops import BatchOps

            self.batch_ops = BatchOps(batch_ops, self.ds, self.listed)
            self.is_random |= self.batch_ops.is_random
        # Reading several steps at once spreads the cost of Python's calls over them.
        self.reads_steps_together = not (self.ds.traits.needs_whole_batches or batch_ops) and all(
            not field.is_padded and (field.is_dense or not field.is_numeric) for field in self.ds.fields.values()
        )
        self.holds_pictures = _holds_whole_pictures(self.ds) and not self.ds.traits.needs_whole_batches
        # The most that a row's whole pictures have taken. Until a row has shown that, one is read at a time.
        self.picture_bytes = None if self.holds_pictures else 0

    def bind(self, schedule: Schedule, shard: Shard) -> None:
        """Tell the target about the job, and raise if it needs batches of one shape that the ranks cannot give."""
        self.target.bind(world_size := shard.world_size)
        if not (self.target.spans_processes and world_size > 1):
            return
        if schedule.budget:
            raise Error("A Sharding over several processes needs one shape from each. Leave out the buckets' budget.")
        if schedule.last == "keep" and schedule.order.count % world_size:
            raise Error('A Sharding over several processes needs as many rows from each. Pass last="pad" or "discard".')
        if self.listed:
            raise Error('A Sharding over several processes needs one array from each. Leave out ragged="list".')
        for name, column in self.ds.columns.items():
            if column.field.is_padded and name != self.bucketed and not (column.field.padding or Padding()).length:
                raise Error(
                    f"A Sharding over several processes needs one shape from each, and {name!r} varies in length. "
                    f"Add ds.map({name}=bl.Pad(length)), or pass buckets=bl.Buckets({name!r})."
                )

    def tasks(self, block: PlannedBatches, size: Callable[[], int]) -> Iterator[Callable[[], TaskResult]]:
        """Divide a block into tasks, with as many steps each as `size` says at the time."""
        count, batch_size, start = len(block.rows), len(block.rows[0]), 0
        prepared = self._prepared(block) if count > size() and self._reads_together(block) else {}
        # Prepared rows come from memory, so an epoch's last task is read the long way, which notices a changed file.
        prepared_until = count if block.is_last else math.inf
        while start < count:
            stop = start + size()
            part = slice(start * batch_size, stop * batch_size)
            ready = {name: functools.partial(read, part) for name, read in prepared.items() if stop < prepared_until}
            yield functools.partial(self.make, block.part(start, stop), ready)
            start = stop

    def make(self, planned: PlannedBatches, ready: ReadyFields | None = None) -> TaskResult:
        """Run one task. An exception becomes part of the result."""
        result, start = TaskResult(), perf_counter()
        outer, scope.current.seconds = scope.current.seconds, result.stages
        try:
            with scope.stage("batching"):
                self._make_all(planned, ready or {}, result)
        except Exception as error:
            result.error = error
        finally:
            scope.current.seconds = outer
        result.seconds = perf_counter() - start
        return result

    def _reads_together(self, planned: PlannedBatches) -> bool:
        return self.reads_steps_together and isinstance(planned.rows, np.ndarray) and len(planned.rows) > 1

    def _prepared(self, block: PlannedBatches) -> dict[str, PreparedRows]:
        rows, keys = block.rows.ravel(), block.keys.ravel()
        try:
            with scope.sharing():
                return {
                    name: read for name, column in self.ds.columns.items() if (read := _prepare(column, rows, keys))
                }
        except Error:  # the long way meets it again, at its own step
            return {}

    def _make_all(self, planned: PlannedBatches, ready: ReadyFields, result: TaskResult) -> None:
        if not ready and not self._reads_together(planned):
            return self._make_each(planned, result)
        try:
            values = self._read(planned.rows.ravel(), planned.keys.ravel(), None, ready)
        except Exception:
            self._make_each(planned, result)  # meets the failure at its own step
            if not result.skipped:  # it did not happen again, but it must not be lost
                raise
            return None
        return self._finish(values, planned.rows, planned.keys, planned.real, result)

    def _make_each(self, planned: PlannedBatches, result: TaskResult) -> None:
        for step, (rows, keys, real) in enumerate(zip(*planned[:3], strict=True)):
            width = None if planned.widths is None else int(planned.widths[step])
            try:
                values = self._read(rows, keys, width, {})
            except RecordError:
                if not self.skip:
                    raise
                values = {}  # out of the handler, the failed read's memory is free
            if not values:
                errors = bad_rows(self.ds, rows, keys)
                rows, keys, real = rows.copy(), keys.copy(), real.copy()
                result.skipped[len(result.batches)] = [error for slot, error in errors.items() if real[slot]]
                for slot, error in errors.items():
                    rows[slot], keys[slot] = self._stand_in(planned.lap, int(rows[slot]), int(keys[slot]), width, error)
                    real[slot] = False
                values = self._read(rows, keys, width, {})
            self._finish(values, rows[None], keys[None], real[None], result)

    def _stand_in(self, lap: Lap, row: int, key: int, width: int | None, error: RecordError) -> tuple[int, int]:
        rows, keys = lap.stand_ins(row, key, width, STAND_IN_TRIES)
        for at in range(len(rows)):
            if not bad_rows(self.ds, rows[at : at + 1], keys[at : at + 1]):
                return rows[at], keys[at]
        raise Error(f"No readable row was found to stand in for a bad one. Run `batchline check`. {error}")

    def _read(self, rows: Rows, keys: Keys, width: int | None, ready: ReadyFields) -> dict[str, Any]:
        """Each field as one array or list, and the lengths of those that were padded."""
        in_parts = self._read_in_parts(rows, keys) if self._rows_at_once() < len(rows) else {}
        lengths, before = {}, scope.current.picture_bytes

        def read(name: str, column: Column) -> Values:
            if name in ready:
                return ready[name]()
            field, values = column.field, in_parts[name] if in_parts else column.read(rows, keys)
            if name in self.listed:
                return list(values)
            if not field.is_padded:
                return collate.stack(values, field) if field.is_numeric else values
            padding = field.padding or Padding(None, field.filler)
            padding = padding._replace(length=width) if name == self.bucketed else padding
            padded, lengths[f"{name}_length"] = collate.pad(values, field, padding)
            return padded

        values = self.ds.read_with(read, rows, keys) | lengths
        self._note_pictures(before, len(rows))
        return values

    def _read_in_parts(self, rows: Rows, keys: Keys) -> dict[str, Values]:
        """Read a few rows at a time, so that large pictures are never all held before an op shrinks them."""
        parts, start = [], 0
        while start < len(rows):
            slots, before = np.arange(start, min(start + self._rows_at_once(), len(rows))), scope.current.picture_bytes
            parts.append((slots, self.ds.read(rows[slots], keys[slots])))
            self._note_pictures(before, len(slots))
            start += len(slots)
        fields = self.ds.fields.items()
        return {name: collate.merge([(slots, part[name]) for slots, part in parts], field) for name, field in fields}

    def _rows_at_once(self) -> int:
        if self.picture_bytes is None:
            return 1
        return max(1, PICTURE_BYTES // self.picture_bytes) if self.picture_bytes else 1 << 62

    def _note_pictures(self, bytes_before: int, count: int) -> None:
        if self.holds_pictures:
            self.picture_bytes = max(self.picture_bytes or 0, (scope.current.picture_bytes - bytes_before) // count)

    def _finish(self, values: dict[str, Any], rows: Rows, keys: Keys, real: Any, result: TaskResult) -> None:
        """Cut the values of `len(real)` steps into batches."""
        if self.has_mask:
            values[MASK] = real.flatten()
        if self.batch_ops is not None:
            values = self.batch_ops(values, rows[0], keys[0], real[0])
        parts = [self._cut(name, values[name], real.shape) for name in self.names]
        result.size += sum(map(_bytes_in, values.values()))
        if len(rows) == 1:
            result.rows.append(rows[0])
        else:
            result.rows = rows
        batches = zip(*parts, strict=True)
        result.batches += batches if self.unpack else map(dict, map(zip, repeat(self.names), batches))

    def _cut(self, name: str, values: Any, shape: tuple[int, int]) -> list[Any]:
        convert = self.target.convert
        if isinstance(values, list):
            values = [convert(name, row) for row in values] if name in self.listed else values
            return [values[start : start + shape[1]] for start in range(0, len(values), shape[1])]
        parts = values.reshape(shape + values.shape[1:])
        return list(parts) if type(self.target) is Target else [convert(name, part) for part in parts]


def _prepare(column: Column, rows: Rows, keys: Keys) -> PreparedRows | None:
    """For rows so cheap that Python's calls would dominate: make those calls once for many batches."""
    parts = source_rows(column, rows, keys)
    if len(parts) != 1:
        return None
    source, rows, keys, _ = parts[0]
    if not is_in_memory(source):
        return source.prepare(rows, keys) if isinstance(source, DerivedColumn) else None
    if source.field.shape:
        return lambda part: source.read(rows[part], keys[part])
    return source.read(rows, keys).__getitem__


def _holds_whole_pictures(ds: Dataset) -> bool:
    """Whether an op or a function works on pictures of any size, apart from those that are shrunk as they decode."""
    columns = (column for column in walk(*ds.columns.values()) if not isinstance(column, View))
    varied = [column for column in columns if column.field.kind == "image" and not column.field.is_dense]
    return any(ds.traits.calls_user or not isinstance(column, Encoded) for column in varied)


def _varies(field: Field) -> bool:
    return field.is_numeric and not field.is_dense and not (field.padding and field.padding.length)


def _bytes_in(values: Any) -> int:
    if not isinstance(values, list):
        return int(values.nbytes)
    return sum(row.nbytes for row in values) if isinstance(values[0], np.ndarray) else sum(map(len, values))


def _fields_by_name(ds: Dataset, listed: set[str], mask: bool) -> dict[str, str]:
    """Each name in a batch, with the field that it comes from."""
    pairs = [(name, name) for name in ds.fields]
    pairs += [(f"{name}_length", name) for name, field in ds.fields.items() if field.is_padded and name not in listed]
    pairs += [(MASK, "")] if mask else []
    for name, _ in pairs[len(ds.fields) :]:
        if name in ds.fields:
            raise Error(f"The Loader adds {name!r} to each batch, and a field has that name. Rename the field.")
    return dict(pairs)
