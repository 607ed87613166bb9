"""Sparse convolution and linear layers: gather, GEMM and scatter, one tile of output rows at a time."""

import numpy as np
import torch
from torch import Tensor

from ...utils.jit import kernel_helper, raw_kernel
from ...utils.types import Array
from ..layout import QuantizedWeight
from .gemm import get_panel_width, run_gemm, split_rows
from .quantization import quantize_features
from .resources import allocate_array, run_tasks
from .rulebook import get_pair_lists
from .simd import LANE_COUNT, advance_pointer, claim_task, compute_maximum, get_pointer, load_vector, store_vector

_MAX_LINEAR_TILE_ROWS = 102  # rows that share one pass over a linear layer's weight
_MAX_LINEAR_STEPS = 256  # input channels in one pass of a linear layer, so that its panel stays in the L1 cache
_MIN_PARALLEL_MULTIPLIES = 4_000_000  # a smaller layer ends before a second thread wakes


def select_compute_dtype(features: Tensor) -> torch.dtype:
    return torch.float32


@kernel_helper
def _finish_rows(output: Array, start_row: int, end_row: int, scales: Array, bias: Array) -> None:
    """output[r] = relu(output[r] * scales + bias). Without scales the factor is 1; without a bias nothing changes."""
    channel_count = output.shape[1]
    for row in range(start_row, end_row if len(bias) else start_row):
        values = advance_pointer(get_pointer(output), row * channel_count)
        for block in range(channel_count // LANE_COUNT):
            channel = block * LANE_COUNT
            value = load_vector(values, channel)
            if len(scales):
                value = value * load_vector(get_pointer(scales), channel)
            store_vector(values, channel, compute_maximum(value + load_vector(get_pointer(bias), channel), 0))


@kernel_helper
def _clear_rows(output: Array, start_row: int, end_row: int) -> None:
    values = get_pointer(output)
    for index in range(start_row * output.shape[1], end_row * output.shape[1]):
        values[index] = 0


@raw_kernel
def _convolve_tiles(
    features: Array, row_scales: Array | None, input_rows: Array, output_rows: Array, bounds: Array, tile_rows: int,
    weight: Array, weight_scales: Array, bias: Array, output: Array, counter: Array,
) -> None:  # fmt: skip
    """output[r] = sum over k of features[table[r, k]] @ weight[k], from the table's pair lists; then `_finish_rows`."""
    volume, panel_count, step_count, width = weight.shape
    row_count, out_channels = output.shape
    while True:
        tile = claim_task(counter)
        if tile >= len(bounds):
            return
        start_row = tile * tile_rows
        end_row = min(start_row + tile_rows, row_count)
        _clear_rows(output, start_row, end_row)
        for kernel_index in range(volume):
            first_pair = bounds[tile, kernel_index]
            pair_count = bounds[tile, kernel_index + 1] - first_pair
            gather = (advance_pointer(get_pointer(input_rows), first_pair), step_count)
            scatter = (advance_pointer(get_pointer(output_rows), first_pair), out_channels)
            for panel in range(panel_count):
                a = (get_pointer(features), gather, 1)
                b = (
                    advance_pointer(get_pointer(weight), (kernel_index * panel_count + panel) * step_count * width),
                    width,
                )
                c = (advance_pointer(get_pointer(output), panel * width), scatter)
                run_gemm(a, b, c, pair_count, step_count, width, True, row_scales)
        _finish_rows(output, start_row, end_row, weight_scales, bias)


_NO_VALUES = np.empty(0, np.float32)


def _get_input_array(features: Tensor, in_channels: int) -> Array:
    if features.dtype != torch.float32 or features.shape[1] != in_channels:
        raise ValueError(
            f"expected float32 rows of {in_channels} channels, not {features.dtype} {list(features.shape)}"
        )
    return features.detach().numpy()


def run_conv(
    features: Tensor, table: Tensor, packed: Tensor | QuantizedWeight, bias: Tensor | None, output: Array | None = None
) -> Tensor:
    if isinstance(packed, QuantizedWeight):
        weight = packed.values.numpy()
        weight_scales = packed.scales.numpy()
        inputs, row_scales = quantize_features(_get_input_array(features, 2 * weight.shape[2]))
    else:
        weight = packed.numpy()
        weight_scales = _NO_VALUES
        inputs = _get_input_array(features, weight.shape[2])
        row_scales = None
    pairs = get_pair_lists(table)
    if output is None:
        output = allocate_array(len(table), weight.shape[1] * weight.shape[3])
    bias_values = _NO_VALUES if bias is None else bias.numpy()
    run_tasks(
        _convolve_tiles, len(pairs.bounds), inputs, row_scales, *pairs, weight, weight_scales, bias_values, output
    )
    return torch.from_numpy(output)


@raw_kernel
def _multiply_tiles(features: Array, weight: Array, bias: Array, tile_rows: int, output: Array, counter: Array) -> None:
    """output = features @ weight; then `_finish_rows`."""
    _, panel_count, in_channels, width = weight.shape
    row_count, out_channels = output.shape
    while True:
        start_row = claim_task(counter) * tile_rows
        if start_row >= row_count:
            return
        end_row = min(start_row + tile_rows, row_count)
        _clear_rows(output, start_row, end_row)
        for channel in range(0, in_channels, _MAX_LINEAR_STEPS):
            for panel in range(panel_count):
                a = (advance_pointer(get_pointer(features), start_row * in_channels + channel), in_channels, 1)
                b = (advance_pointer(get_pointer(weight), (panel * in_channels + channel) * width), width)
                c = (advance_pointer(get_pointer(output), start_row * out_channels + panel * width), out_channels)
                run_gemm(a, b, c, end_row - start_row, min(_MAX_LINEAR_STEPS, in_channels - channel), width, True, None)
        _finish_rows(output, start_row, end_row, bias[:0], bias)


def run_linear(features: Tensor, packed: Tensor, bias: Tensor | None) -> Tensor:
    weight = packed.numpy()
    inputs = _get_input_array(features, weight.shape[2])
    output = allocate_array(len(inputs), weight.shape[1] * weight.shape[3])
    tile_count, tile_rows = split_rows(len(inputs), _MAX_LINEAR_TILE_ROWS)
    task_count = min(tile_count, len(inputs) * weight.size // _MIN_PARALLEL_MULTIPLIES)
    bias_values = _NO_VALUES if bias is None else bias.numpy()
    run_tasks(_multiply_tiles, task_count, inputs, weight, bias_values, tile_rows, output)
    return torch.from_numpy(output)


@raw_kernel
def _accumulate_weight_gradient(
    features: Array, gradient: Array, input_rows: Array, output_rows: Array, bounds: Array, width: int,
    output: Array, counter: Array,
) -> None:  # fmt: skip
    """output[k] += sum over the pairs (i, o) of kernel index k of outer(features[i], gradient[o])."""
    volume, in_channels, out_channels = output.shape
    while True:
        kernel_index = claim_task(counter)
        if kernel_index >= volume:
            return
        for tile in range(len(bounds)):
            first_pair = bounds[tile, kernel_index]
            pair_count = bounds[tile, kernel_index + 1] - first_pair
            feature_steps = (advance_pointer(get_pointer(input_rows), first_pair), in_channels)
            gradient_steps = (advance_pointer(get_pointer(output_rows), first_pair), out_channels)
            for channel in range(0, out_channels if pair_count else 0, width):
                a = (get_pointer(features), 1, feature_steps)
                b = (advance_pointer(get_pointer(gradient), channel), gradient_steps)
                c = (
                    advance_pointer(get_pointer(output), kernel_index * in_channels * out_channels + channel),
                    out_channels,
                )
                run_gemm(a, b, c, in_channels, pair_count, width, True, None)


def compute_weight_gradient(features: Tensor, table: Tensor, gradient: Tensor) -> Tensor:
    output = torch.zeros(table.shape[1], features.shape[1], gradient.shape[1])
    pairs = get_pair_lists(table)
    run_tasks(
        _accumulate_weight_gradient, len(output), features.detach().numpy(), gradient.numpy(),
        pairs.input_rows, pairs.output_rows, pairs.bounds, get_panel_width(gradient.shape[1]), output.numpy(),
    )  # fmt: skip
    return output
