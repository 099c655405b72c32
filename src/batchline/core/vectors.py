"""Integers and vectors at addresses, for kernels: portable machine code that is written with Python's operators.

A function marked `@machine_code` runs once, while a kernel that calls it is compiled. Its arguments are `Operand`s,
and each operation on them emits an instruction. Nothing here checks an address, and none need be aligned.
"""

import inspect
from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from batchline.core.jit import register_later

WIDEST_VECTOR_BYTES = 64


class Operand:
    """An integer, or a vector of integers, in the code that is being emitted. Arithmetic wraps round."""

    def __init__(self, builder: Any, value: Any, vector_bytes: int) -> None:
        self.builder, self.value = builder, value
        self.vector_bytes = vector_bytes  # the size of the processor's vector registers
        self.lanes: int | None = getattr(value.type, "count", None)
        self.bits: int = (value.type.element if self.lanes else value.type).width

    def load(self, bits: int, lanes: int | None = None) -> Self:
        """The integer, or the vector of them, at this address."""
        pointer = self.builder.inttoptr(self.value, _type(bits, lanes).as_pointer())
        return self._new(self.builder.load(pointer, align=1))

    def store(self, operand: Self) -> None:
        """Write `operand` at this address."""
        self.builder.store(operand.value, self.builder.inttoptr(self.value, operand.value.type.as_pointer()), align=1)

    def prefetch(self) -> None:
        """Ask for the memory at this address, which need not be valid."""
        from llvmlite import ir

        pointer = self.builder.inttoptr(self.value, _type(8).as_pointer())
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, *[_type(32)] * 3])
        for_reading, keep_close, data = map(_type(32), (0, 3, 1))
        function = self.builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        self.builder.call(function, [pointer, for_reading, keep_close, data])

    def signed(self, bits: int) -> Self:
        """In integers of another size: extended by the sign, or cut."""
        convert = self.builder.sext if bits > self.bits else self.builder.trunc
        return self._new(convert(self.value, _type(bits, self.lanes)))

    def unsigned(self, bits: int) -> Self:
        """In wider integers, extended by zeros."""
        return self._new(self.builder.zext(self.value, _type(bits, self.lanes)))

    def viewed(self, bits: int) -> Self:
        """The same bits as a vector of integers of another size."""
        return self._new(self.builder.bitcast(self.value, _type(bits, self.bits * (self.lanes or 1) // bits)))

    def picked(self, lanes: Iterable[int], following: Self | None = None) -> Self:
        """A vector of the chosen lanes. The numbers go on from this vector's lanes into those of `following`."""
        picks = list(lanes)
        return self._new(
            self.builder.shuffle_vector(self.value, (following or self).value, _type(32, len(picks))(picks))
        )

    def repeated(self, lanes: int) -> Self:
        """A vector with this integer in every lane."""
        return self.viewed(self.bits).picked([0] * lanes)

    def clamped(self, low: int, high: int) -> Self:
        raised = self._where("<", low, self._like(low))
        return raised._where(">", high, self._like(high))

    def lanes_equal_to(self, number: int) -> Self:
        """A 64-bit integer in which bit `n` tells whether lane `n` holds `number`."""
        flags = self.builder.icmp_signed("==", self.value, self._like(number))
        return self._new(self.builder.bitcast(flags, _type(self.lanes or 1))).unsigned(64)

    def leading_zeros(self) -> Self:
        return self._new(self.builder.ctlz(self.value, _type(1)(False)))

    def trailing_zeros(self) -> Self:
        return self._new(self.builder.cttz(self.value, _type(1)(False)))

    def bytes_reversed(self) -> Self:
        return self._new(self.builder.bswap(self.value))

    def shifted_down(self, count: Self | int) -> Self:
        """`>>` that shifts in zeros, where the operator repeats the sign."""
        return self._apply("lshr", count)

    def __abs__(self) -> Self:
        return self._where("<", 0, self.builder.sub(self._like(0), self.value))

    def __add__(self, other: Self | int) -> Self:
        return self._apply("add", other)

    def __sub__(self, other: Self | int) -> Self:
        return self._apply("sub", other)

    def __mul__(self, other: Self | int) -> Self:
        return self._apply("mul", other)

    def __lshift__(self, other: Self | int) -> Self:
        return self._apply("shl", other)

    def __rshift__(self, other: Self | int) -> Self:
        return self._apply("ashr", other)

    def __and__(self, other: Self | int) -> Self:
        return self._apply("and_", other)

    def __or__(self, other: Self | int) -> Self:
        return self._apply("or_", other)

    def constant(self, number: int) -> Self:
        """`number`, as an operand of this one's type."""
        return self._new(self._like(number))

    def _apply(self, instruction: str, other: Self | int) -> Self:
        second = self._like(other) if isinstance(other, int) else other.value
        return self._new(getattr(self.builder, instruction)(self.value, second))

    def _where(self, comparison: str, number: int, instead: Any) -> Self:
        is_met = self.builder.icmp_signed(comparison, self.value, self._like(number))
        return self._new(self.builder.select(is_met, instead, self.value))

    def _like(self, number: int) -> Any:
        return self.value.type([number] * self.lanes if self.lanes else number)

    def _new(self, value: Any) -> Self:
        return type(self)(self.builder, value, self.vector_bytes)


def machine_code(function: Callable[..., Operand | None]) -> Callable[..., int]:
    """Let kernels call `function` with integers. It is emitted in place, and gives its 64-bit result or else 0."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = function(*(Operand(builder, value, _vector_bytes(context)) for value in arguments))
        return result.value if result else _type(64)(0)

    _define(function, _integers, emit)
    return function  # type: ignore[return-value]


def _integers(types: Any, *given: Any) -> Any:
    return types.int64(*[types.int64] * len(given))


def _define(function: Callable[..., Any], signature: Callable[..., Any], emit: Callable[..., Any]) -> None:
    def register() -> None:
        from numba import extending, types

        def typer(*given: Any) -> Any:
            return signature(types, *given)

        typer.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
        extending.type_callable(function)(lambda _: typer)
        extending.lower_builtin(function, types.VarArg(types.Any))(emit)

    register_later(function, register)


def _type(bits: int, lanes: int | None = None) -> Any:
    from llvmlite import ir

    return ir.VectorType(ir.IntType(bits), lanes) if lanes else ir.IntType(bits)


def _vector_bytes(context: Any) -> int:
    features = context.codegen().magic_tuple()[2].split(",")
    return WIDEST_VECTOR_BYTES if "+avx512bw" in features else 32 if "+avx2" in features else 16


def address_of(array: NDArray[Any]) -> int:
    """The address of an array's first element."""
    raise TypeError("Only a kernel can call address_of.")


def record_at(address: int, dtype: np.dtype[np.void]) -> Any:
    """The record of this structured dtype that lies at an address."""
    raise TypeError("Only a kernel can call record_at.")


def rarely(condition: bool) -> bool:
    """The condition, with word to the compiler that it is seldom true."""
    return condition


def call(function: int, argument: int) -> int:
    """Call the C function at an address, such as a `Kernel.address`, which takes and returns one integer."""
    raise TypeError("Only a kernel can call a function by its address.")


def call_with_three(function: int, first: int, second: int, third: int) -> int:
    """`call`, for a function of three integers."""
    raise TypeError("Only a kernel can call a function by its address.")


def _emit_address_of(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.ptrtoint(context.make_array(signature.args[0])(context, builder, arguments[0]).data, _type(64))


def _emit_record_at(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))


def _emit_rarely(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    from llvmlite import ir

    expect = builder.module.declare_intrinsic("llvm.expect", [_type(1)], ir.FunctionType(_type(1), [_type(1)] * 2))
    return builder.call(expect, [arguments[0], _type(1)(False)])


def _emit_call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    from llvmlite import ir

    kind = ir.FunctionType(_type(64), [_type(64)] * len(arguments[1:]))
    return builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), arguments[1:])


_define(address_of, lambda types, array: types.int64(array), _emit_address_of)
_define(record_at, lambda types, _, dtype: dtype.dtype(types.int64, dtype), _emit_record_at)
_define(rarely, lambda types, _: types.boolean(types.boolean), _emit_rarely)
_define(call, _integers, _emit_call)
_define(call_with_three, _integers, _emit_call)


@machine_code
def vector_bytes(address: Operand) -> Operand:
    """The size of the vectors in which to go through memory from an address: a constant of the processor."""
    return address.constant(address.vector_bytes)


@machine_code
def prefetch(address: Operand) -> None:
    address.prefetch()


@machine_code
def load_u8(address: Operand) -> Operand:
    return address.load(8).unsigned(64)


@machine_code
def load_i8(address: Operand) -> Operand:
    return address.load(8).signed(64)


@machine_code
def load_u16(address: Operand) -> Operand:
    return address.load(16).unsigned(64)


@machine_code
def load_i16(address: Operand) -> Operand:
    return address.load(16).signed(64)


@machine_code
def load_64(address: Operand) -> Operand:
    return address.load(64)


@machine_code
def store_8(address: Operand, number: Operand) -> None:
    address.store(number.signed(8))


@machine_code
def store_16(address: Operand, number: Operand) -> None:
    address.store(number.signed(16))


@machine_code
def store_32(address: Operand, number: Operand) -> None:
    address.store(number.signed(32))


@machine_code
def store_64(address: Operand, number: Operand) -> None:
    address.store(number)


@machine_code
def copy_64_bytes(source: Operand, target: Operand) -> None:
    target.store(source.load(8, 64))


@machine_code
def fill_64_bytes(address: Operand, number: Operand) -> None:
    """Write sixteen copies of a 32-bit number."""
    address.store(number.signed(32).repeated(16))
