"""Casts rays from one origin against posed instances of meshes.

It is written in Numba instead of on Embree because training casts a new scene for every sample, on machines that
have only the inference dependencies; instancing also saves building a hierarchy per scene.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..utils.jit import kernel
from ..utils.types import Array
from .bvh import STACK_SIZE, BvhForest, trace_ray

NO_INSTANCE = -1
_BIN_COUNT = 512  # of azimuth


class Instances(NamedTuple):
    """A mesh is scaled, turned about z, then moved. A negative y scale mirrors it."""

    assets: Array  # (I,) int64
    positions: Array  # (I, 3)
    yaws: Array  # (I,)
    scales: Array  # (I, 3)

    def select_rows(self, rows: Array) -> Instances:
        return Instances(*(values[rows] for values in self))


class Hits(NamedTuple):
    distances: Array  # (R,) float32
    instances: Array  # (R,) int32: NO_INSTANCE where a ray reached its initial distance
    materials: Array  # (R,) uint8
    cosines: Array  # (R,) float32, of the angle of incidence


@kernel
def _get_azimuth_bin(x: float, y: float) -> int:
    """Bin the diamond angle, which increases with the azimuth and needs no trigonometry."""
    ratio = y / (abs(x) + abs(y) + 1e-20)
    return int((ratio + 1 if x >= 0 else 3 - ratio) * (_BIN_COUNT / 4)) % _BIN_COUNT


@kernel
def _cast_rays(
    forest: BvhForest, frames: Array, roots: Array, extents: Array, transmittances: Array,
    directions: Array, seed: int, hits: Hits,
) -> None:  # fmt: skip
    """Trace each ray through the instances of its azimuth bin, which are sorted by minimum distance.

    A row of `frames` is the origin in the instance's axes, the cosine and sine of its yaw, and its inverse scales.
    A row of `extents` bounds the instance: minimum distance, then minimum and maximum of direction z and of azimuth.
    """
    members = np.empty((_BIN_COUNT, len(roots)), np.int16)
    member_counts = np.zeros(_BIN_COUNT, np.int32)
    for instance in range(len(roots)):
        start, end = extents[instance, 3], extents[instance, 4]
        first_bin = _get_azimuth_bin(math.cos(start), math.sin(start))
        bin_count = (_get_azimuth_bin(math.cos(end), math.sin(end)) - first_bin) % _BIN_COUNT + 1
        for step in range(bin_count if end - start < math.pi else _BIN_COUNT):
            bin_index = (first_bin + step) % _BIN_COUNT
            members[bin_index, member_counts[bin_index]] = instance
            member_counts[bin_index] += 1
    _, bounds, links, triangles, materials = forest
    distances, hit_instances, hit_materials, cosines = hits
    stack = np.empty(STACK_SIZE, np.int32)
    for ray in range(len(directions)):
        x, y, z = directions[ray, 0], directions[ray, 1], directions[ray, 2]
        bin_index = _get_azimuth_bin(x, y)
        for slot in range(member_counts[bin_index]):
            index = members[bin_index, slot]
            if extents[index, 0] > distances[ray]:
                break
            if not extents[index, 1] <= z <= extents[index, 2]:
                continue
            cos, sin = frames[index, 3], frames[index, 4]
            origin = frames[index, 0], frames[index, 1], frames[index, 2]
            local = (x * cos + y * sin) * frames[index, 5], (y * cos - x * sin) * frames[index, 6], z * frames[index, 7]
            distance, triangle, cosine = trace_ray(
                bounds, links, triangles, materials, roots[index], origin, local, distances[ray],
                transmittances, index, seed + ray, stack,
            )  # fmt: skip
            if triangle >= 0:
                distances[ray] = distance
                hit_instances[ray] = index
                hit_materials[ray] = materials[triangle]
                cosines[ray] = cosine


def _compute_extents(bounds: Array, instances: Instances, local_origins: Array) -> Array:
    """Return the `extents` of `_cast_rays`, from the meshes' (I, 6) bounds and the origin in each instance's axes."""
    corners = bounds.reshape(-1, 2, 3) * instances.scales[:, None] - local_origins[:, None]
    lower = corners.min(1)
    upper = corners.max(1)
    nearest = np.hypot(*np.maximum(np.maximum(lower, -upper), 0)[:, :2].T)
    farthest = np.hypot(*np.maximum(-lower, upper)[:, :2].T)
    min_z = np.sin(np.arctan2(lower[:, 2], np.where(lower[:, 2] < 0, nearest, farthest)))
    max_z = np.sin(np.arctan2(upper[:, 2], np.where(upper[:, 2] > 0, nearest, farthest)))
    outline = (corners[:, :, None, 0] + 1j * corners[:, None, :, 1]).reshape(-1, 4)
    center = outline.mean(1)
    angles = np.angle(outline * center.conj()[:, None])
    azimuth = np.angle(center) + instances.yaws
    end = np.where(nearest > 0, angles.max(1), 2 * math.pi)
    return np.column_stack([nearest, min_z, max_z, azimuth + angles.min(1), azimuth + end]).astype(np.float32)


def cast_rays(
    forest: BvhForest,
    instances: Instances,
    transmittances: Array,
    origin: Array,
    directions: Array,
    max_distances: Array,
    seed: int,
) -> Hits:
    """Return the first hit of each unit direction (R, 3) within its entry of `max_distances`.

    `transmittances` (I, materials) is the probability that a ray passes through a triangle.
    """
    offsets = origin - instances.positions
    planar = (offsets[:, 0] + 1j * offsets[:, 1]) * np.exp(-1j * instances.yaws)
    local_origins = np.column_stack([planar.real, planar.imag, offsets[:, 2]])
    roots = forest.roots[instances.assets]
    extents = _compute_extents(forest.bounds[roots], instances, local_origins)
    frames = np.column_stack(
        [local_origins / instances.scales, np.cos(instances.yaws), np.sin(instances.yaws), 1 / instances.scales]
    )
    order = extents[:, 0].argsort()
    ray_count = len(directions)
    hits = Hits(
        max_distances.astype(np.float32),
        np.full(ray_count, NO_INSTANCE, np.int32),
        np.zeros(ray_count, np.uint8),
        np.ones(ray_count, np.float32),
    )
    inputs = frames[order].astype(np.float32), roots[order], extents[order], transmittances[order].astype(np.float32)
    _cast_rays(forest, *inputs, np.ascontiguousarray(directions, np.float32), seed, hits)
    return hits._replace(instances=np.append(order, NO_INSTANCE)[hits.instances])
