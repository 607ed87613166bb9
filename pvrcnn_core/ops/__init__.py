"""One signature for each op. The device of the tensors selects the Numba or the Triton back end.

Channel counts that an op produces are multiples of 16. Given a `capacity`, a CUDA op returns buffers of that many
rows and never synchronizes with the host; the CPU always returns exact sizes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from ..geometry.voxel_grid import VoxelGrid
from ..utils.types import Vector
from .backend import get_backend
from .backend import use_backend as use_backend
from .layout import (
    BevMap,
    ConvGeometry,
    CubeSearch,
    OverlapMetric,
    PointBatch,
    PointSet,
    PoolWeights,
    QuantizedWeight,
    Queries,
    SparseIndices,
    Voxels,
)

T = TypeVar("T")


def voxelize_points(points: Tensor, grid: VoxelGrid, capacity: int | None = None) -> Voxels:
    """Return the mean of the first points in each voxel of (B, N, 3 or more) points. NaN rows are absent."""
    return get_backend(points).voxelize_points(points.contiguous(), grid, capacity)


def compute_relative_features(voxels: Voxels, batch: PointBatch, grid: VoxelGrid, ground_z: float) -> Tensor:
    """Return six features of each voxel's mean that do not depend on its ground-plane position: (N, 6).

    They are its offset from the cell's center in half cells, (z - ground_z) / 2, and the cosine and sine of its
    bearing from the sensor that measured the voxel's first point.
    """
    return get_backend(voxels.means).compute_relative_features(voxels, batch, grid, ground_z)


def compute_cell_centers(sites: SparseIndices, lower: Vector, cell_size: Vector) -> Tensor:
    """Return (cell + 0.5) * cell_size + lower for each site, as x, y and z: (N, 3)."""
    return get_backend(sites.keys).compute_cell_centers(sites, lower, cell_size)


def select_top_rows(sites: SparseIndices, priority: Tensor, is_eligible: Tensor, max_count: int) -> Tensor:
    """Return each sample's eligible rows by descending `priority` (0 to 1), padded with -1: int64 (B, K).

    K is `max_count` if `sites` has a fixed capacity, and otherwise no more than the samples need.
    """
    return get_backend(priority).select_top_rows(sites, priority.contiguous(), is_eligible.contiguous(), max_count)


def gather_rows(values: Tensor, index: Tensor, fill: float = 0, *, batched: bool = False) -> Tensor:
    """Return `values[index]`, with `fill` where `index` is -1.

    With `batched`, row b of a (B, K) `index` refers to `values[b]`.
    """
    if not batched:
        return gather_rows(values[None], index.reshape(1, -1), fill, batched=True).view(*index.shape, *values.shape[1:])
    if values.requires_grad and torch.is_grad_enabled():
        padded = torch.cat([values.new_full((len(values), 1, *values.shape[2:]), fill), values], 1)
        rows = index + 1 + padded.shape[1] * torch.arange(len(index), device=index.device)[:, None]
        return padded.flatten(0, 1).index_select(0, rows.flatten()).unflatten(0, index.shape)
    return get_backend(values).gather_rows(values.detach().contiguous(), index.contiguous(), fill)


def downsample_indices(sites: SparseIndices, window: ConvGeometry, capacity: int | None = None) -> SparseIndices:
    """Return the output sites of a strided convolution: those whose window covers an input."""
    return get_backend(sites.keys).downsample_indices(sites, window, capacity)


def build_neighbor_table(inputs: SparseIndices, outputs: SparseIndices, window: ConvGeometry) -> Tensor:
    """Return each output's input row at each kernel index, or -1: int32 (outputs, kernel volume).

    Do not modify a table after a convolution has read it: the CPU caches its compact form.
    """
    return get_backend(inputs.keys).build_neighbor_table(inputs, outputs, window)


def pack_weight(weight: Tensor) -> Tensor:
    """Return a (kernel volume, in, out) weight in the layout that the fused ops of its device read."""
    return get_backend(weight).pack_weight(weight)


def run_fused_conv(features: Tensor, table: Tensor, packed: Tensor | QuantizedWeight, bias: Tensor) -> Tensor:
    """Return relu(bias + sum over k of features[table[r, k]] @ weight[k]) for each output row r."""
    return get_backend(features).run_conv(features.contiguous(), table, packed, bias)


def run_fused_linear(features: Tensor, packed: Tensor, bias: Tensor | None) -> Tensor:
    """Return relu(features @ weight + bias) for a kernel volume of 1; without a bias, the product alone."""
    return get_backend(features).run_linear(features.contiguous(), packed, bias)


def make_fused_bev_conv(weight: Tensor, bias: Tensor, stride: int) -> Callable[[BevMap], BevMap]:
    """Return a padded 3x3 convolution with ReLU, from a (9, in, out) weight, for maps of one size."""
    return get_backend(weight).BevConv(weight, bias, stride)


def build_reverse_table(table: Tensor, input_count: int) -> Tensor:
    """Return the output row that each input row feeds at each kernel index, or -1: int32 (inputs, kernel volume).

    It is the neighbor table of the transposed convolution, and `table` is its reverse.
    """
    return get_backend(table).build_reverse_table(table, input_count)


class _SparseConv(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, features: Tensor, table: Tensor, weight: Tensor, reverse_table: Tensor | None, symmetric: bool
    ) -> Tensor:
        backend = get_backend(features)
        dtype = backend.select_compute_dtype(features)
        features = features.to(dtype).contiguous()
        weight = weight.to(dtype)
        ctx.save_for_backward(features, table, weight, reverse_table)
        ctx.backend = backend
        ctx.symmetric = symmetric
        return backend.run_conv(features, table, backend.pack_weight(weight), None)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        features, table, weight, reverse_table = ctx.saved_tensors
        backend = ctx.backend
        gradient = gradient.contiguous()
        feature_gradient = weight_gradient = None
        if ctx.needs_input_grad[0]:
            if ctx.symmetric:
                reverse_table = table
                weight = weight.flip(0)
            elif reverse_table is None:
                reverse_table = backend.build_reverse_table(table, len(features))
            packed = backend.pack_weight(weight.transpose(1, 2))
            feature_gradient = backend.run_conv(gradient, reverse_table, packed, None)
        if ctx.needs_input_grad[2]:
            weight_gradient = backend.compute_weight_gradient(features, table, gradient)
        return feature_gradient, None, weight_gradient, None, None


def run_sparse_conv(
    features: Tensor, table: Tensor, weight: Tensor, reverse_table: Tensor | None = None, *, symmetric: bool = False
) -> Tensor:
    """The differentiable form of `run_fused_conv`: a (kernel volume, in, out) weight, no bias and no ReLU.

    Under CUDA autocast, inputs of 16 channels or more are multiplied and returned in the autocast dtype. Sums and
    the weight gradient are float32. The backward pass builds the reverse table unless the caller supplies it, or
    sets `symmetric` for a submanifold table, whose reverse is the same table with its kernel axis flipped.
    """
    return _SparseConv.apply(features, table, weight, reverse_table, symmetric)


def sample_farthest_points(points: PointSet, count: int) -> Tensor:
    """Return the rows of each sample's farthest points, in order: int64 (B, count).

    A sample with fewer points repeats its list, and one with none gives -1. Ties resolve as in
    OpenPCDet's kernel: to the least bit-reversed index modulo its block size, then the least index.
    """
    return get_backend(points.xyz).sample_farthest_points(points, count)


def ball_query(sources: PointSet, queries: Tensor, radii: Sequence[float], counts: Sequence[int]) -> list[Tensor]:
    """For each radius, return the first source rows strictly within that distance of (B, Q, 3) queries.

    Each result is int32 (B * Q, count), with -1 in unused slots.
    """
    return get_backend(queries).ball_query(sources, queries.contiguous(), radii, counts)


def search_cubes(sources: PointSet, queries: Tensor, search: CubeSearch, cell_offsets: Tensor) -> Tensor:
    """Return the source rows of each cell of the cube around (B, Q, 3) queries: int32 (B * Q, cells, 3 or 1).

    `cell_offsets` are the (cells, 3) centers relative to the query. Unused slots hold -1.
    """
    return get_backend(queries).search_cubes(sources, queries.contiguous(), search, cell_offsets)


def run_fused_pool(xyz: Tensor, projected: Tensor, queries: Queries, balls: Tensor, weights: PoolWeights) -> Tensor:
    """Set abstraction without the grouped tensor: two layers for each neighbor, then their maximum.

    `projected` is each source's features times the first layer. An empty ball has zero inputs.
    """
    return get_backend(xyz).run_pool(xyz, projected, queries, balls, weights)


def find_containing_boxes(points: PointSet, boxes: Tensor, margin: float = 0.0) -> Tensor:
    """Return the first of its sample's (B, M, 7) boxes, enlarged by `margin` on each side, that contains each point.

    The result is int64 (N,), with -1 for none. NaN boxes contain nothing.
    """
    return get_backend(boxes).find_containing_boxes(points, boxes.contiguous(), margin)


def _compute_overlaps(first: Tensor, second: Tensor, metric: OverlapMetric) -> Tensor:
    if first.ndim == 2:
        return _compute_overlaps(first[None], second[None], metric)[0]
    if len(first) != len(second):
        raise ValueError(f"the batch sizes of first and second differ: {len(first)} and {len(second)}")
    return get_backend(first).compute_overlaps(first.detach().contiguous(), second.detach().contiguous(), metric)


def compute_bev_overlap(first: Tensor, second: Tensor) -> Tensor:
    """Return the ground-plane intersection areas of ([B,] M, 7) and ([B,] N, 7) boxes: ([B,] M, N)."""
    return _compute_overlaps(first, second, OverlapMetric.BEV_AREA)


def compute_box_iou(first: Tensor, second: Tensor, *, bev: bool = False) -> Tensor:
    """Return the rotated IoU of ([B,] M, 7) and ([B,] N, 7) boxes, by volume or on the ground plane: ([B,] M, N).

    A box of NaNs gives 0. The result has no gradient.
    """
    return _compute_overlaps(first, second, OverlapMetric.BEV_IOU if bev else OverlapMetric.VOLUME_IOU)


def compute_paired_box_iou(first: Tensor, second: Tensor) -> Tensor:
    """Return the volume IoU of corresponding rows of two (..., 7) tensors of boxes: (...)."""
    return compute_box_iou(first.reshape(-1, 1, 7), second.reshape(-1, 1, 7)).view(first.shape[:-1])


def run_nms(boxes: Tensor, valid: Tensor, threshold: float, keep: int) -> Tensor:
    """Greedy rotated NMS over (B, M, 7) boxes in descending order of score.

    Returns the first `keep` survivors as int64 (B, keep), then -1.
    """
    return get_backend(boxes).run_nms(boxes.contiguous(), valid.contiguous(), threshold, keep)


def launch_on_side_stream(work: Callable[[], T], like: Tensor) -> Callable[[], T]:
    """Start `work` concurrently with later ops, where the device can. The returned function gives its result."""
    return get_backend(like).launch_on_side_stream(work, like)
