"""Validation of a network during training, which also fits its thresholds and pose errors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..datasets.sample import Sample
from ..detector import Detector
from ..geometry.labels import LabeledBoxes
from ..geometry.point_cloud import INTENSITY
from ..network.model import PVRCNN
from ..postprocessing.pose_errors import MIN_MATCH_COUNT
from ..weights.native import Model, assemble_network
from .matching import EvaluationSample
from .metrics import Evaluation
from .thresholds import lower_thresholds


def validate_network(network: PVRCNN, samples: Sequence[Sample], device: str, threads: int) -> tuple[float, Model]:
    """Return the mean AP at 3D IoU 0.5, and the model with fitted thresholds and pose errors.

    A class with fewer than MIN_MATCH_COUNT labels keeps its threshold.
    """
    detector = Detector(Model(network), device=device, threads=threads)
    thresholds = lower_thresholds(detector)
    field_names = network.config.array_fields or network.config.point_fields or (INTENSITY,)
    evaluation_samples = [
        EvaluationSample(
            sample.name, sample.labels, LabeledBoxes.from_detections(detector(sample.read_cloud(field_names)))
        )
        for sample in samples
    ]
    summary = Evaluation(evaluation_samples, thresholds).compute_summary()
    best_thresholds = {
        class_name: row["best_threshold"]
        for class_name, row in summary["classes"].items()
        if row["labels"] >= MIN_MATCH_COUNT and row["best_threshold"]
    }
    classes = tuple(
        replace(class_config, min_score=best_thresholds.get(class_config.name, class_config.min_score))
        for class_config in network.config.classes
    )
    tuned_network = assemble_network(replace(network.config, classes=classes), network.state_dict())
    error_models = Evaluation(evaluation_samples, thresholds | best_thresholds).fit_error_models()
    return summary["mean_ap_iou"] or 0.0, Model(tuned_network, error_models)
