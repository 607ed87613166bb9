"""The detector node. Every setting is also an argument, which overrides the parameter file."""

from launch import LaunchDescription

from pvrcnn_ros.launching.arguments import build_scoped_description
from pvrcnn_ros.launching.detector import create_detector_actions, declare_detector_arguments


def generate_launch_description() -> LaunchDescription:
    return build_scoped_description(declare_detector_arguments({}), create_detector_actions)
