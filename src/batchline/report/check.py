"""Reading every record, to find the bad ones."""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchline.codecs.video.column import for_reports
from batchline.core.errors import Error
from batchline.core.ragged import Values
from batchline.core.rows import Rows, fixed_keys
from batchline.core.scan import scan
from batchline.dataset import links
from batchline.dataset.dataset import Dataset
from batchline.formats.file_index import paths_of
from batchline.loader.recovery import read_readable
from batchline.opening.catalog import SourceCatalog
from batchline.opening.recipe import files_read

OVERHANG = 1.5  # pixels by which rounding, or counting from 1, takes a sound box over the edge


class Problem(NamedTuple):
    """One thing that `batchline check` found wrong, and where."""

    split: str | None
    row: int | None
    field: str | None
    cause: str


class Inspection:
    """Finds the problems of one split after another, and keeps what it has seen of them all.

    `on_batch(split, rows, batch)` is called on worker threads with the rows that could be read, in place of a progress
    bar. What it raises ends the pass.
    """

    def __init__(self, on_batch: Callable[[str | None, Rows, dict[str, Values]], None] | None = None) -> None:
        self.rows, self.on_batch = 0, on_batch
        self.rates: dict[str, set[int]] = {}  # by audio field
        self.channels: dict[str, set[int]] = {}

    def problems(self, ds: Dataset, split: str | None = None) -> Iterator[Problem]:
        """Each bad record in row order. A fault of a whole file comes once, at the first row that meets it."""
        self.rows += len(ds)
        ds = Dataset(links.with_mask(ds.columns), ids=ds.ids)
        file_faults: set[str] = set()
        description = "" if self.on_batch else f"Checking {split or 'rows'}"
        for found in scan(ds, lambda rows: self._check(ds, split, rows), description=description):
            for error, is_of_file in found:
                cause = str(error)
                fault = cause.partition(": ")[2]  # less the row's number
                if fault not in file_faults:
                    yield Problem(split, error.row, error.field, cause)
                if is_of_file:
                    file_faults.add(fault)

    def notes(self) -> list[str]:
        """What is no fault of any record, but matters before training."""
        return [
            f"The field {name!r} has several {what}: {', '.join(map(str, sorted(values)))}{unit}. "
            f"Give its clips one with bl.{op}."
            for seen, what, unit, op in [
                (self.rates, "sample rates", " Hz", "Resample"),
                (self.channels, "channel counts", "", "Mono"),
            ]
            for name, values in seen.items()
            if len(values) > 1
        ]

    def _check(self, ds: Dataset, split: str | None, rows: Rows) -> list[tuple[Error, bool]]:
        try:
            readable, batch, errors = read_readable(
                Dataset(for_reports(ds.columns), ids=ds.ids), rows, fixed_keys(len(rows))
            )
        except Error as error:
            if len(rows) == 1:
                error.row = int(rows[0])
                return [(error.with_traceback(None), True)]
            return [found for row in np.split(rows, len(rows)) for found in self._check(ds, split, row)]
        if self.on_batch:
            self.on_batch(split, readable, batch)
        for name, field in ds.fields.items():
            if field.kind == "audio":
                self.rates.setdefault(name, set()).update([clip.rate for clip in batch[name]])
                self.channels.setdefault(name, set()).update([math.prod(clip.stored.shape[1:]) for clip in batch[name]])
        bad = [*errors, *_unnamed_labels(ds, readable, batch), *_misplaced(ds, readable, batch)]
        return [(error, False) for error in sorted(bad, key=lambda error: error.row or 0)]


def unlisted_media(catalog: SourceCatalog, splits: Iterable[Dataset]) -> Iterator[str]:
    """The pictures and sounds below a metadata table, such as an export's, that none of the splits reads."""
    used = {file.name for split in catalog.split_names for file in catalog.data_files(split)}
    folders = tuple(found.listed.folder for found in catalog.contents.metadata if found.file.name in used)
    read = set(map(os.path.normpath, files_read(splits))) if folders else set()
    below = [run for run in catalog.contents.media if run.folder.startswith(folders)]
    for run in [*below, *catalog.contents.exported_media]:
        files = run.tree.blobs(paths := paths_of([run]))
        yield from (paths[row] for row in range(len(files)) if os.path.normpath(files.where(row)) not in read)


def _unnamed_labels(ds: Dataset, rows: Rows, batch: dict[str, Values]) -> Iterator[Error]:
    """Labels that would index past the class names. -1 is the usual mark of an unlabelled row."""
    for name, field in ds.fields.items():
        if field.classes and not field.shape:
            labels = np.asarray(batch[name])
            for slot in np.flatnonzero((labels < -1) | (labels >= len(field.classes))):
                cause = f"the label {labels[slot]} is none of the {len(field.classes):,} classes."
                yield _fault(ds, int(rows[slot]), name, f"{cause} Check the labels and the list of class names.")


def _misplaced(ds: Dataset, rows: Rows, batch: dict[str, Values]) -> Iterator[Error]:
    """Masks of another size than their image, boxes outside it, and entries that are not one a box."""
    fields = ds.fields
    for name, image in links.images_of(ds.columns).items():
        # These import every image op, which only annotated datasets need.
        from batchline.ops.image.fields import AxisOrder
        from batchline.ops.image.mask_ops import misfit
        from batchline.ops.image.sizes import sizes_of

        if image not in fields or not AxisOrder.if_clear(fields[image]):
            continue
        for row, value, size in zip(rows.tolist(), batch[name], sizes_of(batch[image], fields[image]), strict=True):
            if fields[name].kind == "boxes" and (cause := _stray_box(value, size)):
                yield _fault(ds, row, name, cause)
            if (
                fields[name].kind == "mask"
                and value.size
                and ((own := sizes_of([value], fields[name])[0]) != size).any()
            ):
                yield _fault(ds, row, name, misfit(own, size))
    for name, field in fields.items():
        if field.link.boxes not in batch:
            continue
        for row, entries, boxes in zip(rows.tolist(), batch[name], batch[field.link.boxes], strict=False):
            if len(entries) != len(boxes):
                yield _fault(ds, row, name, f"it has {len(entries)} entries for {len(boxes)} boxes. Give each box one.")


def _stray_box(boxes: NDArray[Any], size: Rows) -> str | None:
    low, high = boxes[:, :2], boxes[:, 2:]
    is_inside = (low >= -OVERHANG) & (low <= high) & (high <= size[::-1] + OVERHANG)
    for box in boxes[~is_inside.all(1)]:
        return (
            f"the box ({', '.join(f'{side:g}' for side in box)}) lies outside its picture of {size[1]} x {size[0]} "
            "pixels, or ends before it begins. Mend it, or check the format of the boxes and the size of the pictures."
        )
    return None


def _fault(ds: Dataset, row: int, name: str, cause: str) -> Error:
    error = Error(f"Row {row} ({ds.ids[row]}), field {name!r}: {cause}")
    error.row, error.field = row, name
    return error
