"""Moves each point by the sensor's pose at the time of its measurement."""

from __future__ import annotations

import functools
from typing import Any

import numba
import numpy as np

from ..geometry.point_cloud import TIME_OFFSET, PointCloud
from ..utils.jit import kernel
from ..utils.types import Array
from . import viewpoint

MAX_TIME_OFFSET_S = 0.6
_MIN_SCAN_DURATION_S = 1e-3
_KNOT_COUNT = 9  # poses over a scan; linear interpolation between them errs by under 1 mm at 100 m and 0.7 rad/s
_STEPS_PER_KNOT = 128  # 0.1 ms each, in a scan of 0.1 s
_RING_FIELDS = ("ring", "channel")
_MIN_TEST_TRANSLATION = 0.05  # meters over a scan; less does not bend the rings measurably
_DECISIVE_RATIO = 0.5
_MIN_DECISIVE_SCATTER = 1e-5  # radians


class ImplausibleTimesError(ValueError):
    """The per-point times cannot be those of one scan at the cloud's stamp."""


def get_knot_offsets(cloud: PointCloud) -> Array | None:
    """Return evenly spaced time offsets, in seconds, that span the scan; None if it has no distinct times."""
    times = cloud.fields.get(TIME_OFFSET)
    if times is None or not len(times):
        return None
    first_s = float(np.fmin.reduce(times))
    last_s = float(np.fmax.reduce(times))
    if first_s == last_s or np.isnan(first_s):
        return None
    if not (first_s > -MAX_TIME_OFFSET_S and last_s < MAX_TIME_OFFSET_S and last_s - first_s > _MIN_SCAN_DURATION_S):
        raise ImplausibleTimesError(
            f"its per-point times are not those of a scan within {MAX_TIME_OFFSET_S} s of its stamp"
        )
    return np.linspace(first_s, last_s, _KNOT_COUNT)


@kernel
def _transform_by_time(
    positions: Array, times: Array, first_s: float, knot_rate: float, poses: Array, output: Array
) -> None:
    """output[i] = P(times[i]) @ positions[i], with P linear between the (K, 4, 4) `poses`. Zero range gives NaN."""
    last_step = (len(poses) - 1) * _STEPS_PER_KNOT
    table = np.empty((last_step + 1, 12))  # P at each time step, as a lookup is faster than interpolation per point
    for step in range(last_step + 1):
        knot = step // _STEPS_PER_KNOT
        fraction = step / _STEPS_PER_KNOT - knot
        for entry in range(12):
            start = poses[knot, entry // 4, entry % 4]
            table[step, entry] = start + fraction * (
                poses[min(knot + 1, len(poses) - 1), entry // 4, entry % 4] - start
            )
    for row in range(len(positions)):
        x = np.float64(positions[row, 0])
        y = np.float64(positions[row, 1])
        z = np.float64(positions[row, 2])
        if x == 0 and y == 0 and z == 0:
            x = np.float64(np.nan)
        index = np.uint64(0)
        if last_step:
            coordinate = (times[row] - first_s) * knot_rate * _STEPS_PER_KNOT + 0.5
            index = np.uint64(min(coordinate, last_step) if coordinate > 0 else 0)  # NaN takes the first pose
        output[row, 0] = table[index, 0] * x + table[index, 1] * y + table[index, 2] * z + table[index, 3]
        output[row, 1] = table[index, 4] * x + table[index, 5] * y + table[index, 6] * z + table[index, 7]
        output[row, 2] = table[index, 8] * x + table[index, 9] * y + table[index, 10] * z + table[index, 11]


@functools.cache
def load_transform_kernel() -> Any:
    """Compile for inputs of any layout, so that none is copied and none triggers a compilation while clouds arrive."""
    times = numba.types.Array(numba.float32, 1, "A", readonly=True, aligned=False)
    for dtype in (numba.float32, numba.float64):
        positions = numba.types.Array(dtype, 2, "A", readonly=True, aligned=False)
        _transform_by_time.compile(
            (positions, times, numba.float64, numba.float64, numba.float64[:, :, ::1], numba.float32[:, ::1])
        )
    _transform_by_time.disable_compile()
    return _transform_by_time


def transform_positions(cloud: PointCloud, poses: Array, knot_offsets: Array | None = None) -> Array:
    """Return float32 (N, 3) positions, moved by one (1, 4, 4) pose or by the (K, 4, 4) poses at `knot_offsets`."""
    positions = cloud.positions if cloud.positions.dtype == np.float32 else np.asarray(cloud.positions, np.float64)
    output = np.empty((len(cloud), 3), np.float32)
    times = np.zeros(0, np.float32)
    first_s = 0.0
    knot_rate = 0.0
    if knot_offsets is not None:
        times = np.asarray(cloud.fields[TIME_OFFSET], np.float32)
        first_s = float(knot_offsets[0])
        knot_rate = 1 / float(knot_offsets[1] - knot_offsets[0])
    load_transform_kernel()(positions, times, first_s, knot_rate, np.array(poses, float, order="C"), output)
    return output


def _compute_ring_scatter(positions: Array, rings: Array) -> float:
    """Return the median difference in elevation between points of the same ring. `rings` is sorted."""
    elevations = np.arctan2(positions[:, 2], np.hypot(positions[:, 0], positions[:, 1]))
    differences = np.abs(np.diff(elevations))[rings[1:] == rings[:-1]]
    return float(np.median(differences)) if len(differences) else 0.0


def detect_prior_deskew(cloud: PointCloud, motions: Array, knot_offsets: Array) -> bool | None:
    """Return whether the driver has already deskewed `cloud`, or None if the cloud does not tell.

    `motions` holds the sensor's (K, 4, 4) poses at `knot_offsets`, in its frame at the stamp. In a raw scan each
    ring has one elevation. Deskewing bends the rings, and the inverse motion straightens them again.
    """
    rings = next((cloud.fields[name] for name in _RING_FIELDS if name in cloud.fields), None)
    if rings is None or np.linalg.norm(motions[-1, :3, 3] - motions[0, :3, 3]) < _MIN_TEST_TRANSLATION:
        return None
    rows = np.random.default_rng(0).permutation(viewpoint.get_sample_indices(len(cloud)))  # mixes the azimuths
    rows = rows[viewpoint.find_valid_points(cloud.positions[rows])]
    rows = rows[np.argsort(rings[rows], kind="stable")]
    sample = PointCloud(cloud.positions[rows], {TIME_OFFSET: cloud.fields[TIME_OFFSET][rows]})
    inverse_motions = np.linalg.inv(motions)
    raw_scatter = _compute_ring_scatter(sample.positions, rings[rows])
    restored_scatter = min(
        _compute_ring_scatter(transform_positions(sample, inverse_motions @ reference, knot_offsets), rings[rows])
        for reference in (np.eye(4), motions[0], motions[-1])  # drivers deskew to the stamp, the start or the end
    )
    lower, higher = sorted((raw_scatter, restored_scatter))
    if higher < _MIN_DECISIVE_SCATTER or lower > _DECISIVE_RATIO * higher:
        return None
    return restored_scatter < raw_scatter
