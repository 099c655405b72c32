"""Reading and verifying records, and a column for each kind of feature."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchline.core import collate
from batchline.core.column import AddressableColumn, Column, RowAddresses, StoredIn, Traits, stored_in
from batchline.core.errors import RecordError
from batchline.core.field import BYTES, Field, Shape
from batchline.core.hashing import digest
from batchline.core.jit import Bytes, OutInts2D
from batchline.core.ragged import Ragged, RaggedBytes, Values, windows
from batchline.core.rows import Keys, Rows
from batchline.core.scope import shared, stage
from batchline.formats.containers.tfrecord import scanners
from batchline.formats.containers.tfrecord.scanners import (
    BAD_CHECKSUM,
    BYTES_LIST,
    CELL,
    COUNT,
    END,
    FLOAT_LIST,
    FOOTER_BYTES,
    HEADER_BYTES,
    KIND,
    LAST,
    SEQUENCE,
    SIZE,
    START,
    STEPS,
)
from batchline.formats.fill import Fill
from batchline.storage.blobs import Blobs, Buffer
from batchline.storage.ranges import RangeBlobs
from batchline.storage.records import scan_traits

LARGEST_BATCH_BYTES = 1 << 28
PART_BYTES = 1 << 23
FEW_BAD_LABELS = 256  # a scan finds each by a search of its own
KIND_NAMES = ("nothing", "strings", "floats", "integers")
INTEGERS = Field("array", np.dtype(np.int64), (None,))


class TfFeature(NamedTuple):
    """A feature's type and shape over all records. A measure is None where they differ."""

    level: int
    name: str
    kind: int
    length: int | None  # the number of values
    width: int | None  # of a sequence's steps; RAGGED unless all are alike
    size: int | None  # of a lone string

    @property
    def key(self) -> bytes:
        return bytes([self.level]) + self.name.encode(errors="surrogateescape")


class ParsedRecords(NamedTuple):
    """Records in a buffer, and what `scanners.tabulate` found in them."""

    buffer: Bytes
    starts: Rows
    cells: NDArray[np.int64]  # by record, name and column
    states: Rows


class FeatureNames:
    """Feature names, each led by the byte of its level, in the form that the scanner searches."""

    def __init__(self, keys: Iterable[bytes]) -> None:
        self.keys = sorted(set(keys))
        self.pool = np.frombuffer(b"".join(self.keys), np.uint8)
        self.bounds = np.cumsum([0, *map(len, self.keys)])

    def parse(
        self, buffer: Bytes, starts: Rows, sizes: Rows, *, strict: bool = False
    ) -> tuple[ParsedRecords, bytes | None]:
        """The records, or if `strict` those before the first unknown name, and that name."""
        cells: OutInts2D = np.zeros((len(starts) * len(self.keys), CELL), np.int64)
        states = np.empty(len(starts), np.int64)
        done, level, start, end = scanners.tabulate(
            buffer, starts, sizes, self.pool, self.bounds, cells, states, strict
        )
        parsed = ParsedRecords(
            buffer, starts[:done], cells.reshape(len(starts), len(self.keys), CELL)[:done], states[:done]
        )
        return parsed, bytes([level]) + buffer[start:end].tobytes() if level else None


class ExampleReader:
    """Reads and parses records, once a batch for all of a dataset's columns."""

    def __init__(self, records: RangeBlobs, names: FeatureNames) -> None:
        self.records, self.names = records, names
        self.traits = scan_traits(int(records.sizes.sum(dtype=np.int64)), records.files)

    def batch(self, rows: Rows) -> ParsedRecords:
        """The rows' records, verified and parsed."""
        return shared((self, rows.tobytes()), lambda: self._read(rows))

    def parts(self, rows: Rows) -> Iterator[tuple[Rows, ParsedRecords]]:
        """The rows at once or, since one small column may be wanted from records that outgrow memory, in parts."""
        costs = self.records.sizes[rows].astype(np.int64) + len(self.names.keys) * CELL * 8
        if costs.sum() <= LARGEST_BATCH_BYTES:
            yield rows, self.batch(rows)
        else:
            for part in np.split(rows, np.flatnonzero(np.diff(costs.cumsum() // PART_BYTES)) + 1):
                yield part, self._read(part)

    def _read(self, rows: Rows) -> ParsedRecords:
        records = self.records
        sizes = records.sizes[rows].astype(np.int64)
        fetched = records.reader.read(records.file_numbers[rows], records.offsets[rows], sizes)
        buffer, starts = fetched.data, fetched.starts
        with stage("decode"):
            parsed, _ = self.names.parse(buffer, starts, sizes)
        if parsed.states.any():
            slot = np.flatnonzero(parsed.states)[0]
            if parsed.states[slot] == BAD_CHECKSUM:
                raise _bad_checksum(records.where(rows[slot]))
            raise RecordError(
                f"{records.where(rows[slot])} is not a valid Example, unlike the other records. "
                "To read every record as bytes, pass parse=False to bl.open."
            )
        return parsed


class TfRecordPayloads(RangeBlobs):
    """Whole payloads, verified. The ranges include the framing."""

    def fetch(self, rows: Rows, most: int | None = None) -> RaggedBytes:
        sizes = self.sizes[rows].astype(np.int64)
        fetched = self.reader.read(self.file_numbers[rows], self.offsets[rows], sizes)
        parsed, _ = NO_NAMES.parse(fetched.data, fetched.starts, sizes)
        if (is_bad := parsed.states == BAD_CHECKSUM).any():
            raise _bad_checksum(self.where(rows[is_bad.argmax()]))
        return RaggedBytes(fetched.data, fetched.starts + HEADER_BYTES, fetched.ends - FOOTER_BYTES)

    def fetch_parts(self, rows: Rows, offsets: Rows, sizes: Rows) -> None:
        """A record's checksum covers all of it."""


NO_NAMES = FeatureNames(())


def _bad_checksum(where: str) -> RecordError:
    return RecordError(f"{where} is damaged: its checksum does not match. Download or copy the file again.")


class _FeatureColumn(Column):
    """A column that reads one feature of each record."""

    def __init__(self, examples: ExampleReader, feature: TfFeature, field: Field, fill: Any) -> None:
        self.examples, self.feature, self.field = examples, feature, field
        self.traits = examples.traits
        self.slot = examples.names.keys.index(feature.key)
        self.fill = Fill(feature.name, fill, field, examples.records.where)

    def __len__(self) -> int:
        return len(self.examples.records)

    def _stored_in(self) -> StoredIn | None:
        return stored_in(self.examples.records)

    def cells(self, rows: Rows, parsed: ParsedRecords) -> tuple[OutInts2D, Rows]:
        """The rows' cells, and the positions that take the stand-in. Raises for a value of another type."""
        feature, cells = self.feature, parsed.cells[:, self.slot]
        is_usual = cells[:, KIND] == feature.kind
        if feature.length is not None:
            is_usual &= cells[:, COUNT] == feature.length
        if is_usual.all():
            return cells, rows[:0]
        gaps = []
        for slot in np.flatnonzero(~is_usual).tolist():
            kind, count, end = cells[slot, [KIND, COUNT, END]]
            if count:
                raise RecordError(
                    f"{self.examples.records.where(rows[slot])} holds {count:,} {KIND_NAMES[kind]} in "
                    f"{feature.name!r}, where others hold {KIND_NAMES[feature.kind]}. Write it again with one type."
                )
            if feature.length is None and (end if feature.level == SEQUENCE else kind):
                continue  # a list that is there, and empty
            gaps.append(slot)
        slots = np.array(gaps, np.int64)
        self.fill.check(rows, slots)
        return cells, slots

    def extract(self, parsed: ParsedRecords, cells: OutInts2D, values: int, steps: int = 0) -> tuple[Rows, Rows]:
        """The cells' values end to end, and the size of each step of their sequences."""
        found = np.empty(values, np.int64), np.empty(steps, np.int64)
        with stage("decode"):
            scanners.extract(parsed.buffer, cells[:, START : END + 1].copy(), self.feature.level, *found)
        return found

    def joined(self, parts: list[Values]) -> Values:
        """The values of a read that was made in parts."""
        if len(parts) == 1:
            return parts[0]
        return np.concatenate(parts) if self.field.is_dense else [value for part in parts for value in part]


class FeatureLists(_FeatureColumn):
    """Numbers of any shape, and lists of strings."""

    def __init__(self, examples: ExampleReader, feature: TfFeature, fill: Any) -> None:
        shape: Shape = () if feature.length == 1 else (feature.length,)
        if feature.kind == BYTES_LIST:
            field = BYTES.replace(shape=shape)
        else:
            if feature.level == SEQUENCE and (feature.width or 0) > 1:
                shape = (None, feature.width)
            field = Field("array", np.dtype(np.float32 if feature.kind == FLOAT_LIST else np.int64), shape)
        super().__init__(examples, feature, field, fill)

    def read(self, rows: Rows, keys: Keys) -> Values:
        return self.joined([self._read_part(*part) for part in self.examples.parts(rows)])

    def _read_part(self, rows: Rows, parsed: ParsedRecords) -> Values:
        cells, gaps = self.cells(rows, parsed)
        counts, field = cells[:, COUNT], self.field
        values: Values
        if not field.is_numeric:
            bounds, _ = self.extract(parsed, cells, 2 * counts.sum())
            strings = map(bytes, RaggedBytes(parsed.buffer, bounds[::2], bounds[1::2]))
            values = [list(islice(strings, count)) for count in counts.tolist()]
        else:
            bits, _ = self.extract(parsed, cells, counts.sum())
            flat = bits.astype(np.uint32).view(np.float32) if self.feature.kind == FLOAT_LIST else bits
            shape: Any = (-1, *field.shape[not field.is_dense :])
            if not field.is_dense:
                values = Ragged.end_to_end(flat.reshape(shape), self._lengths(cells))
            elif len(gaps):
                values = collate.blank(len(rows), field)
                collate.scatter(values, np.flatnonzero(counts), flat.reshape(shape))
            else:
                values = flat.reshape(shape)
        filled: Values = self.fill.apply(values, rows, gaps)
        return filled

    def _lengths(self, cells: OutInts2D) -> Rows:
        return cells[:, STEPS if len(self.field.shape) == 2 else COUNT].copy()

    def lengths(self, rows: Rows, keys: Keys) -> Rows:
        if self.field.shape[:1] != (None,):
            return super().lengths(rows, keys)
        parts = []
        for part, parsed in self.examples.parts(rows):
            cells, gaps = self.cells(part, parsed)
            parts.append(self.fill.lengths(self._lengths(cells), gaps))
        return np.concatenate(parts)


class IndexedLabels(FeatureLists):
    """The class feature. The index holds it, so that splitting or balancing by it reads no records.

    The few `unknown` rows, whose records are damaged or lack it, are read in order to tell which.
    """

    def __init__(
        self, examples: ExampleReader, feature: TfFeature, fill: Any, known: NDArray[Any], unknown: Rows
    ) -> None:
        super().__init__(examples, feature, fill)
        self.known, self.is_unknown = known, None
        self.traits = scan_traits(8 * len(known))
        if len(unknown):
            self.is_unknown = np.zeros(len(known), bool)
            self.is_unknown[unknown] = True
            records = examples.records
            costly = scan_traits(8 * len(known) + int(records.sizes[unknown].sum()), records.files).is_costly_to_scan
            self.traits = Traits(is_costly_to_scan=costly or (fill is None and len(unknown) > FEW_BAD_LABELS))

    def read(self, rows: Rows, keys: Keys) -> Values:
        labels = self.known[rows].astype(np.int64)
        if self.is_unknown is not None and (unknown := self.is_unknown[rows]).any():
            labels[unknown] = super().read(rows[unknown], keys[unknown])
        return labels


class StepSizes(_FeatureColumn):
    """How many values each step has, for a sequence whose steps differ and are therefore laid end to end."""

    def __init__(self, values: FeatureLists) -> None:
        fill = None if values.fill.value is None else [len(values.fill.value)]
        super().__init__(values.examples, values.feature, INTEGERS, fill)

    def read(self, rows: Rows, keys: Keys) -> Values:
        parts = []
        for part, parsed in self.examples.parts(rows):
            cells, gaps = self.cells(part, parsed)
            sizes = Ragged.end_to_end(self.extract(parsed, cells, 0, cells[:, STEPS].sum())[1], cells[:, STEPS])
            parts.append(self.fill.apply(sizes, part, gaps))
        return self.joined(parts)


class FeatureStrings(_FeatureColumn, Blobs):
    """One string a record."""

    def __init__(self, examples: ExampleReader, feature: TfFeature, fill: Any) -> None:
        super().__init__(examples, feature, BYTES, fill)

    def fetch(self, rows: Rows, most: int | None = None) -> list[Buffer]:
        return list(self._each(rows)) if most is None else [bytes(blob[:most]) for blob in self._each(rows)]

    def read(self, rows: Rows, keys: Keys) -> list[bytes]:
        return list(map(bytes, self._each(rows)))

    def _each(self, rows: Rows) -> Iterator[Buffer]:
        for part, parsed in self.examples.parts(rows):
            cells, gaps = self.cells(part, parsed)
            blobs = RaggedBytes(parsed.buffer, cells[:, LAST], cells[:, LAST] + cells[:, SIZE])
            yield from self.fill.apply(blobs, part, gaps)

    def where(self, row: int) -> str:
        return self.examples.records.where(row)

    @property
    def identity(self) -> str:
        return digest(self.examples.records.identity, self.feature.key, self.fill.value)

    def fixed_bytes(self) -> Column | None:
        """The strings as rows of uint8, if all have one size."""
        return _FixedStrings(self.examples, self.feature) if self.feature.size and self.fill.value is None else None


class _FixedStrings(_FeatureColumn, AddressableColumn):
    """Strings of one size as uint8 arrays, which a kernel can read in place."""

    def __init__(self, examples: ExampleReader, feature: TfFeature) -> None:
        super().__init__(examples, feature, Field("array", np.dtype(np.uint8), (feature.size,)), None)

    def read(self, rows: Rows, keys: Keys) -> Values:
        size, records = self.feature.size or 0, self.examples.parts(rows)
        parts = [windows(parsed.buffer, self._starts(part, parsed), size) for part, parsed in records]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def locate(self, rows: Rows) -> RowAddresses:
        parsed = self.examples.batch(rows)
        return RowAddresses(self._starts(rows, parsed) + parsed.buffer.ctypes.data, (1,), parsed.buffer)

    def _starts(self, rows: Rows, parsed: ParsedRecords) -> Rows:
        cells, _ = self.cells(rows, parsed)
        if (differs := cells[:, SIZE] != self.feature.size).any():
            records = self.examples.records
            raise records.files[records.file_numbers[rows[differs.argmax()]]].changed()
        return cells[:, LAST]
