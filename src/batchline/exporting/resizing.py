"""A dataset at another size, with all that depends on the size of its pictures kept true."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from batchline.codecs.encoded import stored_bytes
from batchline.codecs.image import encode_images, image_suffix
from batchline.codecs.image.column import open_picture
from batchline.codecs.image.frames import row_files
from batchline.codecs.image.jpeg.libjpeg import Jpeg
from batchline.codecs.image.pixels import Picture, Pixels, UndecodableError
from batchline.codecs.image.png import PALETTE, RGB, Png
from batchline.codecs.video.encode import transcoded
from batchline.core.column import Column, DerivedColumn
from batchline.core.errors import Error, RecordError
from batchline.core.field import NO_IMAGE, Field, image_field
from batchline.core.ragged import Values
from batchline.core.rows import Keys, Rows, fixed_keys
from batchline.core.views import sources
from batchline.dataset import links
from batchline.dataset.dataset import Dataset
from batchline.exporting.media import LOSSY, ChangedFiles
from batchline.ops.image.geometry import Resize
from batchline.ops.image.sizes import image_sizes

MASK_WORDS = {"mask", "masks", "seg", "segmentation", "annotation", "label", "labels", "trimap"}
OUTLINE_WORDS = {"segmentation", "segmentations", "polygon", "polygons"}
SIDES = ("height", "width")


def resized(ds: Dataset, size: int | Sequence[int]) -> Dataset:
    """Every picture and video resized. Annotations follow, and so do stored sides and areas."""
    try:
        op = Resize(size)
    except Error as error:
        raise Error(
            f"resize takes the shorter side, as in 256, or (height, width), each 1 or more, not {size!r:.40}."
        ) from error
    ds = _with_masks(ds)
    names = [name for name, field in ds.fields.items() if field.kind in ("image", "video")]
    if not names:
        raise Error("resize applies to images and videos, and the dataset has none. Leave it out.")
    for name, field in ds.fields.items():
        if OUTLINE_WORDS & _words(name) and field.kind == "array" and field.shape:
            raise Error(
                f"The field {name!r} ({field}) seems to hold outlines, which would not fit the resized pictures. "
                "Leave it out with --fields, or ds.select."
            )
    try:
        columns = dict(ds.map({name: [op] for name in names}).columns)
    except Error as error:
        raise Error(f"{error} On the command line, --fields names the fields to keep.") from error
    if (image := links.usual_image(ds.columns)) and ds.fields[image].kind == "image":
        for name, field in ds.fields.items():
            if (axis := _stored_side(name, ds[name], ds[image])) is not None:
                columns[name] = _NewSides(columns[image], field, axis)
            elif {"area", "areas"} & _words(name) and field.is_numeric and columns[name].field.link.boxes:
                columns[name] = _ScaledAreas([columns[name], ds[image], columns[image]], columns[name].field)
    for name in names:
        is_plain = all(getattr(source, "mode", "rgb") == "rgb" for source in sources(ds[name]))
        if is_plain and (files := stored_bytes(ds[name])) is not None:
            kind = _ResizedVideos if ds.fields[name].kind == "video" else _ResizedPictures
            columns[name] = kind(columns[name], files, op)
    return Dataset(columns, ids=ds.ids)


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z]+", name.lower()))


def _with_masks(ds: Dataset) -> Dataset:
    """Pictures that are named like labels would be spoilt by blending, and such arrays would be left behind."""
    others = {name: column for name, column in ds.columns.items() if not MASK_WORDS & _words(name)}
    if (image := links.usual_image(others)) is None or ds.fields[image].kind != "image":
        return ds
    for name, field in ds.fields.items():
        is_plane = field.kind == "array" and field.shape in (ds.fields[image].shape[:2], (None, None))
        is_dense_map = field.kind == "image" or (is_plane and not field.link.boxes)
        if name not in others and field.link != NO_IMAGE and is_dense_map:
            ds = ds.annotate(mask=name, of=image)
    return ds


def _stored_side(name: str, column: Column, images: Column) -> int | None:
    """0 for a field that holds each picture's height, and 1 for its width. Those of other things stay as they are."""
    words, field = _words(name) - {"image", "img"}, column.field
    if len(words) != 1 or words.isdisjoint(SIDES) or field.shape not in ((), (1,)) or field.dtype.kind not in "iuf":
        return None
    axis, agreements = SIDES.index(words.pop()), []
    for row in links.sampled_rows(len(column))[:, None]:
        with suppress(RecordError):
            # Either side, since what is stored may be from before the picture was turned upright.
            agreements.append(column.read(row, fixed_keys(1))[0].item() in image_sizes(images, row, fixed_keys(1)))
    return axis if 2 * sum(agreements) > len(agreements) else None


class _NewSides(DerivedColumn):
    def __init__(self, images: Column, field: Field, axis: int) -> None:
        super().__init__([images], field.replace(dtype=np.result_type(field.dtype, np.int32)))
        self.axis = axis

    def read(self, rows: Rows, keys: Keys) -> Values:
        sides = image_sizes(self.inputs[0], rows, keys)[:, self.axis]
        return sides.astype(self.field.dtype).reshape(len(rows), *(1 for _ in self.field.shape))


class _ScaledAreas(DerivedColumn):
    """Its inputs are the areas of objects, and their images before and after."""

    def read(self, rows: Rows, keys: Keys) -> Values:
        before, after = (image_sizes(images, rows, keys).prod(1) for images in self.inputs[1:])
        areas = [own * scale for own, scale in zip(self.inputs[0].read(rows, keys), after / before, strict=True)]
        return [(own if self.field.dtype.kind == "f" else own.round()).astype(self.field.dtype) for own in areas]


class _ResizedFiles(ChangedFiles):
    def __init__(self, pixels: Column, files: Column, op: Resize) -> None:
        super().__init__([pixels, files], pixels.field)
        self.op = op

    def resize(self, pixels: Pixels) -> Pixels:
        result: Pixels = self.op.apply(pixels[None], image_field(pixels.dtype, pixels.shape), None)[0]
        return result


class _ResizedPictures(_ResizedFiles):
    """Their new files keep the channels and depth of the old, and JPEG stays JPEG."""

    def files(self, rows: Rows, keys: Keys, to: str | None, quality: int | None) -> list[bytes]:
        stored = self.inputs[1].read(rows, keys)
        own_types = [(image_suffix(data) or "")[1:] for data in stored]
        types = [to or (own if own in LOSSY else "png") for own in own_types]
        pictures: list[Any] = list(map(self._unless_rgb, stored, types))
        if slots := [slot for slot, picture in enumerate(pictures) if picture is None]:
            for slot, picture in zip(slots, self.read(rows[slots], keys[slots]), strict=True):
                pictures[slot] = picture
        return [encode_images([picture], own, quality)[0] for picture, own in zip(pictures, types, strict=True)]

    def _unless_rgb(self, data: bytes, file_type: str) -> Pixels | None:
        """The resized pixels of a gray, transparent or 16-bit picture, if the file type holds them so."""
        try:
            if _is_plain_colour(picture := open_picture(data)):
                return None
            pixels = picture.decode("native")
        except UndecodableError:
            return None  # which the usual way reports, with the file's name
        fits_depth = pixels.dtype == np.uint8 or (pixels.dtype == np.uint16 and file_type == "png")
        return self.resize(pixels) if fits_depth and (file_type != "jpg" or pixels.ndim == 2) else None


def _is_plain_colour(picture: Picture) -> bool:
    if isinstance(picture, Jpeg):
        return bool(picture.components != 1)
    if isinstance(picture, Png):
        return picture.colour_type in (RGB, PALETTE)
    return getattr(getattr(picture, "unread", None), "mode", "").partition(";")[0] not in ("1", "L", "LA", "I", "RGBA")


class _ResizedVideos(_ResizedFiles):
    """Their new files keep the sound and timing of the old."""

    def files(self, rows: Rows, keys: Keys, to: str | None, quality: int | None) -> list[bytes]:
        return [transcoded(file.blobs, file.row, self.resize) for file in row_files(self.inputs[1], rows)]
