"""The register-blocked GEMM microkernel behind every CPU layer, generated as LLVM IR.

Numba keeps no accumulators in registers by itself. Here a block of 6 rows by one panel of columns stays in registers
for the whole inner loop, as in BLIS.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from torch import Tensor

from .resources import get_thread_count
from .simd import (
    CPU_FEATURES,
    FLOAT_VECTOR,
    INT64,
    INT_VECTOR,
    LANE_COUNT,
    emit_broadcast,
    emit_call,
    emit_load,
    emit_multiply_add,
    emit_store,
)

BLOCK_ROWS = 6
HAS_INT16_GEMM = "+avx2" in CPU_FEATURES  # vpmaddwd does two multiplies per lane; NEON's int16 does one, like float32
_PANEL_WIDTHS = (64, 48, 32, 16) if LANE_COUNT == 16 else (16,)  # BLOCK_ROWS rows of a panel fit the registers
_INT16_DOT_PRODUCT = "llvm.x86.avx512.pmaddw.d.512" if LANE_COUNT == 16 else "llvm.x86.avx2.pmadd.wd"
_INT16_VECTOR = ir.VectorType(ir.IntType(16), 2 * LANE_COUNT)


def get_panel_width(channel_count: int) -> int:
    """Return the number of output channels that one `run_gemm` computes."""
    for width in _PANEL_WIDTHS:
        if channel_count % width == 0:
            return width
    raise ValueError(f"the output channel count must be a multiple of 16, not {channel_count}")


def pack_weight(weight: Tensor) -> Tensor:
    """Reorder (kernel volume, in, out) to (kernel volume, panels, in, panel width)."""
    return weight.detach().unflatten(2, (-1, get_panel_width(weight.shape[2]))).transpose(1, 2).contiguous()


def split_rows(row_count: int, max_tile_rows: int) -> tuple[int, int]:
    """Return a tile count that is equal for each thread, and the tiles' row count: a multiple of `BLOCK_ROWS`."""
    thread_count = get_thread_count()
    tile_count = thread_count * (row_count // (thread_count * max_tile_rows) + 1)
    return tile_count, BLOCK_ROWS * (row_count // (tile_count * BLOCK_ROWS) + 1)


class _GemmEmitter:
    """Emits the loops of one `run_gemm` call, from its arguments as nested tuples of LLVM values."""

    def __init__(self, builder: Any, a: Any, b: Any, c: Any, row_count: Any, step_count: Any, row_scales: Any) -> None:
        self.builder = builder
        self.a_pointer, self.a_rows, self.a_steps = a
        self.b_pointer, self.b_steps = b
        self.c_pointer, self.c_rows = c
        self.row_count = row_count
        self.step_count = step_count
        self.row_scales = row_scales
        self.sum_type = FLOAT_VECTOR if row_scales is None else INT_VECTOR

    def emit_index(self, axis: Any, position: Any) -> Any:
        return self.builder.sext(self.builder.load(self.builder.gep(axis[0], [position])), INT64)

    def emit_offset(self, axis: Any, position: Any) -> Any:
        if isinstance(axis, tuple):
            return self.builder.mul(self.emit_index(axis, position), axis[1])
        return self.builder.mul(position, axis)

    def emit_product_sum(self, first: Any, second: Any, addend: Any) -> Any:
        builder = self.builder
        if self.row_scales is None:
            return emit_multiply_add(builder, first, second, addend)
        pairs = [builder.bitcast(vector, _INT16_VECTOR) for vector in (first, second)]
        return builder.add(addend, emit_call(builder, _INT16_DOT_PRODUCT, INT_VECTOR, *pairs))

    def emit_sums(self, rows: list[Any], columns: list[Any]) -> list[list[Any]]:
        builder = self.builder
        a_rows = [builder.gep(self.a_pointer, [self.emit_offset(self.a_rows, row)]) for row in rows]
        slots = [[cgutils.alloca_once_value(builder, self.sum_type(None)) for _ in columns] for _ in rows]
        with cgutils.for_range(builder, self.step_count) as loop:
            a_offset = self.emit_offset(self.a_steps, loop.index)
            b_row = builder.gep(self.b_pointer, [self.emit_offset(self.b_steps, loop.index)])
            b_vectors = [emit_load(builder, b_row, column, self.sum_type) for column in columns]
            for a_row, row_slots in zip(a_rows, slots, strict=True):
                a_vector = emit_broadcast(builder, builder.load(builder.gep(a_row, [a_offset])))
                for b_vector, slot in zip(b_vectors, row_slots, strict=True):
                    builder.store(self.emit_product_sum(a_vector, b_vector, builder.load(slot)), slot)
        return [[builder.load(slot) for slot in row_slots] for row_slots in slots]

    def emit_panel(self, width: int, accumulate: bool) -> None:
        builder = self.builder
        columns = [INT64(column) for column in range(0, width, LANE_COUNT)]
        last_row = builder.sub(self.row_count, INT64(1))
        with cgutils.for_range_slice(builder, INT64(0), self.row_count, INT64(BLOCK_ROWS)) as (first_row, _):
            # Past the end the last row repeats. All loads of c precede all stores, so it stores the same sum again.
            rows = [builder.add(first_row, INT64(offset)) for offset in range(BLOCK_ROWS)]
            rows = [builder.select(builder.icmp_signed("<", row, last_row), row, last_row) for row in rows]
            results = []
            for row, sums in zip(rows, self.emit_sums(rows, columns), strict=True):
                c_row = builder.gep(self.c_pointer, [self.emit_offset(self.c_rows, row)])
                for column, value in zip(columns, sums, strict=True):
                    if self.row_scales is not None:
                        scale = builder.load(builder.gep(self.row_scales, [self.emit_index(self.a_rows, row)]))
                        factors = builder.sitofp(value, FLOAT_VECTOR), emit_broadcast(builder, scale)
                        value = emit_multiply_add(builder, *factors, emit_load(builder, c_row, column))
                    elif accumulate:
                        value = builder.fadd(value, emit_load(builder, c_row, column))
                    results.append((c_row, column, value))
            for result in results:
                emit_store(builder, *result)


def _unpack_argument(context: Any, builder: Any, value: Any, numba_type: Any) -> Any:
    if isinstance(numba_type, types.BaseTuple):
        items = cgutils.unpack_tuple(builder, value)
        return tuple(_unpack_argument(context, builder, *pair) for pair in zip(items, numba_type, strict=True))
    if isinstance(numba_type, types.Array):
        return context.make_array(numba_type)(context, builder, value).data
    if isinstance(numba_type, types.Integer):
        return context.cast(builder, value, numba_type, types.int64)
    return value if isinstance(numba_type, types.CPointer) else None


@intrinsic(prefer_literal=True)
def run_gemm(
    _: Any, a: Any, b: Any, c: Any, row_count: Any, step_count: Any, width: Any, accumulate: Any, row_scales: Any
) -> Any:
    """c[r, j] = sum over s < step_count of a[r, s] * b[s, j], for r < row_count and j < width, a panel width.

    `a` is (pointer, row axis, step axis), `b` is (pointer, step axis) and `c` is (pointer, row axis). An axis is a
    stride, or (pointer to int32 indices, stride) to gather or scatter. With `accumulate`, a literal, the sum is added
    to c. If `row_scales` is an array, a and b point to int32 words that hold two int16 steps each, and each sum is
    multiplied by the scale of its gathered row of a and added to c.
    """
    if not isinstance(accumulate, types.BooleanLiteral):
        return None

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        *operands, width_value, _, scales = (
            _unpack_argument(context, builder, *pair) for pair in zip(args, signature.args, strict=True)
        )
        emitter = _GemmEmitter(builder, *operands, scales)  # type: ignore[call-arg]
        for panel_width in _PANEL_WIDTHS:
            with builder.if_then(builder.icmp_signed("==", width_value, INT64(panel_width))):
                emitter.emit_panel(panel_width, accumulate.literal_value)

    return types.void(a, b, c, row_count, step_count, width, accumulate, row_scales), generate_code
