"""Reading on past bad records."""

import numpy as np

from batchline.core.errors import RecordError
from batchline.core.rows import Keys, Rows, Values
from batchline.dataset.dataset import Dataset


def read_readable(ds: Dataset, rows: Rows, keys: Keys) -> tuple[Rows, dict[str, Values], list[RecordError]]:
    """The rows that can be read, their values, and an error for each of the others."""
    try:
        return rows, ds.read(rows, keys), []
    except RecordError:
        errors = bad_slots(ds, rows, keys)
    rows, keys = np.delete(rows, list(errors)), np.delete(keys, list(errors))
    return rows, ds.read(rows, keys), list(errors.values())


def bad_slots(ds: Dataset, rows: Rows, keys: Keys) -> dict[int, RecordError]:
    """The error of each position in the batch whose row cannot be read."""
    errors = {}
    for slot in range(len(rows)):
        try:
            ds.read(rows[slot : slot + 1], keys[slot : slot + 1])
        except RecordError as error:
            # A traceback would keep the batch's memory alive for as long as the error is kept.
            error.__cause__ = error.__context__ = None
            errors[slot] = error.with_traceback(None)
    return errors
