"""Creates messages by type name, so that the conversions serve rclpy and rosbags alike."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

MessageFactory = Callable[[str], Any]  # returns a default message of a type such as "std_msgs/msg/Header"


@functools.cache
def import_ros_type(type_name: str) -> Any:
    package, _, class_name = type_name.split("/")
    return getattr(importlib.import_module(f"{package}.msg"), class_name)


def new_ros_message(type_name: str) -> Any:
    """The MessageFactory of a live ROS 2."""
    return import_ros_type(type_name)()
