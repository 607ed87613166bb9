"""One sensor through the pipeline: frames, odometry and messages."""

import numpy as np
import pytest
from samples import SECOND, crop_scan, make_pose, transform_points
from stream_samples import add_pose, assert_similar_boxes, make_message, make_pipeline

from pvrcnn_core.simulation.lidar import Lidar
from pvrcnn_core.simulation.street import Street
from pvrcnn_core.stream.object_points import make_footprints
from pvrcnn_core.stream.poses import MissingTransformError
from pvrcnn_ros.bags.types import new_message
from pvrcnn_ros.conversions.clouds import decode_cloud
from pvrcnn_ros.conversions.detections import make_detections_message, read_detections
from pvrcnn_ros.conversions.markers import make_markers_message, read_velocities
from pvrcnn_ros.pipeline import CloudGroup, make_background_message

PERIOD = SECOND // 10
MOUNT = ("base_link", "lidar", make_pose((0, 0, 1.2)))


@pytest.fixture(scope="module")
def points(street):
    return crop_scan(street, 20)[0]


@pytest.fixture(scope="module")
def expected(detector, points):
    detections = detector(points)
    assert len(detections) >= 3
    return detections


@pytest.mark.parametrize("degrees", [(180, 0, 0), (0, 90, 30), (40, -25, 170)])
def test_any_mounting_in_tf_gives_the_upright_boxes(detector, points, expected, degrees):
    pipeline = make_pipeline(
        detector, ("base_link", "lidar", make_pose((0, 0, 1.2), degrees)), target_frame="base_link"
    )
    result = pipeline.process_message(make_message(transform_points(points, make_pose(degrees=degrees).T), SECOND))
    assert (result.frame_id, result.stamp_ns, result.detections.warnings) == ("base_link", SECOND, ())
    assert_similar_boxes(result.detections, expected.apply_transform(make_pose((0, 0, 1.2))))


@pytest.mark.parametrize(
    ("frame_id", "links", "position"),
    [
        ("map", [("map", "base_link")], (3000, -2000, 80)),
        ("camera_init", [("camera_init", "body")], (60, 35, 2)),
        ("camera_init", [("camera_init", "body")], (9, -6, 0)),
        ("slam_origin", [("slam_origin", "aft_mapped"), ("slam_origin", "first_keyframe")], (-70, 0, 0)),
        ("camera_init", [("odom", "base_link"), ("odom", "camera_init")], (60, 35, 2)),
    ],
)
def test_world_frame_cloud_is_centered_on_the_sensor_from_tf(detector, points, expected, frame_id, links, position):
    sensor_pose = make_pose(position, (0, 0, 70))
    pipeline = make_pipeline(detector)
    for link, pose in zip(links, (sensor_pose, make_pose()), strict=False):
        add_pose(pipeline, pose, SECOND, *link)
    result = pipeline.process_message(make_message(transform_points(points, sensor_pose), SECOND, frame_id))
    assert (result.frame_id, result.detections.warnings) == (frame_id, ())
    assert_similar_boxes(result.detections, expected.apply_transform(sensor_pose))
    with pytest.raises(MissingTransformError, match="ends before"):
        pipeline.process_message(make_message(transform_points(points, sensor_pose), 2 * SECOND, frame_id))


@pytest.mark.parametrize("frame_id", ["map", "camera_init", "lidar"])
@pytest.mark.parametrize("distance", [25, 70, 3000])
def test_world_frame_cloud_without_tf_is_refused(detector, street, frame_id, distance):
    message = make_message(transform_points(street.points, make_pose((distance, 0, 0))), SECOND, frame_id)
    with pytest.raises(MissingTransformError, match=f"far from the origin of '{frame_id}'"):
        make_pipeline(detector).process_message(message)


def test_narrow_long_range_cloud_is_not_refused(detector):
    points = Street(1).sample_points(Lidar(128, -5, 3, columns=4000))
    points = points[np.abs(np.arctan2(points[:, 1], points[:, 0])) < 0.3]
    assert np.median(points[:, 0]) > 15
    assert len(make_pipeline(detector).process_message(make_message(points, SECOND)).detections) > 0


def test_moving_child_frame_of_a_sensor_is_not_taken_for_the_sensor(detector, points, expected):
    pipeline = make_pipeline(detector)
    add_pose(pipeline, make_pose((8, 3, 0)), SECOND, "lidar", "apriltag")
    np.testing.assert_array_equal(
        pipeline.process_message(make_message(points, SECOND)).detections.boxes, expected.boxes
    )


@pytest.mark.parametrize("frame_id", ["lidar", ""])
def test_missing_target_transform_is_refused(detector, points, frame_id):
    pipeline = make_pipeline(detector, target_frame="odom")
    group = CloudGroup([make_message(points, SECOND, frame_id)])
    assert not pipeline.is_ready(group)
    with pytest.raises(MissingTransformError, match="'odom'"):
        pipeline.process_group(group)


def test_discontinuous_stamps_and_frames_give_the_same_boxes_and_new_ids(detector, points, expected):
    pipeline = make_pipeline(detector, tracking=True)
    steps = [(5 * SECOND, "a"), (5 * SECOND + PERIOD, "a"), (SECOND, "a"), (SECOND, "a"), (SECOND + PERIOD, "")]
    results = [pipeline.process_message(make_message(points, *step)) for step in [*steps, (99 * SECOND, "")]]
    for result in results:
        np.testing.assert_allclose(result.detections.boxes, expected.boxes, atol=1e-4)
    assert results[0].ids == results[1].ids
    assert len({result.ids[0] for result in results}) == len(results) - 1
    assert "no frame_id" in results[-1].detections.warnings[0]


def drive_past_parked_cars(pipeline, steps, has_odometry, parent="odom"):
    """Yield whether each cloud was ready at once, and its result, at 6 m/s."""
    street = Street(1)
    for step in steps:
        if has_odometry(step):
            add_pose(pipeline, make_pose((0.6 * step, 0, 0)), step * PERIOD, parent)
        group = CloudGroup([make_message(street.sample_points(Lidar(max_range=18), 0.6 * step), step * PERIOD)])
        yield pipeline.is_ready(group), pipeline.process_group(group)


@pytest.mark.parametrize("odometry_frame", ["odom", "robot1/odom", "camera_init"])
def test_parked_cars_are_stationary_while_the_robot_drives(detector, odometry_frame):
    pipeline = make_pipeline(detector, MOUNT, tracking=True)
    *_, (_, result) = drive_past_parked_cars(pipeline, range(1, 7), lambda step: True, odometry_frame)
    assert len(result.tracks) >= 3
    assert result.tracks.is_stationary.mean() > 0.8
    assert np.median(np.linalg.norm(result.velocities, axis=1)) == 0


def test_stopped_odometry_gives_one_wait_no_velocity_and_a_warning(detector):
    pipeline = make_pipeline(detector, MOUNT, tracking=True)
    readiness, results = zip(
        *drive_past_parked_cars(pipeline, range(1, 13), lambda step: not 4 < step < 9), strict=True
    )
    assert readiness == (*[True] * 4, False, *[True] * 7)
    for result in results[4:8]:
        assert len(result.ids) == len(result.detections) > 0
        assert result.velocities is result.tracks.velocities is None
        assert not result.tracks.is_stationary.any()
        assert "odometry is stale" in result.detections.warnings[0]
    assert set(results[3].ids) & set(results[7].ids) & set(results[-1].tracks.ids)
    for result in results[8:]:
        assert result.detections.warnings == ()
        assert np.linalg.norm(result.velocities, axis=1).max() < 3


@pytest.mark.parametrize(("cloud_stamp", "cause"), [(40 * SECOND, "its own clock"), (9000 * SECOND, "another clock")])
def test_cloud_with_the_sensor_clock_is_ready_at_once_and_has_no_velocity(
    detector, points, expected, cloud_stamp, cause
):
    pipeline = make_pipeline(detector, MOUNT, tracking=True)
    add_pose(pipeline, make_pose(), 500 * SECOND)
    group = CloudGroup([make_message(points, cloud_stamp)])
    assert pipeline.is_ready(group)
    result = pipeline.process_group(group)
    np.testing.assert_allclose(result.detections.boxes, expected.boxes, atol=1e-4)
    assert result.velocities is None
    assert cause in result.detections.warnings[0]


@pytest.fixture(scope="module")
def moving_result(detector, points):
    """The group and result of a tilted sensor past which the scene moves at 3 m/s."""
    pipeline = make_pipeline(detector, tracking=True)
    for step in range(7):
        tilted_points = transform_points(points, make_pose((0.3 * step, 0, 0), (10, 0, 0)))
        group = CloudGroup(
            [make_message(tilted_points, SECOND + step * PERIOD, ring=np.arange(len(points), dtype="<u4"))]
        )
        result = pipeline.process_group(group)
    assert len(result.detections) >= 3
    return group, result


def test_messages_and_markers_follow_the_conventions(moving_result):
    _, result = moving_result
    message = make_detections_message(new_message, result)
    np.testing.assert_allclose(read_detections(message).rotations, result.detections.rotations, atol=1e-6)
    np.testing.assert_allclose(read_detections(message).boxes, result.detections.boxes, atol=1e-5)
    for element, class_name, track_id in zip(message.detections, result.detections.classes, result.ids, strict=True):
        (hypothesis,) = element.results
        assert (element.header, element.id) == (message.header, str(track_id))
        assert (hypothesis.hypothesis.class_id, hypothesis.pose.pose) == (class_name, element.bbox.center)
        assert np.linalg.eigvalsh(hypothesis.pose.covariance.reshape(6, 6)).min() > 0
    marker_array = make_markers_message(new_message, result)
    markers = marker_array.markers
    assert (markers[0].action, markers[0].ns, markers[0].header.frame_id) == (3, "", "lidar")
    assert len({(marker.ns, marker.id) for marker in markers}) == len(markers)
    assert {marker.ns for marker in markers[1:]} == {"boxes", "headings", "labels", "velocities"}
    np.testing.assert_allclose(read_velocities(marker_array), result.velocities, atol=1e-6)
    np.testing.assert_allclose(np.median(result.velocities, 0), (3, 0, 0), atol=0.4)


def get_box_distances(positions, objects):
    """Return the (N, M) Chebyshev distances of `positions` outside the boxes."""
    local = np.einsum("nmi,mij->nmj", positions[:, None] - objects.boxes[:, :3], objects.rotations)
    return (np.abs(local) - objects.boxes[:, 3:6] / 2).max(2)


def test_background_has_all_fields_and_exactly_the_points_outside_objects(moving_result):
    group, result = moving_result
    cloud = decode_cloud(group.primary)
    background = decode_cloud(make_background_message(new_message, group, result))
    rows = background.fields["ring"]
    np.testing.assert_array_equal(background.to_array(), cloud.to_array()[rows])
    distances = [get_box_distances(cloud.positions, each).min(1) for each in (result.detections, result.tracks.objects)]
    is_kept = np.isin(np.arange(len(cloud)), rows)
    assert np.count_nonzero(distances[0] < 0) > 300
    assert not is_kept[distances[0] < 0.1].any()
    assert is_kept[np.minimum(*distances) > 0.2].all()


def test_footprints_outline_each_track_and_its_path(moving_result):
    _, result = moving_result
    footprints = make_footprints(result)
    times = footprints.fields["prediction_time"]
    assert (footprints.stamp_ns, footprints.frame_id, times.max()) == (result.stamp_ns, "lidar", 2)
    distances = np.abs(get_box_distances(footprints.positions[times == 0], result.tracks.objects))
    assert (np.count_nonzero(distances < 1e-6, 0) >= 20).all()
    for index in np.flatnonzero(~result.tracks.is_stationary):
        moved_back = footprints.positions[times == 2] - 2 * result.tracks.velocities[index]
        assert np.count_nonzero(np.abs(get_box_distances(moved_back, result.tracks.objects)[:, index]) < 1e-6) >= 10
