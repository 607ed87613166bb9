"""The `Backend` of Numba kernels. They use as many threads as torch, unless `CpuResources` sets a count."""

from collections.abc import Callable
from typing import TypeVar

from torch import Tensor

from ..selection import sort_top_rows as select_top_rows
from .balls import ball_query
from .bev import BevConv
from .convolution import compute_weight_gradient, run_conv, run_linear, select_compute_dtype
from .cubes import search_cubes
from .gemm import pack_weight
from .overlap import compute_overlaps, find_containing_boxes, run_nms
from .pooling import run_pool
from .rulebook import build_reverse_table
from .sampling import sample_farthest_points
from .selection import gather_rows
from .sites import build_neighbor_table, compute_cell_centers, downsample_indices, unravel_keys
from .voxelization import compute_relative_features, voxelize_points

__all__ = [
    "BevConv",
    "ball_query",
    "build_neighbor_table",
    "build_reverse_table",
    "compute_cell_centers",
    "compute_overlaps",
    "compute_relative_features",
    "compute_weight_gradient",
    "downsample_indices",
    "find_containing_boxes",
    "gather_rows",
    "launch_on_side_stream",
    "pack_weight",
    "run_conv",
    "run_linear",
    "run_nms",
    "run_pool",
    "sample_farthest_points",
    "search_cubes",
    "select_compute_dtype",
    "select_top_rows",
    "unravel_keys",
    "voxelize_points",
]

T = TypeVar("T")


def launch_on_side_stream(work: Callable[[], T], like: Tensor) -> Callable[[], T]:
    return work
