"""Ball query over a two-level bounding volume hierarchy, which keeps the row order and needs no sort.

Each chunk of 32 source rows has a bounding box. One warp visits, in order, the chunks near its queries.
"""

from collections.abc import Sequence

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from ..layout import PointSet
from .intrinsics import (
    INFINITY,
    WARP_SIZE,
    compute_gap,
    compute_range,
    compute_squared_norm,
    find_lowest_bit,
    load_point,
    pack_bits,
)
from .launch import define_kernel, launch_kernel


@define_kernel
def _compute_chunk_bounds(xyz_ptr, bounds_ptr, row_count, chunk_count, BLOCK: tl.constexpr):
    """bounds[2 a, c] and bounds[2 a + 1, c] = the least and greatest finite coordinate a of chunk c."""
    chunk = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    row = chunk[:, None] * WARP_SIZE + tl.arange(0, WARP_SIZE)[None, :]
    for axis in tl.static_range(3):
        values = tl.load(xyz_ptr + 3 * row + axis, row < row_count, INFINITY)
        low, high = compute_range(values, tl.abs(values) < INFINITY, 1)
        tl.store(bounds_ptr + 2 * axis * chunk_count + chunk, low, chunk < chunk_count)
        tl.store(bounds_ptr + (2 * axis + 1) * chunk_count + chunk, high, chunk < chunk_count)


@triton.jit
def _load_chunk_gap(bounds_ptr, chunk_count, mask, low, high):
    return compute_gap(
        tl.load(bounds_ptr, mask, INFINITY), tl.load(bounds_ptr + chunk_count, mask, -INFINITY), low, high
    )


@define_kernel
def _search_balls(
    xyz_ptr, starts_ptr, bounds_ptr, queries_ptr, output_ptr, chunk_count, query_count, slot_count, squared_radius,
    group_size,
):  # fmt: skip
    """output[q] = the first rows with (dx² + dy²) + dz² < squared_radius, then -1.

    With a `group_size` of 1 the lanes hold sources. With 32 they hold adjacent queries, and visit each source
    near the queries' bounding box.
    """
    sample = tl.program_id(1)
    lane = tl.arange(0, WARP_SIZE)
    index = tl.program_id(0) * group_size + lane % group_size
    query = sample.to(tl.int64) * query_count + index
    x, y, z = load_point(queries_ptr, query, index < query_count)
    is_finite = tl.abs(x) + tl.abs(y) + tl.abs(z) < INFINITY
    low_x, high_x = compute_range(x, is_finite, 0)
    low_y, high_y = compute_range(y, is_finite, 0)
    low_z, high_z = compute_range(z, is_finite, 0)
    slots = output_ptr + query * slot_count
    hit_count = tl.zeros((WARP_SIZE,), tl.int32)
    start_row = tl.load(starts_ptr + sample).to(tl.int32)
    end_row = tl.load(starts_ptr + sample + 1).to(tl.int32)
    first_chunk = start_row // WARP_SIZE
    has_room = low_x <= high_x
    while has_room & (first_chunk * WARP_SIZE < end_row):
        bounds = bounds_ptr + first_chunk + lane
        has_rows = (first_chunk + lane) * WARP_SIZE < end_row
        gap_x = _load_chunk_gap(bounds, chunk_count, has_rows, low_x, high_x)
        gap_y = _load_chunk_gap(bounds + 2 * chunk_count, chunk_count, has_rows, low_y, high_y)
        gap_z = _load_chunk_gap(bounds + 4 * chunk_count, chunk_count, has_rows, low_z, high_z)
        near_chunks = pack_bits(compute_squared_norm(gap_x, gap_y, gap_z) < squared_radius)
        while has_room & (near_chunks != 0):
            first_row = (first_chunk + find_lowest_bit(near_chunks)) * WARP_SIZE
            near_chunks &= near_chunks - 1
            row = first_row + lane
            source_x, source_y, source_z = load_point(xyz_ptr, row, (row >= start_row) & (row < end_row))
            if group_size == 1:
                is_hit = compute_squared_norm(source_x - x, source_y - y, source_z - z) < squared_radius
                slot = hit_count + tl.cumsum(is_hit.to(tl.int32), 0) - 1
                tl.store(slots + slot, row, is_hit & (slot < slot_count))
                hit_count += tl.sum(is_hit.to(tl.int32))
            else:
                dx = compute_gap(source_x, source_x, low_x, high_x)
                dy = compute_gap(source_y, source_y, low_y, high_y)
                dz = compute_gap(source_z, source_z, low_z, high_z)
                near_rows = pack_bits(
                    (compute_squared_norm(dx, dy, dz) < squared_radius) & (tl.abs(source_x) < INFINITY)
                )
                while near_rows != 0:
                    near_row = first_row + find_lowest_bit(near_rows)
                    near_rows &= near_rows - 1
                    near_x, near_y, near_z = load_point(xyz_ptr, near_row, near_row < end_row)
                    is_near = compute_squared_norm(near_x - x, near_y - y, near_z - z) < squared_radius
                    tl.store(slots + hit_count, near_row, is_near & (hit_count < slot_count))
                    hit_count += is_near.to(tl.int32)
            has_room = tl.min(tl.where(is_finite, hit_count, slot_count)) < slot_count
        first_chunk += WARP_SIZE
    for first_slot in range(0, slot_count, tl.where(group_size == 1, WARP_SIZE, 1)):
        unused = first_slot + lane // group_size
        tl.store(slots + unused, -1, (index < query_count) & (unused >= hit_count) & (unused < slot_count))


def ball_query(sources: PointSet, queries: Tensor, radii: Sequence[float], counts: Sequence[int]) -> list[Tensor]:
    batch_size, query_count, _ = queries.shape
    row_count = len(sources.xyz)
    chunk_count = -(-row_count // WARP_SIZE.value)
    bounds = queries.new_empty(6, chunk_count)
    launch_kernel(_compute_chunk_bounds, ((chunk_count, "BLOCK"),), sources.xyz, bounds, row_count, chunk_count)
    is_roi_grid = batch_size * query_count > 2 * row_count  # only such grids so outnumber their sources
    group_size = WARP_SIZE.value if is_roi_grid else 1
    outputs = [queries.new_empty(batch_size * query_count, count, dtype=torch.int32) for count in counts]
    for radius, output in zip(radii, outputs, strict=True):
        launch_kernel(
            _search_balls, (-(-query_count // group_size), batch_size), *sources, bounds, queries, output,
            chunk_count, query_count, output.shape[1], float(np.float32(radius) ** 2), group_size,
        )  # fmt: skip
    return outputs
