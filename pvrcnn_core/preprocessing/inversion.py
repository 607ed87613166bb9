"""Recognizes an upside-down sensor, which sees the ceiling as its ground and objects as hanging from above."""

from __future__ import annotations

import math

import numpy as np

from ..geometry.ground import Ground
from ..utils.jit import kernel
from ..utils.types import Array
from .ground import find_ground

_SMALL_SAMPLE_SIZE = 3000
_LARGE_SAMPLE_SIZE = 30_000
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
_MIN_ROOM_HEIGHT = 1.9
_TYPICAL_ROOM_HEIGHT = 3.0
_MAX_ROOM_HEIGHT = 5.0
_HEIGHT_BIN_SIZE = 0.1
_MAX_ABOVE_CEILING_FRACTION = 0.01
_MIN_CEILING_FRACTION = 0.025
_AZIMUTH_BIN_COUNT = 180
_RANGE_BIN_SIZE = 0.5
_RANGE_BIN_COUNT = 50
_SURFACE_MARGIN = 0.2  # points this near the floor or the ceiling belong to it
_MIN_OBJECT_HEIGHT = 0.45
_MIN_FREE_SPACE = 0.25
_BEAM_SPACING = 0.04  # radians, of the sparsest sensor
_MAX_HEADROOM = 1.75  # nothing hangs lower in an upright room
_MIN_PERSON_HEIGHT = 1.3
_MAX_PERSON_HEIGHT = 1.95
_MIN_HANGING_CELL_COUNT = 3
_MIN_HANGING_RATIO = 2
_MAX_ROBOT_HEIGHT = 1.75
_MAX_ROBOT_HEIGHT_FRACTION = 0.6  # of the room's height
_MIN_GROUND_FRACTION = 0.1  # of the points; a plane with fewer may be an artifact


@kernel
def _find_ceiling_height(heights: Array) -> float:
    """Return the height of a horizontal surface at the top of the cloud, or 0 if there is none."""
    counts = np.zeros(int(_MAX_ROOM_HEIGHT / _HEIGHT_BIN_SIZE) + 1)
    for height in heights:
        counts[int(min(max(0.0, height), _MAX_ROOM_HEIGHT) / _HEIGHT_BIN_SIZE)] += 1 / len(heights)
    above_fraction = counts[-1]
    for index in range(len(counts) - 2, int(_MIN_ROOM_HEIGHT / _HEIGHT_BIN_SIZE), -1):
        above_fraction += counts[index]
        if above_fraction > _MAX_ABOVE_CEILING_FRACTION:
            is_surface = counts[index] + counts[index - 1] > _MIN_CEILING_FRACTION and counts[-1] < above_fraction / 2
            return index * _HEIGHT_BIN_SIZE if is_surface else 0.0
    return 0.0


@kernel
def _count_attached_cells(points: Array, sensor_height: float, ceiling: float) -> tuple[int, int]:
    """Count the polar cells that hang from the ceiling, and those that stand on the floor.

    `points` are upright and centered on the sensor. Rays pass only under a hanging cell, and only over a standing one.
    """
    shape = (_AZIMUTH_BIN_COUNT, _RANGE_BIN_COUNT + 2)
    min_ray_slopes = np.full(shape, np.inf)
    max_ray_slopes = np.full(shape, -np.inf)
    bottom_slopes = np.full(shape, np.inf)
    top_slopes = np.full(shape, -np.inf)
    for x, y, z in points:
        distance = math.sqrt(x * x + y * y)
        slope = z / distance
        azimuth_bin = int((math.atan2(y, x) / math.tau + 1) * _AZIMUTH_BIN_COUNT) % _AZIMUTH_BIN_COUNT
        cell = (azimuth_bin, int(min(_RANGE_BIN_COUNT + 1, distance / _RANGE_BIN_SIZE)))
        min_ray_slopes[cell] = min(min_ray_slopes[cell], slope)
        max_ray_slopes[cell] = max(max_ray_slopes[cell], slope)
        if _SURFACE_MARGIN < z + sensor_height < ceiling - _SURFACE_MARGIN:
            bottom_slopes[cell] = min(bottom_slopes[cell], slope)
            top_slopes[cell] = max(top_slopes[cell], slope)
    hanging_count = 0
    standing_count = 0
    is_occluded = np.zeros(_AZIMUTH_BIN_COUNT, np.bool_)  # occlusion would make a wall seem to end
    for azimuth_bin, range_bin in np.ndindex(_AZIMUTH_BIN_COUNT, _RANGE_BIN_COUNT):
        distance = (range_bin + 0.5) * _RANGE_BIN_SIZE
        bottom = sensor_height + distance * bottom_slopes[azimuth_bin, range_bin]
        top = sensor_height + distance * top_slopes[azimuth_bin, range_bin]
        if top - bottom < _MIN_OBJECT_HEIGHT or is_occluded[azimuth_bin]:
            continue
        is_occluded[azimuth_bin] = True
        lowest_ray = sensor_height + distance * min_ray_slopes[azimuth_bin, range_bin + 2 :].min()
        highest_ray = sensor_height + distance * max_ray_slopes[azimuth_bin, range_bin + 2 :].max()
        min_gap = _SURFACE_MARGIN + _MIN_FREE_SPACE + _BEAM_SPACING * distance
        is_free_below = lowest_ray < bottom - _MIN_FREE_SPACE and bottom > min_gap
        is_free_above = highest_ray > top + _MIN_FREE_SPACE and top < ceiling - min_gap
        is_unusual = bottom < _MAX_HEADROOM or _MIN_PERSON_HEIGHT < ceiling - bottom < _MAX_PERSON_HEIGHT
        hanging_count += is_free_below and not is_free_above and is_unusual
        standing_count += is_free_above and not is_free_below
    return hanging_count, standing_count


def _is_room_inverted(points: Array, sensor_height: float, ceiling: float) -> bool:
    hanging_count, standing_count = _count_attached_cells(points, sensor_height, ceiling)
    if sensor_height > max(_MAX_ROBOT_HEIGHT, _MAX_ROBOT_HEIGHT_FRACTION * ceiling):
        hanging_count += _MIN_HANGING_CELL_COUNT  # few sensors are this near a ceiling, and many this near a floor
    return hanging_count >= max(_MIN_HANGING_CELL_COUNT, _MIN_HANGING_RATIO * standing_count)


def _sample_positions(points: Array, count: int) -> Array:
    """Sample evenly with a jitter, because a fixed stride would skip whole beams."""
    if len(points) <= count:
        return points[:, :3]
    steps = np.arange(count)
    jitter = steps * _GOLDEN_RATIO
    return points.take(((steps + jitter - np.floor(jitter)) * (len(points) / count)).astype(int), 0)[:, :3]


def is_inverted(points: Array, ground: Ground) -> bool:
    """Return whether the real ground is above the sensor at the origin of `points`, and `ground` is something else."""
    sample = _sample_positions(points, _SMALL_SAMPLE_SIZE)
    heights = sample @ np.array(ground.normal) + ground.height
    if ceiling := _find_ceiling_height(heights):
        leveled = _sample_positions(points, _LARGE_SAMPLE_SIZE) @ ground.rotation.T
        return _is_room_inverted(leveled, ground.height, ceiling)
    ground_fraction = np.mean(np.abs(heights) < _HEIGHT_BIN_SIZE)
    if ground_fraction > _MIN_GROUND_FRACTION:
        return False
    mirror = np.array([1, 1, -1], np.float32)
    upper_plane = find_ground(sample * mirror)
    if upper_plane is None:
        return False
    leveled = (_sample_positions(points, _LARGE_SAMPLE_SIZE) * mirror) @ upper_plane.rotation.T * mirror
    if np.mean(np.abs(leveled[:, 2] - upper_plane.height) < _HEIGHT_BIN_SIZE) < _MIN_GROUND_FRACTION:
        return False
    floor_depth = max(ground.height, _TYPICAL_ROOM_HEIGHT - upper_plane.height)  # `ground` may be an artifact
    return _is_room_inverted(leveled, floor_depth, floor_depth + upper_plane.height)


def load_inversion_kernels() -> None:
    """Compile or load the kernels, which only some clouds reach."""
    _count_attached_cells(np.ones((1, 3)), 1.0, _find_ceiling_height(np.ones(1)))
