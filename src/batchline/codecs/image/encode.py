"""Pixels to PNG, JPEG and WebP files."""

import io
from collections.abc import Sequence

import numpy as np

from batchline.codecs.image import png
from batchline.codecs.image.jpeg.libjpeg import LONGEST_SIDE
from batchline.codecs.image.pixels import Pixels
from batchline.core.errors import Error, unknown_name

DEFAULT_QUALITY = 90
LONGEST_SIDES = {"png": 2**31 - 1, "jpg": LONGEST_SIDE, "webp": 16_383}


def encode_image(array: Pixels, format: str, quality: int | None = None) -> bytes:
    """One `(H, W)` or `(H, W, C)` picture as a file. PNG is exact, and ignores `quality`."""
    return encode_images(array[None], format, quality)[0]


def encode_images(arrays: Pixels | Sequence[Pixels], format: str, quality: int | None = None) -> list[bytes]:
    """Many pictures, which goes faster when they come as one array."""
    if not isinstance(arrays, np.ndarray):
        return [encode_image(array, format, quality) for array in arrays]
    images = np.ascontiguousarray(arrays[..., None] if arrays.ndim == 3 else arrays)
    quality = DEFAULT_QUALITY if quality is None else quality
    _check(images, format, quality)
    if format == "png":
        return png.encode(images)
    return _jpegs(images, quality) if format == "jpg" else [_webp(image, quality) for image in images]


def _check(images: Pixels, format: str, quality: int) -> None:
    if format not in LONGEST_SIDES:
        raise unknown_name("image format", format, LONGEST_SIDES)
    if not 1 <= quality <= 100:
        raise Error(f"The quality must be from 1 to 100, not {quality}.")
    shape = images.shape[1:]
    if len(shape) != 3 or 0 in shape or shape[2] > 4:
        raise Error(f"An image is (height, width), or (height, width, channels) with 1 to 4 channels, not {shape}.")
    if images.dtype != np.uint8 and not (format == "png" and images.dtype == np.uint16):
        raise Error(f"{format} cannot hold {images.dtype} pixels. Cast them to uint8, or export to npz.")
    if max(shape[:2]) > LONGEST_SIDES[format]:
        raise Error(f"{format} holds at most {LONGEST_SIDES[format]:,} pixels a side, not {shape[:2]}. Use png.")
    if format == "jpg" and shape[2] in (2, 4):
        raise Error("jpg cannot hold an alpha channel. Use png or webp.")


def _jpegs(images: Pixels, quality: int) -> list[bytes]:
    import simplejpeg

    space, subsampling = ("GRAY", "Gray") if images.shape[3] == 1 else ("RGB", "420")
    return [simplejpeg.encode_jpeg(image, quality, space, subsampling) for image in images]


def _webp(image: Pixels, quality: int) -> bytes:
    from PIL import Image

    file = io.BytesIO()
    Image.fromarray(image[..., 0] if image.shape[2] == 1 else image).save(file, "WEBP", quality=quality)
    return file.getvalue()
