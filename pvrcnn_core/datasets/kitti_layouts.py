"""Samples from KITTI-style labels, whether of KITTI's own rig or of another."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..formats.point_files import select_point_files
from ..formats.text import parse_numbers, read_rows
from ..utils.types import Array
from .kitti import Annotations, Calibration
from .sample import Sample

_MAX_INVISIBLE_FRACTION = 0.02  # of the labels, if they were drawn for the camera's image
_MIN_SECTOR_LABEL_COUNT = 10  # fewer labels may all lie ahead by chance
_SECTOR_MARGIN = math.radians(5)
_MIN_IMAGE_BOX_MATCH_FRACTION = 0.5
_MIN_IMAGE_BOX_OVERLAP = 0.1  # of the projected box's area
_TRACKING_CLASS_NAMES = {"person": "Person_sitting"}  # the tracking benchmark's name for it


def make_kitti_sample(
    name: str, path: Path, calibration: Calibration | None, annotations: Annotations, track_ids: Array | None = None
) -> Sample:
    """Labels are in the LiDAR's frame if there is no calibration, or its rotation is the identity."""
    track_ids = None if track_ids is None else track_ids[annotations.has_box]
    if calibration is None or np.allclose(calibration.to_camera, np.eye(4)):
        return Sample(name, path, annotations.to_untransformed_labels(), track_ids=track_ids)
    if not calibration.is_upright:
        raise ValueError(
            f"{path}: its Tr_velo_to_cam says that the LiDAR's z is not vertical; rotate the points to z up"
        )
    labels = annotations.to_labeled_boxes(calibration.to_camera)
    return Sample(name, path, replace(labels, scores=np.ones_like(labels.scores)), calibration, annotations, track_ids)


def _match_image_boxes(calibration: Calibration, annotations: Annotations, boxes: Array) -> tuple[Array, Array]:
    """Return which `boxes` the camera sees, and which overlap their annotated image boxes."""
    projected, is_visible = calibration.project_boxes(boxes)
    annotated = annotations.image_boxes[annotations.has_box]
    overlaps = np.minimum(projected[:, 2:], annotated[:, 2:]) - np.maximum(projected[:, :2], annotated[:, :2])
    areas = (projected[:, 2:] - projected[:, :2]).prod(axis=1)
    return is_visible, overlaps.clip(0).prod(axis=1) > _MIN_IMAGE_BOX_OVERLAP * areas


def infer_labeled_region(samples: list[Sample]) -> list[Sample]:
    """Set the region in which the labels hold, and drop the annotations that cannot give KITTI's AP.

    The region is the camera's image if the labels lie in it, else the sector ahead that holds them, else all round.
    """
    rows = [
        (
            *_match_image_boxes(sample.calibration, sample.annotations, sample.labels.boxes),
            sample.calibration.compute_bearings(sample.labels.boxes[:, :3]),
        )
        for sample in samples
        if sample.calibration and sample.annotations and len(sample.labels.boxes)
    ]
    if not rows:
        return samples
    is_visible, has_image_box, bearings = (np.concatenate(column) for column in zip(*rows, strict=True))
    max_bearing = None
    if 1 - is_visible.mean() > _MAX_INVISIBLE_FRACTION:
        is_sector = len(bearings) >= _MIN_SECTOR_LABEL_COUNT and bearings.max() <= math.pi / 2
        max_bearing = float(bearings.max()) + _SECTOR_MARGIN if is_sector else math.pi
        cause = "labels lie outside the camera's image"
    elif has_image_box.mean() < _MIN_IMAGE_BOX_MATCH_FRACTION:
        cause = "the labels' image boxes are empty or are not those of their 3D boxes"
    else:
        return samples
    warning = f"KITTI's AP is left out: its difficulty levels need image boxes, and {cause}"
    return [replace(sample, annotations=None, max_bearing=max_bearing, warnings=(warning,)) for sample in samples]


def read_tracking_samples(root: Path) -> list[Sample]:
    samples = []
    for label_path in sorted((root / "label_02").glob("[!.]*.txt")):
        sequence = label_path.stem
        calibration = Calibration.read(root / "calib" / label_path.name)
        rows = defaultdict(list)
        track_ids = defaultdict(list)
        for location, words in read_rows(label_path):
            frame_index, track_id = map(int, parse_numbers([*words, "0"][:2], location))
            class_name = [_TRACKING_CLASS_NAMES.get(word.lower(), word) for word in words[2:3]]
            rows[frame_index].append((location, class_name + words[3:]))
            track_ids[frame_index].append(track_id)
        for path in select_point_files((root / "velodyne" / sequence).glob("*")):
            frame_index = int(parse_numbers([path.stem], f"{path}: the file's name")[0])
            annotations = Annotations.from_rows(rows[frame_index])
            ids = np.array(track_ids[frame_index], int)
            samples.append(make_kitti_sample(f"{sequence}/{path.stem}", path, calibration, annotations, ids))
    return samples
