"""Sparse convolution as an implicit GEMM over gathered rows. Dense layers go to cuBLAS and cuDNN."""

import torch
import triton.language as tl
from torch import Tensor

from ..layout import BevMap
from .launch import (
    define_kernel,
    get_compute_capability,
    get_multiprocessor_count,
    get_tile_size,
    launch_kernel,
    round_up_to_power_of_two,
)

_MIN_TENSOR_CORE_CHANNELS = 16  # narrower inputs are raw coordinates, which need float32
_MIN_TENSOR_CORE_CAPABILITY = 80
_PROGRAMS_PER_MULTIPROCESSOR = 12  # for the weight gradient: enough to hide the latency of its gathers
_MIN_ROWS_PER_SPLIT = 1024


def select_compute_dtype(features: Tensor) -> torch.dtype:
    device_type = features.device.type
    if features.shape[1] >= _MIN_TENSOR_CORE_CHANNELS and torch.is_autocast_enabled(device_type):
        return torch.get_autocast_dtype(device_type)
    return torch.float32


def _uses_tensor_cores(operand: Tensor) -> bool:
    """Triton uses them for 16-bit types from sm_80 on. Without them, large tiles spill registers."""
    return operand.element_size() == 2 and get_compute_capability(operand.device) >= _MIN_TENSOR_CORE_CAPABILITY


def pack_weight(weight: Tensor) -> Tensor:
    return weight.detach().contiguous()


@define_kernel
def _run_gather_gemm(
    features_ptr, table_ptr, weight_ptr, bias_ptr, output_ptr, row_count,
    VOLUME: tl.constexpr, PADDED_VOLUME: tl.constexpr, IN_CHANNELS: tl.constexpr, OUT_CHANNELS: tl.constexpr,
    FUSED: tl.constexpr, BLOCK_ROWS: tl.constexpr, BLOCK_IN: tl.constexpr, BLOCK_OUT: tl.constexpr,
):  # fmt: skip
    """output[r] = sum over k of features[table[r, k]] @ weight[k]; with FUSED, relu(bias + that sum)."""
    row = tl.program_id(0).to(tl.int64) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)
    column = tl.program_id(1) * BLOCK_OUT + tl.arange(0, BLOCK_OUT)
    row_mask = row < row_count
    column_mask = (column < OUT_CHANNELS)[None, :]
    in_blocks: tl.constexpr = (IN_CHANNELS + BLOCK_IN - 1) // BLOCK_IN
    step_count = VOLUME * in_blocks
    if FUSED:  # blocks of padding rows, which only inference has, skip the loop
        every_index = tl.arange(0, PADDED_VOLUME)[None, :]
        entries = tl.load(
            table_ptr + row[:, None] * VOLUME + every_index, row_mask[:, None] & (every_index < VOLUME), -1
        )
        step_count = tl.where(tl.max(entries) >= 0, step_count, 0)
    sums = tl.zeros((BLOCK_ROWS, BLOCK_OUT), tl.float32)
    for step in range(step_count):  # branch-free, so that Triton pipelines the gathers
        kernel_index = step // in_blocks
        channel = step % in_blocks * BLOCK_IN + tl.arange(0, BLOCK_IN)
        channel_mask = channel < IN_CHANNELS
        input_row = tl.load(table_ptr + row * VOLUME + kernel_index, row_mask, -1).to(tl.int64)[:, None]
        inputs = tl.load(
            features_ptr + input_row * IN_CHANNELS + channel[None, :], (input_row >= 0) & channel_mask[None, :], 0.0
        )
        weight_offset = (kernel_index * IN_CHANNELS + channel[:, None]) * OUT_CHANNELS + column[None, :]
        weight = tl.load(weight_ptr + weight_offset, channel_mask[:, None] & column_mask, 0.0)
        sums = tl.dot(inputs.to(weight.dtype), weight, sums, input_precision="ieee")
    if FUSED:
        sums = tl.maximum(sums + tl.load(bias_ptr + column[None, :], column_mask, 0.0), 0.0)
    tl.store(output_ptr + row[:, None] * OUT_CHANNELS + column[None, :], sums, row_mask[:, None] & column_mask)


def run_conv(features: Tensor, table: Tensor, packed: Tensor, bias: Tensor | None) -> Tensor:
    volume, in_channels, out_channels = packed.shape
    row_count = table.shape[0]
    has_large_tiles = _uses_tensor_cores(packed)
    output = packed.new_empty(row_count, out_channels)
    launch_kernel(
        _run_gather_gemm, ((row_count, "BLOCK_ROWS"), (out_channels, "BLOCK_OUT")),
        features, table, packed, packed if bias is None else bias, output, row_count,
        volume, round_up_to_power_of_two(volume), in_channels, out_channels, bias is not None,
        BLOCK_IN=get_tile_size(in_channels, 64 if has_large_tiles else 16),
        BLOCK_OUT=get_tile_size(out_channels, 128 if has_large_tiles else 64),
    )  # fmt: skip
    return output


def run_linear(features: Tensor, packed: Tensor, bias: Tensor | None) -> Tensor:
    features = features.to(packed.dtype)
    if bias is None:
        return features @ packed[0]
    return torch._addmm_activation(bias.to(packed.dtype), features, packed[0])  # bias and ReLU in cuBLASLt's epilogue


@define_kernel
def _scatter_reverse_table(table_ptr, reverse_ptr, entry_count, VOLUME: tl.constexpr, BLOCK: tl.constexpr):
    """reverse[table[r, k], k] = r."""
    entry = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    input_row = tl.load(table_ptr + entry, entry < entry_count, -1).to(tl.int64)
    tl.store(reverse_ptr + input_row * VOLUME + entry % VOLUME, entry // VOLUME, input_row >= 0)


def build_reverse_table(table: Tensor, input_count: int) -> Tensor:
    reverse = table.new_full((input_count, table.shape[1]), -1)
    launch_kernel(_scatter_reverse_table, ((table.numel(), "BLOCK"),), table, reverse, table.numel(), table.shape[1])
    return reverse


@define_kernel
def _accumulate_weight_gradient(
    features_ptr, table_ptr, gradient_ptr, output_ptr, row_count,
    VOLUME: tl.constexpr, IN_CHANNELS: tl.constexpr, OUT_CHANNELS: tl.constexpr,
    BLOCK_ROWS: tl.constexpr, BLOCK_IN: tl.constexpr, BLOCK_OUT: tl.constexpr,
):  # fmt: skip
    """Split-K GEMM: output[s, k] = sum over the rows r of split s of outer(features[table[r, k]], gradient[r]).

    The programs of one split are adjacent and read the same rows, which therefore stay in the L2 cache.
    """
    out_blocks: tl.constexpr = (OUT_CHANNELS + BLOCK_OUT - 1) // BLOCK_OUT
    kernel_index = tl.program_id(0)
    channel = tl.program_id(1) // out_blocks * BLOCK_IN + tl.arange(0, BLOCK_IN)
    column = tl.program_id(1) % out_blocks * BLOCK_OUT + tl.arange(0, BLOCK_OUT)
    split = tl.program_id(2)
    channel_mask = channel < IN_CHANNELS
    column_mask = (column < OUT_CHANNELS)[None, :]
    sums = tl.zeros((BLOCK_IN, BLOCK_OUT), tl.float32)
    for start_row in range(split * BLOCK_ROWS, row_count, tl.num_programs(2) * BLOCK_ROWS):
        row = (start_row + tl.arange(0, BLOCK_ROWS)).to(tl.int64)
        input_row = tl.load(table_ptr + row * VOLUME + kernel_index, row < row_count, -1).to(tl.int64)[:, None]
        has_input = input_row >= 0
        inputs = tl.load(
            features_ptr + input_row * IN_CHANNELS + channel[None, :], has_input & channel_mask[None, :], 0.0
        )
        gradient = tl.load(gradient_ptr + row[:, None] * OUT_CHANNELS + column[None, :], has_input & column_mask, 0.0)
        sums = tl.dot(tl.trans(inputs), gradient, sums, input_precision="ieee")
    offset = ((split * VOLUME + kernel_index) * IN_CHANNELS + channel[:, None]) * OUT_CHANNELS + column[None, :]
    tl.store(output_ptr + offset, sums, channel_mask[:, None] & column_mask)


def compute_weight_gradient(features: Tensor, table: Tensor, gradient: Tensor) -> Tensor:
    row_count, volume = table.shape
    in_channels = features.shape[1]
    out_channels = gradient.shape[1]
    has_large_tiles = _uses_tensor_cores(features)
    block_in = get_tile_size(in_channels)
    block_out = get_tile_size(out_channels, 128 if has_large_tiles else 64)
    block_rows = (128 if block_in + block_out <= 64 else 64) if has_large_tiles else 32
    tile_count = -(-in_channels // block_in) * -(-out_channels // block_out)
    program_count = _PROGRAMS_PER_MULTIPROCESSOR * get_multiprocessor_count(features.device)
    split_count = min(-(-program_count // (volume * tile_count)), -(-row_count // _MIN_ROWS_PER_SPLIT))
    partial_sums = features.new_empty(split_count, volume, in_channels, out_channels, dtype=torch.float32)
    launch_kernel(
        _accumulate_weight_gradient, (volume, tile_count, split_count),
        features, table, gradient, partial_sums, row_count, volume, in_channels, out_channels,
        BLOCK_ROWS=block_rows, BLOCK_IN=block_in, BLOCK_OUT=block_out,
    )  # fmt: skip
    return partial_sums.sum(0)


class BevConv:
    """A dense cuDNN convolution: on a GPU, skipping empty cells would cost more launches than it saves."""

    def __init__(self, weight: Tensor, bias: Tensor, stride: int) -> None:
        self.weight = weight.unflatten(0, (3, 3)).permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
        self.bias = bias.to(weight.dtype)
        self.stride = stride

    def __call__(self, bev: BevMap) -> BevMap:
        # This form of conv2d takes cuDNN's flags as arguments. The global flags belong to the host program, and
        # `cudnn.flags` raises once that program has set `fp32_precision`.
        image = torch._convolution(
            bev.to_image(), self.weight, self.bias, stride=(self.stride, self.stride), padding=(1, 1), dilation=(1, 1),
            transposed=False, output_padding=(0, 0), groups=1,
            benchmark=True, deterministic=False, cudnn_enabled=True, allow_tf32=False,
        )  # fmt: skip
        return BevMap.from_image(image.relu_())
