"""Finding the files that lie beside a data file, in a folder or an archive alike."""

import posixpath
from collections.abc import Iterable, Sequence

from batchline.opening.recognition import Recogniser, Verdict, stub_fault
from batchline.storage.blobs import Blobs
from batchline.storage.files import File
from batchline.storage.paths import Paths, pack

TRIED_SUFFIXES = ("", ".gz", ".xz", ".bz2")


class Neighbours:
    def __init__(self, data: Iterable[Verdict]) -> None:
        self.homes = {found.file.name: found.stored.tree for found in data}
        self.given: dict[str, File] = {}  # by name

    def file(self, near: File, relative: str) -> File | None:
        tree, path = self.homes[near.name], posixpath.join(posixpath.dirname(near.path), relative)
        for suffix in TRIED_SUFFIXES:
            if stored := tree.file(path + suffix):
                if stored.name not in self.given:
                    file, head, _ = Recogniser().unpack(stored)
                    if head and (fault := stub_fault(file, head)):
                        raise fault
                    self.homes[file.name], self.given[file.name] = tree, file
                return self.given[stored.name]
        return None

    def blobs(self, near: File, relatives: Sequence[str]) -> Blobs:
        folder = near.path[: near.path.rfind("/") + 1]
        paths = (path if path.startswith("/") else folder + path for path in relatives) if folder else relatives
        return self.homes[near.name].blobs(Paths(pack(paths)))
