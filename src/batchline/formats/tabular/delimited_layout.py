"""Finding the delimiter and the header of CSV and TSV as people and spreadsheets save them."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from batchline.core.errors import Error
from batchline.formats.tabular.media import kind_by_name

DELIMITERS = "\t;,|"  # of two that fit equally well, the earlier is less likely to be part of a value
SAMPLED_ROWS = 40
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?|(?i:[-+]?(nan|inf))")

Header = bool | Sequence[str] | None


class Layout(NamedTuple):
    delimiter: str
    names: list[str]  # empty for a column without a heading
    start: int  # of the first row of values, in the text
    has_names: bool  # else the columns are named by their numbers


class _Row(NamedTuple):
    cells: list[str]
    start: int
    end: int

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


def find_layout(text: str, delimiter: str | None, header: Header, name: str) -> Layout:
    delimiter = delimiter or find_delimiter(text)
    rows = _first_rows(text, delimiter)
    if not any(row.filled for row in rows):
        raise Error(f"{name} holds no rows, so it is empty or incomplete. Download or copy it again.")
    first = _below_title(rows)
    if isinstance(header, Sequence):
        if len(header) != len(first.cells):
            raise Error(f"header= gives {len(header):,} names, and {name} has {len(first.cells):,} columns.")
        return Layout(delimiter, list(header), first.start, True)
    if header or (header is None and _is_header(first.cells, name)):
        _check_headings(first, rows, name)
        return Layout(delimiter, first.cells, first.end, True)
    return Layout(delimiter, list(map(str, range(len(first.cells)))), first.start, False)


def find_delimiter(text: str) -> str:
    """The one that cuts most rows into the same number of cells."""

    def fit(delimiter: str) -> int:
        widths = [len(row.cells) for row in _first_rows(text, delimiter) if row.filled]
        width = usual_width(widths)
        # With semicolons, decimal commas cut the rows evenly too, but never the header.
        return widths.count(width) if width > 1 and (len(widths) < 3 or width in widths[: len(widths) // 2 + 1]) else 0

    best = max(DELIMITERS, key=fit)
    return best if fit(best) else ","


def usual_width(widths: Sequence[int]) -> int:
    counts = Counter(widths)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def is_plainly_delimited(head: str) -> bool:
    """Whether text under some other name begins with a header of words and rows as wide."""
    rows = _first_rows(head, find_delimiter(head))[:-1]  # the last may be cut
    if len(rows) < 2 or len(rows[0].cells) < 2 or any(len(row.cells) != len(rows[0].cells) for row in rows):
        return False
    return all(re.fullmatch(r"[^\W\d][\w.-]*", cell) for cell in rows[0].cells)


def _first_rows(text: str, delimiter: str) -> list[_Row]:
    rows, start, end = [], 0, 0

    def lines() -> Iterator[str]:
        nonlocal end
        for line in _LINE.finditer(text):
            end = line.end()
            yield line[0]

    with suppress(csv.Error):  # a cell over the module's limit; the rows before it must do
        for cells in islice(csv.reader(lines(), delimiter=delimiter, skipinitialspace=delimiter != " "), SAMPLED_ROWS):
            rows.append(_Row([cell.strip() for cell in cells], start, end))
            start = end
    return rows


def _below_title(rows: list[_Row]) -> _Row:
    """The first row of the table itself: above it may be comments, lone cells, and notes that an empty row ends."""
    filled = [row for row in rows if row.filled]
    width, fullest = usual_width([len(row.cells) for row in filled]), max(row.filled for row in filled)
    top = next((n for n, row in enumerate(rows) if row.filled == fullest and len(row.cells) == width), 0)
    for number, row in enumerate(rows[:top]):
        is_title = row.filled == 1 and bool(row.cells[0] or fullest > 2)
        is_note = not all(below.filled for below in rows[number:top]) and (len(row.cells) != width or not row.cells[-1])
        if row.filled and not (is_title or is_note or (row.cells[0].startswith("#") and len(row.cells) != width)):
            return row
    return rows[top] if rows[top].filled else filled[0]


def _check_headings(header: _Row, rows: list[_Row], name: str) -> None:
    """Only columns before the first heading may go without one, as the index that pandas writes does."""
    below = next((row.cells for row in rows if row.start >= header.end and row.filled), [])
    for number, (heading, cell) in enumerate(zip(header.cells, below, strict=False)):
        if cell and not heading and any(header.cells[:number]):
            raise Error(
                f"Column {number + 1} of {name} has no heading above {cell!r:.40}. "
                "Give it one or, if the header takes two rows, remove the upper."
            )


def _is_header(cells: list[str], name: str) -> bool:
    words = [cell for cell in cells if cell]
    if len(words) > 1 and words == list(map(str, range(len(words)))):
        raise Error(
            f"The first row of {name} counts 0, 1, 2 ..., which may be column numbers or values. "
            "Pass header=True or header=False."
        )
    if any(kind_by_name([word]) for word in words):
        raise Error(
            f"{name} has no header: its first row already names a file. "
            'Name the columns, as in header=["image", "label"], or add a row that does.'
        )
    return not all(map(_NUMBER.fullmatch, words))
