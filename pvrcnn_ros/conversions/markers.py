"""Boxes as RViz markers: a body, a heading, a label and, with tracking, a velocity arrow."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from pvrcnn_core.stream.results import StampedDetections
from pvrcnn_core.utils.palette import get_class_color
from pvrcnn_core.utils.types import Array

from .factory import MessageFactory
from .headers import set_header
from .transforms import get_pose_values, make_pose_matrices, set_pose, set_vector, to_quaternions

MARKERS_TYPE = "visualization_msgs/msg/MarkerArray"
_ARROW = 0
_CUBE = 1
_TEXT = 9
_DELETE_ALL = 3
_LIFETIME_S = 3  # so that boxes disappear if the node or the sensor stops
_MIN_ARROW_SPEED = 0.3  # m/s
_WHITE = (1.0, 1.0, 1.0, 1.0)

_Pose = tuple[Sequence[float], Sequence[float]]  # position, quaternion


def _get_arrow_quaternion(direction: Array) -> list[float]:
    """Return the shortest rotation from +x to the unit vector `direction`."""
    x, y, z = direction
    quaternion = np.array([0, -z, y, 1 + x]) if x > -0.99999 else np.array([0, 0, 1.0, 0])
    return (quaternion / np.linalg.norm(quaternion)).tolist()


def make_markers_message(new: MessageFactory, result: StampedDetections) -> Any:
    message = new(MARKERS_TYPE)
    detections = result.detections

    def add_marker(
        namespace: str, index: int, shape: int, pose: _Pose, scale: list[float], rgba: Sequence[float]
    ) -> Any:
        marker = new("visualization_msgs/msg/Marker")
        set_header(marker.header, result.stamp_ns, result.frame_id)
        set_pose(marker.pose.position, marker.pose.orientation, *pose)
        set_vector(marker.scale, scale)
        marker.ns = namespace
        marker.id = index
        marker.type = shape
        marker.color.r, marker.color.g, marker.color.b, marker.color.a = rgba
        marker.lifetime.sec = _LIFETIME_S
        message.markers.append(marker)
        return marker

    add_marker("", 0, _ARROW, ([0.0] * 3, [0.0, 0.0, 0.0, 1.0]), [0.0] * 3, [0.0] * 4).action = _DELETE_ALL
    rows = zip(detections.boxes.tolist(), to_quaternions(detections.rotations), strict=True)
    for index, (box, quaternion) in enumerate(rows):
        rgb = get_class_color(detections.classes[index])
        add_marker("boxes", index, _CUBE, (box[:3], quaternion), box[3:6], (*rgb, 0.4))
        add_marker("headings", index, _ARROW, (box[:3], quaternion), [box[3] / 2 + 0.4, 0.12, 0.12], (*rgb, 1.0))
        label_position = (box[:3] + detections.rotations[index, :, 2] * (box[5] / 2 + 0.4)).tolist()
        label = add_marker("labels", index, _TEXT, (label_position, quaternion), [0.0, 0.0, 0.5], _WHITE)
        label.text = f"{detections.classes[index]} {detections.scores[index]:.2f}"
        if result.ids is not None:
            label.text += f" #{result.ids[index]}"
        if result.velocities is not None:
            speed = float(np.linalg.norm(result.velocities[index]))
            if speed > _MIN_ARROW_SPEED:
                pose = (box[:3], _get_arrow_quaternion(result.velocities[index] / speed))
                add_marker("velocities", index, _ARROW, pose, [speed, 0.2, 0.2], _WHITE)
    return message


def read_velocities(message: Any) -> Array:
    """Return each box's (M, 3) velocity from a message of `make_markers_message`; zero for a box without an arrow."""
    velocities = np.zeros((sum(marker.ns == "boxes" for marker in message.markers), 3))
    for marker in message.markers:
        if marker.ns == "velocities":
            (pose,) = make_pose_matrices(get_pose_values(marker.pose.position, marker.pose.orientation))
            velocities[marker.id] = marker.scale.x * pose[:3, 0]
    return velocities
