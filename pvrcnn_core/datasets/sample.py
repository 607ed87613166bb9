"""One labeled cloud of a data set."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..formats.point_files import read_cloud
from ..geometry.labels import LabeledBoxes
from ..geometry.point_cloud import INTENSITY, PointCloud
from ..utils.types import Array
from .kitti import Annotations, Calibration


@dataclass(frozen=True)
class Sample:
    name: str
    path: Path  # of the points
    labels: LabeledBoxes
    calibration: Calibration | None = None
    annotations: Annotations | None = None  # KITTI's own lines, if they support KITTI's AP
    track_ids: Array | None = None  # one for each label
    max_bearing: float | None = None  # radians from the camera's axis up to which labels hold; None for its image
    warnings: tuple[str, ...] = ()  # about the whole data set

    @property
    def sequence(self) -> str | None:
        """The drive that a sample of KITTI's tracking layout belongs to."""
        return None if self.track_ids is None else self.path.parent.name

    def read_cloud(self, field_names: Sequence[str] = (INTENSITY,)) -> PointCloud:
        """Return the points of the region in which the labels hold. `field_names` name a file's unnamed columns."""
        cloud = read_cloud(self.path, field_names=field_names)
        if self.calibration is None or (self.max_bearing is not None and self.max_bearing >= math.pi):
            return cloud
        if self.max_bearing is None:
            is_labeled = self.calibration.is_in_image(cloud.positions)
        else:
            is_labeled = self.calibration.compute_bearings(cloud.positions) <= self.max_bearing
        fields = {name: values[is_labeled] for name, values in cloud.fields.items()}
        return replace(cloud, positions=cloud.positions[is_labeled], fields=fields)

    def read_points(self) -> Array:
        """Return `read_cloud` as (N, 4) float32, without its sensor origin."""
        return self.read_cloud().to_array()
