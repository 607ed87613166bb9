"""Voxel features and the sparse 3D backbone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor, nn

from .. import ops
from ..model_config import NetworkConfig
from ..ops.layout import BevMap, ConvGeometry, PointBatch, SparseIndices, Voxels
from .layers import Rulebook, SparseConvBnRelu, SparseResidualBlock

_SUBMANIFOLD = ConvGeometry()
_NO_PADDING = (0, 0, 0)
_RELATIVE_FEATURE_COUNT = 6


class Level(NamedTuple):
    sites: SparseIndices
    features: Tensor  # (N, C)
    input_table: Tensor | None = None  # the rulebook table of the level's first convolution


class VoxelEncoder(nn.Module):
    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.grid = config.grid
        self.is_relative = config.voxel_features == "relative"
        self.ground_z = config.ground_z
        self.out_channels = _RELATIVE_FEATURE_COUNT if self.is_relative else 3 + len(config.point_fields)

    def forward(self, batch: PointBatch, capacity: int | None) -> tuple[Voxels, Tensor]:
        voxels = ops.voxelize_points(batch.points, self.grid, capacity)
        if not self.is_relative:
            return voxels, voxels.means
        return voxels, ops.compute_relative_features(voxels, batch, self.grid, self.ground_z)


def _get_entry_geometries(config: NetworkConfig) -> list[ConvGeometry]:
    """Return the geometry of the first convolution of each level, then of the one that shortens the z axis."""
    size = config.stem_kernel_size
    geometries = [ConvGeometry((size,) * 3, (1, 1, 1), (size // 2,) * 3)]
    strided_count = len(config.sparse_widths) - 1
    if config.downsampling == "dilating":
        paddings = [(1, 1, 1)] * (strided_count - 1) + [(0, 1, 1)]
        geometries += [ConvGeometry(stride=(2, 2, 2), padding=padding) for padding in paddings]
    else:
        geometries += [ConvGeometry((2, 2, 2), (2, 2, 2), _NO_PADDING)] * strided_count
    if config.bev_layout == "dense":
        return [*geometries, ConvGeometry((3, 1, 1), (2, 1, 1), _NO_PADDING)]
    column = (_compute_output_depth(config, geometries), 1, 1)
    return [*geometries, ConvGeometry(column, column, _NO_PADDING)]


def _compute_output_depth(config: NetworkConfig, geometries: Sequence[ConvGeometry]) -> int:
    shape = config.grid.shape
    for geometry in geometries:
        shape = geometry.get_output_shape(shape)
    return shape[0]


class VoxelBackbone(nn.Module):
    """Levels of sparse convolutions, each at half the resolution of the previous one."""

    def __init__(self, config: NetworkConfig, in_channels: int) -> None:
        super().__init__()
        self.levels = nn.ModuleList()
        self.geometries = _get_entry_geometries(config)
        layer_type = SparseResidualBlock if config.residual_blocks else SparseConvBnRelu
        widths = (*config.sparse_widths, config.sparse_output)
        for width, depth, geometry in zip(widths, (*config.sparse_depths, 1), self.geometries, strict=True):
            layers = nn.ModuleList([SparseConvBnRelu(in_channels, width, geometry.kernel_volume)])
            self.levels.append(layers.extend(layer_type(width, width) for _ in range(depth - 1)))
            in_channels = width
        self.out_channels = config.sparse_output * _compute_output_depth(config, self.geometries)

    def forward(self, level: Level, capacities: Sequence[int | None]) -> list[Level]:
        """Return every level's output, then the one that becomes the bird's-eye view."""
        levels: list[Level] = []
        for layers, geometry, capacity in zip(self.levels, self.geometries, capacities, strict=True):
            assert isinstance(layers, nn.ModuleList)
            sites = ops.downsample_indices(level.sites, geometry, capacity) if levels else level.sites
            entry = rulebook = Rulebook.from_indices(level.sites, sites, geometry)
            features = level.features
            for index, layer in enumerate(layers):
                if index == 1 and geometry != _SUBMANIFOLD:
                    rulebook = Rulebook.from_indices(sites, sites, _SUBMANIFOLD)
                features = layer(features, rulebook)
            level = Level(sites, features, entry.table)
            levels.append(level)
        return levels


def to_bev(level: Level) -> BevMap:
    """Stack each column's heights as channels. Row 0 holds the zeros of the empty cells."""
    sites = level.sites
    depth, height, width = sites.shape
    batch_index, z, y, x = sites.get_coordinates()
    cell_count = sites.batch_size * height * width
    column = (batch_index * height + y) * width + x  # spare rows map to one cell past the end
    occupied = column.new_zeros(cell_count + 1).index_fill_(0, column, 1)
    index = occupied.cumsum(0) * occupied
    row_count = 1 + (int(occupied.sum()) if sites.required_count is None else len(column))
    stacked = level.features.new_zeros(row_count * depth, level.features.shape[1])
    stacked.index_copy_(0, index.index_select(0, column) * depth + z, level.features)
    rows = stacked.view(row_count, depth, -1).transpose(1, 2).flatten(1).contiguous()
    return BevMap(rows, index[:cell_count].view(-1, height, width), index.new_zeros(height, width))
