"""Bird's-eye views of a cloud with its boxes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ..evaluation.matching import FALSE_POSITIVE, IGNORED_MATCH
from ..geometry.labels import LabeledBoxes
from ..ops.boxes import compute_corners
from ..utils.palette import get_class_color
from ..utils.types import Array
from .text import escape_control_characters

_BACKGROUND_COLOR = "#11151c"
_NEUTRAL_COLOR = "#9e9e9e"
_TRUE_POSITIVE_COLOR = "#3ddc84"
_MISS_COLOR = "#4da3ff"
_UNMATCHED_COLORS = {FALSE_POSITIVE: "#ff5252", IGNORED_MATCH: _NEUTRAL_COLOR}
_ASPECT_RATIO = 0.587  # the axes' height over their width
_MARGIN = 4.0  # meters
_MAX_POINT_COUNT = 80_000
_MIN_ARROW_SPEED = 0.3  # m/s


def draw_birds_eye_view(
    points: Array,
    detections: LabeledBoxes,
    labels: LabeledBoxes | None = None,
    match_indices: Array | None = None,
    velocities: Array | None = None,
) -> Figure:
    """Color the boxes by class or, given `labels` and the detections' `match_indices`, by match result.

    The detections' (M, 2 or 3) `velocities`, in m/s, are drawn as arrows to their positions one second later.
    """
    figure = Figure((10, 6), facecolor=_BACKGROUND_COLOR)
    axes = figure.add_axes((0.05, 0.07, 0.94, 0.92), facecolor=_BACKGROUND_COLOR, aspect="equal", adjustable="datalim")
    _draw_points(axes, points, detections.boxes if labels is None else np.vstack([detections.boxes, labels.boxes]))
    if labels is None or match_indices is None:
        for box, class_name, score in zip(detections.boxes, detections.classes, detections.scores, strict=True):
            _draw_box(axes, box, get_class_color(class_name), f"{score:.2f}")
        add_class_legend(axes, detections.classes, loc="upper right", facecolor=_BACKGROUND_COLOR, labelcolor="white")
    else:
        for index, match_index in enumerate(match_indices.tolist()):
            caption = f"{detections.classes[index]} {detections.scores[index]:.2f}"
            _draw_box(axes, detections.boxes[index], _UNMATCHED_COLORS.get(match_index, _TRUE_POSITIVE_COLOR), caption)
        for index in np.setdiff1d(np.arange(len(labels.boxes)), match_indices).tolist():
            _draw_box(axes, labels.boxes[index], _MISS_COLOR, f"missed {labels.classes[index]}")
    if velocities is not None:
        _draw_velocities(axes, detections.boxes, velocities)
    axes.margins(0)
    axes.tick_params(colors=_NEUTRAL_COLOR, labelsize=8)
    axes.set_xlabel("meters", color=_NEUTRAL_COLOR, fontsize=8, labelpad=1)
    return figure


def add_class_legend(axes: Axes, class_names: Iterable[str], **options: Any) -> None:
    """Add a legend of the distinct `class_names`, if any. Names are never parsed as math text."""
    names = sorted(set(class_names))
    if not names:
        return
    handles = [Line2D([], [], color=get_class_color(name)) for name in names]
    captions = [f" {escape_control_characters(name)}" for name in names]  # a leading underscore would hide the entry
    for text in axes.legend(handles, captions, fontsize=8, **options).get_texts():
        text.set_parse_math(False)


def _draw_points(axes: Axes, points: Array, boxes: Array) -> None:
    """Draw the points in a view that contains the origin, the boxes and the central 80% of the points."""
    points = points[np.isfinite(points[:, :3]).all(axis=1)]
    extent = np.vstack([boxes[:, :2], np.zeros((1, 2))])
    if len(points):
        extent = np.vstack([extent, np.quantile(points[:, :2], [0.1, 0.9], axis=0)])
    center = (extent.min(axis=0) + extent.max(axis=0)) / 2
    proportions = np.array([1, _ASPECT_RATIO])
    half_size = proportions * ((np.ptp(extent, axis=0) / 2 + _MARGIN) / proportions).max()
    points = points[(np.abs(points[:, :2] - center) < half_size).all(axis=1)]
    x, y, z = points[:: len(points) // _MAX_POINT_COUNT + 1, :3].T
    ground_z = np.quantile(z, 0.1) if len(z) else 0
    axes.scatter(x, y, c=z, s=0.7, linewidths=0, cmap="bone", vmin=ground_z - 1.3, vmax=ground_z + 1.2)
    axes.plot(0, 0, "w>", markersize=6)
    axes.update_datalim([center - half_size, center + half_size])


def _draw_velocities(axes: Axes, boxes: Array, velocities: Array) -> None:
    for center, velocity in zip(boxes[:, :2], velocities[:, :2], strict=True):
        if np.linalg.norm(velocity) >= _MIN_ARROW_SPEED:
            axes.arrow(
                *center, *velocity, color="white", width=0.04, head_width=0.4, length_includes_head=True, zorder=3
            )


def _draw_box(axes: Axes, box: Array, color: str | tuple[float, float, float], caption: str) -> None:
    """Draw the footprint, and a line from its center to its front edge."""
    corners = compute_corners(torch.from_numpy(box.astype(float))).numpy()[:4, :2]
    path = np.vstack([box[:2], corners[[0, 3]].mean(axis=0), corners[[0, 1, 2, 3, 0]]])
    axes.plot(*path.T, color=color, linewidth=1.3)
    caption = escape_control_characters(caption)
    caption_y = corners[:, 1].max() + 0.3
    axes.text(box[0], caption_y, caption, color=color, fontsize=7, ha="center", clip_on=True, parse_math=False)
