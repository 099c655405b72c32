"""As much of Thrift's compact protocol as Parquet's page headers take."""

from typing import Any

TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, STRUCT = 1, 2, 3, 4, 5, 6, 7, 8, 12
DEEPEST = 4


def read_struct(data: bytes, position: int = 0, depth: int = 0) -> tuple[dict[int, Any], int]:
    """A struct's numbers and structs by field id, and where it ends. Raises IndexError if `data` stops short."""
    fields: dict[int, Any] = {}
    number = 0
    while tag := data[position]:
        position, kind = position + 1, tag & 15
        if tag >> 4:
            number += tag >> 4
        else:
            number, position = _signed(data, position)
        if kind in (I16, I32, I64):
            fields[number], position = _signed(data, position)
        elif kind == STRUCT and depth < DEEPEST:
            fields[number], position = read_struct(data, position, depth + 1)
        elif kind == BINARY:
            size, position = _varint(data, position)
            position += size
        elif kind in (TRUE, FALSE, BYTE, DOUBLE):
            position += {BYTE: 1, DOUBLE: 8}.get(kind, 0)
        else:
            raise ValueError(f"a page header holds a value of type {kind}")
    return fields, position + 1


def _signed(data: bytes, position: int) -> tuple[int, int]:
    value, position = _varint(data, position)
    return (value >> 1) ^ -(value & 1), position


def _varint(data: bytes, position: int) -> tuple[int, int]:
    value = 0
    for count in range(10):
        value |= (data[position + count] & 0x7F) << 7 * count
        if data[position + count] < 0x80:
            return value, position + count + 1
    raise ValueError("a page header holds a number that does not end")
