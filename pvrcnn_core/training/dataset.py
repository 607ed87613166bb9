"""Training data in memory: leveled scenes, and a bank of objects to paste into them."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import torch

from .. import ops
from ..geometry.ground import Ground
from ..geometry.labels import IGNORED, LabeledBoxes
from ..geometry.point_cloud import PointCloud
from ..model_config import InputSpec, NetworkConfig, ObjectClass
from ..ops.layout import PointSet
from ..preprocessing.normalization import normalize_sample
from ..utils.types import Array

_MIN_POINT_COUNT = 5
_LARGE_FOOTPRINT = 3.0  # square meters
_STORAGE_SPEC = replace(NetworkConfig().input_spec, ground_z=0.0)  # independent of the network that is trained


@dataclass(frozen=True)
class TrainingSample:
    """The ground is at z = 0, under the sensor, and intensity runs from 0 to 1."""

    points: Array  # (N, 4)
    labels: LabeledBoxes
    sensor_height: float


@dataclass(frozen=True)
class ObjectSample:
    """An object where it was recorded. Its points are relative to its box's center."""

    name: str
    box: Array  # (7,)
    points: Array  # (N, 4)


class SceneSet(NamedTuple):
    name: str  # of its directory
    samples: list[TrainingSample]

    def get_class_names(self) -> set[str]:
        return {str(name) for sample in self.samples for name in sample.labels.classes} - {IGNORED}


@dataclass
class TrainingDataset:
    scene_sets: list[SceneSet] = field(default_factory=list)
    object_bank: list[ObjectSample] = field(default_factory=list)  # besides the objects in the scenes

    def get_class_names(self) -> list[str]:
        bank_names = {entry.name for entry in self.object_bank}
        return sorted(bank_names.union(*(scene_set.get_class_names() for scene_set in self.scene_sets)) - {IGNORED})

    def rename_classes(self, aliases: dict[str, str]) -> TrainingDataset:
        """Return a copy with labels renamed by `aliases`, whose keys are in lower case."""

        def rename_sample(sample: TrainingSample) -> TrainingSample:
            names = np.array([aliases.get(name.lower(), name) for name in sample.labels.classes], str)
            return replace(sample, labels=replace(sample.labels, classes=names))

        return TrainingDataset(
            [SceneSet(name, [*map(rename_sample, samples)]) for name, samples in self.scene_sets],
            [replace(entry, name=aliases.get(entry.name.lower(), entry.name)) for entry in self.object_bank],
        )

    def fit_anchor(self, name: str, ground_z: float) -> ObjectClass:
        """Return a class whose anchor has the median size of its labels, and stands on the ground."""
        samples = (sample for scene_set in self.scene_sets for sample in scene_set.samples)
        boxes = [entry.box for entry in self.object_bank if entry.name == name]
        boxes = boxes or [entry.box for sample in samples for entry in extract_objects(sample) if entry.name == name]
        if not boxes:
            known_names = ", ".join(self.get_class_names())
            raise ValueError(f"no '{name}' with {_MIN_POINT_COUNT} or more points in the data; it has {known_names}")
        length, width, height = (round(float(size), 2) for size in np.median(boxes, 0)[3:6])
        iou_thresholds = (0.6, 0.45) if length * width > _LARGE_FOOTPRINT else (0.5, 0.35)
        return ObjectClass(name, (length, width, height), ground_z + height / 2, *iou_thresholds)

    def compute_fingerprint(self) -> str:
        """Return a digest of the labels and point counts, which ignores the order of directories and rounding."""
        samples = (sample for scene_set in self.scene_sets for sample in scene_set.samples)
        rows = [(len(sample.points), *sample.labels.classes, *sample.labels.boxes[:, 3:6].flat) for sample in samples]
        rows += [(len(entry.points), entry.name, *entry.box[3:6]) for entry in self.object_bank]
        return hashlib.sha256("\n".join(sorted(" ".join(map(str, row)) for row in rows)).encode()).hexdigest()


def preprocess_sample(cloud: PointCloud | Array, labels: LabeledBoxes) -> TrainingSample:
    """Filter and level a cloud and scale its intensity, as `Detector` does."""
    cloud = cloud if isinstance(cloud, PointCloud) else PointCloud.from_array(cloud)
    points, boxes, sensor_height = normalize_sample(cloud, _STORAGE_SPEC, labels.boxes)
    return TrainingSample(points, replace(labels, boxes=boxes), sensor_height)


def flatten_terrain(sample: TrainingSample, input_spec: InputSpec) -> TrainingSample:
    """Subtract the terrain from `sample`, if a `Detector` for `input_spec` does."""
    if input_spec.ground_model == "plane":
        return sample
    cloud = replace(PointCloud.from_array(sample.points), sensor_origins=np.array([[0, 0, sample.sensor_height]]))
    spec = replace(input_spec, ground_z=0.0, point_fields=_STORAGE_SPEC.point_fields, intensity_convention="ignored")
    points, boxes, _ = normalize_sample(cloud, spec, sample.labels.boxes, Ground(0.0))
    return TrainingSample(points, replace(sample.labels, boxes=boxes), sample.sensor_height)


def get_point_box_indices(points: Array, boxes: Array, margin: float = 0.0) -> Array:
    """Return the index of the first box that contains each point, or -1."""
    point_set = PointSet.from_batch(torch.from_numpy(points)[None])
    return ops.find_containing_boxes(point_set, torch.from_numpy(boxes.astype(np.float32))[None], margin).numpy()


def extract_objects(sample: TrainingSample) -> Iterator[ObjectSample]:
    box_indices = get_point_box_indices(sample.points, sample.labels.boxes)
    foreground = np.flatnonzero(box_indices >= 0)
    for index, (box, name) in enumerate(zip(sample.labels.boxes, sample.labels.classes, strict=True)):
        points = sample.points[foreground[box_indices[foreground] == index]]
        if len(points) >= _MIN_POINT_COUNT and name != IGNORED:
            points[:, :3] -= box[:3]
            yield ObjectSample(str(name), box, points)
