"""Archives as trees. Members are only ever read by offset, so their names never become paths on a disk."""

import os
import posixpath
from collections.abc import Iterator
from functools import cached_property
from itertools import count, repeat

import numpy as np

from batchline.core.errors import RecordError
from batchline.core.progress import progress
from batchline.core.ragged import RaggedBytes
from batchline.core.rows import Rows
from batchline.storage import cache, tar
from batchline.storage.blobs import Blobs, RowParts
from batchline.storage.files import File, Slice
from batchline.storage.paths import Paths, pack
from batchline.storage.ranges import RangeBlobs
from batchline.storage.trees import CLUTTER, Run, Tree, is_hidden, marked_sheets, runs_of


class Archive(Tree):
    """A tar archive. `Zip` changes how members are listed and read."""

    source: File

    def __init__(self, file: File) -> None:
        self.source, self.name = file, file.name
        self.index = cache.arrays("archive-index", file.identity, self._sorted_index, source=file.name)
        self.stored_as, self.shown_as = "", ""  # the archive's folder `stored_as` appears at the path `shown_as`

    def scan(self) -> tuple[list[str], cache.Arrays]:
        """The members' names, and their "offsets" and "sizes"."""
        with progress(f"Listing {os.path.basename(self.name)}", self.source.size) as advance:
            names, offsets, sizes = tar.members(self.source, advance)
        return names, {"offsets": offsets, "sizes": sizes}

    def _sorted_index(self) -> cache.Arrays:
        names, columns = self.scan()
        latest = dict(zip(_normal(names), count()))  # as unpacking would overwrite
        latest.pop("", None)
        paths = sorted(latest)
        order = np.array([latest[path] for path in paths], np.int64)
        return {key: values[order] for key, values in columns.items()} | {"names": np.frombuffer(pack(paths), np.uint8)}

    @cached_property
    def numbers(self) -> dict[str, int]:
        """Each stored path's row in `index`."""
        return dict(zip(Paths(self.index["names"].tobytes()).all(), count()))

    @cached_property
    def visible_runs(self) -> list[Run]:
        """The stored files that are not hidden, by folder."""
        runs, hidden = [], set()
        for folder, names in runs_of(list(self.numbers)):
            parts = folder.split("/")
            if (depth := next((i for i, part in enumerate(parts) if is_hidden(part)), None)) is not None:
                hidden.add("/".join(parts[: depth + 1]))
                continue
            hidden.update(folder + name for name in names if name[0] == "." or name in CLUTTER)
            runs.append(Run(folder, names))
        for path in list(hidden):
            folder, slash, marker = path.rpartition("/")
            sheets = ((folder + slash + name, size) for name, size in marked_sheets([marker]))
            hidden.update(sheet for sheet, size in sheets if self._size(sheet) == size)
        self.hidden = len(hidden)
        if hidden:
            runs = [Run(folder, [name for name in names if folder + name not in hidden]) for folder, names in runs]
        return [run for run in runs if run.names]

    @cached_property
    def visible(self) -> list[str]:
        """The stored paths that are not hidden."""
        return [folder + name for folder, names in self.visible_runs for name in names]

    def _size(self, stored: str) -> int | None:
        return int(self.index["sizes"][self.numbers[stored]]) if stored in self.numbers else None

    def walk(self, folder: str = "") -> Iterator[Run]:
        for stored, names in self.visible_runs:
            shown = self.shown_as + stored[len(self.stored_as) :]
            if stored.startswith(self.stored_as) and shown.startswith(folder):
                yield Run(shown, list(names))

    def _stored(self, path: str) -> str:
        stored = self.stored_as + path.removeprefix(self.shown_as)
        return stored if stored in self.numbers else posixpath.normpath(stored)

    def file(self, path: str) -> File | None:
        number = self.numbers.get(stored := self._stored(path))
        return None if number is None else self.member(number, f"{self.name}/{stored}", path)

    def member(self, number: int, name: str, path: str) -> File:
        """The member in row `number` of `index`, as a File with this name and path."""
        offset, size = int(self.index["offsets"][number]), int(self.index["sizes"][number])
        return Slice(self.source, offset, size, name=name, path=path)

    def blobs(self, paths: Paths) -> Blobs:
        stored = [self.stored_as + path.removeprefix(self.shown_as) for path in paths.all()]
        numbers = np.fromiter(map(self.numbers.get, stored, repeat(-1)), np.int64, len(stored))
        for row in np.flatnonzero(numbers < 0).tolist():
            stored[row] = posixpath.normpath(stored[row])
            numbers[row] = self.numbers.get(stored[row], -1)
        return self.members(numbers, Paths(pack(stored)))

    def members(self, numbers: Rows, paths: Paths) -> Blobs:
        """The members in these rows of `index`, where -1 stands for one that is not there."""
        return ArchiveMembers(self.source, numbers, self.index["offsets"], self.index["sizes"], paths)


class ArchiveMembers(RangeBlobs):
    """A range of an archive for each path. `numbers` picks the ranges, and is -1 for a path that is not there."""

    def __init__(self, archive: File, numbers: Rows, offsets: Rows, sizes: Rows, paths: Paths) -> None:
        super().__init__([archive], np.minimum(numbers, 0).astype(np.int8), offsets[numbers], sizes[numbers])
        self.paths = paths

    def fetch(self, rows: Rows, most: int | None = None) -> RaggedBytes:
        for row in rows[self.file_numbers[rows] < 0].tolist():
            raise RecordError(f"{self.where(row)} is not in the archive. Check the path, and the archive's content.")
        return super().fetch(rows, most)

    def fetch_parts(self, rows: Rows, offsets: Rows, sizes: Rows) -> RowParts | None:
        return None if (self.file_numbers[rows] < 0).any() else super().fetch_parts(rows, offsets, sizes)

    def where(self, row: int) -> str:
        return f"{self.files[0].name}/{self.paths[row]}"


def _normal(names: list[str]) -> list[str]:
    """Without "./", and without any "/" or "../" that would lead out of the archive."""
    joined = f"/{'/'.join(names)}/"
    if not any(odd in joined for odd in ("//", "/./", "/../")):
        return names
    return [posixpath.normpath(f"/{name.lstrip('/')}")[1:] for name in names]
