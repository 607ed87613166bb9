"""Merging, deskewing and sweeps through the pipeline."""

import numpy as np
import pytest
from samples import SECOND, crop_scan, make_pose, transform_points
from stream_samples import (
    DRIVER_TIMES,
    EPOCH_NS,
    add_arc_odometry,
    add_pose,
    assert_similar_boxes,
    get_scan_times,
    make_arc_poses,
    make_message,
    make_pipeline,
    make_skewed_message,
)

from pvrcnn_core.simulation import shapes
from pvrcnn_core.simulation.lidar import Lidar
from pvrcnn_ros.conversions.clouds import decode_cloud
from pvrcnn_ros.pipeline import CloudGroup

PERIOD = SECOND // 10
FRONT_MOUNT = ("base_link", "front", make_pose())
REAR_POSE = make_pose((-1, 0.2, 0.1), (0, 15, 180))
REAR_MOUNT = ("base_link", "rear", REAR_POSE)


@pytest.fixture(scope="module")
def points(street):
    return crop_scan(street, 20)[0]


def merge_messages(pipeline, *messages):
    return pipeline.stream.add_clouds([decode_cloud(message) for message in messages])


@pytest.mark.parametrize("stamp_ns", [EPOCH_NS, 7 * SECOND])
@pytest.mark.parametrize("driver", DRIVER_TIMES)
def test_skewed_scan_is_restored_in_each_driver_convention(detector, points, driver, stamp_ns):
    pipeline = make_pipeline(detector)
    add_arc_odometry(pipeline, stamp_ns)
    message = make_skewed_message(points, driver, stamp_ns)
    assert np.abs(decode_cloud(message).positions - points[:, :3]).max() > 1
    merged = merge_messages(pipeline, message)
    np.testing.assert_allclose(merged.cloud.positions, points[:, :3], atol=2e-3)
    assert merged.warnings == ()


def test_deskewing_waits_for_odometry_until_the_end_of_the_scan(detector, points):
    pipeline = make_pipeline(detector)
    group = CloudGroup([make_skewed_message(points, "ouster")])
    add_pose(pipeline, make_pose(), EPOCH_NS, child="lidar")
    assert not pipeline.is_ready(group)
    add_pose(pipeline, make_pose(), EPOCH_NS + PERIOD, child="lidar")
    assert pipeline.is_ready(group)


@pytest.mark.parametrize(
    ("make_times", "settings", "has_odometry", "warning"),
    [
        (lambda times: times, {"deskew": False}, True, None),
        (lambda times: times, {}, False, None),
        (lambda times: 0 * times, {}, True, None),
        (lambda times: 1000 * times, {}, True, "per-point times"),
        (lambda times: times + 5, {}, True, "per-point times"),
        (lambda times: times + 0.3, {}, True, "ends before"),
    ],
)
def test_cloud_is_unchanged_when_deskewing_is_off_or_impossible(
    detector, points, make_times, settings, has_odometry, warning
):
    pipeline = make_pipeline(detector, **settings)
    if has_odometry:
        add_arc_odometry(pipeline, EPOCH_NS)
    merged = merge_messages(
        pipeline, make_message(points, EPOCH_NS, time=make_times(get_scan_times(points)).astype("<f4"))
    )
    np.testing.assert_array_equal(merged.cloud.positions, points[:, :3])
    assert [warning in text for text in merged.warnings] == ([True] if warning else [])


def test_world_frame_cloud_is_not_deskewed(detector, points):
    pipeline = make_pipeline(detector)
    add_arc_odometry(pipeline, EPOCH_NS, "base_link")
    merged = merge_messages(pipeline, make_message(points, EPOCH_NS, "odom", time=get_scan_times(points).astype("<f4")))
    np.testing.assert_allclose(merged.cloud.positions, points[:, :3], atol=1e-5)


@pytest.mark.parametrize("is_deskewed_by_driver", [False, True])
def test_cloud_with_rings_is_deskewed_exactly_once(detector, points, is_deskewed_by_driver):
    elevations = np.degrees(np.arctan2(points[:, 2], np.hypot(points[:, 0], points[:, 1])))
    rings = np.rint((elevations + 25) / 40 * 31).astype("<u2")
    times = get_scan_times(points) - 0.1
    poses = make_arc_poses(times)
    deskewed = np.column_stack([(poses[:, :3, :3] @ points[:, :3, None])[..., 0] + poses[:, :3, 3], points[:, 3]])
    pipeline = make_pipeline(detector)
    add_arc_odometry(pipeline, EPOCH_NS)
    message = make_message(
        deskewed if is_deskewed_by_driver else points, EPOCH_NS, ring=rings, time=times.astype("<f4")
    )
    np.testing.assert_allclose(merge_messages(pipeline, message).cloud.positions, deskewed[:, :3], atol=2e-3)


def split_scan(points, stamp_ns, rear_delay_s=0.0):
    """Return a front and a rear message. The rear one is measured later on the arc, with another intensity scale."""
    is_front = points[:, 0] > 0
    rear_points = transform_points(points[~is_front], np.linalg.inv(make_arc_poses([rear_delay_s])[0] @ REAR_POSE))
    rear_stamp_ns = stamp_ns + round(rear_delay_s * 1e9)
    return make_message(points[is_front], stamp_ns, "front"), make_message(
        rear_points * [1, 1, 1, 255], rear_stamp_ns, "rear"
    )


def test_two_sensors_20_ms_apart_merge_into_the_whole_scan(detector, points):
    pipeline = make_pipeline(detector, FRONT_MOUNT, REAR_MOUNT, topics=["/front", "/rear"])
    add_arc_odometry(pipeline, EPOCH_NS, "base_link")
    front, rear = split_scan(points, EPOCH_NS, 0.02)
    merged = merge_messages(pipeline, front, rear).cloud
    expected_points = points[np.argsort(points[:, 0] <= 0, kind="stable")]
    np.testing.assert_allclose(merged.to_array(), expected_points, atol=1e-3)
    np.testing.assert_allclose(merged.sensor_origins[merged.sensor_index[[0, -1]]], [(0, 0, 0), REAR_POSE[:3, 3]])
    assert pipeline.add_message("/rear", rear) == []
    (group,) = pipeline.add_message("/front", front)
    result = pipeline.process_group(group)
    assert (result.stamp_ns, result.frame_id, result.detections.warnings) == (EPOCH_NS, "front", ())
    assert_similar_boxes(result.detections, detector(points))


@pytest.mark.parametrize("topics", [("/front", "/rear"), ("/points", "/points")])
def test_first_sensor_stopping_keeps_the_frame_and_the_ids_and_is_named(detector, points, topics):
    pipeline = make_pipeline(detector, FRONT_MOUNT, REAR_MOUNT, topics=topics, tracking=True)
    results = []
    for step in range(9):
        messages = split_scan(points, EPOCH_NS + step * PERIOD)
        for topic, message in list(zip(topics, messages, strict=True))[step > 3 :]:
            results += [pipeline.process_group(group) for group in pipeline.add_message(topic, message)]
    assert [result.stamp_ns for result in results] == [EPOCH_NS + step * PERIOD for step in range(9)]
    assert {result.frame_id for result in results} == {"front"}
    assert results[3].detections.warnings == ()
    assert "(frame 'front') sends no clouds" in results[-1].detections.warnings[-1]
    assert results[3].detections.boxes[:, 0].max() > 3 > results[-1].detections.boxes[:, 0].max()
    assert len(set(results[-1].ids) & set(results[3].ids)) >= 0.7 * len(results[-1].ids)


@pytest.mark.parametrize("fault", ["front transform", "rear transform", "rear data"])
def test_unusable_sensor_is_named_and_the_other_continues(detector, points, fault):
    mounts = {"front transform": [REAR_MOUNT], "rear transform": [FRONT_MOUNT], "rear data": [FRONT_MOUNT, REAR_MOUNT]}
    front, rear = split_scan(points, EPOCH_NS)
    if fault == "rear data":
        rear.fields = []
    result = make_pipeline(detector, *mounts[fault]).process_group(CloudGroup([front, rear]))
    assert len(result.detections) > 0
    assert result.frame_id == ("rear" if fault == "front transform" else "front")
    assert f"without the sensor in frame '{fault.split()[0]}'" in result.detections.warnings[-1]


def test_sweeps_add_static_points_and_do_not_stretch_a_moving_car(detector, rng):
    car = shapes.make_car(rng)
    pipeline = make_pipeline(detector, ("base_link", "lidar", make_pose((0, 0, 1.2))), sweep_count=3)
    for step in range(10):
        robot_x = 0.2 * step
        car_x = -4 + 0.8 * step - robot_x
        solids = [shapes.transform_solids(car, car_x, 6, 0), shapes.transform_solids(car, 8 - robot_x, -5, 0)]
        points, _ = Lidar(max_range=16).scan(np.vstack(solids), rng)
        add_pose(pipeline, make_pose((robot_x, 0, 0)), EPOCH_NS + step * PERIOD)
        group = CloudGroup([make_message(points, EPOCH_NS + step * PERIOD)])
        if step == 8:  # as under load
            pipeline.accumulate_group(group)
        else:
            result = pipeline.process_group(group)
    assert (len(result.detections), result.ids, result.detections.warnings) == (2, None, ())
    positions = pipeline.stream.get_accumulated_cloud().positions
    for center_x, side in ((car_x, 1), (8 - robot_x, -1)):
        car_points, single_sweep = (each[(each[:, 2] > -0.9) & (side * each[:, 1] > 0)] for each in (positions, points))
        assert np.abs(car_points[:, 0] - center_x).max() < car.size[0] / 2 + 0.25
    assert len(car_points) > 2.5 * len(single_sweep)


def test_sweep_count_without_odometry_gives_a_warning(detector, points):
    result = make_pipeline(detector, sweep_count=3).process_message(make_message(points, SECOND))
    assert "sweep_count has no effect without odometry" in result.detections.warnings[0]
