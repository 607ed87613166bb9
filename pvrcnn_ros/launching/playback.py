"""Derives the `ros2 bag play` command and the node's topics from a bag's metadata.yaml."""

from __future__ import annotations

import os
import posixpath
import re
from dataclasses import dataclass
from pathlib import Path

from pvrcnn_core.utils.files import read_yaml

from .names import get_tf_remappings

ACTIVATION_LOG_TEXT = b"Detecting in "  # the node logs this when it becomes active
_CLOUD_TYPE = "sensor_msgs/msg/PointCloud2"
_CLOCK_TOPIC = "/clock"


@dataclass(frozen=True)
class Playback:
    bag: Path
    topic_types: dict[str, str]  # empty for a bare .mcap or .db3 file

    @classmethod
    def from_bag(cls, bag: Path) -> Playback:
        if not bag.exists():
            raise FileNotFoundError(f"bag {bag} does not exist")
        metadata_path = bag / "metadata.yaml"
        if not metadata_path.is_file():
            return cls(bag, {})
        entries = read_yaml(metadata_path)["rosbag2_bagfile_information"]["topics_with_message_count"]
        return cls(bag, {entry["topic_metadata"]["name"]: entry["topic_metadata"]["type"] for entry in entries})

    def select_cloud_topics(self, requested_topics: str) -> list[str]:
        """Return the absolute names of the comma-separated `requested_topics`, or else the bag's only cloud topic."""
        if names := re.findall(r"[\w/]+", requested_topics):
            return [posixpath.join("/", name) for name in names]
        topics = [topic for topic, type_name in self.topic_types.items() if type_name == _CLOUD_TYPE]
        if len(topics) != 1:
            listed = ", ".join(topics) or "none"
            raise ValueError(f"name the cloud topic with points:=; {self.bag / 'metadata.yaml'} lists {listed}")
        return topics

    def find_tf_namespace(self, cloud_topic: str) -> str:
        """Return the innermost namespace of `cloud_topic` with a recorded TF topic, or else the root."""
        namespace = posixpath.dirname(cloud_topic)
        while namespace.strip("/") and not any(topic in self.topic_types for _, topic in get_tf_remappings(namespace)):
            namespace = posixpath.dirname(namespace)
        return namespace

    def build_command(self, required_topics: list[str], rate: str, loop: bool) -> list[str]:
        """Return a command that publishes /clock from the recording times, and never a recorded /clock.

        Humble's player publishes both, and has no option that excludes a topic. For a bag whose topics are unknown, it
        therefore plays only `required_topics`.
        """
        command = ["ros2", "bag", "play", str(self.bag), "--clock", "--rate", rate, "--delay", "1"]
        if loop:
            command.append("--loop")
        if _CLOCK_TOPIC in self.topic_types:
            command += ["--topics", *(topic for topic in self.topic_types if topic != _CLOCK_TOPIC)]
        elif not self.topic_types and os.environ.get("ROS_DISTRO") == "humble":
            command += ["--topics", *required_topics]
        return command
