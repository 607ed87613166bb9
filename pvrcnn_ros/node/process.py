"""The node's process: arguments, start, the executor loop and shutdown."""

from __future__ import annotations

import logging
import threading
from collections.abc import Sequence

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.lifecycle import TransitionCallbackReturn
from rclpy.logging import get_logger
from rclpy.parameter import Parameter
from rclpy.signals import SignalHandlerOptions

from pvrcnn_core.settings import NodeSettings

from ..parameter_files import NODE_NAME, parse_node_arguments
from .detector_node import DetectorNode
from .rclpy_helpers import forward_log
from .transport import use_receive_profile

_FATAL_FAULT_STATUS = 1
_BAD_SETTINGS_STATUS = 2  # a restart would not help
_SPIN_TIMEOUT_S = 0.1


def _create_node(arguments: Sequence[str], stop_event: threading.Event) -> DetectorNode:
    node_arguments = parse_node_arguments(arguments)
    settings = NodeSettings.from_mapping(node_arguments.settings)
    overrides = [Parameter(name, value=value) for name, value in node_arguments.ros_parameters.items()]
    with use_receive_profile():
        rclpy.init(args=node_arguments.other_arguments, signal_handler_options=SignalHandlerOptions.NO)
        return DetectorNode(settings, overrides, stop_event)


def _spin_node(node: DetectorNode, stop_event: threading.Event) -> int:
    if node.parameters.settings.autostart:
        for trigger_transition in (node.trigger_configure, node.trigger_activate):
            if trigger_transition() != TransitionCallbackReturn.SUCCESS:
                return 0 if stop_event.is_set() else _BAD_SETTINGS_STATUS
    executor = SingleThreadedExecutor()
    executor.add_node(node)
    while not stop_event.is_set():
        if node.has_fatal_fault:
            return _FATAL_FAULT_STATUS
        executor.spin_once(_SPIN_TIMEOUT_S)
    return 0


def run_node(arguments: Sequence[str], stop_event: threading.Event) -> int:
    """Run the node until `stop_event` is set or a fault ends it, and return the exit status."""
    forward_log(get_logger(NODE_NAME))
    try:
        node = _create_node(arguments, stop_event)
    except Exception as error:
        logging.getLogger("pvrcnn").error("%s", error)
        return _BAD_SETTINGS_STATUS
    exit_status = _spin_node(node, stop_event)
    node.destroy_node()
    rclpy.shutdown()
    return exit_status
