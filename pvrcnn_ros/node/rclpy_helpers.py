"""Adapters between Python and rclpy."""

import logging
import time
from typing import Any

from rclpy.callback_groups import CallbackGroup

from pvrcnn_core.reporting.text import escape_control_characters

_THROTTLE_PERIOD_S = 0.05


class _RosLogHandler(logging.Handler):
    def __init__(self, ros_logger: Any) -> None:
        super().__init__()
        self._ros_logger = ros_logger

    def emit(self, record: logging.LogRecord) -> None:
        text = escape_control_characters(record.getMessage())
        if record.levelno >= logging.ERROR:  # rclpy allows one severity for each line of code
            self._ros_logger.error(text)
        elif record.levelno >= logging.WARNING:
            self._ros_logger.warning(text)
        else:
            self._ros_logger.info(text)


def forward_log(ros_logger: Any) -> None:
    """Send the `pvrcnn` log to `ros_logger`, with control characters escaped."""
    logger = logging.getLogger("pvrcnn")
    logger.handlers = [_RosLogHandler(ros_logger)]
    logger.propagate = False
    logger.setLevel(logging.INFO)


class ThrottledCallbackGroup(CallbackGroup):
    """Lets the executor run its callbacks at most once in `_THROTTLE_PERIOD_S`."""

    _next_time = 0.0

    def can_execute(self, entity: Any) -> bool:
        return time.monotonic() >= self._next_time

    def beginning_execution(self, entity: Any) -> bool:
        self._next_time = time.monotonic() + _THROTTLE_PERIOD_S
        return True

    def ending_execution(self, entity: Any) -> None:
        """No resource is held."""
