"""Pairs labels with detections for labeled directories and directories of label files."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from pvrcnn_core.datasets.kitti import Annotations
from pvrcnn_core.datasets.poses import read_lidar_poses
from pvrcnn_core.datasets.sample import Sample
from pvrcnn_core.detector import Detector
from pvrcnn_core.evaluation.kitti import KittiTable, compute_kitti_ap, compute_kitti_ap_for_samples
from pvrcnn_core.evaluation.matching import EvaluationSample
from pvrcnn_core.evaluation.saved_detections import is_kitti_format, read_saved_detections
from pvrcnn_core.evaluation.tracking import TrackedBoxes, TrackingSample
from pvrcnn_core.formats.label_text import read_labels
from pvrcnn_core.geometry.labels import IGNORED, LabeledBoxes
from pvrcnn_core.settings import StreamSettings
from pvrcnn_core.utils import distributed
from pvrcnn_core.utils.types import Array

from .annotations import to_tracked_boxes
from .progress import ProgressFactory
from .replay_detector import detect_in_sequences, get_column_names
from .sample_results import SampleResult, read_results_file

_KITTI_MODERATE_INDEX = 1


@dataclass
class EvaluationInputs:
    samples: list[EvaluationSample] = field(default_factory=list)
    unanswered: list[EvaluationSample] = field(default_factory=list)  # labels without a detections file or message
    unpaired_detection_count: int = 0
    latencies: list[float] = field(default_factory=list)  # seconds
    faults: list[str] = field(default_factory=list)
    sequences: list[list[TrackingSample]] = field(default_factory=list)  # if labels and detections have ids
    warnings: Sequence[str] = ()
    kitti_table: KittiTable = field(default_factory=dict)
    kitti_ap_with_misses: float | None = None  # only for KITTI label files without clouds
    read_points: Callable[[Sequence[str]], Mapping[str, Array]] | None = None

    def add_unanswered(self, name: str, labels: LabeledBoxes) -> None:
        self.unanswered.append(EvaluationSample(name, labels, LabeledBoxes.make_empty()))


def _find_text_files(directory: Path) -> dict[str, Path]:
    if not directory.is_dir():
        raise ValueError(f"{directory} is not a directory of .txt files")
    relative_paths = sorted(path.relative_to(directory) for path in directory.rglob("*.txt"))
    visible_paths = [path for path in relative_paths if not any(part.startswith(".") for part in path.parts)]
    return {path.with_suffix("").as_posix(): directory / path for path in visible_paths}


def _get_mean_moderate_ap(table: KittiTable, labels: Sequence[Annotations]) -> float:
    """Return the mean moderate 3D R40 of the classes that have labels."""
    labeled_classes = {name.lower() for annotation in labels for name in annotation.names}
    aps = [levels[_KITTI_MODERATE_INDEX] for name, levels in table["3d_r40"].items() if name.lower() in labeled_classes]
    return sum(aps) / max(len(aps), 1)


def pair_label_files(label_directory: Path, result_directory: Path, *, needs_samples: bool) -> EvaluationInputs:
    """Pair files by name. KITTI's files give only KITTI's table, unless `needs_samples`."""
    label_files = _find_text_files(label_directory)
    result_files = _find_text_files(result_directory)
    names = [name for name in label_files if name in result_files]
    unanswered_names = [name for name in label_files if name not in result_files]
    inputs = EvaluationInputs(unpaired_detection_count=len(result_files) - len(names))
    if not names:
        inputs.unanswered = [EvaluationSample(name, *[LabeledBoxes.make_empty()] * 2) for name in unanswered_names]
        return inputs
    if not is_kitti_format([*label_files.values(), *(result_files[name] for name in names)]):
        for name in names:
            boxes = (read_labels(files[name]) for files in (label_files, result_files))
            inputs.samples.append(EvaluationSample(name, *boxes))
        for name in unanswered_names:
            inputs.add_unanswered(name, read_labels(label_files[name]))
        return inputs
    labels = [Annotations.read(label_files[name]) for name in names]
    results = [Annotations.read(result_files[name]) for name in names]
    missed_labels = [Annotations.read(label_files[name]) for name in unanswered_names]
    inputs.kitti_table = compute_kitti_ap(labels, results)
    full_table = inputs.kitti_table
    if missed_labels:
        full_table = compute_kitti_ap(
            labels + missed_labels, results + [Annotations.from_rows([])] * len(missed_labels)
        )
    inputs.kitti_ap_with_misses = _get_mean_moderate_ap(full_table, labels + missed_labels)
    for name, missed in zip(unanswered_names, missed_labels, strict=True):
        inputs.add_unanswered(name, missed.to_labeled_boxes())
    if needs_samples:
        for name, *pair in zip(names, labels, results, strict=True):
            inputs.samples.append(EvaluationSample(name, *map(Annotations.to_labeled_boxes, pair)))
    return inputs


def _pair_samples(samples: Sequence[Sample], detections: Sequence[LabeledBoxes]) -> EvaluationInputs:
    samples_by_name = {sample.name: sample for sample in samples}
    return EvaluationInputs(
        [
            EvaluationSample(sample.name, sample.labels, boxes)
            for sample, boxes in zip(samples, detections, strict=True)
        ],
        warnings=samples[0].warnings if samples else (),
        read_points=lambda names: {name: samples_by_name[name].read_points() for name in names},
    )


def _detect_in_sample(detector: Detector, sample: Sample) -> SampleResult:
    cloud = sample.read_cloud(get_column_names(detector))
    start_time = time.perf_counter()
    detections = LabeledBoxes.from_detections(detector(cloud))
    return SampleResult(sample.name, detections, time.perf_counter() - start_time, {})


def pair_with_detector(
    samples: Sequence[Sample], detector: Detector, settings: StreamSettings, show_progress: ProgressFactory
) -> EvaluationInputs:
    """Run `detector` on the samples of a labeled directory. Sequences go through the pipeline, as their bag would."""
    is_sequence = samples[0].sequence is not None
    own_samples = samples if is_sequence else distributed.shard_items(samples)
    if is_sequence:
        stamped_results = detect_in_sequences(samples, detector, replace(settings, target_frame=""))
        pending_results = (SampleResult.from_stamped("", result) for result in stamped_results)
    else:
        pending_results = (_detect_in_sample(detector, sample) for sample in own_samples)
    results = []
    with show_progress("Detecting", len(own_samples)) as advance:
        for result in pending_results:
            results.append(result)
            advance()
    if not is_sequence:
        results = distributed.gather_items(results)
    detections = [result.detections for result in results]
    inputs = _pair_samples(samples, detections)
    inputs.latencies = [result.seconds for result in results]
    inputs.kitti_table = compute_kitti_ap_for_samples(samples, detections)
    return inputs


def track_sequences(
    samples: Sequence[Sample], detector: Detector, settings: StreamSettings, show_progress: ProgressFactory
) -> list[list[TrackingSample]]:
    """Run the tracker on a labeled directory. The result is empty unless its labels have ids."""
    if samples[0].sequence is None:
        return []
    sequences: dict[str | None, list[TrackingSample]] = {}
    results = detect_in_sequences(samples, detector, replace(settings, target_frame=""))
    with show_progress("Tracking", len(samples)) as advance:
        for sample, result, pose in zip(samples, results, read_lidar_poses(samples), strict=True):
            assert result.tracks is not None and sample.track_ids is not None
            tracks = to_tracked_boxes(result.tracks)
            labels = TrackedBoxes(sample.labels, sample.track_ids)
            if sample.calibration is not None and sample.max_bearing is None:  # labels cover only the camera's image
                tracks = tracks[sample.calibration.is_in_image(tracks.objects.boxes[:, :3])]
                is_visible = sample.calibration.is_in_image(sample.labels.boxes[:, :3])
                classes = np.where(is_visible, sample.labels.classes, IGNORED)
                labels = replace(labels, objects=replace(sample.labels, classes=classes))
            tracking_sample = TrackingSample(sample.name, result.stamp_ns / 1e9, labels, tracks, pose)
            sequences.setdefault(sample.sequence, []).append(tracking_sample)
            advance()
    return list(sequences.values())


def pair_with_saved_results(samples: Sequence[Sample], path: Path) -> EvaluationInputs:
    """Pair the samples of a labeled directory by name with a .jsonl file or a directory of result files."""
    saved = {result.name: result.detections for result in read_results_file(path)} if path.is_file() else {}
    saved_names = saved.keys() if path.is_file() else _find_text_files(path).keys()
    answered = [sample for sample in samples if sample.name in saved_names]
    result_files = [] if path.is_file() else [path / f"{sample.name}.txt" for sample in answered]
    detections = [saved[sample.name] for sample in answered] if saved else read_saved_detections(answered, result_files)
    inputs = _pair_samples(answered, detections)
    inputs.unpaired_detection_count = len(saved_names) - len(answered)
    for sample in samples:
        if sample.name not in saved_names:
            inputs.add_unanswered(sample.name, sample.labels)
    if is_kitti_format(result_files) and all(
        sample.annotations for sample in answered
    ):  # they have their own image boxes
        labels = [sample.annotations for sample in answered if sample.annotations]
        inputs.kitti_table = compute_kitti_ap(labels, [Annotations.read(file) for file in result_files])
    else:
        inputs.kitti_table = compute_kitti_ap_for_samples(answered, detections)
    return inputs
