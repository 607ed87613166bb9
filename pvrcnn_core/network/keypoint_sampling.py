"""Chooses the positions of the scene keypoints."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from .. import ops
from ..model_config import NetworkConfig
from ..ops.layout import PointSet, Voxels
from .keypoints import Scene
from .sector_sampling import keep_points_near_rois, sample_sectors
from .voxel_backbone import Level

_HASH_MULTIPLIER = 2654435761  # Knuth's multiplicative hash
_HASH_RANGE = 1 << 32


class KeypointSampler(nn.Module):
    """Returns (B, K, 3) positions. K is at most `count`, plus one for each sector. Absent keypoints are NaN."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.margin = config.keypoint_margin
        self.method = config.keypoint_sampling
        self.sector_count = config.keypoint_sector_count

    def forward(self, source: PointSet | tuple[Scene, Tensor], count: int) -> Tensor:
        """`source` is all the points; or with a margin, the scene and the (B, R, 7) RoIs."""
        if isinstance(source, PointSet):
            return ops.gather_rows(source.xyz, ops.sample_farthest_points(source, count), torch.nan)
        scene, rois = source
        voxels = scene.voxels
        assert self.margin is not None
        if self.method == "sectors":
            points = keep_points_near_rois(PointSet.from_batch(scene.points), rois, self.margin)
            return sample_sectors(points.xyz.view(len(rois), -1, 3), count, self.sector_count)
        if self.method == "cells":
            return self._sample_cells(voxels, scene.levels[1], rois, self.margin, count)
        means = PointSet(voxels.means[:, :3].contiguous(), voxels.sites.get_batch_offsets())
        is_near = ops.find_containing_boxes(means, rois, self.margin) >= 0
        return self.forward(means._replace(xyz=torch.where(is_near[:, None], means.xyz, torch.nan)), count)

    def _sample_cells(self, voxels: Voxels, level: Level, rois: Tensor, margin: float, count: int) -> Tensor:
        """Take one voxel mean from each cell of `level` near an RoI, so that density does not depend on the scene.

        Keypoints are ordered by a hash of their cell. So exceeding `count`, or filling a ball, thins them evenly.
        """
        assert level.input_table is not None
        sites = level.sites
        xyz = ops.gather_rows(voxels.means[:, :3], level.input_table.amax(1), torch.nan)
        is_near = ops.find_containing_boxes(PointSet(xyz, sites.get_batch_offsets()), rois, margin) >= 0
        cell_hash = sites.keys % sites.volume * _HASH_MULTIPLIER % _HASH_RANGE
        rows = ops.select_top_rows(sites, cell_hash / _HASH_RANGE, is_near, count)
        if self.training:  # repeat each sample's keypoints, so that no padding reaches BatchNorm
            counts = (rows >= 0).sum(1, keepdim=True).clamp(min=1)
            rows = rows.gather(1, torch.arange(rows.shape[1], device=rows.device) % counts)
        return ops.gather_rows(xyz, rows, torch.nan)
