"""The files of a source by path, with each archive's members where unpacking would put them."""

import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from batchline.codecs.media import kind_by_name
from batchline.core.system import is_absolute
from batchline.formats.detection import (
    ARCHIVE_SUFFIXES,
    DetectedFile,
    FormatDetector,
    ListedFile,
    suffix_of,
)
from batchline.formats.mounting import Surroundings, mount, size_in
from batchline.storage.blobs import Blobs
from batchline.storage.compression import ARCHIVES, SUFFIXES, TAR_SUFFIXES
from batchline.storage.files import File
from batchline.storage.paths import END, Paths, pack
from batchline.storage.trees import DiskTree, Run, Tree, folder_names

if TYPE_CHECKING:
    from batchline.storage.archives import Archive

FEW_FILES = 8
TRIED_SUFFIXES = ("", ".gz", ".zst", ".xz", ".bz2")
_PIECE = re.compile(r"part[a-z]{2}$")  # of an archive that `split` has cut up; the first looks like a damaged one


class ListedRun(NamedTuple):
    """Files that follow each other in one folder: media of one kind, or files that are no media by their names."""

    tree: Tree
    folder: str
    kind: str | None
    paths: bytes  # from the top of the source, each closed by a zero byte; as strings they take four times the memory
    length: int
    rank: int = 0
    is_named: bool = False
    depth: int = 0

    @classmethod
    def of(cls, tree: Tree, folder: str, kind: str | None, names: Sequence[str], *more: Any) -> "ListedRun":
        return cls(tree, folder, kind, pack(names, folder), len(names), *more)

    @property
    def names(self) -> list[str]:
        return (END + os.fsdecode(self.paths))[:-1].split(END + self.folder)[1:]

    @property
    def first(self) -> str:
        """The path of its first file."""
        return os.fsdecode(self.paths[: self.paths.find(0)])

    @property
    def last(self) -> str:
        """The path of its last file."""
        return os.fsdecode(self.paths[self.paths.rfind(0, 0, -1) + 1 : -1])

    def with_names(self, names: Sequence[str]) -> "ListedRun":
        return self._replace(paths=pack(names, self.folder), length=len(names))

    def files(self) -> list[ListedFile]:
        return [ListedFile(self.tree, self.folder + name, self.rank, self.is_named, self.depth) for name in self.names]


def paths_of(runs: Iterable[ListedRun]) -> Paths:
    """The paths of all the runs' files."""
    return Paths(b"".join(run.paths for run in runs))


class FileIndex:
    """Lists folders and opens archives when they are first needed, and remembers them.

    An archive that has been unpacked where it lies is passed over, and one that has been unpacked in part raises.

    Args:
        detector: Tells archives from data files.
        tree: The folder to list. Without one, the index holds only the files that are given to `add`.
        may_open: Whether the archive at a path of `tree` belongs to the data.
    """

    def __init__(
        self, detector: FormatDetector, tree: Tree | None = None, may_open: Callable[[str], bool] = lambda path: True
    ) -> None:
        self.detector, self.tree, self._may_open = detector, tree, may_open
        self.archives: dict[ListedFile, Archive | None] = {}  # None where the unpacked copy stands for it
        self.wrappers: dict[Tree, str] = {}  # the folders around all that each open archive holds
        self.added: list[ListedRun] = []  # all but the files of a folder on disk
        self._runs: dict[str, list[ListedRun]] = {}  # those, by folder
        self._subfolders: dict[str, set[str]] = {}
        self._on_disk: dict[str, list[str]] = {}  # the names in each folder that was listed alone
        self._walked: dict[str, list[ListedRun]] = {}
        self._searched: set[str] = set()  # the folders whose archives are open
        self._disk = tree if isinstance(tree, DiskTree) else None
        if tree and not self._disk:
            self.add(tree, tree.walk())

    def add(self, tree: Tree, runs: Iterable[Run], rank: int = 0, is_named: bool = False, depth: int = 0) -> None:
        """Add files that have been listed."""
        for run in _by_kind(tree, runs, rank, is_named, depth):
            self.added.append(run)
            self._runs.setdefault(folder := run.folder, []).append(run)
            while folder:
                parent = folder[: folder.rfind("/", 0, -1) + 1]
                if (name := folder[len(parent) :]) in self._subfolders.setdefault(parent, set()):
                    break
                self._subfolders[parent].add(name)
                folder = parent

    def walk(self, folder: str = "") -> list[ListedRun]:
        """Every visible file below `folder`, but for the archives themselves."""
        self._open_archives_above(folder)
        runs, done = list(self._walk_disk(folder)), 0
        fresh = runs
        while True:
            more, done = [run for run in self.added[done:] if run.folder.startswith(folder)], len(self.added)
            fresh, runs = fresh + more, runs + more
            self._open_archives([run for run in fresh if run.kind is None])
            if done == len(self.added):
                break
            fresh = []
        if not self.archives:
            return runs
        holders = {listed.folder for listed in self.archives}
        runs = [self._without_archives(run) if run.kind is None and run.folder in holders else run for run in runs]
        return [run for run in runs if run.length]

    def names(self, folder: str = "") -> list[str]:
        """What `folder` holds, sorted. The names of folders end in a slash."""
        self._open_archives_above(f"{folder}-")
        archives = {listed.name for listed in self.archives if listed.folder == folder}
        return sorted(self._names(folder) - archives)

    def trees(self, folder: str) -> list[Tree]:
        """The trees that have files in `folder`, or else the one in which they are missing."""
        self._open_archives_above(f"{folder}-")
        trees = self._trees(folder)
        if self._disk and len(trees) > 1 and not os.path.isdir(os.path.join(self._disk.name, folder)):
            return trees[1:]
        return trees or [self.tree or self.added[0].tree]

    def locate(self, path: str) -> ListedFile | None:
        """The file at `path`, if there is one."""
        if self._disk and self._disk.file(path):
            return ListedFile(self._disk, path)
        self._open_archives_above(path)
        return self._locate(path)

    def location(self, path: str) -> str:
        """A whole path or URL for messages."""
        return posixpath.join((self.tree or self.added[0].tree).name, path).rstrip("/")

    @property
    def hidden(self) -> int:
        """How many hidden files and folders have been passed over."""
        return sum(tree.hidden for tree in {*filter(None, [self.tree]), *(run.tree for run in self.added)})

    def _trees(self, folder: str) -> list[Tree]:
        added = (run.tree for run in self._runs.get(folder, ()))
        return list(dict.fromkeys([*([self._disk] if self._disk else []), *added]))

    def _locate(self, path: str) -> ListedFile | None:
        folder = path[: path.rfind("/") + 1]
        depths = {run.tree: run.depth for run in self._runs.get(folder, ())}
        tree = next((tree for tree in self._trees(folder) if tree.file(path)), None)
        return ListedFile(tree, path, depth=depths.get(tree, 0)) if tree else None

    def _names(self, folder: str) -> set[str]:
        if self._disk and folder not in self._on_disk:
            self._on_disk[folder] = folder_names(os.path.join(self._disk.name, folder))
        added = (run.names for run in self._runs.get(folder, ()))
        return set().union(self._on_disk.get(folder, ()), self._subfolders.get(folder, ()), *added)

    def _walk_disk(self, folder: str) -> list[ListedRun]:
        if above := [top for top in self._walked if folder.startswith(top)]:
            return [run for run in self._walked[above[0]] if run.folder.startswith(folder)]
        if not self._disk or not os.path.isdir(os.path.join(self._disk.name, folder)):
            return []
        self._walked[folder] = list(_by_kind(self._disk, self._disk.walk(folder)))
        return self._walked[folder]

    def _without_archives(self, run: ListedRun) -> ListedRun:
        return run.with_names([file.name for file in run.files() if file not in self.archives])

    def _open_archives_above(self, path: str) -> None:
        """Open those that could hold `path`: the archives in each folder that leads to it."""
        if is_absolute(path) or path.startswith("../"):  # archives outside the source are no part of it
            return
        for end in (0, *(at + 1 for at, letter in enumerate(path[:-1]) if letter == "/")) if path else ():
            if (folder := path[:end]) in self._searched:
                continue
            self._searched.add(folder)
            runs = []
            if self._disk:
                self._names(folder)
                names = [name for name in self._on_disk[folder] if name[-1] != "/"]
                runs = list(_by_kind(self._disk, [Run(folder, sorted(names))]))
            done = -1
            while done < len(self._runs.get(folder, ())):  # an archive may unpack another one here
                done = len(added := self._runs.get(folder, []))
                self._open_archives([run for run in runs + added if run.kind is None])

    def _open_archives(self, runs: list[ListedRun]) -> None:
        candidates = [
            file
            for run in runs
            for file in _possible_archives(run)
            if file not in self.archives and (file.depth or self._may_open(file.path))
        ]
        for found in self.detector.detect_all(candidates):
            if found.kind in ARCHIVES:
                self._mount(found)

    def _mount(self, found: DetectedFile) -> None:
        mounted = mount(found, Surroundings(self._names, self._size, self.location))
        self.archives[found.listed] = mounted and mounted.archive
        if mounted:
            self.wrappers[mounted.archive] = mounted.wrapper
            self.add(mounted.archive, mounted.runs, found.listed.rank, False, found.depth + 1)

    def _size(self, path: str) -> int | None:
        return size_in(there.tree, path) if (there := self._locate(path)) else None


class Neighbours:
    """Finds the files that lie beside data files, in a folder or an archive alike."""

    def __init__(self, data: Iterable[DetectedFile]) -> None:
        self.homes = {found.file.name: (found.listed.tree, found.listed.folder) for found in data}
        self.given: dict[str, File] = {}  # by name

    def file(self, near: File, relative: str) -> File | None:
        tree, folder = self.homes[near.name]
        path = posixpath.join(folder, relative)
        for suffix in TRIED_SUFFIXES:
            if stored := tree.file(path + suffix):
                if stored.name not in self.given:
                    file = FormatDetector().content(stored)
                    self.homes[file.name], self.given[file.name] = (tree, path[: path.rfind("/") + 1]), file
                return self.given[stored.name]
        return None

    def blobs(self, near: File, relatives: Sequence[str]) -> Blobs:
        tree, folder = self.homes[near.name]
        paths = (path if is_absolute(path) else folder + path for path in relatives) if folder else relatives
        return tree.blobs(Paths(pack(paths)))


def _by_kind(
    tree: Tree, runs: Iterable[Run], rank: int = 0, is_named: bool = False, depth: int = 0
) -> Iterator[ListedRun]:
    for folder, names in runs:
        ending = f".{names[0].rpartition('.')[2]}/" if names else ""
        by_kind: dict[str | None, list[str]] = {}
        if names and "/".join([*names, ""]).count(ending) == len(names):  # one extension, as is usual
            by_kind[kind_by_name(names[0])] = names
        else:
            for name in names:
                by_kind.setdefault(kind_by_name(name), []).append(name)
        for kind, own in by_kind.items():
            yield ListedRun.of(tree, folder, kind, own, rank, is_named, depth)


def _possible_archives(run: ListedRun) -> list[ListedFile]:
    """An archive is told by its suffix, unless it was named or is one of a few files at the top."""
    if run.is_named:
        return run.files()
    endings = ARCHIVE_SUFFIXES + TAR_SUFFIXES + SUFFIXES
    names = [name for name in run.names if name.lower().endswith(endings) and suffix_of(name) in ARCHIVE_SUFFIXES]
    if not run.folder and run.length <= FEW_FILES:
        plain = [name for name in run.names if suffix_of(name) in ("", ".bin") and not _PIECE.search(name)]
        names = [name for name in run.names if name in names or name in plain]
    return run.with_names(names).files()
