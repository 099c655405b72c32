"""A dataset that carries a pipeline, taken apart into its rows before the ops and a description of those."""

from contextlib import suppress

import numpy as np

from batchline.core.column import Column, fingerprints
from batchline.core.field import ANNOTATIONS
from batchline.core.rows import fixed_keys
from batchline.core.views import sources
from batchline.dataset import links
from batchline.dataset.dataset import Dataset
from batchline.dataset.lineage import NoOriginalError, before_ops, has_ops, ops_of, steps_behind


def original_of(ds: Dataset) -> Dataset:
    """The same rows without their ops, or `ds` itself if it has none. Fields that the ops added are left out."""
    if not any(map(has_ops, ds.columns.values())):
        return ds
    originals: dict[str, Column] = {}
    for name, column in ds.columns.items():
        with suppress(NoOriginalError):
            original = before_ops(column)
            if original is column or not any(_is_same(original, other) for other in originals.values()):
                originals[name] = _linked_like(original, column)
    for name, image in links.images_of(ds.columns).items():
        # Annotations that came after the image was resized do not fit the stored picture.
        if image in ds and originals.get(name) is ds[name] and links.has_moved(ds[image or ""]):
            del originals[name]
    return Dataset(originals or ds.columns, ids=ds.ids)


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


def _is_same(first: Column, second: Column) -> bool:
    """As the views of one picture are. The two sides of a pair may have one source too, and differ."""
    return set(sources(first)) == set(sources(second)) and len(set(fingerprints(first, second))) == 1


def _linked_like(original: Column, column: Column) -> Column:
    """Links name other fields, which may have been renamed since."""
    if column.field.kind == "mask" != original.field.kind:
        original = links.as_mask(original)
    return links.linked(original, image=column.field.link.image, boxes=column.field.link.boxes)
