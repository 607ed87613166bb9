"""Buildings along x, with a detailed front on both long sides."""

from __future__ import annotations

import numpy as np
from numpy.random import Generator

from ...utils.types import Array
from ..mesh_builder import ORIGIN, MeshBuilder, Vector
from ..meshes import Material

_MAX_BAY_COUNT = 7


def _add_building(
    builder: MeshBuilder, rng: Generator, size: Vector, window_fraction: float, sill_height: float
) -> Array:
    """Add a core behind a grid of piers and spandrels that frames recessed glass. Return each bay's center in x."""
    length, depth, height = size
    bay_count = min(round(length / rng.uniform(2.4, 4.5)), _MAX_BAY_COUNT)
    bay_length = length / bay_count
    floor_count = max(int(height / 3), 1)
    recess = rng.uniform(0.1, 0.4)
    room_depth = min(rng.uniform(0.1, 2), depth / 2 - recess - 0.2)
    builder.add_block(ORIGIN, (length - 0.1, depth - 2 * (recess + room_depth), height))
    pier_length = bay_length * (1 - window_fraction)
    for x in np.linspace((pier_length - length) / 2, (length - pier_length) / 2, bay_count + 1):
        builder.add_block((x, 0, 0), (pier_length, depth, height))
    bay_centers = (np.arange(bay_count) - (bay_count - 1) / 2) * (length - pier_length) / bay_count
    door_x = rng.choice(bay_centers)
    for start, end in ((-length / 2, door_x - 0.55), (door_x + 0.55, length / 2)):
        builder.add_block(((start + end) / 2, 0, 0), (end - start, depth - 0.04, sill_height))
    for floor_top in np.arange(1, floor_count + 1) * height / floor_count:
        bottom = floor_top - 0.7
        builder.add_block((0, 0, bottom), (length, depth - 0.04, min(floor_top + 0.9, height) - bottom))
    for y in (recess - depth / 2, depth / 2 - recess):
        builder.add_panel((-length / 2, y, 0), (length / 2, y, height), Material.GLASS)
        builder.add_block((door_x, y, 0), (1.1, 0.06, 2.1))
        builder.add_post(
            (rng.uniform(-0.45, 0.45) * length, np.sign(y) * (depth / 2 + 0.06), 0), height, 0.05
        )  # a downpipe
    return bay_centers


def _sample_size(rng: Generator, min_height: float = 4, max_height: float = 12) -> Array:
    return rng.uniform((8, 3, min_height), (25, 6, max_height))


def add_house(builder: MeshBuilder, rng: Generator) -> None:
    length, depth, height = size = _sample_size(rng, 4, 8)
    bay_centers = _add_building(builder, rng, size, rng.uniform(0.3, 0.55), rng.uniform(0.8, 1.4))
    profile = [(-depth / 2 - 0.4, height), (depth / 2 + 0.4, height), (0, height + rng.uniform(0.8, 3))]
    builder.add_extrusion(profile, "x", -length / 2, length / 2)
    for x in bay_centers:
        if rng.random() < 0.25:  # a bay window or doorsteps
            builder.add_block(
                (x, 0, 0),
                (
                    rng.uniform(1.2, 2.2),
                    depth + rng.uniform(0.8, 1.8),
                    rng.uniform(0.2, 0.8) if rng.random() < 0.5 else rng.uniform(2.4, 3.5),
                ),
            )


def add_apartment_block(builder: MeshBuilder, rng: Generator) -> None:
    size = _sample_size(rng, 6)
    bay_centers = _add_building(builder, rng, size, rng.uniform(0.35, 0.7), rng.uniform(0.9, 1.7))
    balcony_size = rng.uniform((1.8, 1.2, 0.2), (2.6, 2, 1.1)) + np.array([0, size[1], 0])
    for x in bay_centers[:: rng.integers(1, 4)]:
        for z in np.arange(3, size[2] - 2, 3):
            builder.add_block((x, 0, z), balcony_size)


def add_shop_front(builder: MeshBuilder, rng: Generator) -> None:
    size = _sample_size(rng)
    for x in _add_building(builder, rng, size, rng.uniform(0.7, 0.9), rng.uniform(0.1, 0.6)):
        if rng.random() < 0.5:  # an awning
            extent = size[1] / 2 + rng.uniform(0.5, 1)
            z = rng.uniform(2.1, 2.7)
            builder.add_extrusion(
                [(-extent, z), (extent, z), (size[1] / 2, z + 0.6), (-size[1] / 2, z + 0.6)], "x", x - 1.2, x + 1.2
            )


def add_colonnade(builder: MeshBuilder, rng: Generator) -> None:
    length, depth, height = size = _sample_size(rng)
    arcade_depth = rng.uniform(0.7, 1)
    radius = rng.uniform(0.12, 0.35)
    arcade_height = rng.uniform(2.8, 3.8)
    for x in _add_building(builder, rng, size, rng.uniform(0.5, 0.9), rng.uniform(0.1, 0.9)):
        for side in (-1, 1):
            builder.add_post((x, side * (depth / 2 + arcade_depth - radius), 0), arcade_height, radius)
    builder.add_block(
        (0, 0, arcade_height), (length, depth + 2 * arcade_depth, (height - arcade_height) * rng.uniform(0.1, 1))
    )


def add_industrial_hall(builder: MeshBuilder, rng: Generator) -> None:
    length, depth, height = size = _sample_size(rng, 4, 9)
    builder.add_block(ORIGIN, size, Material.PAINT if rng.random() < 0.3 else Material.DIFFUSE)
    for x in np.arange(0.3 - length / 2, length / 2 - 0.3, rng.uniform(2, 6)):
        builder.add_block((x, 0, 0), (rng.uniform(0.2, 0.5), depth + 0.3, height))
    if rng.random() < 0.5:  # a loading dock
        builder.add_block((rng.uniform(-0.2, 0.2) * length, 0, 0), (rng.uniform(2, 4.5), depth + 2, 1.15))


KINDS = (add_house, add_apartment_block, add_shop_front, add_colonnade, add_industrial_hall)
