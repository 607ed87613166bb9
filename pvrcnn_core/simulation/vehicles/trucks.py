"""Procedural assets of the class Truck: trucks, large vans and buses. Each is built with its cab's rear at x = 0."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from ..mesh_builder import MeshBuilder
from ..meshes import Asset, Material
from ..primitives import get_unit_circle, make_asset, make_loft
from .body import BodyShape, add_body, make_mirrors

_HEAVY_TRUCK_PROBABILITY = 0.35


class CargoSpace(NamedTuple):
    """The platform behind a cab, in meters."""

    start: float
    end: float
    width: float
    floor_height: float
    cab_height: float

    @property
    def length(self) -> float:
        return self.end - self.start

    @property
    def center(self) -> float:
        return (self.start + self.end) / 2


def make_truck(rng: Generator, style_name: str | None = None) -> Asset:
    """Return a truck of the given key of `TRUCK_STYLES`, or of a random one. The box excludes the mirrors."""
    if style_name is None:
        weights = np.array([weight for weight, _ in TRUCK_STYLES.values()])
        style_name = str(rng.choice(list(TRUCK_STYLES), p=weights / weights.sum()))
    builder = MeshBuilder()
    shape = TRUCK_STYLES[style_name][1](builder, rng)
    return make_asset(builder.parts, "Truck", make_mirrors(shape, rng, rng.uniform(0.25, 0.45)))


def _add_cab(builder: MeshBuilder, rng: Generator, is_heavy: bool) -> BodyShape:
    """Add a cab-over or conventional cab."""
    has_hood = rng.random() < 0.35
    if is_heavy:
        height = rng.uniform(2.6, 3.5)
        belt_height = min(height - 0.85, rng.uniform(1.8, 2.3))
        hood_length = rng.uniform(1.2, 1.8) if has_hood else 0.06
    else:
        height = rng.uniform(1.95, 2.45)
        belt_height = height * rng.uniform(0.56, 0.63)
        hood_length = rng.uniform(0.7, 1.3) if has_hood else rng.uniform(0.05, 0.15)
    length = hood_length + rng.uniform(1.6, 2.2) + (0.7 if rng.random() < 0.15 else 0)
    shape = BodyShape(
        length=length,
        width=rng.uniform(2.3, 2.5) if is_heavy else rng.uniform(1.7, 2.15),
        height=height,
        clearance=rng.uniform(0.3, 0.45) if is_heavy else rng.uniform(0.25, 0.38),
        wheel_radius=rng.uniform(0.46, 0.54) if is_heavy else rng.uniform(0.33, 0.41),
        axle_positions=(length - (rng.uniform(0.85, 1.05) if has_hood else rng.uniform(1.0, 1.3)),),
        belt_height=belt_height,
        nose_height=belt_height - (rng.uniform(0.12, 0.35) if has_hood else 0.03),
        hood_length=hood_length,
        windshield_length=rng.uniform(0.35, 0.65) if has_hood else rng.uniform(0.12, 0.35),
        window_top=min(height - 0.14, belt_height + 0.8),
        tumblehome=rng.uniform(0.06, 0.18),
        front_corner_length=rng.uniform(0.4, 0.8) if has_hood else rng.uniform(0.15, 0.35),
        end_inset=rng.uniform(0.03, 0.08),
        rear_pillar_width=(length - hood_length) * rng.uniform(0.1, 0.3),
        has_rear_window=rng.random() < 0.5,
    )
    add_body(builder, shape, rng)
    return shape


def _add_chassis(builder: MeshBuilder, rng: Generator, space: CargoSpace, radius: float, axle_count: int) -> None:
    """Add frame rails, rear axles, mud flaps, an underrun bar, and tanks or side guards."""
    frame_z = 1.2 * radius
    builder.add_block(
        (space.center, 0, frame_z), (space.length + 0.1, 0.85, space.floor_height - frame_z), Material.RUBBER
    )
    rear_x = space.start + max(radius + 0.15, space.length * rng.uniform(0.2, 0.34) - (axle_count - 1) * radius)
    axle_positions = rear_x + 2.5 * radius * np.arange(axle_count)
    for x in axle_positions:
        builder.add_axle(x, space.width - 0.08, radius, 1.1 * radius)
        builder.add_block((x, 0, 0.7 * radius), (0.25, space.width - 0.5, 0.6 * radius), Material.RUBBER)
    builder.add_block((space.start + 0.08, 0, rng.uniform(0.4, 0.55)), (0.1, space.width - 0.2, 0.13))
    gap_start = axle_positions[-1] + radius + 0.15
    gap_length = min(space.end - gap_start - 0.1, 5)
    for side in (-1, 1):
        y = side * (space.width / 2 - 0.3)
        builder.add_block((rear_x - radius - 0.06, y, 0.25), (0.03, 0.5, space.floor_height - 0.25), Material.RUBBER)
        if gap_length < 0.4:
            continue
        x = gap_start + gap_length / 2
        builder.add_rounded_block((x, y, 0.8 * radius), (gap_length * rng.uniform(0.3, 0.9), 0.5, radius))
        if rng.random() < 0.5:
            builder.add_block((x, y + side * 0.27, radius), (gap_length, 0.03, 0.1))


def _add_cargo_box(builder: MeshBuilder, rng: Generator, space: CargoSpace) -> None:
    top = min(max(space.cab_height + rng.uniform(0.1, 1.2), space.floor_height + 1.5), 4.05)
    material = Material.PAINT if rng.random() < 0.5 else Material.DIFFUSE
    builder.add_block(
        (space.center, 0, space.floor_height), (space.length, space.width, top - space.floor_height), material
    )
    free_height = top - space.cab_height
    if free_height > 0.45 and space.end > -0.5:
        variant = rng.random()
        if variant < 0.3:  # an air deflector
            profile = [(0, space.cab_height - 0.05), (1.1, space.cab_height - 0.05), (0.5, top - 0.2), (0, top)]
            builder.add_extrusion(profile, "y", -0.38 * space.width, 0.38 * space.width, Material.PAINT)
        elif variant < 0.55:  # a refrigeration unit or an over-cab compartment
            size = (rng.uniform(0.5, 1.2), space.width * rng.uniform(0.5, 1), free_height - 0.1)
            builder.add_rounded_block((space.end + size[0] / 2, 0, space.cab_height + 0.08), size, material)


def _add_open_bed(builder: MeshBuilder, space: CargoSpace, wall_height: float, headboard_top: float) -> None:
    z = space.floor_height
    builder.add_block((space.center, 0, z), (space.length, space.width, 0.12))
    for side in (-1, 1):
        y = side * (space.width / 2 - 0.03)
        builder.add_block((space.center, y, z), (space.length, 0.06, wall_height), Material.PAINT)
    builder.add_block((space.start + 0.03, 0, z), (0.06, space.width, wall_height), Material.PAINT)
    builder.add_block((space.end - 0.03, 0, z), (0.06, space.width - 0.1, max(headboard_top - z, wall_height)))


def _add_flatbed(builder: MeshBuilder, rng: Generator, space: CargoSpace) -> None:
    _add_open_bed(builder, space, rng.uniform(0.12, 0.55), space.cab_height - rng.uniform(0, 0.5))
    slot_count = int(rng.integers(1, 5))
    slot_length = (space.length - 0.3) / slot_count
    for index in range(slot_count):
        if rng.random() < 0.6:
            size = (slot_length * rng.uniform(0.6, 0.95), space.width * rng.uniform(0.5, 0.92), rng.uniform(0.3, 1.6))
            builder.add_rounded_block((space.start + 0.15 + (index + 0.5) * slot_length, 0, space.floor_height), size)
    if rng.random() < 0.3:  # a folded crane
        top = space.cab_height + rng.uniform(0.1, 0.5)
        builder.add_post((space.end - 0.35, 0, space.floor_height), top - space.floor_height, 0.2, Material.PAINT)
        builder.add_rod((space.end - 0.35, 0, top), (space.start + 0.5, 0, top - rng.uniform(0, 0.6)), 0.14)


def _add_tipper(builder: MeshBuilder, rng: Generator, space: CargoSpace) -> None:
    wall_height = space.floor_height * rng.uniform(0.6, 1.4)
    _add_open_bed(builder, space, wall_height, space.cab_height + 0.1)
    builder.add_block((space.end + 0.3, 0, space.cab_height + 0.05), (0.7, 0.85 * space.width, 0.08), Material.PAINT)
    if rng.random() < 0.5:
        size = (0.85 * space.length, 0.8 * space.width, wall_height + 0.3)
        builder.add_blob(rng, (space.center, 0, space.floor_height + 0.15), size)


def _add_tank(builder: MeshBuilder, rng: Generator, space: CargoSpace) -> None:
    """Add a tanker's vessel, or on a short chassis sometimes a concrete mixer's inclined drum."""
    height = space.width * rng.uniform(0.6, 0.9)
    is_mixer = space.length < 6.5 and rng.random() < 0.35
    fractions = np.array([0, 0.45, 0.75, 1] if is_mixer else [0, 0.05, 0.95, 1])
    scales = np.array([0.45, 1, 1, 0.6] if is_mixer else [0.6, 1, 1, 0.6])
    rings = np.empty((4, 12, 3))
    rings[..., 0] = (space.start + fractions * space.length)[:, None]
    rings[..., 1:] = scales[:, None, None] * get_unit_circle(12) * (space.width / 2, height / 2)
    rings[..., 2] += (space.floor_height + height / 2 + (0.7 if is_mixer else 0) * (1 - fractions))[:, None]
    builder.add_mesh(make_loft(rings, Material.PAINT))
    builder.add_block((space.center, 0, space.floor_height), (space.length, space.width - 0.05, 0.1))
    builder.add_block((space.start + 0.3, 0, space.floor_height), (0.5, 1, 0.7 * height))


def _add_refuse_body(builder: MeshBuilder, rng: Generator, space: CargoSpace) -> None:
    top = space.cab_height + rng.uniform(0.1, 0.6)
    hopper_end = space.start + min(1.7, 0.35 * space.length)
    size = (space.end - hopper_end, space.width, top - space.floor_height)
    builder.add_rounded_block(((space.end + hopper_end) / 2, 0, space.floor_height), size, Material.PAINT)
    profile = [(hopper_end + 0.3, top), (hopper_end - 0.5, top), (space.start, 0.55 * top), (space.start, 0.7)]
    builder.add_extrusion([*profile, (hopper_end, 0.9)], "y", -0.48 * space.width, 0.48 * space.width)


def _add_utility_body(builder: MeshBuilder, rng: Generator, space: CargoSpace) -> None:
    top = space.cab_height * rng.uniform(0.65, 1)
    bottom = 0.8 * space.floor_height
    for side in (-1, 1):
        y = side * (space.width / 2 - 0.25)
        builder.add_block((space.center, y, bottom), (space.length, 0.5, top - bottom), Material.PAINT)
    _add_open_bed(builder, space, 0.45, top)
    rack_z = space.cab_height + 0.15
    builder.add_legs((space.center, 0, top), (0.8 * space.length, space.width - 0.3, rack_z - top), 0.06)
    builder.add_block(
        (space.center + 0.5, 0, rack_z), (space.length + 0.6, rng.uniform(0.3, 0.8), rng.uniform(0.1, 0.35))
    )
    if rng.random() < 0.4:  # an aerial platform's bucket
        builder.add_block((space.start + 0.4, 0, rack_z - 0.5), (0.7, 0.9, 1))


def _add_rigid_truck(
    add_cargo: Callable[[MeshBuilder, Generator, CargoSpace], None], builder: MeshBuilder, rng: Generator
) -> BodyShape:
    is_heavy = rng.random() < _HEAVY_TRUCK_PROBABILITY
    cab = _add_cab(builder, rng, is_heavy)
    length = rng.uniform(7, 11) if is_heavy else rng.triangular(4.8, 6.2, 7.8)
    width = min(cab.width + rng.uniform(0, 0.3), 2.58)
    floor_height = 2 * cab.wheel_radius + rng.uniform(0.08, 0.25)
    space = CargoSpace(min(cab.length - length, -2.7), -rng.uniform(0.05, 0.2), width, floor_height, cab.height)
    _add_chassis(builder, rng, space, cab.wheel_radius, 2 if length > 8 and rng.random() < 0.6 else 1)
    add_cargo(builder, rng, space)
    return cab


def _add_tractor(builder: MeshBuilder, rng: Generator, has_trailer: bool = False) -> BodyShape:
    cab = _add_cab(builder, rng, is_heavy=True)
    axle_count = int(rng.integers(1, 3))
    frame = CargoSpace(-rng.uniform(2.6, 3.2) - 0.7 * axle_count, 0, cab.width, 2.1 * cab.wheel_radius, cab.height)
    _add_chassis(builder, rng, frame, cab.wheel_radius, axle_count)
    builder.add_post((frame.start + 1.3, 0, frame.floor_height), 0.12, 0.45)
    if has_trailer:
        trailer = CargoSpace(-rng.uniform(9, 14.5), -rng.uniform(0.55, 1), 2.55, frame.floor_height + 0.15, cab.height)
        _add_chassis(builder, rng, trailer._replace(end=frame.start), cab.wheel_radius, int(rng.integers(2, 4)))
        add_cargo = (_add_cargo_box, _add_flatbed, _add_tank)[rng.choice(3, p=[0.7, 0.18, 0.12])]
        add_cargo(builder, rng, trailer)
    return cab


def _add_large_van(builder: MeshBuilder, rng: Generator, is_minibus: bool = False) -> BodyShape:
    length = rng.triangular(5.8, 6, 7.5)
    height = rng.uniform(2.3, 2.95)
    belt_height = rng.uniform(1.25, 1.45)
    shape = BodyShape(
        length=length,
        width=rng.uniform(1.98, 2.3 if is_minibus else 2.15),
        height=height,
        clearance=rng.uniform(0.25, 0.35),
        wheel_radius=rng.uniform(0.34, 0.39),
        axle_positions=(length * rng.uniform(0.19, 0.27), length - rng.uniform(0.9, 1.05)),
        belt_height=belt_height,
        nose_height=belt_height - rng.uniform(0.2, 0.4),
        hood_length=rng.uniform(0.25 if is_minibus else 0.6, 1.05),
        windshield_length=rng.uniform(0.35, 0.75),
        window_top=belt_height + rng.uniform(0.6, 0.75),
        tumblehome=rng.uniform(0.05, 0.15),
        roof_inset=(height - 2) * rng.uniform(0.4, 1),
        front_corner_length=rng.uniform(0.3, 0.6),
        end_inset=0.07,
        bumper_lift=0.12,
        side_window_count=5,
        glazed_window_count=None if is_minibus else 1,
        has_rear_window=is_minibus or rng.random() < 0.3,
    )
    add_body(builder, shape, rng)
    return shape


def _add_bus(builder: MeshBuilder, rng: Generator, style_name: str) -> BodyShape:
    length = rng.triangular(7.5, 12, 13.5)
    height = rng.uniform(2.85, 3.2)
    belt_height = rng.uniform(1.1, 1.45)
    if style_name == "coach":
        height = rng.uniform(3.3, 3.85)
        belt_height = height - rng.uniform(1.35, 1.7)
    shape = BodyShape(
        length=length,
        width=rng.uniform(2.35, 2.58),
        height=height,
        clearance=rng.uniform(0.26, 0.38),
        wheel_radius=rng.uniform(0.44, 0.51),
        axle_positions=(length * rng.uniform(0.25, 0.29), length * rng.uniform(0.77, 0.82)),
        belt_height=belt_height,
        nose_height=belt_height - 0.1,
        hood_length=0.05,
        windshield_length=rng.uniform(0.08, 0.4),
        window_top=height - rng.uniform(0.35, 0.6),
        tumblehome=rng.uniform(0.02, 0.08),
        front_corner_length=rng.uniform(0.2, 0.45),
        rear_corner_length=rng.uniform(0.12, 0.3),
        bumper_lift=0.1,
        rear_pillar_width=rng.uniform(0.2, 0.9),
        side_window_count=round(length / 1.6),
        has_rear_window=rng.random() < 0.5,
    )
    if style_name == "school_bus":
        shape = replace(shape, belt_height=1.8, nose_height=1.45, hood_length=rng.uniform(1.2, 1.6), clearance=0.55)
        shape = replace(shape, axle_positions=(0.3 * length, length - 1), front_corner_length=0.9)
    elif style_name == "city_bus" and rng.random() < 0.12:  # a double-decker
        shape = replace(shape, height=rng.uniform(4, 4.4))
    elif rng.random() < 0.7:  # air conditioning or batteries
        size = (rng.uniform(1.5, 3.5), rng.uniform(1.4, 2), rng.uniform(0.2, 0.35))
        builder.add_rounded_block((length * rng.uniform(0.3, 0.7), 0, height - 0.03), size, Material.PAINT)
    add_body(builder, shape, rng)
    return shape


# Relative frequency, and the function that adds the parts and returns the body that carries the mirrors.
TRUCK_STYLES: dict[str, tuple[float, Callable[[MeshBuilder, Generator], BodyShape]]] = {
    "box_truck": (28, partial(_add_rigid_truck, _add_cargo_box)),
    "flatbed": (13, partial(_add_rigid_truck, _add_flatbed)),
    "tipper": (6, partial(_add_rigid_truck, _add_tipper)),
    "tanker": (3, partial(_add_rigid_truck, _add_tank)),
    "refuse_truck": (3, partial(_add_rigid_truck, _add_refuse_body)),
    "utility_truck": (5, partial(_add_rigid_truck, _add_utility_body)),
    "tractor": (3, _add_tractor),
    "semi_trailer": (5, partial(_add_tractor, has_trailer=True)),
    "delivery_van": (14, _add_large_van),
    "minibus": (5, partial(_add_large_van, is_minibus=True)),
    "city_bus": (10, partial(_add_bus, style_name="city_bus")),
    "coach": (3, partial(_add_bus, style_name="coach")),
    "school_bus": (2, partial(_add_bus, style_name="school_bus")),
}
