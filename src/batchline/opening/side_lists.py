"""Lists beside folders of media that give other labels or splits than the folders do."""

import csv
import json
import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from batchline.codecs.media import kind_by_name
from batchline.formats.detection import ListedFile
from batchline.formats.file_index import ListedRun
from batchline.formats.split_names import split_in, split_words, words
from batchline.opening.classify import accompanies
from batchline.opening.sources import Advisor

LISTS_TRIED, LINES_TRIED, CELLS_TRIED, LIST_HEAD_BYTES = 16, 8, 8, 1 << 14
_LABEL_WORDS = {"label", "labels", "class", "classes", "category", "target", "annotations"}
_ID_COLUMN = re.compile(r"id|(image|img|file|clip)[-_ ]?(id|name)?")
_CLASS_NAME = r"[^\W\d]\S*( \S+){0,4}"
_TEXT_WORDS = {"caption", "text", "sentence", "transcript", "transcription", "description", "prompt", "url"}


def check_lists(
    advisor: Advisor, lists: Sequence[ListedFile], media: Sequence[ListedRun], split: str | None, has_labels: bool
) -> None:
    """Raise if a list that names the media of `split` gives splits or labels that the folders do not."""
    if not lists:
        return
    depth = min(run.folder.count("/") for run in media)
    candidates = [file for file in lists if file.path.count("/") <= max(depth, 1)]
    candidates.sort(key=lambda file: (not split_words(file.name), file.path.count("/")))
    folders = {run.folder for run in media} if has_labels else set()
    for file in candidates[:LISTS_TRIED]:
        stored, own_split = file.tree.file(file.path), split_in(file.name)
        if not stored or file.folder.startswith(tuple(folders - {""})) or accompanies(file.path, media):
            continue
        text = stored.head(LIST_HEAD_BYTES).decode("utf-8-sig", errors="replace").strip().splitlines()
        if not (lines := _first_lines(text)):
            continue
        header = set(words(file.name)) | (set() if _named_file(lines[0], media) else {*words(" ".join(lines[0]))})
        is_own = own_split is not None and own_split == split_in(split or "")
        is_labelled = bool(header & _LABEL_WORDS or (is_own and own_split != "test"))
        may_label = len(lines[-1]) > 1 and (is_labelled or bool(_label_columns(text)))
        # A short number could be anything, and other splits use the same ones.
        is_short_enough = may_label and not has_labels and (is_own or (not own_split and split != "test"))
        named = [(cells, *found) for cells in lines if (found := _named_file(cells, media, is_short_enough))]
        is_list = 2 * len(named) >= len(lines)
        tells_splits = split is None and (
            (is_list and (own_split or header & {"split", "partition"})) or (own_split and "split" in words(file.name))
        )
        if has_labels:
            differs = any({*cells}.isdisjoint(path.split("/")[:-1]) for cells, _, path in named)
            tells_labels = is_list and bool(header & _LABEL_WORDS) and differs
        else:
            tells_labels = is_list and may_label and (is_own or not own_split or split is None)
        if tells_splits or tells_labels:
            calls = _table_options(file, text, *named[-1][1:]) if named else ()
            call = advisor.first((stored.name, options) for options in calls)
            given = "splits" if tells_splits else "labels"
            problem = f"{stored.name} gives {given} to the files beside it, which their folders do not."
            if not call:
                problem += " Open it as a table, with a template in files= that makes paths of its cells."
            raise advisor.refusal(problem, {"Open it": call}, "To go by the folders alone")


def _cells(line: str) -> list[str]:
    return [cell for cell in re.split(r"""[\s,;|"':\[\]{}]+""", line.replace("\\", "/")) if cell]


def _first_lines(text: Sequence[str]) -> list[list[str]]:
    """The cells of a list's first lines. A table's ids come first."""
    rows = _table_rows(text)
    if rows and ((at := _id_position(rows[0])) or text[0][:1] == "{"):
        text = [" ".join([*row[at : at + 1], *row[:at], *row[at + 1 :]]) for row in rows]
    return list(filter(None, map(_cells, text[: 4 * LINES_TRIED])))[: LINES_TRIED + 1]


def _id_position(header: list[str]) -> int:
    return next((at for at, name in enumerate(header) if _ID_COLUMN.fullmatch(name.strip().lower())), 0)


def _table_rows(text: Sequence[str]) -> list[list[str]]:
    """The header and first rows of a delimited table or of JSON lines. Empty if the text is neither."""
    head = text[: LINES_TRIED + 1]
    with suppress(ValueError, csv.Error):
        if head[0][:1] != "{":
            return list(csv.reader(head, delimiter=max(",;\t|", key=head[0].count), skipinitialspace=True))
        records = [json.loads(line) for line in head if line[:1] == "{" and line.rstrip()[-1] == "}"]
        if records:
            return [list(records[0]), *([str(record.get(key, "")) for key in records[0]] for record in records)]
    return []


def _label_columns(text: Sequence[str]) -> list[str]:
    """The columns of a table that may hold classes: those of short names, or a lone one of whole numbers."""
    header, *rows = _table_rows(text) or [[]]
    rows = [row for row in rows if len(row) == len(header)]
    found = []
    for at, name in enumerate(header if rows else ()):
        values = [row[at].strip() for row in rows]
        if at == _id_position(header) or _TEXT_WORDS & set(words(name)) or any(map(kind_by_name, values)):
            continue
        pattern = rf"{_CLASS_NAME}|-?\d+" if len(header) == 2 else _CLASS_NAME
        if 2 * sum(bool(re.fullmatch(pattern, value)) for value in values) > len(values):
            found.append(name.strip())
    return found


def _named_file(cells: list[str], media: Sequence[ListedRun], may_be_short: bool = False) -> tuple[str, str] | None:
    """The cell of a line that names a media file, with or without its suffix, and that file's path."""
    for at, cell in enumerate(cells[:CELLS_TRIED]):
        name = "/".join(cell.removeprefix("./").split("/")[-2:])
        if kind_by_name(name) or len(name) > 3 or (may_be_short and at == 0):
            for ending in dict.fromkeys((name, posixpath.basename(name))):
                wanted = os.fsencode(ending) + (b"\0" if kind_by_name(name) else b".")
                for run in media:
                    paths = b"\0" + run.paths
                    if (end := max(paths.find(b"/" + wanted), paths.find(b"\0" + wanted)) + 1) > 0:
                        return cell, os.fsdecode(paths[paths.rfind(0, 0, end) + 1 : paths.find(0, end)])
    return None


def _table_options(file: ListedFile, text: Sequence[str], cell: str, path: str) -> Iterator[dict[str, Any]]:
    """The options that may open a list in which `cell` stands for the file at `path`."""
    before, is_found, after = posixpath.relpath(path, file.folder or ".").rpartition(cell)
    labels = _label_columns(text)
    columns = [name.strip() for name in next(iter(_table_rows(text)), ())]
    if not (before or (is_found and after)) or not is_found:
        choices: list[dict[str, Any]] = [{}]
    else:
        choices = [{"files": {kind_by_name(path): f"{before}{{{name}}}{after}"}} for name in columns[:CELLS_TRIED]]
    for options in choices:
        if "label" not in map(str.lower, columns) and (len(labels) == 1 or len(columns) == 2):
            yield options | {"label": (labels or columns)[-1]}
        yield options
