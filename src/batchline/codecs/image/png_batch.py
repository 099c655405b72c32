"""A batch of plain PNG files in one call without the GIL: 8 bits, not interlaced, and with no EXIF.

The kernel calls ISA-L, the C library inside isal, for the checksums and to inflate. A file that it does not take, or
that has any flaw, is left to `Png`, which gives the pixels or the error.

Safety: ISA-L is given only the addresses and lengths of slices, and a chunk's content only once its checksum, which
follows it, has been found within the file. `scratch` and `pixels` are sized from the same headers that the kernel uses.
"""

import ctypes
from functools import cache
from typing import Any

import numpy as np

from batchline.codecs.image.pixels import MAX_PIXELS, number_at
from batchline.codecs.image.png import CHANNELS, PALETTE, SIGNATURE, undo_filters
from batchline.core import buffers
from batchline.core.jit import Bytes, Ints, OutBytes, OutInts, OutInts2D, kernel, routine
from batchline.core.ragged import RaggedBytes
from batchline.core.rows import Rows
from batchline.core.vectors import call, call_with_three, record_at

PYTHON_FILE_SECONDS, PYTHON_BYTE_SECONDS = 70e-6, 5e-9  # how much longer `Png` takes than the kernel
LARGEST_FILE = 1 << 24  # a larger one leaves the GIL free for long enough by itself
MOST_INFLATION = 1032  # that deflate can give
HEIGHT, WIDTH, STORED_CHANNELS = range(3)  # the columns of a table of headers
CHANNELS_OF_TYPE = np.array([CHANNELS.get(colour_type, 0) for colour_type in range(256)])
_HALVES = int.from_bytes(SIGNATURE[:4]), int.from_bytes(SIGNATURE[4:])
IHDR, PLTE, EXIF, IDAT, IEND = (int.from_bytes(name) for name in (b"IHDR", b"PLTE", b"eXIf", b"IDAT", b"IEND"))
FIRST_CHUNK, SECOND_CHUNK = 8, 33

ISAL_FUNCTIONS = "crc32_gzip_refl", "isal_adler32", "isal_inflate_init", "isal_inflate_stateless"
CRC, ADLER, INITIALIZE, INFLATE = range(4)
# The start of `struct inflate_state` in ISA-L 2's igzip_lib.h. The whole of it takes about a third of STATE_BYTES.
INFLATE_STATE = np.dtype(
    [
        ("next_out", "i8"),
        ("avail_out", "u4"),
        ("total_out", "u4"),
        ("next_in", "i8"),
        ("read_in", "u8"),
        ("avail_in", "u4"),
    ]
)
STATE_BYTES = 1 << 18
LOW_32 = 0xFFFFFFFF


@cache
def _isal_addresses() -> Rows | None:
    """None where isal's module does not show the library's functions, as on Windows."""
    import isal.isal_zlib

    library = ctypes.CDLL(isal.isal_zlib.__file__)
    if isal.ISAL_MAJOR_VERSION != 2 or not all(hasattr(library, name) for name in ISAL_FUNCTIONS):
        return None
    return np.array([ctypes.cast(getattr(library, name), ctypes.c_void_p).value for name in ISAL_FUNCTIONS])


def kernel_pays(count: int, size: int) -> bool:
    """Whether to give the kernel `count` PNGs of `size` bytes in all."""
    seconds = count * PYTHON_FILE_SECONDS + size * PYTHON_BYTE_SECONDS
    return size < count * LARGEST_FILE and _decode.worth_loading(seconds) and _isal_addresses() is not None


class PngBatch:
    """Files whose headers have been read. `sizes` has the height and width of those that the kernel takes, else zeros.

    It takes those that have `channels` as stored or, unless `is_native`, that become RGB by repeating or dropping some.
    """

    def __init__(self, files: RaggedBytes, channels: int, is_native: bool) -> None:
        self.data, self.starts, self.ends = files.data, files.starts.copy(), files.ends.copy()
        self.channels, self.headers = channels, np.zeros((len(files), 3), np.int64)
        _read_headers(self.data, self.starts, self.ends, channels, is_native, self.headers)
        self.sizes = self.headers[:, :2].copy()

    def decode(self, part: slice) -> tuple[Any, Rows, list[int]]:
        """The pixels of these files end to end, the start of each, and those that are left without any."""
        headers, starts, ends = self.headers[part], self.starts[part], self.ends[part]
        areas = headers[:, HEIGHT] * headers[:, WIDTH]
        stops = areas.cumsum() * self.channels
        pixels, firsts = buffers.empty((int(stops[-1]),), np.uint8), stops - areas * self.channels
        longest, largest = int((ends - starts)[areas > 0].max(initial=0)), 5 * int(areas.max())
        scratch, is_done = (
            buffers.empty((STATE_BYTES + longest + 3 * largest,), np.uint8),
            np.zeros(len(areas), np.int64),
        )
        _decode(self.data, starts, ends, headers, self.channels, _isal_addresses(), scratch, pixels, firsts, is_done)  # type: ignore[arg-type]
        return pixels, firsts, np.flatnonzero(is_done == 0).tolist()


@kernel(nogil=False, _nrt=False)
def _read_headers(data: Bytes, starts: Ints, ends: Ints, channels: int, is_native: bool, headers: OutInts2D) -> None:
    for number in range(len(starts)):
        file = data[starts[number] : ends[number]]
        is_png = (number_at(file, 0, 4), number_at(file, 4, 4)) == _HALVES and SECOND_CHUNK < len(file) < LARGEST_FILE
        if not is_png or number_at(file, FIRST_CHUNK, 4) != 13 or number_at(file, FIRST_CHUNK + 4, 4) != IHDR:
            continue
        width, height, colour_type = number_at(file, 16, 4), number_at(file, 20, 4), file[25]
        stored, palette_bytes = CHANNELS_OF_TYPE[colour_type], _palette_bytes(file)
        if colour_type == PALETTE:
            fits = is_native and channels == 1 and 3 <= palette_bytes <= 3 * 256
        else:
            fits = stored == channels or (stored > 0 and channels == 3 and not is_native)
        is_plain = file[24] == 8 and number_at(file, 26, 3) == 0 and palette_bytes >= 0
        if fits and is_plain and height < 1 << 31 and 0 < height * width <= min(MAX_PIXELS, MOST_INFLATION * len(file)):
            headers[number, HEIGHT], headers[number, WIDTH], headers[number, STORED_CHANNELS] = height, width, stored


@routine
def _palette_bytes(file: Bytes) -> int:
    """The size of the PLTE chunks. It is -1 if the file has no end, a second header or EXIF."""
    size, at = 0, SECOND_CHUNK
    while at + 8 <= len(file):
        length, name = number_at(file, at, 4), number_at(file, at + 4, 4)
        if name in (IEND, IHDR, EXIF):
            return size if name == IEND else -1
        size, at = size + length * (name == PLTE), at + 12 + length
    return -1


@kernel(_nrt=False)
def _decode(
    data: Bytes,
    starts: Ints,
    ends: Ints,
    headers: OutInts2D,
    channels: int,
    isal: Ints,
    scratch: OutBytes,
    pixels: OutBytes,
    firsts: Ints,
    is_done: OutInts,
) -> None:
    """`scratch` has room for ISA-L's state, the longest file, and three times the largest picture's filtered rows."""
    for number in range(len(starts)):
        height, width, stored = headers[number, HEIGHT], headers[number, WIDTH], headers[number, STORED_CHANNELS]
        size = _join_data(data[starts[number] : ends[number]], isal, scratch[STATE_BYTES:]) if height else 0
        if not size:
            continue
        stream, rest, length = (
            scratch[STATE_BYTES:][:size],
            scratch[STATE_BYTES + size :],
            height * (1 + width * stored),
        )
        filtered, zeros, spare = rest[:length], rest[length:][: width * stored], rest[2 * length :][: length - height]
        out = pixels[firsts[number] :][: height * width * channels]
        zeros[:] = 0
        if _inflate(stream, isal, scratch, filtered):
            is_done[number] = undo_filters(filtered, height, stored, zeros, out if stored == channels else spare)
            step = stored >= 3  # grey is repeated, and alpha is dropped
            for pixel in range(height * width if stored != channels else 0):
                for channel in range(3):
                    out[3 * pixel + channel] = spare[stored * pixel + step * channel]


@routine
def _address(array: Bytes) -> int:
    return np.int64(array.ctypes.data)  # type: ignore[return-value]


@routine
def _join_data(file: Bytes, isal: Ints, out: OutBytes) -> int:
    """Copy the IDAT chunks' content to `out`, and return its size. Zero if any chunk is cut short or damaged."""
    at, size, name = FIRST_CHUNK, 0, IHDR
    while name != IEND:
        length, name = number_at(file, at, 4), number_at(file, at + 4, 4)
        checksum = number_at(file, at + 8 + length, 4)
        if (
            min(length, checksum) < 0
            or call_with_three(isal[CRC], 0, _address(file) + at + 4, length + 4) & LOW_32 != checksum
        ):
            return 0
        if name == IDAT:
            for place in range(np.uint64(length)):
                out[np.uint64(size) + place] = file[np.uint64(at + 8) + place]
            size += length
        at += 12 + length
    return size


@routine
def _inflate(stream: Bytes, isal: Ints, state_memory: OutBytes, out: OutBytes) -> bool:
    """Tells whether a zlib stream (RFC 1950) fills `out` exactly, and has the right checksum and nothing after it."""
    header, address = number_at(stream, 0, 2), _address(state_memory)
    if len(stream) < 6 or header % 31 or header & 0x8F20 != 0x0800:  # deflate, with no dictionary
        return False
    call(isal[INITIALIZE], address)
    state = record_at(address, INFLATE_STATE)
    state.next_in, state.avail_in, state.next_out, state.avail_out = (
        _address(stream) + 2,
        len(stream) - 2,
        _address(out),
        len(out),
    )
    if call(isal[INFLATE], address) & LOW_32 or state.avail_in != 4 or state.total_out != len(out):
        return False
    return call_with_three(isal[ADLER], 1, _address(out), len(out)) & LOW_32 == number_at(stream, len(stream) - 4, 4)
