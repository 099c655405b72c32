"""JPEG files: ordinary ones from Pillow, and valid but strange ones that are written here symbol by symbol."""

import struct

import numpy as np

from tests.picture_files import picture, saved

END_OF_BLOCK, SIXTEEN_ZEROS = 0x00, 0xF0


def ordinary_jpeg(rng, largest=(100, 130)):
    size = (int(rng.integers(least, most + 1)) for least, most in zip((1, 5), largest, strict=True))
    pixels = picture(*size, rng.choice([3, 3, 3, 1]), seed=rng.integers(99), grain=rng.choice([0, 5, 40, 500]))
    return saved(
        pixels,
        "JPEG",
        int(rng.integers(9)),
        quality=int(rng.choice([1, 30, 75, 96, 100])),
        subsampling=int(rng.integers(3)),
        optimize=bool(rng.integers(2)),
        restart_marker_blocks=int(rng.choice([0, 0, 0, 0, 1, 2, 3, 7, 16, 1000])),
    )


def segment(marker, body):
    return struct.pack(">BBH", 0xFF, marker, len(body) + 2) + bytes(body)


def _huffman_table(rng, symbols):
    """A definition, and each symbol's bits. The codes have any lengths up to 16, and need not fill the code space."""
    shortest = int(rng.integers(1, 13))
    lengths = np.sort(rng.integers(shortest, 17, len(symbols)))
    while (2.0**-lengths).sum() >= 1:
        lengths[np.searchsorted(lengths, lengths[0], "right") - 1] += 1
    symbols, codes, code = rng.permutation(symbols).tolist(), {}, 0
    for symbol, length, previous in zip(symbols, lengths.tolist(), [lengths[0], *lengths], strict=False):
        code <<= length - int(previous)
        codes[symbol], code = f"{code:0{length}b}", code + 1
    return bytes([*np.bincount(lengths, minlength=17)[1:].tolist(), *symbols]), codes


def _size_and_bits(value):
    size = abs(value).bit_length()
    return size, f"{value if value > 0 else value + (1 << size) - 1:0{size}b}" if size else ""


def _block(rng, difference, dc_codes, ac_codes, largest):
    """Runs may pass the block's end, and it may be ended by any symbol that has no value."""
    size, bits = _size_and_bits(difference)
    parts, coefficient, ending = [dc_codes[size], bits], 1, rng.choice([0.0, 0.1, 0.5])
    while coefficient < 64:
        if rng.random() < ending:
            return "".join(parts) + ac_codes[rng.choice([END_OF_BLOCK, 16 * rng.integers(15)])]
        zeros = int(rng.choice([0, 0, rng.integers(16)]))
        size, bits = _size_and_bits(int(rng.integers(-largest, largest + 1)) >> int(rng.integers(8)))
        zeros = zeros if size else 15
        parts += ac_codes[16 * zeros + size], bits
        coefficient += zeros + 1
    return "".join(parts)


def strange_jpeg(rng, largest_coefficient=100, largest_step=4):
    """Random coefficients under random tables, which the components share in any way."""
    height, width, count = int(rng.integers(1, 40)), int(rng.integers(5, 50)), int(rng.choice([1, 3, 3]))
    across, down = [(1, 1), (2, 1), (2, 2)][rng.integers(3)]
    names, quantization = rng.permutation(80)[:count].tolist(), rng.integers(4, size=count).tolist()
    dc_tables, ac_tables = rng.integers(2, size=(2, count)).tolist()
    tables = {name: _huffman_table(rng, np.arange(256 if name > 1 else 16)) for name in (0, 1, 16, 17)}
    interval = int(rng.choice([0, 0, 1, 2, 5]))
    frame, scan = bytearray(struct.pack(">BHHB", 8, height, width, count)), bytearray([count])
    for component, name in enumerate(names):
        frame += bytes([name, 0x11 if component else 16 * across + down, quantization[component]])
        scan += bytes([name, 16 * dc_tables[component] + ac_tables[component]])
    steps = rng.integers(1, largest_step + 1, (4, 64)).tolist()
    header = [
        segment(0xDB, b"".join(bytes([number, *table]) for number, table in enumerate(steps))),
        segment(int(rng.choice([0xC0, 0xC1])), frame),
        segment(0xDD, interval.to_bytes(2)),
        segment(0xFE, b"a comment"),
        *(segment(0xC4, bytes([name]) + definition) for name, (definition, _) in tables.items()),
    ]
    across, down = (across, down) if count > 1 else (1, 1)
    mcus = -(-height // (8 * down)) * -(-width // (8 * across))
    stream = b""
    for number, first in enumerate(range(0, mcus, interval or mcus)):
        bits, previous = "", [0] * count
        for component in [*[0] * across * down, *range(1, count)] * min(interval or mcus, mcus - first):
            dc = int(rng.integers(-250, 251))
            codes = tables[dc_tables[component]][1], tables[16 + ac_tables[component]][1]
            bits, previous[component] = bits + _block(rng, dc - previous[component], *codes, largest_coefficient), dc
        bits += "1" * (-len(bits) % 8)
        stream += bytes([0xFF, 0xD0 + (number - 1) % 8]) if number else b""
        stream += int(bits, 2).to_bytes(len(bits) // 8).replace(b"\xff", b"\xff\0")
    shuffled = b"".join(header[number] for number in rng.permutation(len(header)))
    return b"\xff\xd8" + shuffled + segment(0xDA, scan + b"\0\x3f\0") + stream + b"\xff\xd9"
