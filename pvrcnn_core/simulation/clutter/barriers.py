"""Barrier segments along x, to be laid end to end."""

from __future__ import annotations

import numpy as np
from numpy.random import Generator

from ..mesh_builder import ORIGIN, MeshBuilder
from ..meshes import Material
from ..primitives import make_loft

_LENGTH_RANGE = (2.0, 8.0)


def _add_posts(builder: MeshBuilder, length: float, spacing: float, height: float, width: float) -> None:
    for x in np.linspace((width - length) / 2, (length - width) / 2, max(round(length / spacing), 1) + 1):
        builder.add_block((x, 0, 0), (width, width, height))


def add_hedge(builder: MeshBuilder, rng: Generator) -> None:
    length = rng.uniform(*_LENGTH_RANGE)
    profile = np.array([(-0.45, 0), (-0.5, 0.45), (-0.45, 0.9), (0, 1), (0.45, 0.9), (0.5, 0.45), (0.45, 0)])
    ring_count = int(length / 0.5) + 1
    roughness = rng.uniform(0.02, 0.18)
    rings = np.empty((ring_count, len(profile), 3))
    rings[..., 0] = np.linspace(-length / 2, length / 2, ring_count)[:, None]
    rings[..., 1:] = (
        profile
        * rng.uniform((0.5, 0.6), (1.6, 2.4))
        * rng.uniform(1 - roughness, 1 + roughness, (ring_count, len(profile), 2))
    )
    builder.add_mesh(make_loft(rings, Material.FOLIAGE))


def add_mesh_fence(builder: MeshBuilder, rng: Generator) -> None:
    length = rng.uniform(*_LENGTH_RANGE)
    height = rng.uniform(1, 2.4)
    builder.add_panel((-length / 2, 0, 0.05), (length / 2, 0, height), Material.GRID)
    _add_posts(builder, length, rng.uniform(2, 3.5), height + 0.05, rng.uniform(0.04, 0.09))
    if rng.random() < 0.3:
        builder.add_block(ORIGIN, (length, 0.25, rng.uniform(0.2, 0.7)))


def add_picket_fence(builder: MeshBuilder, rng: Generator) -> None:
    length = rng.uniform(*_LENGTH_RANGE)
    height = rng.uniform(0.7, 1.8)
    spacing = rng.uniform(0.11, 0.2)
    width = spacing * rng.uniform(0.2, 0.8)
    for x in np.arange(-length / 2, length / 2 - width, spacing):
        builder.add_panel((x, 0.05, 0.05), (x + width, 0.05, height))
    for z in (0.2 * height, 0.8 * height):
        builder.add_block((0, 0.02, z), (length, 0.04, 0.07))
    _add_posts(builder, length, 2.2, height + 0.05, rng.uniform(0.08, 0.3))


def add_railing(builder: MeshBuilder, rng: Generator) -> None:
    length = rng.uniform(*_LENGTH_RANGE)
    height = rng.uniform(0.7, 1.25)
    _add_posts(builder, length, rng.uniform(1, 2.2), height, rng.uniform(0.04, 0.1))
    for z in np.linspace(height, 0, rng.integers(1, 5), endpoint=False):
        builder.add_rod((-length / 2, 0, z), (length / 2, 0, z), 0.028)
    if rng.random() < 0.4:
        builder.add_panel((-length / 2, 0, 0.15), (length / 2, 0, height), Material.GRID)


def add_guard_rail(builder: MeshBuilder, rng: Generator) -> None:
    length = rng.uniform(*_LENGTH_RANGE)
    height = rng.uniform(0.65, 0.9)
    _add_posts(builder, length, rng.uniform(1.5, 4), height, 0.1)
    profile = np.array([(0.05, -0.15), (0.13, -0.07), (0.05, 0), (0.05, -0.31), (0.13, -0.24)]) + np.array([0, height])
    builder.add_extrusion(profile, "x", -length / 2, length / 2)


def add_jersey_barrier(builder: MeshBuilder, rng: Generator) -> None:
    length = rng.uniform(*_LENGTH_RANGE)
    profile = np.array([(-0.3, 0), (-0.13, 0.35), (-0.08, 1), (0.08, 1), (0.13, 0.35), (0.3, 0)])
    builder.add_extrusion(
        np.vstack([(0, 0), profile]) * rng.uniform((0.9, 0.7), (1.3, 1.2)), "x", -length / 2, length / 2
    )


def add_water_filled_barrier(builder: MeshBuilder, rng: Generator) -> None:
    unit_length = rng.uniform(1, 2)
    size = (unit_length - 0.06, rng.uniform(0.4, 0.55), rng.uniform(0.6, 1.1))
    has_fence = rng.random() < 0.25
    for x in np.arange(rng.integers(3, 5)) * unit_length:
        builder.add_block((x, 0, 0), (size[0], size[1], 0.2))
        builder.add_rounded_block((x, 0, 0.2), (size[0], 0.55 * size[1], size[2] - 0.2))
        if has_fence:
            builder.add_panel((x - size[0] / 2, 0, size[2]), (x + size[0] / 2, 0, 2), Material.GRID)


def add_low_wall(builder: MeshBuilder, rng: Generator) -> None:
    size = (rng.uniform(*_LENGTH_RANGE), rng.uniform(0.2, 0.6), rng.uniform(0.3, 1.4))
    builder.add_block(ORIGIN, size)
    if rng.random() < 0.4:
        _add_posts(builder, size[0], 2.5, size[2] + rng.uniform(0.1, 0.9), size[1] + 0.08)


def add_high_wall(builder: MeshBuilder, rng: Generator) -> None:
    size = (rng.uniform(*_LENGTH_RANGE), rng.uniform(0.2, 0.5), rng.uniform(1.6, 4))
    builder.add_block(ORIGIN, size)
    if rng.random() < 0.5:
        _add_posts(builder, size[0], 3, size[2] + 0.1, size[1] + 0.2)


def add_hoarding(builder: MeshBuilder, rng: Generator) -> None:
    length = rng.uniform(*_LENGTH_RANGE)
    height = rng.uniform(1.8, 2.6)
    builder.add_block(
        (0, 0.05, rng.uniform(0, 0.2)),
        (length, 0.03, height),
        Material.PAINT if rng.random() < 0.5 else Material.DIFFUSE,
    )
    for x in np.arange(0.2 - length / 2, length / 2, 2.2):
        builder.add_rod((x, -0.8, 0.1), (x, 0, 0.8 * height), 0.035)
        builder.add_block((x, -0.3, 0), (0.22, 1.1, 0.14))


KINDS = (
    add_hedge,
    add_mesh_fence,
    add_picket_fence,
    add_railing,
    add_guard_rail,
    add_jersey_barrier,
    add_water_filled_barrier,
    add_low_wall,
    add_high_wall,
    add_hoarding,
)
