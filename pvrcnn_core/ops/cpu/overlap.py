"""Rotated boxes: overlap, NMS and containment."""

import math

import numpy as np
import torch
from torch import Tensor

from ...utils.jit import kernel_helper, raw_kernel
from ...utils.types import Array
from ..layout import OverlapMetric, PointSet
from .resources import allocate_array

_MIN_AREA = 1e-9  # m²; below it, an area is rounding error
_MIN_UNION = 1e-8
_CHUNK_POINTS = 128  # points that share one bounding box in the containment test


@kernel_helper
def _clamp(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


@kernel_helper
def _integrate_edge(x0: float, y0: float, x1: float, y1: float, half_x: float, half_y: float) -> float:
    """Return the integral of clamp(x) d clamp(y) along an edge, both clamped to a centered rectangle."""
    start_y = _clamp(y0, -half_y, half_y)
    end_y = _clamp(y1, -half_y, half_y)
    if start_y == end_y:
        return 0.0
    start_x = x0 + (x1 - x0) * ((start_y - y0) / (y1 - y0))
    end_x = x0 + (x1 - x0) * ((end_y - y0) / (y1 - y0))
    low = min(start_x, end_x)
    high = max(start_x, end_x)
    span = max(high - low, 1e-12)
    enter = _clamp((-half_x - low) / span, 0.0, 1.0)
    leave = _clamp((half_x - low) / span, 0.0, 1.0)
    mean_x = (_clamp(low, -half_x, half_x) + _clamp(high, -half_x, half_x)) / 2
    return (end_y - start_y) * (half_x * (1 - leave - enter) + mean_x * (leave - enter))


@kernel_helper
def _are_near(a: Array, b: Array) -> bool:
    """A necessary condition for the circumcircles of two boxes to meet."""
    dx = np.float64(a[0]) - b[0]
    dy = np.float64(a[1]) - b[1]
    return 2 * (dx * dx + dy * dy) < a[3] * a[3] + a[4] * a[4] + b[3] * b[3] + b[4] * b[4]


@raw_kernel
def compute_overlap_area(a: Array, b: Array) -> float:
    """Return the ground-plane intersection area of two boxes.

    Clamping the outline of `a` into `b` leaves a closed curve around their intersection. Its area follows from Green's
    theorem, with no special case for touching or equal boxes.
    """
    if not _are_near(a, b):
        return 0.0
    dx = np.float64(a[0]) - b[0]
    dy = np.float64(a[1]) - b[1]
    cos = math.cos(np.float64(b[6]))
    sin = math.sin(np.float64(b[6]))
    x = dx * cos + dy * sin
    y = dy * cos - dx * sin
    yaw = np.float64(a[6]) - b[6]
    lx = math.cos(yaw) * a[3] / 2
    ly = math.sin(yaw) * a[3] / 2
    wx = -math.sin(yaw) * a[4] / 2
    wy = math.cos(yaw) * a[4] / 2
    area = 0.0
    for p, q in ((1, 1), (-1, 1), (-1, -1), (1, -1)):  # the next corner is (-q, p)
        area += _integrate_edge(
            x + p * lx + q * wx, y + p * ly + q * wy, x - q * lx + p * wx, y - q * ly + p * wy, b[3] / 2, b[4] / 2
        )
    return area if area > _MIN_AREA else 0.0


@raw_kernel
def _compute_overlaps(first: Array, second: Array, is_iou: bool, is_volume: bool, output: Array) -> None:
    """output[b, i, j] = the intersection area of first[b, i] and second[b, j], or their IoU by area or volume."""
    for sample in range(len(first)):
        for i in range(first.shape[1]):
            for j in range(second.shape[1]):
                a = first[sample, i]
                b = second[sample, j]
                overlap = compute_overlap_area(a, b)
                if is_iou and overlap > 0:
                    total = np.float64(a[3]) * a[4] + np.float64(b[3]) * b[4]
                    if is_volume:
                        dz = np.float64(a[2]) - b[2]
                        overlap *= max(min(dz + a[5] / 2, b[5] / 2) - max(dz - a[5] / 2, -b[5] / 2), 0.0)
                        total = np.float64(a[3]) * a[4] * a[5] + np.float64(b[3]) * b[4] * b[5]
                    overlap /= max(total - overlap, _MIN_UNION)
                output[sample, i, j] = overlap


def compute_overlaps(first: Tensor, second: Tensor, metric: OverlapMetric) -> Tensor:
    output = first.new_empty(*first.shape[:2], second.shape[1])
    is_iou = metric is not OverlapMetric.BEV_AREA
    _compute_overlaps(first.numpy(), second.numpy(), is_iou, metric is OverlapMetric.VOLUME_IOU, output.numpy())
    return output


@raw_kernel
def _select_unsuppressed_boxes(boxes: Array, valid: Array, threshold: float, kept: Array) -> None:
    """Greedy NMS: keep each valid box whose ground-plane IoU with every kept box is at most `threshold`."""
    for sample in range(len(boxes)):
        kept_count = 0
        for index in range(boxes.shape[1]):
            if kept_count == kept.shape[1]:
                break
            a = boxes[sample, index]
            is_kept = valid[sample, index]
            slot = 0
            while is_kept and slot < kept_count:
                b = boxes[sample, kept[sample, slot]]
                if _are_near(a, b):
                    area = compute_overlap_area(a, b)
                    is_kept = not area / max(a[3] * a[4] + b[3] * b[4] - area, _MIN_UNION) > threshold
                slot += 1
            if is_kept:
                kept[sample, kept_count] = index
                kept_count += 1


def run_nms(boxes: Tensor, valid: Tensor, threshold: float, max_kept: int) -> Tensor:
    kept = np.full((len(boxes), max_kept), -1, np.int64)
    _select_unsuppressed_boxes(boxes.numpy(), valid.numpy(), float(threshold), kept)
    return torch.from_numpy(kept)


@raw_kernel
def _find_first_box(xyz: Array, boxes: Array, axes: Array, output: Array) -> None:
    """output[i] = the least m with |point i in the axes of box m| <= half size, with bounding-box pruning.

    A row of `boxes` is center, half size, cosine and sine of the yaw, and a radius that bounds the footprint.
    """
    for start in range(0, len(xyz), _CHUNK_POINTS):
        count = min(_CHUNK_POINTS, len(xyz) - start)
        box_indices = output[start : start + count]
        min_y = np.float32(math.inf)
        max_y = -min_y
        for i in range(count):
            box_indices[i] = -1
            axes[0, i] = xyz[start + i, 0]
            axes[1, i] = y = xyz[start + i, 1]
            axes[2, i] = xyz[start + i, 2]
            min_y = y if y < min_y else min_y
            max_y = y if y > max_y else max_y
        for index in range(len(boxes) - 1, -1, -1):
            if not min_y - boxes[index, 8] <= boxes[index, 1] <= max_y + boxes[index, 8]:
                continue
            x, y, z, half_x, half_y, half_z, cos, sin, _ = boxes[index]
            for i in range(count):
                dx = axes[0, i] - x
                dy = axes[1, i] - y
                is_inside = (abs(dx * cos + dy * sin) <= half_x) & (abs(dy * cos - dx * sin) <= half_y)
                box_indices[i] = index if is_inside & (abs(axes[2, i] - z) <= half_z) else box_indices[i]


def find_containing_boxes(points: PointSet, boxes: Tensor, margin: float) -> Tensor:
    half_sizes = boxes[..., 3:6] / 2 + margin
    yaw = boxes[..., 6:]
    radii = half_sizes[..., :2].sum(-1, keepdim=True)
    prepared = torch.cat([boxes[..., :3], half_sizes, yaw.cos(), yaw.sin(), radii], -1).numpy()
    starts = points.starts.tolist()
    output = allocate_array(len(points.xyz), dtype=np.int32)
    output.fill(-1)
    axes = np.empty((3, _CHUNK_POINTS), np.float32)
    for sample, sample_boxes in enumerate(prepared):
        rows = slice(starts[sample], starts[sample + 1])
        _find_first_box(points.xyz.numpy()[rows], sample_boxes, axes, output[rows])
    return torch.from_numpy(output).long()
