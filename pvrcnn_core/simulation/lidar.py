"""A spinning LiDAR that scans analytic solids on flat ground."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ..utils.jit import kernel
from ..utils.types import Array

GROUND = -1  # the solid index of points on the ground

_MIN_RANGE = 0.4
_GROUND_INTENSITY = 0.2
_SOLID_INTENSITY = 0.4
_MAX_FOLIAGE_DEPTH = 0.5  # meters behind the surface


@dataclass(frozen=True)
class Lidar:
    beams: int = 32
    min_elevation: float = -25.0  # degrees
    max_elevation: float = 15.0
    height: float = 1.2
    columns: int = 1024
    max_range: float = 70.0
    noise: float = 0.015  # standard deviation along the ray, in meters

    def scan(self, solids: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return (N, 4) points in the sensor's frame, and each point's index in the (S, 12) `solids`, or GROUND.

        `shapes.make_solid` defines a solid's columns.
        """
        elevation = np.radians(np.linspace(self.min_elevation, self.max_elevation, self.beams))[:, None]
        azimuth = np.arange(self.columns) * (2 * math.pi / self.columns)
        components = (np.cos(elevation) * np.cos(azimuth), np.cos(elevation) * np.sin(azimuth), np.sin(elevation))
        rays = np.stack(np.broadcast_arrays(*components), axis=2)
        ranges = np.where(rays[..., 2] < 0, self.height / np.maximum(-rays[..., 2], 1e-9), np.inf)
        solid_indices = np.full(ranges.shape, GROUND)
        _cast_rays(rays, solids - np.eye(12)[2] * self.height, rng.random(ranges.shape), ranges, solid_indices)
        has_return = (ranges < self.max_range) & (ranges > _MIN_RANGE)
        positions = rays[has_return] * (ranges[has_return] + rng.normal(0, self.noise, has_return.sum()))[:, None]
        intensities = np.where(solid_indices[has_return] == GROUND, _GROUND_INTENSITY, _SOLID_INTENSITY)
        return np.column_stack([positions, intensities]).astype(np.float32), solid_indices[has_return]


HDL64 = Lidar(64, -24.8, 2, 1.73, 2000)
VLP16 = Lidar(16, -15, 15, 0.6, 1800)
OUSTER64 = Lidar(64, -22.5, 22.5, 0.6, 1024)


@kernel
def _transform_to_solid(solid: Array, x: float, y: float, z: float) -> tuple[float, float, float]:
    """Return diag(2 / size) R^T (x, y, z): the vector in axes where the solid's box spans -1 to 1."""
    forward = x * math.cos(solid[6]) + y * math.sin(solid[6])
    local_y = y * math.cos(solid[6]) - x * math.sin(solid[6])
    local_x = forward * math.cos(solid[7]) + z * math.sin(solid[7])
    local_z = z * math.cos(solid[7]) - forward * math.sin(solid[7])
    return 2 * local_x / solid[3], 2 * local_y / solid[4], 2 * local_z / solid[5]


@kernel
def _intersect_solid(solid: Array, origin: tuple[float, ...], direction: tuple[float, ...]) -> tuple[float, float]:
    """Return the ray's entry and exit distances; entry exceeds exit for a miss.

    The interval is the slab method's for the box, intersected with the roots of a t^2 + 2 b t + c for the quadric
    sum((rounding * position)^2) = 1.
    """
    entry_distance = 0.0
    exit_distance = np.inf
    a = 0.0
    b = 0.0
    c = -1.0
    for axis in range(3):
        lower_distance = (-1 - origin[axis]) / direction[axis]
        upper_distance = (1 - origin[axis]) / direction[axis]
        entry_distance = max(entry_distance, min(lower_distance, upper_distance))
        exit_distance = min(exit_distance, max(lower_distance, upper_distance))
        weight = solid[8 + axis] ** 2
        a += weight * direction[axis] * direction[axis]
        b += weight * origin[axis] * direction[axis]
        c += weight * origin[axis] * origin[axis]
    if a <= 0:
        return entry_distance, exit_distance
    if b * b < a * c:
        return np.inf, 0.0
    root = math.sqrt(b * b - a * c)
    return max(entry_distance, (-b - root) / a), min(exit_distance, (-b + root) / a)


@kernel
def _cast_rays(rays: Array, solids: Array, random_values: Array, ranges: Array, solid_indices: Array) -> None:
    """Z-buffering: test each solid against the columns that its bounding circle subtends, and keep the nearest hit."""
    beam_count, column_count, _ = rays.shape
    for solid_index, solid in enumerate(solids):
        origin = _transform_to_solid(solid, -solid[0], -solid[1], -solid[2])
        radius = math.sqrt(solid[3] ** 2 + solid[4] ** 2 + (solid[5] * math.sin(solid[7])) ** 2) / 2
        sine = radius / math.hypot(solid[0], solid[1])
        center_column = int(math.atan2(solid[1], solid[0]) / (2 * math.pi) * column_count)
        half_span = int(math.asin(sine) / (2 * math.pi) * column_count) + 2 if sine < 1 else column_count // 2
        transmittance = solid[11]
        is_foliage = transmittance > 0 and solid[10] == 1
        for unwrapped_column in range(center_column - half_span, center_column + half_span):
            column = unwrapped_column % column_count
            for beam in range(beam_count):
                ray = _transform_to_solid(solid, rays[beam, column, 0], rays[beam, column, 1], rays[beam, column, 2])
                distance, exit_distance = _intersect_solid(solid, origin, ray)
                if distance > exit_distance:
                    continue
                random_value = (random_values[beam, column] * (7 + solid_index)) % 1  # decorrelated between solids
                if is_foliage:
                    distance += min(exit_distance - distance, _MAX_FOLIAGE_DEPTH) * (random_value * 13 % 1) ** 2
                if 0 < distance < ranges[beam, column] and random_value >= transmittance:
                    ranges[beam, column] = distance
                    solid_indices[beam, column] = solid_index
