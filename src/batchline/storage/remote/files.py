"""Files on servers and in object stores, which are read by byte ranges or from a whole copy in the cache.

Data that fits the cache's bound is read by ranges only until a copy is the cheaper way. Other data always is.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchline.core.errors import Error, RecordError
from batchline.core.hashing import digest
from batchline.core.machine import launched_local_ranks
from batchline.core.progress import progress
from batchline.core.threads import in_parallel, stop_if_cancelled
from batchline.storage import cache
from batchline.storage.blobs import Buffer
from batchline.storage.cached_file import CachedFile
from batchline.storage.checksums import RowChecksums, checksum, chunks_of
from batchline.storage.files import Arrays, File, FileReads, Handle
from batchline.storage.remote import size_limit
from batchline.storage.remote.fetching import FileRange, read_on, read_ranges
from batchline.storage.remote.servers import ByteRange, RangeAnswer, RemoteStatus, Server
from batchline.storage.remote.urls import Address

HEAD_BYTES = 1 << 14  # enough to recognise most files by
SMALL_FILE_BYTES = 1 << 20  # fetched whole at once, if its data fits
RANGED_SHARE = 16  # a larger one is fetched whole once ranges have cost one part in so many
REQUEST_BYTES = 1 << 14  # the least that a request counts as
MOST_CHECKSUMS = 512  # of one file's ranges
VERSION_POLLS = 6  # tell a new version from replicas that each have their own


class RecentReads:
    """What the files of one source keep for the reads that come next."""

    def __init__(self) -> None:
        self.copies = size_limit.OpenCopies()
        self.blocks: deque[tuple[Address, int, Buffer]] = deque(maxlen=16)  # single ranges, with their offsets


class Sighting(NamedTuple):
    """What one process knows of a remote file, by which another can tell whether it has the same."""

    identity: str
    size: int | None
    checksums: dict[tuple[int, int], int]


class RemoteFile(File):
    """A file on a server.

    Where versions are not exact, it keeps a checksum of all that it has read, and only other bytes count as a change.
    """

    is_remote = True

    def __init__(
        self, server: Server, address: Address, status: RemoteStatus, recent: RecentReads, *, name: str, path: str
    ) -> None:
        self.server, self.address, self.status, self.recent = server, address, status, recent
        self.name, self.path = name, path
        self.bound: int | None = None  # the cache's, once `count_together` has said how much data this is part of
        self.counts_copies = False  # whether what is unpacked or decoded from it counts towards the bound
        self.recorded: dict[str, Arrays] = {}  # by its export
        self.row_checksums: RowChecksums | None = None  # likewise
        self._ranged_bytes, self._are_rows_checked = 0, False
        self.download = _Download(self)
        self.has_exact_version = server.has_exact_versions and status.version is not None
        self._checksums: dict[tuple[int, int], int] = {}  # by offset and size
        self._is_copy_checked = self.has_exact_version
        self._has_unchecked_ranges = False  # more than `_checksums` holds
        # Not cached_properties, which in Python 3.11 would let one file be asked for at a time.
        self._identity, self._head = "", b""

    @property
    def size(self) -> int:
        return self.download.size if self.status.size is None else self.status.size

    @property
    def identity(self) -> str:
        self._identity = self._identity or self._identify()
        return self._identity

    def _identify(self) -> str:
        size, version = self.status.size, self.status.version
        if version is None:
            # Nothing but the content would show a change, so no earlier copy of a large file is trusted.
            content = self.server.read(ByteRange(self.address, 0, size)) if size and size <= HEAD_BYTES else None
            version = self.server.visit if content is None else digest(content.data)
        return f"{self.address.name}:{self.address.variant}:{size}:{version}"

    @contextmanager
    def opened(self) -> Iterator[Handle]:
        with self.download.opened() as handle:
            if not self._is_copy_checked:
                self.check_copy(handle.descriptor, is_new=False)
            if self.row_checksums is not None and not self._are_rows_checked:
                cache.arrays("checked", self.identity, lambda: self._check_rows(handle.descriptor), source=self.name)
                self._are_rows_checked = True
            stop_if_cancelled()  # the transfer may have outlasted the loop that wanted it
            yield handle

    def open_copy(self, copy: File, open: Callable[[], tuple[int, str]]) -> int:
        def open_counted() -> int:
            descriptor, location = open()
            try:
                size_limit.note_use(location)
            except BaseException:
                os.close(descriptor)
                raise
            return descriptor

        if not (copy is self.download or self.counts_copies):
            return open()[0]
        if not self.exceeds_bound:
            return open_counted()
        return self.recent.copies.open(copy, open_counted, size_limit.OPEN_BOUNDS * (self.bound or 0))

    def recall(self, name: str, build: Callable[[], Arrays]) -> Arrays | None:
        return self.recorded.get(name)

    def check(self) -> None:
        """A copy that has been fetched stays as it was, and fetching it again checks the server's."""

    def head(self, size: int) -> bytes:
        if size > HEAD_BYTES:
            return self.peek(0, min(size, self.size))
        self._head = self._head or self.peek(0, min(HEAD_BYTES, self.size))
        return self._head[:size]

    def peek(self, offset: int, size: int) -> bytes:
        def request() -> cache.Arrays:
            is_worth_it = size and self.status.size and not self._is_at_hand(self.download)
            if not (is_worth_it and (answer := self.server.read(ByteRange(self.address, offset, size)))):
                return {"bytes": np.frombuffer(File.read(self, offset, size), np.uint8)}
            if self.is_source_of(answer) and answer.is_partial and self.server.gives_ranges is None:
                self.server.gives_ranges = True
            elif self.has_exact_version and not self.is_source_of(answer):
                self.confirm_version(answer.version)
            return {"bytes": np.frombuffer(answer.data, np.uint8)}

        self._check_range(offset, size)
        kept = cache.arrays("remote-range", f"{self.identity}[{offset}+{size}]", request, source=self.name)
        data = kept["bytes"].tobytes()
        if not self.has_exact_version:
            self._note((offset, size), checksum([data]))
        return data

    def read(self, offset: int = 0, size: int | None = None) -> bytes:
        size = self.size - offset if size is None else size
        data = self._ranged(offset, size)
        return super().read(offset, size) if data is None else bytes(data)

    def read_into(self, out: NDArray[np.uint8] | memoryview, offset: int) -> None:
        if (data := self._ranged(offset, len(out))) is None:
            super().read_into(out, offset)
        else:
            np.asarray(out)[:] = np.frombuffer(data, np.uint8)

    def _ranged(self, offset: int, size: int) -> Buffer | None:
        self._check_range(offset, size)
        if not self.prefers_ranges([size]):
            return None
        return read_on(self, offset, size)

    def fetch_ranges(self, plan: list[FileReads], buffer: NDArray[np.uint8]) -> list[FileReads]:
        ranges, targets, rest = [], [], {}
        for reads in plan:
            holder, start = reads.file.place
            if isinstance(holder, RemoteFile) and holder.prefers_ranges(sizes := reads.sizes.tolist()):
                offsets = (reads.offsets + start).tolist()
                ranges += [FileRange(holder, *span) for span in zip(offsets, sizes, strict=True)]
                targets += [(reads, at) for at in reads.starts.tolist()]
            else:
                rest[id(reads)] = reads
        for (reads, at), data in zip(targets, read_ranges(ranges), strict=True):
            if data is None:
                rest[id(reads)] = reads
            else:
                buffer.data[at : at + len(data)] = data
        holders = (reads.file.place[0] for reads in rest.values())
        copies = dict.fromkeys(holder.download if isinstance(holder, RemoteFile) else holder for holder in holders)
        absent = [copy for copy in copies if isinstance(copy, CachedFile) and not self._is_at_hand(copy)]
        in_parallel(lambda copy: copy.read(0, 0), absent, "Fetching shards")
        return list(rest.values())

    def allows_ranges(self) -> bool:
        """Without a version, ranges could not be known to come from the file as it was opened."""
        if not self.status.size or self.status.version is None:
            return False
        if self.server.gives_ranges is None:
            answer = self.server.read(ByteRange(self.address, self.status.size - 1, 1))
            is_same = answer is not None and (self.is_source_of(answer) or self.confirm_version(answer.version))
            self.server.gives_ranges = is_same
        return self.server.gives_ranges

    def prefers_ranges(self, sizes: Sequence[int]) -> bool:
        if self.status.size is None or self._is_at_hand(self.download):
            return False
        if self.bound is None:
            count_together([self])
        self._ranged_bytes += sum(max(size, REQUEST_BYTES) for size in sizes)
        if not self.exceeds_bound:
            # A copy that has had to go shows that the cache is short of room, so the next must be worth more.
            share = 1 if self.download.copy else RANGED_SHARE * launched_local_ranks()
            if self.size <= SMALL_FILE_BYTES or self._ranged_bytes * share >= self.size:
                self._ranged_bytes = 0 if self.download.copy else self._ranged_bytes
                return False
        return self.allows_ranges()

    def _is_at_hand(self, copy: CachedFile) -> bool:
        return copy in self.recent.copies or copy.is_built()

    def is_source_of(self, answer: RangeAnswer) -> bool:
        """Whether an answer names this version of the file. Raises if it names another size."""
        if answer.file_size not in (None, self.status.size):
            raise self.changed()
        return self.server.is_pinned or (answer.version is not None and answer.version == self.status.version)

    def confirm_version(self, answered: str | None) -> bool:
        """After an answer that did not name the file's version: raise if it has changed, and tell if it has not."""
        if self.has_exact_version or answered is None:
            if self.server.status(self.address).version == self.status.version:
                return True
            if self.has_exact_version:
                raise self.changed()
        elif all(self.server.status(self.address).version == answered for _ in range(VERSION_POLLS)):
            raise self.changed()
        return False

    def accept(self, offset: int, data: bytes) -> None:
        """Check a range of the right version against what is known, and keep what a copy can be checked by."""
        if self.row_checksums is not None and not self.row_checksums.agree(offset, data):
            raise RecordError(self._unlike_export())
        if not self.has_exact_version:
            if len(self._checksums) < MOST_CHECKSUMS:
                self._note((offset, len(data)), checksum([data]))
            else:
                self._has_unchecked_ranges = True

    def _check_rows(self, descriptor: int) -> Arrays:
        assert self.row_checksums is not None
        starts, ends, recorded = self.row_checksums
        if not np.array_equal(RowChecksums.of_file(descriptor, starts, ends).values, recorded):
            raise Error(self._unlike_export())
        return {}

    def _unlike_export(self) -> str:
        return (
            f"{self.name} is damaged, or was changed after it was exported. Upload it again or, to read it as it is, "
            "delete the _batchline.index beside it."
        )

    def sighting(self) -> Sighting:
        """For a pickle to carry."""
        return Sighting(self.identity, self.status.size, dict(self._checksums))

    def agrees_with(self, other: Sighting) -> bool:
        """Whether this is the file that was seen there. Bytes not yet read here are compared when they are."""
        if other.identity != self.identity and (self.has_exact_version or other.size != self.status.size):
            return False
        self._is_copy_checked = self.has_exact_version
        return all(self._checksums.setdefault(span, known) == known for span, known in other.checksums.items())

    def check_copy(self, descriptor: int, *, is_new: bool) -> None:
        """Raise if a copy differs from what was read before, also by the processes that built cached indexes."""

        def of_copy(offset: int, size: int) -> int:
            return checksum(chunks_of(descriptor, offset, size))

        whole = 0, os.fstat(descriptor).st_size
        if any(of_copy(*span) != known for span, known in list(self._checksums.items()) if is_new or span != whole):
            raise self.changed()
        fresh = of_copy(*whole) if is_new else None
        kept = cache.arrays(
            "remote-checksum",
            self.identity,
            lambda: {"whole": np.array(of_copy(*whole) if fresh is None else fresh)},
            source=self.name,
        )
        if fresh not in (None, known := int(kept["whole"])):
            raise self.changed()
        self._note(whole, known)
        self._is_copy_checked = True

    def _note(self, span: tuple[int, int], checksum: int) -> None:
        if self._checksums.setdefault(span, checksum) != checksum:
            raise self.changed()


def count_together(files: Iterable[File], *, with_others: bool = False) -> None:
    """Note that these files are read as one dataset, which decides whether they are worth keeping in the cache.

    `with_others` says that they may be only some of its files, so that none is found to fit that did not before.
    """
    if remote := {outer for file in files if isinstance(outer := file.outermost, RemoteFile)}:
        bound = size_limit.limit()
        exceeds_bound = sum(file.status.size or 0 for file in remote) > bound
        for file in remote:
            if exceeds_bound or not (with_others and file.exceeds_bound):
                file.bound, file.exceeds_bound = bound, exceeds_bound
                file.counts_copies = exceeds_bound and len(remote) > 1


class _Download(CachedFile):
    def __init__(self, file: RemoteFile) -> None:
        super().__init__(file, "download")
        self.file = file

    def build(self, path: Path) -> None:
        file, status = self.file, self.file.status
        size_limit.make_room(status.size or 0)
        with progress(f"Fetching {self.path}", status.size) as advance:
            version = file.server.fetch(file.address, path, status.size, advance)
        if status.size not in (None, path.stat().st_size):
            raise self.changed()
        if version not in (None, status.version) and (file.has_exact_version or file._has_unchecked_ranges):
            raise self.changed()
        if not file.has_exact_version:
            with path.open("rb") as copy:
                file.check_copy(copy.fileno(), is_new=True)
