"""labelCloud's JSON labels: the formats centroid_abs (degrees), centroid_rel (radians) and vertices."""

from __future__ import annotations

import colorsys
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..geometry.boxes import wrap_angle
from ..geometry.labels import LabeledBoxes
from .label_text import make_labels
from .text import read_text

CLASSES_FILE = "_classes.json"
_DEGREES_FORMAT = "centroid_abs"
_DIMENSIONS = ("length", "width", "height")


def _parse_box(label: dict[str, Any]) -> list[float]:
    """Return the box, with its yaw in the file's unit for a centroid and in radians for vertices."""
    if "vertices" not in label:
        center = [label["centroid"][axis] for axis in "xyz"]
        return [*center, *(label["dimensions"][name] for name in _DIMENSIONS), label["rotations"]["z"]]
    vertices = np.array(label["vertices"], np.float64).reshape(8, 3)
    edges = vertices[[3, 1, 4]] - vertices[0]  # along the length, the width and the height
    return [*vertices.mean(axis=0), *np.linalg.norm(edges, axis=1), math.atan2(edges[0, 1], edges[0, 0])]


def _read_objects(path: Path) -> tuple[LabeledBoxes, bool]:
    """Return the labels with their yaws as stored, and whether those may be degrees."""
    try:
        objects = json.loads(read_text(path))["objects"]
        labels = make_labels([_parse_box(label) for label in objects], [str(label["name"]) for label in objects])
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not a labelCloud label file: {error!r}") from error
    if not np.isfinite(labels.boxes).all() or (labels.boxes[:, 3:6] <= 0).any():
        raise ValueError(f"{path}: every value must be finite, and every dimension positive")
    return labels, not any("vertices" in label for label in objects)


def _read_format_name(path: Path) -> str:
    try:
        return str(json.loads(read_text(path))["format"]) if path.is_file() else ""
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not a labelCloud class file: {error!r}") from error


def read_labelcloud_files(paths: Sequence[Path]) -> list[LabeledBoxes]:
    """Read label files of one directory. Their angles are degrees if `_classes.json` or their range says so."""
    contents = [_read_objects(path) for path in paths]
    yaws = np.concatenate([np.zeros(0), *(labels.boxes[:, 6] for labels, _ in contents)])
    if not len(yaws):
        return [labels for labels, _ in contents]
    is_declared = _read_format_name(paths[0].with_name(CLASSES_FILE)) == _DEGREES_FORMAT and yaws.min() >= 0
    for labels, may_be_degrees in contents:
        if may_be_degrees and (is_declared or np.abs(yaws).max() > 2 * math.pi):
            labels.boxes[:, 6] = wrap_angle(np.radians(labels.boxes[:, 6]))
    return [labels for labels, _ in contents]


def write_labelcloud_file(path: Path, labels: LabeledBoxes, cloud_path: Path) -> None:
    objects = [
        {
            "name": str(name),
            "centroid": dict(zip("xyz", box[:3], strict=True)),
            "dimensions": dict(zip(_DIMENSIONS, box[3:6], strict=True)),
            "rotations": {"x": 0.0, "y": 0.0, "z": round(math.degrees(box[6]) % 360, 4)},
        }
        for box, name in zip(labels.boxes.astype(np.float64).round(5).tolist(), labels.classes, strict=True)
    ]
    content = {
        "folder": cloud_path.parent.name,
        "filename": cloud_path.name,
        "path": str(cloud_path),
        "objects": objects,
    }
    path.write_text(json.dumps(content, indent="\t"))


def make_class_color(index: int, class_count: int) -> str:
    return "#" + bytes(round(255 * value) for value in colorsys.hsv_to_rgb(index / class_count, 0.8, 1)).hex()


def write_labelcloud_classes(path: Path, class_names: Sequence[str]) -> None:
    classes = [
        {"name": name, "id": index, "color": make_class_color(index, len(class_names))}
        for index, name in enumerate(class_names)
    ]
    content = {"classes": classes, "default": 0, "type": "object_detection", "format": _DEGREES_FORMAT}
    path.write_text(json.dumps(content, indent=4))
