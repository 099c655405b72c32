"""Very many paths, in little memory."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from batchline.core.column import Column, Traits
from batchline.core.field import TEXT
from batchline.core.hashing import digest
from batchline.core.rows import Keys, Rows, chunks

END = "\0"


class Paths:
    """A list of paths in one buffer, each closed by a zero byte, as the system takes them."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.starts = np.zeros(data.count(0) + 1, np.int64)  # and then the end
        done = 1
        for part in chunks(len(data)):  # large temporary arrays would stay in the process's heap
            ends = np.flatnonzero(np.frombuffer(data, np.uint8)[part] == 0)
            self.starts[done : done + len(ends)] = ends + (part.start + 1)
            done += len(ends)

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, row: int) -> str:
        return os.fsdecode(self.data[self.starts[row] : self.starts[row + 1] - 1])

    def __reduce__(self) -> tuple[Any, ...]:
        return Paths, (self.data,)

    def encoded(self, rows: Rows) -> list[bytes]:
        """The chosen paths as bytes."""
        spans = zip(self.starts[rows].tolist(), self.starts[rows + 1].tolist(), strict=True)
        return [self.data[start : end - 1] for start, end in spans]

    def all(self) -> list[str]:
        """Every path as text."""
        return os.fsdecode(self.data).split(END)[:-1]


def pack(paths: Iterable[str], folder: str = "") -> bytes:
    """The data of `Paths`, with `folder` in front of each."""
    paths = list(paths)
    text = (END + folder).join(paths)
    if text.count(END) >= len(paths):  # no file has such a name, and it must not shift the paths after it
        text = (END + folder).join(path.replace(END, "\\0") for path in paths)
    return os.fsencode(folder + text + END) if paths else b""


class PathIds(Column):
    """Each path without its extension."""

    field, traits = TEXT, Traits()

    def __init__(self, paths: Paths) -> None:
        self.paths = paths

    def __len__(self) -> int:
        return len(self.paths)

    def read(self, rows: Rows, keys: Keys) -> list[str]:
        return [without_extension(os.fsdecode(path)) for path in self.paths.encoded(rows)]

    def _digest(self, inputs: list[str]) -> str:
        return digest(self.paths.data)


def without_extension(path: str) -> str:
    """The path less the last extension of its file's name."""
    stem, dot, extension = path.rpartition(".")
    return stem if dot and "/" not in extension else path
