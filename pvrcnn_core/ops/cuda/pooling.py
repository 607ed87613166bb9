"""Set abstraction in one kernel: both layers and the maximum, with no grouped tensor."""

import triton
import triton.language as tl
from torch import Tensor

from ..layout import PoolWeights, Queries
from .launch import define_kernel, get_tile_size, launch_kernel, round_up_to_power_of_two

_MIN_BLOCK_PAIRS = 64


@triton.jit
def _load_offset(xyz_ptr, queries_ptr, row, query, AXIS: tl.constexpr):
    return tl.load(xyz_ptr + 3 * row + AXIS, row >= 0, 0.0) - tl.load(queries_ptr + 3 * query + AXIS, row >= 0, 0.0)


@define_kernel
def _pool_neighbors(
    xyz_ptr, projected_ptr, queries_ptr, heading_ptr, balls_ptr, offset_weight_ptr, hidden_bias_ptr, weight_ptr,
    bias_ptr, output_ptr, query_count,
    SLOTS: tl.constexpr, IN_CHANNELS: tl.constexpr, OUT_CHANNELS: tl.constexpr, ROTATED: tl.constexpr,
    PAIRS: tl.constexpr, QUERIES: tl.constexpr, BLOCK_IN: tl.constexpr, BLOCK_OUT: tl.constexpr,
):  # fmt: skip
    """output[q] = relu(bias + max over the sources i in ball q of hidden(q, i) @ weight).

    hidden(q, i) = relu(projected[i] + (xyz[i] - queries[q]) @ offset_weight + hidden_bias).
    """
    pair = tl.arange(0, PAIRS)
    column = tl.program_id(1) * BLOCK_OUT + tl.arange(0, BLOCK_OUT)[None, :]
    query = tl.program_id(0) * QUERIES + pair // (PAIRS // QUERIES)
    slot = pair % (PAIRS // QUERIES)
    row = tl.load(balls_ptr + query * SLOTS + slot, (query < query_count) & (slot < SLOTS), -1).to(tl.int64)
    dx = _load_offset(xyz_ptr, queries_ptr, row, query, 0)
    dy = _load_offset(xyz_ptr, queries_ptr, row, query, 1)
    dz = _load_offset(xyz_ptr, queries_ptr, row, query, 2)
    if ROTATED:
        cos = tl.load(heading_ptr + 2 * query, row >= 0, 0.0)
        sin = tl.load(heading_ptr + 2 * query + 1, row >= 0, 0.0)
        forward = dx * cos + dy * sin
        dy = dy * cos - dx * sin
        dx = forward
    sums = tl.zeros((PAIRS, BLOCK_OUT), tl.float32)
    for start in range(0, IN_CHANNELS, BLOCK_IN):
        channel = start + tl.arange(0, BLOCK_IN)
        mask = channel < IN_CHANNELS
        source = projected_ptr + row[:, None] * IN_CHANNELS + channel[None, :]
        hidden = tl.load(source, (row >= 0)[:, None] & mask[None, :], 0.0).to(tl.float32)
        hidden += tl.load(hidden_bias_ptr + channel, mask, 0.0)[None, :]
        hidden += dx[:, None] * tl.load(offset_weight_ptr + channel, mask, 0.0)[None, :]
        hidden += dy[:, None] * tl.load(offset_weight_ptr + IN_CHANNELS + channel, mask, 0.0)[None, :]
        hidden += dz[:, None] * tl.load(offset_weight_ptr + 2 * IN_CHANNELS + channel, mask, 0.0)[None, :]
        weight = tl.load(
            weight_ptr + channel[:, None] * OUT_CHANNELS + column, mask[:, None] & (column < OUT_CHANNELS), 0.0
        )
        sums = tl.dot(tl.maximum(hidden, 0.0).to(weight.dtype), weight, sums, input_precision="ieee")
    sums = tl.where(((row >= 0) | (slot == 0))[:, None], sums, float("-inf"))  # an empty ball's first slot counts
    largest = tl.max(tl.reshape(sums, (QUERIES, PAIRS // QUERIES, BLOCK_OUT)), 1)
    largest = tl.maximum(largest + tl.load(bias_ptr + column, column < OUT_CHANNELS, 0.0), 0.0)
    output_row = (tl.program_id(0) * QUERIES + tl.arange(0, QUERIES))[:, None]
    tl.store(
        output_ptr + output_row * OUT_CHANNELS + column, largest, (output_row < query_count) & (column < OUT_CHANNELS)
    )


def run_pool(xyz: Tensor, projected: Tensor, queries: Queries, balls: Tensor, weights: PoolWeights) -> Tensor:
    query_count, slot_count = balls.shape
    _, in_channels, out_channels = weights.output.shape
    output = weights.output.new_empty(query_count, out_channels)
    centers = queries.xyz.contiguous()
    heading = centers if queries.heading is None else queries.heading.contiguous()
    padded_slot_count = round_up_to_power_of_two(slot_count)
    pair_count = max(padded_slot_count, _MIN_BLOCK_PAIRS)
    launch_kernel(
        _pool_neighbors, ((query_count, "QUERIES"), (out_channels, "BLOCK_OUT")),
        xyz, projected, centers, heading, balls, *weights, output,
        query_count, slot_count, in_channels, out_channels, queries.heading is not None,
        PAIRS=pair_count, QUERIES=pair_count // padded_slot_count,
        BLOCK_IN=get_tile_size(in_channels, 64 // output.element_size()), BLOCK_OUT=get_tile_size(out_channels),
    )  # fmt: skip
    return output
