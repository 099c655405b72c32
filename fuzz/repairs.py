"""Making checksums right again, so that a changed file gets past them to the parser behind."""

import functools
import re
import struct
import zlib
from contextlib import suppress

import google_crc32c

TAR_BLOCK = 512


def tar(data: bytes) -> bytes:
    out = bytearray(data)
    for at in range(0, len(out) - TAR_BLOCK + 1, TAR_BLOCK):
        if out[at + 257 : at + 262] == b"ustar":
            out[at + 148 : at + 156] = b" " * 8
            out[at + 148 : at + 156] = b"%06o\0 " % sum(out[at : at + TAR_BLOCK])
    return bytes(out)


def masked_crc(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def tfrecord(data: bytes) -> bytes:
    """The last record is also cut to what is there."""
    out, at = b"", 0
    while at + 16 <= len(data):
        size = min(int.from_bytes(data[at : at + 8], "little"), len(data) - at - 16)
        for part in (size.to_bytes(8, "little"), data[at + 12 : at + 12 + size]):
            out += part + masked_crc(part)
        at += 16 + size
    return out


def _crc(data: bytearray, polynomial: int, size: int) -> bytes:
    crc, table = 0, _crc_table(polynomial, 8 * size)
    for byte in data:
        crc = crc << 8 & 256**size - 1 ^ table[crc >> 8 * size - 8 ^ byte]
    return crc.to_bytes(size)


@functools.cache
def _crc_table(polynomial: int, bits: int) -> list[int]:
    table = [byte << bits - 8 for byte in range(256)]
    for _ in range(8):
        table = [crc << 1 ^ (crc >> bits - 1) * (1 << bits | polynomial) for crc in table]
    return table


def flac(data: bytes) -> bytes:
    """Each frame is taken to last until the next sync code."""
    head, *frames = map(bytearray, re.split(rb"(?=\xff[\xf8\xf9])", data))
    for frame in frames:
        if len(frame) >= 10:
            number_bytes = max(8 - (frame[4] ^ 0xFF).bit_length(), 1)
            end = 4 + number_bytes + {6: 1, 7: 2}.get(frame[2] >> 4, 0) + {12: 1, 13: 2, 14: 2}.get(frame[2] & 15, 0)
            frame[end : end + 1] = _crc(frame[:end], 0x07, 1)
            frame[-2:] = _crc(frame[:-2], 0x8005, 2)
    return b"".join([head, *frames])


def png(data: bytes) -> bytes:
    """Pixels that lie in one stored block also get their Adler-32."""
    out, at = bytearray(data), 8
    with suppress(struct.error):
        while True:
            end = at + 8 + struct.unpack_from(">I", out, at)[0]
            if re.match(rb"(?s)IDAT..\x01.{8}", out[at + 4 : end]):
                struct.pack_into(">I", out, end - 4, zlib.adler32(out[at + 15 : end - 4]))
            struct.pack_into(">I", out, end, zlib.crc32(out[at + 4 : end]))
            at = end + 4
    return bytes(out)
