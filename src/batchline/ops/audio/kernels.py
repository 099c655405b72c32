"""The steps of a mel spectrogram before and after its FFT."""

import numpy as np

from batchline.core.jit import Floats, Ints, OutFloats, helper, kernel

REFLECT, CONSTANT, REPLICATE, CIRCULAR = range(4)  # in the order of `mel.PAD_MODES`


@kernel()
def cut_frames(samples: Floats, start: int, hop: int, pad_mode: int, window: Floats, frames: OutFloats) -> None:
    """Copy windowed frames from `start` on. They may reach past either end of `samples`, which is not empty."""
    width = len(window)
    for frame in range(len(frames) // width):
        first, target = start + frame * hop, frames[frame * width :]
        if 0 <= first <= len(samples) - width:
            source = samples[first:]
            for k in range(width):
                target[k] = source[k] * window[k]
        else:
            for k in range(width):
                target[k] = _padded(samples, first + k, pad_mode) * window[k]


@helper
def _padded(samples: Floats, index: int, mode: int) -> np.float32:
    last = len(samples) - 1
    if not 0 <= index <= last:
        if mode == CONSTANT:
            return np.float32(0)
        if mode == CIRCULAR:
            index %= last + 1
        elif mode == REFLECT and last:
            index = last - abs(last - index % (2 * last))
    return np.float32(samples[min(max(index, 0), last)])


@kernel(fastmath={"contract"})
def apply_filters(
    spectra: Floats, power: float, weights: Floats, first_bins: Ints, bin_counts: Ints, least: float, mels: OutFloats
) -> None:
    """Sum each frame's energy under each triangle. `spectra` has a real and an imaginary part for each bin.

    A matrix product would mostly multiply by zero, and would start BLAS threads inside the loader's own.
    """
    mel_count = len(first_bins)
    bins, frames = len(weights) // mel_count, len(mels) // mel_count
    # Triangles are only a few bins wide, so the inner loops run across frames, where they vectorise.
    energy, total = np.empty((bins, frames), np.float32), np.empty(frames, np.float32)
    for frame in range(frames):
        parts = spectra[2 * bins * frame :]
        for k in range(bins):
            squared = parts[2 * k] * parts[2 * k] + parts[2 * k + 1] * parts[2 * k + 1]
            energy[k, frame] = squared if power == 2 else np.sqrt(squared) if power == 1 else squared ** (power / 2)
    for mel in range(mel_count):
        total[:] = 0
        for k in range(first_bins[mel], first_bins[mel] + bin_counts[mel]):
            weight, row = weights[mel * bins + k], energy[k]
            for frame in range(frames):
                total[frame] += weight * row[frame]
        for frame in range(frames):
            mels[frame * mel_count + mel] = max(total[frame], least)
