"""CSV, TSV, JSONL and lists of words. Each is parsed once, into an Arrow file in the cache."""

import codecs
import inspect
import io
import json
import posixpath
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from batchline.core.errors import Error
from batchline.dataset.dataset import Dataset
from batchline.formats.base import Source
from batchline.formats.tables.arrow import ArrowShard
from batchline.formats.tables.building import TableBuilder, open_table, splits_in
from batchline.formats.tables.delimited_layout import SAMPLED_ROWS, HeaderOption, find_layout, is_plainly_delimited
from batchline.formats.tables.links import template_columns
from batchline.formats.tables.text_blocks import BLOCK_BYTES, BlockParser, decoded_text, not_text, read_blocks
from batchline.storage.cached_file import CachedFile
from batchline.storage.files import File

if TYPE_CHECKING:
    from batchline.formats.tables.cell_types import CellRole

F = TypeVar("F", bound=Callable[..., Any])

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson")
SUFFIXES_OF_ANY_TEXT = ("", ".txt", ".tab", ".dat", ".data", ".json", ".manifest", ".lst", ".list")
HEAD_BYTES = 1 << 16


@dataclass(frozen=True)
class TextOptions:
    """The options of `bl.open` for a text table."""

    files: Mapping[str, str] | None = None
    encoding: str = "utf-8"
    delimiter: str | None = None
    decimal: str | None = None
    header: HeaderOption = None
    text: Sequence[str] = ()

    def __post_init__(self) -> None:
        try:
            "".encode(self.encoding)
        except (LookupError, TypeError, ValueError) as error:
            raise Error(f"encoding={self.encoding!r} is not a text encoding that Python knows.") from error
        if self.delimiter not in (None, "\t", *map(chr, range(32, 127))) or self.delimiter == '"':
            raise Error(f'delimiter= must be one character, such as ";" or "\\t", not {self.delimiter!r}.')
        if self.decimal not in (None, ".", ","):
            raise Error(f'decimal= must be "." or ",", not {self.decimal!r}.')
        if not ((self.header and _are_names(self.header)) or isinstance(self.header, bool | None)):
            raise Error(f"header= must be True, False or a list of column names, not {self.header!r:.80}.")
        if not _are_names(self.text):
            raise Error(f"text= must be a list of column names, not {self.text!r:.80}.")


def _takes_options(function: F) -> F:
    """List the options in the function's signature, which is where a format declares them."""
    source = inspect.Parameter("source", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    options = [each.replace(kind=each.KEYWORD_ONLY) for each in inspect.signature(TextOptions).parameters.values()]
    vars(function)["__signature__"] = inspect.Signature([source, *options])
    return function


def sniff(file: File) -> bool:
    """Whether the file is named as a text table is, or begins as one."""
    suffix = posixpath.splitext(file.path)[1].lower()
    if suffix not in SUFFIXES + SUFFIXES_OF_ANY_TEXT:
        return False
    data = file.head(HEAD_BYTES)
    head = data.decode("utf-8-sig", "replace").lstrip()
    if suffix in SUFFIXES:
        return bool(head) and not head.lower().startswith(("<!doctype", "<html", "version https://git-lfs"))
    return _is_json_lines(head) or ("\0" not in head and is_plainly_delimited(head, len(data) < HEAD_BYTES))


@_takes_options
def open(source: Source, **options: Any) -> Dataset:
    """The rows of one split."""
    chosen = TextOptions(**options)
    parsed = [_ParsedTable(file, chosen, source) for file in source.files]
    return open_table(list(map(ArrowShard, parsed)), source, chosen.files, texts=[file.text for file in parsed])


@_takes_options
def splits(source: Source, **options: Any) -> list[str]:
    """The splits that a split column names."""
    chosen, head = TextOptions(**options), source.files[0].head(HEAD_BYTES).replace(b"\0", b"")
    is_enough = head.count(b"\n") > SAMPLED_ROWS or (head.startswith(b"{") and b"\n" in head)
    if is_enough and b"split" not in (head + repr(chosen.header).encode()).lower():
        return []  # without parsing it, or fetching it
    return splits_in([ArrowShard(_ParsedTable(file, chosen, source)) for file in source.files], source)


def read_columns(
    file: File, names: Sequence[str] | None = None, *, delimiter: str | None = None, text: Sequence[str] = ()
) -> dict[str, NDArray[Any] | list[str]]:
    """A whole table or list in memory, for dataset layouts: arrays of numbers, and lists of text with "" for a gap.

    Args:
        file: UTF-8 text.
        names: The columns of a file that has no header.
        delimiter: " " stands for any run of blanks. The column of paths, or else the last, takes a line's extra words.
        text: The columns to keep as typed, besides ids.
    """
    source = Source([file])
    parsed = _ParsedTable(
        file, TextOptions(delimiter=delimiter, header=list(names) if names else True, text=text), source
    )
    shards = [ArrowShard(parsed)]
    words = [
        name for name, column in TableBuilder(shards, source, [file]).columns.items() if not column.field.is_numeric
    ]
    columns = TableBuilder(shards, Source([file], fill=dict.fromkeys(words, "")), [file]).columns
    return {name: column[:] if name in words else np.asarray(column) for name, column in columns.items()}


def _are_names(value: object) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(name, str) for name in value)


class _ParsedTable(CachedFile):
    """A text table as an Arrow file. `text` is the table in UTF-8."""

    def __init__(self, file: File, options: TextOptions, source: Source) -> None:
        self.options = options
        self.delimiter = options.delimiter or ("\t" if source.format == "tsv" else None)
        self.roles: dict[str, CellRole] = {"split": "class", str(source.label or "label").lower(): "class"}
        self.roles.update((name.lower(), "exact") for name in template_columns(options.files))
        self.roles.update((name.lower(), "text") for name in options.text)
        key = options.encoding, self.delimiter, options.decimal, options.header, sorted(self.roles.items())
        super().__init__(file, "parsed-table", repr(key))
        is_utf8 = codecs.lookup(options.encoding).name in ("utf-8", "utf-8-sig")
        self.text = file if is_utf8 else _Transcoded(file, "utf-8", options.encoding)

    def build(self, path: Path) -> None:
        self._parser().write(path)

    def _parser(self) -> BlockParser:
        file = self.text
        start = len(codecs.BOM_UTF8) if file.head(3) == codecs.BOM_UTF8 else 0
        head = decoded_text(next(read_blocks(file, start)), file)
        if head[:HEAD_BYTES].lstrip().startswith("{") or self.path.lower().endswith((".jsonl", ".ndjson")):
            from batchline.formats.tables.json_lines import JsonLinesParser

            return JsonLinesParser(file, start)
        from batchline.formats.tables.delimited import DelimitedParser

        layout = find_layout(head, self.delimiter, self.options.header, self.name, self.roles)
        return DelimitedParser(file, layout._replace(start=start + layout.start), self.options.decimal, self.roles)


class _Transcoded(CachedFile):
    """Text in UTF-8. `key` is the encoding that it had."""

    def build(self, path: Path) -> None:
        try:
            with io.TextIOWrapper(self.source.stream(), self.key, newline="") as text, path.open("wb") as out:
                while block := text.read(BLOCK_BYTES):
                    out.write(block.encode())
        except UnicodeError as error:
            raise not_text(self.source, self.key, error) from error


def _is_json_lines(head: str) -> bool:
    first, _, rest = head.partition("\n")
    try:
        return rest.lstrip().startswith("{") and isinstance(json.loads(first), dict)
    except (ValueError, RecursionError):
        return False
