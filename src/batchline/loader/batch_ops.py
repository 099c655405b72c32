"""A Loader's `batch_ops`: matching them to the dataset's fields, and running them on each finished batch."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from operator import length_hint
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.core.column import Column
from batchline.core.errors import Error, listed
from batchline.core.field import ANNOTATIONS, main_field
from batchline.core.hashing import RandomStep
from batchline.core.labels import LabelColumn
from batchline.core.rows import Keys, Rows
from batchline.core.scope import stage
from batchline.core.views import sources
from batchline.dataset.cached import CachedColumn
from batchline.dataset.dataset import Dataset
from batchline.ops.array import Cast, OneHot
from batchline.ops.base import Op, OpColumn
from batchline.ops.choice import ChoiceOp
from batchline.ops.functions.apply import Apply, FunctionCaller
from batchline.ops.mixing import MixingOp
from batchline.ops.seeds import InnerStep
from batchline.ops.translation import as_ops

_STEP = RandomStep("batch_ops")


class BatchOps:
    """Runs ops on batches of `ds`, where the fields in `as_lists` come as lists. A batch draws from its first row."""

    def __init__(self, given: Any, ds: Dataset, as_lists: set[str]) -> None:
        self.ops, self.fields = as_ops(given), ds.fields
        self.is_random = any(op.is_random or (isinstance(op, Apply) and op.rng) for op in self.ops)
        self.mixed: dict[MixingOp, tuple[list[str], str]] = {}  # the fields that each op mixes, and its label
        self.class_counts: dict[str, int | None] = {}  # of each label that is made soft; None if it is already
        self.callers: list[tuple[Apply, FunctionCaller]] = []
        for op in _innermost(self.ops):
            if isinstance(op, MixingOp):
                try:
                    self._match(op, ds, as_lists)
                except Error as error:
                    raise Error(f"{op!r} does not fit this dataset: {error}") from error
            elif isinstance(op, Apply):
                self.callers.append((op, FunctionCaller(replace(op, batched=True))))
            else:
                raise Error(f"batch_ops takes MixUp, CutMix and functions. Give {op!r} to ds.map(name=...) instead.")

    def __call__(self, batch: dict[str, Any], rows: Rows, keys: Keys, real: NDArray[np.bool_]) -> dict[str, Any]:
        for name, count in self.class_counts.items():  # in every batch, whichever ops it draws
            labels = batch[name]
            batch[name] = (
                labels.astype(np.float32) if count is None else OneHot(count).apply(labels, self.fields[name], None)
            )
        return self._run(self.ops, batch, _STEP, rows[:1], keys[:1], np.flatnonzero(real))

    def _match(self, op: MixingOp, ds: Dataset, as_lists: set[str]) -> None:
        fields = ds.fields
        if annotations := [name for name, field in fields.items() if field.kind in ANNOTATIONS]:
            raise Error(f"{listed(annotations)} would not match a mixed image. Leave them out with ds.select.")
        label = op.label or ("label" if "label" in fields else main_field(fields, "class"))
        if label is None:
            raise Error(f"it finds no labels among {listed(fields)}. Name their field with label=.")
        count = _class_count(label, ds[label], op.num_classes)
        if self.class_counts.setdefault(label, count) != count:
            raise Error(f"it takes {count} classes, and another op {self.class_counts[label]}. Give both num_classes=.")
        arrays = [name for name, field in fields.items() if field.shape and name != label]
        pictures = [name for name in arrays if fields[name].kind in ("image", "video") or len(fields[name].shape) > 2]
        names = list(op.fields or pictures or (arrays if len(arrays) == 1 else ()))
        if not names:
            raise Error(f'it finds no images among {listed(fields)}. Name the fields to mix, as in fields=["x"].')
        for name in names:
            field = op.output(ds[name].field)
            if name in as_lists:
                raise Error(f"the rows of {name!r} differ in shape. Give them one, as bl.Resize((224, 224)) does.")
            if field.dtype.kind != "f" and not (field.dtype.kind == "u" and name in pictures):
                raise Error(f'{name!r} is {field}, and no image or floats. Add ds.map({name}=bl.Cast("float32")).')
        self.mixed[op] = names, label

    def _run(
        self, ops: Sequence[Op], batch: Any, outer: RandomStep, row: Rows, key: Keys, slots: Rows
    ) -> dict[str, Any]:
        for number, op in enumerate(ops):
            step = InnerStep(outer, number)
            if isinstance(op, ChoiceOp):
                batch = self._run(op.branches[op.choose(step.seeds(row, key))[0]], batch, step, row, key, slots)
            elif isinstance(op, Apply):
                batch = _called(next(call for own, call in self.callers if own is op), batch, step, row, key)
            elif isinstance(op, MixingOp) and len(slots) > 1:
                with stage(f"op {type(op).__name__}"):
                    self._mix(op, batch, step.seeds(row, key), slots)
        return dict(batch)

    def _mix(self, op: MixingOp, batch: dict[str, Any], seed: Keys, slots: Rows) -> None:
        (names, label), partners = self.mixed[op], np.roll(slots, 1)
        for name in names:
            batch[name] = np.require(batch[name], requirements=["C", "W"])
            if self.fields[name].is_padded:
                lengths = batch[f"{name}_length"]
                lengths[slots] = np.maximum(lengths[slots], lengths[partners])
        share = op.mix([(batch[name], self.fields[name]) for name in names], slots, np.random.default_rng(seed))
        batch[label][slots] = batch[label][slots] * np.float32(share) + batch[label][partners] * np.float32(1 - share)


def _innermost(ops: Sequence[Op]) -> Iterator[Op]:
    for op in ops:
        yield from _innermost(op.ops) if isinstance(op, ChoiceOp) else [op]


def _class_count(name: str, column: Column, given: int | None) -> int | None:
    """The length of the soft labels, or None for labels that can be blended as they are."""
    field = column.field
    if not field.is_dense or (field.kind == "class" and field.shape):
        raise Error(f"{name!r} is {field}, and it needs one class, or one vector, for each row.")
    if field.shape or field.dtype.kind not in "iu":
        if given is not None and field.shape != (given,):
            cast = "" if field.shape else f'If these are class numbers, add ds.map({name}=bl.Cast("int64")). '
            raise Error(f"{name!r} is {field}, which num_classes={given} does not fit. {cast}To blend them, omit it.")
        return None
    if given is not None or field.classes:
        return given or len(field.classes or ())
    if column.traits.calls_user or column.traits.is_random:
        raise Error(f"{name!r} has no class names to count. Give their number, as in num_classes=10.")
    labels = _stored_labels(column)
    count = int(labels.max(initial=0)) + 1
    if len(labels) < count:
        absent = next(iter(np.flatnonzero(labels != np.arange(len(labels)))), len(labels))
        raise Error(
            f"{name!r} has no class names to count, and no row has the label {absent}, so the last classes may be "
            f"missing too. Give their number, as in num_classes={count}."
        )
    return count


def _stored_labels(column: Column) -> Rows:
    """The distinct labels of all stored rows, so that a part that lacks a class counts as the other parts do."""
    found = []
    for source in sources(column):
        if isinstance(source, LabelColumn) and source.count:  # as its format states
            found.append(np.arange(source.count))
        elif isinstance(source, CachedColumn) or (isinstance(source, OpColumn) and isinstance(source.op, Cast)):
            found.append(_stored_labels(source.inputs[0]))
        else:
            found.append(np.unique(np.asarray(source)).astype(np.int64))
    labels = np.unique(np.concatenate(found))
    return labels[labels >= 0]


def _called(call: FunctionCaller, batch: dict[str, Any], step: RandomStep, row: Rows, key: Keys) -> dict[str, Any]:
    op, counts = call.op, {name: len(values) for name, values in batch.items()}
    result = call(batch, row, key, [step], is_trial=False)
    if not isinstance(result, Mapping) or {name: length_hint(result[name]) for name in result} != counts:
        raise Error(
            f"In batch_ops, {op.name} must return a dict of {listed(counts)}, each with as many rows as it was given. "
            f"To add or drop fields, write ds.map(bl.Apply({op.name}, batched=True))."
        )
    return {name: values if isinstance(values, list) else np.asarray(values) for name, values in result.items()}
