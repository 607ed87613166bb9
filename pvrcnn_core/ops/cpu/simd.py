"""Pointers, SIMD vectors and an atomic counter for Numba, as LLVM intrinsics.

A vector holds `LANE_COUNT` float32 values: one register with AVX-512 or AVX2, and two with NEON. Pointer arithmetic
counts elements, and no access is bounds-checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

CPU_FEATURES = frozenset(
    (binding.get_host_cpu_features().flatten() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(",")
)
LANE_COUNT = 16 if "+avx512bw" in CPU_FEATURES else 8
INT32 = ir.IntType(32)
INT64 = ir.IntType(64)
FLOAT_VECTOR = ir.VectorType(ir.FloatType(), LANE_COUNT)
INT_VECTOR = ir.VectorType(INT32, LANE_COUNT)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__("Vector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: _VectorType) -> None:
        super().__init__(manager, numba_type, FLOAT_VECTOR)


_VECTOR = _VectorType()


def emit_call(builder: Any, name: str, return_type: Any, *args: Any) -> Any:
    function_type = ir.FunctionType(return_type, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), args)


def emit_broadcast(builder: Any, scalar: Any) -> Any:
    vector = builder.insert_element(ir.VectorType(scalar.type, LANE_COUNT)(None), scalar, INT32(0))
    return builder.shuffle_vector(vector, vector, INT_VECTOR(None))


def emit_load(builder: Any, pointer: Any, index: Any, vector_type: Any = FLOAT_VECTOR) -> Any:
    return builder.load(builder.bitcast(builder.gep(pointer, [index]), vector_type.as_pointer()), align=4)


def emit_store(builder: Any, pointer: Any, index: Any, vector: Any) -> None:
    builder.store(vector, builder.bitcast(builder.gep(pointer, [index]), vector.type.as_pointer()), align=4)


def emit_multiply_add(builder: Any, first: Any, second: Any, addend: Any) -> Any:
    return emit_call(builder, f"llvm.fmuladd.v{LANE_COUNT}f32", FLOAT_VECTOR, first, second, addend)


def _emit_maximum(builder: Any, first: Any, second: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", first, second), second, first)


def _make_vector_codegen(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Return a code generator that broadcasts scalar arguments and calls `emit(builder, *vectors)`."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vectors = [
            value if kind == _VECTOR else emit_broadcast(builder, context.cast(builder, value, kind, types.float32))
            for value, kind in zip(args, signature.args, strict=True)
        ]
        return emit(builder, *vectors)

    return generate_code


@intrinsic
def get_pointer(_: Any, array: Any) -> Any:
    """Return a pointer to the first element of a contiguous array."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_array(array)(context, builder, args[0]).data

    return (types.CPointer(array.dtype)(array), generate_code) if array.layout == "C" else None


@intrinsic
def advance_pointer(_: Any, pointer: Any, count: Any) -> Any:
    return pointer(pointer, types.intp), lambda context, builder, signature, args: builder.gep(args[0], [args[1]])


@intrinsic
def claim_task(_: Any, counter: Any) -> Any:
    """Atomically increment `counter[0]`, and return its previous value."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.atomic_rmw(
            "add", context.make_array(counter)(context, builder, args[0]).data, INT64(1), "monotonic"
        )

    return types.int64(counter), generate_code


@intrinsic
def count_trailing_zeros(_: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, args: builder.cttz(args[0], cgutils.true_bit)


@intrinsic
def load_vector(_: Any, pointer: Any, index: Any) -> Any:
    return _VECTOR(pointer, types.intp), lambda context, builder, signature, args: emit_load(builder, *args)


@intrinsic
def store_vector(_: Any, pointer: Any, index: Any, vector: Any) -> Any:
    return types.void(pointer, types.intp, vector), lambda context, builder, signature, args: emit_store(builder, *args)


@intrinsic
def store_rounded_int16(_: Any, pointer: Any, index: Any, vector: Any) -> Any:
    """Round to nearest and store as int16. Adding 1.5 * 2^23 leaves the integer in the low bits of the mantissa."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(builder.fadd(args[2], FLOAT_VECTOR([1.5 * 2**23] * LANE_COUNT)), INT_VECTOR)
        emit_store(builder, args[0], args[1], builder.trunc(bits, ir.VectorType(ir.IntType(16), LANE_COUNT)))

    return types.void(pointer, types.intp, vector), generate_code


@intrinsic
def broadcast_scalar(_: Any, scalar: Any) -> Any:
    return _VECTOR(scalar), _make_vector_codegen(lambda builder, vector: vector)


@intrinsic
def multiply_add(_: Any, first: Any, second: Any, addend: Any) -> Any:
    """`first * second + addend`, fused where the CPU can."""
    return _VECTOR(first, second, addend), _make_vector_codegen(emit_multiply_add)


@intrinsic
def compute_maximum(_: Any, first: Any, second: Any) -> Any:
    return _VECTOR(first, second), _make_vector_codegen(_emit_maximum)


@intrinsic
def reduce_maximum(_: Any, vector: Any) -> Any:
    """Return the largest lane."""

    def emit_reduction(builder: Any, value: Any) -> Any:
        for level in range(LANE_COUNT.bit_length() - 1):
            partners = INT_VECTOR([lane ^ (1 << level) for lane in range(LANE_COUNT)])
            value = _emit_maximum(builder, value, builder.shuffle_vector(value, value, partners))
        return builder.extract_element(value, INT32(0))

    return types.float32(vector), _make_vector_codegen(emit_reduction)


@intrinsic
def compare_less(_: Any, first: Any, second: Any) -> Any:
    """Return an integer whose bit i is set if `first[i] < second[i]`."""

    def emit_mask(builder: Any, *vectors: Any) -> Any:
        return builder.zext(builder.bitcast(builder.fcmp_ordered("<", *vectors), ir.IntType(LANE_COUNT)), INT64)

    return types.int64(first, second), _make_vector_codegen(emit_mask)


def _define_operator(symbol: Any, emit: Callable[..., Any]) -> None:
    @intrinsic
    def apply_operator(_: Any, left: Any, right: Any) -> Any:
        return _VECTOR(left, right), _make_vector_codegen(emit)

    @overload(symbol, jit_options={"forceinline": True})
    def select_overload(left, right):  # type: ignore[no-untyped-def]  # Numba compares it with the lambda
        return (lambda left, right: apply_operator(left, right)) if _VECTOR in (left, right) else None


_define_operator(operator.add, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, ir.IRBuilder.fmul)
