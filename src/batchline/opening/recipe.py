"""Pickling an opened dataset as the call that opened it."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from batchline.codecs.encoded import Encoded
from batchline.core.errors import Error
from batchline.dataset.dataset import Dataset
from batchline.storage.remote_addresses import without_credentials


@dataclass(frozen=True, eq=False, repr=False)
class Recipe:
    """Unpickles as the Dataset. All of a dataset's columns refer to one recipe, so a pickle opens it once."""

    open: Callable[..., Dataset]
    source: str | list[str]
    arguments: dict[str, Any]
    signature: str  # of the files as they were
    paths: list[str]  # the files and folders that hold the data

    def __reduce__(self) -> tuple[Callable[..., Dataset], tuple[Any, ...]]:
        return _reopen, (self.open, self.source, self.arguments, self.signature)

    def attach(self, ds: Dataset) -> Dataset:
        ds.ids.origin = getattr, (self, "ids")
        for name, column in ds.columns.items():
            column.origin = operator.getitem, (self, name)
            if isinstance(column, Encoded):
                column.blobs.origin = getattr, (column, "blobs")
        return ds


def recipes(ds: Dataset) -> list[Recipe]:
    """Those behind any view of opened datasets."""
    origins = (inner.origin for column in (*ds.columns.values(), ds.ids) for inner in column.walk())
    return list(dict.fromkeys(origin[1][0] for origin in origins if origin and isinstance(origin[1][0], Recipe)))


def _reopen(
    open: Callable[..., Dataset], source: str | list[str], arguments: dict[str, Any], signature: str
) -> Dataset:
    ds = open(source, **arguments)
    if recipes(ds)[0].signature != signature:
        name = without_credentials(str(source))
        raise Error(f"The data in {name:.200} has changed since this dataset was pickled. Open it again.")
    return ds
