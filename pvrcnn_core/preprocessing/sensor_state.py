"""Estimates a sensor's state from its cloud: the ground plane and the intensity scale."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..geometry.ground import Ground
from ..geometry.point_cloud import INTENSITY, PointCloud
from ..model_config import InputSpec
from ..settings import Settings
from ..utils.types import Array
from . import intensity, validation
from .filtering import filter_points
from .ground import MAX_HEIGHT, find_ground
from .inversion import is_inverted

_FALLBACK_QUANTILE = 0.01
_HEIGHT_SEARCH_FACTOR = 1.5  # of sensor_height
_MAX_HEIGHT_ERROR = 0.75
_MIN_MAST_HEIGHT = 3.0  # a sensor this high sees objects only if it also sees the ground


class SensorState(NamedTuple):
    """Planes have the cloud's axes and are relative to `PointCloud.center`, so `ground.height` is the sensor's."""

    up: Ground  # the plane through the sensor that is horizontal according to the mounting
    ground: Ground | None
    intensity_scale: float
    input_warning: str | None = None

    def get_warnings(self) -> tuple[str, ...]:
        if self.input_warning is not None:
            return (self.input_warning,)
        return (validation.NO_GROUND,) if self.ground is None else ()


def get_ground_or_fallback(cloud: PointCloud, sensor_state: SensorState, body_box: tuple[float, ...] = ()) -> Ground:
    """Return the ground or, if none was found, the horizontal plane through the lowest points."""
    if sensor_state.ground is not None:
        return sensor_state.ground
    heights = filter_points(cloud, (), sensor_state.up.get_leveling_matrix(0), body_box).points[:, 2]
    return Ground(-float(np.quantile(heights, _FALLBACK_QUANTILE)) if len(heights) else 0.0, sensor_state.up.normal)


def _get_mounting_plane(settings: Settings, up: Array | None) -> Ground:
    if settings.sensor_tilt is not None:
        roll, pitch = np.radians(settings.sensor_tilt)
        up = np.array([-np.sin(pitch), np.sin(roll) * np.cos(pitch), np.cos(roll) * np.cos(pitch)])
    return Ground(0.0) if up is None else Ground.from_normal(0.0, up)


def _estimate_ground(points: Array, settings: Settings, *, is_up_known: bool) -> tuple[Ground | None, str | None]:
    """Return the ground under roughly upright `points`, with the settings applied, and a warning or None."""
    height = settings.sensor_height
    visible = find_ground(points, max(MAX_HEIGHT, _HEIGHT_SEARCH_FACTOR * (height or 0)))
    warning = validation.diagnose_points(points, visible)
    if visible is None:
        if height is None:
            return None, warning
        if warning is None and validation.is_underground(points, Ground(height)):
            warning = validation.UNDERGROUND
        if warning is None and not is_up_known and height > _MIN_MAST_HEIGHT:
            warning = validation.UNKNOWN_TILT
        return Ground(height), warning
    if warning is None and not is_up_known and is_inverted(points, visible):
        warning = validation.INVERTED
    ground = Ground(visible.height if height is None else height)
    if settings.sensor_tilt is None:
        ground = Ground(ground.height, visible.normal)
    if warning is None and abs(ground.height - visible.height) > _MAX_HEIGHT_ERROR:
        is_contradicted = ground.height < visible.height or visible.height > _MIN_MAST_HEIGHT
        warning = validation.WRONG_HEIGHT if is_contradicted else None  # a higher plane may be a deck or a table
    return ground, warning


def estimate_sensor_state(
    cloud: PointCloud,
    settings: Settings,
    up: Array | None = None,
    ground: Ground | None = None,
    input_spec: InputSpec | None = None,
) -> SensorState:
    """Estimate what `settings` and `ground` do not give, and `input_spec` does not rule out.

    `up`, which is roughly vertical, and `ground` are in the cloud's frame.
    """
    mounting = _get_mounting_plane(settings, up)
    points = filter_points(cloud, [INTENSITY], mounting.get_leveling_matrix(0), settings.body_box).points
    if input_spec is not None and input_spec.ground_model == "none":
        ground = Ground(-input_spec.ground_z).move_origin(-cloud.center)
    if ground is None:
        is_up_known = up is not None or settings.sensor_tilt is not None
        ground, warning = _estimate_ground(points, settings, is_up_known=is_up_known)
        if ground is not None:
            ground = Ground.from_normal(ground.height, mounting.rotation.T @ ground.normal)
    else:
        ground = ground.move_origin(cloud.center)
        warning = validation.diagnose_points(points, ground)
    scale = settings.intensity_scale
    if scale is None:
        is_raw = input_spec is not None and input_spec.intensity_convention == "raw"
        scale = 1.0 if is_raw else intensity.estimate_scale(points[:, 3])
    return SensorState(mounting, ground, scale, warning)
