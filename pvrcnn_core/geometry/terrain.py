"""The ground as a height grid."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..utils.types import Array


@dataclass(frozen=True, eq=False)
class Terrain:
    """A `GroundModel` that interpolates a square grid bilinearly and is constant beyond its border.

    The grid is centered on the origin: `heights[i, j]` is z at x = i * `spacing` - `half_extent`, and y likewise.
    """

    heights: Array  # (K, K) float32
    spacing: float

    @property
    def half_extent(self) -> float:
        return (len(self.heights) - 1) * self.spacing / 2

    def get_heights(self, xy: Array) -> Array:
        last_index = len(self.heights) - 1
        coordinates = np.clip((xy + self.half_extent) / self.spacing, 0, last_index)
        indices = np.minimum(coordinates.astype(int), last_index - 1)
        i, j = indices.T
        u, v = (coordinates - indices).T
        lower = self.heights[i, j] * (1 - v) + self.heights[i, j + 1] * v
        upper = self.heights[i + 1, j] * (1 - v) + self.heights[i + 1, j + 1] * v
        return lower * (1 - u) + upper * u

    def level_boxes(self, boxes: Array, ground_z: float) -> Array:
        return _raise_boxes(boxes, ground_z - self.get_heights(boxes[:, :2]))

    def restore_boxes(self, boxes: Array, ground_z: float) -> Array:
        return _raise_boxes(boxes, self.get_heights(boxes[:, :2]) - ground_z)


def _raise_boxes(boxes: Array, offsets: Array) -> Array:
    raised = boxes.astype(np.float32)
    raised[:, 2] += offsets
    return raised
