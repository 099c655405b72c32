"""The steps of a mel spectrogram before and after its FFT."""

import numpy as np

from batchline.core.jit import Floats, Ints, OutFloats, kernel


@kernel()
def cut_frames(samples: Floats, hop: int, window: Floats, frames: OutFloats) -> None:
    width = len(window)
    for frame in range(len(frames) // width):
        source, target = samples[frame * hop :], frames[frame * width :]
        for k in range(width):
            target[k] = source[k] * window[k]


@kernel(fastmath={"contract"})
def apply_filters(
    spectra: Floats, power: float, weights: Floats, first_bins: Ints, bin_counts: Ints, mels: OutFloats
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
            energy[k, frame] = (
                squared if power == 2 else np.sqrt(squared) if power == 1 else squared ** np.float32(power / 2)
            )
    for mel in range(mel_count):
        total.fill(0)
        for k in range(first_bins[mel], first_bins[mel] + bin_counts[mel]):
            weight, row = weights[mel * bins + k], energy[k]
            for frame in range(frames):
                total[frame] += weight * row[frame]
        for frame in range(frames):
            mels[frame * mel_count + mel] = total[frame]
