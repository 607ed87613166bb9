"""CenterPoint's head, as in PV-RCNN++: a heatmap of object centers, and a convolutional branch for each box value."""

from __future__ import annotations

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..model_config import NetworkConfig, SelectionConfig
from ..ops.layout import BevMap
from .bev_backbone import BevFeatures
from .layers import BevConvBnRelu, Constant, OutputLinear
from .selection import ScoredBoxes, select_boxes

BOX_BRANCH_CHANNELS = (2, 1, 3, 2)  # the center's offset in cells, z, log size, and the yaw's cosine and sine
_KERNEL_SIZE = 3


class OutputConv(OutputLinear):
    """A padded 3x3 convolution with few outputs: one product for all kernel offsets, then their shifted sum."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, _KERNEL_SIZE**2 * out_channels, bias=False)
        self.output_bias = nn.Parameter(torch.zeros(out_channels))

    def forward(self, bev: BevMap) -> Tensor:  # type: ignore[override]
        batch_size, height, width = bev.index.shape
        products = super().forward(bev.rows)[bev.index].view(batch_size, height, width, _KERNEL_SIZE**2, -1)
        products = functional.pad(products, (0, 0, 0, 0, 1, 1, 1, 1))
        total: Tensor = self.output_bias
        for index, (y, x) in enumerate(itertools.product(range(_KERNEL_SIZE), repeat=2)):
            total = total + products[:, y : y + height, x : x + width, index]
        return total.flatten(1, 2)  # (B, H * W, out)


class HeatmapHead(nn.Module):
    def __init__(self, config: NetworkConfig, in_channels: int) -> None:
        super().__init__()
        width = config.heatmap.width
        self.bev_shape = config.bev_shape
        self.grid_frame = Constant([config.lower[:2], [size * config.bev_stride for size in config.voxel_size[:2]]])
        self.center_bounds = Constant(config.heatmap.center_bounds or [config.lower, config.upper])
        self.shared = BevConvBnRelu(in_channels, width)
        self.branches = nn.ModuleList(
            nn.Sequential(*(BevConvBnRelu(width, width) for _ in range(depth - 1)), OutputConv(width, out_channels))
            for depth, out_channels in zip(
                config.heatmap.depths, (len(config.classes), *BOX_BRANCH_CHANNELS), strict=True
            )
        )

    def _stack_features(self, bev: BevFeatures) -> BevMap:
        """Give every cell its own row. Row 0 is the zero row of an empty scene, which the fused convolution needs."""
        cells = torch.arange(bev.index[0].numel(), device=bev.index[0].device)
        index = (cells + 1).view(-1, *self.bev_shape)
        return BevMap(functional.pad(bev.gather_cells(cells), (0, 0, 1, 0)), index, torch.zeros_like(index[0]))

    @torch.no_grad()
    def forward(self, bev: BevFeatures, config: SelectionConfig, *, apply_nms: bool = True) -> ScoredBoxes:
        """Return the proposals, or without `apply_nms` the candidates, sorted by descending score."""
        shared = self.shared(self._stack_features(bev))
        heatmap, *box_maps = (branch(shared) for branch in self.branches)
        class_count = heatmap.shape[2]
        logits, index = heatmap.flatten(1).topk(min(config.candidates, heatmap[0].numel()))
        cells = index // class_count
        offset, z, log_size, heading = (
            values.gather(1, cells[..., None].expand(-1, -1, values.shape[2])) for values in box_maps
        )
        lower, cell_size = self.grid_frame.value
        xy = (torch.stack([cells % self.bev_shape[1], cells // self.bev_shape[1]], 2) + offset) * cell_size + lower
        boxes = torch.cat([xy, z, log_size.exp(), torch.atan2(heading[..., 1:], heading[..., :1])], 2)
        min_center, max_center = self.center_bounds.value
        valid = ((boxes[..., :3] >= min_center) & (boxes[..., :3] <= max_center)).all(2) & boxes.isfinite().all(2)
        candidates = ScoredBoxes(boxes, logits.sigmoid(), index % class_count, valid)
        return select_boxes(candidates, config) if apply_nms else candidates
