"""A self-contained HTML report of a run."""

from __future__ import annotations

import base64
import io
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from ..evaluation.matching import FALSE_POSITIVE, EvaluationSample, compute_ranges, match_detections
from ..evaluation.metrics import Evaluation
from ..evaluation.tracking import TrackingSample
from ..geometry.labels import LabeledBoxes
from ..utils.types import Array
from .charts import draw_accuracy_chart, draw_latency_chart, draw_trajectories
from .plots import draw_birds_eye_view
from .tables import build_summary_tables, format_warnings
from .text import escape_control_characters

PointFinder = Callable[[Sequence[str]], Mapping[str, Array]]  # sample names -> the clouds that exist for them

_MAX_IMAGE_COUNT = 6  # per section
_NO_POINTS = np.zeros((0, 4))


class _Image(NamedTuple):
    base64_png: str
    caption: str


class _Section(NamedTuple):
    title: str
    images: list[_Image]
    description: str = ""


class _MatchedSample(NamedTuple):
    """The scored labels of a sample, and its detections at the operating thresholds."""

    name: str
    labels: LabeledBoxes
    detections: LabeledBoxes
    match_indices: Array
    miss_count: int
    false_positive_count: int


def render_report(
    title: str,
    summary: Mapping[str, Any],
    results: Evaluation | Mapping[str, LabeledBoxes],
    latencies: Sequence[float],
    find_points: PointFinder,
    sequences: Sequence[Sequence[TrackingSample]] = (),
) -> str:
    """Return the page. `results` is an evaluation or, without labels, each sample's detections by name."""
    sections = []
    if latencies:
        sections.append(_Section("", [_encode_figure(draw_latency_chart(latencies), "Latency of each frame")]))
    if isinstance(results, Evaluation):
        caption = f"Precision and recall, and AP by range, with centers within {results.distance_criterion}"
        sections.append(
            _Section("Accuracy", [_encode_figure(draw_accuracy_chart(results, summary["classes"]), caption)])
        )
        sections.append(_build_worst_samples_section(results, find_points))
    else:
        sections.append(_build_example_section(results, find_points))
    if any(sequences):
        sections.append(_build_tracks_section([sequence for sequence in sequences if sequence]))
    environment = Environment(
        loader=PackageLoader("pvrcnn_core.reporting"),
        autoescape=True,
        finalize=escape_control_characters,
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template("report.html").render(
        title=title, warnings=format_warnings(summary), tables=build_summary_tables(summary), sections=sections
    )


def _encode_figure(figure: Figure, caption: str) -> _Image:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=100)
    return _Image(base64.b64encode(buffer.getvalue()).decode(), caption)


def _match_at_operating_point(evaluation: Evaluation, sample: EvaluationSample) -> _MatchedSample:
    min_scores = np.array([evaluation.thresholds.get(name, np.inf) for name in sample.detections.classes], np.float32)
    is_in_range = compute_ranges(sample.detections.boxes) < evaluation.max_range
    detections = sample.detections[(sample.detections.scores >= min_scores) & is_in_range]
    labels = sample.labels
    is_scored = np.isin(labels.classes, list(evaluation.thresholds)) & (
        compute_ranges(labels.boxes) < evaluation.max_range
    )
    sorted_labels = labels[np.argsort(~is_scored, kind="stable")]  # scored first, so match indices apply to them alone
    sorted_sample = EvaluationSample(sample.name, sorted_labels, detections)
    match_indices = match_detections(sorted_sample, evaluation.thresholds, evaluation.distance_criterion)
    miss_count = len(np.setdiff1d(np.arange(is_scored.sum()), match_indices))
    false_positive_count = int(np.count_nonzero(match_indices == FALSE_POSITIVE))
    return _MatchedSample(sample.name, labels[is_scored], detections, match_indices, miss_count, false_positive_count)


def _build_worst_samples_section(evaluation: Evaluation, find_points: PointFinder) -> _Section:
    samples = [_match_at_operating_point(evaluation, sample) for sample in evaluation.samples]
    samples.sort(key=lambda sample: -sample.miss_count - sample.false_positive_count)
    worst_samples = samples[:_MAX_IMAGE_COUNT]
    clouds = find_points([sample.name for sample in worst_samples])
    images = []
    for name, labels, detections, match_indices, miss_count, false_positive_count in worst_samples:
        figure = draw_birds_eye_view(clouds.get(name, _NO_POINTS), detections, labels, match_indices)
        images.append(_encode_figure(figure, f"{name}: {miss_count} missed, {false_positive_count} false"))
    description = "True positives are green, misses blue and false positives red. Gray boxes lie on unscored labels."
    return _Section("Worst frames", images, description)


def _build_example_section(detections: Mapping[str, LabeledBoxes], find_points: PointFinder) -> _Section:
    names = list(detections)[:: max(math.ceil(len(detections) / _MAX_IMAGE_COUNT), 1)]
    clouds = find_points(names)
    images = [
        _encode_figure(draw_birds_eye_view(clouds.get(name, _NO_POINTS), detections[name]), name) for name in names
    ]
    return _Section("Sample frames", images)


def _build_tracks_section(sequences: Sequence[Sequence[TrackingSample]]) -> _Section:
    images = [
        _encode_figure(draw_trajectories(sequence), f"{sequence[0].name} to {sequence[-1].name}")
        for sequence in sequences[:_MAX_IMAGE_COUNT]
    ]
    description = "Tracks are colored by class and end at a dot. Labels are gray, and the sensor's path is dashed."
    if len(sequences) > len(images):
        description += f" The first {len(images)} of {len(sequences)} sequences are shown."
    return _Section("Tracks", images, description)
