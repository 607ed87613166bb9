"""PV-RCNN++'s VectorPool aggregation: each cell of a cube around a query has its own linear layer.

The layers stay in float32, because their inputs include coordinates.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from .. import ops
from ..model_config import CubeConfig, VectorPoolConfig
from ..ops.layout import CubeSearch, PointSet, Queries
from .layers import Constant, UnfusedLinearBnRelu, make_unfused_mlp

_MAX_NEIGHBOR_COUNT = 1000  # the size of a buffer in OpenPCDet's kernel
_SEARCH_FACTOR = 2  # interpolation searches a cube of this many times the size
_EPSILON = 1e-8
_CHUNK_SIZE = 4096  # queries at a time in inference, which bounds the memory


class GroupedLinearBnRelu(UnfusedLinearBnRelu):
    def __init__(self, in_channels: int, out_channels: int, group_count: int) -> None:
        super().__init__(in_channels, group_count * out_channels)

    def forward(self, groups: Tensor) -> Tensor:
        """Map (N, groups, in) to (N, groups * out)."""
        weight = self.weight.unflatten(1, (groups.shape[1], -1))
        return self.apply_bn_relu(torch.einsum("ngi,igo->ngo", groups, weight).flatten(1))


class CubeBranch(nn.Module):
    def __init__(self, pool: VectorPoolConfig, cube: CubeConfig) -> None:
        super().__init__()
        steps = [((2 * torch.arange(count).double() + 1) / count - 1) * cube.half_width for count in cube.cell_counts]
        self.cell_offsets = Constant(torch.cartesian_prod(*steps))
        if pool.interpolate:
            max_count = min(cube.max_count or _MAX_NEIGHBOR_COUNT, _MAX_NEIGHBOR_COUNT)
            self.search = CubeSearch(cube.cell_counts, _SEARCH_FACTOR * cube.half_width, max_count, True)
        else:
            self.search = CubeSearch(cube.cell_counts, cube.half_width, 0, False)
        cell_count = math.prod(cube.cell_counts)
        self.cells = GroupedLinearBnRelu(pool.cell_channels, pool.cell_width, cell_count)
        self.mlp = make_unfused_mlp([cell_count * pool.cell_width, *cube.widths])

    def forward(self, sources: PointSet, features: Tensor, queries: Tensor) -> Tensor:
        rows = ops.search_cubes(sources, queries, self.search, self.cell_offsets.value).long()
        xyz = functional.pad(sources.xyz, (0, 0, 0, 1))  # row -1 reads the padding
        features = functional.pad(features, (0, 0, 0, 1))
        gather_cells = self._interpolate_cells if self.search.is_nearest else self._gather_first_sources
        chunk_size = len(rows) if self.training else _CHUNK_SIZE
        chunks = zip(queries.nan_to_num().view(-1, 1, 3).split(chunk_size), rows.split(chunk_size), strict=True)
        return torch.cat([self.mlp(self.cells(gather_cells(xyz, features, *chunk))) for chunk in chunks])

    def _interpolate_cells(self, xyz: Tensor, features: Tensor, queries: Tensor, rows: Tensor) -> Tensor:
        """Return the inverse-distance mean of the three nearest sources, then their offsets: (Q, cells, C + 9)."""
        rows = torch.where(rows < 0, rows[..., :1], rows)
        offsets = (queries + self.cell_offsets.value)[:, :, None] - xyz[rows]  # (Q, cells, 3 sources, 3)
        weights = 1 / (offsets.norm(dim=3) + _EPSILON)
        weights = weights / weights.sum(2, keepdim=True)
        means = functional.embedding_bag(
            rows.view(-1, 3) % len(features), features, mode="sum", per_sample_weights=weights.view(-1, 3)
        )
        return torch.cat([means.view(*rows.shape[:2], -1), offsets.flatten(2) * (rows[..., :1] >= 0)], 2)

    def _gather_first_sources(self, xyz: Tensor, features: Tensor, queries: Tensor, rows: Tensor) -> Tensor:
        """Return the offset and the features of each cell's first source: (Q, cells, 3 + C)."""
        return torch.cat([(xyz[rows[..., 0]] - queries) * (rows >= 0), features[rows[..., 0]]], 2)


class VectorPool(nn.Module):
    def __init__(self, config: VectorPoolConfig) -> None:
        super().__init__()
        self.config = config
        self.branches = nn.ModuleList(CubeBranch(config, cube) for cube in config.cubes)
        self.mlp = make_unfused_mlp([3 + sum(cube.widths[-1] for cube in config.cubes), *config.widths])
        self.out_channels = config.widths[-1]

    def forward(self, sources: PointSet, features: Tensor, queries: Queries) -> Tensor:
        config = self.config
        reduced = features[:, : config.in_channels].float().unflatten(1, (-1, config.reduced_channels)).sum(1)
        parts = [branch(sources, reduced, queries.xyz) for branch in self.branches]
        return self.mlp(torch.cat([queries.xyz.nan_to_num().flatten(0, 1), *parts], 1))  # (B * Q, C)
