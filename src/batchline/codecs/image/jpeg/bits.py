"""Reading and writing a JPEG's bit stream inside kernels. Callers keep every position in range.

In a file, each 0xFF byte of the stream is followed by a stuffed zero, which tells it from a marker.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import leading_zeros
from numba.extending import intrinsic

from batchline.codecs.image.jpeg.whole import END, FIRST_RESTART
from batchline.core.jit import Bytes, OutBytes, OutInts, helper

Record = Any  # one item of a structured array
Word = np.uint64
signed = cast(Callable[[Any], int], np.int64)  # in a kernel, `int` would keep the unsigned type
F = TypeVar("F", bound=Callable[..., Any])

WRITER = np.dtype([("size", "i8"), ("pending", "i8"), ("pending_count", "i8")])
COPY_BITS = 56
# These helpers allocate nothing and have no array expressions, so reference counts and rewrites only cost time.
_LEAN = {"_nrt": False, "no_rewrites": True}
_ONES, _HIGH_BITS = Word(0x0101010101010101), Word(0x8080808080808080)


def routine(function: F) -> F:
    return cast(F, helper(function, **_LEAN))


def inlined(function: F) -> F:
    return cast(F, helper(function, **_LEAN, forceinline=True))


def _word_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    if context.enable_boundscheck:
        for offset in (0, 7):
            cgutils.do_boundscheck(context, builder, builder.add(arguments[1], array.nitems.type(offset)), array.nitems)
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


@routine
def _ff_bytes(word: Word) -> Word:
    """The highest bit of each byte that is 0xFF."""
    return ((word & ~_HIGH_BITS) + _ONES) & word & _HIGH_BITS


@routine
def peek(stream: Bytes, position: int) -> Word:
    """At least 57 bits from a bit position on, the first of them highest."""
    return Word(_load(stream, position >> 3) << Word(position & 7))


@routine
def unstuff(data: Bytes, at: int, stream: OutBytes, ends: OutInts) -> bool:
    """Copy a scan to `stream` without stuffing or markers, and note the byte at which each restart interval ends.

    Tells whether the scan has exactly as many intervals as `ends`, rightly numbered, and then the end marker.
    """
    size = interval = 0
    while at + 2 <= len(data):
        while at + 10 <= len(data):
            word = _load(data, at)
            _store(stream, size, word)
            if _ff_bytes(word):
                plain = signed(leading_zeros(_ff_bytes(word))) >> 3
                at, size = at + plain, size + plain
                break
            at, size = at + 8, size + 8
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


@routine
def put_byte(out: OutBytes, writer: Record, value: int) -> None:
    out[writer.size] = value & 0xFF
    writer.size += 1


@inlined
def put_bits(out: OutBytes, writer: Record, bits: int, count: int) -> None:
    """Append up to 56 bits, with stuffing. It may scribble on the eight bytes after them."""
    bits |= writer.pending << count
    count += writer.pending_count
    word = Word(bits) << Word(1) << Word(63 - count)
    size = writer.size
    if _ff_bytes(word):
        for _ in range(count >> 3):
            _store(out, size, word & Word(0xFF << 56))
            size += 1 + (word >= Word(0xFF << 56))
            word <<= Word(8)
    else:
        _store(out, size, word)
        size += count >> 3
    writer.size, writer.pending, writer.pending_count = size, bits & ((1 << (count & 7)) - 1), count & 7


@routine
def copy_bits(out: OutBytes, writer: Record, stream: Bytes, start: int, stop: int) -> None:
    while start < stop:
        count = min(COPY_BITS, stop - start)
        put_bits(out, writer, signed(peek(stream, start) >> Word(64 - count)), count)
        start += count
