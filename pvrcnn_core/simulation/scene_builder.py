"""Collects a scene's instances, drops those that collide, and stands the rest on their floor."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from ..ops.cpu.overlap import compute_overlap_area
from ..utils.jit import kernel
from ..utils.types import Array
from .asset_library import AssetLibrary, concatenate_instances
from .ray_casting import NO_INSTANCE, Instances

_SENSOR_CLEARANCE = 0.5  # the side of the square that stays free around the sensor
_MIN_ROOF_HEIGHT = 1.6
_MAX_OVERLAP = 0.04  # square meters; footprints are rectangles, so people may stand closer than theirs allow
_SIZE_SPREADS = {"person": 0.06, "cyclist": 0.06, "car": 0.06, "truck": 0.1, "facade": 0.15}
_DEFAULT_SIZE_SPREAD = 0.25
_SPEEDS = {"person": (0.6, 1.8), "cyclist": (2.0, 7.0), "car": (3.0, 12.0), "truck": (3.0, 10.0)}  # m/s


class MeshScene(NamedTuple):
    """The sensor is above the origin, and the ground is at z = 0."""

    instances: Instances
    speeds: Array  # (I,) m/s along each instance's heading
    carrier: int = NO_INSTANCE  # the vehicle or robot that the sensor is on, which is background

    def advance_time(self, seconds: float, sensor_xy: complex = 0j) -> MeshScene:
        """Return the scene `seconds` later, relative to a sensor that has moved to `sensor_xy`."""
        shift = self.speeds * seconds * np.exp(1j * self.instances.yaws) - sensor_xy
        if self.carrier != NO_INSTANCE:
            shift[self.carrier] = 0
        positions = self.instances.positions + np.column_stack([shift.real, shift.imag, np.zeros(len(shift))])
        return self._replace(instances=self.instances._replace(positions=positions))


@kernel
def select_disjoint_boxes(boxes: Array, fixed_count: int) -> Array:
    """Keep the first `fixed_count` boxes, then each one that overlaps no kept box."""
    is_kept = np.ones(len(boxes), np.bool_)
    radii = np.hypot(boxes[:, 3], boxes[:, 4]) / 2
    for index in range(fixed_count, len(boxes)):
        for other in range(index):
            distance = max(abs(boxes[index, 0] - boxes[other, 0]), abs(boxes[index, 1] - boxes[other, 1]))
            if is_kept[other] and distance < radii[index] + radii[other]:
                is_kept[index] = compute_overlap_area(boxes[index], boxes[other]) <= _MAX_OVERLAP
                if not is_kept[index]:
                    break
    return is_kept


class SceneBuilder:
    """Positions are complex numbers, x + iy. Earlier objects win collisions."""

    def __init__(self, library: AssetLibrary, scanned_fraction: float, rng: Generator) -> None:
        self.library = library
        self.scanned_fraction = scanned_fraction
        self.rng = rng
        self.structures: list[tuple[int, complex, float, Sequence[float]]] = []
        self.obstacles = [[0, 0, 0, _SENSOR_CLEARANCE, _SENSOR_CLEARANCE, 1, 0.0]]
        self.floors: list[tuple[complex, complex, float, float]] = []
        self.objects: list[Instances] = []
        self.speeds: list[Array] = []
        self.carrier = NO_INSTANCE

    def add_carrier(self, sensor_height: float) -> None:
        """Put a car or a robot's body under the sensor. Call this first."""
        rng = self.rng
        if sensor_height < _MIN_ROOF_HEIGHT:
            asset = self.library.groups["block"][0]
            size = (rng.uniform(0.4, 1.2), rng.uniform(0.3, 0.8), sensor_height * rng.uniform(0.5, 0.95))
            scale = size
        else:
            asset = rng.choice(self.library.groups["car"])
            size = tuple(self.library.boxes[asset, 3:6])
            scale = (1, 1, (sensor_height - rng.uniform(0.15, 0.5)) / size[2])
        center = complex(size[0] * rng.uniform(-0.25, 0.1))
        self.structures.append((asset, center, 0.0, scale))
        self.obstacles.append([center.real, 0, 0, *size, 0])
        self.carrier = 0

    def add_structure(self, group: str, center: complex, size: Sequence[float], z: float = 0.0) -> None:
        """Add an axis-aligned unit shape that objects may overlap, such as a ceiling."""
        self.structures.append((self.library.groups[group][0], center, z, size))

    def add_wall(self, center: complex, size: Sequence[float], group: str = "block") -> None:
        self.add_structure(group, center, size)
        self.obstacles.append([center.real, center.imag, 0, *size, 0])

    def add_floor(self, center: complex, size: Sequence[float], group: str = "block") -> None:
        """Add a raised area that objects stand on. A "wedge" rises along +x, or along -x if its length is negative."""
        self.add_structure(group, center, size)
        slope = size[2] / size[0] if group == "wedge" else 0.0
        self.floors.append((center, complex(abs(size[0]), size[1]) / 2, size[2] / 2 if slope else size[2], slope))

    def add_objects(self, group: str, xy: ArrayLike, yaws: ArrayLike | None = None, moving: float = 0.0) -> None:
        """Add members of `group`, at random `yaws` by default. The fraction `moving` of them gets a speed."""
        positions = np.asarray(xy, complex)
        count = len(positions)
        if not count:
            return
        headings = self.rng.uniform(-math.pi, math.pi, count) if yaws is None else np.broadcast_to(yaws, count)
        spread = _SIZE_SPREADS.get(group, _DEFAULT_SIZE_SPREAD)
        scanned_fraction = self.scanned_fraction
        self.objects.append(self.library.draw_instances(group, positions, headings, spread, scanned_fraction, self.rng))
        speeds = np.zeros(count)
        if moving:
            speeds = self.rng.uniform(*_SPEEDS[group], count) * (self.rng.random(count) < moving)
        self.speeds.append(speeds)

    def build_scene(self) -> MeshScene:
        objects = concatenate_instances(self.objects)
        footprints = np.vstack([self.obstacles, self.library.get_footprints(objects)])
        is_kept = select_disjoint_boxes(footprints, len(self.obstacles))[len(self.obstacles) :]
        objects = objects.select_rows(is_kept)
        x, y, z = objects.positions.T
        for center, half_size, height, slope in self.floors:
            is_on_floor = (abs(x - center.real) < half_size.real) & (abs(y - center.imag) < half_size.imag)
            np.maximum(z, is_on_floor * (height + slope * (x - center.real)), out=z)
        assets = np.array([asset for asset, *_ in self.structures], int)
        positions = np.reshape([(center.real, center.imag, z) for _, center, z, _ in self.structures], (-1, 3))
        sizes = np.reshape([size for *_, size in self.structures], (-1, 3))
        structures = Instances(assets, positions, np.zeros(len(assets)), sizes)
        speeds = np.concatenate([np.zeros(len(assets)), np.concatenate(self.speeds)[is_kept]])
        return MeshScene(concatenate_instances([structures, objects]), speeds, self.carrier)
