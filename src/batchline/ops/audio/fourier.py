"""The energy spectrum of LANES frames at once, by Stockham's FFT, which needs no reordering at its end.

Frames lie across the lanes, so every step is plain vector arithmetic, and no frame's values depend on its neighbours.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from batchline.core.jit import routine
from batchline.core.vectors import Operand, machine_code
from batchline.ops.audio.lanes import COMPLEX_BYTES, REAL_BYTES, ComplexLanes, RealLanes

ROOT_BYTES = 8


def roots_of_unity(size: int) -> NDArray[np.float32]:
    """`exp(-2πik / size)` for each k, as pairs of floats."""
    return np.exp(-2j * np.pi * np.arange(size) / size).astype(np.complex64).view(np.float32)


@routine
def energy_spectrum(samples: int, spare: int, size: int, roots: int) -> int:
    """The address of the `size // 2 + 1` squared magnitudes, which is one of the first two. Both are written over.

    `samples` holds `size` real vectors if that is even, which are taken in pairs as half as many complex ones.
    Otherwise it holds complex vectors.
    """
    count = size if size % 2 else size // 2
    spectrum = _transform(samples, spare, count, roots, size // count)
    energy = samples + spare - spectrum
    for k in range(size // 2 + 1):
        if size % 2:
            _store_energy(spectrum + k * COMPLEX_BYTES, energy + k * REAL_BYTES)
        else:
            own, mirrored = k if k < count else 0, count - k if k else 0
            own, mirrored = spectrum + own * COMPLEX_BYTES, spectrum + mirrored * COMPLEX_BYTES
            _store_energy_of_pairs(own, mirrored, roots + k * ROOT_BYTES, energy + k * REAL_BYTES)
    return energy


@routine
def _transform(source: int, target: int, count: int, roots: int, root_step: int) -> int:
    """Each pass splits `done` interleaved transforms of length `left` into `radix` times as many shorter ones."""
    left, done = count, 1
    while left > 1:
        radix = 4
        if left % 4:
            radix = 2
            while left % radix:
                radix += 1
        left //= radix
        apart, step = left * done * COMPLEX_BYTES, done * COMPLEX_BYTES
        for j in range(left):
            turn = j * done * root_step * ROOT_BYTES
            for offset in range(0, step, COMPLEX_BYTES):
                first, result = source + j * step + offset, target + j * radix * step + offset
                if radix == 4:
                    _butterfly_of_4(first, apart, result, step, roots, turn)
                elif radix == 5:
                    _butterfly_of_5(first, apart, result, step, roots, turn)
                elif radix == 2:
                    _butterfly_of_2(first, apart, result, step, roots, turn)
                else:
                    _any_butterfly(first, apart, result, step, roots, turn, radix, count * root_step * ROOT_BYTES)
        source, target, done = target, source, done * radix
    return source


@routine
def _any_butterfly(
    first: int, apart: int, result: int, step: int, roots: int, turn: int, radix: int, circle: int
) -> None:
    for r in range(radix):
        angle, advance = r * turn, r * (circle // radix)
        _store_product(first, roots + angle, result + r * step)
        for t in range(1, radix):
            angle += advance - (circle if angle + advance >= circle else 0)
            _add_product(first + t * apart, roots + angle, result + r * step)


def _butterfly(radix: int) -> Callable[..., int]:
    @machine_code
    def emit(first: Operand, apart: Operand, result: Operand, step: Operand, roots: Operand, turn: Operand) -> None:
        for r, value in enumerate(_small_transform([ComplexLanes.at(first + apart * t) for t in range(radix)])):
            (value * ComplexLanes.all_of(roots + turn * r) if r else value).store(result + step * r)

    return emit


def _small_transform(values: list[ComplexLanes]) -> list[ComplexLanes]:
    """The transform as a sum of those of its interleaved parts. The compiler drops the products with 1 and -1."""
    count = len(values)
    radix = 2 if count % 2 == 0 else count
    parts = [_small_transform(values[t::radix]) if radix < count else [values[t]] for t in range(radix)]
    results = []
    for r in range(count):
        roots = np.exp(-2j * np.pi * r * np.arange(radix) / count).round(12).tolist()
        first, *others = (part[r % len(part)] * root for part, root in zip(parts, roots, strict=True))
        results.append(sum(others, first))
    return results


_butterfly_of_2, _butterfly_of_4, _butterfly_of_5 = map(_butterfly, (2, 4, 5))


@machine_code
def _store_product(value: Operand, root: Operand, result: Operand) -> None:
    (ComplexLanes.at(value) * ComplexLanes.all_of(root)).store(result)


@machine_code
def _add_product(value: Operand, root: Operand, total: Operand) -> None:
    (ComplexLanes.at(total) + ComplexLanes.at(value) * ComplexLanes.all_of(root)).store(total)


@machine_code
def _store_energy(value: Operand, result: Operand) -> None:
    _energy(ComplexLanes.at(value)).store(result)


@machine_code
def _store_energy_of_pairs(own: Operand, mirrored: Operand, root: Operand, result: Operand) -> None:
    """A bin and its mirror image give twice the transforms of the even samples, and of the odd ones."""
    a, b = ComplexLanes.at(own), ComplexLanes.at(mirrored)
    even, odd = ComplexLanes(a.real + b.real, a.imag - b.imag), ComplexLanes(a.imag + b.imag, b.real - a.real)
    (_energy(even + odd * ComplexLanes.all_of(root)) * 0.25).store(result)


def _energy(value: ComplexLanes) -> RealLanes:
    return value.real * value.real + value.imag * value.imag
