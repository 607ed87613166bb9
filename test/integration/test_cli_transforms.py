"""`pvrcnn detect` on clouds whose boxes depend on the right transform."""

from pathlib import Path

import numpy as np
import pytest
from samples import (
    FIRST_STAMP,
    PERIOD,
    SECOND,
    assert_same_centers,
    crop_scan,
    make_cloud_record,
    make_pose,
    make_tf_record,
    parse_json_lines,
    transform_points,
    write_bag,
    write_ros1_bag,
)

from pvrcnn_ros.bags.reading import Bag

MOUNT = make_pose((0, 0, 1.2))
FAR_POSE = make_pose((70, -20, 3))


@pytest.fixture(scope="module")
def points(street):
    return crop_scan(street)[0]


@pytest.fixture(scope="module")
def centers(points, detector):
    return detector(points).boxes[:, :3]


def detect_boxes(pvrcnn, *arguments):
    return [np.reshape(row["boxes"], (-1, 7)) for row in parse_json_lines(pvrcnn("detect", *arguments, "--json").out)]


def make_robot_records(namespace, x):
    yield make_tf_record(f"{namespace}/tf_static", "base_link", "lidar", MOUNT, FIRST_STAMP - PERIOD)
    for stamp in (FIRST_STAMP - PERIOD - x, FIRST_STAMP + PERIOD + x):
        yield make_tf_record(f"{namespace}/tf", "odom", "base_link", make_pose((x, 0, 0)), stamp)


@pytest.mark.parametrize(("namespace", "x"), [("/robot1", 10), ("/robot2", 20), ("", 30)])
def test_cloud_uses_the_tf_of_its_own_namespace(pvrcnn, points, centers, namespace, x):
    records = [*make_robot_records("/robot1", 10), *make_robot_records("/robot2", 20), *make_robot_records("", 30)]
    write_bag(Path("run"), [*records, make_cloud_record(points, FIRST_STAMP, topic=f"{namespace}/lidar/points")])
    (boxes,) = detect_boxes(pvrcnn, "run", "--target-frame", "odom")
    assert_same_centers(boxes, centers + np.array([x, 0, 1.2]))


def test_cloud_outside_all_tf_namespaces_needs_the_option(pvrcnn, points, centers):
    records = [*make_robot_records("/robot1", 10), *make_robot_records("/robot2", 20)]
    write_bag(Path("run"), [*records, make_cloud_record(points, FIRST_STAMP)])
    assert "--tf-namespace: /robot1, /robot2" in pvrcnn("detect", "run", status=2).err
    (boxes,) = detect_boxes(pvrcnn, "run", "--target-frame", "odom", "--tf-namespace", "robot2")
    assert_same_centers(boxes, centers + np.array([20, 0, 1.2]))


def test_late_static_transform_applies_from_the_start_until_it_changes(pvrcnn, points, centers):
    records = [
        make_cloud_record(points, FIRST_STAMP),
        make_tf_record("/tf_static", "base_link", "lidar", MOUNT, FIRST_STAMP + 10 * SECOND),
        make_tf_record("/tf_static", "base_link", "lidar", make_pose((2, 0, 1.2)), FIRST_STAMP + 20 * SECOND),
        make_cloud_record(points, FIRST_STAMP + 30 * SECOND),
    ]
    early, late = detect_boxes(pvrcnn, write_bag(Path("run"), records), "--target-frame", "base_link")
    assert_same_centers(early, centers + np.array([0, 0, 1.2]))
    assert_same_centers(late, centers + np.array([2, 0, 1.2]))


@pytest.mark.parametrize("name", ["drive_{}.bag", "drive_2024-05-01-10-00-0{0}_{0}.bag", "part_{}.mcap"])
def test_static_transform_of_the_first_split_applies_to_later_splits(pvrcnn, points, centers, name):
    write = write_ros1_bag if name.endswith(".bag") else write_bag
    Path("run").mkdir()
    mount = make_tf_record("/tf_static", "base_link", "lidar", MOUNT, FIRST_STAMP)
    for index in range(3):
        cloud = make_cloud_record(points, FIRST_STAMP + index * 8 * SECOND)
        last_path = write(Path("run", name.format(index)), [cloud] if index else [mount, cloud])
    results = [
        boxes for path in ("run", last_path) for boxes in detect_boxes(pvrcnn, path, "--target-frame", "base_link")
    ]
    assert len(results) == 4
    for boxes in results:
        assert_same_centers(boxes, centers + np.array([0, 0, 1.2]))


def test_similarly_named_recording_from_another_time_lends_no_transform(pvrcnn, points):
    write_ros1_bag(Path("run_1.bag"), [make_tf_record("/tf_static", "base_link", "lidar", MOUNT, FIRST_STAMP)])
    write_ros1_bag(Path("run_2.bag"), [make_cloud_record(points, FIRST_STAMP + 3600 * SECOND)])
    assert "'base_link'" in pvrcnn("detect", "run_2.bag", "--target-frame", "base_link", status=2).err


def test_cloud_waits_for_a_transform_recorded_after_it(pvrcnn, points, centers):
    transforms = [
        make_tf_record("/tf", "odom", "lidar", make_pose((x, 0, 0)), FIRST_STAMP + x * PERIOD) for x in (-1, 1)
    ]
    late_transforms = [record._replace(log_time_ns=FIRST_STAMP + 2 * PERIOD) for record in transforms]
    write_bag(Path("run"), [make_cloud_record(points, FIRST_STAMP), *late_transforms])
    assert_same_centers(*detect_boxes(pvrcnn, "run", "--target-frame", "odom"), centers)


def test_slam_frame_bag_is_centered_on_the_sensor_or_refused(pvrcnn, points, centers):
    cloud = make_cloud_record(transform_points(points, FAR_POSE), FIRST_STAMP, "camera_init")
    write_bag(Path("run"), [make_tf_record("/tf", "camera_init", "body", FAR_POSE, FIRST_STAMP), cloud])
    assert_same_centers(*detect_boxes(pvrcnn, "run"), centers + FAR_POSE[:3, 3], 0.2, 0.8)
    assert "camera_init" in pvrcnn("detect", write_bag(Path("no_tf"), [cloud]), status=2).err


def test_slam_frame_bag_converts_to_clouds_with_their_sensor_position(pvrcnn, points, centers):
    cloud = make_cloud_record(transform_points(points, FAR_POSE), FIRST_STAMP, "camera_init")
    write_bag(Path("run"), [make_tf_record("/tf", "camera_init", "body", FAR_POSE, FIRST_STAMP), cloud])
    pvrcnn("convert", "run", "data")
    assert_same_centers(*detect_boxes(pvrcnn, "data"), centers + FAR_POSE[:3, 3], 0.2, 0.8)


def test_pcd_is_centered_on_its_viewpoint(pvrcnn, points, centers):
    header = (
        f"VERSION 0.7\nFIELDS x y z intensity\nSIZE 4 4 4 4\nTYPE F F F F\nCOUNT 1 1 1 1\nWIDTH {len(points)}\n"
        f"HEIGHT 1\nVIEWPOINT 70 -20 3 1 0 0 0\nPOINTS {len(points)}\nDATA binary\n"
    )
    Path("scan.pcd").write_bytes(header.encode() + transform_points(points, FAR_POSE).astype("<f4").tobytes())
    assert_same_centers(*detect_boxes(pvrcnn, "scan.pcd"), centers + FAR_POSE[:3, 3], 0.2, 0.8)


@pytest.mark.parametrize("name", ["livox_custom_msg_bag", "row_step_zero_bag"])
def test_driver_specific_bag_gives_the_boxes_of_its_scan(pvrcnn, shared, name):
    (expected,) = detect_boxes(pvrcnn, shared / "inputs/control.bin")
    assert_same_centers(*detect_boxes(pvrcnn, shared / "inputs" / name), expected, 0.2, 0.8)


def test_repeated_topic_option_merges_the_sensors(pvrcnn, points, centers):
    rear_mount = make_pose((-0.5, 0, 1.2), (0, 0, 180))
    is_front = points[:, 0] > 0
    rear_points = transform_points(points[~is_front], np.linalg.inv(rear_mount) @ MOUNT)
    records = [
        make_tf_record("/tf_static", "base_link", "front", MOUNT, FIRST_STAMP),
        make_tf_record("/tf_static", "base_link", "rear", rear_mount, FIRST_STAMP),
    ]
    for stamp in range(FIRST_STAMP, FIRST_STAMP + 3 * PERIOD, PERIOD):
        records.append(make_cloud_record(points[is_front], stamp, "front", "/front"))
        records.append(make_cloud_record(rear_points, stamp + PERIOD // 5, "rear", "/rear"))
    results = detect_boxes(pvrcnn, write_bag(Path("run"), records), "--topic", "front", "--topic", "rear")
    assert len(results) == 3
    assert centers[:, 0].min() < 0 < centers[:, 0].max()
    assert_same_centers(results[-1], centers, 0.25, 0.8)


def test_tracking_writes_tracks_to_the_bag_and_to_json(pvrcnn, points, centers):
    clouds = [make_cloud_record(points, FIRST_STAMP + index * PERIOD) for index in range(5)]
    output = pvrcnn("detect", write_bag(Path("run"), clouds), "--tracking", "-o", "out", "--json", "--report", "r.html")
    assert "Tracks" in Path("r.html").read_text()
    tracks = parse_json_lines(output.out)[-1]["tracks"]
    assert_same_centers(tracks["boxes"], centers, 0.25, 0.6)
    records = list(Bag(Path("out")).read_records(["/pvrcnn/tracks"]))
    assert len(records) == 5
    assert len(records[-1].deserialize_message().objects) == len(tracks["ids"])
