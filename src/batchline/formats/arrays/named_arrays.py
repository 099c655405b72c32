"""From a file's named arrays to splits and columns, for NumPy and HDF5 files."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from batchline.core.column import Column
from batchline.core.errors import Error, listed, unknown_name
from batchline.core.field import looks_like_image
from batchline.dataset.dataset import Dataset
from batchline.formats.arrays.stored_arrays import StoredArray, check_same_length, records_of
from batchline.formats.base import Source
from batchline.formats.split_names import SPLITS, in_order
from batchline.storage.records import RecordField, Records, RecordTexts, record_labels

LABEL_NAMES = ("label", "labels", "y", "target", "targets")
CLASS_LIST_NAMES = ("classes", "class_names", "label_names", "target_names", "list_classes")
DEFAULT_FIELD = "data"
NAMELESS_ARRAY = "arr_0"  # what NumPy calls an array that is saved without a name
_SPLIT = re.compile(
    rf"(?P<before>(?:.*[\W_])?[xy]?)(?P<split>{'|'.join(SPLITS)})(?:_?set)?(?P<after>[xy]?(?:[\W_].*)?)", re.IGNORECASE
)

# An array that cannot be read is the error to raise if it is wanted.
NamedArrays = Mapping[str, StoredArray | Error]


class _RowMember(NamedTuple):
    """The values of a plain array, or one member of a structured one."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    offset: int  # within a row


def split_and_field(name: str) -> tuple[str | None, str]:
    """The split and the field in an array's name: ("train", "x") for "x_train", "train/x" and "xtrain"."""
    if (match := _SPLIT.fullmatch(name)) is None:
        return None, name
    rest = (part.strip("_-./ ") for part in match.group("before", "after"))
    return SPLITS.get(match["split"].lower()), "_".join(filter(None, rest)) or DEFAULT_FIELD


def splits(names: Iterable[str]) -> list[str]:
    """The splits that these names of arrays show."""
    return in_order({split for split, _ in _placed(names).values() if split})


def open(source: Source, files: Sequence[NamedArrays], wanted: Sequence[str] | None) -> Dataset:
    """The rows of each file in turn. `wanted` names the arrays or fields to keep."""
    if isinstance(wanted, str):
        wanted = [wanted]
    if not isinstance(wanted, list | tuple | None):
        raise Error(f"arrays= takes a list of names, not {wanted!r:.80}.")
    parts = [_fields(arrays, source.split, wanted) for arrays in files]
    if not parts[0]:
        raise Error(f"{source.files[0].name} holds no array with rows. Check that it is the file that you mean.")
    fields = {field: array for part in parts for field, array in part.items()}
    if all(len(part) == 1 for part in parts) and len(fields) == len(parts):  # a file for each field
        parts = [fields]
    return dataset(parts, source, _class_names(files[0], parts[0]))


def dataset(parts: Sequence[Mapping[str, StoredArray]], source: Source, classes: list[str] | None = None) -> Dataset:
    """A dataset of the rows of each part in turn. A part has an array for each field."""
    for part in parts:
        if part.keys() != parts[0].keys():
            raise Error(
                f"The arrays {listed(array.name for array in part.values())} do not continue "
                f"{listed(array.name for array in parts[0].values())}, as their fields differ. Open them apart."
            )
        check_same_length(list(part.values()), "Open only those that belong together: see arrays= for one file's.")
    records = {name: records_of([part[name] for part in parts]) for name in parts[0]}
    columns: dict[str, Column] = {}
    for name, array in parts[0].items():
        prefix = "" if array.dtype.names and len(records) == 1 else name
        for member in _members(prefix, array.dtype, array, 0):
            is_label = member.name == source.label if source.label else member.name.lower() in LABEL_NAMES
            columns[member.name] = _column(records[name], member, is_label, classes)
    return Dataset(columns, ids=next(iter(records.values())).ids())


def _placed(names: Iterable[str]) -> dict[str, tuple[str | None, str]]:
    """Each array's split and field."""
    placed = {name: split_and_field(name) for name in names}
    found = {split for split, _ in placed.values()}
    stored = {name: match["split"].lower() for name in placed if (match := _SPLIT.fullmatch(name))}
    # Splits that would fall together, as in "x_dev" beside "x_eval", keep their stored names.
    clashes = Counter(placed[name] for name in stored)
    shared = {split for (split, _), count in clashes.items() if count > 1}
    placed |= {name: (word, placed[name][1]) for name, word in stored.items() if placed[name][0] in shared}
    if found.isdisjoint(("train", "test")):  # "std_dev" and "extra" alone name no split
        return {name: (None, name) for name in placed}
    fields = {field for split, field in placed.values() if split}
    # Beside "x_test", a bare "x" is the training data.
    bare = {name: ("train", name) for name, (split, _) in placed.items() if split is None and name in fields}
    return placed if "train" in found else placed | bare


def _fields(arrays: NamedArrays, split: str | None, wanted: Sequence[str] | None) -> dict[str, StoredArray]:
    """One split's arrays, by field."""
    placed = _placed(arrays)
    known = {*placed, *(field for _, field in placed.values())}
    if unknown := [name for name in wanted or () if name not in known]:
        raise unknown_name("array", unknown[0], placed)
    has_splits = bool(held := splits(arrays))
    if split is None and len(held) == 1:  # the file is listed with those of other splits
        split = held[0]
    fields: dict[str, StoredArray] = {}
    extras: dict[str, StoredArray] = {}  # these may describe the whole file, and not its rows
    for name, (own, field) in placed.items():
        if own not in (None, split) or (wanted is not None and name not in wanted and field not in wanted):
            continue
        array, is_extra = arrays[name], own is None and (has_splits or name in CLASS_LIST_NAMES)
        if isinstance(array, Error) and not is_extra:
            raise array
        if isinstance(array, StoredArray) and array.shape and not (has_splits and name in CLASS_LIST_NAMES):
            (extras if is_extra else fields)[name if field in fields else field] = array
    counts = {array.rows for array in fields.values()}
    fields |= {name: array for name, array in extras.items() if counts <= {array.rows} and name not in fields}
    return {DEFAULT_FIELD: fields[NAMELESS_ARRAY]} if list(fields) == [NAMELESS_ARRAY] else fields


def _class_names(arrays: NamedArrays, fields: Mapping[str, StoredArray]) -> list[str] | None:
    for array in (arrays.get(name) for name in CLASS_LIST_NAMES if name not in fields):
        if isinstance(array, StoredArray) and array.dtype.kind in "SU" and len(array.shape) == 1:
            return list(RecordTexts(records_of([array]), array.dtype))
    return None


def _members(name: str, dtype: np.dtype[Any], array: StoredArray, offset: int) -> Iterator[_RowMember]:
    """The array's values, or each of their members if they are structured."""
    shape = array.shape[1:] + dtype.shape
    if dtype.names and dtype.fields and not shape:
        for member in dtype.names:
            inner, start = dtype.fields[member][:2]
            yield from _members(f"{name}.{member}" if name else member, inner, array, offset + start)
    elif dtype.base.kind in "biufc" or (dtype.kind in "SU" and not shape):
        yield _RowMember(name, dtype.base, shape, offset)
    else:
        raise Error(
            f"{array.name} holds {dtype!s:.80} with rows of shape {shape}, which is neither numbers nor one text "
            "a row. Save it again as numbers, or leave it out with arrays=."
        )


def _column(records: Records, member: _RowMember, is_label: bool, classes: list[str] | None) -> Column:
    _, dtype, shape, offset = member
    if dtype.kind in "SU":
        return RecordTexts(records, dtype, offset=offset)
    if is_label and math.prod(shape) == 1 and np.can_cast(dtype, np.int64):
        return record_labels(records, dtype, offset=offset, classes=classes)
    return RecordField(
        records, dtype, shape, offset=offset, kind="image" if looks_like_image(dtype, shape) else "array"
    )
