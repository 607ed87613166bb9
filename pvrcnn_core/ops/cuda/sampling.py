"""Exact farthest point sampling in parallel rounds, over buckets of a Z-order curve.

A point's priority is its squared distance to the nearest sample, then its rank in ties. In each round every bucket
nominates its best point, and a nominee is accepted unless it would lower the distance of a point of higher priority.
Serial sampling would take each accepted point with the same priority, so sorting by priority restores its order.
If the rounds do not suffice, one program for each cloud finishes serially.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..layout import PointSet
from .intrinsics import INFINITY, WARP_SIZE, compute_gap, compute_squared_norm, find_lowest_bit, load_point, pack_bits
from .launch import define_kernel, launch_kernel
from .selection import compact_flags, rank_top_rows

_MAX_BUCKETS = tl.constexpr(512)
_MIN_BUCKET_POINTS = 32
_SAMPLES_PER_ROUND = 24  # 2,048 samples took 40 to 78 rounds on real scans; surplus rounds exit at once
_MAX_ROUNDS = 128
_MAX_PARALLEL_BATCH_SIZE = 16  # a larger batch fills the device with serial programs
_MAX_TIE_BLOCK = tl.constexpr(1024)  # the largest block size of OpenPCDet's kernel, which decides ties
_TIE_MASK = tl.constexpr((1 << 31) - 1)
_INFINITY_BITS = tl.constexpr(0x7F800000)


@triton.jit
def _interleave_bits(coordinate):
    """Return the ten low bits of a coordinate's 0.25 m cell, with a zero after each."""
    bits = tl.minimum(tl.maximum(4 * coordinate + 512, 0.0), 1023.0).to(tl.int32)
    bits = (bits | bits << 8) & 0x00FF00FF
    bits = (bits | bits << 4) & 0x0F0F0F0F
    bits = (bits | bits << 2) & 0x33333333
    return (bits | bits << 1) & 0x55555555


@define_kernel
def _compute_morton_keys(xyz_ptr, rows_ptr, offsets_ptr, keys_ptr, total_count, batch_size, BLOCK: tl.constexpr):
    """keys[i] = the sample of point rows[i] << 20 | its Morton code on the ground plane."""
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    sample = tl.zeros((BLOCK,), tl.int32)
    for batch_index in range(batch_size):
        sample += (index >= tl.load(offsets_ptr + batch_index + 1)).to(tl.int32)
    x, y, _ = load_point(xyz_ptr, tl.load(rows_ptr + index, sample < batch_size, 0), sample < batch_size)
    tl.store(keys_ptr + index, sample << 20 | _interleave_bits(x) << 1 | _interleave_bits(y), index < total_count)


@triton.jit
def _get_bucket_range(offsets_ptr, sample, bucket, bucket_count):
    first = tl.load(offsets_ptr + sample).to(tl.int32)
    end = tl.load(offsets_ptr + sample + 1).to(tl.int32)
    size = tl.cdiv(end - first, bucket_count)
    return first + bucket * size, tl.minimum(first + (bucket + 1) * size, end)


@triton.jit
def _get_distance(priority):
    """Return the squared distance in a priority's high half: NaN for the -1 of a point that cannot be sampled."""
    return (priority >> 32).to(tl.int32).to(tl.float32, bitcast=True)


@triton.jit
def _lower_priority(priority, squared_distance):
    """A point that coincides with a sample gets -1."""
    lowered = squared_distance.to(tl.int32, bitcast=True).to(tl.int64) << 32 | priority & _TIE_MASK
    return tl.where(squared_distance == 0, -1, tl.minimum(priority, lowered))


@triton.jit
def _compute_box_distance(bounds, x, y, z):
    dx = compute_gap(bounds[0], bounds[1], x, x)
    return compute_squared_norm(dx, compute_gap(bounds[2], bounds[3], y, y), compute_gap(bounds[4], bounds[5], z, z))


@triton.jit
def _load_bounds(bounds_ptr, slot):
    box = bounds_ptr + 6 * slot
    return tl.load(box), tl.load(box + 1), tl.load(box + 2), tl.load(box + 3), tl.load(box + 4), tl.load(box + 5)


@define_kernel
def _initialize_buckets(
    xyz_ptr, rows_ptr, order_ptr, offsets_ptr, points_ptr, priorities_ptr, bounds_ptr, POINTS: tl.constexpr
):
    """Copy a bucket's points into Z-order with an infinite distance, and compute its bounding box."""
    sample = tl.program_id(1)
    first = tl.load(offsets_ptr + sample).to(tl.int32)
    point_count = tl.load(offsets_ptr + sample + 1).to(tl.int32) - first
    tie_block = 1
    while 2 * tie_block <= tl.minimum(point_count, _MAX_TIE_BLOCK):
        tie_block *= 2
    start, end = _get_bucket_range(offsets_ptr, sample, tl.program_id(0), tl.num_programs(0))
    axis = tl.arange(0, 4)
    low = tl.full((4,), INFINITY, tl.float32)
    high = tl.full((4,), -INFINITY, tl.float32)
    for tile in range(start, end, POINTS):
        index = tile + tl.arange(0, POINTS)
        position = tl.load(order_ptr + index, index < end, first).to(tl.int32)
        thread = (position - first) % tie_block
        tie_rank = (position - first) // tie_block
        for bit in tl.static_range(10):
            tie_rank |= ((thread >> bit) & 1) << (30 - bit)
        tl.store(priorities_ptr + index, (tie_rank ^ _TIE_MASK).to(tl.int64) | _INFINITY_BITS << 32, index < end)
        mask = (index < end)[:, None] & (axis < 3)[None, :]
        values = tl.load(xyz_ptr + 3 * tl.load(rows_ptr + position)[:, None] + axis[None, :], mask, 0.0)
        tl.store(points_ptr + 3 * index[:, None] + axis[None, :], values, mask)
        low = tl.minimum(low, tl.min(tl.where(mask, values, INFINITY), 0))
        high = tl.maximum(high, tl.max(tl.where(mask, values, -INFINITY), 0))
    box = bounds_ptr + 6 * (sample * _MAX_BUCKETS + tl.program_id(0))
    tl.store(box + 2 * axis, low, axis < 3)
    tl.store(box + 2 * axis + 1, high, axis < 3)


@triton.jit
def _load_nominees(points_ptr, nominees_ptr, bucket):
    """A sample's nominees are rows of priority, point index + 1 (0 for none) and a flag that they are blocked."""
    index = tl.load(nominees_ptr + _MAX_BUCKETS + bucket) - 1
    x, y, z = load_point(points_ptr, index, index >= 0)
    return (
        x,
        y,
        z,
        tl.load(nominees_ptr + bucket),
        (index >= 0) & (tl.load(nominees_ptr + 2 * _MAX_BUCKETS + bucket) == 0),
    )


@triton.jit
def _pack_chunk_flags(flags):
    """Return a bit for each chunk of 32 buckets that has a set flag."""
    return pack_bits(tl.max(tl.reshape(flags.to(tl.int32), (_MAX_BUCKETS // WARP_SIZE, WARP_SIZE)), 1))


@triton.jit
def _compute_pair_distances(x, y, z, other_x, other_y, other_z):
    return compute_squared_norm(
        x[:, None] - other_x[None, :], y[:, None] - other_y[None, :], z[:, None] - other_z[None, :]
    )


@define_kernel
def _accept_and_nominate(
    points_ptr, offsets_ptr, priorities_ptr, accepted_ptr, bounds_ptr, final_counts_ptr, old_ptr, new_ptr,
    sample_count, POINTS: tl.constexpr,
):  # fmt: skip
    """Lower a bucket's distances by the accepted nominees that can reach its box, then nominate its best point."""
    bucket = tl.program_id(0)
    sample = tl.program_id(1)
    every_bucket = tl.arange(0, _MAX_BUCKETS)
    old = old_ptr + sample * 3 * _MAX_BUCKETS
    new = new_ptr + sample * 3 * _MAX_BUCKETS
    best = tl.full((), 0, tl.int64)
    best_index = -1
    if tl.sum(tl.load(final_counts_ptr + sample * _MAX_BUCKETS + every_bucket)) < sample_count:
        own_priority = tl.load(old + bucket)
        own_index = tl.where(
            tl.load(old + 2 * _MAX_BUCKETS + bucket) == 0, tl.load(old + _MAX_BUCKETS + bucket) - 1, -1
        )
        all_x, all_y, all_z, _, is_any_accepted = _load_nominees(points_ptr, old, every_bucket)
        box_distance = _compute_box_distance(
            _load_bounds(bounds_ptr, sample * _MAX_BUCKETS + bucket), all_x, all_y, all_z
        )
        near_chunks = _pack_chunk_flags(is_any_accepted & (box_distance < _get_distance(own_priority)))
        start, end = _get_bucket_range(offsets_ptr, sample, bucket, tl.num_programs(0))
        for tile in range(start, end, POINTS):
            index = tile + tl.arange(0, POINTS)
            x, y, z = load_point(points_ptr, index, index < end)
            priority = tl.load(priorities_ptr + index, index < end, -1)
            tl.store(accepted_ptr + index, priority, index == own_index)
            nearest = tl.full((POINTS, WARP_SIZE), INFINITY, tl.float32)
            chunks = near_chunks
            while chunks != 0:
                nominee = find_lowest_bit(chunks) * WARP_SIZE + tl.arange(0, WARP_SIZE)
                chunks &= chunks - 1
                other_x, other_y, other_z, _priority, is_accepted = _load_nominees(points_ptr, old, nominee)
                distances = _compute_pair_distances(x, y, z, other_x, other_y, other_z)
                nearest = tl.where(is_accepted[None, :] & (distances < nearest), distances, nearest)
            priority = _lower_priority(priority, tl.min(nearest, 1))
            tl.debug_barrier()  # several threads may hold one point: all must read before any writes
            tl.store(priorities_ptr + index, priority, index < end)
            tile_best, position = tl.max(priority, 0, return_indices=True)
            best_index = tl.where(tile_best > best, tile + position, best_index)
            best = tl.maximum(best, tile_best)
    tl.store(new + bucket, best)
    tl.store(new + _MAX_BUCKETS + bucket, best_index + 1)
    tl.store(new + 2 * _MAX_BUCKETS + bucket, 0)


@define_kernel
def _block_nominees(
    points_ptr, offsets_ptr, priorities_ptr, accepted_ptr, bounds_ptr, final_counts_ptr, nominees_ptr,
    POINTS: tl.constexpr,
):  # fmt: skip
    """Block each nominee that would lower a better point of this bucket, and count the bucket's final samples.

    An accepted point's rank is final once its priority exceeds that of every remaining point.
    """
    bucket = tl.program_id(0)
    sample = tl.program_id(1)
    nominees = nominees_ptr + sample * 3 * _MAX_BUCKETS
    all_x, all_y, all_z, all_priorities, _ = _load_nominees(points_ptr, nominees, tl.arange(0, _MAX_BUCKETS))
    highest = tl.max(all_priorities)
    if highest > 0:
        own_priority = tl.load(nominees + bucket)
        box_distance = _compute_box_distance(
            _load_bounds(bounds_ptr, sample * _MAX_BUCKETS + bucket), all_x, all_y, all_z
        )
        near_chunks = _pack_chunk_flags((all_priorities < own_priority) & (box_distance < _get_distance(own_priority)))
        start, end = _get_bucket_range(offsets_ptr, sample, bucket, tl.num_programs(0))
        final_count = 0
        for tile in range(start, end, POINTS):
            index = tile + tl.arange(0, POINTS)
            x, y, z = load_point(points_ptr, index, index < end)
            priority = tl.load(priorities_ptr + index, index < end, -1)[:, None]
            final_count += tl.sum((tl.load(accepted_ptr + index, index < end, 0) > highest).to(tl.int32))
            chunks = near_chunks
            while chunks != 0:
                nominee = find_lowest_bit(chunks) * WARP_SIZE + tl.arange(0, WARP_SIZE)
                chunks &= chunks - 1
                other_x, other_y, other_z, other_priority, _is_accepted = _load_nominees(points_ptr, nominees, nominee)
                is_lowered = _compute_pair_distances(x, y, z, other_x, other_y, other_z) < _get_distance(priority)
                is_blocked = tl.max((is_lowered & (priority > other_priority[None, :])).to(tl.int32), 0) > 0
                tl.store(nominees + 2 * _MAX_BUCKETS + nominee, 1, is_blocked)
        tl.store(final_counts_ptr + sample * _MAX_BUCKETS + bucket, final_count)


@define_kernel
def _finish_serially(
    points_ptr, offsets_ptr, priorities_ptr, accepted_ptr, bounds_ptr, final_counts_ptr, nominees_ptr,
    sample_count, bucket_count, POINTS: tl.constexpr,
):  # fmt: skip
    """Serial sampling with bucket pruning, from the state that the last round's nominees describe."""
    sample = tl.program_id(0)
    bucket = tl.arange(0, _MAX_BUCKETS)
    nominees = nominees_ptr + sample * 3 * _MAX_BUCKETS
    best = tl.load(nominees + bucket)
    best_index = (tl.load(nominees + _MAX_BUCKETS + bucket) - 1).to(tl.int32)
    bounds = _load_bounds(bounds_ptr, sample * _MAX_BUCKETS + tl.minimum(bucket, bucket_count - 1))
    remaining = sample_count - tl.sum(tl.load(final_counts_ptr + sample * _MAX_BUCKETS + bucket)).to(tl.int32)
    highest = tl.max(best)
    while (remaining > 0) & (highest > 0):
        chosen = tl.max(tl.where(best == highest, best_index, -1))
        tl.store(accepted_ptr + chosen, highest)
        x, y, z = load_point(points_ptr, chosen, chosen >= 0)
        stale = tl.where(_compute_box_distance(bounds, x, y, z) < _get_distance(best), bucket, _MAX_BUCKETS)
        current = tl.min(stale)
        while current < _MAX_BUCKETS:
            start, end = _get_bucket_range(offsets_ptr, sample, current, bucket_count)
            current_best = tl.full((), 0, tl.int64)
            current_index = -1
            for tile in range(start, end, POINTS):
                index = tile + tl.arange(0, POINTS)
                other_x, other_y, other_z = load_point(points_ptr, index, index < end)
                distance = compute_squared_norm(other_x - x, other_y - y, other_z - z)
                priority = _lower_priority(tl.load(priorities_ptr + index, index < end, -1), distance)
                tl.store(priorities_ptr + index, priority, index < end)
                tile_best, position = tl.max(priority, 0, return_indices=True)
                current_index = tl.where(tile_best > current_best, tile + position, current_index)
                current_best = tl.maximum(current_best, tile_best)
            best = tl.where(bucket == current, current_best, best)
            best_index = tl.where(bucket == current, current_index, best_index)
            current = tl.min(tl.where(stale > current, stale, _MAX_BUCKETS))
        tl.debug_barrier()
        highest = tl.max(best)
        remaining -= 1


@define_kernel
def _resolve_samples(ranked_ptr, rows_ptr, order_ptr, offsets_ptr, output_ptr, sample_count, BLOCK: tl.constexpr):
    """output[b, k] = the row of ranked[b, k % point count]. Once all distances are zero, upstream takes point 0."""
    sample = tl.program_id(1)
    rank = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    first = tl.load(offsets_ptr + sample)
    point_count = tl.load(offsets_ptr + sample + 1) - first
    mask = rank < tl.where(point_count > 0, sample_count, 0)
    index = tl.load(ranked_ptr + sample * sample_count + rank % tl.maximum(point_count, 1), mask, -1)
    position = tl.where(index >= 0, tl.load(order_ptr + index, index >= 0, 0), first)
    tl.store(output_ptr + sample * sample_count + rank, tl.load(rows_ptr + position, mask, -1), rank < sample_count)


def sample_farthest_points(points: PointSet, count: int) -> Tensor:
    xyz, starts = points
    total_count = len(xyz)
    batch_size = len(starts) - 1
    if not total_count:
        return starts.new_full((batch_size, count), -1)
    rows = compact_flags(xyz[:, 0].abs() < torch.inf, total_count).indices
    offsets = torch.searchsorted(rows, starts)
    keys = rows.new_empty(total_count, dtype=torch.int32)
    launch_kernel(_compute_morton_keys, ((total_count, "BLOCK"),), xyz, rows, offsets, keys, total_count, batch_size)
    order = keys.sort().indices

    bucket_count = min(_MAX_BUCKETS.value, -(-total_count // (batch_size * _MIN_BUCKET_POINTS)))
    grid = bucket_count, batch_size
    sorted_xyz = torch.empty_like(xyz)
    priorities = torch.empty_like(order)
    bounds = xyz.new_empty(batch_size, _MAX_BUCKETS.value, 6)
    launch_kernel(_initialize_buckets, grid, xyz, rows, order, offsets, sorted_xyz, priorities, bounds)

    slot_count = batch_size * _MAX_BUCKETS.value
    zeros = order.new_zeros(7 * slot_count + total_count)
    old, new, final_counts, accepted = zeros.split([3 * slot_count, 3 * slot_count, slot_count, total_count])
    state = sorted_xyz, offsets, priorities, accepted, bounds, final_counts
    round_count = min(count // _SAMPLES_PER_ROUND, _MAX_ROUNDS) if batch_size <= _MAX_PARALLEL_BATCH_SIZE else 0
    launch_kernel(_accept_and_nominate, grid, *state, old, new, count)
    for _ in range(round_count):
        launch_kernel(_block_nominees, grid, *state, new)
        old, new = new, old
        launch_kernel(_accept_and_nominate, grid, *state, old, new, count)
    launch_kernel(_finish_serially, (batch_size,), *state, new, count, bucket_count)

    ranked = rank_top_rows(offsets, accepted, accepted > 0, count)
    samples = torch.empty_like(ranked)
    launch_kernel(_resolve_samples, ((count, "BLOCK"), batch_size), ranked, rows, order, offsets, samples, count)
    return samples
