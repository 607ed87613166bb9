"""LZF decompression, for PCD files."""

import numpy as np

from ..utils.jit import kernel
from ..utils.types import Array

_MAX_LITERAL_LENGTH = 32
_EXTENDED_LENGTH = 9  # a back reference of this length has one more length byte


@kernel
def decompress_lzf(compressed: Array, output: Array) -> bool:
    """Expand literal runs and back references into `output`; return whether they fill it exactly."""
    position = 0
    output_size = 0
    while position < len(compressed):
        control = int(np.int64(compressed[position]))
        position += 1
        if control < _MAX_LITERAL_LENGTH:
            length = control + 1
            if position + length > len(compressed) or output_size + length > len(output):
                return False
            for index in range(length):
                output[output_size + index] = compressed[position + index]
            position += length
        else:
            length = (control >> 5) + 2
            if position + 1 + (length == _EXTENDED_LENGTH) > len(compressed):
                return False
            if length == _EXTENDED_LENGTH:
                length += int(np.int64(compressed[position]))
                position += 1
            source = output_size - ((control & 31) << 8) - int(np.int64(compressed[position])) - 1
            position += 1
            if source < 0 or output_size + length > len(output):
                return False
            for index in range(length):  # byte by byte, because the ranges may overlap
                output[output_size + index] = output[source + index]
        output_size += length
    return output_size == len(output)
