"""Reading a dataset on past bad records."""

from typing import Any

import numpy as np

from batchline.core.errors import Error, RecordError
from batchline.core.recovery import bad_slots
from batchline.core.rows import Keys, Rows
from batchline.dataset.dataset import Dataset

SKIPPABLE_SHARE, SKIPPABLE_ROWS = 0.01, 10


def read_readable(ds: Dataset, rows: Rows, keys: Keys) -> tuple[Rows, dict[str, Any], list[RecordError]]:
    """The rows that can be read, their values, and an error for each of the others."""
    try:
        return rows, ds.read(rows, keys), []
    except RecordError:
        pass  # out of the handler, the failed read's memory is free
    errors = bad_rows(ds, rows, keys)
    rows, keys = np.delete(rows, list(errors)), np.delete(keys, list(errors))
    return rows, ds.read(rows, keys), list(errors.values())


def bad_rows(ds: Dataset, rows: Rows, keys: Keys) -> dict[int, RecordError]:
    """The error of each position in the batch whose row cannot be read."""
    return dict(bad_slots(lambda part: ds.read(rows[part], keys[part]), len(rows), RecordError, most=1))


def note_skipped(errors: list[RecordError], skipped: list[RecordError], failed: set[int | None], rows: float) -> None:
    """Add new bad rows to all those `skipped`, and to those that `failed` among an epoch's `rows`, up to a limit."""
    known = {error.row for error in skipped}
    skipped += {error.row: error for error in errors if error.row not in known}.values()
    failed.update(error.row for error in errors)
    if len(failed) > max(SKIPPABLE_ROWS, SKIPPABLE_SHARE * rows):
        raise Error(
            f"{len(failed):,} rows have failed in this epoch, which is over {SKIPPABLE_SHARE:.0%} of it and too "
            f"many to skip. `batchline check` lists them all. The latest: {errors[-1]}"
        )
