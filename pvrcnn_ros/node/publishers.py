"""The node's outputs. All but the detections are built only while they have a subscriber."""

from __future__ import annotations

import logging
import os
from typing import Any

from rclpy.node import Node
from rclpy.qos_overriding_options import QoSOverridingOptions

from pvrcnn_core.stream.object_points import make_footprints
from pvrcnn_core.stream.results import StampedDetections

from ..conversions.clouds import CLOUD_TYPE, make_cloud_message
from ..conversions.detections import DETECTIONS_TYPE, make_detections_message
from ..conversions.factory import import_ros_type, new_ros_message
from ..conversions.markers import MARKERS_TYPE, make_markers_message
from ..conversions.tracks import TRACKS_TYPE, make_tracks_message
from ..pipeline import CloudGroup, make_background_message
from .diagnostics import Diagnostics

_QUEUE_DEPTH = 10
_CLOUD_QUEUE_DEPTH = 2


class ResultPublishers:
    def __init__(self, node: Node, diagnostics: Diagnostics) -> None:
        def create_publisher(type_name: str, topic: str, depth: int = _QUEUE_DEPTH) -> Any:
            options = QoSOverridingOptions.with_default_policies()
            return node.create_publisher(import_ros_type(type_name), topic, depth, qos_overriding_options=options)

        self._diagnostics = diagnostics
        self._detection_pool: list[Any] = []
        self._detections = create_publisher(DETECTIONS_TYPE, "~/detections")
        self._markers = create_publisher(MARKERS_TYPE, "~/markers")
        self._footprints = create_publisher(CLOUD_TYPE, "~/footprints", _CLOUD_QUEUE_DEPTH)
        self._background = create_publisher(CLOUD_TYPE, "~/background_points", _CLOUD_QUEUE_DEPTH)
        try:
            self._tracks = create_publisher(TRACKS_TYPE, "~/tracks")
        except ImportError:
            self._tracks = None

    def log_missing_tracks_package(self) -> None:
        if self._tracks is None:
            logging.getLogger("pvrcnn").warning(
                "~/tracks is not published without autoware_perception_msgs: "
                "sudo apt install ros-%s-autoware-perception-msgs. ~/detections still has the track ids.",
                os.environ.get("ROS_DISTRO", "$ROS_DISTRO"),
            )

    def publish_result(self, group: CloudGroup, result: StampedDetections) -> None:
        self._detections.publish(make_detections_message(new_ros_message, result, self._detection_pool))
        if self._tracks is not None and self._tracks.get_subscription_count():
            if result.tracks is None:
                self._diagnostics.report_warning("~/tracks has a subscriber, but tracking is off: set tracking to true")
            else:
                self._tracks.publish(make_tracks_message(new_ros_message, result))
        if self._footprints.get_subscription_count():
            self._footprints.publish(make_cloud_message(new_ros_message, make_footprints(result)))
        if self._background.get_subscription_count():
            self._background.publish(make_background_message(new_ros_message, group, result))
        if self._markers.get_subscription_count():
            self._markers.publish(make_markers_message(new_ros_message, result))
