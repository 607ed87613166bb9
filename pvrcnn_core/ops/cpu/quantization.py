"""Dynamic int16 quantization: one scale for each row of features, and one for each output channel of a weight.

It keeps about 12 significant bits, as many as float16, and needs no calibration.
"""

import numpy as np
import torch
from torch import Tensor

from ...utils.jit import raw_kernel
from ...utils.types import Array
from ..layout import QuantizedWeight
from .gemm import pack_weight
from .resources import allocate_array, run_tasks
from .simd import (
    LANE_COUNT,
    broadcast_scalar,
    claim_task,
    compute_maximum,
    get_pointer,
    load_vector,
    reduce_maximum,
    store_rounded_int16,
)

_MAX_FEATURE = 8191
_MAX_WEIGHT = 32767
_MAX_WEIGHT_SUM = (2**31 - 1) // _MAX_FEATURE  # of magnitudes in one dot product, so that int32 cannot overflow
_MIN_MAGNITUDE = 1e-20  # keeps the scale of an all-zero row or channel finite
_TASK_ROWS = 4096


def quantize_weight(weight: Tensor) -> QuantizedWeight:
    magnitudes = weight.abs()
    sum_limit = _MAX_WEIGHT_SUM - weight.shape[1]  # rounding adds less than 1 to each magnitude
    scales = torch.maximum(magnitudes.amax((0, 1)) / _MAX_WEIGHT, magnitudes.sum(1).amax(0) / sum_limit)
    scales = scales.clamp(min=_MIN_MAGNITUDE)
    pairs = (weight / scales).round().to(torch.int16).unflatten(1, (-1, 2)).transpose(2, 3).contiguous()
    return QuantizedWeight(pack_weight(pairs.view(torch.int32)[..., 0]), scales)


@raw_kernel
def _quantize_rows(features: Array, quantized: Array, scales: Array, counter: Array) -> None:
    """scales[r] = max |features[r]| / _MAX_FEATURE; quantized[r] = round(features[r] / scales[r])."""
    row_count, channel_count = features.shape
    source = get_pointer(features)
    target = get_pointer(quantized)
    row_scales = get_pointer(scales)
    zero = broadcast_scalar(0)
    while True:
        start_row = claim_task(counter) * _TASK_ROWS
        if start_row >= row_count:
            return
        for row in range(start_row, min(start_row + _TASK_ROWS, row_count)):
            largest = broadcast_scalar(_MIN_MAGNITUDE)
            for block in range(channel_count // LANE_COUNT):
                values = load_vector(source, row * channel_count + block * LANE_COUNT)
                largest = compute_maximum(largest, compute_maximum(values, zero - values))
            magnitude = reduce_maximum(largest)
            row_scales[row] = magnitude * np.float32(1 / _MAX_FEATURE)
            factor = broadcast_scalar(np.float32(_MAX_FEATURE) / magnitude)
            for block in range(channel_count // LANE_COUNT):
                index = row * channel_count + block * LANE_COUNT
                store_rounded_int16(target, index, factor * load_vector(source, index))


def quantize_features(features: Array) -> tuple[Array, Array]:
    """Return the rows as int32 words of two int16 values, and each row's scale."""
    quantized = allocate_array(*features.shape, dtype=np.int16)
    scales = allocate_array(len(features))
    run_tasks(_quantize_rows, len(features) // _TASK_ROWS, features, quantized, scales)
    return quantized.view(np.int32), scales
