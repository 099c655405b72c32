"""Trees of files: folders on a disk here, and archives in `archives`."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from batchline.core.errors import Error
from batchline.storage.blobs import Blobs
from batchline.storage.files import DiskFile, File
from batchline.storage.loose_files import LooseFiles
from batchline.storage.paths import Paths

CLUTTER = frozenset(("__MACOSX", "__pycache__", "Thumbs.db", "desktop.ini", "lost+found", "@eaDir", "$RECYCLE.BIN"))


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


def is_hidden(name: str) -> bool:
    return name[:1] == "." or name in CLUTTER


def runs_of(paths: list[str]) -> Iterator[Run]:
    for folder, group in groupby(paths, lambda path: path[: path.rfind("/") + 1]):
        yield Run(folder, [path[len(folder) :] for path in group])


class DiskTree(Tree):
    def __init__(self, root: str) -> None:
        self.name = root

    def walk(self, folder: str = "") -> Iterator[Run]:
        above = Path(self.name, folder).resolve().parents
        return self._walk(folder, frozenset(_inode(parent) for parent in above))

    def _walk(self, folder: str, above: frozenset[tuple[int, int]]) -> Iterator[Run]:
        location = os.path.join(self.name, folder)
        try:
            names, subfolders = self._names(location)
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
        names, subfolders = [], set()
        with os.scandir(location) as entries:
            for entry in entries:
                name = entry.name
                if is_hidden(name):
                    self.hidden += 1
                elif entry.is_file(follow_symlinks=False):
                    names.append(name)
                elif entry.is_dir(follow_symlinks=False) or os.path.isdir(entry):
                    subfolders.add(name + "/")
                elif entry.is_symlink():  # even a broken one, which must fail and not go missing
                    names.append(name)
        names += subfolders
        return names, subfolders

    def file(self, path: str) -> File | None:
        location = os.path.join(self.name, path)
        return DiskFile(location, path) if os.path.isfile(location) else None

    def blobs(self, paths: Paths) -> Blobs:
        return LooseFiles(self.name, paths)


def _inode(location: str | Path) -> tuple[int, int]:
    status = os.stat(location)
    return status.st_dev, status.st_ino
