import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from terrain_scenes import SENSORS, get_flat_heights, make_room, scan_scene

from pvrcnn_core import Ground, PointCloud
from pvrcnn_core.geometry.boxes import transform_boxes
from pvrcnn_core.preprocessing import intensity
from pvrcnn_core.preprocessing.filtering import filter_points
from pvrcnn_core.preprocessing.sensor_state import estimate_sensor_state
from pvrcnn_core.settings import Settings
from pvrcnn_core.simulation.lidar import Lidar
from pvrcnn_core.simulation.street import Street


def estimate_state(points, **settings):
    return estimate_sensor_state(PointCloud.from_array(points), Settings.from_mapping(settings))


@pytest.mark.parametrize("beam_count", [16, 64])
@pytest.mark.parametrize("height", [0.3, 1.2, 3.0, 5.0])
@pytest.mark.parametrize("tilt", [(0, 0), (20, 0), (-12, 15)])
def test_street_at_any_height_and_tilt_gives_its_ground(beam_count, height, tilt):
    rotation = Rotation.from_euler("xy", tilt, degrees=True).as_matrix()
    state = estimate_state(Street(2).sample_points(Lidar(beam_count, -15, 15, height))[:, :3] @ rotation.T)
    assert state.ground.height == pytest.approx(height, abs=0.05)
    np.testing.assert_allclose(state.ground.normal, rotation[:, 2], atol=0.01)
    assert state.get_warnings() == ()


def test_room_with_a_robot_roof_in_view_gives_the_floor():
    boxes = np.vstack([make_room(18, 7, 2.6), [(0, 0, 0.4, 2, 1.4, 0.8)]])
    points = scan_scene(get_flat_heights, boxes, (64, -45, 45), 1.2).positions
    assert estimate_state(points).ground.height == pytest.approx(1.2, abs=0.05)
    assert estimate_state(points[points[:, 2] > 0]).ground is None


def test_low_ceiling_over_an_upward_sensor_gives_no_ground():
    points = scan_scene(get_flat_heights, make_room(8.3, 7.2, 2.85), SENSORS["dome"], 1.9).positions
    assert estimate_state(points[points[:, 2] > 0.3]).ground is None
    assert estimate_state(points).ground is None


def test_vehicle_frame_gives_ground_at_height_zero(street):
    assert estimate_state(street.points + np.float32([1.4, 0, 1.2, 0])).ground.height == pytest.approx(0, abs=0.05)


def test_settings_override_the_estimates(street):
    rotation = Rotation.from_euler("xy", (170, 30), degrees=True).as_matrix()
    state = estimate_state(street.points[:, :3] @ rotation, sensor_tilt=[170, 30], intensity_scale=7)
    assert (state.ground.height, state.intensity_scale) == (pytest.approx(1.2, abs=0.05), 7)
    np.testing.assert_allclose(state.ground.normal, rotation[2], atol=1e-6)
    assert estimate_state(street.points, sensor_height=2).ground.height == 2


@pytest.mark.parametrize("scale", [1, 255, 3000])
def test_intensity_of_any_scale_converts_to_reflectance(rng, scale):
    reflectance = rng.uniform(0, 0.47, 5000)
    values = reflectance * scale
    values[:5] = 60_000  # retroreflectors
    converted = intensity.to_reflectance(values, intensity.estimate_scale(values))
    np.testing.assert_allclose(converted[5:], reflectance[5:], atol=0.02)


def test_absent_intensity_converts_to_the_typical_reflectance():
    converted = intensity.to_reflectance(np.zeros(2), intensity.estimate_scale(np.zeros(2)))
    assert converted.tolist() == [intensity.TYPICAL_REFLECTANCE] * 2


def test_filter_removes_only_invalid_points_and_the_body():
    points = np.float32([[0, 0, 0, 1], [np.nan, 1, 1, 1], [np.inf, 1, 1, 1], [0.2, 0, 0, 1], [0.31, 0, 0, np.nan]])
    cloud = PointCloud.from_array(points)
    expected = np.float32([[0.2, 0, 0, 1], [0.31, 0, 0, 0]])
    np.testing.assert_array_equal(filter_points(cloud, ["intensity"], np.eye(4)).points, expected)
    np.testing.assert_array_equal(
        filter_points(cloud, ["intensity"], np.eye(4), (-1, -1, -1, 0.3, 1, 1)).points, expected[1:]
    )


def test_filter_keeps_named_fields_and_sensor_indices_with_their_points():
    origins = np.array([[10.0, 0, 0], [12, 0, 0]])
    positions = np.array([[10.0, 0, 0], [12, 0, 0], [12, 0, 0], [15, 1, 2]])
    fields = {"ring": np.arange(4), "intensity": np.arange(4) / 4}
    cloud = PointCloud(positions, fields, sensor_origins=origins, sensor_index=np.array([0, 1, 0, 1]))
    points, sensor_index = filter_points(cloud, ["intensity", "absent", "ring"], np.eye(4))
    assert points.tolist() == [[1, 0, 0, 0.5, 0, 2], [4, 1, 2, 0.75, 0, 3]]
    assert sensor_index.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"fields": {"ring": np.zeros(3)}}, "field 'ring'"),
        ({"sensor_origins": np.full((1, 3), np.nan)}, "sensor_origins"),
        ({"sensor_index": np.array([0, 1])}, "sensor_index"),
    ],
)
def test_inconsistent_point_cloud_raises_error_naming_the_member(arguments, message):
    with pytest.raises(ValueError, match=message):
        PointCloud(np.ones((2, 3)), **arguments)


def test_transformed_box_has_the_rotated_center_and_yaw():
    matrix = np.array([[0.0, -1, 0, 10], [1, 0, 0, 0], [0, 0, 1, 1], [0, 0, 0, 1]])
    boxes = transform_boxes(np.array([[1, 2, 3, 4, 5, 6, 0.5]]), matrix)
    np.testing.assert_allclose(boxes, [[8, 1, 4, 4, 5, 6, 0.5 + np.pi / 2]])


def test_points_at_the_ground_heights_level_to_ground_z(rng):
    ground = Ground.from_normal(1.5, np.array([0.1, -0.2, 1]))
    xy = rng.uniform(-9, 9, (5, 2))
    boxes = np.column_stack([xy, ground.get_heights(xy), np.ones((5, 4))])
    np.testing.assert_allclose(ground.level_boxes(boxes, -1)[:, 2], -1, atol=1e-6)
