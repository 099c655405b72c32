"""PNG files, parsed here: Pillow's parser costs more than a small picture's decoding, and lets flaws through."""

import struct
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from batchline.codecs.image.pillow import converted, pixels_of
from batchline.codecs.image.pixels import UPRIGHT, Picture, Pixels, damaged, exif_orientation
from batchline.core.jit import Bytes, OutBytes, kernel, routine
from batchline.storage.blobs import Buffer

if TYPE_CHECKING:
    from PIL.Image import Image

SIGNATURE = b"\x89PNG\r\n\x1a\n"
GRAY, RGB, PALETTE, GRAY_ALPHA, RGBA = 0, 2, 3, 4, 6  # the colour types
COLOUR_TYPES = {1: GRAY, 2: GRAY_ALPHA, 3: RGB, 4: RGBA}  # by number of channels
CHANNELS = {colour_type: channels for channels, colour_type in COLOUR_TYPES.items()} | {PALETTE: 1}
NO_FILTER, SUB, UP, AVERAGE, PAETH = range(5)
FILTER_BYTES = 1 << 16  # at a time, so that NumPy's temporaries stay in the processor's cache
PILLOW_FILE_SECONDS, PILLOW_PIXEL_SECONDS = 15e-6, 10e-9  # more than the kernel takes
STORED_BLOCK_BYTES = 0xFFFF

# Pillow's mode for each colour type and bit depth, and its name for the stored form.
_PILLOW_MODES = {
    (GRAY, 1): ("1", "1"),
    (GRAY, 2): ("L", "L;2"),
    (GRAY, 4): ("L", "L;4"),
    (GRAY, 8): ("L", "L"),
    (GRAY, 16): ("I;16", "I;16B"),
    (RGB, 8): ("RGB", "RGB"),
    (RGB, 16): ("RGB", "RGB;16B"),
    (PALETTE, 1): ("P", "P;1"),
    (PALETTE, 2): ("P", "P;2"),
    (PALETTE, 4): ("P", "P;4"),
    (PALETTE, 8): ("P", "P"),
    (GRAY_ALPHA, 8): ("LA", "LA"),
    (GRAY_ALPHA, 16): ("RGBA", "LA;16B"),
    (RGBA, 8): ("RGBA", "RGBA"),
    (RGBA, 16): ("RGBA", "RGBA;16B"),
}
# The passes of an interlaced file: the first row and column of each, and its steps down and across.
_ADAM7 = (0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)
_NEEDED_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"eXIf", b"IDAT", b"IEND")
_CHUNK = struct.Struct(">I4s")  # length, name
_HEADER = struct.Struct(">IIBB3s")  # width, height, bits, colour type, and three methods
_PLAIN_METHODS, _INTERLACED_METHODS = b"\0\0\0", b"\0\0\1"


class Png(Picture):
    """A PNG file whose chunks have been checked. isal inflates it, and a kernel or Pillow undoes its row filters."""

    def __init__(self, data: Buffer) -> None:
        try:
            self.chunks = _chunks(data)
            width, height, self.bits, self.colour_type, methods = _HEADER.unpack(self._content(b"IHDR"))
        except struct.error:
            raise damaged("a chunk is missing or incomplete") from None
        self.is_interlaced = methods == _INTERLACED_METHODS
        if (self.colour_type, self.bits) not in _PILLOW_MODES or not (self.is_interlaced or methods == _PLAIN_METHODS):
            raise damaged("its header names no form of PNG")
        if self.colour_type == PALETTE and not 3 <= len(self._content(b"PLTE")) <= 3 * 256:
            raise damaged("its palette is missing or too long")
        self.orientation = exif_orientation(self._content(b"eXIf")) if b"eXIf" in self.chunks else UPRIGHT
        self.stored_size = height, width

    def decode(self, mode: str) -> Pixels:
        filtered, (height, width), channels = self._inflated(), self.stored_size, CHANNELS[self.colour_type]
        is_plain = self.bits == 8 and not self.is_interlaced and (self.colour_type != PALETTE or mode == "native")
        if is_plain and unfilter.worth_loading(PILLOW_FILE_SECONDS + PILLOW_PIXEL_SECONDS * height * width):
            pixels = np.empty(height * width * channels, np.uint8)
            if not unfilter(np.frombuffer(filtered, np.uint8), height, channels, pixels):
                raise damaged("a row has an unknown filter")
            pixels = converted(pixels.reshape((height, width, channels) if channels > 1 else (height, width)), mode)
        elif mode == "native":
            pixels = self._native(filtered)
        else:
            pixels = pixels_of(self._by_pillow(filtered, *_PILLOW_MODES[self.colour_type, self.bits]), mode)
        if mode == "rgba" and b"tRNS" in self.chunks and self.colour_type in (GRAY, RGB):
            pixels[self._is_transparent(filtered), 3] = 0
        return self.orientation.upright(pixels)

    def _inflated(self) -> bytes:
        """The filtered rows. Pillow would leave black those that the stream lacks."""
        (height, width), bits = self.stored_size, self.bits * CHANNELS[self.colour_type]
        size = height * (1 + (width * bits + 7) // 8)
        if self.is_interlaced:
            passes = [(len(range(y, height, down)), len(range(x, width, across))) for y, x, down, across in _ADAM7]
            size = sum(rows * (1 + (columns * bits + 7) // 8) for rows, columns in passes if columns)
        try:
            # Room for one byte more makes it go on to the stream's checksum.
            filtered: bytes = _isal().decompressobj().decompress(self._content(b"IDAT"), size + 1)
        except _isal().error as error:
            raise damaged(error) from error
        if len(filtered) < size:
            raise damaged("its pixels end early")
        return filtered[:size]

    def _by_pillow(self, filtered: bytes, mode: str, stored_form: str) -> "Image":
        import PIL.Image

        # Its decoder takes only a zlib stream, so the rows go into blocks that are not compressed.
        stream: list[Buffer] = [b"\x78\x01"]
        for start in range(0, len(filtered), STORED_BLOCK_BYTES):
            block = memoryview(filtered)[start : start + STORED_BLOCK_BYTES]
            stream += struct.pack("<BHH", 0, len(block), len(block) ^ 0xFFFF), block
        try:
            size = self.stored_size[::-1]
            image = PIL.Image.frombytes(mode, size, b"".join(stream), "zip", stored_form, self.is_interlaced)
            if self.colour_type == PALETTE:
                image.putpalette(self._content(b"PLTE"))
                if b"tRNS" in self.chunks:
                    image.info["transparency"] = self._content(b"tRNS")[:256]
        except ValueError as error:
            raise damaged(error) from error
        return image

    def _native(self, filtered: bytes) -> Pixels:
        mode, stored_form = _PILLOW_MODES[self.colour_type, self.bits]
        if self.bits < 16 or self.colour_type == GRAY:
            return pixels_of(self._by_pillow(filtered, mode, stored_form), "native")
        if self.colour_type == GRAY_ALPHA:  # its two values fill as many bytes as 8-bit RGBA
            return np.asarray(self._by_pillow(filtered, mode, mode)).view(">u2").astype(np.uint16)
        # Pillow keeps only the high byte of each value, so it is asked again as if the byte order were the other.
        high, low = (np.asarray(self._by_pillow(filtered, mode, f"{mode};16{order}")) for order in "BL")
        return np.asarray(high.astype(np.uint16) << 8 | low)

    def _is_transparent(self, filtered: bytes) -> Pixels:
        """Where the pixels have the colour that tRNS names, which is compared at the stored bit depth."""
        key, largest = self._content(b"tRNS"), (1 << self.bits) - 1
        if len(key) < 2 * CHANNELS[self.colour_type]:
            raise damaged("its tRNS chunk is incomplete")
        colour = np.frombuffer(key, ">u2", CHANNELS[self.colour_type]) & largest
        stored = self._native(filtered) // (255 // largest if self.bits < 8 else 1)
        matches: Pixels = np.asarray((np.atleast_3d(stored) == colour).all(axis=2))
        return matches

    def _content(self, name: bytes) -> bytes:
        return b"".join([chunk[8:-4] for chunk in self.chunks.get(name, ())])


def _chunks(data: Buffer) -> dict[bytes, list[Buffer]]:
    """The whole chunks that bear on the pixels, by name. Their checksums are verified."""
    chunks: dict[bytes, list[Buffer]] = {}
    crc32, at = _isal().crc32, len(SIGNATURE)
    while b"IEND" not in chunks:
        length, name = _CHUNK.unpack_from(data, at)
        end = at + 12 + length
        if name in _NEEDED_CHUNKS:
            if end > len(data) or crc32(data[at + 4 : end - 4]) != int.from_bytes(data[end - 4 : end]):
                raise damaged(f"its {name.decode()} chunk fails its checksum")
            chunks.setdefault(name, []).append(data[at:end])
        at = end
    return chunks


@cache
def _isal() -> ModuleType:
    from isal import isal_zlib

    return isal_zlib


def encode(images: Pixels) -> list[bytes]:
    """Files for `(N, H, W, C)` pixels of 8 or 16 bits."""
    _, height, width, channels = images.shape
    header = _HEADER.pack(width, height, 8 * images.itemsize, COLOUR_TYPES[channels], _PLAIN_METHODS)
    start, end = SIGNATURE + _chunk(b"IHDR" + header), _chunk(b"IEND")
    return [start + _chunk(b"IDAT" + _isal().compress(rows, 2)) + end for rows in _filtered(images)]


def _chunk(named: bytes) -> bytes:
    return (len(named) - 4).to_bytes(4) + named + int(_isal().crc32(named)).to_bytes(4)


def _filtered(images: Pixels) -> Pixels:
    """Each row as its differences from Paeth's prediction, which on the whole compress best."""
    stored = images.astype(images.dtype.newbyteorder(">"), copy=False).view(np.uint8)
    count, height, width, step = stored.shape
    # With zeros above and to the left of each picture, every neighbour lies a fixed distance back.
    padded = np.zeros((count, 1 + height, 1 + width, step), np.uint8)
    padded[:, 1:, 1:] = stored
    out, down = np.empty_like(padded), (1 + width) * step
    flat, flat_out = padded.ravel(), out.ravel()
    for start in range(down + step, len(flat), FILTER_BYTES):
        stop = min(start + FILTER_BYTES, len(flat))
        left, above, corner = (flat[start - back : stop - back].astype(np.int16) for back in (step, down, down + step))
        flat_out[start:stop] = flat[start:stop] - paeth(left, above, corner)
    rows = out.reshape(count, 1 + height, down)[:, 1:, step - 1 :]
    rows[..., 0] = PAETH
    return np.ascontiguousarray(rows)


@routine
def paeth(left: Any, above: Any, corner: Any) -> Any:
    """Whichever neighbour is nearest to left + above - corner. Takes signed arrays here, and scalars in kernels."""
    rise, run = above - corner, left - corner
    from_left, from_above, from_corner = np.abs(rise), np.abs(run), np.abs(rise + run)
    takes_left = (from_left <= from_above) & (from_left <= from_corner)
    return corner + run * takes_left + rise * (~takes_left & (from_above <= from_corner))


@kernel()
def unfilter(filtered: Bytes, height: int, channels: int, out: OutBytes) -> bool:
    return undo_filters(filtered, height, channels, np.zeros(len(out) // height, np.uint8), out)


@routine
def undo_filters(filtered: Bytes, height: int, channels: int, zeros: OutBytes, out: OutBytes) -> bool:
    """`filtered` is `out` with a filter's number before each row. Tells whether all the filters are known."""
    width, step = len(out) // height, np.uint64(channels)
    above = zeros
    for y in range(height):
        method, stored, row = filtered[y * (width + 1)], filtered[y * (width + 1) + 1 :], out[y * width :]
        if method > PAETH:
            return False
        if method in (NO_FILTER, UP):
            for x in range(np.uint64(width)):
                row[x] = stored[x] + above[x] * (method == UP)
        else:
            for x in range(step):
                row[x] = stored[x] + (0 if method == SUB else above[x] >> 1 if method == AVERAGE else above[x])
            for x in range(step, np.uint64(width)):
                left, up = np.int64(row[x - step]), np.int64(above[x])
                if method == PAETH:
                    row[x] = stored[x] + paeth(left, up, np.int64(above[x - step]))
                else:
                    row[x] = stored[x] + (left if method == SUB else (left + up) >> 1)
        above = row
    return True
