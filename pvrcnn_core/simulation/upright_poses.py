"""Standing, walking and running, with what the hands do meanwhile. Angles are in degrees.

Each `pose_*` function poses the skeleton on z = 0, and returns the meshes of the objects that the pose involves.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..utils.types import Array
from . import accessories
from .body_model import Bone, load_body_model
from .clothing import choose_name
from .meshes import Mesh
from .primitives import make_box
from .skeleton import LEFT, RIGHT, SIDES, Skeleton, make_orientation

# One leg's thigh flexion, knee flexion and foot pitch at each tenth of a gait cycle, from its heel strike.
_WALKING_CYCLE = np.array(
    [
        [24, 21, 12, 2, -8, -16, -11, 8, 22, 26],
        [4, 17, 14, 7, 5, 12, 38, 62, 54, 20],
        [-18, 0, 0, 0, 3, 15, 50, 45, 12, -10],
    ]
)
_RUNNING_CYCLE = np.array(
    [
        [27, 22, 2, -18, -20, -5, 20, 40, 46, 37],
        [18, 40, 32, 16, 35, 80, 105, 95, 60, 25],
        [-8, 0, 10, 45, 70, 100, 85, 45, 10, -10],
    ]
)
_STANDING_GESTURES = {
    "down": 0.33,
    "crossed": 0.1,
    "pockets": 0.12,
    "phone": 0.12,
    "call": 0.05,
    "waving": 0.04,
    "reaching": 0.06,
    "hips": 0.04,
    "behind": 0.04,
    "bag": 0.06,
    "box": 0.03,
    "umbrella": 0.02,
}
_WALKING_GESTURES = {
    "down": 0.54,
    "pockets": 0.1,
    "phone": 0.09,
    "call": 0.04,
    "behind": 0.01,
    "bag": 0.13,
    "box": 0.05,
    "umbrella": 0.04,
}


def choose_side(rng: np.random.Generator) -> int:
    return LEFT if rng.random() < 0.5 else RIGHT


def sample_head_angles(rng: np.random.Generator, pitch: float = 4) -> tuple[float, float, float]:
    return rng.normal(pitch, 9), rng.normal(0, 4), rng.normal(0, 20)


def _sample_stoop(rng: np.random.Generator, skeleton: Skeleton) -> float:
    return rng.uniform(4, 28) if skeleton.body.is_elder else rng.normal(3, 4)


def _get_belly_offset(skeleton: Skeleton) -> float:
    """Return how far the abdomen extends in front of the hips, scaled to a 1.7 m body."""
    return float(skeleton.body.vertices[load_body_model().regions == Bone.ABDOMEN, 0].max()) / skeleton.scale


def apply_gesture(rng: np.random.Generator, skeleton: Skeleton, gesture: str) -> list[Mesh]:
    """Pose the arms that `gesture` uses, and return what they hold. "down" leaves both arms as they are."""
    side = choose_side(rng)
    belly = _get_belly_offset(skeleton)
    if gesture in ("crossed", "pockets", "hips", "behind"):
        for arm in SIDES:
            offset, pole = {
                "crossed": ((belly + 0.04 + 0.02 * arm, -0.07 * arm, 0.28 + 0.02 * arm), (0.4, arm, -0.8)),
                "pockets": ((belly - 0.06, 0.15 * arm, rng.uniform(0.05, 0.12)), (-1, 0.6 * arm, 0)),
                "hips": ((0.02, 0.19 * arm, 0.15), (-0.4, arm, 0)),
                "behind": ((-0.15, 0.07 * arm, 0.05), (-0.7, arm, 0)),
            }[gesture]
            skeleton.move_wrist(arm, skeleton.transform_point(Bone.PELVIS, offset), pole)
    elif gesture == "phone":
        for arm in SIDES if rng.random() < 0.5 else (side,):
            skeleton.pose_arm(arm, rng.uniform(0, 22), rng.uniform(10, 22), rng.uniform(85, 120), rng.uniform(20, 40))
    elif gesture == "call":
        skeleton.move_wrist(side, skeleton.transform_point(Bone.HEAD, (0.07, 0.11 * side, -0.1)), (1, 0.5 * side, -1))
    elif gesture == "waving":
        skeleton.pose_arm(side, rng.uniform(0, 35), rng.uniform(60, 150), rng.uniform(15, 85), -rng.uniform(60, 90))
    elif gesture == "reaching":
        for arm in SIDES if rng.random() < 0.5 else (side,):
            skeleton.pose_arm(arm, rng.uniform(20, 150), rng.uniform(-5, 15), rng.uniform(5, 70))
    elif gesture == "bag":
        bags = []
        for arm in SIDES if rng.random() < 0.25 else (side,):
            skeleton.pose_arm(arm, rng.normal(0, 4), rng.uniform(10, 16), 8)
            bags.append(accessories.make_hand_bag(rng, skeleton, arm))
        return bags
    elif gesture == "box":
        size = rng.uniform((0.22, 0.28, 0.15), (0.45, 0.55, 0.45))
        center = np.array([belly + size[0] / 2 + 0.02, 0, rng.uniform(0.02, 0.2) + size[2] / 2])
        for arm in SIDES:
            skeleton.move_wrist(arm, skeleton.transform_point(Bone.PELVIS, center + size * (-0.2, 0.53 * arm, -0.35)))
        return [make_box(skeleton.transform_point(Bone.PELVIS, center), size * skeleton.scale)]
    elif gesture == "umbrella":
        skeleton.pose_arm(side, rng.uniform(10, 30), 8, rng.uniform(95, 120), 30)
        return accessories.make_umbrella(rng, skeleton, side)
    return []


def _pose_stance(rng: np.random.Generator, skeleton: Skeleton, hip_shift: tuple[float, float] = (0, 0)) -> None:
    """Stand with the arms down and the hips displaced from the feet by `hip_shift`, in meters."""
    shift_x, shift_y = hip_shift
    sway = rng.normal(0, 2.5)
    roll = -40 * shift_y / skeleton.scale
    pelvis = make_orientation(rng.normal(0, 2) + 30 * shift_x, sway + roll, rng.normal(0, 6))
    spine = (_sample_stoop(rng, skeleton), -1.5 * sway, rng.normal(0, 9))
    spread = skeleton.hip_offset * rng.uniform(0.6, 2.0)
    stagger = rng.normal(0, 0.055) * skeleton.scale
    horizontal = np.hypot(abs(shift_x) + abs(stagger), abs(shift_y) + abs(spread - skeleton.hip_offset))
    height = np.sqrt(skeleton.leg_length**2 - horizontal**2) * rng.uniform(0.99, 1) + skeleton.ankle_height
    skeleton.pose_torso((shift_x, shift_y, height), pelvis, spine, sample_head_angles(rng))
    for side in SIDES:
        ankle = (side * stagger - 0.03 * skeleton.scale, side * spread, skeleton.ankle_height)
        skeleton.move_ankle(side, ankle, (1, 0.2 * side, 0))
        skeleton.pose_foot(side, 0, rng.uniform(-3, 22))
        flexion = spine[0] * 0.8 + rng.normal(-3, 5)
        skeleton.pose_arm(side, flexion, rng.uniform(6, 13), rng.triangular(5, 14, 45), rng.uniform(0, 30))
    skeleton.move_to_floor()


def pose_standing(rng: np.random.Generator, skeleton: Skeleton) -> list[Mesh]:
    _pose_stance(rng, skeleton, (0, rng.normal(0, 0.02) * skeleton.scale))
    return apply_gesture(rng, skeleton, choose_name(rng, _STANDING_GESTURES))


def pose_leaning(rng: np.random.Generator, skeleton: Skeleton) -> list[Mesh]:
    """Lean backward or sideways, as against a wall."""
    distance = rng.uniform(0.12, 0.28) * skeleton.scale
    _pose_stance(rng, skeleton, (-distance, 0) if rng.random() < 0.6 else (0, 0.7 * distance * choose_side(rng)))
    if rng.random() < 0.35:
        side = choose_side(rng)
        skeleton.pose_leg(side, rng.uniform(30, 50), 3, rng.uniform(70, 105))
    return apply_gesture(rng, skeleton, choose_name(rng, {"crossed": 3, "pockets": 3, "phone": 3, "down": 1}))


def _pose_gait(
    rng: np.random.Generator,
    skeleton: Skeleton,
    phase: float,
    amplitude: float,
    is_running: bool = False,
    lean: float = 0,
) -> None:
    """Pose the whole body at `phase` of a gait cycle, from 0 to 1. The draws from `rng` do not depend on `phase`."""
    cycle = _RUNNING_CYCLE if is_running else _WALKING_CYCLE
    swing = float(np.cos(2 * np.pi * phase)) * amplitude
    stoop = _sample_stoop(rng, skeleton)
    pelvis = make_orientation(lean + rng.normal(2, 2), 0, -5 * swing)
    skeleton.pose_torso((0, 0, 1), pelvis, (stoop, rng.normal(0, 1.5), 10 * swing), sample_head_angles(rng, 4 - lean))
    arm_swing = rng.uniform(25, 42) if is_running else rng.uniform(6, 24)
    elbow = rng.uniform(70, 105) if is_running else rng.uniform(12, 32)
    abduction = rng.uniform(-2.5, 1.5)
    outward = rng.uniform(0, 12)
    for side in SIDES:
        leg_phase = phase + (0 if side == LEFT else 0.5)
        thigh, knee, foot = (float(np.interp(leg_phase, np.arange(10) / 10, row, period=1)) for row in cycle)
        skeleton.pose_leg(side, thigh * amplitude, abduction, knee * amplitude**0.6, outward / 3)
        skeleton.pose_foot(side, foot * amplitude, outward)
        flexion = -side * swing * arm_swing
        skeleton.pose_arm(side, flexion + 0.7 * stoop - 5, rng.uniform(7, 13), elbow + 0.6 * flexion, 15)
    skeleton.move_to_floor()


def pose_walking(rng: np.random.Generator, skeleton: Skeleton, phase: float | None = None) -> list[Mesh]:
    amplitude = rng.uniform(0.5, 0.95) if skeleton.body.is_elder else rng.uniform(0.7, 1.2)
    _pose_gait(rng, skeleton, rng.random() if phase is None else phase, amplitude)
    return apply_gesture(rng, skeleton, choose_name(rng, _WALKING_GESTURES))


def pose_running(rng: np.random.Generator, skeleton: Skeleton) -> list[Mesh]:
    _pose_gait(rng, skeleton, rng.random(), rng.uniform(0.7, 1.2), is_running=True, lean=rng.uniform(3, 13))
    return []


def _pose_behind_handle(
    rng: np.random.Generator,
    skeleton: Skeleton,
    make_vehicle: Callable[[np.random.Generator, Array], list[Mesh]],
    height: float,
    grip_offset: float,
    amplitude: float,
) -> list[Mesh]:
    _pose_gait(rng, skeleton, rng.random(), amplitude, lean=rng.uniform(2, 14))
    shoulder = skeleton.get_shoulder(LEFT)
    extension = skeleton.arm_length * rng.uniform(0.8, 0.97)
    height = max(height, shoulder[2] - 0.9 * extension)
    wrist_x = shoulder[0] + np.sqrt(max(extension**2 - (shoulder[2] - height) ** 2, 0.04))
    for side in SIDES:
        skeleton.move_wrist(side, (wrist_x, side * grip_offset, height))
    return make_vehicle(rng, np.array([wrist_x + 0.07, 0, height - 0.04]))


def pose_pushing(rng: np.random.Generator, skeleton: Skeleton) -> list[Mesh]:
    make_vehicle = (accessories.make_pram, accessories.make_trolley, accessories.make_pallet_jack)[rng.integers(3)]
    return _pose_behind_handle(rng, skeleton, make_vehicle, rng.uniform(0.98, 1.12), 0.15, rng.uniform(0.2, 1))


def pose_with_walker(rng: np.random.Generator, skeleton: Skeleton) -> list[Mesh]:
    height = 0.53 * skeleton.body.stature
    return _pose_behind_handle(rng, skeleton, accessories.make_walker, height, 0.25, rng.uniform(0.2, 0.6))


def pose_pulling(rng: np.random.Generator, skeleton: Skeleton) -> list[Mesh]:
    _pose_gait(rng, skeleton, rng.random(), rng.uniform(0.6, 1.1))
    side = choose_side(rng)
    skeleton.pose_arm(side, rng.uniform(-30, -12), rng.uniform(12, 18), 10)
    return accessories.make_suitcase(rng, skeleton.get_palm(side))


def pose_with_cane(rng: np.random.Generator, skeleton: Skeleton) -> list[Mesh]:
    _pose_gait(rng, skeleton, rng.random(), rng.uniform(0.15, 0.7), lean=rng.uniform(0, 10))
    side = choose_side(rng)
    skeleton.pose_arm(side, rng.uniform(10, 30), 12, rng.uniform(25, 50))
    palm = skeleton.get_palm(side)
    return accessories.make_tube([palm, (palm[0] + rng.uniform(-0.1, 0.25), palm[1] + 0.05 * side, 0)])
