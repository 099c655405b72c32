"""The Loader's `weights`, as one checked number a row."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.core.errors import Error, listed
from batchline.core.grouping import value_codes
from batchline.core.rows import chunks
from batchline.dataset.dataset import Dataset


def row_weights(ds: Dataset, weights: Any) -> NDArray[np.float64]:
    """A new array with the weight of each row, from one number a row or "balanced"."""
    if isinstance(weights, str) and weights == "balanced":
        return _balanced(ds)
    array = np.asarray(weights)
    if array.dtype.kind not in "biuf" or array.shape != (len(ds),):
        raise Error(f'weights must be "balanced" or one number for each of the {len(ds):,} rows, not {weights!r:.80}.')
    if len(bad := np.flatnonzero(~np.isfinite(array) | (array < 0))):
        raise Error(f"The weight of row {bad[0]} is {array[bad[0]]}. Weights must be finite, and 0 or more.")
    if not array.any():
        raise Error("All weights are 0, so no row can be drawn.")
    scaled = array.astype(np.float64)
    scaled /= array.max()  # so that the sum cannot overflow
    return scaled


def label_name(ds: Dataset, needed_by: str, remedy: str) -> str:
    """The field that tells each row's class."""
    names = [
        name for name, field in ds.fields.items() if not field.shape and (field.kind == "class" or name == "label")
    ]
    if "label" not in names and len(names) != 1:
        raise Error(
            f'{needed_by} needs one class field, or one named "label", and there are {listed(names) or "none"}. '
            + remedy
        )
    return "label" if "label" in names else names[0]


def _balanced(ds: Dataset) -> NDArray[np.float64]:
    remedy = 'Name the column of classes, as in bl.open(path, label="speaker"). After OneHot, pass one number a row.'
    codes, counts = value_codes(ds[label_name(ds, 'weights="balanced"', remedy)])
    weights = np.empty(len(ds))
    for part in chunks(len(ds)):
        weights[part] = 1 / counts[codes[part]]
    return weights
