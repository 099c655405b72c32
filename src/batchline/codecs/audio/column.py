"""The column of stored audio files."""

import io
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from batchline.codecs.audio.clips import SURVEY_ROWS, ChooseExcerpts, Clip, ClipColumn, excerpt_of, probed_field
from batchline.codecs.audio.files import AudioHeader, decode, header_from_head
from batchline.codecs.audio.seeking import (
    SHORT_FILE_BYTES,
    SMALL_FILE_BYTES,
    Recording,
    SeekError,
    header_of,
    indexed_recording,
    plain_recording,
    recording_from_head,
)
from batchline.codecs.audio.wav_batches import WavBatches
from batchline.codecs.encoded import DamagedError, Encoded
from batchline.core.errors import RecordError
from batchline.core.hashing import digest
from batchline.core.progress import progress
from batchline.core.ragged import Values
from batchline.core.rows import Keys, Rows
from batchline.core.scope import stage
from batchline.core.threads import in_parallel
from batchline.storage.blobs import Blobs, Buffer, RowParts

Excerpts = dict[int, tuple[NDArray[Any], int]]  # samples and their rate, by place in the batch
HEADER = np.dtype([("rate", np.int64), ("channels", np.int64), ("frames", np.int64)])
AudioHeaders = NDArray[np.void]  # of HEADER, one a row
UNREADABLE = 0, 0, 0
HEAD_BYTES = 1024
HELD_BYTES = 1 << 26  # of files or their parts, read at one time
KEPT_RECORDINGS = 4096


class EncodedAudio(Encoded, ClipColumn):
    """Decodes audio files. The field has the rate and channels of a few, or None where these differ."""

    def __init__(self, blobs: Blobs) -> None:
        super().__init__(blobs)
        self.field = probed_field(len(self), lambda rows: self._read_headers(rows)[["rate", "channels"]].tolist())
        # Mixed rates must meet in one read, to be refused.
        self.traits = self.traits._replace(frees_gil=self.field.rate is not None)
        self._wavs = WavBatches(blobs, self.field)
        self._all_headers: AudioHeaders | None = None
        self._recordings: dict[tuple[int, ...], Recording | None] = {}  # by row and version

    def clips(self, rows: Rows, keys: Keys) -> Iterator[Clip]:
        return self._decoded(rows, self._fetch(rows))

    def excerpts(self, rows: Rows, keys: Keys, choose: ChooseExcerpts) -> Iterator[Clip]:
        slots_of: dict[int, list[int]] = {}  # each file is opened once, since a recording may have many spans
        for slot, row in enumerate(rows.tolist()):
            slots_of.setdefault(row, []).append(slot)
        files = np.fromiter(slots_of, np.int64)
        heads = self.blobs.fetch_parts(files, 0 * files, np.full(len(files), HEAD_BYTES))
        ready = self._plain_excerpts(slots_of, heads, choose) if heads else {}
        if heads and self._is_remote:
            large = files[heads.row_sizes > SMALL_FILE_BYTES].tolist()
            ready |= self._remote_excerpts(
                rows, [slot for row in large for slot in slots_of[row] if slot not in ready], choose
            )
        left = dict.fromkeys(row for slot, row in enumerate(rows.tolist()) if slot not in ready)  # in order of need
        sizes = dict(zip(slots_of, heads.row_sizes.tolist(), strict=True)) if heads else {}
        streams = self._streams(np.fromiter(left, np.int64), np.array([sizes[row] for row in left]) if heads else None)
        for slot, row in enumerate(rows.tolist()):
            if slot not in ready:
                with _RowDecoding(self, row):
                    ready.update(self._file_excerpts(row, next(streams), slots_of[row], choose))
            yield Clip(*ready.pop(slot), partial(self.blobs.where, row))

    def read(self, rows: Rows, keys: Keys) -> Values:
        if len(rows) > 1 and (alike := self._wavs.in_one_call(rows)):
            return alike
        files = self._fetch(rows)
        with stage("decode"):
            alike = self._wavs.of_files(files) if len(rows) > 1 else None
        return alike or self.batch_of(self._decoded(rows, files), len(rows))

    def rates(self, rows: Rows, keys: Keys) -> Rows:
        return self._headers(rows)["rate"].copy()

    def lengths(self, rows: Rows, keys: Keys) -> Rows:
        return self._headers(rows)["frames"].copy()

    @cached_property
    def _is_remote(self) -> bool:
        return "://" in self.blobs.where(0)

    def _fetch(self, rows: Rows) -> Sequence[Buffer]:
        with stage("read"):
            return self.blobs.fetch(rows)

    def _decoded(self, rows: Rows, files: Sequence[Buffer]) -> Iterator[Clip]:
        for row, data in zip(rows.tolist(), files, strict=True):
            with _RowDecoding(self, row):
                samples, rate = decode(data)
            yield Clip(samples, rate, partial(self.blobs.where, row))

    def _plain_excerpts(self, slots_of: dict[int, list[int]], heads: RowParts, choose: ChooseExcerpts) -> Excerpts:
        """Those of the files that hold plain samples, all in one read."""
        recordings = map(plain_recording, heads.parts, heads.row_sizes.tolist())
        found = [
            (slot, row, own) for row, own in zip(slots_of, recordings, strict=True) if own for slot in slots_of[row]
        ]
        if not found:
            return {}
        table = [
            (slot, row, own.frames, own.rate, own.layout.start, own.layout.frame_bytes) for slot, row, own in found
        ]
        slots, rows, frames, rates, starts, frame_bytes = map(np.array, zip(*table, strict=True))
        firsts, lasts = choose(slots, frames, rates)
        sizes = (lasts - firsts) * frame_bytes
        fetched = sizes.sum() <= HELD_BYTES and self.blobs.fetch_parts(rows, starts + firsts * frame_bytes, sizes)
        excerpts: Excerpts = {}
        for (slot, row, own), part, size in zip(found, fetched.parts, sizes.tolist(), strict=True) if fetched else ():
            try:
                excerpts[slot] = own.samples_in(part, size), own.rate
            except DamagedError as error:
                raise self.bad_record(row, error) from None
        return excerpts

    def _remote_excerpts(self, rows: Rows, slots: list[int], choose: ChooseExcerpts) -> Excerpts:
        """Each seek takes several requests, so they all go at once. What fails here is met again afterwards."""

        def excerpt(slot: int) -> tuple[NDArray[Any], int] | None:
            with suppress(SeekError, DamagedError, RecordError):
                if own := self._recording(row := int(rows[slot]), file := self.blobs.stream(row)):
                    (first,), (last,) = choose(*np.array([[slot], [own.frames], [own.rate]]))
                    if (last - first) * own.channels * len(slots) <= HELD_BYTES:
                        return own.read(file, int(first), int(last)), own.rate
            return None

        return {slot: found for slot, found in zip(slots, in_parallel(excerpt, slots), strict=True) if found}

    def _streams(self, rows: Rows, sizes: Rows | None) -> Iterator[BinaryIO]:
        """Each row as a file. Small ones are fetched together, as are those that can only be read whole."""
        if sizes is not None:
            is_small = sizes <= SMALL_FILE_BYTES
            small = iter(self._fetch(rows[is_small]))
            for row, is_fetched in zip(rows.tolist(), is_small.tolist(), strict=True):
                yield io.BytesIO(next(small)) if is_fetched else self.blobs.stream(row)
            return
        largest = 0
        while len(rows):
            files = self._fetch(rows[: max(1, HELD_BYTES // largest) if largest else 1])
            rows, largest = rows[len(files) :], max(largest, *map(len, files))
            yield from map(io.BytesIO, files)

    def _file_excerpts(self, row: int, file: BinaryIO, slots: list[int], choose: ChooseExcerpts) -> Excerpts:
        def spans(frames: int, rate: int) -> Iterator[tuple[int, int, int]]:
            firsts, lasts = choose(np.array(slots), np.full(len(slots), frames), np.full(len(slots), rate))
            return zip(slots, firsts.tolist(), lasts.tolist(), strict=True)

        with suppress(SeekError):
            if own := self._recording(row, file):
                return {
                    slot: (own.read(file, first, last), own.rate) for slot, first, last in spans(own.frames, own.rate)
                }
        file.seek(0)
        samples, rate = decode(file.read())
        return {slot: (excerpt_of(samples, first, last), rate) for slot, first, last in spans(len(samples), rate)}

    def _recording(self, row: int, file: BinaryIO) -> Recording | None:
        if recording := recording_from_head(file):
            return recording
        if (size := file.seek(0, io.SEEK_END)) <= SHORT_FILE_BYTES:
            return None
        versions = self.blobs.versions(np.array([row]))
        if len(known := self._recordings) > KEPT_RECORDINGS:
            known = self._recordings = {}
        if (key := (row, size, *(() if versions is None else versions.tolist()))) not in known:
            known[key] = indexed_recording(file)
        return known[key]

    def _headers(self, rows: Rows) -> AudioHeaders:
        if self._all_headers is None:
            if len(rows) <= SURVEY_ROWS < len(self):  # a look at a few rows is not worth a pass over them all
                return self._read_headers(rows)
            self._all_headers = self._cached_headers()
        return self._all_headers[rows]

    def _cached_headers(self) -> AudioHeaders:
        from batchline.storage import cache

        rows = np.arange(len(self))
        if not len(rows):
            return np.zeros(0, HEADER)

        def scan() -> dict[str, Rows]:
            headers = np.zeros(len(rows), HEADER)
            with progress("reading audio headers", len(rows)) as advance:
                for part in np.array_split(rows, -(-len(rows) // SURVEY_ROWS)):
                    headers[part] = self._read_headers(part)
                    advance(len(part))
            return {"headers": headers.view(np.int64)}

        key = digest(self.blobs.identity, self.blobs.versions(rows))
        headers = cache.arrays("audio-headers", key, scan, source=self.blobs.where(0))["headers"].view(HEADER).copy()
        # A file that could not be opened last time may be readable now, with no change to its content.
        for row in np.flatnonzero(headers["rate"] == 0):
            headers[row] = self._read_headers(np.array([row]))[0]
        return headers

    def _read_headers(self, rows: Rows) -> AudioHeaders:
        try:
            heads = self.blobs.fetch(rows, HEAD_BYTES)
        except RecordError:
            if len(rows) == 1:
                return np.array([UNREADABLE], HEADER)
            return np.concatenate([self._read_headers(row) for row in rows[:, None]])
        return np.array([self._header(row, head) for row, head in zip(rows.tolist(), heads, strict=True)], HEADER)

    def _header(self, row: int, head: Buffer) -> AudioHeader:
        try:
            return header_from_head(head) or header_of(self.blobs.stream(row))
        except (DamagedError, RecordError):
            return UNREADABLE


class _RowDecoding(stage):
    """A block that decodes one row. It is timed, and its errors get the row's name."""

    def __init__(self, column: Encoded, row: int) -> None:
        self.name, self.column, self.row = "decode", column, row

    def __exit__(self, *outcome: object) -> None:
        super().__exit__()
        if isinstance(error := outcome[1], DamagedError):
            raise self.column.bad_record(self.row, error) from None
