"""Neighbor search in the cells of a cube around each query, by exhaustive search over blocks of sources."""

import math

import numpy as np
import torch
from torch import Tensor

from ...utils.jit import kernel_helper, raw_kernel
from ...utils.types import Array
from ..layout import CubeSearch, PointSet
from .resources import run_tasks
from .simd import claim_task

_BLOCK_SIZE = 32
_TASK_QUERIES = 64


@kernel_helper
def _collect_hits(xyz: Array, bounds: Array, query: Array, half_width: float, max_count: int, hits: Array) -> int:
    """Write the first rows of `xyz` in the cube to `hits`, and return their count. `bounds` has each block's box."""
    x, y, z = query
    count = 0
    for block in range(len(bounds)):
        min_x, min_y, min_z, max_x, max_y, max_z = bounds[block]
        if max(min_x - x, min_y - y, min_z - z, x - max_x, y - max_y, z - max_z) > half_width:
            continue
        for row in range(block * _BLOCK_SIZE, min(len(xyz), (block + 1) * _BLOCK_SIZE)):
            hits[count] = row
            count += max(abs(xyz[row, 0] - x), abs(xyz[row, 1] - y), abs(xyz[row, 2] - z)) <= half_width
        if count >= max_count:
            return max_count
    return count


@kernel_helper
def _find_nearest_hits(xyz: Array, hits: Array, x: float, y: float, z: float, output: Array) -> None:
    """Keep the three nearest by insertion. Of equal distances, the earlier row comes first."""
    first = second = third = np.float32(np.inf)
    for row in hits:
        dx = xyz[row, 0] - x
        dy = xyz[row, 1] - y
        dz = xyz[row, 2] - z
        distance = dx * dx + dy * dy + dz * dz
        if distance < third:
            third = distance
            output[2] = row
            if third < second:
                second, third = third, second
                output[1], output[2] = output[2], output[1]
            if second < first:
                first, second = second, first
                output[0], output[1] = output[1], output[0]


@raw_kernel
def _search_cubes(
    xyz: Array, bounds: Array, queries: Array, cell_offsets: Array, cell_counts: tuple[int, int, int],
    half_width: float, max_count: int, output: Array, hits: Array, counter: Array,
) -> None:  # fmt: skip
    size_x = np.float32(2 * half_width) / np.float32(cell_counts[0])
    size_y = np.float32(2 * half_width) / np.float32(cell_counts[1])
    size_z = np.float32(2 * half_width) / np.float32(cell_counts[2])
    while True:
        start = claim_task(counter) * _TASK_QUERIES
        if start >= len(queries):
            return
        for query in range(start, min(start + _TASK_QUERIES, len(queries))):
            x, y, z = queries[query]
            if not abs(x) + abs(y) + abs(z) < np.inf:
                continue
            rows = hits[: _collect_hits(xyz, bounds, queries[query], half_width, max_count, hits)]
            if output.shape[2] > 1:
                for cell in range(len(cell_offsets)):
                    dx, dy, dz = cell_offsets[cell]
                    _find_nearest_hits(xyz, rows, x + dx, y + dy, z + dz, output[query, cell])
                continue
            for row in rows[::-1]:
                cell = int((xyz[row, 0] - x + half_width) / size_x) * cell_counts[1]
                cell = (cell + int((xyz[row, 1] - y + half_width) / size_y)) * cell_counts[2]
                cell += int((xyz[row, 2] - z + half_width) / size_z)
                output[query, min(cell, output.shape[1] - 1), 0] = row


def search_cubes(sources: PointSet, queries: Tensor, search: CubeSearch, cell_offsets: Tensor) -> Tensor:
    cell_count = math.prod(search.cell_counts)
    output = np.full((*queries.shape[:2], cell_count, 3 if search.is_nearest else 1), -1, np.int32)
    starts = sources.starts.tolist()
    for sample, centers in enumerate(queries.numpy()):
        xyz = sources.xyz.detach().numpy()[starts[sample] : starts[sample + 1]]
        rows = np.flatnonzero(np.isfinite(xyz).all(1))
        if not len(rows):
            continue
        xyz = xyz[rows]
        block_starts = np.arange(0, len(rows), _BLOCK_SIZE)
        bounds = np.hstack([np.minimum.reduceat(xyz, block_starts), np.maximum.reduceat(xyz, block_starts)])
        limits = search.cell_counts, np.float32(search.half_width), search.max_count or len(rows)
        args = xyz, bounds, centers, cell_offsets.numpy(), *limits, output[sample]
        run_tasks(_search_cubes, len(centers) // _TASK_QUERIES, *args, scratch=(len(rows) + 1, np.int32))
        output[sample] = np.append(rows + starts[sample], -1).astype(np.int32)[output[sample]]
    return torch.from_numpy(output).flatten(0, 1)
