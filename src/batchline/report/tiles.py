"""Rows as small pictures with captions, which sheets, terminals, notebooks and the viewer then lay out."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from batchline.codecs.audio import Clip, with_clips
from batchline.codecs.media import MEDIA
from batchline.core.column import Column
from batchline.core.errors import printable
from batchline.core.field import Field, class_name, main_field
from batchline.core.rows import Rows, fixed_keys
from batchline.dataset import links
from batchline.dataset.dataset import Dataset, Sample
from batchline.dataset.lineage import steps_behind
from batchline.ops.image.fields import AxisOrder
from batchline.ops.video.clip import middle_frames
from batchline.report.overlays import Mark, overlaid
from batchline.report.pictures import WAVE_SIZE, is_features, picture_field, picture_of

LARGEST_SIDE = 256


@dataclass(frozen=True)
class Tile:
    """One row, ready to be laid out."""

    row: int
    pictures: list[Image.Image]  # RGB, one for each drawn field
    label: int | None
    caption: str  # the class name, or else the file's; printable
    note: str  # the row's number, and a clip's duration


def drawn_fields(ds: Dataset) -> list[str]:
    """The images, clips, views and features of sound, or failing those the first array that can be drawn."""
    fields = {name: column.field for name, column in links.with_mask(ds.columns).items()}
    media = [name for name, field in fields.items() if field.kind in MEDIA or _is_made_from_media(ds[name])]
    return media or [name for name, field in fields.items() if _is_drawable_array(field)][:1]


def chosen_rows(ds: Dataset, count: int) -> Rows:
    """The first rows; where they are sorted by class, rows from all over, since the first would all look alike."""
    count = min(count, len(ds))
    if (label := main_field(ds.fields, "class")) and 1 < count < len(ds):
        labels = ds.select(label).read(np.arange(count), fixed_keys(count))[label]
        if np.all(np.diff(labels) >= 0):
            return np.arange(count) * len(ds) // count
    return np.arange(count)


def tiles(ds: Dataset, rows: Rows) -> list[Tile]:
    """Read and draw these rows."""
    painter = RowPainter(ds)
    return [painter.tile(painter.read(row), row) for row in rows.tolist()]


class RowPainter:
    """Reads one row at a time with all that its pictures need and the fields `also`, and draws it.

    A `key` chooses the draws of random ops. 0 gives those of `ds[i]`.
    """

    def __init__(self, ds: Dataset, also: Iterable[str] = ()) -> None:
        self.ds = ds = Dataset(links.with_mask(ds.columns), ids=ds.ids)
        self.names, self.label = drawn_fields(ds), main_field(fields := ds.fields, "class")
        self.images = {mark: image for mark, image in links.images_of(ds.columns).items() if image in self.names}
        self.box_classes = {
            field.link.boxes: name for name, field in fields.items() if field.kind == "class" and field.link.boxes
        }
        self.box_classes |= {
            mark: self.box_classes[boxes]
            for mark in self.images
            if (boxes := fields[mark].link.boxes) in self.box_classes
        }
        labels = filter(None, [self.label, *map(self.box_classes.get, self.images)])
        columns = with_clips(ds.select(*self.names, *self.images, *labels, *also).columns)
        columns |= {name: middle_frames(own) for name, own in columns.items() if own.field.kind == "video"}
        self.reader = Dataset(columns, ids=ds.ids)

    def read(self, row: int, key: int = 0) -> Sample:
        """The row's values, with a `Clip` for each sound and the middle frame for each video."""
        batch = self.reader.read(np.array([row]), np.array([key], np.uint64))
        return {name: values[0] for name, values in batch.items()}

    def steps(self, name: str, row: int, key: int) -> list[Column]:
        """The columns that a value came through, the last first."""
        return list(steps_behind(self.ds[name], np.array([row]), np.array([key], np.uint64)))

    def picture(self, sample: Sample, name: str, row: int, key: int = 0, side: int | None = None) -> Image.Image:
        """One field of a row that has been read, without its annotations."""
        return picture_of(sample[name], self.ds[name].field, self.steps(name, row, key), side)

    def marks(self, sample: Sample, name: str) -> dict[str, Mark]:
        """The masks, boxes and points of one image."""
        return {
            mark: Mark(sample[mark], self.ds[mark].field, sample.get(self.box_classes.get(mark, "")))
            for mark, image in self.images.items()
            if image == name and AxisOrder.if_clear(self.ds[name].field)
        }

    def tile(self, sample: Sample, row: int, key: int = 0, *, marked: bool = True) -> Tile:
        """A row that has been read, with its annotations if it is to be `marked`."""
        pictures = [self._thumbnail(sample, name, row, key, marked) for name in self.names]
        clips = [value for value in sample.values() if isinstance(value, Clip) and value.rate]
        note = ", ".join([f"#{row}", *(f"{round(len(clip.stored) / clip.rate, 3):g} s" for clip in clips)])
        if self.label is None:
            file = str(self.ds.ids[row]).rpartition("/")[2]
            return Tile(row, pictures, None, "" if file.rpartition(":")[2].isdigit() else printable(file), note)
        label = int(sample[self.label])
        return Tile(row, pictures, label, printable(class_name(self.ds[self.label].field, label)), note)

    def _thumbnail(self, sample: Sample, name: str, row: int, key: int, marked: bool) -> Image.Image:
        field = self.ds[name].field
        if is_features(field):  # which may be a hundred times as long as they are high
            return self.picture(sample, name, row, key).resize(WAVE_SIZE, Image.Resampling.BOX)
        picture = self.picture(sample, name, row, key, LARGEST_SIDE)
        if marked and (marks := self.marks(sample, name)):
            return overlaid(picture, AxisOrder.of(field).split(sample[name].shape, 1)[:2], marks.values())
        return picture


def value_text(value: Any, field: Field, most: int) -> str:
    """Any value in up to `most` characters, with classes by name."""
    if isinstance(value, Clip):
        text = f"{len(value.stored) / value.rate:.3f} s" if value.rate else f"{len(value.stored):,} samples"
    elif isinstance(value, str | bytes):
        text = value[: most + 1] if isinstance(value, str) else repr(value[:most])
    elif field.classes and np.ndim(value) <= 1 and field.dtype.kind in "iu":
        text = ", ".join(class_name(field, label) for label in np.ravel(value)[:most].tolist())
    elif isinstance(value, np.ndarray):
        text = np.array2string(value, 1 << 20, 4, True, ", ", threshold=most // 4, edgeitems=3 if value.ndim > 1 else 8)
    else:
        text = str(value)
    return text if len(text) <= most else f"{text[: most - 3]}..."


def _is_made_from_media(column: Column) -> bool:
    """Views of a picture and features of sound are of the kind "array"."""
    if column.field.kind != "array" or len(column.field.shape) < 2 or not len(column):
        return False
    steps = steps_behind(column, np.zeros(1, np.int64), fixed_keys(1))
    return is_features(column.field) or picture_field(column.field, list(steps)).kind == "image"


def _is_drawable_array(field: Field) -> bool:
    is_long = field.shape[:1] == (None,) or math.prod(size or 1 for size in field.shape) >= 16
    return field.kind in ("array", "mask") and field.dtype.kind != "c" and is_long
