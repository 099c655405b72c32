"""What the byte strings in a container hold, and what stands in for those that are missing."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.codecs.audio import EncodedAudio, is_audio
from batchline.codecs.image import EncodedImages, is_image
from batchline.core.column import Column
from batchline.core.errors import Error, RecordError, unknown_name
from batchline.core.field import Field, Kind
from batchline.core.rows import Keys, Rows
from batchline.formats.offsets import commonest
from batchline.storage.blobs import Blobs
from batchline.storage.ranges import RangeBlobs

SAMPLED_ROWS = 9
HEAD_BYTES = 4096


def sampled_heads(blobs: Blobs, candidates: Rows) -> Iterator[bytes]:
    """How a few rows begin, from all over `candidates`. Bad and empty ones are passed over."""
    for place in np.linspace(0, len(candidates) - 1, min(len(candidates), SAMPLED_ROWS), dtype=np.int64):
        with suppress(RecordError):
            if head := bytes(blobs.heads(candidates[[place]], HEAD_BYTES)[0][:HEAD_BYTES]):
                yield head


def kind_by_content(blobs: Blobs, candidates: Rows) -> Kind:
    """Several rows vote, so that neither a damaged picture nor raw pixels that begin like one decide alone."""
    heads = sampled_heads(blobs, candidates)
    votes: list[Kind] = ["image" if is_image(head) else "audio" if is_audio(head) else "bytes" for head in heads]
    return commonest(votes, "bytes")


def decoded(blobs: Blobs, kind: Kind) -> Column:
    return EncodedImages(blobs) if kind == "image" else EncodedAudio(blobs) if kind == "audio" else blobs


def fixed_bytes(ranges: RangeBlobs) -> Column | None:
    """The ranges as rows of uint8, if all have one size."""
    return _FixedRanges(ranges) if len(ranges) and 0 < ranges.sizes.min() == ranges.sizes.max() else None


class _FixedRanges(Column):
    def __init__(self, ranges: RangeBlobs) -> None:
        self.ranges, self.inputs = ranges, (ranges,)
        self.field = Field("array", np.dtype(np.uint8), (int(ranges.sizes[0]),))

    def __len__(self) -> int:
        return len(self.ranges)

    def read(self, rows: Rows, keys: Keys) -> NDArray[np.uint8]:
        ranges = self.ranges
        buffer, starts = ranges.reader.read(ranges.file_numbers[rows], ranges.offsets[rows], ranges.sizes[rows])
        return rows_at(buffer, starts, int(ranges.sizes[0]))


def rows_at(buffer: NDArray[np.uint8], starts: Rows, size: int) -> NDArray[np.uint8]:
    """A copy of the `size` bytes at each start."""
    at_every_byte = np.ndarray((max(0, len(buffer) - size + 1), size), np.uint8, buffer, strides=(1, 1))
    return at_every_byte[starts]


def check_fill_names(fill: Mapping[str, Any], names: Collection[str]) -> None:
    for name in fill:
        if name not in names:
            raise unknown_name("field to fill", name, names)


def fill_value(fill: Mapping[str, Any], name: str, field: Field) -> Any:
    """The user's stand-in as one row of `field`, with text as bytes; None if there is none."""
    if (value := fill.get(name)) is None:
        return None
    try:
        if field.is_numeric:
            return _as_array(value, field)
        if field.shape:
            return [_as_bytes(item) for item in (value if isinstance(value, list) else [value])]
        return _as_bytes(value)
    except (TypeError, ValueError, OverflowError) as error:
        raise Error(f"fill gives {value!r:.60} for {name!r}, which is no value of that field ({field}).") from error


def _as_bytes(value: Any) -> bytes:
    return value.encode() if isinstance(value, str) else bytes(memoryview(value))


def _as_array(value: Any, field: Field) -> Any:
    with np.errstate(all="ignore"):
        array = np.asarray(value).astype(field.dtype)
    if field.dtype.kind != "f" and not np.array_equal(array, value):
        raise ValueError
    if array.ndim == 0:
        return np.full([1 if size is None else size for size in field.shape], array)
    return array.reshape([-1 if size is None else size for size in field.shape])


def missing(where: str, name: str) -> RecordError:
    return RecordError(
        f"{where} has no value for {name!r}. Pass fill={{{name!r}: value}} to bl.open to stand in for it."
    )
