"""One cloud's detections, and their form as a line of JSON."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pvrcnn_core.geometry.labels import LabeledBoxes
from pvrcnn_core.stream.results import StampedDetections
from pvrcnn_core.utils.types import Array

_BOX_DECIMALS = 5
_VELOCITY_DECIMALS = 3
_STAMP_LIMIT_NS = 2**31 * 10**9


def _round_values(values: Array | None, decimals: int) -> list[Any] | None:
    return None if values is None else values.astype(float).round(decimals).tolist()


class SampleResult(NamedTuple):
    name: str  # the file's path without its suffix, or the stamp in nanoseconds after the bag's path
    detections: LabeledBoxes
    seconds: float  # spent on detection
    metadata: dict[str, Any]  # for a bag: stamp and frame_id; with tracking also ids, velocities and tracks

    @staticmethod
    def from_stamped(name_prefix: str, result: StampedDetections) -> SampleResult:
        metadata: dict[str, Any] = {"stamp": result.stamp_ns, "frame_id": result.frame_id}
        if result.ids is not None:
            metadata |= {"ids": result.ids, "velocities": _round_values(result.velocities, _VELOCITY_DECIMALS)}
        if (tracks := result.tracks) is not None:
            metadata["tracks"] = {
                "ids": tracks.ids,
                "boxes": _round_values(tracks.boxes, _BOX_DECIMALS),
                "scores": _round_values(tracks.scores, _BOX_DECIMALS),
                "classes": tracks.classes,
                "velocities": _round_values(tracks.velocities, _VELOCITY_DECIMALS),
                "is_stationary": tracks.is_stationary.tolist(),
            }
        detections = LabeledBoxes.from_detections(result.detections)
        seconds = sum(result.detections.seconds.values())
        return SampleResult(f"{name_prefix}{result.stamp_ns}", detections, seconds, metadata)

    def to_json(self) -> str:
        values = {
            "frame": self.name,
            "boxes": _round_values(self.detections.boxes, _BOX_DECIMALS),
            "scores": _round_values(self.detections.scores, _BOX_DECIMALS),
            "classes": self.detections.classes.tolist(),
        }
        return json.dumps(values | self.metadata)


def _parse_result(values: dict[str, Any]) -> SampleResult:
    classes = np.array(values.pop("classes"), str)
    scores = np.array(values.pop("scores"), np.float32).reshape(len(classes))
    boxes = np.array(values.pop("boxes"), float).reshape(len(classes), 7)
    if not (np.isfinite(boxes).all() and np.isfinite(scores).all()):
        raise ValueError("a value is not finite")
    stamp_ns = values.get("stamp", 0)
    if not isinstance(stamp_ns, int) or abs(stamp_ns) >= _STAMP_LIMIT_NS:
        raise ValueError(f"stamp must be a ROS time as an integer in nanoseconds, not {stamp_ns!r}")
    return SampleResult(str(values.pop("frame")), LabeledBoxes(boxes, classes, scores), 0.0, values)


def read_results_file(path: Path) -> list[SampleResult]:
    """Read a .jsonl file as `pvrcnn detect` writes it."""
    try:
        lines = path.read_text("utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    results = []
    for line_number, line in enumerate(lines, 1):
        try:
            if line.strip():
                results.append(_parse_result(json.loads(line)))
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise ValueError(
                f"{path}:{line_number}: expected a JSON object with frame, boxes, scores and classes ({error})"
            ) from error
    return results
