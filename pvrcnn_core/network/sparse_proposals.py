"""The first stage's head for a sparse bird's-eye view."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from .. import ops
from ..model_config import NetworkConfig, SelectionConfig
from .layers import Constant, OutputLinear, scale_vector
from .proposals import CenterHead, initialize_head
from .selection import ScoredBoxes, select_boxes
from .voxel_backbone import Level


class SparseCenterHead(nn.Module):
    """Each occupied cell proposes the box of the object that it lies on, since an object's center is often empty.

    Boxes are encoded as in `CenterHead`, against the class's anchor at the cell's center.
    """

    def __init__(self, config: NetworkConfig, in_channels: int) -> None:
        super().__init__()
        self.class_count = len(config.classes)
        self.lower = config.lower
        self.cell_size = scale_vector(config.voxel_size, config.bev_stride)
        self.shapes = Constant([[object_class.z, *object_class.size, 0] for object_class in config.classes])
        self.classify = OutputLinear(in_channels, self.class_count)
        self.regress = OutputLinear(in_channels, self.class_count * CenterHead.VALUE_COUNT)
        initialize_head(self.classify, self.regress)
        nn.init.zeros_(self.regress.bias)

    def compute_cell_centers(self, bev: Level) -> Tensor:
        return ops.compute_cell_centers(bev.sites, self.lower, self.cell_size)[:, :2]  # (N, 2)

    def make_anchors(self, cell_centers: Tensor, labels: Tensor) -> Tensor:
        return torch.cat([cell_centers, self.shapes.value[labels]], 1)  # (N, 7)

    def regress_values(self, features: Tensor, labels: Tensor) -> Tensor:
        """Return each row's encoded box for the class in `labels`."""
        values = self.regress(features).unflatten(1, (self.class_count, CenterHead.VALUE_COUNT))
        return values.gather(1, labels[:, None, None].expand(-1, 1, CenterHead.VALUE_COUNT))[:, 0]

    @torch.no_grad()
    def forward(self, bev: Level, config: SelectionConfig, *, apply_nms: bool = True) -> ScoredBoxes:
        """Return the proposals, or without `apply_nms` the candidates, sorted by descending score."""
        scores, labels = self.classify(bev.features).sigmoid().max(1)
        rows = ops.select_top_rows(bev.sites, scores, scores >= config.min_score, config.candidates)
        scores, labels, features, cell_centers = (
            ops.gather_rows(values, rows.flatten())
            for values in (scores, labels, bev.features, self.compute_cell_centers(bev))
        )
        values = self.regress_values(features, labels)
        boxes = CenterHead.decode_boxes(values, self.make_anchors(cell_centers, labels)).view(*rows.shape, 7)
        valid = (rows >= 0) & boxes.isfinite().all(2)
        candidates = ScoredBoxes(boxes, scores.view_as(rows), labels.view_as(rows), valid)
        return select_boxes(candidates, config) if apply_nms else candidates
