"""Scored boxes in buffers of fixed size, and the selection of rows and boxes by rank and by NMS."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from .. import ops
from ..model_config import SelectionConfig


class ScoredBoxes(NamedTuple):
    boxes: Tensor  # (B, M, 7)
    scores: Tensor  # (B, M) in 0..1
    labels: Tensor  # (B, M) int64, from 0
    valid: Tensor  # (B, M) bool

    def gather_rows(self, index: Tensor) -> ScoredBoxes:
        """Return the rows at the (B, K) `index`. An index of -1 gives an invalid row of zeros."""
        return ScoredBoxes(*(ops.gather_rows(values, index, batched=True) for values in self))

    def get_valid_boxes(self) -> Tensor:
        """Return the boxes, with NaN in invalid rows."""
        return torch.where(self.valid[..., None], self.boxes, torch.nan)


def select_boxes(ranked: ScoredBoxes, config: SelectionConfig) -> ScoredBoxes:
    """Apply NMS to boxes that are sorted by descending score."""
    valid = ranked.valid & (ranked.scores >= config.min_score)
    boxes = ranked.boxes if config.rotated else functional.pad(ranked.boxes[..., :6], (0, 1))
    return ranked.gather_rows(ops.run_nms(boxes, valid, config.iou, min(config.keep, valid.shape[1])))


def get_cutoff_scores(ranked: ScoredBoxes, max_count: int) -> Tensor:
    """Return the (B,) score of each sample's last box if it has `max_count` boxes, and otherwise 0."""
    return ranked.scores[:, -1] * ranked.valid[:, -1] * (ranked.valid.shape[1] >= max_count)


def rank_boxes(boxes: ScoredBoxes, config: SelectionConfig) -> ScoredBoxes:
    order = torch.where(boxes.valid, boxes.scores, -1).argsort(dim=1, descending=True, stable=True)
    return boxes.gather_rows(order[:, : config.candidates])
