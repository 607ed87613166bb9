"""Radix sort. On voxel keys it beats NumPy's sort, which has no SIMD form before NumPy 2 or on most Arm builds."""

import numpy as np

from ...utils.jit import raw_kernel
from ...utils.types import Array
from .resources import allocate_array
from .simd import get_pointer

_MAX_DIGIT_BITS = 11


@raw_kernel
def _sort_by_digit(values: Array, shift: int, offsets: Array, output: Array) -> None:
    """Stable counting sort by `(values >> shift) % len(offsets)`. `offsets` must be zero."""
    source = get_pointer(values)
    target = get_pointer(output)
    positions = get_pointer(offsets)
    mask = len(offsets) - 1
    for index in range(len(values)):
        positions[source[index] >> shift & mask] += 1
    total = 0
    for digit in range(len(offsets)):
        count = positions[digit]
        positions[digit] = total
        total += count
    for index in range(len(values)):
        value = source[index]
        position = positions[value >> shift & mask]
        positions[value >> shift & mask] = position + 1
        target[position] = value


def sort_by_bits(values: Array, low_bit: int, bit_count: int) -> Array:
    """Return int64 `values`, which are overwritten, stably sorted by their top `bit_count` bits from `low_bit` up."""
    pass_count = max(1, -(-bit_count // _MAX_DIGIT_BITS))
    digit_bits = -(-bit_count // pass_count)
    spare = allocate_array(len(values), dtype=np.int64)
    for index in range(pass_count):
        _sort_by_digit(values, low_bit + index * digit_bits, np.zeros(1 << digit_bits, np.int32), spare)
        values, spare = spare, values
    return values
