"""TensorFlow's TFRecord files, of Examples, SequenceExamples or anything else.

Opening makes one pass over every record, to find where each lies and what the features are like over all of them.
"""

import struct
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from batchline.core.column import Column
from batchline.core.errors import Error
from batchline.core.jit import Bytes
from batchline.core.labels import LabelColumn
from batchline.core.memory import RecordIds
from batchline.core.rows import Rows, Segments
from batchline.dataset.dataset import Dataset
from batchline.formats import description, payloads
from batchline.formats.arrays.stored_arrays import HeaderParts
from batchline.formats.base import Source
from batchline.formats.containers import offsets
from batchline.formats.containers.tfrecord import columns, scanners
from batchline.formats.containers.tfrecord.columns import (
    NO_NAMES,
    ExampleReader,
    FeatureNames,
    ParsedRecords,
    TfFeature,
    TfRecordPayloads,
)
from batchline.formats.containers.tfrecord.scanners import (
    BYTES_LIST,
    CONTEXT,
    COUNT,
    GOOD,
    HEADER_BYTES,
    INT64_LIST,
    KIND,
    LAST,
    NO_EXAMPLE,
    SEQUENCE,
    SIZE,
    WIDTH,
    checksum_fits,
)
from batchline.formats.containers.tfrecord.writing import is_raw_pixels, write
from batchline.formats.fill import fills_by_stored_name
from batchline.formats.payloads import SAMPLED_ROWS
from batchline.storage.cache import Arrays
from batchline.storage.files import File
from batchline.storage.scanning import Advance, scan_windows

__all__ = ["header", "open", "sniff", "write"]

RAW = "data"  # the field of payloads that are no Examples
LABEL_NAMES = ("label", "image/class/label", "cls")  # the first that is present is the class field
LABEL_KEYS = [bytes([CONTEXT]) + name.encode() for name in LABEL_NAMES]
MOST_FEATURES = 4096
MOST_CELLS = 1 << 17
HUGE = 1 << 62
NOT_READ = -HUGE  # in place of the label of a record that is damaged or has none


def sniff(file: File) -> bool:
    """Whether the file begins with a length and its checksum."""
    head: Any = file.head(HEADER_BYTES)
    return len(head) == HEADER_BYTES and checksum_fits(head, 0, 8)


def header(file: File) -> HeaderParts:
    """The parts of the first record's header, for `batchline info`."""
    (length,) = struct.unpack("<Q", file.head(8))
    return [(0, 8, f"length of the first record: {length:,}"), (8, 4, "masked CRC-32C of that length")]


def open(source: Source, *, parse: bool = True, lists: Sequence[str] = ()) -> Dataset:
    """Each feature is a field. With `parse=False`, or where the records are no Examples, they are one field.

    `lists` names features that are lists of any length, even where all records have equally many values.
    """
    files = source.files
    index = offsets.load("tfrecord", files, FeatureScanner(parse).scan, lambda shards: _index(files, shards), parse)
    description.check_rows(source, index["counts"].tolist())
    notes, records = offsets.unpack(index["notes"]), _records(files, index)
    features = [TfFeature(*feature) for feature in notes["features"]]
    ids = RecordIds([file.path for file in files], index["counts"].tolist())
    if not features:
        return Dataset({RAW: payloads.decoded(records, notes["kinds"][RAW])}, ids=ids)

    examples = ExampleReader(records, FeatureNames(feature.key for feature in features))
    kinds = dict.fromkeys(feature.name for feature in features) | notes["kinds"]
    fills = fills_by_stored_name(source.fill, kinds)
    varying = _declared_lists(source) | ({lists} if isinstance(lists, str) else set(lists))
    fields: dict[str, Column] = {}
    for feature in features:
        if feature.level == SEQUENCE or feature.name in varying:
            feature = feature._replace(length=None)
        name, fill = _free_name(feature.name, fields), fills.get(feature.name)
        if _is_string(feature):
            fields[name] = payloads.decoded(columns.FeatureStrings(examples, feature, fill), notes["kinds"][name])
        elif kinds[feature.name] == "class" and feature.length == 1:
            stored = columns.IndexedLabels(examples, feature, fill, index["labels"], index["unlabelled"])
            fields[name] = LabelColumn(stored, where=records.where)
        else:
            fields[name] = values = columns.FeatureLists(examples, feature, fill)
            if feature.level == SEQUENCE and _needs_step_sizes(feature):
                fields[_free_name(f"{name}_sizes", fields)] = columns.StepSizes(values)
    return Dataset(fields, ids=ids)


def _records(files: Sequence[File], index: Arrays) -> TfRecordPayloads:
    return TfRecordPayloads(files, offsets.file_numbers(index["counts"]), index["offsets"], index["sizes"])


def _is_string(feature: TfFeature) -> bool:
    return (feature.level, feature.kind, feature.length) == (CONTEXT, BYTES_LIST, 1)


def _needs_step_sizes(feature: TfFeature) -> bool:
    width = feature.width or 0
    return width < 1 or (width > 1 and feature.kind == BYTES_LIST)


def _declared_lists(source: Source) -> set[str]:
    """The features in which an empty list is a value, even if every other record has one same length."""
    exported = description.stored_fields(source) or {}
    kinds = "array", "class", "boxes", "points"
    lists = {name for name, field in exported.items() if field.kind in kinds or field.holds_instances}
    varying = {name for name in lists if None in exported[name].shape}
    filled = {name for name, value in source.fill.items() if isinstance(value, list) and not value}
    return filled | {name for name in varying if not is_raw_pixels(exported[name])}


def _free_name(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_list"
    return name


class _FeatureTally(NamedTuple):
    """The kinds and the range of sizes that one feature has been seen with."""

    votes: list[int]  # by kind
    lows: list[int]  # by the cell's column, over the records that have values
    highs: list[int]

    def merged(self, other: Self) -> "_FeatureTally":
        votes = [mine + theirs for mine, theirs in zip(self.votes, other.votes, strict=True)]
        return _FeatureTally(votes, list(map(min, self.lows, other.lows)), list(map(max, self.highs, other.highs)))

    def feature(self, key: bytes) -> TfFeature:
        count, width, size = (self.lows[at] if self.lows[at] == self.highs[at] else None for at in (COUNT, WIDTH, SIZE))
        kind = 1 + self.votes.index(max(self.votes))
        return TfFeature(key[0], key[1:].decode(errors="surrogateescape"), kind, count, width, size)


@dataclass
class TfRecordShard:
    """What the scan of one file found."""

    sizes: list[Rows] = field(default_factory=list)  # of records with their framing, window by window
    labels: list[NDArray[np.int64]] = field(default_factory=list)  # by record and label name
    tallies: dict[bytes, _FeatureTally] = field(default_factory=dict)
    holders: dict[bytes, list[int]] = field(default_factory=dict)  # a few records that have each feature
    parsed: int = 0
    examples: int = 0
    others: int = 0  # sound records that are no Examples

    @property
    def count(self) -> int:
        return sum(map(len, self.sizes))

    def add(self, parsed: ParsedRecords, names: FeatureNames) -> None:
        is_good = parsed.states == GOOD
        self.examples += int(is_good.sum())
        self.others += int((parsed.states == NO_EXAMPLE).sum())
        cells = np.ascontiguousarray(parsed.cells.transpose(2, 1, 0)[: LAST + 1])  # by column, name and record
        cells *= is_good
        has_values = cells[COUNT] > 0
        # An empty list has a say in the kind only where no record has values.
        weights = np.where(has_values, 1 << 20, 1)
        votes = np.stack([(weights * (cells[KIND] == kind)).sum(1) for kind in range(1, INT64_LIST + 1)], 1)
        lows = np.where(has_values, cells[:LAST], HUGE).min(2, initial=HUGE).T
        highs = np.where(has_values, cells[:LAST], -HUGE).max(2, initial=-HUGE).T
        _merge_into(
            self.tallies,
            zip(names.keys, map(_FeatureTally, votes.tolist(), lows.tolist(), highs.tolist()), strict=True),
        )
        for key, holds in zip(names.keys, has_values, strict=True):
            if len(holders := self.holders.setdefault(key, [])) < SAMPLED_ROWS:
                holders += (self.parsed + np.flatnonzero(holds)[:SAMPLED_ROWS]).tolist()
        self.parsed += len(is_good)

        labels = np.full((len(is_good), len(LABEL_KEYS)), NOT_READ)
        for column, key in enumerate(LABEL_KEYS):
            if key in names.keys:
                own = cells[:, names.keys.index(key)]
                labels[:, column] = np.where((own[KIND] == INT64_LIST) & (own[COUNT] == 1), own[LAST], NOT_READ)
        self.labels.append(labels)


class FeatureScanner:
    """Scans shards, on several threads at once. Names learnt from one shard save the next from learning them."""

    def __init__(self, parse: bool) -> None:
        self.parse, self.names = parse, NO_NAMES

    def scan(self, file: File, advance: Advance) -> TfRecordShard:
        shard = TfRecordShard()

        def visit(window: Bytes, offset: int) -> int:
            ends = np.empty(len(window) // scanners.FRAME_BYTES, np.int64)
            count, is_damaged = scanners.walk(window, ends)
            sizes = np.diff(ends[:count], prepend=0)
            shard.sizes.append(sizes)
            if is_damaged:
                raise Error(
                    f"{file.name}, record {shard.count} is damaged: the checksum of its length, at byte "
                    f"{offset + sizes.sum():,}, does not match. Download or copy the file again."
                )
            if self.parse:
                self._tally(file, shard, window, ends[:count] - sizes, sizes)
            return int(sizes.sum())

        if scan_windows(file, visit, advance) < file.size:
            raise Error(f"{file.name} is incomplete: it ends inside record {shard.count}. Download or copy it again.")
        return shard

    def _tally(self, file: File, shard: TfRecordShard, window: Bytes, starts: Rows, sizes: Rows) -> None:
        done = 0
        while done < len(starts):
            names = self.names
            part = slice(done, done + MOST_CELLS // (len(names.keys) + 1))
            parsed, unknown = names.parse(window, starts[part], sizes[part], strict=True)
            if len(parsed.states):
                shard.add(parsed, names)
                done += len(parsed.states)
            if unknown is not None:
                if len(names.keys) >= MOST_FEATURES:
                    raise Error(
                        f"{file.name} has over {MOST_FEATURES:,} feature names, too many to be fields. "
                        "To read its records as bytes, pass parse=False to bl.open."
                    )
                self.names = FeatureNames([*self.names.keys, unknown])


def _features_of(shards: Sequence[TfRecordShard]) -> list[TfFeature]:
    """The features of all shards together; none if the records are mostly no Examples."""
    tallies: dict[bytes, _FeatureTally] = {}
    if sum(shard.examples - shard.others for shard in shards) >= 0:
        for shard in shards:
            _merge_into(tallies, shard.tallies.items())
    return [tally.feature(key) for key, tally in sorted(tallies.items()) if any(tally.votes)]


def _merge_into(tallies: dict[bytes, _FeatureTally], more: Iterable[tuple[bytes, _FeatureTally]]) -> None:
    for key, tally in more:
        tallies[key] = tallies[key].merged(tally) if key in tallies else tally


def _index(files: Sequence[File], shards: list[TfRecordShard]) -> Arrays:
    sizes = [offsets.joined(shard.sizes) for shard in shards]
    index: Arrays = {
        "counts": np.array([len(part) for part in sizes]),
        "offsets": offsets.joined([part.cumsum(dtype=np.int64) - part for part in sizes]),
        "sizes": offsets.joined(sizes),
    }
    features, records = _features_of(shards), _records(files, index)
    examples = ExampleReader(records, FeatureNames(feature.key for feature in features))
    firsts = Segments(index["counts"].tolist()).starts[:-1]
    kinds = {} if features else {RAW: payloads.kind_of_rows(records, np.arange(len(records)))}
    for feature in filter(_is_string, features):
        rows = [
            first + row
            for first, shard in zip(firsts, shards, strict=True)
            for row in shard.holders.get(feature.key, ())
        ]
        kinds[feature.name] = payloads.kind_of_rows(
            columns.FeatureStrings(examples, feature, None), np.array(rows, np.int64)
        )

    scalars = {feature.key: feature.name for feature in features if (feature.kind, feature.length) == (INT64_LIST, 1)}
    label = next((key for key in LABEL_KEYS if key in scalars), None)
    if label is not None:
        kinds[scalars[label]] = "class"
        labels = np.concatenate([part[:, LABEL_KEYS.index(label)] for shard in shards for part in shard.labels])
        index["unlabelled"] = np.flatnonzero(labels == NOT_READ)
        labels[index["unlabelled"]] = 0
        index["labels"] = offsets.narrow(labels)
    return index | {"notes": offsets.pack({"features": features, "kinds": kinds})}
