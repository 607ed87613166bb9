"""Ball query by grid search over ground-plane cells. One grid serves every radius.

Each cell that holds a query lists the sources of its 3x3 neighborhood in row order. A query then scans one list, with
SIMD, until its ball is full.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ...utils.jit import kernel_helper, raw_kernel
from ...utils.types import Array
from ..layout import PointSet
from .resources import allocate_array, run_tasks
from .simd import LANE_COUNT, claim_task, compare_less, count_trailing_zeros, get_pointer, load_vector

_MAX_CELLS_PER_AXIS = 256
_CELL_MARGIN = 1.001  # cells exceed the radius by more than the rounding error of a distance
_BORDER_CELLS = 2.5  # around the queries: their neighbor cells, and the neighbors of those
_TASK_QUERIES = 256
_CHUNK_SIZE = 48  # candidates whose hits share one bit mask

_Grid = tuple[float, float, float, int, int]  # lower x, lower y, cells per meter, width, height


@kernel_helper
def _find_cell(x: float, y: float, grid: _Grid) -> int:
    """Return the flat index of the cell of (x, y), or -1 unless it has eight neighbors."""
    u = (x - grid[0]) * grid[2]
    v = (y - grid[1]) * grid[2]
    return int(v) * grid[3] + int(u) if (u >= 1) & (u < grid[3] - 1) & (v >= 1) & (v < grid[4] - 1) else -1


@raw_kernel
def _compute_bounds(queries: Array) -> tuple[float, float, float, float]:
    """Return the least and greatest x and y of the finite queries."""
    min_x = min_y = math.inf
    max_x = max_y = -math.inf
    for query in range(len(queries)):
        x = np.float64(queries[query, 0])
        y = np.float64(queries[query, 1])
        if abs(x) + abs(y) < math.inf:
            min_x = min(min_x, x)
            max_x = max(max_x, x)
            min_y = min(min_y, y)
            max_y = max(max_y, y)
    return min_x, max_x, min_y, max_y


@raw_kernel
def _count_candidates(xyz: Array, queries: Array, grid: _Grid, cells: Array, source_cells: Array) -> int:
    """Fill the zeroed `cells` and `source_cells`, and return the total length of the lists.

    The rows of `cells` are: a bit for each neighbor that holds a query, the source count, and the start and the
    current end of the cell's list.
    """
    width = grid[3]
    for query in range(len(queries)):
        cell = _find_cell(queries[query, 0], queries[query, 1], grid)
        if cell >= 0 and not cells[0, cell] >> 4 & 1:
            for neighbor in range(9):
                cells[0, cell - (neighbor // 3 - 1) * width - (neighbor % 3 - 1)] |= 1 << neighbor
    for row in range(len(xyz)):
        source_cells[row] = cell = max(_find_cell(xyz[row, 0], xyz[row, 1], grid), 0)  # cell 0 is near no query
        cells[1, cell] += 1
    total = 0
    for cell in range(cells.shape[1]):
        if cells[0, cell] >> 4 & 1:
            cells[2, cell] = cells[3, cell] = total
            for neighbor in range(9):
                total += cells[1, cell + (neighbor // 3 - 1) * width + neighbor % 3 - 1]
    return total


@raw_kernel
def _list_candidates(
    xyz: Array, first_row: int, source_cells: Array, neighbor_offsets: Array, cells: Array, rows: Array, axes: Array
) -> None:
    """Append each source's row and coordinates to the list of every neighbor cell that holds a query."""
    ends = get_pointer(cells[3])
    offsets = get_pointer(neighbor_offsets)
    listed_rows = get_pointer(rows)
    coordinates = get_pointer(axes)
    length = axes.shape[1]
    for row in range(len(xyz)):
        cell = source_cells[row]
        neighbors = np.int64(cells[0, cell])
        x = xyz[row, 0]
        y = xyz[row, 1]
        z = xyz[row, 2]
        while neighbors:
            target = cell + offsets[count_trailing_zeros(neighbors)]
            neighbors &= neighbors - 1
            slot = ends[target]
            ends[target] = slot + 1
            listed_rows[slot] = first_row + row
            coordinates[slot] = x
            coordinates[length + slot] = y
            coordinates[2 * length + slot] = z


@raw_kernel
def _scan_candidates(
    queries: Array, grid: _Grid, cells: Array, rows: Array, axes: Array, squared_radius: float, output: Array,
    counter: Array,
) -> None:  # fmt: skip
    """output[q] = the first rows with (dx² + dy²) + dz² < squared_radius in float32, then -1."""
    slot_count = output.shape[1]
    slots = get_pointer(output)
    listed_rows = get_pointer(rows)
    coordinates = get_pointer(axes)
    length = axes.shape[1]
    while True:
        start_query = claim_task(counter) * _TASK_QUERIES
        if start_query >= len(queries):
            return
        end_query = min(start_query + _TASK_QUERIES, len(queries))
        for slot in range(start_query * slot_count, end_query * slot_count):
            slots[slot] = -1
        for query in range(start_query, end_query):
            x = queries[query, 0]
            y = queries[query, 1]
            z = queries[query, 2]
            cell = max(_find_cell(x, y, grid), 0)
            start = np.int64(cells[2, cell])
            end = cells[3, cell]
            slot = query * slot_count
            end_slot = slot + slot_count
            while (start < end) & (slot < end_slot):
                chunk_size = min(end - start, _CHUNK_SIZE)
                hits = 0
                for block in range((chunk_size + LANE_COUNT - 1) // LANE_COUNT):
                    index = start + block * LANE_COUNT
                    dx = load_vector(coordinates, index) - x
                    dy = load_vector(coordinates, length + index) - y
                    dz = load_vector(coordinates, 2 * length + index) - z
                    hits |= compare_less((dx * dx + dy * dy) + dz * dz, squared_radius) << (block * LANE_COUNT)
                hits &= (1 << chunk_size) - 1
                while (hits != 0) & (slot < end_slot):
                    slots[slot] = listed_rows[start + count_trailing_zeros(hits)]
                    hits &= hits - 1
                    slot += 1
                start += chunk_size


def _make_grid(queries: Array, radius: float) -> _Grid:
    min_x, max_x, min_y, max_y = _compute_bounds(queries)
    if min_x > max_x:
        min_x = max_x = min_y = max_y = 0.0
    cell_size = max(_CELL_MARGIN * radius, (max_x - min_x) / _MAX_CELLS_PER_AXIS, (max_y - min_y) / _MAX_CELLS_PER_AXIS)
    width, height = (int(extent / cell_size + 2 * _BORDER_CELLS) + 1 for extent in (max_x - min_x, max_y - min_y))
    return min_x - _BORDER_CELLS * cell_size, min_y - _BORDER_CELLS * cell_size, 1 / cell_size, width, height


def ball_query(sources: PointSet, queries: Tensor, radii: Sequence[float], counts: Sequence[int]) -> list[Tensor]:
    batch_size, query_count, _ = queries.shape
    starts = sources.starts.tolist()
    outputs = [allocate_array(batch_size, query_count, count, dtype=np.int32) for count in counts]
    for sample, centers in enumerate(queries.numpy()):
        xyz = sources.xyz.numpy()[starts[sample] : starts[sample + 1]]
        grid = _make_grid(centers, max(radii))
        cells = allocate_array(4, grid[3] * grid[4], dtype=np.int32)
        cells.fill(0)
        source_cells = allocate_array(len(xyz), dtype=np.int32)
        length = _count_candidates(xyz, centers, grid, cells, source_cells) + LANE_COUNT
        rows = allocate_array(length, dtype=np.int32)
        axes = allocate_array(3, length)
        neighbor_offsets = np.array([dy * grid[3] + dx for dy in (-1, 0, 1) for dx in (-1, 0, 1)])
        _list_candidates(xyz, starts[sample], source_cells, neighbor_offsets, cells, rows, axes)
        for radius, output in zip(radii, outputs, strict=True):
            args = centers, grid, cells, rows, axes, np.float32(radius) ** 2, output[sample]
            run_tasks(_scan_candidates, query_count // _TASK_QUERIES, *args)
    return [torch.from_numpy(output.reshape(-1, count)) for output, count in zip(outputs, counts, strict=True)]
