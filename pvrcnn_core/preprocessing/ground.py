"""Estimates the ground plane: the plane that the lowest points of many columns lie on and few lie below."""

from __future__ import annotations

import math

import numpy as np

from ..geometry.ground import Ground
from ..utils.jit import kernel_helper, raw_kernel
from ..utils.types import Array

SEARCH_RANGE = 40.0
_MAX_TILT = math.radians(24)
_MAX_LEVEL_TILT = math.radians(4)
_MIN_MAST_TILT = math.radians(20)
_MAX_MAST_TILT = math.radians(62)
_MIN_MAST_HEIGHT = 1.5
_FINE_GRID_SCALE = 4
_MAX_UNDERGROUND_FRACTION = 0.02
MAX_HEIGHT = 6.0  # of the origin above the ground
_MIN_HEIGHT = -1.0  # a vehicle frame may lie below the ground
_CELL_SIZE = 0.8
_GRID_SIZE = int(2 * SEARCH_RANGE / _CELL_SIZE)

_TOLERANCE = 0.08  # of a column's distance from the plane
_TOLERANCE_PER_METER = 0.006
_HALF_WEIGHT_RANGE = 15.0
_RANSAC_SAMPLES = np.random.RandomState(0).random_sample((400, 3))
_RANSAC_COLUMN_COUNT = 1000
_BELOW_PLANE_RESIDUAL = -2.5  # in tolerances
_BELOW_PLANE_PENALTY = 0.6
_REFIT_ITERATION_COUNT = 4
_REGULARIZATION = 1e-6

_MIN_COLUMN_COUNT = 12
_MIN_SUPPORT_FRACTION = 0.1
_MIN_OBSTACLE_HEIGHT = 0.3
_MAX_OBSTACLE_HEIGHT = 1.5
_MIN_OPEN_FRACTION = 0.18
_SENSOR_LEVEL_TOLERANCE = 0.06
_STRICT_MIN_OPEN_FRACTION = 0.5
_SAMPLE_SIZE = 2000
_MAX_BELOW_PLANE_FRACTION = 0.1

_MAX_GRAZING_HEIGHT = 0.5
_BASE_QUANTILE = 0.05
_MIN_VISIBLE_DEPTH_RATIO = 1.4
_MIN_BASE_FRACTION = 0.3


@kernel_helper
def _get_position(points: Array, row: int) -> tuple[float, float, float]:
    return np.float64(points[row, 0]), np.float64(points[row, 1]), np.float64(points[row, 2])


@kernel_helper
def _get_column_index(x: float, y: float, z: float) -> int:
    """Return the flat index of the grid cell, or -1 beyond SEARCH_RANGE."""
    if x * x + y * y < (SEARCH_RANGE - 0.01) ** 2 and abs(z) < SEARCH_RANGE:
        return int((x + SEARCH_RANGE) * (1 / _CELL_SIZE)) * _GRID_SIZE + int((y + SEARCH_RANGE) * (1 / _CELL_SIZE))
    return -1


@raw_kernel
def _collect_lowest_points(points: Array, lowest: Array) -> None:
    for row in range(len(points)):
        x, y, z = _get_position(points, row)
        cell = _get_column_index(x, y, z)
        if cell >= 0 and z <= lowest[cell, 2] and (z, x, y) < (lowest[cell, 2], lowest[cell, 0], lowest[cell, 1]):
            lowest[cell, 0] = x
            lowest[cell, 1] = y
            lowest[cell, 2] = z


def _find_lowest_points(points: Array) -> tuple[Array, Array]:
    """Return the lowest point of each occupied column, whatever the order of `points`, and the column's index."""
    lowest = np.full((_GRID_SIZE**2, 3), np.inf)
    _collect_lowest_points(points, lowest)
    indices = np.flatnonzero(lowest[:, 2] < np.inf)
    return lowest.take(indices, 0), indices


@raw_kernel
def _mark_obstacle_columns(points: Array, plane: Array, is_open: Array) -> None:
    """Clear `is_open` for the columns with an obstacle on `plane`. Its last element absorbs points out of range."""
    a, b, c = plane
    for row in range(len(points)):
        x, y, z = _get_position(points, row)
        if _MIN_OBSTACLE_HEIGHT < z - a * x - b * y - c < _MAX_OBSTACLE_HEIGHT:
            is_open[_get_column_index(x, y, z)] = False


def _is_within_limits(planes: Array, max_tilt: float, max_height: float) -> Array:
    a, b, c = planes.T
    slopes = np.hypot(a, b)
    return (slopes < math.tan(max_tilt)) & (-c > _MIN_HEIGHT) & (-c < max_height * np.hypot(slopes, 1))


def _make_planes(triples: Array) -> Array:
    """Return (a, b, c) of the plane z = a x + b y + c through each of (K, 3, 3) `triples` of points."""
    x, y, z = triples[:, 0].T
    ux, uy, uz = (triples[:, 1] - triples[:, 0]).T
    vx, vy, vz = (triples[:, 2] - triples[:, 0]).T
    with np.errstate(all="ignore"):  # collinear points give a plane that is not finite
        area = ux * vy - uy * vx
        a = (uz * vy - uy * vz) / area
        b = (ux * vz - uz * vx) / area
        return np.column_stack([a, b, z - a * x - b * y])


@raw_kernel
def _accumulate_support(voters: Array, a: Array, b: Array, c: Array, support: Array) -> None:
    """Add the vote of each (x, y, z, weight, tolerance) row of `voters` for each plane. The inner loop vectorizes."""
    for row in range(len(voters)):
        x, y, z, weight, tolerance = voters[row]
        scale = 1 / tolerance
        for index in range(len(support)):
            residual = (z - a[index] * x - b[index] * y - c[index]) * scale
            penalty = _BELOW_PLANE_PENALTY if residual < _BELOW_PLANE_RESIDUAL else 0.0
            support[index] += weight * (max(0.0, 1 - residual * residual) - penalty)


def _fit_plane_ransac(columns: Array, weights: Array, tolerances: Array, max_tilt: float, max_height: float) -> Array:
    """Return the best supported plane through three of `columns`, or NaN. The samples are fixed, not random."""
    cumulative_weights = weights.cumsum()
    planes = _make_planes(columns[np.searchsorted(cumulative_weights, _RANSAC_SAMPLES * cumulative_weights[-1])])
    planes = planes[_is_within_limits(planes, max_tilt, max_height)]
    voters = np.column_stack([columns, weights, tolerances])[:: len(columns) // _RANSAC_COLUMN_COUNT + 1].copy()
    support = np.zeros(len(planes))
    _accumulate_support(voters, *planes.T.copy(), support)
    return planes[support.argmax()] if support.max(initial=0) > 0 else np.full(3, np.nan)


def _refit_plane(plane: Array, columns: Array, weights: Array, tolerances: Array) -> tuple[Array, Array]:
    """Refine `plane` by least squares with Tukey's biweight. Return it and the weights, which are zero on failure."""
    design = np.stack([columns[:, 0], columns[:, 1], np.ones(len(columns))])
    for _ in range(_REFIT_ITERATION_COUNT):
        residuals = (columns[:, 2] - plane @ design) / (2 * tolerances)
        inlier_weights = weights * np.maximum(1 - residuals**2, 0) ** 2
        if np.count_nonzero(inlier_weights > 0) < _MIN_COLUMN_COUNT:
            return plane, np.zeros(len(columns))
        weighted = design * inlier_weights
        plane = np.linalg.solve(weighted @ design.T + _REGULARIZATION * np.eye(3), weighted @ columns[:, 2])
    return plane, inlier_weights


def _is_ceiling(points: Array, plane: Array) -> bool:
    """The ground lies above the origin only in a vehicle frame, and then few points lie below it."""
    if plane[2] < 0:
        return False
    sample = points[:: len(points) // _SAMPLE_SIZE + 1]
    heights = sample[:, 2] - sample[:, :2] @ plane[:2] - plane[2]
    above_fraction = np.mean(heights > _MIN_OBSTACLE_HEIGHT)
    return bool(np.mean(heights < -_MIN_OBSTACLE_HEIGHT) > max(_MAX_BELOW_PLANE_FRACTION, above_fraction))


def _fit_ground(
    points: Array, max_tilt: float, max_height: float, min_open_fraction: float = _MIN_OPEN_FRACTION
) -> Ground | None:
    """Return the ground within `max_tilt` of horizontal and `max_height` under the origin, or None."""
    columns, column_indices = _find_lowest_points(points)
    if len(columns) < _MIN_COLUMN_COUNT:
        return None
    ranges = np.hypot(columns[:, 0], columns[:, 1])
    weights = 1 / (1 + (ranges / _HALF_WEIGHT_RANGE) ** 2)
    tolerances = _TOLERANCE + _TOLERANCE_PER_METER * ranges
    plane = _fit_plane_ransac(columns, weights, tolerances, max_tilt, max_height)
    plane, inlier_weights = _refit_plane(plane, columns, weights, tolerances)
    if inlier_weights.sum() <= _MIN_SUPPORT_FRACTION * weights.sum() or _is_ceiling(points, plane):
        return None
    # The lowest returns from walls are coplanar too, especially at the sensor's own level.
    is_open = np.ones(_GRID_SIZE**2 + 1, bool)
    _mark_obstacle_columns(points, plane, is_open)
    is_open = is_open[column_indices]
    if -plane[2] <= _SENSOR_LEVEL_TOLERANCE:
        min_open_fraction = _STRICT_MIN_OPEN_FRACTION
    if is_open[inlier_weights > 0].mean() < min_open_fraction:
        return None
    plane, _ = _refit_plane(plane, columns, weights * is_open, tolerances)
    if not _is_within_limits(plane, max_tilt, max_height):
        return None
    normal = np.array([-plane[0], -plane[1], 1.0])
    return Ground.from_normal(-plane[2] / np.linalg.norm(normal), normal)


def get_underground_fraction(points: Array, ground: Ground) -> float:
    """Return the fraction of `points` that are clearly below `ground`."""
    heights = points[:: len(points) // _SAMPLE_SIZE + 1, :3] @ np.array(ground.normal) + ground.height
    return float(np.mean(heights < -_MIN_OBSTACLE_HEIGHT))


def _fit_near_ground(points: Array) -> Ground | None:
    """Search a finer grid, for a low sensor that sees only a small patch of floor."""
    with np.errstate(over="ignore"):
        ground = _fit_ground(points * np.float32(_FINE_GRID_SCALE), _MAX_TILT, MAX_HEIGHT, _STRICT_MIN_OPEN_FRACTION)
    if ground is None or ground.height < _SENSOR_LEVEL_TOLERANCE * _FINE_GRID_SCALE:
        return None
    ground = Ground(ground.height / _FINE_GRID_SCALE, ground.normal)
    return ground if get_underground_fraction(points, ground) < _MAX_UNDERGROUND_FRACTION else None


def _infer_floor_from_bases(points: Array) -> Ground | None:
    """Find the level where walls and objects end. A floor returns nothing at the grazing angles of a low sensor."""
    with np.errstate(over="ignore"):
        bases = _find_lowest_points(points * np.float32(_FINE_GRID_SCALE))[0] / _FINE_GRID_SCALE
    bases = bases[bases[:, 2] < 0]
    if len(bases) < _MIN_COLUMN_COUNT:
        return None
    height = -float(np.quantile(bases[:, 2], _BASE_QUANTILE))
    ranges = np.maximum(np.hypot(bases[:, 0], bases[:, 1]), _CELL_SIZE)
    # The lowest beam would reach below such a base, so the field of view is not what ends it.
    is_visible_below = ranges * np.max(-bases[:, 2] / ranges) > height * _MIN_VISIBLE_DEPTH_RATIO
    is_on_floor = np.abs(bases[:, 2] + height) < _TOLERANCE
    if (
        _SENSOR_LEVEL_TOLERANCE < height < _MAX_GRAZING_HEIGHT
        and np.mean(is_on_floor & is_visible_below) > _MIN_BASE_FRACTION
    ):
        return Ground(height)
    return None


def _fit_steep_ground(points: Array, max_height: float) -> Ground | None:
    """Search a wider range of tilts, for a sensor that looks down from a mast."""
    ground = _fit_ground(points, _MAX_MAST_TILT, max_height)
    if ground is None or ground.height < _MIN_MAST_HEIGHT or ground.tilt < _MIN_MAST_TILT:
        return None
    return ground if get_underground_fraction(points, ground) < _MAX_UNDERGROUND_FRACTION else None


def find_ground(points: Array, max_height: float = MAX_HEIGHT) -> Ground | None:
    """Return the ground at most `max_height` under the origin of `points`, whose z is roughly up, or None."""
    ground = _fit_ground(points, _MAX_TILT, max_height)
    if ground is not None:
        # A plane through the lower edge of a steeply tilted scan is tilted itself, and has few points below it.
        max_fraction = _MAX_BELOW_PLANE_FRACTION if ground.tilt < _MAX_LEVEL_TILT else _MAX_UNDERGROUND_FRACTION
        if get_underground_fraction(points, ground) < max_fraction:
            return ground
    return (
        _fit_steep_ground(points, max_height) or ground or _fit_near_ground(points) or _infer_floor_from_bases(points)
    )
