"""AudioOp, the base of the ops on waveforms, and the columns of their results."""

import functools
import math
from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np

from batchline.codecs.audio.clips import (
    ChooseExcerpts,
    Clip,
    ClipColumn,
    audio_field,
    channel_count,
    excerpt_of,
    read_clips,
    read_rates,
    seen_rates,
    states_rates,
    whole_clips,
)
from batchline.codecs.encoded import MOST_SAMPLES
from batchline.core import buffers
from batchline.core.column import Column, walk
from batchline.core.errors import Error, RecordError
from batchline.core.field import Field
from batchline.core.hashing import RandomStep
from batchline.core.rows import Keys, Rows
from batchline.core.scope import stage
from batchline.ops.base import Op, OpColumn

MOST_CHANNELS = 8  # of a waveform that a function has made a plain array; more are bands


class AudioOp(Op):
    """An op on waveforms, which knows the length of its results without running.

    `apply` gets one clip at a time, and a field with that clip's own rate. The samples may be read-only, and may still
    be integer PCM, which `as_floats` converts. A `RecordError` that it raises gets the clip's name put before it.
    """

    only_cuts = False  # the part that is `needed` is the result, so there is no `apply`

    def check(self, column: Column) -> None:
        """Raise unless the rates of the column's clips are known well enough for this op."""

    def lengths(self, frames: Any, rates: Any, seeds: Any = None) -> Any:
        """The length of the result, for one clip or arrays of them. A rate is 0 where none is stated."""
        return frames

    def needed(self, firsts: Rows, lasts: Rows, frames: Rows, rates: Rows, seeds: Any) -> tuple[Rows, Rows, Rows]:
        """The part of each clip that is enough for the frames from `firsts` to `lasts` of its result.

        That is its first frame, the one after its last, and the frame of the result at which its own result begins.
        """
        return 0 * frames, frames, 0 * frames

    def leaves(self, clip: Clip) -> bool:
        """Whether the clip is its own result, so that it can be passed on."""
        return False

    def duration(self, seconds: float | None) -> float | None:
        """How long every result is, if all are alike whatever their rates. `seconds` is the same for the input."""
        return seconds

    def attach(self, column: Column, step: RandomStep) -> Column:
        _check_waveform(column)
        self.check(column)
        buffers.keep_temporaries()
        return self.column_type()(column, self, step)

    def column_type(self) -> type["AudioOpColumn"]:
        """The class of the column of results."""
        return WaveformColumn


def _check_waveform(column: Column) -> None:
    field = column.field
    if field.kind not in ("audio", "array") or len(field.shape) not in (1, 2):
        raise Error("it takes audio, of shape (frames,) or (frames, channels).")
    has_bands = (channel_count(field.shape) or 0) > MOST_CHANNELS or any(
        isinstance(part, AudioOpColumn) and part.field.frame_rate for part in walk(column)
    )
    if field.channels_first or (field.frame_rate and has_bands):
        raise Error("it takes a waveform, and these are its features. Put it before the op that makes them.")
    if field.kind == "array" and field.shape[0] and field.shape[0] < (channel_count(field.shape) or math.inf):
        raise Error("it takes (frames, channels), and these look like (channels, frames). Transpose them first.")
    if field.dtype.kind != "f":
        raise Error("it takes floats in [-1, 1]. Scale integer samples first, as in lambda x: x / np.float32(32768).")
    mixed = (part for part in walk(column) if part.field.rate is None and states_rates(part))
    if field.kind == "audio" and not states_rates(column) and (source := next(mixed, None)) is not None:
        raise Error(
            f"its clips have several sample rates, {seen_rates(source)} Hz, which a callable loses. "
            "Put bl.Resample first."
        )


def no_rate(column: Column, remedy: str) -> Error:
    """The error for a column that states no sample rate. `remedy` is the call that gives one to plain arrays."""
    if column.traits.calls_user:
        return Error(
            "it states no sample rate, since a function may have changed it. State the rate of the function's results, "
            f"as in bl.Apply(function, rate=16000), or give it here, as in {remedy}."
        )
    return Error(f"it states no sample rate. Give it, as in {remedy}.")


def require_one_rate(column: Column) -> None:
    """Raise if the clips are known to have several rates."""
    if column.field.rate is None and states_rates(column):
        raise Error(f"its clips have several sample rates: {seen_rates(column)} Hz. Put bl.Resample before it.")


class AudioOpColumn(OpColumn):
    """The results of an `AudioOp`."""

    op: AudioOp

    def lengths(self, rows: Rows, keys: Keys) -> Rows:
        if (fixed := self.field.shape[0]) is not None:
            return np.full(len(rows), fixed)
        column = self.inputs[0]
        frames, rates = column.lengths(rows, keys), read_rates(column, rows, keys)
        return np.asarray(self.op.lengths(frames, rates, self._seeds(rows, keys)))

    def _seeds(self, rows: Rows, keys: Keys) -> Keys:
        return self.steps[0].seeds(rows, keys) if self.steps else keys


@functools.lru_cache
def _clip_field(rate: int, channels: tuple[int, ...]) -> Field:
    return audio_field(rate or None, None, math.prod(channels))


class WaveformColumn(ClipColumn, AudioOpColumn):
    """The results of an op that gives audio. Clips keep their own rates and channels until an op changes those."""

    def __init__(self, column: Column, op: AudioOp, step: RandomStep) -> None:
        super().__init__(column, op, step)
        self.states_rates = bool(self.field.rate) or states_rates(column)
        self.new_rate = op.output(audio_field(None, None, 1)).rate
        self.seconds: float | None = op.duration(column.seconds if isinstance(column, WaveformColumn) else None)
        if self.seconds is not None and self.field.rate:
            self.field = self.field.replace(shape=(frames_in(self.seconds, self.field.rate), *self.field.shape[1:]))

    def clips(self, rows: Rows, keys: Keys) -> Iterator[Clip]:
        if self.op.only_cuts:
            yield from self.excerpts(rows, keys, whole_clips)
            return
        fixed = self.field.shape[0]
        for clip, seed in zip(read_clips(self.inputs[0], rows, keys), self._seeds(rows, keys)[:, None], strict=True):
            samples = clip.stored if self.op.leaves(clip) else self._result(clip, seed)
            yield Clip(fitted(samples, fixed) if fixed else samples, self.new_rate or clip.rate, clip.where)

    def excerpts(self, rows: Rows, keys: Keys, choose: ChooseExcerpts) -> Iterator[Clip]:
        op, fixed, seeds = self.op, self.field.shape[0], self._seeds(rows, keys)
        cuts: dict[int, list[int]] = {}  # by slot: where the excerpt begins in the op's result, and its length

        def choose_inputs(slots: Rows, frames: Rows, rates: Rows) -> tuple[Rows, Rows]:
            lengths = np.full(len(slots), fixed) if fixed else op.lengths(frames, rates, seeds[slots])
            firsts, lasts = choose(slots, lengths, np.full(len(slots), self.new_rate) if self.new_rate else rates)
            starts, ends, origins = op.needed(firsts, lasts, frames, rates, seeds[slots])
            cuts.update(zip(slots.tolist(), np.array([firsts - origins, lasts - firsts]).T.tolist(), strict=True))
            return np.minimum(starts, frames), np.minimum(ends, frames)

        for slot, clip in enumerate(read_clips(self.inputs[0], rows, keys, choose_inputs)):
            (skip, count), samples = cuts[slot], clip.stored
            if count > MOST_SAMPLES:
                raise RecordError(f"{clip.where()} claims a rate of {clip.rate} Hz. Replace or remove it.")
            if not (op.only_cuts or op.leaves(clip)):
                samples = excerpt_of(self._result(clip, seeds[slot : slot + 1]), skip, skip + count)
            elif len(samples) == count:
                yield clip
                continue
            yield Clip(fitted(samples, count), self.new_rate or clip.rate, clip.where)

    def _result(self, clip: Clip, seed: Keys) -> Any:
        try:
            with stage(self.stage):
                field = _clip_field(clip.rate, clip.stored.shape[1:])
                return self.op.apply(clip.stored[None], field, seed if self.steps else None)[0]
        except RecordError as error:
            raise RecordError(f"{clip.where()} {error}") from None

    def rates(self, rows: Rows, keys: Keys) -> Rows:
        return np.full(len(rows), self.new_rate) if self.new_rate else read_rates(self.inputs[0], rows, keys)


def frames_in(seconds: float, rate: Any) -> Any:
    """The nearest whole number of frames, for one rate or an array of them."""
    frames = float(seconds) * rate + 0.5
    return frames.astype(np.int64) if isinstance(frames, np.ndarray) else int(frames)


def fitted(samples: Any, frames: int) -> Any:
    """Cut to `frames`, or fill up with silence."""
    if len(samples) >= frames:
        return samples if len(samples) == frames else samples[:frames]
    # As bytes, since NumPy would let go of the GIL for each clip.
    size = frames * math.prod(samples.shape[1:]) * samples.itemsize
    return np.frombuffer(samples.tobytes().ljust(size, b"\0"), samples.dtype).reshape(frames, *samples.shape[1:])


def with_margins(firsts: Rows, lasts: Rows, up: Any, down: Any, margin: Any) -> tuple[Rows, Rows, Rows]:
    """`AudioOp.needed` for a filter that makes `up` frames of every `down`, and reaches `margin` of them each way."""
    periods = np.maximum(firsts - margin, 0) // up  # it must begin where the two grids meet
    return periods * down, -(-(lasts + margin) * down // up), periods * up


def number_within(name: str, value: Any, least: float, most: float) -> float:
    """The value of an argument, which must be a finite number in this range."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and math.isfinite(value) and least <= value <= most):
        raise Error(f"{name} must be a number from {least:g} to {most:g}, not {value!r}.")
    return float(value)
