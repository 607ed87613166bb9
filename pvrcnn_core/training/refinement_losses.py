"""Losses of the keypoints and of the second stage."""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn import functional

from .. import ops
from ..geometry.boxes import wrap_angle
from ..network.keypoints import Keypoints
from ..network.roi_head import Refinement
from ..ops.boxes import compute_corners, encode_residuals, move_to_origin, to_local_frame
from ..ops.layout import PointSet
from .augmentation import IGNORE
from .batches import Batch
from .losses import complete_label_boxes, compute_focal_loss, compute_huber_loss
from .recipe import Recipe
from .roi_sampling import RoiTargets

_MIN_MATCH_SCORE = 0.65  # a matching box's target rises from this to 1 with its IoU
_MATCH_DISTANCE = 0.3  # meters, plus `_MATCH_DISTANCE_PER_LENGTH` times the label's length
_MATCH_DISTANCE_PER_LENGTH = 0.16


def compute_keypoint_loss(keypoints: Keypoints, batch: Batch) -> Tensor:
    points = PointSet.from_batch(keypoints.xyz)
    learned_boxes = torch.where(batch.labels[..., None] == IGNORE, torch.nan, batch.boxes)
    is_inside = ops.find_containing_boxes(points, learned_boxes) >= 0
    is_near = ops.find_containing_boxes(points, batch.boxes, 0.1) >= 0
    has_loss = (is_inside | ~is_near) & points.xyz[:, 0].isfinite()
    losses = compute_focal_loss(keypoints.logits[:, 0], is_inside.float())
    return (losses * has_loss).sum() / is_inside.sum().clamp(min=1)


def _scale_iou(iou: Tensor) -> Tensor:
    return (2 * iou - 0.5).clamp(0, 1)


@torch.no_grad()
def _compute_match_targets(boxes: Tensor, truth: Tensor, has_label: Tensor) -> Tensor:
    """Return 0 for a box far from its label's center, and otherwise a score that rises with its IoU."""
    distance = (boxes[..., :2] - truth[..., :2]).norm(dim=-1)
    match = (2 - 1.5 * distance / (_MATCH_DISTANCE + _MATCH_DISTANCE_PER_LENGTH * truth[..., 3])).clamp(0, 1)
    quality = _scale_iou(ops.compute_paired_box_iou(boxes, truth))
    return has_label * match * (_MIN_MATCH_SCORE + (1 - _MIN_MATCH_SCORE) * quality)


def compute_refinement_loss(refined: Refinement, targets: RoiTargets, recipe: Recipe) -> Tensor:
    valid = targets.rois.valid
    truth = complete_label_boxes(targets.boxes, targets.supervision, refined.boxes)
    if recipe.confidence_target == "match":
        scores = _compute_match_targets(refined.boxes, truth, targets.iou > 0)
    else:
        scores = _scale_iou(targets.iou)
    confidence = (functional.binary_cross_entropy_with_logits(refined.logits, scores, reduction="none") * valid).sum()

    foreground = (valid & (targets.iou > recipe.foreground_iou)).nonzero(as_tuple=True)
    rois = targets.rois.boxes[foreground]
    truth = truth[foreground]
    local = to_local_frame(truth, rois)
    local[:, 6] = wrap_angle(local[:, 6], math.pi)
    errors = refined.residuals[foreground] - encode_residuals(local, move_to_origin(rois))
    corners = compute_corners(refined.boxes[foreground])
    true_corners = compute_corners(truth)
    reversed_corners = true_corners.unflatten(1, (2, 4)).roll(2, 2).flatten(1, 2)
    distances = (corners - true_corners).norm(dim=2).minimum((corners - reversed_corners).norm(dim=2))
    # The paper's transition point leaves little gradient for the last centimeters, which a small jitter is about.
    corner_beta = 0.1 if recipe.confidence_target == "match" else 1.0
    regression = compute_huber_loss(errors, 1 / 9).sum() + compute_huber_loss(distances, corner_beta).mean(1).sum()
    return confidence / valid.sum().clamp(min=1) + regression / max(len(rois), 1)
