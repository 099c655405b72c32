"""Columns of encoded images, which decode upright and in one chosen mode."""

import re
from collections.abc import Callable
from functools import cached_property

import numpy as np

from batchline.codecs import jpeg
from batchline.codecs.encoded import Encoded
from batchline.codecs.image_encode import encode_image, encode_images
from batchline.codecs.image_pillow import PillowPicture
from batchline.codecs.image_pixels import Box, Picture, Pixels, Region, UndecodableError
from batchline.core.errors import RecordError, unknown_name
from batchline.core.field import Field
from batchline.core.rows import Keys, Rows
from batchline.core.scope import stage
from batchline.storage.blobs import Blobs, Buffer

__all__ = ["IMAGE_SUFFIXES", "MODES", "EncodedImages", "encode_image", "encode_images", "image_suffix", "is_image"]

MAX_PIXELS = 1 << 28
MODES = ("rgb", "gray", "rgba", "native")
_CHANNELS = {"rgb": (3,), "gray": (), "rgba": (4,)}

IMAGE_SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .mpo .png .apng .webp .gif .bmp .tif .tiff .ppm .pgm .pbm .pnm .avif .jp2".split()
)
# Each group is named for the usual suffix of its format.
_SIGNATURES = re.compile(
    rb"""(?P<jpg>\xff\xd8\xff) | (?P<png>\x89PNG\r\n\x1a\n) | (?P<webp>RIFF....WEBP) | (?P<gif>GIF8[79]a)
    | (?P<bmp>BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0) | (?P<tif>II[*+]\0|MM\0[*+])
    | (?:(?P<pbm>P[14])|(?P<pgm>P[25])|(?P<ppm>P[36]))\s+[\d\#]
    | (?P<avif>....ftypavi[fs]) | (?P<jp2>\0\0\0\x0cjP\x20\x20\r\n\x87\n)""",
    re.VERBOSE | re.DOTALL,
)


def image_suffix(data: Buffer) -> str | None:
    """The suffix, with its dot, for the image format that `data` starts like. It needs 18 bytes."""
    match = _SIGNATURES.match(data)
    return match and f".{match.lastgroup}"


def is_image(head: Buffer) -> bool:
    return _SIGNATURES.match(head) is not None


class EncodedImages(Encoded):
    def __init__(self, blobs: Blobs, mode: str = "rgb") -> None:
        super().__init__(blobs)
        if mode not in MODES:
            raise unknown_name("image mode", mode, MODES)
        self.mode = mode

    @cached_property
    def field(self) -> Field:  # type: ignore[override]
        if self.mode == "native" and len(self):
            first = self[0]
            return Field("image", first.dtype, (None, None, *first.shape[2:]))
        return Field("image", np.dtype(np.uint8), (None, None, *_CHANNELS.get(self.mode, ())))

    def load(self, rows: Rows) -> "ImageBatch":
        return ImageBatch(self, rows)

    def read(self, rows: Rows, keys: Keys) -> list[Pixels]:
        return self.load(rows).decode_all()


class ImageBatch:
    """Rows whose bytes and headers have been read. One thread decodes them, each whole or in part."""

    def __init__(self, column: EncodedImages, rows: Rows) -> None:
        self.column, self.rows = column, rows
        with stage("read"):
            files = column.blobs.fetch(rows)
        with stage("decode"):
            self.pictures = [self._attempt(slot, _open, data) for slot, data in enumerate(files)]

    @cached_property
    def sizes(self) -> Rows:
        """The upright height and width of each row."""
        return np.array([picture.size for picture in self.pictures], np.int64).reshape(-1, 2)

    def decode(self, slot: int, box: Box | None = None) -> Region:
        """Pixels that cover `box`, and inside it equal those of the whole picture."""
        with stage("decode"):
            pixels = self._attempt(slot, self.pictures[slot].decode, self.column.mode)
        return Region(pixels, 0, 0)

    def decode_all(self) -> list[Pixels]:
        with stage("decode"):
            return [self._attempt(slot, picture.decode, self.column.mode) for slot, picture in enumerate(self.pictures)]

    def _attempt(self, slot, step: Callable, argument):
        try:
            return step(argument)
        except UndecodableError as error:
            raise RecordError(f"{self.column.blobs.where(int(self.rows[slot]))} {error}") from error


def _open(data: Buffer) -> Picture:
    suffix = image_suffix(data)
    if suffix is None:
        raise UndecodableError("is not an image in a known format. Replace or remove it.")
    picture = jpeg.Jpeg(data) if suffix == ".jpg" else PillowPicture(data, suffix)
    height, width = picture.size
    if not 0 < height * width <= MAX_PIXELS:
        raise UndecodableError(
            f"declares {width:,} x {height:,} pixels, and an image may have from 1 to {MAX_PIXELS:,}. "
            "Scale it down, or remove it."
        )
    return picture
