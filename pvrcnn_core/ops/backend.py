"""The interface that the `cpu` and `cuda` packages implement, and the choice between them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, Protocol, TypeVar

import torch
from torch import Tensor

from ..geometry.voxel_grid import VoxelGrid
from ..utils.types import Vector
from .layout import (
    BevMap,
    ConvGeometry,
    CubeSearch,
    OverlapMetric,
    PointBatch,
    PointSet,
    PoolWeights,
    Queries,
    SparseIndices,
    Voxels,
)

T = TypeVar("T")
_backend_override: ContextVar[str | None] = ContextVar("backend_override", default=None)


class Backend(Protocol):
    """The functions of the same names in `ops` document these. Tensors are contiguous."""

    def voxelize_points(self, points: Tensor, grid: VoxelGrid, capacity: int | None) -> Voxels: ...

    def unravel_keys(self, sites: SparseIndices) -> Tensor:
        """Return the sample, z, y and x of each key: int64 (4, N)."""

    def compute_relative_features(
        self, voxels: Voxels, batch: PointBatch, grid: VoxelGrid, ground_z: float
    ) -> Tensor: ...

    def compute_cell_centers(self, sites: SparseIndices, lower: Vector, cell_size: Vector) -> Tensor: ...

    def select_top_rows(
        self, sites: SparseIndices, priority: Tensor, is_eligible: Tensor, max_count: int
    ) -> Tensor: ...

    def gather_rows(self, values: Tensor, index: Tensor, fill: float) -> Tensor:
        """Return the rows of (B, M, ...) `values` at a (B, K) `index`."""

    def downsample_indices(self, sites: SparseIndices, window: ConvGeometry, capacity: int | None) -> SparseIndices: ...

    def build_neighbor_table(self, inputs: SparseIndices, outputs: SparseIndices, window: ConvGeometry) -> Tensor: ...

    def build_reverse_table(self, table: Tensor, input_count: int) -> Tensor: ...

    def pack_weight(self, weight: Tensor) -> Tensor: ...

    def select_compute_dtype(self, features: Tensor) -> torch.dtype:
        """Return the dtype in which the differentiable convolution multiplies `features`."""

    def run_conv(self, features: Tensor, table: Tensor, packed: Any, bias: Tensor | None) -> Tensor:
        """Return the sparse convolution; with a `bias`, the ReLU of their sum."""

    def compute_weight_gradient(self, features: Tensor, table: Tensor, gradient: Tensor) -> Tensor:
        """Return the float32 (kernel volume, in, out) gradient of `run_conv`'s weight."""

    def run_linear(self, features: Tensor, packed: Tensor, bias: Tensor | None) -> Tensor: ...

    @property
    def BevConv(self) -> Callable[[Tensor, Tensor, int], Callable[[BevMap], BevMap]]: ...

    def sample_farthest_points(self, points: PointSet, count: int) -> Tensor: ...

    def search_cubes(self, sources: PointSet, queries: Tensor, search: CubeSearch, cell_offsets: Tensor) -> Tensor: ...

    def ball_query(
        self, sources: PointSet, queries: Tensor, radii: Sequence[float], counts: Sequence[int]
    ) -> list[Tensor]: ...

    def run_pool(
        self, xyz: Tensor, projected: Tensor, queries: Queries, balls: Tensor, weights: PoolWeights
    ) -> Tensor: ...

    def find_containing_boxes(self, points: PointSet, boxes: Tensor, margin: float) -> Tensor: ...

    def compute_overlaps(self, first: Tensor, second: Tensor, metric: OverlapMetric) -> Tensor:
        """Return `metric` for each pair of (B, M, 7) and (B, N, 7) boxes: (B, M, N)."""

    def run_nms(self, boxes: Tensor, valid: Tensor, threshold: float, max_kept: int) -> Tensor: ...

    def launch_on_side_stream(self, work: Callable[[], T], like: Tensor) -> Callable[[], T]: ...


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Run the "cpu" or "cuda" kernels wherever the tensors are, as Triton's interpreter needs."""
    token = _backend_override.set(name)
    try:
        yield
    finally:
        _backend_override.reset(token)


@cache
def _import_backend(name: str) -> Backend:
    """Import on first use, so that CPU use never imports Triton."""
    if name == "cpu":
        from . import cpu

        return cpu
    if name == "cuda":
        from . import cuda

        return cuda
    raise ValueError(f"the device type must be 'cpu' or 'cuda', not '{name}'")


def get_backend(tensor: Tensor) -> Backend:
    return _import_backend(_backend_override.get() or tensor.device.type)
