"""The forward pass of one training step."""

from __future__ import annotations

import torch
from numpy.random import Generator
from torch import Tensor

from ..network.bev_backbone import BevFeatures
from ..network.keypoints import Scene
from ..network.model import PVRCNN
from ..network.proposals import AnchorHead, CenterHead
from ..network.sparse_proposals import SparseCenterHead
from ..network.voxel_backbone import Level
from ..ops.layout import PointBatch
from .batches import Batch
from .proposal_losses import compute_anchor_loss, compute_center_loss, compute_sparse_center_loss
from .recipe import Recipe
from .refinement_losses import compute_keypoint_loss, compute_refinement_loss
from .roi_sampling import sample_rois

LOSS_NAMES = ("proposal", "keypoint", "refinement")
_KEYPOINT_COUNT_STEP = 64


def _supports_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return bool(torch.cpu._is_avx512_bf16_supported())


def _compute_proposal_loss(
    network: PVRCNN, scene: Scene, bev: BevFeatures | Level, batch: Batch, recipe: Recipe
) -> Tensor:
    head = network.proposal_head
    if isinstance(bev, Level):
        assert isinstance(head, SparseCenterHead)
        return compute_sparse_center_loss(head, scene, bev, batch, recipe.losses.centre_score)
    if isinstance(head, AnchorHead):
        return compute_anchor_loss(head, bev, batch, network.config.classes)
    assert isinstance(head, CenterHead)
    return compute_center_loss(head, bev, batch, recipe.losses.centre_score)


def compute_losses(network: PVRCNN, batch: Batch, recipe: Recipe, with_second_stage: bool, rng: Generator) -> Tensor:
    """Return the unweighted losses of `LOSS_NAMES`. Without the second stage, the refinement loss is 0."""
    device = batch.points.device
    autocast = torch.autocast(device.type, torch.bfloat16, recipe.mixed_precision and _supports_bfloat16(device))
    with autocast:
        scene, bev = network.encode_scene(network.crop_points(PointBatch(batch.points, batch.sensor_origins)))
    proposal_loss = _compute_proposal_loss(network, scene, bev, batch, recipe)
    targets = sample_rois(network.proposal_head(bev, recipe.proposals), batch, recipe, rng)
    keypoint_count = network.config.keypoints
    if recipe.keypoints is not None:
        keypoint_count = max(1, _KEYPOINT_COUNT_STEP * round(rng.uniform(*recipe.keypoints) / _KEYPOINT_COUNT_STEP))
    xyz = network.sample_keypoints(scene, targets.rois, keypoint_count)
    with autocast:
        keypoints = network.keypoint_encoder(scene, xyz)
        refined = network.roi_head(keypoints, targets.rois.boxes, batch.sensor_origins) if with_second_stage else None
    refinement_loss = (
        proposal_loss.new_zeros(()) if refined is None else compute_refinement_loss(refined, targets, recipe)
    )
    return torch.stack([proposal_loss, compute_keypoint_loss(keypoints, batch), refinement_loss])
