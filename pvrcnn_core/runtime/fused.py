"""The inference form of each layer: BatchNorm folded in, and weights packed for the fused ops."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from .. import ops
from ..network.bev_backbone import BevFeatures
from ..network.layers import BevConvBnRelu, LinearBnRelu, Rulebook, SparseConvBnRelu
from ..network.proposals import AnchorHead
from ..network.set_abstraction import AbstractionBranch
from ..ops.cpu.quantization import quantize_weight
from ..ops.layout import BevMap, PoolWeights, Queries

_MIN_REDUCED_CHANNELS = 16  # narrower inputs are coordinates, which would lose centimeters in 16 bits
_CHANNEL_MULTIPLE = 16  # of the outputs of a fused op


def _cast_weight(weight: Tensor, dtype: torch.dtype) -> Tensor:
    """int16 applies to sparse convolutions only; other layers then stay float32."""
    return weight.to(dtype) if dtype.is_floating_point else weight


class FusedLinear(nn.Module):
    def __init__(self, layer: LinearBnRelu, dtype: torch.dtype) -> None:
        super().__init__()
        weight, bias = layer.fold_batch_norm()
        if weight.shape[1] >= _MIN_REDUCED_CHANNELS:
            weight = _cast_weight(weight, dtype)
        self.packed = ops.pack_weight(weight)
        self.bias = bias.to(weight.dtype)
        self.out_channels = layer.norm.num_features

    def forward(self, rows: Tensor) -> Tensor:
        return ops.run_fused_linear(rows, self.packed, self.bias).view(-1, self.out_channels)


class FusedSparseConv(nn.Module):
    def __init__(self, layer: SparseConvBnRelu, dtype: torch.dtype) -> None:
        super().__init__()
        weight, self.bias = layer.fold_batch_norm()
        if weight.shape[1] % _CHANNEL_MULTIPLE:
            dtype = torch.float32
        self.packed = quantize_weight(weight) if dtype == torch.int16 else ops.pack_weight(weight.to(dtype))

    def forward(self, rows: Tensor, rulebook: Rulebook) -> Tensor:
        return ops.run_fused_conv(rows, rulebook.table, self.packed, self.bias)


class FusedBevConv(nn.Module):
    def __init__(self, layer: BevConvBnRelu, dtype: torch.dtype) -> None:
        super().__init__()
        weight, bias = layer.fold_batch_norm()
        self.run_conv = ops.make_fused_bev_conv(_cast_weight(weight, dtype), bias, layer.stride)

    def forward(self, bev: BevMap) -> BevMap:
        return self.run_conv(bev)


class FusedBranch(nn.Module):
    def __init__(self, branch: AbstractionBranch, dtype: torch.dtype) -> None:
        super().__init__()
        hidden, hidden_bias = branch.hidden.fold_batch_norm()
        output, output_bias = branch.output.fold_batch_norm()
        self.projection = ops.pack_weight(_cast_weight(hidden[:, 3:], dtype))
        packed_output = ops.pack_weight(_cast_weight(output, dtype))
        self.weights = PoolWeights(hidden[0, :3].contiguous(), hidden_bias, packed_output, output_bias)

    def forward(self, xyz: Tensor, features: Tensor, queries: Queries, balls: Tensor) -> Tensor:
        projected = ops.run_fused_linear(features, self.projection, None)
        return ops.run_fused_pool(xyz, projected, queries, balls, self.weights)


class FusedAnchorHead(AnchorHead):
    """Scores every BEV cell with the fused GEMM, which uses the runner's threads while torch has one."""

    def __init__(self, head: AnchorHead, dtype: torch.dtype) -> None:
        self.__dict__.update(head.__dict__)
        self.dtype = dtype
        weight = self.classify.weight.detach().T
        self.padded_weight = functional.pad(weight, (0, -weight.shape[1] % _CHANNEL_MULTIPLE))[None]
        self.packed_weights: list[Tensor] = []

    def compute_logits(self, bev: BevFeatures) -> Tensor:
        if not self.packed_weights:
            weights = _cast_weight(self.padded_weight, self.dtype).chunk(len(bev.rows), 1)
            self.packed_weights = [ops.pack_weight(weight) for weight in weights]
        logits: Tensor = self.classify.bias
        for rows, index, packed in zip(bev.rows, bev.index, self.packed_weights, strict=True):
            products = ops.run_fused_linear(rows, packed, None)
            logits = logits + products.index_select(0, index.flatten())[:, : self.classify.out_features]
        return logits.view(len(bev.index[0]), -1, self.classify.out_features // self.slots)


_FUSED_FORMS: dict[type[nn.Module], Callable[[Any, torch.dtype], nn.Module]] = {
    LinearBnRelu: FusedLinear,
    SparseConvBnRelu: FusedSparseConv,
    BevConvBnRelu: FusedBevConv,
    AbstractionBranch: FusedBranch,
    AnchorHead: FusedAnchorHead,
}


def fuse_layers(module: nn.Module, dtype: torch.dtype) -> None:
    """Replace the layers of a network that is already on its device."""
    for name, child in module.named_children():
        if type(child) in _FUSED_FORMS:
            setattr(module, name, _FUSED_FORMS[type(child)](child, dtype))
        else:
            fuse_layers(child, dtype)
