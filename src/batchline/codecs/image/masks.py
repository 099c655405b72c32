"""Masks from picture files, polygons and run lengths."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.codecs.encoded import stored_bytes
from batchline.codecs.image.column import open_picture
from batchline.codecs.image.frames import OnPictures, RowFile, row_files, turn_to_fit
from batchline.codecs.image.pillow import PillowPicture
from batchline.codecs.image.pixels import UPRIGHT, Orientation, Pixels, UndecodableError
from batchline.codecs.image.png import Png
from batchline.core.column import Column
from batchline.core.errors import RecordError
from batchline.core.field import Field
from batchline.core.rows import Keys, Rows
from batchline.core.scope import stage
from batchline.storage.blobs import Buffer

SAMPLED_MASKS = 8
SUBPIXELS = 5  # COCO traces outlines on a grid this much finer than the pixels
FARTHEST_VERTEX = 1 << 17


class EncodedMasks(OnPictures):
    """Picture files as (height, width) integers as they are stored. Colours become the numbers 0xRRGGBB.

    With the files of the annotated `pictures`, each mask is checked against its own as it is read.
    """

    def __init__(self, files: Column, pictures: Column | None = None, *, has_colors: bool = False) -> None:
        samples = []
        for file in row_files(files, np.arange(0, len(files), len(files) // SAMPLED_MASKS + 1)):
            with suppress(RecordError):
                samples.append(_mask_pixels(file, file.read())[0])
        self.has_colors = has_colors or any(pixels.ndim == 3 for pixels in samples)
        dtype = np.dtype(np.int32) if self.has_colors else np.result_type(np.uint8, *samples)
        inputs = [files] if pictures is None else [files, pictures]
        super().__init__(inputs, Field("mask", dtype, (None, None)), frees_gil=True)

    def read(self, rows: Rows, keys: Keys) -> list[Pixels]:
        with stage("read"):
            contents = self.inputs[0].read(rows, keys)
        files = row_files(self.inputs[0], rows, exif=self.exif)
        pictures = self.pictures(rows) if len(self.inputs) > 1 else [None] * len(rows)
        with stage("decode"):
            return list(map(self._mask, files, contents, pictures))

    def _mask(self, file: RowFile, data: Buffer, picture: RowFile | None) -> Pixels:
        pixels, turned = _mask_pixels(file, data)
        if self.has_colors and pixels.dtype == np.uint8:
            pixels = np.atleast_3d(pixels) * np.array([1 << 16, 1 << 8, 1], np.int32)
            pixels = pixels.sum(2, np.int32)
        mask = np.ascontiguousarray(pixels, self.field.dtype)
        if mask.ndim == 3 or (mask.dtype != pixels.dtype and not np.array_equal(mask, pixels)):
            raise RecordError(
                f"{file.name} holds {'colours' if mask.ndim == 3 else pixels.dtype}, and the other masks hold "
                f"{self.field.dtype} numbers. Save them all in one form."
            )
        if picture is None:
            return mask
        return turn_to_fit(picture, (mask.shape[0], mask.shape[1]), f"its mask {file.name} was", turned).upright(mask)


def as_masks(masks: Column, image: Column | None = None) -> Column | None:
    """A field of picture files as the masks of `image`. None if it is no such field."""
    files = stored_bytes(masks)
    return None if files is None else EncodedMasks(files, None if image is None else stored_bytes(image))


def _mask_pixels(file: RowFile, data: Buffer) -> tuple[Pixels, Orientation]:
    """Upright stored integers, with three channels only where these differ."""
    try:
        picture: Any = open_picture(data)
        if not file.exif:
            picture.orientation = UPRIGHT
        is_bilevel = isinstance(picture, PillowPicture) and getattr(picture.unread, "mode", "") == "1"
        bits = picture.bits if isinstance(picture, Png) and picture.colour_type == 0 else 1 if is_bilevel else 8
        pixels = picture.decode("native")
    except UndecodableError as error:
        raise RecordError(f"{file.name} {error}") from error
    if bits < 8:  # decoders stretch these to the range of a byte
        pixels = pixels // (255 // (2**bits - 1))
    if pixels.ndim == 3 and pixels.shape[2] in (2, 4):
        if np.ptp(pixels[..., -1]):
            raise RecordError(f"{file.name} is partly transparent, so it is no plain mask. Save it with one channel.")
        pixels = pixels[..., :-1]
    if pixels.ndim == 3 and (pixels == pixels[..., :1]).all():
        pixels = pixels[..., 0]
    if pixels.dtype.kind == "f":
        if not ((pixels == np.floor(pixels)) & (np.abs(pixels) < 2**31)).all():
            raise RecordError(f"{file.name} holds fractions, so it is no mask. Open it under another name with files=.")
        pixels = pixels.astype(np.int32)
    return pixels, picture.orientation


def polygon_mask(polygons: Sequence[Any], height: int, width: int) -> NDArray[np.uint8]:
    """The pixels inside any of the polygons (x, y, x, y, ...), by COCO's rule. Raises ValueError for a bad one."""
    mask = np.zeros((height, width), np.uint8)
    for polygon in polygons:
        vertices = np.asarray(polygon, np.float64).reshape(-1, 2)
        if not (np.abs(vertices) < FARTHEST_VERTEX).all():
            raise ValueError("a vertex lies far outside the picture")
        flips = np.sort(_crossings(vertices, height, width))
        mask |= run_length_mask(np.diff(flips, prepend=0, append=height * width), height, width)
    return mask


def _crossings(vertices: NDArray[np.float64], height: int, width: int) -> Rows:
    """Where an outline crosses the middle of a column of pixels, as places that count down each column in turn."""
    starts = (vertices * SUBPIXELS + 0.5).astype(np.int64)
    ends = np.roll(starts, -1, 0)
    edges, long_axis = np.arange(len(starts)), np.abs(ends - starts).argmax(1)
    signed = (ends - starts)[edges, long_axis]
    steps, is_backward = np.abs(signed), signed < 0
    # Each edge is rounded from its lower end, so that it is the same in both directions.
    low, high = np.where(is_backward[:, None], ends, starts), np.where(is_backward[:, None], starts, ends)
    slopes = (high - low) / np.maximum(steps, 1)[:, None]
    edge = edges.repeat(steps + 1)
    along = np.arange(len(edge)) - (np.cumsum(steps + 1) - steps - 1)[edge]
    along = np.where(is_backward[edge], steps[edge] - along, along)
    x, y = (low[edge] + slopes[edge] * along[:, None] + 0.5).astype(np.int64).T
    column, offset = np.divmod(np.where(x[1:] < x[:-1], x[1:], x[1:] - 1), SUBPIXELS)
    crosses = (x[1:] != x[:-1]) & (offset == SUBPIXELS // 2) & (column >= 0) & (column < width)
    row = np.ceil(np.clip((np.minimum(y[1:], y[:-1])[crosses] + 0.5) / SUBPIXELS - 0.5, 0, height))
    return np.asarray(column[crosses] * height + row.astype(np.int64))


def run_length_mask(counts: Any, height: int, width: int) -> NDArray[np.uint8]:
    """The mask of COCO's runs of 0 and 1, as numbers or packed in text. Raises ValueError if they do not fit."""
    runs = np.array(_unpacked_runs(counts) if isinstance(counts, str) else counts, np.int64)
    if runs.sum() != height * width or runs.max(initial=0) > height * width:
        raise ValueError(f"its runs do not cover {width} x {height} pixels")
    return (np.arange(len(runs)) & 1).astype(np.uint8).repeat(runs).reshape(width, height).T


def _unpacked_runs(text: str) -> list[int]:
    """Signed numbers, five bits a character. From the fourth on, each is added to the last but one."""
    runs: list[int] = []
    value = shift = 0
    for code in text.encode():
        has_more, bits = divmod(code - ord("0"), 32)
        value, shift = value | bits << shift, shift + 5
        if not has_more:
            runs.append(value - ((bits >> 4) << shift) + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    return runs
