"""From Arrow's nested schemas to leaves, and from its arrays to flat bytes and an index.

Buffers are read directly, since `to_numpy` would import pandas.
"""

import json
import math
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray
from pyarrow import types

from batchline.codecs.media import MEDIA
from batchline.core.errors import Error
from batchline.core.field import Shape
from batchline.core.threads import in_parallel
from batchline.formats.tables.shards import AS_WRITTEN, MISSHAPEN, MISSING, Leaf, TableShard, ValueIndex, arrow_bytes

PANDAS_INDEX = "__index_level_0__"
MOST_ROWS_A_BYTE = 1 << 16
TICKS_A_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}

RowFlags = NDArray[np.bool_]


class FlatValues(NamedTuple):
    """The bytes of an array's values, and an index with offsets into them."""

    data: NDArray[np.uint8]
    entries: ValueIndex


def common_leaves(shards: Sequence[TableShard]) -> tuple[list[int], list[Leaf]]:
    """The rows of each shard, and leaves that can hold the values of all."""
    outlines = in_parallel(lambda shard: shard.outline(), shards, "Counting rows")
    merged: dict[tuple[str, ...], Leaf] = {}
    last = None
    for shard, (count, schema) in zip(shards, outlines, strict=True):
        if not shard.is_in_memory and count > MOST_ROWS_A_BYTE * shard.file.size:
            raise shard.damaged(f"it declares {count:,} rows in {shard.file.size:,} bytes")
        if last is not None and schema.equals(last, check_metadata=True):
            continue
        with shard.decoding():
            leaves = leaves_of(schema)
        if len({leaf.name for leaf in leaves}) < len(leaves):
            raise Error(f"{shard.file.name} has two columns of one name. Rename one of them.")
        if merged and leaves and merged.keys().isdisjoint(leaf.path for leaf in leaves):
            raise Error(f"{shard.file.name} and {shards[0].file.name} have no column in common. Open each on its own.")
        for leaf in leaves:
            merged[leaf.path] = _common(merged.get(leaf.path, leaf), leaf, shard)
        last = schema
    return [count for count, _ in outlines], list(merged.values())


def leaves_of(schema: Any) -> list[Leaf]:
    """The leaves of a schema, as the features that Hugging Face adds to it describe them."""
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = _member(_member(described, "info"), "features")
    fields = (field for field in schema if field.name != PANDAS_INDEX)
    return [leaf for field in fields for leaf in _leaves((field.name,), field.type, _member(features, field.name))]


def plain(kind: Any) -> Any:
    """The type behind an extension or dictionary type."""
    if isinstance(kind, pa.BaseExtensionType):
        return plain(kind.storage_type)
    return plain(kind.value_type) if types.is_dictionary(kind) else kind


def is_list(kind: Any) -> bool:
    """Whether it is any of Arrow's list types."""
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def contains(kind: Any, test: Callable[[Any], bool]) -> bool:
    """Whether a type, or any type nested in it, passes `test`."""
    kind = getattr(kind, "storage_type", kind)
    return test(kind) or any(contains(kind.field(number).type, test) for number in range(kind.num_fields))


def is_bytes(kind: Any) -> bool:
    """Whether it is any of Arrow's binary types."""
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or kind.id == pa.binary(1).id


def dtype_of(kind: Any) -> str | None:
    """The dtype for a type's values, if they are numbers. Durations count in seconds."""
    if types.is_boolean(kind):
        return "bool"
    if types.is_floating(kind):
        return f"float{kind.bit_width}"
    if types.is_integer(kind):
        return str(kind)
    return "float64" if types.is_decimal(kind) or types.is_duration(kind) else None


def _leaves(path: tuple[str, ...], stored: Any, feature: Any) -> Iterator[Leaf]:
    kind = plain(stored)
    if types.is_struct(kind):
        members = {member.name: member.type for member in kind}
        if AS_WRITTEN in members:
            yield Leaf(path, "json")
        elif members.keys() == {"bytes", "path"} and (is_bytes(members["bytes"]) or types.is_null(members["bytes"])):
            named = (media.name for media in MEDIA.values() if media.hugging_face_type == _member(feature, "_type"))
            yield Leaf((*path, "bytes"), "bytes", media=next(named, "file"))
        else:
            for name, member in members.items():
                yield from _leaves((*path, name), member, _member(feature, name))
    elif types.is_null(kind):
        yield Leaf(path, "null")
    elif is_bytes(kind):
        yield Leaf(path, "bytes")
    elif contains(kind, is_bytes):
        yield Leaf(path, "list of files")
    else:
        yield _numbers(path, stored, feature) or Leaf(path, "text")


def _numbers(path: tuple[str, ...], stored: Any, feature: Any) -> Leaf | None:
    kind, axes = plain(stored), []
    while is_list(kind):
        axes.append(getattr(kind, "list_size", None))
        kind = plain(kind.value_type)
    dtype = "bool" if types.is_null(kind) else dtype_of(kind)  # empty lists take the dtype of any other shard
    if dtype is None:
        return None
    shape: Shape = tuple(axes)
    if _is_shape(declared := _member(feature, "shape"), len(axes)):
        shape = tuple(declared)
    elif isinstance(stored, pa.FixedShapeTensorType) and (order := stored.permutation or []) == sorted(order):
        shape = tuple(stored.shape)
    names = _member(feature, "names")
    is_class = isinstance(names, list) and types.is_integer(kind) and not shape
    return (
        Leaf(path, "number", "int64", classes=list(map(str, names))) if is_class else Leaf(path, "number", dtype, shape)
    )


def _is_shape(value: object, axes: int) -> bool:
    return (
        isinstance(value, list) and len(value) == axes and all(size is None or size in range(1 << 31) for size in value)
    )


def _member(feature: Any, name: str) -> Any:
    return feature.get(name) if isinstance(feature, dict) else None


def _common(earlier: Leaf, leaf: Leaf, shard: TableShard) -> Leaf:
    if earlier == leaf or "null" in (earlier.form, leaf.form):
        return leaf if earlier.form == "null" else earlier
    forms = {earlier.form, leaf.form}
    if "json" in forms and ("text" in forms or earlier.shape or leaf.shape):  # other lists, in other JSONL files
        return Leaf(leaf.path, "json")
    if earlier.classes == leaf.classes and len(earlier.shape) == len(leaf.shape):
        if forms == {"number"}:
            shape = tuple(a if a == b else None for a, b in zip(earlier.shape, leaf.shape, strict=True))
            return leaf._replace(dtype=np.result_type(earlier.dtype, leaf.dtype).name, shape=shape)
        if forms == {"number", "text"}:
            return Leaf(leaf.path, "text")
    what = "another type" if earlier.classes == leaf.classes else "other class names"
    raise Error(
        f"The column {leaf.name!r} has {what} in {shard.file.name} than in the files before it. "
        "Open them apart, and put them together with bl.concat."
    )


def member(batch: Any, path: tuple[str, ...]) -> Any:
    """A leaf of a record batch, null wherever a struct above it is."""
    number = batch.schema.get_field_index(path[0])
    if number < 0:
        return pa.nulls(batch.num_rows)
    array = batch.column(number)
    for name in path[1:]:
        array = _unwrapped(array)
        if not types.is_struct(array.type) or (number := array.type.get_field_index(name)) < 0:
            return pa.nulls(batch.num_rows)
        array = array.flatten()[number]
    return array


def lies_flat(kind: Any, leaf: Leaf) -> bool:
    """Whether `flatten` hands on the last buffer of such an array as it is, without reading it."""
    if leaf.form != "number":
        return kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
    kind = getattr(kind, "storage_type", kind)
    while is_list(kind):
        kind = kind.value_type
    return bool(leaf.dtype != "bool" and kind == pa.from_numpy_dtype(np.dtype(leaf.dtype)))


def flatten(array: Any, leaf: Leaf) -> FlatValues:
    """An array's values as flat bytes and an index, without a copy where `lies_flat`."""
    array = _unwrapped(array)
    if array.null_count == len(array):
        return FlatValues(np.empty(0, np.uint8), np.full((len(array), leaf.index_width), MISSING, np.int64))
    if leaf.form == "number":
        return _flatten_numbers(array, leaf)
    if not lies_flat(array.type, leaf):
        array = _as_strings(array)
    offsets = _offsets(array)
    data = _view(array.buffers()[2], np.uint8)[offsets[0] : offsets[-1]]
    sizes = np.where(_nulls(array), MISSING, np.diff(offsets))
    return FlatValues(data, np.column_stack([offsets[:-1] - offsets[0], sizes]))


def numbers(array: Any, dtype: DTypeLike) -> NDArray[Any]:
    """The values of a flat array. They are arbitrary where it is null."""
    if types.is_null(array.type):
        return np.zeros(len(array), dtype)
    if types.is_boolean(array.type):
        return _bits(array.buffers()[1], array).astype(dtype, copy=False)
    if types.is_duration(array.type):
        return np.asarray(numbers(array.view(pa.int64()), np.int64) / TICKS_A_SECOND[array.type.unit], dtype)
    if types.is_decimal(array.type):
        array = array.cast(pa.float64())
    stored = _view(array.buffers()[1], dtype_of(array.type))[array.offset : array.offset + len(array)]
    return stored.astype(dtype, copy=False)


def text_spans(array: Any) -> tuple[NDArray[np.uint8], NDArray[np.int64], NDArray[np.int64]]:
    """The bytes of an array of strings, and where each string starts and ends in them."""
    offsets = _offsets(array)
    return _view(array.buffers()[2], np.uint8), offsets[:-1], offsets[1:]


def distinct_texts(array: Any) -> tuple[list[str | None], NDArray[np.int32]]:
    """An array's distinct values as text, and each row's place among them."""
    encoded = _as_strings(_unwrapped(array)).cast(pa.large_string()).dictionary_encode(null_encoding="encode")
    return encoded.dictionary.to_pylist(), numbers(encoded.indices, np.int32)


def leaf_arrays(shard: TableShard, leaf: Leaf) -> Generator[Any, None, None]:
    """`shard.arrays` for any leaf, also one that is merged from several columns."""
    if leaf.pixels:
        yield from (_merged(batch, leaf.pixels) for batch in shard.batches(leaf.pixels))
    else:
        yield from shard.arrays(leaf.path)


def _merged(batch: Any, names: Sequence[str]) -> Any:
    """Columns of numbers as one array a row, which is null where any of them is."""
    columns = [member(batch, (name,)) for name in names]
    dtype = np.result_type(*{dtype_of(column.type) or "uint8" for column in columns})
    missing = np.zeros(batch.num_rows, bool)
    for column in columns:
        if column.null_count:
            missing |= _nulls(column)
    return fixed_lists(np.stack([numbers(column, dtype) for column in columns]).T, missing)


def fixed_lists(rows: NDArray[Any], missing: RowFlags | None = None) -> Any:
    """The rows of a matrix as an Arrow array. Those that are `missing` become null, and are zeroed."""
    mask = None
    if missing is not None and missing.any():
        rows, mask = np.where(missing[:, None], 0, rows).astype(rows.dtype), pa.array(missing)
    flat = pa.Array.from_buffers(pa.from_numpy_dtype(rows.dtype), rows.size, [None, _copied(rows.tobytes())])
    return pa.FixedSizeListArray.from_arrays(flat, rows.shape[1], mask=mask)


def text_array(texts: Sequence[str]) -> Any:
    """`pa.array(texts)`, which would take a third of a second to import pandas."""
    encoded = [text.encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.Array.from_buffers(pa.string(), len(texts), [None, _copied(offsets.tobytes()), _copied(*encoded)])


def _copied(*parts: bytes) -> Any:
    return arrow_bytes(*parts).read_buffer()


def fits_bytes(values: NDArray[Any]) -> bool:
    """Whether uint8 holds all the values exactly."""
    with np.errstate(invalid="ignore"):
        return values.dtype == np.uint8 or np.array_equal(values.astype(np.uint8), values)


def _flatten_numbers(array: Any, leaf: Leaf) -> FlatValues:
    missing, misshapen = _nulls(array), np.zeros(len(array), bool)
    bounds = np.arange(len(array) + 1)  # of each row's items, at the depth reached
    varying = []
    for size in leaf.shape:
        if not is_list(array.type):  # a tensor keeps all its axes in one list
            break
        offsets, counts = _offsets(array), np.diff(bounds)
        lengths = np.diff(offsets[bounds[0] : bounds[-1] + 1])
        if size is None:
            varying.append(np.diff(offsets[bounds]) // np.maximum(counts, 1))
            misshapen |= _any_within(lengths != varying[-1].repeat(counts), bounds)
        elif not types.is_fixed_size_list(array.type):
            misshapen |= _any_within(lengths != size, bounds)
        bounds, array = offsets[bounds], _unwrapped(array.values)
        if array.null_count:
            missing |= _any_within(_nulls(array)[bounds[0] : bounds[-1]], bounds)
    if not varying:
        misshapen |= np.diff(bounds) != math.prod(size or 0 for size in leaf.shape)
    values = numbers(array, leaf.dtype)[bounds[0] : bounds[-1]]
    offsets = (bounds - bounds[0]) * values.itemsize
    sizes = np.select([missing, misshapen], [MISSING, MISSHAPEN], np.diff(offsets))
    return FlatValues(values.view(np.uint8), np.column_stack([offsets[:-1], sizes, *varying][: leaf.index_width]))


def _as_strings(array: Any) -> Any:
    if types.is_nested(array.type):
        texts = (
            None if value is None else json.dumps(value, ensure_ascii=False, default=str) for value in array.to_pylist()
        )
        return pa.array(texts, pa.large_string())
    if getattr(array.type, "tz", None) == "UTC":  # Arrow would look it up in a database, which Windows may lack
        import pyarrow.compute as pc

        return pc.replace_substring_regex(array.view(pa.timestamp(array.type.unit)).cast(pa.large_string()), "$", "Z")
    return array.cast(pa.large_binary() if is_bytes(array.type) else pa.large_string())


def _unwrapped(array: Any) -> Any:
    if isinstance(array, pa.ExtensionArray):
        return _unwrapped(array.storage)
    return _unwrapped(array.dictionary_decode()) if isinstance(array, pa.DictionaryArray) else array


def _offsets(array: Any) -> NDArray[np.int64]:
    """Where each list or string begins, and where the last one ends."""
    if types.is_fixed_size_list(array.type):
        return np.arange(array.offset, array.offset + len(array) + 1) * int(array.type.list_size)
    if not len(array):
        return np.zeros(1, np.int64)
    is_large = types.is_large_list(array.type) or array.type in (pa.large_string(), pa.large_binary())
    stored = _view(array.buffers()[1], np.int64 if is_large else np.int32)
    offsets = stored[array.offset : array.offset + len(array) + 1].astype(np.int64)
    if (offsets[1:] < offsets[:-1]).any():
        raise ValueError("its offsets run backwards")
    return offsets


def _nulls(array: Any) -> RowFlags:
    if array.null_count in (0, len(array)):
        return np.full(len(array), bool(array.null_count))
    return ~_bits(array.buffers()[0], array)


def _any_within(flags: RowFlags, bounds: NDArray[np.int64]) -> RowFlags:
    """For each row, whether one of its items is flagged. `flags` begins at the first row's."""
    return np.asarray(np.diff(np.flatnonzero(flags).searchsorted(bounds - bounds[0])), bool)


def _bits(buffer: Any, array: Any) -> RowFlags:
    bits = np.unpackbits(_view(buffer, np.uint8), count=array.offset + len(array), bitorder="little")
    return bits[array.offset :].view(bool)


def _view(buffer: Any, dtype: DTypeLike | None) -> NDArray[Any]:
    data = b"" if buffer is None else buffer
    return np.frombuffer(data, dtype, len(data) // np.dtype(dtype).itemsize)
