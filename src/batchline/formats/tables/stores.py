"""Where a leaf's values are kept for reading in any order. Each shard is prepared when a row of it is first read."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.core.hashing import digest
from batchline.core.locks import ForkSafeLock
from batchline.core.ragged import RaggedBytes, windows
from batchline.core.rows import Rows, Segments
from batchline.core.scope import shared, stage
from batchline.core.threads import in_parallel
from batchline.formats.containers import offsets
from batchline.formats.tables.shards import DamagedShardError, Leaf, ShardedTable, TableShard, ValueIndex
from batchline.storage import cache
from batchline.storage.cached_file import CachedFile
from batchline.storage.ranges import RangeReader


class LeafStore(ABC):
    """The values of one leaf in all shards. A subclass gives `load`, which is called once for each."""

    def __init__(self, table: ShardedTable, leaf: Leaf) -> None:
        self.table, self.leaf = table, leaf
        self.pending = {number for number, count in enumerate(table.counts) if count}
        self.running: dict[int, ForkSafeLock] = {}
        self.damage: dict[int, str] = {}  # or a search for the bad rows would decode the shard once for each

    @abstractmethod
    def load(self, number: int) -> None:
        """Make one shard's rows readable."""

    def prepare(self, rows: Rows) -> None:
        """Load the shards that `rows` lie in, where that is still to do."""
        if self.pending and (wanted := sorted(self.pending.intersection(self.table.segments.numbers(rows).tolist()))):
            with stage("read"):
                in_parallel(self._load_once, wanted, f"Reading {self.leaf.name}")

    def decoded_share(self) -> float:
        """The size of the leaf's copy in the cache, over that of its shard, as the first shard with rows shows it."""
        return 0.0

    def check_unchanged(self, rows: Rows) -> None:
        """For values that are not read from the shards each time: raise if those have changed."""
        shared((self.table, rows.tobytes()), lambda: self.table.check(rows))

    def _load_once(self, number: int) -> None:
        with self.running.setdefault(number, ForkSafeLock()):
            if number in self.damage:
                raise DamagedShardError(self.damage[number])
            if number in self.pending:
                try:
                    self.load(number)
                except DamagedShardError as error:
                    self.damage[number] = str(error)
                    raise
                self.pending.discard(number)
        self.running.pop(number, None)


class DenseStore(LeafStore):
    """Numbers, or arrays of one shape, as one array in memory."""

    def __init__(self, table: ShardedTable, leaf: Leaf) -> None:
        super().__init__(table, leaf)
        self.array = table.empty(leaf.shape, leaf.dtype)
        self.faults = np.zeros(len(table), np.int8)  # MISSING, MISSHAPEN or 0
        self.has_faults = False

    def load(self, number: int) -> None:
        shard, span = self.table.shards[number], self.table.segments.span(number)
        rows, faults = self.array[span], self.faults[span]
        cells, done = rows.reshape(len(rows), -1).view(np.uint8), 0
        with shard.decoding():
            for data, index in _flattened(shard, self.leaf):
                part, sound = slice(done, done + len(index)), index[:, 1] >= 0
                if sound.all():
                    cells[part] = data.reshape(len(index), cells.shape[1])
                else:
                    self.has_faults = True
                    faults[part] = np.minimum(index[:, 1], 0)
                    cells[part][sound] = windows(data, index[sound, 0], cells.shape[1])
                done += len(index)
        _check_count(shard, done, len(rows))


class CategoryStore(LeafStore):
    """Text with few distinct values, as a small number for each row."""

    def __init__(self, table: ShardedTable, leaf: Leaf) -> None:
        super().__init__(table, leaf)
        self.loaded: dict[int, tuple[NDArray[np.object_], NDArray[Any]]] = {}

    def load(self, number: int) -> None:
        shard = self.table.shards[number]
        found = shard.cached(f"categories-{digest(self.leaf)[:12]}", lambda: categories(shard, self.leaf))
        _check_count(shard, len(found["codes"]), self.table.counts[number])
        self.loaded[number] = np.array(offsets.unpack(found["names"]), object), found["codes"]

    def read(self, rows: Rows) -> NDArray[np.object_]:
        """The rows' texts, with "" for a null or a blank."""
        self.prepare(rows)
        self.check_unchanged(rows)
        if len(self.table.shards) == 1 and len(rows):
            names, codes = self.loaded[0]
            return names.take(codes[rows])
        texts = np.empty(len(rows), object)
        numbers, places = self.table.segments.locate(rows)
        for number, slots in Segments.groups(numbers):
            names, codes = self.loaded[number]
            texts[slots] = names[codes[places[slots]]]
        return texts


def categories(shard: TableShard, leaf: Leaf, most: int | None = None) -> cache.Arrays:
    """A leaf's distinct texts as packed "names", and each row's place among them as "codes".

    Nulls and blanks are "". If there are more names than `most`, nothing is given.
    """
    from batchline.formats.tables.flattening import distinct_texts, leaf_arrays

    places: dict[str, int] = {}
    parts = [np.empty(0, np.uint8)]
    with shard.decoding():
        for array in leaf_arrays(shard, leaf):
            names, codes = distinct_texts(array)
            known = [places.setdefault(name if name and name.strip() else "", len(places)) for name in names]
            if most is not None and len(places) > most:
                return {}
            parts.append(np.array(known, np.min_scalar_type(len(places)))[codes])
    return {"names": offsets.pack(list(places)), "codes": np.concatenate(parts)}


class RangeStore(LeafStore):
    """Values of any size, as runs of bytes that an index points to."""

    def __init__(self, table: ShardedTable, leaf: Leaf) -> None:
        super().__init__(table, leaf)
        self.index: ValueIndex = table.empty([leaf.index_width], np.int64)

    def entries(self, rows: Rows) -> ValueIndex:
        """The rows' entries in the index."""
        self.prepare(rows)
        return self.index.take(rows, 0)

    @abstractmethod
    def read(self, rows: Rows, entries: ValueIndex) -> RaggedBytes:
        """The rows' bytes. A row without a value gives none."""


def range_store(table: ShardedTable, leaf: Leaf) -> RangeStore:
    """The kind of `RangeStore` that suits the table."""
    return (_BufferStore if table.shards[0].is_in_memory else _FileStore)(table, leaf)


class _FileStore(RangeStore):
    """Ranges of files: the shard's own where the values lie there as they are, else a copy in the cache."""

    def __init__(self, table: ShardedTable, leaf: Leaf) -> None:
        super().__init__(table, leaf)
        self.files = [shard.file for shard in table.shards]
        self.reader = RangeReader(self.files)

    def read(self, rows: Rows, entries: ValueIndex) -> RaggedBytes:
        numbers = self.table.segments.numbers(rows)
        return self.reader.read(numbers, np.maximum(entries[:, 0], 0), np.maximum(entries[:, 1], 0))

    def decoded_share(self) -> float:
        self.prepare(np.zeros(min(len(self.table), 1), np.int64))
        pairs = zip(self.files, (shard.file for shard in self.table.shards), strict=True)
        return next((copy.size / file.size for copy, file in pairs if copy is not file), 0.0)

    def load(self, number: int) -> None:
        shard, count = self.table.shards[number], self.table.counts[number]
        if (index := shard.value_index(self.leaf)) is None:
            self.files[number] = copy = _DecodedLeaf(shard, self.leaf, count)
            index = copy.index()
        _check_count(shard, len(index), count)
        if len(self.files) == 1:
            self.index = index
        else:
            self.index[self.table.segments.span(number)] = index


class _BufferStore(RangeStore):
    """Ranges of the buffers of a table that is in memory, which is one shard."""

    def load(self, number: int) -> None:
        parts = list(_flattened(self.table.shards[number], self.leaf))
        self.buffers = [data.data for data, _ in parts]
        self.batches = Segments(len(index) for _, index in parts)
        np.concatenate([index for _, index in parts], out=self.index)

    def read(self, rows: Rows, entries: ValueIndex) -> RaggedBytes:
        if not len(rows):
            return RaggedBytes.of([])
        spans = zip(self.batches.numbers(rows).tolist(), np.maximum(entries[:, :2], 0).tolist(), strict=True)
        return RaggedBytes.of([self.buffers[batch][start : start + size] for batch, (start, size) in spans])

    def __reduce__(self) -> tuple[Any, ...]:
        return _BufferStore, (self.table, self.leaf)


class _DecodedLeaf(CachedFile):
    """A leaf's decoded values end to end, and then their index."""

    def __init__(self, shard: TableShard, leaf: Leaf, count: int) -> None:
        super().__init__(shard.file, f"column-{digest(leaf)[:12]}")
        self.shard, self.leaf, self.count = shard, leaf, count

    def build(self, path: Path) -> None:
        indexes = []
        with path.open("wb") as out:
            for data, index in _flattened(self.shard, self.leaf):
                index[:, 0] += out.tell()
                indexes.append(index)
                out.write(data.data)
            _check_count(self.shard, sum(map(len, indexes)), self.count)
            out.writelines(index.tobytes() for index in indexes)

    def index(self) -> ValueIndex:
        index = np.empty((self.count, self.leaf.index_width), np.int64)
        self.read_into(index.reshape(-1).view(np.uint8), self.size - index.nbytes)
        return index


def _flattened(shard: TableShard, leaf: Leaf) -> Iterator[tuple[NDArray[np.uint8], ValueIndex]]:
    from batchline.formats.tables.flattening import flatten, leaf_arrays

    with shard.decoding():
        for array in leaf_arrays(shard, leaf):
            yield flatten(array, leaf)


def _check_count(shard: TableShard, found: int, declared: int) -> None:
    if found != declared:
        raise shard.damaged(f"it declares {declared:,} rows, and a column holds {found:,}")
