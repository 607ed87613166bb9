"""Labels and detections as text in the LiDAR's frame: `x y z l w h yaw class`, then a detection's score."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from ..geometry.labels import IGNORED, LabeledBoxes
from .fields import narrow_coordinates
from .text import TextRow, is_number, parse_numbers, read_rows

_BOX_VALUE_COUNT = 7
_MAX_CLASS_WORD_COUNT = 4


def make_labels(boxes: ArrayLike, class_names: Sequence[str], scores: ArrayLike | None = None) -> LabeledBoxes:
    names = [IGNORED if name.lower() == IGNORED.lower() else "_".join(name.split()) for name in class_names]
    return LabeledBoxes(
        narrow_coordinates(np.array(boxes, np.float64).reshape(-1, _BOX_VALUE_COUNT)),
        np.array(names, str),
        np.ones(len(names), np.float32) if scores is None else np.array(scores, np.float32),
    )


def _parse_row(location: str, words: list[str]) -> tuple[list[float], str, float]:
    """Return the box, class name and score. Commas may separate the values, and the class may come first."""
    cells = [cell.strip() for cell in " ".join(words).split(",")]
    if len(cells) > _BOX_VALUE_COUNT and not any(" " in cell for cell in cells[1:_BOX_VALUE_COUNT]):
        words = cells
    if words[0][:1].isalpha() and not is_number(words[0]):
        words = [*words[1 : _BOX_VALUE_COUNT + 1], words[0], *words[_BOX_VALUE_COUNT + 1 :]]
    class_words = words[_BOX_VALUE_COUNT:]
    score = class_words.pop() if len(class_words) > 1 and is_number(class_words[-1]) else "1"
    is_phrase = len(class_words) <= _MAX_CLASS_WORD_COUNT and all(word[:1].isalpha() for word in class_words)
    if not "".join(class_words) or (len(class_words) > 1 and not is_phrase):
        raise ValueError(f"{location}: expected 'x y z l w h yaw class', not {len(words)} fields")
    box = parse_numbers(words[:_BOX_VALUE_COUNT], location)
    if min(box[3:6]) <= 0:
        raise ValueError(f"{location}: length, width and height must be positive")
    return box, " ".join(class_words), parse_numbers([score], location)[0]


def parse_labels(rows: Iterable[TextRow]) -> LabeledBoxes:
    parsed_rows = [_parse_row(location, words) for location, words in rows]
    return make_labels(*zip(*parsed_rows, strict=True)) if parsed_rows else LabeledBoxes.make_empty()


def read_labels(path: Path) -> LabeledBoxes:
    return parse_labels(read_rows(path))


def format_labels(labels: LabeledBoxes, *, with_scores: bool = False) -> str:
    """Return the text of a label file. A space in a class name becomes an underscore."""
    lines = []
    for box, name, score in zip(labels.boxes.tolist(), labels.classes, labels.scores.tolist(), strict=True):
        words = [*(f"{value:.4f}" for value in box), "_".join(name.split())]
        if with_scores:
            words.append(f"{score:.4f}")
        lines.append(" ".join(words) + "\n")
    return "".join(lines)
