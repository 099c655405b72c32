"""Rows drawn in a terminal: two pixels to a character in colour, or as shades of text without it."""

import numpy as np
from PIL import Image, ImageOps
from rich.color import Color
from rich.style import Style
from rich.table import Table
from rich.text import Text

from batchline.core.errors import whole_number
from batchline.dataset.dataset import Dataset
from batchline.dataset.parts import Splits
from batchline.report.console import console, print_table, say, split_heading
from batchline.report.pictures import shrunk
from batchline.report.tiles import Tile, chosen_rows, drawn_fields, tiles, value_text

LARGEST_SIDE = 32
GAP = 2
PIPE_WIDTH = 80
TABLE_ROWS, CELL_LENGTH = 10, 40
SHADES = np.array(list(" .:-=+*#%@"))


def print_rows(splits: Splits, count: int | None, columns: int | None) -> None:
    """Draw `count` rows of each split, or print their values where there is nothing to draw."""
    for name, value in (("count", count), ("columns", columns)):
        if value is not None:
            whole_number(name, value, least=1)
    for split, ds in splits.items():
        say(split_heading(split, len(ds)), "bold")
        if len(ds) and drawn_fields(ds):
            _print_tiles(ds, count, columns, lines=1 if len(splits) > 1 else 2)
        else:
            _print_values(ds, count or TABLE_ROWS)


def _print_tiles(ds: Dataset, count: int | None, columns: int | None, lines: int) -> None:
    screen = console()
    width = sum(min(max(picture.size), LARGEST_SIDE) + GAP for picture in tiles(ds, np.arange(1))[0].pictures)
    columns = columns or max(1, ((screen.width if screen.is_terminal else PIPE_WIDTH) + GAP) // max(width, 16))
    shown = tiles(ds, chosen_rows(ds, count or columns * lines))
    in_colour = screen.color_system is not None and not screen.no_color and screen.encoding.startswith("utf")
    draw = _half_blocks if in_colour else _shades
    for start in range(0, len(shown), columns):
        line = shown[start : start + columns]
        grid = Table.grid(padding=(0, GAP))
        grid.add_row(*(draw(picture) for tile in line for picture in map(_in_cells, tile.pictures)))
        grid.add_row(*(cell for tile in line for cell in [_caption(tile), *[Text()] * (len(tile.pictures) - 1)]))
        screen.print(grid)
        screen.print()


def _in_cells(picture: Image.Image) -> Image.Image:
    small = shrunk(picture, LARGEST_SIDE, Image.Resampling.BOX)
    return ImageOps.expand(small, (0, 0, 0, small.height % 2))


def _half_blocks(picture: Image.Image) -> Text:
    pixels = np.asarray(picture).tolist()
    lines = [
        Text.assemble(
            *(
                ("▀", Style(color=Color.from_rgb(*upper), bgcolor=Color.from_rgb(*lower)))
                for upper, lower in zip(uppers, lowers, strict=True)
            )
        )
        for uppers, lowers in zip(pixels[::2], pixels[1::2], strict=True)
    ]
    return Text("\n", no_wrap=True, overflow="crop").join(lines)


def _shades(picture: Image.Image) -> Text:
    gray = np.asarray(ImageOps.autocontrast(picture.convert("L").reduce((1, 2))), np.int64)
    ink = 255 - gray if np.median(gray[:, [0, -1]]) > 127 else gray  # the background stays blank
    lines = ("".join(line) for line in SHADES[ink * len(SHADES) // 256])
    return Text("\n".join(lines), no_wrap=True, overflow="crop")


def _caption(tile: Tile) -> Text:
    name = Text(tile.caption, "bold")
    name.truncate(LARGEST_SIDE - 4, overflow="ellipsis")
    return Text("\n").join(filter(None, [name, Text(tile.note, "dim")]))


def _print_values(ds: Dataset, count: int) -> None:
    rows = [
        [row, *(value_text(value, ds[name].field, CELL_LENGTH) for name, value in ds[row].items())]
        for row in range(min(count, len(ds)))
    ]
    print_table(rows, header=["row", *ds.fields], numbers=[0])
