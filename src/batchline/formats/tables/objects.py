"""Tables that the program already holds: Hugging Face datasets, Arrow tables and pandas DataFrames."""

import os
import sys
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from batchline.codecs.media import kind_by_name
from batchline.core.errors import Error, listed, unknown_name
from batchline.core.rows import Rows
from batchline.dataset.dataset import Dataset
from batchline.formats.base import Source
from batchline.formats.split_names import canonical
from batchline.formats.tables.building import open_table, splits_in
from batchline.formats.tables.shards import Leaf, TableShard
from batchline.ops.audio.waveform import Resample
from batchline.ops.decode import Decode
from batchline.storage.blobs import Blobs
from batchline.storage.files import File, Handle
from batchline.storage.paths import Paths, pack
from batchline.storage.trees import DiskTree

BATCH_ROWS = 1 << 16
IMAGE_MODES = {"L": "gray", "RGB": "rgb", "RGBA": "rgba"}  # from Pillow's names


def is_table_object(value: object) -> bool:
    """Whether `open` takes this, or can say why not."""
    return (
        _is_a(value, "datasets", "Dataset", "DatasetDict", "IterableDataset", "IterableDatasetDict")
        or _is_a(value, "pyarrow", "Table", "RecordBatch")
        or _is_a(value, "pandas", "DataFrame")
    )


def splits(value: Any) -> list[str]:
    """The keys of a DatasetDict, or else the splits that a split column names."""
    if isinstance(value, dict):
        return list(map(str, value))
    shard = _shard_of(value)
    return [] if _is_a(value, "datasets", "Dataset") else splits_in([shard], Source([shard.file]))


def open(
    value: Any,
    *,
    split: str | None = None,
    fill: Mapping[str, Any] | None = None,
    label: str | None = None,
    files: Mapping[str, str] | None = None,
) -> Dataset:
    """The object's rows in its own order, under their stored names. Paths count from the working directory."""
    if isinstance(value, dict):
        value, split = _chosen_split(value, split), None
    shard, folder = _shard_of(value), _WorkingDirectory()
    source = Source(
        [shard.file],
        split=split,
        fill=fill or {},
        label=label,
        beside=folder.file,
        blobs_beside=folder.blobs,
    )
    ds = open_table([shard], source, files)
    if not _is_a(value, "datasets", "Dataset"):
        return ds
    for name, feature in value.features.items():
        if name in ds.fields and (rate := getattr(feature, "sampling_rate", None)):
            ds = ds.map(**{name: [Resample(rate)]})
        elif name in ds.fields and (mode := getattr(feature, "mode", None)):
            ds = ds.map(**{name: [Decode(IMAGE_MODES.get(mode, mode))]})
    rows = _chosen_rows(value)
    return ds if rows is None else ds[rows]


def _is_a(value: object, module: str, *names: str) -> bool:
    """`isinstance` for a library that is not imported here: if the program has not, it has no such object."""
    return isinstance(value, tuple(getattr(sys.modules.get(module), name, ()) for name in names))


def _chosen_split(parts: Mapping[str, Any], split: str | None) -> Any:
    if split is None:
        if len(parts) != 1:
            raise Error(f"The DatasetDict holds the splits {listed(parts)}. Choose one with split=.")
        return next(iter(parts.values()))
    names = [split] if split in parts else [name for name in parts if canonical(name) == canonical(split)]
    if len(names) != 1:
        raise unknown_name("split", split, parts)
    return parts[names[0]]


def _chosen_rows(dataset: Any) -> Rows | None:
    """The stored rows that `shuffle`, `select` and `filter` left. The public way to them copies each row."""
    from batchline.formats.tables.flattening import numbers

    if dataset._indices is None:
        return None
    chunks = dataset._indices.column(0).chunks
    return np.concatenate([np.empty(0, np.int64), *(numbers(chunk, np.int64) for chunk in chunks)])


def _shard_of(value: Any) -> "_MemoryShard":
    import pyarrow as pa

    if _is_a(value, "datasets", "IterableDataset"):
        raise Error("A streaming Hugging Face dataset has no row numbers. Load it without streaming=True.")
    if _is_a(value, "datasets", "Dataset"):
        chosen = value.format
        if chosen["type"] == "custom":
            raise Error(
                "The Hugging Face Dataset has a transform, which would not be applied. Pass dataset.with_format(None), "
                "and give the function to ds.map."
            )
        schema = value.features.arrow_schema
        if not chosen["output_all_columns"]:
            schema = pa.schema([field for field in schema if field.name in chosen["columns"]], schema.metadata)
        return _MemoryShard("Dataset", value.data, schema, has_splits=False)
    if _is_a(value, "pandas", "DataFrame"):
        has_named_index = any(name is not None and name not in value.columns for name in value.index.names)
        try:
            # A copy, or later changes to the frame would reach some columns and not others.
            frame = (value.reset_index() if has_named_index else value).rename(columns=str).copy()
            table = pa.Table.from_pandas(frame, preserve_index=False, nthreads=1)
        except (pa.ArrowException, ValueError, TypeError, OverflowError) as error:
            raise Error(
                f"The DataFrame cannot become a table: {error}. Give each column its own name, and values of one type."
            ) from error
        return _MemoryShard("DataFrame", table, table.schema)
    return _MemoryShard("Table", pa.table(value), value.schema)


class _MemoryShard(TableShard):
    """An Arrow table, or Hugging Face's wrapper of one, which pickles as the paths of its files."""

    is_in_memory = True

    def __init__(self, name: str, table: Any, schema: Any, has_splits: bool = True) -> None:
        super().__init__(_NoFile(name))
        self.table, self.schema, self.has_splits = table, schema, has_splits

    def outline(self) -> tuple[int, Any]:
        return self.table.num_rows, self.schema

    def arrays(self, path: tuple[str, ...]) -> Generator[Any, None, None]:
        from batchline.formats.tables.flattening import member

        yield from (member(batch, path) for batch in self.batches(path[:1]))

    def batches(self, names: Sequence[str]) -> Iterator[Any]:
        yield from self.table.to_batches(BATCH_ROWS)

    def in_place(self, leaf: Leaf) -> None:
        return None

    def mentions(self, name: str) -> bool:
        return self.has_splits  # a Hugging Face Dataset is one split, whatever its columns are called

    def damaged(self, cause: str) -> Error:
        return Error(f"The {self.file.name} cannot be read: {cause:.300}. Cast the column to a plainer type.")


class _NoFile(File):
    """Gives a table in memory the name and the identity that a shard's file would."""

    def __init__(self, name: str) -> None:
        self.name = self.path = name
        self._identity = os.urandom(16).hex()

    @property
    def size(self) -> int:
        return 0

    @property
    def identity(self) -> str:
        return self._identity

    def opened(self) -> AbstractContextManager[Handle]:
        raise Error(f"The {self.name} is in memory, and has no file.")

    def check(self) -> None:
        """Arrow tables do not change."""


class _WorkingDirectory:
    def __init__(self) -> None:
        self.tree = DiskTree(os.getcwd())

    def file(self, near: File, path: str) -> File | None:
        return self.tree.file(path) if kind_by_name(path) else None  # an export that lies here describes other data

    def blobs(self, near: File, paths: Sequence[str]) -> Blobs:
        return self.tree.blobs(Paths(pack(paths)))
