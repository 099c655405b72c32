"""From the rows of a CSV file, a TSV file or a list to Arrow tables."""

import re
from codecs import BOM_UTF8
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from batchline.codecs.media import kind_by_name
from batchline.core.errors import Error
from batchline.formats.tables.cell_types import CellRole, CellTally, CellType, TextCells, note_range
from batchline.formats.tables.delimited_layout import BLANKS, TableLayout, split_words
from batchline.formats.tables.flattening import fixed_lists, numbers, text_array, text_spans
from batchline.formats.tables.shards import PIXELS, STRAYS, arrow_bytes, pixel_columns
from batchline.formats.tables.text_blocks import BlockParser, TextBlock, decoded_text, line_start, read_blocks
from batchline.storage.files import File

_ID = re.compile(r"(?!(?i:label|class|category|target).?id$)((?i:(.*[ _.-])?id)|.*[a-z]I[Dd])")
_LATE_QUOTES = r'^ +"(.*)" *$'  # after a space, the parser leaves quotes on


class _BlockCells(NamedTuple):
    block: TextBlock
    columns: dict[str, TextCells]  # under PIXELS are the cells of all the pixel columns, one after the other
    pixels: NDArray[Any] | None  # in place of those, where they were plain numbers
    kept: Any  # which rows are neither empty nor a header, or None for all
    trimmed: dict[str, Any]  # the columns in which a cell has lost blanks at its ends


class _Quoting:
    """Patterns for the quoted cells of a table. Parsers let an unpaired quote swallow the rows after it."""

    def __init__(self, delimiter: str, within_lines: bool = False) -> None:
        inner, letter = r'[^"\r\n]' if within_lines else '[^"]', rf"[^{re.escape(delimiter)}\r\n]"
        padding = "" if delimiter == " " else r"(?: |\xc2\xa0)*+"
        quoted = rf'(?<!{letter})"{inner}*+(?:""{inner}*+)*+"{padding}(?!{letter})'
        self.cell = re.compile(quoted.encode())
        self.paired = re.compile(rf'(?:[^"]++|{quoted}|(?<={letter})")*+'.encode())
        self.row = re.compile(rf'(?:[^"\r\n]++|{quoted}|")++'.encode())

    def paired_until(self, data: bytes, end: int) -> int:
        found = self.paired.match(data, 0, end) if b'"' in data else None
        return found.end() if found else end


class DelimitedParser(BlockParser):
    """Parses rows of cells. `roles` are by lower-case name; ids are text, and numbered columns merge into one."""

    def __init__(self, file: File, layout: TableLayout, decimal: str | None, roles: Mapping[str, CellRole]) -> None:
        super().__init__(file)
        self.layout, self.marks = layout, decimal or ".,"
        self.names = names = [heading or f"column{number}" for number, heading in enumerate(layout.names)]
        if len(set(names)) < len(names):
            twice = next(heading for heading in names if names.count(heading) > 1)
            raise Error(f"{file.name} has two columns called {twice!r}. Rename one of them.")
        self.roles = {name: "text" if _ID.fullmatch(name) else roles.get(name.lower(), "any") for name in names}
        numbered = [name for name in names if self.roles[name] == "any"]
        self.pixels = [] if PIXELS in names else pixel_columns(numbered, layout.has_names)
        self.quoting = _Quoting(layout.delimiter) if self._has_quotes() else None
        self.tallies: dict[str, CellTally] = defaultdict(CellTally)
        self.known_text: Collection[str] = ()  # as the first block shows

    def blocks(self) -> Iterator[TextBlock]:
        return read_blocks(self.file, self.layout.start, self._whole_rows)

    def parse(self, block: TextBlock) -> _BlockCells:
        is_first = block.offset == self.layout.start
        if BOM_UTF8[0] in block.data:  # joining files leaves their marks among the rows
            block = block._replace(data=block.data.replace(b"\n" + BOM_UTF8, b"\n"))
        if self.layout.delimiter == BLANKS:
            width, wide = len(self.names), self.layout.wide
            lines = (split_words(line, width, wide) for line in re.split(r"\r\n?|\n", decoded_text(block, self.file)))
            block = block._replace(data="\n".join(map(BLANKS.join, lines)).encode())
        table, pixels = self._with_plain_pixels(block) or (self._strings(block), None)
        columns, kept, changed = self._tidied(table, block.data, may_drop_rows=pixels is None)
        trimmed = {name: columns[name] for name in changed}
        if self.pixels and pixels is None:
            if is_first:
                self._check_pixels(columns)
            if self.pixels:
                columns[PIXELS] = pa.concat_arrays([columns.pop(name) for name in self.pixels])
        cells = {
            name: TextCells(column, self.marks, "text" if name in self.known_text else self._role(name), is_first)
            for name, column in columns.items()
        }
        if is_first:
            self.known_text = {name for name, column in cells.items() if column.tally.is_text}
        return _BlockCells(block, cells, pixels, kept, trimmed)

    def learn(self, cells: _BlockCells) -> None:
        for name, column in cells.columns.items():
            self.tallies[name].add(column.tally)
        if cells.pixels is not None:
            tally = CellTally(filled=cells.pixels.size, values=cells.pixels.size)
            if cells.pixels.dtype.kind == "f":
                tally.odd[","] = tally.values
            note_range(tally, self.marks, cells.pixels)
            self.tallies[PIXELS].add(tally)

    def types(self, *, is_final: bool = False) -> dict[str, CellType]:
        fitting = {name: tally.fitting_marks(self.marks, self._role(name)) for name, tally in self.tallies.items()}
        proven = {marks for marks in fitting.values() if len(marks) == 1}
        types = {}
        for name, tally in self.tallies.items():
            mark = self._likely_mark(name, proven, is_final) if len(fitting[name]) > 1 else fitting[name]
            types[name] = tally.cell_type(mark)
            if name == PIXELS and self.pixels:
                if is_final and tally.filled and types[name].dtype not in ("int64", "float64"):
                    raise self._not_numbers(f"{self.pixels[0]!r} to {self.pixels[-1]!r}")
                if not mark or mark not in tally.beyond_uint8:
                    types[name] = CellType("uint8", mark or ".", types[name].has_strays)
        for heading, name in zip(self.layout.names, self.names, strict=True):
            if types.get(name) == CellType("null") and not (heading and self.layout.has_names):
                del types[name]  # left by a delimiter at the end of each line
        return types

    def table(self, cells: _BlockCells, types: dict[str, CellType]) -> Any:
        columns = {}
        for name, kind in types.items():
            is_pixels = name == PIXELS and self.pixels
            columns[name], strays = self._merged(cells, kind) if is_pixels else cells.columns[name].typed(kind)
            if kind.has_strays:
                columns[name + STRAYS] = self._with_lines(strays, cells)
        return pa.table(columns | self._texts_as_quoted(cells, columns))

    def _texts_as_quoted(self, cells: _BlockCells, typed: Mapping[str, Any]) -> dict[str, Any]:
        """The columns of free text that were trimmed, with what stood inside quotes put back."""
        texts = {
            name: column
            for name, column in cells.trimmed.items()
            if name in typed and typed[name].type in (pa.string(), pa.large_string())
            if self._role(name) in ("any", "text") and not any(map(kind_by_name, column.drop_null()[:1].to_pylist()))
        }
        if not (texts and self.quoting and b'"' in cells.block.data):
            return {}
        # Arrow does not tell which cells were quoted, so they are marked with a zero byte, which no text holds.
        data = self.quoting.cell.sub(lambda cell: b'"\0' + cell[0][1 : cell[0].rindex(b'"') + 1], cells.block.data)
        marked = self._strings(cells.block._replace(data=data))
        marked = marked if cells.kept is None else marked.filter(cells.kept)
        return {name: _as_quoted(marked[name], column).cast(typed[name].type) for name, column in texts.items()}

    def _role(self, name: str) -> CellRole:
        return self.roles.get(name, "any")

    def _likely_mark(self, name: str, proven: set[str], is_final: bool) -> str:
        """The decimal mark of a column such as 1,234 and 5,678, which reads either way."""
        if not (marked := self.tallies[name].marked):
            return "."
        if len(proven) == 1:
            return next(iter(proven))
        if is_final and ("," in marked or self.layout.delimiter == ";"):
            raise Error(
                f"The column {name!r} of {self.file.name} holds {marked}, which may have a decimal mark or a "
                'thousands separator. Pass decimal="." or decimal=",".'
            )
        return "."

    def _has_quotes(self) -> bool:
        """With tabs or bars there is often no quoting: every line is a row, and a sentence may begin with a quote."""
        delimiter, start, width = self.layout.delimiter, self.layout.start, len(self.names)
        if delimiter not in "\t|" or width == 1:
            return delimiter != BLANKS
        quoting = _Quoting(delimiter, within_lines=True)
        if all(quoting.paired_until(data, len(data)) == len(data) for data, *_ in read_blocks(self.file, start)):
            return True
        lines = (line for data, *_ in read_blocks(self.file, start) for line in data.splitlines() if line.strip())
        return any(line.count(ord(delimiter)) != width - 1 for line in lines)

    def _whole_rows(self, block: TextBlock, is_longest: bool) -> int:
        data, end, unpaired = block.data, len(block.data), None
        while self.quoting and (stop := self.quoting.paired_until(data, end)) < end:
            end, unpaired = line_start(data, stop), stop if unpaired is None else unpaired
        if unpaired is not None and is_longest and not end:
            raise Error(
                f"{self.file.name}, line {block.line_at(unpaired):,} has a cell that begins with a quotation mark and "
                f"does not end with one: {data[unpaired : unpaired + 60].decode(errors='replace')!r}. The file may be "
                "cut short; otherwise put the cell in quotes, and double those inside it."
            )
        return end

    def _read(self, data: bytes, pixel_type: Any) -> Any:
        return pyarrow.csv.read_csv(
            arrow_bytes(data, b"\n"),
            pyarrow.csv.ReadOptions(column_names=self.names, block_size=len(data) + 2, use_threads=False),
            pyarrow.csv.ParseOptions(
                delimiter=self.layout.delimiter, quote_char=bool(self.quoting) and '"', newlines_in_values=True
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(self.names, pa.string()) | dict.fromkeys(self.pixels, pixel_type),
                null_values=[""],
                strings_can_be_null=True,
            ),
        ).combine_chunks()

    def _with_plain_pixels(self, block: TextBlock) -> tuple[Any, NDArray[Any]] | None:
        """Pixels, which are many, are parsed on the way where they are plain numbers."""
        kinds = [
            pa.uint8(),
            pa.int64(),
            *([pa.float64()] if "." in self.marks and self.layout.delimiter != ";" else []),
        ]
        for kind in kinds if self.pixels else ():
            with suppress(pa.ArrowException, IndexError):  # a tensor takes no nulls, and an empty table has no batch
                table = self._read(block.data, kind)
                pixels = table.select(self.pixels).to_batches()[0].to_tensor().to_numpy()
                return None if np.isnan(pixels).any() else (table.drop_columns(self.pixels), pixels)
        return None

    def _strings(self, block: TextBlock) -> Any:
        with suppress(pa.ArrowInvalid):
            return self._read(block.data, pa.string())
        decoded_text(block, self.file)
        delimiter, rows = self.layout.delimiter.encode(), []
        for start, row, count in self._rows(block.data):
            if count != len(self.names) and row.replace(delimiter, b"").decode().strip():
                raise Error(
                    f"{self.file.name}, line {block.line_at(start):,} has {count:,} cells, and the table has "
                    f"{len(self.names):,} columns: {row.decode().replace(BLANKS, ' ')[:80]!r}. The file may be cut "
                    "short; otherwise mend or remove that line, or pass delimiter=."
                )
            rows.append(row if count == len(self.names) else delimiter * (len(self.names) - 1) + b" ")
        try:
            return self._read(b"\n".join(rows), pa.string())
        except pa.ArrowInvalid as error:
            raise Error(f"{self.file.name} cannot be read as a table: {error}. Check its quotes.") from error

    def _rows(self, data: bytes) -> Iterator[tuple[int, bytes, int]]:
        """The position, the text and the number of cells of each row that Arrow sees."""
        for row in self.quoting.row.finditer(data) if self.quoting else re.finditer(rb"[^\r\n]+", data):
            bare = self.quoting.cell.sub(b"", row[0]) if self.quoting and b'"' in row[0] else row[0]
            yield row.start(), row[0], bare.count(ord(self.layout.delimiter)) + 1

    def _tidied(self, table: Any, data: bytes, may_drop_rows: bool) -> tuple[dict[str, Any], Any, list[str]]:
        """The columns without padding, empty rows, or the headers that joining files leaves among the rows.

        With them come the rows that were kept, and the names of the columns that had padding.
        """
        columns = {
            name: column.chunk(0) if column.num_chunks else pa.array([], pa.string())
            for name, column in zip(table.column_names, table.columns, strict=True)
        }
        padded = {}
        if b" " in data or b"\t" in data or not data.isascii():
            padded = {name: new for name, column in columns.items() if (new := _trimmed(column)) is not column}
        columns |= padded
        if not may_drop_rows:
            return columns, None, list(padded)
        unwanted = []
        if all(column.null_count for column in columns.values()):
            unwanted.append(reduce(pc.and_, map(pc.is_null, columns.values())))
        headed = [name for name in self.layout.names if name]
        if (
            self.layout.has_names
            and len(headed) > 1
            and pc.is_in(columns[headed[0]], text_array(headed[:1])).true_count
        ):
            is_header = reduce(pc.and_, (pc.equal(columns[name], name) for name in headed)).fill_null(False)
            unwanted += [] if headed[0].isdecimal() else [is_header]
        if not unwanted:
            return columns, None, list(padded)
        kept = pc.invert(reduce(pc.or_, unwanted))
        return {name: column.filter(kept) for name, column in columns.items()}, kept, list(padded)

    def _check_pixels(self, columns: Mapping[str, Any]) -> None:
        """Bare numbers in a header may head text too. Any other numbered column must hold numbers."""
        if not self.layout.has_names:
            self.pixels = [name for name in self.pixels if columns[name].null_count < len(columns[name])]
        for name in self.pixels:
            tally = TextCells(columns[name], self.marks, "any", True).tally
            if tally.values and not tally.fitting_marks(self.marks, "any"):
                if not (self.layout.has_names and name.isdecimal()):
                    raise self._not_numbers(repr(name))
                self.pixels = []
                return

    def _not_numbers(self, names: str) -> Error:
        return Error(
            f"The column {names} of {self.file.name} is not all numbers, as numbered columns must be. Mend its "
            "cells or, if the table has no header, name the columns with header=[...]."
        )

    def _merged(self, cells: _BlockCells, kind: CellType) -> tuple[Any, Any]:
        if cells.pixels is not None:
            return fixed_lists(cells.pixels.astype(kind.dtype, copy=False)), pa.nulls(len(cells.pixels), pa.string())
        values, strays = cells.columns[PIXELS].typed(kind)
        shape = len(self.pixels), len(values) // len(self.pixels)
        missing = np.logical_or.reduce(numbers(values.is_null(), bool).reshape(shape))
        words = (strays.slice(number * shape[1], shape[1]) for number in range(shape[0]))
        return fixed_lists(numbers(values, kind.dtype).reshape(shape).T, missing), pc.coalesce(*words)

    def _with_lines(self, words: Any, cells: _BlockCells) -> Any:
        """Each stray word with its line, as messages give it."""
        if words.null_count == len(words):
            return words
        block = cells.block
        starts = np.array([start for start, *_ in self._rows(block.data)])
        starts = starts if cells.kept is None else starts[numbers(cells.kept, bool)]
        lines = block.line + np.searchsorted([end.start() for end in re.finditer(rb"\r\n?|\n", block.data)], starts)
        found = zip(lines.tolist(), words.to_pylist(), strict=True)
        return pa.array([word and f"line {line:,} has {word!r:.80}" for line, word in found], pa.string())


def _as_quoted(marked: Any, trimmed: Any) -> Any:
    """The cells as they stood between quotes, and the trimmed ones where there were none."""
    inner = pc.replace_substring(pc.replace_substring_regex(marked, _LATE_QUOTES, r"\1"), '""', '"')
    texts = pc.if_else(pc.match_substring_regex(marked, _LATE_QUOTES), inner, trimmed)
    texts = pc.if_else(pc.starts_with(marked, "\0"), pc.utf8_slice_codeunits(marked, 1), texts)
    return pc.if_else(pc.equal(texts, ""), None, texts)


def _trimmed(column: Any) -> Any:
    data, starts, ends = text_spans(column)
    edges = data.take(np.concatenate([starts, ends - 1]), mode="clip") if len(data) else data
    if edges.view(np.int8).min(initial=127) > ord(" "):  # neither blanks, nor bytes of characters beyond ASCII
        return column
    trimmed = pc.utf8_trim_whitespace(column)
    if trimmed.equals(column):
        return column
    if pc.starts_with(column, ' "').true_count:
        trimmed = pc.utf8_trim_whitespace(pc.replace_substring_regex(column, _LATE_QUOTES, r"\1"))
    return pc.if_else(pc.equal(trimmed, ""), None, trimmed)
