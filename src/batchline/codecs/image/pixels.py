"""What all image decoders share: their interface, their failures and EXIF orientation."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchline.core import buffers
from batchline.core.jit import Bytes, OutBytes, kernel, routine
from batchline.storage.blobs import Buffer

Pixels = NDArray[Any]
Size = tuple[int, int]  # height, width

MAX_PIXELS = 1 << 28
CHANNELS = {"rgb": (3,), "gray": (), "rgba": (4,)}  # the end of the shape in each mode but "native"
ORIENTATION_TAG, LITTLE_ENDIAN, LONG = 0x0112, 0x4949, 4  # in TIFF: a tag, a byte order and a type
NUMPY_TURN_SECONDS = 5e-9  # how much longer NumPy takes than the kernel to turn one pixel
STRIP = 256  # columns that the kernel turns at a time, so that the rows they come from stay in the processor's cache


class Picture(ABC):
    """A file whose header has been read."""

    stored_size: Size
    orientation: "Orientation"  # that `decode` undoes

    @property
    def size(self) -> Size:
        """When upright."""
        return self.orientation.upright_size(self.stored_size)

    @abstractmethod
    def decode(self, mode: str) -> Pixels: ...


class UndecodableError(Exception):
    """A file cannot be decoded. The message is a sentence that lacks only its subject, the file's name."""


def damaged(cause: object) -> UndecodableError:
    """Build the error for a file that is damaged or cut short."""
    return UndecodableError(f"is damaged or cut short ({cause}). Download or copy it again, or remove it.")


def check_size(height: int, width: int) -> None:
    """Refuse an empty picture, and one over the pixel limit."""
    if not 0 < height * width <= MAX_PIXELS:
        raise UndecodableError(
            f"declares {width:,} x {height:,} pixels, and an image may have from 1 to {MAX_PIXELS:,}. "
            "Scale it down, or remove it."
        )


class Orientation(NamedTuple):
    """An EXIF orientation, as the steps that make stored pixels upright: the flips, and then the transpose."""

    flips_rows: bool = False
    flips_columns: bool = False
    transposes: bool = False

    def upright_size(self, stored_size: Size) -> Size:
        return (stored_size[1], stored_size[0]) if self.transposes else stored_size

    def upright(self, pixels: Pixels) -> Pixels:
        """Turn contiguous pixels upright. The result is contiguous too."""
        if not any(self):
            return pixels
        items = _as_items(pixels)[:: -1 if self.flips_rows else 1, :: -1 if self.flips_columns else 1]
        items = items.T if self.transposes else items
        out = buffers.empty((*items.shape, *pixels.shape[2:]), pixels.dtype)
        if self.transposes and items.itemsize == 3 and gather_rgb.worth_loading(items.size * NUMPY_TURN_SECONDS):
            first, (down, across) = items.ctypes.data - pixels.ctypes.data, items.strides
            gather_rgb(pixels.ravel(), first, down, across, items.shape[1], out.ravel())
        else:
            _as_items(out)[:] = items
        return out


@kernel()
def gather_rgb(source: Bytes, first: int, down: int, across: int, width: int, out: OutBytes) -> None:
    """Copy a strided view of RGB `source` to `out`. NumPy takes as long to turn a photo as decoding it does."""
    one, two = np.uint64(1), np.uint64(2)  # unsigned indexes skip the test for negative ones
    for start in range(0, width, STRIP):
        for y in range(len(out) // (3 * width)):
            for x in range(start, min(start + STRIP, width)):
                at, to = np.uint64(first + y * down + x * across), np.uint64(3 * (y * width + x))
                out[to], out[to + one], out[to + two] = source[at], source[at + one], source[at + two]


def _as_items(pixels: Pixels) -> Pixels:
    """NumPy moves a pixel several times faster as one item than channel by channel."""
    return pixels.reshape(len(pixels), -1).view(f"V{pixels[0, 0].nbytes}")


UPRIGHT = Orientation()
# For each of EXIF's numbers, the fields of its Orientation.
TURNS = np.array([(0, 0, 0), (0, 0, 0), (0, 1, 0), (1, 1, 0), (1, 0, 0), (0, 0, 1), (1, 0, 1), (1, 1, 1), (0, 1, 1)])
_ORIENTATIONS = [Orientation(*map(bool, turn)) for turn in TURNS]


def exif_orientation(exif: Buffer) -> Orientation:
    """The orientation that EXIF data gives."""
    return _ORIENTATIONS[orientation_number(exif[6:] if exif[:6] == b"Exif\0\0" else exif)]


@routine
def orientation_number(tiff: Any) -> int:
    """The row of TURNS for the bytes of a TIFF structure. As in viewers, unreadable data means upright."""
    is_little = number_at(tiff, 0, 2) == LITTLE_ENDIAN
    directory = number_at(tiff, 4, 4, is_little)
    end = min(directory + 2 + 12 * number_at(tiff, directory, 2, is_little), len(tiff))
    for entry in range(directory + 2, end, 12):
        if number_at(tiff, entry, 2, is_little) == ORIENTATION_TAG:
            number = number_at(tiff, entry + 8, 4 if number_at(tiff, entry + 2, 2, is_little) == LONG else 2, is_little)
            return number if 0 <= number < len(TURNS) else 0
    return 0


@routine
def number_at(data: Any, at: int, size: int, is_little: bool = False) -> int:
    """The number in `size` bytes, or -1 if they are not all within the data."""
    if at < 0 or at + size > len(data):
        return -1
    number = 0
    for place in range(size):
        number = number << 8 | data[at + (size - 1 - place if is_little else place)]
    return number
