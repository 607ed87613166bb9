"""The `Backend` of Triton kernels. Given capacities, nothing here synchronizes with the host or copies from it."""

from .balls import ball_query
from .convolution import (
    BevConv,
    build_reverse_table,
    compute_weight_gradient,
    pack_weight,
    run_conv,
    run_linear,
    select_compute_dtype,
)
from .cubes import search_cubes
from .launch import launch_on_side_stream
from .overlap import compute_overlaps, find_containing_boxes, run_nms
from .pooling import run_pool
from .sampling import sample_farthest_points
from .selection import gather_rows, select_top_rows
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
