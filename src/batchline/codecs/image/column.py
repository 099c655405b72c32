"""Columns of encoded images, which decode upright and in one chosen mode."""

import importlib
import os
import re
from collections.abc import Iterator
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from batchline.codecs.encoded import Encoded
from batchline.codecs.image.jpeg.libjpeg import Jpeg
from batchline.codecs.image.pillow import PillowPicture
from batchline.codecs.image.pixels import CHANNELS, UPRIGHT, Picture, Pixels, UndecodableError, check_size
from batchline.codecs.image.png import Png
from batchline.core import buffers, scope
from batchline.core.collate import AlikeRows
from batchline.core.errors import RecordError, unknown_name
from batchline.core.field import Field
from batchline.core.ragged import RaggedBytes
from batchline.core.rows import Keys, Rows
from batchline.core.scope import stage
from batchline.storage.blobs import Blobs, Buffer

if TYPE_CHECKING:
    from batchline.codecs.image.jpeg.batch import JpegJob
    from batchline.codecs.image.jpeg.index import JpegIndex
    from batchline.codecs.image.jpeg.records import Pictures
    from batchline.codecs.image.png_batch import PngBatch

MODES = ("rgb", "gray", "rgba", "native")
JPEG_SWITCH = "BATCHLINE_JPEG_CROP"
FEW_FILES = 3  # fewer do not repay a batch kernel, but for JPEGs that are indexed
SNIFFED_FILES = 4
LOAD_BYTES = 1 << 24

# Each group is named for the usual suffix of its format.
_SIGNATURES = re.compile(
    rb"""(?P<jpg>\xff\xd8\xff) | (?P<png>\x89PNG\r\n\x1a\n) | (?P<webp>RIFF....WEBP) | (?P<gif>GIF8[79]a)
    | (?P<bmp>BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0) | (?P<tif>II[*+]\0|MM\0[*+])
    | (?:(?P<pbm>P[14])|(?P<pgm>P[25])|(?P<ppm>P[36]))\s+[\d\#]
    | (?P<avif>....ftypavi[fs])""",
    re.VERBOSE | re.DOTALL,
)


def image_suffix(data: Buffer) -> str | None:
    """The suffix, with its dot, for the image format that `data` starts like. It needs 18 bytes."""
    match = _SIGNATURES.match(data)
    return match and f".{match.lastgroup}"


def is_image(head: Buffer) -> bool:
    """Whether a file that starts with `head` is in a known image format."""
    return _SIGNATURES.match(head) is not None


class EncodedImages(Encoded):
    """A column of image files, read as arrays in one of `MODES`, and turned upright if `exif`."""

    def __init__(self, blobs: Blobs, mode: str = "rgb", exif: bool = True) -> None:
        super().__init__(blobs)
        if mode not in MODES:
            raise unknown_name("image mode", mode, MODES)
        self.mode, self.exif = mode, exif
        self.usual_bytes = LOAD_BYTES // 64  # of a file, as far as they have been seen
        self.usual_suffix: str | None = None
        self.field = Field("image", np.dtype(np.uint8), (None, None, *CHANNELS.get(mode, ())))
        buffers.keep_temporaries()  # faulting each picture's pages in would add a fifth to its decoding
        if mode == "native" and len(self):
            first = self[0]
            self.field = Field("image", first.dtype, (None, None, *first.shape[2:]))

    @property
    def channels(self) -> int:
        return (*self.field.shape, 1)[2] or 1

    @cached_property
    def jpeg_index(self) -> "JpegIndex":
        from batchline.codecs.image.jpeg.index import JpegIndex

        return JpegIndex(self.blobs)

    def load(self, rows: Rows, *, crops: bool = False) -> "ImageBatch":
        """Read the rows' files and headers. The caller decodes them: whole or, if it `crops`, in part."""
        return ImageBatch(self, rows, crops)

    def loads(self, rows: Rows, *, crops: bool = False) -> Iterator[tuple[int, "ImageBatch"]]:
        """`load` the rows some megabytes at a time. Gives each batch with its start in `rows`."""
        start = 0
        while start < len(rows):
            part = rows[start : start + max(LOAD_BYTES // self.usual_bytes, 16)]
            yield start, self.load(part, crops=crops)
            start += len(part)

    def read(self, rows: Rows, keys: Keys) -> list[Pixels]:
        pictures = self.load(rows).decode_all()
        scope.current.picture_bytes += sum(picture.nbytes for picture in pictures)
        return pictures


class ImageBatch:
    """Rows whose bytes and headers have been read. `sizes` has the upright height and width of each.

    One thread decodes them: ordinary JPEGs or plain PNGs together in a kernel if that pays, and the rest one by one.
    """

    def __init__(self, column: EncodedImages, rows: Rows, crops: bool) -> None:
        self.column, self.rows = column, rows
        self.jpegs: Pictures | None = None  # the kernel's record of each file, if it is in use
        self.pngs: PngBatch | None = None
        self.others: dict[int, Picture] = {}
        with stage("read"):
            self.files = column.blobs.fetch(rows)
        with stage("decode"):
            sizes = self._read_headers_in_kernel(crops)
            if sizes is None:
                sizes = np.array([self._picture(slot).size for slot in range(len(rows))], np.int64).reshape(-1, 2)
            elif 0 in (heights := sizes[:, 0].tolist()):
                slots = [slot for slot, height in enumerate(heights) if not height]
                sizes[slots] = [self._picture(slot).size for slot in slots]
            self.sizes: Rows = sizes

    @property
    def has_kernel(self) -> bool:
        """Whether it pays to decode many rows at a time."""
        return self.jpegs is not None or self.pngs is not None

    def decode_all(self, part: slice = slice(None), *, like_field: bool = False) -> list[Pixels]:
        """The pixels of all the rows, or of some. Code that trusts the field's form asks for them `like_field`."""
        slots, decode = range(len(self.rows))[part], self._decode_like_field if like_field else self._decode
        with stage("decode"):
            if self.pngs is not None:
                pixels, starts, left = self.pngs.decode(part)
            elif self.jpegs is not None and len(slots) >= FEW_FILES:
                pixels, starts, left = _kernel(".jpg").decode_whole(
                    self.jpegs[part], self.sizes[part], self.column.channels
                )
            else:
                return list(map(decode, slots))
            # They stay in their one block, since fresh pages for each would add a quarter to the time.
            sizes, channels = self.sizes[part], (self.column.channels,)[: len(self.column.field.shape) - 2]
            if not left and not np.count_nonzero(sizes != sizes[0]):
                return AlikeRows(pixels.reshape(len(sizes), *sizes[0], *channels))
            others = {slots[place]: decode(slots[place]) for place in left}
            return [
                others[slot] if slot in others else np.ndarray((*size, *channels), np.uint8, pixels, start)
                for slot, start, size in zip(slots, starts.tolist(), sizes.tolist(), strict=True)
            ]

    def _decode_like_field(self, slot: int) -> Pixels:
        """One row's pixels, without a batch kernel, and with the field's dtype and channels."""
        pixels = self._decode(slot)
        if self.column.mode == "native":
            self._check_like_first_row(slot, pixels)
        return pixels

    def jpeg_job(self, part: slice, boxes: Rows) -> "JpegJob | None":
        """The kernel's job of decoding a box of each of these rows, for a renderer, if it is in use."""
        if self.jpegs is None:
            return None
        job: JpegJob = _kernel(".jpg").JpegJob(self.jpegs[part], boxes, self.column.channels, pauses=True)
        if job.can_use_index:
            job.use_index(self.column.jpeg_index, self.rows[part])
        return job

    def _read_headers_in_kernel(self, crops: bool) -> Rows | None:
        """If a batch kernel pays: the size of each file that it takes, and zeros for the others."""
        column, files, count = self.column, self.files, len(self.rows)
        if count < (1 if crops else FEW_FILES):
            return None
        size = sum(files.lengths.tolist()) if isinstance(files, RaggedBytes) else sum(map(len, files))
        column.usual_bytes = size // count + 1
        if column.usual_suffix != ".jpg":
            column.usual_suffix = max(suffixes := list(map(image_suffix, files[:SNIFFED_FILES])), key=suffixes.count)
        # A kernel gives every row the field's form, which in the native mode must be the file's.
        is_native, sizes = column.mode == "native", None
        if column.field.dtype != np.uint8:
            return None
        if column.usual_suffix == ".jpg" and os.environ.get(JPEG_SWITCH) != "0":
            if _kernel(".jpg").kernel_pays(count, size, needs_index=count < FEW_FILES):
                self.jpegs, sizes = _kernel(".jpg").read_pictures(files, column.exif, column.channels * is_native)
        elif column.usual_suffix == ".png" and count >= FEW_FILES and _kernel(".png").kernel_pays(count, size):
            packed = files if isinstance(files, RaggedBytes) else RaggedBytes.of(files)
            self.pngs = pngs = _kernel(".png").PngBatch(packed, column.channels, is_native)
            sizes = pngs.sizes
        return sizes

    def _picture(self, slot: int) -> Picture:
        if slot not in self.others:
            try:
                self.others[slot] = open_picture(self.files[slot])
            except UndecodableError as error:
                raise self._bad_record(slot, error) from error
            if not self.column.exif:
                self.others[slot].orientation = UPRIGHT
        return self.others[slot]

    def _decode(self, slot: int) -> Pixels:
        try:
            return self._picture(slot).decode(self.column.mode)
        except UndecodableError as error:
            raise self._bad_record(slot, error) from error

    def _check_like_first_row(self, slot: int, pixels: Pixels) -> None:
        field = self.column.field
        if (pixels.dtype, pixels.shape[2:]) != (field.dtype, field.shape[2:]):
            raise self._bad_record(
                slot,
                f"is natively {pixels.dtype} {pixels.shape}, while the first row is {field}. "
                'Give all rows one form with bl.Decode(mode="rgb"), "gray" or "rgba".',
            )

    def _bad_record(self, slot: int, predicate: object) -> RecordError:
        return RecordError(f"{self.column.blobs.where(int(self.rows[slot]))} {predicate}")


@cache
def _kernel(suffix: str) -> Any:
    """A batch kernel's module. It takes milliseconds to import, which a program that decodes few pictures is spared."""
    return importlib.import_module(f"batchline.codecs.image.{'jpeg.batch' if suffix == '.jpg' else 'png_batch'}")


def open_picture(data: Buffer) -> Picture:
    """Read the header of an image file in any known format."""
    suffix = image_suffix(data)
    if suffix is None:
        raise UndecodableError(
            f"is {'not an image in a known format' if len(data) else 'empty'}. Replace or remove it."
        )
    picture: Picture = (
        Jpeg(data) if suffix == ".jpg" else Png(data) if suffix == ".png" else PillowPicture(data, suffix)
    )
    check_size(*picture.size)
    return picture
