"""The values that ops take and return."""

from __future__ import annotations

import enum
import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from ..utils.types import Triple

MIN_SENSOR_DISTANCE = 1e-12  # meters; keeps the bearing of a point at its sensor finite


class ConvGeometry(NamedTuple):
    """A convolution's geometry, in (z, y, x) order."""

    size: Triple = (3, 3, 3)
    stride: Triple = (1, 1, 1)
    padding: Triple = (1, 1, 1)

    @property
    def kernel_volume(self) -> int:
        return math.prod(self.size)

    @property
    def fanout(self) -> Triple:
        """The maximum number of outputs, along each axis, whose windows cover one input."""
        z, y, x = (-(-size // stride) for size, stride in zip(self.size, self.stride, strict=True))
        return z, y, x

    def get_output_shape(self, shape: Triple) -> Triple:
        z, y, x = ((n + 2 * p - k) // s + 1 for n, k, s, p in zip(shape, *self, strict=True))
        return z, y, x


@dataclass(frozen=True)
class SparseIndices:
    """The occupied cells of a batch of grids.

    A key is the flat index of (batch index, z, y, x), and keys ascend. In a buffer of fixed capacity
    the padding rows hold `batch_size * volume`, and `required_count` is the row count that the scene needs.
    """

    keys: Tensor  # (N,) int64
    batch_size: int
    shape: Triple
    required_count: Tensor | None = None  # () int64; None without padding rows

    @property
    def volume(self) -> int:
        return math.prod(self.shape)

    def get_coordinates(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the batch index, z, y and x of each row."""
        from .backend import get_backend  # which imports this module

        batch_index, z, y, x = get_backend(self.keys).unravel_keys(self)
        return batch_index, z, y, x

    def get_batch_offsets(self) -> Tensor:
        """Return the first row of each sample, then the end of the last."""
        return self._batch_offsets

    @cached_property
    def _batch_offsets(self) -> Tensor:
        bounds = torch.arange(0, self.batch_size * self.volume + 1, self.volume, device=self.keys.device)
        return torch.searchsorted(self.keys, bounds)


class PointBatch(NamedTuple):
    """A network's input. Without `sensor_origins`, every point was measured from the origin."""

    points: Tensor  # (B, N, 3 + point fields) float32, padded with NaN
    sensor_origins: Tensor | None = None  # (B, S, 2) float32: x and y
    sensor_index: Tensor | None = None  # (B, N) integers below S; None means sensor 0

    def to_device(self, device: torch.device, *, non_blocking: bool = False) -> PointBatch:
        origins, index = (None if each is None else each.to(device, non_blocking=non_blocking) for each in self[1:])
        return PointBatch(self.points.to(device, non_blocking=non_blocking), origins, index)


class Voxels(NamedTuple):
    sites: SparseIndices
    means: Tensor  # (N, columns)
    first_point: Tensor  # (N,) int64: where the voxel first appears in the flattened batch


class PointSet(NamedTuple):
    """Positions of a batch, sample after sample. NaN rows and rows past the end are absent."""

    xyz: Tensor  # (N, 3) float32
    starts: Tensor  # (B + 1,) int64

    @staticmethod
    def from_batch(batch: Tensor) -> PointSet:
        """From (B, N, 3 or more)."""
        starts = torch.arange(len(batch) + 1, device=batch.device) * batch.shape[1]
        return PointSet(batch[..., :3].reshape(-1, 3).contiguous(), starts)


class Queries(NamedTuple):
    """Ball centers. With a heading, offsets to neighbors are expressed in axes rotated by it."""

    xyz: Tensor  # (B, Q, 3)
    heading: Tensor | None = None  # (B, Q, 2): cosine, sine


class CubeSearch(NamedTuple):
    """A cube around each query, divided into cells in x-major order."""

    cell_counts: Triple  # x, y, z
    half_width: float
    max_count: int  # only this many sources in the cube count, in row order; 0 means all
    is_nearest: bool  # a cell takes the three sources nearest to its center, not the first source inside it


class BevMap(NamedTuple):
    """A bird's-eye feature map: cell (b, y, x) holds `rows[index[b, y, x]]`.

    Cells that no point can influence share the first few rows, and `empty` is the index of a
    scene without points. It is None once every cell has a row of its own, in order.
    """

    rows: Tensor  # (R, C)
    index: Tensor  # type: ignore[assignment]  # (B, H, W) int64
    empty: Tensor | None = None  # (H, W) int64

    @staticmethod
    def from_image(image: Tensor) -> BevMap:
        """From (B, C, H, W)."""
        batch_size, channels, height, width = image.shape
        index = torch.arange(batch_size * height * width, device=image.device)
        return BevMap(image.permute(0, 2, 3, 1).reshape(-1, channels), index.view(-1, height, width))

    def to_image(self) -> Tensor:
        """As (B, C, H, W), channels last in memory."""
        rows = self.rows if self.empty is None else self.rows.index_select(0, self.index.flatten())
        return rows.view(*self.index.shape, -1).permute(0, 3, 1, 2)


class QuantizedWeight(NamedTuple):
    """A packed int16 weight for `run_fused_conv` on a CPU."""

    values: Tensor  # int32 words, each with the weights of two input channels
    scales: Tensor  # (out,) float32


class OverlapMetric(enum.Enum):
    BEV_AREA = 0
    BEV_IOU = 1
    VOLUME_IOU = 2


class PoolWeights(NamedTuple):
    """A set abstraction branch with BatchNorm folded in, less the first layer's feature part."""

    offset: Tensor  # (3, H) float32
    hidden_bias: Tensor  # (H,) float32
    output: Tensor  # (H, C), as `ops.pack_weight` returns it
    output_bias: Tensor  # (C,) float32
