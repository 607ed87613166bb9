"""The node as a separate process, over DDS."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from samples import SECOND, crop_scan, make_pose, transform_points
from stream_samples import assert_similar_boxes

from pvrcnn_core.detector import TRUNCATED
from pvrcnn_core.settings import NodeSettings
from pvrcnn_ros.conversions.clouds import decode_cloud
from pvrcnn_ros.conversions.detections import read_detections
from pvrcnn_ros.conversions.factory import import_ros_type, new_ros_message
from pvrcnn_ros.parameter_files import read_parameter_file

WARN = b"\x01"
ERROR = b"\x02"

# A cloud with one point raises a recoverable error, and one with two points a fatal one. With three, the network
# reports that it ran out of proposals.
FAULT_INJECTION_SCRIPT = """
import torch
from pvrcnn_core.detector import Detector
from pvrcnn_ros.__main__ import main
detect_objects = Detector.detect_objects
def detect_or_fail(self, cloud, sensor_state):
    if len(cloud) in (1, 2):
        type(self.runner).has_fatal_cuda_error = lambda runner: len(cloud) == 2
        raise torch.OutOfMemoryError("out of memory")
    self._run_network = lambda batch: (Detector._run_network(self, batch)[0], len(cloud) == 3)
    return detect_objects(self, cloud, sensor_state)
Detector.detect_objects = detect_or_fail
main()
"""


@pytest.fixture(scope="module")
def points(street):
    return crop_scan(street, 20)[0]


def test_real_scan_gives_the_golden_boxes(robot, shared, checkpoint):
    golden = np.load(shared / "reference/crop.npz")
    robot.start_node(weights=checkpoint(), upstream=True)
    is_stable = golden["roi_ball_margin"][golden["box_rois"]] > 3e-5
    expected_boxes = golden["boxes"][is_stable]
    for reliable in (False, True):
        robot.create_cloud_publisher(reliable=reliable)
        cloud = robot.make_cloud(golden["points"], "velodyne")
        response = robot.request_detections(cloud)
        assert all(each.header == cloud.header for each in (response, *response.detections))
        detections = read_detections(response)
        assert len(detections) == len(golden["boxes"])
        order = np.abs(expected_boxes[:, None, :6] - detections.boxes[:, :6]).max(2).argmin(1)
        np.testing.assert_allclose(detections.boxes[order, :6], expected_boxes[:, :6], atol=3e-4)
        np.testing.assert_allclose(
            np.exp(1j * detections.boxes[order, 6]), np.exp(1j * expected_boxes[:, 6]), atol=3e-4
        )
        np.testing.assert_allclose(detections.scores[order], golden["scores"][is_stable], atol=3e-4)
    assert not robot.request_detections(np.zeros((0, 4))).detections


def test_silence_and_bad_clouds_are_reported_with_their_cause(robot, points, capfd):
    robot.start_node(source_timeout=0.5)
    assert "footprints" not in robot.wait_for_diagnostic("no publisher on").message
    wrong_publisher = robot.create_publisher(import_ros_type("std_msgs/msg/String"), "points", 1)
    robot.wait_for_diagnostic("carries std_msgs/msg/String")
    robot.destroy_publisher(wrong_publisher)
    publisher = robot.create_cloud_publisher()
    robot.wait_for_diagnostic("no cloud arrives")
    for name, value, text in (
        ("fields", [], "no field 'x'"),
        ("width", 99_999, "cut short"),
        ("width", 2**30, "limit is"),
    ):
        cloud = robot.make_cloud(points)
        setattr(cloud, name, value)
        publisher.publish(cloud)
        assert robot.wait_for_diagnostic(text).level == ERROR
    cloud = robot.make_cloud(points)
    cloud.fields[0].name = "\x1b]0;title\x07\n\x9b"
    publisher.publish(cloud)
    assert robot.wait_for_diagnostic(r"\x1b]0;title\x07\n\x9b").message.isprintable()
    assert not robot.request_detections(np.full((900, 4), np.nan)).detections
    robot.wait_for_diagnostic("blinded")
    robot.request_detections(points[points[:, 2] > 0.1])
    robot.wait_for_diagnostic("no ground")
    robot.request_detections(points * [1, 1, 0, 1])
    robot.wait_for_diagnostic("2D scanner")
    robot.stamp_ns += 10 * SECOND  # resets the ground filter
    assert not robot.responses

    markers = robot.record_topic(import_ros_type("visualization_msgs/msg/MarkerArray"), "pvrcnn/markers")
    robot.wait_until(lambda: robot.request_detections(points).detections and markers)
    assert len(markers[0].markers) == 1 + 3 * len(robot.request_detections(points).detections)
    robot.wait_until(lambda: robot.get_diagnostic_value("sensor height (m)") in ("1.19", "1.20", "1.21"))
    assert robot.get_diagnostic_value("clouds refused") == "4"
    assert float(robot.get_diagnostic_value("latency: network (ms)")) > 0
    log = capfd.readouterr().err
    assert r"\x1b]0;title" in log
    assert not any(text in log for text in ("\x1b]", "\x07", "\x9b"))


def test_parameter_file_matches_the_command_line_and_live_changes_apply(robot, points, tmp_path):
    path = tmp_path / "params.yaml"
    text = "\ufeffpvrcnn:\n  ros__parameters:\n    score_threshold: 1\n    class_names: {Pedestrian: person}\n"
    text += "    classes: []\n    body_box: [-1, -0.5, -1, 0.5, 0.5, 0]\n"
    text += "/**:\n  ros__parameters:\n    score_threshold: 0.2\n    robot_name: r1\n    robot_base_frame: base\n"
    path.write_bytes((text + "    map_frame: map\n").replace("\n", "\r\n").encode())
    override = f"qos_overrides.{robot.get_namespace()}/points.subscription.reliability"
    robot.start_node("--params-file", path, "-p", f"{override}:=reliable")
    expected_settings = NodeSettings.from_mapping(read_parameter_file(path))
    assert NodeSettings.from_mapping(robot.get_node_parameters(list(vars(expected_settings)))) == expected_settings
    assert robot.get_node_parameters([override]) == {override: "reliable"}
    robot.create_cloud_publisher()
    assert not robot.request_detections(points).detections
    assert robot.set_node_parameter("score_threshold", 0.3).successful
    assert robot.set_node_parameter("classes", ["person"]).successful
    assert set(read_detections(robot.request_detections(points)).classes) == {"person"}
    assert robot.set_node_parameter("class_thresholds", "person=1").successful
    assert not robot.request_detections(points).detections
    invalid_changes = [
        ("score_threshold", 7, "between 0 and 1"),
        ("classes", "Kar", "nearest"),
        ("threads", 1, "clean it up"),
    ]
    for name, value, reason in invalid_changes:
        assert reason in robot.set_node_parameter(name, value).reason


@pytest.mark.parametrize(
    ("parameters", "message"),
    [({"score_treshold": 1}, "nearest is 'score_threshold'"), ({"weights": r'"no\ewhere.pth"'}, r"no\x1bwhere.pth")],
)
def test_invalid_settings_exit_with_status_2(robot, parameters, message, capfd):
    assert robot.start_node(wait=False, **parameters).wait(120) == 2
    assert message in capfd.readouterr().err


def test_twenty_lifecycles_leak_no_memory_and_invalid_transitions_fail(robot, points):
    from robot import get_resident_megabytes

    process = robot.start_node(autostart=False)
    for transition in ({"transition_id": 3}, {"transition_id": 200}, {"label": "activate"}):
        assert not robot.request_transition(**transition)
    assert robot.set_node_parameter("threads", 1).successful
    sizes = []
    for cycle in range(20):
        assert robot.request_transition("configure") and robot.request_transition("activate")
        if cycle in (0, 19):
            robot.create_cloud_publisher()
            assert robot.request_detections(points).detections
        assert robot.request_transition("deactivate") and robot.request_transition("cleanup")
        sizes.append(get_resident_megabytes(process))
    assert sizes[-1] < 1.05 * sizes[1]
    assert robot.request_transition("shutdown")
    assert process.poll() is None


def test_late_transform_on_remapped_tf_is_awaited_and_a_missing_one_is_named(robot, points, detector):
    robot.start_node("-r", "/tf:=tf", "-r", "/tf_static:=tf_static", target_frame="odom", transform_timeout=3)
    publisher = robot.create_cloud_publisher()
    publisher.publish(robot.make_cloud(points))
    robot.wait_for_diagnostic("no transform links 'lidar' to 'odom'")
    robot.publish_transform("mast", "lidar", make_pose((1, 0, 0)), topic="tf_static")
    robot.publish_transform("odom", "mast", make_pose(), 80 * SECOND, "tf")
    expected = detector(points)
    assert len(expected) > 0
    for robot.stamp_ns in (90 * SECOND, SECOND):  # the second stamp is as after a bag's loop
        publisher.publish(robot.make_cloud(points))
        robot.spin_for(0.2)
        robot.publish_transform("odom", "mast", make_pose((100, 0, 0)), robot.stamp_ns, "tf")
        response = robot.wait_for_response(robot.stamp_ns)
        assert response.header.frame_id == "odom"
        np.testing.assert_allclose(read_detections(response).boxes[:, 0], expected.boxes[:, 0] + 101, atol=1e-3)
    assert not robot.responses


def test_stale_odometry_and_slam_frames_are_handled_and_reported(robot, street, points, detector):
    robot.start_node(tracking=True, transform_timeout=5)
    publisher = robot.create_cloud_publisher()
    robot.publish_transform("base_link", "lidar", make_pose((0, 0, 1.2)), topic="/tf_static")
    robot.publish_transform("odom", "base_link", make_pose(), 500 * SECOND)
    markers = robot.record_topic(import_ros_type("visualization_msgs/msg/MarkerArray"), "pvrcnn/markers")
    for robot.stamp_ns, cause in ((40 * SECOND, "its own clock"), (510 * SECOND, "it has stopped")):
        for step in range(5):
            response = robot.request_detections(transform_points(points, make_pose((-0.5 * step, 0, 0))))
            assert response.detections and all(each.id for each in response.detections)
        assert robot.wait_for_diagnostic(cause).level == WARN
    assert {marker.ns for message in markers for marker in message.markers} == {"", "boxes", "headings", "labels"}
    assert float(robot.wait_until(lambda: robot.get_diagnostic_value("latency: transform wait (ms)"))) < 2000

    sensor_pose = make_pose((60, 35, 0), (0, 0, 70))
    publisher.publish(robot.make_cloud(transform_points(street.points, sensor_pose), "camera_init"))
    assert robot.wait_for_diagnostic("far from the origin of 'camera_init'").level == ERROR
    cloud = robot.make_cloud(transform_points(points, sensor_pose), "camera_init")
    robot.publish_transform("camera_init", "body", sensor_pose, robot.stamp_ns)
    robot.spin_for(0.5)
    assert_similar_boxes(
        read_detections(robot.request_detections(cloud)), detector(points).apply_transform(sensor_pose)
    )


def test_diagnostics_follow_simulated_time(robot):
    robot.start_node(use_sim_time=True)
    tick = new_ros_message("rosgraph_msgs/msg/Clock")
    clock_publisher = robot.create_publisher(type(tick), "/clock", 1)
    robot.create_timer(0.001, lambda: clock_publisher.publish(tick))
    messages = robot.record_topic(import_ros_type("diagnostic_msgs/msg/DiagnosticArray"), "/diagnostics")
    for tick.clock.sec in (7, 3):
        robot.wait_until(lambda: any(message.header.stamp == tick.clock for message in messages))


def test_burst_of_clouds_is_skipped_and_not_queued(robot, street):
    robot.start_node()
    publisher = robot.create_cloud_publisher()
    for _ in range(40):
        publisher.publish(robot.make_cloud(street.points))
        time.sleep(0.001)
    robot.wait_until(lambda: robot.stamp_ns in robot.responses and int(robot.get_diagnostic_value("clouds skipped")))
    assert len(robot.responses) < 30


def test_inference_fault_and_box_limit_are_reported_and_a_fatal_fault_exits_with_status_1(robot, points):
    process = robot.start_node(program=("-c", FAULT_INJECTION_SCRIPT))
    publisher = robot.create_cloud_publisher()
    publisher.publish(robot.make_cloud(points[:1]))
    assert robot.wait_for_diagnostic("out of memory").level == ERROR
    assert robot.request_detections(points).detections
    assert not robot.responses
    robot.request_detections(points[:3])
    robot.wait_for_diagnostic(TRUNCATED)
    publisher.publish(robot.make_cloud(points[:2]))
    assert process.wait(20) == 1


def list_semaphores(process):
    """Return the named semaphores that `process` has mapped, by inode, as sem_open maps them under another name."""
    lines = Path(f"/proc/{process.pid}/maps").read_text().splitlines()
    inodes = {int(line.split()[4]) for line in lines if "/dev/shm/sem." in line}
    return [entry.path for entry in os.scandir("/dev/shm") if entry.inode() in inodes and "fastrtps" not in entry.name]


@pytest.mark.parametrize(
    ("number", "is_compiling"), [(signal.SIGINT, True), (signal.SIGHUP, False), (signal.SIGTERM, False)]
)
def test_signal_exits_with_status_0_and_leaks_no_semaphore(robot, tmp_path, capfd, number, is_compiling):
    if is_compiling:
        process = robot.start_node(wait=False, env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)})
        robot.wait_until(lambda: list(tmp_path.rglob("*.nbc")), 120)
    else:
        process = robot.start_node()
    semaphores = list_semaphores(process)
    process.send_signal(number)
    assert process.wait(10) == 0
    assert not any(map(os.path.exists, semaphores))
    robot.spin_for(0.3)  # multiprocessing's resource tracker reports a leak after the exit
    assert "leaked" not in capfd.readouterr().err


def test_two_instances_are_independent_and_the_example_pairs_messages(robot, points, capfd):
    from robot import NodeTestClient

    other = NodeTestClient()
    try:
        other.start_node(classes="Car", wait=False)
        robot.start_node(classes="Pedestrian")
        robot.start_node(program=[Path(__file__).parents[2] / "examples/pair_with_clouds.py"], wait=False)
        other.wait_until(lambda: other.get_diagnostic_value("state") == "active", 120)
        for client, class_name in ((other, "Car"), (robot, "Pedestrian")):
            client.create_cloud_publisher()
            assert set(read_detections(client.request_detections(points)).classes) == {class_name}
        robot.wait_until(lambda: robot.request_detections(points) and "objects in" in capfd.readouterr().err)
    finally:
        other.close()


def test_livox_custom_message_gives_the_boxes_of_its_points(robot, points, detector):
    livox = pytest.importorskip("livox_ros_driver2.msg")
    robot.start_node()
    robot.create_cloud_publisher(message_type=livox.CustomMsg)
    message = livox.CustomMsg(header=robot.make_cloud(points[:0]).header)
    message.points = [livox.CustomPoint(x=x, y=y, z=z, reflectivity=int(255 * i)) for x, y, z, i in points.tolist()]
    assert_similar_boxes(read_detections(robot.request_detections(message)), detector(points), 1.0)


def test_footprints_and_background_are_published_and_tracks_need_tracking(robot, points):
    autoware = pytest.importorskip("autoware_perception_msgs.msg")
    robot.start_node()
    robot.create_cloud_publisher()
    cloud_type = import_ros_type("sensor_msgs/msg/PointCloud2")
    footprints = robot.record_topic(cloud_type, "pvrcnn/footprints")
    backgrounds = robot.record_topic(cloud_type, "pvrcnn/background_points")
    tracks = robot.record_topic(autoware.TrackedObjects, "pvrcnn/tracks")
    robot.wait_until(lambda: robot.request_detections(points) and footprints and backgrounds)
    robot.wait_for_diagnostic("tracking is off")
    assert not tracks
    boxes = read_detections(robot.request_detections(points)).boxes
    assert len(boxes) > 0
    distances = np.linalg.norm(decode_cloud(footprints[-1]).positions[:, None] - boxes[:, :3], axis=2)
    np.testing.assert_allclose(distances.min(0), boxes[:, 3:5].min(1) / 2, atol=0.01)
    assert 0.5 * len(points) < len(decode_cloud(backgrounds[-1])) < len(points) - 300


def test_node_without_autoware_messages_tracks_and_logs_how_to_install_them(robot, points, capfd):
    script = "import sys; sys.modules['autoware_perception_msgs'] = None; from pvrcnn_ros.__main__ import main; main()"
    robot.start_node(program=("-c", script), tracking=True)
    robot.create_cloud_publisher()
    assert robot.request_detections(points).detections[0].id == "1"
    assert "-autoware-perception-msgs" in capfd.readouterr().err


def test_demo_prints_detections_and_saves_a_picture(tmp_path):
    pytest.importorskip("rclpy")
    command = [sys.executable, "-m", "pvrcnn_ros.cli", "demo", "--frames", "2"]
    output = subprocess.check_output(command, cwd=tmp_path, text=True, timeout=300)
    assert output.count("Car") == 2
    assert (tmp_path / "demo.png").read_bytes().startswith(b"\x89PNG")
