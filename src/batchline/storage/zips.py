"""Zip archives, read in place. The directory is parsed as arrays, since `zipfile` makes an object for each member."""

import math
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any, cast

import numpy as np
from isal.isal_zlib import crc32
from numpy.typing import NDArray

from batchline.core import scope
from batchline.core.column import StoredIn, stored_in
from batchline.core.errors import Error, RecordError
from batchline.core.hashing import digest
from batchline.core.ragged import windows
from batchline.core.rows import Rows
from batchline.core.threads import stop_if_cancelled
from batchline.storage import cache
from batchline.storage.archives import Archive, ArchiveMembers
from batchline.storage.blobs import Blobs, Buffer, RowParts, part_sizes
from batchline.storage.cached_file import CachedFile
from batchline.storage.compression import (
    CHUNK_BYTES,
    StreamError,
    Unpacked,
    check_room,
    inflate,
    new_decoder,
    write_unpacked,
)
from batchline.storage.files import File, Handle, Slice
from batchline.storage.paths import Paths
from batchline.storage.ranges import RangeBlobs

STORED = 0
METHODS = {8: "deflate", 12: "bz2", 93: "zstd"}
LARGEST_RATIOS = {STORED: 1, 8: 1032, 12: 1 << 21, 93: 1 << 15}
ENCRYPTED, UTF_8 = 0x1, 0x800  # flag bits
IN_ZIP64 = 0xFFFFFFFF  # stands for a number that is in the extra field
LONGEST_FIELD = 0xFFFF  # of a name, an extra field or a comment
HEAD_SLACK = 1024  # for a local header and the tables that open a deflate stream
ROWS_BEFORE_COPY = 1024
COPY_STEP_BYTES = 1 << 20

LOCAL_HEADER = struct.Struct("<4s22xHH")  # magic, and the lengths of the name and the extra field
END = struct.Struct("<12xII2x")  # the directory's size and offset
ZIP64_END = struct.Struct("<4s36xQQ4s16x")  # magic, the same two, and the magic of the locator that follows
ENTRY_LENGTHS = struct.Struct("<28xHHH12x")  # of the name, the extra field and the comment
ENTRY = np.dtype(
    {
        "names": ["magic", "flags", "methods", "crcs", "packed_sizes", "sizes", "name_size", "extra_size", "offsets"],
        "formats": ["S4", "<u2", "<u2", "<u4", "<u4", "<u4", "<u2", "<u2", "<u4"],
        "offsets": [0, 8, 10, 16, 20, 24, 28, 30, 42],
    }
)
CONTENT = ("name_crcs", "packed_sizes", "methods", "sizes", "crcs")  # what it takes to unpack and check a member


class Zip(Archive):
    """A zip archive. Its "offsets" are those of the members' local headers, which are read along with the data."""

    def scan(self) -> tuple[list[str], cache.Arrays]:
        try:
            return self._scan()
        except (ValueError, OverflowError, struct.error) as error:
            raise _damaged(self.name, error) from error

    def _scan(self) -> tuple[list[str], cache.Arrays]:
        start, size, shift = _find_directory(self.source)
        stored_names, entries, index = _parse_directory(self.source.read(start, size))
        names = _decoded(stored_names, entries["flags"])
        index["name_crcs"] = np.fromiter(map(crc32, stored_names), np.uint32, len(names))
        index["offsets"] += shift
        order = index["offsets"].argsort()
        room = np.empty(len(names), np.int64)
        room[order] = np.diff(index["offsets"][order], append=start)
        least = LOCAL_HEADER.size + entries["name_size"].astype(float) + index["packed_sizes"]
        if (index["offsets"] < 0).any() or (room < least).any():
            raise ValueError("its members overlap")
        index["spans"] = np.minimum(room, least.astype(np.int64) + LONGEST_FIELD)
        is_file = np.array([not name.endswith("/") for name in names], bool)
        ratios = np.select([index["methods"] == method for method in LARGEST_RATIOS], list(LARGEST_RATIOS.values()))
        for number in np.flatnonzero(is_file & ((ratios == 0) | (entries["flags"] & ENCRYPTED != 0))):
            raise Error(
                f"{self.name}/{names[number]} is encrypted or packed by a rare method. "
                "Unpack the archive, and open the folder."
            )
        for number in np.flatnonzero(is_file & (index["sizes"] > index["packed_sizes"] * ratios.astype(float))):
            raise ValueError(f"{names[number]!r} claims more bytes than it can hold")
        return list(compress(names, is_file.tolist())), {key: values[is_file] for key, values in index.items()}

    def member(self, number: int, name: str, path: str) -> File:
        offset, span = int(self.index["offsets"][number]), int(self.index["spans"][number])
        name_crc, packed_size, method, size, crc = (int(self.index[key][number]) for key in CONTENT)
        header = self.source.read(offset, min(span, LOCAL_HEADER.size + LONGEST_FIELD))
        if (start := _data_start(header, name_crc)) is None or start + packed_size > span:
            raise _damaged(self.name, f"the two headers of {path!r} disagree")
        packed = Slice(self.source, offset + start, packed_size, name=name, path=path)
        return _StoredMember(packed, crc) if method == STORED else _CompressedMember(packed, METHODS[method], size, crc)

    def members(self, numbers: Rows, paths: Paths) -> Blobs:
        records = ArchiveMembers(self.source, numbers, self.index["offsets"], self.index["spans"], paths)
        return _ZipMembers(records, np.stack([self.index[key][numbers] for key in CONTENT], 1))


def _find_directory(file: File) -> tuple[int, int, int]:
    """Where the directory starts, its size, and how many bytes were put before the archive after it was made."""
    for comment in (0, LONGEST_FIELD):  # most have none, and a remote file's bytes are dear
        tail_start = max(0, file.size - ZIP64_END.size - END.size - comment)
        tail = file.read(tail_start)
        if (end := tail.rfind(b"PK\5\6", 0, max(0, len(tail) - END.size + 4))) >= ZIP64_END.size:
            break
    if end < 0:
        raise ValueError("it has no directory at its end")
    size, offset = END.unpack_from(tail, end)
    if end >= ZIP64_END.size:
        magic, wide_size, wide_offset, locator = ZIP64_END.unpack_from(tail, end - ZIP64_END.size)
        if (magic, locator) == (b"PK\6\6", b"PK\6\7"):
            end, size, offset = end - ZIP64_END.size, wide_size, wide_offset
    if (start := tail_start + end - size) < 0:
        raise ValueError("its directory is larger than the file")
    return start, size, start - offset


def _parse_directory(directory: bytes) -> tuple[list[bytes], NDArray[Any], cache.Arrays]:
    """The names as stored, the fixed part of each entry, and its numbers in full width."""
    starts, names, at = [], [], 0
    while at < len(directory):
        name_size, extra_size, comment_size = ENTRY_LENGTHS.unpack_from(directory, at)
        starts.append(at)
        at += ENTRY_LENGTHS.size
        names.append(directory[at : at + name_size])
        at += name_size + extra_size + comment_size
    entries = windows(np.frombuffer(directory, np.uint8), np.array(starts, np.int64), ENTRY.itemsize).view(ENTRY)[:, 0]
    if at != len(directory) or (entries["magic"] != b"PK\1\2").any():
        raise ValueError("its directory is not valid")
    index: cache.Arrays = {key: entries[key].copy() for key in ("methods", "crcs")}
    wide = {key: entries[key].astype(np.int64) for key in ("sizes", "packed_sizes", "offsets")}  # in Zip64's order
    for number in np.flatnonzero(np.any([values == IN_ZIP64 for values in wide.values()], 0)).tolist():
        extra = starts[number] + ENTRY.itemsize + len(names[number])
        numbers = _zip64_field(directory[extra : extra + int(entries["extra_size"][number])])
        for position, values in enumerate([values for values in wide.values() if values[number] == IN_ZIP64]):
            (values[number],) = struct.unpack_from("<Q", numbers, 8 * position)
    return names, entries, index | wide


def _zip64_field(extra: bytes) -> bytes:
    while True:
        kind, size = struct.unpack_from("<HH", extra)
        if kind == 1:
            return extra[4 : 4 + size]
        extra = extra[4 + size :]


def _decoded(names: list[bytes], flags: NDArray[np.uint16]) -> list[str]:
    """Zip tools on macOS and Linux write UTF-8 without saying so, and some on Windows write backslashes."""
    texts = []
    for name, is_utf_8 in zip(names, (flags & UTF_8).tolist(), strict=True):
        try:
            text = name.decode()
        except UnicodeError:
            text = name.decode("utf-8" if is_utf_8 else "cp437")
        texts.append(text.replace("\\", "/"))
    return texts


def _data_start(record: Buffer, name_crc: int) -> int | None:
    """The size of the local header that `record` begins with, if it names the same file as the directory."""
    magic, name_size, extra_size = LOCAL_HEADER.unpack_from(record)
    name_end: int = LOCAL_HEADER.size + name_size
    agrees = magic == b"PK\3\4" and crc32(record[LOCAL_HEADER.size : name_end]) == name_crc
    return name_end + int(extra_size) if agrees else None


class _ZipMembers(Blobs):
    """Members, checked as they are read. `content` has a row of CONTENT for each.

    At first each read unpacks its own rows. Once the reads look like epochs, all are unpacked into the cache.
    """

    def __init__(self, records: ArchiveMembers, content: Rows) -> None:
        self.records, self.content = records, content
        _, _, methods, _, self.crcs = content.T
        is_worth_copying = (methods != STORED).any() and (records.file_numbers >= 0).all()
        self.rows_until_copy = max(ROWS_BEFORE_COPY, len(records) // 16) if is_worth_copying else math.inf

    def __len__(self) -> int:
        return len(self.records)

    def _stored_in(self) -> StoredIn | None:
        return stored_in(self.records)

    def where(self, row: int) -> str:
        return self.records.where(row)

    @cached_property
    def identity(self) -> str:
        return digest("unzipped", self.records.identity)

    @cached_property
    def copy(self) -> RangeBlobs:
        _, firsts, places = np.unique(self.records.offsets, return_index=True, return_inverse=True)
        _, _, _, sizes, _ = self.content[firsts].T
        starts = sizes.cumsum() - sizes
        return RangeBlobs([_UnzippedCopy(self, firsts)], self.records.file_numbers, starts[places], sizes[places])

    def fetch(self, rows: Rows, most: int | None = None) -> Sequence[Buffer]:
        if most is None and self.rows_until_copy <= 0 and not self.records.files[0].outermost.exceeds_bound:
            try:
                members = self.copy.fetch(rows)
                if list(map(crc32, members)) == self.crcs[rows].tolist():
                    return members
            except cache.CacheError:
                self.rows_until_copy = math.inf
        elif most is None and not scope.current.is_one_pass:
            self.rows_until_copy -= len(rows)
        return self._unpack(rows, most)

    def fetch_parts(self, rows: Rows, offsets: Rows, sizes: Rows) -> RowParts | None:
        """Members that are not compressed. A part has no checksum."""
        name_crcs, packed_sizes, methods, row_sizes, _ = self.content[rows].T
        if (methods != STORED).any() or (packed_sizes != row_sizes).any():
            return None
        starts = list(map(_data_start, self.records.fetch(rows, HEAD_SLACK), name_crcs.tolist()))
        if None in starts:
            return None
        offsets, sizes = part_sizes(row_sizes, offsets, sizes)
        found = self.records.fetch_parts(rows, offsets + np.array(starts, np.int64), sizes)
        return found and RowParts(found.parts, row_sizes)

    def _unpack(self, rows: Rows, most: int | None) -> Sequence[Buffer]:
        records = self.records.fetch(rows, None if most is None else most + HEAD_SLACK)
        with scope.stage("read"):
            members = [_unpacked(*pair, most) for pair in zip(records, self.content[rows].tolist(), strict=True)]
        for slot in [slot for slot, member in enumerate(members) if member is None]:
            if most is None:
                raise RecordError(_mismatch(self.where(int(rows[slot]))))
            try:  # its head may lie beyond what was read
                members[slot] = self._unpack(rows[[slot]], None)[0][:most]
            except RecordError:  # damage is reported when the row itself is read
                members[slot] = b""
        return cast(list[Buffer], members)


class _UnzippedCopy(CachedFile):
    """Some rows of `members`, end to end. A damaged one is left as zeros, so that only its own row fails."""

    def __init__(self, members: _ZipMembers, rows: Rows) -> None:
        super().__init__(members.records.files[0], "unzipped", digest(members.records.offsets[rows]))
        self.members, self.rows = members, rows

    def build(self, path: Path) -> None:
        _, packed_sizes, _, sizes, _ = self.members.content[self.rows].T
        check_room(path.parent, self.name, int(sizes.sum(dtype=float)))
        ends = np.flatnonzero(np.diff(packed_sizes.cumsum() // COPY_STEP_BYTES)) + 1
        write_unpacked(path, self._chunks(np.split(self.rows, ends)), self.name, int(packed_sizes.sum()))

    def _chunks(self, steps: list[Rows]) -> Iterator[tuple[bytes, int]]:
        for rows in steps:
            stop_if_cancelled()
            records, contents = self.members.records.fetch(rows), self.members.content[rows].tolist()
            for record, content in zip(records, contents, strict=True):
                _, packed_size, _, size, _ = content
                yield bytes(_unpacked(record, content, None) or size), packed_size


def _unpacked(record: Buffer, content: list[int], most: int | None) -> Buffer | None:
    """A member's bytes, or the first `most` of them, which have no checksum. None if they are not all there."""
    name_crc, packed_size, method, size, crc = content
    if (start := _data_start(record, name_crc)) is None:
        return None
    data, wanted = record[start : start + packed_size], size if most is None else min(size, most)
    if method != STORED:
        decoder, failure = new_decoder(METHODS[method])
        try:
            data = decoder.decompress(data, wanted)
        except failure:
            return None
    if most is not None:
        return data[:wanted] if len(data) >= wanted else None
    return data if len(data) == size and crc32(data) == crc else None


class _StoredMember(Slice):
    """Checked against its CRC once, before anything past its head is read."""

    def __init__(self, member: Slice, crc: int) -> None:
        super().__init__(member.parent, member.offset, member.size, name=member.name, path=member.path)
        self.member, self.crc, self.is_checked = member, crc, False

    def head(self, size: int) -> bytes:
        return self.member.head(size)

    @property
    def place(self) -> tuple[File, int]:
        self._verify_once()
        return self.member.place

    @contextmanager
    def opened(self) -> Iterator[Handle]:
        self._verify_once()
        with self.member.opened() as handle:
            yield handle

    def _verify_once(self) -> None:
        if not self.is_checked and self.outermost.recall(f"checked {self.offset} {self.crc}", self._verify) is None:
            cache.arrays("checked", self.identity, self._verify, source=self.name)
        self.is_checked = True

    def _verify(self) -> cache.Arrays:
        crc, stream = 0, self.member.stream()
        while chunk := stream.read(CHUNK_BYTES):
            crc = crc32(chunk, crc)
        if crc != self.crc:
            raise StreamError(_mismatch(self.name))
        return {}


class _CompressedMember(Unpacked):
    """A member that is read as a file, at any offset, and so is unpacked into the cache."""

    def __init__(self, packed: File, codec: str, size: int, crc: int) -> None:
        super().__init__(packed, codec)
        self.declared_size, self.crc = size, crc

    @property
    def size(self) -> int:
        return self.declared_size

    def chunks(self, size: int) -> Iterator[tuple[bytes, int]]:
        total = crc = 0
        for chunk, count in inflate(self.source, self.codec, size):
            total, crc = total + len(chunk), crc32(chunk, crc)
            if total > self.declared_size:
                break
            yield chunk, count
        if (total, crc) != (self.declared_size, self.crc):
            raise StreamError(_mismatch(self.name))

    def build(self, path: Path) -> None:
        check_room(path.parent, self.name, self.declared_size)
        super().build(path)


def _mismatch(name: str) -> str:
    return f"{name} is damaged: it does not match the archive's checksum. Download or copy the archive again."


def _damaged(name: str, cause: object) -> Error:
    return Error(f"{name} is an incomplete or damaged zip archive ({cause}). Download or copy it again.")
