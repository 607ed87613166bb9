"""KITTI's BEV and 3D average precision, by the benchmark's own rules."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch

from .. import ops
from ..datasets.kitti import Annotations
from ..datasets.sample import Sample
from ..geometry.labels import LabeledBoxes
from ..utils.jit import kernel
from ..utils.types import Array

KittiTable = dict[str, dict[str, list[float]]]  # "3d_r40" -> class -> easy, moderate, hard

MIN_IOUS = {"Car": 0.7, "Pedestrian": 0.5, "Cyclist": 0.5}
_NEIGHBOR_CLASSES = {"Car": "Van", "Pedestrian": "Person_sitting"}  # a match with one is ignored
_RECALL_STEP_COUNT = 40

# The role of a label or result in one class's evaluation.
_COUNTED = 0
_IGNORED = 1
_EXCLUDED = -1


class _Difficulty(NamedTuple):
    min_height: int  # of the image box, in pixels
    max_occlusion: int
    max_truncation: float


_DIFFICULTIES = (_Difficulty(40, 0, 0.15), _Difficulty(25, 1, 0.3), _Difficulty(25, 2, 0.5))


class _PackedSamples(NamedTuple):
    """The concatenated arrays of all samples."""

    offsets: Array  # (S + 1, 3): of each sample's labels, results and flattened (labels, results) IoUs
    ious: Array
    label_roles: Array
    result_roles: Array
    scores: Array


@kernel
def _assign_results(samples: _PackedSamples, min_iou: float, min_score: float, match_scores: Array) -> tuple[int, int]:
    """Greedy assignment. Return the true and false positive counts, and write the former's scores to `match_scores`.

    Each label takes the unassigned result of highest IoU that reaches `min_score`, or of highest score if
    `min_score` is NaN.
    """
    offsets, ious, label_roles, result_roles, scores = samples
    is_available = (result_roles != _EXCLUDED) & ~(scores < min_score)
    true_positive_count = 0
    for sample in range(len(offsets) - 1):
        start = offsets[sample, 1]
        end = offsets[sample + 1, 1]
        for label in range(offsets[sample, 0], offsets[sample + 1, 0]):
            if label_roles[label] == _EXCLUDED:
                continue
            row_offset = offsets[sample, 2] + (label - offsets[sample, 0]) * (end - start) - start
            best_result = -1
            best_priority = -np.inf
            for result in range(start, end):
                iou = ious[row_offset + result]
                if not (is_available[result] and iou > min_iou):
                    continue
                priority = iou if result_roles[result] == _COUNTED else 0.0
                if np.isnan(min_score):
                    priority = scores[result]
                if priority > best_priority:
                    best_result = result
                    best_priority = priority
            if best_result >= 0:
                is_available[best_result] = False
                if label_roles[label] == _COUNTED and result_roles[best_result] == _COUNTED:
                    match_scores[true_positive_count] = scores[best_result]
                    true_positive_count += 1
    return true_positive_count, int(np.count_nonzero(is_available & (result_roles == _COUNTED)))


def _compute_precisions(samples: _PackedSamples, min_iou: float) -> Array:
    """Return the interpolated precision at each of the 41 recall positions."""
    match_scores = np.empty(len(samples.scores))
    label_count = np.count_nonzero(samples.label_roles == _COUNTED)
    match_count, _ = _assign_results(samples, min_iou, np.nan, match_scores)
    precisions = np.zeros(_RECALL_STEP_COUNT + 1)
    step = 0
    recall = 0.0
    for rank, score in enumerate(np.sort(match_scores[:match_count])[::-1].tolist(), 1):
        if rank == match_count or (rank + 1) / label_count - recall >= recall - rank / label_count:
            true_count, false_count = _assign_results(samples, min_iou, score, match_scores)
            precisions[step] = true_count / max(true_count + false_count, 1)
            step += 1
            recall += 1 / _RECALL_STEP_COUNT
    return np.maximum.accumulate(precisions[::-1])[::-1]


def _concatenate_annotations(parts: Sequence[Annotations]) -> Annotations:
    return Annotations(np.concatenate([part.names for part in parts]), np.concatenate([part.values for part in parts]))


def _compute_roles(
    labels: Annotations, results: Annotations, class_name: str, difficulty: _Difficulty
) -> tuple[Array, Array]:
    truncation, occlusion = labels.values[:, :2].T
    label_heights = np.abs(labels.values[:, 6] - labels.values[:, 4])
    result_heights = np.abs(results.values[:, 6] - results.values[:, 4])
    is_counted = (labels.names == class_name) & (label_heights > difficulty.min_height)
    is_counted &= (occlusion <= difficulty.max_occlusion) & (truncation <= difficulty.max_truncation)
    is_similar = np.isin(labels.names, [class_name, _NEIGHBOR_CLASSES.get(class_name, class_name)])
    is_small = result_heights < difficulty.min_height
    return (
        np.select([is_counted, is_similar], [_COUNTED, _IGNORED], _EXCLUDED),
        np.select([is_small, results.names == class_name], [_IGNORED, _COUNTED], _EXCLUDED),
    )


def compute_kitti_ap(
    labels: Sequence[Annotations], results: Sequence[Annotations], min_ious: Mapping[str, float] = MIN_IOUS
) -> KittiTable:
    """Return AP in percent at 11 and 40 recall positions, for each class in `min_ious`."""
    all_labels = _concatenate_annotations(labels)
    all_results = _concatenate_annotations(results)
    counts = np.array([(len(label.names), len(result.names)) for label, result in zip(labels, results, strict=True)])
    offsets = np.vstack([np.zeros((1, 3), int), np.column_stack([counts, counts.prod(axis=1)]).cumsum(axis=0)])
    label_boxes = torch.from_numpy(all_labels.to_boxes()).split(counts[:, 0].tolist())
    result_boxes = torch.from_numpy(all_results.to_boxes()).split(counts[:, 1].tolist())
    scores = all_results.values[:, 14].copy()
    table: KittiTable = {}
    for metric in ("bev", "3d"):
        box_pairs = zip(label_boxes, result_boxes, strict=True)
        ious = torch.cat([ops.compute_box_iou(*pair, bev=metric == "bev").flatten() for pair in box_pairs]).numpy()
        for class_name, min_iou in min_ious.items():
            for difficulty in _DIFFICULTIES:
                roles = _compute_roles(all_labels, all_results, class_name, difficulty)
                precisions = _compute_precisions(_PackedSamples(offsets, ious, *roles, scores), min_iou)
                for sampling, values in (("r11", precisions[::4]), ("r40", precisions[1:])):
                    row = table.setdefault(f"{metric}_{sampling}", {}).setdefault(class_name, [])
                    row.append(round(100 * float(values.mean()), 2))
    return table


def compute_kitti_ap_for_samples(
    samples: Sequence[Sample], detections: Sequence[LabeledBoxes], min_ious: Mapping[str, float] = MIN_IOUS
) -> KittiTable:
    """Return the AP of LiDAR-frame `detections` on those `samples` that are KITTI's; empty if none is."""
    labels = []
    results = []
    for sample, objects in zip(samples, detections, strict=True):
        if sample.calibration is not None and sample.annotations is not None:
            labels.append(sample.annotations)
            results.append(sample.calibration.to_annotations(objects))
    return compute_kitti_ap(labels, results, min_ious) if labels else {}
