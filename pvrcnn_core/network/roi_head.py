"""The second stage: RoI grid pooling, confidence and box refinement."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..model_config import NetworkConfig
from ..ops.boxes import compute_box_points, decode_residuals, from_local_frame, move_to_origin
from ..ops.layout import PointSet, Queries
from .keypoints import Keypoints
from .layers import Constant, LinearBnRelu, OutputLinear
from .set_abstraction import make_pool

_DESCRIPTION_CHANNELS = 5


class Refinement(NamedTuple):
    logits: Tensor  # (B, R)
    residuals: Tensor  # (B, R, 7)
    boxes: Tensor  # (B, R, 7)


def _describe_rois(rois: Tensor, sensor_origins: Tensor | None) -> Tensor:
    """Return each RoI's log size, and the cosine and sine of its aspect angle from the nearest sensor: (B * R, 5)."""
    ray = rois[..., :2]
    if sensor_origins is not None:
        rays = ray[:, :, None] - sensor_origins[:, None]  # (B, R, S, 2)
        nearest = rays.square().sum(3, keepdim=True).argmin(2, keepdim=True)
        ray = rays.gather(2, nearest.expand(-1, -1, 1, 2))[:, :, 0]
    aspect = torch.atan2(ray[..., 1:], ray[..., :1]) - rois[..., 6:]
    return torch.cat([rois[..., 3:6].clamp(min=0.1).log(), aspect.cos(), aspect.sin()], 2).flatten(0, 1)


class RoiHead(nn.Module):
    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        width = config.roi_width
        steps = (torch.arange(config.grid_size) + 0.5) / config.grid_size - 0.5
        self.roi_frame = config.roi_frame
        self.grid = Constant(torch.cartesian_prod(steps, steps, steps))
        self.pool = make_pool(config.keypoint_width, config.grid_balls, config.grid_vector_pool)

        def make_mlp(in_channels: int, depth: int, *output: nn.Module) -> nn.Sequential:
            first = LinearBnRelu(in_channels, width)
            others = [LinearBnRelu(width, width) for _ in range(depth - 1)]
            return nn.Sequential(first, nn.Dropout(config.dropout), *others, *output)

        shared_depth, confidence_depth, refine_depth = config.roi_depths
        self.shared = make_mlp(config.grid_size**3 * self.pool.out_channels, shared_depth)
        self.describe = LinearBnRelu(_DESCRIPTION_CHANNELS, width) if config.roi_frame else None
        self.confidence = make_mlp(width, confidence_depth, OutputLinear(width, 1))
        residual_output = OutputLinear(width, 7)
        self.refine = make_mlp(width, refine_depth, residual_output)
        for module in self.modules():
            if isinstance(module, LinearBnRelu | OutputLinear):
                nn.init.xavier_normal_(module.weight)
            if isinstance(module, OutputLinear):
                nn.init.zeros_(module.bias)
        nn.init.normal_(residual_output.weight, std=0.001)

    def forward(self, keypoints: Keypoints, rois: Tensor, sensor_origins: Tensor | None) -> Refinement:
        batch_size, roi_count, _ = rois.shape
        grid = compute_box_points(self.grid.value, rois)  # (B, R, G, 3)
        queries = Queries(grid.flatten(1, 2))
        if self.roi_frame:
            yaw = rois[..., 6:]
            heading = torch.cat([yaw.cos(), yaw.sin()], 2)[:, :, None].expand(-1, -1, grid.shape[2], -1)
            queries = queries._replace(heading=heading.flatten(1, 2))
        weighted = keypoints.features * keypoints.logits.sigmoid().to(keypoints.features.dtype)
        pooled = self.pool(PointSet.from_batch(keypoints.xyz), weighted, queries)
        shared = self.shared(pooled.view(batch_size * roi_count, -1))
        if self.describe is not None:
            shared = shared + self.describe(_describe_rois(rois, sensor_origins))
        residuals = self.refine(shared).view(batch_size, roi_count, 7)
        boxes = from_local_frame(decode_residuals(residuals, move_to_origin(rois)), rois)
        return Refinement(self.confidence(shared).view(batch_size, roi_count), residuals, boxes)
