"""Checks that labels lie on their points, and names the convention under which they would.

Each candidate convention converts the boxes of a few samples. It is the likely cause if the converted boxes hold
clearly more of the points above the ground, box for box.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import minimum_filter
from scipy.spatial import KDTree

from ..geometry.labels import IGNORED
from ..utils.types import Array
from .kitti import FIELD_COUNT, LIDAR_BOX_COLUMNS, Annotations
from .sample import Sample

_SAMPLE_COUNT = 6
_MAX_BOX_COUNT = 30  # of each sample, nearest first
_MIN_POINT_COUNT = 1000  # a smaller cloud says nothing about its labels
_MAX_POINT_COUNT = 60_000  # a larger one is thinned
_MAX_RANGE = 150  # meters
_MAX_MEDIAN_RANGE = 500
_MAX_MEDIAN_SIZE = 25
_CELL_SIZE = 1.0
_GROUND_WINDOW = 5  # cells
_GROUND_CLEARANCE = 0.2
_MIN_BOX_HEIGHT = 0.5  # a lower object is hard to tell from the ground
_BOX_MARGIN = 0.1
_MAX_RADIANS = 4 * math.pi
_MIN_DEGREES_FRACTION = 0.1
_MIN_GAIN = 1.3  # the ratio of point counts at which one box fits better than another
_MIN_COUNT_DIFFERENCE = 3
_DECISIVE_GAIN = 3
_MIN_WIN_SCORE = 6  # a decisive win counts twice
_MIN_WIN_FRACTION = 0.3  # of the boxes that a convention changes and that hold points
_MIN_WIN_RATIO = 4  # to losses
_MIN_EMPTY_COUNT = 3
_MAX_EMPTY_FRACTION = 0.75
_MIN_CHANGE = 0.3  # meters by which a convention moves a box's outline
_DEGREES = "yaw is in degrees; convert it to radians"


class _Scene(NamedTuple):
    boxes: Array  # (M, 7) in the cloud's frame
    object_points: Array  # (N, 3) above the ground
    tree: KDTree  # of their x and y


def _remap_columns(
    order: Sequence[int], factors: Sequence[float] = (1,) * 7, turn: float = 0
) -> Callable[[Array], Array]:
    return lambda boxes: boxes[:, order] * factors + np.eye(7)[6] * turn


def _raise_centers(height_fraction: float) -> Callable[[Array], Array]:
    return lambda boxes: boxes + np.eye(7)[2] * height_fraction * boxes[:, 5:6]


def _convert_camera_frame(boxes: Array) -> Array:
    values = np.zeros((len(boxes), FIELD_COUNT))
    values[:, LIDAR_BOX_COLUMNS] = boxes
    return Annotations(np.full(len(boxes), ""), values).to_boxes()


_SAME = range(7)
_CONVENTIONS = {
    _DEGREES: _remap_columns(_SAME, (1, 1, 1, 1, 1, 1, math.pi / 180)),
    "z is the bottom center of each box; add half its height": _raise_centers(0.5),
    "z is the top center of each box; subtract half its height": _raise_centers(-0.5),
    "length and width are swapped, or yaw is measured from the y axis": _remap_columns((0, 1, 2, 4, 3, 5, 6)),
    "the sizes are in the order h w l; write l w h": _remap_columns((0, 1, 2, 5, 4, 3, 6)),
    "the sizes are in the order l h w; write l w h": _remap_columns((0, 1, 2, 3, 5, 4, 6)),
    "the sizes are in the order w h l; write l w h": _remap_columns((0, 1, 2, 5, 3, 4, 6)),
    "the sizes are in the order h l w; write l w h": _remap_columns((0, 1, 2, 4, 5, 3, 6)),
    "yaw is clockwise; negate it": _remap_columns(_SAME, (1, 1, 1, 1, 1, 1, -1)),
    "yaw is KITTI's rotation_y; use -yaw - pi/2": _remap_columns(_SAME, (1, 1, 1, 1, 1, 1, -1), -math.pi / 2),
    "the labels' y axis is mirrored; negate y and yaw": _remap_columns(_SAME, (1, -1, 1, 1, 1, 1, -1)),
    "the labels' x and y are swapped": _remap_columns((1, 0, 2, 3, 4, 5, 6), (1, 1, 1, 1, 1, 1, -1), math.pi / 2),
    "the labels need a turn of 90 degrees about z": _remap_columns((1, 0, *_SAME[2:]), (-1, *[1] * 6), math.pi / 2),
    "the labels need a turn of -90 degrees about z": _remap_columns(
        (1, 0, *_SAME[2:]), (1, -1, *[1] * 5), -math.pi / 2
    ),
    "the labels need a turn of 180 degrees about z": _remap_columns(_SAME, (-1, -1, 1, 1, 1, 1, 1), math.pi),
    "the labels are in feet; convert them to meters": _remap_columns(_SAME, (*[0.3048] * 6, 1)),
    "the labels are in a camera's frame; add its calib/ directory, or convert them": _convert_camera_frame,
}
_HALF_SIZES = "the sizes are half extents; double them"
_MIN_HALF_SIZE_GAIN = 4  # any box gains some points by growing
_MAX_HALF_HEIGHT = 1.1  # meters: the median height up to which sizes may be half extents


def _load_scene(sample: Sample) -> _Scene | None:
    cloud = sample.read_cloud()
    positions = cloud.positions[:: len(cloud) // _MAX_POINT_COUNT | 1]
    positions = positions[np.isfinite(positions).all(axis=1) & positions.any(axis=1)].astype(np.float64)
    if len(positions) < _MIN_POINT_COUNT:
        return None
    center = np.median(positions[:, :2], axis=0)
    offsets = positions[:, :2] - center
    ranges = np.abs(offsets).max(axis=1)
    if np.median(ranges) > _MAX_MEDIAN_RANGE:
        raise ValueError(f"the points of {sample.path} are not in meters: half lie beyond {np.median(ranges):.0f}")
    positions = positions[ranges < _MAX_RANGE]
    cells = tuple(((offsets[ranges < _MAX_RANGE] + _MAX_RANGE) / _CELL_SIZE).astype(int).T)
    lowest = np.full((int(2 * _MAX_RANGE / _CELL_SIZE) + 1,) * 2, np.inf)
    np.minimum.at(lowest, cells, positions[:, 2])
    points = positions[positions[:, 2] > minimum_filter(lowest, _GROUND_WINDOW)[cells] + _GROUND_CLEARANCE]
    boxes = sample.labels.boxes[sample.labels.classes != IGNORED].astype(np.float64)
    boxes = boxes[boxes[:, 5] > _MIN_BOX_HEIGHT]
    nearest = np.argsort(np.linalg.norm(boxes[:, :2] - center, axis=1))[:_MAX_BOX_COUNT]
    return _Scene(boxes[nearest], points, KDTree(points[:, :2], balanced_tree=False, compact_nodes=False))


def _count_points(scenes: Sequence[_Scene], convert: Callable[[Array], Array]) -> Array:
    """Return the number of object points in each converted box."""
    counts = []
    for scene in scenes:
        for box in convert(scene.boxes):
            half_size = box[3:6] / 2 + _BOX_MARGIN
            x, y, z = (
                scene.object_points[scene.tree.query_ball_point(box[:2], math.hypot(*half_size[:2]))] - box[:3]
            ).T
            cosine = math.cos(box[6])
            sine = math.sin(box[6])
            counts.append((half_size >= np.abs([x * cosine + y * sine, y * cosine - x * sine, z]).T).all(axis=1).sum())
    return np.array(counts)


def _is_changed(boxes: Array, converted: Array) -> Array:
    turn = np.abs(np.sin(converted[:, 6] - boxes[:, 6])) * np.abs(boxes[:, 3] - boxes[:, 4])
    return np.maximum(np.abs(converted - boxes)[:, :6].max(axis=1), turn) > _MIN_CHANGE


def _has_more_points(counts: Array, other_counts: Array, gain: float = _MIN_GAIN) -> Array:
    return counts >= np.maximum(gain * other_counts, other_counts + _MIN_COUNT_DIFFERENCE)


def _find_misfit_cause(scenes: Sequence[_Scene]) -> str | None:
    boxes = np.concatenate([scene.boxes for scene in scenes])
    counts = _count_points(scenes, lambda boxes: boxes)
    candidates = dict(_CONVENTIONS)
    if np.median(boxes[:, 5]) < _MAX_HALF_HEIGHT:
        candidates[_HALF_SIZES] = _remap_columns(_SAME, (1, 1, 1, 2, 2, 2, 1))
    scores = {}
    for cause, convert in candidates.items():
        converted_counts = _count_points(scenes, convert)
        is_informative = _is_changed(boxes, convert(boxes)) & (np.maximum(counts, converted_counts) > 0)
        gain = _MIN_HALF_SIZE_GAIN if cause == _HALF_SIZES else _MIN_GAIN
        win_count = (_has_more_points(converted_counts, counts, gain) & is_informative).sum()
        loss_count = (_has_more_points(counts, converted_counts) & is_informative).sum()
        decisive_count = (_has_more_points(converted_counts, counts, _DECISIVE_GAIN) & is_informative).sum()
        is_majority = win_count >= np.maximum(_MIN_WIN_RATIO * loss_count, _MIN_WIN_FRACTION * is_informative.sum())
        if is_majority and win_count + np.minimum(win_count, decisive_count) >= _MIN_WIN_SCORE:
            scores[cause] = np.log1p(converted_counts).sum()
    if scores:
        return f"the likely cause is that {max(scores, key=scores.__getitem__)}"
    empty_count = (counts == 0).sum()
    if empty_count >= max(_MIN_EMPTY_COUNT, _MAX_EMPTY_FRACTION * len(counts)):
        return (
            f"{empty_count} of {len(counts)} boxes hold no point above the ground; "
            "the labels may be in another frame, or belong to other clouds"
        )
    return None


def _find_unit_error(boxes: Array) -> str | None:
    median_size = np.median(boxes[:, 3:6].max(axis=1))
    if median_size > _MAX_MEDIAN_SIZE:
        return f"the median box is {median_size:.0f} long, so the unit is centimeters or millimeters; convert to meters"
    if (np.abs(boxes[:, 6]) > _MAX_RADIANS).mean() >= _MIN_DEGREES_FRACTION:
        return f"yaw reaches {np.abs(boxes[:, 6]).max():.0f}, so {_DEGREES}"
    return None


def check_label_fit(samples: Sequence[Sample], dataset_name: object) -> None:
    """Raise a ValueError that names the likely cause, if the labels of `samples` do not fit their points."""
    labeled_samples = [sample for sample in samples if (sample.labels.classes != IGNORED).any()]
    if not labeled_samples:
        return
    cause = _find_unit_error(np.concatenate([sample.labels.boxes for sample in labeled_samples]))
    if cause is None:
        probes = labeled_samples[:: math.ceil(len(labeled_samples) / _SAMPLE_COUNT)]
        scenes = [scene for scene in map(_load_scene, probes) if scene is not None and len(scene.boxes)]
        cause = _find_misfit_cause(scenes) if scenes else None
    if cause is not None:
        raise ValueError(
            f"the labels of {dataset_name} do not fit their points: {cause}. "
            "A box is its center x y z and its size l w h in meters, then its yaw from +x in radians."
        )
