"""Starts a network from another's weights, matching the proposal head's outputs by class name."""

from __future__ import annotations

import torch
from torch import Tensor

from ..network.model import PVRCNN

_ANCHOR_ROTATION_COUNT = 2


def _index_head_rows(name: str, network: PVRCNN, row_count: int) -> Tensor:
    """Return the head tensor's row indices as (class, values, class or 1). Only anchors score every class."""
    class_count = len(network.config.classes)
    if network.config.head == "anchor" and ".classify." in name:
        return torch.arange(row_count).view(class_count, _ANCHOR_ROTATION_COUNT, class_count)
    return torch.arange(row_count).view(class_count, -1, 1)


def copy_weights(source: PVRCNN, target: PVRCNN) -> None:
    """Copy every tensor. Head rows of classes that `source` lacks keep their initial values."""
    source_names = [name.lower() for name in source.config.class_names]
    shared = [
        (index, name.lower()) for index, name in enumerate(target.config.class_names) if name.lower() in source_names
    ]
    target_classes = [index for index, _ in shared]
    source_classes = [source_names.index(name) for _, name in shared]
    source_tensors = source.state_dict()
    for name, tensor in target.state_dict().items():
        if not name.startswith("proposal_head."):
            tensor.copy_(source_tensors[name])
            continue
        source_rows = _index_head_rows(name, source, len(source_tensors[name]))[source_classes]
        target_rows = _index_head_rows(name, target, len(tensor))[target_classes]
        if target.config.head == "anchor" and ".classify." in name:
            source_rows = source_rows[..., source_classes]
            target_rows = target_rows[..., target_classes]
        tensor[target_rows.flatten()] = source_tensors[name][source_rows.flatten()]
