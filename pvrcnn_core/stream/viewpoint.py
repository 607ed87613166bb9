"""Tests whether a cloud was measured from a given position."""

from __future__ import annotations

import numpy as np
from scipy.spatial import cKDTree

from ..utils.types import Array

_SAMPLE_SIZE = 1500
_JITTER = np.random.default_rng(0).random(_SAMPLE_SIZE)
MIN_SAMPLE_SIZE = 100
DECISIVE_MARGIN = 0.2  # between two occlusion scores
_IMPLAUSIBLE_SCORE = 0.8
_MAX_NEAR_RANGE = 25.0  # meters; the 5th percentile of the ranges of a sensor that sees the ground
_SENSOR_HEIGHTS = (0.0, 0.5, 1.0, 1.5)  # meters above the median point


def get_sample_indices(point_count: int, sample_size: int = _SAMPLE_SIZE) -> Array:
    """Return distinct indices by stratified sampling. A regular stride would alias with a sensor's rings."""
    if point_count <= sample_size:
        return np.arange(point_count)
    offsets = (_JITTER[:sample_size] * (point_count // sample_size)).astype(int)
    return np.arange(sample_size) * point_count // sample_size + offsets


def sample_valid_points(positions: Array, sample_size: int = _SAMPLE_SIZE) -> Array:
    sample = positions[get_sample_indices(len(positions), sample_size)].astype(float)
    return sample[find_valid_points(sample)]


def find_valid_points(positions: Array) -> Array:
    """Return the mask of the points that are finite and have a nonzero range."""
    return np.isfinite(positions).all(1) & positions.any(1)


def compute_occlusion_score(sample: Array, viewpoint: Array) -> float:
    """Return the mean of log(distance to the nearest point by direction / distance to the nearest point).

    A sensor measures one surface in each direction, so both neighbors are alike and the score is near 0.
    From any other `viewpoint`, surfaces at different ranges overlap and the score rises.
    """
    offsets = sample - viewpoint
    directions = offsets / np.linalg.norm(offsets, axis=1, keepdims=True).clip(1e-6)
    angular_neighbors = cKDTree(directions).query(directions, 2)[1][:, 1]
    angular_distances = np.linalg.norm(sample - sample[angular_neighbors], axis=1)
    nearest_distances = cKDTree(sample).query(sample, 2)[0][:, 1]
    return float(np.log((angular_distances + 1e-3) / (nearest_distances + 1e-3)).mean())


def is_offset_from_origin(sample: Array) -> bool:
    """Return whether `sample` was measured from elsewhere than the origin, and not merely by a long-range sensor."""
    origin_score = compute_occlusion_score(sample, np.zeros(3))
    if origin_score > _IMPLAUSIBLE_SCORE and np.quantile(np.linalg.norm(sample, axis=1), 0.05) > _MAX_NEAR_RANGE:
        return True
    viewpoints = np.median(sample, 0) + np.outer(_SENSOR_HEIGHTS, [0, 0, 1])
    return min(compute_occlusion_score(sample, viewpoint) for viewpoint in viewpoints) < origin_score - DECISIVE_MARGIN
