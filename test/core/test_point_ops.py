"""Sampling, ball query and set abstraction against plain PyTorch, for Numba and Triton."""

import math

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from pvrcnn_core import ops
from pvrcnn_core.network.set_abstraction import AbstractionBranch
from pvrcnn_core.ops.backend import get_backend
from pvrcnn_core.ops.layout import PointSet, Queries
from pvrcnn_core.runtime.fused import FusedBranch

LATTICE = st.sampled_from([-1.0, 0.0, 0.5, 1.0, 30.0])
POINTS = st.lists(st.tuples(LATTICE, LATTICE, LATTICE) | st.just((math.nan,) * 3), max_size=20)


def compute_squared_distances(first, second):
    x, y, z = ((first[:, None] - second) ** 2).unbind(2)
    return (x + y) + z


def compute_reference_samples(points, count):
    rows = points[:, 0].isfinite().nonzero().flatten()
    if not len(rows):
        return [-1] * count
    block = min(1024, 1 << len(rows).bit_length() - 1)
    nearest = torch.full((len(rows),), math.inf)
    samples = [0]
    while len(samples) < min(count, len(rows)):
        nearest = nearest.minimum(compute_squared_distances(points[rows], points[rows[samples[-1:]]])[:, 0])
        tied = (nearest == nearest.max()).nonzero().flatten().tolist()
        samples.append(min(tied, key=lambda i: (f"{i % block:010b}"[::-1], i)))
    return rows[(samples * count)[:count]].tolist()


def check_sample(batch, count, device):
    samples = ops.sample_farthest_points(PointSet.from_batch(batch.to(device)), count).cpu()
    for sample, points in enumerate(batch):
        assert torch.where(
            samples[sample] < 0, -1, samples[sample] - sample * len(points)
        ).tolist() == compute_reference_samples(points, count)


@settings(max_examples=8)
@given(POINTS)
@example([])
@example([(1.0, 1.0, 1.0)])
def test_sampling_breaks_ties_and_repeats_as_upstream(device, points):
    points = torch.tensor(points).view(-1, 3)
    check_sample(torch.stack([points, points.flip(0)]), 6, device)


def test_sampling_of_many_points_equals_serial_reference(device):
    torch.manual_seed(0)
    check_sample((torch.randn(1, 1500, 3) * torch.tensor([8, 8, 1])).round(), 12, device)


def check_balls(sources, queries, radii, counts, device):
    balls = ops.ball_query(PointSet.from_batch(sources.to(device)), queries.to(device), radii, counts)
    for radius, count, actual in zip(radii, counts, balls, strict=True):
        expected = [
            [*(inside.nonzero().flatten() + sample * len(inside)).tolist(), *[-1] * count][:count]
            for sample in range(len(sources))
            for inside in compute_squared_distances(queries[sample], sources[sample]) < torch.tensor(radius) ** 2
        ]
        assert actual.tolist() == expected


@given(POINTS, POINTS.filter(len))
@example([], [(0.0, 0.0, 0.0)])
def test_balls_take_the_first_sources_strictly_inside(device, sources, queries):
    sources, queries = (torch.tensor(points).view(-1, 3) for points in (sources, queries))
    check_balls(torch.stack([sources, sources.flip(0)]), torch.stack([queries, queries]), (0.5, 1.5), (2, 3), device)


def test_dense_sources_fill_balls_in_row_order(device):
    torch.manual_seed(0)
    check_balls(torch.randn(2, 1100, 3), torch.randn(2, 8, 3), (0.4, 0.8), (16, 32), device)


@pytest.mark.parametrize("is_rotated", [False, True])
@pytest.mark.parametrize(("width", "slot_count"), [(16, 3), (48, 16), (80, 32)])
@torch.no_grad()
def test_set_abstraction_equals_the_grouped_form(device, is_rotated, width, slot_count):
    torch.manual_seed(0)
    branch = AbstractionBranch(16, width).to(device).eval()
    for layer in (branch.hidden, branch.output):
        layer.norm.weight.normal_()
        layer.norm.bias.normal_()
    xyz, features, centers, yaw = (
        torch.randn(*shape, device=device) for shape in ((200, 3), (200, 16), (19, 3), (19,))
    )
    yaw = yaw * is_rotated
    centers = 1.6 * centers
    queries = Queries(centers[None], torch.stack([yaw.cos(), yaw.sin()], 1)[None] if is_rotated else None)
    (balls,) = ops.ball_query(PointSet.from_batch(xyz[None]), queries.xyz, [0.9], [slot_count])
    assert (balls[:, 0] < 0).any()
    expected = []
    for center, angle, ball in zip(centers, yaw, balls, strict=True):
        x, y, z = (xyz[ball[ball >= 0]] - center).unbind(1)
        offsets = torch.stack([x * angle.cos() + y * angle.sin(), y * angle.cos() - x * angle.sin(), z], 1)
        grouped = torch.cat([offsets, features[ball[ball >= 0]]], 1) if len(z) else xyz.new_zeros(1, 19)
        expected.append(branch.output(branch.hidden(grouped)).amax(0))
    for form in (branch, FusedBranch(branch, torch.float32)):
        torch.testing.assert_close(form(xyz, features, queries, balls), torch.stack(expected), atol=1e-4, rtol=0)


@pytest.mark.parametrize("samples_per_round", [1, 12])
def test_parallel_rounds_with_or_without_serial_finish_equal_reference(device, monkeypatch, samples_per_round):
    if get_backend(torch.empty(0, device=device)).__name__.endswith("cuda"):
        monkeypatch.setattr("pvrcnn_core.ops.cuda.sampling._SAMPLES_PER_ROUND", samples_per_round)
    torch.manual_seed(0)
    points = (torch.randn(1, 200, 3) * torch.tensor([8, 8, 1])).round()
    points[:, 3::7] = math.nan
    check_sample(points, 24, device)


def test_grid_of_queries_with_nan_sources_fills_balls_in_row_order(device):
    torch.manual_seed(0)
    sources = torch.randn(2, 45, 3)
    queries = torch.randn(2, 100, 3)
    sources[:, 1::5] = queries[:, 2::9] = math.nan
    check_balls(sources, queries, (0.5, 1.5), (3, 5), device)
