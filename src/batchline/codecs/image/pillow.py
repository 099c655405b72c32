"""Decoding through Pillow, which changes none of its global settings, and depends on as few as it can."""

import importlib
import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from batchline.codecs.image.pixels import (
    CHANNELS,
    UPRIGHT,
    Orientation,
    Picture,
    Pixels,
    UndecodableError,
    check_size,
    damaged,
    exif_orientation,
)
from batchline.storage.blobs import Buffer

if TYPE_CHECKING:
    from PIL.Image import Image
    from PIL.ImageFile import ImageFile

WIDTH_TAG, HEIGHT_TAG, STRIP_ROWS_TAG, TILE_WIDTH_TAG, TILE_HEIGHT_TAG = 256, 257, 278, 322, 323
STRIP_TAGS, TILE_TAGS = (273, 279), (324, 325)  # offsets and sizes
PALETTE_TAG, LAST_PIXEL_TAG = 320, 532  # higher tags hold only metadata
TAG_TYPE_BYTES = dict(enumerate((1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4), 1)) | {16: 8, 17: 8, 18: 8}
GIF_FRAME_CONTROL, GIF_DISPOSAL_BITS = 0xF9, 0b11100

# `Image.open` would try every plugin, some of which start other programs.
_PLUGINS = {
    ".avif": "Avif",
    ".bmp": "Bmp",
    ".gif": "Gif",
    ".jpg": "Jpeg",
    ".pbm": "Ppm",
    ".pgm": "Ppm",
    ".ppm": "Ppm",
    ".tif": "Tiff",
    ".webp": "WebP",
}
_PILLOW_MODES = {"rgb": "RGB", "gray": "L", "rgba": "RGBA"}
_STREAM_DECODERS = ("raw", "gif", "jpeg")  # whose failures LOAD_TRUNCATED_IMAGES hides


class PillowPicture(Picture):
    """An image file whose header Pillow has read."""

    def __init__(self, data: Buffer, suffix: str, orientation: Orientation | None = None) -> None:
        self.suffix = suffix
        with _as_undecodable():
            self.data = _gif_that_opens_without_allocating(data) if suffix == ".gif" else data
            if suffix == ".webp" and data[12:16] == b"VP8X":  # libwebp allocates this canvas when the file is opened
                check_size(*(1 + int.from_bytes(data[at : at + 3], "little") for at in (27, 24)))
            self.unread: ImageFile | None = _image_class(suffix)(io.BytesIO(self.data))
        self.orientation = orientation or _orientation(self.unread)
        self.stored_size = self.unread.size[::-1]

    def decode(self, mode: str) -> Pixels:
        image, self.unread = self.unread, None  # or a batch would hold the pixels of all its rows
        with _as_undecodable():
            image = image or _image_class(self.suffix)(io.BytesIO(self.data))
            _load_whole(image, self.data)
            pixels = self.orientation.upright(pixels_of(image, mode))
        if pixels.shape[:2] != self.size:
            raise damaged("its size is not the one in its header")
        return pixels


def converted(pixels: Pixels, mode: str, is_cmyk: bool = False) -> Pixels:
    """Convert uint8 pixels, with the channels that their file has, to `mode`."""
    if mode == "native" or (pixels.shape[2:] == CHANNELS[mode] and not is_cmyk):
        return pixels
    if mode == "rgb" and pixels.ndim == 2:
        return np.stack([pixels] * 3, axis=-1)
    from PIL import Image

    image = Image.frombytes("CMYK", pixels.shape[1::-1], pixels.data) if is_cmyk else Image.fromarray(pixels)
    return pixels_of(image, mode)


def pixels_of(image: "Image", mode: str) -> Pixels:
    """A Pillow image as a writable array in one of batchline's modes."""
    if mode == "native":
        return _native(image)
    if image.mode.startswith(("I", "F")):
        return converted(_eight_bits(_native(image)), mode)
    if image.mode == "P" and image.has_transparency_data:
        image = image.convert("RGBA")  # Pillow warns on the direct route
    return np.array(image if image.mode == _PILLOW_MODES[mode] else image.convert(_PILLOW_MODES[mode]))


def _native(image: "Image") -> Pixels:
    pixels = np.asarray(image.convert("L") if image.mode == "1" else image)
    is_widened = image.format == "PPM" and image.mode == "I"
    return pixels.astype(np.uint16 if is_widened else pixels.dtype.newbyteorder("="))


def _eight_bits(pixels: Pixels) -> Pixels:
    if pixels.dtype != np.uint16:
        raise UndecodableError(
            f'holds {pixels.dtype} values, which have no agreed scale. Read them with bl.Decode(mode="native").'
        )
    return ((pixels + np.uint32(128)) // 257).astype(np.uint8)


def _orientation(image: "ImageFile") -> Orientation:
    # TIFF has no such entry: Pillow turns it upright itself.
    return exif_orientation(image.info["exif"]) if isinstance(image.info.get("exif"), bytes) else UPRIGHT


@cache
def _image_class(suffix: str) -> type["ImageFile"]:
    name = _PLUGINS[suffix]
    found: type[ImageFile] = getattr(importlib.import_module(f"PIL.{name}ImagePlugin"), f"{name}ImageFile")
    return found


def _load_whole(image: "ImageFile", data: Buffer) -> None:
    """`image.load()`, with the same pixels whatever LOAD_TRUNCATED_IMAGES and MAX_IMAGE_PIXELS are."""
    import PIL.ImageFile

    # `frombytes` runs the same decoders, and reports what they say. The libraries of WebP and AVIF are strict anyway.
    if PIL.ImageFile.LOAD_TRUNCATED_IMAGES and image.format not in ("WEBP", "AVIF"):
        for decoder, extents, offset, arguments in image.tile:
            if decoder in _STREAM_DECODERS:
                left, top, right, bottom = extents or (0, 0, *image.size)
                mode, size = "L" if decoder == "gif" else image.mode, (right - left, bottom - top)
                PIL.Image.frombytes(mode, size, memoryview(data)[offset:], decoder, arguments)
    if image.format == "TIFF":  # before 13.1, it consults the limit only if it has to allocate the pixels itself
        tags = image.getexif()
        if not image.tile or (image.mode in ("P", "PA") and not tags.get(PALETTE_TAG)):
            raise damaged("its strips or its palette are missing")
        _check_tiff_tags(image.tag_v2.offset, data)  # type: ignore[attr-defined]
        image.im = PIL.Image.new(image.mode, (tags[WIDTH_TAG], tags[HEIGHT_TAG]), None).im
        if image.info.get("compression") == "jpeg":
            _check_jpeg_tiles(image.tag_v2, data)  # type: ignore[attr-defined]
    try:
        image.load()
    except (RuntimeError, TypeError, OverflowError) as error:
        # From 13.1, AVIF's decoder takes half the limit as a C int, and its failures do not name that cause.
        limit, pixels = PIL.Image.MAX_IMAGE_PIXELS, image.width * image.height
        if image.format != "AVIF" or limit is None or (isinstance(limit, int) and 2 * pixels <= limit < 1 << 32):
            raise
        raise PIL.Image.DecompressionBombError from error


def _check_tiff_tags(start: int, data: Buffer) -> None:
    """Pillow and libtiff skip a tag whose values are cut off, and then give the colours of its default."""
    order, word = "<" if data[:2] == b"II" else ">", "Q" if ord("+") in data[2:4] else "I"
    count, entry = struct.Struct(order + ("Q" if word == "Q" else "H")), struct.Struct(f"{order}HH2{word}")
    for number in range(*count.unpack_from(data, start)):
        tag, kind, values, offset = entry.unpack_from(data, start + count.size + number * entry.size)
        size = values * TAG_TYPE_BYTES.get(kind, 0)
        if tag <= LAST_PIXEL_TAG and size > struct.calcsize(word) and offset + size > len(data):
            raise damaged("its tags end early")


def _check_jpeg_tiles(tags: Any, data: Buffer) -> None:
    """Where a TIFF's strip or tile holds too small a JPEG, libtiff before 4.7.2 leaves old memory in the pixels."""
    width, height = tags[WIDTH_TAG], tags[HEIGHT_TAG]
    columns, rows = tags.get(TILE_WIDTH_TAG, width), tags.get(TILE_HEIGHT_TAG, tags.get(STRIP_ROWS_TAG, height))
    offsets, sizes = (tags[tag] for tag in (TILE_TAGS if TILE_WIDTH_TAG in tags else STRIP_TAGS))
    corners = ((top, left) for top in range(0, height, rows) for left in range(0, width, columns))
    for (top, left), offset, size in zip(corners, offsets, sizes, strict=False):
        tile = _image_class(".jpg")(io.BytesIO(data[offset : offset + size])) if size else None
        if tile and (tile.width < min(columns, width - left) or tile.height < min(rows, height - top)):
            raise damaged("its pixels end early")


def _gif_that_opens_without_allocating(gif: Buffer) -> bytes:
    """The GIF with its canvas enlarged to cover the first frame, and that frame's disposal method cleared.

    Otherwise Pillow handles both while it opens the file, and then allocates pixels and checks MAX_IMAGE_PIXELS.
    """
    data = bytearray(gif)
    width, height, flags = struct.unpack_from("<HHB", data, 6)
    at = 13 + (6 << (flags & 7) if flags & 0x80 else 0)  # past the palette
    while data[at] not in b",;":  # a frame, or the end
        if data[at] == ord("!"):  # an extension, in blocks that each start with their size
            if data[at + 1] == GIF_FRAME_CONTROL and data[at + 2]:
                data[at + 3] &= ~GIF_DISPOSAL_BITS
            at += 2
            while data[at]:
                at += 1 + data[at]
        at += 1
    left, top, columns, rows = struct.unpack_from("<4H", data, at + 1)
    width, height = max(width, left + columns), max(height, top + rows)
    check_size(height, width)
    struct.pack_into("<HH", data, 6, width, height)
    return bytes(data)


@contextmanager
def _as_undecodable() -> Iterator[None]:
    from PIL.Image import DecompressionBombError, DecompressionBombWarning

    try:
        yield
    except (UndecodableError, MemoryError):
        raise
    except (DecompressionBombError, DecompressionBombWarning) as error:  # from plugins with no way round the limit
        raise UndecodableError(
            "is refused under Pillow's limit on pixels. To read it, set PIL.Image.MAX_IMAGE_PIXELS = None."
        ) from error
    except Exception as error:  # plugins fail on bad bytes with nearly every built-in exception
        raise damaged(error) from error
