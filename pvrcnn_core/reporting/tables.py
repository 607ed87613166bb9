"""A summary as text tables and warnings, for the terminal and the report. Control characters are escaped."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .text import escape_control_characters

# Summary key -> column header
_OPERATING_POINT_COLUMNS = {
    key: key.replace("_", " ") for key in ("threshold", "precision", "recall", "false_per_frame", "best_threshold")
}
_POSE_ERROR_COLUMNS = {
    "position_error": "position (m)",
    "size_error": "size (m)",
    "heading_error": "axis (deg)",
    "heading_right": "correct heading",
}
_TRACKING_COLUMNS = {
    "objects": "objects",
    "tracks": "tracks",
    "hota": "HOTA",
    "detection_accuracy": "DetA",
    "association_accuracy": "AssA",
    "mota": "MOTA",
    "id_switches": "id switches",
}
_VELOCITY_COLUMNS = {"velocity_error_median": "median", "velocity_error_p95": "p95", "velocity_error_max": "max"}
_UNKNOWN_CLASS_WARNINGS = {
    "unknown_labels": "Labels of classes that are not scored",
    "unknown_detections": "Detections of classes that no label has",
}


class TextTable(NamedTuple):
    title: str
    rows: list[list[str]]  # the first is the header


def summarize_latencies(seconds: Sequence[float]) -> dict[str, float]:
    """Return the median, 99th percentile and maximum in milliseconds; empty without values."""
    if not seconds:
        return {}
    quantiles = {"median": 0.5, "p99": 0.99, "max": 1}
    return {name: round(1000 * float(np.quantile(seconds, level)), 1) for name, level in quantiles.items()}


def build_summary_tables(summary: Mapping[str, Any]) -> list[TextTable]:
    """Return the tables of each section that `summary` has."""
    tables = []
    if "3d_r40" in summary:
        tables.append(_build_kitti_table(summary))
    if summary.get("classes"):
        tables += _build_detection_tables(summary)
    if tracking := summary.get("tracking"):
        tables.append(_build_class_table("Tracking", tracking, _TRACKING_COLUMNS))
        tables.append(_build_class_table("Velocity error (m/s)", tracking, _VELOCITY_COLUMNS))
    if counts := summary.get("counts"):
        rows = {name: [count, round(count / summary["frames"], 2)] for name, count in counts.items()}
        tables.append(_build_table(f"Detections in {summary['frames']} frames", ["class", "boxes", "per frame"], rows))
    if latency := summary.get("latency_ms"):
        tables.append(_build_table("Latency", ["", *latency], {"ms": latency.values()}))
    return tables


def format_warnings(summary: Mapping[str, Any]) -> list[str]:
    """Return one line for each kind of input that was not scored, and for each fault."""
    lines = []
    for key, description in _UNKNOWN_CLASS_WARNINGS.items():
        if counts := summary.get(key):
            lines.append(f"{description}: " + ", ".join(f"{name} ({count})" for name, count in counts.items()))
    for present, absent in (("labels", "detections"), ("detections", "labels")):
        if count := summary.get(f"unpaired_{present}"):
            lines.append(f"Not scored: {count} frames of {present} that have no {absent}")
    return [escape_control_characters(line) for line in (*lines, *summary.get("faults", ()))]


def _format_number(value: float | None) -> str:
    if value is None:
        return "-"
    return str(value) if isinstance(value, int) else f"{value:g}"


def _build_table(title: str, header: Sequence[str], rows: Mapping[str, Iterable[float | None]]) -> TextTable:
    body = [[escape_control_characters(name), *map(_format_number, values)] for name, values in rows.items()]
    return TextTable(title, [list(header), *body])


def _build_class_table(title: str, classes: Mapping[str, Mapping[str, Any]], columns: Mapping[str, str]) -> TextTable:
    rows = {name: [row[key] for key in columns] for name, row in classes.items()}
    return _build_table(title, ["class", *columns.values()], rows)


def _build_kitti_table(summary: Mapping[str, Any]) -> TextTable:
    header = [f"{sampling} {difficulty}" for sampling in ("R40", "R11") for difficulty in ("easy", "moderate", "hard")]
    rows = {
        f"{name} {metric.upper()}": [*summary[f"{metric}_r40"][name], *summary[f"{metric}_r11"][name]]
        for name in summary["3d_r40"]
        for metric in ("3d", "bev")
    }
    return _build_table("KITTI AP", ["", *header], rows)


def _build_detection_tables(summary: Mapping[str, Any]) -> list[TextTable]:
    classes = {name: row | row["ap_by_range"] for name, row in summary["classes"].items()}
    ap_columns = {
        "labels": "labels",
        "ap_iou": f"3D IoU {summary['iou']:g}",
        "ap_distance": f"within {summary['distance']:g} m",
        **{range_bin: range_bin for row in classes.values() for range_bin in row["ap_by_range"]},
    }
    return [
        _build_class_table(f"AP over {summary['frames']} frames", classes, ap_columns),
        _build_class_table("At the operating threshold", classes, _OPERATING_POINT_COLUMNS),
        _build_class_table("Mean errors of the true positives", classes, _POSE_ERROR_COLUMNS),
    ]
