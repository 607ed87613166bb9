"""Boxes with class names: the labels or the detections of one cloud."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..utils.types import Array
from .detections import Detections

IGNORED = "DontCare"


@dataclass(frozen=True)
class LabeledBoxes:
    """Boxes in the cloud's frame. The score of a label is 1."""

    boxes: Array  # (M, 7)
    classes: Array  # (M,) str
    scores: Array  # (M,)

    def __getitem__(self, rows: Array) -> LabeledBoxes:
        return LabeledBoxes(self.boxes[rows], self.classes[rows], self.scores[rows])

    @staticmethod
    def make_empty() -> LabeledBoxes:
        return LabeledBoxes(np.zeros((0, 7), np.float32), np.zeros(0, str), np.zeros(0, np.float32))

    @staticmethod
    def from_detections(detections: Detections) -> LabeledBoxes:
        return LabeledBoxes(detections.boxes, np.array(detections.classes, str), detections.scores)
