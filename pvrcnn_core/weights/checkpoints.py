"""Converts the tensors of an OpenPCDet or MMDetection3D PV-RCNN checkpoint."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..network.model import PVRCNN
from .architecture import Architecture
from .layer_map import Channels, Layer, map_layers
from .native import Model, check_tensors

# The order in which spconv's releases store the axes (z, y, x, in, out) of a weight.
_SPARSE_LAYOUTS = ((0, 1, 2, 3, 4), (4, 0, 1, 2, 3), (0, 1, 2, 4, 3))
_LAYOUT_PROBE = "backbone_3d.conv2.0.0.weight"
_LAYOUT_PROBE_SHAPE = (3, 3, 3, 16, 32)
_NORM_PARAMETERS = ("weight", "bias", "running_mean", "running_var", "num_batches_tracked")
_BIAS_NAMES = {"output": "bias", "output_conv": "output_bias"}  # by the kind of a layer without BatchNorm
_MMDET_2D_LAYERS = "roi_head.(shared|confidence|refine)|keypoint_encoder.fuse"
_MMDET_CLASSES = [2, 0, 1]  # the indices of Car, Pedestrian and Cyclist in its class order
_MMDET_NAMES: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    (r"backbone_3d\.conv(\d)", r"middle_encoder.encoder_layers.encoder_layer\1"),
    (r"backbone_3d", "middle_encoder"),
    (r"backbone_2d\.blocks\.(\d)\.(\d+)", lambda m: f"backbone.blocks.{m[1]}.{int(m[2]) - 1}"),
    (r"backbone_2d", "neck"),
    (r"conv_box", "conv_reg"),
    (r"dense_head", "rpn_head"),
    (r"(mlps\.\d)\.(\d)", lambda m: f"{m[1]}.layer{int(m[2]) // 3}.{'bn' if int(m[2]) % 3 else 'conv'}"),
    (r"pfe\.SA_rawpoints", "points_encoder.rawpoints_sa_layer"),
    (r"pfe\.SA_layers", "points_encoder.voxel_sa_layers"),
    (r"pfe\.vsa_point_feature_fusion\.0", "points_encoder.point_feature_fusion_layer.0.conv"),
    (r"pfe\.vsa_point_feature_fusion\.1", "points_encoder.point_feature_fusion_layer.0.bn"),
    (r"roi_head\.roi_grid", "roi_head.bbox_roi_extractor.roi_grid"),
    (r"roi_head\.(\w+_layer)s?\.7", r"roi_head.bbox_head.\1.3"),
    (
        r"roi_head\.(shared_fc_layer|cls_layer|reg_layer)s?\.(\d)",
        lambda m: f"roi_head.bbox_head.{m[1]}.{int(m[2]) // 2}.{'bn' if int(m[2]) % 2 else 'conv'}",
    ),
    (r"point_head\.cls_layers", "roi_head.semantic_head.seg_cls_layer"),
]


def get_tensors(content: Any) -> dict[str, Tensor]:
    """Return the network's tensors in the result of `torch.load`."""
    state = content.get("model_state", content.get("state_dict", content)) if isinstance(content, Mapping) else {}
    items = state.items() if isinstance(state, Mapping) else ()
    tensors = {str(name): value for name, value in items if isinstance(value, Tensor) and name != "global_step"}
    if not is_mmdetection3d(tensors) and not any(name.startswith("backbone_3d.") for name in tensors):
        raise ValueError("it is not a PV-RCNN checkpoint of OpenPCDet or MMDetection3D: it has no sparse backbone")
    return tensors


def is_mmdetection3d(tensors: Mapping[str, Tensor]) -> bool:
    return any(name.startswith("middle_encoder.") for name in tensors)


def _to_mmdet_name(name: str) -> str:
    for pattern, replacement in _MMDET_NAMES:
        name = re.sub(pattern, replacement, name)
    return name


def _find_sparse_layout(probe: Tensor | None) -> tuple[int, ...]:
    shape = None if probe is None else tuple(probe.shape)
    matches = (order for order in _SPARSE_LAYOUTS if shape == tuple(_LAYOUT_PROBE_SHAPE[axis] for axis in order))
    return next(matches, _SPARSE_LAYOUTS[0])


def _get_axis_order(layer: Layer, sparse_layout: tuple[int, ...]) -> tuple[int, ...]:
    """Return the order in which the checkpoint stores the axes (*kernel, in, out) of the weight of `layer`."""
    rank = len(layer.kernel)
    if rank == 3:
        return sparse_layout
    return (rank, rank + 1, *range(rank)) if layer.kind == "upsample" else (rank + 1, rank, *range(rank))


def _get_upstream_names(layer: Layer) -> dict[str, str]:
    """Map the names of the tensors of `layer` to OpenPCDet's."""
    if layer.kind == "identity":
        return {}
    names = {"weight": f"{layer.upstream_name}.weight"}
    if layer.kind in _BIAS_NAMES:
        return names | {_BIAS_NAMES[layer.kind]: f"{layer.upstream_name}.bias"}
    if layer.has_bias:
        names["bias"] = f"{layer.upstream_name}.bias"
    norm_name = layer.norm_name or re.sub(r"\d+$", lambda match: str(int(match[0]) + 1), layer.upstream_name)
    return names | {f"norm.{part}": f"{norm_name}.{part}" for part in _NORM_PARAMETERS}


def _get_upstream_shape(layer: Layer, part: str, sparse_layout: tuple[int, ...]) -> tuple[int, ...]:
    if part != "weight":
        return () if part.endswith("num_batches_tracked") else (layer.outputs.used_count,)
    shape = (*layer.kernel, sum(channels.used_count for channels in layer.inputs), layer.outputs.used_count)
    return tuple(shape[axis] for axis in _get_axis_order(layer, sparse_layout))


def _pad_channels(values: Tensor, channels: Channels, fill_value: float = 0) -> Tensor:
    return functional.pad(values, (0, channels.padded_count - channels.used_count), value=fill_value)


def _convert_tensor(layer: Layer, part: str, tensor: Tensor, sparse_layout: tuple[int, ...]) -> Tensor:
    if part != "weight":
        return _pad_channels(tensor, layer.outputs, int(part.endswith("running_var"))) if tensor.ndim else tensor
    order = _get_axis_order(layer, sparse_layout)
    weight = tensor.permute([order.index(axis) for axis in range(len(order))])
    weight = _pad_channels(weight.reshape(math.prod(layer.kernel), *weight.shape[-2:]), layer.outputs)
    runs = weight.transpose(1, 2).split([channels.used_count for channels in layer.inputs], 2)
    weight = torch.cat(list(map(_pad_channels, runs, layer.inputs)), 2).transpose(1, 2)  # (kernel volume, in, out)
    if layer.kind == "upsample":
        return weight.transpose(0, 1).flatten(1)
    return weight.transpose(1, 2).flatten(0, 1) if layer.kind in _BIAS_NAMES else weight.flatten(0, 1)


def _get_norm_eps(network: PVRCNN, layer: Layer) -> float:
    norm = network.get_submodule(f"{layer.name}.norm")
    assert isinstance(norm, torch.nn.BatchNorm1d)
    return norm.eps


def _reorder_mmdet_classes(state: dict[str, Tensor]) -> None:
    for name in (name for name in state if name.startswith("proposal_head.")):
        state[name] = state[name].unflatten(0, (3, -1))[_MMDET_CLASSES].flatten(0, 1)
        if ".classify." in name:
            state[name] = state[name].unflatten(0, (-1, 3))[:, _MMDET_CLASSES].flatten(0, 1)


def import_checkpoint(tensors: Mapping[str, Tensor], architecture: Architecture) -> Model:
    """Return the network of `architecture` with `tensors`. The family and the sparse layout are read from them."""
    is_mmdet = is_mmdetection3d(tensors)
    rename = _to_mmdet_name if is_mmdet else str
    config = replace(
        architecture.build_config(),
        strict_range=is_mmdet,
        pad_proposals=not is_mmdet and architecture.base_config.pad_proposals,
    )
    with torch.random.fork_rng(devices=[]):
        network = PVRCNN(config)
    layers = list(map_layers(architecture, config, network.voxel_backbone.out_channels))
    if is_mmdet:
        layers = [
            layer._replace(kernel=(1, 1)) if re.match(_MMDET_2D_LAYERS, layer.name) else layer for layer in layers
        ]
    layout = _find_sparse_layout(tensors.get(rename(_LAYOUT_PROBE)))
    parts = [(layer, part, rename(name)) for layer in layers for part, name in _get_upstream_names(layer).items()]
    check_tensors(tensors, {name: _get_upstream_shape(layer, part, layout) for layer, part, name in parts})

    state = network.state_dict()
    for layer, part, name in parts:
        state[f"{layer.name}.{part}"] = _convert_tensor(layer, part, tensors[name], layout)
    for layer in layers:
        if layer.has_bias:
            state[f"{layer.name}.norm.running_mean"] -= state.pop(f"{layer.name}.bias")
        if layer.norm_eps is not None:
            state[f"{layer.name}.norm.running_var"] += layer.norm_eps - _get_norm_eps(network, layer)
        if layer.kind == "identity":  # its input follows a ReLU, so the second one changes nothing
            state[f"{layer.name}.weight"] = torch.eye(layer.outputs.padded_count)
            state[f"{layer.name}.norm.running_var"] -= _get_norm_eps(network, layer)
    grid_major = state["roi_head.shared.0.weight"].unflatten(0, (-1, config.grid_size**3)).transpose(0, 1)
    state["roi_head.shared.0.weight"] = grid_major.flatten(0, 1)
    if is_mmdet:
        _reorder_mmdet_classes(state)
    network.load_state_dict(state)
    return Model(network.eval())
