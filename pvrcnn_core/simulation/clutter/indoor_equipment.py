"""Appliances and movable equipment of offices, shops and homes."""

from __future__ import annotations

import numpy as np
from numpy.random import Generator

from ..mesh_builder import ORIGIN, MeshBuilder
from ..meshes import Material
from ..primitives import make_cylinder


def add_water_cooler(builder: MeshBuilder, rng: Generator) -> None:
    height = rng.uniform(0.9, 1.15)
    builder.add_rounded_block(ORIGIN, (rng.uniform(0.3, 0.38), rng.uniform(0.3, 0.36), height))
    builder.add_revolution(
        (0, 0, height),
        [(0.05, 0), (0.135, 0.08), (0.135, 0.4)],
        Material.GLASS if rng.random() < 0.5 else Material.DIFFUSE,
    )


def add_fan(builder: MeshBuilder, rng: Generator) -> None:
    height = rng.uniform(0.8, 1.3)
    builder.add_post(ORIGIN, 0.04, 0.2)
    builder.add_post(ORIGIN, height, 0.022)
    builder.add_mesh(
        make_cylinder((0.03, 0, height), (0.14, 0, height), rng.uniform(0.17, 0.26), Material.GRID, segment_count=10)
    )
    builder.add_rod((-0.13, 0, height), (0.08, 0, height), 0.065)


def add_tripod(builder: MeshBuilder, rng: Generator) -> None:
    height = rng.uniform(0.9, 1.7)
    hub_height = height * rng.uniform(0.4, 0.95)
    builder.add_tripod(hub_height, hub_height * rng.uniform(0.3, 0.5), radius=rng.uniform(0.012, 0.03))
    builder.add_post((0, 0, hub_height), height - hub_height, 0.02)
    builder.add_rounded_block((0, 0, height), np.array([0.16, 0.16, 0.18]) * rng.uniform(0.7, 2.6))


def add_whiteboard(builder: MeshBuilder, rng: Generator) -> None:
    width = rng.uniform(0.7, 2)
    bottom = rng.uniform(0.6, 1)
    builder.add_block((0, 0, bottom), (rng.uniform(0.03, 0.08), width, rng.uniform(0.8, 1.15)), Material.PAINT)
    for y in (-0.45 * width, 0.45 * width):
        builder.add_post((0, y, 0), bottom, 0.022)
        builder.add_block((0, y, 0), (0.55, 0.05, 0.08))


def add_banner(builder: MeshBuilder, rng: Generator) -> None:
    width = rng.uniform(0.5, 1.1)
    builder.add_block(ORIGIN, (0.22, width, 0.09))
    builder.add_block(ORIGIN, (0.01, width, rng.uniform(1.5, 2.1)))


def add_waste_bin(builder: MeshBuilder, rng: Generator) -> None:
    radius = rng.uniform(0.12, 0.25)
    builder.add_revolution(ORIGIN, [(radius * rng.uniform(0.75, 1), 0), (radius, radius * rng.uniform(2.2, 4))])


def add_bag(builder: MeshBuilder, rng: Generator) -> None:
    builder.add_blob(rng, ORIGIN, rng.uniform((0.2, 0.28, 0.25), (0.4, 0.8, 0.6)), Material.UPPER_CLOTHING)


def add_suitcase(builder: MeshBuilder, rng: Generator) -> None:
    size = np.array([0.23, 0.37, 0.52]) * rng.uniform(0.95, 1.45)
    builder.add_rounded_block((0, 0, 0.04), size)
    builder.add_legs(ORIGIN, (size[0] - 0.03, size[1] - 0.03, 0.05), 0.04, Material.RUBBER)
    if rng.random() < 0.5:
        builder.add_legs((-0.08, 0, size[2]), (0.02, 0.18, 1.02 - size[2]), 0.015)
        builder.add_block((-0.08, 0, 1.02), (0.03, 0.2, 0.03))


def add_fire_extinguisher(builder: MeshBuilder, rng: Generator) -> None:
    builder.add_revolution(
        ORIGIN, np.array([(0.08, 0), (0.08, 0.42), (0.025, 0.5), (0.04, 0.6)]) * rng.uniform(0.8, 1.5), Material.PAINT
    )


def add_vending_machine(builder: MeshBuilder, rng: Generator) -> None:
    depth, width, height = rng.uniform((0.6, 0.6, 1.6), (0.9, 1.2, 2))
    builder.add_block(ORIGIN, (depth - 0.15, width, height), Material.PAINT)
    builder.add_block((depth / 2, 0, 0), (0.15, width, 0.5), Material.PAINT)
    builder.add_block((depth / 2, 0.38 * width, 0), (0.15, 0.24 * width, height), Material.PAINT)
    builder.add_panel((depth / 2 + 0.07, -width / 2, 0.5), (depth / 2 + 0.07, width / 2, height), Material.GLASS)


def add_mobile_robot(builder: MeshBuilder, rng: Generator) -> None:
    length, width, height = size = rng.uniform((0.4, 0.35, 0.15), (1, 0.7, 0.55))
    builder.add_casters(length, width + 0.06, rng.uniform(0.05, 0.14))
    builder.add_rounded_block((0, 0, 0.06), size)
    if rng.random() < 0.6:
        mast_height = rng.uniform(0.2, 0.9)
        builder.add_post((0, 0, height), mast_height, rng.uniform(0.02, 0.15))
        builder.add_rounded_block((0, 0, height + mast_height), rng.uniform((0.05, 0.1, 0.08), (0.2, 0.35, 0.25)))


def add_empty_pram(builder: MeshBuilder, rng: Generator) -> None:
    length = rng.uniform(0.65, 0.9)
    width = rng.uniform(0.45, 0.62)
    builder.add_casters(length, width, rng.uniform(0.08, 0.15))
    builder.add_rounded_block((0.05, 0, 0.45), (0.8 * length, 0.7 * width, 0.22), top_scale=1.15)
    builder.add_blob(rng, (-0.12, 0, 0.62), (0.42, 0.85 * width, rng.uniform(0.25, 0.42)), roughness=0.05)
    for y in (-0.42 * width, 0.42 * width):
        builder.add_rod((0.4 * length, y, 0.12), (-0.6 * length, y, 1.02), 0.015)
        builder.add_rod((-0.4 * length, y, 0.12), (0, y, 0.5), 0.015)
    builder.add_block((-0.6 * length, 0, 1), (0.03, 0.85 * width, 0.03))


def add_trolley(builder: MeshBuilder, rng: Generator) -> None:
    length, width, height = rng.uniform((0.6, 0.4, 0.8), (1.1, 0.62, 1.1))
    builder.add_casters(length, width, 0.06)
    builder.add_legs((0, 0, 0.1), (length, width, height - 0.1), 0.025)
    if rng.random() < 0.4:
        builder.add_block((0, 0, 0.45), (length, width, height - 0.45), Material.GRID)
    else:
        for z in np.linspace(0.15, height - 0.08, rng.integers(2, 4)):
            builder.add_block((0, 0, z), (length, width, 0.04))
            builder.add_block((rng.uniform(-0.15, 0.15), 0, z), rng.uniform((0.1, 0.1, 0.05), (0.4, 0.4, 0.3)))


def add_queue_posts(builder: MeshBuilder, rng: Generator) -> None:
    spacing = rng.uniform(1, 2)
    post_count = int(rng.integers(1, 4))
    for x in np.arange(post_count) * spacing:
        builder.add_revolution((x, 0, 0), [(0.17, 0), (0.03, 0.05), (0.03, 1)], Material.PAINT, 8)
    if post_count > 1:
        builder.add_panel((0, 0, 0.9), ((post_count - 1) * spacing, 0, 0.95))


def add_printer(builder: MeshBuilder, rng: Generator) -> None:
    size = rng.uniform((0.5, 0.5, 0.7), (0.75, 1, 1))
    builder.add_block(ORIGIN, size)
    builder.add_block((-0.1, 0, size[2]), (size[0] - 0.2, 0.4, 0.12))
    builder.add_rounded_block((0, 0, size[2] + 0.12), (size[0], 0.55, 0.16))


KINDS = (
    add_water_cooler,
    add_fan,
    add_tripod,
    add_whiteboard,
    add_banner,
    add_waste_bin,
    add_bag,
    add_suitcase,
    add_fire_extinguisher,
    add_vending_machine,
    add_mobile_robot,
    add_empty_pram,
    add_trolley,
    add_queue_posts,
    add_printer,
)
