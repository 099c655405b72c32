"""What the writers of containers share."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.core.errors import Error
from batchline.core.field import Field
from batchline.formats.base import Destination


def shards(out: Destination, records: Iterable[bytes], overhead: int = 0) -> Iterator[tuple[str, Iterator[bytes]]]:
    """Each shard's name, less its suffix, and its records. A shard takes `overhead` bytes besides."""
    number, used, room = 0, 0, out.shard_bytes - overhead

    def shard_of(record: bytes) -> int:
        nonlocal number, used
        if used and used + len(record) > room:
            number, used = number + 1, 0
        used += len(record)
        return number

    for shard, members in groupby(records, shard_of):
        yield f"{out.split or 'data'}-{shard:06}", members


def row_bytes(values: Any, dtype: np.dtype[Any] | None = None) -> list[bytes]:
    """A batch as one byte string a row: text in UTF-8, and arrays as little-endian values of `dtype`."""
    if dtype is None:
        return [value.encode(errors="surrogateescape") if isinstance(value, str) else value for value in values]
    flat, counts = flattened(values)
    return cut(flat.astype(dtype.newbyteorder("<"), copy=False).tobytes(), counts.cumsum() * dtype.itemsize)


def flattened(values: Any) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """A batch's numbers end to end, and how many each row has."""
    if isinstance(values, np.ndarray):
        return values.reshape(-1), np.full(len(values), values[0].size)
    return np.concatenate(values, axis=None), np.array([value.size for value in values])


def cut(data: bytes, ends: NDArray[np.int64]) -> list[bytes]:
    bounds = [0, *ends.tolist()]
    return list(map(data.__getitem__, map(slice, bounds, bounds[1:])))


def refusal(target: str, name: str, field: Field, cause: str) -> Error:
    return Error(f"{target} cannot hold the field {name!r} ({field}) exactly: {cause} Or leave it out with ds.select.")


def check_flat(target: str, name: str, field: Field) -> None:
    """Refuse an array whose shape cannot be worked out from its number of values."""
    if field.shape.count(None) > 1:
        raise refusal(target, name, field, "it stores no shapes, and several axes vary. Export to webdataset.")
