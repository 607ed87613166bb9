"""Poses below standing height: bending, crouching, kneeling, sitting, lying and crawling. Angles are in degrees.

Each `pose_*` function poses the skeleton on z = 0, and returns the meshes of the objects that the pose involves.
"""

# ruff: noqa: RUF005 (`array + (x, y, z)` is vector addition)

from __future__ import annotations

import numpy as np

from . import accessories
from .body_model import Bone
from .clothing import choose_name
from .meshes import Mesh
from .skeleton import SIDES, THIGHS, UPPER_ARMS, Skeleton, make_orientation
from .upright_poses import apply_gesture, choose_side, sample_head_angles

SEAT_TO_HIP = 0.09  # meters from a seat to the hip joints of a 1.7 m body
_LIMB_RADIUS = 0.05  # meters from the floor to a joint that rests on it, for a 1.7 m body
_SEATS = {"chair": 0.35, "office_chair": 0.2, "stool": 0.12, "bench": 0.2, "block": 0.13}


def _pose_leaning_torso(rng: np.random.Generator, skeleton: Skeleton, height: float, tilt: float, curl: float) -> None:
    """Set the hips at `height` over the origin, with the pelvis pitched by `tilt` and the spine by `curl`."""
    spine = (curl, rng.normal(0, 4), rng.normal(0, 9))
    head = sample_head_angles(rng, 10 - 0.4 * (tilt + curl))
    skeleton.pose_torso((0, 0, height), make_orientation(tilt, rng.normal(0, 1.5)), spine, head)


def _pose_working_arms(rng: np.random.Generator, skeleton: Skeleton, knee_probability: float) -> None:
    """Rest each hand on its knee, or move it to a point in front of and below the shoulder."""
    for side in SIDES:
        if rng.random() < knee_probability:
            target = skeleton.get_knee(side) + np.array([rng.uniform(-0.14, 0), 0, 0.09]) * skeleton.scale
        else:
            direction = make_orientation(-rng.uniform(0, 70), side * rng.uniform(-15, 15)) @ (0, 0, -1)
            target = skeleton.get_shoulder(side) + direction * skeleton.arm_length * rng.uniform(0.65, 1)
            target[2] = max(target[2], 0.14 * skeleton.scale)
        skeleton.move_wrist(side, target)


def _put_hand_on_floor(skeleton: Skeleton, side: int, x: float, y: float, fingers_pitch: float) -> None:
    skeleton.move_wrist(side, (x, y, 0.04 * skeleton.scale), (-1, 0.4 * side, 0))
    skeleton.rotations[UPPER_ARMS[side] + 2] = make_orientation(fingers_pitch) @ make_orientation(yaw=-70 * side)


def pose_bending(rng: np.random.Generator, skeleton: Skeleton) -> list[Mesh]:
    tilt = rng.uniform(20, 72)
    height = skeleton.ankle_height + skeleton.leg_length * rng.triangular(0.74, 0.96, 0.97)
    _pose_leaning_torso(rng, skeleton, height, tilt, rng.uniform(12, 42))
    spread = skeleton.hip_offset * rng.uniform(1, 2.2)
    stagger = rng.normal(0, 0.08)
    for side in SIDES:
        x = (0.002 * tilt + side * stagger) * skeleton.scale
        skeleton.move_ankle(side, (x, side * spread, skeleton.ankle_height), (1, 0.2 * side, 0))
        skeleton.pose_foot(side, 0, rng.uniform(0, 20))
    skeleton.move_to_floor()
    _pose_working_arms(rng, skeleton, 0.2)
    return []


def pose_crouching(rng: np.random.Generator, skeleton: Skeleton) -> list[Mesh]:
    heel_pitch = rng.uniform(20, 45) if rng.random() < 0.6 else 0
    ankle_height = skeleton.ankle_height + 0.0018 * heel_pitch * skeleton.scale
    height = ankle_height + skeleton.leg_length * rng.triangular(0.2, 0.24, 0.58)
    _pose_leaning_torso(rng, skeleton, height, rng.uniform(5, 35) - 0.2 * heel_pitch, rng.uniform(15, 42))
    splay = rng.uniform(0.1, 0.6)
    stagger = rng.normal(0, 0.05)
    for side in SIDES:
        x = (0.19 - 0.002 * heel_pitch + side * stagger) * skeleton.scale
        ankle = (x, side * skeleton.hip_offset * (1.1 + splay), ankle_height)
        skeleton.move_ankle(side, ankle, (1, side * splay, 0.5))
        skeleton.pose_foot(side, heel_pitch, 40 * splay)
    skeleton.move_to_floor()
    _pose_working_arms(rng, skeleton, 0.4)
    return []


def _pose_kneeling_leg(rng: np.random.Generator, skeleton: Skeleton, side: int, flexion: float) -> None:
    """Lay the shin on the floor, with the toes tucked under or pointing back."""
    is_tucked = rng.random() < 0.5
    skeleton.pose_leg(side, flexion, 0, min(flexion + (106 if is_tucked else 91), 160), rng.uniform(0, 14))
    skeleton.pose_foot(side, 80 if is_tucked else 160)


def _compute_kneeling_height(skeleton: Skeleton, flexion: float) -> float:
    return float(skeleton.thigh_length * np.cos(np.radians(flexion)) + _LIMB_RADIUS * skeleton.scale)


def pose_kneeling(rng: np.random.Generator, skeleton: Skeleton) -> list[Mesh]:
    """Kneel upright or on the heels, on one knee or on both."""
    flexion = rng.uniform(-8, 25) if rng.random() < 0.5 else rng.uniform(45, 66)
    _pose_leaning_torso(
        rng, skeleton, _compute_kneeling_height(skeleton, flexion), rng.uniform(0, 30), rng.uniform(0, 35)
    )
    for side in SIDES:
        _pose_kneeling_leg(rng, skeleton, side, flexion)
    if rng.random() < 0.5:
        side = choose_side(rng)
        ankle = (skeleton.thigh_length * rng.uniform(0.6, 1.1), 1.5 * side * skeleton.hip_offset, skeleton.ankle_height)
        skeleton.move_ankle(side, ankle, (1, 0.2 * side, 1))
        skeleton.pose_foot(side, 0, 10)
    _pose_working_arms(rng, skeleton, 0.35)
    return []


def pose_crawling(rng: np.random.Generator, skeleton: Skeleton) -> list[Mesh]:
    flexion = rng.uniform(0, 30)
    stride = rng.normal(0, 10)
    _pose_leaning_torso(rng, skeleton, _compute_kneeling_height(skeleton, flexion), rng.uniform(70, 80), 14)
    for side in SIDES:
        _pose_kneeling_leg(rng, skeleton, side, flexion + side * stride)
        x, y, _ = skeleton.get_shoulder(side)
        _put_hand_on_floor(skeleton, side, x + (0.06 - 0.007 * side * stride) * skeleton.scale, 1.1 * y, -85)
    return []


def pose_sitting_on_floor(rng: np.random.Generator, skeleton: Skeleton) -> list[Mesh]:
    """Sit cross-legged, or with each leg stretched out or drawn up."""
    is_reclining = rng.random() < 0.3
    tilt = rng.uniform(-48, -35) if is_reclining else rng.uniform(-28, -5)
    _pose_leaning_torso(rng, skeleton, SEAT_TO_HIP * skeleton.scale, tilt, rng.uniform(12, 25 if is_reclining else 50))
    is_cross_legged = rng.random() < 0.3
    extension = rng.uniform(0.42, 1.15)
    for side in SIDES:
        if is_cross_legged:
            ankle = np.array([0.28 + 0.05 * side, -0.08 * side, _LIMB_RADIUS]) * skeleton.scale
            skeleton.move_ankle(side, ankle, (0.6, side, rng.uniform(0.2, 0.55)))
            skeleton.pose_foot(side, 35, is_relative=True)
            continue
        if rng.random() < 0.35:
            extension = rng.uniform(0.42, 1.15)
        x = min(extension, 1) * skeleton.leg_length
        y = side * (skeleton.hip_offset + x * rng.uniform(-0.03, 0.3))
        skeleton.move_ankle(side, (x, y, skeleton.ankle_height), (0, side * rng.uniform(0, 0.4), 1))
        skeleton.pose_foot(side, float(np.interp(extension, (0.7, 1), (0, -60))), 15)
    _pose_working_arms(rng, skeleton, 0.75)
    if is_reclining:
        for side in SIDES:
            x, y, _ = skeleton.get_shoulder(side)
            _put_hand_on_floor(skeleton, side, x - 0.12 * skeleton.scale, 1.4 * y, 85)
    elif rng.random() < 0.3:
        apply_gesture(rng, skeleton, "phone")
    return []


def _pose_seated(
    rng: np.random.Generator, skeleton: Skeleton, seat_height: float, foot_height: float, curl: float
) -> None:
    hip_height = seat_height + SEAT_TO_HIP * skeleton.scale
    _pose_leaning_torso(rng, skeleton, hip_height, rng.uniform(-16, 0), curl)
    splay = rng.uniform(-0.03, 0.5)
    extension = rng.uniform(-0.3, 0.5)
    for side in SIDES:
        x = skeleton.thigh_length + skeleton.shin_length * (extension + rng.normal(0, 0.12))
        z = max(foot_height + skeleton.ankle_height, hip_height - 0.2 * skeleton.thigh_length - skeleton.shin_length)
        skeleton.move_ankle(side, (x, side * (skeleton.hip_offset + x * splay / 2), z), (1, side * splay, 1))
        skeleton.pose_foot(side, 0, 40 * splay)
    _pose_working_arms(rng, skeleton, 0.8)
    apply_gesture(rng, skeleton, choose_name(rng, {"down": 0.55, "phone": 0.3, "crossed": 0.1, "call": 0.05}))


def pose_sitting(rng: np.random.Generator, skeleton: Skeleton) -> list[Mesh]:
    kind = choose_name(rng, _SEATS)
    height = rng.uniform(0.3, 0.75) if kind in ("stool", "block") else rng.uniform(0.4, 0.5)
    height *= min(skeleton.scale + 0.2, 1)
    _pose_seated(rng, skeleton, height, 0, rng.triangular(2, 12, 55))
    if rng.random() < 0.15:  # one leg over the other
        side = choose_side(rng)
        skeleton.pose_leg(side, 108, 0, rng.uniform(75, 100), -20)
    return accessories.make_seat(rng, kind, height, -0.17 * skeleton.scale, rng.uniform(0.4, 0.48) * skeleton.scale)


def pose_in_wheelchair(rng: np.random.Generator, skeleton: Skeleton) -> list[Mesh]:
    height = rng.uniform(0.46, 0.54) * skeleton.scale**0.4
    footrest = np.array([skeleton.thigh_length + 0.12 * skeleton.scale, 0, max(height - skeleton.shin_length, 0.07)])
    _pose_seated(rng, skeleton, height, footrest[2], rng.uniform(6, 30))
    is_propelling = rng.random() < 0.5
    grip = np.array([rng.uniform(-0.15, 0.12), 0.29, 0.17]) * skeleton.scale
    for side in SIDES:
        skeleton.move_ankle(
            side, footrest + (-0.05 * skeleton.scale, side * skeleton.hip_offset, skeleton.ankle_height)
        )
        skeleton.pose_foot(side)
        if is_propelling:
            skeleton.move_wrist(side, grip * (1, side, 1) + (0, 0, height), (-1, 0.6 * side, 0))
    return accessories.make_wheelchair(rng, height, skeleton.scale, footrest)


def pose_lying(rng: np.random.Generator, skeleton: Skeleton) -> list[Mesh]:
    """Lie on the back, the front or a side, with the head toward +x."""
    surface = choose_name(rng, {"back": 0.4, "front": 0.22, "side": 0.38})
    if surface == "side":
        _pose_lying_on_side(rng, skeleton)
        return []
    facing = 1 if surface == "back" else -1  # the z component of the chest's direction
    pelvis = make_orientation(90) @ make_orientation(yaw=90 + 90 * facing + rng.normal(0, 4))
    head = (rng.uniform(-12, 4), 0, rng.normal(0, 30) if surface == "back" else 70 * choose_side(rng))
    skeleton.pose_torso((0, 0, 0), pelvis, (0, rng.normal(0, 7), 0), head)
    skeleton.move_to_floor(Bone.CHEST, 0.015)
    floor = _LIMB_RADIUS * skeleton.scale
    for side in SIDES:
        outward = -side * facing
        length = skeleton.leg_length * (rng.uniform(0.55, 0.95) if rng.random() < 0.3 else 1.02)
        ankle = (-length, outward * (skeleton.hip_offset + rng.uniform(-0.03, 0.25) * length), floor)
        skeleton.move_ankle(
            side, ankle, (0, outward * rng.uniform(0, 1), 1) if surface == "back" else (0, outward, -0.1)
        )
        skeleton.pose_foot(side, rng.uniform(15, 40) if surface == "back" else 65, 20, is_relative=True)
        angle = np.radians(rng.uniform(8, 35) if rng.random() < 0.55 else rng.uniform(35, 170))
        offset = np.array([-np.cos(angle), outward * np.sin(angle), 0]) * skeleton.arm_length * rng.uniform(0.65, 1.05)
        wrist = (skeleton.get_shoulder(side) + offset) * (1, 1, 0) + (0, 0, floor)
        if surface == "back" and rng.random() < 0.3:
            wrist = skeleton.transform_point(Bone.PELVIS, (0.15, 0.08 * side, rng.uniform(0.1, 0.3)))
        skeleton.move_wrist(side, wrist, (-0.3, outward, -0.05))
    return []


def _pose_lying_on_side(rng: np.random.Generator, skeleton: Skeleton) -> None:
    lower_side = choose_side(rng)
    front = -lower_side  # the y component of the chest's direction
    curl = rng.uniform(0, 35)
    pelvis = make_orientation(87) @ make_orientation(yaw=90 * front + rng.normal(0, 8)) @ make_orientation(-curl / 2)
    skeleton.pose_torso((0, 0, 0), pelvis, (curl, 0, 0), (rng.uniform(0, 25), -25 * lower_side, 0))
    skeleton.move_to_floor(Bone.CHEST, 0.025)
    extension = rng.uniform(0.5, 0.98)
    for side in SIDES:
        floor = _LIMB_RADIUS * skeleton.scale * (1 if side == lower_side else 2.2)
        length = skeleton.leg_length * (extension + rng.normal(0, 0.06))
        ankle = (-length, front * rng.uniform(-0.1, 0.25) * skeleton.scale, floor)
        skeleton.move_ankle(side, ankle, (0, front, (floor - skeleton.joints[THIGHS[side], 2]) / skeleton.thigh_length))
        skeleton.pose_foot(side, 25, is_relative=True)
        x, y, _ = skeleton.get_shoulder(side)
        forward, sideways = rng.uniform((-0.3, 0.22), (0.25, 0.4)) * skeleton.scale
        skeleton.move_wrist(side, (x + forward, y + front * sideways, floor), (-1, 0.3 * front, 0))
