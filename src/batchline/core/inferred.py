"""Columns whose values come from users' code, so that their field is inferred from sample rows."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.core import buffers, scope
from batchline.core.collate import MismatchError
from batchline.core.column import Column, DerivedColumn
from batchline.core.errors import Error
from batchline.core.field import BYTES, TEXT, Field, array_field
from batchline.core.locks import ForkSafeLock
from batchline.core.ragged import Ragged, Values
from batchline.core.rows import Keys, Rows
from batchline.core.threads import stop_if_cancelled


class _UserCodeLock(ForkSafeLock):
    """Lets one thread at a time into users' functions and containers, which often share state, such as a tokenizer."""

    def __enter__(self) -> None:
        if not self._lock.acquire(False):
            with scope.stage(scope.WAITING):
                while not self.acquire(0.05):
                    stop_if_cancelled()  # the holder may be waiting for this very thread to end
        scope.current.user_code_depth += 1

    def __exit__(self, *_: object) -> None:
        scope.current.user_code_depth -= 1
        super().__exit__()


user_code = _UserCodeLock()


class InferredColumn(DerivedColumn):
    """A column whose dtype and shape are inferred from sample rows, and checked on every read.

    A value that does not fit raises, so that nothing is cut or rounded. A subclass gives `values`.
    """

    def __init__(self, inputs: Sequence[Column], field: Field, **options: Any) -> None:
        super().__init__(inputs, field, calls_user=True, **options)

    @abstractmethod
    def values(self, rows: Rows, keys: Keys) -> Sequence[Any] | NDArray[Any]:
        """The values of one or more rows, as the user's code gives them."""

    def read(self, rows: Rows, keys: Keys) -> Values:
        field = self.field
        values = self.values(rows, keys) if len(rows) else []
        if isinstance(values, np.ndarray) and values.dtype == field.dtype and values.shape[1:] == field.shape:
            if not field.is_numeric:
                return list(values.tolist())
            np.copyto(batch := buffers.empty(values.shape, field.dtype), values)
            return batch
        if not field.is_numeric:
            return _as_strings(values, field)
        arrays = as_arrays(values, field)
        if field.is_dense:
            batch = buffers.empty((len(arrays), *field.shape), field.dtype)
            if arrays:
                batch[...] = arrays
            return batch
        if field.is_ragged and len(arrays) > 1:
            with suppress(ValueError):  # another axis varies after all, which only a Loader must refuse
                return Ragged.of(arrays)
        scope.current.picture_bytes += sum(array.nbytes for array in arrays)
        return [array.copy() for array in arrays]


def field_of(examples: Sequence[Any]) -> Field:
    """The field that holds all of `examples`."""
    if isinstance(examples[0], str | bytes):
        field = TEXT if isinstance(examples[0], str) else BYTES
        _as_strings(examples, field)
        return field
    forms = {((array := _numeric(example, slot)).shape, array.dtype) for slot, example in enumerate(examples)}
    deepest = max((sizes for sizes, _ in forms), key=len)
    forms = {((0, *deepest[1:]) if sizes == (0,) else sizes, dtype) for sizes, dtype in forms}  # [] has no width
    if len(ranks := {len(sizes) for sizes, _ in forms}) > 1:
        raise Error(f"the rows have different numbers of axes: {sorted(ranks)}.")
    axes = zip(*(sizes for sizes, _ in forms), strict=True)
    shape = tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in axes)
    # An empty list says nothing about the type of the others.
    dtypes = {dtype for sizes, dtype in forms if 0 not in sizes} or {_dtype_of_empty(examples[0])}
    return array_field(np.result_type(*dtypes).newbyteorder("="), shape)


def evident_range(value: Any, known: tuple[float, float] | None = None) -> tuple[float, float] | None:
    """The black and white of a picture whose dtype does not tell, where one example plainly shows them.

    That is `known`, if the example lies within it and far from [0, 1]; or else 0 and 255, for such whole numbers.
    """
    array = np.asarray(value)
    if array.dtype.kind not in "if" or not array.size:
        return None
    least, most = array.min(), array.max()
    low, high = known or (0, 255)
    margin = (high - low) / 16
    is_within = low - margin * bool(known) <= least and most <= high + margin * bool(known)
    is_beyond_unit = most > 1 + margin or least < -margin
    return (low, high) if is_within and is_beyond_unit and (known or (array == array.round()).all()) else None


def _dtype_of_empty(example: Any) -> np.dtype[Any]:
    """NumPy makes floats of `[]`, which is most often token ids. If it is not, reading a fraction raises."""
    array = np.asarray(example)
    return np.dtype(np.int64) if array.dtype == np.float64 and array.shape == (0,) else array.dtype


def _numeric(value: Any, slot: int) -> NDArray[Any]:
    try:
        array = np.asarray(value)
    except ValueError:  # nested lists of unequal lengths
        array = np.array(None)
    if array.dtype.kind not in "biufc":
        raise MismatchError(
            f"a value must be a number, an array, str or bytes like the others, not {value!r:.80}.", slot
        )
    return array


def _as_strings(values: Sequence[Any] | NDArray[Any], field: Field) -> list[Any]:
    wanted: type = str if field.kind == "text" else bytes
    if set(map(type, values)) <= {wanted}:
        return list(values)
    for slot, value in enumerate(values):
        if not isinstance(value, wanted):
            raise MismatchError(f"the first row gave {field.kind}, and this one gives {value!r:.80}.", slot)
    return list(map(wanted, values))


def as_arrays(values: Sequence[Any] | NDArray[Any], field: Field) -> list[NDArray[Any]]:
    """The values in the field's dtype. One that does not fit raises."""
    form = attrgetter("dtype", "shape" if field.is_dense else "ndim")
    wanted = field.dtype, field.shape if field.is_dense else len(field.shape)
    return [
        value if type(value) is np.ndarray and form(value) == wanted else _as_array(value, field, slot)
        for slot, value in enumerate(values)
    ]


def _as_array(value: Any, field: Field, slot: int) -> NDArray[Any]:
    array = _numeric(value, slot)
    if array.shape == (0,) and field.is_ragged:  # an empty list does not say how wide its items would be
        return np.empty([size or 0 for size in field.shape], field.dtype)
    if array.ndim != len(field.shape) or (field.is_dense and array.shape != field.shape):
        raise MismatchError(
            f"the first row gave the shape {field.shape}, and this one gives {array.shape}. "
            "Give every row one shape or, if only the first axis varies, add bl.Pad() as the next op.",
            slot,
        )
    if array.dtype == field.dtype:
        return array
    with np.errstate(invalid="ignore", over="ignore"):
        converted = array.astype(field.dtype)
    is_sound = field.kind == "audio" and array.dtype.kind == "f"  # which float32 holds well enough
    if not is_sound and not np.array_equal(converted, array, equal_nan=True):
        raise MismatchError(
            f"the first row gave {field.dtype}, which cannot hold this one's {array.dtype} values. "
            f"Give every row one type, as np.asarray(value, np.{array.dtype}) does.",
            slot,
        )
    return converted
