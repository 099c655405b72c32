"""The mel spectrogram, and what the speech features share with it."""

import functools
import math
from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from batchline.codecs.audio.clips import (
    FLOAT32,
    Clip,
    RaggedClips,
    channel_count,
    checked_clips,
    ragged_clips,
    read_clips,
)
from batchline.core import collate
from batchline.core.column import Column
from batchline.core.errors import Error, unknown_name, whole_number
from batchline.core.field import Field
from batchline.core.ragged import Values
from batchline.core.rows import Keys, Rows
from batchline.core.scope import stage
from batchline.ops.audio.base import AudioOp, AudioOpColumn, no_rate, require_one_rate
from batchline.ops.audio.fourier import roots_of_unity
from batchline.ops.audio.kernels import PAD_MODES, mel_frames, working_memory

SMALLEST_ENERGY = 1e-10  # under the logarithm, so that silence stays finite
LOG_SILENCE = float(np.log(np.float32(SMALLEST_ENERGY)))


class MelAnalysis:
    """How clips are cut into frames, and those turned into mel bands.

    Args:
        window: The weights of a frame's samples. Zeros follow them up to `n_fft`.
        filters: The bands' weights, as `(n_mels, n_fft // 2 + 1)`.
        start: Where the first frame begins, counted from the clip's first sample.
        pad_mode: What lies outside the clip and the zeros around it: one of `PAD_MODES`.
        floor: The least energy, if logarithms are wanted.
        preemphasis: If not None, each frame loses its mean, and then each sample this share of the one before.
    """

    def __init__(
        self,
        window: NDArray[Any],
        n_fft: int,
        filters: NDArray[Any],
        hop: int,
        start: int,
        pad_mode: str,
        floor: float | None,
        *,
        power: float = 2,
        preemphasis: float | None = None,
    ) -> None:
        self.n_fft, self.n_mels, is_used = n_fft, len(filters), filters > 0
        self.framing = window.astype(FLOAT32), hop, start, PAD_MODES.index(pad_mode), preemphasis is not None
        self.bands = (
            roots_of_unity(n_fft),
            float(power),
            filters[is_used].astype(FLOAT32),
            is_used.argmax(1),
            is_used.sum(1),
        )
        self.numbers = np.array([preemphasis or 0, len(window), floor or 0, np.log(np.float32(floor or 1))], FLOAT32)

    def mels(self, clips: RaggedClips, counts: Rows, zeros_before: int, totals: Rows, name: str) -> RaggedClips:
        """`counts[i]` frames of each clip, which lies after some zeros in a signal of `totals[i]` samples."""

        def write(out: NDArray[np.float32], bounds: Rows, filler: float) -> None:
            signals = clips.data, clips.starts, clips.ends, zeros_before, totals
            work = working_memory(self.n_fft, self.n_mels)
            with stage(name):
                mel_frames(
                    *signals, *self.framing, *self.bands, self.numbers, counts, bounds, filler, work, out.reshape(-1)
                )

        return RaggedClips(counts, (self.n_mels,), write)


class MelOp(AudioOp):
    """An op that turns a whole batch of mono clips of one rate into mel features."""

    sample_rate: int | None

    def check(self, column: Column) -> None:
        require_one_rate(column)
        if not (column.field.rate or self.sample_rate):
            raise no_rate(column, f"bl.{type(self).__name__}(sample_rate=16000)")

    def rate_of(self, field: Field) -> int:
        """The rate of the clips. Raises unless they fit this op."""
        if channel_count(field.shape) != 1:
            raise Error("it takes one channel. Put bl.Mono() before it.")
        if field.rate and self.sample_rate not in (None, field.rate):
            raise Error(f"the clips are at {field.rate} Hz. Put bl.Resample({self.sample_rate}) before it.")
        return int(field.rate or self.sample_rate or 0)

    @abstractmethod
    def features(self, clips: list[Clip], rate: int) -> RaggedClips | NDArray[np.float32]:
        """The features of one or more clips."""

    def column_type(self) -> type[AudioOpColumn]:
        return _MelColumn


class _MelColumn(AudioOpColumn):
    op: MelOp

    def read(self, rows: Rows, keys: Keys) -> Values:
        if not len(rows):
            return collate.blank(0, self.field)
        column = self.inputs[0]
        clips = list(checked_clips(column, read_clips(column, rows, keys)))
        with stage(self.stage):
            features = self.op.features(clips, self.op.rate_of(column.field))
        is_stacked = isinstance(features, RaggedClips) and self.field.is_dense
        return features.padded(self.field.shape[0], 0) if is_stacked else features  # type: ignore[union-attr, arg-type]


@dataclass(frozen=True)
class MelSpectrogram(MelOp):
    """Turn mono audio into `(frames, n_mels)`, with a Hann window. The arguments are torchaudio's, and `log`.

    Args:
        sample_rate: The rate of arrays that state none. It never resamples.
        n_fft: The samples in a frame.
        win_length: The samples under the window. By default, `n_fft`.
        hop_length: The samples from one frame to the next. By default, half of `win_length`.
        f_min: The lowest frequency, in Hz.
        f_max: The highest frequency. By default, half the rate.
        pad: Zeros to add at each end of the clip.
        n_mels: The number of bands.
        power: 2 for energy, and 1 for magnitude.
        normalized: Divide by the window's norm.
        center: Extend the clip so that frame `t` is centred on sample `t * hop_length`.
        pad_mode: How it is extended: "reflect", "constant", "replicate" or "circular".
        norm: "slaney" divides each band by its width.
        mel_scale: "htk" or "slaney".
        log: Give `ln(max(mel, 1e-10))`. Batches are then padded with the lowest such value, which is silence.

    >>> ds = bl.Dataset({"audio": np.zeros((5, 16000), np.float32)})
    >>> ds.map(audio=bl.MelSpectrogram(16000, hop_length=160, n_mels=80, log=True))
    Dataset(5 rows; audio: array float32 (101, 80))
    """

    sample_rate: int | None = None
    n_fft: int = 400
    win_length: int | None = None
    hop_length: int | None = None
    f_min: float = 0.0
    f_max: float | None = None
    pad: int = 0
    n_mels: int = 128
    _: KW_ONLY
    power: float = 2.0
    normalized: bool = False
    center: bool = True
    pad_mode: str = "reflect"
    norm: Literal["slaney"] | None = None
    mel_scale: Literal["htk", "slaney"] = "htk"
    log: bool = False

    def __post_init__(self) -> None:
        for name, least in ("n_fft", 2), ("n_mels", 1), ("pad", 0):
            whole_number(f"MelSpectrogram's {name}", getattr(self, name), least)
        for name, least in ("sample_rate", 1), ("win_length", 2), ("hop_length", 1):
            if getattr(self, name) is not None:
                whole_number(f"MelSpectrogram's {name}", getattr(self, name), least)
        for name, value in ("f_min", self.f_min), ("f_max", self.f_max or 0), ("power", self.power):
            if not isinstance(value, Real) or not 0 <= value < math.inf:
                raise Error(f"MelSpectrogram's {name} must be a number, 0 or more, not {value!r}.")
        for name, known in ("pad_mode", PAD_MODES[:-1]), ("mel_scale", ("htk", "slaney")):
            if getattr(self, name) not in known:
                raise unknown_name(name, getattr(self, name), known)
        if self.norm not in (None, "slaney"):
            raise Error(f"MelSpectrogram's norm must be None or 'slaney', not {self.norm!r}.")
        if (self.win_length or 0) > self.n_fft:
            raise Error(f"MelSpectrogram's win_length ({self.win_length}) cannot be over its n_fft ({self.n_fft}).")

    def output(self, field: Field) -> Field:
        rate = self.rate_of(field)
        _mel_filters(self, rate)  # raises if the frequencies do not fit the rate
        shape = None if field.shape[0] is None else int(self.lengths(field.shape[0], rate)), self.n_mels
        return Field("array", FLOAT32, shape, filler=LOG_SILENCE if self.log else 0, frame_rate=rate / self._hop)

    def lengths(self, frames: Any, rates: Any, seeds: Any = None) -> Any:
        samples = frames + 2 * self.pad
        count = (samples + 2 * self._margin - self.n_fft) // self._hop + 1
        return count * ((count > 0) & (samples > 0))

    def features(self, clips: list[Clip], rate: int) -> RaggedClips:
        batch = ragged_clips([clip.stored for clip in clips], ())
        counts, totals = self.lengths(batch.lengths, rate), batch.lengths + 2 * self.pad
        return mel_analysis(self, rate).mels(batch, counts, self.pad, totals, "op MelSpectrogram")

    @property
    def _hop(self) -> int:
        return int(self.hop_length or (self.win_length or self.n_fft) // 2)

    @property
    def _margin(self) -> int:
        return int(self.n_fft // 2) if self.center else 0


@functools.lru_cache(32)
def mel_analysis(op: MelSpectrogram, rate: int) -> MelAnalysis:
    """What a `MelSpectrogram` does at this rate."""
    width = op.win_length or op.n_fft
    window = np.hanning(width + 1)[:-1]
    if op.normalized:
        window /= np.linalg.norm(window)
    start, floor = (op.n_fft - width) // 2 - op._margin, SMALLEST_ENERGY if op.log else None
    return MelAnalysis(window, op.n_fft, _mel_filters(op, rate), op._hop, start, op.pad_mode, floor, power=op.power)


def _mel_filters(op: MelSpectrogram, rate: int) -> NDArray[np.float64]:
    """Triangles of shape `(n_mels, bins)`, evenly spaced on the mel scale."""
    top = rate // 2 if op.f_max is None else op.f_max
    if op.f_min >= top:
        raise Error(f"f_min ({op.f_min} Hz) must be under f_max ({top} Hz).")
    limits = np.array([op.f_min, top], float)
    to_mels, to_hertz = (htk_mels, _htk_hertz) if op.mel_scale == "htk" else (_slaney_mels, _slaney_hertz)
    low, high = to_mels(limits)
    corners = to_hertz(np.linspace(low, high, op.n_mels + 2))
    filters = triangles(corners, np.fft.rfftfreq(op.n_fft, 1 / rate))
    return filters * (2 / (corners[2:] - corners[:-2]))[:, None] if op.norm == "slaney" else filters


def triangles(corners: NDArray[Any], bins: NDArray[Any]) -> NDArray[np.float64]:
    """The weight of each bin in bands that rise from one corner to the next, and fall to the one after."""
    left, peak, right = corners[:-2, None], corners[1:-1, None], corners[2:, None]
    weights: NDArray[np.float64] = np.minimum((bins - left) / (peak - left), (right - bins) / (right - peak)).clip(0)
    return weights


def htk_mels(hertz: Any) -> Any:
    """Frequencies on the mel scale of HTK and Kaldi."""
    return 2595 * np.log10(1 + hertz / 700)


def _htk_hertz(mels: Any) -> Any:
    return 700 * (10 ** (mels / 2595) - 1)


# Slaney's scale is linear up to 15 mels at 1 kHz, and above that takes 27 mels for each factor of 6.4.
def _slaney_mels(hertz: Any) -> Any:
    return np.minimum(hertz, 1000) * 0.015 + 27 * np.log(np.maximum(hertz, 1000) / 1000) / np.log(6.4)


def _slaney_hertz(mels: Any) -> Any:
    return np.minimum(mels, 15) / 0.015 * 6.4 ** (np.maximum(mels - 15, 0) / 27)
