"""From a file's named arrays to splits and columns, for NumPy and HDF5 files."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from batchline.core.column import Column
from batchline.core.errors import Error, listed, unknown_name
from batchline.core.field import looks_like_image
from batchline.dataset.dataset import Dataset
from batchline.formats.base import Source
from batchline.formats.split_names import SPLITS, in_order
from batchline.formats.stored_arrays import StoredArray, check_same_length, records_of
from batchline.storage.record_fields import RecordField, RecordLabels, RecordTexts
from batchline.storage.records import Records

LABEL_NAMES = ("label", "labels", "y", "target", "targets")
CLASS_LIST_NAMES = ("classes", "class_names", "label_names", "target_names", "list_classes")
UNNAMED = "data"
_SPLIT = re.compile(
    rf"(?P<before>(?:.*[\W_])?[xy]?)(?P<split>{'|'.join(SPLITS)})(?:_?set)?(?P<after>[xy]?(?:[\W_].*)?)", re.IGNORECASE
)

# An array that cannot be read is the error to raise if it is wanted.
Arrays = Mapping[str, StoredArray | Error]


def split_and_field(name: str) -> tuple[str | None, str]:
    """("train", "x") for "x_train", "train/x" and "xtrain"."""
    if (match := _SPLIT.fullmatch(name)) is None:
        return None, name
    rest = (part.strip("_-./ ") for part in match.group("before", "after"))
    return SPLITS.get(match["split"].lower()), "_".join(filter(None, rest)) or UNNAMED


def splits(names: Iterable[str]) -> list[str]:
    return in_order({split for split, _ in _placed(names).values() if split})


def open(source: Source, files: Sequence[Arrays], wanted: Sequence[str] | None) -> Dataset:
    """The rows of each file in turn. `wanted` names the arrays or fields to keep."""
    if isinstance(wanted, str):
        wanted = [wanted]
    if not isinstance(wanted, list | tuple | None):
        raise Error(f"arrays= takes a list of names, not {wanted!r:.80}.")
    chosen = [_choose(arrays, source, wanted) for arrays in files]
    if not chosen[0][0]:
        raise Error(f"{source.files[0].name} holds no array with rows.")
    return dataset([fields for fields, _ in chosen], source, chosen[0][1])


def dataset(parts: Sequence[Mapping[str, StoredArray]], source: Source, classes: list[str] | None = None) -> Dataset:
    """The rows of each part in turn."""
    for part in parts:
        if part.keys() != parts[0].keys():
            raise Error(
                f"The arrays {listed(array.name for array in part.values())} do not continue "
                f"{listed(array.name for array in parts[0].values())}, as their fields differ. Open them apart."
            )
        check_same_length(list(part.values()), "Open only those that belong together: see arrays= for one file's.")
    columns: dict[str, Column] = {}
    ids = []
    for name, first in parts[0].items():
        records = records_of([part[name] for part in parts])
        ids.append(records.ids())
        leaves = list(_leaves(name if len(parts[0]) > 1 or not first.dtype.names else "", first.dtype, first, 0))
        for field, dtype, shape, offset in leaves:
            is_label = field == source.label if source.label else field.lower() in LABEL_NAMES
            column = _column(records, dtype, shape, offset, classes, is_label)
            is_named_label = is_label and column.field.kind == "text" and not source.label and "label" not in parts[0]
            columns["label" if is_named_label and "label" not in columns else field] = column
    return Dataset(columns, ids=ids[0])


def _placed(names: Iterable[str]) -> dict[str, tuple[str | None, str]]:
    """Each array's split and field."""
    placed = {name: split_and_field(name) for name in names}
    found = {split for split, _ in placed.values()}
    if found.isdisjoint(("train", "test")):  # "std_dev" and "extra" alone name no split
        return {name: (None, name) for name in placed}
    fields = {field for split, field in placed.values() if split}
    # Beside "x_test", a bare "x" is the training data.
    bare = {name: ("train", name) for name, (split, _) in placed.items() if split is None and name in fields}
    return placed if "train" in found else placed | bare


def _choose(
    arrays: Arrays, source: Source, wanted: Sequence[str] | None
) -> tuple[dict[str, StoredArray], list[str] | None]:
    """One split's arrays by field, and the class names if the file lists them."""
    placed = _placed(arrays)
    has_splits = any(split for split, _ in placed.values())
    names = [name for name, (split, _) in placed.items() if split in (None, source.split)]
    for name in wanted or ():
        if name not in placed and name not in (field for _, field in placed.values()):
            raise unknown_name("array", name, placed)
    if wanted is not None:
        names = [name for name in names if name in wanted or placed[name][1] in wanted]
    chosen: dict[str, StoredArray] = {}
    is_own = {name: not (placed[name][0] is None if has_splits else name in CLASS_LIST_NAMES) for name in names}
    for name in filter(is_own.get, names):
        if isinstance(array := arrays[name], Error):
            raise array
        if array.shape:
            chosen[name if placed[name][1] in chosen else placed[name][1]] = array
    counts = {array.rows for array in chosen.values()}
    for name in names:  # what describes the whole file is a field only if it has a value for each row
        array = arrays[name]
        if not is_own[name] and isinstance(array, StoredArray) and counts <= set(array.shape[:1]) and array.shape:
            chosen.setdefault(name, array)
    if list(chosen) == ["arr_0"]:
        chosen = {UNNAMED: chosen["arr_0"]}
    return chosen, _class_names(arrays[name] for name in CLASS_LIST_NAMES if name in arrays and name not in chosen)


def _class_names(lists: Iterable[StoredArray | Error]) -> list[str] | None:
    for array in lists:
        if isinstance(array, StoredArray) and array.dtype.kind in "SU" and len(array.shape) == 1:
            return list(RecordTexts(records_of([array]), array.dtype))
    return None


def _leaves(
    name: str, dtype: np.dtype[Any], array: StoredArray, offset: int
) -> Iterator[tuple[str, np.dtype[Any], tuple[int, ...], int]]:
    """The name, dtype, shape and offset of the array's values, or of each member if it is structured."""
    shape = array.shape[1:] + dtype.shape
    if dtype.fields is not None and not shape:
        for member, (inner, start, *_) in dtype.fields.items():
            yield from _leaves(f"{name}.{member}".removeprefix("."), inner, array, offset + start)
    elif dtype.base.kind in "biufc" or (dtype.kind in "SU" and not shape):
        yield name, dtype.base, shape, offset
    else:
        raise Error(
            f"{array.name} holds {dtype!s:.80} with rows of shape {shape}, which is neither numbers nor one text "
            "a row. Save it again as numbers, or leave it out with arrays=."
        )


def _column(
    records: Records,
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    offset: int,
    classes: list[str] | None,
    is_label: bool,
) -> Column:
    if dtype.kind in "SU":
        return RecordTexts(records, dtype, offset=offset)
    if is_label and shape in ((), (1,)) and np.can_cast(dtype, np.int64):
        return RecordLabels(records, dtype, offset=offset, classes=classes)
    return RecordField(
        records, dtype, shape, offset=offset, kind="image" if looks_like_image(dtype, shape) else "array"
    )
