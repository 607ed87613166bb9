"""Objects and small buildings of a car's or a truck's size."""

from __future__ import annotations

import numpy as np
from numpy.random import Generator

from ..mesh_builder import ORIGIN, MeshBuilder, Vector
from ..meshes import Material


def _add_gable_roof(builder: MeshBuilder, size: Vector, ridge_height: float) -> None:
    half_width = size[1] / 2 + 0.15
    profile = [(-half_width, size[2]), (half_width, size[2]), (0, size[2] + ridge_height)]
    builder.add_extrusion(profile, "x", -size[0] / 2 - 0.1, size[0] / 2 + 0.1)


def add_dumpsters(builder: MeshBuilder, rng: Generator) -> None:
    size = rng.uniform((1.1, 0.7, 0.95), (1.9, 1.3, 1.45))
    for x in np.arange(rng.choice([1, 1, 2, 3])) * (1.1 * size[0] + rng.uniform(0.05, 0.4)):
        builder.add_rounded_block((x, 0, 0.15), size, Material.PAINT, 1.1)
        builder.add_legs((x, 0, 0), (0.85 * size[0], 0.85 * size[1], 0.15), 0.1, Material.RUBBER)


def add_recycling_banks(builder: MeshBuilder, rng: Generator) -> None:
    size = rng.uniform((1.1, 1.1, 1.4), (1.6, 1.5, 1.9))
    for x in np.arange(rng.integers(1, 5)) * (size[0] + rng.uniform(0.05, 0.3)):
        builder.add_rounded_block((x, 0, 0), size, top_scale=rng.uniform(0.7, 1))


def add_skip(builder: MeshBuilder, rng: Generator) -> None:
    length, width, height = rng.uniform((2.4, 1.4, 0.9), (6, 2.3, 1.8))
    inset = rng.uniform(0, 0.8)
    profile = [(inset - length / 2, 0), (length / 2 - inset, 0), (length / 2, height), (-length / 2, height)]
    builder.add_extrusion(profile, "y", -width / 2, width / 2, Material.PAINT)
    if rng.random() < 0.6:
        builder.add_blob(rng, (0, 0, height - 0.4), (0.8 * length, 0.9 * width, rng.uniform(0.6, 1)), roughness=0.3)


def add_shipping_container(builder: MeshBuilder, rng: Generator) -> None:
    length = float(rng.choice([2.99, 6.06, 6.06, 12.19]))
    height = float(rng.choice([2.59, 2.9]))
    builder.add_block(ORIGIN, (length, 2.36, height), Material.PAINT)
    for x in np.arange(0.1 - length / 2, length / 2 - 0.07, 0.4):
        builder.add_block((x, 0, 0), (0.16, 2.44, height), Material.PAINT)


def add_shed(builder: MeshBuilder, rng: Generator) -> None:
    size = rng.uniform((1.8, 1.5, 1.7), (6, 3.2, 2.6))
    builder.add_block(ORIGIN, size)
    _add_gable_roof(builder, size, rng.uniform(0.1, 0.9))


def add_kiosk(builder: MeshBuilder, rng: Generator) -> None:
    length, width, height = rng.uniform((1, 1, 2.2), (4.5, 2.6, 3))
    builder.add_block(ORIGIN, (length, width, rng.uniform(0.3, 1.1)))
    builder.add_block(ORIGIN, (length - 0.05, width - 0.05, height), Material.GLASS)
    builder.add_block((0, width / 4, 0), (length, width * rng.uniform(0.1, 0.5), height))
    builder.add_legs(ORIGIN, (length, width, height), 0.12)
    overhang = rng.uniform(0, 1.2)
    builder.add_block((0, 0, height), (length + overhang, width + overhang, rng.uniform(0.1, 0.4)))


def add_bus_shelter(builder: MeshBuilder, rng: Generator) -> None:
    length, width, height = rng.uniform((2.8, 1.2, 2.1), (7, 1.9, 2.6))
    builder.add_legs(ORIGIN, (length, width, height), 0.08)
    builder.add_rounded_block((0, 0, height), (length + 0.3, width + 0.3, rng.uniform(0.08, 0.3)))
    builder.add_panel((-length / 2, width / 2, 0.15), (length / 2, width / 2, height), Material.GLASS)
    builder.add_panel((-length / 2, -width / 2, 0.15), (-length / 2, width / 2, height), Material.GLASS)
    builder.add_block(
        (length / 2, 0, 0.2), (0.15, width, height - 0.3), Material.DIFFUSE if rng.random() < 0.7 else Material.GLASS
    )
    builder.add_block((0, width / 2 - 0.25, 0.45), (0.6 * length, 0.35, 0.05))


def add_site_cabin(builder: MeshBuilder, rng: Generator) -> None:
    length, width, height = rng.uniform((3, 2.1, 2.3), (9, 3, 2.8))
    bottom = rng.uniform(0.05, 0.4)
    builder.add_legs(ORIGIN, (length, width, bottom), 0.3)
    builder.add_block((0, 0, bottom), (length, width, height), Material.PAINT)
    builder.add_block((rng.uniform(-1, 1), width / 2 + 0.3, 0), (0.9, 0.6, bottom))


def add_portable_toilets(builder: MeshBuilder, rng: Generator) -> None:
    for x in np.arange(rng.integers(1, 4)) * 1.25:
        builder.add_rounded_block((x, 0, 0), (1.12, 1.2, rng.uniform(2.2, 2.35)))


def add_soil_pile(builder: MeshBuilder, rng: Generator) -> None:
    size = rng.uniform((2, 1.5, 0.6), (7, 4, 2.2))
    for x in rng.uniform(-0.25, 0.25, 3) * size[0]:
        builder.add_blob(rng, (x, 0, -0.6 * size[2]), size * rng.uniform((0.6, 0.7, 1.3), (1, 1, 1.8)))


def add_material_stack(builder: MeshBuilder, rng: Generator) -> None:
    length = rng.uniform(2, 6)
    if rng.random() < 0.5:
        radius = rng.uniform(0.12, 0.35)
        row_count = int(rng.integers(2, 5))
        for row in range(row_count):
            z = radius * (1 + 1.73 * row)
            for y in (2 * np.arange(row_count - row) + row) * radius:
                builder.add_rod((rng.uniform(0, 0.2), y, z), (length, y, z), radius)
    else:
        for z in np.arange(rng.integers(1, 5)) * 0.5:
            builder.add_block(
                (rng.uniform(-0.3, 0.3), 0, z + 0.08), (length * rng.uniform(0.6, 1), rng.uniform(1, 1.6), 0.42)
            )
            builder.add_legs((0, 0, z), (0.5 * length, 1, 0.08), 0.1)


def add_scaffolding(builder: MeshBuilder, rng: Generator) -> None:
    bay_length = rng.uniform(1.8, 2.6)
    height = 2 * int(rng.integers(1, 4))
    for x in np.arange(rng.integers(1, 4)) * bay_length:
        builder.add_legs((x, 0, 0), (bay_length, 0.9, height + 1), 0.05)
        builder.add_rod((x - bay_length / 2, 0.45, 0.1), (x + bay_length / 2, 0.45, 2), 0.025)
        for z in range(2, height + 1, 2):
            builder.add_block((x, 0, z), (bay_length, 0.85, 0.06))
            builder.add_block((x, 0.45, z + 0.95), (bay_length, 0.05, 0.05))


def add_fuel_pump(builder: MeshBuilder, rng: Generator) -> None:
    length = rng.uniform(2.5, 5)
    builder.add_rounded_block(ORIGIN, (length, 1.2, 0.15))
    size = rng.uniform((0.7, 0.45, 1.5), (1.8, 0.7, 2.3))
    builder.add_rounded_block((0, 0, 0.15), size, Material.PAINT)
    for x in (0.2 - length / 2, length / 2 - 0.2):
        builder.add_post((x, 0, 0), float(rng.choice([1, 4.5])), rng.uniform(0.07, 0.2))


def add_stairs(builder: MeshBuilder, rng: Generator) -> None:
    step_count = int(rng.integers(3, 13))
    width = rng.uniform(1.1, 4)
    for index in range(step_count):
        builder.add_block((0.29 * index, 0, 0), (0.29, width, 0.17 * (index + 1)))
    end_x = 0.29 * step_count
    height = 0.17 * step_count
    builder.add_block((end_x + 0.45, 0, 0), (1.2, width, height))
    for y in (-width / 2, width / 2):
        builder.add_rod((0, y, 1), (end_x, y, height + 1), 0.025)
        builder.add_post((0, y, 0), 1, 0.025)
        builder.add_post((end_x, y, height), 1, 0.025)


def add_transformer_station(builder: MeshBuilder, rng: Generator) -> None:
    size = rng.uniform((2, 1.2, 1.2), (4.5, 2.4, 2.3))
    builder.add_block(ORIGIN, size, Material.PAINT if rng.random() < 0.5 else Material.DIFFUSE)
    builder.add_block((0, 0, size[2]), (size[0] + 0.15, size[1] + 0.15, 0.1))


def add_market_stall(builder: MeshBuilder, rng: Generator) -> None:
    size = rng.uniform((2, 1.8, 2), (5, 3, 2.4))
    builder.add_legs(ORIGIN, size, 0.05)
    _add_gable_roof(builder, size, rng.uniform(0.3, 0.8))
    bottom = rng.uniform(0, 0.7)
    builder.add_block((0, size[1] / 4, bottom), (size[0] - 0.2, 0.8, rng.uniform(0.8, 1.1) - bottom))


KINDS = (
    add_dumpsters,
    add_recycling_banks,
    add_skip,
    add_shipping_container,
    add_shed,
    add_kiosk,
    add_bus_shelter,
    add_site_cabin,
    add_portable_toilets,
    add_soil_pile,
    add_material_stack,
    add_scaffolding,
    add_fuel_pump,
    add_stairs,
    add_transformer_station,
    add_market_stall,
)
