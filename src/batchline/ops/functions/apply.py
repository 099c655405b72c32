"""Apply, which calls a user's function, and the column of its results on one field."""

import functools
import re
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.core import collate
from batchline.core.column import Column
from batchline.core.errors import Error, RecordError, whole_number
from batchline.core.field import Field
from batchline.core.hashing import RandomStep, digest
from batchline.core.inferred import InferredColumn, user_code
from batchline.core.ragged import Values
from batchline.core.rows import Keys, Rows, fixed_keys
from batchline.core.scope import sharing, stage
from batchline.ops.base import Op
from batchline.ops.functions.inference import check_rate, is_empty, of_any_length, result_field

TRIAL_ROWS = 16  # at the start, and as many again spread over the rest
REPEATS = 12  # of a trial, after which a function that tosses a coin has shown it
RANDOM_GEOMETRY = (
    r"Random\w*(Crop|Flip|Rotation|Affine|Perspective|ZoomOut)|Elastic|RandAugment|AutoAugment|TrivialAugment"
)
_UNLOCKED = nullcontext()

Transform = Op | Callable[..., Any]


@dataclass(frozen=True, repr=False)
class Apply(Op):
    """Call a function of your own on each value. `map` wraps a plain function in this, with the defaults.

    The function is tried on the first readable row, to learn what it returns.

    Args:
        fn: The function. It gets a writable NumPy array, or a str or bytes.
        rng: Pass a `numpy.random.Generator`, seeded for this row and epoch, as a second argument.
        pil: Pass a Pillow image in place of an array, as torchvision's transforms need.
        batched: Pass whole batches.
        pure: The function is repeatable, so `cache` may follow it.
        threads: The function is thread-safe, so several threads may call it at once.
        processes: Call copies of it in worker processes, one for each of the Loader's threads.
        keeps_lengths: Each result is as long as its input, so buckets need not call it to learn that.
        rate: The sample rate of the audio that it returns. For whole samples, it may be a dict by field.

    >>> noisy = bl.Apply(lambda x, rng: x + rng.normal(size=x.shape), rng=True, threads=True)
    >>> bl.Dataset({"x": np.zeros((5, 3))}).map(x=noisy)
    Dataset(5 rows; x: array float64 (3,))
    """

    fn: Callable[..., Any]
    _: KW_ONLY
    rng: bool = False
    pil: bool = False
    batched: bool = False
    pure: bool = False
    threads: bool = False
    processes: bool = False
    keeps_lengths: bool = False
    rate: int | Mapping[str, int] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.fn, type) and issubclass(self.fn, Op):
            raise Error(f"bl.{self.fn.__name__} is a class. Make an op of it: bl.{self.fn.__name__}(...).")
        if not callable(self.fn):
            hint = " A list of ops goes to one field: ds.map(image=[op, op])." if isinstance(self.fn, list) else ""
            raise Error(f"An op must be one of batchline's or a callable, not {self.fn!r:.80}.{hint}")
        if not self.pil and _is_torchvision(self.fn) and not _takes_arrays(self.fn):
            raise Error(
                f"torchvision's {self.name} does not take NumPy arrays, and may return them untouched. "
                "Give it to ds.map(image=transform) as it is, or write bl.Apply(transform, pil=True)."
            )
        if (self.pil and self.batched) or (self.rng and self.pure):
            raise Error("bl.Apply cannot be both pil and batched, or both rng and pure.")
        for name, value in ("threads", self.threads), ("processes", self.processes):
            if not isinstance(value, bool):
                raise Error(f"Apply's {name} is True or False, not {value!r}. The Loader's threads= sets how many.")
        if self.threads and self.processes:
            raise Error("bl.Apply runs a function on threads or in processes. Choose one.")
        for rate in self.rate.values() if isinstance(self.rate, Mapping) else [self.rate] * (self.rate is not None):
            whole_number("Apply's rate", rate, 1)

    @property
    def name(self) -> str:
        """The function's name, for messages."""
        return getattr(self.fn, "__name__", type(self.fn).__name__)

    @property
    def draws_position(self) -> bool:  # type: ignore[override]
        return self._has_torchvision(RANDOM_GEOMETRY)

    @property
    def moves_pixels(self) -> bool:  # type: ignore[override]
        return self._has_torchvision(f"{RANDOM_GEOMETRY}|Resize|Crop|Pad")

    def _has_torchvision(self, names: str) -> bool:
        return _is_torchvision(self.fn) and re.search(names, repr(self.fn)) is not None

    def attach(self, column: Column, step: RandomStep) -> Column:
        field = column.field
        if self.pil and not (len(field.shape) in (2, 3) and field.dtype == np.uint8 and not field.channels_first):
            raise Error("pil=True needs uint8 images, so put it before Normalize and ChannelsFirst.")
        if isinstance(self.rate, Mapping):
            raise Error("on one field, rate= is one number.")
        return FunctionColumn(column, self, step)

    def __repr__(self) -> str:
        return f"Apply({self.name})"


def as_op(transform: Transform) -> Op:
    """The op for anything that `map` takes."""
    return transform if isinstance(transform, Op) else Apply(transform)


def _is_torchvision(fn: Any) -> bool:
    if isinstance(fn, functools.partial):
        return _is_torchvision(fn.func)
    return str(getattr(fn, "__module__", "")).startswith("torchvision.")


def _takes_arrays(transform: Any) -> bool:
    first = next(iter(getattr(transform, "transforms", ())), transform)
    return type(first).__name__ in ("ToTensor", "ToImage", "ToPILImage")


class FunctionCaller:
    """Calls the function of an `Apply` on batches: under the lock, with its seeds and its own PyTorch generator."""

    def __init__(self, op: Apply) -> None:
        self.op, self.stage = op, f"python {op.name}"
        self.reuses_arrays = False  # whether it keeps an array that it returns, and so may write to it again
        self.workers = None
        if op.processes:
            from batchline.ops.functions.workers import WorkerPool

            self.stage = f"workers {op.name}"
            self.workers = WorkerPool(FunctionCaller(replace(op, processes=False))._work, op.name)

    def __call__(self, values: Any, rows: Rows, keys: Keys, steps: Sequence[RandomStep], *, is_trial: bool) -> Any:
        """The result for each value, or what a batched function returns. Workers give samples as one dict of rows."""
        op = self.op
        seeds = steps[0].seeds(rows, keys).tolist() if op.rng or (op.processes and steps) else [None] * len(rows)
        if self.workers is not None:
            with stage(self.stage):
                results = self.workers(values, seeds, rows, is_trial)
            if not is_trial:
                return results
            return _as_if_called_here(values, results) if op.batched else [_as_if_called_here(values[0], results)]
        with _UNLOCKED if op.threads else user_code, stage(self.stage):
            if "torch" not in sys.modules or not (is_trial or steps):
                return self._call_all(values, seeds, rows, is_trial)
            guard = _torch_guard()
            if is_trial:
                return guard.trial(functools.partial(self._call_all, values, seeds, rows, True), op.name)
            with guard.OwnGenerator(steps[0], rows, keys) as generator:
                return self._call_all(values, seeds, rows, False, generator)

    def _call_all(self, values: Any, seeds: list[Any], rows: Rows, is_trial: bool, generator: Any = None) -> Any:
        call = self._try_once if is_trial else self._call_once
        if self.op.batched:
            return call(values, seeds)
        results: list[Any] = []
        try:
            for value, seed in zip(values, seeds, strict=True):
                if generator is not None:
                    generator.slot = len(results)
                results.append(call(value, seed))
        except Exception as error:
            error.add_note(f"{self.op.name} raised this on row {rows[len(results)]}.")
            raise
        return results

    def _work(self, values: Any, seeds: list[Any], rows: Rows, is_trial: bool) -> Any:
        """The calls in a worker process. A trial gives its sample with its result, to show what they share."""
        from batchline.ops.functions.transport import as_plain
        from batchline.ops.functions.workers import seeded

        def each_result() -> Iterator[Any]:
            if self.op.batched:
                yield seeded(seeds[0], self._call_once, values, seeds)
                return
            for value, seed, row in zip(values, seeds, rows.tolist(), strict=True):
                try:
                    yield seeded(seed, self._call_once, value, seed)
                except Exception as error:
                    error.add_note(f"{self.op.name} raised this on row {row}.")
                    raise

        if not is_trial:
            return as_plain(next(each_result())) if self.op.batched else each_result()
        given = dict(value) if isinstance(value := values if self.op.batched else values[0], dict) else None
        with _torch_guard().refusing_arrays() if "torch" in sys.modules else _UNLOCKED:
            return given, as_plain(next(each_result()))

    def _call_once(self, value: Any, seed: Any) -> Any:
        op = self.op
        if op.pil:
            from PIL import Image

            value = Image.fromarray(value[..., 0] if value.shape[2:] == (1,) else value)
        result = op.fn(value, np.random.default_rng(seed)) if op.rng else op.fn(value)
        if op.pil and getattr(result, "mode", None) == "P":  # as an array it would be the palette's indices
            result = result.convert(value.mode)
        if self.reuses_arrays:
            return _map_arrays(_copied, result)
        return result.copy() if type(result) is dict and result is not value else result

    def _try_once(self, value: Any, seed: Any) -> Any:
        """A call that also sees whether the new arrays in the result outlive it."""
        given: list[Any] = []
        _map_arrays(given.append, value)
        made: list[weakref.ref[Any]] = []

        def copy_if_new(array: Any) -> Any:
            if any(np.may_share_memory(np.asarray(array), old) for old in given):
                return array
            made.append(weakref.ref(array.base if isinstance(getattr(array, "base", None), np.ndarray) else array))
            return _copied(array)

        result = _map_arrays(copy_if_new, self._call_once(dict(value) if isinstance(value, dict) else value, seed))
        self.reuses_arrays |= any(array() is not None for array in made)
        return result


def _as_if_called_here(value: Any, trial: tuple[Any, Any]) -> Any:
    """A worker's result, with this process's own objects for the fields of the sample that it passed on."""
    given, result = trial
    if not (isinstance(value, dict) and isinstance(result, dict)):
        return result
    own = {id(field): value[name] for name, field in given.items()}
    for name, field in given.items():
        if isinstance(field, np.ndarray):  # it may have been changed in place
            value[name][...] = field
    return {name: own.get(id(field), field) for name, field in result.items()}


@functools.cache
def _torch_guard() -> Any:
    from batchline.ops.functions import torch_guard

    return torch_guard


def _copied(array: Any) -> NDArray[Any]:
    return np.asarray(array).copy()


def _map_arrays(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply `function` to a value or the fields of a sample, where they are arrays or tensors."""
    if isinstance(value, dict):
        return {name: _map_arrays(function, field) for name, field in value.items()}
    if isinstance(value, list) and value and isinstance(value[0], np.ndarray):
        return [_map_arrays(function, row) for row in value]
    if isinstance(value, np.ndarray):
        return function(value)
    return function(value) if hasattr(value, "data_ptr") else value


def trials(count: int, run: Callable[[Rows, Keys], Any]) -> Iterator[Any]:
    """`run` on one row after another, passing over bad ones since a Loader may be told to skip them."""
    errors, spread = [], np.linspace(0, count - 1, TRIAL_ROWS).astype(int).tolist()
    rows = dict.fromkeys([*range(min(count, TRIAL_ROWS)), *spread])
    for row in rows:
        try:
            with sharing():
                result = run(np.array([row]), fixed_keys(1))
        except RecordError as error:
            errors.append(error)
        else:
            yield result
    if len(errors) == len(rows):
        raise errors[0]


def for_function(values: Values, field: Field, *, batched: bool) -> NDArray[Any] | list[Any]:
    """Values as a function gets them. Image files declare no size, but a batch of one size is stacked."""
    if isinstance(values, np.ndarray):
        return values
    values = list(values)
    if batched and field.kind == "image" and len({image.shape for image in values}) == 1:
        return collate.stack(values, field)
    return values


def one_for_each_row(op: Apply, results: Any, count: int) -> Sequence[Any] | NDArray[Any]:
    """A function's results, once they are seen to be `count` rows."""
    if isinstance(results, dict) and op.processes and not op.batched:
        return list(collate.samples(results))
    if type(results) is list and len(results) == count:
        return results
    results = np.asarray(results) if hasattr(results, "__array__") else results
    if getattr(results, "shape", None) == () or not isinstance(results, Sequence | np.ndarray) or len(results) != count:
        raise Error(f"{op.name} was given a batch of {count} rows, and must return as many.")
    return results


class FunctionColumn(InferredColumn):
    """The results of a user's function on the values of one field."""

    def __init__(self, column: Column, op: Apply, step: RandomStep) -> None:
        super().__init__([column], column.field, steps=[] if op.pure else [step], needs_whole_batches=op.batched)
        self.op, self.call = op, FunctionCaller(op)
        if not len(column):
            return
        for tried, (given, results) in enumerate(trials(len(column), functools.partial(self._run, is_trial=True))):
            self.field = result_field(column.field, given[0], results[0], op.rate)
            self.field = of_any_length(self.field) if tried else self.field
            if not is_empty(results[0]):  # an empty result does not show its type
                break
        if op.keeps_lengths:
            if not (column.field.shape and self.field.shape):
                raise Error("keeps_lengths=True is for a function from arrays to arrays.")
            per_second = column.field.rate or column.field.frame_rate
            self.field = self.field.replace(frame_rate=None if self.field.rate else per_second)

    def values(self, rows: Rows, keys: Keys) -> Sequence[Any] | NDArray[Any]:
        given, results = self._run(rows, keys)
        if self.field.rate and not self.op.rate:
            check_rate(self.op.name, self.field.rate, given, results)
        for slot, (before, after) in enumerate(zip(given, results, strict=True) if self.op.keeps_lengths else ()):
            if len(before) != len(after):
                problem = f"{self.op.name} made {len(after):,} items of {len(before):,}. Leave out keeps_lengths=True."
                raise collate.MismatchError(problem, slot)
        return results

    def lengths(self, rows: Rows, keys: Keys) -> NDArray[np.int64]:
        return self.inputs[0].lengths(rows, keys) if self.op.keeps_lengths else super().lengths(rows, keys)

    def repeats_its_draws(self) -> bool:
        """Whether the function gives the same result for the same row and seed."""
        run = functools.partial(self._run, is_trial=True)
        results = [next(trials(len(self), run))[1][0] for _ in range(REPEATS if len(self) else 0)]
        return len({digest(np.asarray(result)) for result in results}) < 2

    def _run(self, rows: Rows, keys: Keys, *, is_trial: bool = False) -> tuple[Any, Sequence[Any] | NDArray[Any]]:
        column, op = self.inputs[0], self.op
        given = for_function(column.read(rows, keys), column.field, batched=op.batched)
        return given, one_for_each_row(op, self.call(given, rows, keys, self.steps, is_trial=is_trial), len(rows))
