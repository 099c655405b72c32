"""Narrowing a split's rows by class, id or text."""

import functools
import threading
import unicodedata
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from batchline.codecs.media import KIND_OF_SUFFIX
from batchline.core.errors import unknown_name
from batchline.core.field import Field, class_name, main_field
from batchline.core.ragged import Values
from batchline.core.rows import Rows, fixed_keys
from batchline.core.scan import scan
from batchline.dataset.dataset import Dataset
from batchline.loader.recovery import read_readable
from batchline.viewer.abandon import holding, stop_if_abandoned

KEPT_SEARCHES = 3


class RowFilter(NamedTuple):
    """What the page narrows the rows by."""

    text: str = ""
    field: str = ""  # of `labels`
    labels: tuple[int, ...] = ()  # a row passes with any of them


class RowLabels(NamedTuple):
    """Each label of each row, once, in row order."""

    rows: Rows
    labels: Rows


class RowSearch:
    """Finds rows by reading only ids, labels and text. It keeps the labels, and the last few results."""

    def __init__(self, ds: Dataset) -> None:
        self.ds, fields = ds, ds.fields
        names = [name for name, field in fields.items() if _holds_labels(field)]
        self.class_fields = sorted(names, key=lambda name: name != main_field(fields, "class"))
        self.searched = [name for name, field in fields.items() if field.kind == "text" or _holds_ids(name, field)]
        self._labels: dict[str, RowLabels] = {}
        self._lock = threading.Lock()
        self.rows = functools.lru_cache(KEPT_SEARCHES)(self._rows)

    def balance(self, name: str) -> list[dict[str, Any]]:
        """Each class, with the number of rows that have it."""
        labels, counts = np.unique(self._row_labels(name).labels, return_counts=True)
        field, found = self.ds[name].field, dict(zip(labels.tolist(), counts.tolist(), strict=True))
        return [
            {"label": n, "name": "no label" if n == -1 else class_name(field, n), "rows": found.get(n, 0)}
            for n in sorted({*found, *range(len(field.classes or ()))})
        ]

    def _rows(self, wanted: RowFilter) -> Rows | range:
        if not (wanted.text or wanted.labels):
            return range(len(self.ds))
        passes = self._having_text(_folded(wanted.text)) if wanted.text else np.ones(len(self.ds), bool)
        if wanted.labels:
            passes &= self._having_labels(wanted.field, list(wanted.labels))
        return np.flatnonzero(passes)

    def _having_labels(self, name: str, labels: list[int]) -> Any:
        passes, found = np.zeros(len(self.ds), bool), self._row_labels(name)
        passes[found.rows[np.isin(found.labels, labels)]] = True
        return passes

    def _having_text(self, text: str) -> Any:
        passes = np.zeros(len(self.ds), bool)
        stem, _, suffix = text.rpartition(".")
        is_file_name = bool(stem) and f".{suffix}" in KIND_OF_SUFFIX
        for column in [self.ds.ids, *map(self.ds.__getitem__, self.searched)]:
            for rows, values in _readable(Dataset({"values": column})):
                if column.field.is_numeric:
                    passes[rows] |= np.asarray(values).astype(str) == text
                else:
                    lines = map("\n".join, values) if column.field.shape else values
                    ends = (stem,) if is_file_name and column is self.ds.ids else ()  # an id lacks its file's suffix
                    passes[rows] |= np.array([text in own or own.endswith(ends) for own in map(_folded, lines)], bool)
        for name in self.class_fields:
            if labels := [n for n, own in enumerate(self.ds[name].field.classes or ()) if text in _folded(own)]:
                passes |= self._having_labels(name, labels)
        return passes

    def _row_labels(self, name: str) -> RowLabels:
        if name not in self.class_fields:
            raise unknown_name("class field", name, self.class_fields)
        with holding(self._lock):
            if name not in self._labels:
                parts = [_label_pairs(*found) for found in _readable(self.ds.select(name))]
                self._labels[name] = RowLabels(*np.concatenate([np.zeros((2, 0), np.int64), *parts], 1))
            return self._labels[name]


def _readable(ds: Dataset) -> Iterator[tuple[Rows, Values]]:
    """The values of a dataset's one field, a run at a time. Rows that cannot be read match nothing."""
    for rows, batch, _ in scan(ds, lambda rows: read_readable(ds, rows, fixed_keys(len(rows))), threaded=False):
        stop_if_abandoned()
        yield rows, next(iter(batch.values()))


def _label_pairs(rows: Rows, values: Values) -> Rows:
    if isinstance(values, np.ndarray) and values.ndim == 1:
        return np.array([rows, values], np.int64)
    pairs = [(row, label) for row, own in zip(rows.tolist(), values, strict=True) for label in set(own.tolist())]
    return np.array(pairs, np.int64).reshape(-1, 2).T


def _holds_labels(field: Field) -> bool:
    return field.kind == "class" and len(field.shape) <= 1


def _holds_ids(name: str, field: Field) -> bool:
    return name.lower().rpartition("_")[2] == "id" and field.dtype.kind in "iu" and not field.shape


def _folded(text: str) -> str:
    """Some file systems store an accent apart from its letter."""
    return text.lower() if text.isascii() else unicodedata.normalize("NFC", text.casefold())
