"""Points stored as a flat run of floats, whose column count and precision have to be inferred."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from ..utils.limits import MAX_POINTS, check_point_count
from ..utils.types import Array

_COLUMN_COUNTS = range(3, 17)
_KITTI_COLUMN_COUNT = 4
_NUSCENES_COLUMN_COUNT = 5
_MIN_VALUE_COUNT = 1200  # fewer values do not show a period
_BLOCK_COUNT = 32
_BLOCK_LENGTH = 240
_MIN_EXPLAINED_VARIANCE = 150  # summed over the sample; values without a period give about the column count
_MIN_RELATIVE_FIT = 0.9  # of the best column count's explained variance
_COORDINATE_MAGNITUDES = (1e-18, 1e9)
_MAX_IMPLAUSIBLE_FRACTION = 0.1
_PROBE_COUNT = 1000


def _find_periods(values: Array) -> list[int]:
    """Return the column counts under which each column has its own distribution; none if the values do not tell.

    This is an analysis of variance of the values' ranks and rank spreads, grouped by index modulo the count.
    """
    if len(values) < _MIN_VALUE_COUNT:
        return []
    starts = np.linspace(0, len(values) - _BLOCK_LENGTH, min(_BLOCK_COUNT, len(values) // _BLOCK_LENGTH)).astype(int)
    indices = (starts[:, None] + np.arange(_BLOCK_LENGTH)).ravel()
    with np.errstate(invalid="ignore"):
        _, inverse, counts = np.unique(np.nan_to_num(values[indices]), return_inverse=True, return_counts=True)
    ranks = (np.cumsum(counts) - counts / 2)[inverse] / len(indices) - 0.5
    features = [(feature - feature.mean()) / (feature.std() + 1e-9) for feature in (ranks, np.abs(ranks))]
    explained = {}
    for count in _COLUMN_COUNTS:
        columns = indices % count
        explained[count] = (
            sum((np.bincount(columns, feature) ** 2).sum() for feature in features) * count / len(indices)
        )
    best = max(explained.values())
    if best < _MIN_EXPLAINED_VARIANCE:
        return []
    return [count for count, variance in explained.items() if variance > _MIN_RELATIVE_FIT * best]


def _infer_column_count(values: Array, default_count: int | None) -> int:
    if periods := _find_periods(values):
        return periods[0]
    if default_count:
        return default_count
    divisors = [count for count in _COLUMN_COUNTS if len(values) % count == 0]
    if not divisors:
        raise ValueError(f"{len(values)} values are not rows of 3 to {_COLUMN_COUNTS[-1]}; the file may be cut short")
    is_small = len(values) < _MIN_VALUE_COUNT
    if not len(values) or (is_small and _KITTI_COLUMN_COUNT in divisors and _NUSCENES_COLUMN_COUNT not in divisors):
        return _KITTI_COLUMN_COUNT
    raise ValueError(
        "the values do not show their column count. If the file holds one row for each point, "
        f"pass --columns with the row's length: {' or '.join(map(str, divisors))}"
    )


def reshape_flat_values(values: Array, column_count: int | None, default_count: int | None = None) -> Array:
    """Return 1D `values` as (N, C) rows. `default_count` applies if `column_count` is None and cannot be inferred."""
    if column_count is None:
        column_count = _infer_column_count(values, default_count)
    elif column_count in _COLUMN_COUNTS and (periods := _find_periods(values)) and column_count not in periods:
        raise ValueError(f"the values form rows of {periods[0]}, not {column_count}; leave out --columns")
    if len(values) % column_count:
        raise ValueError(f"{len(values)} values are not whole rows of {column_count}; the file may be cut short")
    check_point_count(len(values) // column_count)
    return values.reshape(-1, column_count)


def _has_plausible_magnitudes(values: Array) -> bool:
    smallest, largest = _COORDINATE_MAGNITUDES
    with np.errstate(invalid="ignore"):
        magnitudes = np.abs(values[np.isfinite(values)])
    implausible_count = ((magnitudes > largest) | ((magnitudes > 0) & (magnitudes < smallest))).sum()
    return bool(implausible_count <= _MAX_IMPLAUSIBLE_FRACTION * len(magnitudes))


def _read_rows(content: Array, dtype: str, column_count: int | None, default_count: int | None) -> Array:
    table = reshape_flat_values(content.view(dtype), column_count, default_count)
    if not _has_plausible_magnitudes(table[:: len(table) // _PROBE_COUNT | 1, :3]):
        raise ValueError("the values are not coordinates in float32 or float64; save the points as .npy or .pcd")
    return table


def read_bin(path: Path, column_count: int | None) -> Array:
    """Return the (N, C) rows of a file of little-endian float32 or float64 values."""
    size = path.stat().st_size
    if size > MAX_POINTS * 8 * (column_count or _COLUMN_COUNTS[-1]):
        check_point_count(size // 4 // (column_count or _KITTI_COLUMN_COUNT))
    if size % 4:
        raise ValueError(f"{size} bytes are not whole float32 or float64 values; the file may be cut short")
    default_count = _KITTI_COLUMN_COUNT if "velodyne" in path.absolute().parts[-3:] else None
    content = np.fromfile(path, "<f4")
    # In float64 data, every other word is the end of a mantissa: as a float32, it is zero or of any magnitude.
    low_words = content[::2]
    may_be_float64 = size % 8 == 0
    bits = content.view("<u4")
    if may_be_float64 and not bits[:_PROBE_COUNT:2].any() and not bits[::2].any() and bits.any():
        return _read_rows(content, "<f8", column_count, default_count)
    try:
        return _read_rows(content, "<f4", column_count, default_count)
    except ValueError:
        if not may_be_float64 or _has_plausible_magnitudes(low_words):
            raise
    return _read_rows(content, "<f8", column_count, default_count)
