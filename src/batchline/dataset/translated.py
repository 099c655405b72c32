"""What `map` does for translated transforms: it gives annotations to the steps that need them, and keeps the notes."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from batchline.core.column import Column, inputs_of
from batchline.core.errors import Error
from batchline.core.hashing import RandomStep
from batchline.dataset import links
from batchline.dataset.mapping import OpGroups, mapped
from batchline.ops.base import Op
from batchline.ops.functions.samples import SampleField


def map_fields(columns: Mapping[str, Column], groups: OpGroups) -> dict[str, Column]:
    """As `mapped`, for any ops."""
    results, others = dict(columns), dict(groups)
    for names, ops in groups.items():
        if names not in others or not any(map(_takes_annotations, ops)):
            continue
        results = links.with_mask(results)
        marks = [name for name, image in links.images_of(results).items() if image in names]
        images = [name for name in names if name not in marks]
        if marks and len(images) == 1:
            for group, same in groups.items():
                if group == names or (set(group) <= set(marks) and repr(same) == repr(ops)):
                    del others[group]
            results = _with_annotations(results, images[0], marks, ops)
        elif marks:
            raise Error(
                f"{next(filter(_takes_annotations, ops))!r} takes one image with its annotations, not {images}."
            )
    results = mapped(results, others)
    for names, ops in groups.items():
        for name in names:
            keep_notes(columns[name], results[name], ops)
    return results


def _takes_annotations(op: Op) -> bool:
    return getattr(op, "takes_annotations", False)


def _with_annotations(
    columns: dict[str, Column], image: str, marks: list[str], ops: Sequence[Any]
) -> dict[str, Column]:
    waiting: list[Op] = []
    for op in ops:
        if not _takes_annotations(op):
            waiting.append(op)
            continue
        columns, waiting = mapped(columns, {(image,): waiting}), []
        entries = [e for name in marks if columns[name].field.kind == "boxes" for e in links.entries_of(columns, name)]
        try:
            columns |= op.attach_annotated({name: columns[name] for name in [image, *marks, *entries]}, RandomStep())
        except Error as error:
            raise Error(f"{op!r} cannot be applied to the field {image!r} and its annotations: {error}") from error
    return mapped(columns, {(image,): waiting})


def keep_notes(given: Column, result: Column, ops: Sequence[Op]) -> None:
    """Have a new column hold the notes of its ops, after the earlier ones, whose column may have been fused away."""
    notes = [*notes_of(given), *getattr(ops, "notes", ())] if "torchvision" in sys.modules else []
    if notes and result is not given:
        vars(result)["translation_notes"] = notes


def notes_of(column: Column) -> list[str]:
    """What became of each step of the transforms that a field went through."""
    while "translation_notes" not in vars(column) and inputs_of(column) and not isinstance(column, SampleField):
        column = inputs_of(column)[0]
    return list(vars(column).get("translation_notes", ()))
