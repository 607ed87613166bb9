"""Triangle meshes, their surface materials, and the assets that scenes are composed of."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..utils.types import Array


class Material(IntEnum):
    """How a surface returns a laser pulse. Scenes draw each material's parameters per instance."""

    DIFFUSE = 0  # concrete, wood, plastic, skin
    PAINT = 1  # glossy: dark paint returns nothing at a grazing angle
    GLASS = 2  # most rays pass through
    FOLIAGE = 3  # some rays pass through, and returns scatter behind the surface
    GRID = 4  # wire mesh, spokes, railings: about half of the rays pass through
    RUBBER = 5  # black and matte: frequent dropout
    UPPER_CLOTHING = 6
    LOWER_CLOTHING = 7
    HAIR = 8


class Mesh(NamedTuple):
    """Triangles are two-sided, so their winding is irrelevant and a mesh need not be closed."""

    vertices: Array  # (V, 3) float32, meters
    faces: Array  # (F, 3) int32
    materials: Array  # (F,) uint8


class Asset(NamedTuple):
    """A mesh that stands on z = 0 and faces +x, with the center of its box (or of its bounds) over the origin."""

    mesh: Mesh
    class_name: str = ""  # empty for background
    box: Array | None = None  # (7,) label, if it has a class


def make_mesh(vertices: ArrayLike, faces: ArrayLike, material: Material = Material.DIFFUSE) -> Mesh:
    triangles = np.asarray(faces, np.int32).reshape(-1, 3)
    return Mesh(np.asarray(vertices, np.float32).reshape(-1, 3), triangles, np.full(len(triangles), material, np.uint8))


def merge_meshes(meshes: Sequence[Mesh]) -> Mesh:
    offsets = np.cumsum([0, *(len(mesh.vertices) for mesh in meshes[:-1])], dtype=np.int32)
    return Mesh(
        np.concatenate([mesh.vertices for mesh in meshes]),
        np.concatenate([mesh.faces + offset for mesh, offset in zip(meshes, offsets, strict=True)]),
        np.concatenate([mesh.materials for mesh in meshes]),
    )


def transform_mesh(mesh: Mesh, matrix: ArrayLike | None = None, translation: ArrayLike = (0, 0, 0)) -> Mesh:
    """Return `mesh` with each vertex v replaced by `matrix @ v + translation`."""
    vertices = mesh.vertices if matrix is None else mesh.vertices @ np.asarray(matrix).T
    return mesh._replace(vertices=(vertices + np.asarray(translation)).astype(np.float32))
