"""The first stage's dense heads: every BEV cell scores its anchors, and the best become proposals."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn

from ..model_config import DirectionConfig, NetworkConfig, SelectionConfig
from ..ops.boxes import decode_residuals
from .bev_backbone import BevFeatures
from .layers import Constant, OutputLinear
from .selection import ScoredBoxes, select_boxes

DIRECTION_OFFSET = DirectionConfig().offset
_BOX_VALUE_COUNT = 7


def initialize_head(classify: nn.Linear, regress: nn.Linear) -> None:
    """Start with scores of 0.01, as the focal loss needs, and with boxes near their anchors."""
    nn.init.constant_(classify.bias, -math.log(99))
    nn.init.normal_(regress.weight, std=0.001)


class ProposalHead(nn.Module):
    """Anchor `cell * slots + slot` is the slot's (z, l, w, h, yaw) from `shapes`, placed at the cell."""

    def __init__(
        self, in_channels: int, xs: Tensor, ys: Tensor, shapes: list[list[float]], logit_count: int, value_count: int
    ) -> None:
        super().__init__()
        self.slots = len(shapes)
        self.cells = Constant(torch.cartesian_prod(ys, xs).flip(1))
        self.shapes = Constant(shapes)
        self.classify = OutputLinear(in_channels, logit_count)
        self.regress = OutputLinear(in_channels, self.slots * value_count)
        initialize_head(self.classify, self.regress)

    def get_anchors(self, index: Tensor) -> Tensor:
        """Return the (..., 7) boxes of the anchors at `index`."""
        return torch.cat([self.cells.value[index // self.slots], self.shapes.value[index % self.slots]], -1)

    def compute_outputs(self, layer: nn.Module, bev: BevFeatures, batch_index: Tensor, index: Tensor) -> Tensor:
        """Evaluate `layer` for the anchors at `index` only: (anchors, values)."""
        values = layer(bev.gather_cells(batch_index * len(self.cells.value) + index // self.slots))
        return values.unflatten(1, (self.slots, -1))[torch.arange(len(index), device=index.device), index % self.slots]

    def find_best_anchors(self, bev: BevFeatures, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return the logit, anchor index and label of the `count` best candidates: (B, count) each."""
        raise NotImplementedError

    def predict_boxes(self, bev: BevFeatures, batch_index: Tensor, index: Tensor) -> Tensor:
        """Return the decoded (anchors, 7) boxes of the anchors at `index`."""
        raise NotImplementedError

    @torch.no_grad()
    def forward(self, bev: BevFeatures, config: SelectionConfig, *, apply_nms: bool = True) -> ScoredBoxes:
        """Return the proposals, or without `apply_nms` the candidates, sorted by descending score."""
        logits, index, labels = self.find_best_anchors(bev, config.candidates)
        batch_index = torch.arange(len(index), device=index.device)[:, None].expand_as(index)
        boxes = self.predict_boxes(bev, batch_index.flatten(), index.flatten()).view(*index.shape, 7)
        candidates = ScoredBoxes(boxes, logits.sigmoid(), labels, boxes.isfinite().all(-1))
        return select_boxes(candidates, config) if apply_nms else candidates


def _find_top_rows(logits: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the highest logit, the index and the best class of the top `count` rows of (B, N, classes) `logits`."""
    highest = logits[..., 0]
    for column in logits.unbind(2)[1:]:  # several times faster than amax over so short an axis
        highest = torch.maximum(highest, column)
    top, index = highest.topk(min(count, highest.shape[1]))
    return top, index, logits.gather(1, index[..., None].expand(-1, -1, logits.shape[2])).argmax(2)


def _compute_anchor_positions(config: NetworkConfig, axis: int) -> Tensor:
    count = config.bev_shape[1 - axis]
    lower = config.lower[axis]
    upper = config.upper[axis]
    margin = (upper - lower) / count / 2 if config.center_anchors else 0
    return torch.linspace(lower + margin, upper - margin, count, dtype=torch.float64)


class AnchorHead(ProposalHead):
    """The paper's head: every anchor scores every class, and a classifier chooses its heading."""

    def __init__(self, config: NetworkConfig, in_channels: int) -> None:
        xs = _compute_anchor_positions(config, 0)
        ys = _compute_anchor_positions(config, 1)
        shapes = [[anchor.z, *anchor.size, anchor.yaw] for anchor in config.get_anchors()]
        super().__init__(in_channels, xs, ys, shapes, len(shapes) * len(config.classes), _BOX_VALUE_COUNT)
        self.direction_config = config.direction
        if config.direction.bin_count:
            self.direction = OutputLinear(in_channels, len(shapes) * config.direction.bin_count)

    def compute_logits(self, bev: BevFeatures) -> Tensor:
        return bev.apply_linear(self.classify).unflatten(2, (self.slots, -1)).flatten(1, 2)  # (B, anchors, classes)

    def find_best_anchors(self, bev: BevFeatures, count: int) -> tuple[Tensor, Tensor, Tensor]:
        return _find_top_rows(self.compute_logits(bev), count)

    def predict_boxes(self, bev: BevFeatures, batch_index: Tensor, index: Tensor) -> Tensor:
        boxes = decode_residuals(self.compute_outputs(self.regress, bev, batch_index, index), self.get_anchors(index))
        config = self.direction_config
        if not config.bin_count:
            return boxes
        period = 2 * math.pi / config.bin_count
        start = config.offset - config.limit_offset * period
        bins = self.compute_outputs(self.direction, bev, batch_index, index).argmax(1, keepdim=True)
        return torch.cat([boxes[:, :6], (boxes[:, 6:] - start) % period + start + period * bins], 1)


class CenterHead(ProposalHead):
    """One axis-aligned anchor per class, which favors no heading. A cell proposes its best class.

    Its ten values are the center's offset in meters, the log of size over the anchor's, the axis
    as cosine and sine of twice the yaw, and the heading as cosine and sine of the yaw.
    """

    VALUE_COUNT = 10

    def __init__(self, config: NetworkConfig, in_channels: int) -> None:
        xs, ys = (
            config.lower[axis] + (torch.arange(cell_count) * config.bev_stride + 0.5) * config.voxel_size[axis]
            for axis, cell_count in enumerate(reversed(config.bev_shape))
        )
        shapes = [[object_class.z, *object_class.size, 0] for object_class in config.classes]
        super().__init__(in_channels, xs, ys, shapes, len(config.classes), self.VALUE_COUNT)
        nn.init.zeros_(self.regress.bias)

    def find_best_anchors(self, bev: BevFeatures, count: int) -> tuple[Tensor, Tensor, Tensor]:
        logits, cells, labels = _find_top_rows(bev.apply_linear(self.classify), count)
        return logits, cells * self.slots + labels, labels

    def predict_boxes(self, bev: BevFeatures, batch_index: Tensor, index: Tensor) -> Tensor:
        return self.decode_boxes(self.compute_outputs(self.regress, bev, batch_index, index), self.get_anchors(index))

    @staticmethod
    def decode_boxes(values: Tensor, anchors: Tensor) -> Tensor:
        axis = torch.atan2(values[:, 7:8], values[:, 6:7]) / 2
        is_reversed = axis.cos() * values[:, 8:9] + axis.sin() * values[:, 9:] < 0
        size = anchors[:, 3:6] * values[:, 3:6].exp()
        return torch.cat([anchors[:, :3] + values[:, :3], size, axis + math.pi * is_reversed], 1)

    @staticmethod
    def encode_boxes(boxes: Tensor, anchors: Tensor) -> Tensor:
        yaw = boxes[:, 6:]
        size = (boxes[:, 3:6] / anchors[:, 3:6]).log()
        return torch.cat(
            [boxes[:, :3] - anchors[:, :3], size, (2 * yaw).cos(), (2 * yaw).sin(), yaw.cos(), yaw.sin()], 1
        )
