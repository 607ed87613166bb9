"""The LiDAR's trajectory in KITTI's tracking layout, from its OXTS files."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from ..formats.text import parse_numbers, read_rows
from ..utils.types import Array
from .sample import Sample

_EARTH_RADIUS = 6_378_137.0


def _read_imu_poses(path: Path) -> Array:
    """Return (N, 4, 4) poses on a Mercator map. A line starts with latitude, longitude, altitude, roll, pitch, yaw."""
    values = np.reshape(
        [parse_numbers((words + [""] * 6)[:6], location) for location, words in read_rows(path)], (-1, 6)
    )
    latitude, longitude = np.radians(values[:, :2].T)
    scale = _EARTH_RADIUS * np.cos(latitude[:1])
    poses = np.tile(np.eye(4), (len(values), 1, 1))
    poses[:, :3, 3] = np.column_stack(
        [scale * longitude, scale * np.log(np.tan(math.pi / 4 + latitude / 2)), values[:, 2]]
    )
    poses[:, :3, :3] = Rotation.from_euler("xyz", values[:, 3:]).as_matrix()
    return poses


def read_lidar_poses(samples: Sequence[Sample]) -> list[Array | None]:
    """Return each sample's (4, 4) pose in level axes whose origin is its sequence's start; None without OXTS."""
    trajectories: dict[str, Array] = {}
    poses: list[Array | None] = []
    for sample in samples:
        path = sample.path.parent.parent.parent / "oxts" / f"{sample.sequence}.txt"
        if sample.sequence is None or sample.calibration is None or not path.is_file():
            poses.append(None)
            continue
        if sample.sequence not in trajectories:
            trajectory = _read_imu_poses(path) @ np.linalg.inv(sample.calibration.from_imu)
            trajectory[:, :3, 3] -= trajectory[:1, :3, 3].copy()
            trajectories[sample.sequence] = trajectory
        if int(sample.path.stem) >= len(trajectories[sample.sequence]):
            raise ValueError(f"{path} has no line for frame {sample.path.stem}")
        poses.append(trajectories[sample.sequence][int(sample.path.stem)])
    return poses
