"""Vectors of floats for `@machine_code`."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from batchline.core.vectors import Operand

LANES = 16
REAL_BYTES, COMPLEX_BYTES = 4 * LANES, 8 * LANES
_FUSED = ("contract",)


def aligned_zeros(size: int) -> NDArray[np.float32]:
    """Floats that begin at a cache line, since a vector that straddles two is slow to load."""
    memory = np.zeros(size + LANES, np.float32)
    return memory[-memory.ctypes.data % REAL_BYTES // 4 :][:size]


class RealLanes:
    """LANES float32 values in the code that is being emitted."""

    def __init__(self, bits: Operand, value: Any = None) -> None:
        from llvmlite import ir

        self._like, self.builder = bits, bits.builder
        self.value = value or self.builder.bitcast(bits.value, ir.VectorType(ir.FloatType(), LANES))

    @classmethod
    def at(cls, address: Operand) -> Self:
        """The vector at an address."""
        return cls(address.load(32, LANES))

    @classmethod
    def all_of(cls, address: Operand) -> Self:
        """The one float at an address, in every lane."""
        return cls(address.load(32).repeated(LANES))

    @property
    def bits(self) -> Operand:
        """The same bits as integers."""
        like = self._like
        return Operand(self.builder, self.builder.bitcast(self.value, like.value.type), like.vector_bytes)

    def store(self, address: Operand) -> None:
        address.store(self.bits)

    def __add__(self, other: Self | float) -> Self:
        return self._apply("fadd", other)

    def __sub__(self, other: Self | float) -> Self:
        return self._apply("fsub", other)

    def __mul__(self, other: Self | float) -> Self:
        return self._apply("fmul", other)

    def __truediv__(self, other: Self | float) -> Self:
        return self._apply("fdiv", other)

    def log(self, floor: Self, log_of_floor: Self) -> Self:
        """The natural logarithm of the greater of each value and `floor`, to about a unit in the last place."""
        # The value is 2^exponent times a mantissa from √½ to √2, whose logarithm is 2 atanh((m - 1) / (m + 1)).
        exponent = (self.bits - int(np.float32(0.5**0.5).view(np.int32))) >> 23
        mantissa = type(self)(self.bits - (exponent << 23))
        ratio = (mantissa - 1) / (mantissa + 1)
        square = ratio * ratio
        series = ratio * ((((square * (2 / 9) + 2 / 7) * square + 2 / 5) * square + 2 / 3) * square + 2)
        whole = type(self)(self._like, self.builder.sitofp(exponent.value, self.value.type))
        logarithm = whole * np.log(2) + series + self * 0  # the last term passes on a NaN
        is_low = self.builder.fcmp_ordered("<=", self.value, floor.value)
        return type(self)(self._like, self.builder.select(is_low, log_of_floor.value, logarithm.value))

    def _apply(self, instruction: str, other: Self | float) -> Self:
        second = other.value if isinstance(other, RealLanes) else self.value.type([float(np.float32(other))] * LANES)
        return type(self)(self._like, getattr(self.builder, instruction)(self.value, second, flags=_FUSED))


class ComplexLanes:
    """LANES complex values, which lie in memory as their real parts and then their imaginary parts."""

    def __init__(self, real: RealLanes, imag: RealLanes) -> None:
        self.real, self.imag = real, imag

    @classmethod
    def at(cls, address: Operand) -> Self:
        """The vector at an address."""
        return cls(RealLanes.at(address), RealLanes.at(address + REAL_BYTES))

    @classmethod
    def all_of(cls, address: Operand) -> Self:
        """The one complex64 at an address, in every lane."""
        return cls(RealLanes.all_of(address), RealLanes.all_of(address + 4))

    def store(self, address: Operand) -> None:
        self.real.store(address)
        self.imag.store(address + REAL_BYTES)

    def __add__(self, other: Self) -> Self:
        return type(self)(self.real + other.real, self.imag + other.imag)

    def __mul__(self, other: Self | complex) -> Self:
        if isinstance(other, complex) and not other.imag:
            return type(self)(self.real * other.real, self.imag * other.real)
        if isinstance(other, complex) and not other.real:
            return type(self)(self.imag * -other.imag, self.real * other.imag)
        return type(self)(
            self.real * other.real - self.imag * other.imag, self.real * other.imag + self.imag * other.real
        )
