"""Selects the ground points of a leveled cloud by region growing on a grid of each cell's lowest point.

Cells with no vertical structure form connected components. Components on the ground plane are the seeds. The others
are visited by increasing range, and join the ground if most rays toward the sensor link them to it by a valid slope.
Heights are relative to the ground plane, and the sensor is above the origin.
"""

from __future__ import annotations

import math

import numpy as np

from ..utils.jit import kernel, kernel_helper, raw_kernel
from ..utils.types import Array

_CELL_SIZE = 0.5
_EMPTY = 0
_OBSTACLE = 1  # has points above its lowest point
_FLAT = 2
_GROUND = 3

_MIN_OBSTACLE_HEIGHT = 0.22  # exceeds the rise of _MAX_SLOPE across a cell
_CLEARANCE = 1.6  # higher points are a ceiling or a canopy
_BEAM_SPACING = 0.04  # radians, of the sparsest sensor: the clearance grows by it, to include the next beam
_MAX_SLOPE = 0.25
_HEIGHT_NOISE = 0.06
_PLANE_TOLERANCE = 0.12
_MIN_SEED_FRACTION = 0.5  # of a component's cells within _PLANE_TOLERANCE
_MIN_SEED_CELL_COUNT = 40  # makes a seed of a large component that also covers a slope
_MIN_CELL_COUNT = 3
_MAX_STEP = 0.2  # a curb
_MAX_DROP = 1.8  # a ceiling's reflection in the floor is lower
_MAX_NARROW_DROP = 0.6
_RAY_MARGIN = 0.2
_MIN_TABLE_HEIGHT = 0.5
_TABLE_TOLERANCE = 0.4
_MAX_OCCLUDER_OFFSET = 1.0  # a cell that starts higher above a candidate is a ceiling or a canopy
_MAX_OBJECT_EXTENT = 6.5  # a single beam can cross a vehicle for this length
_OBJECT_ANGLE = 0.2  # radians; an object that subtends more is close enough to be hit by two beams
_RAYS_PER_COMPONENT = 24
_MIN_LINK_FRACTION = 0.4
_MAX_OVERHANG_FRACTION = 0.4


@kernel_helper
def _get_cell_index(x: float, y: float, side: int) -> int:
    """Return the flat index of the cell, or 0 outside the grid. The border cells stay empty."""
    i = x * (1 / _CELL_SIZE)
    j = y * (1 / _CELL_SIZE)
    half_side = side // 2
    return int(i + half_side) * side + int(j + half_side) if abs(i) < half_side - 1 and abs(j) < half_side - 1 else 0


@kernel
def _classify_cells(points: Array, ground_z: float, side: int) -> tuple[Array, Array]:
    """Return each cell's lowest point, whatever the order of `points`, and its state."""
    lowest = np.empty((side * side, 3), np.float32)
    states = np.zeros(side * side, np.uint8)
    cells = np.empty(len(points), np.uint32)
    for row in range(len(points)):
        x = points[row, 0]
        y = points[row, 1]
        z = np.float32(points[row, 2] - ground_z)
        cell = cells[row] = np.uint32(_get_cell_index(x, y, side))
        if states[cell] == _EMPTY or (
            z <= lowest[cell, 2] and (z, x, y) < (lowest[cell, 2], lowest[cell, 0], lowest[cell, 1])
        ):
            lowest[cell, 0] = x
            lowest[cell, 1] = y
            lowest[cell, 2] = z
            states[cell] = _FLAT
    for row in range(len(points)):
        cell = cells[row]
        height = points[row, 2] - ground_z - lowest[cell, 2]
        if height > _MIN_OBSTACLE_HEIGHT and states[cell] != _OBSTACLE:
            clearance = _CLEARANCE + _BEAM_SPACING * max(abs(points[row, 0]), abs(points[row, 1]))
            states[cell] = _OBSTACLE if height < clearance else _FLAT
    states[0] = _EMPTY
    return lowest, states


@kernel_helper
def _is_valid_slope(rise: float, dx: float, dy: float) -> bool:
    return abs(rise) <= _HEIGHT_NOISE + _MAX_SLOPE * math.sqrt(dx * dx + dy * dy)


@kernel
def _find_components(lowest: Array, states: Array, side: int) -> tuple[Array, Array]:
    """Group the flat cells by breadth-first search. Component `k` is `cells[starts[k] : starts[k + 1]]`."""
    flat_cells = np.flatnonzero(states == _FLAT)
    is_unvisited = states == _FLAT
    cells = np.empty(len(flat_cells), np.int64)
    starts = np.zeros(len(flat_cells) + 1, np.int64)
    component_count = 0
    head = 0
    tail = 0
    for first_cell in flat_cells:
        if not is_unvisited[first_cell]:
            continue
        is_unvisited[first_cell] = False
        cells[tail] = first_cell
        tail += 1
        while head < tail:
            cell = cells[head]
            head += 1
            for offset in (-side - 1, -side, -side + 1, -1, 1, side - 1, side, side + 1):
                other = cell + offset
                if is_unvisited[other] and _is_valid_slope(
                    lowest[other, 2] - lowest[cell, 2],
                    lowest[other, 0] - lowest[cell, 0],
                    lowest[other, 1] - lowest[cell, 1],
                ):
                    is_unvisited[other] = False
                    cells[tail] = other
                    tail += 1
        component_count += 1
        starts[component_count] = tail
    return cells, starts[: component_count + 1]


@kernel_helper
def _is_seen_under_table(lowest: Array, states: Array, side: int, cell: int, max_range: float) -> bool:
    """Return whether a flat surface at the height of `cell`, within `max_range`, may hide a wall above `cell`."""
    x, y, z = lowest[cell]
    cell_range = math.sqrt(x * x + y * y)
    for step in range(1, int(max_range / _CELL_SIZE)):
        scale = step * _CELL_SIZE / cell_range
        other = _get_cell_index(x * scale, y * scale, side)
        if (
            states[other] == _FLAT
            and abs(lowest[other, 2] - z) < _TABLE_TOLERANCE
            and lowest[other, 2] > _MIN_TABLE_HEIGHT
        ):
            return True
    return False


@kernel_helper
def _is_linked_to_ground(lowest: Array, states: Array, side: int, cell: int, sensor_z: float, extent: float) -> bool:
    """March from `cell` toward the sensor, and test the slope from the first ground cell, or else from the origin.

    A link that is higher than a curb also needs a component whose `extent` rules out an object.
    """
    x, y, z = lowest[cell]
    cell_range = math.sqrt(x * x + y * y)
    ground_range = 0.0
    ground_z = 0.0
    is_occluded = False
    for step in range(1, int(cell_range / _CELL_SIZE)):
        scale = 1 - step * _CELL_SIZE / cell_range
        other = _get_cell_index(x * scale, y * scale, side)
        if states[other] == _GROUND:
            ground_range = cell_range * scale
            ground_z = lowest[other, 2]
            break
        is_occluded |= states[other] == _OBSTACLE and lowest[other, 2] < z + _MAX_OCCLUDER_OFFSET
    rise = z - ground_z
    if rise < -_MAX_DROP or not _is_valid_slope(rise, cell_range - ground_range, 0.0):
        return False
    min_extent = min(_MAX_OBJECT_EXTENT, _OBJECT_ANGLE * cell_range) if ground_range else _MAX_OBJECT_EXTENT
    if extent < min_extent and not -_MAX_NARROW_DROP <= rise <= _MAX_STEP:
        return False
    if rise > _MAX_STEP:
        return not is_occluded and not _is_seen_under_table(lowest, states, side, cell, ground_range)
    ray_z = sensor_z + (z - sensor_z) * ground_range / cell_range
    return ray_z > ground_z - _HEIGHT_NOISE  # the ray to a reflection passes through the ground


@kernel_helper
def _is_overhang(lowest: Array, states: Array, side: int, cell: int, sensor_z: float) -> bool:
    """Return whether the sensor sees a farther point underneath `cell`, as under a table or a ceiling."""
    x, y, z = lowest[cell]
    cell_range = max(math.sqrt(x * x + y * y), _CELL_SIZE)
    for step in range(2, side):
        scale = 1 + step * _CELL_SIZE / cell_range
        other = _get_cell_index(x * scale, y * scale, side)
        if other == 0:
            break
        ray_z = sensor_z + (z - sensor_z) * scale
        if states[other] != _EMPTY and -_MAX_STEP < lowest[other, 2] < ray_z - _RAY_MARGIN * scale:
            return True
    return False


@kernel_helper
def _is_ground_component(lowest: Array, states: Array, side: int, cells: Array, sensor_z: float) -> bool:
    """Vote with rays from a sample of the component's `cells`."""
    x, y, _ = lowest[cells[0]]
    min_x = max_x = x
    min_y = max_y = y
    for cell in cells:
        min_x = min(min_x, lowest[cell, 0])
        max_x = max(max_x, lowest[cell, 0])
        min_y = min(min_y, lowest[cell, 1])
        max_y = max(max_y, lowest[cell, 1])
    extent = math.hypot(max_x - min_x, max_y - min_y)
    sample = cells[:: len(cells) // _RAYS_PER_COMPONENT + 1]
    link_count = 0
    for cell in sample:
        link_count += _is_linked_to_ground(lowest, states, side, cell, sensor_z, extent)
    if link_count < _MIN_LINK_FRACTION * len(sample):
        return False
    overhang_count = 0
    for cell in sample:
        overhang_count += lowest[cell, 2] > _MAX_STEP and _is_overhang(lowest, states, side, cell, sensor_z)
    return overhang_count <= _MAX_OVERHANG_FRACTION * len(sample)


@kernel
def _mark_seeds(lowest: Array, states: Array, cells: Array, starts: Array) -> Array:
    """Mark the components on the plane as ground. Return the others' mean ranges, and infinity for the rest."""
    mean_ranges = np.full(len(starts) - 1, np.inf)
    for component in range(len(mean_ranges)):
        members = cells[starts[component] : starts[component + 1]]
        inlier_count = 0
        range_sum = 0.0
        for cell in members:
            inlier_count += abs(lowest[cell, 2]) < _PLANE_TOLERANCE
            range_sum += math.sqrt(lowest[cell, 0] ** 2 + lowest[cell, 1] ** 2)
        if inlier_count >= min(_MIN_SEED_FRACTION * len(members), _MIN_SEED_CELL_COUNT):
            for cell in members:
                states[cell] = _GROUND
        elif len(members) >= _MIN_CELL_COUNT:
            mean_ranges[component] = range_sum / len(members)
    return mean_ranges


@raw_kernel
def _grow_ground(
    lowest: Array, states: Array, side: int, cells: Array, starts: Array, components: Array, sensor_z: float
) -> None:
    """Mark each of `components` as ground, in their order, if it passes the vote."""
    for component in components:
        members = cells[starts[component] : starts[component + 1]]
        if _is_ground_component(lowest, states, side, members, sensor_z):
            for cell in members:
                states[cell] = _GROUND


def segment_ground(points: Array, ground_z: float, sensor_height: float, half_extent: float) -> tuple[Array, Array]:
    """Return the (M, 3) lowest points of the ground cells, and those of the other occupied cells.

    The ground plane of `points` is z = `ground_z`, and the results' z is relative to it. Only points with x and y
    within `half_extent` are used.
    """
    side = 2 * math.ceil(half_extent / _CELL_SIZE)
    lowest, states = _classify_cells(points, float(ground_z), side)
    cells, starts = _find_components(lowest, states, side)
    mean_ranges = _mark_seeds(lowest, states, cells, starts)
    components = np.argsort(mean_ranges, kind="stable")[: np.isfinite(mean_ranges).sum()]
    _grow_ground(lowest, states, side, cells, starts, components, float(sensor_height))
    return lowest.take(cells[states[cells] == _GROUND], 0), lowest.take(
        np.flatnonzero((states == _OBSTACLE) | (states == _FLAT)), 0
    )
