"""Rotated boxes: overlap, NMS and containment. `cpu/overlap.py` derives the area formula."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..layout import OverlapMetric, PointSet
from .intrinsics import INFINITY, compute_range, find_lowest_bit, load_point, pack_bits
from .launch import define_kernel, launch_kernel

_WORD_BITS = tl.constexpr(32)  # boxes in one word of a suppression mask
_WORD_GROUP_COUNT = 16  # programs that share the mask words of one block of boxes
_MIN_AREA = tl.constexpr(1e-5)  # m²; below it, a float32 area is rounding error
_MIN_UNION = tl.constexpr(1e-8)
_BEV_AREA = tl.constexpr(OverlapMetric.BEV_AREA.value)
_VOLUME_IOU = tl.constexpr(OverlapMetric.VOLUME_IOU.value)


@triton.jit
def _clamp(value, low, high):
    return tl.minimum(tl.maximum(value, low), high)


@triton.jit
def _integrate_edge(x0, y0, x1, y1, half_x, half_y):
    """The integral of clamp(x) d clamp(y) along an edge, both clamped to a centered rectangle."""
    start_y = _clamp(y0, -half_y, half_y)
    end_y = _clamp(y1, -half_y, half_y)
    rise = tl.where(start_y == end_y, 1.0, y1 - y0)
    start_x = x0 + (x1 - x0) * ((start_y - y0) / rise)
    end_x = x0 + (x1 - x0) * ((end_y - y0) / rise)
    low = tl.minimum(start_x, end_x)
    high = tl.maximum(start_x, end_x)
    span = tl.maximum(high - low, 1e-12)
    enter = _clamp((-half_x - low) / span, 0.0, 1.0)
    leave = _clamp((half_x - low) / span, 0.0, 1.0)
    mean_x = (_clamp(low, -half_x, half_x) + _clamp(high, -half_x, half_x)) / 2
    return (end_y - start_y) * (half_x * (1 - leave - enter) + mean_x * (leave - enter))


@triton.jit
def _load_footprint(box_ptr, mask):
    """Return x, y, half length and half width."""
    x = tl.load(box_ptr, mask, 0.0)
    y = tl.load(box_ptr + 1, mask, 0.0)
    return x, y, tl.load(box_ptr + 3, mask, 0.0) / 2, tl.load(box_ptr + 4, mask, 0.0) / 2


@triton.jit
def _are_near(dx, dy, first_length, first_width, second_length, second_width):
    """A necessary condition for the circumcircles to meet, from the center offset and the half sizes."""
    first_square = first_length * first_length + first_width * first_width
    return dx * dx + dy * dy < 2 * (first_square + second_length * second_length + second_width * second_width)


@triton.jit
def _compute_areas(first_ptr, second_ptr, mask):
    """Return the intersection area, by Green's theorem, and the areas of the two footprints."""
    first_x, first_y, first_length, first_width = _load_footprint(first_ptr, mask)
    second_x, second_y, half_x, half_y = _load_footprint(second_ptr, mask)
    second_yaw = tl.load(second_ptr + 6, mask, 0.0)
    relative_yaw = tl.load(first_ptr + 6, mask, 0.0) - second_yaw
    dx = first_x - second_x
    dy = first_y - second_y
    x = dx * tl.cos(second_yaw) + dy * tl.sin(second_yaw)
    y = dy * tl.cos(second_yaw) - dx * tl.sin(second_yaw)
    lx = tl.cos(relative_yaw) * first_length
    ly = tl.sin(relative_yaw) * first_length
    wx = -tl.sin(relative_yaw) * first_width
    wy = tl.cos(relative_yaw) * first_width
    area = _integrate_edge(x + lx + wx, y + ly + wy, x - lx + wx, y - ly + wy, half_x, half_y)
    area += _integrate_edge(x - lx + wx, y - ly + wy, x - lx - wx, y - ly - wy, half_x, half_y)
    area += _integrate_edge(x - lx - wx, y - ly - wy, x + lx - wx, y + ly - wy, half_x, half_y)
    area += _integrate_edge(x + lx - wx, y + ly - wy, x + lx + wx, y + ly + wy, half_x, half_y)
    area = tl.where(_are_near(dx, dy, first_length, first_width, half_x, half_y) & (area > _MIN_AREA), area, 0.0)
    return area, 4 * first_length * first_width, 4 * half_x * half_y


@triton.jit
def _compute_iou(intersection, first_size, second_size):
    return tl.where(
        intersection > 0, intersection / tl.maximum(first_size + second_size - intersection, _MIN_UNION), 0.0
    )


@define_kernel
def _compute_overlaps(
    first_ptr, second_ptr, output_ptr, pair_count, first_count, second_count, metric, BLOCK: tl.constexpr
):
    """output[b, m, n] = metric(first[b, m], second[b, n]), one pair in each lane."""
    pair = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    mask = pair < pair_count
    first_row = pair // second_count
    first = first_ptr + 7 * first_row
    second = second_ptr + 7 * (first_row // first_count * second_count + pair % second_count)
    overlap, first_size, second_size = _compute_areas(first, second, mask)
    if metric == _VOLUME_IOU:
        first_height = tl.load(first + 5, mask, 0.0)
        second_height = tl.load(second + 5, mask, 0.0)
        dz = tl.load(first + 2, mask, 0.0) - tl.load(second + 2, mask, 0.0)
        top = tl.minimum(dz + first_height / 2, second_height / 2)
        overlap *= tl.maximum(top - tl.maximum(dz - first_height / 2, -second_height / 2), 0.0)
        first_size *= first_height
        second_size *= second_height
    if metric != _BEV_AREA:
        overlap = _compute_iou(overlap, first_size, second_size)
    tl.store(output_ptr + pair, overlap, mask)


def compute_overlaps(first: Tensor, second: Tensor, metric: OverlapMetric) -> Tensor:
    output = first.new_empty(*first.shape[:2], second.shape[1])
    sizes = output.numel(), first.shape[1], second.shape[1]
    launch_kernel(_compute_overlaps, ((output.numel(), "BLOCK"),), first, second, output, *sizes, metric.value)
    return output


@define_kernel
def _build_suppression_masks(boxes_ptr, valid_ptr, masks_ptr, box_count, threshold):
    """Bit j of masks[b, w, i] is set if box 32 w + j precedes box i, both are valid and their IoU exceeds `threshold`.

    A block without valid boxes writes nothing. A distance test selects the few pairs whose IoU is computed.
    """
    block = tl.program_id(0)
    sample = tl.program_id(2).to(tl.int64)
    boxes = boxes_ptr + 7 * sample * box_count
    valid = valid_ptr + sample * box_count
    row = block * _WORD_BITS + tl.arange(0, _WORD_BITS)
    is_valid = tl.load(valid + row, row < box_count, 0) != 0
    if tl.max(is_valid.to(tl.int32)) > 0:
        x, y, half_length, half_width = _load_footprint(boxes + 7 * row, is_valid)
        for word in range(tl.program_id(1), block + 1, tl.num_programs(1)):
            candidates = tl.zeros((_WORD_BITS,), tl.int32)
            for bit in range(_WORD_BITS):
                other = word * _WORD_BITS + bit
                is_other_valid = tl.load(valid + other, other < box_count, 0) != 0
                other_x, other_y, other_length, other_width = _load_footprint(boxes + 7 * other, other < box_count)
                is_near = _are_near(x - other_x, y - other_y, half_length, half_width, other_length, other_width)
                candidates |= (is_near & is_valid & is_other_valid & (other < row)).to(tl.int32) << bit
            suppressors = tl.zeros((_WORD_BITS,), tl.int32)
            while tl.max((candidates != 0).to(tl.int32)) > 0:
                lowest_bit = candidates & -candidates
                other_box = boxes + 7 * (word * _WORD_BITS + find_lowest_bit(candidates))
                area, first_area, second_area = _compute_areas(boxes + 7 * row, other_box, candidates != 0)
                suppressors |= tl.where(_compute_iou(area, first_area, second_area) > threshold, lowest_bit, 0)
                candidates ^= lowest_bit
            tl.store(masks_ptr + (sample * tl.num_programs(0) + word) * box_count + row, suppressors, row < box_count)


@define_kernel
def _select_unsuppressed_boxes(masks_ptr, valid_ptr, kept_words_ptr, kept_ptr, box_count, word_count, max_kept):
    """Greedy NMS, 32 boxes at a time. Inside a block it iterates to the fixed point, as Cluster-NMS does."""
    sample = tl.program_id(0).to(tl.int64)
    masks = masks_ptr + sample * word_count * box_count
    kept_words = kept_words_ptr + sample * word_count
    lane = tl.arange(0, _WORD_BITS)
    kept_count = 0
    block = 0
    while (block < word_count) & (kept_count < max_kept):
        row = block * _WORD_BITS + lane
        is_candidate = tl.load(valid_ptr + sample * box_count + row, row < box_count, 0) != 0
        kept_word = pack_bits(is_candidate)
        if kept_word != 0:
            for start_word in range(0, block, _WORD_BITS):
                word = start_word + lane
                earlier_kept = tl.load(kept_words + word, word < block, 0)
                mask = (word < block)[:, None] & (row < box_count)[None, :]
                suppressors = tl.load(masks + word[:, None] * box_count + row[None, :], mask, 0)
                is_candidate &= tl.max(((suppressors & earlier_kept[:, None]) != 0).to(tl.int32), 0) == 0
            block_suppressors = tl.load(masks + block * box_count + row, row < box_count, 0)
            previous_word = ~kept_word
            while kept_word != previous_word:
                previous_word = kept_word
                kept_word = pack_bits(is_candidate & ((block_suppressors & kept_word) == 0))
            is_kept = (kept_word >> lane) & 1
            slot = kept_count + tl.cumsum(is_kept, 0) - 1
            tl.store(kept_ptr + sample * max_kept + slot, row, (is_kept != 0) & (slot < max_kept))
            kept_count += tl.sum(is_kept)
        tl.store(kept_words + block, kept_word)
        tl.debug_barrier()
        block += 1


def run_nms(boxes: Tensor, valid: Tensor, threshold: float, max_kept: int) -> Tensor:
    batch_size, box_count = valid.shape
    word_count = -(-box_count // _WORD_BITS.value)
    kept = boxes.new_full((batch_size, max_kept), -1, dtype=torch.int64)
    if box_count:
        flags = valid.view(torch.int8)
        masks = boxes.new_empty(batch_size, word_count, box_count, dtype=torch.int32)
        kept_words = masks.new_empty(batch_size, word_count)
        grid = word_count, min(word_count, _WORD_GROUP_COUNT), batch_size
        launch_kernel(_build_suppression_masks, grid, boxes, flags, masks, box_count, float(threshold))
        sizes = box_count, word_count, max_kept
        launch_kernel(_select_unsuppressed_boxes, (batch_size,), masks, flags, kept_words, kept, *sizes)
    return kept


@define_kernel
def _find_first_box(xyz_ptr, starts_ptr, boxes_ptr, output_ptr, box_count, margin, BLOCK: tl.constexpr):
    """output[i] = the least m with |point i in the axes of box m| <= size / 2 + margin, with bounding-box pruning."""
    sample = tl.program_id(1)
    boxes = boxes_ptr + 7 * sample * box_count
    first_row = tl.load(starts_ptr + sample) + tl.program_id(0) * BLOCK
    end_row = tl.load(starts_ptr + sample + 1)
    for start_row in range(first_row, end_row, tl.num_programs(0) * BLOCK):
        row = start_row + tl.arange(0, BLOCK)
        x, y, z = load_point(xyz_ptr, row, row < end_row)
        low_y, high_y = compute_range(y, tl.abs(y) < INFINITY, 0)
        box_index = tl.full((BLOCK,), -1, tl.int32)
        for first_box in range(0, box_count, _WORD_BITS):
            index = first_box + tl.arange(0, _WORD_BITS)
            _, center_y, half_length, half_width = _load_footprint(boxes + 7 * index, index < box_count)
            radius = half_length + half_width + 2 * margin
            near_boxes = pack_bits((index < box_count) & (center_y >= low_y - radius) & (center_y <= high_y + radius))
            while near_boxes != 0:
                near_index = first_box + find_lowest_bit(near_boxes)
                near_boxes &= near_boxes - 1
                box = boxes + 7 * near_index
                dx = x - tl.load(box)
                dy = y - tl.load(box + 1)
                cos = tl.cos(tl.load(box + 6))
                sin = tl.sin(tl.load(box + 6))
                is_inside = tl.abs(dx * cos + dy * sin) <= tl.load(box + 3) / 2 + margin
                is_inside &= tl.abs(dy * cos - dx * sin) <= tl.load(box + 4) / 2 + margin
                is_inside &= tl.abs(z - tl.load(box + 2)) <= tl.load(box + 5) / 2 + margin
                box_index = tl.where(is_inside & (box_index < 0), near_index, box_index)
        tl.store(output_ptr + row, box_index, row < end_row)


def find_containing_boxes(points: PointSet, boxes: Tensor, margin: float) -> Tensor:
    output = points.starts.new_full((len(points.xyz),), -1)
    mean_point_count = -(-len(output) // max(len(boxes), 1))
    work = (mean_point_count, "BLOCK"), len(boxes)
    launch_kernel(_find_first_box, work, *points, boxes, output, boxes.shape[1], float(margin))
    return output
