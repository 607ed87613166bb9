"""Primitive meshes that assets are assembled from. Lengths are in meters and angles in radians."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from ..utils.types import Array
from .meshes import Asset, Material, Mesh, make_mesh, merge_meshes, transform_mesh

_UNIT_BOX_RINGS = np.array([[(x, y, z) for x, y in ((-1, -1), (1, -1), (1, 1), (-1, 1))] for z in (-1, 1)]) / 2


@cache
def get_loft_faces(ring_count: int, point_count: int, capped: bool = True) -> Array:
    """Return the read-only (F, 3) vertex indices of a loft.

    The sides come first, in the order (ring_count - 1, point_count, 2), then a triangle fan for each cap.
    """
    indices = np.arange(ring_count * point_count).reshape(ring_count, point_count)
    following = np.roll(indices, -1, axis=1)
    sides = np.stack([indices[:-1], following[:-1], following[1:], indices[:-1], following[1:], indices[1:]], axis=-1)
    parts = [sides.reshape(-1, 3)]
    if capped:
        fan = np.column_stack([np.zeros(point_count - 2, int), indices[0, 1:-1], indices[0, 2:]])
        parts += [fan, fan + indices[-1, 0]]
    faces = np.concatenate(parts).astype(np.int32)
    faces.flags.writeable = False
    return faces


@cache
def get_unit_circle(segment_count: int) -> Array:
    """Return `segment_count` read-only (cos, sin) pairs, counterclockwise from +x."""
    angles = np.arange(segment_count) * (2 * np.pi / segment_count)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    circle.flags.writeable = False
    return circle


@cache
def get_unit_sphere_rings(ring_count: int, segment_count: int) -> Array:
    """Return read-only (ring_count, segment_count, 3) rings from bottom to top, of a sphere of diameter 1."""
    latitudes = (np.arange(ring_count) - (ring_count - 1) / 2) * (np.pi / (ring_count - 0.2))
    rings = np.empty((ring_count, segment_count, 3))
    rings[..., :2] = np.cos(latitudes)[:, None, None] * get_unit_circle(segment_count)
    rings[..., 2] = np.sin(latitudes)[:, None]
    rings /= 2 * np.abs(rings).max(axis=(0, 1))
    rings.flags.writeable = False
    return rings


def make_rotation(axis: str, angle: float) -> Array:
    """Return the (3, 3) matrix of a right-handed rotation about `axis`: "x", "y" or "z"."""
    first = ("xyz".index(axis) + 1) % 3
    second = (first + 1) % 3
    matrix = np.eye(3)
    matrix[first, first] = math.cos(angle)
    matrix[second, second] = math.cos(angle)
    matrix[second, first] = math.sin(angle)
    matrix[first, second] = -math.sin(angle)
    return matrix


def make_loft(rings: ArrayLike, material: Material = Material.DIFFUSE, capped: bool = True) -> Mesh:
    """Return the surface through (R, P, 3) closed rings. A cap is correct only for a convex ring."""
    points = np.asarray(rings)
    return make_mesh(points, get_loft_faces(points.shape[0], points.shape[1], capped), material)


def make_box(
    center: ArrayLike, size: ArrayLike, material: Material = Material.DIFFUSE, rotation: Array | None = None
) -> Mesh:
    """Return a cuboid with edge lengths `size`, rotated about its center by the (3, 3) matrix `rotation`."""
    rings = _UNIT_BOX_RINGS * np.asarray(size)
    return make_loft((rings if rotation is None else rings @ rotation.T) + center, material)


def make_cylinder(
    start: ArrayLike,
    end: ArrayLike,
    radius: float,
    material: Material = Material.DIFFUSE,
    end_radius: float | None = None,
    segment_count: int = 8,
) -> Mesh:
    """Return a capped cylinder, or a truncated cone if `end_radius` is given."""
    ends = np.array([start, end], float)
    x, y, z = (ends[1] - ends[0]).tolist()
    horizontal = math.hypot(x, y)
    azimuth = math.atan2(y, x)
    elevation = math.atan2(z, horizontal)
    cosine = math.cos(azimuth)
    sine = math.sin(azimuth)
    basis = ((-sine, cosine, 0), (-math.sin(elevation) * cosine, -math.sin(elevation) * sine, math.cos(elevation)))
    radii = np.array([radius, radius if end_radius is None else end_radius])
    return make_loft(ends[:, None] + radii[:, None, None] * (get_unit_circle(segment_count) @ basis), material)


def make_ellipsoid(
    center: ArrayLike,
    size: ArrayLike,
    material: Material = Material.DIFFUSE,
    rotation: Array | None = None,
    ring_count: int = 5,
    segment_count: int = 8,
) -> Mesh:
    """Return an ellipsoid with diameters `size`, rotated about its center by the (3, 3) matrix `rotation`."""
    rings = get_unit_sphere_rings(ring_count, segment_count) * np.asarray(size)
    return make_loft((rings if rotation is None else rings @ rotation.T) + center, material)


def make_asset(parts: Sequence[Mesh], class_name: str = "", unlabeled_parts: Sequence[Mesh] = ()) -> Asset:
    """Merge the meshes and center the bounds of `parts` in x and y. Heights are kept.

    With a `class_name`, the box extends from z = 0 to the top of `parts` and is tight on them in x and y.
    `unlabeled_parts`, such as mirrors, belong to the mesh and affect neither the center nor the box.
    """
    mesh = merge_meshes([*parts, *unlabeled_parts])
    bounded = mesh.vertices[: sum(len(part.vertices) for part in parts)]
    lower = bounded.min(axis=0)
    upper = bounded.max(axis=0)
    centered = transform_mesh(mesh, translation=(lower + upper) * (-0.5, -0.5, 0))
    if not class_name:
        return Asset(centered)
    length, width, _ = upper - lower
    return Asset(centered, class_name, np.array([0, 0, upper[2] / 2, length, width, upper[2], 0], np.float32))
