"""Small device functions that several kernels share."""

import triton
import triton.language as tl

WARP_SIZE = tl.constexpr(32)
INFINITY = tl.constexpr(float("inf"))


@triton.jit
def pack_bits(flags):
    """Return an int32 whose bit i is `flags[i]`, for at most 32 flags."""
    return tl.sum(flags.to(tl.int32) << tl.arange(0, flags.shape[0]))


@triton.jit
def find_lowest_bit(bits):
    """Return the index of the lowest set bit of an int32, as the exponent of that bit's float value."""
    return (((bits & -bits).to(tl.float32).to(tl.int32, bitcast=True) >> 23) & 0xFF) - 127


@triton.jit
def load_point(xyz_ptr, row, mask):
    """Return x, y and z of rows of an (N, 3) array, and infinity where `mask` is false."""
    point = xyz_ptr + 3 * row
    return tl.load(point, mask, INFINITY), tl.load(point + 1, mask, INFINITY), tl.load(point + 2, mask, INFINITY)


@triton.jit
def compute_squared_norm(dx, dy, dz):
    """Sum in the order of OpenPCDet's kernels, so that a point on a ball's surface falls on the same side."""
    return (dx * dx + dy * dy) + dz * dz


@triton.jit
def compute_gap(first_low, first_high, second_low, second_high):
    """Return the distance between two intervals."""
    return tl.maximum(tl.maximum(first_low - second_high, second_low - first_high), 0.0)


@triton.jit
def compute_range(values, mask, AXIS: tl.constexpr):
    """Return the least and the greatest of the `values` where `mask` is true."""
    return tl.min(tl.where(mask, values, INFINITY), AXIS), tl.max(tl.where(mask, values, -INFINITY), AXIS)


@triton.jit
def unravel_key(key, depth, height, width):
    """Return the sample, z, y and x of a flat index."""
    line = key // width
    plane = line // height
    return plane // depth, plane % depth, line % height, key % width
