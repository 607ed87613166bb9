"""The ground plane, and the interface of ground models."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ..utils.types import Array, Vector
from .boxes import transform_boxes

_INVERTED_NORMAL_Z = -1 + 1e-9


class GroundModel(Protocol):
    """A ground surface. Leveling maps it to a horizontal plane."""

    def get_heights(self, xy: Array) -> Array:
        """Return the surface's z at each of the (N, 2) positions `xy`."""

    def level_boxes(self, boxes: Array, ground_z: float) -> Array:
        """Return (M, 7) `boxes` in the coordinates where the surface is the plane z = `ground_z`."""

    def restore_boxes(self, boxes: Array, ground_z: float) -> Array:
        """Invert `level_boxes`."""


@dataclass(frozen=True)
class Ground:
    """The plane `normal . p + height = 0`. The normal points up, so the origin is `height` above the plane."""

    height: float
    normal: Vector = (0.0, 0.0, 1.0)

    @staticmethod
    def from_normal(height: float, normal: Array) -> Ground:
        """Construct from a `normal` of any length."""
        x, y, z = (normal / np.linalg.norm(normal)).tolist()
        return Ground(float(height), (x, y, z))

    @property
    def tilt(self) -> float:
        """The angle between the normal and z, in radians."""
        return math.acos(min(1.0, self.normal[2]))

    @property
    def rotation(self) -> Array:
        """The (3, 3) rotation of the smallest angle that maps the normal to z."""
        x, y, z = self.normal
        if z < _INVERTED_NORMAL_Z:
            return np.diag([1.0, -1.0, -1.0])
        k = 1 / (1 + z)
        return np.array([[1 - k * x * x, -k * x * y, -x], [-k * x * y, 1 - k * y * y, -y], [x, y, z]])

    def move_origin(self, origin: Array) -> Ground:
        """Return the same plane in coordinates whose origin is the point `origin`."""
        return Ground(self.height + float(np.dot(self.normal, origin)), self.normal)

    def get_leveling_matrix(self, ground_z: float) -> Array:
        """Return the rigid (4, 4) transform that maps the plane to z = `ground_z`."""
        matrix = np.eye(4)
        matrix[:3, :3] = self.rotation
        matrix[2, 3] = self.height + ground_z
        return matrix

    def get_heights(self, xy: Array) -> Array:
        return -(xy @ np.array(self.normal[:2]) + self.height) / self.normal[2]

    def level_boxes(self, boxes: Array, ground_z: float) -> Array:
        return transform_boxes(boxes, self.get_leveling_matrix(ground_z)).astype(np.float32)

    def restore_boxes(self, boxes: Array, ground_z: float) -> Array:
        return transform_boxes(boxes, np.linalg.inv(self.get_leveling_matrix(ground_z))).astype(np.float32)
