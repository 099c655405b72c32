"""PNG files. Plain 8-bit ones skip Pillow's parser, whose cost for each file outweighs a small picture's decoding."""

import struct
from collections.abc import Callable
from functools import cache
from types import ModuleType

import numpy as np

from batchline.codecs.image.pillow import PillowPicture, converted
from batchline.codecs.image.pixels import UPRIGHT, Pixels, damaged, exif_orientation
from batchline.core.patience import kernel_pays
from batchline.storage.blobs import Buffer

SIGNATURE = b"\x89PNG\r\n\x1a\n"
COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # by number of channels
PILLOW_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
CHANNELS = {colour_type: channels for channels, colour_type in COLOUR_TYPES.items()}
NO_FILTER, SUB, UP, AVERAGE, PAETH = range(5)
FILTER_BYTES = 1 << 16  # at a time, so that NumPy's temporaries stay in the processor's cache
PILLOW_FILE_SECONDS, PILLOW_PIXEL_SECONDS = 10e-6, 10e-9  # more than the kernel takes

_NEEDED_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"eXIf", b"IDAT", b"IEND")
_CHUNK = struct.Struct(">I4s")  # length, name
_HEADER = struct.Struct(">IIBB3s")  # width, height, bits, colour type, and three methods
_PLAIN_METHODS = bytes(3)  # among them, no interlacing


class Png:
    __slots__ = ("channels", "chunks", "orientation", "size", "stored_size")

    def __init__(self, data: Buffer) -> None:
        try:
            self.chunks = _chunks(data)
            width, height, bits, colour_type, methods = _HEADER.unpack(self._content(b"IHDR"))
        except struct.error:
            raise damaged("a chunk is missing or incomplete") from None
        is_plain = bits == 8 and methods == _PLAIN_METHODS and b"tRNS" not in self.chunks
        self.channels = CHANNELS.get(colour_type) if is_plain else None
        self.orientation = exif_orientation(self._content(b"eXIf")) if b"eXIf" in self.chunks else UPRIGHT
        self.stored_size = height, width
        self.size = self.orientation.upright_size(self.stored_size)

    def decode(self, mode: str) -> Pixels:
        if self.channels:
            saving = PILLOW_FILE_SECONDS + PILLOW_PIXEL_SECONDS * self.size[0] * self.size[1]
            decode = self._by_kernel if kernel_pays(saving) else self._by_bare_decoder
            if (pixels := decode(self.channels)) is not None:
                return self.orientation.upright(converted(pixels, mode))
        data = b"".join([SIGNATURE, *(chunk for name in _NEEDED_CHUNKS for chunk in self.chunks.get(name, ()))])
        return PillowPicture(data, ".png", self.orientation).decode(mode)

    def _by_bare_decoder(self, channels: int) -> Pixels | None:
        """Pillow's decoder without its parser."""
        import PIL.Image

        mode = PILLOW_MODES[channels]
        try:
            return np.array(PIL.Image.frombytes(mode, self.stored_size[::-1], self._content(b"IDAT"), "zip", mode))
        except ValueError:
            return None

    def _by_kernel(self, channels: int) -> Pixels | None:
        """None for a file with any flaw, which is left to Pillow's judgement."""
        height, width = self.stored_size
        size, inflater = height * (1 + width * channels), _isal().decompressobj()
        try:
            filtered = np.frombuffer(inflater.decompress(self._content(b"IDAT"), size + 1), np.uint8)
        except _isal().error:
            return None
        pixels = np.empty(height * width * channels, np.uint8)
        if not (inflater.eof and len(filtered) == size and _unfilter()(filtered, height, channels, pixels)):
            return None
        return pixels.reshape((height, width, channels) if channels > 1 else (height, width))

    def _content(self, name: bytes) -> bytes:
        return b"".join([chunk[8:-4] for chunk in self.chunks.get(name, ())])


def _chunks(data: Buffer) -> dict[bytes, list[Buffer]]:
    """The whole chunks that bear on the pixels, by name. Pillow would not check all their checksums."""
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


@cache
def _unfilter() -> Callable[..., bool]:
    from batchline.codecs.image.png_kernel import unfilter

    return unfilter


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


def paeth(left: Pixels, above: Pixels, corner: Pixels) -> Pixels:
    """Whichever neighbour is nearest to left + above - corner. Takes signed arrays here, and scalars in kernels."""
    rise, run = above - corner, left - corner
    from_left, from_above, from_corner = np.abs(rise), np.abs(run), np.abs(rise + run)
    takes_left = (from_left <= from_above) & (from_left <= from_corner)
    nearest: Pixels = corner + run * takes_left + rise * (~takes_left & (from_above <= from_corner))
    return nearest
