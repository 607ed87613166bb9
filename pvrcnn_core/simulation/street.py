"""A random street of analytic solids along x, and its labeled scans."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from ..geometry.labels import IGNORED, LabeledBoxes
from ..ops.cpu.overlap import compute_overlap_area
from ..utils.types import Array
from . import shapes
from .lidar import GROUND, Lidar

_HALF_LENGTH = 45.0
_MIN_POINT_COUNT = 5
_SENSOR_LANE_BOX = np.array([0, 0, 0, 30, 1.6, 1, 0.0])
_BOX_PADDING = np.array([0, 0, 0, 0.2, 0.2, 0, 0])


class Scan(NamedTuple):
    points: Array  # (N, 4) in the sensor's frame
    labels: LabeledBoxes  # DontCare for an object with fewer than five points
    occlusions: Array  # for each label, the fraction of its points that other objects occlude


class StreetObject(NamedTuple):
    class_name: str | None
    box: Array  # (7,)
    solids: Array  # (S, 12)


class Street:
    """Cars, people, clutter and buildings. The lane along y = 0 is free for the sensor, from x = -15 to 15 m."""

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.objects: list[StreetObject] = []
        uniform = self.rng.uniform
        curb_y = uniform(4, 7)
        facade_y = curb_y + uniform(4, 9)

        def sample_side() -> int:
            return int(self.rng.choice([-1, 1]))

        def sample_lane_yaw() -> float:
            return uniform(-0.06, 0.06) + (math.pi if sample_side() > 0 else 0)

        self._add_objects(
            10,
            shapes.make_building,
            lambda: (uniform(-_HALF_LENGTH, _HALF_LENGTH), sample_side() * (facade_y + 4.5), 0),
        )
        self._add_objects(
            9,
            shapes.make_car,
            lambda: (uniform(-_HALF_LENGTH, _HALF_LENGTH), sample_side() * (curb_y - 1), sample_lane_yaw()),
        )
        self._add_objects(
            7, shapes.make_car, lambda: (uniform(-35, 35), uniform(-facade_y, facade_y), uniform(-math.pi, math.pi))
        )
        self._add_objects(
            16,
            shapes.make_pedestrian,
            lambda: (uniform(-1, 1) * uniform(5, 30), uniform(-facade_y, facade_y), uniform(-math.pi, math.pi)),
        )
        self._add_objects(
            3, shapes.make_cyclist, lambda: (uniform(-25, 25), uniform(-curb_y, curb_y), sample_lane_yaw())
        )
        self._add_objects(
            45,
            shapes.make_clutter,
            lambda: (
                uniform(-1, 1) * uniform(10, _HALF_LENGTH),
                sample_side() * uniform(curb_y, facade_y),
                sample_lane_yaw(),
            ),
        )

    def sample_points(self, lidar: Lidar, x: float = 0.0) -> Array:
        """Return the (N, 4) points of a sensor at `x` meters along the lane."""
        return lidar.scan(np.vstack(self._translate_solids(x)), self.rng)[0]

    def scan(self, lidar: Lidar, x: float = 0.0) -> Scan:
        """Return the points and labels of a sensor at `x` meters along the lane."""
        solids = self._translate_solids(x)
        points, solid_indices = lidar.scan(np.vstack(solids), self.rng)
        object_indices = np.repeat(np.arange(len(solids)), [len(parts) for parts in solids])
        labeled = [index for index, street_object in enumerate(self.objects) if street_object.class_name]
        point_counts = np.bincount(object_indices[solid_indices[solid_indices != GROUND]], minlength=len(solids))[
            labeled
        ]
        unoccluded_counts = [np.count_nonzero(lidar.scan(solids[index], self.rng)[1] != GROUND) for index in labeled]
        boxes = np.array([self.objects[index].box for index in labeled]) - [x, 0, lidar.height, 0, 0, 0, 0]
        class_names = [str(self.objects[index].class_name) for index in labeled]
        classes = np.where(point_counts >= _MIN_POINT_COUNT, class_names, IGNORED)
        labels = LabeledBoxes(boxes.astype(np.float32), classes, np.ones(len(labeled), np.float32))
        return Scan(points, labels, np.clip(1 - point_counts / np.maximum(unoccluded_counts, 1), 0, 1))

    def _add_objects(
        self, count: int, make_shape: Callable[[Generator], shapes.Shape], sample_pose: Callable[[], shapes.Vector3]
    ) -> None:
        """Draw `count` objects with a pose (x, y, yaw) each, and keep those that overlap no earlier one."""
        for _ in range(count):
            shape = make_shape(self.rng)
            x, y, yaw = sample_pose()
            box = np.array([x, y, shape.size[2] / 2, *shape.size, yaw])
            occupied_boxes = [_SENSOR_LANE_BOX, *(street_object.box for street_object in self.objects)]
            if not any(compute_overlap_area(box + _BOX_PADDING, other) for other in occupied_boxes):
                self.objects.append(StreetObject(shape.class_name, box, shapes.transform_solids(shape, x, y, yaw)))

    def _translate_solids(self, sensor_x: float) -> list[Array]:
        return [street_object.solids - np.eye(12)[0] * sensor_x for street_object in self.objects]


def sample_lidar(rng: Generator) -> Lidar:
    beams = int(rng.choice([16, 16, 32, 64]))
    field_of_view = rng.uniform(26, 34 if beams == 16 else 48)
    min_elevation = -field_of_view * rng.uniform(0.45, 0.75)
    height = 0.35 + 1.8 * rng.random() ** 2
    columns = int(rng.integers(800, 2000))
    return Lidar(beams, min_elevation, min_elevation + field_of_view, height, columns, noise=rng.uniform(0, 0.03))
