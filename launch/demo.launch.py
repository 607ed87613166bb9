"""The detector on a simulated street, in RViz."""

from launch import Action, LaunchContext, LaunchDescription
from launch_ros.actions import Node

from pvrcnn_ros.launching.arguments import Arguments, build_scoped_description
from pvrcnn_ros.launching.detector import create_detector_actions, declare_detector_arguments, get_node_options

DEFAULTS = {
    "rviz": "true",
    "fixed_frame": "odom",
    "tracking": "true",
    "namespace": "demo",
    "input_topics": "points,points_rear",
}


def create_demo_actions(context: LaunchContext, arguments: Arguments) -> list[Action]:
    arguments = DEFAULTS | arguments
    simulator = Node(package="pvrcnn_ros", executable="simulator", **get_node_options(context, arguments))
    return [*create_detector_actions(context, arguments), simulator]


def generate_launch_description() -> LaunchDescription:
    return build_scoped_description(declare_detector_arguments(DEFAULTS), create_demo_actions)
