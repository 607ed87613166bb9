"""Geometry of (x, y, z, l, w, h, yaw) boxes, as tensors of any leading shape."""

import torch
from torch import Tensor


def rotate_about_z(xyz: Tensor, yaw: Tensor) -> Tensor:
    """Rotate (..., 3) vectors about z."""
    x, y, z = xyz.unbind(-1)
    cos = yaw.cos()
    sin = yaw.sin()
    return torch.stack(torch.broadcast_tensors(x * cos - y * sin, x * sin + y * cos, z), -1)


def compute_box_points(fractions: Tensor, boxes: Tensor) -> Tensor:
    """Map (P, 3) fractions of a box's size, from its center, into each of (..., 7) boxes: (..., P, 3)."""
    boxes = boxes[..., None, :]
    return rotate_about_z(fractions * boxes[..., 3:6], boxes[..., 6]) + boxes[..., :3]


def compute_corners(boxes: Tensor) -> Tensor:
    """(..., 8, 3): the bottom face counter-clockwise from front left, then the top."""
    face = [(0.5, 0.5), (-0.5, 0.5), (-0.5, -0.5), (0.5, -0.5)]
    return compute_box_points(boxes.new_tensor([(x, y, z) for z in (-0.5, 0.5) for x, y in face]), boxes)


def _get_offset_units(reference: Tensor) -> Tensor:
    diagonal = (reference[..., 3] ** 2 + reference[..., 4] ** 2).sqrt()
    return torch.stack([diagonal, diagonal, reference[..., 5]], -1)


def decode_residuals(residuals: Tensor, reference: Tensor) -> Tensor:
    center = reference[..., :3] + residuals[..., :3] * _get_offset_units(reference)
    size = reference[..., 3:6] * residuals[..., 3:6].exp()
    return torch.cat([center, size, reference[..., 6:] + residuals[..., 6:]], -1)


def encode_residuals(boxes: Tensor, reference: Tensor) -> Tensor:
    """The inverse of `decode_residuals`."""
    center = (boxes[..., :3] - reference[..., :3]) / _get_offset_units(reference).clamp(min=1e-5)
    size = (boxes[..., 3:6].clamp(min=1e-5) / reference[..., 3:6].clamp(min=1e-5)).log()
    return torch.cat([center, size, boxes[..., 6:] - reference[..., 6:]], -1)


def move_to_origin(boxes: Tensor) -> Tensor:
    """The same sizes, at the origin with zero yaw."""
    return torch.nn.functional.pad(boxes[..., 3:6], (3, 1))


def to_local_frame(boxes: Tensor, frames: Tensor) -> Tensor:
    """Boxes in the axes of other boxes."""
    center = rotate_about_z(boxes[..., :3] - frames[..., :3], -frames[..., 6])
    return torch.cat([center, boxes[..., 3:6], boxes[..., 6:] - frames[..., 6:]], -1)


def from_local_frame(boxes: Tensor, frames: Tensor) -> Tensor:
    """The inverse of `to_local_frame`."""
    center = rotate_about_z(boxes[..., :3], frames[..., 6]) + frames[..., :3]
    return torch.cat([center, boxes[..., 3:6], boxes[..., 6:] + frames[..., 6:]], -1)
