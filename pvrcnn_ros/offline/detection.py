"""Detects objects in point files and bags: `pvrcnn detect`."""

from __future__ import annotations

import logging
import os
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from pvrcnn_core.detector import Detector
from pvrcnn_core.evaluation.tracking import TrackedBoxes, TrackingSample
from pvrcnn_core.geometry.labels import LabeledBoxes
from pvrcnn_core.reporting.tables import summarize_latencies
from pvrcnn_core.settings import StreamSettings
from pvrcnn_core.stream.results import StampedDetections
from pvrcnn_core.utils import distributed
from pvrcnn_core.utils.outputs import check_output, write_output
from pvrcnn_core.utils.types import Array

from .bag_detection import BagDetection, OutputBag
from .inputs import (
    PointFileReader,
    find_bags_by_prefix,
    find_point_files,
    list_bag_files,
    list_model_files,
    read_bag_points,
)
from .output_formats import DetectionOutput, get_bag_subdirectory
from .progress import ProgressFactory, hide_progress
from .replay_detector import build_detector, get_column_names
from .sample_results import SampleResult

_PICTURE_DPI = 130


@dataclass
class DetectionResult:
    samples: list[SampleResult] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)  # the reasons why it is incomplete; empty if it is complete

    def build_summary(self) -> dict[str, Any]:
        return {
            "frames": len(self.samples),
            "counts": Counter(str(name) for sample in self.samples for name in sample.detections.classes),
            "latency_ms": summarize_latencies([sample.seconds for sample in self.samples]),
            "faults": self.faults,
        }


@dataclass
class _Inputs:
    files: Mapping[str, Path]  # by sample name
    bags: Mapping[str, Path]  # by the prefix of their sample names
    settings: StreamSettings
    reader: PointFileReader
    tf_namespace: str | None
    handle_sample: Callable[[SampleResult], None]
    show_progress: ProgressFactory

    def detect_objects(self, output: OutputBag | None) -> DetectionResult:
        """Process this process's shard of the inputs, and return the merged result of all processes."""
        detector = build_detector(self.settings)
        bag_results = [self._detect_in_bag(detector, name, output) for name in distributed.shard_items(list(self.bags))]
        file_names = distributed.shard_items(list(self.files))
        file_results = []
        with self.show_progress("Detecting", len(file_names)) as advance:
            for name in file_names:
                file_results.append(self._detect_in_file(detector, name))
                advance()
        parts = distributed.gather_items(bag_results) + distributed.gather_items(file_results)
        samples = [sample for part in parts for sample in part.samples]
        return DetectionResult(samples, [fault for part in parts for fault in part.faults])

    def _detect_in_file(self, detector: Detector, name: str) -> DetectionResult:
        try:
            cloud = self.reader.read_file(self.files[name], get_column_names(detector))
        except (ValueError, OSError) as error:
            return DetectionResult(faults=[str(error)])
        start_time = time.perf_counter()
        try:
            detections = detector(cloud)
        except ValueError as error:
            return DetectionResult(faults=[f"{self.files[name]}: {error}"])
        sample = SampleResult(name, LabeledBoxes.from_detections(detections), time.perf_counter() - start_time, {})
        self.handle_sample(sample)
        for warning in detections.warnings:
            logging.getLogger("pvrcnn").warning("warning: %s: %s", name, warning)
        return DetectionResult([sample])

    def _detect_in_bag(self, detector: Detector, prefix: str, output: OutputBag | None) -> DetectionResult:
        try:
            detection = BagDetection(self.bags[prefix], self.settings, self.tf_namespace)
        except ValueError as error:  # the other bags still count
            return DetectionResult(faults=[str(error)])
        samples = []

        def add_sample(result: StampedDetections) -> None:
            samples.append(SampleResult.from_stamped(prefix, result))
            self.handle_sample(samples[-1])

        own_output = output and OutputBag(output.path / get_bag_subdirectory(prefix), output.with_input)
        return DetectionResult(samples, detection.process_clouds(detector, own_output, add_sample, self.show_progress))

    def read_sample_points(self, names: Sequence[str]) -> dict[str, Array]:
        points = read_bag_points(self.bags, self.settings, self.tf_namespace, names, in_output_frame=True)
        for name in set(names) & set(self.files):
            points[name] = self.reader.read_file(self.files[name]).to_array()
        return points


def _check_report_path(report: Path, output: DetectionOutput) -> None:
    report_path = report.resolve()
    output_path = output.path.resolve()
    if output_path.is_relative_to(report_path):
        raise ValueError(f"the report {report} is or holds the output; choose another path")
    if report_path.is_relative_to(output_path) and (output.is_single_file or report.suffix != ".html"):
        raise ValueError(f"the report {report} can lie inside the output only as a .html file in a directory")


def _write_results(output: DetectionOutput, path: Path, inputs: _Inputs, samples: Sequence[SampleResult]) -> None:
    if output.format == "png":
        from pvrcnn_core.reporting.plots import draw_birds_eye_view

        (points,) = inputs.read_sample_points([samples[0].name]).values()
        draw_birds_eye_view(points, samples[0].detections).savefig(path, format="png", dpi=_PICTURE_DPI)
    elif output.format != "bag":
        output.write_text(samples, path)


def _render_report(title: str, inputs: _Inputs, result: DetectionResult) -> str:
    from pvrcnn_core.reporting.html_report import render_report

    detections = {sample.name: sample.detections for sample in result.samples}
    seconds = [sample.seconds for sample in result.samples]
    sequences: dict[str, list[TrackingSample]] = {}
    for sample in result.samples:
        if tracks := sample.metadata.get("tracks"):
            boxes = LabeledBoxes(
                np.reshape(tracks["boxes"], (-1, 7)), np.array(tracks["classes"], str), np.array(tracks["scores"])
            )
            tracked = TrackedBoxes(boxes, np.array(tracks["ids"], int))
            tracking_sample = TrackingSample(
                sample.name, sample.metadata["stamp"] / 1e9, TrackedBoxes.make_empty(), tracked
            )
            sequences.setdefault(sample.name.rpartition("/")[0], []).append(tracking_sample)
    return render_report(
        title, result.build_summary(), detections, seconds, inputs.read_sample_points, list(sequences.values())
    )


def run_detection(
    source: str | os.PathLike[str],
    output: str | os.PathLike[str] | None = None,
    *,
    settings: StreamSettings | None = None,
    output_format: str = "auto",
    report: str | os.PathLike[str] | None = None,
    with_input: bool = False,
    calibration: str | os.PathLike[str] | None = None,
    columns: int | None = None,
    sensor_position: Sequence[float] | None = None,
    tf_namespace: str | None = None,
    overwrite: bool = False,
    handle_sample: Callable[[SampleResult], None] = lambda _: None,
    show_progress: ProgressFactory = hide_progress,
) -> DetectionResult:
    """Detect objects in `source`: a point file, a bag, or a directory of either.

    Args:
        output: Where to write the detections. It appears only once it is complete.
        settings: The detector's and the pipeline's settings. `input_topics` selects a bag's clouds.
        output_format: `bag`, `jsonl`, `kitti`, `labels` or `png`; `auto` follows `output`'s suffix and the input.
        report: Where to write an HTML report.
        with_input: Copy the input's topics into the output bag.
        calibration: A KITTI calibration file, for the format `kitti`.
        columns: The float count per point in .bin files whose values do not show it.
        sensor_position: The sensor's x, y and z in point files that are in map coordinates.
        tf_namespace: The namespace of a bag's TF topics, if it is not that of the cloud topic.
        overwrite: Replace the output of an earlier run.
        handle_sample: Called with each cloud's result as soon as it exists. Under torchrun, the first process calls
            it for all results at the end.

    Raises:
        ValueError: An argument is invalid, or no cloud could be processed.
        OSError: The output exists or cannot be written.
    """
    source = Path(source)
    source.stat()  # a missing input is reported before the model loads
    settings = settings or StreamSettings()
    report_path = None if report is None else Path(report)
    calibration_path = None if calibration is None else Path(calibration)
    bags = find_bags_by_prefix(source)
    files = {} if "" in bags else find_point_files(source, is_required=not bags)
    target = None if output is None else DetectionOutput(Path(output), output_format, calibration_path, files, bags)
    resolved_format = target.format if target else output_format
    if (target is None and output_format != "auto") or (with_input and resolved_format != "bag"):
        raise ValueError("--format needs an output, -o, and --with-input needs that to be a bag")
    if resolved_format == "kitti" and bags and settings.target_frame:
        raise ValueError("KITTI results need boxes in the LiDAR's frame: leave target_frame empty")
    if bags and sensor_position is not None:
        raise ValueError("--sensor-position is for point files; a bag's sensor position comes from TF")
    reader = PointFileReader(columns, sensor_position, settings.intensity_field)
    input_paths = [*files.values(), *list_bag_files(bags.values()), *list_model_files(settings)]
    input_paths += filter(None, [calibration_path])
    if target and report_path:
        _check_report_path(report_path, target)
    check_output(report_path, input_paths, overwrite)
    if target:
        check_output(target.path, input_paths, overwrite, target.make_finder())

    with distributed.init_process_group():
        is_alone = distributed.get_world_size() == 1
        is_first = distributed.get_rank() == 0
        streamed_handler = handle_sample if is_alone else lambda _: None
        inputs = _Inputs(files, bags, settings, reader, tf_namespace, streamed_handler, show_progress)
        with ExitStack() as stack:
            temporary_path = None
            if target and is_first:
                temporary_path = stack.enter_context(
                    write_output(target.path, input_paths, overwrite, target.make_finder())
                )
            temporary_path = distributed.broadcast_object(temporary_path)
            output_bag = OutputBag(temporary_path, with_input) if temporary_path and resolved_format == "bag" else None
            result = inputs.detect_objects(output_bag)
            if not result.samples:
                raise ValueError("; ".join(result.faults))
            if target and temporary_path and is_first:
                _write_results(target, temporary_path, inputs, result.samples)
        if is_first and report_path:
            with write_output(report_path, input_paths, overwrite) as temporary_report:
                temporary_report.write_text(_render_report(source.name, inputs, result), "utf-8")
        for sample in result.samples if is_first and not is_alone else ():
            handle_sample(sample)
    return result
