"""Bicycles, mopeds, motorcycles and kick scooters, and the pose of their riders."""

# ruff: noqa: RUF005 (`array + (x, y, z)` is vector addition)

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..utils.types import Array
from .accessories import make_soft_box, make_solid_wheel, make_spoked_wheel, make_tube
from .low_poses import SEAT_TO_HIP
from .meshes import Material, Mesh, transform_mesh
from .primitives import make_box, make_cylinder, make_ellipsoid
from .skeleton import LEFT, RIGHT, SIDES, Skeleton, make_orientation
from .upright_poses import choose_side, sample_head_angles

_STOPPED_FRACTION = 0.15


class TwoWheeler(NamedTuple):
    parts: list[Mesh]
    seat: Array  # the top of the saddle, or the point under a standing rider's hips
    left_grip: Array
    footrests: dict[int, Array]  # by side


def _make_handlebar(left_grip: Array, stem: Array) -> list[Mesh]:
    return make_tube([left_grip, (stem[0], 0, left_grip[2]), left_grip * (1, -1, 1)], 0.016) + make_tube(
        [stem, (stem[0], 0, left_grip[2])], 0.018
    )


def make_bicycle(rng: np.random.Generator, scale: float) -> TwoWheeler:
    """Return a road, mountain, city or folding bicycle for a rider of `scale` times 1.7 m."""
    radius = rng.uniform(0.32, 0.36) if rng.random() < 0.9 else rng.uniform(0.21, 0.27)
    tire_width = rng.uniform(0.028, 0.06)
    crank = np.array([0, 0, 0.28])
    rear = np.array([-rng.uniform(0.41, 0.48), 0, radius])
    front = np.array([rng.uniform(0.59, 0.68), 0, radius])
    seat = crank + np.array([-0.29, 0, 0.96]) * rng.uniform(0.6, 0.71)
    head = np.array([front[0] - 0.18, 0, 0.84])
    grip_height = rng.uniform(0.88, 1.14)
    grip = np.array([head[0] + 0.06 - 0.9 * (grip_height - 0.92), rng.uniform(0.2, 0.33), grip_height])
    seat_joint = crank + (seat - crank) * rng.uniform(0.4, 0.8)
    parts = make_tube([seat, crank, head, seat_joint], rng.uniform(0.018, 0.03))
    parts += make_tube([seat_joint, rear, crank], 0.018) + make_tube([head, front], 0.025) + _make_handlebar(grip, head)
    parts += make_spoked_wheel(rear[0], 0, radius, tire_width) + make_spoked_wheel(front[0], 0, radius, tire_width)
    parts.append(make_box(seat - (0, 0, 0.025), (0.26, 0.14, 0.05), Material.RUBBER))
    parts.append(make_cylinder(crank - (0, 0.05, 0), crank - (0, 0.03, 0), 0.1, Material.PAINT, segment_count=6))
    pedal = make_orientation(rng.uniform(0, 360)) @ (0.17, 0, 0) + (0, 0.13, 0)
    pedals = {side: crank + side * pedal for side in SIDES}
    parts += make_tube([pedals[LEFT], pedals[RIGHT]], 0.018)
    if rng.random() < 0.35:
        parts.append(make_box((rear[0], 0, 2 * radius + 0.05), (0.42, 0.14, 0.03), Material.PAINT))
        if rng.random() < 0.4:
            size = rng.uniform((0.3, 0.3, 0.25), (0.42, 0.48, 0.42))
            parts.append(make_soft_box((rear[0] - 0.06, 0, rng.choice([0.55, 2 * radius + 0.06 + size[2] / 2])), size))
    if rng.random() < 0.18:
        parts.append(make_box((front[0] + 0.02, 0, 0.87), (0.26, 0.34, 0.22), Material.GRID))
    scale = min(scale, 1.06)
    return TwoWheeler(
        [transform_mesh(part, scale * np.eye(3)) for part in parts],
        seat * scale,
        grip * scale,
        {side: position * scale for side, position in pedals.items()},
    )


def make_motorbike(rng: np.random.Generator, is_moped: bool) -> TwoWheeler:
    radius = rng.uniform(0.21, 0.28) if is_moped else rng.uniform(0.29, 0.34)
    axle = rng.uniform(0.6, 0.7) if is_moped else rng.uniform(0.67, 0.8)
    seat = np.array([-0.22, 0, rng.uniform(0.72, 0.84)])
    head = np.array([axle - 0.28, 0, 0.9])
    grip = np.array([head[0] - 0.05, rng.uniform(0.28, 0.37), rng.uniform(0.96, 1.12)])
    width = rng.uniform(0.32, 0.48)
    parts = [make_solid_wheel(x, 0, radius, rng.uniform(0.1, 0.17)) for x in (-axle, axle)]
    parts += make_tube([head, (axle, 0, radius)], 0.075) + _make_handlebar(grip, head)
    parts.append(make_soft_box((-0.42, 0, seat[2] - 0.07), (0.85, 0.3, 0.14), Material.RUBBER))
    parts.append(make_soft_box((axle, 0, 2 * radius), (0.45, 0.17, 0.1), Material.PAINT))
    parts.append(make_soft_box(head + (0.1, 0, 0.03), (0.22, width * rng.uniform(0.5, 1), 0.24), Material.PAINT))
    if is_moped:
        parts.append(make_soft_box((-0.48, 0, 0.5), (0.85, width, 0.42), Material.PAINT))
        parts.append(make_box((0.1, 0, 0.23), (0.6, width, 0.1), Material.RUBBER))
        parts.append(make_soft_box((axle - 0.22, 0, 0.58), (0.2, width + 0.05, 0.72), Material.PAINT))
        footrest = np.array([0.2, 0.13, 0.28])
    else:
        parts.append(make_soft_box((0.05, 0, 0.42), (0.7, width, 0.5)))
        parts.append(make_ellipsoid((0.15, 0, seat[2] + 0.02), (0.6, 0.36, 0.32), Material.PAINT))
        parts += make_tube([(-0.1, -0.17, 0.28), (-axle - 0.15, -0.2, rng.uniform(0.3, 0.6))], 0.06)
        footrest = np.array([rng.uniform(-0.2, 0.2), 0.26, 0.32])
    for side in SIDES:
        parts.append(make_box((grip + (0.06, -0.02, 0.18)) * (1, side, 1), (0.03, 0.12, 0.08), Material.PAINT))
    if rng.random() < 0.35:
        size = rng.uniform((0.35, 0.38, 0.26), (0.48, 0.5, 0.48))
        parts.append(make_soft_box((-axle - 0.15, 0, seat[2] + size[2] / 2), size, Material.PAINT))
    if rng.random() < 0.3:
        parts.append(make_box(head + (0.08, 0, 0.33), (0.01, 0.38, 0.4), Material.GLASS, make_orientation(-20)))
    return TwoWheeler(parts, seat, grip, {side: footrest * (1, side, 1) for side in SIDES})


def make_kick_scooter(rng: np.random.Generator, scale: float) -> TwoWheeler:
    radius = rng.uniform(0.08, 0.13) * scale
    axle = rng.uniform(0.38, 0.47) * scale
    deck_height = radius + 0.03
    grip = np.array([axle - 0.14 * scale, rng.uniform(0.19, 0.27) * scale, rng.uniform(1.0, 1.2) * scale])
    parts = [make_solid_wheel(x, 0, radius, 0.055) for x in (-axle, axle)]
    parts.append(make_box((-0.04, 0, deck_height - 0.03), (1.5 * axle, 0.16, 0.06), Material.RUBBER))
    parts += make_tube([(0.6 * axle, 0, radius), (axle - 0.02, 0, 2.4 * radius), grip * (1, 0, 1)], 0.025)
    parts += make_tube([grip, grip * (1, -1, 1)], 0.016)
    leading_side = choose_side(rng)
    footrests = {side: np.array([0.13 * side * leading_side * scale, 0.04 * side, deck_height]) for side in SIDES}
    return TwoWheeler(parts, np.array([-0.1 * scale, 0, deck_height]), grip, footrests)


def pose_rider(rng: np.random.Generator, skeleton: Skeleton, vehicle: TwoWheeler, is_standing: bool) -> None:
    """Put the hips over the seat and the feet on the footrests, and lean forward until the hands reach the grips."""
    hip_height = skeleton.ankle_height + 0.97 * skeleton.leg_length if is_standing else SEAT_TO_HIP * skeleton.scale
    position = vehicle.seat + (0, 0, hip_height)
    wrist = vehicle.left_grip + np.array([-0.06, -0.02, 0.03]) * skeleton.scale
    max_distance = skeleton.arm_length * rng.uniform(0.86, 0.99)
    for lean in np.arange(rng.uniform(0, 7), 75, 7):
        skeleton.pose_torso(
            position, make_orientation(0.6 * lean), (0.7 * lean, 0, 0), sample_head_angles(rng, -0.8 * lean)
        )
        if np.linalg.norm(skeleton.get_shoulder(LEFT) - wrist) < max_distance:
            break
    grounded_side = choose_side(rng) if rng.random() < _STOPPED_FRACTION else None
    for side in SIDES:
        skeleton.move_wrist(side, wrist * (1, side, 1))
        ankle = vehicle.footrests[side] + (-0.09 * skeleton.scale, 0, skeleton.ankle_height + 0.01)
        if side == grounded_side:
            ankle = np.array([position[0] + 0.08, 0.3 * side * skeleton.scale, skeleton.ankle_height])
        skeleton.move_ankle(side, ankle, (1, 1.5 * (ankle[1] - side * skeleton.hip_offset), 0.4))
        skeleton.pose_foot(side, 0 if is_standing else rng.uniform(0, 25), 5)
