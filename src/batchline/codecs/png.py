"""Writing PNG files."""

import struct

import numpy as np

from batchline.codecs.image_pixels import Pixels

SIGNATURE = b"\x89PNG\r\n\x1a\n"
COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # by number of channels
PAETH = 4


def encode(images: Pixels) -> list[bytes]:
    """Files for `(N, H, W, C)` pixels of 8 or 16 bits."""
    from isal.isal_zlib import compress, crc32

    def chunk(content: bytes) -> bytes:
        return (len(content) - 4).to_bytes(4) + content + crc32(content).to_bytes(4)

    _, height, width, channels = images.shape
    header = struct.pack(">4sIIBB3x", b"IHDR", width, height, 8 * images.itemsize, COLOUR_TYPES[channels])
    start, end = SIGNATURE + chunk(header), chunk(b"IEND")
    return [start + chunk(b"IDAT" + compress(rows, 1)) + end for rows in _filtered(images)]


def _filtered(images: Pixels) -> Pixels:
    stored = images.astype(images.dtype.newbyteorder(">"), copy=False).view(np.uint8)
    count, height, width, step = stored.shape
    rows = stored.reshape(count, height, width * step)
    out = np.empty((count, height, 1 + width * step), np.uint8)
    out[..., 0] = 1
    out[..., 1 : 1 + step] = rows[..., :step]
    np.subtract(rows[..., step:], rows[..., :-step], out=out[..., 1 + step :])
    return out
