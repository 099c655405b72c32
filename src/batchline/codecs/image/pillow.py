"""Decoding through Pillow, whatever its global switches are set to."""

import importlib
import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from batchline.codecs.image.pixels import (
    CHANNELS,
    UPRIGHT,
    Orientation,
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

# `Image.open` would try every plugin, some of which start other programs.
_PLUGINS = {
    ".avif": "Avif",
    ".bmp": "Bmp",
    ".gif": "Gif",
    ".jpg": "Jpeg",
    ".pbm": "Ppm",
    ".pgm": "Ppm",
    ".png": "Png",
    ".ppm": "Ppm",
    ".tif": "Tiff",
    ".webp": "WebP",
}
_PILLOW_MODES = {"rgb": "RGB", "gray": "L", "rgba": "RGBA"}


class PillowPicture:
    def __init__(self, data: Buffer, suffix: str, orientation: Orientation | None = None) -> None:
        self.data, self.suffix = data, suffix
        with _strictly():
            self.unread: ImageFile | None = _image_class(suffix)(io.BytesIO(data))
        self.orientation = orientation or _orientation(self.unread)
        self.size = self.orientation.upright_size(self.unread.size[::-1])

    def decode(self, mode: str) -> Pixels:
        image, self.unread = self.unread, None  # or a batch would hold the pixels of all its rows
        with _strictly():
            image = image or _image_class(self.suffix)(io.BytesIO(self.data))
            image.load()
            pixels = self.orientation.upright(_pixels(image, mode))
        if pixels.shape[:2] != self.size:
            raise damaged("its size is not the one in its header")
        return pixels


def converted(pixels: Pixels, mode: str, is_cmyk: bool = False) -> Pixels:
    """Native uint8 pixels in any mode."""
    if mode == "native" or (pixels.shape[2:] == CHANNELS[mode] and not is_cmyk):
        return pixels
    if mode == "rgb" and pixels.ndim == 2:
        return np.stack([pixels] * 3, axis=-1)
    from PIL import Image

    image = Image.frombytes("CMYK", pixels.shape[1::-1], pixels.data) if is_cmyk else Image.fromarray(pixels)
    return _pixels(image, mode)


def _pixels(image: "Image", mode: str) -> Pixels:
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


class _Outsider(threading.local):
    """True in every thread but one that is decoding for us, so the program's own use of Pillow is unchanged."""

    is_decoding = False

    def __bool__(self) -> bool:
        return not self.is_decoding


_outsider = _Outsider()


@cache
def _apply_our_pixel_limit() -> None:
    """Plugins consult `Image.MAX_IMAGE_PIXELS` through this function, and offer no way round it."""
    from PIL import Image

    usual = Image._decompression_bomb_check

    def check(size: tuple[int, int], *more: Any, **options: Any) -> None:
        return usual(size, *more, **options) if _outsider else check_size(size[1], size[0])

    Image._decompression_bomb_check = check


@contextmanager
def _strictly() -> Iterator[None]:
    from PIL import ImageFile

    _apply_our_pixel_limit()
    if ImageFile.LOAD_TRUNCATED_IMAGES:
        ImageFile.LOAD_TRUNCATED_IMAGES = _outsider  # type: ignore[assignment]
    _outsider.is_decoding = True
    try:
        yield
    except (UndecodableError, MemoryError):
        raise
    except Exception as error:  # plugins fail on bad bytes with nearly every built-in exception
        raise damaged(error) from error
    finally:
        _outsider.is_decoding = False
