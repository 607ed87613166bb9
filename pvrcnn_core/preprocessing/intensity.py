"""Converts any sensor's intensity to KITTI's reflectance, which ranges from 0 to 1."""

import numpy as np

from ..utils.types import Array

TYPICAL_REFLECTANCE = 0.27  # about KITTI's mean; substituted when a cloud has no intensity
_KITTI_90TH_PERCENTILE = 0.42
_MAX_UNIT_90TH_PERCENTILE = 1.5
_BYTE_SCALE = 255.0


def estimate_scale(intensity: Array) -> float:
    """Return the value that means full reflectance, or 0 if the cloud has no intensity.

    Percentiles ignore retroreflectors, which some sensors report thousands of times higher.
    """
    sample = np.sort(intensity[intensity > 0])
    if not len(sample):
        return 0.0
    percentile_90 = float(sample[len(sample) * 9 // 10])
    percentile_99 = float(sample[len(sample) * 99 // 100])
    if percentile_90 <= _MAX_UNIT_90TH_PERCENTILE:
        return 1.0
    return _BYTE_SCALE if percentile_99 <= _BYTE_SCALE else percentile_90 / _KITTI_90TH_PERCENTILE


def to_reflectance(intensity: Array, scale: float, max_value: float = 1.0) -> Array:
    return np.clip(intensity / scale, 0, max_value) if scale else np.full_like(intensity, TYPICAL_REFLECTANCE)
