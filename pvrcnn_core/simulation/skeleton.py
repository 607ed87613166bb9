"""Forward and inverse kinematics of a human body, and linear blend skinning. Angles are in degrees."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from ..utils.types import Array
from .body_model import Body, Bone, load_body_model
from .meshes import Mesh, transform_mesh

LEFT = 1  # a side is the sign of its y coordinate
RIGHT = -1
SIDES = (LEFT, RIGHT)
UPPER_ARMS = {LEFT: Bone.LEFT_UPPER_ARM, RIGHT: Bone.RIGHT_UPPER_ARM}
THIGHS = {LEFT: Bone.LEFT_THIGH, RIGHT: Bone.RIGHT_THIGH}
_PARENTS = np.array([0, 0, 1, 2, 3, 2, 5, 6, 2, 8, 9, 0, 11, 12, 0, 14, 15])
_REFERENCE_STATURE = 1.7
_ARM_CLEARANCE = 3  # degrees of abduction by which clothing holds an arm away from the torso
_MAX_EXTENSION = 0.998  # of a limb's length; keeps the hinge axis defined


def make_orientation(pitch: float = 0, roll: float = 0, yaw: float = 0) -> Array:
    """Return Rz(yaw) Rx(roll) Ry(pitch). A positive `pitch` tilts +z toward +x, and a positive `roll` toward -y."""
    sin_p, sin_r, sin_y = (math.sin(math.radians(angle)) for angle in (pitch, roll, yaw))
    cos_p, cos_r, cos_y = (math.cos(math.radians(angle)) for angle in (pitch, roll, yaw))
    return np.array(
        [
            [cos_y * cos_p - sin_y * sin_r * sin_p, -sin_y * cos_r, cos_y * sin_p + sin_y * sin_r * cos_p],
            [sin_y * cos_p + cos_y * sin_r * sin_p, cos_y * cos_r, sin_y * sin_p - cos_y * sin_r * cos_p],
            [-cos_r * sin_p, sin_r, cos_r * cos_p],
        ]
    )


def _normalize_vector(vector: Array) -> Array:
    return vector / max(math.hypot(*vector), 1e-9)


def _compute_cross_product(first: Array, second: Array) -> Array:
    """Equal to `np.cross`, whose overhead would dominate the time of a pose."""
    a, b, c = first.tolist()
    x, y, z = second.tolist()
    return np.array([b * z - c * y, c * x - a * z, a * y - b * x])


def _compute_rotation_to_vertical(direction: Array) -> Array:
    """Return the smallest rotation that turns `direction` to -z."""
    x, y, z = _normalize_vector(direction).tolist()
    factor = 1 / (1 - z)
    return np.array([[1 - x * x * factor, -x * y * factor, x], [-x * y * factor, 1 - y * y * factor, y], [-x, -y, -z]])


class Skeleton:
    """A body's pose. With all angles at zero it stands upright, and its limbs hang straight down.

    Call `pose_torso` first: a limb is posed from the torso's current position.
    """

    def __init__(self, body: Body) -> None:
        self.body = body
        self.scale = body.stature / _REFERENCE_STATURE
        self.joints = body.joints.copy()  # (bones, 3)
        self.rotations = np.tile(np.eye(3), (len(Bone), 1, 1))  # from the zero pose, in the world frame
        self._rest_to_zero = self.rotations.copy()
        offsets = body.joints - body.joints[_PARENTS]
        for root in (*UPPER_ARMS.values(), *THIGHS.values()):
            upper = _compute_rotation_to_vertical(offsets[root + 1])
            self._rest_to_zero[root] = upper
            self._rest_to_zero[root + 1] = _compute_rotation_to_vertical(upper @ offsets[root + 2]) @ upper
        for root in UPPER_ARMS.values():
            self._rest_to_zero[root + 2] = self._rest_to_zero[root + 1]
        self._offsets = (self._rest_to_zero[_PARENTS] @ offsets[..., None])[..., 0]
        self.thigh_length = -float(self._offsets[Bone.LEFT_SHIN, 2])
        self.shin_length = -float(self._offsets[Bone.LEFT_FOOT, 2])
        self.leg_length = self.thigh_length + self.shin_length
        self.arm_length = -float(self._offsets[[Bone.LEFT_FOREARM, Bone.LEFT_HAND], 2].sum())
        self.ankle_height = float(body.joints[Bone.LEFT_FOOT, 2])
        self.hip_offset = float(body.joints[Bone.LEFT_THIGH, 1])

    def _set_bone(self, bone: int, rotation: Array) -> None:
        parent = _PARENTS[bone]
        self.joints[bone] = self.joints[parent] + self.rotations[parent] @ self._offsets[bone]
        self.rotations[bone] = rotation

    def pose_torso(
        self,
        position: ArrayLike,
        pelvis: Array,
        spine: tuple[float, float, float] = (0, 0, 0),
        head: tuple[float, float, float] = (0, 0, 0),
    ) -> None:
        """Set the pelvis to `position` and rotation `pelvis`. `spine` and `head` are relative (pitch, roll, yaw)."""
        self.joints[Bone.PELVIS] = position
        self.rotations[Bone.PELVIS] = pelvis
        for first_bone, angles in ((Bone.ABDOMEN, spine), (Bone.NECK, head)):
            half_rotation = make_orientation(*(angle / 2 for angle in angles))
            for bone in (first_bone, first_bone + 1):
                self._set_bone(bone, self.rotations[bone - 1] @ half_rotation)
        for root in (*UPPER_ARMS.values(), *THIGHS.values()):
            self._set_bone(root, self.rotations[_PARENTS[root]])

    def _set_limb(self, root: int, upper: Array, lower: Array) -> None:
        self._set_bone(root, upper)
        self._set_bone(root + 1, lower)
        self._set_bone(root + 2, lower)

    def pose_arm(self, side: int, flexion: float, abduction: float, elbow: float, inward: float = 0) -> None:
        """Set the shoulder relative to the chest. `inward` turns the bent forearm across the body."""
        upper = self.rotations[Bone.CHEST] @ make_orientation(-flexion, side * (abduction + _ARM_CLEARANCE))
        upper = upper @ make_orientation(yaw=-side * inward)
        self._set_limb(UPPER_ARMS[side], upper, upper @ make_orientation(-elbow))

    def pose_leg(self, side: int, flexion: float, abduction: float, knee: float, outward: float = 0) -> None:
        """Set the thigh relative to the world's vertical."""
        upper = make_orientation(-flexion, side * abduction, side * outward)
        self._set_limb(THIGHS[side], upper, upper @ make_orientation(knee))

    def pose_foot(self, side: int, pitch: float = 0, outward: float = 0, is_relative: bool = False) -> None:
        """Point the toes down by `pitch`, relative to the floor, or to the shin if `is_relative`."""
        rotation = make_orientation(pitch, 0, side * outward)
        foot = THIGHS[side] + 2
        self.rotations[foot] = self.rotations[foot - 1] @ rotation if is_relative else rotation

    def _solve_limb(self, root: int, target: ArrayLike, pole: ArrayLike, hinge_sign: int) -> None:
        upper_length, lower_length = (-self._offsets[root + 1 : root + 3, 2]).tolist()
        to_target = np.asarray(target) - self.joints[root]
        direction = _normalize_vector(to_target)
        full_length = upper_length + lower_length
        distance = min(max(math.hypot(*to_target), 0.24 * full_length), _MAX_EXTENSION * full_length)
        hinge = _normalize_vector(_compute_cross_product(direction, np.asarray(pole, float)))
        along = (upper_length**2 - lower_length**2 + distance**2) / (2 * distance)
        across = math.sqrt(max(upper_length**2 - along**2, 0))
        middle = along * direction + across * _compute_cross_product(hinge, direction)
        y_axis = hinge_sign * hinge
        z_axes = (-_normalize_vector(middle), _normalize_vector(middle - distance * direction))
        self._set_limb(root, *(np.array([_compute_cross_product(y_axis, z), y_axis, z]).T for z in z_axes))

    def move_wrist(self, side: int, target: ArrayLike, pole: ArrayLike | None = None) -> None:
        """Move the wrist as near to `target` as the arm allows. The elbow points along `pole`."""
        if pole is None:
            pole = self.rotations[Bone.CHEST] @ (-0.6, 0.8 * side, -0.6)
        self._solve_limb(UPPER_ARMS[side], target, pole, hinge_sign=1)

    def move_ankle(self, side: int, target: ArrayLike, pole: ArrayLike = (1, 0, 0.3)) -> None:
        """Move the ankle as near to `target` as the leg allows. The knee points along `pole`."""
        self._solve_limb(THIGHS[side], target, pole, hinge_sign=-1)

    def get_shoulder(self, side: int) -> Array:
        return self.joints[UPPER_ARMS[side]]

    def get_knee(self, side: int) -> Array:
        return self.joints[THIGHS[side] + 1]

    def get_palm(self, side: int) -> Array:
        return self.transform_point(UPPER_ARMS[side] + 2, (0, 0, -0.08))

    def transform_point(self, bone: int, offset: ArrayLike) -> Array:
        """Return the world position of `offset` from the start of `bone`, given in the zero pose of a 1.7 m body."""
        return self.joints[bone] + self.rotations[bone] @ offset * self.scale

    def attach_mesh(self, bone: int, mesh: Mesh) -> Mesh:
        """Move `mesh`, modeled around the rest shape, rigidly with `bone`."""
        rotation = self.rotations[bone] @ self._rest_to_zero[bone]
        return transform_mesh(mesh, rotation, self.joints[bone] - rotation @ self.body.joints[bone])

    def skin_vertices(self, vertices: Array, indices: Array | slice = slice(None)) -> Array:
        """Pose rest `vertices`, which take the skinning weights of the body's vertices at `indices`."""
        rotations = self.rotations @ self._rest_to_zero
        translations = self.joints[..., None] - rotations @ self.body.joints[..., None]
        transforms = np.concatenate([rotations, translations], axis=2).reshape(len(Bone), 12)
        blended = (load_body_model().weights[indices] @ transforms).reshape(-1, 3, 4)
        return np.einsum("vij,vj->vi", blended[..., :3], vertices) + blended[..., 3]

    def move_to_floor(self, last_bone: int = Bone.RIGHT_FOOT, depth: float = 0) -> None:
        """Shift vertically until the lowest vertex of the bones up to `last_bone` is `depth` below z = 0."""
        heights = self.skin_vertices(self.body.vertices)[load_body_model().regions <= last_bone, 2]
        self.joints[:, 2] -= heights.min() + depth
