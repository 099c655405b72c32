"""Random changes to sound and its features: speed, noise and masks."""

import functools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.codecs.audio.clips import (
    FLOAT32,
    ChooseExcerpts,
    Clip,
    ClipColumn,
    audio_field,
    channel_count,
    checked_clips,
    read_clips,
    states_rates,
)
from batchline.core.column import Column
from batchline.core.errors import Error, whole_number
from batchline.core.field import Field, main_field
from batchline.core.hashing import RandomStep, to_unit
from batchline.core.rows import Keys, Rows
from batchline.core.scope import stage
from batchline.ops.audio.base import (
    AudioOp,
    AudioOpColumn,
    WaveformColumn,
    no_rate,
    number_within,
    require_one_rate,
    with_margins,
)
from batchline.ops.audio.polyphase import SINC_TAPS, resampled
from batchline.ops.audio.waveform import Mono, Resample
from batchline.ops.base import Op, attach_ops
from batchline.ops.seeds import unit_draws

SLOWEST, FASTEST = 0.25, 4
MOST_PHASES = 1000  # of the filter, which is the denominator that a speed is rounded to


@dataclass(frozen=True, init=False)
class Speed(AudioOp):
    """Play each clip at a randomly chosen speed. Its length and pitch change, as with SoX's `speed`; its rate stays.

    Args:
        factors: The speeds, each as likely as the others. They are choices, and not the ends of a range.

    >>> ds = bl.Dataset({"audio": np.zeros((5, 1100), np.float32)}).map(audio=bl.Speed([1.1]))
    >>> ds[0]["audio"].shape
    (1000,)
    """

    factors: tuple[float, ...]

    is_random = draws_position = True

    def __init__(self, factors: float | Sequence[float] = (0.9, 1.0, 1.1)) -> None:
        given = factors if isinstance(factors, Iterable) else [factors]
        checked = tuple(number_within("A factor of Speed", factor, SLOWEST, FASTEST) for factor in given)
        if not checked:
            raise Error("Speed needs one factor or more, as in bl.Speed([0.9, 1.0, 1.1]).")
        object.__setattr__(self, "factors", checked)

    def output(self, field: Field) -> Field:
        is_fixed = field.shape[0] is not None and len(self.factors) == 1
        frames = int(self.lengths(field.shape[0], 0, np.uint64(0))) if is_fixed else None
        return audio_field(field.rate, frames, channel_count(field.shape))

    def lengths(self, frames: Any, rates: Any, seeds: Any = None) -> Any:
        down, up = self._ratios(seeds)
        return (2 * frames * up + down) // (2 * down)

    def duration(self, seconds: float | None) -> None:
        return None

    def needed(self, firsts: Rows, lasts: Rows, frames: Rows, rates: Rows, seeds: Any) -> tuple[Rows, Rows, Rows]:
        down, up = self._ratios(seeds)
        return with_margins(firsts, lasts, up, down, SINC_TAPS * -(-up // down))

    def apply(self, batch: NDArray[Any], field: Field, seeds: Any) -> Any:
        return [self._played(clip, seed) for clip, seed in zip(batch, seeds, strict=True)]

    def _ratios(self, seeds: Any) -> Any:
        """Each drawn speed as frames taken and frames given."""
        return _fractions(self.factors)[np.int64(to_unit(seeds) * len(self.factors))].T

    def _played(self, clip: NDArray[Any], seed: np.uint64) -> NDArray[Any]:
        down, up = self._ratios(seed).tolist()
        return clip if down == up else resampled(clip, down, up, int(self.lengths(len(clip), 0, seed)))


@functools.lru_cache(32)
def _fractions(factors: tuple[float, ...]) -> Rows:
    return np.array([Fraction(factor).limit_denominator(MOST_PHASES).as_integer_ratio() for factor in factors])


@dataclass(frozen=True, eq=False)
class AddNoise(AudioOp):
    """Add a random part of a random clip of noise, at a random signal-to-noise ratio.

    The noise is brought to the clips' rate and channels, and looped if it is too short. The sum is not clipped.

    Args:
        noise_dataset: A Dataset with an audio field.
        snr: The ratio of the clip's power to that of the noise, in dB: a number, or a range to draw from uniformly.

    >>> hum = bl.Dataset({"audio": np.ones((1, 100), np.float32)})
    >>> bl.Dataset({"audio": np.full((5, 3), 0.5, np.float32)}).map(audio=bl.AddNoise(hum, snr=20))[0]
    {'audio': array([0.55, 0.55, 0.55], dtype=float32)}
    """

    noise_dataset: Any
    snr: float | tuple[float, float] = (5, 20)

    is_random = True

    def __post_init__(self) -> None:
        ends = [number_within("AddNoise's snr, in dB,", end, -200, 200) for end in np.ravel(self.snr).tolist()]
        if len(ends) not in (1, 2) or ends[0] > ends[-1]:
            raise Error(f"AddNoise's snr is a number of dB, or a range such as (5, 20), not {self.snr!r}.")
        self.noise()

    def noise(self) -> Column:
        """The column that holds the noise."""
        fields = getattr(self.noise_dataset, "fields", None)
        if not isinstance(fields, Mapping):
            raise Error(
                f'AddNoise takes a Dataset, as in bl.AddNoise(bl.open("noise/")), not {self.noise_dataset!r:.80}.'
            )
        name = main_field(fields, "audio") or ("audio" if "audio" in fields or len(fields) != 1 else next(iter(fields)))
        if name not in fields or not len(self.noise_dataset):
            raise Error(f"AddNoise needs one or more rows with a field named 'audio', not {self.noise_dataset!r}.")
        column: Column = self.noise_dataset[name]
        return column

    def check(self, column: Column) -> None:
        require_one_rate(column)
        if not column.field.rate and states_rates(self.noise()):
            raise no_rate(column, "bl.Resample(16000, source_rate=16000) before it")

    def output(self, field: Field) -> Field:
        return audio_field(field.rate, field.shape[0], channel_count(field.shape))

    def column_type(self) -> type[AudioOpColumn]:
        return _NoisyColumn


class _NoisyColumn(WaveformColumn):
    op: AddNoise

    def __init__(self, column: Column, op: AddNoise, step: RandomStep) -> None:
        super().__init__(column, op, step)
        noise, channels = op.noise(), channel_count(self.field.shape)
        ops: list[Op] = [] if channels not in (None, 1) and channels == channel_count(noise.field.shape) else [Mono()]
        ops += [Resample(self.field.rate)] if self.field.rate and states_rates(noise) else []
        self.noise = attach_ops({"noise": noise}, ops)["noise"]  # no input, as its rows are not this column's
        self.traits = self.traits.after([self.noise])._replace(draws=self.traits.draws)

    def clips(self, rows: Rows, keys: Keys) -> Iterator[Clip]:
        clips, seeds = list(read_clips(self.inputs[0], rows, keys)), self._seeds(rows, keys)
        wanted = np.array([len(clip.stored) for clip in clips], np.int64)
        picks, places, levels = unit_draws(seeds, 3).T

        def choose(slots: Rows, frames: Rows, rates: Rows) -> tuple[Rows, Rows]:
            starts = (places[slots] * np.maximum(frames - wanted[slots] + 1, 0)).astype(np.int64)
            return starts, np.minimum(starts + wanted[slots], frames)

        noises = read_clips(self.noise, (picks * len(self.noise)).astype(np.int64), seeds, choose)
        ratios = np.interp(levels, (0, 1), np.broadcast_to(self.op.snr, 2))
        for clip, noise, place, snr in zip(clips, checked_clips(self.noise, noises), places, ratios, strict=True):
            with stage(self.stage):
                samples = _with_noise(clip.samples, noise.samples, place, snr)
            yield clip._replace(stored=samples)

    def excerpts(self, rows: Rows, keys: Keys, choose: ChooseExcerpts) -> Any:
        return ClipColumn.excerpts(self, rows, keys, choose)  # the ratio is that of whole clips


def _with_noise(samples: NDArray[np.float32], noise: NDArray[np.float32], place: float, snr: float) -> NDArray[Any]:
    if not (samples.size and noise.size):
        return samples
    if len(noise) < len(samples):
        noise = np.resize(np.roll(noise, -int(place * len(noise)), 0), (len(samples), *noise.shape[1:]))
    signal_power, noise_power = (float(np.square(part).mean()) for part in (samples, noise))
    gain = math.sqrt(signal_power / noise_power) * 10 ** (-snr / 20) if noise_power else 0
    return np.asarray(samples + FLOAT32.type(gain) * (noise if noise.ndim == samples.ndim else noise[:, None]))


@dataclass(frozen=True)
class SpecAugment(Op):
    """Mask random bands and runs of frames of a spectrogram, as Park et al. (2019) do, without their time warping.

    Each mask's width is drawn uniformly from 0 to the most, and then its place. Padding is never masked.

    Args:
        freq_masks: The number of masks across bands.
        freq_width: The most bands in one.
        time_masks: The number of masks across frames.
        time_width: The most frames in one.
        time_share: The largest share of a clip's frames in one, so that a short clip is not wiped out.
        value: What is written. By default, the clip's mean.
        time_axis: 0 or 1, for arrays whose field does not show it.

    >>> ds = bl.Dataset({"audio": np.zeros((5, 16000), np.float32)})
    >>> ds.map(audio=[bl.Fbank(sample_rate=16000), bl.SpecAugment(time_masks=10, time_share=0.05)])
    Dataset(5 rows; audio: array float32 (98, 80))
    """

    _: KW_ONLY
    freq_masks: int = 2
    freq_width: int = 27
    time_masks: int = 2
    time_width: int = 100
    time_share: float = 0.2
    value: float | None = None
    time_axis: int | None = None

    is_random = keeps_lengths = True

    def __post_init__(self) -> None:
        for name in "freq_masks", "freq_width", "time_masks", "time_width":
            whole_number(f"SpecAugment's {name}", getattr(self, name), 0)
        number_within("SpecAugment's time_share", self.time_share, 0, 1)
        number_within("SpecAugment's value", self.value or 0, -math.inf, math.inf)
        if self.time_axis not in (None, 0, 1):
            raise Error(f"SpecAugment's time_axis is 0 or 1, not {self.time_axis!r}.")

    def output(self, field: Field) -> Field:
        if field.kind != "array" or len(field.shape) != 2 or field.dtype.kind != "f":
            raise Error("it takes features with two axes. Put bl.Fbank, bl.MelSpectrogram or bl.WhisperMel before it.")
        self._time_axis(field)
        return field

    def apply(self, batch: NDArray[Any], field: Field, seeds: Any) -> NDArray[Any]:
        count, is_turned = self.freq_masks + self.time_masks, self._time_axis(field) == 1
        for features, draws in zip(batch, unit_draws(seeds, 2 * count).tolist(), strict=True):
            clip = features.T if is_turned else features
            if field.channels_first:  # Whisper's, which silence has filled up
                clip = clip[: np.flatnonzero((features != features.min()).any(0)).max(initial=-1) + 1]
            if not clip.size:
                continue
            value = clip.mean(dtype=np.result_type(clip, FLOAT32)) if self.value is None else self.value
            masks = [(clip.T, min(self.freq_width, clip.shape[1]))] * self.freq_masks
            masks += [(clip, min(self.time_width, int(self.time_share * len(clip))))] * self.time_masks
            for (lines, most), size, place in zip(masks, draws[:count], draws[count:], strict=True):
                width = int(size * (most + 1))
                start = int(place * (len(lines) - width + 1))
                lines[start : start + width] = value
        return batch

    def _time_axis(self, field: Field) -> int:
        first, second = field.shape
        if self.time_axis is not None:
            return self.time_axis
        if field.channels_first or (first and second is None):
            return 1
        if field.frame_rate or first is None or first > (second or 0):
            return 0
        raise Error("its shape does not show which axis is time. Say so: bl.SpecAugment(time_axis=0), or time_axis=1.")
