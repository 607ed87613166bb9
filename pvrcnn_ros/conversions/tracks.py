"""Tracks to Autoware's TrackedObjects."""

from __future__ import annotations

from typing import Any

import numpy as np

from pvrcnn_core.stream.results import StampedDetections

from .factory import MessageFactory
from .headers import set_header
from .transforms import set_pose, set_vector, to_quaternions

TRACKS_TYPE = "autoware_perception_msgs/msg/TrackedObjects"
_UNKNOWN_LABEL = 0
_LABELS = {  # ObjectClassification's constants, by lowercase class name
    "car": 1,
    "van": 1,
    "vehicle": 1,
    "truck": 2,
    "bus": 3,
    "trailer": 4,
    "motorcycle": 5,
    "bicycle": 6,
    "cyclist": 6,
    "pedestrian": 7,
    "person": 7,
    "animal": 8,
}
_ORIENTATION_SIGN_UNKNOWN = 1
_ORIENTATION_AVAILABLE = 2
_UNESTIMATED_VARIANCE = 1e4  # of the angular velocity and the acceleration


def make_tracks_message(new: MessageFactory, result: StampedDetections) -> Any:
    """The pose is in the header's frame. As in Autoware, the twist is in the object's own axes."""
    tracks = result.tracks
    assert tracks is not None
    rotations = tracks.objects.rotations
    velocities = np.zeros((len(tracks), 3)) if tracks.velocities is None else tracks.velocities
    local_velocities = (velocities[:, None] @ rotations)[:, 0].tolist()
    unestimated_covariance = np.eye(6) * _UNESTIMATED_VARIANCE
    twist_covariances = np.tile(unestimated_covariance, (len(tracks), 1, 1))
    twist_covariances[:, :3, :3] = rotations.transpose(0, 2, 1) @ tracks.velocity_covariances @ rotations
    message = new(TRACKS_TYPE)
    set_header(message.header, result.stamp_ns, result.frame_id)
    rows = zip(tracks.boxes.tolist(), to_quaternions(rotations), tracks.scores.tolist(), strict=True)
    for index, (box, quaternion, score) in enumerate(rows):
        element = new("autoware_perception_msgs/msg/TrackedObject")
        element.object_id.uuid[:] = list(tracks.ids[index].to_bytes(16, "little"))
        element.existence_probability = score
        classification = new("autoware_perception_msgs/msg/ObjectClassification")
        classification.label = _LABELS.get(tracks.classes[index].lower(), _UNKNOWN_LABEL)
        classification.probability = 1.0
        element.classification.append(classification)
        set_vector(element.shape.dimensions, box[3:6])  # the default shape type is BOUNDING_BOX
        kinematics = element.kinematics
        pose = kinematics.pose_with_covariance
        set_pose(pose.pose.position, pose.pose.orientation, box[:3], quaternion)
        pose.covariance[:] = tracks.objects.covariances[index].ravel()
        set_vector(kinematics.twist_with_covariance.twist.linear, local_velocities[index])
        kinematics.twist_with_covariance.covariance[:] = twist_covariances[index].ravel()
        kinematics.acceleration_with_covariance.covariance[:] = unestimated_covariance.ravel()
        is_moving_forward = local_velocities[index][0] > 0
        kinematics.orientation_availability = _ORIENTATION_AVAILABLE if is_moving_forward else _ORIENTATION_SIGN_UNKNOWN
        kinematics.is_stationary = bool(tracks.is_stationary[index])
        message.objects.append(element)
    return message
