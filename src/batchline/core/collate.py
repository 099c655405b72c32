"""Putting rows together: merging, stacking and padding the values of a batch."""

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.core import buffers
from batchline.core.errors import Error
from batchline.core.field import Field, Padding
from batchline.core.ragged import SHORT_ROW_ITEMS, Ragged, Values, pad_each
from batchline.core.rows import Rows


class MismatchError(Error):
    """A value's type or shape does not match its field or the rest of its batch. `slot` is its place in the batch."""

    def __init__(self, message: str, slot: int = 0) -> None:
        super().__init__(message)
        self.slot = slot


class AlikeRows(list[Any]):
    """Rows of a field whose shape may vary, which happen to be those of one array, so `stack` copies nothing."""

    def __init__(self, array: NDArray[Any]) -> None:
        super().__init__(array)
        self.array, self.given = array, tuple(self)

    @property
    def is_intact(self) -> bool:
        """Whether no row has been replaced."""
        return len(self) == len(self.given) and all(map(operator.is_, self, self.given))

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def blank(count: int, field: Field) -> NDArray[Any] | list[Any]:
    """Room for `count` values of the field."""
    return buffers.empty((count, *field.shape), field.dtype) if field.is_dense else [None] * count


def scatter(batch: NDArray[Any] | list[Any], slots: Rows, values: Values) -> None:
    """`batch[slots] = values`, for lists too."""
    if isinstance(batch, np.ndarray):
        batch[slots] = values
    else:
        for slot, value in zip(slots.tolist(), values, strict=True):
            batch[slot] = value


def merge(parts: Sequence[tuple[Rows, Values]], field: Field) -> Values:
    """One batch from its parts, each of which is some places in the batch and the values that go there."""
    count = sum(len(slots) for slots, _ in parts)
    ragged = [values for _, values in parts if isinstance(values, Ragged)]
    # Long rows are left where they are, which saves copying them twice before they are padded.
    if field.is_ragged and ragged and len(ragged) == len(parts) and all(values.is_short for values in ragged):
        ragged = [values.packed() for values in ragged]
        lengths = np.concatenate([values.lengths for values in ragged])
        joined = Ragged.end_to_end(np.concatenate([values.data for values in ragged]), lengths)
        order = np.concatenate([slots for slots, _ in parts]).argsort()
        return Ragged(joined.data, joined.starts[order], joined.ends[order])
    batch = blank(count, field)
    for slots, values in parts:
        scatter(batch, slots, values)
    return batch


def samples(batch: Mapping[str, Iterable[Any]]) -> Iterator[dict[str, Any]]:
    """A dict for each row."""
    return map(dict, map(partial(zip, batch), zip(*batch.values(), strict=True)))


def lengths_of(values: Values) -> Rows:
    """The size of each value's first axis."""
    return values.lengths if isinstance(values, Ragged) else np.fromiter(map(len, values), np.int64, len(values))


def stack(values: Values, field: Field) -> NDArray[Any]:
    """One array for values that must all have the same shape."""
    if isinstance(values, np.ndarray):
        return values
    if isinstance(values, AlikeRows) and values.is_intact:
        return values.array
    if not field.is_numeric:
        return np.array(values, object)
    if not (rows := list(values)):
        return np.empty((0, *(size or 0 for size in field.shape)), field.dtype)
    check_alike(rows, rows[0], field, first_axis=0)
    batch = buffers.empty((len(rows), *rows[0].shape), rows[0].dtype)
    batch[...] = rows
    return batch


def pad(values: Values, field: Field, padding: Padding) -> tuple[NDArray[Any], Rows]:
    """One array of the field's dtype for values whose first axis varies, and their lengths."""
    lengths = lengths_of(values)
    width = _padded_length(lengths, padding)
    if isinstance(values, Ragged) and padding.value is not None:
        return values.padded(width, padding.value), lengths
    first = values[0] if len(values) else np.empty([size or 0 for size in field.shape])
    check_alike(values, first, field, first_axis=1)
    is_short = 0 < width * np.prod(first.shape[1:]) <= SHORT_ROW_ITEMS and first.dtype == field.dtype
    if is_short and isinstance(values, list) and values and padding.value is not None:
        return Ragged.of(values).padded(width, padding.value), lengths
    return pad_each(values, (len(values), width, *first.shape[1:]), field.dtype, padding.value), lengths


def _padded_length(lengths: Rows, padding: Padding) -> int:
    longest = int(lengths.max(initial=0))
    if padding.length is not None and longest > padding.length:
        raise MismatchError(
            f"its length is {longest:,}, over the {padding.length:,} that it is to be padded to. "
            "Raise the length, or cut rows first with bl.RandomClip or a callable. With buckets, a callable that "
            "draws a length must draw it from bl.Apply(function, rng=True).",
            int(lengths.argmax()),
        )
    return longest if padding.length is None else padding.length


def check_alike(values: Values, first: NDArray[Any], field: Field, first_axis: int) -> None:
    """Raise unless every value has the dtype of `first`, and its shape from `first_axis` on."""
    shape, dtype = first.shape[first_axis:], first.dtype
    for slot, value in enumerate(values[:1] if isinstance(values, np.ndarray) else values):
        if value.shape[first_axis:] != shape:
            raise MismatchError(
                f"the shape {value.shape} cannot be stacked with {first.shape}. {_remedy(field, first_axis)}", slot
            )
        if value.dtype != dtype:
            raise MismatchError(f"{value.dtype} cannot be stacked with {dtype}. Decode them alike.", slot)


def _remedy(field: Field, first_axis: int) -> str:
    if field.kind == "image":
        return 'Give the images one size with bl.Resize((height, width)) or a crop, or pass the Loader ragged="list".'
    if field.kind == "video":
        return "Give the videos one shape, as in ds.map(video=[bl.VideoClip(16), bl.Resize((224, 224))])."
    if field.kind == "mask":
        return "Give the images one size with bl.Resize((height, width)) or a crop, and their masks follow."
    if first_axis == 0:
        return "Read the rows one by one, or through a Loader, which pads them."
    if field.kind == "audio":
        return "Give the clips one channel count with bl.Mono()."
    return 'Only the first axis can vary within a batch, unless the Loader has ragged="list".'
