"""Rows laid out as pictures: the contact sheet of `bl.show`, and the thumbnails that a notebook shows of a Dataset."""

import base64
import functools
import html
import io
import os
import shutil
import sys
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from batchline.core.cache_folder import partial_name
from batchline.core.errors import Error, listed, printable, whole_number
from batchline.core.field import Field
from batchline.dataset.dataset import Dataset
from batchline.dataset.parts import Splits, by_split
from batchline.report.tiles import Tile, chosen_rows, drawn_fields, tiles
from batchline.storage.trees import marked_sheets, sheet_marker

COUNT, COLUMNS = 40, 10
SMALLEST_SIDE, PHOTO_SIDE = 84, 128
GAP, MARGIN = 10, 16
TEXT_SIZE, LINE_HEIGHT, HEADING_SIZE, HEADING_HEIGHT = 12, 16, 16, 28
PAPER, INK, FAINT_INK = "white", (30, 34, 40), (130, 136, 146)
FILE_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP"}
LARGEST_PIXELS = 1 << 27

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

SYSTEM_FONTS = (
    *("DejaVuSans.ttf", "NotoSans-Regular.ttf", "NotoSansCJK-Regular.ttc", "DroidSansFallbackFull.ttf"),
    *("wqy-microhei.ttc", "NotoSansDevanagari-Regular.ttf", "NotoSansThai-Regular.ttf", "Arial Unicode.ttf"),
    *("segoeui.ttf", "msyh.ttc", "malgun.ttf", "Nirmala.ttf", "Nirmala.ttc", "LeelawUI.ttf"),  # Windows' own
)
NO_SUCH_CHARACTER = "\U0010ffff"

THUMBNAILS, SIDE = 8, 96
_LEFT = 'style="text-align:left"'
# Notebooks typeset what lies between dollar signs, unless it is inside one of these classes.
_NOT_MATHS = "tex2jax_ignore mathjax_ignore"


def show(
    ds: Dataset | Mapping[str, Dataset] | Splits,
    out: str | os.PathLike[str] | None = None,
    *,
    count: int | None = None,
    columns: int | None = None,
) -> Image.Image:
    """Draw a labelled contact sheet of a dataset's rows, after their ops. Clips appear as waveforms.

    Args:
        ds: A Dataset, or `{split: Dataset}`.
        out: A .png, .jpg or .webp file to save the sheet as. Saved among the data, it does not become a row.
            Without it, a notebook displays the result, and a terminal gets a small sheet.
        count: The rows to draw from each split.
        columns: The rows that lie side by side.

    Returns:
        The sheet, as a Pillow image.

    >>> import tempfile
    >>> ds = bl.Dataset({"image": np.zeros((4, 8, 8, 3), np.uint8), "label": [0, 1, 0, 1]})
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     bl.show(ds, f"{folder}/sheet.png", columns=2).mode
    'RGB'
    """
    splits = by_split(ds, "bl.show")
    out = None if out is None else Path(out).expanduser()
    if out and _is_read_from(out, splits):
        raise Error(f"{out} is one of the pictures that the dataset is read from. Choose another name.")
    sheet = _contact_sheet(splits, count, columns)
    if out is not None:
        _save(sheet, out, _is_near_data(out, splits))
    elif "ipykernel" not in sys.modules:
        from batchline.report.terminal import print_rows

        print_rows(splits, count, columns)
    return sheet


def _contact_sheet(splits: Splits, count: int | None, columns: int | None) -> Image.Image:
    sections = []
    for name, ds in splits.items():
        if not drawn_fields(ds):
            fields = ", ".join(f"{name!r} ({field})" for name, field in ds.fields.items())
            raise Error(f"There is no image, clip or array to draw among {fields}. Without -o, show prints the rows.")
        wanted = whole_number("count", COUNT // min(2, len(splits)) if count is None else count, least=1)
        heading = f"{name or 'all'}: {len(ds):,} rows" if len(splits) > 1 else None
        sections.append(_section(tiles(ds, chosen_rows(ds, wanted)), heading, columns) if len(ds) else None)
    drawn = [section for section in sections if section]
    if not drawn:
        raise Error("The dataset has no rows to show.")
    size = max(section.width for section in drawn) + 2 * MARGIN, sum(section.height + MARGIN for section in drawn)
    sheet, top = Image.new("RGB", (size[0], size[1] + MARGIN), PAPER), MARGIN
    for section in drawn:
        sheet.paste(section, (MARGIN, top))
        top += section.height + MARGIN
    return sheet


def _section(shown: list[Tile], heading: str | None, columns: int | None) -> Image.Image:
    boxes = [_box(pictures) for pictures in zip(*(tile.pictures for tile in shown), strict=True)]
    width, height = sum(box[0] for box in boxes), max(box[1] for box in boxes)
    if columns is None:
        columns = next(n for n in (COLUMNS, 8, 5, 4, 2, 1) if n * width <= 8 * PHOTO_SIDE or n == 1)
    columns = min(whole_number("columns", columns, least=1), len(shown))
    step = width + GAP, height + (2 if any(tile.caption for tile in shown) else 1) * LINE_HEIGHT + GAP
    top = HEADING_HEIGHT if heading else 0
    size = columns * step[0] - GAP, top + -(-len(shown) // columns) * step[1] - GAP + 2
    if size[0] * size[1] > LARGEST_PIXELS:
        raise Error(f"A sheet of {len(shown):,} rows would have {size[0]:,} by {size[1]:,} pixels. Show fewer.")
    section = Image.new("RGB", size, PAPER)
    draw = ImageDraw.Draw(section)
    if heading:
        draw.text((0, 0), heading, INK, font_for(heading, HEADING_SIZE) or plain_font(HEADING_SIZE))
    for position, tile in enumerate(shown):
        x, y = position % columns * step[0], top + position // columns * step[1]
        _caption(draw, tile, x, y + height + 2, width)
        for picture, box in zip(tile.pictures, boxes, strict=True):
            fitted = _fit(picture, box)
            section.paste(fitted, (x + (box[0] - fitted.width) // 2, y + (height - fitted.height) // 2))
            x += box[0]
    return section


def _box(pictures: tuple[Image.Image, ...]) -> tuple[int, int]:
    """The room for one field's pictures. Small ones grow by a whole factor, so that their pixels stay square."""
    width, height = max(picture.width for picture in pictures), max(picture.height for picture in pictures)
    side = max(width, height)
    scale = -(-SMALLEST_SIDE // side) if side <= PHOTO_SIDE else PHOTO_SIDE / side
    return max(SMALLEST_SIDE, round(width * scale)), max(1, round(height * scale))


def _fit(picture: Image.Image, box: tuple[int, int]) -> Image.Image:
    scale = min(box[0] / picture.width, box[1] / picture.height)
    size = max(1, round(picture.width * scale)), max(1, round(picture.height * scale))
    return picture.resize(size, Image.Resampling.NEAREST if scale >= 2 else Image.Resampling.LANCZOS)


def _caption(draw: ImageDraw.ImageDraw, tile: Tile, x: int, y: int, width: int) -> None:
    if tile.caption:
        text = tile.caption[:width]
        font = font_for(text, TEXT_SIZE)
        if font is None:  # a number says more than a row of empty boxes
            text, font = "" if tile.label is None else f"class {tile.label}", plain_font(TEXT_SIZE)
        while len(text) > 4 and draw.textlength(text, font) > width:
            text = text[:-4] + "..."
        draw.text((x, y), text, INK, font)
        y += LINE_HEIGHT
    draw.text((x, y), tile.note, FAINT_INK, plain_font(TEXT_SIZE - 1))


def _is_read_from(out: Path, splits: Splits) -> bool:
    from batchline.opening.recipe import files_read

    return os.path.exists(out) and os.path.realpath(out) in map(os.path.realpath, files_read(splits.values()))


def _is_near_data(out: Path, splits: Splits) -> bool:
    """Whether `out` lies in a source of the rows, or in a folder around one, which opens as the same dataset."""
    from batchline.opening.api import source_paths

    folder = out.parent.resolve()
    sources = {Path(path).resolve() for ds in splits.values() for path in source_paths(ds)}
    places = {source if source.is_dir() else source.parent for source in sources}
    return any(folder.is_relative_to(place) or place.is_relative_to(folder) for place in places)


def _save(sheet: Image.Image, out: Path, needs_marker: bool) -> None:
    """Replace `out` in one step, so that a full disk or a kill leaves the old sheet."""
    if (file_format := FILE_FORMATS.get(out.suffix.lower())) is None:
        raise Error(f"{out} does not name a picture. End it in .png, .jpg or .webp.")
    target = out.resolve()
    partial = target.with_name(f".{partial_name()}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with ExitStack() as undo:
            undo.callback(partial.unlink, missing_ok=True)
            sheet.save(partial, file_format, quality=95)
            size = partial.stat().st_size
            old_sizes = {size for name, size in marked_sheets(os.listdir(target.parent)) if name == target.name}
            if (needs_marker or old_sizes) and size not in old_sizes:
                (marker := target.with_name(sheet_marker(target.name, size))).touch()
                undo.callback(marker.unlink)
            with suppress(FileNotFoundError):
                shutil.copymode(target, partial)
            partial.replace(target)
            undo.pop_all()
        for old_size in old_sizes - {size}:
            target.with_name(sheet_marker(target.name, old_size)).unlink()
    except (OSError, ValueError) as error:
        raise Error(f"{out} cannot be written: {error}. Choose another place or type.") from error


def font_for(text: str, size: int) -> Font | None:
    """A font that has every character of `text`, if the machine has one."""
    fonts = (_load(name, size) for name in (None, *SYSTEM_FONTS))
    return next((font for font in fonts if font and all(_has(font, character) for character in text)), None)


@functools.cache
def plain_font(size: int) -> Font:
    """Pillow's own font, which has only Latin letters."""
    return ImageFont.load_default(size)


@functools.cache
def _load(name: str | None, size: int) -> Font | None:
    try:
        return ImageFont.truetype(name, size) if name else plain_font(size)
    except OSError:
        return None


def _has(font: Font, character: str) -> bool:
    return character.isascii() or bytes(font.getmask(character)) != bytes(font.getmask(NO_SUCH_CHARACTER))


def dataset_html(ds: Dataset) -> str:
    """A Dataset as a notebook shows it: its fields, and thumbnails of a few rows."""
    fields = "".join(_field_html(name, field) for name, field in ds.fields.items())
    try:
        shown = tiles(ds, chosen_rows(ds, THUMBNAILS)) if drawn_fields(ds) else []
        thumbnails = "".join(map(_tile_html, shown))
    except Error as error:  # the summary is still of use
        thumbnails = _text(str(error))
    return (
        f'<div class="{_NOT_MATHS}"><p><b>Dataset</b> of {len(ds):,} rows</p><table>{fields}</table>'
        f'<div style="display:flex;flex-wrap:wrap;gap:10px;margin-top:8px">{thumbnails}</div></div>'
    )


def _field_html(name: str, field: Field) -> str:
    classes = listed(field.classes or [], most=10)
    return (
        f"<tr><th {_LEFT}>{_text(name)}</th><td {_LEFT}>{_text(str(field))}</td><td {_LEFT}>{_text(classes)}</td></tr>"
    )


def _tile_html(tile: Tile) -> str:
    pictures = "".join(f'<img alt="row {tile.row}" src="{_data_url(picture)}">' for picture in tile.pictures)
    return (
        f'<figure style="margin:0;max-width:{SIDE * len(tile.pictures)}px;overflow-wrap:anywhere;font-size:12px">'
        f'{pictures}<figcaption>{_text(tile.caption)} <span style="opacity:0.6">{tile.note}</span>'
        "</figcaption></figure>"
    )


def _data_url(picture: Image.Image) -> str:
    _fit(picture, (SIDE, SIDE)).save(encoded := io.BytesIO(), "PNG")
    return f"data:image/png;base64,{base64.b64encode(encoded.getvalue()).decode()}"


def _text(text: str) -> str:
    return html.escape(printable(text))
