"""3x3 convolution of selected 4x4 tiles by Winograd's F(4x4, 3x3), which needs a quarter of the multiplies."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...utils.jit import kernel_helper, raw_kernel
from ...utils.types import Array
from .gemm import pack_weight, run_gemm, split_rows
from .resources import allocate_array, run_tasks
from .simd import (
    LANE_COUNT,
    advance_pointer,
    broadcast_scalar,
    claim_task,
    compute_maximum,
    get_pointer,
    load_vector,
    multiply_add,
    store_vector,
)

# The interpolation points are 0, ±P, ±Q and infinity. These round less than the usual 1 and 2.
P = 0.625
Q = 1.5
_MAX_GROUP_TILES = 48  # tiles that share one pass over the weights
_PLANE_PADDING = 16  # floats between the 36 planes, which would otherwise share cache sets


def transform_weight(weight: Tensor) -> Tensor:
    """Return G g Gᵀ for a (9, in, out) weight g, as a packed (36, in, out) weight."""
    points = [0.0, P, -P, Q, -Q]
    rows = [np.array([1, p, p * p]) / np.prod([p - q for q in points if q != p]) for p in points]
    matrix = np.array([*rows, [0, 0, 1]])
    transformed = torch.from_numpy(np.kron(matrix, matrix)) @ weight.double().flatten(1)
    return pack_weight(transformed.float().view(36, *weight.shape[1:]))


@kernel_helper
def _transform_inputs(d: Any, target: Any, stride: int) -> None:
    """Store Bᵀ d for a tuple d of six vectors."""
    even_p = multiply_add(-Q * Q, d[2], d[4])
    odd_p = P * multiply_add(-Q * Q, d[1], d[3])
    even_q = multiply_add(-P * P, d[2], d[4])
    odd_q = Q * multiply_add(-P * P, d[1], d[3])
    store_vector(target, 0, multiply_add(P * P * Q * Q, d[0], multiply_add(-P * P - Q * Q, d[2], d[4])))
    store_vector(target, stride, even_p + odd_p)
    store_vector(target, 2 * stride, even_p - odd_p)
    store_vector(target, 3 * stride, even_q + odd_q)
    store_vector(target, 4 * stride, even_q - odd_q)
    store_vector(target, 5 * stride, multiply_add(P * P * Q * Q, d[1], multiply_add(-P * P - Q * Q, d[3], d[5])))


@kernel_helper
def _transform_outputs(m: Any, target: Any, stride: int) -> None:
    """Store the four vectors Aᵀ m for a tuple m of six."""
    even_p = m[1] + m[2]
    odd_p = m[1] - m[2]
    even_q = m[3] + m[4]
    odd_q = m[3] - m[4]
    store_vector(target, 0, m[0] + even_p + even_q)
    store_vector(target, stride, multiply_add(P, odd_p, Q * odd_q))
    store_vector(target, 2 * stride, multiply_add(P * P, even_p, Q * Q * even_q))
    store_vector(target, 3 * stride, multiply_add(P * P * P, odd_p, multiply_add(Q * Q * Q, odd_q, m[5])))


@kernel_helper
def _load_six_vectors(source: Any, start: int, stride: int) -> Any:
    return (
        load_vector(source, start), load_vector(source, start + stride), load_vector(source, start + 2 * stride),
        load_vector(source, start + 3 * stride), load_vector(source, start + 4 * stride),
        load_vector(source, start + 5 * stride),
    )  # fmt: skip


@kernel_helper
def _get_cell_row(index: Array, sample: int, y: int, x: int) -> int:
    return index[sample, y, x] if (y >= 0) & (y < index.shape[1]) & (x >= 0) & (x < index.shape[2]) else -1


@raw_kernel
def _convolve_tiles(
    rows: Array, index: Array, tiles: Array, group_size: int, weight: Array, bias: Array, output: Array,
    output_index: Array, shared_count: int, scratch: Array, counter: Array,
) -> None:  # fmt: skip
    """Y = relu(Aᵀ [weight ⊙ (Bᵀ d B)] A + bias), summed over input channels, for each 6x6 input patch d.

    Transformed inputs and products are stored by block of channels, so that each transform writes whole cache lines.
    """
    _, panel_count, in_channels, width = weight.shape
    out_channels = panel_count * width
    in_plane = group_size * in_channels + _PLANE_PADDING
    out_plane = group_size * out_channels + _PLANE_PADDING
    inputs = get_pointer(scratch)
    products = advance_pointer(inputs, 36 * in_plane)
    patch = advance_pointer(products, 36 * out_plane)  # (6, 6, channels)
    half = advance_pointer(patch, 36 * max(in_channels, out_channels))  # (6, 6, channels), after one of two passes
    while True:
        first_tile = claim_task(counter) * group_size
        if first_tile >= len(tiles):
            return
        tile_count = min(group_size, len(tiles) - first_tile)
        for tile in range(tile_count):
            sample, top, left = tiles[first_tile + tile]
            for cell in range(36):
                row = _get_cell_row(index, sample, top - 1 + cell // 6, left - 1 + cell % 6)
                source = advance_pointer(get_pointer(rows), max(row, 0) * in_channels)
                for block in range(in_channels // LANE_COUNT):
                    value = load_vector(source, block * LANE_COUNT) if row >= 0 else broadcast_scalar(0)
                    store_vector(patch, cell * in_channels + block * LANE_COUNT, value)
            for block in range(6 * in_channels // LANE_COUNT):
                column = _load_six_vectors(patch, block * LANE_COUNT, 6 * in_channels)
                _transform_inputs(column, advance_pointer(half, block * LANE_COUNT), 6 * in_channels)
            for y in range(6):
                target = advance_pointer(inputs, 6 * y * in_plane + tile * in_channels)
                for block in range(in_channels // LANE_COUNT):
                    line = _load_six_vectors(half, 6 * y * in_channels + block * LANE_COUNT, in_channels)
                    _transform_inputs(line, advance_pointer(target, block * LANE_COUNT), in_plane)
        for plane in range(36):
            for panel in range(panel_count):
                a = (advance_pointer(inputs, plane * in_plane), in_channels, 1)
                b = (advance_pointer(get_pointer(weight), (plane * panel_count + panel) * in_channels * width), width)
                c = (advance_pointer(products, plane * out_plane + panel * width), out_channels)
                run_gemm(a, b, c, tile_count, in_channels, width, False, None)
        for tile in range(tile_count):
            sample, top, left = tiles[first_tile + tile]
            for x in range(6):
                for block in range(out_channels // LANE_COUNT):
                    start = x * out_plane + tile * out_channels + block * LANE_COUNT
                    target = advance_pointer(half, x * out_channels + block * LANE_COUNT)
                    _transform_outputs(_load_six_vectors(products, start, 6 * out_plane), target, 6 * out_channels)
            for y in range(4):
                for block in range(out_channels // LANE_COUNT):
                    line = _load_six_vectors(half, 6 * y * out_channels + block * LANE_COUNT, out_channels)
                    _transform_outputs(line, advance_pointer(patch, block * LANE_COUNT), out_channels)
                for x in range(4):
                    row = _get_cell_row(output_index, sample, top + y, left + x)
                    for block in range(out_channels // LANE_COUNT if row >= shared_count else 0):
                        channel = block * LANE_COUNT
                        value = load_vector(patch, x * out_channels + channel) + load_vector(get_pointer(bias), channel)
                        store_vector(get_pointer(output), row * out_channels + channel, compute_maximum(value, 0))


@raw_kernel
def _cover_active_cells(index: Array, shared_count: int, tiles: Array) -> int:
    """Write the sample, top and left of tiles that cover the cells with rows of their own, and return their count.

    Greedy interval cover: in each band of four lines, a tile starts at the first cell that is not yet covered.
    """
    batch_size, height, width = index.shape
    count = 0
    for sample in range(batch_size):
        for top in range(0, height, 4):
            x = 0
            while x < width:
                is_active = False
                for y in range(top, min(top + 4, height)):
                    is_active |= index[sample, y, x] >= shared_count
                if is_active:
                    tiles[count, 0] = sample
                    tiles[count, 1] = top
                    tiles[count, 2] = x
                    count += 1
                x += 4 if is_active else 1
    return count


def convolve_cells(
    rows: Array, index: Array, weight: Array, bias: Array, output: Array, output_index: Array, shared_count: int
) -> None:
    """Fill the rows of `output` from `shared_count` on with the ReLU of the convolution at their cells."""
    batch_size, height, width = output_index.shape
    tiles = allocate_array(batch_size * (height // 4 + 1) * (width // 4 + 1), 3, dtype=np.int64)
    tiles = tiles[: _cover_active_cells(output_index, shared_count, tiles)]
    group_count, group_size = split_rows(len(tiles), _MAX_GROUP_TILES)
    channel_count = rows.shape[1] + output.shape[1]
    run_tasks(
        _convolve_tiles, group_count, rows, index, tiles, group_size, weight, bias, output, output_index, shared_count,
        scratch=(36 * ((group_size + 2) * channel_count + 2 * _PLANE_PADDING), np.float32),
    )  # fmt: skip
