"""Raw memory for the colour kernels: pointers, which index without a test of the sign, copies and table lookups."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from batchline.ops.image.kernels.simd import intrinsic

LOOKUP_LANES = 64

_BYTES = ir.VectorType(ir.IntType(8), LOOKUP_LANES)


@intrinsic
def pointer(_: Any, dtype: Any, address: Any) -> Any:
    """The numbers of type `dtype` from an address on."""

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
    """Replace the LOOKUP_LANES bytes at an address from a table of 256.

    Returns False, and does nothing, on a processor that has no instruction for it. Portable IR has none.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if "+avx512vbmi" not in context.codegen().magic_tuple()[2].split(","):
            return cgutils.false_bit
        place, table = (builder.inttoptr(address, _BYTES.as_pointer()) for address in args[:2])
        permute = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(_BYTES, [_BYTES] * 3), "llvm.x86.avx512.vpermi2var.qi.512"
        )
        old = builder.load(place, align=1)
        quarters = [builder.load(cgutils.gep(builder, table, quarter), align=1) for quarter in range(4)]
        dark, light = (builder.call(permute, [quarters[at], old, quarters[at + 1]]) for at in (0, 2))
        builder.store(builder.select(builder.icmp_signed("<", old, _BYTES(None)), light, dark), place, align=1)
        return cgutils.true_bit

    return types.boolean(types.int64, types.int64), build
