"""Plays a bag into the live node on simulated time, once the node is active."""

from pathlib import Path

from launch import Action, LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, ExecuteProcess
from launch.events.process import ProcessIO

from pvrcnn_ros.launching.arguments import Arguments, build_scoped_description, parse_flag
from pvrcnn_ros.launching.detector import create_detector_actions, declare_detector_arguments
from pvrcnn_ros.launching.names import get_tf_remappings
from pvrcnn_ros.launching.playback import ACTIVATION_LOG_TEXT, Playback

DEFAULTS = {"rviz": "true", "points": "", "rate": "1.0", "loop": "false"}


def create_replay_actions(context: LaunchContext, arguments: Arguments) -> list[Action]:
    arguments = DEFAULTS | arguments | {"use_sim_time": "true"}
    playback = Playback.from_bag(Path(arguments["bag"]).expanduser())
    cloud_topics = playback.select_cloud_topics(arguments.get("input_topics") or arguments["points"])
    arguments["points"] = cloud_topics[0]
    if arguments.get("input_topics"):
        arguments["input_topics"] = ",".join(cloud_topics)
    arguments["tf_namespace"] = arguments.get("tf_namespace") or playback.find_tf_namespace(cloud_topics[0])
    tf_topics = [topic for _, topic in get_tf_remappings(arguments["tf_namespace"])]
    command = playback.build_command(
        cloud_topics + tf_topics, arguments["rate"], parse_flag(context, arguments["loop"])
    )
    pending_players = [ExecuteProcess(cmd=command, output="screen")]

    def start_player(event: ProcessIO) -> Action | None:
        return pending_players.pop() if pending_players and ACTIVATION_LOG_TEXT in event.text else None

    return create_detector_actions(context, arguments, on_output=start_player)


def generate_launch_description() -> LaunchDescription:
    declarations = [
        DeclareLaunchArgument("bag", description="A rosbag2 recording; with several cloud topics, also set points"),
        DeclareLaunchArgument("rate", default_value=DEFAULTS["rate"], description="The playback rate"),
        DeclareLaunchArgument("loop", default_value=DEFAULTS["loop"], description="Repeat the playback"),
        *declare_detector_arguments(DEFAULTS),
    ]
    return build_scoped_description(declarations, create_replay_actions)
