"""MXNet's iterator protocol."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from batchline.core.errors import Error, listed


class _NameAndShape(NamedTuple):
    name: str
    shape: tuple[int | None, ...]


class DataDesc(_NameAndShape):
    """A `(name, shape)` pair that also has a `dtype` and a `layout`."""

    dtype: Any
    layout: str | None

    def __new__(cls, name: str, shape: Any, dtype: Any = np.float32, layout: str | None = "NCHW") -> Self:
        desc = super().__new__(cls, name, shape)
        desc.dtype, desc.layout = dtype, layout
        return desc

    def __repr__(self) -> str:
        return f"DataDesc[{self.name},{self.shape},{self.dtype},{self.layout}]"

    @staticmethod
    def get_batch_axis(layout: str | None) -> int:
        """Where "N" stands in the layout: -1 if nowhere, and 0 if there is no layout."""
        return 0 if layout is None else layout.find("N")

    @staticmethod
    def get_list(shapes: Iterable[tuple[str, Any]], types: Iterable[tuple[str, Any]] | None) -> list["DataDesc"]:
        dtypes = dict(types or ())
        return [DataDesc(name, shape, dtypes.get(name, np.float32)) for name, shape in shapes]


@dataclass(eq=False, repr=False)
class DataBatch:
    """Lists of data and label arrays, whose last `pad` rows are filler. `index` holds the row numbers."""

    data: Sequence[Any] | None
    label: Sequence[Any] | None = None
    pad: int | None = None
    index: Any = None
    bucket_key: Any = None
    provide_data: Sequence[Any] | None = None
    provide_label: Sequence[Any] | None = None

    def __post_init__(self) -> None:
        for arrays in (self.data, self.label):
            if arrays is not None and not isinstance(arrays, list | tuple):
                raise Error("A DataBatch takes its data and labels as lists of arrays, even if there is only one.")

    def __repr__(self) -> str:
        data, label = ([tuple(np.shape(array)) for array in arrays or ()] for arrays in (self.data, self.label))
        return f"DataBatch: data shapes: {data} label shapes: {label}"


class DataIter:
    """The base of iterators. A subclass overrides `next`, or else `iter_next` and the `get*` methods.

    Whichever it overrides, the others work too. An iterator does not rewind until `reset`.
    """

    batch_size = 0
    _latest_batch = DataBatch(None, pad=0)

    def __init__(self, batch_size: int = 0) -> None:
        self.batch_size = batch_size

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> DataBatch:
        return self.next()

    def reset(self) -> None:
        """Go back to the start."""

    def next(self) -> DataBatch:
        if type(self).iter_next is DataIter.iter_next:
            raise Error(f"{type(self).__name__} must override next, or else iter_next and getdata.")
        if not self.iter_next():
            raise StopIteration
        known = self._latest_batch
        extras = known.bucket_key, known.provide_data, known.provide_label
        return DataBatch(self.getdata(), self.getlabel(), self.getpad(), self.getindex(), *extras)

    def iter_next(self) -> bool:
        """Move to the next batch, and say whether there is one."""
        try:
            self._latest_batch = next(self)
        except StopIteration:
            return False
        return True

    def getdata(self) -> Sequence[Any] | None:
        return self._latest_batch.data

    def getlabel(self) -> Sequence[Any] | None:
        return self._latest_batch.label

    def getpad(self) -> int | None:
        return self._latest_batch.pad

    def getindex(self) -> Any:
        return self._latest_batch.index


class UnknownArgumentError(Error, TypeError):
    """MXNet ignores a misspelt argument, and so trains on other data than was meant."""


def refuse_unknown(iterator: DataIter, arguments: Mapping[str, Any], harmless: Iterable[str] = ()) -> None:
    if unknown := sorted(set(arguments) - set(harmless)):
        raise UnknownArgumentError(
            f"{type(iterator).__name__} does not take {listed(unknown)}. For what it lacks, "
            "map ops on a Dataset and wrap its Loader in LoaderIter."
        )
