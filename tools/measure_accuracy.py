"""Measure the figures of the model card.

    python tools/measure_accuracy.py DATA [SETTING=VALUE ...]

DATA contains kitti/ (object layout, with a val split), kitti_tracking/ and other_sensors/ (custom layout).
"""

import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from pvrcnn_core import Detector
from pvrcnn_core.datasets.labeled import open_dataset
from pvrcnn_core.datasets.sample import Sample
from pvrcnn_core.evaluation.kitti import compute_kitti_ap_for_samples
from pvrcnn_core.evaluation.matching import EvaluationSample, MatchCriterion, compute_ranges, match_detections
from pvrcnn_core.evaluation.metrics import Evaluation
from pvrcnn_core.evaluation.thresholds import AP_SCORE_THRESHOLD, lower_thresholds
from pvrcnn_core.geometry.labels import IGNORED, LabeledBoxes
from pvrcnn_core.postprocessing.pose_errors import PoseErrorModel
from pvrcnn_core.settings import StreamSettings
from pvrcnn_core.simulation.lidar import OUSTER64, VLP16, Lidar
from pvrcnn_core.simulation.street import Street
from pvrcnn_ros.offline import run_evaluation

_WITHIN_ONE_METER = MatchCriterion(by_iou=False, threshold=1.0)
_RING_SPACING = 0.42  # degrees between the beams of KITTI's sensor
_COLUMNS_PER_RADIAN = 300
_MODERATE_MAX_TRUNCATION = 0.3
_MODERATE_MAX_OCCLUSION = 1
_MODERATE_MIN_HEIGHT = 25  # pixels
_ARGOVERSE1_LABELED_HALF_WIDTH = 9.0  # meters from the x axis
_OTHER_SENSORS_MAX_RANGE = 40.0
_SIMULATED_RANGES = {"Car": (3, 30), "Pedestrian": (2, 15)}
_SIMULATED_MAX_OCCLUSION = 0.1
_CHI_SQUARE_95 = 5.991  # with two degrees of freedom


def _compute_ring_indices(points: np.ndarray) -> np.ndarray:
    return np.floor(np.degrees(np.arctan2(points[:, 2], np.hypot(points[:, 0], points[:, 1]))) / _RING_SPACING)


def _sort_points(points: np.ndarray, *, ring_major: bool) -> np.ndarray:
    rings = _compute_ring_indices(points)
    columns = np.floor(np.arctan2(points[:, 1], points[:, 0]) * _COLUMNS_PER_RADIAN)
    return points[np.lexsort((columns, rings) if ring_major else (rings, columns))]


def _make_pose(axis: str = "z", degrees: float = 0, z_offset: float = 0) -> np.ndarray:
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_euler(axis, degrees, degrees=True).as_matrix()
    matrix[2, 3] = z_offset
    return matrix


# A rigid transform of the cloud, which is inverted on the detections, or a function of its points.
PERTURBATIONS: dict[str, np.ndarray | Callable[[np.ndarray], np.ndarray]] = {
    "unchanged": _make_pose(),
    **{f"turned {degrees}": _make_pose("z", degrees) for degrees in (45, 90, 137, 180, 250)},
    "raised 1.15 m": _make_pose(z_offset=1.15),
    "pitched 15": _make_pose("y", 15),
    "rolled 15": _make_pose("x", 15),
    "intensity x255": lambda points: points * [1, 1, 1, 255],
    "intensity x3000": lambda points: points * [1, 1, 1, 3000],
    "no intensity": lambda points: points[:, :3],
    "ring-major": lambda points: _sort_points(points, ring_major=True),
    "column-major": lambda points: _sort_points(points, ring_major=False),
    "shuffled": lambda points: np.random.default_rng(0).permutation(points),
    "16 beams": lambda points: points[_compute_ring_indices(points) % 4 == 0],
}


def detect_samples(
    detector: Detector, samples: Sequence[Sample], perturbation_name: str = "unchanged"
) -> list[LabeledBoxes]:
    perturbation = PERTURBATIONS[perturbation_name]
    results = []
    for sample in samples:
        points = sample.read_points()
        if callable(perturbation):
            detections = detector(perturbation(points))
        else:
            points[:, :3] = points[:, :3] @ perturbation[:3, :3].T + perturbation[:3, 3]
            detections = detector(points).apply_transform(np.linalg.inv(perturbation))
        results.append(LabeledBoxes.from_detections(detections))
    return results


def compute_car_ap(samples: Sequence[Sample], detections: Sequence[LabeledBoxes], min_iou: float) -> list[float]:
    """Return KITTI's 3D R40 AP: easy, moderate, hard."""
    return compute_kitti_ap_for_samples(samples, detections, {"Car": min_iou})["3d_r40"]["Car"]


def pair_samples(samples: Sequence[Sample], detections: Sequence[LabeledBoxes]) -> list[EvaluationSample]:
    return [
        EvaluationSample(sample.name, sample.labels, objects)
        for sample, objects in zip(samples, detections, strict=True)
    ]


def pair_moderate_samples(samples: Sequence[Sample], detections: Sequence[LabeledBoxes]) -> list[EvaluationSample]:
    """Apply KITTI's moderate level: harder labels are ignored, and so are unmatched boxes under 25 pixels high."""
    pairs = []
    for sample, objects in zip(samples, detections, strict=True):
        values = sample.annotations.values[sample.annotations.has_box]
        is_hard = (values[:, 0] > _MODERATE_MAX_TRUNCATION) | (values[:, 1] > _MODERATE_MAX_OCCLUSION)
        is_hard |= values[:, 6] - values[:, 4] <= _MODERATE_MIN_HEIGHT
        labels = replace(sample.labels, classes=np.where(is_hard, IGNORED, sample.labels.classes))
        is_kept = match_detections(EvaluationSample("", labels, objects), ["Car"], _WITHIN_ONE_METER) >= 0
        for index in np.flatnonzero(~is_kept):
            result = sample.calibration.to_annotations(objects[np.array([index])])  # empty if out of view
            is_kept[index] = (result.values[:, 6] - result.values[:, 4] >= _MODERATE_MIN_HEIGHT).any()
        pairs.append(EvaluationSample(sample.name, labels, objects[is_kept]))
    return pairs


def _is_off_road_car(objects: LabeledBoxes) -> np.ndarray:
    return (objects.classes == "Car") & (np.abs(objects.boxes[:, 1]) > _ARGOVERSE1_LABELED_HALF_WIDTH)


def evaluate_other_sensors(detector: Detector, directory: Path, thresholds: dict[str, float]) -> dict[str, Any]:
    """Return each class's metrics. Argoverse 1 does not label cars off the road, so those are ignored."""
    samples = open_dataset(directory, "all")
    pairs = pair_samples(samples, detect_samples(detector, samples))
    for index, pair in enumerate(pairs):
        if pair.name.startswith("argoverse1"):
            labels = replace(pair.labels, classes=np.where(_is_off_road_car(pair.labels), IGNORED, pair.labels.classes))
            pairs[index] = EvaluationSample(pair.name, labels, pair.detections[~_is_off_road_car(pair.detections)])
    return Evaluation(pairs, thresholds, max_range=_OTHER_SENSORS_MAX_RANGE).compute_summary()["classes"]


def measure_simulated_recall(detector: Detector, lidar: Lidar, street_count: int = 20) -> dict[str, tuple[int, int]]:
    """Return each class's counts of detected and of all labels, among those that are less than a tenth occluded."""
    is_detected: dict[str, list[bool]] = {class_name: [] for class_name in _SIMULATED_RANGES}
    for seed in range(street_count):
        points, labels, occlusions = Street(seed).scan(lidar)
        sample = EvaluationSample("", labels, LabeledBoxes.from_detections(detector(points)))
        match_indices = match_detections(sample, _SIMULATED_RANGES, _WITHIN_ONE_METER)
        ranges = compute_ranges(labels.boxes)
        for class_name, (min_range, max_range) in _SIMULATED_RANGES.items():
            is_counted = (labels.classes == class_name) & (occlusions < _SIMULATED_MAX_OCCLUSION)
            is_counted &= (min_range <= ranges) & (ranges <= max_range)
            is_detected[class_name] += np.isin(np.flatnonzero(is_counted), match_indices).tolist()
    return {class_name: (sum(flags), len(flags)) for class_name, flags in is_detected.items()}


def measure_ellipse_coverage(pairs: Sequence[EvaluationSample], thresholds: dict[str, float]) -> list[float]:
    """Return the fraction of cars inside the 95% position ellipse, for each fold of a two-fold cross-validation."""
    folds = []
    for fold_pairs in (pairs[::2], pairs[1::2]):
        cars = Evaluation(fold_pairs, thresholds).rank_detections("Car", by_iou=False)
        folds.append(cars.filter_by_score(thresholds["Car"]).compute_pose_errors())
    fractions = []
    for training_fold, (ranges, errors) in (folds, folds[::-1]):
        deviations = PoseErrorModel.fit(*training_fold).get_deviations(ranges)
        squared_distances = ((errors / deviations)[:, :2] ** 2).sum(axis=1)
        fractions.append(round(float(np.mean(squared_distances < _CHI_SQUARE_95)), 3))
    return fractions


def measure_tracking(directory: Path, settings: dict[str, Any]) -> dict[str, Any]:
    """Return each class's tracking metrics, as `pvrcnn eval` gives them."""
    stream_settings = StreamSettings.from_mapping(settings | {"tracking": True})
    return run_evaluation(directory, settings=stream_settings, split="all").summary["tracking"]


def _print_result(name: str, value: object) -> None:
    print(f"{name}: {json.dumps(value)}", flush=True)


def main(data_directory: Path, settings: dict[str, str]) -> None:
    default_detector = Detector(**settings)
    ap_detector = Detector(**settings)
    thresholds = lower_thresholds(ap_detector)
    samples = open_dataset(data_directory / "kitti", "val")
    detections = detect_samples(ap_detector, samples)
    pairs = pair_samples(samples, detections)
    moderate_pairs = pair_moderate_samples(samples, detections)
    _print_result("KITTI 3D R40", compute_kitti_ap_for_samples(samples, detections)["3d_r40"])
    _print_result("all labels", Evaluation(pairs, thresholds).compute_summary()["classes"])
    _print_result("moderate cars", Evaluation(moderate_pairs, thresholds).compute_summary()["classes"]["Car"])
    _print_result("ellipse coverage", measure_ellipse_coverage(pairs, thresholds))
    _print_result("other sensors", evaluate_other_sensors(ap_detector, data_directory / "other_sensors", thresholds))
    _print_result("simulated VLP-16", measure_simulated_recall(default_detector, VLP16))
    _print_result("simulated Ouster", measure_simulated_recall(default_detector, OUSTER64))
    _print_result("tracking", measure_tracking(data_directory / "kitti_tracking", settings))
    keypoint_count = ap_detector.config.keypoints
    for variant in ({"second_stage": False}, {"keypoints": keypoint_count // 2}, {"keypoints": keypoint_count * 2}):
        detector = Detector(**settings | variant | {"score_threshold": AP_SCORE_THRESHOLD})
        _print_result(f"Car 3D R40, {variant}", compute_car_ap(samples, detect_samples(detector, samples), 0.7))
    for name in PERTURBATIONS:
        average_precisions = compute_car_ap(samples, detect_samples(ap_detector, samples, name), 0.5)
        _print_result(f"Car 3D R40 at IoU 0.5, {name}", average_precisions)


if __name__ == "__main__":
    main(Path(sys.argv[1]), dict(argument.split("=", 1) for argument in sys.argv[2:]))
