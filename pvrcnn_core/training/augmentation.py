"""A scan during augmentation, and the operations that apply to all of its points."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from ..geometry.boxes import make_yaw_matrices, wrap_angle
from ..geometry.ground import Ground
from ..utils.types import Array
from .occlusion import draw_occluder, find_rescanned_points, find_unoccluded_points
from .recipe import Augmentation

IGNORE = -1  # the label of a box that is neither learned nor background
_MIN_WAVELENGTH = 10.0
_MAX_WAVELENGTH = 60.0
_UNDULATION_RANGE = 15.0


class LabeledScan(NamedTuple):
    """The sensor is `sensor_height` above the origin, and the ground is near z = 0."""

    points: Array  # (N, 4) float32
    boxes: Array  # (M, 7)
    labels: Array  # (M,) class indices, or IGNORE
    supervision: Array  # (M,) `Supervision` flags
    sensor_height: float

    def select_points(self, mask: Array) -> LabeledScan:
        return self._replace(points=self.points.compress(mask, 0))

    def select_boxes(self, mask: Array) -> LabeledScan:
        return self._replace(boxes=self.boxes[mask], labels=self.labels[mask], supervision=self.supervision[mask])

    def append_boxes(self, boxes: Array, labels: Array, supervision: Array | int) -> LabeledScan:
        return self._replace(
            boxes=np.vstack([self.boxes, boxes]),
            labels=np.concatenate([self.labels, labels]),
            supervision=np.concatenate([self.supervision, np.broadcast_to(supervision, len(labels))]),
        )


def apply_affine(points: Array, matrix: Array, translation: Array | tuple[float, float, float] = (0, 0, 0)) -> Array:
    """Map the positions of (N, 4) `points` by the (3, 3) `matrix`, then add `translation`."""
    extended = np.eye(4, dtype=np.float32)
    extended[:3, :3] = matrix.T
    result = points @ extended
    for axis, shift in enumerate(translation):
        if shift:
            result[:, axis] += np.float32(shift)
    return result


def rotate_and_mirror(scan: LabeledScan, angle: float, mirror: int) -> LabeledScan:
    """Multiply y by `mirror`, which is 1 or -1, then rotate by `angle` about z."""
    matrix = make_yaw_matrices(angle) * (1, mirror, 1)
    yaws = wrap_angle(mirror * scan.boxes[:, 6] + angle)
    boxes = np.column_stack([scan.boxes[:, :3] @ matrix.T, scan.boxes[:, 3:6], yaws])
    return scan._replace(points=apply_affine(scan.points, matrix), boxes=boxes)


def occlude_objects(scan: LabeledScan, fraction: float, rng: Generator) -> LabeledScan:
    chosen = scan.boxes[rng.random(len(scan.boxes)) < fraction]
    occluders = np.array([draw_occluder(box, scan.sensor_height, rng) for box in chosen])
    if not len(occluders):
        return scan
    return scan.select_points(find_unoccluded_points(scan.points, scan.sensor_height, occluders))


def rescan_sparsely(scan: LabeledScan, rng: Generator) -> LabeledScan:
    """Keep the points that a random sensor with 16 to 64 beams would measure, at the same or another height."""
    height = rng.uniform(0.35, 2.2) if rng.random() < 0.5 else scan.sensor_height
    beam_spacing = math.radians(rng.uniform(0.6, 2.2))
    min_elevation = math.radians(rng.uniform(-32, -14))
    is_measured = find_rescanned_points(scan.points, height, beam_spacing, min_elevation, int(rng.integers(900, 2200)))
    return scan.select_points(is_measured)._replace(sensor_height=height)


def undulate_ground(scan: LabeledScan, amplitude: float, rng: Generator) -> LabeledScan:
    """Add smooth height errors that grow with range, as an imperfect terrain estimate leaves them."""
    wavelengths = _MIN_WAVELENGTH * (_MAX_WAVELENGTH / _MIN_WAVELENGTH) ** rng.random(3)
    wave_vectors = (2 * math.pi / wavelengths * np.exp(2j * math.pi * rng.random(3))).astype(np.complex64)
    phases = rng.uniform(0, 2 * math.pi, 3).astype(np.float32)
    amplitudes = (amplitude * rng.lognormal(0, 0.7) * wavelengths / wavelengths.sum()).astype(np.float32)

    def add_heights(rows: Array) -> Array:
        x, y = rows[:, :2].T.copy()
        waves = np.sin(np.outer(wave_vectors.real, x) + np.outer(wave_vectors.imag, y) + phases[:, None])
        rows = rows.copy()
        rows[:, 2] += amplitudes @ waves * (0.4 + 0.6 / _UNDULATION_RANGE * np.sqrt(x * x + y * y))
        return rows

    return scan._replace(points=add_heights(scan.points), boxes=add_heights(scan.boxes))


def apply_global_augmentation(
    scan: LabeledScan, center: complex, ground_z: float, config: Augmentation, rng: Generator
) -> tuple[LabeledScan, Array]:
    """Scale, tilt and lift `scan` about `center`, which becomes the origin. Also return the sensor's new x and y."""
    scale = rng.uniform(*config.scale)
    matrix = Ground.from_normal(0, np.array([*rng.normal(0, math.radians(config.tilt), 2), 1])).rotation * scale
    translation = np.array([0, 0, ground_z + rng.normal(0, config.lift)]) - matrix @ (center.real, center.imag, 0)
    points = apply_affine(scan.points, matrix, translation)
    boxes = np.column_stack([scan.boxes[:, :3] @ matrix.T + translation, scan.boxes[:, 3:6] * scale, scan.boxes[:, 6]])
    if config.noise:  # uniform, which is several times faster to draw than normal
        width = np.float32(math.sqrt(12) * config.noise * rng.random() ** 2)
        for axis in range(3):
            points[:, axis] += (rng.random(len(points), np.float32) - np.float32(0.5)) * width
    return scan._replace(points=points, boxes=boxes.astype(np.float32)), translation[:2].astype(np.float32)
