"""BEV convolution of only the cells whose receptive field holds a point; the others equal an empty scene's."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...utils.jit import raw_kernel
from ...utils.types import Array
from ..layout import BevMap
from .convolution import run_conv
from .gemm import pack_weight
from .resources import allocate_array
from .winograd import convolve_cells, transform_weight


class _EmptyScene(NamedTuple):
    shared_input_count: int
    rows: Tensor
    index: Tensor  # type: ignore[assignment]


@raw_kernel
def _number_active_cells(
    index: Array, shared_count: int, stride: int, empty_index: Array, row_count: int, is_near: Array, output: Array
) -> int:
    """Dilate the cells with rows of their own by 3x3, number them from `row_count` on, and return the new count."""
    batch_size, height, width = index.shape
    for sample in range(batch_size):
        for y in range(output.shape[1]):
            above = max(y * stride - 1, 0)
            below = min(y * stride + 1, height - 1)
            for x in range(width):
                largest = max(index[sample, above, x], index[sample, below, x])
                is_near[x + 1] = max(largest, index[sample, y * stride, x]) >= shared_count
            for x in range(output.shape[2]):
                is_active = is_near[x * stride] | is_near[x * stride + 1] | is_near[x * stride + 2]
                output[sample, y, x] = row_count if is_active else empty_index[y, x]
                row_count += is_active
    return row_count


def _unfold_windows(index: Tensor, stride: int) -> Tensor:
    """Return the rows under each output's 3x3 window, with -1 outside the map: (..., H, W, 3, 3)."""
    padded = functional.pad(index.int(), (1, 1, 1, 1), value=-1)
    return padded.unfold(-2, 3, stride).unfold(-2, 3, stride)


class BevConv:
    def __init__(self, weight: Tensor, bias: Tensor, stride: int) -> None:
        self.bias = bias
        self.stride = stride
        self.direct_weight = pack_weight(weight)
        self.winograd_weight = transform_weight(weight).numpy() if stride == 1 else None
        self.empty_scene: _EmptyScene | None = None

    def _convolve_empty_scene(self, rows: Tensor, empty_index: Tensor) -> _EmptyScene:
        """Away from the borders all lines of an empty scene are equal, and so are all columns."""
        lines, line_index = _unfold_windows(empty_index, self.stride).unique_consecutive(return_inverse=True, dim=0)
        cells, column_index = lines.unique_consecutive(return_inverse=True, dim=1)
        shared_rows = run_conv(rows, cells.reshape(-1, 9), self.direct_weight, self.bias).clone()
        return _EmptyScene(int(empty_index.max()) + 1, shared_rows, line_index[:, None] * cells.shape[1] + column_index)

    def __call__(self, bev: BevMap) -> BevMap:
        assert bev.empty is not None
        if self.empty_scene is None:
            self.empty_scene = self._convolve_empty_scene(bev.rows, bev.empty)
        shared_input_count, shared_rows, empty_index = self.empty_scene
        shared_count = len(shared_rows)
        input_index = bev.index.numpy()
        index = allocate_array(len(input_index), *empty_index.shape, dtype=np.int64)
        is_near = np.zeros(input_index.shape[2] + 2, np.bool_)
        row_count = _number_active_cells(
            input_index, shared_input_count, self.stride, empty_index.numpy(), shared_count, is_near, index
        )
        rows = allocate_array(row_count, len(self.bias))
        rows[:shared_count] = shared_rows.numpy()
        if self.winograd_weight is not None:
            inputs = bev.rows.numpy()
            convolve_cells(inputs, input_index, self.winograd_weight, self.bias.numpy(), rows, index, shared_count)
        else:
            table = _unfold_windows(bev.index, self.stride)[torch.from_numpy(index >= shared_count)].reshape(-1, 9)
            run_conv(bev.rows, table, self.direct_weight, self.bias, rows[shared_count:])
        return BevMap(torch.from_numpy(rows), torch.from_numpy(index), empty_index)
