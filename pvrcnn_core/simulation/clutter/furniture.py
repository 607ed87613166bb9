"""Furniture of homes and offices."""

from __future__ import annotations

import numpy as np
from numpy.random import Generator

from ..mesh_builder import ORIGIN, MeshBuilder
from ..meshes import Material
from ..primitives import get_unit_circle, make_box, make_rotation


def _add_chair_back(
    builder: MeshBuilder, rng: Generator, width: float, bottom: float, top: float, thickness: float
) -> None:
    center = (-width / 2 - 0.02, 0, (bottom + top) / 2)
    builder.add_mesh(
        make_box(center, (thickness, width, top - bottom), rotation=make_rotation("y", -rng.uniform(0.03, 0.25)))
    )


def add_chair(builder: MeshBuilder, rng: Generator) -> None:
    width = rng.uniform(0.38, 0.5)
    height = rng.uniform(0.42, 0.48)
    top = rng.uniform(0.75, 1.05)
    builder.add_legs(ORIGIN, (width, width, height), rng.uniform(0.02, 0.05))
    builder.add_block((0, 0, height - 0.03), (width, width, 0.05))
    _add_chair_back(builder, rng, width, height + rng.uniform(0, 0.22), top, 0.03)
    for y in (0.02 - width / 2, width / 2 - 0.02):
        builder.add_post((-width / 2, y, height), top - height - 0.1, 0.015)
    if rng.random() < 0.15:  # a jacket over the back
        builder.add_rounded_block((-width / 2 - 0.04, 0, 0.3), (0.14, width + 0.1, top - 0.27), Material.UPPER_CLOTHING)


def add_office_chair(builder: MeshBuilder, rng: Generator) -> None:
    width = rng.uniform(0.44, 0.54)
    height = rng.uniform(0.42, 0.55)
    builder.add_tripod(0.14, 0.32, 5, 0.025)
    builder.add_post((0, 0, 0.1), height - 0.1, 0.03)
    builder.add_rounded_block((0, 0, height - 0.06), (width, width, 0.09))
    top = rng.uniform(0.85, 1.2)
    _add_chair_back(builder, rng, width, height + rng.uniform(0, 0.12), top, 0.07)
    if rng.random() < 0.3:
        builder.add_rounded_block((-width / 2 - 0.07, 0, top + 0.02), (0.08, 0.27, 0.17))
    if rng.random() < 0.7:
        for y in (-width / 2 - 0.03, width / 2 + 0.03):
            builder.add_block((0, y, height + 0.2), (0.28, 0.06, 0.03))
            builder.add_post((0, y, height), 0.2, 0.02)


def add_stool(builder: MeshBuilder, rng: Generator) -> None:
    height = rng.uniform(0.4, 0.82)
    radius = rng.uniform(0.15, 0.21)
    builder.add_post((0, 0, height - 0.05), 0.05, radius)
    builder.add_legs(ORIGIN, (1.5 * radius, 1.5 * radius, height - 0.05), 0.03)


def add_table(builder: MeshBuilder, rng: Generator) -> None:
    size = rng.uniform((0.5, 0.6, 0.7), (1.1, 2.4, 0.78))
    if rng.random() < 0.35:
        size[2] = rng.uniform(0.35, 1.1)
    if rng.random() < 0.3:
        builder.add_post((0, 0, size[2]), 0.04, 0.6 * size[0])
        builder.add_revolution(ORIGIN, [(0.25, 0), (0.04, 0.05), (0.04, size[2])])
    else:
        builder.add_legs(ORIGIN, size, rng.uniform(0.03, 0.08))
        builder.add_block((0, 0, size[2]), (size[0] + 0.06, size[1] + 0.06, 0.04))


def add_desk(builder: MeshBuilder, rng: Generator) -> None:
    depth, width, height = size = rng.uniform((0.6, 1.2, 0.7), (0.9, 2, 0.8))
    builder.add_legs(ORIGIN, size, 0.05)
    builder.add_block((0, 0, height), (depth, width, 0.03))
    if rng.random() < 0.6:
        builder.add_block((0, width / 2 - 0.28, 0.03), (depth - 0.1, 0.42, 0.6))
    if rng.random() < 0.35:
        builder.add_block((-depth / 2, 0, rng.uniform(0, 0.7)), (0.04, width, rng.uniform(0.6, 1.1)))
    for y in (np.arange(rng.integers(1, 3)) - 0.5) * 0.58:
        builder.add_post((-0.2, y, height), 0.25, 0.03)
        builder.add_block((-0.16, y, height + 0.13), (0.04, 0.55, rng.uniform(0.3, 0.4)), Material.PAINT)


def add_sofa(builder: MeshBuilder, rng: Generator) -> None:
    depth, width, height = rng.uniform((0.75, 0.7, 0.7), (1, 2.5, 1.05))
    bottom = rng.uniform(0, 0.15)
    builder.add_legs(ORIGIN, (depth - 0.1, width - 0.1, bottom + 0.02), 0.05)
    builder.add_rounded_block((0, 0, bottom), (depth, width, 0.44 - bottom))
    builder.add_rounded_block((0.12 - depth / 2, 0, bottom), (0.26, width, height - bottom))
    arm_size = (depth, rng.uniform(0.1, 0.25), rng.uniform(0.55, 0.68) - bottom)
    for side in (-1, 1):
        builder.add_rounded_block((0, side * width / 2, bottom), arm_size)
        if rng.random() < 0.4:
            builder.add_blob(rng, (-0.1, side * width / 3, 0.44), (0.2, 0.45, 0.42))


def add_bed(builder: MeshBuilder, rng: Generator) -> None:
    width = rng.uniform(0.9, 1.9)
    height = rng.uniform(0.4, 0.65)
    builder.add_legs(ORIGIN, (2, width, 0.2), 0.06)
    builder.add_rounded_block((0, 0, 0.15), (2.05, width, height - 0.15))
    builder.add_block((-1.03, 0, 0), (0.06, width, rng.uniform(0.7, 1.2)))
    builder.add_blob(rng, (-0.75, 0, height), (0.4, 0.7 * width, 0.15))


def add_cabinet(builder: MeshBuilder, rng: Generator) -> None:
    builder.add_block(
        ORIGIN,
        rng.uniform((0.35, 0.4, 0.55), (0.65, 1.8, 2.2)),
        Material.PAINT if rng.random() < 0.3 else Material.DIFFUSE,
    )


def add_bookcase(builder: MeshBuilder, rng: Generator) -> None:
    depth, width, height = rng.uniform((0.26, 0.5, 0.8), (0.42, 1.6, 2.2))
    builder.add_block((-depth / 2, 0, 0), (0.02, width, height))
    for y in (-width / 2, width / 2):
        builder.add_block((0, y, 0), (depth, 0.025, height))
    for z in np.linspace(0.05, height, round(height / 0.37) + 1):
        builder.add_block((0, 0, z - 0.025), (depth, width, 0.025))
        fill = rng.uniform(0.1, 0.95) * width
        builder.add_block(
            (-0.03, rng.uniform(-0.5, 0.5) * (width - fill), z), (0.7 * depth, fill, rng.uniform(0.1, 0.28))
        )


def add_coat_rack(builder: MeshBuilder, rng: Generator) -> None:
    height = rng.uniform(1.6, 1.9)
    builder.add_post(ORIGIN, height, 0.022)
    builder.add_tripod(rng.uniform(0.1, 0.4), 0.27, 4)
    for x, y in get_unit_circle(4) * 0.14:
        builder.add_rod((0, 0, height - 0.2), (1.4 * x, 1.4 * y, height - 0.05), 0.012)
        if rng.random() < 0.45:
            length = rng.uniform(0.65, 1.1)
            builder.add_revolution(
                (x, y, height - 0.12),
                [(rng.uniform(0.12, 0.19), -length), (0.13, -0.25), (0.03, 0)],
                Material.UPPER_CLOTHING,
                6,
            )


def add_floor_lamp(builder: MeshBuilder, rng: Generator) -> None:
    height = rng.uniform(1.2, 1.7)
    builder.add_post(ORIGIN, 0.03, 0.15)
    builder.add_post(ORIGIN, height, 0.015)
    builder.add_revolution(
        (0, 0, height), [(rng.uniform(0.08, 0.25), 0), (rng.uniform(0.07, 0.2), rng.uniform(0.12, 0.4))]
    )


def add_potted_plant(builder: MeshBuilder, rng: Generator) -> None:
    radius = rng.uniform(0.12, 0.28)
    pot_height = rng.uniform(0.22, 0.7)
    height = rng.uniform(0.2, 1.2)
    builder.add_revolution(ORIGIN, [(0.75 * radius, 0), (radius, pot_height)])
    builder.add_post((0, 0, pot_height), height, 0.02)
    for _ in range(rng.integers(1, 6)):
        builder.add_blob(
            rng,
            (*rng.normal(0, 0.12, 2), pot_height + height * rng.uniform(0, 1)),
            rng.uniform(0.25, 0.65, 3),
            Material.FOLIAGE,
            0.35,
        )


def add_open_door(builder: MeshBuilder, rng: Generator) -> None:
    width = rng.uniform(0.75, 1.05)
    height = rng.uniform(2, 2.2)
    for y in (-0.04, width + 0.04):
        builder.add_block((0, y, 0), (0.14, 0.08, height))
    builder.add_block((0, width / 2, height), (0.14, width + 0.16, 0.08))
    rotation = make_rotation("z", rng.uniform(0.3, 2))
    builder.add_mesh(make_box(rotation @ (0, width / 2, height / 2), (0.04, width, height), rotation=rotation))


def add_cushions(builder: MeshBuilder, rng: Generator) -> None:
    for index in range(rng.integers(1, 4)):
        builder.add_blob(rng, (*rng.normal(0, 0.1, 2), 0.14 * index), rng.uniform((0.4, 0.4, 0.15), (0.8, 0.7, 0.25)))


def add_bean_bag(builder: MeshBuilder, rng: Generator) -> None:
    builder.add_blob(rng, ORIGIN, rng.uniform((0.7, 0.7, 0.4), (1.1, 1, 0.8)), roughness=0.2)


def add_rolled_carpet(builder: MeshBuilder, rng: Generator) -> None:
    radius = rng.uniform(0.08, 0.18)
    length = rng.uniform(1.2, 2.6)
    if rng.random() < 0.6:
        builder.add_rod((0, 0, radius), (length, 0, radius), radius)
    else:
        builder.add_post(ORIGIN, length, radius)


def add_counter(builder: MeshBuilder, rng: Generator) -> None:
    depth, width, height = rng.uniform((0.5, 1.2, 0.85), (0.9, 3.5, 1.2))
    builder.add_block(ORIGIN, (depth, width, height))
    for y in rng.uniform(-0.4, 0.4, rng.integers(0, 4)) * width:
        builder.add_rounded_block((0, y, height), rng.uniform(0.15, 0.5, 3))


KINDS = (
    add_chair,
    add_office_chair,
    add_stool,
    add_table,
    add_desk,
    add_sofa,
    add_bed,
    add_cabinet,
    add_bookcase,
    add_coat_rack,
    add_floor_lamp,
    add_potted_plant,
    add_open_door,
    add_cushions,
    add_bean_bag,
    add_rolled_carpet,
    add_counter,
)
