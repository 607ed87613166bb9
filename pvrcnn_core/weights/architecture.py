"""The layers of an OpenPCDet or MMDetection3D PV-RCNN or PV-RCNN++, with the widths that its checkpoint has."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from ..model_config import (
    CHANNEL_MULTIPLE,
    FUSED_BRANCH_DEPTH,
    BallQueryConfig,
    FeatureSource,
    NetworkConfig,
    VectorPoolConfig,
)

Widths = tuple[int, ...]


@dataclass(frozen=True)
class Branch:
    """One radius of a set abstraction."""

    radius: float
    count: int
    widths: Widths


@dataclass(frozen=True)
class Source:
    level: int  # 0: the raw points
    branches: tuple[Branch, ...]
    stride: float | None = None
    vector_pool: VectorPoolConfig | None = None
    roi_margin: float | None = None


def _make_branches(radii: tuple[float, float], counts: tuple[int, int], width: int) -> tuple[Branch, ...]:
    return tuple(Branch(radius, count, (width, width)) for radius, count in zip(radii, counts, strict=True))


def compute_padded_width(widths: Iterable[int]) -> int:
    """Return the least width that the ops support and that holds each of `widths`."""
    return CHANNEL_MULTIPLE * math.ceil(max(widths, default=1) / CHANNEL_MULTIPLE)


def _make_balls(branches: tuple[Branch, ...]) -> tuple[BallQueryConfig, ...]:
    return tuple(
        BallQueryConfig(
            branch.radius,
            branch.count,
            compute_padded_width(branch.widths),
            max(FUSED_BRANCH_DEPTH, len(branch.widths)),
        )
        for branch in branches
    )


@dataclass(frozen=True)
class Architecture:
    """The defaults are the published KITTI model. `base_config` has every setting that is not a width."""

    base_config: NetworkConfig = field(default_factory=NetworkConfig)
    bev_widths: Widths = (128, 256)
    bev_depths: Widths = (6, 6)
    upsample_widths: Widths = (256, 256)
    sources: tuple[Source, ...] = (
        Source(0, _make_branches((0.4, 0.8), (16, 16), 16)),
        Source(1, _make_branches((0.4, 0.8), (16, 16), 16)),
        Source(2, _make_branches((0.8, 1.2), (16, 32), 32)),
        Source(3, _make_branches((1.2, 2.4), (16, 32), 64)),
        Source(4, _make_branches((2.4, 4.8), (16, 32), 64)),
    )
    keypoint_width: int = 128
    keypoint_score_widths: Widths = (256, 256)
    grid_branches: tuple[Branch, ...] = _make_branches((0.8, 1.6), (16, 16), 64)
    shared_widths: Widths = (256, 256)
    confidence_widths: Widths = (256, 256)
    refine_widths: Widths = (256, 256)
    dropout: float = 0.3  # its sign decides the indices of the RoI head's layers
    has_residual_bias: bool = True  # in the convolutions before BatchNorm
    has_heatmap_bias: bool = False
    heatmap_width: int = 64
    heatmap_norm_eps: float = 1e-5

    def build_config(self) -> NetworkConfig:
        """Return the configuration of a network that holds these layers, padded with channels that are always zero."""
        roi_widths = (self.shared_widths, self.confidence_widths, self.refine_widths)
        return replace(
            self.base_config,
            bev_widths=tuple(compute_padded_width([width]) for width in self.bev_widths),
            bev_depths=self.bev_depths,
            bev_output=compute_padded_width(self.upsample_widths),
            heatmap=replace(self.base_config.heatmap, width=compute_padded_width([self.heatmap_width])),
            sources=tuple(
                FeatureSource(each.level, _make_balls(each.branches), each.stride, each.vector_pool, each.roi_margin)
                for each in self.sources
            ),
            keypoint_width=compute_padded_width([self.keypoint_width]),
            keypoint_score_width=compute_padded_width(self.keypoint_score_widths),
            keypoint_score_depth=len(self.keypoint_score_widths),
            grid_balls=_make_balls(self.grid_branches),
            roi_width=compute_padded_width(width for widths in roi_widths for width in widths),
            roi_depths=(len(self.shared_widths), len(self.confidence_widths), len(self.refine_widths)),
            dropout=max(0.0, self.dropout),
        )
