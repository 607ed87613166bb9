"""Recognizes clouds in which objects would be missed, and names the cause."""

from __future__ import annotations

import math

import numpy as np

from ..geometry.ground import Ground
from ..geometry.point_cloud import INTENSITY, PointCloud
from ..model_config import InputSpec
from ..utils.types import Array
from .ground import SEARCH_RANGE, get_underground_fraction

_SAMPLE_SIZE = 2000
_MIN_POINT_COUNT = 50  # of the sample, beyond _MIN_RANGE
_MIN_RANGE = 1.0
_MAX_SCAN_PLANE_DEVIATION = 0.01
_MIN_LEVEL_NORMAL_Z = 0.99
_MIN_SENSOR_HEIGHT = 0.05
_MAX_CENTER_OFFSET = 20.0  # of the points' median from the sensor
_MAX_OFFSET_PER_HEIGHT = 8.0  # a high sensor sees no ground nearby
_MIN_NEAR_FRACTION = 0.05  # of the points, within half of that offset
_MAX_UNDERGROUND_FRACTION = 0.2

BLINDED = f"the sensor seems blinded: hardly any usable point lies beyond {_MIN_RANGE:g} m"
_ORIGIN_ADVICE = (
    "the cloud must be in meters, and either in the sensor's frame or with the sensor's position: "
    "TF, a PCD VIEWPOINT, --sensor-position X Y Z or PointCloud.sensor_origins"
)
OUT_OF_RANGE = f"the points lie more than {SEARCH_RANGE:g} m from the origin, as in a world frame: {_ORIGIN_ADVICE}"
OFF_CENTER = f"the points lie far from the origin, as in a world frame, so boxes may be missed: {_ORIGIN_ADVICE}"
PLANAR_SCAN = "all points lie in one plane, as from a 2D scanner: detection needs a 3D LiDAR"
INVERTED = "the sensor seems upside down: publish its TF, or set sensor_tilt to 180,0 (or to its real roll and pitch)"
NO_GROUND = (
    "no ground in view, so boxes may be missed: check that z is up and the sensor is not upside down, "
    "or set sensor_height and sensor_tilt"
)
UNDERGROUND = (
    "many points lie below the ground, so boxes may be missed: check sensor_height, "
    "and set sensor_tilt if the sensor is tilted or upside down"
)
WRONG_HEIGHT = "sensor_height differs from the height of the ground in view, so boxes may be missed"
UNKNOWN_TILT = "no ground in view at sensor_height, so the sensor is taken as level: set sensor_tilt if it is tilted"


def _is_planar_scan(xyz: Array) -> bool:
    """A scan plane contains the origin, or is level above a vehicle frame. Bare ground is neither."""
    variances, axes = np.linalg.eigh(np.cov(xyz.T))
    normal = axes[:, 0]
    centroid = xyz.mean(0)
    is_level_above_origin = abs(normal[2]) > _MIN_LEVEL_NORMAL_Z and centroid[2] > 0
    contains_origin = abs(normal @ centroid) < _MIN_SENSOR_HEIGHT
    return bool(variances[0] < _MAX_SCAN_PLANE_DEVIATION**2 and (contains_origin or is_level_above_origin))


def _estimate_sensor_offset(xyz: Array, ground: Ground | None) -> float:
    """Return the distance to the points' median, or 0 if their density peaks near the origin as a scan's does."""
    offset = math.hypot(*np.median(xyz[:, :2], 0))
    if offset < max(_MAX_CENTER_OFFSET, _MAX_OFFSET_PER_HEIGHT * (ground.height if ground else 0)):
        return 0.0
    return offset if np.mean(np.hypot(xyz[:, 0], xyz[:, 1]) < offset / 2) < _MIN_NEAR_FRACTION else 0.0


def is_underground(points: Array, ground: Ground) -> bool:
    return get_underground_fraction(points, ground) > _MAX_UNDERGROUND_FRACTION


def diagnose_points(points: Array, ground: Ground | None) -> str | None:
    """Return the warning for valid, centered `points` that no setting can cure, or None."""
    xyz = points[:: len(points) // _SAMPLE_SIZE + 1, :3].astype(np.float64, order="F")
    ranges = np.abs(xyz).max(1)
    if np.count_nonzero(ranges > _MIN_RANGE) < _MIN_POINT_COUNT:
        return BLINDED
    offset = _estimate_sensor_offset(xyz, ground)
    if max(offset, ranges.min()) > SEARCH_RANGE:
        return OUT_OF_RANGE
    if offset:
        return OFF_CENTER
    return PLANAR_SCAN if _is_planar_scan(xyz) else None


def diagnose_fields(cloud: PointCloud, input_spec: InputSpec) -> tuple[str, ...]:
    """Return a warning for each field that the network reads and `cloud` lacks. Reflectance has a substitute."""
    if input_spec.intensity_convention == "ignored":
        return ()
    optional = {INTENSITY} if input_spec.intensity_convention == "reflectance" else set()
    missing = [name for name in input_spec.point_fields if name not in cloud.fields and name not in optional]
    return tuple(
        f"the weights read the point field '{name}', which the cloud lacks: it is taken as 0" for name in missing
    )
