"""Stream compaction, top-k selection and row gathering, each in a few launches."""

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..layout import SparseIndices
from ..selection import sort_top_rows
from .launch import SETTINGS, define_kernel, launch_kernel


class Compaction(NamedTuple):
    indices: Tensor  # (capacity,) int64, ascending, then the padding index
    count: Tensor  # type: ignore[assignment]  # () int64, which may exceed the capacity


@triton.jit
def _load_flags(values_ptr, index, value_count, padding_key, SORTED_KEYS: tl.constexpr):
    if SORTED_KEYS:
        key = tl.load(values_ptr + index, index < value_count, padding_key)
        is_set = (key != tl.load(values_ptr + index - 1, (index > 0) & (index < value_count), -1)) & (key < padding_key)
    else:
        is_set = tl.load(values_ptr + index, index < value_count, 0) != 0
    return is_set.to(tl.int32)


@define_kernel
def _count_flags(values_ptr, counts_ptr, value_count, padding_key, SORTED_KEYS: tl.constexpr, BLOCK: tl.constexpr):
    """counts[b] = the number of set flags in block b."""
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(
        counts_ptr + tl.program_id(0), tl.sum(_load_flags(values_ptr, index, value_count, padding_key, SORTED_KEYS))
    )


@define_kernel
def _scatter_flag_indices(
    values_ptr, counts_ptr, indices_ptr, total_ptr, value_count, padding_key, capacity,
    SORTED_KEYS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Reduce-then-scan compaction: indices[prefix sum of the flags before i] = i. The last block writes the padding."""
    block = tl.program_id(0)
    lane = tl.arange(0, BLOCK)
    own_count = tl.load(counts_ptr + block)
    is_last = block == tl.num_programs(0) - 1
    if (own_count > 0) | is_last:
        offset = 0
        for start in range(0, block, BLOCK):
            offset += tl.sum(tl.load(counts_ptr + start + lane, start + lane < block, 0))
        flags = _load_flags(values_ptr, block * BLOCK + lane, value_count, padding_key, SORTED_KEYS)
        slot = offset + tl.cumsum(flags, 0) - 1
        tl.store(indices_ptr + slot, block * BLOCK + lane, (flags != 0) & (slot < capacity))
        if is_last:
            tl.store(total_ptr, offset + own_count)
            for start in range(offset + own_count, capacity, BLOCK):
                tl.store(indices_ptr + start + lane, value_count, start + lane < capacity)


def compact_flags(values: Tensor, capacity: int | None, padding_key: int | None = None) -> Compaction:
    """Return the indices of the set boolean `values`, padded with `len(values)`. No capacity costs a host round trip.

    With a `padding_key`, `values` are sorted keys, and the first of each run of equal keys below it counts as set.
    """
    has_keys = padding_key is not None
    values = values if has_keys else values.view(torch.int8)
    block = SETTINGS["_scatter_flag_indices"]["BLOCK"]
    counts = values.new_empty(max(1, -(-len(values) // block)), dtype=torch.int32)
    sizes = len(values), padding_key or 0
    launch_kernel(_count_flags, (len(counts),), values, counts, *sizes, has_keys, BLOCK=block)
    capacity = int(counts.sum()) if capacity is None else capacity
    result = Compaction(values.new_empty(capacity, dtype=torch.int64), values.new_empty((), dtype=torch.int64))
    launch_kernel(_scatter_flag_indices, (len(counts),), values, counts, *result, *sizes, capacity, has_keys)
    return result


@define_kernel
def _scatter_by_rank(
    rows_ptr, offsets_ptr, priorities_ptr, output_ptr, max_count, BLOCK: tl.constexpr, OTHERS: tl.constexpr
):
    """Rank sort: output[b, rank of r] = r for each listed row r of sample b, by descending priority, then by row."""
    sample = tl.program_id(1)
    first = tl.load(offsets_ptr + sample).to(tl.int32)
    end = tl.load(offsets_ptr + sample + 1).to(tl.int32)
    for start in range(first + tl.program_id(0) * BLOCK, end, tl.num_programs(0) * BLOCK):
        slot = start + tl.arange(0, BLOCK)
        row = tl.load(rows_ptr + slot, slot < end, 0)
        priority = tl.load(priorities_ptr + row, slot < end, 0)[:, None]
        predecessors = tl.zeros((BLOCK, OTHERS), tl.int32)
        for other_start in range(first, end, OTHERS):
            other_slot = other_start + tl.arange(0, OTHERS)
            other = tl.load(priorities_ptr + tl.load(rows_ptr + other_slot, other_slot < end, 0), other_slot < end, -1)
            wins_tie = (other[None, :] == priority) & (other_slot[None, :] < slot[:, None])
            predecessors += ((other[None, :] > priority) | wins_tie).to(tl.int32)
        rank = tl.sum(predecessors, 1)
        tl.store(output_ptr + sample * max_count + rank, row, (slot < end) & (rank < max_count))


def rank_top_rows(starts: Tensor, priorities: Tensor, is_eligible: Tensor, max_count: int) -> Tensor:
    """Return each sample's eligible rows by descending, non-negative priority, padded with -1: (B, max_count)."""
    rows = compact_flags(is_eligible, len(is_eligible)).indices
    output = rows.new_full((len(starts) - 1, max_count), -1)
    work = (max_count, "BLOCK"), len(output)
    launch_kernel(_scatter_by_rank, work, rows, torch.searchsorted(rows, starts), priorities, output, max_count)
    return output


def select_top_rows(sites: SparseIndices, priority: Tensor, is_eligible: Tensor, max_count: int) -> Tensor:
    if sites.required_count is None:
        return sort_top_rows(sites, priority, is_eligible, max_count)
    return rank_top_rows(sites.get_batch_offsets(), priority, is_eligible, max_count)


@define_kernel
def _gather_rows(
    values_ptr, index_ptr, output_ptr, element_count, row_size, index_count, row_count, fill, BLOCK: tl.constexpr
):
    """output[b, k] = values[b, index[b, k]], or `fill` where the index is negative."""
    element = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    slot = element // row_size
    row = tl.load(index_ptr + slot, element < element_count, -1)
    value = tl.load(values_ptr + (slot // index_count * row_count + row) * row_size + element % row_size, row >= 0)
    tl.store(output_ptr + element, tl.where(row >= 0, value, tl.cast(fill, value.dtype)), element < element_count)


def gather_rows(values: Tensor, index: Tensor, fill: float) -> Tensor:
    output = values.new_empty(*index.shape, *values.shape[2:])
    source, target = (each.view(torch.int8) if each.dtype == torch.bool else each for each in (values, output))
    sizes = output.numel(), math.prod(values.shape[2:]), index.shape[1], values.shape[1]
    launch_kernel(_gather_rows, ((output.numel(), "BLOCK"),), source, index, target, *sizes, float(fill))
    return output
