"""Geometry of (x, y, z, l, w, h, yaw) boxes as NumPy arrays."""

from __future__ import annotations

import math
from typing import Any, TypeVar

import numpy as np

from ..utils.types import Array

Angle = TypeVar("Angle", bound=Any)  # a float, an array or a tensor


def wrap_angle(angle: Angle, period: float = 2 * math.pi) -> Angle:
    """Wrap `angle` into [-period / 2, period / 2)."""
    return (angle + period / 2) % period - period / 2


def make_yaw_matrices(yaw: Array | float) -> Array:
    """Return the (..., 3, 3) matrices of rotations by `yaw` about z."""
    cos = np.cos(yaw, dtype=float)
    sin = np.sin(yaw, dtype=float)
    zero = np.zeros_like(yaw, float)
    return np.stack([cos, -sin, zero, sin, cos, zero, zero, zero, zero + 1], -1).reshape(*zero.shape, 3, 3)


def translate_boxes(boxes: Array, offset: Array) -> Array:
    """Add the (3,) `offset` to the centers of (M, 7) `boxes`."""
    return np.hstack([boxes[:, :3] + offset, boxes[:, 3:]])


def transform_boxes(boxes: Array, matrix: Array, rotations: Array | None = None) -> Array:
    """Apply the rigid (4, 4) `matrix` to (M, 7) `boxes`, in float64.

    The new yaw is the bearing of the transformed length axis. That axis is the first column of the boxes' (M, 3, 3)
    `rotations`, which default to their yaw.
    """
    if rotations is None:
        rotations = make_yaw_matrices(boxes[:, 6])
    centers = boxes[:, :3] @ matrix[:3, :3].T + matrix[:3, 3]
    length_axes = rotations[:, :, 0] @ matrix[:3, :3].T
    return np.column_stack([centers, boxes[:, 3:6], np.arctan2(length_axes[:, 1], length_axes[:, 0])])
