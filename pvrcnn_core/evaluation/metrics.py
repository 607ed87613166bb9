"""Average precision, operating points and pose errors, for any labeled data."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..geometry.boxes import make_yaw_matrices, wrap_angle
from ..geometry.labels import IGNORED
from ..postprocessing.pose_errors import MIN_MATCH_COUNT, PoseErrorModel
from ..utils.types import Array
from .matching import (
    IGNORED_MATCH,
    EvaluationSample,
    MatchCriterion,
    compute_ranges,
    match_detections,
    normalize_class_names,
)

RANGE_BINS = {"0-20 m": (0, 20), "20-40 m": (20, 40), "over 40 m": (40, math.inf)}


class RankedDetections(NamedTuple):
    """One class's detections in all samples, sorted by descending score."""

    scores: Array  # (M,)
    boxes: Array  # (M, 7)
    matched_boxes: Array  # (M, 7): each detection's label, or NaN
    label_boxes: Array  # (L, 7): all labels

    @property
    def is_true_positive(self) -> Array:
        return np.isfinite(self.matched_boxes[:, 0])

    def select_rows(self, rows: Array) -> RankedDetections:
        return RankedDetections(self.scores[rows], self.boxes[rows], self.matched_boxes[rows], self.label_boxes)

    def filter_by_score(self, min_score: float) -> RankedDetections:
        return self.select_rows(self.scores >= np.float32(min_score))

    def filter_by_range(self, min_range: float, max_range: float) -> RankedDetections:
        """Keep the detections and labels in [min_range, max_range). A true positive has its label's range."""
        ranges = compute_ranges(np.where(self.is_true_positive[:, None], self.matched_boxes, self.boxes))
        label_ranges = compute_ranges(self.label_boxes)
        label_boxes = self.label_boxes[(min_range <= label_ranges) & (label_ranges < max_range)]
        return self.select_rows((min_range <= ranges) & (ranges < max_range))._replace(label_boxes=label_boxes)

    def compute_precision_recall(self) -> tuple[Array, Array, Array]:
        """Return the threshold, precision and recall at each distinct score."""
        last_indices = np.flatnonzero(np.diff(self.scores, append=-np.inf))
        true_positive_counts = self.is_true_positive.cumsum()[last_indices]
        precision = true_positive_counts / (last_indices + 1)
        return self.scores[last_indices], precision, true_positive_counts / max(len(self.label_boxes), 1)

    def compute_average_precision(self) -> float | None:
        """Return the area under the precision-recall curve's upper envelope in percent, or None without labels."""
        _, precision, recall = self.compute_precision_recall()
        area = np.maximum.accumulate(precision[::-1])[::-1] @ np.diff(recall, prepend=0)
        return round(100 * float(area), 2) if len(self.label_boxes) else None

    def find_best_threshold(self) -> float | None:
        """Return the score threshold that maximizes F1, rounded down to three decimals."""
        thresholds, precision, recall = self.compute_precision_recall()
        f1_scores = precision * recall / np.maximum(precision + recall, 1e-9)
        if not f1_scores.any():
            return None
        return math.floor(1000 * float(thresholds[f1_scores.argmax()]) + 1e-3) / 1000

    def compute_pose_errors(self) -> tuple[Array, Array]:
        """Return the true positives' ranges, and their (M, 4) errors: longitudinal, lateral, vertical, yaw mod pi."""
        boxes = self.boxes[self.is_true_positive]
        errors = boxes - self.matched_boxes[self.is_true_positive]
        offsets = np.einsum("mi,mij->mj", errors[:, :3], make_yaw_matrices(boxes[:, 6]))
        return compute_ranges(boxes), np.column_stack([offsets, wrap_angle(errors[:, 6], math.pi)])


def _compute_mean(values: Array) -> float | None:
    return round(float(values.mean()), 3) if values.size else None


class Evaluation:
    """The matches of `samples` by 3D IoU and by center distance.

    `thresholds` maps each class to score to its operating threshold. Class names are case-insensitive.
    """

    def __init__(
        self,
        samples: Sequence[EvaluationSample],
        thresholds: Mapping[str, float],
        iou: float = 0.5,
        distance: float = 1.0,
        max_range: float = math.inf,
    ) -> None:
        self.samples = [
            EvaluationSample(
                sample.name,
                normalize_class_names(sample.labels, thresholds),
                normalize_class_names(sample.detections, thresholds),
            )
            for sample in samples
        ]
        self.thresholds = thresholds
        self.max_range = max_range
        self.iou_criterion = MatchCriterion(by_iou=True, threshold=iou)
        self.distance_criterion = MatchCriterion(by_iou=False, threshold=distance)
        self._match_indices = {
            criterion.by_iou: [match_detections(sample, thresholds, criterion) for sample in self.samples]
            for criterion in (self.iou_criterion, self.distance_criterion)
        }

    def rank_detections(self, class_name: str, *, by_iou: bool) -> RankedDetections:
        parts = []
        for sample, match_indices in zip(self.samples, self._match_indices[by_iou], strict=True):
            rows = (sample.detections.classes == class_name) & (match_indices != IGNORED_MATCH)
            padded_boxes = np.vstack([sample.labels.boxes, np.full((1, 7), np.nan)])  # FALSE_POSITIVE is the last row
            label_boxes = sample.labels.boxes[sample.labels.classes == class_name]
            detections = sample.detections[rows]
            parts.append((detections.scores, detections.boxes, padded_boxes[match_indices[rows]], label_boxes))
        unsorted = RankedDetections(*map(np.concatenate, zip(*parts, strict=True)))
        return unsorted.select_rows(np.argsort(-unsorted.scores, kind="stable")).filter_by_range(0, self.max_range)

    def fit_error_models(self) -> dict[str, PoseErrorModel]:
        """Fit a model for each class that has MIN_MATCH_COUNT true positives at its operating threshold."""
        models = {}
        for class_name, threshold in self.thresholds.items():
            ranked = self.rank_detections(class_name, by_iou=False)
            ranges, errors = ranked.filter_by_score(threshold).compute_pose_errors()
            if len(ranges) >= MIN_MATCH_COUNT:
                models[class_name] = PoseErrorModel.fit(ranges, errors)
        return models

    def compute_summary(self) -> dict[str, Any]:
        """Return the figures that `pvrcnn eval --json` prints."""
        classes = {class_name: self._summarize_class(class_name) for class_name in self.thresholds}
        labeled_rows = [row for row in classes.values() if row["labels"]]
        label_counts = Counter(str(name) for sample in self.samples for name in sample.labels.classes)
        detection_counts = Counter(str(name) for sample in self.samples for name in sample.detections.classes)
        return {
            "frames": len(self.samples),
            "iou": self.iou_criterion.threshold,
            "distance": self.distance_criterion.threshold,
            "mean_ap_iou": _compute_mean(np.array([row["ap_iou"] for row in labeled_rows])),
            "mean_ap_distance": _compute_mean(np.array([row["ap_distance"] for row in labeled_rows])),
            "classes": classes,
            "unknown_labels": {name: count for name, count in label_counts.items() if name not in (*classes, IGNORED)},
            "unknown_detections": {
                name: count for name, count in detection_counts.items() if name not in (*label_counts, IGNORED)
            },
        }

    def _summarize_class(self, class_name: str) -> dict[str, Any]:
        ranked = self.rank_detections(class_name, by_iou=False)
        accepted = ranked.filter_by_score(self.thresholds[class_name])
        errors = (accepted.boxes - accepted.matched_boxes)[accepted.is_true_positive]
        label_count = len(ranked.label_boxes)
        return {
            "labels": label_count,
            "ap_iou": self.rank_detections(class_name, by_iou=True).compute_average_precision(),
            "ap_distance": ranked.compute_average_precision(),
            "ap_by_range": {
                name: ranked.filter_by_range(*bounds).compute_average_precision() for name, bounds in RANGE_BINS.items()
            },
            "threshold": round(self.thresholds[class_name], 4),
            "precision": _compute_mean(accepted.is_true_positive),
            "recall": round(len(errors) / label_count, 3) if label_count else None,
            "false_per_frame": round((len(accepted.scores) - len(errors)) / len(self.samples), 3),
            "best_threshold": ranked.find_best_threshold(),
            "position_error": _compute_mean(np.linalg.norm(errors[:, :3], axis=1)),
            "size_error": _compute_mean(np.abs(errors[:, 3:6])),
            "heading_error": _compute_mean(np.degrees(np.abs(wrap_angle(errors[:, 6], math.pi)))),
            "heading_right": _compute_mean(np.abs(wrap_angle(errors[:, 6])) < math.pi / 2),
        }
