"""A temporal filter for the ground plane and the intensity scale."""

from __future__ import annotations

from collections import deque
from statistics import median_low

import numpy as np

from ..geometry.ground import Ground
from ..preprocessing.sensor_state import SensorState

_GROUND_WINDOW = 5  # clouds
_SCALE_WINDOW = 25
_MIN_OUTLIER_TEST_COUNT = 3  # fewer planes have no meaningful median
_MAX_HEIGHT_DEVIATION = 0.25  # meters from the median
_MAX_TILT_DEVIATION = 0.05  # radians from the median


class SensorStateFilter:
    """Height and intensity scale are running medians. Tilt follows each cloud, as a robot pitches, except outliers.

    A cloud without ground gets the median plane, as long as any cloud in the window has one.
    """

    def __init__(self) -> None:
        self._grounds: deque[Ground | None] = deque(maxlen=_GROUND_WINDOW)
        self._scales: deque[float] = deque(maxlen=_SCALE_WINDOW)

    def __call__(self, state: SensorState) -> SensorState:
        ground = state.ground
        self._grounds.append(ground)
        if state.intensity_scale:
            self._scales.append(state.intensity_scale)
            state = state._replace(intensity_scale=median_low(self._scales))
        planes = [(each.height, *each.normal) for each in self._grounds if each is not None]
        if not planes:
            return state
        median_plane = np.median(planes, 0)
        height = median_plane[0]
        normal = median_plane[1:]
        if ground is not None:
            is_inlier = (
                abs(ground.height - height) < _MAX_HEIGHT_DEVIATION
                and np.linalg.norm(ground.normal - normal) < _MAX_TILT_DEVIATION
            )
            if is_inlier or len(planes) < _MIN_OUTLIER_TEST_COUNT:
                normal = np.array(ground.normal)
        return state._replace(ground=Ground.from_normal(height, normal))
