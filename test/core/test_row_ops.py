"""Per-row features, selection and gathering against plain PyTorch, for Numba and Triton."""

import math
from dataclasses import replace

import pytest
import torch

from pvrcnn_core import ops
from pvrcnn_core.geometry.voxel_grid import VoxelGrid
from pvrcnn_core.ops.layout import ConvGeometry, PointBatch, SparseIndices

GRID = VoxelGrid((-2, -2, -1), (0.1, 0.2, 0.25), (8, 20, 40), 0, 0)


@pytest.mark.parametrize("has_sensors", [False, True])
def test_relative_features_and_cell_centers_equal_their_formulas(device, has_sensors):
    torch.manual_seed(0)
    points = torch.randn(2, 50, 3)
    origins = torch.randn(2, 3, 2) * has_sensors
    sensor_index = torch.randint(3, (2, 50))
    batch = (PointBatch(points, origins, sensor_index) if has_sensors else PointBatch(points)).to_device(device)
    voxels = ops.voxelize_points(batch.points, GRID)
    batch_index, z, y, x = (values.cpu() for values in voxels.sites.get_coordinates())
    centers = (torch.stack([x, y, z], 1) + 0.5) * torch.tensor(GRID.size) + torch.tensor(GRID.lower)
    torch.testing.assert_close(ops.compute_cell_centers(voxels.sites, GRID.lower, GRID.size).cpu(), centers)
    means = voxels.means.cpu()
    rays = means[:, :2] - origins[batch_index, sensor_index.flatten()[voxels.first_point.cpu()]]
    offsets = 2 * (means - centers) / torch.tensor(GRID.size)
    expected = torch.cat([offsets, (means[:, 2:] + 0.5) / 2, rays / rays.norm(dim=1, keepdim=True)], 1)
    assert len(expected) > 30
    torch.testing.assert_close(
        ops.compute_relative_features(voxels, batch, GRID, -0.5).cpu(), expected, atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("has_capacity", [False, True])
def test_top_rows_descend_by_priority_then_ascend_by_row(device, has_capacity):
    torch.manual_seed(0)
    keys = torch.cat([torch.arange(300), torch.arange(2000, 2010), torch.full((5 * has_capacity,), 3000)])
    sites = SparseIndices(keys.to(device), 3, (1, 1, 1000), torch.tensor(310) if has_capacity else None)
    priority = torch.randint(50, keys.shape) / 50
    is_eligible = torch.arange(len(keys)) % 9 != 0
    rows = ops.select_top_rows(sites, priority.to(device), is_eligible.to(device), 20)
    for sample, actual in enumerate(rows.tolist()):
        candidates = (is_eligible & (keys // 1000 == sample)).nonzero().flatten().tolist()
        assert actual == (sorted(candidates, key=lambda row: -priority[row]) + [-1] * 20)[:20]


def test_negative_index_gathers_fill_value(device):
    values = torch.arange(12.0, device=device).view(2, 3, 2)
    index = torch.tensor([[2, -1], [-1, 0]], device=device)
    assert ops.gather_rows(values, index, batched=True).tolist() == [[[4, 5], [0, 0]], [[0, 0], [6, 7]]]
    assert ops.gather_rows(values[..., 0] > 3, index, batched=True).tolist() == [[True, False], [False, True]]
    assert ops.gather_rows(values[1], index, math.nan).nan_to_num(9)[..., 0].tolist() == [[10, 9], [9, 6]]
    assert ops.gather_rows(values[0, :0], index[0, 1:]).tolist() == [[0, 0]]
    ops.gather_rows(values.requires_grad_(), index, batched=True).sum().backward()
    assert values.grad[..., 0].tolist() == [[0, 0, 1], [1, 0, 0]]


@pytest.mark.parametrize("shape", [(4, 50, 100), (1024, 2048, 8192)])
def test_small_and_huge_grids_downsample_to_floor_of_half(device, shape):
    torch.manual_seed(0)
    sites = SparseIndices(torch.randint(2 * math.prod(shape), (3000,)).unique().to(device), 2, shape)
    outputs = ops.downsample_indices(sites, ConvGeometry((2, 2, 2), (2, 2, 2), (0, 0, 0)))
    expected = (torch.stack(sites.get_coordinates(), 1).cpu() // torch.tensor([1, 2, 2, 2])).unique(dim=0)
    assert torch.stack(outputs.get_coordinates(), 1).tolist() == expected.tolist()
    assert not len(ops.downsample_indices(replace(sites, keys=sites.keys[:0]), ConvGeometry(stride=(2, 2, 2))).keys)
