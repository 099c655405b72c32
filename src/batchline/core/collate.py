"""From single values to one array."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.core import buffers
from batchline.core.errors import Error
from batchline.core.field import Field, Padding
from batchline.core.rows import Rows, Values

SHORT_ROW_ITEMS = 256  # up to which one masked copy beats a copy for each row


class MisfitError(Error):
    """A value does not fit beside the others. `slot` is its position in the batch."""

    def __init__(self, message: str, slot: int = 0) -> None:
        super().__init__(message)
        self.slot = slot


def blank(count: int, field: Field) -> Values:
    """Room for `count` values, in the form that `Column.read` gives them."""
    return buffers.empty((count, *field.shape), field.dtype) if field.is_dense else [None] * count


def scatter(batch: Values, slots: Rows, values: Values) -> None:
    if isinstance(batch, np.ndarray):
        batch[slots] = values
    else:
        for slot, value in zip(slots.tolist(), values, strict=True):
            batch[slot] = value


def samples(batch: Mapping[str, Iterable[Any]]) -> Iterator[dict[str, Any]]:
    """A dict for each row."""
    return map(dict, map(partial(zip, batch), zip(*batch.values(), strict=True)))


def stack(values: Values, field: Field) -> NDArray[Any]:
    """One array for values that must all have the same shape."""
    if isinstance(values, np.ndarray):
        return values
    if not field.is_numeric:
        return np.array(values, object)
    if not values:
        return np.empty((0, *(size or 0 for size in field.shape)), field.dtype)
    check_alike(values, values[0], field, first_axis=0)
    batch = buffers.empty((len(values), *values[0].shape), values[0].dtype)
    batch[...] = values
    return batch


def pad(values: Values, field: Field, padding: Padding) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """One array for values whose first axis varies, and their lengths. Converts to the field's dtype."""
    first = values[0] if len(values) else np.empty([size or 0 for size in field.shape])
    check_alike(values, first, field, first_axis=1)
    lengths = np.fromiter(map(len, values), np.int64, len(values))
    batch = buffers.empty((len(values), padded_length(lengths, padding), *first.shape[1:]), field.dtype)
    if 0 < batch.size <= SHORT_ROW_ITEMS * len(batch):
        batch[...] = padding.value
        batch[np.arange(batch.shape[1]) < lengths[:, None]] = np.concatenate(values)
        return batch, lengths
    for row, value in zip(batch, values, strict=True):
        row[: len(value)] = value
        row[len(value) :] = padding.value
    return batch, lengths


def padded_length(lengths: NDArray[np.int64], padding: Padding) -> int:
    longest = int(lengths.max(initial=0))
    if padding.length is not None and longest > padding.length:
        raise MisfitError(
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
            raise MisfitError(
                f"the shape {value.shape} cannot be stacked with {first.shape}. {_remedy(field, first_axis)}", slot
            )
        if value.dtype != dtype:
            raise MisfitError(f"{value.dtype} cannot be stacked with {dtype}. Decode them alike.", slot)


def _remedy(field: Field, first_axis: int) -> str:
    if field.kind == "image":
        return "Give the images one size with bl.Resize((height, width)) or a crop."
    if first_axis == 0:
        return "Read the rows one by one, or through a Loader, which pads them."
    if field.kind == "audio":
        return "Give the clips one channel count with bl.Mono()."
    return "Only the first axis can vary within a batch."
