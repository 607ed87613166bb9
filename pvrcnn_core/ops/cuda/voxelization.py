"""Voxelization by sorting the points' voxel keys, and the features of voxels."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn import functional

from ...geometry.voxel_grid import VoxelGrid
from ..layout import MIN_SENSOR_DISTANCE, PointBatch, SparseIndices, Voxels
from .intrinsics import unravel_key
from .launch import define_kernel, launch_kernel, round_up_to_power_of_two
from .selection import compact_flags
from .sites import get_key_dtype

_MAX_SERIAL_POINTS = tl.constexpr(16)  # one lane sums this many points of a voxel; the whole program sums the rest


@triton.jit
def _compute_cell(coordinate_ptr, mask, lower, size, cell_count):
    cell = tl.floor(tl.div_rn(tl.load(coordinate_ptr, mask, 0.0) - lower, size))
    is_inside = mask & (cell >= 0) & (cell < cell_count)
    return tl.where(is_inside, cell, 0.0).to(tl.int64), is_inside


@define_kernel
def _compute_voxel_keys(
    points_ptr, keys_ptr, total_count, sample_size, column_count, padding_key,
    lower_x, lower_y, lower_z, size_x, size_y, size_z, depth, height, width, BLOCK: tl.constexpr,
):  # fmt: skip
    """keys[i] = the flat index of (sample, floor((point i - lower) / size)), or `padding_key` outside the grid."""
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    point = points_ptr + column_count * index
    x, is_inside = _compute_cell(point, index < total_count, lower_x, size_x, width)
    y, is_inside = _compute_cell(point + 1, is_inside, lower_y, size_y, height)
    z, is_inside = _compute_cell(point + 2, is_inside, lower_z, size_z, depth)
    key = (((index // sample_size) * (depth + 1) + z) * height + y) * width + x
    tl.store(keys_ptr + index, tl.where(is_inside, key, padding_key), index <= total_count)


@define_kernel
def _compute_voxel_means(
    points_ptr, keys_ptr, order_ptr, run_starts_ptr, voxel_keys_ptr, means_ptr, first_points_ptr,
    row_count, total_count, max_points, column_count,
    PADDED_COLUMNS: tl.constexpr, BLOCK: tl.constexpr, CHUNK: tl.constexpr,
):  # fmt: skip
    """Segmented mean, in float64, of the first `max_points` points of each run of equal sorted keys."""
    lane = tl.arange(0, BLOCK)
    row = tl.program_id(0).to(tl.int64) * BLOCK + lane
    column = tl.arange(0, PADDED_COLUMNS)[None, :]
    column_mask = column < column_count
    run_start = tl.load(run_starts_ptr + row, row < row_count, total_count)
    key = tl.load(keys_ptr + run_start)
    tl.store(voxel_keys_ptr + row, key, row < row_count)
    tl.store(first_points_ptr + row, tl.load(order_ptr + run_start), row < row_count)
    is_active = run_start < total_count
    sums = tl.zeros((BLOCK, PADDED_COLUMNS), tl.float64)
    counts = tl.zeros((BLOCK,), tl.int32)
    step = 0
    while (tl.max(is_active.to(tl.int32)) > 0) & (step < _MAX_SERIAL_POINTS):
        point = tl.load(order_ptr + run_start + counts, is_active, 0)[:, None]
        sums += tl.load(points_ptr + column_count * point + column, is_active[:, None] & column_mask, 0.0).to(
            tl.float64
        )
        counts += is_active.to(tl.int32)
        is_active = is_active & (tl.load(keys_ptr + run_start + counts) == key) & (counts < max_points)
        step += 1
    while tl.max(is_active.to(tl.int32)) > 0:
        is_selected = lane == tl.min(tl.where(is_active, lane, BLOCK))
        selected_start = tl.max(tl.where(is_selected, run_start, 0))
        rank = tl.max(tl.where(is_selected, counts, 0)) + tl.arange(0, CHUNK)
        is_member = (selected_start + rank < total_count) & (rank < max_points)
        is_member &= tl.load(keys_ptr + selected_start + rank, is_member, -1) == tl.load(keys_ptr + selected_start)
        member = tl.load(order_ptr + selected_start + rank, is_member, 0)[:, None]
        values = tl.load(points_ptr + column_count * member + column, is_member[:, None] & column_mask, 0.0)
        member_count = tl.sum(is_member.to(tl.int32))
        sums += tl.where(is_selected[:, None], tl.sum(values.to(tl.float64), 0)[None, :], 0.0)
        counts += tl.where(is_selected, member_count, 0)
        is_active = tl.where(is_selected, member_count == CHUNK, is_active)
    means = (sums / tl.maximum(counts, 1).to(tl.float64)[:, None]).to(tl.float32)
    tl.store(means_ptr + column_count * row[:, None] + column, means, (row < row_count)[:, None] & column_mask)


def _drop_late_voxels(keys: Tensor, order: Tensor, shape: tuple[int, int], padding_key: int, max_voxels: int) -> Tensor:
    """Flag the run starts of each sample's first `max_voxels` voxels, in the order of their first points."""
    flags = (keys != functional.pad(keys[:-1], (1, 0), value=-1)) & (keys < padding_key)
    is_first_point = torch.zeros_like(order).scatter_(0, order, flags.long())[:-1]
    voxel_ranks = functional.pad(is_first_point.view(shape).cumsum(1).flatten(), (0, 1))
    return flags & (voxel_ranks.index_select(0, order) <= max_voxels)


def voxelize_points(points: Tensor, grid: VoxelGrid, capacity: int | None) -> Voxels:
    batch_size, sample_size, column_count = points.shape
    total_count = batch_size * sample_size
    padding_key = batch_size * math.prod(grid.shape)
    keys = points.new_empty(total_count + 1, dtype=get_key_dtype(padding_key))  # the last one is a sentinel
    launch_kernel(
        _compute_voxel_keys, ((len(keys), "BLOCK"),), points, keys, total_count, max(sample_size, 1), column_count,
        padding_key, *map(float, grid.lower + grid.size), *grid.cells,
    )  # fmt: skip
    keys, order = keys.sort(stable=True)
    if 0 < grid.max_voxels < sample_size:
        flags = _drop_late_voxels(keys, order, (batch_size, sample_size), padding_key, grid.max_voxels)
        run_starts, voxel_count = compact_flags(flags[:-1], capacity)
    else:
        run_starts, voxel_count = compact_flags(keys[:-1], capacity, padding_key)
    row_count = len(run_starts)
    sites = SparseIndices(
        torch.empty_like(run_starts), batch_size, grid.shape, None if capacity is None else voxel_count
    )
    voxels = Voxels(sites, points.new_empty(row_count, column_count), torch.empty_like(run_starts))
    launch_kernel(
        _compute_voxel_means, ((row_count, "BLOCK"),),
        points, keys, order, run_starts, sites.keys, voxels.means, voxels.first_point,
        row_count, total_count, grid.max_points or total_count, column_count, round_up_to_power_of_two(column_count),
    )  # fmt: skip
    return voxels


@define_kernel
def _compute_relative_features(
    keys_ptr, means_ptr, first_points_ptr, origins_ptr, sensor_index_ptr, output_ptr,
    row_count, column_count, batch_size, sensor_count, indexed_count, depth, height, width,
    lower_x, lower_y, lower_z, size_x, size_y, size_z, ground_z, min_distance, BLOCK: tl.constexpr,
):  # fmt: skip
    """`ops.compute_relative_features` gives the formula. Counts of 0 stand for absent origins or sensor indices."""
    row = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    mask = row < row_count
    sample, cell_z, cell_y, cell_x = unravel_key(tl.load(keys_ptr + row, mask, 0), depth, height, width)
    x = tl.load(means_ptr + column_count * row, mask, 0.0)
    y = tl.load(means_ptr + column_count * row + 1, mask, 0.0)
    z = tl.load(means_ptr + column_count * row + 2, mask, 0.0)
    point = tl.load(first_points_ptr + row, mask, 0)
    origin = origins_ptr + 2 * (sample * sensor_count + tl.load(sensor_index_ptr + point, point < indexed_count, 0))
    has_origin = mask & (sample * sensor_count < batch_size * sensor_count)
    dx = x - tl.load(origin, has_origin, 0.0)
    dy = y - tl.load(origin + 1, has_origin, 0.0)
    distance = tl.maximum(tl.sqrt_rn(dx * dx + dy * dy), min_distance)
    output = output_ptr + 6 * row
    tl.store(output, 2 * (tl.div_rn(x - lower_x, size_x) - cell_x.to(tl.float32) - 0.5), mask)
    tl.store(output + 1, 2 * (tl.div_rn(y - lower_y, size_y) - cell_y.to(tl.float32) - 0.5), mask)
    tl.store(output + 2, 2 * (tl.div_rn(z - lower_z, size_z) - cell_z.to(tl.float32) - 0.5), mask)
    tl.store(output + 3, (z - ground_z) / 2, mask)
    tl.store(output + 4, dx / distance, mask)
    tl.store(output + 5, dy / distance, mask)


def compute_relative_features(voxels: Voxels, batch: PointBatch, grid: VoxelGrid, ground_z: float) -> Tensor:
    sites, means, first_points = voxels
    _, origins, sensor_index = batch
    output = means.new_empty(len(means), 6)
    launch_kernel(
        _compute_relative_features, ((len(means), "BLOCK"),), sites.keys, means, first_points,
        means if origins is None else origins.contiguous(),
        first_points if sensor_index is None else sensor_index.long().contiguous(), output,
        *means.shape, sites.batch_size, 0 if origins is None else origins.shape[1],
        0 if sensor_index is None else sensor_index.numel(),
        *sites.shape, *map(float, grid.lower + grid.size), float(ground_z), MIN_SENSOR_DISTANCE,
    )  # fmt: skip
    return output
