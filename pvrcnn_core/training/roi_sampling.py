"""Chooses the proposals that the second stage trains on, and matches them to labels."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from .. import ops
from ..network.selection import ScoredBoxes
from ..utils.types import Array
from .augmentation import IGNORE
from .batches import Batch
from .recipe import Recipe

_BACKGROUND_IOU = 0.1  # a proposal with less overlaps no label
_JITTER = (0.08, 0.08, 0.05, 0.07, 0.05, 0.05, 0.06)  # meters, then log size, then radians


class RoiTargets(NamedTuple):
    rois: ScoredBoxes  # (B, R)
    iou: Tensor  # (B, R): with the best box of the RoI's own class
    boxes: Tensor  # (B, R, 7): that box
    supervision: Tensor  # (B, R): its flags


def select_false_proposals(iou: Array, count: int) -> Array:
    """Return the indices of the first `count` proposals that overlap no label, padded with -1."""
    indices = np.flatnonzero(iou < _BACKGROUND_IOU)[:count]
    return np.pad(indices, (0, count - len(indices)), constant_values=-1)


def draw_balanced_rois(iou: Array, recipe: Recipe, rng: Generator) -> Array:
    """Return indices of foreground, then of hard and easy background in the ratio 4 to 1."""
    foreground = np.flatnonzero(iou >= recipe.foreground_iou)
    hard = np.flatnonzero((iou >= _BACKGROUND_IOU) & (iou < recipe.foreground_iou))
    easy = np.flatnonzero(iou < _BACKGROUND_IOU)
    if not len(hard) + len(easy):
        return rng.choice(foreground, recipe.rois) if len(foreground) else np.full(recipe.rois, -1)
    foreground = rng.permutation(foreground)[: round(recipe.rois * recipe.foreground_share)]
    background_count = recipe.rois - len(foreground)
    hard_count = min(int(0.8 * background_count), len(hard)) if len(easy) else background_count
    return np.concatenate([foreground, rng.choice(hard, hard_count), rng.choice(easy, background_count - hard_count)])


def _jitter_boxes(boxes: Tensor) -> Tensor:
    """Perturb half of the boxes, since proposals are less accurate on unseen sensors than on training data."""
    noise = torch.randn_like(boxes) * boxes.new_tensor(_JITTER) * (torch.rand_like(boxes[..., :1]) < 0.5)
    return torch.cat(
        [boxes[..., :3] + noise[..., :3], boxes[..., 3:6] * noise[..., 3:6].exp(), boxes[..., 6:] + noise[..., 6:]], -1
    )


@torch.no_grad()
def sample_rois(proposals: ScoredBoxes, batch: Batch, recipe: Recipe, rng: Generator) -> RoiTargets:
    if recipe.confidence_target == "match":
        proposals = proposals._replace(boxes=_jitter_boxes(proposals.boxes))
    overlaps = ops.compute_box_iou(proposals.boxes, batch.boxes)  # (B, proposals, M)
    iou, best = (overlaps * (proposals.labels[..., None] == batch.labels[:, None])).max(2)
    ignored_iou = (overlaps * (batch.labels == IGNORE)[:, None]).amax(2)
    is_known = batch.labeled_classes.gather(1, proposals.labels) | (overlaps.amax(2) >= _BACKGROUND_IOU)
    is_usable = proposals.valid & is_known & (ignored_iou <= iou.clamp(min=_BACKGROUND_IOU / 2))
    if recipe.confidence_target == "match":  # weighted sampling without replacement, by exponential keys
        keys = torch.where(is_usable, proposals.scores / torch.empty_like(iou).exponential_(), -1)
        keys, index = keys.topk(min(recipe.rois, keys.shape[1]))
        index = torch.where(keys >= 0, index, -1)
    else:
        rows = [
            np.concatenate([draw_balanced_rois(row, recipe, rng), select_false_proposals(row, recipe.false_rois)])
            for row in torch.where(is_usable, iou, torch.nan).cpu().numpy()
        ]
        index = torch.from_numpy(np.stack(rows)).to(iou.device)
    best = best.gather(1, index.clamp(min=0))
    boxes = batch.boxes.nan_to_num().gather(1, best[..., None].expand(-1, -1, 7))
    supervision = batch.supervision.gather(1, best)
    return RoiTargets(proposals.gather_rows(index), iou.gather(1, index.clamp(min=0)), boxes, supervision)
