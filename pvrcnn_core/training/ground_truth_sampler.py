"""Pastes objects from the bank into a scan, on its ground and clear of what is there."""

from __future__ import annotations

import cmath
import math
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from ..geometry.boxes import make_yaw_matrices
from ..ops.cpu.overlap import compute_overlap_area
from ..utils.jit import kernel
from ..utils.types import Array
from .augmentation import LabeledScan, apply_affine
from .dataset import ObjectSample, get_point_box_indices
from .occlusion import find_unshadowed_points
from .recipe import Augmentation, Supervision

_CLEARANCE = 0.2  # scene points this far above a box's floor are obstacles; lower ones are ground
_ATTEMPT_COUNT = 4
_MAX_OBSTACLE_COUNT = 6
_MIN_CANDIDATE_COUNT = 40
_GROUPED_FRACTION = 0.35


@kernel
def _probe_ground(points: Array, box: Array) -> tuple[float, int]:
    """Return the ground's height under `box`, NaN if it is not in view, and the number of obstacle points in it."""
    min_z = np.full(36, np.inf)  # 1 m cells around the box
    heights = np.empty(len(points))
    count = 0
    cos = math.cos(box[6])
    sin = math.sin(box[6])
    for index in range(len(points)):
        dx = points[index, 0] - box[0]
        dy = points[index, 1] - box[1]
        if max(abs(dx), abs(dy)) < max(3, box[3] / 2):
            if max(abs(dx), abs(dy)) < 2.999:
                cell = int(dx + 3) * 6 + int(dy + 3)
                min_z[cell] = min(min_z[cell], points[index, 2])
            if abs(dx * cos + dy * sin) < box[3] / 2 and abs(dy * cos - dx * sin) < box[4] / 2:
                heights[count] = points[index, 2]
                count += 1
    floors = np.sort(min_z[np.abs(min_z) < 1.3])
    ground_z = floors[len(floors) // 3] + 0.02 if len(floors) >= 2 else np.nan
    obstacle_count = 0
    for index in range(count):
        obstacle_count += _CLEARANCE + 0.1 < heights[index] - ground_z < box[5]
    return ground_z, obstacle_count


@kernel
def find_free_ground(points: Array, box: Array, other_boxes: Array) -> float:
    """Return the ground's height under `box`, or NaN if that is not in view or the box would collide."""
    if math.hypot(box[0], box[1]) < box[3] / 2 + 0.7:
        return np.nan
    for other in other_boxes:
        if compute_overlap_area(box, other) > 0.1:
            return np.nan
    ground_z, obstacle_count = _probe_ground(points, box)
    return ground_z if obstacle_count <= _MAX_OBSTACLE_COUNT else np.nan


def reshape_as_pickup(car: ObjectSample, rng: Generator) -> ObjectSample:
    """Enlarge `car` and give it an open bed: points above the bed move forward to the cab's rear wall."""
    rotation = make_yaw_matrices(car.box[6])
    local = car.points[:, :3] @ rotation
    wall_x = car.box[3] * rng.uniform(-0.18, 0)
    rim_z = car.box[5] * rng.uniform(0.08, 0.22)
    local[(local[:, 0] < wall_x) & (local[:, 2] > rim_z), 0] = wall_x
    size = rng.uniform((5.0, 1.85, 1.7), (6.3, 2.3, 2.15))
    points = np.column_stack([local * (size / car.box[3:6]) @ rotation.T, car.points[:, 3]]).astype(np.float32)
    return ObjectSample(car.name, np.array([*car.box[:3], *size, car.box[6]], np.float32), points)


class GroundTruthSampler:
    """Keeps a bank for each class, and a last one of hard negatives, which get no box."""

    def __init__(
        self,
        objects: Sequence[ObjectSample],
        hard_negatives: Sequence[ObjectSample],
        class_names: Sequence[str],
        config: Augmentation,
    ) -> None:
        self.config = config
        self.negative_label = len(class_names)
        banks = [*([entry for entry in objects if entry.name == name] for name in class_names), hard_negatives]
        self.banks = [sorted(bank, key=lambda entry: math.hypot(*entry.box[:2])) for bank in banks]
        self.ranges = [np.array([math.hypot(*entry.box[:2]) for entry in bank]) for bank in self.banks]
        self.max_counts = [config.paste.get(name, config.paste_others) for name in class_names] + [config.decoys]

    def paste_objects(self, scan: LabeledScan, locations: Array, rng: Generator) -> LabeledScan:
        """Return `scan` with objects added. `locations` are the complex positions where they may be relocated to."""
        boxes = scan.boxes.astype(float)
        clouds: list[Array] = []
        labels = []
        for label, max_count in enumerate(self.max_counts):
            if not self.banks[label] or not len(locations):
                continue
            for _ in range(rng.integers(max_count + 1) if self.config.relocate else max_count):
                if self.config.relocate:
                    pasted = self._relocate_object(label, scan.points, boxes, locations, bool(clouds), rng)
                else:
                    pasted = self._copy_object(label, scan.points, boxes, rng)
                if pasted is not None:
                    boxes = np.vstack([boxes, pasted[0]])
                    clouds.append(self._drop_returns(pasted[1], pasted[0], rng))
                    labels.append(label)
        if not clouds:
            return scan
        new_boxes = boxes[len(scan.boxes) :]
        cleared = new_boxes + np.eye(7)[2] * (_CLEARANCE if self.config.relocate else 0)
        clouds.insert(0, scan.points.compress(get_point_box_indices(scan.points, cleared) < 0, 0))
        scan = scan._replace(points=np.concatenate(clouds))
        if self.config.relocate:
            object_indices = np.repeat(np.arange(len(clouds)) - 1, [len(cloud) for cloud in clouds])
            scan = scan.select_points(find_unshadowed_points(scan.points, object_indices, scan.sensor_height))
        is_object = np.array(labels) != self.negative_label
        return scan.append_boxes(new_boxes[is_object], np.array(labels)[is_object], Supervision.ALL)

    def _copy_object(self, label: int, points: Array, boxes: Array, rng: Generator) -> tuple[Array, Array] | None:
        """Return the box and points of a random object where it was recorded, unless it collides with `boxes`."""
        entry = self.banks[label][rng.integers(len(self.banks[label]))]
        box = entry.box.astype(float)
        if any(compute_overlap_area(box, other) for other in boxes):
            return None
        box[2] = np.nan_to_num(_probe_ground(points, box)[0]) + box[5] / 2
        return box, apply_affine(entry.points, np.eye(3), box[:3])

    def _relocate_object(
        self, label: int, points: Array, boxes: Array, locations: Array, can_group: bool, rng: Generator
    ) -> tuple[Array, Array] | None:
        """Return the box and points of an object from a similar range, turned about the sensor to a free location.

        The side that was recorded still faces the sensor.
        """
        bank = self.banks[label]
        for _ in range(_ATTEMPT_COUNT):
            xy = locations[rng.integers(len(locations))] + complex(rng.uniform(-1, 1), rng.uniform(-1, 1))
            if can_group and rng.random() < _GROUPED_FRACTION:
                gap = rng.uniform(min(boxes[-1, 3:5]), 1.5 * max(boxes[-1, 3:5]))
                xy = complex(*boxes[-1, :2]) + cmath.rect(gap, rng.uniform(0, 2 * math.pi))
            start, end = self.ranges[label].searchsorted([0.85 * abs(xy) - 0.5, 1.1 * abs(xy) + 0.5])
            first = max(0, min(start, end - _MIN_CANDIDATE_COUNT))
            entry = bank[rng.integers(first, min(len(bank), max(end, start + _MIN_CANDIDATE_COUNT)))]
            entry, scale = self._draw_shape(entry, label, rng)
            mirror = 1 if rng.random() < 0.5 else -1
            yaw = cmath.phase(xy) + mirror * (entry.box[6] - math.atan2(entry.box[1], entry.box[0]))
            box = np.array([xy.real, xy.imag, 0, *(entry.box[3:6] * scale), yaw])
            box[2] = find_free_ground(points, box, boxes) + box[5] / 2 + rng.normal(0, 0.04)
            if not math.isnan(box[2]):
                to_scene, from_source = make_yaw_matrices(np.array([yaw, -entry.box[6]]))
                return box, apply_affine(entry.points, to_scene * (scale * (1, mirror, 1)) @ from_source, box[:3])
        return None

    def _draw_shape(self, entry: ObjectSample, label: int, rng: Generator) -> tuple[ObjectSample, Array]:
        """Return `entry`, possibly reshaped, and the scale of each of its axes."""
        if label == self.negative_label:
            return entry, np.exp((-0.2, -0.2, -0.4) + rng.random(3) * (0.7, 0.7, 0.65))
        if entry.name.lower() == "car" and rng.random() < self.config.pickups:
            return reshape_as_pickup(entry, rng), np.ones(3)
        growth = rng.uniform(*self.config.object_scale) - 1 if rng.random() < 0.5 else 0
        return entry, 1 + growth * ((0.7, 0.7, 0) + rng.random(3) * (0.4, 0.4, 0.8))

    def _drop_returns(self, points: Array, box: Array, rng: Generator) -> Array:
        # The road that was extracted with the object would outline its box.
        is_kept = points[:, 2] > box[2] - box[5] / 2 + (rng.uniform(0.05, 0.16) if self.config.relocate else 0)
        if rng.random() < self.config.darken:
            is_kept &= rng.random(len(points)) < rng.uniform(0.1, 0.6) + rng.uniform(0, 3) * points[:, 3]
        return points.compress(is_kept, 0)
