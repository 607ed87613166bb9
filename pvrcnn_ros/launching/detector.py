"""The launch actions of the detector node and of RViz."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ament_index_python.packages import get_package_share_directory
from launch import Action, LaunchContext
from launch.actions import DeclareLaunchArgument, GroupAction, OpaqueFunction, RegisterEventHandler, TimerAction
from launch.event_handlers import OnProcessIO
from launch.events.process import ProcessExited, ProcessIO
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from pvrcnn_core.settings import NodeSettings, get_definitions

from .arguments import Arguments, parse_flag
from .names import get_tf_remappings, resolve_namespace

_CONFIG_DIRECTORY = Path(get_package_share_directory("pvrcnn_ros"), "config")
_FINAL_EXIT_STATUSES = (0, 2)  # a signal; invalid settings or weights
_RESPAWN_DELAY = 1.0  # seconds

_ARGUMENTS = {  # name: (default, description)
    "points": ("points", "The PointCloud2 topic"),
    "params_file": (str(_CONFIG_DIRECTORY / "pvrcnn.yaml"), "The parameter file"),
    "namespace": ("", "The node's namespace"),
    "tf_namespace": ("", "The namespace of tf and tf_static; empty means the node's own, and / the global topics"),
    "use_sim_time": ("", "Follow /clock; empty leaves it to the parameter file"),
    "rviz": ("false", "Start RViz"),
    "fixed_frame": ("base_link", "RViz's frame; without TF, the cloud's own"),
}


def declare_detector_arguments(defaults: Mapping[str, str]) -> list[DeclareLaunchArgument]:
    """Declare the launch arguments and one argument for each setting. `defaults` replaces their default values."""
    settings = {definition.name: ("", definition.description) for definition in get_definitions(NodeSettings)}
    return [
        DeclareLaunchArgument(name, default_value=defaults.get(name, default), description=description)
        for name, (default, description) in (_ARGUMENTS | settings).items()
    ]


def _get_argument(arguments: Arguments, name: str) -> str:
    return arguments.get(name) or _ARGUMENTS[name][0]


def _get_setting_overrides(arguments: Arguments) -> dict[str, Any]:
    """An empty argument overrides the parameter file only for a setting that can be empty, such as `classes`."""
    if arguments.get("points"):
        arguments = {"input_topics": ""} | arguments  # the file's topics would replace `points`
    return {
        definition.name: ParameterValue(arguments[definition.name], value_type=str)
        for definition in get_definitions(NodeSettings)
        if definition.name in arguments and (arguments[definition.name] or definition.default in ("", (), {}))
    }


def get_node_options(context: LaunchContext, arguments: Arguments) -> dict[str, Any]:
    """Return the `namespace`, `remappings` and `parameters` that all nodes of one include share."""
    pushed_namespace = context.launch_configurations.get("ros_namespace", "")
    use_sim_time = _get_argument(arguments, "use_sim_time")
    return {
        "namespace": resolve_namespace(pushed_namespace, _get_argument(arguments, "namespace")),
        "remappings": [
            ("points", _get_argument(arguments, "points")),
            *get_tf_remappings(_get_argument(arguments, "tf_namespace")),
        ],
        "parameters": [{"use_sim_time": parse_flag(context, use_sim_time)}] if use_sim_time else [],
    }


def create_detector_actions(
    context: LaunchContext, arguments: Arguments, on_output: Callable[[ProcessIO], Action | None] | None = None
) -> list[Action]:
    """Start the detector, and RViz if requested. The detector restarts after a crash.

    `respawn=True` would also restart it after invalid settings, without end.
    """
    params_file = Path(_get_argument(arguments, "params_file")).expanduser()
    if not params_file.is_file():  # launch_ros would only warn, and run with the defaults
        raise FileNotFoundError(f"params_file {params_file} does not exist")
    options = get_node_options(context, arguments)
    overrides = _get_setting_overrides(arguments)
    parameters = [str(params_file), *options["parameters"], *([overrides] if overrides else [])]
    # At a restart, the enclosing groups have ended, with their remappings, parameters and environment.
    configurations = dict(context.launch_configurations)
    environment = dict(os.environ)

    def start_detector(context: LaunchContext) -> list[Action]:
        context.launch_configurations.clear()
        context.launch_configurations.update(configurations)
        node = Node(
            package="pvrcnn_ros",
            executable="detector",
            name="pvrcnn",
            env=environment,
            output="screen",
            on_exit=restart_detector,
            **(options | {"parameters": parameters}),
        )
        return [RegisterEventHandler(OnProcessIO(target_action=node, on_stdout=on_output, on_stderr=on_output)), node]

    def restart_detector(event: ProcessExited, context: LaunchContext) -> list[Action]:
        if context.is_shutdown or event.returncode in _FINAL_EXIT_STATUSES:
            return []
        return [TimerAction(period=_RESPAWN_DELAY, actions=[GroupAction([OpaqueFunction(function=start_detector)])])]

    actions = [GroupAction([OpaqueFunction(function=start_detector)])]
    if parse_flag(context, _get_argument(arguments, "rviz")):
        rviz_arguments = ["-d", str(_CONFIG_DIRECTORY / "pvrcnn.rviz"), "-f", _get_argument(arguments, "fixed_frame")]
        actions.append(Node(package="rviz2", executable="rviz2", arguments=rviz_arguments, **options))
    return actions
