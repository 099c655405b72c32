"""The columns of `Dataset.views`: several lists of ops on one read of a field."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from batchline.core import collate
from batchline.core.column import Column
from batchline.core.errors import Error, whole_number
from batchline.core.ragged import Values
from batchline.core.rows import Keys, Rows
from batchline.core.views import SourceRows, View
from batchline.dataset.mapping import refuse_stranded
from batchline.dataset.translated import keep_notes
from batchline.ops.base import attach_ops
from batchline.ops.sharing import AfterSharedRead, SharedRows
from batchline.ops.translation import as_ops


def view_columns(columns: Mapping[str, Column], name: str, views: Mapping[str, Any]) -> dict[str, Column]:
    """The columns, with one for each view in place of the one called `name`."""
    if not views:
        raise Error(f"views needs at least one, as in ds.views({name!r}, big=(2, ops), plain=ops).")
    shared, made = SharedRows(attach_ops({name: columns[name]}, [])[name]), {}  # that notes the scale of stored values
    source = columns[name] if shared.is_bypassed else shared
    for view, given in views.items():
        if view in columns and view != name:
            raise Error(f"There is already a field named {view!r}. Give the view another name.")
        is_counted = isinstance(given, Sequence) and len(given) == 2 and isinstance(given[0], int | float | np.integer)
        count = whole_number(f"The count of {view!r}", given[0], 1) if is_counted else 1
        ops = as_ops(given[1] if is_counted else given)
        if adding := [op for op in ops if op.added_fields]:
            raise Error(f"{adding[0]!r} adds a field, which a view cannot. Give it to ds.map first.")
        refuse_stranded(columns, name, ops)
        results = attach_ops({view: _EachRowRepeated(source, count) if is_counted else source}, ops)[view]
        made[view] = _StackedViews(shared, results, count) if is_counted else AfterSharedRead(shared, results)
        keep_notes(columns[name], made[view], ops)
    return {new: made.get(new, column) for old, column in columns.items() for new in (made if old == name else [old])}


class _EachRowRepeated(View):
    """Each row `times` times in a row. The ops after it draw for each repeat, and those before it for the row."""

    def __init__(self, column: Column, times: int) -> None:
        super().__init__([column], column.field, count=len(column) * times)
        self.times = times

    def route(self, rows: Rows, keys: Keys) -> list[SourceRows]:
        return [SourceRows(self.inputs[0], rows // self.times, keys)]


class _StackedViews(AfterSharedRead):
    """Stacks each `times` rows of `results` into one."""

    def __init__(self, shared: SharedRows, results: Column, times: int) -> None:
        super().__init__(shared, results)
        field = results.field
        if not field.is_numeric or field.is_padded:
            raise Error(f"Views of {field} cannot be stacked. Give them one size, or a name each: a=ops, b=ops.")
        self.times, self.field = times, field.replace(kind="array", shape=(times, *field.shape), rate=None)

    def read_results(self, rows: Rows, keys: Keys) -> Values:
        results, times = self.inputs[1], self.times
        values = results.read((rows[:, None] * times + np.arange(times)).ravel(), keys.repeat(times))
        if isinstance(values, np.ndarray):
            return values.reshape(len(rows), times, *values.shape[1:])
        try:
            return [collate.stack(values[at : at + times], results.field) for at in range(0, len(values), times)]
        except collate.MismatchError as error:
            raise Error(str(error)) from None  # its slot is that of a view, and not of a row
