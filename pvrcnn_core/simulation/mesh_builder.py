"""A collector of primitives that are positioned by their base, as furniture and vehicle parts are measured."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from ..utils.types import Array
from .meshes import Material, Mesh, make_mesh
from .primitives import get_unit_circle, get_unit_sphere_rings, make_box, make_cylinder, make_loft

Vector: TypeAlias = "Sequence[float] | Array"

ORIGIN = (0.0, 0.0, 0.0)
CORNER_SIGNS = ((1, 1), (-1, 1), (-1, -1), (1, -1))
_CHAMFERED_SQUARE = np.array([(1, 0), (0, 1), (0, 1), (1, 0), (1, 0), (0, 1), (0, 1), (1, 0)])


class MeshBuilder:
    """Accumulates `parts`. A `base` is the center of a part's bottom face; lengths are in meters."""

    def __init__(self) -> None:
        self.parts: list[Mesh] = []

    def add_mesh(self, mesh: Mesh) -> None:
        self.parts.append(mesh)

    def add_block(self, base: Vector, size: Vector, material: Material = Material.DIFFUSE) -> None:
        self.add_mesh(make_box((base[0], base[1], base[2] + size[2] / 2), size, material))

    def add_rounded_block(
        self, base: Vector, size: Vector, material: Material = Material.DIFFUSE, top_scale: float = 1.0
    ) -> None:
        """Add a block with chamfered vertical and top edges, whose top is `top_scale` times the size of its bottom."""
        chamfer = 0.15 * min(size)
        outline = np.repeat(CORNER_SIGNS, 2, axis=0) * (np.array(size[:2]) / 2 - chamfer * _CHAMFERED_SQUARE[:, ::-1])
        rings = np.empty((3, len(outline), 3))
        rings[..., :2] = outline * np.array([1, top_scale, 0.85 * top_scale])[:, None, None]
        rings[..., 2] = np.array([0, size[2] - chamfer, size[2]])[:, None]
        self.add_mesh(make_loft(rings + base, material))

    def add_post(self, base: Vector, height: float, radius: float, material: Material = Material.DIFFUSE) -> None:
        self.add_revolution(base, [(radius, 0), (radius, height)], material, 6 if radius < 0.06 else 10)

    def add_rod(self, start: ArrayLike, end: ArrayLike, radius: float, material: Material = Material.DIFFUSE) -> None:
        self.add_mesh(make_cylinder(start, end, radius, material, segment_count=4 if radius < 0.06 else 8))

    def add_revolution(
        self, base: Vector, profile: ArrayLike, material: Material = Material.DIFFUSE, segment_count: int = 10
    ) -> None:
        """Add a solid of revolution about a vertical axis, from (radius, height) pairs."""
        points = np.asarray(profile)
        rings = np.empty((len(points), segment_count, 3))
        rings[..., :2] = points[:, 0, None, None] * get_unit_circle(segment_count)
        rings[..., 2] = points[:, 1, None]
        self.add_mesh(make_loft(rings + base, material))

    def add_extrusion(
        self, profile: ArrayLike, axis: str, start: float, end: float, material: Material = Material.DIFFUSE
    ) -> None:
        """Extrude (y, z) pairs along axis "x", or (x, z) pairs along "y". The first point must see all others."""
        points = np.asarray(profile)
        axis_index = "xy".index(axis)
        rings = np.empty((2, len(points), 3))
        rings[..., axis_index] = ((start,), (end,))
        rings[..., 1 - axis_index] = points[:, 0]
        rings[..., 2] = points[:, 1]
        self.add_mesh(make_loft(rings, material))

    def add_panel(self, start: Vector, end: Vector, material: Material = Material.DIFFUSE) -> None:
        """Add one vertical rectangle with the opposite corners `start` and `end`: for partly transparent materials."""
        corners = np.array([start, (end[0], end[1], start[2]), end, (start[0], start[1], end[2])])
        self.add_mesh(make_mesh(corners, [(0, 1, 2), (0, 2, 3)], material))

    def add_blob(
        self, rng: Generator, base: Vector, size: Vector, material: Material = Material.DIFFUSE, roughness: float = 0.15
    ) -> None:
        """Add an ellipsoid whose radii vary by up to the fraction `roughness`, clipped at z = 0."""
        sphere = get_unit_sphere_rings(5, 8)
        rings = (sphere * rng.uniform(1 - roughness, 1 + roughness, (5, 8, 1)) + (0, 0, 0.42)) * size + base
        rings[..., 2] = np.maximum(rings[..., 2], 0)
        self.add_mesh(make_loft(rings, material))

    def add_legs(self, base: Vector, size: Vector, thickness: float, material: Material = Material.DIFFUSE) -> None:
        """Add four square legs inside the corners of a block of `size`."""
        for x_sign, y_sign in CORNER_SIGNS:
            x = base[0] + x_sign * (size[0] - thickness) / 2
            y = base[1] + y_sign * (size[1] - thickness) / 2
            self.add_block((x, y, base[2]), (thickness, thickness, size[2]), material)

    def add_tripod(self, height: float, spread: float, leg_count: int = 3, radius: float = 0.015) -> None:
        """Add legs from a circle of radius `spread` on the ground to the point at `height` over the origin."""
        for x, y in get_unit_circle(leg_count) * spread:
            self.add_rod((x, y, radius), (0, 0, height), radius)

    def add_axle(self, x: float, width: float, radius: float, tire_width: float, segment_count: int = 12) -> None:
        """Add two wheels on the ground, whose outer faces are `width` apart."""
        radii = radius * np.array([1, 1, 0.68])
        rings = np.empty((3, segment_count, 3))
        rings[..., ::2] = radii[:, None, None] * get_unit_circle(segment_count) + (x, radius)
        rings[..., 1] = width / 2 - np.array([tire_width, 0.1 * tire_width, 0])[:, None]
        for side in (-1, 1):
            wheel = make_loft(rings * (1, side, 1), Material.RUBBER)
            wheel.materials[2 - segment_count :] = Material.DIFFUSE  # the outer cap is the rim
            self.add_mesh(wheel)

    def add_casters(self, length: float, width: float, radius: float) -> None:
        for x in (radius - length / 2, length / 2 - radius):
            self.add_axle(x, width, radius, 0.04, segment_count=8)
