"""Reading of detections that were saved as one text file per sample."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from ..datasets.kitti import Annotations
from ..datasets.sample import Sample
from ..formats.label_text import read_labels
from ..formats.text import read_rows
from ..geometry.labels import LabeledBoxes

_MAX_CUSTOM_FIELD_COUNT = 12  # a box, a class name of up to four words, and a score; KITTI has 15 or 16


def is_kitti_format(paths: Sequence[Path]) -> bool:
    """Return whether the first line in these files has KITTI's fields instead of the custom layout's."""
    return next((len(fields) > _MAX_CUSTOM_FIELD_COUNT for path in paths for _, fields in read_rows(path)), False)


def read_saved_detections(samples: Sequence[Sample], paths: Sequence[Path]) -> list[LabeledBoxes]:
    """Read one file per sample, in KITTI's or the custom layout, into the LiDAR frame."""
    if not is_kitti_format(paths):
        return [read_labels(path) for path in paths]
    detections = []
    for sample, path in zip(samples, paths, strict=True):
        if sample.calibration is None:
            raise ValueError(f"{path} is in KITTI's camera frame, but the labels have no calibration")
        detections.append(Annotations.read(path).to_labeled_boxes(sample.calibration.to_camera))
    return detections
