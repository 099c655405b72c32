"""The marker segments before the scan (B.2), and whether they describe an ordinary file.

Ordinary means one Huffman-coded sequential scan of 8-bit grey, or of YCbCr in 4:4:4, 4:2:2 or 4:2:0, with a header in
which libjpeg would find nothing to warn of.

Safety: the caller vouches for each file's start and end. `segment` is cut to the file, and no index into it is used
before its length has been tested. The offsets that are kept for later stages are those of tables that lie whole within
their segments.
"""

import numpy as np

from batchline.codecs.image.jpeg.libjpeg import (
    ADOBE,
    BASELINE,
    COMMENT,
    DEFINE_HUFFMAN,
    DEFINE_QUANTIZATION,
    DEFINE_RESTART,
    EXIF,
    EXTENDED,
    JFIF,
    LAST_APPLICATION,
    LONGEST_SIDE,
    SCAN,
    START,
)
from batchline.codecs.image.jpeg.records import LARGEST_FILE, Pictures, Record
from batchline.codecs.image.pixels import MAX_PIXELS, TURNS, number_at, orientation_number
from batchline.core.jit import Bytes, Ints, OutInts2D, kernel, routine
from batchline.core.vectors import record_at

FILE = np.dtype([("data", np.uint8, LARGEST_FILE)])
LONGEST_CODE = 16
FEWEST_BLOCK_BITS = 2
_JFIF_NAME, _EXIF_NAME, _ADOBE_NAME, _RGB_NAMES = (
    int.from_bytes(name) for name in (b"JFIF\0", b"Exif\0\0", b"Adobe", b"RGB")
)
YCBCR_TRANSFORM = 1


@kernel(nogil=False, _nrt=False)
def read_headers(
    data: Bytes, starts: Ints, ends: Ints, uses_exif: bool, components: int, pictures: Pictures, sizes: OutInts2D
) -> None:
    """Fill in each file's record, and the upright height and width of the ordinary ones."""
    for number in range(len(pictures)):
        picture = pictures[number]
        picture.file, picture.size = np.int64(data.ctypes.data) + starts[number], ends[number] - starts[number]
        is_read = 0 <= picture.size < LARGEST_FILE and _read_header(
            picture, record_at(picture.file, FILE).data[: picture.size]
        )
        if is_read and (not components or components == picture.components):
            picture.orientation *= uses_exif
            picture.is_ordinary, transposes = True, TURNS[picture.orientation, 2]
            sizes[number, transposes], sizes[number, 1 - transposes] = picture.height, picture.width


@routine
def _read_header(picture: Record, data: Bytes) -> bool:
    if number_at(data, 0, 2) != 0xFF00 | START:
        return False
    at, frame, transform, is_jfif, has_exif = 2, data[:0], -1, False, False
    quantization = (0, 0, 0, 0)  # the offset of each table
    while True:
        marker, length = number_at(data, at, 2) ^ 0xFF00, number_at(data, at + 2, 2)
        if length < 2 or at + 2 + length > len(data):
            return False
        start, at = at + 4, at + 2 + length
        segment = data[start:at]
        if marker == SCAN:
            break
        if BASELINE <= marker <= EXTENDED and not len(frame) and len(segment):
            frame = segment
        elif marker == DEFINE_HUFFMAN:
            if not _note_huffman_tables(picture, segment, start):
                return False
        elif marker == DEFINE_QUANTIZATION and len(segment) % 65 == 0:  # B.2.4.1, in 8 bits
            for table in range(0, len(segment), 65):
                if segment[table] > 3:
                    return False
                quantization = _replaced(quantization, segment[table], start + table + 1)
        elif marker == DEFINE_RESTART and len(segment) == 2:  # B.2.4.4
            picture.interval = number_at(segment, 0, 2)
        elif marker == JFIF and len(segment) >= 14 and number_at(segment, 0, 5) == _JFIF_NAME:
            if segment[5] != 1:  # its major version
                return False
            is_jfif = True
        elif marker == EXIF and not has_exif and number_at(segment, 0, 6) == _EXIF_NAME:
            picture.orientation, has_exif = orientation_number(segment[6:]), True
        elif marker == ADOBE and len(segment) >= 12 and number_at(segment, 0, 5) == _ADOBE_NAME:
            transform = segment[11]
        elif not (JFIF <= marker <= LAST_APPLICATION or marker == COMMENT):
            return False
    picture.scan = at
    if not (_read_frame(picture, frame) and _read_scan(picture, segment, frame, quantization)):
        return False
    if picture.components == 1 or is_jfif:
        return True
    # With no JFIF segment, libjpeg goes by Adobe's, and then by the components' names.
    return bool(
        transform == YCBCR_TRANSFORM if transform >= 0 else frame[6] << 16 | frame[9] << 8 | frame[12] != _RGB_NAMES
    )


@routine
def _replaced(four: tuple[int, int, int, int], index: int, new: int) -> tuple[int, int, int, int]:
    a, b, c, d = four
    return new if index == 0 else a, new if index == 1 else b, new if index == 2 else c, new if index == 3 else d


@routine
def _note_huffman_tables(picture: Record, segment: Bytes, start: int) -> bool:
    """B.2.4.2: each table is its class and number, how many codes there are of each length, and their symbols."""
    at = 0
    while at + 1 + LONGEST_CODE <= len(segment):
        is_ac, number, symbols = segment[at] >> 4, segment[at] & 15, 0
        for length in range(1, LONGEST_CODE + 1):
            symbols += segment[at + length]
        if is_ac > 1 or number > 1 or symbols > 256:
            return False
        picture.definition[2 * is_ac + number] = start + at + 1
        picture.definition_size[2 * is_ac + number] = LONGEST_CODE + symbols
        at += 1 + LONGEST_CODE + symbols
    return at == len(segment)


@routine
def _read_frame(picture: Record, frame: Bytes) -> bool:
    """B.2.2: precision, height, width, and for each component its name, sampling factors and quantization table."""
    height, width, components = number_at(frame, 1, 2), number_at(frame, 3, 2), number_at(frame, 5, 1)
    if (components != 1 and components != 3) or len(frame) != 6 + 3 * components or frame[0] != 8:
        return False
    if not (0 < height <= LONGEST_SIDE and 0 < width <= LONGEST_SIDE and height * width <= MAX_PIXELS):
        return False
    across, down = number_at(frame, 7, 1) >> 4, number_at(frame, 7, 1) & 15
    if not 1 <= down <= across <= 2:
        return False
    if components == 1:
        across = down = 1  # A.2.2: a lone component is not interleaved
    elif frame[10] != 0x11 or frame[13] != 0x11 or (across == 2 and width <= 4):  # too narrow for libjpeg to smooth
        return False
    picture.height, picture.width, picture.components = height, width, components
    picture.mcu_height, picture.mcu_width, picture.mcu_blocks = 8 * down, 8 * across, across * down + components - 1
    picture.mcus_across = -(-width // picture.mcu_width)
    picture.mcus = picture.mcus_across * -(-height // picture.mcu_height)
    picture.interval = picture.interval or picture.mcus
    # No memory is set aside for a picture that its file is too short to hold.
    return bool(picture.mcus * picture.mcu_blocks * FEWEST_BLOCK_BITS <= 8 * picture.size)


@routine
def _read_scan(picture: Record, scan: Bytes, frame: Bytes, quantization: tuple[int, int, int, int]) -> bool:
    """B.2.3: each component's name and Huffman tables, and then that all 64 coefficients come at full precision."""
    count = picture.components
    if len(scan) != 4 + 2 * count or scan[0] != count or number_at(scan, 1 + 2 * count, 3) != 0x003F00:
        return False
    for component in range(count):
        name, table, tables = frame[6 + 3 * component], frame[8 + 3 * component], scan[2 + 2 * component]
        dc, ac = tables >> 4, 2 + (tables & 15)
        if name != scan[1 + 2 * component] or table > 3 or dc > 1 or ac > 3:
            return False
        if not (quantization[table] and picture.definition_size[dc] and picture.definition_size[ac]):
            return False
        picture.quantization[component] = quantization[table]
        picture.dc_table[component], picture.ac_table[component] = dc, ac
    return bool(count == 1 or frame[6] != frame[9] != frame[12] != frame[6])
