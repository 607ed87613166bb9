"""Constant-velocity Kalman filters on the ground plane, with noise by kind of object."""

from __future__ import annotations

import numpy as np

from ..geometry.boxes import make_yaw_matrices
from ..utils.types import Array

_MAX_PEDESTRIAN_LENGTH = 1.25
_MAX_TWO_WHEELER_WIDTH = 1.1
_EGO_SPEED_FRACTION = 0.8  # of `speed_along`, added to both axes while the sensor's own motion is unknown
_EGO_NOISE = 1.0  # m/s of velocity change in one second, added likewise
_OUTLIER_DISTANCE = 4.0  # squared Mahalanobis distance
_TURN_RATE = 0.12  # rad/s; lateral noise grows with speed

# Standard deviations along and across the heading. Vehicles hardly move sideways.
MOTION_MODELS = np.array(
    [
        (1.5, 1.5, 0.5, 0.5, 0.25, 0.3, 1.0),  # pedestrian
        (5.0, 2.0, 1.0, 0.9, 0.4, 0.5, 0.5),  # two-wheeler
        (12.0, 2.0, 1.2, 0.7, 0.5, 0.8, 0.3),  # vehicle
    ],
    dtype=[
        ("speed_along", float),  # m/s, of a new track
        ("speed_across", float),
        ("noise_along", float),  # m/s of velocity change in one second
        ("noise_across", float),
        ("min_speed", float),  # m/s; slower is stationary
        ("min_displacement", float),  # m from the recent mean position that prove a slow motion
        ("max_output_gap", float),  # s for which a track is published without a detection
    ],
)


def get_motion_models(sizes: Array) -> Array:
    """Select by (M, 3) box size, which also serves renamed and user-defined classes."""
    is_long = sizes[:, 0] > _MAX_PEDESTRIAN_LENGTH
    is_wide = sizes[:, 1] > _MAX_TWO_WHEELER_WIDTH
    return MOTION_MODELS[is_long.astype(int) + (is_long & is_wide)]


def _make_covariances(yaws: Array, along: Array, across: Array) -> Array:
    axes = make_yaw_matrices(yaws)[:, :2, :2] * np.column_stack([along, across])[:, None]
    return axes @ axes.transpose(0, 2, 1)


def make_velocity_priors(sizes: Array, yaws: Array, has_odometry: bool) -> Array:
    """Return the (M, 2, 2) velocity covariances of objects that have been seen once."""
    models = get_motion_models(sizes)
    ego_speed = 0.0 if has_odometry else _EGO_SPEED_FRACTION * np.maximum(models["speed_along"], 5.0)
    return _make_covariances(
        yaws, np.hypot(models["speed_along"], ego_speed), np.hypot(models["speed_across"], ego_speed)
    )


def predict_states(
    states: Array, covariances: Array, sizes: Array, yaws: Array, interval_s: float, has_odometry: bool
) -> tuple[Array, Array]:
    """Advance (M, 4) states (x, y, vx, vy) and their covariances under white-noise acceleration."""
    models = get_motion_models(sizes)
    speeds = np.hypot(states[:, 2], states[:, 3])
    across = np.hypot(models["noise_across"], _TURN_RATE * speeds)
    noise = _make_covariances(yaws, models["noise_along"], across)
    if not has_odometry:
        noise += _EGO_NOISE**2 * np.eye(2)
    transition = np.eye(4) + interval_s * np.eye(4, k=2)
    weights = np.array([[interval_s**3 / 3, interval_s**2 / 2], [interval_s**2 / 2, interval_s]])
    process_noise = (weights[:, None, :, None] * noise[:, None, :, None, :]).reshape(-1, 4, 4)
    return states @ transition.T, transition @ covariances @ transition.T + process_noise


def correct_states(
    states: Array, covariances: Array, positions: Array, position_covariances: Array
) -> tuple[Array, Array]:
    """Apply the Kalman update for measured (M, 2) `positions`.

    A detector's errors have heavy tails, so the covariance of an outlier is scaled by its squared Mahalanobis distance.
    """
    innovations = (positions - states[:, :2])[..., None]
    weighted = np.linalg.solve(covariances[:, :2, :2] + position_covariances, innovations)
    outlier_scales = np.maximum((innovations * weighted).sum(1, keepdims=True) / _OUTLIER_DISTANCE, 1)
    gains = covariances[:, :, :2] @ np.linalg.inv(covariances[:, :2, :2] + outlier_scales * position_covariances)
    corrected = covariances - gains @ covariances[:, :2]
    return states + (gains @ innovations)[..., 0], (corrected + corrected.transpose(0, 2, 1)) / 2
