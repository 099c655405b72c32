"""Which masks, boxes and points belong to which image, and which fields have an entry for each box.

A field's `link` names the others, so whatever renames or combines fields keeps the links true through this module.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from batchline.codecs.encoded import stored_bytes
from batchline.core.column import Column, walk
from batchline.core.errors import Error, RecordError
from batchline.core.field import ANNOTATIONS, NO_IMAGE, Field, Link
from batchline.core.rows import Rows, fixed_keys
from batchline.core.views import Retyped
from batchline.dataset.lineage import ops_of

IMAGE, MASK = "image", "mask"
USUAL_ENTRIES = ("labels", "crowd", "iscrowd", "difficult", "category_id", "area")
SAMPLED_ROWS = 16

NamedColumns = Mapping[str, Column]


def linked(column: Column, **changes: object) -> Column:
    """The column with these parts of its link changed."""
    link = column.field.link._replace(**changes)  # type: ignore[arg-type]
    return column if link == column.field.link else Retyped(column, column.field.replace(link=link))


def usual_image(columns: NamedColumns) -> str | None:
    """The image that annotations belong to if they name none."""
    pictures = [name for name, column in columns.items() if column.field.kind == "image" and name != MASK]
    return IMAGE if IMAGE in columns else pictures[0] if len(pictures) == 1 else None


def images_of(columns: NamedColumns) -> dict[str, str | None]:
    """The name of each annotation's image, which may be no field's. None where it is unclear."""
    links = {name: column.field.link for name, column in columns.items() if column.field.kind in ANNOTATIONS}
    usual = usual_image(columns) if links else None
    return {name: link.image or usual for name, link in links.items()}


def as_mask(column: Column) -> Column:
    """The same values as a mask."""
    field = column.field
    has_channels = len(field.shape) == 3 and not field.channels_first and field.shape[2] in (1, 3, 4)
    return Retyped(column, field.replace(kind="mask", link=field.link._replace(has_channels=has_channels)))


def with_mask(columns: NamedColumns, *, decodes: bool = False) -> dict[str, Column]:
    """A picture named `mask` beside an image is its mask. If it `decodes`, files are read anew, as their numbers."""
    column, image = columns.get(MASK), usual_image(columns) if MASK in columns else None
    if column is None or image is None or not _is_like_mask(column.field, columns[image].field):
        return dict(columns)
    from batchline.codecs.image.masks import as_masks

    masks = as_masks(column) if decodes else None
    return {**columns, MASK: as_mask(column) if masks is None else masks}


def with_stored_mask(columns: dict[str, Column]) -> dict[str, Column]:
    """As `with_mask`, for the plainest case: arrays beside a field named `image`."""
    return (
        with_mask(columns) if MASK in columns and IMAGE in columns and stored_bytes(columns[MASK]) is None else columns
    )


def _is_like_mask(field: Field, image: Field) -> bool:
    if field.link == NO_IMAGE:
        return False
    if field.kind != "array" or len(image.shape) < 2:
        return field.kind == "image"
    sides = field.shape[:2] if field.shape[2:] in ((), (1,)) else field.shape[1:] if field.shape[0] == 1 else ()
    if field.dtype.kind not in "biuf" or len(sides) != 2:
        return False
    return None in sides + image.shape or sides in (image.shape[:2], image.shape[-2:])


def has_moved(column: Column, *, at_random: bool = False) -> bool:
    """Whether a geometric op, or a random one, lies behind the column."""
    if at_random and not column.traits.is_random:
        return False
    return any(op.is_random or not at_random for op in moves_behind(column))


def moves_behind(column: Column) -> list[Any]:
    """The geometric ops that the column's values have been through."""
    return [op for part in walk(column) for op in ops_of(part) if getattr(op, "moves_pixels", False)]


def refuse_left_behind(columns: NamedColumns) -> None:
    """Raise for an annotation that comes beside its image only after that was moved at random."""
    for name, of in images_of(columns).items():
        image = columns.get(of or "")
        if image is not None and not columns[name].traits.is_random and has_moved(image, at_random=True):
            raise left_behind(name, of)


def left_behind(name: str, image: str | None) -> Error:
    """The error for an annotation that was not there to follow."""
    return Error(
        f"The pixels of {image!r} have been moved already, and {name!r} has not followed. Bring the two together "
        f"first, and give the ops last, as in ds.annotate(...).map({image}=ops) or bl.join(a, b).map({image}=ops). "
        "A field that marks nothing in the image needs another name."
    )


def pinned(columns: NamedColumns) -> dict[str, Column]:
    """The columns with each annotation's image named, before other images come or this one goes."""
    return {**columns, **{name: linked(columns[name], image=image) for name, image in images_of(columns).items()}}


def selected(columns: NamedColumns, chosen: NamedColumns) -> dict[str, Column]:
    """Some of the columns. Annotations do not pass to another image where their own is left out."""
    left = {
        name: linked(chosen[name], image=image)
        for name, image in images_of(columns).items()
        if name in chosen and image not in chosen
    }
    return {
        name: column if column.field.link.stayed_behind in chosen else linked(column, stayed_behind=None)
        for name, column in {**chosen, **left}.items()
    }


def renamed(columns: NamedColumns, new_names: Mapping[str, str]) -> dict[str, Column]:
    """The columns under new names, and linked by those."""
    columns = pinned(with_mask(columns, decodes=True) if MASK in new_names else columns)
    result = {}
    for name, column in columns.items():
        others = {role: getattr(column.field.link, role) for role in ("image", "boxes", "stayed_behind")}
        result[new_names.get(name, name)] = linked(
            column, **{role: new_names.get(other, other) for role, other in others.items()}
        )
    return with_mask(result, decodes=True) if MASK in new_names.values() else result


def side_by_side(first: NamedColumns, added: NamedColumns, second: NamedColumns) -> dict[str, Column]:
    """One dataset's columns with those `added` from a second. Annotations stay with the image of their own side."""
    images = images_of(second)
    own = {name: linked(column, image=images.get(name)) for name, column in added.items()}
    columns = pinned(first) | own
    return with_mask(columns, decodes=True) if (MASK in first) != (IMAGE in first) else columns


def relinked(old: NamedColumns, new: NamedColumns) -> dict[str, Column]:
    """Give fields back the links that ops or a function made them lose."""
    columns = dict(new)
    for name in old.keys() & new.keys():
        before, after = old[name].field, new[name].field
        if after.link == Link() and after.shape[:1] == before.shape[:1]:
            columns[name] = linked(new[name], **before.link._asdict())
    return columns


def common_link(name: str, fields: Sequence[Field]) -> Link:
    """The link of a field that is made of these parts."""
    parts = []
    for what, given in zip(Link._fields, zip(*(field.link for field in fields), strict=True), strict=True):
        first, *others = {value for value in given if value is not None} or {None}
        if others:
            raise Error(
                f"The field {name!r} is annotated with {what}={first!r} in one dataset and {others[0]!r} in another. "
                "Make them agree first, with ds.annotate(...)."
            )
        parts.append(first)
    return Link._make(parts)


def entries_of(columns: NamedColumns, boxes: str) -> list[str]:
    """The fields with one entry for each of these boxes: those that say so, and the usual ones that fit."""
    stated = [name for name, column in columns.items() if column.field.link.boxes == boxes and name != boxes]
    usual = [name for name, column in columns.items() if name in USUAL_ENTRIES or column.field.kind in ANNOTATIONS]
    return stated + list(as_long_as(columns, boxes, usual))


def as_long_as(columns: NamedColumns, boxes: str, names: Sequence[str]) -> Iterator[str]:
    """Those of the named fields that belong to no boxes, and in a few rows have as many entries as these."""
    counts = None
    for name in names:
        field = columns[name].field
        is_list = field.holds_instances or (field.kind in ("class", "array", "points") and field.shape)
        if is_list and field.link.boxes is None:
            counts = _sampled_lengths(columns[boxes]) if counts is None else counts
            own = _sampled_lengths(columns[name])
            is_read = (own >= 0) & (counts >= 0)
            if is_read.any() and np.array_equal(own[is_read], counts[is_read]):
                yield name


def sampled_rows(count: int) -> Rows:
    """A few rows from all over."""
    return np.arange(0, count, count // SAMPLED_ROWS + 1)


def _sampled_lengths(column: Column) -> Rows:
    def length(row: Rows) -> int:
        try:
            return int(column.lengths(row, fixed_keys(1))[0])
        except RecordError:
            return -1

    return np.array(list(map(length, sampled_rows(len(column))[:, None])), np.int64)
