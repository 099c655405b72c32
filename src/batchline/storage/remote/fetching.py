"""Fetching ranges of remote files: many at once, each once a batch, and only from the version that was opened."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from batchline.core.errors import Error
from batchline.core.scope import shared
from batchline.core.threads import in_parallel
from batchline.storage.blobs import Buffer
from batchline.storage.remote.servers import REQUEST_THREADS, ByteRange, RangeAnswer, Server
from batchline.storage.remote.size_limit import LIMIT_VARIABLE

if TYPE_CHECKING:
    from batchline.storage.remote.files import RemoteFile

READ_AHEAD_BYTES = 1 << 22
BATCH_BYTES = 1 << 29  # the most that a batch keeps of what it has fetched


class FileRange(NamedTuple):
    """Some bytes of a RemoteFile."""

    file: "RemoteFile"
    offset: int
    size: int


class _Fetched:
    """What one batch has fetched. Its fields may share records, and yet read them in parts of their own."""

    def __init__(self) -> None:
        self.blocks: dict[str, tuple[list[int], list[bytes]]] = {}  # by identity, in the order of their offsets
        self.room = BATCH_BYTES

    def add(self, file: "RemoteFile", offset: int, data: bytes) -> None:
        self.room -= len(data)
        if self.room >= 0:
            offsets, blocks = self.blocks.setdefault(file.identity, ([], []))
            offsets.insert(at := bisect_right(offsets, offset), offset)
            blocks.insert(at, data)

    def get(self, file: "RemoteFile", offset: int, size: int) -> Buffer | None:
        """The range, if it lies in one block or in several that touch."""
        offsets, blocks = self.blocks.get(file.identity, ((), ()))
        parts = []
        while size:
            at = bisect_right(offsets, offset) - 1
            if at < 0 or not (part := memoryview(blocks[at])[offset - offsets[at] :][:size]):
                return None
            parts.append(part)
            offset, size = offset + len(part), size - len(part)
        return parts[0] if len(parts) == 1 else b"".join(parts)


def read_ranges(ranges: Sequence[FileRange]) -> list[Buffer | None]:
    """The bytes of each range, all asked for at once. None where the server turns out not to give it."""
    fetched = shared(_Fetched, _Fetched)
    found = {each: fetched.get(*each) for each in ranges}
    by_server: dict[Server, list[FileRange]] = {}
    for each in (each for each, data in found.items() if data is None):
        by_server.setdefault(each.file.server, []).append(each)
    for server, own in by_server.items():
        asked = list(map(_checkable, own))
        answers = server.read_many([ByteRange(file.address, offset, size) for file, offset, size in asked])
        for each, (file, offset, _), data in zip(own, asked, _accepted(asked, answers), strict=True):
            if data is not None:
                found[each] = memoryview(data)[each.offset - offset :]
                fetched.add(file, offset, data)
    return [found[each] for each in ranges]


def _checkable(wanted: FileRange) -> FileRange:
    file, offset, size = wanted
    start = offset if file.row_checksums is None else file.row_checksums.start_of_read(offset, size)
    return FileRange(file, start, offset + size - start)


def _accepted(ranges: list[FileRange], answers: list[RangeAnswer | None]) -> Iterator[bytes | None]:
    pairs = list(zip(ranges, answers, strict=True))
    doubts = {each.file: answer.version for each, answer in pairs if answer and not each.file.is_source_of(answer)}
    verdicts = in_parallel(lambda file: file.confirm_version(doubts[file]), list(doubts), threads=REQUEST_THREADS)
    unsure = {file for file, is_same in zip(doubts, verdicts, strict=True) if not is_same}
    for each, answer in pairs:
        if answer is not None and each.file not in unsure:
            each.file.accept(each.offset, answer.data)
            yield answer.data
            continue
        each.file.server.gives_ranges = False
        if each.file.exceeds_bound:  # a shuffle that has counted on ranges would now fetch each file over and over
            raise Error(
                f"The server of {each.file.name} gives byte ranges only at times, or from replicas with ETags of their "
                "own, and the data is larger than the cache's bound. Read it a few files at a time, with "
                f"bl.Loader(..., order=bl.Blocks(2)), or raise {LIMIT_VARIABLE}."
            )
        yield None


def read_on(file: "RemoteFile", offset: int, size: int) -> Buffer | None:
    """One range. While reads follow each other, each request is for twice as much as the last."""
    known: Buffer = b""
    ahead = 0
    for address, start, block in list(file.recent.blocks):
        if address == file.address and start <= offset <= start + len(block):
            known, ahead = memoryview(block)[offset - start :][:size], min(2 * len(block), READ_AHEAD_BYTES)
            if len(known) == size:
                return known
    offset, size = offset + len(known), size - len(known)
    if (block_read := read_ranges([FileRange(file, offset, min(max(size, ahead), file.size - offset))])[0]) is None:
        return None
    if size <= READ_AHEAD_BYTES:
        file.recent.blocks.append((file.address, offset, block_read))
    return bytes(known) + block_read[:size] if known else block_read[:size]
