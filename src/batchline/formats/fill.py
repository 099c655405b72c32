"""Missing values: the stand-ins that `bl.open(fill=...)` gives, and the error where it gives none."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from batchline.core.errors import Error, RecordError, unknown_name
from batchline.core.field import Field
from batchline.core.ragged import Ragged, RaggedBytes
from batchline.core.rows import Rows


class Fill:
    """What a column does about its missing values: it puts `value` in their place or, if that is None, raises.

    Args:
        name: The field's stored name.
        given: The user's stand-in, or None. It becomes `value`, one row of `field`: an array, a str, bytes, or a list
            of bytes. A class may be given by its name.
        field: The field that it stands in for.
        where: Names a row's file and record, for messages.
    """

    def __init__(self, name: str, given: Any, field: Field, where: Callable[[int], str]) -> None:
        self.name, self.where = name, where
        self.value: Any = None if given is None else _as_row(name, given, field)

    def check(self, rows: Rows, gaps: NDArray[Any]) -> None:
        """Raise if there is no stand-in and `gaps`, a mask or positions, picks any of `rows`."""
        if self.value is None and len(missing := rows[gaps]):
            raise missing_value(self.where(int(missing[0])), self.name)

    def apply(self, values: Any, rows: Rows, gaps: NDArray[Any]) -> Any:
        """The `values` of `rows`, with the stand-in at `gaps`, a mask or positions.

        An array or a list is changed in place. A `Ragged` gives a new one, and `RaggedBytes` a list of buffers.
        """
        slots = gaps.nonzero()[0] if gaps.dtype == bool else gaps
        if not len(slots):
            return values
        self.check(rows, slots)
        if isinstance(values, np.ndarray):
            values[slots] = self.value
            return values
        if isinstance(values, Ragged) and not isinstance(values, RaggedBytes):
            return _filled_ragged(values, slots, self.value)
        values = values if isinstance(values, list) else list(values)
        for slot in slots.tolist():
            values[slot] = self.value if isinstance(self.value, str | bytes) else self.value.copy()
        return values

    def lengths(self, lengths: Rows, gaps: NDArray[Any]) -> Rows:
        """`lengths`, changed in place to the stand-in's at `gaps`. With none they are 0, and only reading raises."""
        lengths[gaps] = 0 if self.value is None else len(self.value)
        return lengths


def fills_by_stored_name(fill: Mapping[str, Any], kinds: Mapping[str, str | None]) -> dict[str, Any]:
    """The user's `fill`, keyed by stored name. `kinds` gives the kind of each stored field, where that is known.

    A user may call a field by its stored name in any letter case, or "image", "audio" or "label" if it is the only
    one of that kind.
    """

    def stored(name: str) -> str:
        alike = [other for other, kind in kinds.items() if kind == ("class" if name == "label" else name)]
        return find_name(name, kinds) or (alike[0] if len(alike) == 1 else name)

    return {stored(name): value for name, value in fill.items()}


def find_name(name: str, names: Collection[str]) -> str | None:
    """The one of `names` that equals `name`, in the same letter case if there is one."""
    return name if name in names else next((other for other in names if other.lower() == str(name).lower()), None)


def dtype_holding(dtype: DTypeLike, given: Any) -> np.dtype[Any]:
    """`dtype`, or a wider one where that cannot hold the stand-in, such as NaN among integers."""
    with suppress(TypeError, ValueError), np.errstate(all="ignore"):
        value = np.asarray(given)
        if value.dtype.kind in "iuf" and np.dtype(dtype).kind != "f" and (value.astype(dtype) != value).any():
            return np.result_type(dtype, value)
    return np.dtype(dtype)


def missing_value(where: str, name: str) -> RecordError:
    """The error for a row that has no value and no stand-in."""
    return RecordError(
        f"{where} has no value for {name!r}. Give one with fill={{{name!r}: ...}}, or leave the field out with "
        "ds.select."
    )


def _as_row(name: str, given: Any, field: Field) -> Any:
    if field.classes is not None and isinstance(given, str):
        if given not in field.classes:
            raise unknown_name("class", given, field.classes)
        given = field.classes.index(given)
    try:
        if field.is_numeric:
            return _as_array(given, field)
        if field.shape:
            return [_as_bytes(item) for item in (given if isinstance(given, list) else [given])]
        if field.kind == "text":
            return given.decode() if isinstance(given, bytes) else str(given)
        return _as_bytes(given)
    except (TypeError, ValueError, OverflowError) as error:
        raise Error(f"fill gives {given!r:.60} for {name!r}, which is no value of that field ({field}).") from error


def _as_bytes(given: Any) -> bytes:
    return given.encode() if isinstance(given, str) else bytes(memoryview(given))


def _as_array(given: Any, field: Field) -> NDArray[Any]:
    with np.errstate(all="ignore"):
        array = np.asarray(given).astype(field.dtype)
    if field.dtype.kind not in "fc" and not np.array_equal(array, given):
        raise ValueError
    sizes = array.shape if array.ndim == len(field.shape) else (min(array.size, 1),) * len(field.shape)
    shape = [other if size is None else size for size, other in zip(field.shape, sizes, strict=True)]
    return np.zeros(shape, field.dtype) if 0 in shape else np.broadcast_to(array, shape).copy()


def _filled_ragged(values: Ragged, slots: Rows, value: NDArray[Any]) -> Ragged:
    """Each gap gets a copy of its own, since the caller may write to any row."""
    starts, ends = values.starts.copy(), values.ends.copy()
    starts[slots] = len(values.data) + len(value) * np.arange(len(slots))
    ends[slots] = starts[slots] + len(value)
    return Ragged(np.concatenate([values.data, *[value] * len(slots)]), starts, ends)
