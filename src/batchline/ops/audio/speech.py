"""The features that speech models take: Whisper's log-mels, and Kaldi's filter banks."""

import functools
import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.codecs.audio.clips import FLOAT32, Clip, RaggedClips, ragged_clips
from batchline.core import buffers
from batchline.core.errors import Error, RecordError, unknown_name, whole_number
from batchline.core.field import Field
from batchline.ops.audio.base import number_within
from batchline.ops.audio.kernels import scale_for_whisper
from batchline.ops.audio.mel import MelAnalysis, MelOp, MelSpectrogram, htk_mels, mel_analysis, triangles

WHISPER_RATE, WHISPER_HOP, WHISPER_FFT, WHISPER_FRAMES = 16_000, 160, 400, 3000
WHISPER_SAMPLES = WHISPER_FRAMES * WHISPER_HOP
KALDI_FLOOR = float(np.finfo(np.float32).eps)
_WINDOWS: dict[str, Callable[[int], NDArray[Any]]] = {
    "povey": lambda width: np.hanning(width) ** 0.85,
    "hamming": np.hamming,
    "hanning": np.hanning,
    "blackman": np.blackman,
    "rectangular": np.ones,
}
_TOO_LONG = (
    "{:g} s long, and Whisper takes 30 s. The rest would be lost, and the transcript would no longer match. Cut it "
    "into segments, keep the first 30 s with bl.WhisperMel(truncate=True), or take any 30 s with bl.RandomClip(30)."
)


@dataclass(frozen=True)
class WhisperMel(MelOp):
    """Turn mono audio at 16 kHz into Whisper's input, `(n_mels, 3000)`. Silence fills a clip up to 30 seconds.

    Args:
        n_mels: 80, or 128 for large-v3 and turbo.
        truncate: Keep the first 30 seconds of a longer clip, which is otherwise a bad record.
        sample_rate: 16000, for arrays that state no rate.

    >>> ds = bl.Dataset({"audio": np.zeros((5, 16000), np.float32)})
    >>> ds.map(audio=bl.WhisperMel(sample_rate=16000))
    Dataset(5 rows; audio: array float32 (80, 3000))
    """

    n_mels: int = 80
    _: KW_ONLY
    truncate: bool = False
    sample_rate: int | None = None

    def __post_init__(self) -> None:
        if whole_number("WhisperMel's n_mels", self.n_mels, 1) > WHISPER_FFT // 2:
            raise Error(f"WhisperMel's n_mels is 80, or 128 for large-v3 and turbo, not {self.n_mels}.")

    def output(self, field: Field) -> Field:
        if (rate := self.rate_of(field)) != WHISPER_RATE:
            given = "" if field.rate else f", source_rate={rate}"
            raise Error(f"the clips are at {rate} Hz. Put bl.Resample({WHISPER_RATE}{given}) before it.")
        if (frames := field.shape[0] or 0) > WHISPER_SAMPLES and not self.truncate:
            raise Error(f"each clip is {_TOO_LONG.format(frames / rate)}")
        return Field("array", FLOAT32, (self.n_mels, WHISPER_FRAMES), channels_first=True)

    def features(self, clips: list[Clip], rate: int) -> NDArray[np.float32]:
        for clip in () if self.truncate else clips:
            if len(clip.stored) > WHISPER_SAMPLES:
                raise RecordError(f"{clip.where()} is {_TOO_LONG.format(len(clip.stored) / rate)}")
        batch = ragged_clips([clip.stored[:WHISPER_SAMPLES] for clip in clips], ())
        # Later frames hold only silence, whose value is known.
        counts = np.minimum((batch.lengths + WHISPER_FFT // 2) // WHISPER_HOP + 1, WHISPER_FRAMES)
        op = MelSpectrogram(
            n_fft=WHISPER_FFT, hop_length=WHISPER_HOP, n_mels=self.n_mels, norm="slaney", mel_scale="slaney", log=True
        )
        mels = mel_analysis(op, rate).mels(batch, counts, 0, np.full(len(clips), WHISPER_SAMPLES), "op WhisperMel")
        out = buffers.empty((len(clips), self.n_mels, WHISPER_FRAMES), FLOAT32)
        values = mels.data.reshape(-1)
        peaks = np.maximum.reduceat(values, mels.starts * self.n_mels)
        scale_for_whisper(values, mels.starts, mels.ends, peaks, WHISPER_FRAMES, out.reshape(-1))
        return out


@dataclass(frozen=True)
class Fbank(MelOp):
    """Turn mono audio into Kaldi's log filter banks, `(frames, n_mels)`, without dither. The options are Kaldi's.

    Args:
        n_mels: The number of bands.
        frame_length: In milliseconds.
        frame_shift: The milliseconds from one frame to the next.
        low_freq: The lowest frequency, in Hz.
        high_freq: The highest frequency. If 0 or less, it counts from half the rate.
        preemphasis_coefficient: The share of each sample that is taken from the next.
        window_type: "povey", "hamming", "hanning", "blackman" or "rectangular".
        snip_edges: Give only frames that lie within the clip. Otherwise it is mirrored at its ends.
        scale: What full scale counts as. Kaldi reads 16-bit integers; lhotse takes 1.
        sample_rate: The rate of arrays that state none. It never resamples.

    >>> ds = bl.Dataset({"audio": np.zeros((5, 16000), np.float32)})
    >>> ds.map(audio=bl.Fbank(sample_rate=16000))
    Dataset(5 rows; audio: array float32 (98, 80))
    """

    n_mels: int = 80
    _: KW_ONLY
    frame_length: float = 25.0
    frame_shift: float = 10.0
    low_freq: float = 20.0
    high_freq: float = 0.0
    preemphasis_coefficient: float = 0.97
    window_type: str = "povey"
    snip_edges: bool = True
    scale: float = 32768.0
    sample_rate: int | None = None

    def __post_init__(self) -> None:
        whole_number("Fbank's n_mels", self.n_mels, 1)
        if self.sample_rate is not None:
            whole_number("Fbank's sample_rate", self.sample_rate, 1)
        for name in "frame_length", "frame_shift":
            number_within(f"Fbank's {name}, in milliseconds,", getattr(self, name), 1, 10_000)
        number_within("Fbank's low_freq", self.low_freq, 0, math.inf)
        number_within("Fbank's high_freq", self.high_freq, -math.inf, math.inf)
        number_within("Fbank's preemphasis_coefficient", self.preemphasis_coefficient, 0, 1)
        number_within("Fbank's scale", self.scale, 1, 2**31)
        if self.window_type not in _WINDOWS:
            raise unknown_name("window_type", self.window_type, _WINDOWS)

    def output(self, field: Field) -> Field:
        rate = self.rate_of(field)
        width, hop = self._width_and_hop(rate)
        if not self.low_freq < (top := self._top(rate)) <= rate / 2:
            raise Error(f"its bands must lie between 0 and {rate / 2:g} Hz, not from {self.low_freq:g} to {top:g}.")
        if width < 2 or hop < 1:
            raise Error(f"at {rate} Hz its frames hold too few samples. Raise frame_length and frame_shift.")
        if self.n_mels > width:
            raise Error(f"a frame of {width} samples cannot fill {self.n_mels} bands. Ask for fewer: bl.Fbank(80).")
        shape = None if field.shape[0] is None else int(self.lengths(field.shape[0], rate)), self.n_mels
        return Field("array", FLOAT32, shape, filler=float(np.log(np.float32(KALDI_FLOOR))), frame_rate=rate / hop)

    def lengths(self, frames: Any, rates: Any, seeds: Any = None) -> Any:
        width, hop = self._width_and_hop(np.where(rates, rates, self.sample_rate or 0))
        hop = np.maximum(hop, 1)  # an unreadable clip has no rate
        counts = (frames - width) // hop + 1 if self.snip_edges else (frames + hop // 2) // hop
        return np.maximum(counts, 0) * (frames > 0)

    def features(self, clips: list[Clip], rate: int) -> RaggedClips:
        batch = ragged_clips([clip.stored for clip in clips], ())
        return _kaldi_analysis(self, rate).mels(batch, self.lengths(batch.lengths, rate), 0, batch.lengths, "op Fbank")

    def _width_and_hop(self, rates: Any) -> tuple[Any, Any]:
        return np.int64(rates * self.frame_length / 1000), np.int64(rates * self.frame_shift / 1000)

    def _top(self, rate: int) -> float:
        return self.high_freq if self.high_freq > 0 else rate / 2 + self.high_freq


@functools.lru_cache(32)
def _kaldi_analysis(op: Fbank, rate: int) -> MelAnalysis:
    width, hop = map(int, op._width_and_hop(rate))
    n_fft = 1 << (width - 1).bit_length()
    # Kaldi's triangles are straight on the mel scale, where others are straight in hertz.
    corners = np.linspace(htk_mels(op.low_freq), htk_mels(op._top(rate)), op.n_mels + 2)
    filters = triangles(corners, htk_mels(np.fft.rfftfreq(n_fft, 1 / rate)))
    window, start = _WINDOWS[op.window_type](width) * op.scale, 0 if op.snip_edges else hop // 2 - width // 2
    return MelAnalysis(
        window, n_fft, filters, hop, start, "symmetric", KALDI_FLOOR, preemphasis=op.preemphasis_coefficient
    )
