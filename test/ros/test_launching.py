"""The parts of the launch files that need no launch system. test_launch.py runs the files themselves."""

import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from pvrcnn_ros.launching.names import get_tf_remappings, resolve_namespace
from pvrcnn_ros.launching.playback import ACTIVATION_LOG_TEXT, Playback

ROOT = Path(__file__).parents[2]
CLOUD_TYPE = "sensor_msgs/msg/PointCloud2"


def load_playback(directory, cloud_topics, other_topics=()):
    topic_types = dict.fromkeys(cloud_topics, CLOUD_TYPE) | dict.fromkeys(other_topics, "other_msgs/msg/Other")
    entries = [{"topic_metadata": {"name": name, "type": type_name}} for name, type_name in topic_types.items()]
    metadata = {"rosbag2_bagfile_information": {"topics_with_message_count": entries}}
    (directory / "metadata.yaml").write_text(yaml.safe_dump(metadata))
    return Playback.from_bag(directory)


@pytest.mark.parametrize(
    ("pushed_namespace", "namespace", "expected"),
    [
        ("", "", "/"),
        ("", "robot1", "/robot1"),
        ("/robot1", "", "/robot1"),
        ("/robot1", "robot1", "/robot1"),
        ("/robot1", "robot1/front", "/robot1/front"),
        ("/fleet/robot1", "robot1", "/fleet/robot1"),
        ("/fleet/robot1", "fleet/robot1/", "/fleet/robot1"),
        ("/robot1", "front", "/robot1/front"),
        ("/myrobot", "robot", "/myrobot/robot"),
        ("/robot1", "/other", "/other"),
    ],
)
def test_pushed_and_passed_namespaces_resolve_without_repetition(pushed_namespace, namespace, expected):
    assert resolve_namespace(pushed_namespace, namespace) == expected


@pytest.mark.parametrize(("tf_namespace", "prefix"), [("", ""), ("/", "/"), ("/robot1", "/robot1/")])
def test_tf_topics_are_remapped_into_the_tf_namespace(tf_namespace, prefix):
    assert get_tf_remappings(tf_namespace) == [("/tf", f"{prefix}tf"), ("/tf_static", f"{prefix}tf_static")]


def test_recorded_clock_is_not_played(tmp_path):
    command = load_playback(tmp_path, ["/points"], ["/clock", "/imu"]).build_command(["/points"], "1.0", loop=True)
    assert "--clock" in command
    assert command[-4:] == ["--loop", "--topics", "/points", "/imu"]


@pytest.mark.parametrize(("distribution", "expected"), [("humble", ["--topics", "/points", "/tf"]), ("jazzy", [])])
def test_bare_file_is_restricted_to_the_required_topics_on_humble(tmp_path, monkeypatch, distribution, expected):
    monkeypatch.setenv("ROS_DISTRO", distribution)
    (tmp_path / "drive.mcap").touch()
    command = Playback.from_bag(tmp_path / "drive.mcap").build_command(["/points", "/tf"], "1.0", loop=False)
    assert command[command.index("--delay") + 2 :] == expected


@pytest.mark.parametrize(
    ("cloud_topic", "expected"), [("/r1/lidar/points", "/r1"), ("/r2/points", "/"), ("/points", "/")]
)
def test_tf_namespace_is_the_innermost_recorded_one(tmp_path, cloud_topic, expected):
    playback = load_playback(tmp_path, [cloud_topic], ["/tf", "/r1/tf_static", "/r3/tf"])
    assert playback.find_tf_namespace(cloud_topic) == expected


def test_bag_with_two_cloud_topics_requires_a_selection(tmp_path):
    playback = load_playback(tmp_path, ["/front", "/rear"])
    assert playback.select_cloud_topics("[front, /rear]") == ["/front", "/rear"]
    with pytest.raises(ValueError, match=r"points:=.*/front, /rear"):
        playback.select_cloud_topics("")


def test_node_logs_the_text_that_starts_the_playback():
    assert any(ACTIVATION_LOG_TEXT in path.read_bytes() for path in (ROOT / "pvrcnn_ros/node").glob("*.py"))


def test_launch_logic_imports_only_what_a_ros_installation_has():
    """`ros2 launch` runs in the system's Python, outside the virtual environment."""
    program = """
import sys, numpy, yaml
before = set(sys.modules)
import pvrcnn_core.settings, pvrcnn_ros.launching.playback
print(*sorted({name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names))
"""
    output = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True)
    assert output.split() == ["pvrcnn_core", "pvrcnn_ros"]
