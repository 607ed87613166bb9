"""The coordinates of sparse sites, the output sites of strided convolutions, and neighbor tables."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...utils.types import Vector
from ..layout import ConvGeometry, SparseIndices
from .intrinsics import unravel_key
from .launch import define_kernel, launch_kernel
from .selection import compact_flags

_MAX_FLAG_CELLS = 1 << 27  # up to here, one flag for each output cell is cheaper than sorting the output keys


def get_key_dtype(padding_key: int) -> torch.dtype:
    """int32 keys sort twice as fast as int64 keys."""
    return torch.int32 if padding_key < 2**31 else torch.int64


@define_kernel
def _unravel_keys(keys_ptr, output_ptr, row_count, depth, height, width, BLOCK: tl.constexpr):
    """output[:, r] = the sample, z, y and x of keys[r]."""
    row = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    coordinates = unravel_key(tl.load(keys_ptr + row, row < row_count, 0), depth, height, width)
    for axis in tl.static_range(4):
        tl.store(output_ptr + axis * row_count + row, coordinates[axis], row < row_count)


def unravel_keys(sites: SparseIndices) -> Tensor:
    row_count = len(sites.keys)
    output = sites.keys.new_empty(4, row_count)
    launch_kernel(_unravel_keys, ((row_count, "BLOCK"),), sites.keys, output, row_count, *sites.shape)
    return output


@define_kernel
def _compute_cell_centers(
    keys_ptr, output_ptr, row_count, depth, height, width, lower_x, lower_y, lower_z, size_x, size_y, size_z,
    BLOCK: tl.constexpr,
):  # fmt: skip
    """output[r] = (cell + 0.5) * size + lower."""
    row = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    mask = row < row_count
    _, z, y, x = unravel_key(tl.load(keys_ptr + row, mask, 0), depth, height, width)
    tl.store(output_ptr + 3 * row, (x.to(tl.float32) + 0.5) * size_x + lower_x, mask)
    tl.store(output_ptr + 3 * row + 1, (y.to(tl.float32) + 0.5) * size_y + lower_y, mask)
    tl.store(output_ptr + 3 * row + 2, (z.to(tl.float32) + 0.5) * size_z + lower_z, mask)


def compute_cell_centers(sites: SparseIndices, lower: Vector, cell_size: Vector) -> Tensor:
    row_count = len(sites.keys)
    output = sites.keys.new_empty(row_count, 3, dtype=torch.float32)
    geometry = *sites.shape, *map(float, (*lower, *cell_size))
    launch_kernel(_compute_cell_centers, ((row_count, "BLOCK"),), sites.keys, output, row_count, *geometry)
    return output


@triton.jit
def _compute_output_cell(cell, step, limit, size, stride, padding):
    """Along one axis, return the output `step` before the last one whose window covers `cell`, and its validity."""
    output = (cell + padding) // stride - step
    return output, (output >= 0) & (output < limit) & (output * stride - padding + size > cell)


@define_kernel
def _compute_output_keys(
    keys_ptr, output_ptr, total_count, batch_size, depth, height, width, out_depth, out_height, out_width,
    size_z, size_y, size_x, stride_z, stride_y, stride_x, padding_z, padding_y, padding_x,
    fanout_z, fanout_y, fanout_x, AS_FLAGS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Flag or list every output whose window covers an input: up to `fanout` of them along each axis."""
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    key = tl.load(keys_ptr + index // (fanout_z * fanout_y * fanout_x), index < total_count, 0)
    sample, z, y, x = unravel_key(key, depth, height, width)
    z, has_z = _compute_output_cell(
        z, index // (fanout_y * fanout_x) % fanout_z, out_depth, size_z, stride_z, padding_z
    )
    y, has_y = _compute_output_cell(y, index // fanout_x % fanout_y, out_height, size_y, stride_y, padding_y)
    x, has_x = _compute_output_cell(x, index % fanout_x, out_width, size_x, stride_x, padding_x)
    output_key = ((sample * out_depth + z) * out_height + y) * out_width + x
    is_output = (index < total_count) & (sample < batch_size) & has_z & has_y & has_x
    if AS_FLAGS:
        tl.store(output_ptr + output_key, 1, is_output)
    else:
        tl.store(output_ptr + index, output_key, is_output)


def downsample_indices(sites: SparseIndices, window: ConvGeometry, capacity: int | None) -> SparseIndices:
    shape = window.get_output_shape(sites.shape)
    total_count = len(sites.keys) * math.prod(window.fanout)
    cell_count = sites.batch_size * math.prod(shape)  # also the padding key
    uses_flags = cell_count <= _MAX_FLAG_CELLS
    if uses_flags:
        outputs = sites.keys.new_zeros(cell_count, dtype=torch.int8)
    else:
        outputs = sites.keys.new_full((total_count + 1,), cell_count, dtype=get_key_dtype(cell_count))
    launch_kernel(
        _compute_output_keys, ((total_count, "BLOCK"),),
        sites.keys, outputs, total_count, sites.batch_size, *sites.shape, *shape,
        *window.size, *window.stride, *window.padding, *window.fanout, uses_flags,
    )  # fmt: skip
    if uses_flags:
        keys, count = compact_flags(outputs, capacity)
    else:
        outputs = outputs.sort().values
        run_starts, count = compact_flags(outputs[:-1], capacity, cell_count)
        keys = outputs.index_select(0, run_starts).long()
    return SparseIndices(keys, sites.batch_size, shape, None if capacity is None else count)


@define_kernel
def _find_neighbor_rows(
    inputs_ptr, outputs_ptr, table_ptr, input_count, search_steps, line_count, batch_size,
    depth, height, width, out_depth, out_height, out_width,
    size_z, size_y, size_x, stride_z, stride_y, stride_x, padding_z, padding_y, padding_x, BLOCK: tl.constexpr,
):  # fmt: skip
    """One binary search for each x line of each output's window, whose inputs are adjacent in key order."""
    line = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = line < line_count
    output_key = tl.load(outputs_ptr + line // (size_z * size_y), mask, 0)
    sample, z, y, x = unravel_key(output_key, out_depth, out_height, out_width)
    z = z * stride_z - padding_z + line // size_y % size_z
    y = y * stride_y - padding_y + line % size_y
    x = x * stride_x - padding_x
    is_inside = mask & (sample < batch_size) & (z >= 0) & (z < depth) & (y >= 0) & (y < height)
    key = ((sample * depth + z) * height + y) * width + x
    row = tl.zeros((BLOCK,), tl.int32)
    for step in range(search_steps):
        probe = row + (1 << (search_steps - 1 - step))
        can_probe = is_inside & (probe <= input_count)
        row = tl.where(can_probe & (tl.load(inputs_ptr + probe - 1, can_probe, 0) < key), probe, row)
    for offset in range(size_x):
        can_load = is_inside & (row < input_count)
        is_match = can_load & (tl.load(inputs_ptr + row, can_load, 0) == key + offset)
        entry = tl.where(is_match & (x + offset >= 0) & (x + offset < width), row, -1)
        tl.store(table_ptr + line.to(tl.int64) * size_x + offset, entry, mask)
        row += is_match.to(tl.int32)


def build_neighbor_table(inputs: SparseIndices, outputs: SparseIndices, window: ConvGeometry) -> Tensor:
    table = inputs.keys.new_empty(len(outputs.keys), window.kernel_volume, dtype=torch.int32)
    input_count = len(inputs.keys)
    line_count = table.numel() // window.size[2]
    launch_kernel(
        _find_neighbor_rows, ((line_count, "BLOCK"),),
        inputs.keys, outputs.keys, table, input_count, input_count.bit_length(), line_count, inputs.batch_size,
        *inputs.shape, *outputs.shape, *window.size, *window.stride, *window.padding,
    )  # fmt: skip
    return table
