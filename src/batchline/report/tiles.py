"""Rows as small pictures with captions, which sheets, terminals and notebooks then lay out."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from batchline.codecs.audio import Clip, with_clips
from batchline.codecs.media import MEDIA
from batchline.core.errors import printable
from batchline.core.field import Field, class_name, main_field
from batchline.core.rows import Rows, fixed_keys
from batchline.dataset import links
from batchline.dataset.dataset import Dataset
from batchline.ops.image.fields import AxisOrder
from batchline.ops.video.clip import middle_frames
from batchline.report.overlays import overlaid

LARGEST_SIDE = 256
WAVE_SIZE = 256, 128
WAVE_COLOUR, WAVE_PAPER = (40, 100, 190), (236, 241, 248)
CHECK_SIDE, CHECK_SHADES = 8, (255, 215)


@dataclass(frozen=True)
class Tile:
    """One row, ready to be laid out."""

    row: int
    pictures: list[Image.Image]  # RGB, one for each drawn field
    label: int | None
    caption: str  # the class name, or else the file's; printable
    note: str  # the row's number, and a clip's duration


def drawn_fields(ds: Dataset) -> list[str]:
    """The images and clips, or failing those the first array that can be drawn."""
    columns = links.with_mask(ds.columns)
    media = [name for name, column in columns.items() if column.field.kind in MEDIA]
    return media or [name for name, field in ds.fields.items() if _is_drawable_array(field)][:1]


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
    ds = Dataset(links.with_mask(ds.columns), ids=ds.ids)
    return [_tile(ds, row) for row in rows.tolist()]


def _tile(ds: Dataset, row: int) -> Tile:
    names, label_name = drawn_fields(ds), main_field(ds.fields, "class")
    marks = {name: image for name, image in links.images_of(ds.columns).items() if image in names}
    classes = {
        field.link.boxes: name for name, field in ds.fields.items() if field.kind == "class" and field.link.boxes
    }
    wanted = [*names, *marks, *filter(None, [label_name, *map(classes.get, marks)])]
    columns = with_clips(ds.select(*wanted).columns)
    columns |= {name: middle_frames(own) for name, own in columns.items() if own.field.kind == "video"}
    sample = Dataset(columns, ids=ds.ids)[row]
    pictures = [_thumbnail(sample[name], ds.fields[name]) for name in names]
    for at, name in enumerate(names):
        own = [
            (sample[mark], ds[mark].field, sample.get(classes.get(mark, ""))) for mark in marks if marks[mark] == name
        ]
        if own and (order := AxisOrder.if_clear(ds[name].field)):
            pictures[at] = overlaid(pictures[at], order.split(sample[name].shape, 1)[:2], own)
    clips = [value for value in sample.values() if isinstance(value, Clip) and value.rate]
    note = ", ".join([f"#{row}", *(f"{round(len(clip.stored) / clip.rate, 3):g} s" for clip in clips)])
    if label_name is None:
        file = ds.ids[row].rpartition("/")[2]
        return Tile(row, pictures, None, "" if file.rpartition(":")[2].isdigit() else printable(file), note)
    label = int(sample[label_name])
    return Tile(row, pictures, label, printable(class_name(ds.fields[label_name], label)), note)


def _is_drawable_array(field: Field) -> bool:
    is_long = field.shape[:1] == (None,) or math.prod(size or 1 for size in field.shape) >= 16
    return field.kind in ("array", "mask") and field.dtype.kind != "c" and is_long


def _thumbnail(value: Any, field: Field) -> Image.Image:
    return THUMBNAILS[MEDIA[field.kind].thumbnail if field.kind in MEDIA else "picture"](value, field)


def _picture(array: NDArray[Any], field: Field) -> Image.Image:
    if not array.size:
        return _waveform(array)
    if array.ndim == 1:
        side = math.isqrt(len(array))
        if field.shape[0] != side * side:
            return _waveform(array)
        array = array.reshape(side, side)  # pixel columns of a table
    picture = Image.fromarray(_as_bytes(_channels_last(array, field)))
    picture.thumbnail((LARGEST_SIDE, LARGEST_SIDE), Image.Resampling.LANCZOS)
    return _on_checks(picture) if picture.has_transparency_data else picture.convert("RGB")


def _channels_last(array: NDArray[Any], field: Field) -> NDArray[Any]:
    while array.ndim > 3:
        array = array[0]
    if array.ndim == 3 and (field.channels_first or (array.shape[2] > 4 and array.shape[0] < array.shape[2])):
        array = array.transpose(1, 2, 0)
    return array[..., 0] if array.ndim == 3 and not 2 <= array.shape[2] <= 4 else array


def _as_bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    """Values in [0, 1] fill the range as they are; all others are stretched to it."""
    if array.dtype == np.uint8:
        return np.ascontiguousarray(array)
    values = array.astype(np.float64)
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 1)
    if low >= 0 and high <= 1:
        low, high = 0, 1
    scaled = np.nan_to_num((values - low) / ((high - low) or 1)).clip(0, 1)
    return np.ascontiguousarray(np.rint(scaled * 255), np.uint8)


def _on_checks(picture: Image.Image) -> Image.Image:
    down, across = np.indices((picture.height, picture.width)) // CHECK_SIDE
    paper = Image.fromarray(np.array(CHECK_SHADES, np.uint8)[(down + across) % 2]).convert("RGBA")
    return Image.alpha_composite(paper, picture.convert("RGBA")).convert("RGB")


def _waveform(clip: NDArray[Any]) -> Image.Image:
    """Each column spans the lowest to the highest value of its stretch of the clip, scaled to the clip's peak."""
    width, height = WAVE_SIZE
    frames = np.nan_to_num(clip.reshape(len(clip), -1) if clip.size else np.zeros((1, 1))).astype(np.float64)
    frames /= np.abs(frames).max() or 1
    starts = np.arange(width) * len(frames) // width
    lows = np.minimum.reduceat(frames, starts).min(1)
    highs = np.maximum.reduceat(frames, starts).max(1)
    levels = np.linspace(1.1, -1.1, height)[:, None]
    is_ink = (levels >= lows - 2.2 / height) & (levels <= highs + 2.2 / height)
    return Image.fromarray(np.where(is_ink[..., None], WAVE_COLOUR, WAVE_PAPER).astype(np.uint8))


THUMBNAILS: dict[str, Callable[[Any, Field], Image.Image]] = {
    "picture": _picture,
    "waveform": lambda clip, _: _waveform(clip.samples),
}
