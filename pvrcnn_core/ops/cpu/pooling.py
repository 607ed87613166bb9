"""Set abstraction over the distinct neighbors of a few queries at a time, all in the cache."""

import numpy as np
import torch
from torch import Tensor

from ...utils.jit import raw_kernel
from ...utils.types import Array
from ..layout import PoolWeights, Queries
from .gemm import run_gemm
from .resources import allocate_array, run_tasks
from .simd import (
    LANE_COUNT,
    advance_pointer,
    claim_task,
    compute_maximum,
    get_pointer,
    load_vector,
    multiply_add,
    store_vector,
)

_TASK_QUERIES = 128
_MIN_GROUP_PAIRS = 48  # queries share one GEMM until they have this many pairs


@raw_kernel
def _pool_neighbors(
    xyz: Array, projected: Array, queries: Array, heading: Array, balls: Array, offset_weight: Array,
    hidden_bias: Array, weight: Array, bias: Array, output: Array, ball_sizes: Array, scratch: Array, counter: Array,
) -> None:  # fmt: skip
    """output[q] = relu(bias + max over the sources i in ball q of hidden(q, i) @ weight).

    hidden(q, i) = relu(projected[i] + (xyz[i] - queries[q]) @ offset_weight + hidden_bias).
    Pair 0 of each group has zero inputs, and serves the empty balls.
    """
    _, panel_count, in_channels, width = weight.shape
    out_channels = panel_count * width
    slot_count = balls.shape[1]
    hidden = get_pointer(scratch)
    products = advance_pointer(hidden, (_MIN_GROUP_PAIRS + slot_count) * in_channels)
    offset_weights = get_pointer(offset_weight)
    for channel in range(in_channels):
        hidden[channel] = max(hidden_bias[channel], np.float32(0))
    while True:
        end_query = claim_task(counter) * _TASK_QUERIES
        if end_query >= len(queries):
            return
        task_end = min(end_query + _TASK_QUERIES, len(queries))
        while end_query < task_end:
            start_query = end_query
            pair_count = 1
            while end_query < task_end and pair_count < _MIN_GROUP_PAIRS:
                slot = 0
                while slot < slot_count and balls[end_query, slot] >= 0:
                    row = balls[end_query, slot]
                    dx = xyz[row, 0] - queries[end_query, 0]
                    dy = xyz[row, 1] - queries[end_query, 1]
                    dz = xyz[row, 2] - queries[end_query, 2]
                    if len(heading):
                        forward = dx * heading[end_query, 0] + dy * heading[end_query, 1]
                        dy = dy * heading[end_query, 0] - dx * heading[end_query, 1]
                        dx = forward
                    for block in range(in_channels // LANE_COUNT):
                        channel = block * LANE_COUNT
                        value = load_vector(get_pointer(projected), row * in_channels + channel)
                        value = value + load_vector(get_pointer(hidden_bias), channel)
                        value = multiply_add(dx, load_vector(offset_weights, channel), value)
                        value = multiply_add(dy, load_vector(offset_weights, in_channels + channel), value)
                        value = multiply_add(dz, load_vector(offset_weights, 2 * in_channels + channel), value)
                        store_vector(hidden, (pair_count + slot) * in_channels + channel, compute_maximum(value, 0))
                    slot += 1
                ball_sizes[end_query] = slot
                pair_count += slot
                end_query += 1
            for panel in range(panel_count):
                b = (advance_pointer(get_pointer(weight), panel * in_channels * width), width)
                c = (advance_pointer(products, panel * width), out_channels)
                run_gemm((hidden, in_channels, 1), b, c, pair_count, in_channels, width, False, None)
            next_pair = 1
            for query in range(start_query, end_query):
                first_pair = next_pair if ball_sizes[query] else 0
                next_pair += ball_sizes[query]
                for block in range(out_channels // LANE_COUNT):
                    channel = block * LANE_COUNT
                    largest = load_vector(products, first_pair * out_channels + channel)
                    for pair in range(first_pair + 1, first_pair + ball_sizes[query]):
                        largest = compute_maximum(largest, load_vector(products, pair * out_channels + channel))
                    value = compute_maximum(largest + load_vector(get_pointer(bias), channel), 0)
                    store_vector(get_pointer(output), query * out_channels + channel, value)


def run_pool(xyz: Tensor, projected: Tensor, queries: Queries, balls: Tensor, weights: PoolWeights) -> Tensor:
    query_count, slot_count = balls.shape
    output = allocate_array(query_count, len(weights.output_bias))
    heading = torch.empty(0, 2) if queries.heading is None else queries.heading.reshape(-1, 2)
    tensors = xyz, projected, queries.xyz.reshape(-1, 3), heading, balls, *weights
    run_tasks(
        _pool_neighbors, query_count // _TASK_QUERIES, *(tensor.contiguous().numpy() for tensor in tensors),
        output, allocate_array(query_count, dtype=np.int32),
        scratch=((_MIN_GROUP_PAIRS + slot_count) * (projected.shape[1] + output.shape[1]), np.float32),
    )  # fmt: skip
    return torch.from_numpy(output)
