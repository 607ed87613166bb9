"""Trees, bushes and grass."""

from __future__ import annotations

import numpy as np
from numpy.random import Generator

from ..mesh_builder import ORIGIN, MeshBuilder, Vector
from ..meshes import Material
from ..primitives import get_unit_circle, make_cylinder


def add_tree(builder: MeshBuilder, rng: Generator) -> None:
    trunk_height = rng.uniform(1.6, 4.5)
    radius = rng.uniform(0.07, 0.4)
    fork = np.array([*rng.normal(0, 0.15, 2), trunk_height * rng.uniform(0.55, 1)])
    builder.add_mesh(make_cylinder((0, 0, 0), fork, 1.2 * radius, end_radius=0.8 * radius))
    crown_size = rng.uniform(1.5, 3) + 8 * radius
    for _ in range(rng.integers(3, 8)):
        base = np.array([*rng.uniform(-0.45, 0.45, 2) * crown_size, trunk_height + rng.uniform(0, 0.7) * crown_size])
        tip = base + np.array([0, 0, 0.3 * crown_size])
        builder.add_mesh(make_cylinder(fork, tip, 0.55 * radius, end_radius=0.15 * radius, segment_count=5))
        builder.add_blob(rng, base, crown_size * rng.uniform(0.55, 1, 3), Material.FOLIAGE, 0.25)


def add_bare_tree(builder: MeshBuilder, rng: Generator) -> None:
    radius = rng.uniform(0.05, 0.3)
    fork = np.array([*rng.normal(0, 0.1, 2), rng.uniform(0.8, 3)])
    builder.add_mesh(make_cylinder((0, 0, 0), fork, 1.2 * radius, end_radius=0.8 * radius))
    for _ in range(rng.integers(2, 6)):
        tip = fork + rng.uniform((-1.2, -1.2, 1), (1.2, 1.2, 3))
        builder.add_mesh(make_cylinder(fork, tip, 0.6 * radius, end_radius=0.25 * radius, segment_count=5))
        for _ in range(4):
            builder.add_rod(tip, tip + rng.uniform((-1.2, -1.2, 0), (1.2, 1.2, 2)), 0.02)


def add_conifer(builder: MeshBuilder, rng: Generator) -> None:
    height = rng.uniform(1.4, 3) if rng.random() < 0.4 else rng.uniform(3, 12)
    radius = height * rng.uniform(0.13, 0.3)
    builder.add_post(ORIGIN, 0.8 * height, 0.02 * height)
    bottom = height * rng.uniform(0.03, 0.2)
    for fraction in (0, 0.25, 0.5, 0.7):
        profile = [(radius * (1 - fraction) * rng.uniform(0.85, 1.15), 0), (0.03, 0.35 * height)]
        builder.add_revolution((0, 0, bottom + fraction * (height - bottom)), profile, Material.FOLIAGE, 8)


def add_palm(builder: MeshBuilder, rng: Generator) -> None:
    top = np.array([*rng.normal(0, 0.15, 2), rng.uniform(1.5, 9)])
    builder.add_mesh(make_cylinder((0, 0, 0), top, rng.uniform(0.15, 0.35), end_radius=0.14))
    length = rng.uniform(1, 2.4)
    for direction in get_unit_circle(9) * length:
        middle = top + np.array([*(0.5 * direction), rng.uniform(0.1, 0.6) * length])
        tip = top + np.array([*direction, rng.uniform(-0.45, 0.3) * length])
        builder.add_mesh(make_cylinder(top, middle, 0.04, Material.FOLIAGE, 0.3, 4))
        builder.add_mesh(make_cylinder(middle, tip, 0.3, Material.FOLIAGE, 0.04, 4))


def _add_bush(builder: MeshBuilder, rng: Generator, size: Vector, blob_count: int) -> None:
    builder.add_blob(rng, ORIGIN, np.multiply(size, (0.8, 0.8, 1)), Material.FOLIAGE, 0.25)
    for _ in range(blob_count):
        builder.add_blob(
            rng,
            rng.uniform((-0.3, -0.25, -0.1), (0.3, 0.25, 0.45)) * size,
            rng.uniform(0.4, 0.7, 3) * size,
            Material.FOLIAGE,
            0.3,
        )


def add_small_bush(builder: MeshBuilder, rng: Generator) -> None:
    _add_bush(builder, rng, rng.uniform((0.4, 0.4, 0.5), (1.1, 1.1, 2)), int(rng.integers(1, 5)))


def add_large_bush(builder: MeshBuilder, rng: Generator) -> None:
    _add_bush(builder, rng, rng.uniform((1.8, 1.3, 0.9), (5, 2.5, 2.6)), int(rng.integers(4, 10)))


def add_topiary(builder: MeshBuilder, rng: Generator) -> None:
    diameter = rng.uniform(0.35, 0.9)
    height = rng.uniform(1, 2.2)
    variant = rng.integers(3)
    builder.add_post(ORIGIN, 0.7 * height, 0.03)
    if variant == 0:
        builder.add_blob(rng, (0, 0, 0.05), (diameter, diameter, height), Material.FOLIAGE, 0.08)
    elif variant == 1:
        builder.add_blob(rng, (0, 0, height - diameter), (diameter, diameter, diameter), Material.FOLIAGE, 0.06)
    else:
        builder.add_rounded_block(
            (0, 0, 0.1), (diameter * rng.uniform(1, 2), diameter, height), Material.FOLIAGE, rng.uniform(0.2, 1)
        )


def add_tall_grass(builder: MeshBuilder, rng: Generator) -> None:
    height = rng.uniform(0.3, 1.7)
    for x, y in rng.normal(0, rng.uniform(0.1, 0.9), (rng.integers(3, 14), 2)):
        builder.add_revolution(
            (x, y, 0), [(0.08, 0), (rng.uniform(0.12, 0.35), height * rng.uniform(0.6, 1))], Material.FOLIAGE, 5
        )


KINDS = (add_tree, add_bare_tree, add_conifer, add_palm, add_small_bush, add_large_bush, add_topiary, add_tall_grass)
