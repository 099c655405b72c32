"""Ops on audio. Each tells its output's length without decoding, which buckets rely on."""

from batchline.ops.audio.augment import AddNoise, SpecAugment, Speed
from batchline.ops.audio.mel import MelSpectrogram
from batchline.ops.audio.speech import Fbank, WhisperMel
from batchline.ops.audio.waveform import Mono, RandomClip, Resample

__all__ = [
    "AddNoise",
    "Fbank",
    "MelSpectrogram",
    "Mono",
    "RandomClip",
    "Resample",
    "SpecAugment",
    "Speed",
    "WhisperMel",
]
