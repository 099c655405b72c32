"""A FLAC decoder (RFC 9639) for ordinary files. libsndfile is its oracle, and takes whatever is unusual or flawed.

It is safe on any bytes. Input is read only by indices that were compared with its length, and by `_peek`, which clamps
its address. A block's size is checked against the room for it before anything is written, and a subframe writes only
its own block. A frame is given out only if its checksum matches and its samples fit their bits.
"""

import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchline.codecs.encoded import MOST_SAMPLES
from batchline.core.jit import Bytes, Ints, OutFloats, OutInts, kernel, routine
from batchline.core.vectors import Operand, load_64, machine_code, store_64
from batchline.storage.blobs import Buffer

MOST_ORDER = 32  # of a predictor
PEEKED_BITS = 57
LIBRARY_SAMPLE_SECONDS = 8e-9  # how much longer libsndfile takes
LEFT_SIDE, SIDE_RIGHT, MID_SIDE = 8, 9, 10
FAILED = -1


class FlacStream(NamedTuple):
    """What a file's first block of metadata says, and the byte at which its frames begin."""

    rate: int
    channels: int
    frames: int
    bits: int
    block: int  # the most samples of a channel in one frame
    start: int

    def decode(self, data: Buffer, first: int, out: NDArray[np.float32]) -> list[int]:
        """Fill `out` from sample `first` on, as far as the frames in `data` allow.

        `data` may begin anywhere, unless `first` is 0. Gives the first sample that is still missing. Then the byte
        and first sample of the last frame that was seen to begin at or before it, and the same for the first one after
        it. Those are -1 where there is none.
        """
        marks, work = np.full(5, FAILED), np.empty((self.channels + 1) * (self.block + MOST_ORDER), np.int64)
        data_bytes = np.frombuffer(data, np.uint8)
        decode_frames(
            data_bytes, self.channels, self.bits, self.block, first, _crc_tables(), work, marks, out.reshape(-1)
        )
        return marks.tolist()  # type: ignore[no-any-return]

    def empty(self, frames: int) -> NDArray[np.float32]:
        """Room for this many frames."""
        return np.empty((frames, self.channels) if self.channels > 1 else frames, np.float32)


def flac_stream(head: Buffer) -> FlacStream | None:
    """The description of the FLAC file that begins so, if its metadata ends within `head`."""
    if len(head) < 42 or head[:4] != b"fLaC" or int.from_bytes(head[4:8]) & 0x7FFFFFFF != 34:
        return None
    start, is_last = 4, False
    while not is_last and start + 4 <= len(head):
        start, is_last = start + 4 + int.from_bytes(head[start + 1 : start + 4]), head[start] >= 0x80
    fields, block = int.from_bytes(head[18:26]), int.from_bytes(head[10:12])
    stream = FlacStream(fields >> 44, (fields >> 41 & 7) + 1, fields & 2**36 - 1, (fields >> 36 & 31) + 1, block, start)
    return stream if is_last and start + 5 <= len(head) else None


def is_worth_decoding(stream: FlacStream, frames: int) -> bool:
    """Whether to decode this many frames here, and not in libsndfile."""
    is_usual = stream.rate and stream.block and stream.bits in (8, 16, 24)
    return bool(is_usual) and decode_frames.worth_loading(frames * stream.channels * LIBRARY_SAMPLE_SECONDS)


def decode_flac(data: Buffer) -> tuple[NDArray[np.float32], int] | None:
    """The samples and rate of a whole file, or None if it is left to libsndfile."""
    stream = flac_stream(data)
    # No more room is made than the file's size can account for.
    if not (stream and 0 < stream.frames * stream.channels <= min(64 * len(data), MOST_SAMPLES)):
        return None
    if not is_worth_decoding(stream, stream.frames):
        return None
    samples = stream.empty(stream.frames)
    missing, end, end_sample, _, _ = stream.decode(memoryview(data)[stream.start :], 0, samples)
    return (
        (samples, stream.rate) if missing == end_sample == stream.frames and stream.start + end == len(data) else None
    )


@functools.cache
def _crc_tables() -> Ints:
    """The CRC-16 of each byte when 0 to 7 zero bytes follow it, and then the CRC-8 of each."""

    def of_bytes(polynomial: int, bits: int) -> Ints:
        table = np.arange(256) << bits - 8
        for _ in range(8):
            table = (table << 1 ^ (table >> bits - 1) * polynomial) & 2**bits - 1
        return table

    tables = [of_bytes(0x8005, 16)]
    for _ in range(7):
        tables.append((tables[-1] << 8 & 0xFFFF) ^ tables[0][tables[-1] >> 8])
    return np.concatenate([*tables, of_bytes(0x07, 8)])


@kernel()
def decode_frames(
    data: Bytes,
    channels: int,
    bits: int,
    block: int,
    first: int,
    crcs: Ints,
    work: OutInts,
    marks: OutInts,
    out: OutFloats,
) -> None:
    """`FlacStream.decode`. `work` has room for a predictor, and for each channel a block with its history before it."""
    wanted, last, at = first, first + len(out) // channels, 0
    room, scale = block + MOST_ORDER, np.float32(1 / (1 << bits - 1))
    while wanted < last and at + 8 <= len(data):
        body, sample, size, layout = (
            _frame_header(data, at, channels, bits, block, crcs) if data[at] == 0xFF else (FAILED, 0, 0, 0)
        )
        if body == FAILED or sample + size <= wanted:
            if wanted > first or not first:  # frames must follow each other, and the metadata
                break
            if body != FAILED:
                marks[1], marks[2] = at, sample
            at += 1
            continue
        if sample > wanted or (first < wanted != sample):
            marks[3], marks[4] = at, sample
            break
        marks[1], marks[2], position = at, sample, 8 * body
        for channel in range(channels):
            is_side = layout >= LEFT_SIDE and channel == (layout != SIDE_RIGHT)
            if position != FAILED:
                samples = work[(channel + 1) * room + MOST_ORDER :][:size]
                position = _subframe(data, position, bits + is_side, work[:MOST_ORDER], samples)
        end = (position + 7) // 8 + 2
        if position == FAILED or end > len(data) or _crc16(data[at:end], crcs):
            break
        if _unsigned(data, position, -position & 7):  # the bits that fill the last byte must be 0
            break
        if layout >= LEFT_SIDE:
            _unmix(work[room + MOST_ORDER :][:size], work[2 * room + MOST_ORDER :], layout)
        count, excess = min(sample + size, last) - wanted, 0
        for channel in range(channels):
            samples = work[(channel + 1) * room + MOST_ORDER + wanted - sample :][:count]
            excess |= _to_floats(samples, bits, scale, out[(wanted - first) * channels + channel :], channels)
        if excess:
            break
        wanted, at = wanted + count, end
        marks[1], marks[2] = end, sample + size
    marks[0] = wanted


@routine
def _frame_header(data: Bytes, at: int, channels: int, bits: int, block: int, crcs: Ints) -> tuple[int, int, int, int]:
    """Where the subframes begin, the first sample, their number, and the channel layout (section 9.1)."""
    fields = _top_bits(_peek(data, 8 * at), 32)
    size_code, rate_code, layout, bits_code = fields >> 12 & 15, fields >> 8 & 15, fields >> 4 & 15, fields & 15
    is_alike = (layout + 1 if layout < LEFT_SIDE else 2) == channels and bits_code in (0, 2 if bits == 8 else bits // 2)
    if fields >> 17 != 0x7FFC or not is_alike or not size_code or rate_code == 15 or layout > MID_SIDE:
        return FAILED, 0, 0, 0
    ones = _leading_zeros(~_peek(data, 8 * (at + 4)))  # the number is coded as in UTF-8
    if ones == 1 or ones > 7:
        return FAILED, 0, 0, 0
    number, end = _unsigned(data, 8 * (at + 4) + ones + 1, 7 - ones), at + 4 + max(ones, 1)
    for byte in range(at + 5, end):
        number = number << 6 | _unsigned(data, 8 * byte + 2, 6)
    size = 192 if size_code == 1 else 144 << size_code if size_code < 6 else 1 << size_code
    if size_code in (6, 7):
        size, end = _unsigned(data, 8 * end, 8 * (size_code - 5)) + 1, end + size_code - 5
    end += 1 + (rate_code >= 12) + (rate_code >= 13)
    crc = 0
    for byte in range(at, min(end, len(data))):
        crc = crcs[8 * 256 + (crc ^ data[byte])]
    return FAILED if crc or size > block else end, number if fields >> 16 & 1 else number * block, size, layout


@routine
def _subframe(data: Bytes, position: int, bits: int, weights: OutInts, samples: OutInts) -> int:
    """Decode one channel's block (section 9.2), and give the bit after it."""
    header, wasted = _unsigned(data, position, 8), 0
    kind, position = header >> 1, position + 8
    if header & 1:
        wasted = _leading_zeros(_peek(data, position)) + 1
        position, bits = position + wasted, bits - wasted
    order = 1 if kind == 0 else len(samples) if kind == 1 else kind - 8 if kind < 32 else kind - 31
    if bits < 1 or order > len(samples) or not (kind < 2 or 8 <= kind <= 12 or 32 <= kind < 64):
        return FAILED
    for k in range(order):
        samples[k], position = _signed(data, position, bits), position + bits
    if kind == 0:
        for k in range(len(samples)):
            samples[k] = samples[0]
    elif kind > 1:
        shift = 0
        for k in range(MOST_ORDER):
            weights[k] = 0
        if kind < 32:  # the fixed predictors are rows of Pascal's triangle, with alternating signs
            for k in range(order):
                weights[k] = weights[k - 1] * (k - order) // (k + 1) if k else order
        else:
            precision, shift, position = _unsigned(data, position, 4) + 1, _signed(data, position + 4, 5), position + 9
            if precision == 16 or shift < 0:
                return FAILED
            for k in range(order):
                weights[k], position = _signed(data, position, precision), position + precision
        position = _residual(data, position, order, samples)
        if order <= 8:
            _predict(samples, order, weights, shift, 8)
        elif order <= 12:
            _predict(samples, order, weights, shift, 12)
        else:
            _predict(samples, order, weights, shift, order)
    for k in range(len(samples) if wasted else 0):
        samples[k] <<= wasted
    return position


@routine
def _residual(data: Bytes, position: int, order: int, samples: OutInts) -> int:
    """Read the Rice codes of `samples[order:]` (section 9.2.7)."""
    method, parts = _unsigned(data, position, 2), 1 << _unsigned(data, position + 2, 4)
    size, position = len(samples) // parts, position + 6
    if method > 1 or len(samples) % parts or size < order:
        return FAILED
    base = np.int64(samples.ctypes.data)
    for part in range(parts):
        at, end = base + 8 * max(part * size, order), base + 8 * (part + 1) * size
        low_bits, position = _unsigned(data, position, 4 + method), position + 4 + method
        if low_bits == (16 << method) - 1:  # an escape, to numbers of one width
            width, position = _unsigned(data, position, 5), position + 5
            for address in range(at, end, 8):
                store_64(address, _signed(data, position, width) if width else 0)
                position += width
            continue
        carried = 0  # the zeros of a code that is longer than one word
        while at < end:
            word, used = _peek(data, position), 0
            for _ in range(3):
                zeros = _leading_zeros(word)
                length = zeros + 1 + low_bits
                if used + length > PEEKED_BITS or at == end:
                    break
                folded = _top_bits(word, length) + (carried + zeros - 1 << low_bits)
                store_64(at, (folded >> 1) ^ -(folded & 1))
                word, used, at, carried = word << length, used + length, at + 8, 0
            if not used:  # the word begins with 26 zeros or more
                used, carried = 16, carried + 16
                if position > 8 * len(data):
                    return FAILED
            position += used
    return position


@routine(forceinline=True)
def _predict(samples: OutInts, order: int, weights: OutInts, shift: int, taps: int) -> None:
    """Add each prediction to its residual. A constant `taps` unrolls the sum; the weights past `order` are 0."""
    base, before = np.int64(samples.ctypes.data), samples[max(order - 1, 0)]
    for at in range(base + 8 * order, base + 8 * len(samples), 8):
        total = 0
        for k in range(taps - 1, 0, -1):
            total += weights[k] * load_64(at - 8 - 8 * k)
        before = load_64(at) + (total + weights[0] * before >> shift)
        store_64(at, before)


@routine
def _unmix(left: OutInts, right: OutInts, layout: int) -> None:
    for k in range(len(left)):
        if layout == LEFT_SIDE:
            right[k] = left[k] - right[k]
        elif layout == SIDE_RIGHT:
            left[k] += right[k]
        else:
            total = left[k] << 1 | right[k] & 1
            left[k], right[k] = total + right[k] >> 1, total - right[k] >> 1


@routine
def _to_floats(samples: OutInts, bits: int, scale: np.float32, out: OutFloats, step: int) -> int:
    """Write every `step`th float. Gives other than 0 if a sample does not fit in `bits`."""
    excess = 0
    for k in range(len(samples)):
        excess |= samples[k] + (1 << bits - 1)
    if step == 1:
        for k in range(len(samples)):
            out[k] = np.float32(np.int32(samples[k])) * scale
    else:
        for k in range(len(samples)):
            out[k * step] = np.float32(np.int32(samples[k])) * scale
    return excess >> bits


@routine
def _crc16(data: Bytes, tables: Ints) -> int:
    crc, whole = 0, len(data) // 8 * 8
    for at in range(0, whole, 8):
        word, crc = _big_endian(np.int64(data.ctypes.data) + at) ^ crc << 48, 0
        for k in range(8):
            crc ^= tables[256 * k + (word >> 8 * k & 255)]
    for at in range(whole, len(data)):
        crc = (crc << 8 & 0xFFFF) ^ tables[crc >> 8 ^ data[at]]
    return crc


@routine(forceinline=True)
def _peek(data: Bytes, position: int) -> int:
    """The bits from `position` on: PEEKED_BITS or more, or all that are left of `data`, which has 8 bytes or more."""
    at = min(position >> 3, len(data) - 8)
    return _big_endian(np.int64(data.ctypes.data) + at) << (position - 8 * at & 63)


@routine
def _unsigned(data: Bytes, position: int, bits: int) -> int:
    return _top_bits(_peek(data, position), bits) if bits else 0


@routine
def _signed(data: Bytes, position: int, bits: int) -> int:
    return _peek(data, position) >> 64 - bits


@machine_code
def _big_endian(address: Operand) -> Operand:
    return address.load(64).bytes_reversed()


@machine_code
def _top_bits(word: Operand, count: Operand) -> Operand:
    return word.shifted_down(count.constant(64) - count)


@machine_code
def _leading_zeros(word: Operand) -> Operand:
    return word.leading_zeros()
