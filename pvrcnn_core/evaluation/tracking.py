"""Evaluation of tracks against labeled sequences: HOTA, MOTA, id switches and velocity error."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ..geometry.labels import IGNORED, LabeledBoxes
from ..utils.types import Array
from .matching import (
    FALSE_POSITIVE,
    IGNORED_MATCH,
    EvaluationSample,
    MatchCriterion,
    compute_center_distances,
    compute_ranges,
    match_detections,
    normalize_class_names,
)
from .tracking_metrics import TimeStep, compute_hota, match_clear

_VELOCITY_HALF_WINDOW = 0.25  # seconds
_MAX_NEIGHBOR_INTERVAL = 1.05  # seconds: labels at 1 Hz still give a velocity


@dataclass(frozen=True)
class TrackedBoxes:
    """The labels or the tracks of one cloud."""

    objects: LabeledBoxes
    ids: Array  # (M,) integers or strings, constant for an object within its sequence
    velocities: Array | None = None  # (M, 2 or 3) m/s over the ground, in the boxes' axes; NaN rows are unknown

    def __getitem__(self, rows: Array) -> TrackedBoxes:
        return TrackedBoxes(self.objects[rows], self.ids[rows], self.get_planar_velocities()[rows])

    def get_planar_velocities(self) -> Array:
        return np.full((len(self.ids), 2), np.nan) if self.velocities is None else self.velocities[:, :2]

    @staticmethod
    def make_empty() -> TrackedBoxes:
        return TrackedBoxes(LabeledBoxes.make_empty(), np.zeros(0, int))


@dataclass(frozen=True)
class TrackingSample:
    """One time of a sequence. Boxes are in a frame whose origin is the sensor or the robot."""

    name: str
    seconds: float
    labels: TrackedBoxes
    tracks: TrackedBoxes
    pose: Array | None = None  # (4, 4) from the boxes' frame to a world frame; None for a stationary sensor

    def transform_to_world(self, positions: Array) -> Array:
        return positions if self.pose is None else positions @ self.pose[:3, :3].T + self.pose[:3, 3]


class Trajectory(NamedTuple):
    """The samples in which one id occurs."""

    sample_indices: Array  # (K,)
    rows: Array  # (K,) in each sample's boxes
    positions: Array  # (K, 3) in the world frame


def collect_trajectories(sequence: Sequence[TrackingSample], *, from_labels: bool) -> dict[Hashable, Trajectory]:
    occurrences = defaultdict(list)
    for sample_index, sample in enumerate(sequence):
        tracked = sample.labels if from_labels else sample.tracks
        positions = sample.transform_to_world(tracked.objects.boxes[:, :3].astype(float))
        for row, object_id in enumerate(tracked.ids.tolist()):
            if tracked.objects.classes[row] != IGNORED:
                occurrences[object_id].append((sample_index, row, positions[row]))
    return {key: Trajectory(*map(np.array, zip(*entries, strict=True))) for key, entries in occurrences.items()}


def estimate_label_velocities(sequence: Sequence[TrackingSample]) -> list[Array]:
    """Return each sample's (L, 2) label velocities in its own axes, or NaN for a label without a neighbor in time.

    A velocity is the slope of a least-squares line through the label's world positions within 0.25 s, and through
    its previous and next position.
    """
    velocities = [np.full((len(sample.labels.ids), 2), np.nan) for sample in sequence]
    all_times = np.array([sample.seconds for sample in sequence])
    for sample_indices, rows, positions in collect_trajectories(sequence, from_labels=True).values():
        times = all_times[sample_indices]
        indices = np.arange(len(times))
        starts = np.minimum(np.searchsorted(times, times - _VELOCITY_HALF_WINDOW), np.maximum(indices - 1, 0))
        ends = np.maximum(np.searchsorted(times, times + _VELOCITY_HALF_WINDOW, "right"), indices + 2)
        for index, sample_index in enumerate(sample_indices):
            window = indices[starts[index] : ends[index]]
            window = window[np.abs(times[window] - times[index]) <= _MAX_NEIGHBOR_INTERVAL]
            offsets = times[window] - times[index]
            offsets = offsets - offsets.mean()
            if offsets.any():
                velocity = offsets @ (positions[window] - positions[index]) / (offsets @ offsets)
                pose = sequence[sample_index].pose
                velocities[sample_index][rows[index]] = (velocity if pose is None else velocity @ pose[:3, :3])[:2]
    return velocities


def evaluate_tracking(
    sequences: Sequence[Sequence[TrackingSample]],
    class_names: Collection[str],
    distance: float = 1.0,
    max_range: float = math.inf,
) -> dict[str, dict[str, Any]]:
    """Return the metrics of each class that has labels. HOTA, its components and MOTA are in percent.

    Similarity falls linearly from 1 to 0 at twice `distance` between centers, so MOTA matches within `distance`.
    A track on a label that is not scored is ignored. Velocity errors, in m/s, are those of MOTA's matches.
    """
    criterion = MatchCriterion(by_iou=False, threshold=distance)
    prepared = [_prepare_sequence(sequence, class_names, criterion, max_range) for sequence in sequences]
    labeled_classes = {name for sequence in prepared for sample in sequence for name in sample.labels.objects.classes}
    return {name: _evaluate_class(prepared, name, distance) for name in class_names if name in labeled_classes}


def _prepare_sequence(
    sequence: Sequence[TrackingSample], class_names: Collection[str], criterion: MatchCriterion, max_range: float
) -> list[TrackingSample]:
    """Return the samples in time order, with label velocities, and without the labels and tracks that are ignored."""
    ordered = sorted(sequence, key=lambda sample: sample.seconds)
    prepared = []
    for sample, estimated_velocities in zip(ordered, estimate_label_velocities(ordered), strict=True):
        labels = normalize_class_names(sample.labels.objects, class_names)
        labels = replace(labels, classes=np.where(compute_ranges(labels.boxes) < max_range, labels.classes, IGNORED))
        tracks = normalize_class_names(sample.tracks.objects, class_names)
        match_indices = match_detections(EvaluationSample(sample.name, labels, tracks), class_names, criterion)
        is_out_of_range = (match_indices == FALSE_POSITIVE) & (compute_ranges(tracks.boxes) >= max_range)
        is_scored = (match_indices != IGNORED_MATCH) & ~is_out_of_range & np.isin(tracks.classes, list(class_names))
        given_velocities = sample.labels.get_planar_velocities()
        velocities = np.where(np.isnan(given_velocities), estimated_velocities, given_velocities)
        scored_labels = TrackedBoxes(labels, sample.labels.ids, velocities)[np.isin(labels.classes, list(class_names))]
        scored_tracks = replace(sample.tracks, objects=tracks)[is_scored]
        prepared.append(replace(sample, labels=scored_labels, tracks=scored_tracks))
    return prepared


def _encode_ids(ids: Array, sequence_index: int, codes: dict[Hashable, int], description: str) -> Array:
    """Map `ids` to consecutive integers that differ between sequences, and add new ones to `codes`."""
    unique_ids, counts = np.unique(ids, return_counts=True)
    if len(unique_ids) < len(ids):
        duplicate = unique_ids[counts.argmax()].item()
        raise ValueError(f"{description} have the id {duplicate!r} {counts.max()} times; ids must be unique in a frame")
    return np.array([codes.setdefault((sequence_index, value), len(codes)) for value in ids.tolist()], int)


def _evaluate_class(sequences: Sequence[Sequence[TrackingSample]], class_name: str, distance: float) -> dict[str, Any]:
    label_codes: dict[Hashable, int] = {}
    track_codes: dict[Hashable, int] = {}
    steps = []
    velocity_pairs = []
    for sequence_index, sequence in enumerate(sequences):
        for sample in sequence:
            labels = sample.labels[sample.labels.objects.classes == class_name]
            tracks = sample.tracks[sample.tracks.objects.classes == class_name]
            distances = compute_center_distances(labels.objects.boxes.astype(float), tracks.objects.boxes)
            label_ids = _encode_ids(labels.ids, sequence_index, label_codes, f"the labels of frame {sample.name}")
            track_ids = _encode_ids(tracks.ids, sequence_index, track_codes, f"the tracks of frame {sample.name}")
            steps.append(TimeStep(label_ids, track_ids, np.maximum(1 - distances / (2 * distance), 0)))
            velocity_pairs.append((labels.get_planar_velocities(), tracks.get_planar_velocities()))

    matches = match_clear(steps)
    differences = [
        expected[rows] - actual[columns]
        for (expected, actual), (rows, columns) in zip(velocity_pairs, matches.pairs, strict=True)
    ]
    velocity_errors = np.linalg.norm(np.concatenate(differences), axis=1)
    label_count = sum(len(step.label_ids) for step in steps)
    miss_count = label_count - len(velocity_errors)
    false_positive_count = sum(len(step.track_ids) for step in steps) - len(velocity_errors)
    return {
        "labels": label_count,
        "objects": len(label_codes),
        "tracks": len(track_codes),
        **{name: round(100 * score, 2) for name, score in compute_hota(steps)._asdict().items()},
        "mota": round(100 * (1 - (miss_count + false_positive_count + matches.id_switch_count) / label_count), 2),
        "id_switches": matches.id_switch_count,
        "misses": miss_count,
        "false_positives": false_positive_count,
        **_summarize_velocity_errors(velocity_errors[np.isfinite(velocity_errors)]),
    }


def _summarize_velocity_errors(errors: Array) -> dict[str, float | None]:
    quantiles = {"velocity_error_median": 0.5, "velocity_error_p95": 0.95, "velocity_error_max": 1}
    return {
        key: round(float(np.quantile(errors, level)), 3) if len(errors) else None for key, level in quantiles.items()
    }
