"""Publishes the node's state, counters, latencies and problems on /diagnostics, and logs the problems."""

from __future__ import annotations

import logging
import math
import threading
import time
from collections import deque
from statistics import median

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node

from pvrcnn_core.reporting.text import escape_control_characters
from pvrcnn_core.stream.results import StampedDetections

_PROBLEM_HOLD_S = 2.0  # so that the problem of a single cloud is not missed
_LOG_REPEAT_S = 30.0
_LATENCY_WINDOW_S = 5.0
_LATENCY_SAMPLE_COUNT = 30

_logger = logging.getLogger("pvrcnn")


class Diagnostics:
    def __init__(self, node: Node) -> None:
        self.state = "unconfigured"
        self.device = ""
        self._node = node
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._cloud_counts = dict.fromkeys(("received", "processed", "skipped", "refused", "lost"), 0)
        self._latencies: deque[tuple[float, dict[str, float]]] = deque(maxlen=_LATENCY_SAMPLE_COUNT)
        self._result_values: dict[str, str] = {}
        self._problems: dict[str, tuple[bytes, float]] = {}  # level and time, by text
        self._log_times: dict[str, float] = {}
        self._lock = threading.RLock()

    def count_clouds(self, outcome: str, count: int = 1) -> None:
        with self._lock:
            self._cloud_counts[outcome] += count

    def report_warning(self, text: str) -> None:
        self._report_problem(DiagnosticStatus.WARN, logging.WARNING, text)

    def report_error(self, text: str) -> None:
        self._report_problem(DiagnosticStatus.ERROR, logging.ERROR, text)

    def record_result(self, result: StampedDetections, stage_seconds: dict[str, float]) -> None:
        detections = result.detections
        ground = detections.ground
        with self._lock:
            self.count_clouds("processed")
            self._latencies.append((time.monotonic(), stage_seconds))
            self._result_values = {
                "detections": str(len(detections)),
                "sensor height (m)": "no ground" if ground is None else f"{ground.height:.2f}",
                "sensor tilt (deg)": "no ground" if ground is None else f"{math.degrees(ground.tilt):.1f}",
                "intensity scale": f"{detections.intensity_scale:g}",
            }
            if result.tracks is not None:
                self._result_values["tracks"] = str(len(result.tracks))

    def publish_status(self) -> None:
        now = time.monotonic()
        with self._lock:
            self._problems = {text: entry for text, entry in self._problems.items() if now - entry[1] < _PROBLEM_HOLD_S}
            status = DiagnosticStatus(
                name=f"{self._node.get_fully_qualified_name()}: detector", hardware_id=self.device
            )
            status.level = max((level for level, _ in self._problems.values()), default=DiagnosticStatus.OK)
            status.message = "; ".join(self._problems) or self.state
            status.values = [KeyValue(key=key, value=value) for key, value in self._get_values(now).items()]
            message = DiagnosticArray(status=[status])
            message.header.stamp = self._node.get_clock().now().to_msg()
            self._publisher.publish(message)

    def _report_problem(self, level: bytes, log_level: int, text: str) -> None:
        """A new problem is published at once."""
        text = escape_control_characters(text)
        now = time.monotonic()
        with self._lock:
            is_new = text not in self._problems
            self._problems[text] = (level, now)
            self._log_times = {old: logged for old, logged in self._log_times.items() if now - logged < _LOG_REPEAT_S}
            if text not in self._log_times:
                self._log_times[text] = now
                _logger.log(log_level, "%s", text)
            if is_new:
                self.publish_status()

    def _get_values(self, now: float) -> dict[str, str]:
        values = {"state": self.state, "device": self.device}
        values |= {f"clouds {outcome}": str(count) for outcome, count in self._cloud_counts.items()}
        recent = [entry for entry in self._latencies if now - entry[0] < _LATENCY_WINDOW_S]
        rate = (len(recent) - 1) / (recent[-1][0] - recent[0][0]) if len(recent) > 1 else 0
        values["rate (Hz)"] = f"{rate:.1f}"
        for stage in recent[-1][1] if recent else ():
            values[f"latency: {stage} (ms)"] = f"{1000 * median(seconds.get(stage, 0) for _, seconds in recent):.1f}"
        return values | self._result_values
