"""Bounding volume hierarchies over triangles, and their traversal."""

from __future__ import annotations

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from ..utils.jit import kernel
from ..utils.types import Array
from .meshes import Mesh

STACK_SIZE = 96
_LEAF_SIZE = 4
_BALANCED_DEPTH = 40  # from this depth on, nodes split at the median, which bounds the depth below `STACK_SIZE`


class BvhForest(NamedTuple):
    """One hierarchy per mesh, in shared arrays. A node's children are adjacent."""

    roots: Array  # (meshes,) int32
    bounds: Array  # (nodes, 6) float32: minimum, then maximum
    links: Array  # (nodes, 2) int32: first triangle and triangle count; or first child and -1 - split axis
    triangles: Array  # (triangles, 9) float32: a vertex and two edges
    materials: Array  # (triangles,) uint8


@kernel
def _accumulate_areas(lower: Array, upper: Array, order: Array, extent: Array, areas: Array) -> None:
    """Write the half surface area of the bounds of each prefix of `order`, and the bounds of all to `extent`."""
    for axis in range(3):
        extent[axis] = np.inf
        extent[3 + axis] = -np.inf
    for index in range(len(order)):
        for axis in range(3):
            extent[axis] = min(extent[axis], lower[order[index], axis])
            extent[3 + axis] = max(extent[3 + axis], upper[order[index], axis])
        dx = extent[3] - extent[0]
        dy = extent[4] - extent[1]
        areas[index] = dx * dy + (dx + dy) * (extent[5] - extent[2])


@kernel
def _build_hierarchy(lower: Array, upper: Array, orders: Array) -> tuple[Array, Array]:
    """Split top-down by the surface area heuristic, sweeping the three presorted `orders` (Wald 2007).

    `lower` and `upper` bound each triangle. On return, `orders[0]` is the triangle order of the leaves.
    """
    count = len(lower)
    bounds = np.empty((2 * count, 6), np.float32)
    links = np.empty((2 * count, 2), np.int32)
    depths = np.zeros(2 * count, np.int32)
    prefix_areas = np.empty(count, np.float32)
    suffix_areas = np.empty(count, np.float32)
    is_left = np.empty(count, np.bool_)
    scratch = np.empty(count, np.int32)
    links[0, 0] = 0
    links[0, 1] = count
    node_count = 1
    node = 0
    while node < node_count:
        start = links[node, 0]
        size = links[node, 1]
        best_cost = np.inf
        best_axis = 0
        left_size = size // 2
        for axis in range(3 if size > _LEAF_SIZE and depths[node] < _BALANCED_DEPTH else 1):
            order = orders[axis, start : start + size]
            _accumulate_areas(lower, upper, order, bounds[node], prefix_areas)
            if size > _LEAF_SIZE and depths[node] < _BALANCED_DEPTH:
                _accumulate_areas(lower, upper, order[::-1], bounds[node], suffix_areas)
                for split in range(1, size):
                    cost = prefix_areas[split - 1] * split + suffix_areas[size - split - 1] * (size - split)
                    if cost < best_cost:
                        best_cost = cost
                        best_axis = axis
                        left_size = split
        if size > _LEAF_SIZE:
            for index in range(size):
                is_left[orders[best_axis, start + index]] = index < left_size
            for axis in range(3):  # a stable partition keeps each order sorted
                left = 0
                right = left_size
                for index in range(size):
                    triangle = orders[axis, start + index]
                    scratch[left if is_left[triangle] else right] = triangle
                    left += is_left[triangle]
                    right += not is_left[triangle]
                for index in range(size):
                    orders[axis, start + index] = scratch[index]
            links[node_count, 0] = start
            links[node_count, 1] = left_size
            links[node_count + 1, 0] = start + left_size
            links[node_count + 1, 1] = size - left_size
            depths[node_count] = depths[node_count + 1] = depths[node] + 1
            links[node, 0] = node_count
            links[node, 1] = -1 - best_axis
            node_count += 2
        node += 1
    return bounds[:node_count], links[:node_count]


def _build_tree(mesh: Mesh) -> tuple[Array, Array, Array, Array]:
    a, b, c = (mesh.vertices[mesh.faces[:, corner]] for corner in range(3))
    lower = np.minimum(np.minimum(a, b), c)
    upper = np.maximum(np.maximum(a, b), c)
    orders = np.argsort((lower + upper).T, 1).astype(np.int32, order="C")
    bounds, links = _build_hierarchy(lower, upper, orders)
    return bounds.copy(), links.copy(), np.hstack([a, b - a, c - a])[orders[0]], mesh.materials[orders[0]]


def build_forest(meshes: Sequence[Mesh]) -> BvhForest:
    with ThreadPoolExecutor() as executor:
        bounds, links, triangles, materials = zip(*executor.map(_build_tree, meshes), strict=True)
    roots = np.cumsum([0, *map(len, links[:-1])], dtype=np.int32)
    first_triangles = np.cumsum([0, *map(len, triangles[:-1])], dtype=np.int32)
    for tree_links, root, first_triangle in zip(links, roots, first_triangles, strict=True):
        tree_links[:, 0] += np.where(tree_links[:, 1] < 0, root, first_triangle)
    return BvhForest(roots, *map(np.concatenate, (bounds, links, triangles, materials)))


@kernel
def hash_to_unit(first: int, second: int) -> float:
    """Map two integers to a pseudorandom number in [0, 1), with MurmurHash3's finalizer."""
    bits = (first * 0x9E3779B1 + second * 0x7FEB352D) & 0xFFFFFFFF
    bits = ((bits ^ bits >> 16) * 0x85EBCA6B) & 0xFFFFFFFF
    bits = ((bits ^ bits >> 13) * 0xC2B2AE35) & 0xFFFFFFFF
    return (bits ^ bits >> 16) / 2**32


@kernel
def trace_ray(
    bounds: Array, links: Array, triangles: Array, materials: Array, root: int,
    origin: tuple[float, float, float], direction: tuple[float, float, float], max_distance: float,
    transmittances: Array, instance: int, ray_seed: int, stack: Array,
) -> tuple[float, int, float]:  # fmt: skip
    """Return the distance, triangle (or -1) and incidence cosine of the nearest Möller-Trumbore intersection.

    The ray passes through a triangle with probability `transmittances[instance, its material]`.
    """
    ox, oy, oz = origin
    dx, dy, dz = direction
    inverse_x = np.float32(1) / dx
    inverse_y = np.float32(1) / dy
    inverse_z = np.float32(1) / dz
    nearest = -1
    stack[0] = root
    depth = 1
    while depth:
        depth -= 1
        node = stack[depth]
        x0 = (bounds[node, 0] - ox) * inverse_x
        y0 = (bounds[node, 1] - oy) * inverse_y
        z0 = (bounds[node, 2] - oz) * inverse_z
        x1 = (bounds[node, 3] - ox) * inverse_x
        y1 = (bounds[node, 4] - oy) * inverse_y
        z1 = (bounds[node, 5] - oz) * inverse_z
        entry = max(min(x0, x1), min(y0, y1), min(z0, z1), np.float32(0))
        if entry > min(max(x0, x1), max(y0, y1), max(z0, z1), max_distance):
            continue
        first = links[node, 0]
        count = links[node, 1]
        if count < 0:  # visit the nearer child first
            is_reversed = (dx if count == -1 else dy if count == -2 else dz) < 0
            stack[depth] = first + (not is_reversed)
            stack[depth + 1] = first + is_reversed
            depth += 2
        for index in range(first, first + count):
            ux, uy, uz = triangles[index, 3], triangles[index, 4], triangles[index, 5]
            vx, vy, vz = triangles[index, 6], triangles[index, 7], triangles[index, 8]
            px, py, pz = dy * vz - dz * vy, dz * vx - dx * vz, dx * vy - dy * vx
            sx, sy, sz = ox - triangles[index, 0], oy - triangles[index, 1], oz - triangles[index, 2]
            qx, qy, qz = sy * uz - sz * uy, sz * ux - sx * uz, sx * uy - sy * ux
            scale = np.float32(1) / (ux * px + uy * py + uz * pz)
            u = (sx * px + sy * py + sz * pz) * scale
            v = (dx * qx + dy * qy + dz * qz) * scale
            distance = (vx * qx + vy * qy + vz * qz) * scale
            is_hit = (u >= 0) & (v >= 0) & (u + v <= 1) & (distance > 0) & (distance < max_distance)
            if is_hit and hash_to_unit(ray_seed, index) >= transmittances[instance, materials[index]]:
                max_distance = distance
                nearest = index
    if nearest < 0:
        return max_distance, nearest, 0.0
    nx = triangles[nearest, 4] * triangles[nearest, 8] - triangles[nearest, 5] * triangles[nearest, 7]
    ny = triangles[nearest, 5] * triangles[nearest, 6] - triangles[nearest, 3] * triangles[nearest, 8]
    nz = triangles[nearest, 3] * triangles[nearest, 7] - triangles[nearest, 4] * triangles[nearest, 6]
    norms = math.sqrt((nx * nx + ny * ny + nz * nz) * (dx * dx + dy * dy + dz * dz))
    return max_distance, nearest, abs(nx * dx + ny * dy + nz * dz) / norms
