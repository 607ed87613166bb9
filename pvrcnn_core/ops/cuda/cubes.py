"""Neighbor search in the cells of a cube around each query. One program scans a sample's sources for one query."""

import math

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from ..layout import CubeSearch, PointSet
from .intrinsics import INFINITY, compute_squared_norm, load_point
from .launch import define_kernel, launch_kernel, round_up_to_power_of_two


@triton.jit
def _select_pair(condition, distance, row, other_distance, other_row):
    return tl.where(condition, distance, other_distance), tl.where(condition, row, other_row)


@define_kernel
def _search_cubes(
    xyz_ptr, starts_ptr, queries_ptr, offsets_ptr, output_ptr, query_count, cell_count, count_y, count_z, size_x,
    size_y, size_z, half_width, max_count, NEAREST: tl.constexpr, CELLS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """output[q, c] = the three rows in the cube nearest to cell c's center, or without NEAREST the first row in c."""
    sample = tl.program_id(1)
    query = sample.to(tl.int64) * query_count + tl.program_id(0)
    x = tl.load(queries_ptr + 3 * query)
    y = tl.load(queries_ptr + 3 * query + 1)
    z = tl.load(queries_ptr + 3 * query + 2)
    cell = tl.arange(0, CELLS)
    lane = tl.arange(0, BLOCK)
    offset_x, offset_y, offset_z = load_point(offsets_ptr, cell, cell < cell_count)
    distance_0 = tl.full((CELLS,), INFINITY, tl.float32)
    distance_1 = tl.full((CELLS,), INFINITY, tl.float32)
    distance_2 = tl.full((CELLS,), INFINITY, tl.float32)
    row_0 = tl.full((CELLS,), -1, tl.int32)
    row_1 = tl.full((CELLS,), -1, tl.int32)
    row_2 = tl.full((CELLS,), -1, tl.int32)
    first_row = tl.load(starts_ptr + sample).to(tl.int32)
    end_row = tl.load(starts_ptr + sample + 1).to(tl.int32)
    room = tl.where(tl.abs(x) + tl.abs(y) + tl.abs(z) < INFINITY, max_count, 0)
    while (first_row < end_row) & (room > 0):
        source_x, source_y, source_z = load_point(xyz_ptr, first_row + lane, first_row + lane < end_row)
        dx = source_x - x
        dy = source_y - y
        dz = source_z - z
        is_hit = (tl.abs(dx) <= half_width) & (tl.abs(dy) <= half_width) & (tl.abs(dz) <= half_width)
        hit_count = tl.sum(is_hit.to(tl.int32))
        if hit_count > 0:
            is_hit &= tl.cumsum(is_hit.to(tl.int32), 0) <= room
            if NEAREST:
                distances = compute_squared_norm(
                    source_x[None, :] - (x + offset_x)[:, None],
                    source_y[None, :] - (y + offset_y)[:, None],
                    source_z[None, :] - (z + offset_z)[:, None],
                )
                distances = tl.where(is_hit[None, :], distances, INFINITY)
                for _ in tl.static_range(3):
                    distance = tl.min(distances, 1)
                    nearest = tl.min(tl.where(distances == distance[:, None], lane[None, :], BLOCK), 1)
                    distances = tl.where(lane[None, :] == nearest[:, None], INFINITY, distances)
                    row = first_row + nearest
                    distance_2, row_2 = _select_pair(distance < distance_2, distance, row, distance_2, row_2)
                    distance_2, row_2 = _select_pair(distance < distance_1, distance_1, row_1, distance_2, row_2)
                    distance_1, row_1 = _select_pair(distance < distance_1, distance, row, distance_1, row_1)
                    distance_1, row_1 = _select_pair(distance < distance_0, distance_0, row_0, distance_1, row_1)
                    distance_0, row_0 = _select_pair(distance < distance_0, distance, row, distance_0, row_0)
            else:
                cell_x = tl.div_rn(tl.where(is_hit, dx + half_width, 0.0), size_x).to(tl.int32)
                cell_y = tl.div_rn(tl.where(is_hit, dy + half_width, 0.0), size_y).to(tl.int32)
                cell_z = tl.div_rn(tl.where(is_hit, dz + half_width, 0.0), size_z).to(tl.int32)
                source_cell = tl.minimum((cell_x * count_y + cell_y) * count_z + cell_z, cell_count - 1)
                is_in_cell = is_hit[None, :] & (source_cell[None, :] == cell[:, None])
                first_lane = tl.min(tl.where(is_in_cell, lane[None, :], BLOCK), 1)
                row_0 = tl.where((row_0 < 0) & (first_lane < BLOCK), first_row + first_lane, row_0)
        room -= hit_count
        first_row += BLOCK
    slot = query * cell_count + cell
    if NEAREST:
        tl.store(output_ptr + 3 * slot, row_0, cell < cell_count)
        tl.store(output_ptr + 3 * slot + 1, row_1, cell < cell_count)
        tl.store(output_ptr + 3 * slot + 2, row_2, cell < cell_count)
    else:
        tl.store(output_ptr + slot, row_0, cell < cell_count)


def search_cubes(sources: PointSet, queries: Tensor, search: CubeSearch, cell_offsets: Tensor) -> Tensor:
    batch_size, query_count, _ = queries.shape
    cell_count = math.prod(search.cell_counts)
    output = queries.new_empty(batch_size * query_count, cell_count, 3 if search.is_nearest else 1, dtype=torch.int32)
    half_width = np.float32(search.half_width)
    cell_sizes = [float(2 * half_width / np.float32(count)) for count in search.cell_counts]
    launch_kernel(
        _search_cubes, (query_count, batch_size), *sources, queries, cell_offsets, output, query_count, cell_count,
        *search.cell_counts[1:], *cell_sizes, float(half_width), search.max_count or len(sources.xyz),
        NEAREST=search.is_nearest, CELLS=round_up_to_power_of_two(max(2, cell_count)),
    )  # fmt: skip
    return output
