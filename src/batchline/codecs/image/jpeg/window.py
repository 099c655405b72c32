"""What it takes to decode a box of a picture: which MCUs, how much memory, and where each block and pixel goes.

The window is the MCUs that the box depends on. Its samples lie in one plane for each component, one after the other.
Rows have SLACK bytes between them, and so has the first before it.
"""

from batchline.codecs.image.jpeg.records import SLACK, Record
from batchline.codecs.image.pixels import TURNS
from batchline.core.jit import routine


@routine
def place_window(picture: Record, top: int, left: int, bottom: int, right: int, channels: int) -> None:
    """Note the upright box that is to be decoded."""
    picture.target_size = (bottom - top) * (right - left) * channels
    corner, down, across = 0, (right - left) * channels, channels
    if TURNS[picture.orientation, 2]:
        top, left, bottom, right, down, across = left, top, right, bottom, across, down
    if TURNS[picture.orientation, 0]:
        top, bottom = picture.height - bottom, picture.height - top
        corner, down = corner + (bottom - top - 1) * down, -down
    if TURNS[picture.orientation, 1]:
        left, right = picture.width - right, picture.width - left
        corner, across = corner + (right - left - 1) * across, -across
    if not (0 <= top < bottom <= picture.height and 0 <= left < right <= picture.width):
        raise ValueError("a box lies outside its picture")
    picture.top, picture.left, picture.bottom, picture.right = top, left, bottom, right
    picture.corner, picture.down, picture.across = corner, down, across
    picture.first_row, picture.end_row = _mcu_range(top, bottom, picture.height, picture.mcu_height)
    picture.first_column, picture.end_column = _mcu_range(left, right, picture.width, picture.mcu_width)


@routine
def _mcu_range(start: int, end: int, size: int, mcu_size: int) -> tuple[int, int]:
    reach = mcu_size // 16  # a pixel's halved chroma is blended with that of the pixel next to it
    return max(start - reach, 0) // mcu_size, (min(end + reach, size) - 1) // mcu_size + 1


@routine
def luma_stride(picture: Record) -> int:
    stride: int = (picture.end_column - picture.first_column) * picture.mcu_width + SLACK
    return stride


@routine
def chroma_stride(picture: Record) -> int:
    stride: int = (picture.end_column - picture.first_column) * 8 + SLACK
    return stride


@routine
def plane_start(picture: Record, component: int) -> int:
    """The offset of a component's first sample. For one past the last component, the size of all the planes."""
    rows = picture.end_row - picture.first_row
    luma, chroma = rows * picture.mcu_height * luma_stride(picture), rows * 8 * chroma_stride(picture)
    start: int = SLACK + (luma + (component - 1) * chroma if component else 0)
    return start


@routine
def place_blocks(slot: Record, picture: Record) -> None:
    """A.2.3: an MCU is its luma blocks, row by row, and then one block of Cb and one of Cr."""
    luma_across, luma_blocks = picture.mcu_width // 8, picture.mcu_blocks - picture.components + 1
    for number in range(picture.mcu_blocks):
        block, component = slot.blocks[number], max(0, number - luma_blocks + 1)
        if component:
            stride, height, width, y, x = chroma_stride(picture), 8, 8, 0, 0
        else:
            stride, height, width = luma_stride(picture), picture.mcu_height, picture.mcu_width
            y, x = number // luma_across * 8, number % luma_across * 8
        block.component, block.quantization = component, picture.file + picture.quantization[component]
        block.stride, block.down, block.across = stride, height * stride, width
        first = slot.planes + plane_start(picture, component) + y * stride + x
        block.origin = first - picture.first_row * block.down - picture.first_column * width
