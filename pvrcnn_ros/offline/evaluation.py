"""Scores the model, or saved detections, against labels: `pvrcnn eval`."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pvrcnn_core.datasets.labeled import is_dataset, open_dataset
from pvrcnn_core.datasets.sample import Sample
from pvrcnn_core.evaluation.matching import EvaluationSample
from pvrcnn_core.evaluation.metrics import Evaluation
from pvrcnn_core.evaluation.thresholds import lower_thresholds
from pvrcnn_core.evaluation.tracking import evaluate_tracking
from pvrcnn_core.geometry.labels import IGNORED, LabeledBoxes
from pvrcnn_core.reporting.tables import format_warnings, summarize_latencies
from pvrcnn_core.settings import StreamSettings
from pvrcnn_core.utils import distributed
from pvrcnn_core.utils.outputs import check_output, write_output

from .bag_evaluation import BagPairing
from .evaluation_inputs import (
    EvaluationInputs,
    pair_label_files,
    pair_with_detector,
    pair_with_saved_results,
    track_sequences,
)
from .inputs import find_bags_by_prefix, list_model_files
from .progress import ProgressFactory, hide_progress
from .replay_detector import build_detector

_ALWAYS_SCORED_CLASSES = ("car", "pedestrian", "cyclist")  # for saved detections, even if they have none


@dataclass(frozen=True)
class EvaluationResult:
    summary: dict[str, Any]  # what `pvrcnn eval --json` prints
    mean_ap_with_misses: float  # in percent; the labels of unanswered frames count as misses
    unanswered_count: int  # frames that have labels and no detections file or message
    warnings: list[str]  # what was not scored, and `faults`
    faults: list[str]  # the reasons why the result is incomplete


def _rename_classes(boxes: LabeledBoxes, new_names: Mapping[str, str]) -> LabeledBoxes:
    return replace(boxes, classes=np.array([new_names.get(name.lower(), name) for name in boxes.classes], str))


def _rename_detected_classes(inputs: EvaluationInputs, settings: StreamSettings) -> None:
    new_names = {old.lower(): new for old, new in settings.class_names.items()}
    inputs.samples = [
        replace(sample, detections=_rename_classes(sample.detections, new_names)) for sample in inputs.samples
    ]
    for sequence in inputs.sequences:
        for index, sample in enumerate(sequence):
            tracks = replace(sample.tracks, objects=_rename_classes(sample.tracks.objects, new_names))
            sequence[index] = replace(sample, tracks=tracks)


def _get_saved_thresholds(samples: Sequence[EvaluationSample], settings: StreamSettings) -> dict[str, float]:
    """Return the labeled classes that saved detections are scored on, each with its working threshold."""
    labeled = {name.lower(): str(name) for sample in samples for name in sample.labels.classes if name != IGNORED}
    detected = {name.lower() for sample in samples for name in sample.detections.classes}
    scored = {name.lower() for name in settings.classes} or detected.union(_ALWAYS_SCORED_CLASSES)
    class_thresholds = {name.lower(): threshold for name, threshold in settings.class_thresholds.items()}
    default_threshold = settings.score_threshold or 0.0
    return {
        name: class_thresholds.get(key, default_threshold) for key, name in sorted(labeled.items()) if key in scored
    }


def _run_model(
    samples: Sequence[Sample],
    bags: Mapping[str, Path],
    make_bag_pairing: Callable[..., BagPairing],
    settings: StreamSettings,
    show_progress: ProgressFactory,
) -> tuple[EvaluationInputs, dict[str, float]]:
    """Return the model's detections in `bags` or else in `samples`, and its working thresholds.

    Tracking is a pass of its own, because tracks depend on the working thresholds, which AP lowers.
    """
    detector = build_detector(settings)
    sequences = []
    if settings.tracking and bags:
        sequences = make_bag_pairing(detector, settings=settings).pair_bags(bags).sequences
    elif settings.tracking:
        sequences = track_sequences(samples, detector, settings, show_progress)
    thresholds = lower_thresholds(detector)
    untracked_settings = replace(settings, tracking=False)
    if bags:
        inputs = make_bag_pairing(detector, settings=untracked_settings).pair_bags(bags)
    else:
        inputs = pair_with_detector(samples, detector, untracked_settings, show_progress)
    return replace(inputs, sequences=sequences), thresholds


def _score_detections(
    inputs: EvaluationInputs, evaluate_samples: Callable[[Sequence[EvaluationSample]], Evaluation]
) -> tuple[EvaluationResult, Evaluation | None]:
    counts = {
        "unpaired_labels": len(inputs.unanswered),
        "unpaired_detections": inputs.unpaired_detection_count,
        "faults": inputs.faults,
    }
    if not inputs.samples and not inputs.kitti_table:
        raise ValueError("; ".join(["no labels pair with detections, by name or by stamp", *format_warnings(counts)]))
    summary: dict[str, Any] = dict(inputs.kitti_table)
    evaluation = None
    if inputs.samples:
        evaluation = evaluate_samples(inputs.samples)
        summary |= evaluation.compute_summary() | counts | {"latency_ms": summarize_latencies(inputs.latencies)}
        if summary["mean_ap_iou"] is None:
            raise ValueError(
                "; ".join(["no label has a class that is detected: see --class-names", *format_warnings(summary)])
            )
    if inputs.kitti_ap_with_misses is not None:
        mean_ap = inputs.kitti_ap_with_misses
    elif inputs.unanswered:
        mean_ap = evaluate_samples(inputs.samples + inputs.unanswered).compute_summary()["mean_ap_iou"]
    else:
        mean_ap = summary["mean_ap_iou"]
    warnings = [*inputs.warnings, *format_warnings(summary | counts)]
    if inputs.warnings:
        summary["warnings"] = list(inputs.warnings)
    return EvaluationResult(summary, mean_ap, len(inputs.unanswered), warnings, inputs.faults), evaluation


def run_evaluation(
    data: str | os.PathLike[str],
    detections: str | os.PathLike[str] | None = None,
    *,
    settings: StreamSettings | None = None,
    truth: str | os.PathLike[str] | None = None,
    split: str = "val",
    iou: float = 0.5,
    distance: float = 1.0,
    max_range: float = math.inf,
    check_labels: bool = True,
    tf_namespace: str | None = None,
    report: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    show_progress: ProgressFactory = hide_progress,
) -> EvaluationResult:
    """Score detections against the labels of `data`: a labeled directory, label files, a bag, or a directory of bags.

    Args:
        detections: A directory of result files, a .jsonl file, a bag or a topic. Without it, the model runs.
        settings: The detector's and the pipeline's settings. `input_topics` selects a bag's clouds, and
            `tracking` adds the tracker's metrics to the summary.
        truth: A bag's ground truth, as a topic or a label directory.
        split: The name of a list in the directory's ImageSets, or `all`.
        iou: The minimum 3D IoU of a true positive.
        distance: The maximum distance between the centers of a true positive and its label, in meters.
        max_range: Only boxes within this many meters are scored.
        check_labels: Refuse a labeled directory whose labels do not fit their points.
        tf_namespace: The namespace of a bag's TF topics, if it is not that of the cloud topic.
        report: Where to write an HTML report.
        overwrite: Replace an existing report.

    Raises:
        ValueError: An argument is invalid, or nothing could be scored.
        OSError: The report exists or cannot be written.
    """
    data = Path(data)
    data.stat()  # a missing input is reported before the model loads
    settings = settings or StreamSettings()
    report_path = None if report is None else Path(report)
    input_paths = [data, *(Path(path) for path in (detections, truth) if path), *list_model_files(settings)]
    check_output(report_path, input_paths, overwrite)
    bags = {} if is_dataset(data) else find_bags_by_prefix(data)
    if not bags and not is_dataset(data) and not detections:
        raise ValueError(f"{data} is neither a bag nor a directory with clouds; label files alone need --detections")

    with distributed.init_process_group():
        truth_name = os.fspath(truth) if truth else None
        bag_pairing = partial(BagPairing, truth=truth_name, tf_namespace=tf_namespace, show_progress=show_progress)
        samples = open_dataset(data, split, check_fit=check_labels) if is_dataset(data) else []
        if not detections:
            inputs, thresholds = _run_model(samples, bags, bag_pairing, settings, show_progress)
        elif bags:
            inputs = bag_pairing(os.fspath(detections), settings=settings).pair_bags(bags)
        elif samples:
            inputs = pair_with_saved_results(samples, Path(detections))
        else:
            inputs = pair_label_files(data, Path(detections), needs_samples=report is not None)
        is_first = distributed.get_rank() == 0
    if detections:
        _rename_detected_classes(inputs, settings)
        thresholds = _get_saved_thresholds(inputs.samples + inputs.unanswered, settings)
    evaluate_samples = partial(Evaluation, thresholds=thresholds, iou=iou, distance=distance, max_range=max_range)
    result, evaluation = _score_detections(inputs, evaluate_samples)
    if any(len(sample.labels.ids) for sequence in inputs.sequences for sample in sequence):
        result.summary["tracking"] = evaluate_tracking(inputs.sequences, thresholds, distance, max_range)
    elif settings.tracking:
        result.warnings.append("Tracking is not scored: it needs labels and detections with unique ids in a sequence")
    if report_path and evaluation and is_first:
        from pvrcnn_core.reporting.html_report import render_report

        page = render_report(
            data.name,
            result.summary,
            evaluation,
            inputs.latencies,
            inputs.read_points or (lambda _: {}),
            inputs.sequences,
        )
        with write_output(report_path, input_paths, overwrite) as temporary_path:
            temporary_path.write_text(page, "utf-8")
    return result
