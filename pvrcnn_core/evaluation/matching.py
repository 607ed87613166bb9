"""Greedy assignment of one sample's detections to its labels."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from .. import ops
from ..geometry.labels import IGNORED, LabeledBoxes
from ..utils.types import Array

# The match index of a detection that has no label.
FALSE_POSITIVE = -1
IGNORED_MATCH = -2

_MIN_IGNORED_COVERAGE = 0.5  # the fraction of a detection's footprint that lies on an unscored label


@dataclass(frozen=True)
class EvaluationSample:
    """The boxes of one cloud, in a frame whose origin is the sensor or the robot."""

    name: str
    labels: LabeledBoxes
    detections: LabeledBoxes


class MatchCriterion(NamedTuple):
    by_iou: bool
    threshold: float  # the minimum 3D IoU, or the maximum distance between centers in x and y

    def __str__(self) -> str:
        return f"3D IoU {self.threshold:g}" if self.by_iou else f"{self.threshold:g} m"


def compute_ranges(boxes: Array) -> Array:
    """Return each box center's distance from the origin in x and y."""
    return np.hypot(boxes[:, 0], boxes[:, 1])


def compute_center_distances(first_boxes: Array, second_boxes: Array) -> Array:
    """Return the (M, N) distances between centers in x and y."""
    return np.linalg.norm(first_boxes[:, None, :2] - second_boxes[:, :2], axis=2)


def normalize_class_names(objects: LabeledBoxes, class_names: Iterable[str]) -> LabeledBoxes:
    """Return `objects` with each class in the letter case that `class_names` has for it."""
    spellings = {name.lower(): name for name in (*class_names, IGNORED)}
    return replace(objects, classes=np.array([spellings.get(name.lower(), name) for name in objects.classes], str))


def match_detections(sample: EvaluationSample, class_names: Collection[str], criterion: MatchCriterion) -> Array:
    """Return each detection's label index, FALSE_POSITIVE or IGNORED_MATCH.

    In order of descending score, a detection takes the best unmatched label of its class. An unmatched detection
    is ignored if it lies on a label whose class is not in `class_names`, such as DontCare.
    """
    detections = sample.detections
    labels = sample.labels
    detection_boxes = torch.from_numpy(detections.boxes.astype(float))
    label_boxes = torch.from_numpy(labels.boxes.astype(float))
    if criterion.by_iou:
        margins = ops.compute_box_iou(detection_boxes, label_boxes).numpy() - criterion.threshold
    else:
        margins = criterion.threshold - compute_center_distances(detections.boxes, labels.boxes)
    footprint_areas = detections.boxes[:, 3:4] * detections.boxes[:, 4:5]
    is_covered = ops.compute_bev_overlap(detection_boxes, label_boxes).numpy() > _MIN_IGNORED_COVERAGE * footprint_areas
    is_ignored = (((margins >= 0) | is_covered) & ~np.isin(labels.classes, list(class_names))).any(axis=1)
    match_indices = np.where(is_ignored, IGNORED_MATCH, FALSE_POSITIVE)
    margins[detections.classes[:, None] != labels.classes] = -1
    for index in np.argsort(-detections.scores, kind="stable"):
        if (margins[index] >= 0).any():
            match_indices[index] = margins[index].argmax()
            margins[:, match_indices[index]] = -1
    return match_indices
