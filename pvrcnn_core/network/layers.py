"""The layers that every stage is made of. `runtime` replaces each with a fused form.

Most are a bias-free linear map, BatchNorm and ReLU, with a weight of shape (kernel volume * in_channels, out_channels).
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from contextlib import nullcontext
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from .. import ops
from ..ops.layout import BevMap, ConvGeometry, SparseIndices
from ..utils.types import Vector

BACKBONE_NORM = {"eps": 1e-3, "momentum": 0.01}


def scale_vector(vector: Vector, factor: float) -> Vector:
    return vector[0] * factor, vector[1] * factor, vector[2] * factor


class Rulebook(NamedTuple):
    """The input rows that a sparse convolution reads for each output row."""

    inputs: SparseIndices
    outputs: SparseIndices
    geometry: ConvGeometry
    table: Tensor  # (output rows, kernel volume) int32, -1 for no input

    @staticmethod
    def from_indices(inputs: SparseIndices, outputs: SparseIndices, geometry: ConvGeometry) -> Rulebook:
        if inputs is outputs and geometry.kernel_volume == 1:
            rows = torch.arange(len(inputs.keys), dtype=torch.int32, device=inputs.keys.device)
            return Rulebook(inputs, outputs, geometry, rows[:, None])
        return Rulebook(inputs, outputs, geometry, ops.build_neighbor_table(inputs, outputs, geometry))

    def transpose_table(self) -> Rulebook:
        """Return the rulebook of the transposed convolution, which maps the outputs back to the inputs."""
        table = ops.build_reverse_table(self.table, len(self.inputs.keys))
        return Rulebook(self.outputs, self.inputs, self.geometry, table)


class LinearBnRelu(nn.Module):
    """With `copies` above 1, each input row gives that many output rows, which share one BatchNorm."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_volume: int = 1,
        copies: int = 1,
        *,
        eps: float = 1e-5,
        momentum: float = 0.1,
    ) -> None:
        super().__init__()
        self.kernel_volume = kernel_volume
        self.copies = copies
        self.out_channels = out_channels
        fan_in = kernel_volume * in_channels
        self.weight = nn.Parameter(torch.empty(fan_in, copies * out_channels).uniform_(-(fan_in**-0.5), fan_in**-0.5))
        self.norm = nn.BatchNorm1d(out_channels, eps, momentum)

    def apply_bn_relu(self, rows: Tensor) -> Tensor:
        norm = self.norm
        use_batch_statistics = self.training and len(rows) > 1  # one row has no variance
        assert norm.momentum is not None
        parameters = norm.running_mean, norm.running_var, norm.weight, norm.bias
        return functional.batch_norm(rows, *parameters, use_batch_statistics, norm.momentum, norm.eps).relu_()

    def forward(self, rows: Tensor) -> Tensor:
        return self.apply_bn_relu((rows @ self.weight).view(-1, self.out_channels))

    def fold_batch_norm(self) -> tuple[Tensor, Tensor]:
        """Return the (kernel volume, in, out) weight and the bias, with BatchNorm's running statistics folded in."""
        norm = self.norm
        assert norm.running_mean is not None and norm.running_var is not None
        scale = norm.weight.detach() / (norm.running_var + norm.eps).sqrt()
        weight = self.weight.detach() * scale.repeat(self.copies)
        bias = norm.bias.detach() - norm.running_mean * scale
        return weight.unflatten(0, (self.kernel_volume, -1)), bias.repeat(self.copies)


class UnfusedLinearBnRelu(LinearBnRelu):
    """A layer that `runtime` leaves in float32, because it replaces layers by their exact type."""


def make_unfused_mlp(widths: Sequence[int]) -> nn.Sequential:
    """Return the layers from `widths[0]` channels through each of the other `widths`."""
    return nn.Sequential(*(UnfusedLinearBnRelu(*pair) for pair in itertools.pairwise(widths)))


class SparseConvBnRelu(LinearBnRelu):
    def __init__(self, in_channels: int, out_channels: int, kernel_volume: int = 27) -> None:
        super().__init__(in_channels, out_channels, kernel_volume, 1, **BACKBONE_NORM)

    def forward(self, rows: Tensor, rulebook: Rulebook) -> Tensor:  # type: ignore[override]
        weight = self.weight.view(self.kernel_volume, -1, self.out_channels)
        is_submanifold = rulebook.inputs is rulebook.outputs
        return self.apply_bn_relu(ops.run_sparse_conv(rows, rulebook.table, weight, symmetric=is_submanifold))


class _SparseConvBn(SparseConvBnRelu):
    """Has no ReLU, so it has no fused form."""

    def apply_bn_relu(self, rows: Tensor) -> Tensor:
        return self.norm(rows)


class SparseResidualBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.first = SparseConvBnRelu(in_channels, out_channels)
        self.second = _SparseConvBn(out_channels, out_channels)

    def forward(self, rows: Tensor, rulebook: Rulebook) -> Tensor:
        return (self.second(self.first(rows, rulebook).float(), rulebook) + rows).relu_().to(rows.dtype)


class BevConvBnRelu(LinearBnRelu):
    """A dense, padded 3x3 convolution."""

    def __init__(self, in_channels: int, out_channels: int, stride: int = 1) -> None:
        super().__init__(in_channels, out_channels, 9, 1, **BACKBONE_NORM)
        self.stride = stride

    def forward(self, bev: BevMap) -> BevMap:  # type: ignore[override]
        weight = self.weight.view(3, 3, -1, self.out_channels).permute(3, 2, 0, 1)
        weight = weight.contiguous(memory_format=torch.channels_last)
        output = BevMap.from_image(functional.conv2d(bev.to_image(), weight, None, self.stride, 1))
        return output._replace(rows=self.apply_bn_relu(output.rows))


class OutputLinear(nn.Linear):
    """A stage's last layer. It stays in float32, because boxes are decoded from it."""

    def forward(self, rows: Tensor) -> Tensor:
        with torch.autocast(rows.device.type, enabled=False) if self.training else nullcontext():
            return super().forward(rows.float())


class Constant(nn.Module):
    """Values from the configuration that follow the network to its device and are not saved."""

    value: Tensor

    def __init__(self, value: object) -> None:
        super().__init__()
        self.register_buffer("value", torch.as_tensor(value, dtype=torch.float32), persistent=False)
