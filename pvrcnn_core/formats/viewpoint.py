"""The sensor position that a point file states."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from ..geometry.point_cloud import PointCloud

_PROBE_COUNT = 2000
_MAX_RANGE_RATIO = 1.25
_NEAR_PERCENTILE = 25


def apply_viewpoint(cloud: PointCloud, viewpoint: ArrayLike) -> PointCloud:
    """Return `cloud` with its sensor at `viewpoint`, unless its points are in the sensor's own frame.

    PCL's viewpoint has two uses: where the sensor was among world-frame points, and the pose of sensor-frame points
    that is still to be applied. A scan is densest around its sensor, which tells them apart.
    """
    origin = np.asarray(viewpoint, np.float64).reshape(1, 3)
    if not origin.any():
        return cloud
    positions = cloud.positions[:: len(cloud) // _PROBE_COUNT | 1].astype(np.float64)
    positions = positions[np.isfinite(positions).all(axis=1) & positions.any(axis=1)]
    if len(positions):
        viewpoint_range, zero_range = (
            np.percentile(np.linalg.norm(positions - center, axis=1), _NEAR_PERCENTILE) for center in (origin, 0)
        )
        if viewpoint_range > _MAX_RANGE_RATIO * zero_range:
            return cloud
    return replace(cloud, sensor_origins=origin)
