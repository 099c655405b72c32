"""What a layout sees, what it answers, and the helpers that keep it short.

A layout is a function `find(files: FileView, *, <options>) -> LayoutMatch | InnerFolder | None`. It gives None where
its markers were there by chance, and raises `Error` where the dataset is its own and cannot be read.
"""

import json
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby
from typing import Any, TypeVar

import numpy as np

from batchline.codecs.media import MEDIA, kind_by_name
from batchline.core.column import Column
from batchline.core.errors import Error, listed
from batchline.core.hashing import digest
from batchline.core.system import is_absolute
from batchline.core.views import Concat, Take
from batchline.dataset.dataset import Dataset
from batchline.formats.file_index import FileIndex
from batchline.formats.labels import class_column, class_labels
from batchline.storage import cache
from batchline.storage.files import File
from batchline.storage.paths import PathIds, Paths, pack
from batchline.storage.trees import Tree, runs_of

_ListedValue = TypeVar("_ListedValue")
_WILDCARDS = re.compile(r"(\*\*/|\*\*|\*|\?|\[[^\]/]+\])")
_AS_REGEX = {"**/": r"(?:[^\n]*/)?", "**": r"[^\n]*", "*": r"[^/\n]*", "?": r"[^/\n]"}


@dataclass(frozen=True)
class BuiltSplit:
    """A split whose Dataset the layout builds, when it is asked for."""

    build: Callable[[], Dataset]
    # Its own files and folders (these with a slash). Opening one of them, or a folder above it, gives this split.
    paths: Sequence[str] = ()


@dataclass(frozen=True)
class StoredSplit:
    """A split that lies in data files of a format that batchline reads."""

    files: Sequence[str]  # in the order of their rows
    format: str | None = None  # by default, told by content
    options: Mapping[str, Any] = field(default_factory=dict)  # of that format
    classes: Mapping[str, Sequence[str]] = field(default_factory=dict)  # class names, by stored field
    finish: Callable[[Dataset], Dataset] | None = None

    @property
    def paths(self) -> list[str]:
        """The folder that holds the files. One of them that is opened by name is only itself."""
        common = posixpath.commonpath([posixpath.dirname(path) for path in self.files]) if self.files else ""
        return [f"{common}/"] if common else []


@dataclass(frozen=True)
class LayoutMatch:
    """A dataset that a layout has recognised."""

    reason: str  # why it matched, such as "state.json lists its files"
    splits: Mapping[str | None, BuiltSplit | StoredSplit]  # by stored name; the one key None if there are none
    # Globs of the other files that the layout knows of. Data that is in none and in no split is "unexplained".
    accounts_for: Sequence[str] = ()
    listed: Callable[[], Iterable[str]] = list  # more such files, by path; called only for `info` and `check`
    keeps_names: bool = False  # whether the splits go by their stored names, so that "dev" is not called "val"


@dataclass(frozen=True)
class InnerFolder:
    """The answer of a layout that only tells which of its folders is the dataset."""

    reason: str
    folder: str


class FileView:
    """A dataset's files, by paths that count from its root. Archives appear as if unpacked where they lie.

    `targets` holds what the user named: "" for the root or anything around it, or else files and folders in it.
    """

    def __init__(self, index: FileIndex, root: str = "", targets: Sequence[str] = ("",)) -> None:
        self.index, self.root, self.targets = index, root, targets
        self.used: dict[str, File] = {}  # the files that have been looked into, which a pickle checks

    def location(self, path: str = "") -> str:
        """The whole path or URL, for messages."""
        return self.index.location(self._whole(path))

    def names(self, folder: str = "") -> list[str]:
        """What one folder holds, sorted. The names of folders end in a slash, as `folder` must."""
        return self.index.names(self._whole(folder))

    def paths(self, folder: str = "", kind: str | None = None) -> list[str]:
        """The files at any depth below `folder`, sorted. With a `kind` such as "image", only those media."""
        start = len(self.root)
        runs = [run for run in self.index.walk(self._whole(folder)) if kind in (None, run.kind)]
        return sorted(inner + name for run in runs for inner in [run.folder[start:]] for name in run.names)

    def glob(self, pattern: str) -> list[str]:
        """The files that match, or the folders if `pattern` ends in a slash. Only `**` crosses folders."""
        if "**" in pattern:
            start = _WILDCARDS.split(pattern)[0]
            return list(filter(re.compile(glob_regex(pattern)).fullmatch, self.paths(start[: start.rfind("/") + 1])))
        found = [""]
        for step in re.findall(r"[^/]+/?", pattern):
            matches = re.compile(glob_regex(step)).fullmatch
            found = [folder + name for folder in found for name in self.names(folder) if matches(name)]
        return found

    def exists(self, path: str) -> bool:
        """Whether there is such a file, or such a folder if `path` ends in a slash."""
        return bool(self.names(path) if path.endswith("/") else self.index.locate(self._whole(path)))

    def file(self, path: str) -> File:
        """A file's content, under any compression. Raises if it is missing, or is what a failed download leaves."""
        if not (stored := self._stored(path)):
            raise Error(f"{self.location(path)} is missing, so the dataset is incomplete. Download that file too.")
        file = self.index.detector.content(stored)
        self.used[file.name] = file
        return file

    def head(self, path: str, size: int) -> bytes:
        """The first bytes of a marker, to tell whether it is there by chance. Empty if it cannot be read."""
        with suppress(Error):
            if stored := self._stored(path):
                return stored.head(size)
        return b""

    def is_blank(self, path: str) -> bool:
        """Whether a JSON file holds nothing, as after a failed download or export."""
        return self.head(path, 64).removeprefix(b"\xef\xbb\xbf").strip() in (b"", b"[]")

    def text(self, path: str) -> str:
        """A small UTF-8 file."""
        file = self.file(path)
        try:
            return file.read().decode("utf-8-sig")
        except UnicodeError as error:
            raise Error(f"{file.name} is not UTF-8 text: {error}. Save it as UTF-8.") from error

    def lines(self, path: str) -> list[str]:
        """The lines of a small UTF-8 file, stripped, without the empty ones."""
        return [line for text in re.split("[\r\n]", self.text(path)) if (line := text.strip())]

    def json(self, path: str) -> Any:
        """The content of a JSON file."""
        try:
            return json.loads(self.text(path))
        except (ValueError, RecursionError) as error:
            raise Error(f"{self.location(path)} is not valid JSON: {error}. Mend it, or download it again.") from error

    def yaml(self, path: str, text: str | None = None) -> Any:
        """The content of a YAML file, or of the part of it that is `text`."""
        import yaml

        try:
            return yaml.safe_load(self.text(path) if text is None else text)
        except (yaml.YAMLError, ValueError, RecursionError) as error:
            raise Error(f"{self.location(path)} is not valid YAML: {' '.join(str(error).split())}. Mend it.") from error

    def cached(self, kind: str, paths: Sequence[str], build: Callable[[], cache.Arrays], *key: object) -> cache.Arrays:
        """The arrays that `build` makes of the files at `paths`. They are kept until those or `key` change."""
        files = [self.file(path) for path in paths]
        used = dict(self.used)
        arrays = cache.arrays(kind, digest([file.identity for file in files], key), build, source=files[0].name)
        self.used = used  # which must not depend on whether it had to be built
        return arrays

    def media(self, paths: Sequence[str], kind: str | None = None) -> Column:
        """The files as a column of decoded media. A missing file is a bad record, and none is touched until read.

        `kind` is by default that of the first path's suffix. With "bytes", the files are not decoded.
        """
        kind = kind or (kind_by_name(paths[0]) if paths else "image")
        decoded: Callable[[Any], Column] = MEDIA[kind].column if kind in MEDIA else lambda blobs: blobs
        whole = [self._whole(path) for path in paths] if self.root else list(paths)
        by_folder = {folder: self._trees(folder) for folder in dict.fromkeys(run.folder for run in runs_of(whole))}
        trees = list(dict.fromkeys(tree for own in by_folder.values() for tree in own)) or self._trees(self.root)
        if len(trees) == 1:
            return decoded(trees[0].blobs(Paths(pack(whole))))
        numbers = {tree: number for number, tree in enumerate(trees)}
        homes = np.array([numbers[_home(by_folder[path[: path.rfind("/") + 1]], path)] for path in whole])
        order = np.argsort(homes, kind="stable")
        parts = groupby(order.tolist(), homes.tolist().__getitem__)
        column = Concat([decoded(trees[home].blobs(Paths(pack(whole[row] for row in rows)))) for home, rows in parts])
        return column if (np.diff(homes) >= 0).all() else Take(column, np.argsort(order))

    def dataset(self, paths: Sequence[str], **fields: Any) -> Dataset:
        """One row for each media file, in a field named after its kind, with its path as its id."""
        column = self.media(paths)
        return Dataset({column.field.kind: column, **fields}, ids=PathIds(Paths(pack(paths))))

    def _stored(self, path: str) -> File | None:
        return found.tree.file(found.path) if (found := self.index.locate(self._whole(path))) else None

    def _trees(self, folder: str) -> list[Tree]:
        return self.index.trees(posixpath.normpath(folder) + "/" if "./" in folder else folder)

    def _whole(self, path: str) -> str:
        if is_absolute(path):
            return path
        return posixpath.normpath(self.root + path) + "/" * path.endswith("/") if "./" in path else self.root + path


def _home(trees: list[Tree], path: str) -> Tree:
    return trees[0] if len(trees) == 1 else next((tree for tree in trees if tree.file(path)), trees[0])


def glob_regex(pattern: str) -> str:
    """A regular expression for a glob with `*`, `?`, `[...]` and `**`."""
    parts = _WILDCARDS.split(pattern)
    return "".join(
        _AS_REGEX.get(part, part.replace("[!", "[^")) if number % 2 else re.escape(part)
        for number, part in enumerate(parts)
    )


@lru_cache(1024)
def longest_literal(pattern: str) -> str:
    """The longest text that every match of a glob holds."""
    return max(_WILDCARDS.split(pattern)[::2], key=len)


def by_key(files: FileView, path: str, keys: Sequence[str], values: Iterable[_ListedValue]) -> dict[str, _ListedValue]:
    """Two columns of the list at `path` as a dict. Raises if a key comes twice."""
    found = dict(zip(keys, values, strict=True))
    if len(found) < len(keys):
        raise Error(f"{files.location(path)} names {Counter(keys).most_common(1)[0][0]} twice. Remove one line.")
    return found


def keyed_lines(files: FileView, path: str) -> dict[str, str]:
    """The rest of each line of a list, by the line's first word."""
    lines = [[*line.split(None, 1), ""] for line in files.lines(path)]
    return by_key(files, path, [words[0] for words in lines], [words[1] for words in lines])


def labels_from(names: Iterable[str], classes: Sequence[str] | None = None) -> Column:
    """A class column from each row's class name.

    `classes` gives the dataset's own order. Without it, the names found are numbered as class folders are.
    """
    names = list(names)
    known = list(dict.fromkeys(names) if classes is None else classes)
    places = {name: place for place, name in enumerate(known)}
    if unknown := set(names) - places.keys():
        raise Error(f"The classes {listed(sorted(unknown))} are not in the dataset's own list of classes. Mend it.")
    codes = np.fromiter(map(places.__getitem__, names), np.int64, len(names))
    return class_column(known, codes) if classes is None else class_labels(codes, known)
