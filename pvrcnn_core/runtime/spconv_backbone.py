"""The voxel backbone on spconv's kernels."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import nn

from .. import ops
from ..network.layers import LinearBnRelu
from ..network.voxel_backbone import Level, VoxelBackbone
from ..ops.layout import ConvGeometry, SparseIndices
from .runners import use_torch_threads

try:
    import spconv.pytorch as spconv
except ImportError as error:
    raise ImportError("sparse_backend 'spconv' needs one of the extras [cpu], [cu120] or [cu126]") from error


def _convert_layer(layer: LinearBnRelu, geometry: ConvGeometry, indice_key: str) -> list[nn.Module]:
    channel_counts = len(layer.weight) // geometry.kernel_volume, layer.norm.num_features
    if geometry.kernel_volume == 1:
        conv = nn.Linear(*channel_counts, bias=False)
    elif geometry == ConvGeometry():
        conv = spconv.SubMConv3d(*channel_counts, 3, bias=False, indice_key=indice_key)
    else:
        conv = spconv.SparseConv3d(*channel_counts, *geometry, bias=False)
    conv.weight.data = layer.weight.detach().T.reshape(conv.weight.shape).contiguous()
    return [conv, layer.norm, nn.ReLU()]


class SpconvBackbone(nn.Module):
    def __init__(self, backbone: VoxelBackbone) -> None:
        super().__init__()
        self.geometries = backbone.geometries
        self.levels = nn.ModuleList()
        for level_index, (layers, window) in enumerate(zip(backbone.levels, self.geometries, strict=True)):
            assert isinstance(layers, nn.ModuleList)
            modules = []
            for index, layer in enumerate(layers):
                assert isinstance(layer, LinearBnRelu)
                modules += _convert_layer(layer, ConvGeometry() if index else window, str(level_index))
            self.levels.append(spconv.SparseSequential(*modules))

    def forward(self, level: Level, capacities: Sequence[int | None]) -> list[Level]:
        batch_size = level.sites.batch_size
        indices = torch.stack(level.sites.get_coordinates(), 1).int()
        tensor = spconv.SparseConvTensor(level.features, indices, level.sites.shape, batch_size)
        levels: list[Level] = []
        for layers, window in zip(self.levels, self.geometries, strict=True):
            depth, height, width = shape = window.get_output_shape(level.sites.shape)
            assert isinstance(layers, spconv.SparseSequential)
            if len(indices):
                with use_torch_threads(1):  # its CPU build gives wrong rows on more
                    tensor = layers(tensor)
                batch_index, z, y, x = tensor.indices.long().unbind(1)
                keys, order = (((batch_index * depth + z) * height + y) * width + x).sort()
                features = tensor.features[order]
            else:  # spconv rejects a scene without voxels
                keys = level.sites.keys
                features = level.features.new_zeros(0, layers[1].num_features)
            sites = SparseIndices(keys, batch_size, shape)
            is_cell_level = len(levels) == 1 and window.size == window.stride  # the `cells` sampler reads its table
            table = ops.build_neighbor_table(level.sites, sites, window) if is_cell_level else None
            level = Level(sites, features, table)
            levels.append(level)
        return levels
