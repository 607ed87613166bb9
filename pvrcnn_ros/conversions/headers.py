"""The stamp and the frame of a message."""

from __future__ import annotations

from typing import Any


def get_stamp_ns(message: Any) -> int:
    return int(message.header.stamp.sec) * 10**9 + int(message.header.stamp.nanosec)


def get_frame_id(message: Any) -> str:
    return str(message.header.frame_id).lstrip("/")  # ROS 1 frames may have a leading slash


def set_header(header: Any, stamp_ns: int, frame_id: str) -> None:
    header.stamp.sec, header.stamp.nanosec = divmod(stamp_ns, 10**9)
    header.frame_id = frame_id
