"""What a dataset holds, from one pass over it: class balance, value ranges, sizes and duplicates."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from dataclasses import field as default
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.codecs.video.column import for_reports
from batchline.core.errors import Error, RecordError
from batchline.core.field import Field, class_name
from batchline.core.progress import progress
from batchline.core.ragged import Values
from batchline.core.rows import Rows, fixed_keys
from batchline.core.scan import scan
from batchline.dataset.dataset import Dataset
from batchline.dataset.parts import Splits
from batchline.loader.recovery import read_readable
from batchline.report.duplicates import DuplicateFinder, Matches, id_lines, plain_values

Report = dict[str, Any]

BLOCK = 1 << 16  # values at a time, which fit the processor's cache as float64
EXAMPLES = 10


def dataset_stats(
    splits: Splits, *, near_duplicates: bool = False, id_files: Mapping[str | None, Path] | None = None
) -> Report:
    """The report of `batchline stats`: figures for each field of each split, and the duplicates.

    The ids of a split's duplicates are written to its file in `id_files`.
    """
    finder = DuplicateFinder(splits, near=near_duplicates)
    report = {"splits": [_split_stats(ds, split, finder) for split, ds in splits.items()]}
    with progress("Comparing rows", None) as advance:
        matches = finder.matches(advance)
    report["duplicates"] = [_matches_report(splits, found) for found in matches if not found.is_near]
    if near_duplicates:
        report["near_duplicates"] = [_matches_report(splits, found) for found in matches if found.is_near]
    if id_files:
        report["saved_ids"] = [_save_ids(splits[split], split, matches, file) for split, file in id_files.items()]
    return report


def _save_ids(ds: Dataset, split: str | None, matches: list[Matches], file: Path) -> Report:
    """A split without duplicates gets an empty list, so that none of an earlier run is left."""
    rows = np.unique(np.concatenate([np.arange(0), *(found.rows for found in matches if found.split == split)]))
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(id_lines(ds, rows))
    except OSError as error:
        raise Error(f"{file} cannot be written: {error.strerror}. Give --save-ids another folder.") from error
    return {"split": split, "file": str(file), "rows": len(rows)}


def _matches_report(splits: Splits, found: Matches) -> Report:
    def pairs(slots: Iterable[int]) -> list[Report]:
        return [
            {
                "row": (row := int(found.rows[slot])),
                "same_as_row": (same_as_row := int(found.same_as_rows[slot])),
                "id": splits[found.split].ids[row],
                "same_as_id": splits[found.same_as_split].ids[same_as_row],
            }
            for slot in slots
        ]

    relabelled = np.flatnonzero(found.labels_differ)
    return {
        "split": found.split,
        "same_as_split": found.same_as_split,
        "rows": len(found.rows),
        "examples": pairs(range(len(found.rows))[:EXAMPLES]),
        "labels_differ": {"rows": len(relabelled), "examples": pairs(relabelled[:EXAMPLES])},
    }


@dataclass(frozen=True)
class Moments:
    """Count, mean, spread and range of some numbers, by channel. Those of parts add up to those of the whole."""

    count: int
    mean: NDArray[np.float64]
    squares: NDArray[np.float64]  # summed about the mean, so that a large offset loses no precision
    low: float
    high: float

    def __add__(self, other: "Moments") -> "Moments":
        count, step = self.count + other.count, other.mean - self.mean
        return Moments(
            count,
            self.mean + step * (other.count / count),
            self.squares + other.squares + step**2 * (self.count * other.count / count),
            float(np.minimum(self.low, other.low)),
            float(np.maximum(self.high, other.high)),
        )

    @property
    def std(self) -> NDArray[np.float64]:
        return np.sqrt(self.squares / self.count)


def moments_of(values: NDArray[Any], channels: int) -> Moments:
    """`values` holds at least one, with the channels on its last axis."""
    pixels = values.reshape(-1, channels)
    step = math.ceil(BLOCK / channels)
    first, *rest = (_of_block(pixels[start : start + step]) for start in range(0, len(pixels), step))
    return sum(rest, first)


def _of_block(pixels: NDArray[Any]) -> Moments:
    planes = pixels.T.astype(np.float64, order="C")
    mean = planes.mean(1)
    planes -= mean[:, None]
    return Moments(len(pixels), mean, np.einsum("ij,ij->i", planes, planes), float(pixels.min()), float(pixels.max()))


@dataclass
class _Tally:
    """What has been seen of one field."""

    labels: Counter[int] = default(default_factory=Counter)
    rates: Counter[int] = default(default_factory=Counter)
    moments: dict[int, Moments] = default(default_factory=dict)  # by the number of channels
    sizes: dict[str, Moments] = default(default_factory=dict)  # by what is measured

    def add(self, other: "_Tally") -> None:
        self.labels.update(other.labels)
        self.rates.update(other.rates)
        for channels, moments in other.moments.items():
            _merge(self.moments, channels, moments)
        for name, moments in other.sizes.items():
            _merge(self.sizes, name, moments)


def _merge(totals: dict[Any, Moments], key: object, moments: Moments) -> None:
    totals[key] = totals[key] + moments if key in totals else moments


def _split_stats(ds: Dataset, split: str | None, finder: DuplicateFinder) -> Report:
    def read(names: Iterable[str], rows: Rows) -> tuple[Rows, dict[str, Values], list[RecordError]]:
        return read_readable(Dataset(for_reports(ds.select(*names).columns), ids=ds.ids), rows, fixed_keys(len(rows)))

    def measure(rows: Rows) -> tuple[int, dict[str, _Tally]]:
        readable, batch, errors = read(ds.fields, rows)
        finder.add(split, readable, batch)
        if errors:  # an empty cell must not keep the rest of its row out of the figures
            batch = {name: read([name], rows)[1][name] for name in ds.fields}
        with np.errstate(all="ignore"):
            return len(errors), {name: _tally(ds[name].field, values) for name, values in batch.items() if len(values)}

    totals, unreadable = {name: _Tally() for name in ds.fields}, 0
    with np.errstate(all="ignore"):
        for failed, tallies in scan(ds, measure, description=f"Measuring {split or 'rows'}"):
            unreadable += failed
            for name, tally in tallies.items():
                totals[name].add(tally)
        fields = {name: _field_report(field, totals[name]) for name, field in ds.fields.items()}
    return {"name": split, "rows": len(ds), "unreadable": unreadable, "fields": fields}


def _tally(field: Field, values: Values) -> _Tally:
    if field.kind == "video":  # measured on a few frames of each
        tally = _Tally(sizes={"frames": moments_of(np.array([strip.length for strip in values]), 1)})
        for strip in (strip for strip in values if strip.length):
            tally.add(_tally(field.replace(kind="image", shape=field.shape[1:]), strip.frames))
        return tally
    rates = [clip.rate for clip in values] if field.kind == "audio" else []
    tally, values = _Tally(), plain_values(field, values)
    if field.kind == "class":
        flat = values if isinstance(values, np.ndarray) else np.concatenate([value.ravel() for value in values])
        labels, counts = np.unique(flat, return_counts=True)
        tally.labels.update(dict(zip(labels.tolist(), counts.tolist(), strict=True)))
    elif field.is_numeric and field.dtype.kind != "c":
        for channels, array in _by_channels(field, values).items():
            tally.moments[channels] = moments_of(array, channels)
    sizes: dict[str, Any] = {}
    if field.kind == "image":
        shapes = [values.shape[1:]] if isinstance(values, np.ndarray) else [value.shape for value in values]
        sides = [shape[1:] if field.channels_first else shape[:2] for shape in shapes]
        sizes["height"], sizes["width"] = zip(*sides, strict=True)
    elif rates and all(rates):
        tally.rates.update(rates)
        sizes["seconds"] = np.fromiter(map(len, values), np.int64) / rates
    elif not field.is_dense:
        sizes["length"] = [len(value) for value in values]
    tally.sizes = {name: moments_of(np.asarray(numbers), 1) for name, numbers in sizes.items()}
    return tally


def _by_channels(field: Field, values: Values) -> dict[int, NDArray[Any]]:
    """All values end to end, channels last. Only images have their channels told apart."""
    groups: dict[int, list[NDArray[Any]]] = {}
    for array in [values] if isinstance(values, np.ndarray) else [value[None] for value in values]:
        has_channels = field.kind == "image" and array.ndim == 4
        if has_channels and field.channels_first:
            array = np.moveaxis(array, 1, -1)
        if array.size:
            groups.setdefault(array.shape[-1] if has_channels else 1, []).append(array.ravel())
    return {channels: np.concatenate(arrays) for channels, arrays in groups.items()}


def _field_report(field: Field, tally: _Tally) -> Report:
    report: Report = {"kind": field.kind}
    if tally.labels:
        labels = sorted({*tally.labels, *range(len(field.classes or ()))})
        unit = "count" if field.shape else "rows"  # a row can have a label several times, as for each box
        report["classes"] = [{"label": n, "name": class_name(field, n), unit: tally.labels[n]} for n in labels]
    if len(tally.moments) == 1:
        (moments,) = tally.moments.values()
        scale = 255 if field.dtype == np.uint8 else 1  # as Normalize scales
        report["mean"] = [_number(mean / scale) for mean in moments.mean]
        report["std"] = [_number(std / scale) for std in moments.std]
        report["values"] = {"min": _number(moments.low), "max": _number(moments.high)}
    for name, moments in tally.sizes.items():
        report[name] = {"min": _number(moments.low), "mean": _number(moments.mean[0]), "max": _number(moments.high)}
    if tally.rates:
        report["rates"] = dict(sorted(tally.rates.items()))
    return report


def _number(value: float) -> float | None:
    """JSON has no NaN."""
    if not math.isfinite(value):
        return None
    return int(value) if float(value).is_integer() else float(value)
