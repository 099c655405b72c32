"""The records and sizes that the stages of the JPEG kernel share, with each other and with Python."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from batchline.core.vectors import WIDEST_VECTOR_BYTES

Record = Any  # of one of the dtypes below; a kernel reads its fields as attributes

LANES = 4  # Huffman streams that are decoded together
COMPONENTS = 3  # at most, and so with the next two
MCU_BLOCKS = 6
HUFFMAN_TABLES = 4  # DC 0 and 1, then AC 0 and 1
BLOCK_BYTES = 128  # 64 coefficients of 16 bits
RUN_BLOCKS = 24  # that a lane decodes before they are collected
TILE_BLOCKS = 32  # that are transformed together
SLACK = WIDEST_VECTOR_BYTES  # after a row, for the vector that holds its end

LARGEST_FILE = 1 << 28  # a point holds a bit position in 31 bits

WAITING, DECODED, REFUSED = range(3)


def _record(numbers: str, **others: Any) -> np.dtype[np.void]:
    """A dtype with a 64-bit integer for each word of `numbers`. Others are given a length, or a dtype and a length."""
    arrays = [(name, *(kind if isinstance(kind, tuple) else (np.int64, kind))) for name, kind in others.items()]
    return np.dtype([*((name, np.int64) for name in numbers.split()), *arrays], align=True)


# One file of a batch. All of it is zero until a stage fills it in.
PICTURE = _record(
    "file size "  # the address and length of its bytes
    # From `header`. Offsets count from the start of the file. `interval` is the MCUs between restart markers.
    "is_ordinary height width orientation components mcu_height mcu_width mcu_blocks mcus_across mcus interval scan "
    # From `window`: the box in stored pixels, and in MCUs.
    "top left bottom right first_row first_column end_row end_column "
    # Where its pixels go: the box's top left pixel as stored is at `target + corner`, and the others at these strides.
    "target target_size corner down across "
    # From `index`: the address of its entry, or zero; how many points that holds; whether the cache had one.
    "entry points had_entry "
    # From `decoder`.
    "outcome has_new_entry",
    quantization=COMPONENTS,  # the offset of each component's table
    dc_table=COMPONENTS,  # which of the definitions each component uses
    ac_table=COMPONENTS,
    definition=HUFFMAN_TABLES,  # the offset of each Huffman table's definition
    definition_size=HUFFMAN_TABLES,  # zero if there is none
)

# One block of every MCU. In the MCU at (row, column), its samples begin at `origin + row * down + column * across`.
MCU_BLOCK = _record("component quantization origin down across stride")

# Holds a picture while it is decoded.
SLOT = _record(
    "stream planes tile "  # buffers
    "picture number "  # the address of its record, or zero if the slot is free; its place in the batch
    "table_set layout "  # which Huffman tables it uses; a number that is equal for slots whose blocks use the same
    "next_mcu lanes "  # the first MCU that no lane has been given; how many lanes are at work on it
    "is_indexed is_noting spacing checksum "  # whether it has points, or is getting them; the MCUs between two
    "staged",  # blocks in the tile, and for each the address and stride of its samples:
    staged_at=TILE_BLOCKS,
    staged_stride=TILE_BLOCKS,
    blocks=(MCU_BLOCK, MCU_BLOCKS),
)

# Decodes a span, which is consecutive MCUs within one restart interval, in runs of up to RUN_BLOCKS blocks.
LANE = _record(
    "coefficients layout first_selector "  # its buffer, the slot layout that this is set up for, and its first table
    "is_busy slot "
    "position limit "  # the next bit and the end of the interval, as addresses times eight
    "at stop "  # the addresses of the next coefficient, and of the end of the run
    "mcu row column run_end span_end",
    dc=COMPONENTS,  # the previous DC value of each component
)

# One call's worth of pictures, and the memory to decode them in.
JOB = _record(
    "pictures count file_bytes "  # the address of the records; how many are ordinary, and the size of those
    "channels pauses "  # of the pixels; whether the kernel returns after each picture
    "order tables scratch lines pixels entries "  # buffers; the first has the numbers of the pictures to decode
    "stream_bytes planes_bytes pixels_bytes entries_bytes "  # the sizes of those that vary
    "slot_count built_sets "  # how many slots and sets of tables there are
    "taken decoded new_entries",  # how many pictures have been begun, have been decoded, and have got points
    busy=LANES,  # the numbers of the lanes that are at work
    slots=(SLOT, LANES),
    lanes=(LANE, LANES),
)

_PICTURE: Any = PICTURE
_JOB: Any = JOB
Pictures = Annotated[NDArray[np.void], (_PICTURE, 1, True)]
Jobs = Annotated[NDArray[np.void], (_JOB, 1, True)]  # only ever one
