"""Voxels and convolutions against plain PyTorch, for Numba and Triton."""

import math

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch.nn import functional

from pvrcnn_core import ops
from pvrcnn_core.geometry.voxel_grid import VoxelGrid
from pvrcnn_core.ops.layout import BevMap, ConvGeometry, SparseIndices

COORDINATES = st.sampled_from([-0.1, 0.0, 0.1, 0.25, 0.3, 0.5, 0.7, 0.99999994, 1.0, math.nan, math.inf])
WINDOWS = [
    ConvGeometry(),
    ConvGeometry(stride=(2, 2, 2)),
    ConvGeometry(stride=(2, 2, 2), padding=(0, 1, 1)),
    ConvGeometry((3, 1, 1), (2, 1, 1), (0, 0, 0)),
    ConvGeometry((2, 2, 2), (2, 2, 2), (0, 0, 0)),
]
SHAPE = (5, 4, 6)


def compute_reference_voxels(points, grid):
    means = {}
    for sample, cloud in enumerate(points):
        voxel_points = {}
        for point in cloud:
            cell = ((point[:3] - torch.tensor(grid.lower)) / torch.tensor(grid.size)).floor().flip(0)
            if ((cell >= 0) & (cell < torch.tensor(grid.cells))).all():
                key = (sample, *cell.long().tolist())
                if key in voxel_points or len(voxel_points) < (grid.max_voxels or math.inf):
                    voxel_points.setdefault(key, []).append(point)
        means |= {key: torch.stack(inside[: grid.max_points or None]).mean(0) for key, inside in voxel_points.items()}
    return means


@given(
    st.lists(st.tuples(COORDINATES, COORDINATES, COORDINATES, st.floats(0, 1)), max_size=30), st.sampled_from([0, 2])
)
@example([], 0)
@example([(0.3, 0.3, 0.3, 0.1 * i) for i in range(7)], 2)
def test_voxels_hold_the_mean_of_their_first_points(device, points, limit):
    points = torch.tensor(points).view(-1, 4)
    batch = torch.stack([points, points.flip(0)])
    grid = VoxelGrid((0, 0, 0), (0.1, 0.25, 0.5), (2, 4, 10), limit, 2 * limit)
    voxels = ops.voxelize_points(batch.to(device), grid)
    expected = compute_reference_voxels(batch, grid)
    cells = [tuple(cell) for cell in torch.stack(voxels.sites.get_coordinates(), 1).tolist()]
    assert cells == sorted(expected)
    assert [cells[i] for i in voxels.first_point.argsort()] == list(expected)
    for cell, mean in zip(cells, voxels.means.cpu(), strict=True):
        torch.testing.assert_close(mean, expected[cell])


def to_dense(sites, rows):
    grid = rows.new_zeros(sites.batch_size * sites.volume, rows.shape[1]).index_put((sites.keys,), rows)
    return grid.view(sites.batch_size, *sites.shape, -1).permute(0, 4, 1, 2, 3)


@pytest.mark.parametrize("window", WINDOWS)
@settings(max_examples=4)
@given(
    keys=st.sets(st.integers(0, 2 * math.prod(SHAPE) - 1), max_size=90),
    widths=st.sampled_from([(16, 16), (48, 32), (32, 80)]),
)
@example(keys=set(), widths=(16, 16))
@example(keys={5, 6, 119, 120}, widths=(16, 48))
def test_sparse_convolution_and_its_gradients_equal_dense_ones(device, window, keys, widths):
    torch.manual_seed(0)
    inputs = SparseIndices(torch.tensor(sorted(keys), dtype=torch.int64, device=device), 2, SHAPE)
    outputs = inputs if window == ConvGeometry() else ops.downsample_indices(inputs, window)
    rows = torch.randn(len(keys), widths[0], device=device, requires_grad=True)
    weight = (torch.randn(window.kernel_volume, *widths, device=device) / 20).requires_grad_()

    def run_dense_conv(values, kernel):
        kernel = kernel.view(*window.size, *kernel.shape[1:]).permute(4, 3, 0, 1, 2)
        output = functional.conv3d(
            to_dense(inputs, values.double()), kernel.double(), None, window.stride, window.padding
        )
        return output.permute(0, 2, 3, 4, 1).flatten(0, 3).float()

    if window != ConvGeometry():
        coverage = run_dense_conv(torch.ones_like(rows[:, :1]), torch.ones_like(weight[:, :1, :1]))
        assert outputs.keys.tolist() == coverage.flatten().nonzero().flatten().tolist()
    table = ops.build_neighbor_table(inputs, outputs, window)
    expected = run_dense_conv(rows, weight)[outputs.keys]
    actual = ops.run_sparse_conv(rows, table, weight)
    bias = torch.randn(widths[1], device=device)
    gradient = torch.randn_like(expected)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        ops.run_fused_conv(rows.detach(), table, ops.pack_weight(weight), bias), (expected + bias).relu()
    )
    pair = (torch.autograd.grad(output, (rows, weight), gradient) for output in (actual, expected))
    torch.testing.assert_close(*pair, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("rows", "in_channels"), [(0, 16), (1, 1), (7, 5), (400, 600)])
def test_fused_linear_equals_matrix_product(device, rows, in_channels):
    features, weight, bias = (
        torch.randn(*shape, device=device) for shape in ((rows, in_channels), (1, in_channels, 32), (32,))
    )
    product = features @ weight[0]
    torch.testing.assert_close(
        ops.run_fused_linear(features, ops.pack_weight(weight), None), product, atol=1e-3, rtol=0
    )
    torch.testing.assert_close(
        ops.run_fused_linear(features, ops.pack_weight(weight), bias), (product + bias).relu(), atol=1e-3, rtol=0
    )


@given(st.sets(st.integers(0, 2 * 14 * 22 - 1), max_size=12))
@example({0, 21, 14 * 22 - 1})
def test_bev_convolution_equals_a_dense_one(device, cells):
    torch.manual_seed(0)
    index = torch.zeros(2 * 14 * 22, dtype=torch.int64, device=device)
    index[sorted(cells)] = torch.arange(1, len(cells) + 1, device=device)
    rows = functional.pad(torch.randn(len(cells), 16, device=device), (0, 0, 1, 0))
    bev = BevMap(rows, index.view(2, 14, 22), index.new_zeros(14, 22))
    image = bev.to_image().double()
    for stride in (1, 1, 2, 1):
        weight, bias = torch.randn(9, 16, 16, device=device) / 10, torch.randn(16, device=device)
        bev = ops.make_fused_bev_conv(weight, bias, stride)(bev)
        image = functional.conv2d(
            image, weight.double().view(3, 3, 16, 16).permute(3, 2, 0, 1), bias.double(), stride, 1
        ).relu()
        torch.testing.assert_close(bev.to_image(), image.float(), atol=1e-4, rtol=0)


@pytest.mark.parametrize(("column_count", "max_points"), [(3, 0), (6, 0), (5, 150)])
def test_dense_voxels_with_any_column_count_hold_point_means(device, column_count, max_points):
    torch.manual_seed(0)
    points = torch.rand(1, 500, column_count) ** 3
    grid = VoxelGrid((0, 0, 0), (0.5, 0.5, 0.5), (2, 2, 2), max_points, 0)
    expected = compute_reference_voxels(points, grid)
    means = ops.voxelize_points(points.to(device), grid).means
    torch.testing.assert_close(means.cpu(), torch.stack([expected[cell] for cell in sorted(expected)]))


@pytest.mark.parametrize("autocast", [False, True])
def test_symmetric_flag_and_supplied_reverse_table_give_default_gradients(device, autocast):
    torch.manual_seed(0)
    sites = SparseIndices(torch.randperm(2400)[:1100].sort().values.to(device), 2, (1, 30, 40))
    table = ops.build_neighbor_table(sites, sites, ConvGeometry((1, 1, 3), (1, 1, 1), (0, 0, 1)))
    features = torch.randn(len(table), 16, device=device, requires_grad=True)
    weight = (torch.randn(3, 16, 32, device=device) / 8).requires_grad_()
    gradient = torch.randn(len(table), 32, device=device) / 8
    output = torch.einsum("rki,kio->ro", functional.pad(features, (0, 0, 0, 1))[table], weight)
    expected = output, *torch.autograd.grad(output, (features, weight), gradient)
    for options in ({"symmetric": True}, {"reverse_table": ops.build_reverse_table(table, len(table))}):
        with torch.autocast(device, torch.float16, enabled=autocast):
            output = ops.run_sparse_conv(features, table, weight, **options)
        actual = output.float(), *torch.autograd.grad(output, (features, weight), gradient)
        torch.testing.assert_close(actual, expected, atol=1e-2 if autocast else 1e-4, rtol=0)
