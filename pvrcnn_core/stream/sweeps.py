"""Accumulates recent clouds through odometry, without smearing the objects that move."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..geometry.detections import Detections
from ..geometry.point_cloud import PointCloud
from ..utils.limits import MAX_POINTS
from ..utils.types import Array
from .deskew import transform_positions
from .object_points import find_enclosing_boxes

_MAX_AGE_S = 1.0
_BOX_MARGIN = 0.3  # meters around an object's box
_GROUND_CLEARANCE = 0.08  # meters above a box's bottom, so that the ground under it stays
_MAX_SHIFT_ERROR = 0.15  # meters, one standard deviation; an object's older points are dropped beyond it
_MAX_MARGIN = 3.0


class ObjectMotions(NamedTuple):
    """The objects that are not known to be stationary, in the odometry frame."""

    stamp_ns: int
    objects: Detections
    velocities: Array  # (M, 3)
    speed_deviations: Array  # (M,) standard deviations in m/s


class _Sweep(NamedTuple):
    cloud: PointCloud
    to_odometry: Array


class SweepAccumulator:
    def __init__(self, sweep_count: int, field_names: Sequence[str]) -> None:
        self._sweeps: deque[_Sweep] = deque(maxlen=sweep_count)
        self._field_names = field_names

    def clear_sweeps(self) -> None:
        self._sweeps.clear()

    def add_sweep(self, cloud: PointCloud, to_odometry: Array) -> None:
        self._sweeps.append(_Sweep(cloud, to_odometry))

    def accumulate_sweeps(self, motions: ObjectMotions | None) -> PointCloud:
        """Return the newest sweep with the older ones moved to its pose and time.

        Until `motions` tells which objects move, the newest sweep is returned alone.
        """
        newest, *older = reversed(self._sweeps)
        current = newest.cloud
        from_odometry = np.linalg.inv(newest.to_odometry)
        parts = [(current, current.positions)]
        for cloud, to_odometry in older if motions is not None else ():
            age_s = (current.stamp_ns - cloud.stamp_ns) / 1e9
            if not 0 < age_s <= _MAX_AGE_S or sum(len(part) for part, _ in parts) + len(cloud) > MAX_POINTS:
                break
            positions = transform_positions(cloud, (from_odometry @ to_odometry)[None])
            assert motions is not None
            _shift_moving_points(positions, motions, from_odometry, cloud.stamp_ns, age_s)
            parts.append((cloud, positions))
        if len(parts) == 1:
            return current
        fields = {
            name: np.concatenate([cloud.fields.get(name, np.zeros(len(cloud), np.float32)) for cloud, _ in parts])
            for name in self._field_names
        }
        sensor_index = None
        if current.sensor_index is not None:
            indices = [
                np.zeros(len(cloud), np.int32) if cloud.sensor_index is None else cloud.sensor_index
                for cloud, _ in parts
            ]
            sensor_index = np.concatenate(indices)
        positions = np.concatenate([positions for _, positions in parts])
        return PointCloud(positions, fields, current.stamp_ns, current.frame_id, current.sensor_origins, sensor_index)


def _shift_moving_points(
    positions: Array, motions: ObjectMotions, from_odometry: Array, sweep_stamp_ns: int, age_s: float
) -> None:
    """Advance the points of each moving object by `age_s`, in place, or make them NaN if its speed is uncertain."""
    objects = motions.objects.apply_transform(from_odometry)
    velocities = motions.velocities @ from_odometry[:3, :3].T
    offset_s = (sweep_stamp_ns - motions.stamp_ns) / 1e9
    centers = (
        objects.boxes[:, :3]
        + offset_s * velocities
        + objects.rotations[:, :, 2] * (_BOX_MARGIN + _GROUND_CLEARANCE) / 2
    )
    half_sizes = objects.boxes[:, 3:6] / 2 + [_BOX_MARGIN, _BOX_MARGIN, (_BOX_MARGIN - _GROUND_CLEARANCE) / 2]
    half_sizes[:, :2] += np.minimum(2 * motions.speed_deviations * abs(offset_s), _MAX_MARGIN)[:, None]
    shifts = np.where((motions.speed_deviations * age_s < _MAX_SHIFT_ERROR)[:, None], velocities * age_s, np.nan)
    box_indices = find_enclosing_boxes(positions, centers, half_sizes, objects.rotations)
    rows = np.flatnonzero(box_indices >= 0)
    positions[rows] += shifts[box_indices[rows]]
