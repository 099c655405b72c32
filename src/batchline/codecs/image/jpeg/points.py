"""Points: places at which a scan can be entered, so that a box is decoded without all that comes before it.

A picture's entry is a checksum, and then a point for every `spacing` MCUs. A point is one 64-bit number: a position
in the stream, above the previous DC value of each component. The checksum covers the file and the points. It is
written only once the whole scan has proved flawless, so a picture whose entry matches needs no second look.

Safety: `spacing` is chosen so that the last MCU's point is within the entry. Nothing rests on the checksum: the decoder
holds a point's position to its restart interval like any other.
"""

from batchline.codecs.image.jpeg.records import COMPONENTS, Record
from batchline.core.hashing import GOLDEN
from batchline.core.jit import routine
from batchline.core.vectors import load_64, load_u8, store_64

MULTIPLIER = int(GOLDEN) - (1 << 64)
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


@routine(forceinline=True)
def _absorb(state: int, number: int) -> int:
    product = (state ^ number) * MULTIPLIER
    return product ^ (product >> 32 & 0xFFFFFFFF)


@routine
def _checksum(address: int, size: int, seed: int) -> int:
    """Four chains, so that they overlap. Each step is one to one, so a change of one word always shows."""
    a, b, c, d, tail = seed, size, 1, 2, address + size - size % 32
    for at in range(address, tail, 32):
        a, b = _absorb(a, load_64(at)), _absorb(b, load_64(at + 8))
        c, d = _absorb(c, load_64(at + 16)), _absorb(d, load_64(at + 24))
    for at in range(tail, address + size):
        d = _absorb(d, load_u8(at))
    return _absorb(_absorb(_absorb(_absorb(a, 3), b), c), d)
