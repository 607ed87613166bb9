"""Removes the points that are not measurements, and centers the others on the sensor."""

import functools
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numba
import numpy as np

from ..geometry.point_cloud import PointCloud
from ..utils.jit import raw_kernel
from ..utils.types import Array

_MIN_RANGE = 1e-3  # meters; drivers report a missing return as a point at the sensor
_MAX_RANGE = float(np.finfo(np.float32).max)
_COMPILE_LOCK = threading.Lock()


class FilteredPoints(NamedTuple):
    points: Array  # (N, 3 + field count) float32
    sensor_index: Array | None  # (N,) int32; None with one sensor


@raw_kernel
def _filter_and_transform(
    positions: Array,
    fields: Array,
    sensor_index: Array,
    sensor_origins: Array,
    center: Array,
    body_box: Array,
    matrix: Array,
    output: Array,
    output_sensor_index: Array,
) -> int:
    """Compact the valid points into `output` as `matrix @ (position - center)` and fields; return their count."""
    count = np.uint64(0)
    center_x, center_y, center_z = center
    min_x, min_y, min_z, max_x, max_y, max_z = body_box
    xx, xy, xz, shift_x = matrix[0]
    yx, yy, yz, shift_y = matrix[1]
    zx, zy, zz, shift_z = matrix[2]
    for row in range(np.uint64(len(positions))):
        sensor = np.uint32(0)
        if len(sensor_index):
            sensor = np.uint32(sensor_index[row])
            output_sensor_index[count] = sensor
        x = np.float64(positions[row, 0])
        y = np.float64(positions[row, 1])
        z = np.float64(positions[row, 2])
        is_zero = abs(x) + abs(y) + abs(z) == 0
        distance = abs(x - sensor_origins[sensor, 0]) + abs(y - sensor_origins[sensor, 1])
        distance += abs(z - sensor_origins[sensor, 2])
        x -= center_x
        y -= center_y
        z -= center_z
        is_on_body = min_x <= x <= max_x and min_y <= y <= max_y and min_z <= z <= max_z
        output[count, 0] = xx * x + xy * y + xz * z + shift_x
        output[count, 1] = yx * x + yy * y + yz * z + shift_y
        output[count, 2] = zx * x + zy * y + zz * z + shift_z
        for column in range(np.uint64(len(fields))):
            value = fields[column, row]
            output[count, np.uint64(3) + column] = value if abs(value) < np.inf else 0
        count += np.uint64(_MIN_RANGE < distance < _MAX_RANGE and not is_zero and not is_on_body)
    return int(count)


@functools.cache
def _load_filter_kernel() -> Any:
    """Compile for positions of any layout, so that no input is copied and none triggers another compilation."""
    vector = numba.float64[::1]
    matrix = numba.float64[:, ::1]
    table = numba.float32[:, ::1]
    indices = numba.int32[::1]
    for dtype in (numba.float32, numba.float64):
        positions = numba.types.Array(dtype, 2, "A", readonly=True, aligned=False)
        _filter_and_transform.compile((positions, table, indices, matrix, vector, vector, matrix, table, indices))
    _filter_and_transform.disable_compile()
    return _filter_and_transform


def filter_points(
    cloud: PointCloud, field_names: Sequence[str], matrix: Array, body_box: Sequence[float] = ()
) -> FilteredPoints:
    """Return the valid points, centered on `cloud.center` in float64 and then transformed by the (4, 4) `matrix`.

    NaN, infinite and zero-range points are removed, as are those in `body_box` (min x, y, z, then max x, y, z,
    relative to the center). A missing field or a non-finite field value becomes zero.
    """
    positions = cloud.positions
    if positions.dtype not in (np.float32, np.float64):
        positions = positions.astype(np.float64)
    fields = np.empty((len(field_names), len(cloud)), np.float32)
    with np.errstate(over="ignore"):
        for column, name in zip(fields, field_names, strict=True):
            column[:] = cloud.fields.get(name, 0)
    sensor_index = np.array([] if cloud.sensor_index is None else cloud.sensor_index, np.int32)
    output = np.empty((len(cloud), 3 + len(field_names)), np.float32)
    output_sensor_index = np.empty_like(sensor_index)
    with _COMPILE_LOCK:
        filter_kernel = _load_filter_kernel()
    count = filter_kernel(
        positions,
        fields,
        sensor_index,
        np.array(cloud.sensor_origins, np.float64, order="C"),
        cloud.center,
        np.array(body_box if len(body_box) else np.full(6, np.nan), np.float32).astype(np.float64),
        np.array(matrix, np.float64, order="C"),
        output,
        output_sensor_index,
    )
    return FilteredPoints(output[:count], None if cloud.sensor_index is None else output_sensor_index[:count])
