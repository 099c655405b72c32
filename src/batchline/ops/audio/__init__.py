"""Ops on audio. Each tells its output's length without decoding, which buckets rely on."""

from batchline.ops.audio.mel import MelSpectrogram
from batchline.ops.audio.waveform import Mono, RandomClip, Resample

__all__ = ["MelSpectrogram", "Mono", "RandomClip", "Resample"]
