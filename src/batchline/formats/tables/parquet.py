"""Parquet files, plain or as Hugging Face writes them."""

import functools
import json
import posixpath
import re
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import unquote

import numpy as np

from batchline.core.errors import Error
from batchline.core.rows import Rows
from batchline.core.system import pread
from batchline.dataset.dataset import Dataset
from batchline.formats.base import Destination, Source
from batchline.formats.labels import is_integer
from batchline.formats.tables.building import open_table, splits_in
from batchline.formats.tables.shards import Leaf, TableShard, ValueIndex, arrow_bytes, arrow_file
from batchline.storage.files import File, Handle

MAGIC = b"PAR1"
TRAILER_BYTES = 8  # the footer's size, and the magic again
BATCH_BYTES = 1 << 23
MOST_BATCH_ROWS = 1 << 16
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
SUMMARIES = ("_metadata", "_common_metadata")
DELTA_LOG = "_delta_log/{:020}.json"
_UUID = re.compile("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")  # in the name of each file of a Delta table

LARGE_VALUE_BYTES = 512  # smaller values are copied sooner than they are found one by one
HEADER_BYTES = 1 << 14
BLOCK_BYTES = 1 << 19

# Field ids and values from parquet.thrift.
ROW_GROUPS, CHUNKS, CHUNK_METADATA = 4, 1, 3
CODEC, CHUNK_COUNT, CHUNK_SIZE, PAGES_OFFSET, DICTIONARY_OFFSET = 4, 5, 7, 9, 11
STORED_SIZE, CRC, PAGE_V1, PAGE_V2 = 3, 4, 5, 8
COUNT, V1_ENCODING, V1_LEVEL_ENCODING, V2_ENCODING, V2_LEVEL_SIZES = 1, 2, 3, 4, (5, 6)
UNCOMPRESSED, PLAIN, RLE = 0, 0, 3

# The types of Thrift's compact protocol, in which footers and page headers are written.
TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, STRUCT = 1, 2, 3, 4, 5, 6, 7, 8, 9, 12
SKIPPED_BYTES = {TRUE: 1, FALSE: 1, BYTE: 1, DOUBLE: 8}
DEEPEST = 12


def sniff(file: File) -> bool:
    """Whether the file begins as Parquet does."""
    return file.head(len(MAGIC)) == MAGIC


def open(source: Source, *, files: Mapping[str, str] | None = None) -> Dataset:
    """The rows of one split. `files` holds path templates by field."""
    return open_table(_shards(source), source, files)


def splits(source: Source) -> list[str]:
    """The splits that a split column names."""
    return splits_in([ParquetShard(file) for file in source.files], source)


def write(ds: Dataset, out: Destination) -> None:
    """Write one split as shards."""
    from batchline.formats.tables import parquet_writer

    parquet_writer.write(ds, out)


def index_values(files: Sequence[File]) -> None:
    """Find the byte strings that lie in these files as they are, as the first read of each would."""
    from batchline.formats.tables.flattening import common_leaves

    shards = list(map(ParquetShard, files))
    for leaf in common_leaves(shards)[1]:
        for shard in shards if leaf.form == "bytes" else ():
            shard.value_index(leaf)


def _shards(source: Source) -> list["ParquetShard"]:
    first = source.files[0]
    for file in source.files:
        if posixpath.basename(file.path) in SUMMARIES:
            raise Error(f"{file.name} is a summary of the Parquet files beside it, with no rows. Open its folder.")
    live = _live_delta_files(source) if _UUID.search(first.path) else None
    files = [file for file in source.files if live is None or posixpath.basename(file.path) in live]
    if not files:
        raise Error(f"{first.name} has been removed from its Delta table. Open the table's folder.")
    return list(map(ParquetShard, files))


def _live_delta_files(source: Source) -> set[str] | None:
    """The names of the files in a Delta table's latest version. None if the files are no Delta table."""
    first = source.files[0]
    root = "../" * len(re.findall("=[^/]*/", first.path))
    live: set[str] = set()
    version = 0

    def unread(feature: str) -> Error:
        return Error(
            f"{first.name} is part of a Delta table with {feature}, which batchline does not read. Read it with "
            "deltalake or Spark, and pass the Arrow table or DataFrame to bl.open."
        )

    while commit := source.beside(first, root + DELTA_LOG.format(version)):
        try:
            for action in map(json.loads, filter(bytes.strip, commit.read().splitlines())):
                if action.get("add", {}).get("deletionVector"):
                    raise unread("deletion vectors")
                if action.get("metaData", {}).get("configuration", {}).get("delta.columnMapping.mode") in (
                    "name",
                    "id",
                ):
                    raise unread("column mapping")
                for verb, change in (("remove", live.discard), ("add", live.add)):
                    if verb in action:
                        change(posixpath.basename(unquote(action[verb]["path"])))
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise Error(f"{commit.name} is damaged or incomplete: {error}. Download or copy it again.") from error
        version += 1
    if not version and source.beside(first, f"{root}_delta_log/_last_checkpoint"):
        raise unread("a log that begins at a checkpoint")
    return live if version else None


class ParquetShard(TableShard):
    """A Parquet file."""

    @property
    def identity(self) -> str:
        return f"{self.file.identity}{self.partition or ''}"

    @property
    def partition(self) -> dict[str, str | int | None]:
        """The columns that pandas and Spark keep only in folder names, as in label=cat/part-0.parquet."""
        found = re.findall(r"([^/=]+)=([^/]*)/", self.file.path)
        return {unquote(name): _partition_value(unquote(text)) for name, text in found}

    def outline(self) -> tuple[int, Any]:
        import pyarrow as pa

        with self.decoding():
            metadata = _metadata(self)
            groups = (metadata.row_group(number).num_rows for number in range(metadata.num_row_groups))
            if not 0 <= metadata.num_rows == sum(groups):
                raise self.damaged("its row groups do not add up to its number of rows")
            schema = metadata.schema.to_arrow_schema()
            for name, value in self.partition.items():
                if name not in schema.names:
                    schema = schema.append(pa.field(name, pa.scalar(value).type))
            return metadata.num_rows, schema

    def arrays(self, path: tuple[str, ...]) -> Generator[Any, None, None]:
        import pyarrow as pa

        from batchline.formats.tables.flattening import member

        with self._reader(lambda name: path == tuple(name[: len(path)])) as (reader, columns):
            is_partition = not columns and path[0] in self.partition
            for batch in self._batches(reader, columns):
                yield pa.repeat(self.partition[path[0]], batch.num_rows) if is_partition else member(batch, path)

    def batches(self, names: Sequence[str]) -> Iterator[Any]:
        wanted = set(names)
        with self._reader(lambda path: path[0] in wanted) as (reader, columns):
            yield from self._batches(reader, columns)

    @contextmanager
    def _reader(self, is_wanted: Callable[[list[str]], bool]) -> Iterator[tuple[Any, list[int]]]:
        """A reader, and the columns whose paths are wanted."""
        import pyarrow.parquet as pq

        def reader_of(native: Any) -> tuple[Any, list[int]]:
            options = {"pre_buffer": False, "buffer_size": 1 << 16, "page_checksum_verification": True}
            reader = pq.ParquetFile(native, metadata=_metadata(self), **options).reader
            return reader, [number for number, path in enumerate(reader.column_paths) if is_wanted(path)]

        with arrow_file(self.file, lambda: _chunk_ranges(self.footer(), reader_of(arrow_bytes())[1])) as native:
            yield reader_of(native)

    def _batches(self, reader: Any, columns: list[int]) -> Iterator[Any]:
        metadata = _metadata(self)
        for number in range(metadata.num_row_groups):
            group = metadata.row_group(number)
            size = max(group.total_byte_size, 8 * group.num_rows * len(columns), 1)
            step = min(max(1, group.num_rows * BATCH_BYTES // size), MOST_BATCH_ROWS)
            yield from reader.iter_batches(step, [number], columns, use_threads=False)

    def in_place(self, leaf: Leaf) -> ValueIndex | None:
        metadata = _metadata(self)
        for number, column in enumerate(metadata.schema):
            is_string = column.physical_type == "BYTE_ARRAY" and column.converted_type in ("NONE", "UTF8")
            if column.path == ".".join(leaf.path) and is_string and not column.max_repetition_level:
                return locate_strings(self.file, self.footer(), number, has_levels=column.max_definition_level > 0)
        return None

    def mentions(self, name: str) -> bool:
        in_thrift = bytes([len(name)]) + name.encode()
        return name in map(str.lower, self.partition) or in_thrift in self.footer().lower()

    def footer(self) -> bytes:
        """The metadata and the trailer, which are all that must be fetched of a remote file to count its rows."""
        size = self.file.size
        trailer = self.file.peek(max(0, size - TRAILER_BYTES), min(size, TRAILER_BYTES))
        length = int.from_bytes(trailer[:4], "little") + TRAILER_BYTES
        if trailer[4:] != MAGIC or length + len(MAGIC) > size:
            raise self.damaged("it does not end in a Parquet footer")
        return self.file.peek(size - length, length)


def _partition_value(text: str) -> str | int | None:
    if is_integer(text) and str(int(text)) == text:
        return int(text)
    return None if text == NULL_PARTITION else text


@functools.lru_cache(16)  # columns are read one at a time, and a wide table's footer is slow to parse
def _metadata(shard: ParquetShard) -> Any:
    import pyarrow.parquet as pq

    return pq.read_metadata(arrow_bytes(MAGIC, shard.footer()))


class _NotPlainError(Exception):
    """The values need decoding, or some are null."""


def locate_strings(file: File, footer: bytes, column: int, has_levels: bool) -> ValueIndex | None:
    """The offset and size of each value of a column, if all lie there plainly. Page checksums are verified."""
    chunks = [_chunk(group, column) for group in _row_groups(footer)]
    if any(chunk[CODEC] != UNCOMPRESSED or chunk.get(DICTIONARY_OFFSET) for chunk in chunks):
        return None
    if sum(chunk[CHUNK_SIZE] - LARGE_VALUE_BYTES * chunk[CHUNK_COUNT] for chunk in chunks) <= 0:
        return None
    spans: list[int] = []
    with file.opened() as handle:
        pages = _PageReader(file, handle, has_levels)
        try:
            for chunk in chunks:
                if chunk[CHUNK_COUNT]:
                    spans += pages.values(chunk[PAGES_OFFSET], chunk[PAGES_OFFSET] + chunk[CHUNK_SIZE], len(spans) // 2)
        except _NotPlainError:
            return None
    return np.array(spans, np.int64).reshape(-1, 2)


def _row_groups(footer: bytes) -> list[Any]:
    """Asked for a damaged chunk's metadata, pyarrow aborts the process."""
    if not isinstance(groups := _read_struct(footer)[0].get(ROW_GROUPS), list):
        raise ValueError("its footer lists no row groups")
    return groups


def _chunk_ranges(footer: bytes, columns: list[int]) -> Rows:
    """The offset and size of each chunk of these columns."""
    chunks = (_chunk(group, column) for group in _row_groups(footer) for column in columns)
    starts = ((chunk, chunk.get(DICTIONARY_OFFSET) or chunk[PAGES_OFFSET]) for chunk in chunks)
    ranges = [(min(start, chunk[PAGES_OFFSET] or start), chunk[CHUNK_SIZE]) for chunk, start in starts]
    return np.array(ranges, np.int64).reshape(-1, 2)


def _chunk(group: Any, column: int) -> dict[int, Any]:
    with suppress(TypeError, LookupError):
        chunk: dict[int, Any] = group[CHUNKS][column][CHUNK_METADATA]
        if all(isinstance(chunk[number], int) for number in (CODEC, CHUNK_COUNT, CHUNK_SIZE, PAGES_OFFSET)):
            return chunk
    raise ValueError("its footer does not say where a column lies")


class _PageReader:
    def __init__(self, file: File, handle: Handle, has_levels: bool) -> None:
        self.file, self.handle, self.has_levels = file, handle, has_levels

    def values(self, position: int, stop: int, row: int) -> Iterable[int]:
        if not 0 < position <= stop <= self.file.size:
            raise ValueError(f"the row group at row {row:,} lies outside the file")
        while position < stop:
            header, start = self._header(position, stop)
            if not isinstance(size := header.get(STORED_SIZE), int) or not 0 <= size <= stop - start:
                raise ValueError(f"the page at row {row:,} overruns its row group")
            position = start + size
            count, skipped = self._layout(header, start)
            if isinstance(crc := header.get(CRC), int) and self._crc(start, position) != crc & 0xFFFFFFFF:
                raise ValueError(f"the page of rows {row:,} to {row + count - 1:,} fails its checksum")
            yield from self._walk(start + skipped, position, count)
            row += count

    def _header(self, position: int, stop: int) -> tuple[dict[int, Any], int]:
        try:
            header, size = _read_struct(self._read(position, min(HEADER_BYTES, stop - position)))
        except IndexError:  # older writers put whole values in a page's statistics
            header, size = _read_struct(self._read(position, stop - position))
        return header, position + size

    def _layout(self, header: dict[int, Any], start: int) -> tuple[int, int]:
        """The number of values in a page, and the bytes before them."""
        match header.get(PAGE_V1), header.get(PAGE_V2):
            case dict(page), None if page.get(V1_ENCODING) == PLAIN and page.get(V1_LEVEL_ENCODING) == RLE:
                sizes = [4 + self._length_at(start)] if self.has_levels else []
            case None, dict(page) if page.get(V2_ENCODING) == PLAIN:
                sizes = [page.get(number, -1) for number in V2_LEVEL_SIZES]
            case _:
                raise _NotPlainError
        if not all(isinstance(number, int) and number >= 0 for number in (page.get(COUNT), *sizes)):
            raise _NotPlainError
        return page[COUNT], sum(sizes)

    def _walk(self, position: int, stop: int, count: int) -> Iterable[int]:
        for _ in range(count):
            if position >= stop:
                raise _NotPlainError
            size = self._length_at(position)
            yield from (position + 4, size)
            position += 4 + size
        if position != stop:
            raise _NotPlainError

    def _crc(self, start: int, stop: int) -> int:
        from isal.isal_zlib import crc32

        checksum = 0
        for position in range(start, stop, BLOCK_BYTES):
            checksum = crc32(self._read(position, min(BLOCK_BYTES, stop - position)), checksum)
        return checksum

    def _length_at(self, position: int) -> int:
        return int.from_bytes(self._read(position, 4), "little")

    def _read(self, position: int, size: int) -> bytes:
        return pread(self.handle.descriptor, size, self.handle.start + position)


def _read_struct(data: bytes, position: int = 0, depth: int = 0) -> tuple[dict[int, Any], int]:
    """A struct's integers, lists and structs by field id, and its end. Raises IndexError if `data` stops short."""
    fields: dict[int, Any] = {}
    number = 0
    while tag := data[position]:
        position += 1
        if tag >> 4:
            number += tag >> 4
        else:
            number, position = _signed(data, position)
        if tag & 15 not in (TRUE, FALSE):  # a field's tag holds these itself
            fields[number], position = _value(data, position, tag & 15, depth + 1)
    return fields, position + 1


def _value(data: bytes, position: int, kind: int, depth: int) -> tuple[Any, int]:
    if kind in (I16, I32, I64):
        return _signed(data, position)
    if kind == BINARY:
        size, position = _varint(data, position)
        return None, position + size
    if kind in SKIPPED_BYTES:
        return None, position + SKIPPED_BYTES[kind]
    if kind not in (LIST, STRUCT) or depth > DEEPEST:
        raise ValueError("its metadata is not well formed")
    return (_read_struct if kind == STRUCT else _list)(data, position, depth)


def _list(data: bytes, position: int, depth: int) -> tuple[list[Any], int]:
    count, kind = divmod(data[position], 16)
    count, position = _varint(data, position + 1) if count == 15 else (count, position + 1)
    if count > len(data) - position:
        raise IndexError("a list in its metadata is cut short")
    items = []
    for _ in range(count):
        item, position = _value(data, position, kind, depth + 1)
        items.append(item)
    return items, position


def _signed(data: bytes, position: int) -> tuple[int, int]:
    value, position = _varint(data, position)
    return (value >> 1) ^ -(value & 1), position


def _varint(data: bytes, position: int) -> tuple[int, int]:
    value = 0
    for count in range(10):
        value |= (data[position + count] & 0x7F) << 7 * count
        if data[position + count] < 0x80:
            return value, position + count + 1
    raise ValueError("its metadata holds a number that does not end")
