"""Row gathering."""

import numpy as np
import torch
from torch import Tensor


def gather_rows(values: Tensor, index: Tensor, fill: float) -> Tensor:
    source = values.numpy()
    rows = index.numpy()
    output = np.empty((*rows.shape, *source.shape[2:]), source.dtype)
    if source.shape[1]:
        for sample, sample_rows in enumerate(rows):
            source[sample].take(sample_rows, 0, output[sample], "clip")
    output[rows < 0] = fill
    return torch.from_numpy(output)
