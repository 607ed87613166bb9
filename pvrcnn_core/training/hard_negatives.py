"""Extracts posts, trunks, bushes and bins from scenes, to be pasted as background.

If every pasted cluster were an object, the network would learn the artifacts of pasting.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from .dataset import ObjectSample, TrainingSample, get_point_box_indices

_MAX_RANGE = 32.0  # farther clusters may be unlabeled people
_CELL_SIZE = 0.25
_MAX_WIDTH = 2.5
_MIN_POINT_COUNT = 8


def extract_hard_negatives(sample: TrainingSample) -> Iterator[ObjectSample]:
    """Yield the unlabeled, isolated clusters that stand on the ground."""
    x, y, z, _ = sample.points.T
    points = sample.points[(np.abs(x) < _MAX_RANGE) & (np.abs(y) < _MAX_RANGE) & (np.abs(z - 1.5) < 2.5)]
    cells = tuple(((points[:, :2].T + _MAX_RANGE) / _CELL_SIZE).astype(int))
    min_z = np.full((round(2 * _MAX_RANGE / _CELL_SIZE) + 1,) * 2, np.inf, np.float32)
    np.minimum.at(min_z, cells, points[:, 2])
    ground_z = ndimage.minimum_filter(min_z, 11)[cells]
    heights = points[:, 2] - ground_z
    is_occupied = np.zeros(min_z.shape, bool)
    is_occupied[tuple(axis[(heights > 0.35) & (heights < 2)] for axis in cells)] = True
    clusters = ndimage.label(ndimage.binary_dilation(is_occupied), np.ones((3, 3)))[0][cells] * (heights > 0.1)
    is_labeled = get_point_box_indices(points, sample.labels.boxes, margin=0.5) >= 0
    for (rows,) in ndimage.value_indices(clusters, ignore_value=0).values():
        if len(rows) < _MIN_POINT_COUNT or heights[rows].min() >= 0.6 or heights[rows].max() <= 0.8:
            continue
        cluster = points[rows]
        lower = cluster[:, :3].min(0)
        upper = cluster[:, :3].max(0)
        if (upper - lower)[:2].max() < _MAX_WIDTH and not is_labeled[rows].any():
            lower[2] = np.median(ground_z[rows])
            center = (lower + upper) / 2
            cluster[:, :3] -= center
            yield ObjectSample("", np.array([*center, *np.maximum(upper - lower, 0.3), 0], np.float32), cluster)
