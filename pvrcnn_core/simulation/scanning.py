"""Turns ray hits into a LiDAR's returns: reflectance, dropout, range noise and mixed returns."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from ..utils.types import Array
from .asset_library import AssetLibrary
from .meshes import Material
from .ray_casting import NO_INSTANCE, Hits, Instances, cast_rays
from .sensors import Sensor

MAX_RANGE = 80.0
_SATURATION_RANGE = 10.0  # the signal does not grow at shorter ranges
_SIGNAL_NOISE = 0.6  # standard deviation of the signal's logarithm
_EDGE_GAPS = (0.15, 2.0)  # the depth steps at which one pulse's echoes merge, meters


class _Surface(NamedTuple):
    reflectance: tuple[float, float]  # the range of a log-uniform distribution
    transmittance: tuple[float, float] = (0, 0)
    incidence_exponent: float = 0.5
    roughness: float = 0.0  # the greatest standard deviation of the range, meters


_SURFACES = {
    Material.DIFFUSE: _Surface((0.08, 0.8)),
    Material.PAINT: _Surface((0.008, 1.0), incidence_exponent=1.3),
    Material.GLASS: _Surface((0.004, 0.1), (0.45, 1.0), 1.5),
    Material.FOLIAGE: _Surface((0.2, 0.6), (0.1, 0.7), 0.2, 0.16),
    Material.GRID: _Surface((0.1, 0.6), (0.3, 0.85), 0.2),
    Material.RUBBER: _Surface((0.015, 0.1)),
    Material.UPPER_CLOTHING: _Surface((0.025, 0.9), roughness=0.02),
    Material.LOWER_CLOTHING: _Surface((0.015, 0.6), roughness=0.02),
    Material.HAIR: _Surface((0.02, 0.4), roughness=0.02),
}
_REFLECTANCES, _TRANSMITTANCES, _EXPONENTS, _ROUGHNESSES = (
    np.array(column, np.float32) for column in zip(*(_SURFACES[material] for material in Material), strict=True)
)


class Scan(NamedTuple):
    points: Array  # (N, 4) in the scene's frame; the last column is reflectance
    instances: Array  # (N,) the instance that each point lies on, or NO_INSTANCE


def _trace_returns(
    library: AssetLibrary, instances: Instances, sensor: Sensor, directions: Array, distances: Array, rng: Generator
) -> tuple[Hits, Array, Array]:
    """Return the hits with noisy distances, their reflectances, and which of them the sensor detects."""
    shape = (len(instances.assets) + 1, len(Material))  # the last row serves NO_INSTANCE
    transmittances = rng.uniform(_TRANSMITTANCES[:, 0], _TRANSMITTANCES[:, 1], shape)[:-1]
    origin = np.array([0, 0, sensor.height])
    hits = cast_rays(
        library.forest, instances, transmittances, origin, directions, distances, int(rng.integers(1 << 30))
    )
    cosines = np.where(hits.instances == NO_INSTANCE, np.abs(directions[:, 2]), hits.cosines) + np.float32(1e-3)
    surface = hits.instances * len(Material) + hits.materials  # negative indices wrap to the last row
    lowest, highest = np.log(_REFLECTANCES.T)
    reflectances = np.exp(rng.uniform(lowest, highest, shape)).astype(np.float32).ravel()[surface]
    deviations = np.hypot(sensor.range_noise, rng.uniform(0.2, 1, shape) * _ROUGHNESSES).astype(np.float32).ravel()
    noise = rng.standard_normal((2, len(directions)), np.float32)
    attenuation = 2 * np.log(np.maximum(hits.distances, _SATURATION_RANGE) / np.float32(sensor.sensitivity))
    signal = np.log(reflectances) + _EXPONENTS[hits.materials] * np.log(cosines) - attenuation
    is_detected = (signal > _SIGNAL_NOISE * noise[0]) & (rng.random(len(directions), np.float32) >= sensor.dropout)
    return hits._replace(distances=hits.distances + deviations[surface] * noise[1]), reflectances, is_detected


def _make_points(sensor: Sensor, directions: Array, distances: Array, reflectances: Array) -> Array:
    points = np.empty((len(distances), 4), np.float32)
    for axis in range(3):
        points[:, axis] = directions[:, axis] * distances
    points[:, 2] += sensor.height
    points[:, 3] = reflectances
    return points


def scan_instances(
    library: AssetLibrary,
    instances: Instances,
    sensor: Sensor,
    directions: Array,
    rng: Generator,
    ground_roughness: float = 0.0,
) -> Scan:
    """Scan `instances` and the ground from above the origin. The ground is within about `ground_roughness` of z = 0."""
    ground_distances = np.minimum(sensor.height / np.maximum(-directions[:, 2], np.float32(1e-6)), 2 * MAX_RANGE)
    if ground_roughness:
        wave_vectors = rng.normal(0, 1.2, (2, 3)).astype(np.float32)
        waves = np.sin(directions[:, :2] @ wave_vectors * ground_distances[:, None])
        heights = waves @ np.full(3, 0.6, np.float32) + rng.random(len(waves), np.float32) * np.float32(rng.random())
        ground_distances *= 1 - heights * np.float32(min(ground_roughness / sensor.height, 0.1))
    hits, reflectances, is_detected = _trace_returns(library, instances, sensor, directions, ground_distances, rng)
    distances = hits.distances
    gaps = np.diff(distances)  # consecutive rays are neighbors in one beam
    edges = np.flatnonzero((np.abs(gaps) > _EDGE_GAPS[0]) & (np.abs(gaps) < _EDGE_GAPS[1]))
    edges = edges[rng.random(len(edges)) < sensor.mixed_returns]
    farther = edges + (gaps[edges] > 0)
    distances[farther] -= np.abs(gaps[edges]) * rng.random(len(edges))
    rows = np.flatnonzero(is_detected & (distances > sensor.min_range) & (distances < MAX_RANGE))
    return Scan(_make_points(sensor, directions, distances, reflectances).take(rows, 0), hits.instances[rows])


def cast_into_scan(library: AssetLibrary, instances: Instances, sensor: Sensor, points: Array, rng: Generator) -> Scan:
    """Insert `instances` into a real scan along its own rays, so that they get its beam pattern and cast shadows."""
    offsets = points[:, :3] - np.array([0, 0, sensor.height], np.float32)
    distances = np.sqrt(np.einsum("ij,ij->i", offsets, offsets)) + np.float32(1e-6)
    directions = offsets / distances[:, None]
    hits, reflectances, is_detected = _trace_returns(library, instances, sensor, directions, distances, rng)
    is_real = hits.instances == NO_INSTANCE
    merged = np.where(is_real[:, None], points, _make_points(sensor, directions, hits.distances, reflectances))
    rows = np.flatnonzero(is_real | is_detected)
    return Scan(merged.take(rows, 0), hits.instances[rows])
