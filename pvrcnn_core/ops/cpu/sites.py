"""The output sites of strided convolutions, and neighbor tables, from sorted keys."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...utils.jit import kernel_helper, raw_kernel
from ...utils.types import Array, Triple, Vector
from ..layout import ConvGeometry, SparseIndices
from .resources import allocate_array, run_tasks
from .simd import advance_pointer, claim_task, get_pointer
from .sorting import sort_by_bits

_TASK_ROWS = 1024
_LOOKAHEAD = 4  # input keys that one step of the merge compares
_SENTINEL_KEY = 1 << 62
_CACHE_LINE_WORDS = 8  # padding between the cursors of different threads


@kernel_helper
def unravel_key(key: int, shape: Triple) -> tuple[int, int, int, int]:
    """Return sample, z, y and x. Unsigned division needs no rounding correction."""
    line = np.int64(np.uint64(key) // np.uint64(shape[2]))
    plane = np.int64(np.uint64(line) // np.uint64(shape[1]))
    sample = np.int64(np.uint64(plane) // np.uint64(shape[0]))
    return sample, plane - sample * shape[0], line - plane * shape[1], key - line * shape[2]  # type: ignore[return-value]


@raw_kernel
def _unravel_keys(keys: Array, shape: Triple, output: Array) -> None:
    for row in range(len(keys)):
        output[0, row], output[1, row], output[2, row], output[3, row] = unravel_key(keys[row], shape)


def unravel_keys(sites: SparseIndices) -> Tensor:
    output = allocate_array(4, len(sites.keys), dtype=np.int64)
    _unravel_keys(sites.keys.numpy(), sites.shape, output)
    return torch.from_numpy(output)


@raw_kernel
def _compute_cell_centers(keys: Array, shape: Triple, lower: Array, size: Array, output: Array) -> None:
    """output[r] = (cell + 0.5) * size + lower, in float32."""
    half = np.float32(0.5)
    for row in range(len(keys)):
        _, z, y, x = unravel_key(keys[row], shape)
        output[row, 0] = (np.float32(x) + half) * size[0] + lower[0]
        output[row, 1] = (np.float32(y) + half) * size[1] + lower[1]
        output[row, 2] = (np.float32(z) + half) * size[2] + lower[2]


def compute_cell_centers(sites: SparseIndices, lower: Vector, cell_size: Vector) -> Tensor:
    output = allocate_array(len(sites.keys), 3)
    _compute_cell_centers(sites.keys.numpy(), sites.shape, *np.array([lower, cell_size], np.float32), output)
    return torch.from_numpy(output)


@kernel_helper
def _get_output_range(cell: int, size: int, stride: int, padding: int, limit: int) -> tuple[int, int]:
    """Return the range of outputs, along one axis, whose window covers `cell`."""
    return max(0, (cell + padding - size) // stride + 1), min(limit, (cell + padding) // stride + 1)


@raw_kernel
def _list_output_keys(
    keys: Array, shape: Triple, out_shape: Triple, size: Triple, stride: Triple, padding: Triple,
    x_ranges: Array, output: Array,
) -> int:  # fmt: skip
    """Write the key of every output whose window covers an input, once for each x line, and return their count."""
    for x in range(shape[2]):
        x_ranges[x, 0], x_ranges[x, 1] = _get_output_range(x, size[2], stride[2], padding[2], out_shape[2])
    fanout = -(-size[2] // stride[2])
    listed = get_pointer(output)
    count = 0
    start_row = 0
    while start_row < len(keys):
        sample, z, y, x = unravel_key(keys[start_row], shape)
        line_key = keys[start_row] - x
        end_row = start_row + 1
        while end_row < len(keys) and keys[end_row] < line_key + shape[2]:
            end_row += 1
        start_z, end_z = _get_output_range(z, size[0], stride[0], padding[0], out_shape[0])
        start_y, end_y = _get_output_range(y, size[1], stride[1], padding[1], out_shape[1])
        for out_z in range(start_z, end_z):
            for out_y in range(start_y, end_y):
                out_line_key = ((sample * out_shape[0] + out_z) * out_shape[1] + out_y) * out_shape[2]
                next_x = 0
                for row in range(start_row, end_row):
                    start_x = max(x_ranges[keys[row] - line_key, 0], next_x)
                    next_x = x_ranges[keys[row] - line_key, 1]
                    for offset in range(fanout):  # branchless: the next row overwrites the excess
                        listed[count + offset] = out_line_key + start_x + offset
                    count += max(next_x - start_x, 0)
        start_row = end_row
    return count


@raw_kernel
def _remove_duplicates(keys: Array) -> int:
    """Compact sorted `keys` in place, and return the count of unique keys."""
    values = get_pointer(keys)
    count = 0
    previous_key = -1
    for index in range(len(keys)):
        key = values[index]
        values[count] = key
        count += key != previous_key
        previous_key = key
    return count


def downsample_indices(sites: SparseIndices, window: ConvGeometry, capacity: int | None) -> SparseIndices:
    shape = window.get_output_shape(sites.shape)
    keys = allocate_array(len(sites.keys) * math.prod(window.fanout), dtype=np.int64)
    x_ranges = np.empty((sites.shape[2], 2), np.int64)
    count = _list_output_keys(sites.keys.numpy(), sites.shape, shape, *window, x_ranges, keys)
    keys = sort_by_bits(keys[:count], 0, (sites.batch_size * math.prod(shape)).bit_length())
    return SparseIndices(torch.from_numpy(keys[: _remove_duplicates(keys)]), sites.batch_size, shape)


@kernel_helper
def _merge_lines(
    inputs: Any, shape: Triple, corner: tuple[int, int, int, int], size: Triple, size_x: int, cursors: Any, entries: Any
) -> None:
    """Fill the table row of the window at `corner`: sample, z, y and x. `size_x` is `size[2]`, or a constant."""
    depth, height, width = shape
    sample, z, y, x = corner
    for dz in range(size[0]):
        plane_key = ((sample * depth + z + dz) * height + y) * width + x
        for dy in range(size[1]):
            line = dz * size[1] + dy
            key = plane_key + dy * width
            if np.uint64(z + dz) >= np.uint64(depth) or np.uint64(y + dy) >= np.uint64(height):
                key = -size_x  # matches no input, and moves no cursor
            cursor = cursors[line]
            while inputs[cursor + _LOOKAHEAD] < key:
                cursor += _LOOKAHEAD
            position = cursor
            for offset in range(_LOOKAHEAD):
                position += inputs[cursor + offset] < key
            cursors[line] = position
            for dx in range(size_x):
                is_match = inputs[position] == key + dx
                is_neighbor = is_match & (np.uint64(x + dx) < np.uint64(width))
                entries[line * size_x + dx] = position | (is_neighbor - 1)
                position += is_match


@raw_kernel
def _merge_neighbor_rows(
    input_keys: Array, shape: Triple, output_keys: Array, out_shape: Triple, size: Triple, stride: Triple,
    padding: Triple, table: Array, scratch: Array, counter: Array,
) -> None:  # fmt: skip
    """Merge join of the outputs with the inputs, for each x line of the window. `input_keys` ends with sentinels.

    Both ascend, so each line's cursor only moves forward: by up to `_LOOKAHEAD` keys without a branch.
    """
    inputs = get_pointer(input_keys)
    cursors = get_pointer(scratch)
    for line in range(size[0] * size[1]):
        cursors[line] = 0
    while True:
        start_row = claim_task(counter) * _TASK_ROWS
        if start_row >= len(output_keys):
            return
        for row in range(start_row, min(start_row + _TASK_ROWS, len(output_keys))):
            sample, z, y, x = unravel_key(output_keys[row], out_shape)
            corner = (sample, z * stride[0] - padding[0], y * stride[1] - padding[1], x * stride[2] - padding[2])
            entries = advance_pointer(get_pointer(table), row * table.shape[1])
            if size[2] == 3:  # constant widths unroll the innermost loop
                _merge_lines(inputs, shape, corner, size, np.int64(3), cursors, entries)
            elif size[2] == 2:
                _merge_lines(inputs, shape, corner, size, np.int64(2), cursors, entries)
            else:
                _merge_lines(inputs, shape, corner, size, size[2], cursors, entries)


def build_neighbor_table(inputs: SparseIndices, outputs: SparseIndices, window: ConvGeometry) -> Tensor:
    input_count = len(inputs.keys)
    input_keys = allocate_array(input_count + _LOOKAHEAD + 1, dtype=np.int64)
    input_keys[:input_count] = inputs.keys.numpy()
    input_keys[input_count:] = _SENTINEL_KEY
    table = allocate_array(len(outputs.keys), window.kernel_volume, dtype=np.int32)
    run_tasks(
        _merge_neighbor_rows, len(table) // _TASK_ROWS,
        input_keys, inputs.shape, outputs.keys.numpy(), outputs.shape, *window, table,
        scratch=(window.size[0] * window.size[1] + _CACHE_LINE_WORDS, np.int64),
    )  # fmt: skip
    return torch.from_numpy(table)
