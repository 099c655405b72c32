"""Vectors for kernels, where the auto-vectoriser fails: short runs, interleaved channels and transposes.

All but `look_up` is portable LLVM IR, which the compiler splits to fit the processor's registers.
Memory is named by integer byte addresses, and need not be aligned. What needs no
Numba type of its own is in `core.vectors`.
"""

from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

LANES = 16
WIDE_LANES = 64
WEIGHT_BITS = 22  # the most that leaves room in 32 bits for a pixel and its overshoot

intrinsic: Callable[[Callable[..., Any]], Any] = extending.intrinsic
_I8, _I32, _I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)


class Vector(types.Type):  # type: ignore[misc]
    """Numba's type for an LLVM vector."""

    def __init__(self, element: Any, lanes: int) -> None:
        self.element, self.lanes = element, lanes
        super().__init__(f"Vector({element}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.element).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _load(builder: Any, kind: Any, address: Any, offset: int = 0) -> Any:
    return builder.load(builder.inttoptr(builder.add(address, _I64(offset)), kind.as_pointer()), align=1)


def _store(builder: Any, value: Any, address: Any, offset: int = 0) -> None:
    builder.store(value, builder.inttoptr(builder.add(address, _I64(offset)), value.type.as_pointer()), align=1)


def _shuffle(builder: Any, first: Any, second: Any, picks: Iterable[int]) -> Any:
    lanes = list(picks)
    return builder.shuffle_vector(first, second, ir.VectorType(_I32, len(lanes))(lanes))


def _join(builder: Any, first: Any, second: Any) -> Any:
    return _shuffle(builder, first, second, range(2 * first.type.count))


def _spread(builder: Any, scalar: Any, lanes: int) -> Any:
    single = builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, _I32(0))
    return _shuffle(builder, single, single, [0] * lanes)


@intrinsic
def size_of(_: Any, dtype: Any) -> Any:
    """The bytes in a number of this type, as a constant."""
    return types.int64(dtype), lambda *_: _I64(dtype.dtype.bitwidth // 8)


@intrinsic
def keep_alive(_: Any, array: Any) -> Any:
    """Numba frees an array after its last mention, even if its address is still in use."""
    return types.none(array), lambda *_: None


@intrinsic
def peek(_: Any, dtype: Any, address: Any) -> Any:
    """The number of type `dtype` at an address."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _load(builder, context.get_value_type(dtype.dtype), args[1])

    return dtype.dtype(dtype, types.int64), build


@intrinsic
def store(_: Any, address: Any, value: Any) -> Any:
    """Write a number or a vector."""
    return types.none(types.int64, value), lambda context, builder, signature, args: _store(builder, args[1], args[0])


@intrinsic
def pointer(_: Any, dtype: Any, address: Any) -> Any:
    """The numbers of type `dtype` from an address on. It indexes without a test of the sign."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[1], context.get_value_type(signature.return_type))

    return types.CPointer(dtype.dtype)(dtype, types.int64), build


@intrinsic
def copy_bytes(_: Any, target: Any, source: Any, count: Any) -> Any:
    """Copy between two addresses whose bytes do not overlap."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target, source = (builder.inttoptr(address, cgutils.voidptr_t) for address in args[:2])
        cgutils.raw_memcpy(builder, target, source, args[2], 1)

    return types.none(*[types.int64] * 3), build


@intrinsic
def look_up(_: Any, address: Any, table: Any) -> Any:
    """Replace the WIDE_LANES bytes at an address from a table of 256.

    Returns False, and does nothing, on a processor that has no instruction for it. Portable IR has none.
    """
    run = ir.VectorType(_I8, WIDE_LANES)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if "+avx512vbmi" not in context.codegen().magic_tuple()[2].split(","):
            return cgutils.false_bit
        place, table = (builder.inttoptr(address, run.as_pointer()) for address in args[:2])
        permute = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(run, [run] * 3), "llvm.x86.avx512.vpermi2var.qi.512"
        )
        old = builder.load(place, align=1)
        quarters = [builder.load(cgutils.gep(builder, table, quarter), align=1) for quarter in range(4)]
        dark, light = (builder.call(permute, [quarters[at], old, quarters[at + 1]]) for at in (0, 2))
        builder.store(builder.select(builder.icmp_signed("<", old, run(None)), light, dark), place, align=1)
        return cgutils.true_bit

    return types.boolean(types.int64, types.int64), build


@intrinsic
def gather(_: Any, dtype: Any, address: Any, step: Any) -> Any:
    """LANES numbers that lie `step` bytes apart. Planes and RGB pixels, in either direction, take few instructions."""
    size = dtype.dtype.bitwidth // 8

    def every(builder: Any, kind: Any, address: Any, apart: int) -> Any:
        if apart == 0:
            return _spread(builder, _load(builder, kind.element, address), LANES)
        places = [apart * lane for lane in range(LANES)]
        lowest, last = min(places), abs(apart) * (LANES - 1) + 1 - LANES
        starts = [*range(0, last, LANES), last]  # the last load overlaps, so that nothing beyond is touched
        loads = [_load(builder, kind, address, (lowest + start) * size) for start in starts]
        loads += loads[-1:] * (4 - len(loads))
        picks = [
            place if place < last else LANES * (len(starts) - 1) + place - last
            for place in (place - lowest for place in places)
        ]
        return _shuffle(builder, _join(builder, *loads[:2]), _join(builder, *loads[2:]), picks)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        _, address, step = args
        kind = context.get_value_type(signature.return_type)
        result = cgutils.alloca_once(builder, kind)
        one_by_one, done = builder.append_basic_block(), builder.append_basic_block()
        switch = builder.switch(step, one_by_one)
        for apart in (0, 1, -1, 3, -3):
            switch.add_case(_I64(apart * size), block := builder.append_basic_block())
            builder.position_at_end(block)
            builder.store(every(builder, kind, address, apart), result)
            builder.branch(done)
        builder.position_at_end(one_by_one)
        vector = kind(None)
        for lane in range(LANES):
            vector = builder.insert_element(vector, _load(builder, kind.element, address), _I32(lane))
            address = builder.add(address, step)
        builder.store(vector, result)
        builder.branch(done)
        builder.position_at_end(done)
        return builder.load(result)

    return Vector(dtype.dtype, LANES)(dtype, types.int64, types.int64), build


@intrinsic
def interleave(_: Any, red: Any, green: Any, blue: Any) -> Any:
    """One vector of RGB pixels from a vector of each channel."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        picks = (channel * LANES + lane for lane in range(LANES) for channel in range(3))
        return _shuffle(builder, _join(builder, args[0], args[1]), _join(builder, args[2], args[2]), picks)

    return Vector(red.element, 3 * LANES)(red, green, blue), build


@intrinsic
def transpose_bytes(_: Any, source: Any, stride: Any, rows: Any, target: Any, target_stride: Any) -> Any:
    """Turn WIDE_LANES rows of LANES bytes into LANES rows of WIDE_LANES. Past `rows`, the first row is repeated."""
    half = LANES // 2

    def zipped(builder: Any, first: Any, second: Any, start: int) -> Any:
        """Alternate bytes within each 16, which is one instruction on every processor."""
        groups = range(start, WIDE_LANES, LANES)
        picks = (side + group + lane for group in groups for lane in range(half) for side in (0, WIDE_LANES))
        return _shuffle(builder, first, second, picks)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        source, stride, rows, target, target_stride = args
        corner, loads = builder.inttoptr(source, _I8.as_pointer()), []
        for row in map(_I64, range(WIDE_LANES)):
            offset = builder.mul(builder.select(builder.icmp_signed("<", row, rows), row, _I64(0)), stride)
            pointer = builder.bitcast(builder.gep(corner, [offset]), ir.VectorType(_I8, LANES).as_pointer())
            loads.append(builder.load(pointer, align=1))
        quarters = (loads[row::LANES] for row in range(LANES))
        lines = [_join(builder, _join(builder, a, b), _join(builder, c, d)) for a, b, c, d in quarters]
        for _ in range(4):  # four perfect shuffles transpose sixteen lines
            lines = [zipped(builder, lines[i], lines[i + half], start) for i in range(half) for start in (0, half)]
        for line in lines:
            _store(builder, line, target)
            target = builder.add(target, target_stride)

    return types.none(*[types.int64] * 5), build


@intrinsic
def normalize(_: Any, dtype: Any, value: Any, offset: Any, scale: Any) -> Any:
    """`(value - offset) * scale` for a number or a vector if `dtype` is float32, and otherwise the value as it is."""
    result = Vector(dtype.dtype, value.lanes) if isinstance(value, Vector) else dtype.dtype

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        _, number, *factors = args
        if dtype.dtype != types.float32:
            return number
        if isinstance(value, Vector):
            factors = [_spread(builder, factor, value.lanes) for factor in factors]
        if value != result:
            number = builder.uitofp(number, context.get_value_type(result))
        return builder.fmul(builder.fsub(number, factors[0]), factors[1])

    return result(dtype, value, types.float32, types.float32), build


@intrinsic
def empty_sum(_: Any, dtype: Any) -> Any:
    """WIDE_LANES totals for `add_weighted`. Those of bytes are in fixed point, and start at a half so as to round."""
    element, start = (types.int32, 1 << (WEIGHT_BITS - 1)) if dtype.dtype == types.uint8 else (dtype.dtype, 0.0)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.get_value_type(signature.return_type)([start] * WIDE_LANES)

    return Vector(element, WIDE_LANES)(dtype), build


@intrinsic
def add_weighted(_: Any, total: Any, address: Any, weight: Any) -> Any:
    """`total` plus the WIDE_LANES numbers at an address times a fixed-point weight."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums, address, weight = args
        if total.element == types.int32:
            values = builder.zext(_load(builder, ir.VectorType(_I8, WIDE_LANES), address), sums.type)
            return builder.add(sums, builder.mul(values, _spread(builder, weight, WIDE_LANES)))
        weight = builder.fmul(builder.sitofp(weight, sums.type.element), sums.type.element(2.0**-WEIGHT_BITS))
        return builder.fadd(
            sums, builder.fmul(_load(builder, sums.type, address), _spread(builder, weight, WIDE_LANES))
        )

    return total(total, types.int64, types.int32), build


@intrinsic
def store_sum(_: Any, address: Any, total: Any) -> Any:
    """Write totals in the type of the numbers that were summed."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address, sums = args
        if total.element == types.int32:
            bits, black, white = (sums.type([value] * WIDE_LANES) for value in (WEIGHT_BITS, 0, 255))
            sums = builder.ashr(sums, bits)
            sums = builder.select(builder.icmp_signed("<", sums, black), black, sums)
            sums = builder.select(builder.icmp_signed(">", sums, white), white, sums)
            sums = builder.trunc(sums, ir.VectorType(_I8, WIDE_LANES))
        _store(builder, sums, address)

    return types.none(types.int64, total), build
