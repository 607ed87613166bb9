"""Warehouse loads, equipment and racks."""

from __future__ import annotations

import numpy as np
from numpy.random import Generator

from ..mesh_builder import CORNER_SIGNS, ORIGIN, MeshBuilder, Vector
from ..meshes import Material
from ..primitives import make_box, make_rotation

_PALLET_HEIGHT = 0.144


def _add_pallet(builder: MeshBuilder, z: float, width: float) -> None:
    for y in (0.05 - width / 2, 0, width / 2 - 0.05):
        builder.add_block((0, y, z), (1.2, 0.1, 0.1))
    builder.add_block((0, 0, z + 0.1), (1.2, width, _PALLET_HEIGHT - 0.1))


def add_pallets(builder: MeshBuilder, rng: Generator) -> None:
    width = float(rng.choice([0.8, 1.0]))
    for index in range(1 if rng.random() < 0.4 else rng.integers(2, 13)):
        _add_pallet(builder, index * _PALLET_HEIGHT, width)


def add_box_stack(builder: MeshBuilder, rng: Generator) -> None:
    for column in range(rng.choice([1, 1, 2, 3])):
        z = 0.0
        for _ in range(rng.integers(1, 6)):
            size = rng.uniform((0.3, 0.25, 0.18), (0.65, 0.55, 0.48))
            center = (rng.uniform(-0.05, 0.05), 0.55 * column, z + size[2] / 2)
            builder.add_mesh(make_box(center, size, rotation=make_rotation("z", rng.normal(0, 0.15))))
            z += size[2]


def add_wrapped_load(builder: MeshBuilder, rng: Generator) -> None:
    width = float(rng.choice([0.8, 1.0]))
    _add_pallet(builder, 0, width)
    size = rng.uniform((0.8, 0.6, 0.4), (1.2, width, 1.9))
    builder.add_rounded_block(
        (0, 0, _PALLET_HEIGHT), size, Material.PAINT if rng.random() < 0.5 else Material.DIFFUSE, rng.uniform(0.88, 1)
    )


def add_drums(builder: MeshBuilder, rng: Generator) -> None:
    radius, height = np.array([0.29, 0.88]) * rng.uniform(0.65, 1.05)
    for x_sign, y_sign in CORNER_SIGNS[: rng.integers(1, 5)]:
        builder.add_post(
            (x_sign * radius, y_sign * radius, 0), height * rng.choice([1, 1, 1, 2]), radius, Material.PAINT
        )


def add_sacks(builder: MeshBuilder, rng: Generator) -> None:
    if rng.random() < 0.3:  # a bulk bag
        builder.add_rounded_block(ORIGIN, rng.uniform((0.85, 0.85, 0.7), (1.1, 1.1, 1.5)), top_scale=0.9)
        return
    for index in range(rng.integers(1, 11)):
        builder.add_blob(rng, (rng.uniform(-0.1, 0.1), 0.45 * (index % 2), 0.17 * (index // 2)), (0.85, 0.5, 0.25))


def add_gas_cylinders(builder: MeshBuilder, rng: Generator) -> None:
    radius = rng.uniform(0.1, 0.17)
    for index in range(rng.integers(1, 6)):
        height = rng.uniform(0.6, 1.55)
        profile = [(radius, 0), (radius, height - 0.12), (0.04, height), (0.05, height + 0.13)]
        builder.add_revolution((2.2 * radius * (index // 2), 2.2 * radius * (index % 2), 0), profile, Material.PAINT)


def add_roll_cage(builder: MeshBuilder, rng: Generator) -> None:
    length, width, height = rng.uniform((0.7, 0.6, 1.3), (1.2, 0.8, 1.75))
    builder.add_casters(length, width, 0.06)
    builder.add_block((0, 0, 0.14), (length, width, height), Material.GRID)
    builder.add_legs((0, 0, 0.12), (length, width, height), 0.025)
    builder.add_block((0, 0, 0.12), (length - 0.06, width - 0.06, height * rng.uniform(0.02, 0.95)))


def add_ladder(builder: MeshBuilder, rng: Generator) -> None:
    height = rng.uniform(0.9, 2.6)
    spread = height * rng.uniform(0.2, 0.3)
    for x_sign, y_sign in CORNER_SIGNS:
        builder.add_rod((x_sign * spread, y_sign * 0.27, 0.01), (0, y_sign * 0.18, height), 0.028)
    for z in np.arange(height, 0.1, -0.27):
        builder.add_block((spread * (1 - z / height), 0, z), (0.09, 0.54 - 0.18 * z / height, 0.03))


def add_pallet_jack(builder: MeshBuilder, rng: Generator) -> None:
    for y in (-0.19, 0.19):
        builder.add_block((0.6, y, 0.01), (1.15, 0.16, 0.075), Material.PAINT)
    builder.add_rounded_block(ORIGIN, rng.uniform((0.2, 0.5, 0.35), (0.55, 0.7, 0.85)), Material.PAINT, 0.7)
    handle_x = -rng.uniform(0.05, 0.5)
    builder.add_rod((0, 0, 0.3), (handle_x, 0, 1.1), 0.022)
    builder.add_block((handle_x, 0, 1.08), (0.04, 0.3, 0.14))


def add_forklift(builder: MeshBuilder, rng: Generator) -> None:
    length, width, height = rng.uniform((1.7, 0.95, 1.95), (2.7, 1.3, 2.25))
    radius = rng.uniform(0.2, 0.32)
    for x in (0.35 - length / 2, length / 2 - 0.3):
        builder.add_axle(x, width + 0.04, radius, 0.2)
    builder.add_rounded_block((0, 0, 0.12), (length, width, 0.5), Material.PAINT)
    builder.add_rounded_block((-0.22 * length, 0, 0.5), (0.56 * length, width, rng.uniform(0.45, 0.65)), Material.PAINT)
    builder.add_rounded_block((-0.15 * length, 0, 1), (0.14, 0.48, 0.5))
    builder.add_legs((0.05, 0, 0.6), (0.6 * length, width - 0.05, height - 0.6), 0.06)
    builder.add_block((0.05, 0, height), (0.6 * length, width - 0.05, 0.05))
    mast_height = rng.uniform(2, 2.9)
    fork_z = rng.uniform(0.02, 0.4)
    for y in (-0.3, 0.3):
        builder.add_block((length / 2 + 0.08, y, 0.1), (0.16, 0.12, mast_height), Material.RUBBER)
        builder.add_block((length / 2 + 0.7, y, fork_z), (1.1, 0.1, 0.04))
    if rng.random() < 0.4:
        builder.add_block((length / 2 + 0.75, 0, fork_z), (1.1, 0.9, rng.uniform(0.4, 1.3)))


def add_workbench(builder: MeshBuilder, rng: Generator) -> None:
    depth, width, height = size = rng.uniform((0.6, 1.2, 0.8), (0.9, 2.5, 0.95))
    builder.add_legs(ORIGIN, size, 0.06)
    for z in (0.2, height):
        builder.add_block((0, 0, z), (depth, width, 0.05))
        for y in rng.uniform(-0.4, 0.4, rng.integers(0, 4)) * width:
            builder.add_block((0, y, z), rng.uniform(0.12, 0.45, 3))
    if rng.random() < 0.5:
        builder.add_block((-depth / 2, 0, height), (0.03, width, rng.uniform(0.5, 1.1)))


def add_machine(builder: MeshBuilder, rng: Generator) -> None:
    size = rng.uniform((0.5, 0.5, 0.6), (2.8, 1.5, 1.3))
    builder.add_block(ORIGIN, size, Material.PAINT)
    for _ in range(rng.integers(1, 5)):
        base = rng.uniform((-0.3, -0.3, 0.9), (0.3, 0.3, 1)) * size
        if rng.random() < 0.6:
            builder.add_rounded_block(base, rng.uniform((0.2, 0.2, 0.3), (0.6, 0.8, 1)) * size, Material.PAINT)
        else:
            builder.add_post(base, rng.uniform(0.3, 1.2), rng.uniform(0.04, 0.2))


def add_column(builder: MeshBuilder, rng: Generator) -> None:
    width = rng.uniform(0.2, 0.7)
    height = rng.uniform(3, 7)
    if rng.random() < 0.4:
        builder.add_post(ORIGIN, height, width / 2)
    else:
        builder.add_block(ORIGIN, (width, width * rng.uniform(0.7, 1.3), height))
    if rng.random() < 0.4:  # an impact guard
        builder.add_rounded_block(ORIGIN, (width + 0.25, width + 0.25, rng.uniform(0.4, 1.2)))


def _add_rack(builder: MeshBuilder, rng: Generator, bay_size: Vector, level_count: int, beam_height: float) -> None:
    bay_length, depth, level_height = bay_size
    bay_count = int(rng.integers(2, 4))
    occupancy = rng.uniform(0.4, 0.95)
    slot_count = int(rng.integers(2, 4))
    slot_length = bay_length / slot_count
    for x in np.arange(bay_count + 1) * bay_length:
        for y in (-depth / 2, depth / 2):
            builder.add_block((x, y, 0), (0.8 * beam_height, 0.8 * beam_height, level_count * level_height))
        builder.add_rod((x, -depth / 2, 0.1), (x, depth / 2, level_height), 0.015)
    for z in np.arange(level_count) * level_height:
        builder.add_block((bay_count * bay_length / 2, 0, z), (bay_count * bay_length, depth, beam_height))
        for x in (np.arange(bay_count * slot_count) + 0.5) * slot_length:
            if rng.random() < occupancy:
                builder.add_block(
                    (x, 0, z + beam_height),
                    rng.uniform((0.55, 0.6, 0.3), (0.95, 1.05, 0.82)) * (slot_length, depth, level_height),
                )


def add_shelving(builder: MeshBuilder, rng: Generator) -> None:
    _add_rack(builder, rng, rng.uniform((0.9, 0.35, 0.38), (1.5, 0.8, 0.55)), int(rng.integers(4, 7)), 0.04)


def add_pallet_rack(builder: MeshBuilder, rng: Generator) -> None:
    _add_rack(builder, rng, rng.uniform((1.9, 0.9, 1.2), (2.8, 1.2, 1.9)), int(rng.integers(2, 5)), 0.11)


KINDS = (
    add_pallets,
    add_box_stack,
    add_wrapped_load,
    add_drums,
    add_sacks,
    add_gas_cylinders,
    add_roll_cage,
    add_ladder,
    add_pallet_jack,
    add_forklift,
    add_workbench,
    add_machine,
    add_column,
)
RACK_KINDS = (add_shelving, add_pallet_rack)
