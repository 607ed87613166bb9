"""Compact rulebooks: the (input row, output row) pairs of a neighbor table, by tile of output rows and kernel index."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from ...utils.jit import raw_kernel
from ...utils.types import Array
from .resources import allocate_array, run_tasks
from .simd import claim_task, get_pointer

_MIN_TILE_ROWS = 96
_MAX_TILE_ROWS = 384  # output rows that stay in the cache while every kernel index adds to them
_MIN_TILE_COUNT = 12  # so that threads finish together


class PairLists(NamedTuple):
    """The pairs of tile t at kernel index k are at `bounds[t, k]:bounds[t, k + 1]`."""

    input_rows: Array  # int32
    output_rows: Array  # int32
    bounds: Array  # (tiles, kernel volume + 1) int64
    tile_rows: int


_pair_lists = WeakTensorKeyDictionary()


@raw_kernel
def _collect_pairs(
    table: Array, input_rows: Array, output_rows: Array, bounds: Array, tile_rows: int, counter: Array
) -> None:
    """Branchless stream compaction of each column of each tile of `table`."""
    row_count, volume = table.shape
    entries = get_pointer(table)
    inputs = get_pointer(input_rows)
    outputs = get_pointer(output_rows)
    while True:
        tile = claim_task(counter)
        if tile >= len(bounds):
            return
        position = tile * (tile_rows * volume + 1)
        for kernel_index in range(volume):
            bounds[tile, kernel_index] = position
            for row in range(tile * tile_rows, min((tile + 1) * tile_rows, row_count)):
                input_row = entries[row * volume + kernel_index]
                inputs[position] = input_row
                outputs[position] = row
                position += input_row >= 0  # the next iteration overwrites an invalid pair
        bounds[tile, volume] = position


def get_pair_lists(table: Tensor) -> PairLists:
    """Return the pairs of `table`, which are built on first use and live as long as it does."""
    if (pairs := _pair_lists.get(table)) is None:
        row_count, volume = table.shape
        tile_rows = min(max(row_count // _MIN_TILE_COUNT, _MIN_TILE_ROWS), _MAX_TILE_ROWS)
        tile_count = -(-row_count // tile_rows)
        input_rows, output_rows = allocate_array(2, tile_count * (tile_rows * volume + 1), dtype=np.int32)
        pairs = PairLists(input_rows, output_rows, np.empty((tile_count, volume + 1), np.int64), tile_rows)
        run_tasks(_collect_pairs, tile_count, table.contiguous().numpy(), *pairs)
        _pair_lists[table] = pairs
    return pairs


@raw_kernel
def _scatter_reverse_table(table: Array, reverse: Array) -> None:
    """reverse[table[r, k], k] = r. An entry of -1 writes to the spare last row."""
    for row in range(len(table)):
        for kernel_index in range(table.shape[1]):
            reverse[table[row, kernel_index], kernel_index] = row


def build_reverse_table(table: Tensor, input_count: int) -> Tensor:
    reverse = allocate_array(input_count + 1, table.shape[1], dtype=np.int32)
    reverse.fill(-1)
    _scatter_reverse_table(table.numpy(), reverse)
    return torch.from_numpy(reverse[:-1])
