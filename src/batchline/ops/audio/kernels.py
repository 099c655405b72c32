"""The kernels that make the mel features of a whole batch, and scale them for Whisper."""

import numpy as np
from numpy.typing import NDArray

from batchline.core.jit import Floats, Ints, OutFloats, kernel, routine
from batchline.core.vectors import Operand, address_of, fill_64_bytes, machine_code
from batchline.ops.audio.fourier import energy_spectrum
from batchline.ops.audio.lanes import LANES, REAL_BYTES, RealLanes, aligned_zeros

PAD_MODES = ("reflect", "constant", "replicate", "circular", "symmetric")  # the last is Kaldi's alone
REFLECT, CONSTANT, REPLICATE, CIRCULAR, SYMMETRIC = range(5)
PREEMPHASIS, FRAME_WIDTH, FLOOR, LOG_OF_FLOOR = range(0, 16, 4)  # where each lies in `numbers`, in bytes


def working_memory(n_fft: int, n_mels: int) -> NDArray[np.float32]:
    """The three areas that `mel_frames` works in."""
    return aligned_zeros(3 * LANES * (max(n_fft * (1 + n_fft % 2), n_mels) + LANES))


@kernel()
def mel_frames(
    samples: Floats, starts: Ints, ends: Ints, zeros_before: int, totals: Ints,
    window: Floats, hop: int, first_start: int, pad_mode: int, is_emphasised: bool,
    roots: Floats, power: float, weights: Floats, first_bins: Ints, bin_counts: Ints, numbers: Floats,
    counts: Ints, bounds: Ints, filler: float, work: OutFloats, out: OutFloats,
) -> None:  # fmt: skip
    """Write `counts[i]` frames of the clip `samples[starts[i] : ends[i]]` from frame `bounds[i]` on, then the filler.

    `MelAnalysis` describes the other arguments.
    """
    n_fft, n_mels, width, area = len(roots) // 2, len(first_bins), len(window), len(work) // 3
    padded_width = -(-width // LANES) * LANES
    rows = address_of(work)  # a frame to a row
    first_area, second_area = rows + 4 * area, rows + 8 * area  # a frame to a lane
    for i in range(len(starts)):
        clip = samples[starts[i] : ends[i]]
        for frame in range(0, counts[i], LANES):
            used, start = min(LANES, counts[i] - frame), first_start + frame * hop - zeros_before
            source, apart = address_of(clip) + 4 * start, 4 * hop
            if start < 0 or start + (LANES - 1) * hop + padded_width > len(clip):
                source, apart = rows, 4 * padded_width
                for lane in range(used):
                    row = work[lane * padded_width : lane * padded_width + width]
                    _copy_frame(clip, start + lane * hop, zeros_before, totals[i], pad_mode, row)
            for k in range(0, width, LANES):
                _transpose(source + 4 * k, apart, second_area + k * REAL_BYTES, REAL_BYTES)
            _weigh(second_area, first_area, window, n_fft, is_emphasised, address_of(numbers), rows)

            energy = energy_spectrum(first_area, second_area, n_fft, address_of(roots))
            if power != 2:
                values = work[(energy - rows) // 4 :]
                for k in range((n_fft // 2 + 1) * LANES):
                    values[k] = np.sqrt(values[k]) if power == 1 else values[k] ** (power / 2)
            mels = first_area + second_area - energy
            _sum_bands(energy, address_of(weights), first_bins, bin_counts, mels)
            for mel in range(n_mels if numbers[FLOOR // 4] else 0):
                _take_log(mels + mel * REAL_BYTES, address_of(numbers))

            padded_mels = -(-n_mels // LANES) * LANES
            for mel in range(0, n_mels, LANES):
                _transpose(mels + mel * REAL_BYTES, REAL_BYTES, rows + 4 * mel, 4 * padded_mels)
            for lane in range(used):
                found, target = work[lane * padded_mels :], out[(bounds[i] + frame + lane) * n_mels :]
                for mel in range(n_mels):
                    target[mel] = found[mel]
        rest = out[(bounds[i] + counts[i]) * n_mels : bounds[i + 1] * n_mels]
        for k in range(len(rest)):
            rest[k] = filler


@routine
def _copy_frame(clip: Floats, start: int, zeros_before: int, total: int, pad_mode: int, row: OutFloats) -> None:
    """A frame that may reach past the clip, and past the zeros around it. `start` counts from the clip's."""
    if 0 <= start <= len(clip) - len(row):
        inside = clip[start:]
        for k in range(len(row)):
            row[k] = inside[k]
        return
    for k in range(len(row)):
        index, last = start + zeros_before + k, total - 1
        if not 0 <= index <= last and pad_mode != CONSTANT:
            if pad_mode == CIRCULAR:
                index %= total
            elif pad_mode == SYMMETRIC:
                index = min(index % (2 * total), 2 * total - 1 - index % (2 * total))
            elif pad_mode == REFLECT and last:
                index = last - abs(last - index % (2 * last))
            index = min(max(index, 0), last)
        row[k] = clip[index - zeros_before] if 0 <= index - zeros_before < len(clip) else 0


@routine
def _weigh(frames: int, out: int, window: Floats, n_fft: int, is_emphasised: bool, numbers: int, total: int) -> None:
    """Window the frames and fill them up with zeros, as `energy_spectrum` takes them. `total` is room for a vector."""
    step, weights = REAL_BYTES * (1 + n_fft % 2), address_of(window)
    for at in range(0 if n_fft % 2 else len(window) * step, n_fft * step, REAL_BYTES):
        fill_64_bytes(out + at, 0)
    if not is_emphasised:
        for k in range(len(window)):
            _store_product(frames + k * REAL_BYTES, weights + 4 * k, out + k * step)
        return
    fill_64_bytes(total, 0)
    for k in range(0, len(window) - 3, 4):  # four at a time, since each sum waits for the one before
        _add_four(frames + k * REAL_BYTES, total)
    for k in range(len(window) // 4 * 4, len(window)):
        _add(frames + k * REAL_BYTES, total)
    _divide(total, numbers + FRAME_WIDTH)
    for k in range(len(window)):
        before = frames + max(k - 1, 0) * REAL_BYTES
        _store_emphasised(frames + k * REAL_BYTES, before, total, numbers, weights + 4 * k, out + k * step)


@routine
def _sum_bands(energy: int, weights: int, first_bins: Ints, bin_counts: Ints, mels: int) -> None:
    """`weights` holds only those that are not zero, band after band."""
    for mel in range(len(first_bins)):
        fill_64_bytes(mels + mel * REAL_BYTES, 0)
        for k in range(first_bins[mel], first_bins[mel] + bin_counts[mel]):
            _add_product(energy + k * REAL_BYTES, weights, mels + mel * REAL_BYTES)
            weights += 4


@machine_code
def _transpose(source: Operand, source_step: Operand, target: Operand, target_step: Operand) -> None:
    lines, half = [(source + source_step * line).load(32, LANES) for line in range(LANES)], LANES // 2
    zips = [[side + start + lane for lane in range(half) for side in (0, LANES)] for start in (0, half)]
    for _ in range(4):  # four perfect shuffles transpose sixteen lines
        lines = [lines[line].picked(picks, lines[line + half]) for line in range(half) for picks in zips]
    for number, line in enumerate(lines):
        (target + target_step * number).store(line)


@machine_code
def _add(value: Operand, total: Operand) -> None:
    (RealLanes.at(total) + RealLanes.at(value)).store(total)


@machine_code
def _add_four(first: Operand, total: Operand) -> None:
    a, b, c, d = (RealLanes.at(first + k * REAL_BYTES) for k in range(4))
    (RealLanes.at(total) + ((a + b) + (c + d))).store(total)


@machine_code
def _store_product(value: Operand, weight: Operand, result: Operand) -> None:
    (RealLanes.at(value) * RealLanes.all_of(weight)).store(result)


@machine_code
def _add_product(value: Operand, weight: Operand, total: Operand) -> None:
    (RealLanes.at(total) + RealLanes.at(value) * RealLanes.all_of(weight)).store(total)


@machine_code
def _divide(value: Operand, divisor: Operand) -> None:
    (RealLanes.at(value) / RealLanes.all_of(divisor)).store(value)


@machine_code
def _store_emphasised(
    value: Operand, before: Operand, mean_at: Operand, numbers: Operand, weight: Operand, result: Operand
) -> None:
    mean = RealLanes.at(mean_at)
    emphasised = RealLanes.at(value) - mean - (RealLanes.at(before) - mean) * RealLanes.all_of(numbers + PREEMPHASIS)
    (emphasised * RealLanes.all_of(weight)).store(result)


@machine_code
def _take_log(value: Operand, numbers: Operand) -> None:
    RealLanes.at(value).log(RealLanes.all_of(numbers + FLOOR), RealLanes.all_of(numbers + LOG_OF_FLOOR)).store(value)


@kernel()
def scale_for_whisper(mels: Floats, starts: Ints, ends: Ints, peaks: Floats, frames: int, out: OutFloats) -> None:
    """Turn each clip's natural logarithms into `(n_mels, frames)`, down to 80 dB below its peak."""
    n_mels, quarter_decade = len(out) // (len(starts) * frames), np.float32(0.25 / np.log(10))
    for i in range(len(starts)):
        clip, count = mels[starts[i] * n_mels :], ends[i] - starts[i]
        least = max(peaks[i] * quarter_decade - np.float32(1), np.float32(-1.5))  # the second is silence
        for mel in range(n_mels):
            row = out[(i * n_mels + mel) * frames : (i * n_mels + mel + 1) * frames]
            for frame in range(count):
                row[frame] = max(clip[frame * n_mels + mel] * quarter_decade + np.float32(1), least)
            rest = row[count:]
            for frame in range(len(rest)):
                rest[frame] = least
