"""Passes over a dataset's rows, for `Dataset.filter` and `Dataset.lengths`."""

from collections.abc import Callable, Iterator, Mapping, Set, ValuesView
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from batchline.core.column import Column, walk
from batchline.core.errors import Error, listed, unknown_name
from batchline.core.field import Field
from batchline.core.grouping import value_codes
from batchline.core.labels import NO_LABEL, LabelColumn
from batchline.core.progress import progress
from batchline.core.rows import Keys, Rows, chunks, fixed_keys
from batchline.core.scan import scan
from batchline.dataset.pairing import Partners

if TYPE_CHECKING:
    from batchline.dataset.dataset import Dataset

RowMask = NDArray[np.bool_]


def filtered(ds: "Dataset", function: Callable[[Any], Any] | None, wanted: Mapping[str, Any]) -> "Dataset":
    """The rows that have the `wanted` values and pass the function. Each test reads what those before have left."""
    if not (callable(function) or (function is None and wanted)):
        raise Error(
            'filter takes a function of a sample, or values of fields, as in ds.filter(label=["cat", "dog"]). '
            "For a mask, write ds[mask]."
        )
    for name, values in wanted.items():
        ds = ds[_passing(ds, values, name)] if callable(values) else _with_values(ds, name, values)
    return ds if function is None else ds[_passing(ds, function, None)]


def measured(ds: "Dataset", name: str) -> Rows:
    """The length of each row of a field. Many are asked for at once, which lets columns use their cached headers."""
    only, lengths = ds.select(name), np.empty(len(ds), np.int64)
    if ds[name].field.is_numeric and not ds[name].field.shape:
        raise Error(f"{name!r} holds single numbers, which have no length. Name a field of clips or tokens.")
    with progress("Measuring lengths", len(ds)) as advance:
        for part in chunks(len(ds)):
            rows, keys = np.arange(part.start, part.stop), fixed_keys(part.stop - part.start)
            lengths[part] = only.read_with(lambda _, column: column.lengths(rows, keys), rows, keys)[name]  # noqa: B023
            advance(len(rows))
    return lengths


class _ClassNumber(np.int64):
    """A label as a test sees it. Compared with a class's name, a plain number would differ in every row."""

    field = "label"
    is_hashed = False  # a set or a dict finds no name under this hash, and so never compares

    def __hash__(self) -> int:
        self.is_hashed = True
        return super().__hash__()

    def __eq__(self, other: object) -> Any:
        _refuse_names(self.field, other)
        return super().__eq__(other)

    def __ne__(self, other: object) -> Any:
        return np.logical_not(self == other)


class _ClassNumbers(np.ndarray[Any, Any]):
    """A row's labels, such as one for each box, as a test sees them. Arrays made from them are not watched."""

    field = ""
    label_at: Callable[[int], _ClassNumber]

    def __iter__(self) -> Iterator[Any]:
        return map(self.label_at, range(len(self))) if self.field else super().__iter__()

    def tolist(self) -> Any:
        return list(self) if self.field else super().tolist()

    def __eq__(self, other: object) -> Any:  # which `in` calls too
        _refuse_names(self.field, other)
        return np.asarray(self) == other

    def __ne__(self, other: object) -> Any:
        return np.logical_not(self == other)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        for other in args if function in (np.isin, np.intersect1d, np.setdiff1d) else ():
            _refuse_names(self.field, other)
        return super().__array_function__(function, types, args, kwargs)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array


def _refuse_names(field: str, other: object) -> None:
    if field and isinstance(other, str | list | tuple | np.ndarray):
        name = next(np.array(other, object).flat, None)
        if isinstance(name, str):
            raise Error(
                f"A label is a number, so it never equals {str(name)!r}. Compare with "
                f"ds.fields[{field!r}].classes.index({str(name)!r}). If each row has one label, you can also list the "
                f"classes to keep: ds.filter({field}=[{str(name)!r}])."
            )


class _NumberHashedAsName(_ClassNumber):
    """A label that meets its class's name in a set or a dict, and so is compared with it."""

    name: str

    def __hash__(self) -> int:
        if self.is_hashed:
            raise LookupError("A second use may be to store it, which would change the function's own state.")
        self.is_hashed = True
        return hash(self.name)


class _LazySample(Mapping[str, Any]):
    """One row of a batch whose fields are read on demand, so that a test of labels decodes nothing."""

    def __init__(self, ds: "Dataset", rows: Rows, keys: Keys, batch: dict[str, Any], slot: int) -> None:
        self._ds, self._rows, self._keys, self._batch, self._slot = ds, rows, keys, batch, slot
        self.labels: dict[tuple[str, int], _ClassNumber] = {}  # those that were asked for, by field and place

    def __getitem__(self, name: str) -> Any:
        if name not in self._batch:
            _refuse_partners(name, self._ds[name])
            self._batch |= self._ds.select(name).read(self._rows, self._keys)
        value = self._batch[name][self._slot]
        if isinstance(value, np.integer) and self._ds[name].field.classes:
            return self._label(name, 0, value)
        if (
            isinstance(value, np.ndarray)
            and self._ds[name].field.classes
            and value.ndim == 1
            and value.dtype.kind in "iu"
        ):
            labels = value.view(_ClassNumbers)
            labels.field, labels.label_at = name, lambda place: self._label(name, place, value[place])
            return labels
        return value

    def _label(self, name: str, place: int, number: Any) -> _ClassNumber:
        label = self.labels.get((name, place))
        if label is None or int(label) != number:  # the test may have sorted the row's labels
            label = self.labels[name, place] = _ClassNumber(number)
        label.field = name
        return label

    def __contains__(self, name: object) -> bool:
        return name in self._ds

    def __iter__(self) -> Iterator[str]:
        return iter(self._ds.columns)

    def __len__(self) -> int:
        return len(self._ds.columns)


def _passing(ds: "Dataset", function: Callable[[Any], Any], name: str | None) -> RowMask:
    """The function's verdict on each sample or, given a name, on each value of that field."""
    passes = np.empty(len(ds), bool)
    looked_up: dict[tuple[str, int], tuple[int, int]] = {}  # a row and place for each field and label that was hashed

    def verdict_on(sample: _LazySample) -> Any:
        return function(sample if name is None else sample[name])

    def test(rows: Rows) -> None:
        keys, batch = fixed_keys(len(rows)), dict[str, Any]()
        for slot, row in enumerate(rows.tolist()):
            sample = _LazySample(ds, rows, keys, batch, slot)
            verdict = verdict_on(sample)
            if verdict is None or getattr(verdict, "shape", ()) != ():
                raise Error(f"The function of filter must return True or False, and row {row} gave {verdict!r:.60}.")
            passes[row] = bool(verdict)
            for (field, place), label in sample.labels.items():
                if label.is_hashed and 0 <= int(label) < len(ds[field].field.classes or ()):
                    looked_up[field, int(label)] = row, place

    for _ in scan(ds, test, description="Filtering", threaded=False):
        pass
    for (field, number), (row, place) in looked_up.items():  # last, so that these calls change no verdict
        sample = _LazySample(ds, np.array([row]), fixed_keys(1), {}, 0)
        sample.labels[field, place] = label = _NumberHashedAsName(number)
        label.name = (ds[field].field.classes or [])[number]
        try:
            verdict_on(sample)
        except Error:
            raise
        except Exception:  # a table by number, which is right, has nothing under this hash
            continue
    return passes


def _with_values(ds: "Dataset", name: str, wanted: Any) -> "Dataset":
    column = ds[name]
    _refuse_partners(name, column)
    if column.field.shape:
        number = f', where number is ds.fields[{name!r}].classes.index("name")' if column.field.classes else ""
        raise Error(
            f"{name!r} is {column.field}, not one value a row. "
            f"Give it a test, as in ds.filter({name}=lambda values: number in values){number}."
        )
    if isinstance(wanted, Set | ValuesView | Iterator):  # each of which NumPy would take for one value
        wanted = sorted(wanted) if isinstance(wanted, Set) else list(wanted)
    values = np.array(wanted, object).ravel().tolist()
    passes, is_class = np.empty(len(ds), bool), column.field.kind == "class"
    if is_class:
        values = list(dict.fromkeys(_label(value, name, column.field.classes) for value in values))
    elif not all(isinstance(value, _value_type(column.field)) for value in values):
        raise Error(f"{name!r} is {column.field}, so no row can have the values {listed(values)}.")
    # A Python float is compared as the field would store it.
    sought = np.array(values, column.field.dtype if column.field.dtype.kind in "fO" else None)
    for part in chunks(len(ds)):
        passes[part] = (
            np.isin(column[part], sought) if column.field.is_numeric else [*map({*values}.__contains__, column[part])]
        )
    if not is_class:
        return ds[passes]
    kept, classes = ds[passes], column.field.classes
    if classes is None and len(value_codes(kept[name])[1]) < len(values):
        raise Error(
            f"No row has the {name} {listed(np.setdiff1d(values, kept[name]).tolist())}. Leave it out of filter."
        )
    table = np.full(max(values, default=0) + 1, NO_LABEL)
    table[values] = np.arange(len(values))
    names = [classes[label] if classes else str(label) for label in values]
    return kept.assign(**{name: LabelColumn(kept[name], names, table=table)})


def _value_type(field: Field) -> Any:
    return Real | np.bool_ if field.is_numeric else str if field.kind == "text" else bytes


def _label(value: Any, name: str, classes: list[str] | None) -> int:
    """The label that a class's name or number stands for."""
    if isinstance(value, str) and classes is not None:
        if value not in classes:
            raise unknown_name("class", value, classes)
        return classes.index(value)
    if isinstance(value, bool | np.bool_):
        raise Error(f"filter takes the classes of {name!r} to keep, not True or False. For a mask, write ds[mask].")
    if not isinstance(value, int | np.integer) or value < 0:
        raise Error(f"{value!r} is no class of {name!r}. Give {'names, or ' * bool(classes)}numbers from 0.")
    if classes is not None and str(value) in classes and classes.index(str(value)) != value:
        raise Error(f'{value} may mean the class named "{value}" or the label {value}. Give names: {name}=["{value}"].')
    if classes is not None and value >= len(classes):
        raise unknown_name("class", value, classes)
    return int(value)


def _refuse_partners(name: str, column: Column) -> None:
    if any(isinstance(part, Partners) and part.choice.redraw for part in walk(column)):
        raise Error(f"{name!r} is a field of partners, which change with each epoch. Filter before bl.pair.")
