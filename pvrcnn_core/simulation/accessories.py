"""What people carry, push, sit on and lean on. Each function returns meshes in the frame of the posed person."""

# ruff: noqa: RUF005 (`array + (x, y, z)` is vector addition)

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from ..utils.types import Array
from .body_model import Bone, load_body_model
from .meshes import Material, Mesh, make_mesh
from .primitives import get_loft_faces, get_unit_circle, make_box, make_cylinder, make_ellipsoid, make_loft
from .skeleton import SIDES, Skeleton, make_orientation

_ROUNDED_SQUARE = np.array([(1, 0.6), (0.6, 1), (-0.6, 1), (-1, 0.6), (-1, -0.6), (-0.6, -1), (0.6, -1), (1, -0.6)]) / 2
_CORNERS = ((1, 1), (1, -1), (-1, -1), (-1, 1))


def make_tube(points: Sequence[ArrayLike], radius: float = 0.013, material: Material = Material.PAINT) -> list[Mesh]:
    return [make_cylinder(start, end, radius, material, segment_count=4) for start, end in pairwise(points)]


def make_soft_box(center: ArrayLike, size: ArrayLike, material: Material = Material.DIFFUSE) -> Mesh:
    """Return a cuboid with beveled edges."""
    rings = np.empty((4, len(_ROUNDED_SQUARE), 3))
    rings[..., :2] = np.array([0.75, 1, 1, 0.65])[:, None, None] * _ROUNDED_SQUARE
    rings[..., 2] = np.array([-0.5, -0.35, 0.25, 0.5])[:, None]
    return make_loft(rings * np.asarray(size) + center, material)


def make_solid_wheel(x: float, y: float, radius: float, width: float = 0.035) -> Mesh:
    return make_cylinder((x, y - width / 2, radius), (x, y + width / 2, radius), radius, Material.RUBBER)


def make_spoked_wheel(x: float, y: float, radius: float, tire_width: float) -> list[Mesh]:
    """Return a tire, and spokes as thin triangles: they cover too little of the disk for `Material.GRID`."""
    circle = np.insert(get_unit_circle(14), 1, 0, axis=1)
    rim_radius = radius - tire_width - 0.015
    profile = ((rim_radius, 0), (radius, tire_width / 2), (radius, -tire_width / 2), (rim_radius, 0))
    rings = np.array([circle * ring_radius + (x, y + offset, radius) for ring_radius, offset in profile])
    rings[..., 2] -= rings[..., 2].min()
    rim = rings[0]
    spokes = np.stack([np.broadcast_to(rim.mean(axis=0), rim.shape), rim, 0.92 * rim + 0.08 * np.roll(rim, 1, 0)], 1)
    return [
        make_mesh(rings, get_loft_faces(*rings.shape[:2], False), Material.RUBBER),
        make_mesh(spokes, np.arange(3 * len(rim)), Material.PAINT),
    ]


def make_backpack(rng: np.random.Generator, skeleton: Skeleton) -> Mesh:
    body = skeleton.body
    size = rng.uniform((0.11, 0.26, 0.34), (0.26, 0.36, 0.56)) * skeleton.scale**0.7
    back = body.vertices[load_body_model().regions == Bone.CHEST, 0].min()
    top = body.joints[Bone.NECK, 2] - rng.uniform(0, 0.12) * skeleton.scale
    return skeleton.attach_mesh(Bone.CHEST, make_soft_box((back - size[0] / 2 + 0.01, 0, top - size[2] / 2), size))


def make_shoulder_bag(rng: np.random.Generator, skeleton: Skeleton, side: int) -> Mesh:
    size = rng.uniform((0.2, 0.07, 0.16), (0.4, 0.15, 0.34)) * skeleton.scale
    offset = (rng.uniform(-0.12, 0.04), side * 0.23, rng.uniform(0, 0.2))
    return make_soft_box(skeleton.transform_point(Bone.PELVIS, offset), size)


def make_hand_bag(rng: np.random.Generator, skeleton: Skeleton, side: int) -> Mesh:
    palm = skeleton.get_palm(side)
    size = rng.uniform((0.25, 0.08, 0.25), (0.48, 0.2, 0.45)) * skeleton.scale
    return make_soft_box(palm + (0, side * 0.03, -0.06 - size[2] / 2), size)


def make_umbrella(rng: np.random.Generator, skeleton: Skeleton, side: int) -> list[Mesh]:
    apex = skeleton.transform_point(Bone.HEAD, rng.uniform((-0.05, -0.1, 0.42), (0.2, 0.1, 0.58)))
    radius = rng.uniform(0.42, 0.6) * skeleton.scale**0.7
    circle = np.pad(get_unit_circle(8), ((0, 0), (0, 1)))
    rings = np.array([circle * fraction - (0, 0, 0.42 * fraction**2) for fraction in (0.01, 0.4, 0.75, 1)]) * radius
    canopy = make_loft(rings @ make_orientation(*rng.normal(0, 8, 2)).T + apex, capped=False)
    return [canopy, *make_tube([skeleton.get_palm(side), apex], 0.007)]


def make_seat(rng: np.random.Generator, kind: str, height: float, back_x: float, depth: float) -> list[Mesh]:
    """Return a "chair", "office_chair", "stool", "bench" or "block" whose seat starts at x = `back_x`."""
    is_wide = kind in ("bench", "block")
    width = rng.uniform(1.0, 2.2) if is_wide else rng.uniform(0.38, 0.52)
    x = back_x + depth / 2
    y = rng.uniform(-1, 1) * (width / 2 - 0.3) if is_wide else 0
    if kind == "block":
        parts = [make_box((x, y, height / 2), (depth, width, height))]
    else:
        parts = [make_box((x, y, height - 0.025), (depth, width, 0.05))]
    if kind == "office_chair":
        parts += make_tube([(x, 0, 0.08), (x, 0, height)], 0.03)
        for foot_x, foot_y in get_unit_circle(5) * 0.31:
            parts += make_tube([(x, 0, 0.1), (x + foot_x, foot_y, 0.03)], 0.022)
    elif kind != "block":
        for sign_x, sign_y in _CORNERS:
            corner = (x + sign_x * (depth / 2 - 0.03), y + sign_y * (width / 2 - 0.03))
            parts += make_tube([(*corner, 0), (*corner, height)], 0.035 if is_wide else 0.017)
    if kind in ("chair", "office_chair") or (is_wide and rng.random() < 0.55):
        top = height + rng.uniform(0.33, 0.7 if kind == "office_chair" else 0.48)
        panel = (top - height) * rng.uniform(0.45, 1)
        parts.append(make_box((back_x - 0.05, y, top - panel / 2), (0.04, width, panel), rotation=make_orientation(-9)))
        for side in SIDES:
            edge = y + side * width / 2
            parts += make_tube([(back_x, edge, height), (back_x - 0.06, edge, top - panel / 2)])
    return parts


def make_wheelchair(rng: np.random.Generator, height: float, scale: float, footrest: Array) -> list[Mesh]:
    """Return a manual or a powered wheelchair under hips at x = 0, with its seat at `height`."""
    half_width = rng.uniform(0.21, 0.25) * scale**0.6
    back_x = -0.17 * scale
    front_x = 0.3 * scale
    is_powered = rng.random() < 0.3
    top = height + rng.uniform(0.3, 0.75 if is_powered else 0.45) * scale
    parts = [
        make_box(((back_x + front_x) / 2, 0, height - 0.035), (front_x - back_x, 2 * half_width, 0.07)),
        make_box((back_x, 0, (height + top) / 2), (0.1 if is_powered else 0.03, 2 * half_width, top - height)),
        make_box(footrest, (0.2 * scale, 1.6 * half_width, 0.02), Material.RUBBER),
    ]
    if is_powered:
        parts.append(make_soft_box((0, 0, height / 2), (0.62, 1.8 * half_width, height - 0.14), Material.PAINT))
    for side in SIDES:
        y = side * half_width
        if is_powered:
            parts.append(make_solid_wheel(back_x / 2, y + side * 0.05, 0.17, 0.08))
        else:
            parts += make_spoked_wheel(back_x / 2, y + side * 0.06, 0.3 * scale**0.4, 0.035)
        parts.append(make_solid_wheel(front_x + 0.03, y, 0.08))
        parts += make_tube([(back_x - 0.14, y, top), (back_x, y, top), (back_x, y, 0.25), (front_x, y, 0.18)])
        parts += make_tube([(front_x, y, 0.16), (front_x, y, height), footrest + (0, 0.8 * y, 0)])
        parts.append(make_box((0.02, y, height + 0.2 * scale), (0.34 * scale, 0.05, 0.04), Material.RUBBER))
    return parts


def make_pram(rng: np.random.Generator, handle: Array) -> list[Mesh]:
    x = handle[0]
    length = rng.uniform(0.7, 0.95)
    half_width = rng.uniform(0.22, 0.3)
    radius = rng.uniform(0.08, 0.15)
    parts = make_tube([handle + (0, half_width, 0), handle - (0, half_width, 0)])
    for y in (half_width, -half_width):
        parts += make_tube([handle + (0, y, 0), (x + length, y, radius), (x + 0.22, y, radius), (x + 0.4, y, 0.6)])
        parts += [make_solid_wheel(wheel_x, y, radius) for wheel_x in (x + 0.22, x + length)]
    center = np.array([x + 0.12 + length / 2, 0, rng.uniform(0.5, 0.7)])
    parts.append(make_ellipsoid(center, (0.85, 1.9 * half_width, 0.34), rotation=make_orientation(rng.uniform(0, 45))))
    parts.append(make_ellipsoid(center + (-0.18, 0, 0.24), (0.45, 1.9 * half_width, 0.42)))
    return parts


def make_trolley(rng: np.random.Generator, handle: Array) -> list[Mesh]:
    """Return a shopping trolley or a loaded platform cart."""
    x, _, height = handle
    length = rng.uniform(0.7, 1.05)
    width = rng.uniform(0.46, 0.62)
    parts = make_tube([handle + (0, width / 2, 0), handle - (0, width / 2, 0)], 0.017)
    for y in (width / 2, -width / 2):
        parts += make_tube([handle + (0, y, 0), (x + 0.12, y, 0.14), (x + length, y, 0.14)])
        parts += [make_solid_wheel(wheel_x, y, 0.06) for wheel_x in (x + 0.15, x + length)]
    center_x = x + 0.1 + length / 2
    if rng.random() < 0.5:
        return [*parts, make_box((center_x, 0, 0.73 * height), (length, width, 0.45 * height), Material.GRID)]
    load_height = rng.uniform(0.04, 1.0)
    return [*parts, make_box((center_x, 0, 0.15 + load_height / 2), (length, width, load_height))]


def make_pallet_jack(rng: np.random.Generator, handle: Array) -> list[Mesh]:
    x = handle[0] + rng.uniform(0.35, 0.65)
    parts = make_tube([handle + (0, 0.14, 0), handle - (0, 0.14, 0)], 0.018) + make_tube([handle, (x, 0, 0.3)], 0.022)
    parts.append(make_soft_box((x + 0.05, 0, 0.22), (0.24, 0.42, 0.44), Material.PAINT))
    parts += [make_box((x + 0.72, side * 0.19, 0.06), (1.15, 0.16, 0.07), Material.PAINT) for side in SIDES]
    if rng.random() < 0.7:
        height = rng.uniform(0.14, 1.6)
        parts.append(make_box((x + 0.8, 0, 0.05 + height / 2), (1.2, rng.uniform(0.8, 1.0), height)))
    return parts


def make_suitcase(rng: np.random.Generator, handle: Array) -> list[Mesh]:
    """Return a suitcase that rolls behind `handle`."""
    tilt = rng.uniform(25, 45)
    rotation = make_orientation(tilt)
    wheels = handle - rotation[:, 2] * (handle[2] - 0.03) / rotation[2, 2]
    size = rng.uniform((0.19, 0.34, 0.48), (0.3, 0.48, 0.72))
    size[2] = min(size[2], 0.8 * handle[2])
    case = make_box(wheels + rotation @ (size * (-0.5, 0, 0.5)), size, rotation=rotation)
    return [case, *make_tube([handle, wheels])]


def make_walker(rng: np.random.Generator, handle: Array) -> list[Mesh]:
    """Return a walking frame or a rollator whose grips are beside `handle`."""
    x, _, height = handle
    has_wheels = rng.random() < 0.6
    parts = make_tube([(x + 0.22, 0.25, 0.8 * height), (x + 0.22, -0.25, 0.8 * height)])
    for y in (0.25, -0.25):
        parts += make_tube([(x - 0.15, y, 0), (x - 0.05, y, height), (x + 0.18, y, height), (x + 0.38, y, 0)], 0.015)
        if has_wheels:
            parts += [make_solid_wheel(wheel_x, y, 0.09) for wheel_x in (x - 0.15, x + 0.38)]
    if has_wheels:
        parts.append(make_box((x + 0.18, 0, 0.6 * height), (0.24, 0.44, rng.uniform(0.04, 0.2))))
    return parts
