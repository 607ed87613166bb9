"""PV-RCNN, stage by stage."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from .. import ops
from ..model_config import NetworkConfig
from ..ops.layout import PointBatch, PointSet
from .bev_backbone import BevBackbone, BevFeatures
from .heatmap_head import HeatmapHead
from .keypoint_sampling import KeypointSampler
from .keypoints import KeypointEncoder, Scene
from .layers import Constant
from .proposals import AnchorHead, CenterHead
from .roi_head import RoiHead
from .selection import ScoredBoxes, get_cutoff_scores, rank_boxes, select_boxes
from .sparse_bev_backbone import SparseBevBackbone
from .sparse_proposals import SparseCenterHead
from .voxel_backbone import Level, VoxelBackbone, VoxelEncoder, to_bev

_DENSE_HEAD_TYPES = {"anchor": AnchorHead, "centre": CenterHead, "heatmap": HeatmapHead}


class Prediction(NamedTuple):
    detections: ScoredBoxes
    proposals: ScoredBoxes
    required_counts: list[Tensor | None]  # the rows that each sparse level needs, if its capacity is fixed
    cutoff_scores: Tensor  # (B,): the highest score of a proposal that `config.proposals` may have had no room for


class PVRCNN(nn.Module):
    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        is_sparse = config.bev_layout == "sparse"
        head_type = SparseCenterHead if is_sparse else _DENSE_HEAD_TYPES[config.head]
        self.config = config
        self.bounds = Constant([config.lower, config.upper])
        self.voxel_encoder = VoxelEncoder(config)
        self.voxel_backbone = VoxelBackbone(config, self.voxel_encoder.out_channels)
        self.bev_backbone = (SparseBevBackbone if is_sparse else BevBackbone)(config, self.voxel_backbone.out_channels)
        self.proposal_head = head_type(config, self.bev_backbone.out_channels)
        self.keypoint_sampler = KeypointSampler(config)
        bev_source = self.bev_backbone if is_sparse else self.voxel_backbone
        self.keypoint_encoder = KeypointEncoder(config, bev_source.out_channels)
        self.roi_head = RoiHead(config)

    @torch.no_grad()
    def forward(self, batch: PointBatch | Tensor, capacities: Sequence[int] | None = None) -> Prediction:
        """Detect objects in `batch`; a tensor stands for points that were measured from the origin.

        With `capacities`, one row count for each sparse level, no shape depends on the data.
        """
        config = self.config
        batch = self.crop_points(PointBatch(batch) if isinstance(batch, Tensor) else batch)
        if config.second_stage and config.keypoint_margin is None:
            collect_keypoints = ops.launch_on_side_stream(
                lambda: self.keypoint_sampler(PointSet.from_batch(batch.points), config.keypoints), batch.points
            )
        scene, bev_features = self.encode_scene(batch, capacities)
        candidates = self.proposal_head(bev_features, config.proposals, apply_nms=False)
        boxes = proposals = select_boxes(candidates, config.proposals)
        if config.second_stage:
            rois = self._make_rois(proposals, is_fixed_size=capacities is not None)
            if config.keypoint_margin is None:
                xyz = collect_keypoints()
            else:
                xyz = self.sample_keypoints(scene, rois, config.keypoints)
            refined = self.roi_head(self.keypoint_encoder(scene, xyz, rois), rois.boxes, batch.sensor_origins)
            scores = refined.logits.sigmoid() ** (1 - config.proposal_share) * rois.scores**config.proposal_share
            boxes = rois._replace(boxes=refined.boxes, scores=scores)
        has_points = scene.voxels.sites.get_batch_offsets().diff()[:, None] > 0
        ranked = rank_boxes(boxes._replace(valid=boxes.valid & has_points), config.detections)
        required_counts = [level.sites.required_count for level in scene.levels]
        cutoff_scores = torch.maximum(
            get_cutoff_scores(candidates, config.proposals.candidates),
            get_cutoff_scores(proposals, config.proposals.keep),
        )
        return Prediction(select_boxes(ranked, config.detections), proposals, required_counts, cutoff_scores)

    def crop_points(self, batch: PointBatch) -> PointBatch:
        """Replace points outside the range with NaN, so that no row moves."""
        config = self.config
        reads_points = config.keypoint_margin is None or any(source.level == 0 for source in config.sources)
        if not (reads_points or config.strict_range or config.keypoint_sampling == "sectors"):
            # Voxelization drops the same points.
            return batch
        lower, upper = self.bounds.value
        x, y, z = batch.points[..., :3].unbind(2)
        if config.strict_range:
            inside = (x > lower[0]) & (x < upper[0]) & (y > lower[1]) & (y < upper[1]) & (z > lower[2]) & (z < upper[2])
        else:
            inside = (x >= lower[0]) & (x <= upper[0]) & (y >= lower[1]) & (y <= upper[1]) & (z.abs() < torch.inf)
        return batch._replace(points=batch.points + torch.where(inside, 0, torch.nan)[..., None])

    def encode_scene(
        self, batch: PointBatch, capacities: Sequence[int] | None = None
    ) -> tuple[Scene, BevFeatures | Level]:
        """Run both backbones on cropped points. Return the keypoints' sources and the proposal head's input."""
        limits: Sequence[int | None] = capacities or [None] * len(self.voxel_backbone.levels)
        voxels, features = self.voxel_encoder(batch, limits[0])
        levels = self.voxel_backbone(Level(voxels.sites, features), limits)
        if self.config.bev_layout == "sparse":
            bev_features = self.bev_backbone(levels[-1])
            return Scene(batch.points, voxels, levels, bev_features), bev_features
        bev = to_bev(levels[-1])
        return Scene(batch.points, voxels, levels, bev), self.bev_backbone(bev)

    def sample_keypoints(self, scene: Scene, rois: ScoredBoxes, count: int) -> Tensor:
        if self.config.keypoint_margin is None:
            return self.keypoint_sampler(PointSet.from_batch(scene.points), count)
        return self.keypoint_sampler((scene, rois.get_valid_boxes()), count)

    def _make_rois(self, proposals: ScoredBoxes, *, is_fixed_size: bool) -> ScoredBoxes:
        if self.config.pad_proposals:
            return proposals._replace(valid=torch.ones_like(proposals.valid))
        if is_fixed_size:
            return proposals
        roi_count = max(1, int(proposals.valid.sum(1).max()))
        return ScoredBoxes(*(values[:, :roi_count] for values in proposals))
