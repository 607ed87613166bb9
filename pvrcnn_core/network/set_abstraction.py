"""Set abstraction: each query pools a small network's output over the sources in its ball."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from .. import ops
from ..model_config import FUSED_BRANCH_DEPTH, BallQueryConfig, VectorPoolConfig
from ..ops.boxes import rotate_about_z
from ..ops.layout import PointSet, Queries
from .layers import LinearBnRelu, UnfusedLinearBnRelu, make_unfused_mlp
from .vector_pool import VectorPool

_ZERO_ROW_COUNT = 1024  # empty balls read zeros; with one shared row, the gradient's atomic adds would serialize


class AbstractionBranch(nn.Module):
    """The differentiable form, which groups every neighbor. Spare slots repeat the first."""

    def __init__(self, in_channels: int, width: int) -> None:
        super().__init__()
        self.hidden = LinearBnRelu(3 + in_channels, width)
        self.output = LinearBnRelu(width, width)

    def forward(self, xyz: Tensor, features: Tensor, queries: Queries, balls: Tensor) -> Tensor:
        is_occupied = balls[:, :1] >= 0
        zero_rows = len(xyz) + torch.arange(len(balls), device=balls.device)[:, None] % _ZERO_ROW_COUNT
        rows = torch.where(balls >= 0, balls, torch.where(is_occupied, balls[:, :1], zero_rows)).flatten()
        padding = (0, 0, 0, _ZERO_ROW_COUNT)
        neighbors = functional.pad(xyz, padding)[rows].view(*balls.shape, 3)
        offsets = torch.where(is_occupied[..., None], neighbors - queries.xyz.reshape(-1, 1, 3), 0)
        if queries.heading is not None:
            cos, sin = queries.heading.reshape(-1, 1, 2).unbind(2)
            offsets = rotate_about_z(offsets, -torch.atan2(sin, cos))
        hidden = self.first_layer(offsets.view(-1, 3), functional.pad(features, padding), rows)
        return _pool_maximum(self.output(hidden), balls.shape[1])

    def first_layer(self, offsets: Tensor, features: Tensor, rows: Tensor) -> Tensor:
        """The layer is linear, so its feature part is computed once per source instead of once per pair."""
        weight = self.hidden.weight
        projected = (features @ weight[3:]).float().index_select(0, rows)
        return self.hidden.apply_bn_relu(torch.addmm(projected, offsets, weight[:3]))


class DeepAbstractionBranch(AbstractionBranch):
    """A branch of more than two layers. The fused op has two, so inference runs the differentiable form."""

    def __init__(self, in_channels: int, width: int, depth: int) -> None:
        super().__init__(in_channels, width)
        self.hidden = UnfusedLinearBnRelu(3 + in_channels, width)
        self.output = make_unfused_mlp([width] * depth)  # type: ignore[assignment]

    def forward(self, xyz: Tensor, features: Tensor, queries: Queries, balls: Tensor) -> Tensor:
        return super().forward(xyz, features.float(), queries, balls).to(features.dtype)


def _make_branch(in_channels: int, ball: BallQueryConfig) -> AbstractionBranch:
    if ball.depth == FUSED_BRANCH_DEPTH:
        return AbstractionBranch(in_channels, ball.width)
    return DeepAbstractionBranch(in_channels, ball.width, ball.depth)


def _pool_maximum(rows: Tensor, group_size: int) -> Tensor:
    """Return the maximum over each `group_size` rows. Max pooling has a much faster gradient than `amax`."""
    image = rows.view(1, -1, group_size, rows.shape[1]).permute(0, 3, 1, 2)
    return functional.max_pool2d(image, (1, group_size)).permute(0, 2, 3, 1).flatten(0, 2)


class SetAbstraction(nn.Module):
    def __init__(self, in_channels: int, balls: Sequence[BallQueryConfig]) -> None:
        super().__init__()
        self.radii = [ball.radius for ball in balls]
        self.counts = [ball.count for ball in balls]
        self.branches = nn.ModuleList(_make_branch(in_channels, ball) for ball in balls)
        self.out_channels = sum(ball.width for ball in balls)

    def forward(self, sources: PointSet, features: Tensor, queries: Queries) -> Tensor:
        balls_by_branch = ops.ball_query(sources, queries.xyz, self.radii, self.counts)
        pairs = zip(self.branches, balls_by_branch, strict=True)
        pooled = [branch(sources.xyz, features, queries, balls) for branch, balls in pairs]
        return pooled[0] if len(pooled) == 1 else torch.cat(pooled, 1)  # (B * Q, C)


def make_pool(
    in_channels: int, balls: Sequence[BallQueryConfig], vector_pool: VectorPoolConfig | None
) -> SetAbstraction | VectorPool:
    return SetAbstraction(in_channels, balls) if vector_pool is None else VectorPool(vector_pool)
