"""Assigns detections to tracks. The cost of the search grows with the number of nearby pairs, not of all pairs."""

from __future__ import annotations

import math

import numpy as np
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from ..ops.cpu.overlap import compute_overlap_area
from ..utils.jit import kernel
from ..utils.types import Array

_GATE = 13.8  # squared Mahalanobis distance: 99.9% with two degrees of freedom
_WEAK_GATE = 6.0  # 95%, for a detection under its score threshold
_MIN_IOU = 0.2  # a pair that overlaps this much passes either gate
_MAX_AREA_RATIO = 5.0
_IOU_WEIGHT = 4.0
_AREA_WEIGHT = 2.0
_CLASS_PENALTY = 3.0
_WEAK_PENALTY = 6.0  # so that confident detections choose first, as in ByteTrack
_TENTATIVE_PENALTY = 2.0
_UNMATCHED_COST = 26.0
_COST_OFFSET = 40.0  # the solver needs positive costs
_COST_RESOLUTION = 1e-3  # integer costs, on which the solver always terminates


@kernel
def _compute_pair_costs(
    boxes: Array,
    covariances: Array,
    labels: Array,
    is_confident: Array,
    track_boxes: Array,
    track_covariances: Array,
    track_labels: Array,
    is_confirmed: Array,
) -> Array:
    """Return rows of (detection, track, cost) for the pairs within the gate, by a sweep along x.

    cost = d' S^-1 d + log det S - IoU weight + penalties, with d the offset and S the sum of the (2, 2) covariances.
    """
    pairs = [(0.0, 0.0, 0.0)][:0]
    order = np.argsort(boxes[:, 0])
    sorted_x = boxes[:, 0][order]
    max_variance = covariances[:, 0, 0].max()
    for track in range(len(track_boxes)):
        predicted = track_boxes[track]
        radius = max(math.sqrt(_GATE * (track_covariances[track, 0, 0] + max_variance)), predicted[3])
        start = np.searchsorted(sorted_x, predicted[0] - radius)
        for row in order[start : np.searchsorted(sorted_x, predicted[0] + radius)]:
            dx = boxes[row, 0] - predicted[0]
            dy = boxes[row, 1] - predicted[1]
            xx = covariances[row, 0, 0] + track_covariances[track, 0, 0]
            xy = covariances[row, 0, 1] + track_covariances[track, 0, 1]
            yy = covariances[row, 1, 1] + track_covariances[track, 1, 1]
            determinant = xx * yy - xy * xy
            distance = (yy * dx * dx - 2 * xy * dx * dy + xx * dy * dy) / determinant
            area = boxes[row, 3] * boxes[row, 4] + 1e-6
            track_area = predicted[3] * predicted[4] + 1e-6
            area_ratio = max(area / track_area, track_area / area)
            overlap = compute_overlap_area(boxes[row], predicted)
            iou = overlap / (area + track_area - overlap)
            is_in_gate = distance < (_GATE if is_confident[row] else _WEAK_GATE) or iou > _MIN_IOU
            if is_in_gate and area_ratio < _MAX_AREA_RATIO:
                cost = min(distance, _GATE) + math.log(determinant) - _IOU_WEIGHT * iou
                cost += _AREA_WEIGHT * math.log(area_ratio) + _CLASS_PENALTY * (labels[row] != track_labels[track])
                cost += _WEAK_PENALTY * (not is_confident[row]) + _TENTATIVE_PENALTY * (not is_confirmed[track])
                pairs.append((float(row), float(track), cost))
    output = np.empty((len(pairs), 3))
    for index, pair in enumerate(pairs):
        output[index, 0], output[index, 1], output[index, 2] = pair
    return output


def associate_detections(detections: tuple[Array, ...], tracks: tuple[Array, ...]) -> tuple[Array, Array]:
    """Return the indices of the matched detections and of their tracks.

    Each argument holds (M, 7) boxes, (M, 2, 2) position covariances, class labels and a mask: for detections, which
    are above their score threshold; for tracks, which are confirmed.
    """
    detection_count = len(detections[0])
    track_count = len(tracks[0])
    if not detection_count or not track_count:
        return np.zeros(0, int), np.zeros(0, int)
    pairs = _compute_pair_costs(*(np.array(values, order="C") for values in (*detections, *tracks)))
    # Each detection has a column of its own for staying unmatched, so no good pair is broken to make two poor ones.
    own_rows = np.arange(detection_count)
    rows = np.concatenate([pairs[:, 0], own_rows]).astype(np.int32)
    columns = np.concatenate([pairs[:, 1], track_count + own_rows]).astype(np.int32)
    costs = np.concatenate([pairs[:, 2], np.full(detection_count, _UNMATCHED_COST)])
    weights = np.maximum(np.rint((costs + _COST_OFFSET) / _COST_RESOLUTION), 1)
    matrix = csr_matrix((weights, (rows, columns)), (detection_count, track_count + detection_count))
    rows, columns = min_weight_full_bipartite_matching(matrix)
    is_matched = columns < track_count
    return rows[is_matched], columns[is_matched]
