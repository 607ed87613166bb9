"""Boxes to Detection3DArray and back."""

from __future__ import annotations

from typing import Any

import numpy as np

from pvrcnn_core.geometry.boxes import make_yaw_matrices
from pvrcnn_core.geometry.detections import Detections
from pvrcnn_core.geometry.labels import LabeledBoxes
from pvrcnn_core.stream.results import StampedDetections

from .factory import MessageFactory
from .headers import set_header
from .transforms import get_pose_values, make_pose_matrices, set_pose, set_vector, to_quaternions

DETECTIONS_TYPE = "vision_msgs/msg/Detection3DArray"


def make_detections_message(new: MessageFactory, result: StampedDetections, pool: list[Any] | None = None) -> Any:
    """rclpy creates messages slowly, so a caller that is done with the previous message may pass a `pool` to reuse."""
    detections = result.detections
    pool = [] if pool is None else pool
    while len(pool) < len(detections):
        element = new("vision_msgs/msg/Detection3D")
        element.results.append(new("vision_msgs/msg/ObjectHypothesisWithPose"))
        element.results[0].pose.pose = element.bbox.center
        pool.append(element)
    message = new(DETECTIONS_TYPE)
    set_header(message.header, result.stamp_ns, result.frame_id)
    rows = zip(
        pool, detections.boxes.tolist(), to_quaternions(detections.rotations), detections.scores.tolist(), strict=False
    )
    for index, (element, box, quaternion, score) in enumerate(rows):
        center = element.bbox.center
        set_pose(center.position, center.orientation, box[:3], quaternion)
        set_vector(element.bbox.size, box[3:6])
        hypothesis = element.results[0]
        hypothesis.hypothesis.class_id = detections.classes[index]
        hypothesis.hypothesis.score = score
        hypothesis.pose.covariance[:] = detections.covariances[index].ravel()
        element.header = message.header
        element.id = "" if result.ids is None else str(result.ids[index])
        message.detections.append(element)
    return message


def make_label_detections(labels: LabeledBoxes) -> Detections:
    """Return upright boxes with zero covariance."""
    covariances = np.zeros((len(labels.boxes), 6, 6))
    rotations = make_yaw_matrices(labels.boxes[:, 6])
    return Detections(labels.boxes, labels.scores, labels.classes.tolist(), rotations, covariances)


def read_detections(message: Any) -> Detections:
    """Read any detector's message, with each box's best hypothesis. Before Humble, a hypothesis had a plain `id`."""
    poses = []
    sizes = []
    scores = []
    classes = []
    for element in message.detections:
        pose = get_pose_values(element.bbox.center.position, element.bbox.center.orientation)
        poses.append(pose if any(pose[3:]) else (*pose[:6], 1.0))  # an unset orientation is all zero
        sizes.append((element.bbox.size.x, element.bbox.size.y, element.bbox.size.z))
        hypotheses = [getattr(each, "hypothesis", each) for each in element.results]
        best = max(hypotheses, key=lambda each: each.score, default=None)
        scores.append(0.0 if best is None else best.score)
        classes.append(str(getattr(best, "class_id", getattr(best, "id", "(none)"))))
    matrices = make_pose_matrices(poses)
    yaws = np.arctan2(matrices[:, 1, 0], matrices[:, 0, 0])
    boxes = np.column_stack([matrices[:, :3, 3], np.reshape(sizes, (-1, 3)), yaws])
    return Detections(boxes, np.array(scores, np.float32), classes, matrices[:, :3, :3], np.zeros((len(boxes), 6, 6)))
