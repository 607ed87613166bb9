"""The detector's result for one cloud."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from ..utils.types import Array
from .boxes import transform_boxes
from .ground import Ground


@dataclass(frozen=True)
class Detections:
    """Boxes in the cloud's frame, sorted by descending score."""

    boxes: Array  # (M, 7): x y z l w h yaw; float32, or float64 if the sensor is not at the frame's origin
    scores: Array  # float32 (M,)
    classes: list[str]
    rotations: Array  # (M, 3, 3): each box's full orientation, which differs from its yaw on a tilted sensor
    covariances: Array  # (M, 6, 6): x, y, z, then rotations about those axes
    ground: Ground | None = None  # in the input cloud's frame; None if no ground was found
    intensity_scale: float = 1.0
    warnings: tuple[str, ...] = ()  # the reasons why objects may be missing
    seconds: dict[str, float] = field(default_factory=dict)  # the duration of each stage

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, rows: Array) -> Detections:
        """Select boxes by a boolean mask or by indices."""
        return replace(
            self,
            boxes=self.boxes[rows],
            scores=self.scores[rows],
            classes=np.array(self.classes, object)[rows].tolist(),
            rotations=self.rotations[rows],
            covariances=self.covariances[rows],
        )

    def apply_transform(self, matrix: Array) -> Detections:
        """Return the detections transformed by the rigid (4, 4) `matrix`. Boxes become float64, for far origins."""
        pose_rotation = np.kron(np.eye(2), matrix[:3, :3])
        return replace(
            self,
            boxes=transform_boxes(self.boxes, matrix, self.rotations),
            rotations=matrix[:3, :3] @ self.rotations,
            covariances=pose_rotation @ self.covariances @ pose_rotation.T,
        )
