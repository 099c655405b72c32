"""Files whose bytes are made from another file and kept in the cache."""

import os
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from batchline.core import system
from batchline.core.cache_folder import GONE
from batchline.storage import cache
from batchline.storage.files import File, Handle, version


class CachedFile(File):
    """Built when first read, and again whenever its cache entry is deleted or damaged. A subclass gives `build`."""

    def __init__(self, source: File, kind: str, key: str = "") -> None:
        self.source, self.kind, self.key = source, kind, key
        self.name, self.path = source.name, source.path
        self.copy: tuple[str, tuple[int, ...]] | None = None  # its location and version
        self._size: int | None = None
        self._location = ""

    @abstractmethod
    def build(self, path: Path) -> None: ...

    @property
    def size(self) -> int:
        if self._size is None:
            if not self.outermost.is_remote:
                self._size = self._measure()
            else:  # the copy may have had to leave the cache, and is not worth fetching again for its size
                kept = cache.arrays(
                    "size", self.identity, lambda: {"size": np.array(self._measure())}, source=self.name
                )
                self._size = int(kept["size"])
        return self._size

    def _measure(self) -> int:
        os.close(self._descriptor())
        assert self.copy is not None
        return self.copy[1][0]

    @property
    def identity(self) -> str:
        return f"{self.source.identity}>{self.kind}{self.key}"

    @property
    def outermost(self) -> File:
        return self.source.outermost

    def check(self) -> None:
        self.source.check()

    @contextmanager
    def opened(self) -> Iterator[Handle]:
        self.check()
        descriptor = self._descriptor()
        try:
            yield Handle(descriptor, 0)
        finally:
            os.close(descriptor)

    def is_built(self) -> bool:
        """Whether the copy is in the cache, whichever process put it there."""
        self._location = self._location or cache.location(self.kind, self.identity, source=self.source.name)
        return os.path.exists(self._location)

    def _descriptor(self) -> int:
        return self.outermost.open_copy(self, self._open)

    def _open(self) -> tuple[int, str]:
        for _ in range(cache.ATTEMPTS + 1):
            if self.copy is not None:
                location, sealed = self.copy
                with _unless_gone(), ExitStack() as closing:
                    descriptor = system.open_for_reading(location)
                    closing.callback(os.close, descriptor)
                    if version(system.file_status(descriptor)) == sealed:
                        closing.pop_all()
                        return descriptor, location
            path = cache.entry(self.kind, self.identity, self.build, source=self.source.name)
            with _unless_gone():
                self.copy = str(path), version(system.file_status(path))
                self._size = self.copy[1][0]
        raise cache.no_room(self.name, "its entry keeps being deleted or changed", is_full=False)


@contextmanager
def _unless_gone() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in GONE:
            raise
