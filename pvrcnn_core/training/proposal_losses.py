"""Targets and losses of the proposal heads."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from .. import ops
from ..geometry.boxes import wrap_angle
from ..model_config import ObjectClass
from ..network.bev_backbone import BevFeatures
from ..network.keypoints import Scene
from ..network.proposals import DIRECTION_OFFSET, AnchorHead, CenterHead
from ..network.sparse_proposals import SparseCenterHead
from ..network.voxel_backbone import Level
from ..ops.boxes import encode_residuals, rotate_about_z
from ..ops.layout import PointSet
from .augmentation import IGNORE
from .batches import Batch
from .losses import complete_label_boxes, compute_focal_loss, compute_huber_loss, compute_quality_focal_loss

_CENTER_VALUE_WEIGHTS = (1, 1, 1.5, 2, 2, 2, 0.7, 0.7, 0.25, 0.25)  # in the order of `CenterHead.encode_boxes`
_MIN_POSITIVE_SCORE = 0.55  # a positive's target rises from this to 1 with the IoU of its box
_BOX_MARGIN = 0.08  # a voxel this near to a box belongs to its object
_GROUND_CLEARANCE = 0.12  # a voxel less high above a box's floor is ground
_FAR_AWAY = 1e4


def _compute_axis_aligned_iou(first: Tensor, second: Tensor) -> Tensor:
    """Return the ground-plane IoU after turning each box to its nearer axis."""

    def get_bounds(boxes: Tensor) -> tuple[Tensor, Tensor]:
        is_along_x = wrap_angle(boxes[:, 6:], math.pi).abs() < math.pi / 4
        size = torch.where(is_along_x, boxes[:, 3:5], boxes[:, 3:5].flip(1))
        return boxes[:, :2] - size / 2, boxes[:, :2] + size / 2

    first_lower, first_upper = get_bounds(first)
    second_lower, second_upper = get_bounds(second)
    sides = first_upper[:, None].minimum(second_upper) - first_lower[:, None].maximum(second_lower)
    intersection = sides.clamp(min=0).prod(2)
    return intersection / (first[:, 3:5].prod(1)[:, None] + second[:, 3:5].prod(1) - intersection)


def match_anchors(anchors: Tensor, boxes: Tensor, object_class: ObjectClass) -> tuple[Tensor, Tensor]:
    """For one class, return the index of the box that each anchor learns, or -1, and the anchors that have a loss."""
    if not len(boxes):
        return torch.full_like(anchors[:, 0], -1).long(), torch.ones_like(anchors[:, 0]).bool()
    iou = _compute_axis_aligned_iou(anchors, boxes)
    best_iou, box_index = iou.max(1)
    is_positive = (best_iou >= object_class.positive_iou) | ((iou == iou.amax(0)) & (iou > 0)).any(1)
    return torch.where(is_positive, box_index, -1), is_positive | (best_iou < object_class.negative_iou)


def compute_anchor_loss(head: AnchorHead, bev: BevFeatures, batch: Batch, classes: Sequence[ObjectClass]) -> Tensor:
    logits = head.compute_logits(bev)
    anchor_indices = torch.arange(logits.shape[1], device=logits.device).view(-1, len(classes), 2)
    total = logits.new_zeros(())
    for batch_index, (boxes, labels) in enumerate(zip(batch.boxes, batch.labels, strict=True)):
        targets = torch.zeros_like(logits[0])
        has_loss = torch.zeros_like(logits[0, :, 0])
        positives = []
        matched_boxes = []
        for label, object_class in enumerate(classes):
            class_anchors = anchor_indices[:, label].flatten()
            class_boxes = boxes[labels == label]
            box_index, is_counted = match_anchors(head.get_anchors(class_anchors), class_boxes, object_class)
            has_loss[class_anchors] = is_counted.float()
            targets[class_anchors, label] = (box_index >= 0).float()
            positives.append(class_anchors[box_index >= 0])
            matched_boxes.append(class_boxes[box_index[box_index >= 0]])
        index = torch.cat(positives)
        truth = torch.cat(matched_boxes)
        batch_indices = torch.full_like(index, batch_index)
        errors = head.compute_outputs(head.regress, bev, batch_indices, index)
        errors = errors - encode_residuals(truth, head.get_anchors(index))
        half_turns = ((truth[:, 6] - DIRECTION_OFFSET) % (2 * math.pi) >= math.pi).long()
        direction_logits = head.compute_outputs(head.direction, bev, batch_indices, index)
        weights = has_loss[:, None] * (batch.labeled_classes[batch_index] | (targets > 0))
        loss = (compute_focal_loss(logits[batch_index], targets) * weights).sum()
        loss = loss + 2 * compute_huber_loss(torch.cat([errors[:, :6], errors[:, 6:].sin()], 1), 1 / 9).sum()
        loss = loss + 0.2 * functional.cross_entropy(direction_logits, half_turns, reduction="sum")
        total = total + loss / max(len(index), 1)
    return total / len(logits)


def _compute_center_regression(
    values: Tensor, anchors: Tensor, truth: Tensor, supervision: Tensor
) -> tuple[Tensor, Tensor]:
    """Return each positive cell's box loss, and its target score."""
    with torch.no_grad():
        boxes = CenterHead.decode_boxes(values, anchors)
        truth = complete_label_boxes(truth, supervision, boxes)
        targets = _MIN_POSITIVE_SCORE + (1 - _MIN_POSITIVE_SCORE) * ops.compute_paired_box_iou(boxes, truth)
    errors = compute_huber_loss(values - CenterHead.encode_boxes(truth, anchors), 0.04)
    return errors @ values.new_tensor(_CENTER_VALUE_WEIGHTS), targets


def compute_center_loss(head: CenterHead, bev: BevFeatures, batch: Batch, score_weight: float) -> Tensor:
    """Cells near a box's center learn it, and each box has the same total weight.

    Other cells near a center weigh less as background, and those of ignored boxes not at all.
    """
    logits = bev.apply_linear(head.classify)
    cells = head.cells.value
    boxes = batch.boxes.nan_to_num(_FAR_AWAY)
    spacing = cells[1, 0] - cells[0, 0]
    with torch.no_grad():
        squares = (cells[:, :1] - boxes[:, None, :, 0]) ** 2 + (cells[:, 1:] - boxes[:, None, :, 1]) ** 2
        square, nearest = squares.min(2)  # (B, cells)
        box = boxes.gather(1, nearest[..., None].expand(-1, -1, 7))
        label = batch.labels.gather(1, nearest)
        radius = (0.21 * (box[..., 3] * box[..., 4]).sqrt()).clamp(0.78 * spacing, 2 * spacing)
        batch_index, cell = ((square < radius**2) & (label != IGNORE)).nonzero(as_tuple=True)
        local = rotate_about_z(functional.pad(cells, (0, 1)) - box[..., :3], -box[..., 6])[..., :2].abs()
        is_ignored = (label == IGNORE) & (local < box[..., 3:5] / 2 + spacing).all(2) & (box[..., 3] < _FAR_AWAY)
        one_hot = functional.one_hot(label.clamp(min=0), logits.shape[2]) * (label != IGNORE)[..., None]
        weights = (1 - one_hot * (-square / (2 * radius**2)).exp()[..., None]) ** 2 * ~is_ignored[..., None]
        weights *= batch.labeled_classes[:, None]
        box_index = batch_index * boxes.shape[1] + nearest[batch_index, cell]
        cell_weights = 1 / box_index.bincount()[box_index]

    positive_labels = label[batch_index, cell]
    index = cell * head.slots + positive_labels
    values = head.compute_outputs(head.regress, bev, batch_index, index)
    regression, scores = _compute_center_regression(
        values, head.get_anchors(index), box[batch_index, cell], batch.supervision.flatten()[box_index]
    )
    targets = torch.zeros_like(logits)
    targets[batch_index, cell, positive_labels] = scores
    weights[batch_index, cell, positive_labels] = 4 * cell_weights
    classification = (weights * compute_quality_focal_loss(logits, targets)).sum()
    return (score_weight * classification + regression @ cell_weights) / cell_weights.sum().clamp(min=len(logits))


@torch.no_grad()
def _assign_cells(scene: Scene, bev: Level, batch: Batch) -> Tensor:
    """Return the flat index into (B, M) of the box that has most voxels in each BEV cell, or -1."""
    sites = scene.voxels.sites
    clearance = (batch.boxes[..., 5] / 4).clamp(max=_GROUND_CLEARANCE) + _BOX_MARGIN
    raised = batch.boxes.clone()
    raised[..., 2] += clearance / 2
    raised[..., 5] -= clearance
    means = PointSet(scene.voxels.means[:, :3].contiguous(), sites.get_batch_offsets())
    box_index = ops.find_containing_boxes(means, raised, _BOX_MARGIN)
    rows = (box_index >= 0).nonzero()[:, 0]
    batch_index, _, y, x = (values[rows] for values in sites.get_coordinates())
    _, height, width = bev.sites.shape
    stride = sites.shape[2] // width
    cell = torch.searchsorted(bev.sites.keys, (batch_index * height + y // stride) * width + x // stride)
    box_count = batch.labels.numel()
    pairs = cell * box_count + batch_index * batch.labels.shape[1] + box_index[rows]
    pairs, votes = pairs.unique(return_counts=True)
    winners = bev.sites.keys.new_full((len(bev.features) + 1,), -1)
    winners = winners.scatter_reduce(0, pairs // box_count, votes * box_count + pairs % box_count, "amax")[:-1]
    return torch.where(winners >= 0, winners % box_count, -1)


def compute_sparse_center_loss(
    head: SparseCenterHead, scene: Scene, bev: Level, batch: Batch, score_weight: float
) -> Tensor:
    """Every cell that holds an object's points learns its box, and each box has the same total weight."""
    box_index = _assign_cells(scene, bev, batch)
    cell_labels = batch.labels.flatten()[box_index]
    rows = ((box_index >= 0) & (cell_labels != IGNORE)).nonzero()[:, 0]
    matched = box_index[rows]
    labels = cell_labels[rows]
    cell_counts = torch.zeros_like(batch.labels).flatten().index_add_(0, matched, torch.ones_like(matched))
    cell_weights = 1 / cell_counts[matched]
    regression, scores = _compute_center_regression(
        head.regress_values(bev.features.index_select(0, rows), labels),
        head.make_anchors(head.compute_cell_centers(bev)[rows], labels),
        batch.boxes.flatten(0, 1)[matched],
        batch.supervision.flatten()[matched],
    )
    logits = head.classify(bev.features)
    targets = torch.zeros_like(logits)
    targets[rows, labels] = scores
    weights = (batch.labeled_classes[bev.sites.keys // bev.sites.volume] & (box_index < 0)[:, None]).float()
    weights[rows] = 2 * cell_weights.sqrt()[:, None]
    classification = (weights * compute_quality_focal_loss(logits, targets)).sum()
    return (score_weight * classification + regression @ cell_weights) / cell_weights.sum().clamp(min=len(batch.boxes))
