"""Trees of files: folders on a disk here, and archives in `archives`."""

import os
import posixpath
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from batchline.core import system
from batchline.core.errors import Error
from batchline.storage.blobs import Blobs
from batchline.storage.files import DiskFile, File
from batchline.storage.loose_files import LooseFiles
from batchline.storage.paths import Paths

CLUTTER = frozenset(
    (
        "__MACOSX",
        "__pycache__",
        "Thumbs.db",
        "desktop.ini",
        "lost+found",
        "@eaDir",
        "$RECYCLE.BIN",
        "System Volume Information",
    )
)


class Run(NamedTuple):
    """Files that follow each other in one folder."""

    folder: str  # empty, or ending in a slash
    names: list[str]


class Tree(ABC):
    """Files by their path, which has slashes and is relative to the source that was opened."""

    name: str
    source: File | None = None  # the archive, if it is one
    hidden = 0  # how many hidden files and folders `walk` has passed over

    @abstractmethod
    def walk(self, folder: str = "") -> Iterator[Run]:
        """Every visible file below `folder`, in the string order of their paths."""

    @abstractmethod
    def file(self, path: str) -> File | None:
        """The file as it is stored, if there is one."""

    @abstractmethod
    def blobs(self, paths: Paths) -> Blobs:
        """The files as a lazy column, in which a missing one is a RecordError."""


def sheet_marker(name: str, size: int) -> str:
    """The name of the empty file that marks a picture beside it as a contact sheet, and so as no row.

    It holds the sheet's size, so that another picture saved under that name counts again.
    """
    return f".{name}.{size}.batchline-sheet"


def marked_sheets(names: Iterable[str]) -> set[tuple[str, int]]:
    """The names and sizes of the contact sheets that the markers among one folder's `names` stand for."""
    matches = (re.fullmatch(r"\.(.+)\.([0-9]+)\.batchline-sheet", name, re.DOTALL) for name in names)
    return {(match[1], int(match[2])) for match in matches if match}


def contact_sheets(folder: str, names: Iterable[str]) -> Iterator[str]:
    """The contact sheets in a folder on disk, as the markers among its `names` show them."""
    for name, size in marked_sheets(names):
        with suppress(OSError, ValueError):
            if os.path.getsize(os.path.join(folder, name)) == size:
                yield name


def is_hidden(name: str) -> bool:
    """Whether a file or folder is hidden, or is clutter that an operating system leaves."""
    return name[:1] == "." or name in CLUTTER


def runs_of(paths: list[str]) -> Iterator[Run]:
    """Sorted paths, grouped by folder."""
    for folder, group in groupby(paths, lambda path: path[: path.rfind("/") + 1]):
        yield Run(folder, [path[len(folder) :] for path in group])


def folder_names(location: str, most: int | None = None) -> list[str]:
    """The visible names in a folder on disk, with a slash after those of folders. Empty if there are over `most`."""
    names = []
    with suppress(OSError), os.scandir(location) as entries:
        for entry in entries:
            if not is_hidden(entry.name):
                try:
                    names.append(entry.name + "/" * entry.is_dir())
                except OSError:  # a link that leads to itself
                    continue
            if most is not None and len(names) > most:
                return []
    return names


def common_folder(folders: Collection[str]) -> str:
    """The innermost folder that holds all of these. Folders are empty or end in a slash."""
    common = posixpath.commonpath([min(folders), max(folders)]) if folders else ""
    return f"{common}/" if common else ""


class DiskTree(Tree):
    """A folder on a local or mounted disk."""

    def __init__(self, root: str) -> None:
        self.name = system.slashed(root)

    def walk(self, folder: str = "") -> Iterator[Run]:
        return self._walk(folder, frozenset())

    def _walk(self, folder: str, above: frozenset[object]) -> Iterator[Run]:
        location = system.join(self.name, folder)
        try:
            names, subfolders = self._names(location)
            if subfolders and not above:
                above = frozenset(map(_inode, Path(location).resolve().parents))
            if subfolders and (inode := _inode(location)) in above:  # a link back up would never end
                return
        except OSError as error:
            raise Error(f"{location} cannot be listed: {error.strerror}. Check that you may read it.") from error
        names.sort()
        if not subfolders:
            yield Run(folder, names)
            return
        for is_folder, group in groupby(names, subfolders.__contains__):
            if is_folder:
                for name in group:
                    yield from self._walk(folder + name, above | {inode})
            else:
                yield Run(folder, list(group))

    def _names(self, location: str) -> tuple[list[str], set[str]]:
        """What a folder holds, and which of those are folders. These end in a slash, so that they sort as paths do."""
        names, subfolders, hidden = [], set(), []
        with os.scandir(location) as entries:
            for entry in entries:
                name = entry.name
                if is_hidden(name):
                    hidden.append(name)
                elif entry.is_file(follow_symlinks=False):
                    names.append(name)
                elif entry.is_dir(follow_symlinks=False) or os.path.isdir(entry):
                    subfolders.add(name + "/")
                elif entry.is_symlink():  # even a broken one, which must fail and not go missing
                    names.append(name)
        for name in contact_sheets(location, hidden):
            with suppress(ValueError):
                names.remove(name)
                hidden.append(name)
        self.hidden += len(hidden)
        names += subfolders
        return names, subfolders

    def file(self, path: str) -> File | None:
        location = system.join(self.name, path)
        return DiskFile(location, path) if os.path.isfile(location) else None

    def blobs(self, paths: Paths) -> Blobs:
        return LooseFiles(self.name, paths)


def _inode(location: str | Path) -> object:
    status = os.stat(location)
    return status.st_dev, status.st_ino or os.path.realpath(location)  # some network drives number nothing
