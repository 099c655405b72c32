"""Finding the layout of a source by its marker files: in it, or in the folders just above it."""

import fnmatch
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache, partial
from itertools import islice
from pkgutil import resolve_name
from typing import Any, NamedTuple

from batchline.codecs.media import kind_by_name
from batchline.core.errors import Error
from batchline.formats import description
from batchline.formats.base import option_names
from batchline.formats.detection import (
    ARCHIVE_SUFFIXES,
    METADATA_NAMES,
    FormatDetector,
    has_document_name,
    is_document,
    suffix_of,
)
from batchline.formats.file_index import FileIndex
from batchline.layouts import table
from batchline.layouts.base import FileView, InnerFolder, LayoutMatch, glob_regex, longest_literal
from batchline.layouts.table import LayoutEntry
from batchline.storage.compression import ARCHIVES
from batchline.storage.trees import DiskTree, folder_names, is_hidden

LEVELS_ABOVE = 4
MOST_NAMES = 1000  # a folder with more is searched for markers only when it is listed anyway
MOST_ROOTS = 64
FILES_TRIED = 8


class FoundLayout(NamedTuple):
    """A layout's answer for one root."""

    name: str
    files: FileView
    answer: LayoutMatch | InnerFolder
    options: Sequence[str]  # that it takes


def find_layouts(index: FileIndex, location: str | None, options: Mapping[str, Any]) -> list[FoundLayout]:
    """The datasets of the first layout that matches, of which a folder may hold several.

    Args:
        index: The source's files.
        location: The source's path, if it is one local file or folder.
        options: What the user passed. Each layout is given those that it takes.
    """
    is_data = _holds_only_data(index, location)
    if is_data and index.tree is None:  # a data file that is opened by name is only itself
        return []
    entries = [entry for entry in table.LAYOUTS if entry.has_data_files or not is_data]
    entries = [entry for entry in entries if entry.takes_media or "media" not in options]
    search = _Search(index, location, options)
    for entry in entries:  # without listing the source, so that a large dataset opens at once
        for root in search.marked_above(entry):
            if found := search.ask(entry, root):
                return [found]
    paths = search.listed_paths()
    for entry in entries:
        matches: list[FoundLayout] = []
        for root in _marked_inside(entry, paths):
            if any(root.startswith(search.above + found.files.root) for found in matches):
                continue
            if found := search.ask(entry, root, is_listed=True):
                if found.files.index is not index:
                    return [found]
                matches.append(found)
        if matches:
            return matches
    return []


def _holds_only_data(index: FileIndex, location: str | None) -> bool:
    """Whether a local source is a few binary data files, which no layout of media and lists can own."""
    if not location:
        return False
    names = folder_names(location, FILES_TRIED) if index.tree else [os.path.basename(location)]
    if not names or any(name[-1] == "/" or kind_by_name(name) or is_document(name) for name in names):
        return False
    if any(suffix_of(name) in ARCHIVE_SUFFIXES for name in names):
        return False
    files = map(index.locate, names) if index.tree else (file for run in index.added for file in run.files())
    return all(file and index.detector.detect(file).kind not in (None, "table", *ARCHIVES) for file in files)


def _is_plain_export(index: FileIndex, root: str) -> bool:
    """Whether `root` lies in an export of media files, to which no list or annotation file has been added.

    Kept names may spell a layout, such as images/ beside masks/, which knows less than the export's own metadata.
    """

    def described(folder: str) -> description.Description | None:
        for tree in [index.tree] if isinstance(index.tree, DiskTree) and not index.archives else index.trees(folder):
            if file := tree.file(folder + description.NAME):
                with suppress(Error):
                    return description.read(file)
        return None

    def is_top(folder: str) -> bool:
        inner = (described(folder + name) for name in index.names(folder)[:MOST_NAMES] if name.endswith("/"))
        return bool(described(folder)) or any(each and each.is_split for each in inner)

    tops = [root[:end] for end in range(len(root) + 1) if not end or root[end - 1] == "/"]
    top = next(filter(is_top, tops), None) if index.tree or index.added else None
    return top is not None and all(
        name in (description.NAME, *METADATA_NAMES) or has_document_name(name)
        for run in index.walk(top)
        for name in (() if run.kind else run.names)
    )


class _Search:
    """Asks layouts about the folders that may be a dataset's root. These count from `top`, the highest of them."""

    def __init__(self, index: FileIndex, location: str | None, options: Mapping[str, Any]) -> None:
        self.index, self.options = index, options
        self.file = os.path.basename(location) if location and index.tree is None else None
        self.top, self.above = "", ""  # `above` leads from `top` to the folder that the source's paths count from
        self.names: dict[str, str] = {}
        self.is_plain_export = cache(partial(_is_plain_export, index))
        self.asked: set[tuple[str, str, bool]] = set()
        if location:
            steps = (os.path.dirname(location) if self.file else location).rstrip("/").split("/")
            start = max(1, len(steps) - LEVELS_ABOVE)
            self.top, self.above = "/".join(steps[:start]) + "/", "".join(f"{step}/" for step in steps[start:])
            for end in range(start, len(steps) + 1):
                root = "".join(f"{step}/" for step in steps[start:end])
                self.names[root] = _names_in(self.top + root)

    def marked_above(self, entry: LayoutEntry) -> Iterator[str]:
        """The source's own folder and those above it, outermost first, where they have a marker."""
        markers = (*entry.markers, *entry.archives)
        return (root for root, names in self.names.items() if _has_marker(self.top + root, names, markers))

    def listed_paths(self) -> str:
        """The source's folders and its files but for media, one a line. Each begins with a slash."""
        lines = []
        for run in self.index.walk():
            start = f"\n/{self.above}{run.folder}"
            lines.append(start if run.kind else start + start.join(run.names))
        lines += [f"\n/{self.above}{listed.path}" for listed in self.index.archives]
        return "".join(lines) + "\n"

    def ask(self, entry: LayoutEntry, root: str, is_listed: bool = False) -> FoundLayout | None:
        """What a layout says of a root. `is_listed` tells that its marker is among the source's own files."""
        is_unpacked = bool(self.file and is_listed and self.index.archives)
        is_own = root.startswith(self.above) and (not self.file or is_unpacked)
        if (entry.name, root, is_own) in self.asked:
            return None
        self.asked.add((entry.name, root, is_own))
        files = FileView(self.index, root[len(self.above) :]) if is_own else self._view_around(entry, root)
        if not any(not target or re.match(entry.parts, target) for target in files.targets):
            return None
        if self.is_plain_export(files.root if is_own else ""):
            return None
        module, _, function = entry.finder.partition(":")
        find = resolve_name(f"{module if '.' in module else 'batchline.layouts.' + module}:{function or 'find'}")
        taken = option_names(find)
        answer = _named_splits(
            find(files, **{name: self.options[name] for name in taken if name in self.options}), files
        )
        return FoundLayout(entry.name, files, answer, taken) if answer else None

    def _view_around(self, entry: LayoutEntry, root: str) -> FileView:
        """A folder that holds the source. Of the archives outside the source, only the layout's own are opened."""
        inner = self.above[len(root) :]
        source = inner + (self.file or "")
        is_download = re.compile("|".join(map(glob_regex, entry.archives)) or "\0").fullmatch

        def may_open(path: str) -> bool:
            return (path == source if self.file else path.startswith(source)) or bool(is_download(path.split("/")[-1]))

        index = FileIndex(FormatDetector(), DiskTree(os.path.normpath(self.top + root)), may_open)
        return FileView(index, "", [inner + name for name in self.index.names()] if self.file else [inner])


def _names_in(folder: str) -> str:
    """A folder's names, with a slash after each. Few of them matter, so none is told from a folder's yet."""
    try:
        with os.scandir(folder) as entries:
            names = [entry.name for entry in islice(entries, MOST_NAMES + 1)]
    except OSError:
        return ""
    return "/".join([*names, ""]) if len(names) <= MOST_NAMES else ""


def _has_marker(folder: str, names: str, markers: tuple[str, ...]) -> bool:
    for name, is_folder, rest in _first_steps(names, markers):
        path = folder + name
        if os.path.isdir(path) == is_folder and (not rest or _has_marker(f"{path}/", _names_in(path), (rest,))):
            return True
    return False


@lru_cache(512)  # the same folders lie above each split, and above each dataset of a project
def _first_steps(names: str, markers: tuple[str, ...]) -> list[tuple[str, bool, str]]:
    """Each name with which a marker begins, whether that must be a folder, and the rest of the marker.

    A marker that could be in any subfolder is not looked for.
    """
    return [
        (name, bool(slash), rest)
        for first, slash, rest in (marker.partition("/") for marker in markers)
        if first != "*" and longest_literal(f"{first}/") in names
        for name in fnmatch.filter(names.split("/")[:-1], first)
        if not is_hidden(name)
    ]


def _marked_inside(entry: LayoutEntry, paths: str) -> list[str]:
    """The folders from which a marker is among `paths`, outermost first."""
    roots = set()
    for marker in (*entry.markers, *entry.archives):
        if longest_literal(marker) in paths:
            for match in re.finditer(f"/(?={glob_regex(marker)}{'' if marker[-1] == '/' else '$'})", paths, re.M):
                roots.add(paths[paths.rfind("\n", 0, match.start()) + 2 : match.end()])
    return sorted(roots, key=lambda root: (root.count("/"), root))[:MOST_ROOTS]


def _named_splits(answer: LayoutMatch | InnerFolder | None, files: FileView) -> LayoutMatch | InnerFolder | None:
    """Only the splits that the user named by a path, or None if that path is no split's."""
    if answer is None or "" in files.targets:
        return answer
    if isinstance(answer, InnerFolder):
        return None
    folders = tuple(target for target in files.targets if target.endswith("/"))
    splits = {
        name: split
        for name, split in answer.splits.items()
        if any(path in files.targets or path.startswith(folders) for path in split.paths)
    }
    return replace(answer, splits=splits) if splits else None
