"""The ops that change a waveform's rate, channels or extent."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.codecs.audio.clips import (
    FLOAT32,
    Clip,
    as_floats,
    audio_field,
    channel_count,
    states_rates,
)
from batchline.codecs.encoded import MOST_SAMPLES
from batchline.core.column import Column
from batchline.core.errors import Error, RecordError, whole_number
from batchline.core.field import Field
from batchline.core.hashing import to_unit
from batchline.core.rows import Rows, fixed_keys
from batchline.ops.audio.base import AudioOp, fitted, frames_in, no_rate, with_margins

LARGEST_RATIO = 256  # between two rates; more comes only from a damaged header, and could fill the memory
LONG_SECONDS = 60  # from which only the part of a recording that is wanted is resampled
MOST_USUAL_SECONDS = 1000  # of a random clip; a larger number is more likely a count of samples
USUAL_RATE = 16000
SOXR_MARGIN = 512  # frames at the lower rate, past which its filter has no weight
LONGEST_PERIOD = 1000  # of two rates' grids. Where it is longer, soxr's own clock drifts.


@dataclass(frozen=True)
class Resample(AudioOp):
    """Convert each clip from its own sample rate to another, with soxr at high quality.

    Args:
        rate: The new rate, in samples a second.
        source_rate: The rate of arrays that state none.

    >>> ds = bl.Dataset({"audio": np.zeros((5, 44100), np.float32)})
    >>> ds.map(audio=bl.Resample(16000, source_rate=44100))
    Dataset(5 rows; audio: audio float32 (16000,) 16000 Hz)
    """

    rate: int
    source_rate: int | None = None

    def __post_init__(self) -> None:
        whole_number("Resample's rate", self.rate, 1)
        if self.source_rate is not None:
            whole_number("Resample's source_rate", self.source_rate, 1)

    def check(self, column: Column) -> None:
        if states_rates(column):
            if self.source_rate not in (None, column.field.rate):
                raise Error("its clips state their own rates, so leave source_rate out.")
        elif self.source_rate is None:
            raise no_rate(column, f"bl.Resample({self.rate}, source_rate=44100)")

    def output(self, field: Field) -> Field:
        frames, rate = field.shape[0], field.rate or self.source_rate
        frames = int(self.lengths(frames, rate)) if rate and frames is not None else None
        return audio_field(int(self.rate), frames, channel_count(field.shape))

    def lengths(self, frames: Any, rates: Any, seeds: Any = None) -> Any:
        rate = int(self.rate)
        rates = rates + (rates == 0) * int(self.source_rate or rate)
        nearest = (2 * frames * rate + rates) // (2 * rates)  # as soxr rounds it
        return nearest * (rates * LARGEST_RATIO >= rate)

    def needed(self, firsts: Rows, lasts: Rows, frames: Rows, rates: Rows, seeds: Any) -> tuple[Rows, Rows, Rows]:
        if (rates == self.rate).all():
            return firsts, lasts, firsts
        rates = np.where(rates, rates, self.source_rate or self.rate)
        up, down = self.rate // np.gcd(rates, self.rate), rates // np.gcd(rates, self.rate)
        part = with_margins(firsts, lasts, up, down, SOXR_MARGIN * -(-up // down) * (up != down))
        is_cut = (up == down) | (frames > LONG_SECONDS * rates) & (np.maximum(up, down) <= LONGEST_PERIOD)
        starts, ends, origins = np.where(is_cut, part, super().needed(firsts, lasts, frames, rates, seeds))
        return starts, ends, origins

    def leaves(self, clip: Clip) -> bool:
        return clip.rate == self.rate

    def apply(self, batch: NDArray[Any], field: Field, seeds: None) -> Any:
        return [self._resampled(clip, field.rate or int(self.source_rate or 0)) for clip in batch]

    def _resampled(self, clip: NDArray[Any], rate: int) -> Any:
        if not 1 / LARGEST_RATIO <= self.rate / rate <= LARGEST_RATIO or self.lengths(len(clip), rate) > MOST_SAMPLES:
            raise RecordError(
                f"is at {rate} Hz, which is too far from {self.rate} Hz to resample. "
                "Check the rate, or replace or remove the clip."
            )
        if rate == self.rate:
            return clip
        import soxr

        samples = soxr.resample(as_floats(clip), rate, self.rate)
        # The filter rings, which must not take a clip that was within full scale past it.
        is_within = clip.dtype.kind == "i" or max(clip.max(initial=0), -clip.min(initial=0)) <= 1
        return fitted(samples.clip(-1, 1, samples) if is_within else samples, self.lengths(len(clip), rate))


@dataclass(frozen=True)
class Mono(AudioOp):
    """Average each clip's channels, giving `(frames,)`. It takes no arguments.

    >>> stereo = np.float32([[[0, 1], [0.5, 0], [1, 1]]])
    >>> bl.Dataset({"audio": stereo}).map(audio=bl.Mono())[0]
    {'audio': array([0.5 , 0.25, 1.  ], dtype=float32)}
    """

    def output(self, field: Field) -> Field:
        return audio_field(field.rate, field.shape[0], 1)

    def needed(self, firsts: Rows, lasts: Rows, frames: Rows, rates: Rows, seeds: Any) -> tuple[Rows, Rows, Rows]:
        return firsts, lasts, firsts

    def leaves(self, clip: Clip) -> bool:
        return clip.stored.ndim == 1

    def apply(self, batch: NDArray[Any], field: Field, seeds: None) -> Any:
        if batch.ndim == 2:
            return batch
        first, *others = as_floats(batch).transpose(2, 0, 1)
        return sum(others, first) / FLOAT32.type(1 + len(others))  # `mean` is ten times slower along so short an axis


def _has_clip_of(column: Column, frames: float) -> bool:
    """Whether one of a few rows from all over is that long."""
    rows = np.arange(0, len(column), len(column) // 16 + 1)
    return bool((column.lengths(rows, fixed_keys(len(rows))) >= frames).any())


@dataclass(frozen=True)
class RandomClip(AudioOp):
    """Cut a part of fixed length from a random place in each audio clip. Only that part of a file is read.

    Args:
        seconds: The length of the part.
        pad: Give a shorter clip silence at its end, so that all have one shape. Otherwise it stays short.

    >>> ds = bl.Dataset({"audio": np.zeros((5, 48000), np.float32)})
    >>> ds.map(audio=[bl.Resample(16000, source_rate=16000), bl.RandomClip(0.5)])
    Dataset(5 rows; audio: audio float32 (8000,) 16000 Hz)
    """

    seconds: float
    pad: bool = True

    is_random = draws_position = only_cuts = True

    def __post_init__(self) -> None:
        if isinstance(self.seconds, bool) or not isinstance(self.seconds, Real) or not 0 < self.seconds < math.inf:
            raise Error(f"RandomClip's seconds must be a number above 0, not {self.seconds!r}.")

    def check(self, column: Column) -> None:
        if not states_rates(column):
            raise no_rate(column, "bl.Resample(16000, source_rate=16000) before it")
        if self.seconds > MOST_USUAL_SECONDS:
            rate = column.field.rate or USUAL_RATE
            if not _has_clip_of(column, self.seconds * rate):
                raise Error(
                    f"its length is in seconds, and these clips are shorter than {self.seconds:,} s. For that many "
                    f"samples at {rate:,} Hz, write bl.RandomClip({self.seconds / rate:g})."
                )
        if column.field.rate and not 1 <= frames_in(self.seconds, column.field.rate) <= MOST_SAMPLES:
            raise Error(f"a clip must have from 1 to {MOST_SAMPLES:,} frames. The length is in seconds.")

    def output(self, field: Field) -> Field:
        frames, rate = field.shape[0], field.rate
        frames = int(self.lengths(frames, rate)) if rate and (self.pad or frames is not None) else None
        return audio_field(rate, frames, channel_count(field.shape))

    def lengths(self, frames: Any, rates: Any, seeds: Any = None) -> Any:
        wanted = frames_in(self.seconds, rates)
        return wanted if self.pad else np.minimum(wanted, frames)

    def duration(self, seconds: float | None) -> float | None:
        return self.seconds if self.pad else seconds and min(self.seconds, seconds)

    def needed(self, firsts: Rows, lasts: Rows, frames: Rows, rates: Rows, seeds: Any) -> tuple[Rows, Rows, Rows]:
        places = np.maximum(frames - self.lengths(frames, rates) + 1, 0)
        starts = (to_unit(seeds) * places).astype(np.int64)
        return starts + firsts, starts + lasts, firsts
