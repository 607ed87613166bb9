"""Livox's CustomMsg to PointCloud2. It is read from its CDR bytes, as a Python object per point is too slow."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np

from pvrcnn_core.utils.limits import check_point_count

from .clouds import encode_records
from .factory import MessageFactory

_LITTLE_ENDIAN_CDR = b"\x00\x01"
_ENCAPSULATION_SIZE = 4
_POINT_DTYPE = np.dtype(
    [
        ("offset_time", "<u4"),
        ("x", "<f4"),
        ("y", "<f4"),
        ("z", "<f4"),
        ("reflectivity", "u1"),
        ("tag", "u1"),
        ("line", "u1"),
    ],
    align=True,
)
_HEADER = struct.Struct("<iII")  # sec, nanosec, the size of frame_id
_PREAMBLE = struct.Struct("<QIB3xI")  # timebase, point_num, lidar_id, rsvd, the length of points


def convert_livox_cdr(new: MessageFactory, cdr: bytes | memoryview) -> Any:
    """Return a PointCloud2 with the message's fields. The driver stamps the message with the first point's time."""
    body = bytes(cdr[_ENCAPSULATION_SIZE:]) + b"\0"  # the last point has no padding byte
    try:
        if bytes(cdr[:2]) != _LITTLE_ENDIAN_CDR:
            raise ValueError("it is not little-endian CDR")
        seconds, nanoseconds, frame_size = _HEADER.unpack_from(body)
        frame_end = _HEADER.size + frame_size
        preamble_start = -(-frame_end // 8) * 8
        point_count = _PREAMBLE.unpack_from(body, preamble_start)[-1]
        check_point_count(point_count)
        records = np.frombuffer(body, _POINT_DTYPE, point_count, preamble_start + _PREAMBLE.size)
        frame_id = body[_HEADER.size : frame_end].rstrip(b"\0").decode()
    except (struct.error, ValueError) as error:
        raise ValueError(f"invalid Livox CustomMsg: {error}") from error
    return encode_records(new, records, seconds * 10**9 + nanoseconds, frame_id)
