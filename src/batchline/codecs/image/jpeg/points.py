"""Points: places at which a scan can be entered, so that a box is decoded without all that comes before it.

A picture's entry is a checksum, and then a point for every `spacing` MCUs. A point is one 64-bit number: a position
in the stream, above the previous DC value of each component. The checksum covers the file and the points. It is
written only once the whole scan has proved flawless, so a picture whose entry matches needs no second look.

Safety: `spacing` is chosen so that the last MCU's point is within the entry. Nothing rests on the checksum: the decoder
holds a point's position to its restart interval like any other.
"""

import numpy as np

from batchline.codecs.image.jpeg.records import COMPONENTS, Record
from batchline.core.hashing import GOLDEN, mix
from batchline.core.jit import routine
from batchline.core.vectors import load_64, load_u8, store_64

DC_BITS = 11
DC_BIAS = 1 << (DC_BITS - 1)
POSITION_MASK = (1 << 64 - COMPONENTS * DC_BITS) - 1


@routine
def check_entry(slot: Record, picture: Record) -> None:
    """Decide whether the picture is entered at its points, or notes them as it is decoded, or has no entry."""
    slot.is_indexed = slot.is_noting = False
    if picture.entry:
        slot.spacing, slot.checksum = -(-picture.mcus // picture.points), _checksum(picture.file, picture.size, 0)
        slot.is_indexed = load_64(picture.entry) == _checksum(picture.entry + 8, 8 * picture.points, slot.checksum)
        slot.is_noting = not slot.is_indexed
        if slot.is_noting:
            for number in range(1 + picture.points):
                store_64(picture.entry + 8 * number, 0)


@routine
def seal_entry(slot: Record, picture: Record) -> None:
    store_64(picture.entry, _checksum(picture.entry + 8, 8 * picture.points, slot.checksum))
    picture.has_new_entry = True


@routine
def note_point(lane: Record, picture: Record, number: int, origin: int) -> None:
    """Keep the lane's state, with its position counted from `origin`."""
    point = lane.position - origin
    for component in range(COMPONENTS):
        point = point << DC_BITS | lane.dc[component] + DC_BIAS
    store_64(picture.entry + 8 + 8 * number, point)


@routine
def enter_at_point(lane: Record, picture: Record, number: int, origin: int) -> None:
    point = load_64(picture.entry + 8 + 8 * number)
    for component in range(COMPONENTS - 1, -1, -1):
        lane.dc[component] = (point & 2 * DC_BIAS - 1) - DC_BIAS
        point >>= DC_BITS
    lane.position = origin + (point & POSITION_MASK)


@routine
def _checksum(address: int, size: int, seed: int) -> int:
    """The sum of the words, each scrambled one to one with its place. So a change of one word always shows."""
    total, tail = mix(np.uint64(seed + size)), 0
    for word in range(size // 8):
        total += mix(np.uint64(load_64(address + 8 * word)) + np.uint64(word) * GOLDEN)
    for at in range(address + size // 8 * 8, address + size):
        tail = tail << 8 | load_u8(at)
    return np.int64(mix(mix(total) + np.uint64(tail)))  # type: ignore[return-value]
