"""Passing values between processes through a file in memory, which takes arrays several times faster than a pipe."""

import mmap
import pickle
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from batchline.core import buffers
from batchline.core.system import SharedFile

INLINE_BYTES = 1 << 14  # smaller arrays stay inside their pickle
ALIGNMENT = 64
_IMMUTABLE = (int, float, str, bytes, np.generic)

ByteWriter = Callable[[Any], slice]  # appends a buffer to the file, and says where it lies


class SentPickle(NamedTuple):
    """A value whose large arrays lie apart from its pickle."""

    pickle: slice
    arrays: list[slice]

    def load(self, memory: memoryview) -> Any:
        return pickle.loads(memory[self.pickle], buffers=[memory[span] for span in self.arrays])


class SentRows(NamedTuple):
    """Arrays of one dtype and shape that lie evenly spaced, and so can be read as one."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    starts: range

    def load(self, memory: memoryview) -> Any:
        first = np.ndarray(self.shape, self.dtype, memory, self.starts[0])
        shape, strides = (len(self.starts), *self.shape), (self.starts.step, *first.strides)
        return np.ndarray(shape, self.dtype, memory, self.starts[0], strides)


class SentArray(NamedTuple):
    """One array."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    start: int

    def load(self, memory: memoryview) -> Any:
        return np.ndarray(self.shape, self.dtype, memory, self.start)


class Parcel(NamedTuple):
    """What was written to a file: its size, and the value with a stand-in for each part that lies there."""

    size: int
    value: Any


def write_value(file: SharedFile, value: Any, dumps: Callable[..., bytes] = pickle.dumps) -> Parcel:
    """Write any value."""
    with _writing(file) as write:
        stored = _pickled(write, value, dumps)
    return Parcel(stored.pickle.stop, stored)


def write_rows(file: SharedFile, rows: Iterable[Any]) -> Parcel:
    """Write a function's results as they come, since it may use its arrays again.

    They are read as a list, or as one array if they are alike. Dicts with the same keys are read as one dict of those.
    """
    with _writing(file) as write:
        stored = [
            {name: _stored(write, value) for name, value in row.items()}
            if isinstance(row, dict)
            else _stored(write, row)
            for row in rows
        ]
        size = write(b"").stop
    if all(isinstance(row, dict) and row.keys() == stored[0].keys() for row in stored) and stored and stored[0]:
        return Parcel(size, {name: _joined([row[name] for row in stored]) for name in stored[0]})
    return Parcel(size, _joined(stored))


def read(file: SharedFile, parcel: Parcel) -> Any:
    """The value, in memory of its own."""
    memory = buffers.empty((parcel.size,), np.uint8).data
    with open(file.fileno(), "rb", closefd=False) as source:
        source.seek(0)
        source.readinto(memory)
    return _loaded(parcel.value, memory)


def read_shared(file: SharedFile, parcel: Parcel) -> Any:
    """The value of a file that no longer changes. Processes share its arrays until they write to them."""
    return _loaded(parcel.value, memoryview(mmap.mmap(file.fileno(), parcel.size, access=mmap.ACCESS_COPY)))


def as_plain(value: Any) -> Any:
    """A result with NumPy arrays in place of its tensors, which pickle slowly."""
    if isinstance(value, dict):
        return {name: as_plain(field) for name, field in value.items()}
    if isinstance(value, list | tuple) and value and hasattr(value[0], "data_ptr"):
        return list(map(as_plain, value))
    return value.numpy(force=True) if hasattr(value, "data_ptr") else value


@contextmanager
def _writing(file: SharedFile) -> Iterator[ByteWriter]:
    end = 0

    def write(data: Any) -> slice:
        nonlocal end
        start = end + (out.write(bytes(gap)) if (gap := -end % ALIGNMENT) else 0)
        end = start + out.write(data)
        return slice(start, end)

    with open(file.fileno(), "wb", 1 << 18, closefd=False) as out:
        out.seek(0)
        yield write


def _pickled(write: ByteWriter, value: Any, dumps: Callable[..., bytes] = pickle.dumps) -> SentPickle:
    arrays: list[slice] = []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        if (data := buffer.raw()).nbytes >= INLINE_BYTES:
            arrays.append(write(data))
        return data.nbytes < INLINE_BYTES

    return SentPickle(write(dumps(value, 5, buffer_callback=stays_inside)), arrays)


def _stored(write: ByteWriter, value: Any) -> Any:
    if isinstance(value, _IMMUTABLE):
        return value
    if hasattr(value, "data_ptr"):
        value = value.numpy(force=True)
    elif hasattr(value, "getbands"):  # Pillow's
        value = np.asarray(value)
    if type(value) is not np.ndarray or value.dtype.kind not in "biufc" or not value.size:
        return _pickled(write, as_plain(value))
    return SentArray(value.dtype, value.shape, write(np.ascontiguousarray(value)).start)


def _joined(values: list[Any]) -> Any:
    first = values[0]
    if len(values) > 1 and all(type(value) is SentArray and value[:2] == first[:2] for value in values):
        starts = range(first.start, values[-1].start + 1, values[1].start - first.start)
        if list(starts) == [value.start for value in values]:
            return SentRows(first.dtype, first.shape, starts)
    is_numbers = type(first) is int and all(type(value) is int and abs(value) < 1 << 63 for value in values)
    return np.array(values, np.int64) if is_numbers else values


def _loaded(value: Any, memory: memoryview) -> Any:
    if isinstance(value, SentPickle | SentRows | SentArray):
        return value.load(memory)
    if isinstance(value, dict):
        return {name: _loaded(field, memory) for name, field in value.items()}
    return [_loaded(row, memory) for row in value] if isinstance(value, list) else value
