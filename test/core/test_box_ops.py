"""Rotated overlap, NMS and containment against polygon clipping, for Numba and Triton."""

import math

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from pvrcnn_core import ops
from pvrcnn_core.ops.boxes import (
    compute_corners,
    decode_residuals,
    encode_residuals,
    from_local_frame,
    rotate_about_z,
    to_local_frame,
)
from pvrcnn_core.ops.layout import PointSet

POSITION = st.sampled_from([0.0, 1.0, 2.0]) | st.floats(-3, 3)
SIZE = st.sampled_from([1.0, 2.0]) | st.floats(0.25, 5)
YAW = st.sampled_from([0.0, math.pi / 2, math.pi]) | st.floats(-7, 7)
BOXES = st.lists(st.tuples(POSITION, POSITION, POSITION, SIZE, SIZE, SIZE, YAW), max_size=8)


def compute_reference_area(a, b):
    polygon, window = ([complex(x, y) for x, y, _ in compute_corners(box.double())[:4].tolist()] for box in (a, b))
    for start, end in zip(window, window[1:] + window[:1], strict=True):
        sides = [((point - start) / (end - start)).imag for point in polygon]
        edges = zip(polygon, polygon[1:] + polygon[:1], sides, sides[1:] + sides[:1], strict=True)
        polygon = []
        for p, q, s, t in edges:
            if s >= 0:
                polygon.append(p)
            if (s >= 0) != (t >= 0):
                polygon.append(p + (q - p) * s / (s - t))
    return sum((p.conjugate() * q).imag for p, q in zip(polygon, polygon[1:] + polygon[:1], strict=True)) / 2


@given(BOXES)
@example([])
@example([(0, 0, 0, 2, 2, 2, 0), (2, 0, 0, 2, 2, 2, 0), (2, 2, 0, 2, 2, 2, math.pi / 2), (0, 0, 0, 2, 2, 2, math.pi)])
def test_overlap_equals_polygon_clipping(device, boxes):
    boxes = torch.tensor(boxes, dtype=torch.float32).view(-1, 7)
    expected = (
        torch.tensor([[compute_reference_area(a, b) for b in boxes] for a in boxes])
        .view(len(boxes), len(boxes))
        .float()
    )
    torch.testing.assert_close(
        ops.compute_bev_overlap(boxes.to(device), boxes.to(device)).cpu(), expected, atol=1e-4, rtol=1e-4
    )


def test_offset_boxes_give_known_volume_and_bev_iou(device):
    boxes = torch.tensor([[0.0, 0, 0, 4, 2, 2, 0], [1, 0, 1, 4, 2, 2, 0]], device=device)
    assert ops.compute_box_iou(boxes, boxes)[0].tolist() == pytest.approx([1, 6 / 26])
    assert ops.compute_box_iou(boxes, boxes, bev=True)[0].tolist() == pytest.approx([1, 6 / 10])


@given(BOXES, st.sampled_from([0.1003, 0.7003]))
@example([], 0.1)
@example([(0, 0, 0, 2, 2, 2, 0)] * 3, 0.7)
def test_nms_equals_greedy_selection(device, boxes, threshold):
    boxes = torch.tensor(boxes, dtype=torch.float32).view(-1, 7)
    batch = torch.stack([boxes, boxes.flip(0)])
    valid = torch.arange(2 * len(boxes)).view(2, -1) % 5 != 3
    for sample, actual in enumerate(ops.run_nms(batch.to(device), valid.to(device), threshold, 3).tolist()):
        kept = []
        areas = batch[sample, :, 3] * batch[sample, :, 4]
        for i in valid[sample].nonzero().flatten().tolist():
            intersections = {k: compute_reference_area(batch[sample, i], batch[sample, k]) for k in kept}
            if all(area / (areas[i] + areas[k] - area) <= threshold for k, area in intersections.items()):
                kept.append(i)
        assert actual == [*kept, -1, -1, -1][:3]


def test_points_get_index_of_first_containing_box(device):
    torch.manual_seed(0)
    points = torch.randn(2, 300, 3)
    boxes = torch.rand(2, 40, 7) * 2
    boxes[:, 3:34, 1] += 20
    points[:, 0] = boxes[:, 1] = math.nan
    local = rotate_about_z(points[:, :, None] - boxes[:, None, :, :3], -boxes[:, None, :, 6])
    inside = (local.abs() <= boxes[:, None, :, 3:6] / 2 + 0.2).all(3)
    expected = torch.where(inside.any(2), inside.int().argmax(2), -1).flatten()
    assert (
        ops.find_containing_boxes(PointSet.from_batch(points.to(device)), boxes.to(device), 0.2).tolist()
        == expected.tolist()
    )


def test_box_encoding_and_local_frame_round_trip():
    boxes, references = torch.rand(2, 9, 7) + 0.5
    torch.testing.assert_close(decode_residuals(encode_residuals(boxes, references), references), boxes)
    torch.testing.assert_close(from_local_frame(to_local_frame(boxes, references), references), boxes)


def make_random_boxes(*shape, extent):
    generator = torch.Generator().manual_seed(shape[-1])
    scale = torch.tensor([extent, extent, 1, 3, 2, 1, 6])
    return torch.rand(*shape, 7, generator=generator) * scale + torch.tensor([0, 0, 0, 0.5, 0.5, 0.5, -3])


def test_batched_and_paired_iou_equal_per_sample_iou(device):
    first = make_random_boxes(3, 9, extent=3).to(device)
    second = make_random_boxes(3, 20, extent=3).to(device)
    second[:, -1] = math.nan
    iou = ops.compute_box_iou(first, second)
    assert iou.max() > 0.1
    assert not iou[..., -1].any()
    torch.testing.assert_close(iou, torch.stack(list(map(ops.compute_box_iou, first, second))))
    torch.testing.assert_close(ops.compute_paired_box_iou(first, second[:, :9]), iou.diagonal(dim1=1, dim2=2))


@pytest.mark.parametrize("max_kept", [20, 200])
def test_nms_over_several_mask_words_equals_greedy_selection(device, max_kept):
    boxes = make_random_boxes(1, 140, extent=16).to(device)
    valid = torch.arange(140, device=device)[None] // 32 != 2
    valid[:, ::7] = False
    is_conflict = (ops.compute_box_iou(boxes[0], boxes[0], bev=True) > 0.1).cpu()
    expected = []
    for index in valid[0].nonzero().flatten().tolist():
        if not is_conflict[index, expected].any():
            expected.append(index)
    assert 20 < len(expected) < valid.sum() - 20
    assert ops.run_nms(boxes, valid, 0.1, max_kept)[0].tolist() == (expected + [-1] * max_kept)[:max_kept]
