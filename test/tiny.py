"""Small networks and scenes that several test files share."""

from dataclasses import replace

import torch

from pvrcnn_core.model_config import BallQueryConfig, FeatureSource, NetworkConfig, SelectionConfig
from pvrcnn_core.network.model import PVRCNN

PAPER = NetworkConfig(
    lower=(0, -6.4, -3),
    upper=(12.8, 6.4, 1),
    voxel_size=(0.2, 0.2, 0.25),
    sparse_widths=(16, 16, 32),
    sparse_depths=(1, 2, 1),
    sparse_output=16,
    bev_widths=(16, 32),
    bev_depths=(2, 2),
    bev_output=16,
    proposals=SelectionConfig(32, 0.7, 4),
    keypoints=24,
    sources=(
        FeatureSource(0, (BallQueryConfig(0.8, 4, 16),)),
        FeatureSource(1, (BallQueryConfig(0.8, 3, 16), BallQueryConfig(1.6, 8, 16))),
        FeatureSource(3, (BallQueryConfig(2.4, 8, 48),)),
    ),
    keypoint_width=16,
    keypoint_score_width=16,
    grid_size=2,
    grid_balls=(BallQueryConfig(2.4, 8, 16),),
    roi_width=32,
    dropout=0,
    detections=SelectionConfig(16, 0.1, 8),
)
ROBOT = replace(
    PAPER,
    lower=(-6.4, -6.4, -3),
    upper=(6.4, 6.4, 1),
    field_of_view=360,
    points_per_voxel=0,
    max_voxels=0,
    voxel_features="relative",
    head="centre",
    pad_proposals=False,
    keypoint_margin=1.0,
    sources=PAPER.sources[1:],
    roi_frame=True,
    proposal_share=0.5,
)
SPARSE = replace(
    ROBOT,
    stem_kernel_size=1,
    downsampling="non_dilating",
    bev_layout="sparse",
    keypoint_sampling="cells",
    sources=PAPER.sources[2:],
)


def cloud(count, seed=0):
    """(count, 4) points in a few clumps that both networks can see."""
    generator = torch.Generator().manual_seed(seed)
    centres = torch.rand(4, 4, generator=generator) * torch.tensor([4, 8, 1, 1]) + torch.tensor([1, -4, -1.5, 0])
    return centres[torch.arange(count) % 4] + 0.25 * torch.randn(count, 4, generator=generator)


def network(config):
    """Random weights, with BatchNorm statistics taken from a scene so that no stage is dead."""
    torch.manual_seed(0)
    model = PVRCNN(config)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm1d):
            module.momentum = 1.0
            torch.nn.init.uniform_(module.bias, -0.2, 0.2)
    with torch.no_grad():
        model(torch.stack([cloud(400, seed) for seed in range(4)]))
    return model.eval()


def same_boxes(first, second, limit=1e-3):
    assert first.valid.sum() == second.valid.sum() > 0
    for a, b in zip(first[:3], second[:3], strict=True):
        torch.testing.assert_close(a[first.valid].cpu(), b[second.valid].cpu(), atol=limit, rtol=limit)
