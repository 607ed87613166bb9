"""Charts of a whole run: accuracy, latency and trajectories."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from ..evaluation.metrics import RANGE_BINS, Evaluation
from ..evaluation.tracking import TrackingSample, collect_trajectories
from ..utils.palette import get_class_color
from .plots import add_class_legend
from .text import escape_control_characters

_BAR_GROUP_WIDTH = 0.8
_MIN_UNMARKED_POINT_COUNT = 5  # a shorter curve gets markers, because its line may be invisible
_MAX_CAPTIONED_TRACK_COUNT = 60
_MAX_ID_LENGTH = 8


def draw_accuracy_chart(evaluation: Evaluation, class_summaries: Mapping[str, Any]) -> Figure:
    """Draw each labeled class's precision-recall curve and its AP by range."""
    figure = Figure((10, 3.6), layout="constrained")
    curve_axes, bar_axes = figure.subplots(1, 2)
    class_names = [name for name, row in class_summaries.items() if row["labels"]]
    for index, name in enumerate(class_names):
        color = get_class_color(name)
        _, precision, recall = evaluation.rank_detections(name, by_iou=False).compute_precision_recall()
        curve_axes.plot(recall, precision, color=color, marker="." if len(recall) < _MIN_UNMARKED_POINT_COUNT else "")
        bar_width = _BAR_GROUP_WIDTH / len(class_names)
        positions = np.arange(len(RANGE_BINS)) + (index + 0.5) * bar_width - _BAR_GROUP_WIDTH / 2
        bar_axes.bar(
            positions, [ap or 0 for ap in class_summaries[name]["ap_by_range"].values()], bar_width, color=color
        )
    curve_axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1.02), ylim=(0, 1.02))
    add_class_legend(curve_axes, class_names, loc="lower left")
    bar_axes.set(ylabel="AP", ylim=(0, 100), xticks=range(len(RANGE_BINS)), xticklabels=list(RANGE_BINS))
    return figure


def draw_latency_chart(seconds: Sequence[float]) -> Figure:
    figure = Figure((10, 2.4), layout="constrained")
    axes = figure.subplots()
    axes.plot(1000 * np.array(seconds), ".-", linewidth=0.6, markersize=3)
    axes.set(xlabel="frame", ylabel="ms", ylim=(0, None))
    return figure


def draw_trajectories(sequence: Sequence[TrackingSample]) -> Figure:
    """Draw the paths of the sensor, the labels and the tracks in the world frame, with each track's id at its end."""
    figure = Figure((10, 6), layout="constrained")
    axes = figure.subplots()
    label_paths = [path.positions[:, :2] for path in collect_trajectories(sequence, from_labels=True).values()]
    axes.add_collection(LineCollection(label_paths, colors="#d5d9e0", linewidths=7, capstyle="round"))
    sensor_path = np.array([sample.transform_to_world(np.zeros(3))[:2] for sample in sequence])
    axes.plot(*sensor_path.T, "k--", linewidth=1, marker="s", markevery=[-1])

    tracks = collect_trajectories(sequence, from_labels=False)
    class_names = [sequence[path.sample_indices[-1]].tracks.objects.classes[path.rows[-1]] for path in tracks.values()]
    colors = [get_class_color(name) for name in class_names]
    axes.add_collection(LineCollection([path.positions[:, :2] for path in tracks.values()], colors=colors))
    ends = np.array([path.positions[-1, :2] for path in tracks.values()]).reshape(-1, 2)
    axes.scatter(ends[:, 0], ends[:, 1], s=12, color=colors or None, zorder=3)
    if len(tracks) <= _MAX_CAPTIONED_TRACK_COUNT:
        for track_id, end in zip(tracks, ends.tolist(), strict=True):
            caption = escape_control_characters(str(track_id)[-_MAX_ID_LENGTH:])
            axes.annotate(caption, end, xytext=(3, 3), textcoords="offset points", fontsize=7, parse_math=False)
    add_class_legend(axes, class_names, loc="upper right")
    axes.set(xlabel="x (m)", ylabel="y (m)", aspect="equal", adjustable="datalim")
    return figure
