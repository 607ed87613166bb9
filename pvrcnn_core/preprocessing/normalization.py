"""Converts a cloud into the input that an `InputSpec` describes, for training and inference alike."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..geometry.boxes import translate_boxes
from ..geometry.ground import Ground
from ..geometry.point_cloud import INTENSITY, PointCloud
from ..geometry.terrain import Terrain
from ..model_config import InputSpec
from ..settings import Settings
from ..utils.types import Array
from .filtering import filter_points
from .intensity import to_reflectance
from .sensor_state import SensorState, estimate_sensor_state, get_ground_or_fallback
from .terrain import MAX_VEHICLE_FRAME_HEIGHT, estimate_terrain, subtract_terrain

_ROOF_SENSOR_HEIGHT = 1.8
_GROUND_TOLERANCE = 0.1
_MIN_MEDIAN_DEPRESSION = 0.045  # radians; a real sensor sees half of its ground points at a steeper angle


@dataclass(frozen=True)
class NetworkInput:
    """Points in the network's coordinates: centered on the sensor, upright, and with the ground at `ground_z`."""

    points: Array  # (N, 3 + point fields) float32
    sensor_origins: Array  # (S, 3) float32
    sensor_index: Array | None  # (N,) int32
    center: Array  # (3,) float64, in the cloud's frame
    ground: Ground  # relative to `center`
    terrain: Terrain | None  # relative to `ground`
    input_spec: InputSpec

    def normalize_boxes(self, boxes: Array) -> Array:
        """Convert (M, 7) boxes from the cloud's frame to the network's coordinates."""
        boxes = self.ground.level_boxes(translate_boxes(boxes, -self.center), self.input_spec.ground_z)
        if self.terrain is not None:
            boxes = self.terrain.level_boxes(boxes, 0)
        return translate_boxes(boxes, np.array(self.input_spec.point_shift, np.float32))

    def restore_boxes(self, boxes: Array) -> Array:
        """Invert `normalize_boxes`. The result is float64 unless `center` is the origin."""
        boxes = translate_boxes(boxes, -np.array(self.input_spec.point_shift, np.float32))
        if self.terrain is not None:
            boxes = self.terrain.restore_boxes(boxes, 0)
        if self.input_spec.ground_model != "none":
            boxes = self.ground.restore_boxes(boxes, self.input_spec.ground_z)
        return translate_boxes(boxes, self.center) if self.center.any() else boxes


class NormalizedSample(NamedTuple):
    points: Array  # (N, 3 + point fields) float32
    boxes: Array  # (M, 7) float32
    sensor_height: float  # above the ground


def _convert_fields(points: Array, intensity_scale: float, input_spec: InputSpec) -> None:
    """Scale the intensity and apply tanh, in place."""
    for name, values in zip(input_spec.point_fields, points.T[3:], strict=True):
        if name == INTENSITY and input_spec.intensity_convention == "reflectance":
            values[:] = to_reflectance(values, intensity_scale, np.inf if name in input_spec.tanh_fields else 1)
        elif name == INTENSITY and input_spec.intensity_convention == "raw" and intensity_scale != 1:
            values[:] = values / intensity_scale if intensity_scale else 0
        if name in input_spec.tanh_fields:
            np.tanh(values, out=values)


def normalize_cloud(
    cloud: PointCloud,
    sensor_state: SensorState,
    input_spec: InputSpec,
    body_box: tuple[float, ...] = (),
    *,
    keep_invalid_points: bool = False,
) -> NetworkInput:
    """Filter, center and level `cloud`, subtract its terrain and convert its fields, as `input_spec` requires.

    `keep_invalid_points` reproduces upstream, which filters nothing; it needs the ground model "none".
    """
    if input_spec.ground_model == "none":
        ground = Ground(-input_spec.ground_z)
    else:
        ground = get_ground_or_fallback(cloud, sensor_state, body_box)
    matrix = ground.get_leveling_matrix(input_spec.ground_z)
    if keep_invalid_points:
        centered = replace(cloud, positions=cloud.positions - cloud.center) if cloud.center.any() else cloud
        points = centered.to_array(input_spec.point_fields)
        sensor_index = None if cloud.sensor_index is None else cloud.sensor_index.astype(np.int32)
    else:
        points, sensor_index = filter_points(cloud, input_spec.point_fields, matrix, body_box)
    terrain = None
    if input_spec.ground_model == "terrain" and sensor_state.ground is not None:
        max_range = max(map(abs, (*input_spec.lower[:2], *input_spec.upper[:2])))
        terrain = estimate_terrain(points, input_spec.ground_z, ground.height, max_range)
        subtract_terrain(points, terrain)
    _convert_fields(points, sensor_state.intensity_scale, input_spec)
    origins = (cloud.sensor_origins - cloud.center) @ matrix[:3, :3].T + matrix[:3, 3] + input_spec.point_shift
    if any(input_spec.point_shift):
        points[:, :3] += np.array(input_spec.point_shift, np.float32)
    return NetworkInput(points, origins.astype(np.float32), sensor_index, cloud.center, ground, terrain, input_spec)


def normalize_sample(
    cloud: PointCloud, input_spec: InputSpec, boxes: Array | None = None, ground: Ground | None = None
) -> NormalizedSample:
    """Return `cloud` and its label `boxes` as a `Detector` with default settings presents them to the network.

    A known `ground`, in the cloud's frame, skips the search for the plane.
    """
    sensor_state = estimate_sensor_state(cloud, Settings(), ground=ground, input_spec=input_spec)
    network_input = normalize_cloud(cloud, sensor_state, input_spec)
    boxes = network_input.normalize_boxes(np.zeros((0, 7)) if boxes is None else boxes)
    return NormalizedSample(network_input.points, boxes, _estimate_sensor_height(network_input))


def _estimate_sensor_height(network_input: NetworkInput) -> float:
    """Return the height of the cloud's center, or that of a roof sensor if the center is a vehicle frame."""
    height = network_input.ground.height
    if network_input.terrain is not None:
        height -= float(network_input.terrain.get_heights(np.zeros((1, 2)))[0])
    if height > MAX_VEHICLE_FRAME_HEIGHT:
        return height
    points = network_input.points
    ground_points = points[np.abs(points[:, 2] - network_input.input_spec.ground_z) < _GROUND_TOLERANCE]
    median_range = np.median(np.hypot(ground_points[:, 0], ground_points[:, 1])) if len(ground_points) else 0.0
    return height if height > _MIN_MEDIAN_DEPRESSION * median_range else _ROOF_SENSOR_HEIGHT
