"""Lists such as train.txt and split.csv, which divide annotated pictures that lie in one folder."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from batchline.core.errors import Error, listed
from batchline.dataset.dataset import Dataset
from batchline.formats.split_names import SPLITS, split_words, telling_words
from batchline.layouts.base import BuiltSplit, FileView, LayoutMatch
from batchline.storage.paths import without_extension

LINES_TRIED = 8
UNLISTED = "unlisted"  # the split of the pictures that are in no list
LIST_FOLDER = re.compile(r"(?i)(image_?sets?|splits?|lists?)/")
_LIST_WORDS = {*SPLITS, "trainval", "autosplit", "list", "ids", "names", "files"}
_SPLIT_COLUMNS = ("split", "set", "subset", "partition")


def tails(path: str) -> list[str]:
    """A path that was written on another machine or from another folder, less more and more of its start."""
    steps = [step for step in path.replace("\\", "/").split("/") if step not in ("", ".", "..")]
    return ["/".join(steps[start:]) for start in range(len(steps))]


class _PictureNames:
    """Finds the picture that a line of a list names: by its path or any end of that, with or without the suffix."""

    def __init__(self, paths: Sequence[str]) -> None:
        self.rows: dict[str, int | None] = {}  # None for a name that several have
        for row, path in enumerate(paths):
            for name in tails(without_extension(path)):
                self.rows[name] = None if name in self.rows else row

    def row(self, line: str) -> int | None:
        cells = line, re.split(r"[\s,;]", line)[0].strip('"')
        names = (name for cell in cells for tail in tails(cell) for name in (tail, without_extension(tail)))
        return next((self.rows[name] for name in names if name in self.rows), None)


def divided(files: FileView, match: LayoutMatch, folder: str) -> LayoutMatch:
    """`match`, with the splits of the lists beside it if it has none. `folder` holds its pictures."""
    whole = match.splits.get(None)
    if not isinstance(whole, BuiltSplit) or all(target.endswith("/") for target in files.targets):
        return match
    homes = ["", *filter(LIST_FOLDER.fullmatch, files.names())]
    paths = [home + name for home in homes for name in files.names(home) if name.endswith((".txt", ".csv", ".tsv"))]
    pictures = cache(lambda: files.paths(folder, "image"))
    names = cache(lambda: _PictureNames(pictures()))
    lists: dict[str, tuple[str, list[str]]] = {}
    for path in paths:
        for split, lines in _listed_splits(files, path, names).items():
            lists[without_extension(path) if split in lists else split] = path, lines
    if all(names().row(line) is None for _, lines in lists.values() for line in lines[:LINES_TRIED]):
        return match
    shared = [path for path in whole.paths if not path.endswith("/")]
    splits: dict[str | None, BuiltSplit] = {
        split: BuiltSplit(partial(_listed_rows, files, whole, path, lines), [path, *shared])
        for split, (path, lines) in lists.items()
    }

    named = [line for _, lines in lists.values() for line in lines]
    if UNLISTED not in splits and len(set(map(names().row, named)) - {None}) < len(pictures()):
        splits[UNLISTED] = BuiltSplit(partial(_unlisted_rows, whole, named), shared)
    return replace(match, splits=splits, listed=pictures)


def _listed_splits(files: FileView, path: str, names: Callable[[], _PictureNames]) -> dict[str, list[str]]:
    """The lines of each split that a file lists, by its name or in a column."""
    stem = without_extension(path).rpartition("/")[2]
    words = telling_words(stem)
    own = "".join(split_words(stem) or words * (words == ["trainval"])) if _LIST_WORDS.issuperset(words) else ""
    if path.endswith(".txt"):
        return {own: files.lines(path)} if own else {}
    header = re.split(r'[\s,;"\ufeff]+', files.head(path, 1024).decode(errors="replace").partition("\n")[0])
    column = next((name for name in header if name.lower() in _SPLIT_COLUMNS), None)
    if not own and not column:
        return {}
    if own and (not any(header) or any(names().row(cell) is not None for cell in header)):
        return {own: files.lines(path)}
    from batchline.formats.tables.text import read_columns

    columns = {
        name: list(map(str, cells))
        for name, cells in read_columns(files.file(path), text=list(filter(None, header))).items()
    }
    fitting = [name for name, cells in columns.items() if any(names().row(c) is not None for c in cells[:LINES_TRIED])]
    fitting = [name for name in fitting if not all(map(str.isdecimal, columns[name]))][:1] or fitting
    if len(fitting) > 1:
        raise Error(f"In {files.location(path)}, each of {listed(fitting)} could name the pictures. Keep only one.")
    found: dict[str, list[str]] = {}
    for cells in map(columns.__getitem__, fitting):
        for split, cell in dict.fromkeys(zip(columns.get(column or "") or [own] * len(cells), cells, strict=True)):
            found.setdefault(split or UNLISTED, []).append(cell)
    return found


def _unlisted_rows(whole: BuiltSplit, lines: list[str]) -> Dataset:
    ds = whole.build()
    rows = set(map(_PictureNames(list(ds.ids)).row, lines))
    return ds[np.array([row not in rows for row in range(len(ds))], bool)]


def _listed_rows(files: FileView, whole: BuiltSplit, path: str, lines: list[str]) -> Dataset:
    if not lines:
        raise Error(f"{files.location(path)} is empty, so its split has no pictures. Mend it, or move it away.")
    ds = whole.build()
    rows = list(map(_PictureNames(list(ds.ids)).row, lines))
    if None in rows:
        raise Error(
            f"{files.location(path)} has {rows.count(None):,} lines that name no picture, or more than one, such as "
            f"{lines[rows.index(None)]!r:.200}. Fetch the pictures, or mend the list."
        )
    return ds[np.array(rows, np.int64)]
