"""Clips, which carry their own sample rates, and the check that a batch has one rate and one channel count."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchline.codecs.encoded import CheckedColumn
from batchline.core import buffers, scope
from batchline.core.column import Column, DerivedColumn
from batchline.core.errors import Error, RecordError
from batchline.core.field import BYTES, Field
from batchline.core.jit import Ints, OutFloats, c_function, kernel, routine
from batchline.core.ragged import Ragged, Values
from batchline.core.rows import Keys, Rows, fixed_keys
from batchline.core.vectors import load_i16
from batchline.core.views import SourceRows, read_sources, source_rows, sources

FLOAT32 = np.dtype(np.float32)
PROBED_ROWS = 4  # whose headers give a field its rate and channels
SURVEY_ROWS = 256  # whose headers give a message its list of rates
_SCALES = {2: np.float32(2**-15), 4: np.float32(2**-31)}
PYTHON_CLIP_SECONDS = 4e-5  # more than the kernel takes, mostly in waiting for the GIL
_KERNEL_TYPES = np.dtype(np.int16), FLOAT32
_RATE = Field("array", np.dtype(np.int64))

# Writes row i to the start of `out[bounds[i] : bounds[i + 1]]`, and the filler after it: (out, bounds, filler).
WriteRows = Callable[[NDArray[np.float32], Rows, float], None]
# The first frame to take of some clips of a batch, and the one after the last: (slots, their lengths, their rates).
ChooseExcerpts = Callable[[Rows, Rows, Rows], tuple[Rows, Rows]]

_memcpy = c_function("memcpy", "uintp", "uintp", "uintp", "uintp")


class Clip(NamedTuple):
    """One row of audio, at its own rate and with its own channels."""

    stored: NDArray[Any]  # floats, or integer PCM that is converted only when and where it is needed
    rate: int  # 0 where nothing states it
    where: Callable[[], str]  # for messages

    @property
    def samples(self) -> NDArray[np.float32]:
        """`(frames,)` or `(frames, channels)`, which the caller may write to."""
        return as_floats(self.stored)


def as_floats(stored: NDArray[Any], out: NDArray[np.float32] | None = None) -> NDArray[np.float32]:
    """Floats or integer PCM as float32. A view of a file's bytes, or of a much longer clip, is copied."""
    if out is None:
        owner = stored if stored.base is None else stored.base
        is_own = isinstance(owner, np.ndarray) and owner.flags.owndata and owner.nbytes <= 2 * stored.nbytes
        if is_own and stored.dtype == FLOAT32 and stored.flags.carray:
            return stored
        out = np.empty(stored.shape, FLOAT32)
    out[:] = stored
    if stored.dtype.kind != "f":  # two passes, as a multiplication that also converts is slower
        out *= _SCALES[stored.itemsize]
    return out


class RaggedClips(Ragged):
    """A `Ragged` whose `data` is made only if it is asked for, so that padding converts straight into the batch."""

    def __init__(self, lengths: Rows, channels: tuple[Any, ...], write: WriteRows) -> None:
        self.ends = lengths.cumsum()
        self.starts, self._channels, self._write = self.ends - lengths, channels, write

    @cached_property
    def data(self) -> NDArray[np.float32]:  # type: ignore[override]
        return self._written(np.append(0, self.ends), 0)

    def padded(self, width: int, value: Any) -> NDArray[Any]:
        if "data" in vars(self):  # its rows may have been written to since
            return super().padded(width, value)
        return self._written(np.arange(len(self) + 1) * width, value).reshape(len(self), width, *self._channels)

    def take(self, rows: Rows) -> Any:
        return self.packed().take(rows)

    def __getitem__(self, index: Any) -> Any:
        return Ragged(self.data, self.starts, self.ends)[index]

    def _written(self, bounds: Rows, filler: float) -> NDArray[np.float32]:
        out = buffers.empty((int(bounds[-1]), *self._channels), FLOAT32)
        with scope.stage("decode"):
            self._write(out, bounds, filler)
        return out


class ClipColumn(DerivedColumn):
    """A column of audio whose rows may differ in rate and channels, from each other and from `field`.

    Audio ops take the rows as they are, from `clips`. All others get them from `read`, which checks them.
    """

    states_rates = True

    @abstractmethod
    def clips(self, rows: Rows, keys: Keys) -> Iterable[Clip]:
        """The rows as they are. Lazy, so that each clip passes through every op while it is in the cache."""

    @abstractmethod
    def rates(self, rows: Rows, keys: Keys) -> Rows:
        """Each clip's rate, without decoding. It is 0 where it is not known."""

    def excerpts(self, rows: Rows, keys: Keys, choose: ChooseExcerpts) -> Iterable[Clip]:
        """A part of each clip, which `choose` is asked for first. A column that can seek overrides this."""
        return _cut_each(self.clips(rows, keys), choose)

    def read(self, rows: Rows, keys: Keys) -> Values:
        return self.batch_of(self.clips(rows, keys), len(rows))

    def batch_of(self, clips: Iterable[Clip], count: int) -> Values:
        """What `read` gives for these clips."""
        field = self.field
        # One clip read outside a Loader is beside no other, so it only has to match what the field does state.
        is_alone = count == 1 and not scope.current.is_in_loader
        clips = checked_clips(self, clips, is_alone=is_alone)
        if not field.is_dense and (is_alone or not count):
            return [clip.samples for clip in clips]
        stored = [clip.stored for clip in clips]
        batch = ragged_clips(stored, stored[0].shape[1:] if stored else field.shape[1:])
        return batch.padded(field.shape[0] or 0, 0) if field.is_dense else batch


def ragged_clips(stored: list[NDArray[Any]], channels: tuple[Any, ...]) -> RaggedClips:
    """Clips' stored samples as one batch of floats."""
    return RaggedClips(np.fromiter(map(len, stored), np.int64), channels, partial(_write_each, stored))


def _write_each(clips: list[NDArray[Any]], out: NDArray[np.float32], bounds: Rows, filler: float) -> None:
    if len(clips) > 1 and convert_and_pad.worth_loading(len(clips) * PYTHON_CLIP_SECONDS):
        clips = [clip if clip.dtype in _KERNEL_TYPES and clip.flags.c_contiguous else as_floats(clip) for clip in clips]
        addresses = np.array([clip.ctypes.data for clip in clips], np.int64)
        counts, widths = np.array([clip.size for clip in clips]), np.array([clip.itemsize for clip in clips])
        convert_and_pad(addresses, counts, widths, bounds * math.prod(out.shape[1:]), filler, out.reshape(-1))
        return
    for clip, start, end in zip(clips, bounds[:-1].tolist(), bounds[1:].tolist(), strict=True):
        as_floats(clip, out[start : start + len(clip)])
        out[start + len(clip) : end] = filler


@kernel()
def convert_and_pad(addresses: Ints, counts: Ints, widths: Ints, bounds: Ints, filler: float, out: OutFloats) -> None:
    """Put the `counts[i]` samples at `addresses[i]`, and then the filler, into `out[bounds[i] : bounds[i + 1]]`.

    Samples that are 2 bytes wide are integers, and those of 4 are floats.
    """
    for i in range(len(addresses)):
        row = out[bounds[i] : bounds[i + 1]]
        samples, rest = row[: counts[i]], row[counts[i] :]
        if widths[i] == 4:
            _memcpy(samples.ctypes.data, np.uintp(addresses[i]), np.uintp(4 * len(samples)))
        else:
            pcm_to_floats(addresses[i], samples)
        for k in range(len(rest)):
            rest[k] = filler


@routine
def pcm_to_floats(address: int, out: OutFloats) -> None:
    """Fill `out` from the 16-bit samples at an address."""
    for k in range(len(out)):
        out[k] = np.int16(load_i16(address + 2 * k)) * np.float32(2**-15)


class MixedClips(ClipColumn, CheckedColumn):
    """Clips from several sources. As with a folder of unlike clips, a batch raises until ops have made them alike."""

    def __init__(self, column: Column) -> None:
        super().__init__([column], column.field)

    def clips(self, rows: Rows, keys: Keys) -> Iterable[Clip]:
        return read_clips(self.inputs[0], rows, keys)

    def excerpts(self, rows: Rows, keys: Keys, choose: ChooseExcerpts) -> Iterable[Clip]:
        return read_clips(self.inputs[0], rows, keys, choose)

    def rates(self, rows: Rows, keys: Keys) -> Rows:
        return read_rates(self.inputs[0], rows, keys)

    def lengths(self, rows: Rows, keys: Keys) -> Rows:
        return self.inputs[0].lengths(rows, keys)


class ClipObjects(DerivedColumn):
    """An audio column's rows as `Clip` objects, for reports and exports, which take each at its own rate."""

    def __init__(self, column: Column) -> None:
        super().__init__([column], BYTES)  # of the kinds, the one whose values are any object

    def read(self, rows: Rows, keys: Keys) -> list[Clip]:
        return list(read_clips(self.inputs[0], rows, keys))


def with_clips(columns: Mapping[str, Column]) -> dict[str, Column]:
    """The same columns, with a `Clip` for each value of an audio field."""
    return {name: ClipObjects(column) if column.field.kind == "audio" else column for name, column in columns.items()}


def audio_field(rate: int | None, frames: int | None, channels: int | None) -> Field:
    """The field of float32 clips. Mono clips have one axis."""
    return Field("audio", FLOAT32, (frames,) if channels == 1 else (frames, channels), rate=rate)


def probed_field(count: int, formats: Callable[[Rows], Iterable[tuple[int, int]]]) -> Field:
    """The field of `count` files, with the rate and channels of a few, or None where these differ.

    `formats` gives the two for some rows, and the rate 0 for those that cannot be read.
    """
    for most in (PROBED_ROWS, SURVEY_ROWS):
        if readable := [found for found in formats(spread_rows(count, most)) if found[0]]:
            rate, channels = (values[0] if len(set(values)) == 1 else None for values in zip(*readable, strict=True))
            return audio_field(rate, None, channels)
    return audio_field(None, None, 1)


def channel_count(shape: tuple[int | None, ...]) -> int | None:
    """The channels of a clip or field of this shape."""
    return shape[1] if len(shape) == 2 else 1


def states_rates(column: Column) -> bool:
    """Whether every clip has a known rate, though maybe not the same one."""
    return all(leaf.field.rate or (isinstance(leaf, ClipColumn) and leaf.states_rates) for leaf in sources(column))


def read_clips(column: Column, rows: Rows, keys: Keys, choose: ChooseExcerpts | None = None) -> Iterable[Clip]:
    """The rows of any column of waveforms, or a chosen part of each, at its own rate and with its own channels."""
    parts = source_rows(column, rows, keys)
    if len(parts) == 1:
        return _source_clips(parts[0], choose)
    return read_sources(column, rows, keys, BYTES, lambda part: list(_source_clips(part, choose)))


def _source_clips(part: SourceRows, choose: ChooseExcerpts | None) -> Iterable[Clip]:
    column, rows, keys, slots = part
    if choose:
        own = choose if slots is None else lambda places, frames, rates: choose(slots[places], frames, rates)
        if isinstance(column, ClipColumn):
            return column.excerpts(rows, keys, own)
        return _cut_each(_source_clips(part, None), own)
    if isinstance(column, ClipColumn):
        return column.clips(rows, keys)
    values = (value[:, 0] if value.shape[1:] == (1,) else value for value in column.read(rows, keys))
    names = (partial("Row {}".format, row) for row in rows.tolist())
    return [Clip(value, column.field.rate or 0, name) for value, name in zip(values, names, strict=True)]


def whole_clips(slots: Rows, frames: Rows, rates: Rows) -> tuple[Rows, Rows]:
    """The choice of excerpts that leaves nothing out."""
    return 0 * frames, frames


def _cut_each(clips: Iterable[Clip], choose: ChooseExcerpts) -> Iterator[Clip]:
    for slot, clip in enumerate(clips):
        (first,), (last,) = choose(*np.array([[slot], [len(clip.stored)], [clip.rate]]))
        yield clip._replace(stored=excerpt_of(clip.stored, first, last))


def excerpt_of(samples: NDArray[Any], first: int, last: int) -> NDArray[Any]:
    """`samples[first:last]`, as a copy if a view would keep a long recording in memory."""
    return (
        samples[first:last].copy()
        if samples.nbytes > max(1 << 20, 2 * samples[first:last].nbytes)
        else samples[first:last]
    )


def read_rates(column: Column, rows: Rows, keys: Keys) -> Rows:
    """The rate of each row of any column of waveforms, or 0 where it is not known."""

    def rates(part: SourceRows) -> Rows:
        if isinstance(part.column, ClipColumn):
            return part.column.rates(part.rows, part.keys)
        return np.full(len(part.rows), part.column.field.rate or 0)

    return np.asarray(read_sources(column, rows, keys, _RATE, rates))


def checked_clips(column: Column, clips: Iterable[Clip], *, is_alone: bool = False) -> Iterator[Clip]:
    """The clips, each checked against the rate and channels of the column's field."""
    rate, channels = column.field.rate, channel_count(column.field.shape)
    for clip in clips:
        if clip.rate != (rate or 0) and not (is_alone and rate is None):
            raise Error(
                f"{clip.where()} is at {clip.rate} Hz, and the clips have several sample rates: "
                f"{seen_rates(column, clip.rate, rate)} Hz. "
                "Give them one with bl.Resample, as in ds.map(audio=bl.Resample(16000))."
            )
        if (own := channel_count(clip.stored.shape)) != channels and not (is_alone and channels is None):
            raise Error(
                f"{clip.where()} has {own} channel{'s' * (own != 1)}, and the clips have several channel counts: "
                f"{_seen_channels(column, own)}. Give them one with bl.Mono, as in ds.map(audio=bl.Mono())."
            )
        yield clip


def seen_rates(column: Column, *known: int | None) -> str:
    """A list, for messages, of the rates in a spread of rows from each source."""
    rates = set(known)
    for source in sources(column):
        rows = spread_rows(len(source), SURVEY_ROWS)
        rates.update(read_rates(source, rows, fixed_keys(len(rows))).tolist())
    return _listed(rates)


def _seen_channels(column: Column, known: int | None) -> str:
    counts = {known}
    for source in sources(column):
        counts.add(stated := channel_count(source.field.shape))
        for row in () if stated else spread_rows(len(source), PROBED_ROWS)[:, None]:
            with suppress(RecordError):
                counts.update(math.prod(clip.stored.shape[1:]) for clip in read_clips(source, row, fixed_keys(1)))
    return _listed(counts)


def _listed(values: set[int | None]) -> str:
    return ", ".join(map(str, sorted(filter(None, values))))


def spread_rows(count: int, most: int) -> Rows:
    """Up to `most` of `count` rows, evenly from the first to the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.int64)
