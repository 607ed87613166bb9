"""Clothing, hair and headwear: displacement of the skin, and convex shells where fabric hangs free of it."""

# ruff: noqa: RUF005 (`array + (x, y, z)` is vector addition)

from __future__ import annotations

import numpy as np
from scipy.spatial import ConvexHull

from ..utils.types import Array
from .body_model import Body, Bone, load_body_model, sum_weights
from .meshes import Material, Mesh, make_mesh
from .primitives import make_box, make_cylinder, make_ellipsoid
from .skeleton import Skeleton

# name: (probability, range of the thickness in meters)
_TOPS = {
    "shirt": (0.34, (0.003, 0.012)),
    "jacket": (0.38, (0.012, 0.028)),
    "padded_jacket": (0.15, (0.028, 0.05)),
    "long_coat": (0.13, (0.016, 0.038)),
}
_HEADWEAR = {"none": 0.68, "cap": 0.08, "beanie": 0.07, "brimmed_hat": 0.04, "hood": 0.07, "helmet": 0.06}
_DECIMATION_MARGIN = 0.002  # meters: the decimated surface lies inside the skin
_TORSO = (Bone.PELVIS, Bone.ABDOMEN, Bone.CHEST)
_THIGHS = (Bone.LEFT_THIGH, Bone.RIGHT_THIGH)
_SHINS = (Bone.LEFT_SHIN, Bone.RIGHT_SHIN)
_FOREARMS = (Bone.LEFT_FOREARM, Bone.RIGHT_FOREARM)
_ARMS = (Bone.LEFT_UPPER_ARM, Bone.RIGHT_UPPER_ARM, *_FOREARMS)


def choose_name(rng: np.random.Generator, probabilities: dict[str, float]) -> str:
    """Draw a key of `probabilities`, whose values need not sum to 1."""
    cumulative = np.cumsum(list(probabilities.values()))
    return list(probabilities)[int(np.searchsorted(cumulative, rng.random() * cumulative[-1]))]


def _make_shell(skeleton: Skeleton, rest_vertices: Array, mask: Array, material: Material) -> Mesh:
    """Return the convex hull of the posed vertices in `mask`."""
    indices = np.flatnonzero(mask)
    points = skeleton.skin_vertices(rest_vertices[indices], indices)
    return make_mesh(points, ConvexHull(points).simplices, material)


def _make_skirt(skeleton: Skeleton, vertices: Array, hem: float, flare: float, material: Material) -> list[Mesh]:
    """Return fabric around both legs, from the waist to `hem`, a fraction of the hip height."""
    joints = skeleton.body.joints
    hip_height = joints[Bone.PELVIS, 2]
    heights = vertices[:, 2] / hip_height
    knee = joints[Bone.LEFT_SHIN, 2] / hip_height
    flared = vertices + load_body_model().normals * (flare * np.clip(1 - heights, 0, 1))[:, None] * (1, 1, 0)
    is_covered = (sum_weights(Bone.PELVIS, *_THIGHS, *_SHINS) > 0.5) & (heights > hem)
    if hem > knee - 0.12:
        return [_make_shell(skeleton, flared, is_covered, material)]
    bands = (heights > knee - 0.05, heights < knee + 0.05)  # two hulls, so that the fabric bends at the knees
    return [_make_shell(skeleton, flared, is_covered & band, material) for band in bands]


def _make_headwear(rng: np.random.Generator, body: Body, head_vertices: Array, kind: str) -> list[Mesh]:
    """Return a hat or helmet around the rest shape's `head_vertices`."""
    top = head_vertices[:, 2].max()
    skull = head_vertices[head_vertices[:, 2] > top - 0.1]
    length, width, _ = np.ptp(skull, axis=0)
    center = np.array([(skull[:, 0].min() + skull[:, 0].max()) / 2, 0, top - 0.07])
    if kind == "full_helmet":
        return [make_ellipsoid(center - (-0.01, 0, 0.03), (length + 0.11, width + 0.1, 0.28), Material.PAINT)]
    if kind == "helmet":
        return [make_ellipsoid(center + (0, 0, 0.03), (length + 0.08, width + 0.06, 0.16), Material.PAINT)]
    parts = [make_ellipsoid(center, (length + 0.02, width + 0.02, rng.uniform(0.16, 0.24)), Material.UPPER_CLOTHING)]
    if kind == "cap":
        parts.append(make_box(center + (length / 2 + 0.03, 0, 0), (0.09, width * 0.9, 0.01), Material.UPPER_CLOTHING))
    if kind == "brimmed_hat":
        radius = rng.uniform(0.14, 0.21) * (body.stature / 1.7) ** 0.4
        parts.append(make_cylinder(center, center + (0, 0, 0.02), radius, Material.UPPER_CLOTHING, radius / 2, 10))
    return parts


def _make_head_shell(rng: np.random.Generator, skeleton: Skeleton, vertices: Array, is_hood: bool) -> Mesh:
    """Return a hood, or hair that reaches the neck or the shoulder blades."""
    model = load_body_model()
    neck = skeleton.body.joints[Bone.NECK]
    drop = (0.03 if is_hood else rng.uniform(-0.03, 0.22)) * skeleton.scale
    front = skeleton.body.joints[Bone.HEAD, 0] + (0.09 if is_hood else 0.04)
    is_head = (model.regions == Bone.HEAD) & (vertices[:, 0] < front)
    is_back = (vertices[:, 2] > neck[2] - drop) & (vertices[:, 0] < neck[0]) & (np.abs(vertices[:, 1]) < 0.1)
    displaced = vertices + model.normals * rng.uniform(0.008, 0.025)
    return _make_shell(skeleton, displaced, is_head | is_back, Material.UPPER_CLOTHING if is_hood else Material.HAIR)


def dress_body(
    rng: np.random.Generator, skeleton: Skeleton, headwear: str = "", is_astride: bool = False
) -> list[Mesh]:
    """Return the meshes of a posed body in random clothing. A rider who `is_astride` wears no skirt or long coat."""
    model = load_body_model()
    body = skeleton.body
    top = choose_name(rng, {name: probability for name, (probability, _) in _TOPS.items()})
    headwear = headwear or choose_name(rng, _HEADWEAR)
    has_skirt = not is_astride and rng.random() < (0.28 if body.is_female else 0.02)
    has_bare_shins = has_skirt or (top == "shirt" and rng.random() < 0.25)
    top_thickness = rng.uniform(*_TOPS[top][1])
    trouser_thickness = 0.002 if has_skirt else rng.triangular(0.002, 0.008, 0.026)

    heights = body.vertices[:, 2] / body.joints[Bone.PELVIS, 2]
    is_above_hem = heights > rng.uniform(0.88, 1.06)
    upper = sum_weights(*_TORSO, *_THIGHS) * is_above_hem + 0.6 * sum_weights(*_ARMS)
    if top == "shirt" and rng.random() < 0.6:
        upper -= 0.6 * sum_weights(*_FOREARMS)
    lower = sum_weights(*_TORSO, *_THIGHS) * ~is_above_hem
    if not has_bare_shins:  # trouser legs taper less than legs do
        lower += sum_weights(*_SHINS) * np.interp(heights, (0.1, 0.4), (2.0, 1.2))
    shoes = sum_weights(Bone.LEFT_FOOT, Bone.RIGHT_FOOT)
    head_x, _, head_z = (body.vertices - body.joints[Bone.HEAD]).T
    hair = sum_weights(Bone.HEAD) * (head_z > 0.9 * head_x - 0.02)
    thickness = upper * top_thickness + lower * trouser_thickness + shoes * rng.uniform(0.006, 0.016)
    thickness += hair * rng.triangular(0, 0.008, 0.03)
    thickness *= rng.uniform(0.7, 1.3, len(thickness)) * skeleton.scale**0.5  # folds
    vertices = body.vertices + model.normals * (thickness + _DECIMATION_MARGIN)[:, None]

    materials = np.full(len(vertices), Material.DIFFUSE, np.uint8)
    materials[(lower > 0.4) | (shoes > 0.5)] = Material.LOWER_CLOTHING
    materials[upper > 0.4] = Material.UPPER_CLOTHING
    materials[hair > 0.5] = Material.HAIR
    parts = [Mesh(skeleton.skin_vertices(vertices).astype(np.float32), model.faces, materials[model.faces[:, 0]])]

    if top != "shirt" or rng.random() < 0.6:
        is_torso = (sum_weights(*_TORSO) > 0.6) & is_above_hem
        parts.append(_make_shell(skeleton, vertices, is_torso, Material.UPPER_CLOTHING))
    if top == "long_coat" and not is_astride:
        hem = rng.uniform(0.35, 0.75)
        parts += _make_skirt(skeleton, vertices, hem, rng.uniform(0.04, 0.09), Material.UPPER_CLOTHING)
    elif has_skirt:
        hem = rng.uniform(0.12, 0.72)
        parts += _make_skirt(skeleton, vertices, hem, rng.uniform(0.01, 0.12), Material.LOWER_CLOTHING)
    if headwear == "hood" or rng.random() < (0.65 if body.is_female else 0.05):
        parts.append(_make_head_shell(rng, skeleton, vertices, headwear == "hood"))
    if headwear not in ("none", "hood"):
        hat = _make_headwear(rng, body, vertices[model.regions == Bone.HEAD], headwear)
        parts += [skeleton.attach_mesh(Bone.HEAD, mesh) for mesh in hat]
    return parts
