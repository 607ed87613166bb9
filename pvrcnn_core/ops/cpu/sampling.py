"""Exact farthest point sampling with bucket pruning, as in QuickFPS."""

import math

import numpy as np
import torch
from torch import Tensor

from ...utils.jit import kernel_helper, raw_kernel
from ...utils.types import Array
from ..layout import PointSet
from .sorting import sort_by_bits

_BUCKET_SIZE = 128
_MORTON_BITS = 10  # for each axis
_MAX_TIE_BLOCK = 1024  # the largest block size of OpenPCDet's kernel, which decides ties
_LOW_HALF = (1 << 32) - 1
_INFINITY_BITS = 0x7F800000
_INTERLEAVED = np.array([int(f"{i:b}", 4) for i in range(1 << _MORTON_BITS)], np.int64)
_BIT_REVERSED = np.array([int(f"{i:010b}"[::-1], 2) for i in range(_MAX_TIE_BLOCK)], np.int64)


@raw_kernel
def _compute_morton_tags(xyz: Array, rows: Array, tags: Array) -> None:
    """tags[i] = the Morton code of the ground-plane position of xyz[rows[i]] << 32 | i."""
    min_x = min_y = math.inf
    max_x = max_y = -math.inf
    for row in rows:
        min_x = min(min_x, np.float64(xyz[row, 0]))
        max_x = max(max_x, np.float64(xyz[row, 0]))
        min_y = min(min_y, np.float64(xyz[row, 1]))
        max_y = max(max_y, np.float64(xyz[row, 1]))
    scale = ((1 << _MORTON_BITS) - 1) / max(max(max_x - min_x, max_y - min_y), 1e-6)
    for index in range(len(rows)):
        x = int((xyz[rows[index], 0] - min_x) * scale)
        y = int((xyz[rows[index], 1] - min_y) * scale)
        tags[index] = (_INTERLEAVED[x] << 1 | _INTERLEAVED[y]) << 32 | index


@kernel_helper
def _encode_distance(dx: float, dy: float, dz: float) -> int:
    """Return the squared distance in the high half of an integer that sorts like it."""
    return int(np.int64(np.float32((dx * dx + dy * dy) + dz * dz).view(np.int32)) << 32)


@raw_kernel
def _select_farthest_points(
    xyz: Array, rows: Array, tags: Array, tie_block: int, points: Array, priorities: Array, low: Array, high: Array,
    best: Array, bounds: Array, samples: Array,
) -> None:  # fmt: skip
    """Repeatedly take the point of highest priority: its distance to the nearest sample, then its rank in ties.

    A bucket is updated only if its bounding box is nearer to the new sample than its best point is to the old ones.
    """
    point_count = len(rows)
    bucket_count = len(priorities)
    for bucket in range(bucket_count):
        best[bucket] = (_INFINITY_BITS + 1) << 32
        for slot in range(_BUCKET_SIZE):
            index = tags[min(bucket * _BUCKET_SIZE + slot, point_count - 1)] & _LOW_HALF
            tie_rank = _BIT_REVERSED[index & tie_block - 1] << 21 | index // tie_block
            priorities[bucket, slot] = _INFINITY_BITS << 32 | _LOW_HALF - tie_rank
            for axis in range(3):
                points[axis, bucket, slot] = value = xyz[rows[index], axis]
                low[axis, bucket] = min(low[axis, bucket], value) if slot else value
                high[axis, bucket] = max(high[axis, bucket], value) if slot else value
    row = rows[0]
    zero = np.float32(0)
    for rank in range(min(point_count, len(samples))):
        samples[rank] = row
        x, y, z = xyz[row]
        for bucket in range(bucket_count):
            dx = max(max(low[0, bucket] - x, x - high[0, bucket]), zero)
            dy = max(max(low[1, bucket] - y, y - high[1, bucket]), zero)
            bounds[bucket] = _encode_distance(dx, dy, max(max(low[2, bucket] - z, z - high[2, bucket]), zero))
        best_bucket = 0
        best_priority = -1
        for bucket in range(bucket_count):
            if bounds[bucket] < best[bucket]:
                highest = -1
                for slot in range(_BUCKET_SIZE):
                    previous = priorities[bucket, slot]
                    distance = _encode_distance(
                        points[0, bucket, slot] - x, points[1, bucket, slot] - y, points[2, bucket, slot] - z
                    )
                    priorities[bucket, slot] = priority = min(previous, distance | previous & _LOW_HALF)
                    highest = max(highest, priority)
                best[bucket] = highest
            if best[bucket] > best_priority:
                best_bucket = bucket
                best_priority = best[bucket]
        slot = 0
        while priorities[best_bucket, slot] != best_priority:
            slot += 1
        row = rows[tags[best_bucket * _BUCKET_SIZE + slot] & _LOW_HALF]
    for rank in range(point_count, len(samples)):
        samples[rank] = samples[rank - point_count]


def _sample_rows(xyz: Array, rows: Array, samples: Array) -> None:
    tags = np.empty(len(rows), np.int64)
    _compute_morton_tags(xyz, rows, tags)
    tags = sort_by_bits(tags, 32, 2 * _MORTON_BITS)
    tie_block = min(_MAX_TIE_BLOCK, 1 << len(rows).bit_length() - 1)
    bucket_count = -(-len(rows) // _BUCKET_SIZE)
    points = np.empty((3, bucket_count, _BUCKET_SIZE), np.float32)
    priorities = np.empty((bucket_count, _BUCKET_SIZE), np.int64)
    low, high = np.empty((2, 3, bucket_count), np.float32)
    best, bounds = np.empty((2, bucket_count), np.int64)
    _select_farthest_points(xyz, rows, tags, tie_block, points, priorities, low, high, best, bounds, samples)


def sample_farthest_points(points: PointSet, count: int) -> Tensor:
    xyz = points.xyz.numpy()
    starts = points.starts.tolist()
    samples = np.full((len(starts) - 1, count), -1, np.int64)
    for batch_index, start in enumerate(starts[:-1]):
        rows = start + np.flatnonzero(np.isfinite(xyz[start : starts[batch_index + 1], 0]))
        if len(rows):
            _sample_rows(xyz, rows, samples[batch_index])
    return torch.from_numpy(samples)
