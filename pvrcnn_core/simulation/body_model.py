"""Human rest shapes from toddlers to elders, blended from the phenotypes in body_model.npz.

The file is derived from CC0 MakeHuman assets by tools/build_body_model.py. A body faces +x, and its left is +y.
"""

from __future__ import annotations

from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..utils.types import Array

MODEL_PATH = Path(__file__).with_name("body_model.npz")
POSITION_UNIT = 1 / 4096  # of the stature
AGE_VALUES = (0.0, 1 / 3, 2 / 3, 1.0)  # MakeHuman's baby, child, young adult and old adult
_CHILD_STATURES = (0.8, 1.45)
_TEENAGER_FRACTION = 0.08
_ELDER_FRACTION = 0.18
_OBESE_FRACTION = 0.16


class Bone(IntEnum):
    """A limb's three bones are consecutive, and a parent precedes its children."""

    PELVIS = 0
    ABDOMEN = 1
    CHEST = 2
    NECK = 3
    HEAD = 4
    LEFT_UPPER_ARM = 5
    LEFT_FOREARM = 6
    LEFT_HAND = 7
    RIGHT_UPPER_ARM = 8
    RIGHT_FOREARM = 9
    RIGHT_HAND = 10
    LEFT_THIGH = 11
    LEFT_SHIN = 12
    LEFT_FOOT = 13
    RIGHT_THIGH = 14
    RIGHT_SHIN = 15
    RIGHT_FOOT = 16


class BodyModel(NamedTuple):
    shapes: Array  # (age, sex, weight, muscle, joints + vertices, 3), for a stature of 1
    faces: Array  # (F, 3)
    normals: Array  # (V, 3)
    weights: Array  # (V, bones) skinning weights
    regions: Array  # (V,) the bone with the largest weight


class Body(NamedTuple):
    """One person in the rest pose, with the soles at z = 0 and the hips over the origin."""

    vertices: Array  # (V, 3)
    joints: Array  # (bones, 3): where each bone starts
    stature: float
    is_female: bool
    is_elder: bool


@cache
def load_body_model() -> BodyModel:
    with np.load(MODEL_PATH) as arrays:
        weights = arrays["weights"].astype(np.float64)
        return BodyModel(
            arrays["shapes"] * POSITION_UNIT,
            arrays["faces"].astype(np.int32),
            arrays["normals"].astype(np.float64),
            weights / weights.sum(axis=1, keepdims=True),
            weights.argmax(axis=1),
        )


def sum_weights(*bones: Bone) -> Array:
    """Return each vertex's membership, from 0 to 1, of the body region that `bones` move."""
    return load_body_model().weights[:, bones].sum(axis=1)


def _interpolate_shapes(coordinates: tuple[float, ...]) -> Array:
    """Blend the phenotype grid at `coordinates`, which span it from 0 to 1 and extrapolate outside."""
    shapes = load_body_model().shapes
    for coordinate in coordinates:
        position = coordinate * (len(shapes) - 1)
        index = min(max(int(position), 0), len(shapes) - 2)
        shapes = shapes[index] + (position - index) * (shapes[index + 1] - shapes[index])
    return shapes


def sample_body(rng: np.random.Generator, is_child: bool = False) -> Body:
    is_female = bool(rng.random() < 0.5)
    weight = rng.uniform(0.9, 1.7) if rng.random() < _OBESE_FRACTION else rng.uniform(0.1, 0.9)
    age_group = rng.random()
    is_elder = not is_child and age_group < _ELDER_FRACTION
    if is_child:
        stature = rng.uniform(*_CHILD_STATURES)
        age = float(np.interp(stature, _CHILD_STATURES, (0.05, 0.4)))
        weight = min(weight, 1.1)
    elif age_group > 1 - _TEENAGER_FRACTION:
        stature = rng.uniform(1.45, 1.72)
        age = rng.uniform(0.42, 0.6)
    else:
        mean_stature = (1.63 if is_female else 1.76) - 0.04 * is_elder
        stature = float(np.clip(rng.normal(mean_stature, 0.08), 1.46, 2.02))
        age = rng.uniform(0.88, 1.0) if is_elder else rng.uniform(0.62, 0.88)
    sex = abs(is_female - rng.uniform(0, 0.2))
    scale = stature * np.array([rng.uniform(0.95, 1.07), rng.uniform(0.93, 1.04), 1])
    shape = _interpolate_shapes((age, sex, weight, rng.random())) * scale
    return Body(shape[len(Bone) :], shape[: len(Bone)], stature, is_female, is_elder)
