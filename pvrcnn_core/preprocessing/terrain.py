"""Estimates the terrain of a leveled cloud as a membrane through its ground points, and subtracts it."""

from __future__ import annotations

import math

import numpy as np

from ..geometry.terrain import Terrain
from ..utils.jit import kernel, raw_kernel
from ..utils.types import Array
from .ground_segmentation import segment_ground

_SPACING = 1.0
_COARSEST_STRIDE = 16  # of the multigrid, in nodes
_OBSTACLE_SPACING = 4.0  # of the grid that is tested against the obstacles
_MAX_BURIAL_DEPTH = 0.1
_MAX_HALF_EXTENT = 128.0
_POINT_WEIGHT = 2.0  # of a ground point, relative to the tension between two nodes
_ITERATION_COUNT = 16  # on each grid
MAX_VEHICLE_FRAME_HEIGHT = 0.6  # an origin below it may be a vehicle frame, with the sensor on the roof
_ROOF_HEIGHT = 2.0


@kernel
def _relax_membrane(heights: Array, ground_points: Array, spacing: float) -> Array:
    """Run Jacobi iterations on sum(_POINT_WEIGHT * (height - z)^2) + sum((height - neighbor's height)^2).

    `heights` has a border of one ghost node, which makes the gradient zero across the grid's edge.
    """
    size = len(heights)
    scales = np.full((size, size), 4, np.float32)
    sums = np.zeros((size, size), np.float32)
    for row in range(len(ground_points)):
        i = int(ground_points[row, 0] / spacing + size / 2)
        j = int(ground_points[row, 1] / spacing + size / 2)
        scales[i, j] += _POINT_WEIGHT
        sums[i, j] += _POINT_WEIGHT * ground_points[row, 2]
    scales = np.float32(1) / scales
    updated = np.zeros_like(heights)
    for _ in range(_ITERATION_COUNT):
        for k in range(size):
            heights[0, k] = heights[1, k]
            heights[-1, k] = heights[-2, k]
            heights[k, 0] = heights[k, 1]
            heights[k, -1] = heights[k, -2]
        for i in range(size - 2):
            for j in range(size - 2):
                neighbor_sum = heights[i, j + 1] + heights[i + 2, j + 1] + heights[i + 1, j] + heights[i + 1, j + 2]
                updated[i + 1, j + 1] = (neighbor_sum + sums[i + 1, j + 1]) * scales[i + 1, j + 1]
        heights, updated = updated, heights
    return heights


@kernel
def _upsample_grid(heights: Array) -> Array:
    """Halve the spacing of a grid with ghost nodes by bilinear interpolation."""
    size = 2 * len(heights) - 3
    upsampled = np.zeros((size, size), np.float32)
    for i in range(1, size - 1):
        lower = heights[(i + 1) // 2]
        upper = heights[i // 2 + 1]
        for j in range(1, size - 1):
            upsampled[i, j] = (lower[(j + 1) // 2] + lower[j // 2 + 1] + upper[(j + 1) // 2] + upper[j // 2 + 1]) / 4
    return upsampled


def _smooth_grid(heights: Array) -> Array:
    """Apply the 3 x 3 binomial filter."""
    padded = np.pad(heights, 1, "edge")
    rows = padded[:-2] + 2 * padded[1:-1] + padded[2:]
    return (rows[:, :-2] + 2 * rows[:, 1:-1] + rows[:, 2:]) / 16


def _find_buried_bases(obstacle_bases: Array, heights: Array, spacing: float) -> Array:
    """Return the bases that lie under the grid. They are clipped to the plane, because some are reflections."""
    bases = np.maximum(obstacle_bases, np.array([-np.inf, -np.inf, 0], np.float32))
    leveled_bases = bases.copy()
    _subtract_heights(leveled_bases, heights, spacing)
    return bases[leveled_bases[:, 2] < -_MAX_BURIAL_DEPTH]


def estimate_terrain(points: Array, ground_z: float, origin_height: float, max_range: float) -> Terrain:
    """Return the ground's height above the plane z = `ground_z`, out to `max_range` in x and y.

    `points` are leveled and centered on a sensor or a vehicle frame that is `origin_height` above the plane.
    The membrane is solved by cascadic multigrid. Where no ground is visible it continues its surroundings.
    """
    spacing = _SPACING * _COARSEST_STRIDE
    half_node_count = math.ceil(min(max_range, _MAX_HALF_EXTENT) / spacing)
    sensor_height = origin_height if origin_height > MAX_VEHICLE_FRAME_HEIGHT else _ROOF_HEIGHT
    ground_points, obstacle_bases = segment_ground(points, ground_z, sensor_height, half_node_count * spacing)
    heights = _relax_membrane(np.zeros((2 * half_node_count + 3,) * 2, np.float32), ground_points, spacing)
    while spacing > _SPACING:
        if spacing == _OBSTACLE_SPACING:
            buried_bases = _find_buried_bases(obstacle_bases, heights[1:-1, 1:-1].copy(), spacing)
            ground_points = np.vstack([ground_points, buried_bases])
            heights = _relax_membrane(heights, ground_points, spacing)
        spacing /= 2
        heights = _relax_membrane(_upsample_grid(heights), ground_points, spacing)
    return Terrain(_smooth_grid(heights[1:-1, 1:-1]), _SPACING)


@raw_kernel
def _subtract_heights(points: Array, heights: Array, spacing: float) -> None:
    """The in-place, per-point form of `Terrain.get_heights`."""
    scale = np.float32(1 / spacing)
    center = np.float32((len(heights) - 1) / 2)
    limit = np.float32(len(heights) - 1.001)
    for row in range(len(points)):
        u = min(max(np.float32(0), points[row, 0] * scale + center), limit)
        v = min(max(np.float32(0), points[row, 1] * scale + center), limit)
        i = np.uint32(u)
        j = np.uint32(v)
        next_i = np.uint32(i + 1)
        next_j = np.uint32(j + 1)
        u -= np.float32(i)
        v -= np.float32(j)
        lower = heights[i, j] + (heights[i, next_j] - heights[i, j]) * v
        upper = heights[next_i, j] + (heights[next_i, next_j] - heights[next_i, j]) * v
        points[row, 2] -= lower + (upper - lower) * u


def subtract_terrain(points: Array, terrain: Terrain) -> None:
    """Lower each of `points`, in place, by the terrain's height under it."""
    _subtract_heights(points, terrain.heights, terrain.spacing)
