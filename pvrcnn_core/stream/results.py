"""The output of a stream for one detection pass. NumPy only."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ..geometry.detections import Detections
from ..utils.types import Array

MAX_STAMP_GAP_S = 3.0  # between clouds; no state carries over a longer gap


@dataclass(frozen=True)
class Tracks:
    """The confirmed tracks, including those that are predicted through missed detections."""

    ids: list[int]
    objects: Detections  # the filtered boxes, classes, scores and pose covariances
    velocities: Array | None  # (M, 3) in m/s; None while odometry is stale
    velocity_covariances: Array  # (M, 3, 3)
    is_stationary: Array  # bool (M,)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def boxes(self) -> Array:
        return self.objects.boxes

    @property
    def classes(self) -> list[str]:
        return self.objects.classes

    @property
    def scores(self) -> Array:
        return self.objects.scores

    def apply_transform(self, matrix: Array) -> Tracks:
        """Return the tracks transformed by the rigid (4, 4) `matrix`. Velocities are only rotated."""
        rotation = matrix[:3, :3]
        return replace(
            self,
            objects=self.objects.apply_transform(matrix),
            velocities=None if self.velocities is None else self.velocities @ rotation.T,
            velocity_covariances=rotation @ self.velocity_covariances @ rotation.T,
        )


@dataclass(frozen=True)
class SourcePoints:
    """The points of the cloud that gave a result its stamp, as the detector saw them."""

    cloud_index: int  # among the clouds of the pass
    positions: Array  # (N, 3), deskewed, in the cloud's own order
    to_output: Array  # (4, 4) transform of `positions` to the result's frame


@dataclass(frozen=True)
class StampedDetections:
    stamp_ns: int
    frame_id: str
    detections: Detections
    ids: list[int] | None = None  # each detection's track; None without tracking
    velocities: Array | None = None  # (M, 3) in the axes of `frame_id`; None without tracking, or with stale odometry
    tracks: Tracks | None = None
    source_points: SourcePoints | None = None
