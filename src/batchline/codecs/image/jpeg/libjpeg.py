"""Any JPEG file, whole and one at a time: its size, and strict decoding by libjpeg-turbo."""

import re
import struct

import numpy as np

from batchline.codecs.image.pillow import PillowPicture, converted
from batchline.codecs.image.pixels import UPRIGHT, Picture, Pixels, damaged, exif_orientation
from batchline.core import buffers
from batchline.storage.blobs import Buffer

LONGEST_SIDE = 65_500  # that libjpeg takes
# The markers of table B.1, without the 0xFF before each.
BASELINE, EXTENDED = 0xC0, 0xC1  # the frames that are sequential and Huffman-coded
DEFINE_HUFFMAN, DEFINE_QUANTIZATION, DEFINE_RESTART = 0xC4, 0xDB, 0xDD
FIRST_RESTART, START, END, SCAN = 0xD0, 0xD8, 0xD9, 0xDA
JFIF, EXIF, ADOBE, LAST_APPLICATION, COMMENT = 0xE0, 0xE1, 0xEE, 0xEF, 0xFE
_FRAMES = frozenset(range(0xC0, 0xD0)) - {DEFINE_HUFFMAN, 0xC8, 0xCC}
_SEGMENT_MARKERS = frozenset(range(0xFFC0, 0xFFFF)) - frozenset(range(0xFFD0, 0xFFDA))

_segment = struct.Struct(">HH").unpack_from  # marker, length
_frame = struct.Struct(">HHB").unpack_from  # height, width, components

# libjpeg's complaints that mean lost pixels, which Pillow would fill in without a word.
_LOSSES = re.compile("premature end|bad huffman code|bad arithmetic code|instead of RST", re.IGNORECASE)
_END_MARKER, _PADDING = b"\xff\xd9", bytes(range(1, 255))

MALLOC_RECYCLES_PIXELS = 1 << 20


class Jpeg(Picture):
    """A JPEG file whose header has been read."""

    def __init__(self, data: Buffer) -> None:
        self.data = data
        frame, orientation, at = 0, None, 2
        try:
            while True:
                marker, length = _segment(data, at)
                if marker not in _SEGMENT_MARKERS:  # padding or stray bytes
                    at += 1
                    continue
                marker &= 0xFF
                if marker == SCAN:
                    break
                if marker in _FRAMES:
                    frame = at
                elif marker == EXIF and data[at + 4 : at + 10] == b"Exif\0\0":
                    orientation = orientation or exif_orientation(data[at + 4 : at + 2 + length])
                at += 2 + length
            height, width, self.components = _frame(data, frame + 5)
        except struct.error:
            raise damaged("it ends inside its header") from None
        if not frame:
            raise damaged("its header gives no size")
        self.orientation = orientation or UPRIGHT
        self.stored_size = height, width

    def decode(self, mode: str) -> Pixels:
        try:
            return self._decode_strictly(mode)
        except ValueError as error:
            if _LOSSES.search(str(error)):
                raise damaged(error) from error
        pixels = PillowPicture(self.data, ".jpg", self.orientation).decode(mode)
        # Pillow fills in a stream that meets its end marker early. Only then do bytes before the marker show.
        if (data := bytes(self.data)).endswith(_END_MARKER):
            padded = PillowPicture(data[:-2] + _PADDING + _END_MARKER, ".jpg", self.orientation)
            if not np.array_equal(padded.decode(mode), pixels):
                raise damaged("its pixels end early")
        return pixels

    def _decode_strictly(self, mode: str) -> Pixels:
        """Raises ValueError at libjpeg's first complaint."""
        import simplejpeg

        height, width = self.stored_size
        is_gray, is_cmyk = self.components == 1 and mode in ("gray", "native"), self.components == 4
        space = "GRAY" if is_gray else "CMYK" if is_cmyk else "RGBA" if mode == "rgba" else "RGB"
        memory = buffers.empty((height * width * 4,), "u1") if height * width > MALLOC_RECYCLES_PIXELS else None
        pixels: Pixels = simplejpeg.decode_jpeg(self.data, space, buffer=memory)
        if pixels.shape[:2] != (height, width):
            raise ValueError("libjpeg reads another size from the header")
        if is_gray:
            pixels = pixels.reshape(height, width)
        elif is_cmyk:
            pixels = ~pixels  # by Adobe's convention, ink is stored inverted
        return self.orientation.upright(converted(pixels, mode, is_cmyk))
