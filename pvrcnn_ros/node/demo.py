"""Runs the detector node as a child process, and feeds it the simulator's clouds."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple

import numpy as np
import rclpy
from rclpy.signals import SignalHandlerOptions
from vision_msgs.msg import Detection3DArray
from visualization_msgs.msg import MarkerArray

from pvrcnn_core.geometry.detections import Detections
from pvrcnn_core.utils.types import Array

from ..conversions.detections import read_detections
from ..conversions.headers import get_stamp_ns
from ..conversions.markers import read_velocities
from .simulator import TOPICS, Simulator

_FIRST_DOMAIN_ID = 60
_DOMAIN_COUNT = 40
_DISCOVERY_DELAY_S = 1.5  # for the node to receive /tf_static, which DDS delivers after discovery
_RESPONSE_TIMEOUT_S = 20.0  # after which the next clouds are sent


class DemoStep(NamedTuple):
    """In the front sensor's frame."""

    points: Array  # (N, 4), of both sensors
    detections: Detections
    velocities: Array  # (M, 3)


def _isolate_discovery() -> None:
    """Use a separate domain on this machine only, so that no robot receives the demo's topics."""
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    os.environ["ROS_DOMAIN_ID"] = str(_FIRST_DOMAIN_ID + os.getpid() % _DOMAIN_COUNT)
    os.environ.pop("ROS_STATIC_PEERS", None)
    os.environ.pop("ROS_DISCOVERY_SERVER", None)
    if os.environ.get("ROS_DISTRO") == "humble":
        os.environ["ROS_LOCALHOST_ONLY"] = "1"


def _run_steps(simulator: Simulator, process: subprocess.Popen[bytes]) -> Iterator[DemoStep]:
    """Publish a step whenever the node has responded to the previous one."""

    def spin_until(condition: Callable[[], Any], timeout_s: float = np.inf) -> bool:
        deadline = time.monotonic() + timeout_s
        while not condition() and time.monotonic() < deadline:
            if process.poll() is not None:
                raise RuntimeError(f"the node stopped with status {process.returncode}")
            rclpy.spin_once(simulator, timeout_sec=0.1)
        return bool(condition())

    detections: dict[int, Any] = {}
    markers: dict[int, Any] = {}
    simulator.create_subscription(
        Detection3DArray, "pvrcnn/detections", lambda message: detections.update({get_stamp_ns(message): message}), 10
    )
    simulator.create_subscription(
        MarkerArray, "pvrcnn/markers", lambda message: markers.update({get_stamp_ns(message.markers[0]): message}), 10
    )
    spin_until(lambda: all(each.get_subscription_count() for each in simulator.cloud_publishers.values()))
    spin_until(lambda: False, _DISCOVERY_DELAY_S)
    while True:
        stamp_ns, points = simulator.publish_step()
        if spin_until(lambda: stamp_ns in detections and stamp_ns in markers, _RESPONSE_TIMEOUT_S):  # noqa: B023
            yield DemoStep(points, read_detections(detections.pop(stamp_ns)), read_velocities(markers.pop(stamp_ns)))


def run_demo(cloud_count: int) -> Generator[DemoStep, None, None]:
    """Yield `cloud_count` results. Closing the generator stops the node."""
    _isolate_discovery()
    command = [sys.executable, "-m", "pvrcnn_ros", "--ros-args", "-p", f"input_topics:={','.join(TOPICS)}"]
    command += ["-p", "tracking:=true", "-p", "reliability:=reliable", "-p", "source_timeout:=60"]
    with contextlib.ExitStack() as stack:
        process = stack.enter_context(subprocess.Popen(command))
        stack.callback(process.terminate)
        rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
        stack.callback(rclpy.shutdown)
        simulator = Simulator()
        stack.callback(simulator.destroy_node)
        for _, step in zip(range(cloud_count), _run_steps(simulator, process), strict=False):
            yield step
