"""Runs the launch files under `ros2 launch`. Needs a full ROS 2, with this package built by colcon and sourced."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest
import yaml

pytestmark = pytest.mark.full_ros

PARENT_TEMPLATE = """
from ament_index_python.packages import get_package_share_directory
from launch import LaunchDescription
from launch.actions import *
from launch.launch_description_sources import PythonLaunchDescriptionSource
from launch_ros.actions import PushRosNamespace

def include(**arguments):
    path = get_package_share_directory("pvrcnn_ros") + "/launch/pvrcnn.launch.py"
    return IncludeLaunchDescription(PythonLaunchDescriptionSource(path), launch_arguments=arguments.items())

def generate_launch_description():
    return LaunchDescription([{actions}])
"""
TIMEOUT = 180  # seconds


class LaunchClient:
    """Starts `ros2 launch`, and inspects the started nodes through the ROS graph."""

    def __init__(self, node):
        self.node = node
        self.process = None
        self.log_path = Path("launch.log")

    def start(self, *arguments, env=None):
        command = [shutil.which("ros2"), "launch", *arguments]
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=env, start_new_session=True)

    def start_parent(self, actions, *arguments):
        Path("parent.launch.py").write_text(PARENT_TEMPLATE.format(actions=textwrap.dedent(actions)))
        self.start("./parent.launch.py", *arguments)

    def stop(self):
        if self.process is not None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGINT)
            self.process.wait(60)

    def wait_until(self, condition):
        import rclpy

        deadline = time.monotonic() + TIMEOUT
        while not (result := condition()):
            assert time.monotonic() < deadline and self.process.poll() is None, self.log_path.read_text()
            rclpy.spin_once(self.node, timeout_sec=0.1)
        return result

    def get_parameters(self, namespace, *names):
        from rcl_interfaces.srv import GetParameters
        from rclpy.parameter import parameter_value_to_python

        self.wait_for_subscriptions(namespace, "points")
        client = self.node.create_client(GetParameters, f"{namespace}/pvrcnn/get_parameters")
        self.wait_until(client.service_is_ready)
        future = client.call_async(GetParameters.Request(names=names))
        self.wait_until(future.done)
        return [parameter_value_to_python(value) for value in future.result().values]

    def wait_for_subscriptions(self, namespace, cloud_suffix):
        """Return the detector's subscribed topics, once one of them ends with `cloud_suffix`."""

        def get_topics():
            if ("pvrcnn", namespace or "/") not in self.node.get_node_names_and_namespaces():
                return None
            topics = {
                topic for topic, _ in self.node.get_subscriber_names_and_types_by_node("pvrcnn", namespace or "/")
            }
            return topics if any(topic.endswith(cloud_suffix) for topic in topics) else None

        return self.wait_until(get_topics)


@pytest.fixture
def launcher(monkeypatch, tmp_path):
    pytest.importorskip("launch_ros")
    import rclpy
    from ament_index_python.packages import get_packages_with_prefixes

    if "pvrcnn_ros" not in get_packages_with_prefixes():
        pytest.skip("pvrcnn_ros is not built with colcon and sourced")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ROS_LOG_DIR", str(tmp_path / "log"))
    rclpy.init()
    client = LaunchClient(rclpy.create_node("launch_client"))
    yield client
    client.stop()
    client.node.destroy_node()
    rclpy.shutdown()


def write_parameter_file(section, **parameters):
    Path("params.yaml").write_text(yaml.safe_dump({section: {"ros__parameters": parameters}}))


def test_two_includes_under_a_pushed_namespace_share_no_arguments(launcher):
    launcher.start_parent(
        """
        DeclareLaunchArgument("device", default_value="/dev/ttyUSB0"),
        DeclareLaunchArgument("autostart", default_value="false"),
        DeclareLaunchArgument("params_file", default_value="/missing/nav2.yaml"),
        GroupAction([
            PushRosNamespace("robot1"),
            include(namespace="front", points="/lidar/points", score_threshold="0.7", tf_namespace="/"),
            include(namespace="rear"),
        ]),
        """
    )
    assert launcher.wait_for_subscriptions("/robot1/front", "points") >= {"/lidar/points", "/tf", "/tf_static"}
    rear_topics = launcher.wait_for_subscriptions("/robot1/rear", "points")
    assert rear_topics >= {"/robot1/rear/points", "/robot1/rear/tf", "/robot1/rear/tf_static"}
    assert rear_topics.isdisjoint({"/lidar/points", "/tf", "/tf_static"})
    assert launcher.get_parameters("/robot1/front", "score_threshold", "device") == [0.7, "auto"]
    assert launcher.get_parameters("/robot1/rear", "score_threshold", "device") == ["auto", "auto"]


def test_include_leaves_no_default_in_its_parent(launcher):
    launcher.start_parent(
        """
        include(),
        DeclareLaunchArgument("params_file", default_value="nav2.yaml"),
        OpaqueFunction(function=lambda context: [LogInfo(msg=f"parent has {dict(context.launch_configurations)}")]),
        """
    )
    launcher.wait_until(lambda: "parent has" in launcher.log_path.read_text())
    assert "parent has {'params_file': 'nav2.yaml'}" in launcher.log_path.read_text()


def test_pushed_and_passed_namespace_is_not_doubled(launcher):
    launcher.start_parent(
        """
        GroupAction([PushRosNamespace("robot1"), include()]),
        GroupAction([PushRosNamespace("robot2"), include(namespace="robot2")]),
        """,
        "namespace:=robot1",
        "use_sim_time:=true",
    )
    for namespace in ("/robot1", "/robot2"):
        assert launcher.wait_for_subscriptions(namespace, "points") >= {f"{namespace}/points", f"{namespace}/tf"}
        assert launcher.get_parameters(namespace, "use_sim_time") == [True]


@pytest.mark.parametrize("section", ["/**", "pvrcnn", "/robot1/pvrcnn"])
def test_arguments_override_the_parameter_file_only_when_given(launcher, section):
    file_values = {"use_sim_time": True, "score_threshold": 0.9, "classes": ["Car"], "class_thresholds": {"Car": 0.8}}
    write_parameter_file(section, **file_values, odom_frame="world")
    launcher.start_parent(
        """
        include(namespace="robot1", params_file="params.yaml", use_sim_time="false", score_threshold="0.3",
                classes="", class_thresholds="Car=0.4"),
        """
    )
    assert launcher.get_parameters("/robot1", *file_values, "odom_frame") == [False, 0.3, "", "Car=0.4", "world"]


def test_use_sim_time_of_the_parameter_file_applies_without_the_argument(launcher):
    write_parameter_file("/**", use_sim_time=True, score_threshold=0.9)
    launcher.start("pvrcnn_ros", "pvrcnn.launch.py", "params_file:=params.yaml", "points:=/my/points")
    assert launcher.get_parameters("", "use_sim_time", "score_threshold") == [True, 0.9]
    assert launcher.wait_for_subscriptions("", "points") >= {"/my/points", "/tf", "/tf_static"}


def test_points_argument_overrides_the_input_topics_of_the_parameter_file(launcher):
    write_parameter_file("/**", input_topics=["/front/points", "/rear/points"])
    launcher.start("pvrcnn_ros", "pvrcnn.launch.py", "params_file:=params.yaml", "points:=/my/points")
    topics = launcher.wait_for_subscriptions("", "points")
    assert {topic for topic in topics if topic.endswith("points")} == {"/my/points"}


def test_invalid_setting_ends_the_launch_without_a_restart(launcher):
    launcher.start("pvrcnn_ros", "pvrcnn.launch.py", "device:=/dev/ttyUSB0")
    launcher.process.wait(TIMEOUT)
    log = launcher.log_path.read_text()
    assert "device must be" in log
    assert log.count("process started") == 1


def test_demo_publishes_detections_in_its_namespace(launcher):
    from vision_msgs.msg import Detection3DArray

    messages = []
    launcher.node.create_subscription(Detection3DArray, "/demo/pvrcnn/detections", messages.append, 1)
    launcher.start("pvrcnn_ros", "demo.launch.py", "rviz:=false", "target_frame:=odom")
    message = launcher.wait_until(lambda: next((message for message in messages if message.detections), None))
    assert message.header.frame_id == "odom"
    assert launcher.wait_for_subscriptions("/demo", "points_rear") >= {"/demo/points", "/demo/tf"}


def test_replay_uses_the_recorded_namespace_and_omits_the_recorded_clock(launcher):
    topic_types = {"/r1/points": "sensor_msgs/msg/PointCloud2", "/r1/tf": "", "/clock": ""}
    entries = [{"topic_metadata": {"name": name, "type": type_name}} for name, type_name in topic_types.items()]
    Path("bag").mkdir()
    Path("bag/metadata.yaml").write_text(
        yaml.safe_dump({"rosbag2_bagfile_information": {"topics_with_message_count": entries}})
    )
    Path("ros2").write_text('#!/bin/sh\necho "player: $*"\n')  # takes the place of `ros2 bag play`
    Path("ros2").chmod(0o755)
    environment = os.environ | {"PATH": f"{Path.cwd()}:{os.environ['PATH']}"}
    launcher.start("pvrcnn_ros", "replay.launch.py", "bag:=bag", "rviz:=false", "rate:=2", env=environment)
    launcher.wait_until(lambda: "player:" in launcher.log_path.read_text())
    assert (
        "player: bag play bag --clock --rate 2 --delay 1 --topics /r1/points /r1/tf\n" in launcher.log_path.read_text()
    )
    assert launcher.wait_for_subscriptions("", "points") >= {"/r1/points", "/r1/tf", "/clock"}


def test_killed_node_restarts_in_its_pushed_namespace_and_detects(launcher):
    pytest.importorskip("sensor_msgs_py")
    program = "from launch_testing.launch_test import main; main()"
    directory = Path(__file__).parent
    subprocess.run(
        [sys.executable, "-c", program, directory / "launched_detector.py"], cwd=directory, timeout=600, check=True
    )
