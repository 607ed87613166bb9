"""The network's boxes as arrays, and the steps that select them and estimate their covariances."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..utils.types import Array
from .pose_errors import PoseErrorModel


class Predictions(NamedTuple):
    """Boxes in the network's coordinates, sorted by descending score."""

    boxes: Array  # (M, 7)
    scores: Array  # (M,)
    labels: Array  # (M,) class indices

    def apply_thresholds(self, thresholds: Array) -> Predictions:
        """Keep the boxes whose score reaches the entry of `thresholds` for their label."""
        is_kept = self.scores >= thresholds[self.labels]
        return Predictions(*(values[is_kept] for values in self))


def estimate_covariances(predictions: Predictions, rotations: Array, error_models: Sequence[PoseErrorModel]) -> Array:
    """Return (M, 6, 6) covariances in the frame of the boxes' `rotations`, from one error model per label."""
    ranges = np.hypot(predictions.boxes[:, 0], predictions.boxes[:, 1])
    covariances = np.zeros((len(ranges), 6, 6))
    for label in set(predictions.labels.tolist()):
        rows = predictions.labels == label
        covariances[rows] = error_models[label].compute_covariances(ranges[rows], rotations[rows])
    return covariances
