"""The height and width of each image of a column, worked out from headers and draws wherever that can be done."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.codecs.image import EncodedImages
from batchline.codecs.image.frames import picture_files
from batchline.core import collate, scope
from batchline.core.column import Column, DerivedColumn
from batchline.core.field import Field
from batchline.core.ragged import Values
from batchline.core.rows import Keys, Rows
from batchline.core.views import SourceRows, read_sources, sources
from batchline.ops.base import OpColumn
from batchline.ops.image.fields import AxisOrder, dimensions
from batchline.ops.image.fusion import ImagePass
from batchline.ops.image.motions import Motion, motions
from batchline.ops.image.plan import Geometry
from batchline.ops.video.framewise import is_image_op

SIZES = Field("array", np.dtype(np.int64), (2,))


def image_sizes(column: Column, rows: Rows, keys: Keys) -> Rows:
    """A row of (height, width) for each image."""
    if None not in (size := dimensions(column.field)[:2]) or not len(rows):
        return np.full((len(rows), 2), [side or 0 for side in size])
    return np.asarray(read_sources(column, rows, keys, SIZES, _source_sizes))


def _source_sizes(source: SourceRows) -> Rows:
    column, rows, keys, _ = source
    if None not in dimensions(column.field)[:2]:
        return image_sizes(column, rows, keys)
    if isinstance(column, EncodedImages):
        with scope.sharing():
            files = picture_files(column.blobs, rows, exif=column.exif)
            return np.array([file.frame().size for file in files])
    if isinstance(column, ImagePass):
        sizes = image_sizes(column.inputs[0], rows, keys)
        return np.array(column.planner(rows, keys)(slice(None), sizes)["length"])
    if isinstance(column, OpColumn) and _tells_sizes(column):
        sizes, seeds = (
            image_sizes(column.inputs[0], rows, keys),
            column.steps[0].seeds(rows, keys) if column.steps else None,
        )
        traced(list(motions(column.op, np.arange(len(rows)), seeds)), sizes)
        return sizes
    return (
        column.sizes(rows, keys)
        if isinstance(column, MeasuredImages)
        else sizes_of(column.read(rows, keys), column.field)
    )


def traced(steps: list[Motion], sizes: Rows) -> list[Geometry]:
    """The geometry of each motion in turn. `sizes` is updated to those of the results."""
    geometries = []
    for op, slots, seeds in steps:
        geometries.append(op.geometry(sizes[slots], seeds))
        sizes[slots] = geometries[-1].sizes
    return geometries


def sizes_of(images: Values, field: Field) -> Rows:
    """Those of images in memory."""
    order = AxisOrder.of(field)
    return np.array([order.split(image.shape, 1)[:2] for image in images], np.int64).reshape(-1, 2)


def _tells_sizes(column: OpColumn) -> bool:
    """Whether the op says where it puts pixels, or leaves them in place."""
    op = column.op
    is_known = hasattr(op, "motions") if op.moves_pixels else is_image_op(op) or op.is_itemwise
    return is_known and AxisOrder.if_clear(column.inputs[0].field) is not None


def measurable(column: Column) -> Column:
    """The same images, in a column that need not make them once for their sizes and again for their pixels."""
    return column if _has_known_sizes(column) else MeasuredImages(column)


def _has_known_sizes(column: Column) -> bool:
    return None not in dimensions(column.field)[:2] or all(
        _has_known_sizes(source.inputs[0])
        if isinstance(source, ImagePass) or (isinstance(source, OpColumn) and _tells_sizes(source))
        else isinstance(source, EncodedImages | MeasuredImages) or source.field.is_dense
        for source in sources(column)
    )


class MeasuredImages(DerivedColumn):
    """Images whose sizes only reading them can tell. Within a batch, the sizes and the pixels come from one read."""

    def __init__(self, column: Column) -> None:
        super().__init__([column], column.field)

    def read(self, rows: Rows, keys: Keys) -> Values:
        sizes, waiting = self._seen()
        visits = list(zip(rows.tolist(), keys.tolist(), strict=True))
        images = [waiting.pop(visit, None) for visit in visits]
        if len(absent := np.flatnonzero([image is None for image in images])):
            collate.scatter(images, absent, self.inputs[0].read(rows[absent], keys[absent]))
        sizes.update(zip(visits, sizes_of(images, self.field), strict=True))
        return images

    def sizes(self, rows: Rows, keys: Keys) -> Rows:
        with scope.sharing():
            sizes, waiting = self._seen()
            visits = list(zip(rows.tolist(), keys.tolist(), strict=True))
            if absent := [slot for slot, visit in enumerate(visits) if visit not in sizes]:
                waiting.update(zip(map(visits.__getitem__, absent), self.read(rows[absent], keys[absent]), strict=True))
            return np.array([sizes[visit] for visit in visits])

    def lengths(self, rows: Rows, keys: Keys) -> Rows:
        return self.inputs[0].lengths(rows, keys)

    def _seen(self) -> tuple[dict[Any, Rows], dict[Any, NDArray[Any] | None]]:
        """By row and key: the sizes so far, and the images that were read for these and await their own field."""
        return scope.shared(self, lambda: ({}, {}))
