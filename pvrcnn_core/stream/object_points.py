"""Points that belong to objects: those inside boxes, and those that draw a box's footprint."""

from __future__ import annotations

import numpy as np
from scipy.spatial import cKDTree

from ..geometry.detections import Detections
from ..geometry.point_cloud import PointCloud
from ..utils.types import Array
from .results import StampedDetections

PREDICTION_TIME = "prediction_time"  # the footprint field: seconds after the stamp
_BACKGROUND_MARGIN = 0.15  # meters around a box
_OUTLINE_SPACING = 0.05  # meters; Nav2's default cell size
_PATH_SPACING = 0.1
_PREDICTION_HORIZON_S = 2.0
_MAX_PREDICTION_STEPS = 12
_MAX_EDGE_POINT_COUNT = 500


def find_enclosing_boxes(positions: Array, centers: Array, half_sizes: Array, rotations: Array) -> Array:
    """Return the index of a box that contains each of the (N, 3) `positions`, or -1."""
    box_indices = np.full(len(positions), -1)
    rows = np.flatnonzero(np.isfinite(positions[:, 0] + positions[:, 1] + positions[:, 2]))
    if not len(centers) or not len(rows):
        return box_indices
    tree = cKDTree(positions[rows], leafsize=512, balanced_tree=False, compact_nodes=False)
    for index, near_rows in enumerate(
        tree.query_ball_point(centers, np.linalg.norm(half_sizes, axis=1), return_sorted=False)
    ):
        candidates = rows[near_rows]
        local_positions = (positions[candidates] - centers[index]) @ rotations[index]
        box_indices[candidates[(np.abs(local_positions) <= half_sizes[index]).all(1)]] = index
    return box_indices


def _list_objects(result: StampedDetections) -> list[tuple[Detections, Array, Array]]:
    """Return (objects, rows, velocities) for the tracks, and for the detections that are not yet confirmed tracks."""
    detections = result.detections
    untracked_rows = np.arange(len(detections))
    groups = []
    if result.tracks is not None and result.ids is not None:
        tracks = result.tracks
        velocities = np.zeros((len(tracks), 3)) if tracks.velocities is None else tracks.velocities
        groups.append((tracks.objects, np.arange(len(tracks)), velocities))
        untracked_rows = untracked_rows[~np.isin(result.ids, tracks.ids)]
    return [*groups, (detections, untracked_rows, np.zeros((len(detections), 3)))]


def find_object_points(result: StampedDetections) -> Array:
    """Return the mask of the points of `result.source_points` that lie in a detection or a track."""
    assert result.source_points is not None
    to_source = np.linalg.inv(result.source_points.to_output)
    groups = [result.detections] if result.tracks is None else [result.detections, result.tracks.objects]
    groups = [objects.apply_transform(to_source) for objects in groups]
    boxes = np.concatenate([objects.boxes for objects in groups])
    rotations = np.concatenate([objects.rotations for objects in groups])
    half_sizes = boxes[:, 3:6] / 2 + _BACKGROUND_MARGIN
    return find_enclosing_boxes(result.source_points.positions, boxes[:, :3], half_sizes, rotations) >= 0


def _make_outline(box: Array, rotation: Array, spacing: float) -> Array:
    """Return points on the rectangle through the box's center, at most `spacing` apart."""
    corners = np.array([(1, 1), (-1, 1), (-1, -1), (1, -1)]) * box[3:5] / 2
    counts = np.clip(np.ceil(box[[3, 4, 3, 4]] / spacing), 1, _MAX_EDGE_POINT_COUNT).astype(int)
    edges = [np.linspace(corners[edge], corners[(edge + 1) % 4], counts[edge], endpoint=False) for edge in range(4)]
    return np.concatenate(edges) @ rotation[:, :2].T + box[:3]


def make_footprints(result: StampedDetections) -> PointCloud:
    """Return each object's outline at mid-height and, if it moves, copies along its constant-velocity path."""
    outlines = [np.zeros((0, 3))]
    times = [np.zeros(0)]
    for objects, rows, velocities in _list_objects(result):
        for box, rotation, velocity in zip(objects.boxes[rows], objects.rotations[rows], velocities[rows], strict=True):
            outlines.append(_make_outline(box, rotation, _OUTLINE_SPACING))
            times.append(np.zeros(len(outlines[-1])))
            if velocity.any():
                path_length = np.linalg.norm(velocity) * _PREDICTION_HORIZON_S
                step_count = min(int(path_length / max(box[3] / 2, _PATH_SPACING)) + 1, _MAX_PREDICTION_STEPS)
                step_times = np.linspace(0, _PREDICTION_HORIZON_S, step_count + 1)[1:]
                outline = _make_outline(box, rotation, _PATH_SPACING)
                outlines.append((outline + step_times[:, None, None] * velocity).reshape(-1, 3))
                times.append(np.repeat(step_times, len(outline)))
    return PointCloud(
        np.concatenate(outlines), {PREDICTION_TIME: np.concatenate(times)}, result.stamp_ns, result.frame_id
    )
