"""Choosing the class field, numbering its classes, and naming the lone media and class fields."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.codecs.media import MEDIA
from batchline.core.column import Column, DerivedColumn
from batchline.core.errors import Error, RecordError, listed, unknown_name
from batchline.core.field import Field
from batchline.core.labels import LabelColumn, are_whole
from batchline.core.rows import Keys, Rows
from batchline.dataset.combine import RenumberedLabels
from batchline.dataset.dataset import Dataset
from batchline.formats.labels import numbering, refuse_twin_spellings

LABEL, BOX_LABELS, MASK = "label", "labels", "mask"
DISPLACED_LABEL = "stored_label"
USUAL_NAMES = {kind: kind for kind in MEDIA} | {"class": LABEL}
SCAN_ROWS = 1 << 14

_Columns = dict[str, Column]


def with_classes(
    ds: Dataset,
    label: str | None,
    classes: list[str] | None,
    fill: Mapping[str, Any],
    labels: Callable[[str], Column],
    *,
    is_export: bool = False,
) -> Dataset:
    """`ds` with its class field numbered by `labels(stored name)`, and its lone fields under their usual names."""
    columns = {name: column if is_export else _heard(name, column) for name, column in ds.columns.items()}
    if name := _class_field(columns, label, may_guess=not is_export):
        columns[name] = labels(name)
    elif classes and _has_box_labels(columns):
        columns[BOX_LABELS] = _box_labels(columns[BOX_LABELS], classes)
    elif classes:
        raise Error(f"classes= needs a class field, and the fields are {listed(columns)}. Choose one with label=.")
    if label or not is_export:
        columns = _with_usual_names(columns if is_export else _with_mask(columns), name if label else None)
    for filled in fill.keys() - columns.keys() - ds.columns.keys():
        raise unknown_name("field", filled, ds.columns)
    return Dataset(columns, ids=ds.ids)


def _has_box_labels(columns: _Columns) -> bool:
    """Whether `labels` holds one class a box, and so is not the class of a row."""
    kinds = {name: column.field.kind for name, column in columns.items()}
    return kinds.get(BOX_LABELS) == "class" and bool(columns[BOX_LABELS].field.shape) and "boxes" in kinds.values()


def _box_labels(stored: Column, classes: list[str]) -> Column:
    names = stored.field.classes or classes
    places = _places(names, classes)
    return RenumberedLabels(stored, classes, np.array([places[name] for name in names], np.int64))


def renumbered(stored: Column, classes: list[str]) -> Column:
    """A class field, of a row or of its boxes, numbered by `classes`."""
    return _box_labels(stored, classes) if stored.field.shape else from_numbers(stored, classes)


def _with_mask(columns: _Columns) -> _Columns:
    """Picture files named `mask` beside an image are its masks."""
    images = [name for name, column in columns.items() if column.field.kind == "image"]
    if MASK not in images or len(images) < 2:
        return columns
    from batchline.codecs.image.masks import as_masks

    images.remove(MASK)
    masks = as_masks(columns[MASK], columns["image" if "image" in images else images[0]])
    return columns if masks is None else columns | {MASK: masks}


def checked_label(label: object) -> str | None:
    """The argument `label=`."""
    if not isinstance(label, str | None):
        raise Error(f"label= takes the name of a field, not {label!r:.80}.")
    return label


def fill_by_stored_name(fill: object, label: str | None) -> dict[str, Any]:
    """The argument `fill=`, in which "label" stands for the field that `label=` chose."""
    if not isinstance(fill := fill or {}, Mapping):
        raise Error(f'fill= takes a value for each field, as in fill={{"age": 0}}, not {fill!r:.80}.')
    return {label if label and name == LABEL else name: value for name, value in fill.items()}


def _class_field(columns: _Columns, label: str | None, may_guess: bool) -> str | None:
    """The stored name of the field that is to be the class field."""
    wanted = label or LABEL
    name = wanted if wanted in columns else next((name for name in columns if name.lower() == wanted.lower()), None)
    if label is not None:
        if name is None:
            raise unknown_name("field", label, columns)
        if not _could_be_classes(columns[name], "biuf"):
            raise Error(f"label={label!r} needs one name or whole number a row, and this is {columns[name].field}.")
        return name
    if name and (columns[name].field.kind == "class" or (may_guess and _seems_classes(columns[name]))):
        return name
    classes = [name for name, column in columns.items() if column.field.kind == "class"]
    return classes[0] if len(classes) == 1 and not _has_box_labels(columns) else None


def _could_be_classes(column: Column, dtype_kinds: str) -> bool:
    field = column.field
    return not field.is_numeric or (field.shape in ((), (1,)) and field.dtype.kind in dtype_kinds)


def holds_names(column: Column) -> bool:
    """Whether `named_codes` can read it."""
    return _could_be_classes(column, "i") and column.field.shape == ()


def _seems_classes(column: Column) -> bool:
    field = column.field
    if field.is_numeric and field.shape != ():
        return False
    try:
        if field.kind == "bytes":
            return all(value.decode().isprintable() for value in column[: SCAN_ROWS // 256])
        return _could_be_classes(column, "biu") or (field.dtype.kind == "f" and are_whole(column[:]).all())
    except (UnicodeDecodeError, RecordError):
        return False


def named_codes(column: Column) -> dict[str, NDArray[Any]]:
    """A column's distinct "names", and each row's place among them as "codes", or -1 if it cannot be read."""
    places: dict[object, int] = {}
    codes = np.empty(len(column), np.int32)

    def scan(start: int, stop: int) -> None:
        try:
            values = list(column[start:stop])
            for value in dict.fromkeys(values):
                places.setdefault(value, len(places))
            codes[start:stop] = np.fromiter(map(places.__getitem__, values), np.int32, len(values))
        except RecordError:
            if stop - start == 1:
                codes[start] = -1
            else:
                scan(start, (start + stop) // 2)
                scan((start + stop) // 2, stop)

    for start in range(0, len(column), SCAN_ROWS):
        scan(start, min(start + SCAN_ROWS, len(column)))
    names = [name.decode(errors="replace") if isinstance(name, bytes) else str(name) for name in places]
    return {"names": np.array(names, np.str_), "codes": codes.astype(np.min_scalar_type(-len(names) - 1))}


class _NameCodes(DerivedColumn):
    """Each row's place among the distinct names of a text column, as `named_codes` found it."""

    def __init__(self, stored: Column, codes: NDArray[Any]) -> None:
        super().__init__([stored], Field("array", np.dtype(np.int64)))
        self.codes, self.traits = codes, self.traits._replace(is_costly_to_scan=False)

    def read(self, rows: Rows, keys: Keys) -> Rows:
        codes = self.codes[rows].astype(np.int64)
        if codes.min(initial=0) < 0:
            self.inputs[0].read(rows, keys)  # raises the reason
        return codes


def from_names(
    stored: Column, found: dict[str, NDArray[Any]], others: Iterable[str], classes: list[str] | None
) -> Column:
    """Number a text column. `others` holds the names in the other splits."""
    own = found["names"].tolist()
    if classes is None:
        refuse_twin_spellings({*own, *(others := list(others))})
    labels, classes = numbering([*own, *others]) if classes is None else (_places(own, classes), classes)
    return LabelColumn(
        _NameCodes(stored, found["codes"]), classes, table=np.array([labels[name] for name in own], np.int64)
    )


def with_class_names(ds: Dataset, classes: Mapping[str, Sequence[str]]) -> Dataset:
    """`ds` with the class names that a layout knows for its fields, where they have none of their own."""
    columns = dict(ds.columns)
    for name in (name for name in classes if name in columns and not columns[name].field.classes):
        stored, names = columns[name], list(classes[name])
        if holds_names(stored):
            is_numeric = stored.field.is_numeric
            columns[name] = (
                LabelColumn(stored, names) if is_numeric else from_names(stored, named_codes(stored), (), names)
            )
    return Dataset(columns, ids=ds.ids)


def from_numbers(stored: Column, classes: list[str] | None) -> Column:
    """Labels from stored numbers, named or renumbered by `classes`."""
    names = stored.field.classes
    if stored.field.kind == "class" and classes in (None, names):
        return stored
    if not names or classes is None:
        return LabelColumn(stored, classes)
    is_subset = set(names) <= set(classes)
    used = names if is_subset else [names[label] for label in np.unique(stored[:]) if 0 <= label < len(names)]
    labels = _places(used, classes)
    return LabelColumn(stored, classes, table=np.array([labels.get(name, -1) for name in names], np.int64))


def _places(names: list[str], classes: list[str]) -> dict[str, int]:
    places = {name: place for place, name in enumerate(classes)}
    if unknown := [name for name in names if name not in places]:
        raise Error(
            f"The data has the classes {listed(unknown)}, which are not in classes=[{listed(classes)}]. Add them."
        )
    return places


def checked_classes(classes: Iterable[object] | None) -> list[str] | None:
    """The argument `classes=`."""
    if classes is None:
        return None
    if isinstance(classes, str | bytes | set | frozenset | dict) or not isinstance(classes, Iterable):
        raise Error(f"classes= takes a list of names, in the order of their labels, not {classes!r:.80}.")
    names = [str(name) for name in classes]
    if not names or len(set(names)) < len(names):
        raise Error(f"classes= must name each class once, and it has {listed(names) or 'none'}.")
    return names


def _heard(name: str, column: Column) -> Column:
    """Video files in a field that is named for sound, such as `audio_filepath`, are read as sound."""
    if column.field.kind != "video" or "video" in name or not re.search("audio|sound|wav", name.lower()):
        return column
    from batchline.codecs.video.column import sound_of

    return sound_of(column)


def _with_usual_names(columns: _Columns, chosen: str | None) -> _Columns:
    """Rename each field that is the only one of its kind, and the class field that the user chose."""
    renames = {chosen: LABEL, LABEL: DISPLACED_LABEL} if chosen and chosen != LABEL else {}
    for kind, usual in USUAL_NAMES.items():
        names = [name for name, column in columns.items() if column.field.kind == kind]
        if len(names) == 1 and usual not in columns and not (names == [BOX_LABELS] and _has_box_labels(columns)):
            renames[names[0]] = usual
    return {renames.get(name, name): column for name, column in columns.items()}
