"""Voxelization by sorting the points' voxel keys, and the features of voxels."""

import math

import numpy as np
import torch
from torch import Tensor

from ...geometry.voxel_grid import VoxelGrid
from ...utils.jit import raw_kernel
from ...utils.types import Array, Triple
from ..layout import MIN_SENSOR_DISTANCE, PointBatch, SparseIndices, Voxels
from .resources import allocate_array
from .simd import get_pointer
from .sites import unravel_key
from .sorting import sort_by_bits


@raw_kernel
def _tag_points(points: Array, lower: Array, size: Array, cells: Triple, index_bits: int, tags: Array) -> int:
    """Write `voxel key << index_bits | point index` for each point inside the grid, and return their count."""
    batch_size, sample_size, column_count = points.shape
    depth, height, width = cells
    values = get_pointer(points)
    output = get_pointer(tags)
    count = 0
    for sample in range(batch_size):
        for index in range(sample * sample_size, (sample + 1) * sample_size):
            x = (values[index * column_count] - lower[0]) / size[0]
            y = (values[index * column_count + 1] - lower[1]) / size[1]
            z = (values[index * column_count + 2] - lower[2]) / size[2]
            if (x >= 0) & (x < width) & (y >= 0) & (y < height) & (z >= 0) & (z < depth):
                key = ((sample * (depth + 1) + np.int64(z)) * height + np.int64(y)) * width + np.int64(x)
                output[count] = key << index_bits | index
                count += 1
    return count


@raw_kernel
def _find_voxel_runs(tags: Array, index_bits: int, run_starts: Array) -> int:
    """Write where each run of equal keys starts in the sorted `tags`, then `len(tags)`. Return the run count."""
    starts = get_pointer(run_starts)
    count = 0
    previous_key = -1
    for position in range(len(tags)):
        key = tags[position] >> index_bits
        starts[count] = position
        count += key != previous_key
        previous_key = key
    starts[count] = len(tags)
    return count


@raw_kernel
def _compute_voxel_means(
    points: Array, tags: Array, run_starts: Array, index_bits: int, max_points: int,
    keys: Array, means: Array, first_points: Array,
) -> None:  # fmt: skip
    """Segmented mean, in float64, of the first `max_points` points of each run. Four columns share one pass."""
    column_count = means.shape[1]
    values = get_pointer(points)
    sorted_tags = get_pointer(tags)
    output = get_pointer(means)
    index_mask = (1 << index_bits) - 1
    for column0 in range(0, column_count, 4):
        column1 = min(column0 + 1, column_count - 1)
        column2 = min(column0 + 2, column_count - 1)
        column3 = min(column0 + 3, column_count - 1)
        for voxel in range(len(keys)):
            start = run_starts[voxel]
            count = min(run_starts[voxel + 1] - start, max_points)
            sum0 = sum1 = sum2 = sum3 = 0.0
            for position in range(start, start + count):
                offset = (sorted_tags[position] & index_mask) * column_count
                sum0 += values[offset + column0]
                sum1 += values[offset + column1]
                sum2 += values[offset + column2]
                sum3 += values[offset + column3]
            output[voxel * column_count + column0] = sum0 / count
            output[voxel * column_count + column1] = sum1 / count
            output[voxel * column_count + column2] = sum2 / count
            output[voxel * column_count + column3] = sum3 / count
            keys[voxel] = sorted_tags[start] >> index_bits
            first_points[voxel] = sorted_tags[start] & index_mask


def voxelize_points(points: Tensor, grid: VoxelGrid, capacity: int | None) -> Voxels:
    batch_size, sample_size, column_count = points.shape
    point_count = batch_size * sample_size
    index_bits = point_count.bit_length()
    key_bits = (batch_size * math.prod(grid.shape)).bit_length()
    if key_bits + index_bits > 63:
        raise ValueError(f"{point_count} points in {batch_size} grids of shape {grid.shape} overflow a 64-bit index")
    lower, size = np.array([grid.lower, grid.size], np.float32)
    tags = allocate_array(point_count, dtype=np.int64)
    inside_count = _tag_points(points.numpy(), lower, size, grid.cells, index_bits, tags)
    tags = sort_by_bits(tags[:inside_count], index_bits, key_bits)
    run_starts = allocate_array(inside_count + 1, dtype=np.int64)
    voxel_count = _find_voxel_runs(tags, index_bits, run_starts)
    keys, first_points = allocate_array(2, voxel_count, dtype=np.int64)
    means = allocate_array(voxel_count, column_count)
    max_points = grid.max_points or point_count
    _compute_voxel_means(points.numpy(), tags, run_starts, index_bits, max_points, keys, means, first_points)
    if 0 < grid.max_voxels < voxel_count:
        is_first_point = np.zeros((batch_size, sample_size), np.int32)
        is_first_point.ravel()[first_points] = 1
        kept = np.flatnonzero(is_first_point.cumsum(1).ravel()[first_points] <= grid.max_voxels)
        keys, means, first_points = (values.take(kept, 0) for values in (keys, means, first_points))
    sites = SparseIndices(torch.from_numpy(keys), batch_size, grid.shape)
    return Voxels(sites, torch.from_numpy(means), torch.from_numpy(first_points))


@raw_kernel
def _compute_relative_features(
    keys: Array, shape: Triple, means: Array, origins: Array, sensor_index: Array, lower: Array, size: Array,
    ground_z: float, output: Array,
) -> None:  # fmt: skip
    """`ops.compute_relative_features` gives the formula. An empty `sensor_index` stands for sensor 0."""
    half = np.float32(0.5)
    two = np.float32(2)
    for row in range(len(keys)):
        sample, z, y, x = unravel_key(keys[row], shape)
        output[row, 0] = two * ((means[row, 0] - lower[0]) / size[0] - np.float32(x) - half)
        output[row, 1] = two * ((means[row, 1] - lower[1]) / size[1] - np.float32(y) - half)
        output[row, 2] = two * ((means[row, 2] - lower[2]) / size[2] - np.float32(z) - half)
        output[row, 3] = (means[row, 2] - ground_z) * half
        sensor = sensor_index[row] if len(sensor_index) else 0
        dx = means[row, 0] - origins[sample, sensor, 0]
        dy = means[row, 1] - origins[sample, sensor, 1]
        distance = max(math.sqrt(dx * dx + dy * dy), np.float32(MIN_SENSOR_DISTANCE))
        output[row, 4] = dx / distance
        output[row, 5] = dy / distance


def compute_relative_features(voxels: Voxels, batch: PointBatch, grid: VoxelGrid, ground_z: float) -> Tensor:
    sites = voxels.sites
    origins = torch.zeros(sites.batch_size, 1, 2) if batch.sensor_origins is None else batch.sensor_origins
    sensor_index = np.empty(0, np.int64)
    if batch.sensor_origins is not None and batch.sensor_index is not None:
        sensor_index = batch.sensor_index.numpy().take(voxels.first_point.numpy()).astype(np.int64)
    output = allocate_array(len(sites.keys), 6)
    _compute_relative_features(
        sites.keys.numpy(), sites.shape, voxels.means.numpy(), origins.contiguous().numpy(), sensor_index,
        *np.array([grid.lower, grid.size], np.float32), np.float32(ground_z), output,
    )  # fmt: skip
    return torch.from_numpy(output)
