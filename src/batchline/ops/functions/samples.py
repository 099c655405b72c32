"""A user's function on whole samples, as in `ds.map(function)`. It runs once a row, however many fields are read."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchline.core import collate, scope
from batchline.core.column import Column, DerivedColumn
from batchline.core.errors import Error, listed, unknown_name
from batchline.core.field import BYTES, Field
from batchline.core.hashing import RandomStep
from batchline.core.inferred import InferredColumn, field_of
from batchline.core.rows import Keys, Rows
from batchline.core.scope import shared
from batchline.ops.base import Op
from batchline.ops.functions.apply import Apply, FunctionCaller, for_function, one_for_each_row, trials
from batchline.ops.functions.inference import (
    check_rate,
    is_empty,
    is_slice,
    of_any_length,
    result_field,
    with_evident_range,
)

LONG_CHAIN = 20

FieldValues = Mapping[str, Any]  # each field's values


def map_samples(columns: Mapping[str, Column], op: Op) -> dict[str, Column]:
    """The columns of `op.fn(sample)`."""
    if not isinstance(op, Apply) or op.pil or op.keeps_lengths:
        raise Error(f"{op!r} works on one field, so name it: ds.map({next(iter(columns))}=[...]).")
    if not (count := len(next(iter(columns.values())))):
        return dict(columns)
    function = SampleFunction(columns, op)
    mapped: dict[str, SampleField] = {}
    settled: set[str] = set()
    for tried, (given, results) in enumerate(trials(count, function.trial)):
        for name in results.keys() - settled:
            try:
                mapped[name] = _sample_field(function, name, given, results[name])
            except (Error, TypeError, IndexError) as error:
                raise Error(f"{op.name} returned a field {name!r} that cannot be used: {error}") from error
            if tried:
                mapped[name].field = of_any_length(mapped[name].field)
            if mapped[name].passed_on is not None or not is_empty(results[name][0]):  # which would not show its type
                settled.add(name)
        if len(settled) == len(results):
            break
    _check_nothing_lost(op, columns, mapped)
    function.result_fields = [column.field for column in mapped.values()]
    return {name: mapped[name] for name in function.result_names}


class _FinishedCall(NamedTuple):
    """What the function returned for some rows of the batch in hand."""

    rows: Rows
    keys: Keys
    results: FieldValues


class SampleFunction(DerivedColumn):
    """Runs the function for the `SampleField` columns that it feeds. Its own rows are the returned samples."""

    def __init__(self, columns: Mapping[str, Column], op: Apply) -> None:
        step = RandomStep("samples", sum(column.traits.draws for column in columns.values()))
        traits = {"calls_user": True, "reads_whole_samples": True, "needs_whole_batches": op.batched}
        super().__init__(list(columns.values()), BYTES, steps=[] if op.pure else [step], count=None, **traits)
        self.op, self.call, self.names = op, FunctionCaller(op), list(columns)
        self.result_names: dict[str, None] = {}  # in order, and quick to compare
        self.result_fields: list[Field] = []
        self.kept_rates: dict[str, tuple[str, int]] = {}  # for results taken to have an input's rate: which, and that

    def read(self, rows: Rows, keys: Keys) -> list[Any]:
        return list(collate.samples(self.results(rows, keys))) if len(rows) else []

    def results(self, rows: Rows, keys: Keys) -> FieldValues:
        """What the function returns for these rows. Within one batch, no row is computed twice."""
        if scope.current.results is None:
            with scope.sharing():
                return self.results(rows, keys)
        if self.traits.depth > LONG_CHAIN and not shared(self, list):
            for earlier in reversed(self._earlier()):  # from the far end, so that a long chain does not recurse
                earlier._remembered(rows, keys)
        return self._remembered(rows, keys)

    def trial(self, rows: Rows, keys: Keys) -> tuple[FieldValues, FieldValues]:
        """What the function is given, and what it returns, under the checks of a first call."""
        return self._run(rows, keys, is_trial=True)

    def _earlier(self) -> list["SampleFunction"]:
        """The sample functions that came just before this one and have not run yet, nearest first."""
        chain: list[Any] = [self]
        while field := next((part for part in chain[-1].inputs if isinstance(part, SampleField)), None):
            if shared(field.inputs[0], list):
                break
            chain.append(field.inputs[0])
        return chain[1:]

    def _remembered(self, rows: Rows, keys: Keys) -> FieldValues:
        """Fields may ask for the rows of a batch in different parts, and must still get the same call's results."""
        calls: list[_FinishedCall] = shared(self, list)
        for earlier in calls:
            if earlier.rows.tobytes() == rows.tobytes() and earlier.keys.tobytes() == keys.tobytes():
                return earlier.results
        if not calls:
            calls.append(_FinishedCall(rows, keys, self._run(rows, keys)[1]))
            return calls[0].results
        known = {visit for earlier in calls for visit in _visits(earlier.rows, earlier.keys)}
        if new := [slot for slot, visit in enumerate(_visits(rows, keys)) if visit not in known]:
            calls.append(_FinishedCall(rows[new], keys[new], self._run(rows[new], keys[new])[1]))
        places = {visit: (done.results, slot) for done in calls for slot, visit in enumerate(_visits(*done[:2]))}
        found = [places[visit] for visit in _visits(rows, keys)]
        return {name: [results[name][slot] for results, slot in found] for name in self.result_names}

    def _run(self, rows: Rows, keys: Keys, *, is_trial: bool = False) -> tuple[FieldValues, FieldValues]:
        op = self.op
        given: dict[str, Any] = {
            name: for_function(column.read(rows, keys), column.field, batched=op.batched)
            for name, column in zip(self.names, self.inputs, strict=True)
        }
        if op.batched:
            returned = self._checked(self.call(dict(given), rows, keys, self.steps, is_trial=is_trial))
            results = {name: one_for_each_row(op, values, len(rows)) for name, values in returned.items()}
        else:
            given = {name: list(values) for name, values in given.items()} if is_trial else given  # the same objects
            samples = self.call(list(collate.samples(given)), rows, keys, self.steps, is_trial=is_trial)
            if isinstance(samples, dict):
                results = dict(self._checked(samples))
            else:
                samples = list(map(self._checked, samples))
                results = {name: [sample[name] for sample in samples] for name in self.result_names}
        for name, (source, rate) in () if is_trial else self.kept_rates.items():
            check_rate(op.name, rate, given[source], results[name])
        return given, results

    def _checked(self, result: Any) -> FieldValues:
        if not isinstance(result, (dict, Mapping)) or not result:  # the first test is much the quicker
            raise Error(f"{self.op.name} must return the sample as a dict, not {result!r:.80}.")
        self.result_names = self.result_names or dict.fromkeys(result)
        if result.keys() != self.result_names.keys():
            raise Error(
                f"{self.op.name} returned {listed(self.result_names)} for the first row, and {listed(result)} here."
            )
        return result


def _visits(rows: Rows, keys: Keys) -> list[tuple[int, int]]:
    return list(zip(rows.tolist(), keys.tolist(), strict=True))


class SampleField(InferredColumn):
    """One field of the samples that a function returns. `passed_on` numbers the input that it is, if it is one."""

    def __init__(self, function: SampleFunction, name: str, field: Field, passed_on: int | None) -> None:
        super().__init__([function], field)
        self.name, self.passed_on = name, passed_on

    def values(self, rows: Rows, keys: Keys) -> Sequence[Any] | NDArray[Any]:
        function = self.inputs[0]
        assert isinstance(function, SampleFunction)
        values: Sequence[Any] = function.results(rows, keys)[self.name]
        return values


def _sample_field(function: SampleFunction, name: str, given: FieldValues, values: Any) -> SampleField:
    fields = {old: column.field for old, column in zip(function.names, function.inputs, strict=True)}
    op, example = function.op, values[0]
    same = [old for old in fields if (given[old] is values if op.batched else given[old][0] is example)]
    source = same[0] if same else _likely_source(name, example, fields, given)
    rate = op.rate.get(name) if isinstance(op.rate, Mapping) else op.rate
    if rate is not None and not isinstance(op.rate, Mapping):  # one rate is for the clips that the function made
        is_new_clip = source and fields[source].kind == "audio" and np.asarray(example).dtype.kind == "f"
        rate = rate if is_new_clip and np.ndim(example) and not (same and _audio_count(fields) > 1) else None
    if same and rate is None:
        field = with_evident_range(fields[same[0]], fields[same[0]], example)  # it may have been scaled in place
    elif source is None:
        field = field_of([example]) if rate is None else result_field(field_of([example]), None, example, rate)
    else:
        before = given[source][0]
        is_related = source == name or is_slice(before, example)
        field = result_field(
            fields[source] if is_related else fields[source].replace(padding=None), before, example, rate
        )
    function.kept_rates.pop(name, None)
    if field.rate and rate is None and source:
        function.kept_rates[name] = source, field.rate
    return SampleField(function, name, field, function.names.index(same[0]) if same else None)


def _audio_count(fields: Mapping[str, Field]) -> int:
    return sum(field.kind == "audio" for field in fields.values())


def _likely_source(name: str, example: Any, fields: Mapping[str, Field], given: FieldValues) -> str | None:
    """The input that a result is taken to come from: its namesake, one that it is cut from, or one that varies."""
    if name in fields:
        return name
    varying = [old for old, field in fields.items() if not field.is_dense or field.padding is not None]
    is_picture = len(field_of([example]).shape) == 3
    cut_from = [old for old in varying if is_slice(given[old][0], example)]
    return next(iter(cut_from or [old for old in varying if (fields[old].kind == "image") == is_picture]), None)


def _check_nothing_lost(op: Apply, columns: Mapping[str, Column], mapped: Mapping[str, SampleField]) -> None:
    """Raise if a stated rate or a padding has no field to go to."""
    for name in op.rate if isinstance(op.rate, Mapping) else ():
        if name not in mapped:
            raise unknown_name("field in rate=,", name, mapped)
    if isinstance(op.rate, int) and not any(column.field.rate == op.rate for column in mapped.values()):
        raise Error(f'It is unclear which result of {op.name} has the rate. Name it: rate={{"audio": {op.rate}}}.')
    paddings = {column.field.padding for column in mapped.values()}
    padded = [
        name
        for name, column in columns.items()
        if (padding := column.field.padding) and (padding.value != 0 or padding not in paddings)
    ]
    new = [name for name, column in mapped.items() if column.field.is_ragged and name not in columns]
    if padded and (unpadded := [name for name in new if mapped[name].field.padding is None]):
        raise Error(
            f"It is unclear whether the new field {unpadded[0]!r} should be padded like {padded[0]!r}. "
            f"Put Pad after the function: ds.map(function).map({unpadded[0]}=bl.Pad(...))."
        )
