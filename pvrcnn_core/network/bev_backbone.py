"""The 2D backbone over the bird's-eye view."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..model_config import NetworkConfig
from ..ops.layout import BevMap
from .layers import BACKBONE_NORM, BevConvBnRelu, LinearBnRelu


class BevFeatures(NamedTuple):
    """Each block's output at full resolution. Their channels are never stacked for all cells."""

    rows: list[Tensor]  # (R, C) each
    index: list[Tensor]  # type: ignore[assignment]  # (B, H * W) each

    def gather_cells(self, cells: Tensor) -> Tensor:
        """Return all channels at `cells`, which are flat indices into (B, H, W): (cells, blocks * C)."""
        parts = zip(self.rows, self.index, strict=True)
        return torch.cat([rows.index_select(0, index.flatten()[cells]) for rows, index in parts], 1)

    def apply_linear(self, layer: nn.Linear) -> Tensor:
        """Apply `layer` at every cell: float32 (B, H * W, out)."""
        total: Tensor = layer.bias
        for rows, index, weight in zip(self.rows, self.index, layer.weight.chunk(len(self.rows), 1), strict=True):
            part = functional.linear(rows, weight.to(rows.dtype)).float()
            total = total + part.index_select(0, index.flatten())
        return total.view(*self.index[0].shape, -1)


class BevBackbone(nn.Module):
    def __init__(self, config: NetworkConfig, in_channels: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList()
        self.ups = nn.ModuleList()
        for i, (width, depth) in enumerate(zip(config.bev_widths, config.bev_depths, strict=True)):
            rest = (BevConvBnRelu(width, width) for _ in range(depth - 1))
            self.blocks.append(nn.Sequential(BevConvBnRelu(in_channels, width, 2 if i else 1), *rest))
            # A transposed convolution whose kernel equals its stride is a linear map to 4^i cells.
            self.ups.append(LinearBnRelu(width, config.bev_output, 1, 4**i, **BACKBONE_NORM))
            in_channels = width
        self.out_channels = config.bev_output * len(self.blocks)

    def forward(self, bev: BevMap) -> BevFeatures:
        features = BevFeatures([], [])
        for i, (block, up) in enumerate(zip(self.blocks, self.ups, strict=True)):
            bev = block(bev)
            subcell_index = torch.arange(4**i, device=bev.index.device).view(2**i, 1, 2**i)
            features.rows.append(up(bev.rows))
            features.index.append((bev.index[:, :, None, :, None] * 4**i + subcell_index).flatten(1))
        return features
