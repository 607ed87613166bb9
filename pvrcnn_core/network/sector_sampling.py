"""PV-RCNN++'s sectorized proposal-centric keypoint sampling, in buffers of fixed size."""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn import functional

from .. import ops
from ..ops.layout import CubeSearch, PointSet

_NEAREST_SEARCH = CubeSearch((1, 1, 1), half_width=1e6, max_count=0, is_nearest=True)


def keep_points_near_rois(points: PointSet, rois: Tensor, margin: float) -> PointSet:
    """Replace with NaN the points beyond `margin` from the bounding sphere of the nearest of their (B, R, 7) `rois`."""
    batch_size = len(rois)
    rows = torch.arange(len(points.xyz), device=rois.device)
    is_in_sample = (rows >= points.starts[:-1, None]) & (rows < points.starts[1:, None])  # (B, N)
    queries = torch.where(is_in_sample[..., None], points.xyz, torch.nan)
    nearest = ops.search_cubes(PointSet.from_batch(rois), queries, _NEAREST_SEARCH, rois.new_zeros(1, 3))
    nearest = nearest[:, 0, 0].view(batch_size, -1).amax(0).long()
    boxes = functional.pad(rois.flatten(0, 1), (0, 0, 0, 1), value=torch.nan)[nearest]
    is_near = (points.xyz - boxes[:, :3]).norm(dim=1) < (boxes[:, 3:6] / 2).norm(dim=1) + margin
    return points._replace(xyz=torch.where(is_near[:, None], points.xyz, torch.nan))


def sample_sectors(xyz: Tensor, count: int, sector_count: int) -> Tensor:
    """Run farthest point sampling in each sector of (B, N, 3) `xyz`, for its fraction of `count` rounded up.

    The result is (B, count + sector_count, 3), sector after sector, then NaN.
    """
    sectors = ((torch.atan2(xyz[..., 1], xyz[..., 0]) + math.pi) / (math.tau / sector_count)).floor()
    is_in_sector = sectors[:, None] == torch.arange(sector_count, device=xyz.device)[:, None]  # (B, S, N)
    point_counts = is_in_sector.sum(2, keepdim=True)
    fractions = point_counts.double() / xyz[..., 0].isfinite().sum(1).view(-1, 1, 1)
    sample_counts = torch.minimum(point_counts, (fractions * count).ceil())
    points = PointSet.from_batch(torch.where(is_in_sector[..., None], xyz[:, None], torch.nan).flatten(0, 1))
    rows = ops.sample_farthest_points(points, count).view(len(xyz), sector_count, count)
    rows = torch.where(torch.arange(count, device=xyz.device) < sample_counts, rows, -1).flatten(1)
    order = (rows < 0).byte().argsort(dim=1, stable=True)[:, : count + sector_count]
    return functional.pad(points.xyz, (0, 0, 0, 1), value=torch.nan)[rows.gather(1, order)]
