"""Resampling by a ratio of small whole numbers, which is how `Speed` works."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchline.codecs.audio.clips import FLOAT32, as_floats
from batchline.core.jit import Floats, Ints, OutFloats, kernel, routine
from batchline.core.vectors import Operand, address_of, copy_64_bytes, fill_64_bytes, machine_code
from batchline.ops.audio.lanes import LANES, REAL_BYTES, RealLanes, aligned_zeros

# A sinc under a Kaiser window, which passes nine tenths of the band and is 80 dB down at its edge.
SINC_TAPS, SINC_CUTOFF, KAISER_BETA = 96, 0.946, 7.86
PERIODS_AT_ONCE = TAPS_AT_ONCE = 8
LONGEST_JOINED_PERIOD = 256


class _Polyphase(NamedTuple):
    """The weights repeat with each `taken` samples, which give `given` results. Those are made LANES at a time."""

    taken: int
    given: int
    margin: int  # the zeros before a clip
    starts: Ints  # the first sample that each vector of results depends on
    weights: NDArray[np.float32]  # (vectors, taps, LANES)


def resampled(clip: NDArray[Any], down: int, up: int, frames: int) -> NDArray[np.float32]:
    """`up` frames for each `down` of the clip. The filter's ringing never takes a clip past full scale."""
    if clip.ndim == 2:
        return np.stack([resampled(channel, down, up, frames) for channel in as_floats(clip).T], 1)
    taken, given, margin, starts, weights = _polyphase(down, up)
    periods = math.ceil(frames / (given * PERIODS_AT_ONCE)) * PERIODS_AT_ONCE
    padded = np.empty(max(periods * taken + starts[-1] + weights.shape[1], margin + len(clip)), FLOAT32)
    padded[:margin] = padded[margin + len(clip) :] = 0
    as_floats(clip, padded[margin : margin + len(clip)])
    out = np.empty(periods * given + LANES, FLOAT32)
    filter_periods(padded, weights.reshape(-1), starts, taken, given, periods, out)
    return out[:frames]


@functools.lru_cache(64)
def _polyphase(down: int, up: int) -> _Polyphase:
    given = whole if (whole := math.lcm(up, LANES)) <= LONGEST_JOINED_PERIOD else up
    stretch = max(down / up, 1)
    reach, results = SINC_TAPS * stretch / 2, np.arange(math.ceil(given / LANES) * LANES).reshape(-1, 1, LANES)
    margin, starts = math.ceil(reach), results[:, 0, 0] * down // up
    taps = math.ceil((2 * margin + LANES * down / up + 1) / TAPS_AT_ONCE) * TAPS_AT_ONCE
    offsets = ((starts[:, None, None] + np.arange(taps)[:, None] - margin) * up - results * down) / up
    window = np.i0(KAISER_BETA * np.sqrt((1 - (offsets / reach) ** 2).clip(0))) * (abs(offsets) < reach)
    filters = np.sinc(offsets * SINC_CUTOFF / stretch) * window
    weights = aligned_zeros(filters.size).reshape(filters.shape)
    weights[:] = filters / filters.sum(1, keepdims=True)
    return _Polyphase(given * down // up, given, margin, starts, weights)


@kernel()
def filter_periods(
    samples: Floats, weights: Floats, starts: Ints, taken: int, given: int, periods: int, out: OutFloats
) -> None:
    """A period's last vector may reach into the next period, whose first results it repeats exactly."""
    taps, totals = len(weights) // (len(starts) * LANES), np.empty(PERIODS_AT_ONCE * LANES, np.float32)
    for period in range(0, periods, PERIODS_AT_ONCE):
        for vector in range(len(starts)):
            source = address_of(samples) + 4 * (period * taken + starts[vector])
            for own in range(PERIODS_AT_ONCE):
                fill_64_bytes(address_of(totals) + own * REAL_BYTES, 0)
            for tap in range(0, taps, TAPS_AT_ONCE):
                row = address_of(weights) + (vector * taps + tap) * REAL_BYTES
                _add_taps(source + 4 * tap, 4 * taken, row, address_of(totals))
            for own in range(PERIODS_AT_ONCE):
                copy_64_bytes(
                    address_of(totals[own * LANES :]), address_of(out) + 4 * ((period + own) * given + vector * LANES)
                )
    results = out[: periods * given]
    if _is_past_full_scale(results) and not _is_past_full_scale(samples):
        for k in range(len(results)):
            results[k] = min(max(results[k], np.float32(-1)), np.float32(1))


@machine_code
def _add_taps(samples: Operand, period_bytes: Operand, weights: Operand, totals: Operand) -> None:
    sums = [RealLanes.at(totals + own * REAL_BYTES) for own in range(PERIODS_AT_ONCE)]
    for tap in range(TAPS_AT_ONCE):
        row = RealLanes.at(weights + tap * REAL_BYTES)
        sums = [
            total + row * RealLanes.all_of(samples + period_bytes * own + 4 * tap) for own, total in enumerate(sums)
        ]
    for own, total in enumerate(sums):
        total.store(totals + own * REAL_BYTES)


@routine
def _is_past_full_scale(samples: Floats) -> bool:
    is_past = False
    for k in range(len(samples)):
        is_past |= abs(samples[k]) > np.float32(1)
    return is_past
