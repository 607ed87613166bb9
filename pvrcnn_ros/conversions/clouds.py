"""PointCloud2 to PointCloud and back, for rclpy's and rosbags' messages alike."""

from __future__ import annotations

import array
from collections.abc import Iterable
from typing import Any

import numpy as np

from pvrcnn_core.formats.fields import POSITION_NAMES, Field, Records
from pvrcnn_core.geometry.point_cloud import INTENSITY, TIME_OFFSET, PointCloud
from pvrcnn_core.utils.limits import check_point_count
from pvrcnn_core.utils.types import Array

from .factory import MessageFactory
from .headers import get_frame_id, get_stamp_ns, set_header

CLOUD_TYPE = "sensor_msgs/msg/PointCloud2"
LIVOX_TYPES = tuple(
    f"{package}/msg/CustomMsg" for package in ("livox_ros_driver2", "livox_ros_driver", "livox_interfaces")
)
CLOUD_TYPES = (CLOUD_TYPE, *LIVOX_TYPES)
_DTYPES = dict(
    enumerate(["i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8", "i8", "u8", "u1"], 1)
)  # by PointField.datatype
_DATATYPES = {dtype: datatype for datatype, dtype in reversed(_DTYPES.items())}
_TIME_FIELDS = ("time", "t", "timestamp", "time_stamp", "offset_time", TIME_OFFSET)
_TIME_SAMPLE_SIZE = 200
_MAX_SCAN_OFFSET_S = 1.0
_MIN_SCAN_OFFSET_S = 1e-4


def _get_records(message: Any) -> Records:
    byte_order = ">" if message.is_bigendian else "<"
    fields = [
        Field(field.name, field.offset, byte_order + _DTYPES[field.datatype] if field.datatype in _DTYPES else None)
        for field in message.fields
    ]
    fields = [  # a broken field is an error only if it is a coordinate
        field
        for field in fields
        if field.name.lower() in POSITION_NAMES
        or (field.dtype and field.offset + np.dtype(field.dtype).itemsize <= message.point_step)
    ]
    row_size = message.width * message.point_step
    has_no_padding = len(message.data) == message.height * row_size  # then a row_step that differs is wrong
    row_step = row_size if has_no_padding or message.height == 1 else message.row_step
    return Records(fields, message.height, message.width, message.point_step, row_step)


def _convert_times(values: Array, stamp_ns: int) -> Array:
    """Return float32 seconds from the stamp. Drivers use seconds or nanoseconds, relative or absolute.

    The type decides for narrow fields. For 8-byte fields, the convention that puts the times near the stamp does.
    """
    if values.dtype.itemsize < 8:
        return values.astype(np.float32) * np.float32(1 if values.dtype.kind == "f" else 1e-9)
    sample = values[:: len(values) // _TIME_SAMPLE_SIZE | 1].astype(float)
    sample = sample[np.isfinite(sample) & (sample != 0)]  # zero marks a missing return
    if not len(sample):
        return np.zeros(len(values), np.float32)
    conventions = [
        (stamp_ns / 1e9, 1.0),
        (float(stamp_ns), 1e-9),
        (0.0, 1.0),
        (0.0, 1e-9),
    ]  # (origin, seconds per unit)
    origin, unit_s = next(
        (
            (origin, unit_s)
            for origin, unit_s in conventions
            if np.abs(sample - origin).max() * unit_s < _MAX_SCAN_OFFSET_S
            and np.ptp(sample) * unit_s > _MIN_SCAN_OFFSET_S
        ),
        conventions[0],
    )
    offsets = ((values - origin) * unit_s).astype(np.float32)
    if origin:
        offsets[values == 0] = np.nan
    return offsets


def decode_cloud(message: Any, intensity_field: str = "auto") -> PointCloud:
    """Return the cloud with all its fields. `intensity` and `time_offset` are added from the driver's own names."""
    stamp_ns = get_stamp_ns(message)
    check_point_count(message.height * message.width)
    if not message.height * message.width:
        return PointCloud(np.zeros((0, 3), np.float32), {}, stamp_ns, get_frame_id(message))
    cloud = _get_records(message).decode_cloud(memoryview(message.data))
    fields = dict(cloud.fields)
    if intensity_field != "auto":
        if intensity_field.lower() not in fields:
            raise ValueError(f"the cloud has no field '{intensity_field}'; it has x, y, z, {', '.join(fields)}")
        fields[INTENSITY] = fields[intensity_field.lower()]
    if (time_field := next((name for name in _TIME_FIELDS if name in fields), None)) is not None:
        with np.errstate(over="ignore", invalid="ignore"):
            fields[TIME_OFFSET] = _convert_times(fields[time_field], stamp_ns)
    return PointCloud(cloud.positions, fields, stamp_ns, get_frame_id(message))


def decode_transformed_points(message: Any, intensity_field: str, matrix: Array) -> Array:
    """Return the valid points as (N, 4), transformed by `matrix` in float64, as map coordinates require."""
    cloud = decode_cloud(message, intensity_field)
    is_valid = np.isfinite(cloud.positions).all(1) & cloud.positions.any(1)
    positions = cloud.positions[is_valid] @ matrix[:3, :3].T + matrix[:3, 3]
    return np.column_stack([positions, cloud.to_array()[is_valid, 3]])


def _set_data(message: Any, data: bytes | memoryview) -> None:
    """rclpy copies an array.array in one step, but a NumPy array byte by byte."""
    if isinstance(message.data, np.ndarray):
        message.data = np.frombuffer(data, np.uint8)
    else:
        message.data = array.array("B", bytes(data))


def encode_records(new: MessageFactory, records: Array, stamp_ns: int, frame_id: str) -> Any:
    """Return an unorganized PointCloud2 of a little-endian structured array."""
    message = new(CLOUD_TYPE)
    set_header(message.header, stamp_ns, frame_id)
    for name, (dtype, offset, *_) in (records.dtype.fields or {}).items():
        field = new("sensor_msgs/msg/PointField")
        field.name = name
        field.offset = offset
        field.datatype = _DATATYPES[dtype.str[1:]]
        field.count = 1
        message.fields.append(field)
    message.height = 1
    message.width = len(records)
    message.point_step = records.itemsize
    message.row_step = records.nbytes
    _set_data(message, np.ascontiguousarray(records).view(np.uint8).tobytes())
    return message


def _encode_columns(new: MessageFactory, values: Array, names: Iterable[str], stamp_ns: int, frame_id: str) -> Any:
    records = np.ascontiguousarray(values, "<f4").view([(name, "<f4") for name in (*POSITION_NAMES, *names)])
    return encode_records(new, records[:, 0], stamp_ns, frame_id)


def encode_cloud(new: MessageFactory, points: Array, stamp_ns: int, frame_id: str) -> Any:
    """Return a PointCloud2 of (N, 4) rows of x, y, z and intensity."""
    return _encode_columns(new, points, [INTENSITY], stamp_ns, frame_id)


def make_cloud_message(new: MessageFactory, cloud: PointCloud) -> Any:
    """Return a PointCloud2 with each field of `cloud` as float32."""
    return _encode_columns(new, cloud.to_array(list(cloud.fields)), cloud.fields, cloud.stamp_ns, cloud.frame_id)


def remove_points(new: MessageFactory, message: Any, is_removed: Array) -> Any:
    """Return `message` without the points of the (N,) mask, and with all its fields.

    An organized cloud keeps its shape: its removed points get NaN coordinates.
    """
    records = _get_records(message)
    output = new(CLOUD_TYPE)
    for name in ("header", "fields", "is_bigendian", "point_step", "is_dense", "height", "width"):
        setattr(output, name, getattr(message, name))
    shape = (records.rows, records.columns, records.point_step)
    data = np.ndarray(shape, np.uint8, memoryview(message.data), 0, (records.row_step, records.point_step, 1))
    data = data.reshape(len(is_removed), records.point_step)
    coordinates = [field for field in records.fields if field.name.lower() in POSITION_NAMES]
    if message.height > 1 and all(np.dtype(field.dtype).kind == "f" for field in coordinates):
        data = data.copy()
        output.is_dense = False
        for field in coordinates:
            np.ndarray(len(data), field.dtype, data, field.offset, (records.point_step,))[is_removed] = np.nan
    else:
        data = data.compress(~is_removed, 0)
        output.height = 1
        output.width = len(data)
    output.row_step = output.width * output.point_step
    _set_data(output, data.tobytes())
    return output
