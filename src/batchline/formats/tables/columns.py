"""The columns of a table. Each takes the user's `fill` for missing values, which raise where it is None."""

import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.core.column import AddressableColumn, Column, RowAddresses, StoredIn, Traits, stored_in
from batchline.core.errors import Error, RecordError
from batchline.core.field import BYTES, TEXT, array_field, class_field
from batchline.core.hashing import digest
from batchline.core.labels import NO_LABEL
from batchline.core.memory import ArrayColumn
from batchline.core.ragged import Ragged, Values, windows
from batchline.core.rows import Keys, Rows
from batchline.formats.fill import Fill
from batchline.formats.tables.shards import LINE, MISSHAPEN, Leaf, ShardedTable, ValueIndex
from batchline.formats.tables.stores import CategoryStore, DenseStore, LeafStore, RangeStore, range_store
from batchline.storage.blobs import Blobs, Buffer, RowParts, part_sizes
from batchline.storage.files import File
from batchline.storage.ranges import RangeReader


class _TableColumn(Column):
    store: LeafStore | None = None

    def __init__(self, table: ShardedTable, leaf: Leaf, fill: Any = None) -> None:
        self.table, self.leaf = table, leaf
        self.fill = Fill(leaf.name, fill, self.field, table.where)

    def __len__(self) -> int:
        return len(self.table)

    def _stored_in(self) -> StoredIn:
        files = [shard.file for shard in self.table.shards]
        return StoredIn(files, self.table.segments.numbers, self.store.decoded_share if self.store else float)


class TableNumbers(_TableColumn, AddressableColumn):
    """Numbers, or arrays of one shape that are small enough to keep in memory."""

    def __init__(self, table: ShardedTable, leaf: Leaf, fill: Any = None) -> None:
        self.field = class_field(leaf.classes) if leaf.classes else array_field(np.dtype(leaf.dtype), leaf.shape)
        super().__init__(table, leaf, fill)
        self.store: DenseStore = DenseStore(table, leaf)
        self.values = ArrayColumn(self.store.array)
        self.traits = Traits(is_costly_to_scan=bool(leaf.shape) or not table.is_local)

    def read(self, rows: Rows, keys: Keys) -> NDArray[Any]:
        store = self.store
        store.prepare(rows)
        store.check_unchanged(rows)
        values = self.values.read(rows, keys)
        if store.has_faults:
            self.fill.apply(values, rows, _gaps(store, rows, store.faults[rows]))
        if self.leaf.classes and self.fill.value is not None:
            self.fill.apply(values, rows, values == NO_LABEL)
        return values

    def locate(self, rows: Rows) -> RowAddresses | None:
        self.store.prepare(rows)
        self.store.check_unchanged(rows)
        return None if self.store.has_faults or self.leaf.classes else self.values.locate(rows)


class TableArrays(_TableColumn):
    """Arrays that vary in shape, or that are too many to keep in memory."""

    def __init__(self, table: ShardedTable, leaf: Leaf, fill: Any = None) -> None:
        self.field = array_field(np.dtype(leaf.dtype), leaf.shape)
        super().__init__(table, leaf, fill)
        self.store: RangeStore = range_store(table, leaf)
        self.fixed_bytes = math.prod(size for size in leaf.shape if size is not None) * self.field.dtype.itemsize

    def read(self, rows: Rows, keys: Keys) -> Values:
        field, entries, size = self.field, self.store.entries(rows), self.fixed_bytes
        gaps = _gaps(self.store, rows, entries[:, 1])
        fetched: Ragged = self.store.read(rows, entries)
        values: Values
        if field.is_ragged and size:
            values = self._items(fetched)
        elif field.is_dense and not gaps.any():
            return windows(fetched.data, fetched.starts, size).view(field.dtype).reshape(len(rows), *self.leaf.shape)
        else:
            cells = zip(fetched, self._shapes(entries).tolist(), gaps.tolist(), strict=True)
            values = [None if gap else np.array(cell).view(field.dtype).reshape(shape) for cell, shape, gap in cells]
        filled: Values = self.fill.apply(values, rows, gaps)
        return np.stack(list(filled)) if field.is_dense else filled

    def lengths(self, rows: Rows, keys: Keys) -> NDArray[np.int64]:
        entries = self.store.entries(rows)
        return self.fill.lengths(self._shapes(entries)[:, 0].copy(), entries[:, 1] < 0)

    def _excerpts(self, rows: Rows, starts: Rows, sizes: Rows) -> Ragged | None:
        entries = self.store.entries(rows)
        if not self.fixed_bytes or entries[:, 1].min() < 0:
            return None
        size = self.fixed_bytes // (self.field.shape[0] or 1)
        entries[:, 0] += starts * size
        entries[:, 1] = sizes * size
        return self._items(self.store.read(rows, entries))

    def _items(self, fetched: Ragged) -> Ragged:
        """Runs of bytes as runs of items along the field's first axis."""
        field, size = self.field, self.fixed_bytes // (self.field.shape[0] or 1)
        if (fetched.starts % size).any():
            fetched = fetched.packed()
        items = fetched.data[: len(fetched.data) // size * size].view(field.dtype).reshape(-1, *field.shape[1:])
        return Ragged(items, fetched.starts // size, fetched.ends // size)

    def _shapes(self, entries: ValueIndex) -> Rows:
        shapes = np.tile([size or 0 for size in self.field.shape], (len(entries), 1))
        varying = [axis for axis, size in enumerate(self.field.shape) if size is None]
        if len(varying) == 1:
            shapes[:, varying[0]] = entries[:, 1] // max(1, self.fixed_bytes)
        elif varying:
            shapes[:, varying] = entries[:, 2:]
            # An empty list does not say how wide its items would be, so it goes along with the others.
            shapes[shapes[:, 0] == 0, 1:] = shapes[:, 1:].max(axis=0, initial=0)
        return shapes


class TableBlobs(_TableColumn, Blobs):
    """Byte strings."""

    field = BYTES

    def __init__(self, table: ShardedTable, leaf: Leaf, fill: Any = None) -> None:
        super().__init__(table, leaf, fill)
        self.store: RangeStore = range_store(table, leaf)

    def fetch(self, rows: Rows, most: int | None = None) -> Sequence[Buffer]:
        entries = self.store.entries(rows)
        if most is not None:
            np.minimum(entries[:, 1], most, out=entries[:, 1])
        values: Sequence[Buffer] = self.fill.apply(self.store.read(rows, entries), rows, entries[:, 1] < 0)
        return values

    def fetch_parts(self, rows: Rows, offsets: Rows, sizes: Rows) -> RowParts | None:
        entries = self.store.entries(rows)
        if ((row_sizes := entries[:, 1].copy()) < 0).any():
            return None
        offsets, entries[:, 1] = part_sizes(row_sizes, offsets, sizes)
        entries[:, 0] += offsets
        return RowParts(self.store.read(rows, entries), row_sizes)

    def is_missing(self, rows: Rows) -> NDArray[np.bool_]:
        """Which rows have no value."""
        missing: NDArray[np.bool_] = self.store.entries(rows)[:, 1] < 0
        return missing

    def where(self, row: int) -> str:
        return self.table.where(row)

    @property
    def identity(self) -> str:
        return digest(self.table.identity, self.leaf, self.fill.value)


class TableText(_TableColumn):
    """Strings, and the text of values that are neither numbers nor bytes."""

    field = TEXT

    def __init__(self, table: ShardedTable, leaf: Leaf, fill: Any = None) -> None:
        super().__init__(table, leaf, fill)
        self.store: RangeStore = range_store(table, leaf)

    def read(self, rows: Rows, keys: Keys) -> list[str]:
        entries = self.store.entries(rows)
        texts: list[str] = self.fill.apply(self.store.read(rows, entries).texts(), rows, entries[:, 1] < 0)
        return texts


class TableClassNames(_TableColumn):
    """The text of the label column, where a blank is a missing value and no class."""

    field = TEXT

    def __init__(self, table: ShardedTable, leaf: Leaf, fill: Any = None) -> None:
        super().__init__(table, leaf, fill)
        self.store: CategoryStore = CategoryStore(table, leaf)
        self.traits = Traits(is_costly_to_scan=not table.is_local)

    def read(self, rows: Rows, keys: Keys) -> list[str]:
        names = self.store.read(rows)
        texts: list[str] = self.fill.apply(names.tolist(), rows, names == "")
        return texts


class JsonText(_TableColumn):
    """Lists of objects in JSONL, as JSON text. Arrow would give all rows the same keys and types.

    So each value is taken from its own line of `files`, the text of the shards.
    """

    field = TEXT

    def __init__(self, table: ShardedTable, leaf: Leaf, fill: Any, files: Sequence[File]) -> None:
        super().__init__(table, leaf, fill)
        self.lines = TableNumbers(table, Leaf((LINE,), "number", "int64", (2,)), 0)
        self.reader = RangeReader(files)

    def read(self, rows: Rows, keys: Keys) -> list[str]:
        lines = self.reader.read(self.table.segments.numbers(rows), *self.lines.read(rows, keys).T)
        found = [self._value_in(line) for line in lines.texts()]
        texts: list[str] = self.fill.apply(found, rows, np.array([text is None for text in found], bool))
        return texts

    def _value_in(self, line: str) -> str | None:
        value = json.loads(line) if line else None
        for key in self.leaf.path:
            value = value.get(key) if isinstance(value, dict) else None
        return None if value is None else json.dumps(value, ensure_ascii=False)


class FileLists(_TableColumn):
    """Several pictures, clips or byte strings a row, which no field can hold. The rest of the table can be read."""

    field = BYTES

    def read(self, rows: Rows, keys: Keys) -> list[bytes]:
        raise Error(
            f"The column {self.leaf.name!r} of {self.table.shards[0].file.name} holds a list of images, clips or "
            "other files in each row, and a field holds one a row. Leave it out with ds.select, or write the table "
            "with a row or a column for each file."
        )

    def _digest(self, inputs: list[str]) -> str:
        return digest(len(self))


class NumbersWithStrays(Column):
    """Numbers from a text table, where some cells hold a word instead. `notes` lists those, and is else empty."""

    def __init__(self, numbers: Column, notes: TableBlobs, name: str) -> None:
        self.numbers, self.notes, self.name, self.field = numbers, notes, name, numbers.field

    def __len__(self) -> int:
        return len(self.numbers)

    def _stored_in(self) -> StoredIn | None:
        return stored_in(self.numbers)

    def read(self, rows: Rows, keys: Keys) -> Values:
        for row in rows[~self.notes.is_missing(rows)][:1].tolist():
            raise RecordError(
                f"{self.notes.where(row)}: {self.notes[row].decode()} in {self.name!r}, where other rows have numbers. "
                f"Mend or empty that cell or, to read the column as typed, pass text=[{self.name!r}]."
            )
        return self.numbers.read(rows, keys)


def _gaps(store: LeafStore, rows: Rows, sizes: NDArray[Any]) -> NDArray[np.bool_]:
    """Which rows have no value. Raises for one that has the wrong shape, which no fill covers."""
    gaps = sizes < 0
    if gaps.any() and len(misshapen := rows[sizes == MISSHAPEN]):
        raise RecordError(
            f"{store.table.where(misshapen[0])}: the lists in {store.leaf.name!r} do not form an array of shape "
            f"{store.leaf.shape}. Leave the field out with ds.select."
        )
    return gaps
