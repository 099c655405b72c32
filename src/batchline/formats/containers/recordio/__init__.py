"""MXNet's RecordIO packs, InsightFace's among them: their columns, and writing them with their .idx files."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count

import numpy as np

from batchline.codecs.media import MEDIA
from batchline.core.column import Column, StoredIn, stored_in
from batchline.core.errors import Error, RecordError
from batchline.core.field import BYTES, TEXT, Field, Kind
from batchline.core.labels import LabelColumn
from batchline.core.ragged import Ragged, RaggedBytes, Values, windows
from batchline.core.rows import Keys, Rows, Segments
from batchline.dataset.dataset import Dataset
from batchline.formats import description, payloads, writing
from batchline.formats.arrays.stored_arrays import HeaderParts
from batchline.formats.base import Destination, Source
from batchline.formats.containers import offsets
from batchline.formats.containers.recordio import framing
from batchline.formats.containers.recordio.framing import HEADER, LENGTH_BITS, MAGIC, PART_HEADER_BYTES, framed
from batchline.formats.containers.recordio.index import BAD_HEADER, PAYLOAD, load_index
from batchline.storage.blobs import RowParts
from batchline.storage.cache import Arrays
from batchline.storage.files import File
from batchline.storage.ranges import RangeBlobs
from batchline.storage.records import scan_traits

TARGET = "RecordIO"
DATA, LABEL = "data", "label"  # the stored names
FLOAT32_WHOLE = 1 << 24  # from here on, float32 gives neighbouring whole numbers one value
_FLOAT32 = np.dtype(np.float32)


def sniff(file: File) -> bool:
    """Whether the file begins with RecordIO's magic word."""
    return file.head(len(MAGIC)) == MAGIC


def header(file: File) -> HeaderParts:
    """The parts of the first record's header, for `batchline info`."""
    head = file.head(PART_HEADER_BYTES + HEADER.size)
    place, length = divmod(int.from_bytes(head[4:8], "little"), 1 << LENGTH_BITS)
    spans = [
        (0, 4, "magic word"),
        (4, 4, f"the first record's {'first part' if place else 'length'}: {length:,} bytes"),
    ]
    if length >= HEADER.size:
        flag, label, *ids = HEADER.unpack_from(head, PART_HEADER_BYTES)
        spans += [(8, 4, f"length of the label vector: {flag}"), (12, 4, f"label: {label:g}"), (16, 16, f"ids: {ids}")]
    return spans


def open(source: Source, *, parse: bool = True, float_labels: bool = False) -> Dataset:
    """A payload and a label for each record.

    With `parse=False`, records have no header, and so no label. With `float_labels`, whole numbers are no classes.
    """
    files, exported = source.files, description.stored_fields(source)

    def kind_of(index: Arrays) -> str:
        return payloads.kind_of_rows(RecordIoPayloads(files, index), np.flatnonzero(index["sizes"]))

    index = load_index(source, parse, exported is not None, kind_of)
    description.check_rows(source, index["counts"].tolist())
    notes = offsets.unpack(index["notes"])
    kind: Kind = notes["kind"] if exported is None or exported.get(DATA, BYTES).kind == notes["kind"] else "bytes"
    blobs = RecordIoPayloads(files, index, MEDIA[kind].noun if kind in MEDIA else None)
    fields: dict[str, Column] = {DATA: payloads.decoded(blobs, kind)}
    if "labels" in index and (float_labels or not notes["is_class"]):
        fields[LABEL] = RecordIoLabels(blobs, index, Field("array", _FLOAT32, tuple(notes["shape"])))
    elif "labels" in index:
        if notes["largest"] >= FLOAT32_WHOLE and exported is None:  # an export has checked that none was rounded
            raise Error(
                f"{files[0].name} has labels as large as {notes['largest']:,.0f}. RecordIO stores them as float32, "
                f"which rounds whole numbers from {FLOAT32_WHOLE:,} on, so classes may have fallen together. Write the "
                "pack again with classes numbered from 0 or, to read the rounded values, pass float_labels=True."
            )
        fields[LABEL] = LabelColumn(RecordIoLabels(blobs, index, Field("array", np.dtype(np.int64))), where=blobs.where)
    kept = {name: column for name, column in fields.items() if exported is None or name in exported}
    return Dataset(kept, ids=RecordIoIds(blobs))


class RecordIoPayloads(RangeBlobs):
    """What follows each record's header. Records that are split in parts are joined."""

    def __init__(self, files: Sequence[File], index: Arrays, expected: str | None = None) -> None:
        super().__init__(files, offsets.file_numbers(index["counts"]), index["offsets"], index["sizes"])
        self.skips, self.segments = index["skips"], Segments(index["counts"].tolist())
        self.numbers = index.get("numbers")  # of each row's record, where some records are no rows
        self.expected = expected  # what no record may lack

    def fetch(self, rows: Rows, most: int | None = None) -> RaggedBytes:
        skips = self.skips[rows]
        if (skips == PAYLOAD).all():
            blobs = super().fetch(rows, most)
        else:
            self.check_headers(rows)
            records = zip(super().fetch(rows), skips.tolist(), strict=True)
            blobs = RaggedBytes.of([blob if skip == PAYLOAD else framing.joined(blob)[skip:] for blob, skip in records])
        if self.expected and most is None and not blobs.lengths.all():
            raise RecordError(
                f"{self.where(rows[blobs.lengths.argmin()])} has a header and no {self.expected}. "
                'Leave that row out, or pass on_error="skip" to the Loader.'
            )
        return blobs

    def fetch_parts(self, rows: Rows, offsets: Rows, sizes: Rows) -> RowParts | None:
        is_plain = (self.skips[rows] == PAYLOAD) & (self.sizes[rows] > 0)
        return super().fetch_parts(rows, offsets, sizes) if is_plain.all() else None

    def fixed_bytes(self) -> Column | None:
        return payloads.fixed_bytes(self) if (self.skips == PAYLOAD).all() else None

    def check_headers(self, rows: Rows) -> None:
        """Raise if any of the rows is too short to hold a header."""
        if (is_bad := self.skips[rows] == BAD_HEADER).any():
            raise RecordError(
                f"{self.where(rows[is_bad.argmax()])} is too short for its header, so it is damaged. "
                "If the pack's records have no headers, pass parse=False to bl.open."
            )

    def where(self, row: int) -> str:
        return f"{self.files[int(self.file_numbers[row])].name}, record {self.records(np.array(row))}"

    def records(self, rows: Rows) -> Rows:
        """Each row's record number in its file."""
        numbers: Rows = self.segments.locate(rows)[1] if self.numbers is None else self.numbers[rows]
        return numbers


class RecordIoLabels(Column):
    """The labels in the records' headers, which the index holds."""

    def __init__(self, records: RecordIoPayloads, index: Arrays, field: Field) -> None:
        self.records, self.values, self.field = records, index["labels"], field
        self.bounds = index.get("label_bounds")  # where rows differ in their number of labels
        self.traits = scan_traits(self.values.nbytes)

    def __len__(self) -> int:
        return len(self.records)

    def _stored_in(self) -> StoredIn | None:
        return stored_in(self.records)

    def read(self, rows: Rows, keys: Keys) -> Values:
        self.records.check_headers(rows)
        starts = self._starts(rows)
        match self.field.shape:
            case (None,):
                return Ragged(self.values, starts, self._starts(rows + 1)).take(np.arange(len(rows)))
            case (int(width),):
                return windows(self.values, starts, width)
        return self.values[starts].astype(self.field.dtype)

    def lengths(self, rows: Rows, keys: Keys) -> Rows:
        return self._starts(rows + 1) - self._starts(rows)

    def _starts(self, rows: Rows) -> Rows:
        if self.bounds is None:
            return rows * (len(self.values) // max(len(self), 1))
        return self.bounds[rows].astype(np.int64)


class RecordIoIds(Column):
    """`file:record`, where records that are no rows count too."""

    field = TEXT

    def __init__(self, blobs: RecordIoPayloads) -> None:
        self.blobs = blobs

    def __len__(self) -> int:
        return len(self.blobs)

    def read(self, rows: Rows, keys: Keys) -> list[str]:
        places = zip(self.blobs.file_numbers[rows].tolist(), self.blobs.records(rows).tolist(), strict=True)
        return [f"{self.blobs.files[file].path}:{record}" for file, record in places]


def write(ds: Dataset, out: Destination) -> dict[str, str]:
    """Write packs of one payload and one label a record. Returns each field's stored name."""
    payload, label = _roles(ds.fields)
    if label is not None:
        _check_labels(ds, label, out)
    keys = count()
    for name, records in writing.shards(out, _records(ds, out, payload, label)):
        with out.create(f"{name}.rec") as pack, out.create(f"{name}.idx") as listing:
            offset = 0
            for record in records:
                listing.write(b"%d\t%d\n" % (next(keys), offset))
                offset += pack.write(record)
    return {name: stored for name, stored in ((payload, DATA), (label, LABEL)) if name is not None}


def _roles(fields: Mapping[str, Field]) -> tuple[str | None, str | None]:
    """The payload's field and the label's: the one most like a label comes last."""
    numbers = [name for name, field in fields.items() if field.kind in ("array", "class")]
    numbers.sort(key=lambda name: (fields[name].kind == "class", name == LABEL, -len(fields[name].shape)))
    for name in numbers:
        writing.check_flat(TARGET, name, fields[name])
    label = numbers[-1] if numbers and (len(fields) > 1 or fields[numbers[0]].kind == "class") else None
    others = sorted((name for name in fields if name != label), key=lambda name: fields[name].kind != "image")
    if len(others) > 1:
        cause = "a record is one payload and one label"
        raise writing.refusal(TARGET, others[1], fields[others[1]], cause, "Export to tfrecord, webdataset or parquet")
    return others[0] if others else None, label


def _check_labels(ds: Dataset, name: str, out: Destination) -> None:
    field = ds.fields[name]
    if field.dtype.kind == "c":
        raise writing.refusal(TARGET, name, field, "labels are float32", "Export to webdataset")
    if np.can_cast(field.dtype, _FLOAT32) and all(field.shape):
        return
    for batch in out.batches(ds.select(name), encoded=False):
        values, counts = writing.flattened(batch[name])
        with np.errstate(all="ignore"):
            is_lost = (values.astype(_FLOAT32).astype(values.dtype) != values) & (values == values)
        if is_lost.any():
            cause = f"labels are float32, which rounds {values[is_lost.argmax()]}"
            raise writing.refusal(TARGET, name, field, cause)
        if not counts.all():
            raise writing.refusal(TARGET, name, field, "a label cannot be empty")


def _records(ds: Dataset, out: Destination, payload: str | None, label: str | None) -> Iterator[bytes]:
    key = 0
    for batch in out.batches(ds, encoded=True):
        rows = len(next(iter(batch.values())))
        contents, scalars, vectors = [b""] * rows, [0.0] * rows, [b""] * rows
        if payload is not None:
            field = ds.fields[payload]
            contents = writing.row_bytes(batch[payload], field.dtype if field.kind in ("array", "class") else None)
        if label is not None and ds.fields[label].shape:
            vectors = writing.row_bytes(batch[label], _FLOAT32)
        elif label is not None:
            scalars = np.asarray(batch[label], _FLOAT32).tolist()
        for scalar, vector, content in zip(scalars, vectors, contents, strict=True):
            record = HEADER.pack(len(vector) // 4, scalar, key, 0) + vector + content
            if len(record) >> LENGTH_BITS:
                raise Error(f"Row {key} takes {len(record):,} bytes, and a RecordIO record holds under 512 MiB.")
            yield framed(record)
            key += 1
