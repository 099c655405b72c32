"""`Dataset.annotate`: fields that hold masks, boxes or points in any usual form, brought into batchline's."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchline.codecs.image.masks import as_masks
from batchline.core import collate
from batchline.core.column import Column
from batchline.core.errors import Error, RecordError, listed, unknown_name
from batchline.core.field import Field, mirrored_points
from batchline.core.ragged import Values
from batchline.core.rows import Keys, Rows
from batchline.dataset import links
from batchline.dataset.links import NamedColumns
from batchline.ops.image.fields import FLOAT32, AxisOrder
from batchline.ops.image.following import Follower
from batchline.ops.image.sizes import image_sizes, measurable

# A row of four stored numbers, times one of these, is left, top, right and bottom.
BOX_FORMATS = {
    "xyxy": np.eye(4),
    "xywh": np.eye(4) + np.eye(4, k=2),
    "cxcywh": np.kron([[1, 1], [-0.5, 0.5]], np.eye(2)),
    "yxyx": np.eye(4)[[1, 0, 3, 2]],
}


class Annotating(NamedTuple):
    """The arguments of `Dataset.annotate`. `marks` holds the field that is named for each kind."""

    marks: dict[str, str]
    of: str | None
    box_format: Any
    relative: bool
    per_box: str | Sequence[str] | None
    point_names: Sequence[str] | None
    mask_fill: float | None

    def applied(self, columns: NamedColumns) -> dict[str, Column]:
        """The columns, converted and linked."""
        entries = [self.per_box] if isinstance(self.per_box, str) else list(self.per_box or ())
        for name in [*self.marks.values(), *entries, *filter(None, [self.of])]:
            if not isinstance(name, str) or name not in columns:
                raise unknown_name("field", str(name), columns)
        result, image = links.pinned(columns), self._image(columns)
        result[image] = measurable(result[image]) if self.relative else result[image]
        for kind, name in self.marks.items():
            if kind != "mask" and links.has_moved(columns[image]) and not links.has_moved(columns[name]):
                raise links.left_behind(name, image)  # a mask's size tells whether it fits
            try:
                result[name] = links.linked(self._converted(kind, result[name], result[image]), image=image)
            except Error as error:
                raise Error(f"The field {name!r} ({columns[name].field}) cannot be {kind}: {error}") from error
        own = [
            name for name, of in links.images_of(result).items() if of == image and result[name].field.kind == "boxes"
        ]
        boxes = self.marks.get("boxes", own[0] if len(own) == 1 else None)
        self._check_complete(self.marks | ({"boxes": boxes} if boxes else {}))
        for name in entries:
            if not result[name].field.shape:
                raise Error(f"per_box takes fields with an entry for each box, and {name!r} has one value a row.")
        if boxes:
            for name in {*entries, *links.entries_of(result, boxes), *([] if self.per_box is None else [boxes])}:
                result[name] = links.linked(result[name], boxes=boxes)
        return result

    def _image(self, columns: NamedColumns) -> str:
        names = list(self.marks.values())
        if len({*names, self.of}) <= len(names) or not (names or self.per_box is not None):
            raise Error('annotate takes a different field for each role, as in ds.annotate(mask="seg", of="image").')
        image = self.of or links.usual_image({name: column for name, column in columns.items() if name not in names})
        if image is None:
            raise Error(f'It is unclear which of {listed(columns)} is the annotated image. Name it, as in of="photo".')
        if (field := columns[image].field).kind != "bytes" and len(field.shape) not in (2, 3):
            raise Error(f"of= takes a field of images, and {image!r} is {field}.")
        return image

    def _check_complete(self, marks: dict[str, str]) -> None:
        for option, kind in ("per_box", "boxes"), ("point_names", "points"), ("mask_fill", "mask"):
            if getattr(self, option) is not None and kind not in marks:
                raise Error(f'{option}= needs the field that it speaks of. Add {kind}="...".')

    def _converted(self, kind: str, column: Column, images: Column) -> Column:
        if kind == "mask":
            return _masks(column, images, self.mask_fill)
        scale = images if self.relative else None
        return _boxes(column, self.box_format, scale) if kind == "boxes" else _points(column, self.point_names, scale)


def _masks(column: Column, images: Column, fill: float | None) -> Column:
    if column.field.kind != "mask":
        masks = as_masks(column, images)
        column = links.as_mask(column) if masks is None else masks
    if AxisOrder.if_clear(column.field) is None:
        raise Error("a mask is numbers of the shape (height, width), or (objects, height, width).")
    return column if fill is None else links.linked(column, fill=float(fill))


class _Places(Follower):
    """Boxes or points, converted row by row. With `images`, the stored numbers are shares of their sizes."""

    def __init__(self, column: Column, images: Column | None, field: Field, conversion: NDArray[Any] | None) -> None:
        super().__init__([column] if images is None else [column, images], field.replace(link=column.field.link))
        self.conversion = conversion

    def read(self, rows: Rows, keys: Keys) -> Values:
        sides = image_sizes(self.inputs[1], rows, keys)[:, ::-1] if len(self.inputs) > 1 else np.ones((len(rows), 2))
        convert = self._as_points if self.conversion is None else self._as_boxes
        values = [convert(*each).astype(FLOAT32) for each in zip(self.inputs[0].read(rows, keys), sides, strict=True)]
        return collate.stack(values, self.field) if self.field.is_dense else values

    def _as_boxes(self, stored: NDArray[Any], sides: NDArray[Any]) -> NDArray[Any]:
        if stored.size and (stored.shape[-1] != 4 if stored.ndim > 1 else stored.size % 4):
            raise RecordError(f"boxes have four numbers each, and these have the shape {stored.shape}.")
        return np.asarray(stored.reshape(-1, 4) @ self.conversion * sides[[0, 1, 0, 1]])

    def _as_points(self, stored: NDArray[Any], sides: NDArray[Any]) -> NDArray[Any]:
        count = self.field.shape[1] or 0
        if not stored.size:
            return np.empty((0, count, 3))
        if stored.shape[-2:] not in ((count, 2), (count, 3)):
            raise RecordError(f"other rows have {count} points an object, and this one has the shape {stored.shape}.")
        places = stored[..., :2] * sides
        is_seen = np.isfinite(places).all(-1, keepdims=True)
        seen = is_seen * (stored[..., 2:] if stored.shape[-1] == 3 else (places >= 0).all(-1, keepdims=True))
        return np.concatenate([np.where(is_seen, places, 0), seen], -1).reshape(-1, count, 3)


def _examples(column: Column) -> list[NDArray[Any]]:
    """Those of a few rows that can be read, and are not empty."""
    if column.field.dtype.kind not in "iuf" or not 0 < len(column.field.shape) <= 3:
        raise Error("they must be arrays of numbers. Make them so with a function first.")
    found = []
    for row in links.sampled_rows(len(column)).tolist():
        with suppress(RecordError):
            found.append(column[row])
    return [values for values in found if values.size]


def _boxes(column: Column, box_format: Any, images: Column | None) -> Column:
    name = str(getattr(box_format, "value", box_format)).lower()
    if name not in BOX_FORMATS:
        raise unknown_name("box_format", name, BOX_FORMATS)
    if column.field.kind == "boxes" and name != "xyxy":
        raise Error("they are left, top, right and bottom already, whatever their file holds. Leave out box_format.")
    if column.field.kind == "boxes" and images is None:
        return column
    shape = column.field.shape
    if len(shape) > 2 or shape[-1:] not in ((4,), (None,)):
        raise Error("boxes have the shape (objects, 4), or (4,) for one a row.")
    stored = _examples(column)
    count = None if None in shape else shape[0] if len(shape) == 2 else 1
    boxes = _Places(column, images, Field("boxes", FLOAT32, (count, 4)), BOX_FORMATS[name])
    corners = np.concatenate([np.empty((0, 4)), *_examples(boxes)])
    if (corners[:, 2:] < corners[:, :2]).any():
        raise Error(
            f'some end before they begin, so they are not "{name}". Give their format, as in box_format="xywh".'
        )
    _check_scale(stored, images is not None)
    return boxes


def _check_scale(examples: list[NDArray[Any]], relative: bool) -> None:
    most = max((np.nanmax(values, initial=0) for values in examples), default=0)
    if relative and most > 2:
        raise Error(f"relative=True is for shares of the image, and these reach {most:g}. Leave it out.")
    if not relative and 0 < most <= 1.05 and any((values % 1 > 0).any() for values in examples):
        raise Error("its numbers seem to be shares of the image's size, and not pixels. Add relative=True.")


def _points(column: Column, names: Sequence[str] | None, images: Column | None) -> Column:
    if column.field.kind != "points" or images is not None:
        stored = _examples(column)
        shape = stored[0].shape if stored else column.field.shape
        if len(shape) < 2 or shape[-1] not in (2, 3) or shape[-2] is None:
            raise Error(
                "points have the shape (objects, points, 3) or (points, 3), with x, y and visibility, or only x and y. "
                "Reshape them with a function first."
            )
        _check_scale([values[..., :2] for values in stored], images is not None)
        count = None if None in column.field.shape else shape[0] if len(shape) == 3 else 1
        column = _Places(column, images, Field("points", FLOAT32, (count, shape[-2], 3)), None)
    if names is None:
        return column
    if isinstance(names, str) or len(names) != column.field.shape[1]:
        raise Error(f"point_names must name each of an object's {column.field.shape[1]} points.")
    return links.linked(column, mirrored=mirrored_points(names))
