"""Keypoint features: voxel set abstraction and predicted keypoint weighting."""

from __future__ import annotations

import itertools
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from .. import ops
from ..model_config import FeatureSource, NetworkConfig
from ..ops.layout import BevMap, PointSet, Queries, Voxels
from .layers import Constant, LinearBnRelu, OutputLinear, scale_vector
from .sector_sampling import keep_points_near_rois
from .selection import ScoredBoxes
from .set_abstraction import make_pool
from .voxel_backbone import Level


class Scene(NamedTuple):
    """The features that keypoints gather."""

    points: Tensor  # (B, N, 3 + point fields), NaN outside the range
    voxels: Voxels
    levels: list[Level]
    bev: BevMap | Level  # a dense BEV backbone's input, or a sparse one's output


class Keypoints(NamedTuple):
    xyz: Tensor  # (B, K, 3), NaN if absent
    features: Tensor  # (B * K, C), not yet weighted
    logits: Tensor  # (B * K, 1): foreground


class KeypointEncoder(nn.Module):
    def __init__(self, config: NetworkConfig, bev_channels: int) -> None:
        super().__init__()
        self.config = config
        self.grid_frame = Constant([config.lower, config.voxel_size])
        widths = [max(1, len(config.point_fields)), *config.sparse_widths]
        pools = [make_pool(widths[source.level], source.balls, source.vector_pool) for source in config.sources]
        self.pools = nn.ModuleList(pools)
        for weight in self.pools.parameters():
            if weight.ndim == 2:
                nn.init.kaiming_normal_(weight.T)
        in_channels = sum(pool.out_channels for pool in pools) + (bev_channels if config.bev_source else 0)
        self.fuse = LinearBnRelu(in_channels, config.keypoint_width)
        score_widths = [config.keypoint_width if config.score_fused_keypoints else in_channels]
        score_widths += [config.keypoint_score_width] * config.keypoint_score_depth
        hidden_layers = [LinearBnRelu(*pair) for pair in itertools.pairwise(score_widths)]
        self.score = nn.Sequential(*hidden_layers, OutputLinear(score_widths[-1], 1))

    def forward(self, scene: Scene, xyz: Tensor, rois: ScoredBoxes | None = None) -> Keypoints:
        parts = []
        if self.config.bev_source:
            lower, voxel_size = self.grid_frame.value
            u, v, _ = ((xyz.nan_to_num() - lower) / voxel_size / self.config.bev_stride).unbind(2)
            bev = scene.bev
            parts.append(
                _interpolate_dense_bev(bev, u, v) if isinstance(bev, BevMap) else _gather_sparse_bev(bev, u, v)
            )
        for source, pool in zip(self.config.sources, self.pools, strict=True):
            points, features = self.get_source(scene, source)
            if source.roi_margin is not None:
                assert rois is not None
                points = keep_points_near_rois(points, rois.get_valid_boxes(), source.roi_margin)
            parts.append(pool(points, features, Queries(xyz)))
        gathered = torch.cat([part.to(parts[-1].dtype) for part in parts], 1)
        fused = self.fuse(gathered)
        return Keypoints(xyz, fused, self.score(fused if self.config.score_fused_keypoints else gathered))

    def get_source(self, scene: Scene, source: FeatureSource) -> tuple[PointSet, Tensor]:
        """Return a level's positions and features, in the order that decides which neighbors a full ball keeps."""
        level = source.level
        if level == 0:
            fields = scene.points[..., 3:].flatten(0, 1).nan_to_num()
            if not self.config.point_fields:  # the ops need one channel
                fields = fields.new_zeros(len(fields), 1)
            return PointSet.from_batch(scene.points), fields
        sites, features, _ = scene.levels[level - 1]
        cell_size = scale_vector(self.config.voxel_size, source.stride or 2 ** (level - 1))
        xyz = ops.compute_cell_centers(sites, self.config.lower, cell_size)
        if level == 1 and self.config.voxel_features == "absolute":
            order = scene.voxels.first_point.argsort()
            xyz = xyz.index_select(0, order)
            features = features.index_select(0, order)
        return PointSet(xyz, sites.get_batch_offsets()), features


def _interpolate_dense_bev(bev: BevMap, u: Tensor, v: Tensor) -> Tensor:
    """Interpolate at (B, K) cell coordinates as upstream does: cells are clamped before the weights are formed."""
    batch_size, height, width = bev.index.shape
    u0, u1 = ((u.floor() + step).clamp(0, width - 1) for step in (0, 1))
    v0, v1 = ((v.floor() + step).clamp(0, height - 1) for step in (0, 1))
    cells = torch.stack([row * width + column for row in (v0, v1) for column in (u0, u1)], 2)
    weights = torch.stack([dv * du for dv in (v1 - v, v - v0) for du in (u1 - u, u - u0)], 2)
    rows = bev.index.view(batch_size, -1).gather(1, cells.long().view(batch_size, -1)).view(-1, 4)
    weights = weights.view(-1, 4).to(bev.rows.dtype)
    return functional.embedding_bag(rows, bev.rows, mode="sum", per_sample_weights=weights)


def _gather_sparse_bev(bev: Level, u: Tensor, v: Tensor) -> Tensor:
    """Return the features of the cells that contain the (B, K) cell coordinates, or zeros for an empty cell."""
    _, height, width = bev.sites.shape
    batch_index = torch.arange(len(u), device=u.device)[:, None]
    keys = ((batch_index * height + v.long()) * width + u.long()).flatten()
    rows = torch.searchsorted(bev.sites.keys, keys).clamp(max=len(bev.sites.keys) - 1)
    return ops.gather_rows(bev.features, torch.where(ops.gather_rows(bev.sites.keys, rows) == keys, rows, -1))
