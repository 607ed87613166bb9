"""Poses and TF messages to matrices and back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from pvrcnn_core.utils.types import Array

from .factory import MessageFactory
from .headers import set_header

TF_TYPE = "tf2_msgs/msg/TFMessage"


def get_pose_values(position: Any, orientation: Any) -> tuple[float, ...]:
    """Return x, y, z, then the quaternion's x, y, z, w."""
    return position.x, position.y, position.z, orientation.x, orientation.y, orientation.z, orientation.w


def make_pose_matrices(pose_values: ArrayLike) -> Array:
    """Return (K, 4, 4) matrices for K rows of `get_pose_values`."""
    values = np.array(pose_values, float).reshape(-1, 7)
    matrices = np.zeros((len(values), 4, 4))
    if len(values):
        matrices[:, :3, :3] = Rotation.from_quat(values[:, 3:]).as_matrix()
    matrices[:, :3, 3] = values[:, :3]
    matrices[:, 3, 3] = 1
    return matrices


def to_quaternions(rotations: Array) -> list[list[float]]:
    return Rotation.from_matrix(rotations).as_quat().tolist() if len(rotations) else []


def set_vector(vector: Any, values: Sequence[float]) -> None:
    """`values` must be Python floats: rclpy serializes any other number incorrectly."""
    vector.x, vector.y, vector.z = values


def set_pose(position: Any, orientation: Any, xyz: Sequence[float], quaternion: Sequence[float]) -> None:
    set_vector(position, xyz)
    orientation.x, orientation.y, orientation.z, orientation.w = quaternion


def make_tf_message(new: MessageFactory, stamp_ns: int, parent_frame: str, child_frame: str, matrix: Array) -> Any:
    link = new("geometry_msgs/msg/TransformStamped")
    set_header(link.header, stamp_ns, parent_frame)
    link.child_frame_id = child_frame
    (quaternion,) = to_quaternions(matrix[None, :3, :3])
    set_pose(link.transform.translation, link.transform.rotation, matrix[:3, 3].tolist(), quaternion)
    message = new(TF_TYPE)
    message.transforms = [link]
    return message
