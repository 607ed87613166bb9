"""Visibility from a LiDAR: shadows behind pasted objects and occluders, and scans with fewer beams."""

import math

import numpy as np
from numpy.random import Generator

from ..utils.jit import kernel
from ..utils.types import Array

_SOURCE_BEAM_SPACING = math.radians(0.42)  # of the densest sensors
_SHADOW_AZIMUTH_STEP = math.radians(0.25)
_SHADOW_ROW_COUNT = 160
_SHADOW_COLUMN_COUNT = 1442


@kernel
def _to_spherical(points: Array, sensor_height: float) -> tuple[Array, Array, Array]:
    """Return each point's elevation, azimuth from 0 to 2 pi, and planar distance."""
    elevation, azimuth, distance = np.empty((3, len(points)), np.float32)
    for index in range(len(points)):
        distance[index] = math.sqrt(points[index, 0] ** 2 + points[index, 1] ** 2)
        slope = np.float32(points[index, 2] - sensor_height) / max(distance[index], np.float32(1e-3))
        elevation[index] = math.atan(slope)
        azimuth[index] = math.atan2(points[index, 1], points[index, 0]) + math.pi
    return elevation, azimuth, distance


@kernel
def find_unshadowed_points(points: Array, object_indices: Array, sensor_height: float) -> Array:
    """Return the mask of points that no pasted object hides, by a z-buffer. The scene's own have object index -1."""
    elevation, azimuth, distance = _to_spherical(points, sensor_height)
    cells = np.empty(len(points), np.int32)
    nearest = np.full(_SHADOW_ROW_COUNT * _SHADOW_COLUMN_COUNT, -1, np.int32)
    for index in range(len(points)):
        row = int(min(max((elevation[index] + 0.7) / (1.15 * _SOURCE_BEAM_SPACING), 0), _SHADOW_ROW_COUNT - 1))
        cell = cells[index] = row * _SHADOW_COLUMN_COUNT + int(azimuth[index] / _SHADOW_AZIMUTH_STEP)
        if object_indices[index] >= 0 and (nearest[cell] < 0 or distance[index] < distance[nearest[cell]]):
            nearest[cell] = index
    is_visible = np.empty(len(points), np.bool_)
    for index in range(len(points)):
        front = nearest[cells[index]]
        is_visible[index] = (
            front < 0 or object_indices[front] == object_indices[index] or distance[index] < distance[front] + 0.2
        )
    return is_visible


@kernel
def find_unoccluded_points(points: Array, sensor_height: float, occluders: Array) -> Array:
    """Return the mask of visible points. An occluder is a bearing, a half angle, a distance and its top's slope."""
    is_visible = np.ones(len(points), np.bool_)
    for bearing, half_angle, occluder_distance, slope in occluders:
        cos = math.cos(bearing)
        sin = math.sin(bearing)
        edge_cosine = math.cos(half_angle)
        for index in range(len(points)):
            distance = math.sqrt(points[index, 0] ** 2 + points[index, 1] ** 2)
            is_in_sector = points[index, 0] * cos + points[index, 1] * sin > edge_cosine * distance
            if is_in_sector and distance > occluder_distance and points[index, 2] - sensor_height < slope * distance:
                is_visible[index] = False
    return is_visible


def draw_occluder(box: Array, sensor_height: float, rng: Generator) -> tuple[float, float, float, float]:
    """Return an occluder of part of `box`: a low wall, the edge of the view, or an upright object."""
    distance = max(math.hypot(*box[:2]), 1)
    bearing = math.atan2(box[1], box[0])
    aspect = box[6] - bearing
    variant = rng.random()
    box_half_angle = math.atan2(abs(box[3] * math.sin(aspect)) + abs(box[4] * math.cos(aspect)), 2 * distance)
    front = distance - box[3] / 2 - rng.uniform(0, 2)
    if variant < 0.3:
        slope = (box[2] + box[5] * rng.uniform(-0.25, 0.15) - sensor_height) / distance
        return bearing + box_half_angle * rng.uniform(-1, 1), box_half_angle * rng.uniform(1, 3), front, slope
    half_angle, front = (0.6, 0.0) if variant < 0.45 else (box_half_angle * rng.uniform(0.2, 1.3), front)
    offset = rng.choice([-1, 1]) * (box_half_angle * rng.uniform(-0.7, 0.6) + half_angle)
    return bearing + offset, half_angle, front, math.inf


@kernel
def find_rescanned_points(
    points: Array, sensor_height: float, beam_spacing: float, min_elevation: float, column_count: int
) -> Array:
    """Return the mask of points that a sensor measures whose beams are `beam_spacing` apart from `min_elevation` up."""
    elevation, azimuth, distance = _to_spherical(points, sensor_height)
    beam_count = int(1.2 / beam_spacing) + 1
    nearest = np.full((beam_count, column_count + 1), -1, np.int32)
    for index in range(len(points)):
        offset = elevation[index] - min_elevation
        beam = round(offset / beam_spacing)
        if 0 <= beam < beam_count and abs(offset - beam * beam_spacing) < 0.55 * _SOURCE_BEAM_SPACING:
            column = min(column_count, int(azimuth[index] / (2 * math.pi) * column_count))
            if nearest[beam, column] < 0 or distance[index] < distance[nearest[beam, column]]:
                nearest[beam, column] = index
    is_visible = np.zeros(len(points), np.bool_)
    for row in nearest.ravel():
        if row >= 0:
            is_visible[row] = True
    return is_visible
