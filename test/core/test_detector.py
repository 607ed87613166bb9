import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import tiny
from scipy.spatial.transform import Rotation
from terrain_scenes import SENSORS, get_flat_heights, make_room, make_standing_boxes, scan_scene

from pvrcnn_core import Detector, Ground, PointCloud
from pvrcnn_core.detector import TRUNCATED
from pvrcnn_core.model_config import SelectionConfig
from pvrcnn_core.network import limits
from pvrcnn_core.preprocessing import validation
from pvrcnn_core.preprocessing.normalization import normalize_sample
from pvrcnn_core.simulation.lidar import Lidar
from pvrcnn_core.simulation.street import Street
from pvrcnn_core.weights.native import Model, assemble_network


def compute_recall(expected_boxes, boxes, max_distance):
    """Return the fraction of `expected_boxes` that have a center of `boxes` within `max_distance`."""
    assert len(expected_boxes) > 0 and len(boxes) > 0
    return np.mean(np.linalg.norm(expected_boxes[:, None, :3] - boxes[:, :3], axis=2).min(1) < max_distance)


def replace_config(model, **changes):
    return Model(assemble_network(replace(model.network.config, **changes), model.network.state_dict()))


def scan_furnished_room(size, sensor, sensor_height):
    people = make_standing_boxes(
        get_flat_heights, [(3, 0.6), (-2.4, -0.4), (size[0] / 2, -0.7), (size[0] / 2, size[1] / 3)], (0.35, 0.5, 1.7)
    )
    return scan_scene(get_flat_heights, np.vstack([make_room(*size), people]), SENSORS[sensor], sensor_height).positions


@pytest.fixture(scope="module")
def street_detections(detector, street):
    detections = detector(street.points)
    assert len(detections) >= 10
    return detections


def test_street_returns_its_cars_and_people(street, street_detections):
    detections = street_detections
    assert (detections.boxes.dtype, detections.boxes.shape) == (np.float32, (len(detections), 7))
    assert detections.warnings == ()
    assert detections.scores.tolist() == sorted(detections.scores, reverse=True)
    assert {"Car", "Pedestrian"} <= set(detections.classes)
    assert compute_recall(detections.boxes, street.labels.boxes, 1.0) > 0.85
    assert (np.linalg.eigvalsh(detections.covariances) > 0).all()


def test_any_array_layout_and_point_order_return_the_same_boxes(detector, street, street_detections, rng):
    points = street.points
    read_only = points.copy()
    read_only.flags.writeable = False
    invalid = np.float32([[np.nan, 0, 0, 0], [0, 0, 0, 0], [np.inf, 1, 1, 1], [1e30, 0, 1e30, 0]])
    for array in (
        points[:, :3],
        points.astype(">f8"),
        np.asfortranarray(points),
        read_only,
        rng.permutation(points),
        np.vstack([invalid, points]),
    ):
        np.testing.assert_allclose(detector(array).boxes, street_detections.boxes, atol=2e-3)


def test_tilted_sensor_returns_boxes_in_its_own_frame(detector, street, street_detections):
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_euler("y", 18, degrees=True).as_matrix()
    tilted = detector(street.points[:, :3] @ matrix[:3, :3].T)
    np.testing.assert_allclose(tilted.rotations[:, :, 2], np.tile(matrix[:3, 2], (len(tilted), 1)), atol=0.01)
    assert compute_recall(street_detections.boxes, tilted.apply_transform(matrix.T).boxes, 0.3) > 0.8


def test_cloud_with_far_sensor_origin_returns_translated_boxes(detector, street, street_detections):
    origin = np.array([4.5e5, 5.4e6, 310.0])
    detections = detector(PointCloud(street.points[:, :3] + origin, sensor_origins=origin[None]))
    np.testing.assert_allclose(detections.boxes - np.pad(origin, (0, 4)), street_detections.boxes, atol=2e-3)
    assert detections.ground.move_origin(origin).height == pytest.approx(street_detections.ground.height, abs=1e-4)


def test_cloud_with_two_sensors_uses_each_points_own_origin(detector, street, street_detections):
    """The second sensor has no points, and only moves the center by a multiple of every stride."""
    origins = np.array([[0.0, 0, 0], [12.8, 0, 0]])
    sensor_index = np.zeros(len(street.points), int)
    cloud = PointCloud(street.points[:, :3], sensor_origins=origins, sensor_index=sensor_index)
    first_stage = Detector(device="cpu", second_stage=False, score_threshold=0.3)
    expected = first_stage(street.points, Ground(1.2))
    own = first_stage(cloud, Ground(1.2))
    swapped = first_stage(replace(cloud, sensor_index=sensor_index + 1), Ground(1.2))
    assert compute_recall(expected.boxes, own.boxes, 0.01) > 0.7 > compute_recall(expected.boxes, swapped.boxes, 0.01)


@pytest.mark.parametrize("offset", [(50, -50, 1.2), (70, 0, 20), (0, 0, 300), (4.5e5, 5.4e6, 300)])
def test_far_world_frame_cloud_without_origin_raises_error_asking_for_it(detector, street, offset):
    with pytest.raises(ValueError, match=r"world frame.*sensor's position"):
        detector(street.points[:, :3] + np.array(offset, float))


def test_near_world_frame_cloud_without_origin_warns(detector, street):
    assert detector(street.points[:, :3] + np.array([25.0, 0, 0])).warnings == (validation.OFF_CENTER,)


def test_far_cloud_with_sensor_height_only_warns(street):
    detections = Detector(device="cpu", sensor_height=1.2)(street.points[:, :3] + np.array([70.0, 0, 0]))
    assert detections.warnings == (validation.OUT_OF_RANGE,)


@pytest.mark.parametrize("field_of_view", [30, 80])
def test_forward_sensor_gives_no_warning(detector, street, field_of_view):
    x, y = street.points.T[:2]
    assert detector(street.points[np.abs(np.degrees(np.arctan2(y, x))) < field_of_view / 2]).warnings == ()


@pytest.mark.parametrize(
    ("points", "warning"),
    [
        (np.zeros((0, 4)), validation.BLINDED),
        (np.full((500, 4), np.nan), validation.BLINDED),
        (np.ones((1, 3)), validation.BLINDED),
        (np.random.default_rng(0).uniform(-0.4, 0.4, (5000, 3)), validation.BLINDED),
        (np.random.default_rng(0).uniform((5, -9, 3), (5.1, 9, 9), (5000, 3)), validation.NO_GROUND),
    ],
)
def test_unusable_cloud_returns_no_boxes_and_the_cause(detector, points, warning):
    detections = detector(points)
    assert (detections.boxes.shape, detections.warnings) == ((0, 7), (warning,))


@pytest.mark.parametrize(("pitch", "origin_z"), [(0, 0), (0, 0.25), (10, 0)])
def test_2d_scan_warns_that_it_is_planar(detector, pitch, origin_z):
    points = scan_scene(get_flat_heights, make_room(14, 9, 3), (1, 0, 0), 0.25).positions
    points = Rotation.from_euler("y", pitch, degrees=True).apply(points) + np.array([0, 0, origin_z])
    assert detector(points).warnings == (validation.PLANAR_SCAN,)


@pytest.mark.parametrize("size", [(12, 8, 2.6), (30, 20, 3.5)])
@pytest.mark.parametrize(("sensor", "sensor_height"), [("16 beams", 0.5), ("16 beams", 1.2), ("128 beams", 2.0)])
def test_inverted_sensor_indoors_warns_and_an_upright_one_does_not(detector, size, sensor, sensor_height):
    points = scan_furnished_room(size, sensor, sensor_height)
    assert detector(points).warnings == ()
    (warning,) = detector(points * (1, -1, -1)).warnings
    assert "upside down" in warning


def test_inverted_sensor_with_sensor_tilt_returns_the_upright_boxes(street, street_detections):
    detections = Detector(device="cpu", sensor_tilt="180,0")(street.points * (1, -1, -1, 1))
    assert detections.warnings == ()
    assert compute_recall(street_detections.boxes, detections.boxes * (1, -1, -1, 1, 1, 1, 1), 0.1) > 0.9


@pytest.mark.parametrize("settings", [{}, {"sensor_height": 5}])
@pytest.mark.parametrize("pitch", [15, 35])
def test_tilted_mast_returns_the_boxes_of_a_level_one(detector, settings, pitch):
    points = Street(2).sample_points(Lidar(64, -50, -3, 5.0))[:, :3]
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_euler("y", -pitch, degrees=True).as_matrix()
    tilted = Detector(device="cpu", **settings)(points @ matrix[:3, :3].T)
    assert tilted.warnings == ()
    assert compute_recall(detector(points).boxes, tilted.apply_transform(matrix.T).boxes, 0.3) > 0.8


@pytest.mark.parametrize(("pitch", "sensor_height", "setting"), [(85, 5, "sensor_tilt"), (0, 1.5, "sensor_height")])
def test_mast_that_contradicts_sensor_height_warns_about_the_setting(pitch, sensor_height, setting):
    points = scan_scene(get_flat_heights, [], (64, -70, -5), 5.0).positions
    points = Rotation.from_euler("y", -pitch, degrees=True).apply(points)
    (warning,) = Detector(device="cpu", sensor_height=sensor_height)(points).warnings
    assert setting in warning


@pytest.mark.parametrize("size", [(10, 6, 2.5), (30, 2.2, 2.5), (50, 40, 4)])
@pytest.mark.parametrize("sensor", ["16 beams", "dome"])
@pytest.mark.parametrize("sensor_height", [0.1, 0.15])
def test_sensor_near_the_floor_finds_the_ground(detector, size, sensor, sensor_height):
    state = detector.estimate_sensor_state(scan_furnished_room(size, sensor, sensor_height))
    assert (state.ground.height, state.get_warnings()) == (pytest.approx(sensor_height, abs=0.03), ())


@pytest.mark.parametrize("sensor_height", [0.1, 0.15, 0.3])
def test_low_sensor_without_floor_returns_finds_the_ground_at_the_walls_bases(detector, sensor_height):
    points = scan_furnished_room((10, 6, 2.5), "dome", sensor_height)
    state = detector.estimate_sensor_state(points[points[:, 2] > 0.02 - sensor_height])
    assert (state.ground.height, state.get_warnings()) == (pytest.approx(sensor_height, abs=0.05), ())


def test_crowd_of_200_returns_more_than_128_people(detector, shared):
    directory = shared / "data/scenarios/crowd"
    path = min((directory / "points").glob("*.npy"))
    labels = np.loadtxt(directory / "labels" / f"{path.stem}.txt", usecols=range(7))
    detections = Detector(device="cpu", score_threshold=0.3)(np.load(path))
    assert detections.warnings == ()
    assert compute_recall(detections.boxes, labels, 0.5) * len(detections) > 128


def test_weights_with_low_limits_return_all_boxes_unless_upstream(detector, street, street_detections):
    config = detector.model.network.config
    model = replace_config(
        detector.model, proposals=replace(config.proposals, keep=4), detections=replace(config.detections, keep=4)
    )
    detections = Detector(model, device="cpu")(street.points)
    assert detections.warnings == ()
    assert compute_recall(street_detections.boxes, detections.boxes, 0.2) > 0.9
    assert 0 < len(Detector(model, device="cpu", upstream=True)(street.points + np.float32([0, 0, 1.2, 0]))) <= 4


def test_scene_beyond_the_raised_limits_warns(detector, street, monkeypatch):
    monkeypatch.setattr(limits, "_MIN_CROWD_PROPOSAL_COUNT", 1)
    model = replace_config(detector.model, proposals=SelectionConfig(1024, 0.25, 2))
    detections = Detector(model, device="cpu")(street.points)
    assert detections.warnings == (TRUNCATED,)
    assert 2 < len(detections) <= 8


def test_terrain_weights_return_boxes_at_the_height_of_a_hill(detector, street):
    def lift_rows(rows):
        return rows + np.outer(0.003 * np.clip(np.abs(rows[:, 0]) - 4, 0, None) ** 2, np.eye(rows.shape[1])[2])

    terrain_detector = Detector(replace_config(detector.model, ground_model="terrain"), device="cpu")
    expected = lift_rows(terrain_detector(street.points).boxes)
    assert (expected[:, 2] > 1).any()
    assert compute_recall(expected, terrain_detector(lift_rows(street.points)).boxes, 0.3) > 0.8


def test_training_sample_equals_the_networks_input(street):
    detector = Detector(
        Model(tiny.network(replace(tiny.PAPER, ground_model="terrain", field_of_view=360))), device="cpu"
    )
    inputs = []
    detector.runner.network.voxel_encoder.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0]))
    detector(street.points)
    actual = inputs[0].points[0].numpy()
    is_in_range = np.isfinite(actual[:, 0])
    expected = normalize_sample(PointCloud.from_array(street.points), detector.input_spec).points
    assert is_in_range.sum() > 1000
    np.testing.assert_array_equal(actual[is_in_range], expected[is_in_range])


def test_ground_only_cloud_returns_no_detections(detector, street):
    detections = detector(street.points[street.points[:, 3] < 0.3])
    assert (len(detections), detections.warnings) == (0, ())


def test_points_on_the_bounds_and_noise_do_not_affect_the_next_cloud(detector, street, street_detections, rng):
    bounds = np.float32([detector.config.lower, detector.config.upper])
    inside = np.nextafter(bounds, bounds[::-1])
    assert len(detector(np.stack(np.meshgrid(*inside.T), -1).reshape(-1, 3), Ground(0))) == 0
    noise = rng.uniform(*bounds, (100_000, 3)) * (1, 1, 0.5) + (0, 0, 1)
    unfiltered = Detector(device="cpu", score_threshold=0)(np.vstack([street.points[:, :3], noise]), Ground(1.2))
    assert len(unfiltered) > 0 and np.isfinite(unfiltered.boxes).all()
    detector(noise)
    np.testing.assert_array_equal(detector(street.points).boxes, street_detections.boxes)


@pytest.mark.parametrize(
    "points", [np.zeros(4), np.zeros((5, 2)), np.zeros((5, 5)), [["a"] * 3], np.broadcast_to(np.float32(1), (10**9, 4))]
)
def test_invalid_array_raises_error(detector, points):
    with pytest.raises(ValueError, match=r"must be an \(N, 3\)|5,000,000"):
        detector(points)


def test_updated_thresholds_and_classes_filter_the_renamed_boxes(street):
    detector = Detector(device="cpu", class_names={"pedestrian": "person"}, score_threshold=0.1)
    unfiltered = detector(street.points)
    classes = np.array(unfiltered.classes)
    threshold = np.median(unfiltered.scores[classes == "Car"])
    detector.update(classes=["person", "Car"], class_thresholds=f"car={threshold}")
    expected = unfiltered[(classes == "person") | ((classes == "Car") & (unfiltered.scores >= threshold))]
    assert detector(street.points).classes == expected.classes
    assert {"person", "Car"} == set(expected.classes) and len(expected) < len(unfiltered)
    for change, message in (({"classes": "Kar"}, "nearest is 'Car'"), ({"threads": 1}, "cannot change")):
        with pytest.raises(ValueError, match=message):
            detector.update(**change)


def test_candidates_add_low_scores_to_the_detections(detector, street, street_detections):
    cloud = PointCloud.from_array(street.points)
    candidates, is_confident = detector.detect_candidates(cloud, detector.estimate_sensor_state(cloud), 0.0)
    np.testing.assert_array_equal(candidates[is_confident].boxes, street_detections.boxes)
    assert not is_confident.all()


def test_front_only_weights_detect_behind_and_keep_every_voxel(monkeypatch):
    model = Model(tiny.network(replace(tiny.PAPER, max_voxels=10)))
    monkeypatch.setattr(limits, "is_truncated", lambda *_: False)  # random weights fill any limit with tied boxes
    points = tiny.cloud(600).numpy()
    detector = Detector(model, device="cpu", intensity_scale=1)
    front, behind = (detector(points * [sign, sign, 1, 1], Ground(1.73)) for sign in (1, -1))
    assert compute_recall(front.boxes, behind.apply_transform(np.diag([-1.0, -1, 1, 1])).boxes, 0.1) >= 0.8
    assert (detector.config.max_voxels, Detector(model, device="cpu", upstream=True).config.max_voxels) == (0, 10)


def test_core_imports_no_ros_and_warm_up_compiles_every_kernel():
    program = """
import sys
sys.modules.update(dict.fromkeys(["rclpy", "pvrcnn_ros", "rosbags", "mcap", "triton", "spconv", "pydantic"]))
import pvrcnn_core.settings, pvrcnn_core.geometry.labels, pvrcnn_core.geometry.terrain
assert "torch" not in sys.modules and "numba" not in sys.modules
from numba.core.dispatcher import Dispatcher
from pvrcnn_core import Detector, benchmark
from pvrcnn_core.simulation.street import Lidar, Street
from pvrcnn_core.training import loop
del sys.modules["pvrcnn_ros"]
from pvrcnn_ros.cli import bench, commands, train
points = Street(0).sample_points(Lidar())
detector = Detector(device="cpu")
detector.warm_up()
Dispatcher.compile = None
assert len(detector(points)) and len(detector(points[:, :3].astype(float)))
assert detector(points[points[:, 2] > 0]).warnings
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
