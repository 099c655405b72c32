"""Reading every record, to find the bad ones."""

import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from batchline.codecs.video.column import for_reports
from batchline.core.errors import Error
from batchline.core.ragged import Values
from batchline.core.rows import Rows, fixed_keys
from batchline.core.scan import scan
from batchline.dataset.dataset import Dataset
from batchline.formats.file_index import paths_of
from batchline.loader.recovery import read_readable
from batchline.opening.catalog import SourceCatalog
from batchline.opening.recipe import files_read


class Problem(NamedTuple):
    """One thing that `batchline check` found wrong, and where."""

    split: str | None
    row: int | None
    field: str | None
    cause: str


class Inspection:
    """Finds the problems of one split after another, and keeps what it has seen of them all."""

    def __init__(self) -> None:
        self.rows = 0
        self.rates: dict[str, set[int]] = {}  # by audio field

    def problems(self, ds: Dataset, split: str | None = None) -> Iterator[Problem]:
        """Each bad record in row order. A fault of a whole file comes once, at the first row that meets it."""
        self.rows += len(ds)
        file_faults: set[str] = set()
        for found in scan(ds, lambda rows: self._check(ds, rows), description=f"Checking {split or 'rows'}"):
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
            f"The field {name!r} has several sample rates: {', '.join(map(str, sorted(rates)))} Hz. "
            "Give its clips one with bl.Resample."
            for name, rates in self.rates.items()
            if len(rates) > 1
        ]

    def _check(self, ds: Dataset, rows: Rows) -> list[tuple[Error, bool]]:
        try:
            readable, batch, errors = read_readable(
                Dataset(for_reports(ds.columns), ids=ds.ids), rows, fixed_keys(len(rows))
            )
        except Error as error:
            if len(rows) == 1:
                return [(error.with_traceback(None), True)]
            return [found for row in np.split(rows, len(rows)) for found in self._check(ds, row)]
        for name, field in ds.fields.items():
            if field.kind == "audio":
                self.rates.setdefault(name, set()).update([clip.rate for clip in batch[name]])
        bad = [*errors, *_unnamed_labels(ds, readable, batch)]
        return [(error, False) for error in sorted(bad, key=lambda error: error.row or 0)]


def unlisted_media(catalog: SourceCatalog, splits: Iterable[Dataset]) -> Iterator[str]:
    """The pictures and sounds below a metadata table, such as an export's, that none of the splits reads."""
    used = {file.name for split in catalog.split_names for file in catalog.data_files(split)}
    folders = tuple(found.listed.folder for found in catalog.contents.metadata if found.file.name in used)
    read = set(map(os.path.normpath, files_read(splits))) if folders else set()
    for run in catalog.contents.media:
        if run.folder.startswith(folders):
            files = run.tree.blobs(paths := paths_of([run]))
            yield from (paths[row] for row in range(len(files)) if os.path.normpath(files.where(row)) not in read)


def _unnamed_labels(ds: Dataset, rows: Rows, batch: dict[str, Values]) -> Iterator[Error]:
    """Labels that would index past the class names. -1 is the usual mark of an unlabelled row."""
    for name, field in ds.fields.items():
        if field.classes and not field.shape:
            labels = np.asarray(batch[name])
            for slot in np.flatnonzero((labels < -1) | (labels >= len(field.classes))):
                row = int(rows[slot])
                error = Error(
                    f"Row {row} ({ds.ids[row]}), field {name!r}: the label {labels[slot]} is none of the "
                    f"{len(field.classes):,} classes. Check the labels and the list of class names."
                )
                error.row, error.field = row, name
                yield error
