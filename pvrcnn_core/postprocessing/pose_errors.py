"""The error of a box's pose as a function of range, and its covariance."""

from __future__ import annotations

import math
from dataclasses import astuple, dataclass

import numpy as np

from ..utils.types import Array

_FAR_RANGE = 50.0  # meters
_TILT_DEVIATION = math.radians(3)  # roll and pitch are the ground's, not the object's
_CHI2_95 = 5.991  # with two degrees of freedom
_NORMAL_95 = 1.96
_MIN_INTERCEPT_RATIO = 0.4  # of the mean error
_MIN_DEVIATION = 1e-4
MIN_MATCH_COUNT = 30


@dataclass(frozen=True)
class PoseErrorModel:
    """Standard deviations at 0 m and at 50 m, in the box's own axes. The defaults are not measured."""

    along: tuple[float, float] = (0.15, 0.45)
    across: tuple[float, float] = (0.1, 0.3)
    up: tuple[float, float] = (0.1, 0.2)
    yaw: tuple[float, float] = (0.2, 0.4)  # radians, of the axis: a reversed heading is not counted

    def get_deviations(self, ranges: Array) -> Array:
        """Return the (M, 4) standard deviations: along, across, up and yaw."""
        near, far = np.array(astuple(self)).T
        return near + (far - near) * (ranges[:, None] / _FAR_RANGE)

    def compute_covariances(self, ranges: Array, rotations: Array) -> Array:
        """Return (M, 6, 6) covariances in the frame where the boxes have the (M, 3, 3) `rotations`."""
        variances = np.insert(self.get_deviations(ranges), [3, 3], _TILT_DEVIATION, 1) ** 2
        pose_rotations = np.zeros((len(ranges), 6, 6))
        pose_rotations[:, :3, :3] = pose_rotations[:, 3:, 3:] = rotations
        return (pose_rotations * variances[:, None]) @ pose_rotations.transpose(0, 2, 1)

    @staticmethod
    def fit(ranges: Array, errors: Array) -> PoseErrorModel:
        """Fit to (M, 4) `errors`. Their distribution is heavy-tailed, so the fit matches its 95% region."""
        range_fractions = ranges / _FAR_RANGE
        slopes, intercepts = np.polyfit(range_fractions, np.abs(errors), 1)
        intercepts = np.maximum(intercepts, _MIN_INTERCEPT_RATIO * np.abs(errors).mean(0) + _MIN_DEVIATION)
        deviations = np.stack([intercepts, intercepts + np.maximum(slopes, 0)], 1)
        scaled = np.abs(errors) / (deviations[:, 0] + np.outer(range_fractions, deviations[:, 1] - deviations[:, 0]))
        deviations[:2] *= math.sqrt(np.quantile((scaled[:, :2] ** 2).sum(1), 0.95, method="higher") / _CHI2_95)
        deviations[2:] *= np.quantile(scaled[:, 2:], 0.95, 0, method="higher")[:, None] / _NORMAL_95
        return PoseErrorModel(*((near, far) for near, far in deviations.round(4).tolist()))
