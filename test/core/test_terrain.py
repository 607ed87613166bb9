from dataclasses import replace

import numpy as np
import pytest
from terrain_scenes import SENSORS, get_flat_heights, make_room, make_standing_boxes, scan_scene

from pvrcnn_core import Ground, PointCloud
from pvrcnn_core.geometry.terrain import Terrain
from pvrcnn_core.model_config import NetworkConfig
from pvrcnn_core.preprocessing.normalization import normalize_cloud, normalize_sample
from pvrcnn_core.preprocessing.sensor_state import estimate_sensor_state
from pvrcnn_core.preprocessing.terrain import subtract_terrain
from pvrcnn_core.settings import Settings

SPEC = replace(NetworkConfig().input_spec, lower=(-64, -64, -2), upper=(64, 64, 4), ground_z=0, ground_model="terrain")
PERSON = (0.4, 0.5, 1.7)
CAR = (4.5, 1.8, 1.5)
SLOPES = {
    "ramp": lambda x, y: 0.2 * np.clip(x - 5, 0, None),
    "descent": lambda x, y: -0.06 * np.clip(x - 5, 0, None),
    "bowl": lambda x, y: 0.0015 * (x * x + y * y),
}


def normalize_with_terrain(cloud, ground=None):
    return normalize_cloud(cloud, estimate_sensor_state(cloud, Settings(), ground=ground), SPEC)


def to_sensor_frame(boxes, sensor_height):
    return np.pad(boxes, ((0, 0), (0, 1))) - np.eye(7)[2] * sensor_height


@pytest.mark.parametrize("slope", SLOPES)
@pytest.mark.parametrize(("sensor", "sensor_height"), [("16 beams", 1.5), ("32 beams", 4.0)])
def test_boxes_on_a_slope_stand_on_ground_z_after_normalization(slope, sensor, sensor_height):
    people = make_standing_boxes(SLOPES[slope], [(9, 3), (13, -5), (18, 1), (-10, 4), (24, -14)], PERSON)
    boxes = np.vstack([people, make_standing_boxes(SLOPES[slope], [(16, 12), (-20, -9)], CAR)])
    cloud = scan_scene(SLOPES[slope], boxes, SENSORS[sensor], sensor_height)
    boxes = to_sensor_frame(boxes, sensor_height)
    on_plane = normalize_sample(cloud, replace(SPEC, ground_model="plane"), boxes).boxes
    network_input = normalize_with_terrain(cloud)
    on_terrain = network_input.normalize_boxes(boxes)
    assert np.abs(on_plane[:, 2] - on_plane[:, 5] / 2).max() > 0.4
    assert np.abs(on_terrain[:, 2] - on_terrain[:, 5] / 2).max() < 0.25
    np.testing.assert_allclose(network_input.restore_boxes(on_terrain)[:, :6], boxes[:, :6], atol=1e-4)


@pytest.mark.parametrize(
    ("sensor", "sensor_height"), [("16 beams", 0.3), ("16 beams", 1.8), ("32 beams", 2.3), ("dome", 0.4)]
)
@pytest.mark.parametrize("scene", ["crowd", "parking lot", "office"])
def test_obstacles_on_flat_ground_leave_the_terrain_flat(scene, sensor, sensor_height, rng):
    if scene == "crowd":
        xy = rng.uniform(-14, 14, (220, 2))
        boxes = make_standing_boxes(get_flat_heights, xy[np.hypot(*xy.T) > 2], PERSON)
    elif scene == "parking lot":
        xy = [(x, y) for x in (-26, -15, 8, 19, 30, 41) for y in np.arange(-15, 15, 2.6)]
        boxes = make_standing_boxes(get_flat_heights, xy, CAR)
    else:
        tables = [(x, y, 0.74, 4, 1.6, 0.04) for x in (-6, 5, 11) for y in (-5, 0, 5)]
        boxes = np.vstack([make_room(40, 30, 2.6), tables])
    cloud = scan_scene(get_flat_heights, boxes, SENSORS[sensor], sensor_height)
    assert np.abs(normalize_with_terrain(cloud, Ground(sensor_height)).terrain.heights).max() < 0.25


def test_reflections_under_the_floor_leave_the_terrain_flat():
    boxes = np.vstack([make_room(24, 18, 2.6), [(4, 0, 0.74, 4, 1.6, 0.04)]])
    points = scan_scene(get_flat_heights, boxes, SENSORS["32 beams"], 1.0).positions
    reflections = points[points[:, 2] > -0.9] * (1, 1, -1) - (0, 0, 2)
    terrain = normalize_with_terrain(PointCloud(np.vstack([points, reflections])), Ground(1.0)).terrain
    assert np.abs(terrain.heights).max() < 0.15


def test_subtracted_heights_equal_get_heights_inside_and_outside_the_grid(rng):
    terrain = Terrain(rng.uniform(-1, 1, (9, 9)).astype(np.float32), 2.0)
    points = rng.uniform(-12, 12, (500, 4)).astype(np.float32)
    expected = points[:, 2] - terrain.get_heights(points[:, :2])
    subtract_terrain(points, terrain)
    np.testing.assert_allclose(points[:, 2], expected, atol=5e-3)


@pytest.mark.parametrize(("origin_height", "expected"), [(None, 0.3), (0.35, 1.8), (0.0, 1.8)])
def test_sensor_height_tells_a_low_sensor_from_a_vehicle_frame(origin_height, expected):
    points = scan_scene(get_flat_heights, [], SENSORS["16 beams"], expected).positions
    if origin_height is not None:
        points = points + np.float32([0, 0, expected - origin_height])
    assert normalize_sample(PointCloud(points), SPEC).sensor_height == pytest.approx(expected, abs=0.03)


def test_cloud_without_ground_is_normalized_to_its_lowest_points(rng):
    wall = rng.uniform((5, -9, 3), (5.1, 9, 9), (5000, 3))
    points = normalize_sample(PointCloud(wall), SPEC).points
    assert np.quantile(points[:, 2], 0.01) == pytest.approx(0, abs=0.01)
