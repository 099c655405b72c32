"""A dataset that carries a pipeline, taken apart into its rows before the ops and a description of those."""

import numpy as np

from batchline.core.column import Column
from batchline.core.field import ANNOTATIONS
from batchline.core.rows import fixed_keys
from batchline.core.views import source_rows
from batchline.dataset import links
from batchline.dataset.dataset import Dataset
from batchline.dataset.lineage import before_ops, has_ops, is_media, ops_of, steps_behind

COMPARED_ROWS = 1024


def original_of(ds: Dataset) -> Dataset:
    """The same rows without their ops, or `ds` itself if it has none.

    Fields that the ops added are left out. Where that would leave no media to know a row by, the ops stay.
    """
    if not any(map(has_ops, ds.columns.values())):
        return ds
    originals: dict[str, Column] = {}
    images, is_whole = links.images_of(ds.columns), True
    for name in sorted(ds.columns, key=images.__contains__):  # a mask that is made from its image gives way to it
        if (original := before_ops(column := ds[name])) is None:
            is_whole = False
        elif original is column or not any(_is_same(original, other) for other in originals.values()):
            originals[name] = _linked_like(original, column)
    for name, image in images.items():
        if name in originals and image in originals and _came_later(name, image, ds, originals):
            del originals[name]
    if not (is_whole or any(is_media(column.field) for column in originals.values())):
        originals = ds.columns
    return Dataset({name: originals[name] for name in ds.columns if name in originals}, ids=ds.ids)


def op_names(ds: Dataset) -> dict[str, list[str]]:
    """The ops of each field that has any, in the order in which the first row meets them."""
    names = {}
    for name, column in ds.columns.items() if len(ds) else ():
        steps = list(steps_behind(column, np.zeros(1, np.int64), fixed_keys(1)))
        ops = [getattr(op, "choice", op) for step in reversed(steps) for op in ops_of(step)]
        chosen = {id(inner) for op in ops if hasattr(op, "branches") for inner in op.ops}  # which their choice names
        if ops and column.field.kind not in ANNOTATIONS:
            names[name] = [repr(op) for op in ops if id(op) not in chosen]
    return names


def _came_later(marks: str, image: str, ds: Dataset, originals: links.NamedColumns) -> bool:
    """Whether annotations were made after ops on their image, and so may not fit the stored picture."""
    if not has_ops(ds[marks]):
        return links.has_moved(ds[image])
    return has_ops(originals[marks]) and not has_ops(originals[image])


def _is_same(first: Column, second: Column) -> bool:
    """As the views of one picture are. The two sides of a pair may have one source too, and differ in their rows."""
    rows = np.arange(0, len(first), len(first) // COMPARED_ROWS + 1)
    ours, theirs = (
        {part.column: part.rows.tobytes() for part in source_rows(column, rows, fixed_keys(len(rows)))}
        for column in (first, second)
    )
    return bool(ours) and ours == theirs


def _linked_like(original: Column, column: Column) -> Column:
    """Links name other fields, which may have been renamed since."""
    if column.field.kind == "mask" != original.field.kind:
        original = links.as_mask(original)
    return links.linked(original, image=column.field.link.image, boxes=column.field.link.boxes)
