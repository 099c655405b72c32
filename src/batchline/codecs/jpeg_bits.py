"""Reading and writing a JPEG's bit stream inside kernels. Callers keep every position in range.

In a file, each 0xFF byte of the stream is followed by a stuffed zero, which tells it from a marker.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from batchline.codecs.jpeg import END, FIRST_RESTART
from batchline.core.jit import Bytes, OutBytes, OutInts, helper

Record = Any  # one item of a structured array
Word = np.uint64

WRITER = np.dtype([("size", "i8"), ("pending", "i8"), ("pending_count", "i8")])
COPY_BITS = 56
_ONES, _HIGH_BITS = Word(0x0101010101010101), Word(0x8080808080808080)


def _word_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.bitcast(builder.gep(array.data, [arguments[1]]), ir.IntType(64).as_pointer())


def _big_endian(builder: Any, word: Any) -> Any:
    return builder.bswap(word) if np.little_endian else word


@intrinsic  # type: ignore[untyped-decorator]
def _load(_: Any, data: Any, at: Any) -> Any:
    """Eight bytes, the first of them highest."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _big_endian(builder, builder.load(_word_pointer(context, builder, signature, arguments), align=1))

    return types.uint64(data, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def _store(_: Any, data: Any, at: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(
            _big_endian(builder, arguments[2]), _word_pointer(context, builder, signature, arguments), align=1
        )

    return types.void(data, types.int64, types.uint64), generate


@helper(_nrt=False)
def _has_ff(word: Word) -> bool:
    return bool((~word - _ONES) & word & _HIGH_BITS)


@helper(_nrt=False)
def peek(stream: Bytes, position: int) -> Word:
    """At least 57 bits from a bit position on, the first of them highest."""
    return Word(_load(stream, position >> 3) << Word(position & 7))


@helper(_nrt=False)
def unstuff(data: Bytes, at: int, stream: OutBytes, ends: OutInts) -> bool:
    """Copy a scan to `stream` without stuffing or markers, and note the byte at which each restart interval ends.

    Tells whether the scan has exactly as many intervals as `ends`, rightly numbered, and then the end marker.
    """
    size = interval = 0
    while at + 2 <= len(data):
        while at + 10 <= len(data) and not _has_ff(_load(data, at)):
            _store(stream, size, _load(data, at))
            at += 8
            size += 8
        while data[at] != 0xFF and at + 2 < len(data):
            stream[size] = data[at]
            at += 1
            size += 1
        if data[at] != 0xFF:
            break
        if data[at + 1] == 0:
            stream[size] = 0xFF
            size += 1
        else:
            ends[interval] = size
            if interval == len(ends) - 1:
                return bool(data[at + 1] == END)
            if data[at + 1] != FIRST_RESTART + interval % 8:
                break
            interval += 1
        at += 2
    return False


@helper(_nrt=False)
def put_byte(out: OutBytes, writer: Record, value: int) -> None:
    out[writer.size] = value & 0xFF
    writer.size += 1


@helper(_nrt=False)
def put_bits(out: OutBytes, writer: Record, bits: int, count: int) -> None:
    """Append up to 56 bits, with stuffing. It may scribble on the eight bytes after them."""
    bits |= writer.pending << count
    count += writer.pending_count
    word = Word(bits) << Word(1) << Word(63 - count)
    size = writer.size
    if _has_ff(word):
        for _ in range(count >> 3):
            _store(out, size, word & Word(0xFF << 56))
            size += 1 + (word >= Word(0xFF << 56))
            word <<= Word(8)
    else:
        _store(out, size, word)
        size += count >> 3
    writer.size, writer.pending, writer.pending_count = size, bits & ((1 << (count & 7)) - 1), count & 7


@helper(_nrt=False)
def copy_bits(out: OutBytes, writer: Record, stream: Bytes, start: int, stop: int) -> None:
    for position in range(start, stop, COPY_BITS):
        count = min(COPY_BITS, stop - position)
        put_bits(out, writer, np.int64(peek(stream, position) >> Word(64 - count)), count)
