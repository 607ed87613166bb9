"""The subscription to one cloud topic. It follows the publishers' type and reliability, and diagnoses silence."""

from __future__ import annotations

import importlib
import importlib.util
import time
from collections.abc import Callable, Collection
from typing import Any

from rclpy.node import Node
from rclpy.qos import QoSPolicyKind, QoSProfile, ReliabilityPolicy
from rclpy.qos_overriding_options import QoSOverridingOptions

from pvrcnn_core.settings import NodeSettings

from ..conversions.clouds import CLOUD_TYPE, CLOUD_TYPES, LIVOX_TYPES
from ..conversions.factory import import_ros_type, new_ros_message
from ..conversions.livox import convert_livox_cdr
from .diagnostics import Diagnostics
from .transport import format_transport_hint

_QUEUE_DEPTH = 3
_OUTPUT_TOPIC_SUFFIXES = ("/footprints", "/background_points")  # clouds of detector nodes, not of sensors

_events = importlib.import_module(
    "rclpy.event_handler" if importlib.util.find_spec("rclpy.event_handler") else "rclpy.qos_event"
)


def _is_installed(type_name: str) -> bool:
    return importlib.util.find_spec(type_name.partition("/")[0]) is not None


class CloudSubscriber:
    """Calls `on_cloud` with the resolved topic name and a PointCloud2."""

    def __init__(
        self,
        node: Node,
        topic: str,
        settings: NodeSettings,
        override_names: Collection[str],
        diagnostics: Diagnostics,
        on_cloud: Callable[[str, Any], None],
    ) -> None:
        self.topic = node.resolve_topic_name(topic)
        self._unresolved_topic = topic
        self._node = node
        self._settings = settings
        self._diagnostics = diagnostics
        self._on_cloud = on_cloud
        self._last_cloud_time = time.monotonic()
        self._subscription: Any = None
        self._type_name = CLOUD_TYPE
        self._is_reliable = settings.reliability == "reliable"
        self._follows_reliability = settings.reliability == "auto"
        self._overridable_policies = [QoSPolicyKind.HISTORY, QoSPolicyKind.DEPTH, QoSPolicyKind.DURABILITY]
        # Declaring this override would freeze the first choice, so it is declared only if the user gives it.
        if f"qos_overrides.{self.topic}.subscription.reliability" in override_names:
            self._overridable_policies.append(QoSPolicyKind.RELIABILITY)
            self._follows_reliability = False
        self._create_subscription()
        self.check_publishers()

    def destroy_subscription(self) -> None:
        if self._subscription is not None:
            self._node.destroy_subscription(self._subscription)
            self._subscription = None

    def check_publishers(self) -> None:
        """Subscribe again if the publishers have changed, and report a silent topic. Call it several times a second."""
        publishers = self._node.get_publishers_info_by_topic(self.topic)
        type_names = {each.topic_type for each in publishers}
        type_name = next((name for name in CLOUD_TYPES if name in type_names and _is_installed(name)), self._type_name)
        reliable_flags = [
            each.qos_profile.reliability == ReliabilityPolicy.RELIABLE
            for each in publishers
            if each.topic_type == type_name
        ]
        is_reliable = all(reliable_flags) if self._follows_reliability and reliable_flags else self._is_reliable
        if (type_name, is_reliable) != (self._type_name, self._is_reliable):
            self._type_name = type_name
            self._is_reliable = is_reliable
            self._create_subscription()
        if time.monotonic() - self._last_cloud_time > self._settings.source_timeout:
            self._diagnostics.report_warning(self._diagnose_silence(type_names, reliable_flags))

    def _create_subscription(self) -> None:
        self.destroy_subscription()
        reliability = ReliabilityPolicy.RELIABLE if self._is_reliable else ReliabilityPolicy.BEST_EFFORT
        qos = QoSProfile(depth=_QUEUE_DEPTH, reliability=reliability)
        arguments = (import_ros_type(self._type_name), self._unresolved_topic, self._handle_cloud, qos)
        options = {
            "qos_overriding_options": QoSOverridingOptions(self._overridable_policies),
            "raw": self._type_name in LIVOX_TYPES,
        }
        try:
            event_callbacks = _events.SubscriptionEventCallbacks(message_lost=self._handle_loss)
            self._subscription = self._node.create_subscription(*arguments, **options, event_callbacks=event_callbacks)
        except _events.UnsupportedEventTypeError:  # not every middleware counts losses
            self._subscription = self._node.create_subscription(*arguments, **options)

    def _handle_cloud(self, message: Any) -> None:
        self._last_cloud_time = time.monotonic()
        self._diagnostics.count_clouds("received")
        if isinstance(message, bytes):
            try:
                message = convert_livox_cdr(new_ros_message, message)
            except ValueError as error:
                self._diagnostics.count_clouds("refused")
                self._diagnostics.report_error(f"cloud refused: {error}")
                return
        self._on_cloud(self.topic, message)

    def _handle_loss(self, event: Any) -> None:
        self._diagnostics.count_clouds("lost", event.total_count_change)
        self._diagnostics.report_warning(f"clouds on {self.topic} are lost in transport: {format_transport_hint()}")

    def _diagnose_silence(self, type_names: set[str], reliable_flags: list[bool]) -> str:
        if not type_names:
            other_topics = [
                name
                for name, types in self._node.get_topic_names_and_types()
                if name != self.topic
                and not name.endswith(_OUTPUT_TOPIC_SUFFIXES)
                and not set(CLOUD_TYPES).isdisjoint(types)
            ]
            argument = "input_topics" if self._settings.input_topics else "points:="
            hint = f"; clouds are on {', '.join(other_topics)}: set {argument}" if other_topics else ""
            return f"no publisher on {self.topic}{hint}"
        if not reliable_flags:
            is_livox = not type_names.isdisjoint(LIVOX_TYPES)
            remedy = "source the Livox driver's workspace" if is_livox else "set the driver to publish PointCloud2"
            return f"{self.topic} carries {', '.join(sorted(type_names))}, not {CLOUD_TYPE}: {remedy}"
        if self._subscription.qos_profile.reliability == ReliabilityPolicy.RELIABLE and not any(reliable_flags):
            return f"{self.topic} is best effort, which a reliable subscription cannot receive: set reliability to auto"
        return (
            f"{self.topic} has a publisher, but no cloud arrives. "
            f"If it is sending, clouds are lost in transport: {format_transport_hint()}"
        )
