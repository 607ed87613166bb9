"""Makes a surface from a real object's points, so that a sensor with another beam pattern can scan it."""

from __future__ import annotations

import math

import numpy as np

from ..geometry.boxes import make_yaw_matrices
from ..utils.types import Array
from .meshes import Asset, make_mesh

_ANGULAR_SPACING = np.radians([0.19, 0.45])  # horizontal and vertical, of a 64-beam sensor
_MIN_SPACING_PER_SIZE = np.array([0.016, 0.022])  # bounds the triangle count of near objects
_OVERLAP = 1.2
_GROUND_CLEARANCE = 0.1
_CORNERS = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) / 2
_QUAD = np.array([0, 1, 2, 0, 2, 3])


def make_surfel_asset(class_name: str, box: Array, points: Array) -> Asset | None:
    """Return rectangles that face the recording sensor at the origin, or None if no point is above the ground.

    `points` (N, 3 or more) are relative to the center of `box`.
    """
    bearing = math.atan2(box[1], box[0])
    view = points[:, :3] @ make_yaw_matrices(bearing) + (0, 0, box[5] / 2)  # x is depth
    view = view[view[:, 2] > _GROUND_CLEARANCE]
    if not len(view):
        return None
    spacing = np.maximum(_ANGULAR_SPACING * math.hypot(*box[:2]), _MIN_SPACING_PER_SIZE * max(box[3:6]))
    view = view[view[:, 0].argsort()]
    view = view[np.unique(np.floor(view[:, 1:] / spacing) @ (1, 1 << 20), return_index=True)[1]]
    vertices = view[:, None] + np.column_stack([np.zeros(4), _CORNERS * spacing * _OVERLAP])
    faces = 4 * np.arange(len(view))[:, None] + _QUAD
    mesh = make_mesh(vertices.reshape(-1, 3) @ make_yaw_matrices(box[6] - bearing), faces)
    return Asset(mesh, class_name, np.array([0, 0, box[5] / 2, *box[3:6], 0]))
