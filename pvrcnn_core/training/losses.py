"""Loss terms that both stages use."""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn import functional

from ..geometry.boxes import wrap_angle
from .recipe import Supervision


def compute_focal_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Return the sigmoid focal loss of each element, with alpha 0.25 and gamma 2."""
    return (0.75 - 0.5 * targets) * compute_quality_focal_loss(logits, targets)


def compute_quality_focal_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Return (sigmoid(logit) - target)^2 times the cross entropy, for each element (Li et al. 2020)."""
    entropy = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    return (logits.sigmoid() - targets) ** 2 * entropy


def compute_huber_loss(errors: Tensor, beta: float) -> Tensor:
    return functional.smooth_l1_loss(errors, torch.zeros_like(errors), reduction="none", beta=beta)


def complete_label_boxes(label_boxes: Tensor, supervision: Tensor, predicted: Tensor) -> Tensor:
    """Replace the unsupervised components of (..., 7) `label_boxes` by those `predicted`, so they add no loss."""
    predicted = predicted.detach()
    has_size, has_axis, has_heading = (
        (supervision & int(flag) > 0)[..., None] for flag in (Supervision.SIZE, Supervision.AXIS, Supervision.HEADING)
    )
    size = torch.where(has_size, label_boxes[..., 3:6], predicted[..., 3:6])
    nearest_axis = predicted[..., 6:] + has_axis * wrap_angle(label_boxes[..., 6:] - predicted[..., 6:], math.pi)
    return torch.cat([label_boxes[..., :3], size, torch.where(has_heading, label_boxes[..., 6:], nearest_axis)], -1)
