"""Cars, people and street furniture as a few analytic solids each, at the origin and facing +x."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from ..utils.types import Array

Vector3 = tuple[float, float, float]

# Rounding of the x, y and z axes
_BOX = (0, 0, 0)
_CYLINDER = (1, 1, 0)
_WHEEL = (1, 0, 1)
_ELLIPSOID = (1, 1, 1)
_LIMB = (0.95, 0.95, 0.55)

_CYLINDRICAL_PEDESTRIAN_PROBABILITY = 0.15  # the figure that simple robot simulators use


class Shape(NamedTuple):
    class_name: str | None  # None for background
    size: Vector3
    solids: list[list[float]]


def make_solid(
    center: Vector3, size: Vector3, rounding: Vector3 = _BOX, pitch: float = 0, transmittance: float = 0
) -> list[float]:
    """Return the 12 values of a solid: center, size, yaw, pitch, rounding and transmittance.

    z is measured from the ground. `rounding` (0, 0, 0) gives a box, (1, 1, 0) a cylinder and (1, 1, 1) an ellipsoid.
    `transmittance` is the fraction of rays that pass through.
    """
    return [*center, *size, 0, pitch, *rounding, transmittance]


def _make_grounded_solid(size: Vector3, rounding: Vector3 = _BOX, transmittance: float = 0) -> list[float]:
    return make_solid((0, 0, size[2] / 2), size, rounding, transmittance=transmittance)


def make_car(rng: Generator) -> Shape:
    length = rng.uniform(3.7, 4.9)
    width = rng.uniform(1.62, 1.92)
    height = rng.uniform(1.4, 1.75)
    clearance = rng.uniform(0.15, 0.3)
    belt_height = height * rng.uniform(0.55, 0.65)
    roundness = rng.uniform(0, 1) ** 0.3
    cabin_length = length * rng.uniform(0.5, 0.75)
    cabin_x = -(length - cabin_length) * rng.uniform(0.1, 0.45)
    body = make_solid(
        (0, 0, (clearance + belt_height) / 2),
        (length, width, belt_height - clearance),
        (0.88 * roundness, 0.68 * roundness, 0.35 * roundness),
    )
    cabin = make_solid(  # its upper half tapers, and its lower half is inside the body
        (cabin_x, 0, belt_height),
        (cabin_length, width * 0.93, 2 * min(height - belt_height, belt_height - clearance)),
        (0.95 * roundness, 0.7 * roundness, 0.8 * roundness),
        transmittance=rng.uniform(0, 0.6),
    )
    roof_size = (cabin_length * 0.6, width * 0.75, 0.16)
    roof = make_solid((cabin_x, 0, height - 0.08), roof_size, (0.8 * roundness, 0.7 * roundness, 0))
    wheels = [
        make_solid((x * length * 0.3, y * (width / 2 - 0.12), 0.32), (0.64, 0.22, 0.64), _WHEEL)
        for x in (-1, 1)
        for y in (-1, 1)
    ]
    return Shape("Car", (length, width, height), [body, cabin, roof, *wheels])


def make_pedestrian(rng: Generator) -> Shape:
    height = rng.uniform(1.55, 1.92)
    width = rng.uniform(0.36, 0.48)
    depth = rng.uniform(0.22, 0.34)
    stride_angle = rng.uniform(-0.35, 0.35)
    size = (0.55 + 1.2 * abs(stride_angle), width + 0.2, height)
    head = make_solid((0.02, 0, height - 0.12), (0.21, 0.18, 0.25), _ELLIPSOID)
    if rng.random() < _CYLINDRICAL_PEDESTRIAN_PROBABILITY:
        body = make_solid((0, 0, height / 2 - 0.12), (depth + 0.1, width + 0.05, height - 0.24), _CYLINDER)
        return Shape("Pedestrian", size, [head, body])
    solids = [head, make_solid((0, 0, height * 0.66), (depth, width, height * 0.4), _LIMB)]
    for side in (-1, 1):
        angle = side * stride_angle
        leg_center = (angle * height * 0.24, side * 0.1, height * 0.25)
        arm_center = (-angle * 0.3, side * (width / 2 + 0.04), height * 0.63)
        solids.append(make_solid(leg_center, (0.17, 0.16, height * 0.52), _LIMB, angle))
        solids.append(make_solid(arm_center, (0.1, 0.1, height * 0.38), _LIMB, -angle))
    return Shape("Pedestrian", size, solids)


def make_cyclist(rng: Generator) -> Shape:
    height = rng.uniform(1.62, 1.85)
    lean_angle = rng.uniform(0.2, 0.6)
    solids = [make_solid((x, 0, 0.34), (0.68, 0.05, 0.68), _WHEEL, transmittance=0.55) for x in (-0.54, 0.54)]
    solids += [
        make_solid((0.05, 0, 0.62), (0.85, 0.06, 0.4), transmittance=0.6),
        make_solid((-0.12, 0, height - 0.52), (0.28, 0.42, 0.66), _LIMB, -lean_angle),
        make_solid((lean_angle * 0.4 - 0.1, 0, height - 0.12), (0.24, 0.19, 0.24), _ELLIPSOID),
    ]
    for side in (-1, 1):
        solids.append(make_solid((-0.1, side * 0.14, 0.62), (0.17, 0.15, 0.8), _LIMB, 0.25 + side * 0.2))
        solids.append(make_solid((0.2, side * 0.23, height - 0.55), (0.09, 0.09, 0.6), _LIMB, 0.8))
    return Shape("Cyclist", (1.76, 0.6, height), solids)


def _make_post(rng: Generator) -> Shape:
    diameter = rng.uniform(0.08, 0.35)
    size = (diameter, diameter, rng.uniform(0.7, 6))
    return Shape(None, size, [_make_grounded_solid(size, _CYLINDER)])


def _make_tree(rng: Generator) -> Shape:
    diameter = rng.uniform(0.15, 0.7)
    trunk_size = (diameter, diameter, rng.uniform(1.9, 4))
    crown_diameter = rng.uniform(1.5, 5)
    crown_center = (0, 0, trunk_size[2] + crown_diameter * 0.4)
    crown = make_solid(crown_center, (crown_diameter, crown_diameter, crown_diameter), _ELLIPSOID, transmittance=0.3)
    return Shape(None, trunk_size, [_make_grounded_solid(trunk_size, _CYLINDER), crown])


def _make_bush(rng: Generator) -> Shape:
    size = (rng.uniform(0.6, 4), rng.uniform(0.6, 1.8), rng.uniform(0.6, 2.2))
    return Shape(None, size, [make_solid((0, 0, size[2] * 0.45), size, _ELLIPSOID, transmittance=0.15)])


def _make_bin(rng: Generator) -> Shape:
    size = (rng.uniform(0.4, 1.8), rng.uniform(0.4, 1.0), rng.uniform(0.5, 1.3))
    return Shape(None, size, [_make_grounded_solid(size)])


def _make_sign(rng: Generator) -> Shape:
    width = rng.uniform(0.3, 0.9)
    height = rng.uniform(1.6, 3)
    plate = make_solid((0, 0, height - width / 2), (0.04, width, width))
    return Shape(None, (0.1, width, height), [_make_grounded_solid((0.07, 0.07, height), _CYLINDER), plate])


def _make_fence(rng: Generator) -> Shape:
    size = (rng.uniform(1.5, 8), rng.uniform(0.05, 0.3), rng.uniform(0.7, 2.2))
    return Shape(None, size, [_make_grounded_solid(size, transmittance=max(0, rng.uniform(-0.6, 0.6)))])


def make_clutter(rng: Generator) -> Shape:
    factories = (_make_post, _make_tree, _make_bush, _make_bin, _make_sign, _make_fence)
    return factories[rng.integers(len(factories))](rng)


def make_building(rng: Generator) -> Shape:
    size = (rng.uniform(6, 18), rng.uniform(5, 9), rng.uniform(3, 10))
    return Shape(None, size, [_make_grounded_solid(size)])


def transform_solids(shape: Shape, x: float, y: float, yaw: float) -> Array:
    """Return the shape's (S, 12) solids at the given pose."""
    solids = np.array(shape.solids, float)
    positions = (solids[:, 0] + 1j * solids[:, 1]) * np.exp(1j * yaw) + complex(x, y)
    solids[:, 0] = positions.real
    solids[:, 1] = positions.imag
    solids[:, 6] = yaw
    return solids
