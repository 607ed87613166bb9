"""Random streets, open areas, rooms, corridors and warehouses around a sensor at the origin."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from ..utils.types import Array
from .asset_library import AssetLibrary
from .scene_builder import MeshScene, SceneBuilder

_STREET_HALF_LENGTH = 62.0
_MAX_CARRIER_HEIGHT = 2.3
_CARRIER_FRACTION = 0.3  # of the scans, that see their own vehicle
_MAX_SCANNED_SENSOR_HEIGHT = 2.6  # scanned assets have no top


def _draw_in_rectangle(rng: Generator, count: float, lower: complex, upper: complex) -> Array:
    """Return a Poisson number of positions, `count` on average."""
    x, y = rng.random((2, rng.poisson(count)))
    return lower + x * (upper - lower).real + 1j * y * (upper - lower).imag


def _draw_around(rng: Generator, count: float, max_distance: float) -> Array:
    """Return positions whose distance from the origin is uniform, so that near ones are common."""
    distance, turn = rng.random((2, rng.poisson(count)))
    return (0.5 + max_distance * distance) * np.exp(2j * math.pi * turn)


def _draw_row(rng: Generator, spacing: float, jitter: float, occupancy: float, half_length: float) -> Array:
    x = np.arange(-half_length + spacing * rng.random(), half_length, spacing)
    return (x + rng.normal(0, jitter, len(x)))[rng.random(len(x)) < occupancy]


def _draw_axial_yaws(rng: Generator, count: int, direction_count: int = 2, noise: float = 0.04) -> Array:
    return rng.integers(direction_count, size=count) * (2 * math.pi / direction_count) + rng.normal(0, noise, count)


def _draw_beside(rng: Generator, xy: Array, fraction: float, distances: tuple[float, float]) -> Array:
    chosen = xy[rng.random(len(xy)) < fraction]
    return chosen + rng.uniform(*distances, len(chosen)) * np.exp(2j * math.pi * rng.random(len(chosen)))


def _add_people(builder: SceneBuilder, xy: Array) -> None:
    """Add people at `xy`, and companions beside some of them."""
    for fraction in (0.3, 0.2):
        xy = np.concatenate([xy, _draw_beside(builder.rng, xy, fraction, (0.45, 1.1))])
    builder.add_objects("person", xy, moving=0.6)


def _add_crowd(builder: SceneBuilder, center: complex) -> None:
    rng = builder.rng
    half_size = complex(*rng.uniform(1.5, 8, 2))
    count = min(150, 4 * half_size.real * half_size.imag * rng.uniform(0.3, 2.5))
    builder.add_objects("person", _draw_in_rectangle(rng, count, center - half_size, center + half_size), moving=0.6)


def _add_ramp(builder: SceneBuilder, max_distance: float) -> None:
    """Add a ramp that leads away from the sensor to a platform."""
    rng = builder.rng
    direction = rng.choice([-1, 1])
    start = complex(direction * rng.uniform(1, max_distance), rng.uniform(-3, 3))
    height = rng.uniform(0.2, 1.2)
    length = height / rng.uniform(0.04, 0.2)
    width = rng.uniform(2, 25)
    builder.add_floor(start + direction * length / 2, (direction * length, width, height), "wedge")
    builder.add_floor(start + direction * (length + 6), (12, width, height))


def _add_vehicles(builder: SceneBuilder, xy: Array, yaws: Array, truck_fraction: float, moving: float = 0.0) -> None:
    is_truck = builder.rng.random(len(xy)) < truck_fraction
    builder.add_objects("truck", xy[is_truck], yaws[is_truck], moving)
    builder.add_objects("car", xy[~is_truck], yaws[~is_truck], moving)


def _add_roadside(builder: SceneBuilder, curb_y: float, side: int, truck_fraction: float) -> None:
    """Add parked vehicles, a sidewalk, and what lies behind it."""
    rng = builder.rng
    length = _STREET_HALF_LENGTH
    back_y = curb_y + side * rng.uniform(1.8, 7)
    sidewalk = complex(-length * 0.75, curb_y), complex(length * 0.75, back_y)
    builder.add_floor(0.5j * (curb_y + back_y), (2 * length, abs(back_y - curb_y), rng.uniform(0.02, 0.2)))
    if rng.random() < 0.7:
        angle = rng.choice([0, 0, 0, 1.0, math.pi / 2])
        x = _draw_row(rng, rng.uniform(2.4, 3.2) if angle else rng.uniform(5, 7), 0.2, rng.uniform(0.2, 0.95), length)
        y = curb_y - side * (2.3 if angle else 1.1) + rng.normal(0, 0.15, len(x))
        _add_vehicles(builder, x + 1j * y, angle + _draw_axial_yaws(rng, len(x)), truck_fraction)
    setback = 0.0
    if rng.random() < 0.55:
        setback = rng.uniform(2, 14)
        x = _draw_row(rng, rng.uniform(3, 6), 0.2, rng.uniform(0.4, 1), length)
        builder.add_objects("barrier", x + 1j * (back_y + side * 0.4), 0.0)
        yard = complex(-length, back_y), complex(length, back_y + side * setback)
        builder.add_floor(sum(yard) / 2, (2 * length, setback, rng.uniform(0.05, 0.3)), "lawn")
        for center in _draw_in_rectangle(rng, 2 * rng.random(), *yard):
            builder.add_wall(
                center, (rng.uniform(4, 50), rng.uniform(1.5, setback + 1), rng.uniform(0.3, 1.6)), "mound"
            )
        for group, count in (("large", 6), ("car", 6), ("vegetation", 50)):
            builder.add_objects(group, _draw_in_rectangle(rng, count * rng.random(), *yard))
    if rng.random() < 0.85:
        x = _draw_row(rng, rng.uniform(12, 20), 1, 0.9, length)
        builder.add_objects("facade", x + 1j * (back_y + side * (setback + 3)), _draw_axial_yaws(rng, len(x), 2, 0.01))
    _add_people(builder, _draw_in_rectangle(rng, 30 * rng.random() ** 1.5, *sidewalk))
    x = _draw_row(rng, rng.uniform(5, 20), 0.5, rng.random(), length)
    builder.add_objects("vegetation", x + 1j * (curb_y + side * 0.7))
    for group, count in (("large", 4), ("two_wheeler", 5), ("street", 60)):
        xy = _draw_in_rectangle(rng, count * rng.random(), *sidewalk)
        builder.add_objects(group, xy, _draw_axial_yaws(rng, len(xy), 4, 0.2))


def _lay_out_street(builder: SceneBuilder) -> None:
    rng = builder.rng
    half_width = rng.uniform(3.5, 11)
    center_y = rng.uniform(-1, 1) * (half_width - 1)
    truck_fraction = rng.uniform(0.03, 0.35)
    road = complex(-45, center_y - half_width), complex(45, center_y + half_width)
    builder.add_objects("cyclist", xy := _draw_in_rectangle(rng, 6, *road), _draw_axial_yaws(rng, len(xy), 2, 0.3), 0.8)
    _add_people(builder, _draw_around(rng, 4, 20))
    if rng.random() < 0.4:  # a crossing street, kept free of buildings
        crossing_x = rng.uniform(-30, 30)
        y = _draw_row(rng, 7, 1, 0.35, 45)
        xy = crossing_x + rng.choice([-3.5, 0, 3.5], len(y)) + 1j * y
        _add_vehicles(builder, xy, math.pi / 2 + _draw_axial_yaws(rng, len(y), 2, 0.15), truck_fraction, 0.7)
    for side in (-1, 1):
        _add_roadside(builder, center_y + side * half_width, side, truck_fraction)
    lanes = center_y + np.arange(-half_width + 3, half_width - 2, 3.3)
    rows = [
        _draw_row(rng, rng.uniform(6, 10), 0.7, 0.7 * rng.random() ** 2, _STREET_HALF_LENGTH) + 1j * y for y in lanes
    ]
    xy = np.concatenate(rows)
    _add_vehicles(builder, xy, math.pi * (xy.imag > center_y) + rng.normal(0, 0.04, len(xy)), truck_fraction, 0.8)
    builder.add_objects("street", _draw_in_rectangle(rng, 8 * rng.random(), *road))


def _lay_out_open_area(builder: SceneBuilder) -> None:
    """A plaza, park, yard or parking lot."""
    rng = builder.rng
    radius = rng.uniform(12, 45)
    if rng.random() < 0.35:
        _add_ramp(builder, 8)
    for patch in _draw_around(rng, 2, radius):
        builder.add_floor(patch, (*rng.uniform(3, 15, 2), rng.uniform(0.02, 0.2)), str(rng.choice(["lawn", "block"])))
    for center in _draw_around(rng, 2 * rng.random(), radius):
        if abs(center) > 8:
            builder.add_wall(center, (*rng.uniform(2, 11, 2), rng.uniform(0.2, 1.4)), "mound")
    xy = (radius + 6) * np.exp(2j * math.pi * rng.random(rng.integers(12)))
    builder.add_objects("facade", xy, _draw_axial_yaws(rng, len(xy), 4, 0.02))
    _add_people(builder, _draw_around(rng, rng.uniform(4, 30), radius * rng.uniform(0.3, 1)))
    if rng.random() < 0.3:
        _add_crowd(builder, complex(*rng.normal(0, 6, 2)))
    builder.add_objects("cyclist", _draw_around(rng, 4, radius), moving=0.8)
    if rng.random() < 0.35:
        occupancy = rng.uniform(0.3, 0.9)
        row_ys = (rng.uniform(-20, -4) + np.array([0, 5.3, 17, 22.3]))[: rng.integers(1, 5)]
        xy = np.concatenate([_draw_row(rng, 2.6, 0.12, occupancy, radius * 0.7) + 1j * y for y in row_ys])
        _add_vehicles(builder, xy, math.pi / 2 + _draw_axial_yaws(rng, len(xy)), 0.06)
    counts = {"truck": 5, "car": 12, "large": 10, "barrier": 10, "two_wheeler": 6}
    for group, count in (counts | {"vegetation": 50, "street": 60, "warehouse": 10, "indoor": 10}).items():
        builder.add_objects(group, _draw_around(rng, count * rng.random(), radius))


def _add_hall(builder: SceneBuilder, size: complex, height: float) -> tuple[complex, complex]:
    """Add walls and a ceiling around the sensor, and return the interior's lower and upper corners."""
    rng = builder.rng
    lower = -complex(rng.uniform(0.4, size.real - 0.4), rng.uniform(0.4, size.imag - 0.4))
    center = lower + size / 2
    builder.add_structure("block", center, (size.real + 1, size.imag + 1, 0.2), height)
    for side in (-1, 1):
        groups = rng.choice(["block", "pane"], 2, p=(0.9, 0.1))
        builder.add_wall(center + side * (size.real / 2 + 0.1), (0.2, size.imag, height), groups[0])
        builder.add_wall(center + 1j * side * (size.imag / 2 + 0.1), (size.real, 0.2, height), groups[1])
    for xy in _draw_along_walls(rng, (size.real + size.imag) * 0.2 * rng.random(), lower, lower + size, (0, 0)):
        if abs(xy) > 1:  # pilasters, door frames and ducts
            builder.add_wall(xy, (*rng.uniform(0.1, 0.7, 2), float(rng.choice([height, rng.uniform(0.8, 2.2)]))))
    return lower, lower + size


def _draw_along_walls(rng: Generator, count: float, lower: complex, upper: complex, gaps: tuple[float, float]) -> Array:
    xy = _draw_in_rectangle(rng, count, lower, upper)
    gap = rng.uniform(*gaps, len(xy))
    is_lower = rng.random(len(xy)) < 0.5
    size = upper - lower
    on_long_wall = xy.real + 1j * np.where(is_lower, lower.imag + gap, upper.imag - gap)
    on_short_wall = np.where(is_lower, lower.real + gap, upper.real - gap) + 1j * xy.imag
    return np.where(rng.random(len(xy)) < size.real / (size.real + size.imag), on_long_wall, on_short_wall)


def _furnish_hall(builder: SceneBuilder, lower: complex, upper: complex, densities: dict[str, float]) -> None:
    """Add people, then each group of `densities` with up to that many objects per square meter."""
    rng = builder.rng
    size = upper - lower
    area = size.real * size.imag
    occupancy = rng.random()
    builder.add_objects("person", _draw_along_walls(rng, occupancy * abs(size) * 0.5, lower, upper, (0.18, 0.55)))
    _add_people(builder, _draw_in_rectangle(rng, occupancy * min(25, 2 + area * 0.08), lower, upper))
    builder.add_objects("person", _draw_around(rng, 1, 1.8))
    for group, density in densities.items():
        count = min(120, area * density) * rng.random()
        xy = _draw_along_walls(rng, min(count, abs(size) * 2), lower, upper, (0.15, 0.7))
        xy = np.concatenate([xy, _draw_in_rectangle(rng, count, lower, upper)])
        builder.add_objects(group, xy, _draw_axial_yaws(rng, len(xy), 4, float(rng.choice([0.03, 0.5]))))
    builder.add_objects("indoor", [lower + size * rng.random()])


def _lay_out_room(builder: SceneBuilder) -> None:
    rng = builder.rng
    size = complex(*np.exp(rng.uniform(math.log(4), math.log(28), 2)))
    lower, upper = _add_hall(builder, size, rng.uniform(2.3, 5))
    for xy in _draw_in_rectangle(rng, size.real * size.imag / 70, lower, upper):
        partition = rng.permutation([rng.uniform(0.4, 5), rng.uniform(0.05, 0.5)])
        if (np.abs([xy.real, xy.imag]) > partition / 2 + 0.4).any():
            builder.add_wall(xy, (*partition, float(rng.choice([5, rng.uniform(1, 2)]))))
    if min(size.real, size.imag) > 9 and rng.random() < 0.25:
        _add_crowd(builder, lower + size / 2)
    _furnish_hall(builder, lower, upper, {"indoor": 0.45, "warehouse": 0.03, "street": 0.02, "two_wheeler": 0.005})


def _lay_out_corridor(builder: SceneBuilder) -> None:
    rng = builder.rng
    lower, upper = _add_hall(builder, complex(rng.uniform(10, 50), rng.uniform(1.3, 4.5)), rng.uniform(2.6, 4))
    if rng.random() < 0.15:
        _add_ramp(builder, 6)
    _furnish_hall(builder, lower, upper, {"indoor": 0.15, "warehouse": 0.04})


def _lay_out_warehouse(builder: SceneBuilder) -> None:
    rng = builder.rng
    lower, upper = _add_hall(builder, complex(*rng.uniform(15, 50, 2)), rng.uniform(5, 9))
    if rng.random() < 0.2:
        _add_ramp(builder, 10)
    for y in np.arange(lower.imag + 1, upper.imag, rng.uniform(3.5, 8)):
        builder.add_objects("rack", _draw_row(rng, 3.2, 0.02, rng.random(), 20) + 1j * y, 0.0)
    _furnish_hall(builder, lower, upper, {"truck": 0.001, "car": 0.002, "warehouse": 0.15, "indoor": 0.02})


class Layout(NamedTuple):
    lay_out: Callable[[SceneBuilder], None]
    frequency: float
    roof_fraction: float  # of its sensors that are at a car's height
    max_sensor_height: float


LAYOUTS = {
    "street": Layout(_lay_out_street, 0.48, 0.7, 5.0),
    "open_area": Layout(_lay_out_open_area, 0.27, 0.35, 5.0),
    "room": Layout(_lay_out_room, 0.13, 0.08, 2.2),
    "corridor": Layout(_lay_out_corridor, 0.06, 0.08, 2.2),
    "warehouse": Layout(_lay_out_warehouse, 0.06, 0.15, 4.8),
}


def draw_scene(
    library: AssetLibrary, rng: Generator, layout_name: str | None = None, scanned_fraction: float = 0.0
) -> tuple[MeshScene, float]:
    """Return a scene of the named or a random layout, and a sensor height from 0.1 to 5 m that suits it."""
    frequencies = [layout.frequency for layout in LAYOUTS.values()]
    layout = LAYOUTS[layout_name or str(rng.choice(list(LAYOUTS), p=frequencies))]
    height = rng.uniform(1.4, 2.2) if rng.random() < layout.roof_fraction else 0.1 + 1.3 * rng.random() ** 1.3
    if rng.random() < 0.06:
        height = rng.uniform(2, layout.max_sensor_height)
    builder = SceneBuilder(library, scanned_fraction if height < _MAX_SCANNED_SENSOR_HEIGHT else 0.0, rng)
    if height < _MAX_CARRIER_HEIGHT and rng.random() < _CARRIER_FRACTION:
        builder.add_carrier(height)
    layout.lay_out(builder)
    return builder.build_scene(), height
