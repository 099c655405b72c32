"""A dataset at another size, with all that depends on the size of its pictures kept true."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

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
from batchline.dataset.strays import MASK_WORDS, covers, name_words
from batchline.exporting.media import LOSSY, ChangedFiles
from batchline.ops.image.geometry import Resize
from batchline.ops.image.sizes import image_sizes

LABEL_WORDS = MASK_WORDS | {"trimap", "semantic", "panoptic", "segmap"}
TARGET_WORDS = {"gt", "truth", "target", "targets"}
MOST_LABELS = 32  # a target with more values than this is a photo
SHIFT_WORDS = {"flow", "disparity"}
OUTLINE_WORDS = {"segmentation", "segmentations", "polygon", "polygons"}
SIDES = {"height": 0, "h": 0, "width": 1, "w": 1}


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
        if content := _measured_in_pixels(ds, name):
            raise Error(
                f"The field {name!r} ({field}) seems to hold {content}, which would not fit the resized pictures. "
                "Leave it out with --fields, or ds.select. If it holds something else, give it another name with "
                "ds.rename."
            )
    # A blend of two depths, or of a depth and the 0 of a hole, is a depth at which nothing lies.
    ops = {name: Resize(size, "nearest-exact") if "depth" in _words(name) else op for name in names}
    try:
        columns = dict(ds.map({name: [own] for name, own in ops.items()}).columns)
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
            columns[name] = kind(columns[name], files, ops[name])
    return Dataset(columns, ids=ds.ids)


def _words(name: str) -> set[str]:
    return set(name_words(name))


def _samples(column: Column) -> Iterator[tuple[Rows, NDArray[Any]]]:
    """A few readable rows from all over, each with its value."""
    for row in links.sampled_rows(len(column))[:, None]:
        with suppress(RecordError):
            yield row, np.asarray(column.read(row, fixed_keys(1))[0])


def _with_masks(ds: Dataset) -> Dataset:
    """Pictures of labels would be spoilt by blending, and arrays with a value for each pixel would be left behind."""
    photos = {name: column for name, column in ds.columns.items() if not _is_label_picture(name, column)}
    if (image := links.usual_image(photos)) is None or ds.fields[image].kind != "image":
        return ds
    for name, field in ds.fields.items():
        is_map = field.kind == "array" and not field.link.boxes and covers(name, ds[name], ds[image])
        if (is_map or name not in photos) and field.link != NO_IMAGE and not SHIFT_WORDS & _words(name):
            ds = ds.annotate(mask=name, of=image)
    return ds


def _is_label_picture(name: str, column: Column) -> bool:
    if column.field.kind != "image":
        return False
    if TARGET_WORDS & _words(name) and not LABEL_WORDS & _words(name):
        return all(len(np.unique(pixels)) <= MOST_LABELS for _, pixels in _samples(column))
    return bool(LABEL_WORDS & _words(name))


def _measured_in_pixels(ds: Dataset, name: str) -> str | None:
    """What a field seems to hold, if that would have to be scaled and is no annotation. `map` finds boxes itself."""
    field, words = ds.fields[name], name_words(name)
    if field.kind not in ("array", "image", "video") or field.dtype.kind not in "iuf":
        return None
    if SHIFT_WORDS.intersection(words) and len(field.shape) > 1:
        return "distances in pixels"
    if OUTLINE_WORDS.intersection(words) and field.kind == "array" and field.shape:
        return "outlines"
    partner = ["y" if word == "x" else word for word in words]
    is_pair = field.kind == "array" and "x" in words and partner in map(name_words, ds.fields)
    is_places = is_pair and any((values > 1).any() for _, values in _samples(ds[name]))  # shares of a side still fit
    return "x coordinates" if is_places else None


def _stored_side(name: str, column: Column, images: Column) -> int | None:
    """0 for a field that holds each picture's height, and 1 for its width. Those of other things stay as they are."""
    axis, field = SIDES.get("".join(_words(name) - {"image", "img"})), column.field
    if axis is None or field.shape not in ((), (1,)) or field.dtype.kind not in "iuf":
        return None
    agreements = []
    for row, side in _samples(column):
        with suppress(RecordError):
            # Either side, since what is stored may be from before the picture was turned upright.
            agreements.append(side.item() in image_sizes(images, row, fixed_keys(1)))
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
            if (mode := _unusual_mode(picture := open_picture(data))) is None:
                return None
            pixels = picture.decode(mode)
        except UndecodableError:
            return None  # which the usual way reports, with the file's name
        fits_depth = pixels.dtype == np.uint8 or (pixels.dtype == np.uint16 and file_type == "png")
        return self.resize(pixels) if fits_depth and (file_type != "jpg" or pixels.ndim == 2) else None


def _unusual_mode(picture: Picture) -> str | None:
    """The mode that decodes all that the picture holds. None if plain RGB does."""
    if isinstance(picture, Jpeg):
        return "native" if picture.components == 1 else None
    if isinstance(picture, Png):
        return "native" if picture.colour_type not in (RGB, PALETTE) else "rgba" if b"tRNS" in picture.chunks else None
    pillow_mode = getattr(getattr(picture, "unread", None), "mode", "").partition(";")[0]
    return "native" if pillow_mode in ("1", "L", "LA", "I", "RGBA") else None


class _ResizedVideos(_ResizedFiles):
    """Their new files keep the sound and timing of the old."""

    def files(self, rows: Rows, keys: Keys, to: str | None, quality: int | None) -> list[bytes]:
        return [transcoded(file.blobs, file.row, self.resize) for file in row_files(self.inputs[1], rows)]
