"""The 2D backbone on occupied bird's-eye-view cells only: a U-Net of submanifold convolutions."""

from __future__ import annotations

from torch import nn

from .. import ops
from ..model_config import NetworkConfig
from ..ops.layout import ConvGeometry
from .layers import BACKBONE_NORM, LinearBnRelu, Rulebook, SparseConvBnRelu
from .voxel_backbone import Level

_SUBMANIFOLD = ConvGeometry((1, 3, 3), (1, 1, 1), (0, 1, 1))
_STRIDED = ConvGeometry((1, 2, 2), (1, 2, 2), (0, 0, 0))


class SparseBevBackbone(nn.Module):
    """Block i works at 1 / 2^i of the resolution. Its output is upsampled, added to block i - 1's and merged."""

    def __init__(self, config: NetworkConfig, in_channels: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList()
        self.ups = nn.ModuleList()
        self.merges = nn.ModuleList()
        for index, (width, depth) in enumerate(zip(config.bev_widths, config.bev_depths, strict=True)):
            entry = SparseConvBnRelu(in_channels, width, (_STRIDED if index else _SUBMANIFOLD).kernel_volume)
            rest = (SparseConvBnRelu(width, width, _SUBMANIFOLD.kernel_volume) for _ in range(depth - 1))
            self.blocks.append(nn.ModuleList([entry, *rest]))
            if index:
                self.ups.append(SparseConvBnRelu(width, in_channels, _STRIDED.kernel_volume))
                self.merges.append(SparseConvBnRelu(in_channels, in_channels, _SUBMANIFOLD.kernel_volume))
            in_channels = width
        self.output = LinearBnRelu(config.bev_widths[0], config.bev_output, 1, 1, **BACKBONE_NORM)
        self.out_channels = config.bev_output

    def forward(self, bev: Level) -> Level:
        # A 2x2 kernel with stride 2 never adds rows, so the input's capacity suffices for every block.
        capacity = None if bev.sites.required_count is None else len(bev.sites.keys)
        features = bev.features
        submanifold = entry = Rulebook.from_indices(bev.sites, bev.sites, _SUBMANIFOLD)
        skips = []
        for block_index, block in enumerate(self.blocks):
            assert isinstance(block, nn.ModuleList)
            if block_index:
                sites = ops.downsample_indices(entry.outputs, _STRIDED, capacity)
                entry = Rulebook.from_indices(entry.outputs, sites, _STRIDED)
                skips.append((features, submanifold, entry))
                submanifold = Rulebook.from_indices(sites, sites, _SUBMANIFOLD)
            for layer_index, layer in enumerate(block):
                features = layer(features, submanifold if layer_index else entry)
        for up, merge, (skip, submanifold, strided) in reversed([*zip(self.ups, self.merges, skips, strict=True)]):
            features = merge(skip + up(features, strided.transpose_table()), submanifold)
        return Level(bev.sites, self.output(features))
