"""Random pedestrians and cyclists. Each asset is a function of the state of `rng` alone.

A person's box is tight on the clothed body. Seats, loads and pushed vehicles are in the mesh and not in the box;
a wheelchair or a ridden two-wheeler is in both.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from . import accessories, low_poses, upright_poses
from .body_model import sample_body
from .clothing import choose_name, dress_body
from .meshes import Asset, Mesh, merge_meshes, transform_mesh
from .primitives import make_asset
from .skeleton import Skeleton, make_orientation
from .two_wheelers import TwoWheeler, make_bicycle, make_kick_scooter, make_motorbike, pose_rider

_CHILD_FRACTION = 0.21
_CHILD_RIDER_FRACTION = 0.1
_BACKPACK_FRACTION = 0.2
_SHOULDER_BAG_FRACTION = 0.12


class _PoseType(NamedTuple):
    probability: float
    apply_pose: Callable[[np.random.Generator, Skeleton], list[Mesh]]
    allows_bags: bool = False
    allows_children: bool = True
    is_equipment_labeled: bool = False


_POSE_TYPES = {
    "standing": _PoseType(0.24, upright_poses.pose_standing, allows_bags=True),
    "leaning": _PoseType(0.03, upright_poses.pose_leaning),
    "walking": _PoseType(0.32, upright_poses.pose_walking, allows_bags=True),
    "running": _PoseType(0.03, upright_poses.pose_running, allows_bags=True),
    "pushing": _PoseType(0.025, upright_poses.pose_pushing, allows_bags=True, allows_children=False),
    "pulling": _PoseType(0.012, upright_poses.pose_pulling, allows_bags=True),
    "cane": _PoseType(0.008, upright_poses.pose_with_cane, allows_children=False),
    "walker": _PoseType(0.005, upright_poses.pose_with_walker, allows_children=False),
    "bending": _PoseType(0.04, low_poses.pose_bending),
    "crouching": _PoseType(0.055, low_poses.pose_crouching, allows_bags=True),
    "kneeling": _PoseType(0.035, low_poses.pose_kneeling),
    "sitting_on_floor": _PoseType(0.05, low_poses.pose_sitting_on_floor),
    "sitting": _PoseType(0.055, low_poses.pose_sitting),
    "lying": _PoseType(0.06, low_poses.pose_lying),
    "crawling": _PoseType(0.015, low_poses.pose_crawling),
    "wheelchair": _PoseType(0.02, low_poses.pose_in_wheelchair, is_equipment_labeled=True),
}
POSES = {name: pose_type.probability for name, pose_type in _POSE_TYPES.items()}
_RIDDEN_VEHICLES = {"bicycle": 0.7, "moped": 0.11, "motorcycle": 0.09, "kick_scooter": 0.1}
_PARKED_VEHICLES = {"bicycle": 0.6, "moped": 0.16, "motorcycle": 0.12, "kick_scooter": 0.12}


def _clip_to_floor(parts: list[Mesh]) -> Mesh:
    """Merge `parts` and flatten what is below z = 0, as weight flattens soles, clothing and flesh."""
    mesh = merge_meshes(parts)
    mesh.vertices[:, 2] = np.maximum(mesh.vertices[:, 2], 0)
    return mesh


def _make_bags(rng: np.random.Generator, skeleton: Skeleton) -> list[Mesh]:
    draw = rng.random()
    if draw < _BACKPACK_FRACTION:
        return [accessories.make_backpack(rng, skeleton)]
    if draw < _BACKPACK_FRACTION + _SHOULDER_BAG_FRACTION:
        return [accessories.make_shoulder_bag(rng, skeleton, upright_poses.choose_side(rng))]
    return []


def _make_person(rng: np.random.Generator, pose_type: _PoseType) -> Asset:
    skeleton = Skeleton(sample_body(rng, pose_type.allows_children and rng.random() < _CHILD_FRACTION))
    equipment = pose_type.apply_pose(rng, skeleton)
    person = dress_body(rng, skeleton)
    if pose_type.allows_bags:
        equipment += _make_bags(rng, skeleton)
    if pose_type.is_equipment_labeled or not equipment:
        return make_asset([_clip_to_floor(person + equipment)], "Pedestrian")
    return make_asset([_clip_to_floor(person)], "Pedestrian", [_clip_to_floor(equipment)])


def make_pedestrian(rng: np.random.Generator, pose: str | None = None) -> Asset:
    """Return a person in `pose`, a key of `POSES`, or in a pose drawn with the probabilities of `POSES`."""
    return _make_person(rng, _POSE_TYPES[pose or choose_name(rng, POSES)])


def make_walking_sequence(rng: np.random.Generator, frame_count: int) -> list[Asset]:
    """Return one person at `frame_count` evenly spaced phases of a gait cycle (two steps), each over the origin."""
    seed = rng.integers(2**63)
    phases = rng.random() + np.arange(frame_count) / frame_count
    walking = _POSE_TYPES["walking"]
    return [
        _make_person(
            np.random.default_rng(seed), walking._replace(apply_pose=partial(upright_poses.pose_walking, phase=phase))
        )
        for phase in phases
    ]


def _make_vehicle(rng: np.random.Generator, kind: str, scale: float) -> TwoWheeler:
    if kind == "bicycle":
        return make_bicycle(rng, scale)
    if kind == "kick_scooter":
        return make_kick_scooter(rng, scale)
    return make_motorbike(rng, is_moped=kind == "moped")


def make_cyclist(rng: np.random.Generator) -> Asset:
    """Return a rider on a bicycle, moped, motorcycle or kick scooter."""
    kind = choose_name(rng, _RIDDEN_VEHICLES)
    is_motorized = kind in ("moped", "motorcycle")
    skeleton = Skeleton(sample_body(rng, not is_motorized and rng.random() < _CHILD_RIDER_FRACTION))
    vehicle = _make_vehicle(rng, kind, skeleton.scale)
    pose_rider(rng, skeleton, vehicle, is_standing=kind == "kick_scooter")
    headwear = "full_helmet" if is_motorized else "helmet" if rng.random() < 0.4 else ""
    parts = dress_body(rng, skeleton, headwear, is_astride=True) + _make_bags(rng, skeleton) + vehicle.parts
    return make_asset([_clip_to_floor(parts)], "Cyclist")


def make_two_wheeler(rng: np.random.Generator) -> Asset:
    """Return a parked, riderless two-wheeler that leans on its stand. It is background."""
    vehicle = _make_vehicle(rng, choose_name(rng, _PARKED_VEHICLES), rng.triangular(0.7, 1, 1.08))
    mesh = transform_mesh(merge_meshes(vehicle.parts), make_orientation(roll=rng.uniform(-12, 6)))
    return make_asset([_clip_to_floor([mesh])])
